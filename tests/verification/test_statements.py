"""Each statement, on networks for which the answer is known."""

import itertools
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mlpalg
from mlpalg import Network, OperandError, verify_bounds, verify_equal, verify_implies, verify_robust
from mlpalg.graph import build
from mlpalg.graph.activations import NAMES
from mlpalg.graph.nodes import Input, L2Normalize, LayerNorm, Quotient
from mlpalg.model.encodings import (
    CategoryEncoder,
    IndicatorEncoding,
    MissingIndicatorEncoding,
    NumericEncoding,
    OrdinalEncoding,
)
from mlpalg.model.input_schema import InputSchema, TensorSpec
from tests.nets import build_linear_network, sample_layers, sample_network

SAMPLES = Path(__file__).parents[2] / "sample_models"


def test_laws_of_sets_are_proved_without_search(rng):
    a, b, c = (sample_network(rng, inputs=30, depth=2) for _ in range(3))
    vote, mean = mlpalg.average(a, b, c, vote=True), mlpalg.average(a, b)
    first_class = mlpalg.component(sample_network(rng, 30, 4, "softmax"), 0)
    implications = [(a, a), (a, a | b), (a & b, a), (a - b, ~b), (a & ~a, c), (a ^ b, a | b), (a & b, vote)]
    implications += [(a & (b | c), (a & b) | (a & c)), (mean, mean | c), (first_class & a, first_class)]
    for premise, conclusion in implications:
        result = verify_implies(premise, conclusion, (-1e6, 1e6), time_limit=1)
        assert (result.result, result.domains) == ("proved", 0)
    for left, right in [
        (a, ~~a),
        (a | b, b | a),
        (~(a | b), ~a & ~b),
        (a | (a & b), a),
        (a & (b | c), (a & b) | (a & c)),
    ]:
        result = verify_equal(left, right, (-1e6, 1e6), time_limit=1)
        assert (result.result, result.domains) == ("proved", 0)


@pytest.mark.parametrize("suffix", [".h5", ".onnx", ".safetensors"])
def test_network_equals_its_conversion(suffix, rng, tmp_path):
    network = sample_network(rng, 20, 3, "softmax", "relu", depth=2)
    mlpalg.save(network, tmp_path / f"copy{suffix}")
    assert verify_equal(network, mlpalg.load(tmp_path / f"copy{suffix}"), (-10, 10))


def test_counterexample_of_an_implication_is_confirmed_by_the_networks(rng):
    a, b = build_linear_network([[1.0], [1.0]], -1), build_linear_network([[0.0, 1.0], [0.0, 0.0]], head="softmax")
    assert verify_implies(a, b, {"x0": (-3, 3), "x1": (-3, 0.99)})
    row, outputs = verify_implies(a, b, {"x0": (-3, 3), "x1": (-3, 1.01)}).counterexample
    assert (a.decide([row]), b.decide([row])) == (1, 0)
    assert row == tuple(np.float32(row).tolist()) and row[1] <= 1.01
    assert outputs == (*a(row), *b(row))


def test_sample_networks():
    disk, eyes, ring = (mlpalg.load(SAMPLES / f"{name}.h5") for name in ("disk", "eyes", "ring"))
    assert verify_implies(eyes, disk, (-1e6, 1e6))
    assert verify_implies(disk, ring, (-10, 10)).result == "violated"


@pytest.mark.parametrize(
    ("hidden", "head", "outputs"), [("relu", "linear", 2), ("tanh", "sigmoid", 1), ("relu", "softmax", 3)]
)
def test_tolerance_separates_a_float16_copy(hidden, head, outputs, rng):
    layers = sample_layers(rng, 3, outputs, head, hidden, depth=2)
    original = Network(build.chain(layers))
    rounded = Network(build.chain([(np.float16(kernel), np.float16(bias), name) for kernel, bias, name in layers]))
    rows = rng.uniform(-1.3, 1.3, (50_000, 3)).clip(-1, 1)
    largest = float(np.abs(original(rows) - rounded(rows)).max())
    assert verify_equal(original, rounded, (-1, 1), tolerance=1.3 * largest)
    row, values = verify_equal(original, rounded, (-1, 1), tolerance=0.9 * largest).counterexample
    assert np.abs(original(row) - rounded(row)).max() > 0.9 * largest and len(values) == 2 * outputs


def test_equal_matches_features_and_classes_by_name():
    kernel = np.array([[1.0, 2, 3], [4, 6, 5]])
    a = build_linear_network(kernel, head="linear", features=("u", "v"), classes=("p", "q", "r"))
    b = build_linear_network(kernel[::-1, ::-1], head="linear", features=("v", "u"), classes=("r", "q", "p"))
    assert verify_equal(a, b, (-1, 1))
    assert verify_equal(a, b.with_features(("u", "v")), (-1, 1), tolerance=1).result == "violated"


@pytest.mark.parametrize("input_count", [3, 50])
def test_robustness_of_a_linear_classifier_follows_its_distance_formula(input_count, rng):
    kernel, rows = np.float32(rng.normal(size=(input_count, 4))), rng.normal(size=(300, input_count))
    network, logits = build_linear_network(kernel, head="softmax"), rows @ kernel
    best = logits.argmax(axis=1)
    norms = np.abs(kernel.T[best, :, None] - kernel).sum(axis=1)
    gaps = logits.max(axis=1, keepdims=True) - logits
    distances = np.divide(gaps, norms, out=np.full_like(gaps, np.inf), where=norms > 0).min(axis=1)
    result = verify_robust(network, rows, 0.1)
    assert result.rows == tuple(np.where(distances > 0.1, "proved", "violated"))
    assert 0 < result.proved < result.total == 300 and result.result == "violated"
    assert verify_robust(network, rows, 0.1, min_share=result.proved / 300)
    for index, (row, _) in result.counterexamples.items():
        assert np.abs(row - rows[index]).max() <= 0.1 + 1e-12 and network.decide([row]) != best[index]


@pytest.mark.parametrize("kind", ["relu", "tanh", "ensemble", "stack", "multilabel", "heads"])
def test_no_sample_contradicts_a_robust_row(kind, rng):
    def create(outputs, head, hidden="relu"):
        return sample_network(rng, 3, outputs, head, hidden, depth=1)

    network = {
        "relu": lambda: create(3, "softmax"),
        "tanh": lambda: create(3, "log_softmax", "tanh"),
        "ensemble": lambda: mlpalg.average(create(3, "softmax"), create(3, "softmax", "swish")),
        "stack": lambda: mlpalg.stack(create(1, "sigmoid") | create(1, "sigmoid"), create(1, "sigmoid")),
        "multilabel": lambda: create(3, "sigmoid"),
        "heads": lambda: mlpalg.stack(create(3, "sigmoid"), create(3, "softmax")),
    }[kind]()
    rows = rng.normal(0, 2, (20, 3))
    result = verify_robust(network, rows, 0.7)
    assert result.unknown == 0 and result.proved > 0
    for index, row in enumerate(rows):
        neighbors = row + rng.uniform(-1, 1, (500, 3)).clip(-0.7, 0.7)
        if index in result.counterexamples:
            assert (network.decide([result.counterexamples[index].input]) != network.decide([row])).any()
        else:
            assert (network.decide(neighbors) == network.decide([row])).all()


def test_robustness_keeps_to_the_valid_range():
    network = build_linear_network([[1.0]], 0.05)
    assert not verify_robust(network, [[0.0]], 0.1)
    assert verify_robust(network, [[0.0]], 0.1, box=(0, 1))


@pytest.fixture
def raw_network():
    """size + 10 where size is missing, + (1, −2, 4) by color, + 0.5 · grade. A missing size counts as 3."""
    colors, grades = CategoryEncoder(("red", "green", "blue")), CategoryEncoder(("low", "mid", "high"))
    indicators = [IndicatorEncoding(1, colors, code) for code in range(3)]
    encodings = (NumericEncoding(0, 3.0), MissingIndicatorEncoding(0), *indicators, OrdinalEncoding(2, grades))
    output = build.chain([([[1], [10], [1], [-2], [4], [0.5]], 0, "linear")])
    return Network(output, InputSchema(3, ("size", "color", "grade"), encodings))


def test_bounds_range_over_real_categories(raw_network):
    bounds = verify_bounds(raw_network, (0, 1))
    assert (*bounds.lower, *bounds.upper) == pytest.approx((-2, 6), abs=0.01)
    bounds = verify_bounds(raw_network, {"size": 2, "color": "red"})
    assert (*bounds.lower, *bounds.upper) == pytest.approx((3, 4), abs=0.01)
    assert verify_bounds(raw_network, (0, 1), maximum=6.01)
    row, outputs = verify_bounds(raw_network, (0, 1), maximum=5.99).verification.counterexample
    assert row[1:] == ("blue", "high") and outputs == tuple(raw_network(np.array([row], object))[0])
    table = {"size": [0.5, None, 1.0], "color": ["red"] * 3, "grade": ["low"] * 3}
    assert verify_bounds(raw_network, box_from=table).upper[0] == pytest.approx(3 + 10 + 4 + 1, abs=0.05)
    assert verify_bounds(raw_network, {"SIZE": 1}, box_from=table).upper[0] == pytest.approx(6, abs=0.01)


def test_robustness_keeps_categories_and_missing_values(raw_network):
    network = Network(build.activate(build.scale(raw_network.output, 1, -11.1), "sigmoid"), raw_network.schema)
    table = {"size": [None, 13.0, 9.0], "color": ["green", "green", "red"], "grade": ["low"] * 3}
    result = verify_robust(network, table, 0.5)
    assert result.rows == ("proved", "violated", "proved")
    assert result.counterexamples[1].input[1:] == ("green", "low")


def test_integer_inputs_take_only_integers():
    distance = build.chain([([[1.0]], -2.5, "abs")])
    network = replace(Network(distance), schema=InputSchema(1, tensors=(TensorSpec("count", (1,), "int64"),)))
    assert verify_bounds(network, (0, 9), minimum=0.4)
    assert verify_bounds(network, (0, 9), minimum=0.6).verification.counterexample.input in [(2,), (3,)]


@pytest.mark.parametrize("name", NAMES)
def test_every_activation_is_bounded(name):
    network = Network(build.chain([([[1.0, -1.0]], [2.3, 3.1], name), ([[1.0], [-0.7]], 0, "linear")]))
    outputs, bounds = network(np.linspace(-2, 2, 1001)), verify_bounds(network, (-2, 2), precision=0.01)
    assert outputs.min() - 0.02 * np.ptp(outputs) - 1e-3 < bounds.lower[0] <= outputs.min() + 1e-5
    assert outputs.max() + 0.02 * np.ptp(outputs) + 1e-3 > bounds.upper[0] >= outputs.max() - 1e-5


@pytest.mark.parametrize("node", [LayerNorm(Input(2), 0), L2Normalize(Input(2), 0), Quotient([Input(2), Input(2)])])
def test_node_without_relaxation_is_refused_by_name(node):
    with pytest.raises(OperandError, match=type(node).__name__):
        verify_bounds(Network(node), (1, 2))


@pytest.mark.parametrize("name", ["log", "exponential"])
def test_unbounded_output_is_never_proved_bounded(name):
    network = Network(build.chain([([[1e4]], 0, name)]))
    assert verify_bounds(network, (0, 1), minimum=-1e30, maximum=1e300, time_limit=0.1).verification.result != "proved"


def test_ranges_of_final_activations_are_proved_exactly(rng):
    assert verify_bounds(
        sample_network(rng, 2, 3, "softmax", "relu", 1), (-1e6, 1e6), minimum=0, maximum=1, precision=0.5
    )
    assert verify_bounds(sample_network(rng, 2, 1, "relu", "relu", 1), (-9, 9), minimum=0, precision=0.5)
    assert verify_bounds(build_linear_network([[100.0]], head="tanh"), (-1, 1), minimum=-1, maximum=1)


@pytest.mark.parametrize("poll_count", [0, 200, 700])
def test_stop_event_ends_lowering_and_folding(rng, poll_count):
    """Each statement is decided by its first bound, so it is unknown only if it stops before the search."""
    a, b = (
        Network(build.chain([(rng.normal(size=(2, 300)), 1, "relu"), (np.ones((300, 1)), k, "sigmoid")]))
        for k in (1, 2)
    )
    for verify_statement in (
        partial(verify_implies, a, b, (0, 0)),
        partial(verify_equal, a, b, (0, 0), tolerance=0.5),
        partial(verify_robust, a, [[0, 0]], 0),
        lambda **options: verify_bounds(a, (0, 0), minimum=0.1, **options).verification,
    ):
        polls = itertools.chain(itertools.repeat(False, poll_count), itertools.repeat(True))
        assert verify_statement(stop=SimpleNamespace(is_set=polls.__next__)).result == "unknown"
        assert poll_count or verify_statement().result == "proved"


def test_stop_event_gives_the_best_bound_and_the_nearest_point(rng):
    """The two networks are one function, but their units differ by a factor, so none are shared."""
    stop, kernel, weights = threading.Event(), rng.normal(size=(30, 40)), rng.normal(size=(40, 1))
    a, b = (Network(build.chain([(kernel * k, 0, "relu"), (weights / k, 0, "linear")])) for k in (1, 4))
    result = verify_equal(a, b, (-1, 1), tolerance=0.5, stop=stop, progress=lambda *_: stop.set())
    assert result.result == "unknown" and not result
    assert result.margin_bound < 0 and result.nearest_margin == pytest.approx(0.5)
    assert result.nearest.output == (*a(result.nearest.input), *b(result.nearest.input))
    assert verify_equal(a, b, (-1, 1), time_limit=0).result == "unknown"


@pytest.mark.parametrize(
    ("box", "message"),
    [
        (None, "give a range for size"),
        ({"weight": (0, 1)}, "names weight"),
        ({"size": (1, 0)}, "not empty"),
        ({"size": (0, np.inf)}, "finite"),
        ({"size": "red"}, "a number or a range"),
        ({"size": 1, "color": (0, 1)}, "categorical"),
        ({"size": 1, "color": "pink"}, "'pink' is unknown"),
    ],
)
def test_invalid_box_is_refused(box, message, raw_network):
    with pytest.raises(OperandError, match=message):
        verify_bounds(raw_network, box)


def test_decision_statements_refuse_a_regressor():
    regressor = build_linear_network([[1.0]], head="linear", task="regression")
    with pytest.raises(OperandError, match="regressor"):
        verify_robust(regressor, [[0.0]], 0.1)
    with pytest.raises(OperandError, match="regressor"):
        verify_implies(regressor, regressor, (0, 1))


def test_unknown_category_and_unused_column():
    encoding = OrdinalEncoding(1, CategoryEncoder(("a", "b"), unknown_code=-1))
    network = Network(build.chain([([[1.0]], 0, "linear")]), InputSchema(2, ("id", "kind"), (encoding,)))
    row, outputs = verify_bounds(
        network, box_from={"id": ["p"], "kind": ["a"]}, minimum=-0.5
    ).verification.counterexample
    assert outputs == (-1,) == tuple(network(np.array([row]))[0])


def test_each_network_is_replayed_in_its_own_precision():
    """x + 1e8 is 1e8 in float32, so `predict` shows no difference."""
    single = Network(build.chain([([[1.0]], 1e8, "linear")]))
    double = Network(build.chain([([[0.0]], 1e8, "linear")], Input(1, np.float64)))
    assert verify_equal(single, double, (0, 1), tolerance=0.5, time_limit=0.2).result == "unknown"


def test_weights_whose_products_underflow_are_refused():
    layers = [([[weight]], 0, "linear") for weight in (1e-170, 1e-170, 1e300)]
    with pytest.raises(OperandError, match="underflow"):
        verify_bounds(Network(build.chain(layers, Input(1, np.float64))), (0, 1e41))
