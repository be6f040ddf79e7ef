from dataclasses import replace

import numpy as np
import pytest

import mlpalg
from mlpalg import Network
from mlpalg.errors import DataError, OperandError
from mlpalg.graph import build
from mlpalg.model.probes import sample_probe_inputs
from tests.metrics.networks import build_schema_network, build_two_head_network
from tests.nets import build_linear_network, evaluate_layers, sample_layers, sample_network, sample_sketch


@pytest.mark.parametrize("batch_values", [1 << 22, 64])
def test_the_figures_are_those_of_the_formulas(rng, monkeypatch, batch_values):
    monkeypatch.setattr("mlpalg.metrics.batches.BATCH_VALUE_COUNT", batch_values)
    layers, x = [sample_layers(rng, outputs=3, head="softmax", depth=1) for _ in "ab"], rng.normal(size=(500, 4))
    a, b = (evaluate_layers(each, x) for each in layers)
    result = mlpalg.compare(*(Network(build.chain(each)) for each in layers), x, top=3)
    differences, same = np.abs(a - b), a.argmax(axis=1) == b.argmax(axis=1)
    assert result[:4] == pytest.approx((same.mean(), differences.max(), differences.mean(), 500), abs=1e-5)
    rows_by_decision = {str(index): a.argmax(axis=1) == index for index in np.unique(a.argmax(axis=1))}
    assert result.by_decision == {name: (rows.sum(), same[rows].sum()) for name, rows in rows_by_decision.items()}
    assert [row.row for row in result.worst] == np.argsort(-differences.max(axis=1))[:3].tolist()
    first = result.worst[0]
    assert first.values == pytest.approx((a[first.row, int(first.output)], b[first.row, int(first.output)]), abs=1e-5)
    assert first.x == pytest.approx(x[first.row])


def test_features_and_classes_are_matched_by_name(rng):
    kernel = rng.normal(size=(3, 3))
    a = build_linear_network(kernel, head="softmax", features=tuple("xyz"), classes=tuple("abc"))
    b = build_linear_network(kernel[[2, 0, 1]][:, ::-1], head="softmax", features=tuple("zxy"), classes=tuple("cba"))
    result = mlpalg.compare(a, b)
    assert result.agreement == 1 and result.max_difference < 1e-4


def test_a_class_that_one_net_lacks_has_probability_zero():
    a = build_linear_network(np.eye(3), head="softmax", classes=tuple("abc"))
    result = mlpalg.compare(a, mlpalg.component(a, "c", drop=True), 50 * np.eye(3))
    assert result.by_decision == {"a": (1, 1), "b": (1, 1), "c": (1, 0)}
    assert (result.worst[0].output, result.worst[0].values) == ("c", (1, 0))


def test_one_function_under_different_heads_is_the_same():
    sigmoid = build_linear_network([[2.0]], classes=("no", "yes"))
    for other in (
        build_linear_network([[-1.0, 1.0]], head="softmax"),
        build_linear_network([[2.0]], head="linear", logits="sigmoid"),
    ):
        result = mlpalg.compare(sigmoid, other)
        assert result.agreement == 1 and result.max_difference < 1e-6


def test_regressions_have_differences_but_no_agreement():
    result = mlpalg.compare(
        build_linear_network([[2.0]], head="linear"), build_linear_network([[3.0]], head="linear"), [[1], [-4]]
    )
    assert (result.agreement, result.max_difference, result.mean_difference) == (None, 4, 2.5)


def test_probes_find_a_difference_in_data_far_from_the_origin(rng):
    kernel, center = rng.normal(size=(2, 16)) * [[1e3], [1e-3]], np.array([0.5, 4e4])
    first = (kernel, rng.normal(size=16) - center @ kernel, "tanh")
    a, b = (Network(build.chain([first, (rng.normal(size=(16, 1)), [0], "sigmoid")])) for _ in "ab")
    assert np.mean(np.abs((sample_probe_inputs([a, b], 1000) - center) * [1e3, 1e-3]).max(axis=1) < 4) > 0.2
    assert mlpalg.compare(a, b) == mlpalg.compare(a, b) != mlpalg.compare(a, b, seed=1)


def test_half_of_the_probes_follow_the_sketches(rng):
    sketch = sample_sketch(rng)
    moved = {name: array + 100 * (name in ("low", "high", "centres")) for name, array in sketch.arrays.items()}
    away = np.abs(sample_probe_inputs([sample_network(rng, sketches=[replace(sketch, arrays=moved)])], 1000) - 100).max(
        axis=1
    )
    assert 0.5 < np.mean(away <= 3) < 0.8 and away.max() > 30


def test_what_cannot_be_compared_is_refused(rng):
    network = sample_network(rng, outputs=3, head="softmax", classes=tuple("abc"))
    with pytest.raises(OperandError, match=r"has the classes a, b, c.*has x, y, z"):
        mlpalg.compare(network, network.with_classes(tuple("xyz")))
    with pytest.raises(OperandError, match=r"has 3 outputs.*has 1"):
        mlpalg.compare(network, sample_network(rng))
    with pytest.raises(DataError, match="index 1 holds NaN"):
        mlpalg.compare(network, network, [[0] * 4, [np.nan] * 4])
    with pytest.raises(DataError, match="no rows"):
        mlpalg.compare(network, network, np.empty((0, 4)))


@pytest.mark.parametrize(
    ("outputs", "head", "classes"),
    [(1, "sigmoid", "ab"), (1, "sigmoid", "a"), (2, "softmax", "ab"), (3, "softmax", "abc"), (3, "sigmoid", "abc")],
)
def test_a_network_differs_from_its_complement(rng, outputs, head, classes):
    network = sample_network(rng, outputs=outputs, head=head, depth=0, classes=tuple(classes))
    assert len(mlpalg.compare(network, ~network, tolerance=1e-3, min_agreement=0.5).failures) == 3
    assert mlpalg.compare(network, ~~network, tolerance=1e-5, min_agreement=1).passed


@pytest.mark.parametrize("head", ["softmax", "sigmoid"])
def test_losing_a_rare_decision_fails_the_minimum_agreement(head):
    x = np.eye(3)[[0] * 500 + [1] * 499 + [2]] - 0.5
    a, b = (build_linear_network(np.eye(3), [0, 0, bias], head, classes=["a", "b", "rare"]) for bias in (0, -9))
    result = mlpalg.compare(a, b, x, min_agreement=0.99)
    assert (result.agreement, result.lowest_agreement) == (0.999, 0)
    assert ["'rare'" in failure for failure in result.failures] == [True]


def test_heads_are_matched_by_name_and_decide_separately():
    network = build_two_head_network()
    result = mlpalg.compare(network, mlpalg.component(network, "size", "color"), np.eye(2))
    assert (result.agreement, result.max_difference) == (1, 0)
    assert set(result.by_decision) == {"color.red", "color.blue", "size.small", "size.large"}


def test_probes_for_a_schema_are_valid_raw_rows():
    one_hot, drop_first = build_schema_network(), build_schema_network(drop_first=True)
    assert mlpalg.compare(one_hot, drop_first).max_difference < 1e-5
    assert mlpalg.compare(one_hot, build_schema_network(fill_value=5)).max_difference > 0.5
    assert mlpalg.compare(one_hot, drop_first, {"region": ["west"], "age": [np.nan]}).max_difference < 1e-6


def test_layer_differences_match_the_formulas(rng):
    layers, x = sample_layers(rng, hidden="tanh", depth=1), rng.normal(size=(50, 4))
    changed = [layers[0], (layers[1][0] + 0.5, *layers[1][1:])]
    first, second = mlpalg.compare(Network(build.chain(layers)), Network(build.chain(changed)), x, layers=True).layers
    differences = np.abs(evaluate_layers(layers, x) - evaluate_layers(changed, x))
    assert first[2:] == (0, 0, 0, 0)
    assert (second.max_weight_difference, *second[4:]) == pytest.approx(
        (0.5, differences.max(), differences.mean()), 1e-4
    )
