"""Verdicts against enumeration of raw rows, after an interruption, and for unusual activation parameters."""

from itertools import count, product

import numpy as np
import pytest

from mlpalg import Network, verify_bounds, verify_implies, verify_property, verify_robust
from mlpalg.graph import build
from mlpalg.graph.activations import get_activation
from mlpalg.graph.nodes import Input
from mlpalg.model.encodings import (
    CategoryEncoder,
    IndicatorEncoding,
    MissingIndicatorEncoding,
    NumericEncoding,
    OrdinalEncoding,
)
from mlpalg.model.input_schema import InputSchema, TensorSpec

COLORS = CategoryEncoder(("red", "green", "blue"))
GRADES = CategoryEncoder(("low", "medium", "high"), (-1, 0.25, 4))
COLUMN_VALUES = {"count": range(-2, 4), "color": COLORS.categories, "level": range(3), "grade": GRADES.categories}
BOX = {"count": (-2.5, 3.5), "level": (0, 2)}


def sample_discrete_network(rng):
    """Return a classifier of two integer and two categorical columns, whose encodings are in random order."""
    encodings = [NumericEncoding(0, rng.normal()), MissingIndicatorEncoding(0), NumericEncoding(2)]
    encodings += [OrdinalEncoding(3, GRADES), *(IndicatorEncoding(1, COLORS, code) for code in range(3))]
    rng.shuffle(encodings)
    tensors = [TensorSpec(name, (1,), "int64" if name in BOX else "string") for name in COLUMN_VALUES]
    layers = [(rng.normal(size=(7, 5)), rng.normal(size=5), "relu"), (rng.normal(0, 0.3, (5, 1)), 0.1, "sigmoid")]
    schema = InputSchema(4, tuple(COLUMN_VALUES), tuple(encodings), tuple(tensors))
    return Network(build.chain(layers, Input(7, np.float64)), schema)


def enumerate_rows():
    return np.array(list(product(*COLUMN_VALUES.values())), object)


@pytest.mark.parametrize("seed", range(4))
def test_bounds_and_implication_agree_with_enumeration(seed):
    rng, rows = np.random.default_rng(seed), enumerate_rows()
    first, second = sample_discrete_network(rng), sample_discrete_network(rng)
    outputs, bounds = first(rows), verify_bounds(first, BOX)
    assert outputs.min() - 0.002 <= bounds.lower[0] <= outputs.min()
    assert outputs.max() + 0.002 >= bounds.upper[0] >= outputs.max()
    for premise, conclusion in (first, second), (second, first):
        expected = "violated" if (premise.decide(rows) > conclusion.decide(rows)).any() else "proved"
        assert verify_implies(premise, conclusion, BOX).result == expected


@pytest.mark.parametrize("seed", range(4))
def test_robustness_agrees_with_enumeration(seed):
    network, rows = sample_discrete_network(np.random.default_rng(seed)), enumerate_rows()[::5]
    rows[::4, 0] = np.nan
    is_changed = np.zeros(len(rows), bool)
    for offsets in product([-1, 0, 1], repeat=2):
        neighbors = rows.copy()
        neighbors[:, [0, 2]] += offsets
        is_changed |= network.decide(neighbors) != network.decide(rows)
    assert verify_robust(network, rows, 1.5).rows == tuple(np.where(is_changed, "violated", "proved"))


def test_specification_refers_to_raw_columns(tmp_path):
    """The graph's first input is the second column."""
    network = Network(build.chain([([[1], [0]], 0, "linear")]), InputSchema(2, None, (*map(NumericEncoding, [1, 0]),)))
    declarations = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0"))
    path = tmp_path / "property.vnnlib"
    path.write_text(f"{declarations} (assert (and (<= 0 X_0 1) (<= 5 X_1 6) (> Y_0 2)))")
    assert verify_property(network, path).result == "violated"


class CountdownEvent:
    """A stop event that is set after `poll_count` calls of `is_set`."""

    def __init__(self, poll_count):
        self._counter = count(poll_count, -1)

    def is_set(self):
        return next(self._counter) <= 0


@pytest.mark.parametrize("input_count", [1, 12])  # the search splits inputs for 1, and units for 12
@pytest.mark.parametrize("poll_count", [0, 2, 5, 9, 14, 25, 40, 60, 85, 120, 170, 250])
def test_interruption_loses_no_domain(poll_count, input_count):
    """The output is 1 at the tip of a spike that sampling misses, and 0 outside it."""
    spike = np.full((input_count, 3), 1e6), [-300_000, -300_001, -300_002], "relu"
    network = Network(build.chain([spike, ([[1], [-2], [1]], 0, "linear")], Input(input_count, np.float64)))
    assert not verify_bounds(network, (-1, 1), maximum=0.99, stop=CountdownEvent(poll_count))
    bounds = verify_bounds(network, (-1, 1), stop=CountdownEvent(poll_count))
    assert bounds.lower[0] <= 0 and bounds.upper[0] >= 1


@pytest.mark.parametrize(
    ("name", "parameter"),
    [("leaky_relu", 3), ("leaky_relu", 1), ("elu", 4), ("elu", 0), ("capped_relu", 0), ("hard_sigmoid", 2)],
)
def test_bounds_hold_for_any_activation_parameter(name, parameter, rng):
    activation = get_activation(name, parameter)
    layers = [(rng.normal(size=(1, 4)), rng.normal(size=4), activation), (rng.normal(size=(4, 1)), 0, "linear")]
    network = Network(build.chain(layers, Input(1, np.float64)))
    outputs, bounds = network(np.linspace(-2, 2, 4001)[:, None]), verify_bounds(network, (-2, 2))
    max_excess = 0.01 * np.ptp(outputs) + 1e-9
    assert outputs.min() - max_excess <= bounds.lower[0] <= outputs.min()
    assert outputs.max() + max_excess >= bounds.upper[0] >= outputs.max()
