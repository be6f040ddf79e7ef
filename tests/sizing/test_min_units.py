"""The search as a whole, from Python."""

import json
from decimal import Decimal
from fractions import Fraction
from itertools import count, islice

import numpy as np
import pytest

from mlpalg import DataError, MlpalgError, min_units
from mlpalg.sizing import bounds, driver
from mlpalg.sizing.decimals import format_exact
from mlpalg.sizing.problem import MAX_DIGITS
from tests.sizing.helpers import PRICES, assert_valid, generate_noisy_sums


@pytest.mark.parametrize(("epsilon", "units"), [("0.1", 4), ("0.05", 4), ("0.02", 5), ("0.01", 6), ("0.005", 6)])
def test_prices_of_the_article(epsilon, units):
    sizing = min_units(PRICES, epsilon, time_limit=600)
    assert (sizing.units, sizing.proved) == (units, True)
    assert_valid(sizing, PRICES)
    assert all((1000 * term).denominator == 1 for term in (sizing.constant, *sizing.weights))
    assert (units - 1, "too few") in [step[:2] for step in sizing.steps]


def test_exact_prices_need_six_or_seven_units():
    """Refuting six takes seconds, so the benchmark does it."""
    (search,) = driver.create_searches(PRICES, [0])
    for _ in driver.advance_searches([search], deadline=float("inf")):
        if search.upper - search.lower <= 1:
            break
    assert (search.lower, search.upper) == (6, 7)
    assert_valid(search.build_result(), PRICES)


def test_reference_instances_up_to_six_units(shared):
    instances = json.loads((shared / "methods" / "min-units.json").read_text())
    for instance in instances:
        if instance["upper"] <= 6:
            sizing = min_units(instance["values"], instance["epsilon"])
            assert (sizing.units, sizing.proved) == (instance["upper"], True), instance["name"]
            assert_valid(sizing, instance["values"])


def test_answer_ignores_shift_sign_scale_and_order(rng):
    for _ in range(8):
        values, epsilon = rng.integers(0, 300, 9).tolist(), int(rng.integers(1, 8))
        factor = Fraction(7, 3 * 10**40)
        changes = [
            (values, epsilon),
            ([value + 10**30 for value in values], epsilon),
            ([-value for value in values], epsilon),
            ([value * factor for value in values], epsilon * factor),
            (rng.permutation(values * 2), epsilon),
        ]
        results = [min_units(*change) for change in changes]
        assert {(result.units, result.proved) for result in results} == {(results[0].units, True)}
        for result, (changed, _) in zip(results, changes, strict=True):
            assert_valid(result, changed)


def test_answer_never_grows_with_epsilon(rng):
    for _ in range(4):
        values = rng.integers(0, 500, 10)
        sizes = [min_units(values, epsilon).units for epsilon in (1, 2, 4, 8, 16, 40, 100, 250)]
        assert sizes == sorted(sizes, reverse=True)
        assert sizes[-1] == 0


def test_tolerances_searched_together_agree_with_each_alone():
    epsilons = ["0.02", "0.1", "0.01", "0.05", "0.1"]
    results = driver.sweep_min_units(PRICES, epsilons, time_limit=float("inf"))
    assert [(sizing.lower_bound, sizing.units) for sizing in results] == [(size, size) for size in (5, 4, 6, 4, 4)]
    for sizing in results:
        assert_valid(sizing, PRICES)


def test_network_maps_the_codes_to_the_targets():
    values = [12.5, 10, 10.5, 12]
    sizing = min_units(values)
    network = sizing.to_network()
    assert network.task == "regression"
    np.testing.assert_array_equal(network(sizing.codes)[:, 0], values)


def test_bounds_are_valid_whenever_the_search_is_interrupted():
    (search,) = driver.create_searches(PRICES, ["0.005"])
    for _ in islice(driver.advance_searches([search], deadline=float("inf")), 0, None, 20):
        assert search.lower <= 6 <= search.upper
        assert_valid(search.build_result(), PRICES)
    assert search.lower == search.upper


def test_time_limit_returns_unproved_bounds(monkeypatch):
    monkeypatch.setattr(driver.time, "monotonic", count().__next__)
    sizing = min_units(PRICES, time_limit=50)
    assert sizing.lower_bound < 7 <= sizing.units
    assert not sizing.proved
    assert sizing.steps[-1].verdict == "open"
    assert_valid(sizing, PRICES)


def test_same_input_gives_the_same_result():
    assert min_units(PRICES, "0.01").as_dict() == min_units(PRICES, "0.01").as_dict()


@pytest.mark.parametrize(("units", "rows", "noise"), [(7, 200, 0), (8, 300, 3), (5, 20_000, 3), (11, 3_000, 0)])
def test_generating_weights_are_recovered(rng, units, rows, noise):
    values = generate_noisy_sums(rng, units, rows, noise, max_weight=10**7)
    sizing = min_units(values, noise)
    assert (sizing.units, sizing.proved) == (units, True)
    assert_valid(sizing, values)


def test_sizes_beyond_the_searches_return_at_once(rng):
    values = rng.random(70_000)
    sizing = min_units(values, time_limit=float("inf"))
    assert (sizing.lower_bound, sizing.proved) == (17, False)
    assert sizing.fitted[:50] == [Fraction(str(value)) for value in values[:50]]


@pytest.mark.parametrize("number_type", [str, Decimal, Fraction, float, np.float32, np.float64])
def test_every_kind_of_number_is_read_as_its_decimal(number_type):
    # In binary floats, 88.79 − 88.77 is more than 2 × 0.01.
    for container in list, iter, np.array:
        sizing = min_units(container([number_type("88.77"), number_type("88.79")]), number_type("0.01"))
        assert (sizing.units, sizing.constant) == (0, Fraction("88.78"))


@pytest.mark.parametrize(
    ("values", "epsilon", "units"),
    [
        ([5, 5, "5.0"], 0, 0),
        (np.array([[True], [False]]), 0, 1),
        ([0, 1, 2, 3 + Fraction(1, 10**30)], 0, 3),
        ([0, 1, 2, 3 + Fraction(4, 10**30)], "1e-30", 2),
        (["1e-300", "3e-300", "7e-300", "1", "1e300"], 0, 4),
        (["1e-300", "1e300", "-1e300"], "1e400", 0),
        ([*PRICES, "1e300"], "0.02", 6),
        ([f"1.{'0' * 25}{round(float(price) * 100)}" for price in PRICES], "2e-29", 5),
        ([0.1, 0.2, 0.3, 0.1 + 0.2], 0, 3),
    ],
)
def test_extreme_targets(values, epsilon, units):
    sizing = min_units(values, epsilon)
    assert (sizing.units, sizing.proved) == (units, True)
    assert_valid(sizing, values if isinstance(values, list) else [1, 0])


@pytest.mark.parametrize(
    ("values", "epsilon", "message"),
    [
        ([], 0, "no targets"),
        ([1, "two"], 0, "index 1: 'two' is not a number"),
        ([1, None], 0, "index 1: 'None' is not a number"),
        ([1, float("nan")], 0, "index 1: nan is not a finite number"),
        (["1/0"], 0, "not a number"),
        ("123", 0, "a sequence of numbers"),
        (np.zeros((3, 2)), 0, "one column"),
        (["1e999999999"], 0, "at most 800 digits"),
        ([10**5000], 0, "at most 800 digits"),
        ([Fraction(1, number) for number in range(1, 3000)], 0, "common denominator"),
        ([1, 2], -0.5, "epsilon: a tolerance cannot be negative"),
        ([1, 2], float("inf"), "epsilon: inf is not a finite number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_error_states_the_cause(values, epsilon, message):
    with pytest.raises(DataError, match=message):
        min_units(values, epsilon)


@pytest.mark.parametrize("limit", [-1, float("nan"), "soon"])
def test_a_bad_time_limit_is_refused(limit):
    with pytest.raises(MlpalgError, match="time_limit"):
        min_units([1, 2], time_limit=limit)


def test_too_many_bits_are_refused(monkeypatch):
    monkeypatch.setattr(bounds, "MAX_BITS", 100)
    with pytest.raises(DataError, match="raise `epsilon=`"):
        min_units(range(100))


def test_numbers_are_formatted_exactly(rng):
    for _ in range(300):
        number = Fraction(int(rng.integers(-5000, 5000)), int(rng.choice([1, 3, 8, 10, 60, 625, 10**9])))
        number *= Fraction(10) ** int(rng.choice([0, 0, -300, -20, 20, 300]))
        assert Fraction(format_exact(number)) == number
        assert ("/" in format_exact(number)) == (number.denominator % 3 == 0)
        assert "/" in format_exact(number) or len(format_exact(number)) < 30


def test_longest_numbers_can_be_printed():
    values = [10**MAX_DIGITS - 1, Fraction(1, 2 ** (10**MAX_DIGITS).bit_length() // 2), 0]
    assert [Fraction(target) for target, *_ in min_units(values).format_rows()] == values
