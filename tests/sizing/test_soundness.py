"""The parts that a proof rests on, each against an oracle."""

from fractions import Fraction
from itertools import combinations, pairwise, product

import numpy as np
import pytest

from mlpalg import min_units
from mlpalg.sizing import exact
from mlpalg.sizing.bounds import build_grid_witness
from mlpalg.sizing.float_problem import compress_scales
from mlpalg.sizing.problem import build_problems
from mlpalg.sizing.refutation import exhaustive, nodes
from tests.sizing.helpers import assert_valid, compute_max_error, generate_noisy_sums, is_enough, run_task


@pytest.fixture
def solve_with_z3():
    z3 = pytest.importorskip("z3")

    def is_satisfiable(values, epsilon, units):
        solver, weights = z3.Solver(), z3.RealVector("w", units)
        solver.add(*(lower <= higher for lower, higher in pairwise([0, *weights])))
        for index, value in enumerate(values):
            terms = [
                z3.If(bit, weight, 0) for bit, weight in zip(z3.BoolVector(f"u{index}", units), weights, strict=True)
            ]
            solver.add(z3.Abs(z3.Sum([z3.Real("c"), *terms]) - value) <= z3.RealVal(epsilon))
        return solver.check() == z3.sat

    return lambda values, epsilon: next(units for units in range(len(values)) if is_satisfiable(values, epsilon, units))


@pytest.fixture(params=["sparse", "dense"])
def disable_refinement(monkeypatch, request):
    """Force each brancher to reach a leaf, so that unsound pruning changes the result."""
    monkeypatch.setattr(exhaustive, "refine_to_witness", lambda *_: iter(()))
    monkeypatch.setattr(exhaustive, "_DENSE_OCCUPANCY", 0 if request.param == "dense" else np.inf)


def test_agrees_with_z3(rng, solve_with_z3, disable_refinement):
    for _ in range(40):
        values = rng.integers(0, rng.choice([12, 40, 200]), rng.integers(2, 7)).tolist()
        epsilon = Fraction(int(rng.integers(0, 5)), 2)
        minimum, sizing = solve_with_z3(values, epsilon), min_units(values, epsilon)
        assert (sizing.units, sizing.proved) == (minimum, True), (values, epsilon)
        assert_valid(sizing, values)
        assert minimum == 0 or is_enough(values, epsilon, minimum)
        assert minimum < 2 or not is_enough(values, epsilon, minimum - 1)


@pytest.mark.parametrize("scales", [(1, 10**9), (1, 10**40), (1, 10**20, 10**45), (1, 3**40, 7**30)])
def test_agrees_with_z3_across_scales(rng, solve_with_z3, scales):
    for _ in range(5):
        values = [sum(int(rng.integers(0, 3)) * scale for scale in scales) for _ in range(5)]
        epsilon = Fraction(int(rng.integers(0, 2)), 2)
        sizing = min_units(values, epsilon)
        assert (sizing.units, sizing.proved) == (solve_with_z3(values, epsilon), True), (values, epsilon)


@pytest.mark.parametrize(
    ("units", "count", "case_count"), [(2, 8, 20), (3, 12, 20), (4, 14, 15), (4, 60, 4), (5, 24, 4)]
)
def test_sums_with_noise_of_epsilon_are_never_refuted(rng, disable_refinement, units, count, case_count):
    for _ in range(case_count):
        noise = int(rng.choice([0, 1, 30]))
        values = generate_noisy_sums(rng, units, count, noise, max_weight=int(rng.choice([2_000, 10**6, 10**12])))
        assert is_enough(values, noise, units), (values, noise)


@pytest.mark.parametrize("units", [3, 4, 5, 6])
def test_dense_targets_with_noise_of_epsilon_are_never_refuted(rng, monkeypatch, units):
    monkeypatch.setattr(exhaustive, "refine_to_witness", lambda *_: iter(()))
    for _ in range(3):
        weights = [int(rng.integers(90, 110)) << unit for unit in range(units)]
        sums = [np.dot(code, weights) for code in product((0, 1), repeat=units)]
        assert is_enough([total + rng.choice([-20, 20]) for total in sums[1:]], 20, units)


def test_dense_targets_are_refuted_even_at_seven_units(rng):
    values = np.cumsum(rng.integers(21, 60, 126))
    sizing = min_units(values, 10)
    assert (sizing.units, sizing.proved) == (8, True)


def test_minimum_tolerance_is_decided_to_the_last_digit(rng, disable_refinement):
    for _ in range(5):
        values = sorted(rng.choice(1000, 5, replace=False).tolist())
        targets = np.array(values, dtype=object)
        errors = []
        for numbers in product(range(4), repeat=4):
            codes = np.array([[number & 1, number >> 1] for number in (0, *numbers)], dtype=bool)
            if witness := run_task(exact.solve_witness(targets, codes, int(min(errors, default=999)) + 1)):
                errors.append(compute_max_error(values, witness.constant, witness.weights, codes))
        assert is_enough(values, min(errors), 2)
        assert not min(errors) or not is_enough(values, min(errors) - Fraction(1, 10**30), 2)


def test_a_target_outside_the_sample_still_counts(monkeypatch):
    monkeypatch.setattr(exhaustive, "_MIN_SAMPLE_SIZE", 4)
    values = [centre + offset for centre in (0, 100, 300, 400) for offset in (-2, -1, 0, 1, 2)]
    assert is_enough(values, 2, 2)
    assert not is_enough([*values[:7], 103, *values[7:]], 2, 2)


def test_simplex_finds_the_minimax_error(rng):
    linprog = pytest.importorskip("scipy.optimize").linprog
    for _ in range(60):
        count, units = rng.integers(1, 20), rng.integers(1, 6)
        values, codes = np.sort(rng.integers(0, 20, count)), rng.random((count, units)) < rng.random()
        rows, ones = np.column_stack([np.ones(count), codes]), np.ones((count, 1))
        limits = np.block([[rows, -ones], [-rows, -ones]]), np.concatenate([values, -values])
        minimum = linprog([0] * (units + 1) + [1], *limits, bounds=(None, None)).fun
        witness = run_task(exact.solve_witness(values.astype(object), codes, 20))
        error = compute_max_error(values, witness.constant, witness.weights, codes)
        assert error == pytest.approx(minimum, abs=1e-7)
        scaled = values.astype(object) * error.denominator
        assert run_task(exact.solve_witness(scaled, codes, error.numerator))
        assert not error or not run_task(exact.solve_witness(scaled, codes, error.numerator - 1))


def test_scale_compression_changes_no_verdict(rng):
    verdicts = set()
    for _ in range(200):
        numbers = {int(rng.integers(0, 4)) * 10**30 + int(rng.integers(0, 6)) for _ in range(5)}
        values, codes = np.array(sorted(numbers), dtype=object), rng.random((len(numbers), 3)) < 0.5
        small, epsilon = compress_scales(values, 1, units=3)
        assert small.max() - small.min() < 10**6
        assert (np.diff(small) > 0).all()
        verdict = run_task(exact.solve_witness(values, codes, 1)) is None
        assert verdict == (run_task(exact.solve_witness(small, codes, epsilon)) is None)
        verdicts.add(verdict)
    assert verdicts == {True, False}


def test_minors_are_exact_in_float32():
    terms = nodes.MAX_UNITS + 1
    hadamard = (terms + 1) ** ((terms + 1) / 2) / 2**terms
    assert 2 * hadamard**2 < 2**24


def test_separated_targets_are_a_largest_set(rng):
    for _ in range(30):
        (problem,) = build_problems(rng.integers(0, 30, 7), [rng.integers(0, 5)])
        subsets = (subset for size in range(1, 8) for subset in combinations(problem.values, size))
        separated_subsets = [subset for subset in subsets if (np.diff(subset) > 2 * problem.epsilon).all()]
        assert tuple(problem.values[problem.separated]) in separated_subsets
        assert len(problem.separated) == max(map(len, separated_subsets))


def test_grid_is_valid_and_no_larger_than_both_simple_layouts(rng):
    for _ in range(200):
        values = rng.integers(0, 10 ** rng.integers(1, 7, rng.integers(1, 30))) * rng.integers(1, 4)
        (problem,) = build_problems(values, [Fraction(int(rng.integers(0, 40)), int(rng.integers(1, 11)))])
        witness = build_grid_witness(problem)
        assert compute_max_error(problem.values, witness.constant, witness.weights, witness.codes) <= problem.epsilon
        points = (problem.values[-1] - problem.values[0]) // (2 * problem.epsilon or 1)
        assert witness.units <= min(len(problem.separated) - 1, points.bit_length())
