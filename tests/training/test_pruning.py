"""`prune` to a size, and `fuse`."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import mlpalg
from mlpalg import DataError, FidelityError, MlpalgError, Network, OperandError
from mlpalg.graph import build
from mlpalg.graph.nodes import Concat, Dense, Input, LayerNorm, Product, Reduce, Scale, Select
from mlpalg.model.encodings import CategoryEncoder, IndicatorEncoding, NumericEncoding
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.output_spec import Head, OutputSpec
from tests.nets import HIDDEN_ACTIVATIONS, sample_graph, sample_sketch

INPUT_WIDTH = 4
ROWS, TEST_ROWS = np.random.default_rng(1).normal(size=(2, 600, INPUT_WIDTH))


@pytest.fixture(autouse=True)
def shorten_training(monkeypatch):
    monkeypatch.setattr("mlpalg.training.pruning.distillation._MAX_STEP_COUNT", 150)
    monkeypatch.setattr("mlpalg.training.pruning.rows._MAX_ROW_COUNT", 2000)


def create_dense(rng, source, width):
    kernel = rng.normal(0, source.width**-0.5, (source.width, width))
    return Dense(source, kernel, rng.normal(0, 0.3, width)).with_name(f"layer_{rng.integers(1 << 30)}")


def create_chain(rng, source=None, activation="tanh", widths=(32, 32)):
    node = source or Input(INPUT_WIDTH)
    for width in widths:
        node = build.activate(create_dense(rng, node, width), activation)
    return node


def create_batch_norm_features(rng):
    dense = create_dense(rng, create_chain(rng, widths=[32]), 32)
    return build.activate(Scale(dense, rng.uniform(0.5, 2, 32), rng.normal(size=32)).with_name("norm"), "relu")


def create_layer_norm_features(rng):
    normalized = LayerNorm(create_dense(rng, Input(INPUT_WIDTH), 32), 1e-5)
    return create_chain(rng, build.activate(Scale(normalized, rng.uniform(0.5, 1, 32), 0.1), "gelu"), widths=[32])


def create_residual_features(rng):
    stream = create_chain(rng, widths=[32])
    for _ in range(2):
        stream = Reduce([stream, create_dense(rng, create_chain(rng, stream, widths=[24]), 32)], "sum")
    return stream


def create_two_input_features(rng):
    towers = [create_chain(rng, Select(Input(INPUT_WIDTH), columns), widths=[16]) for columns in ([0, 1], [2, 3])]
    return create_chain(rng, Scale(Concat([*towers, Input(INPUT_WIDTH)]), rng.uniform(0.5, 1, 36)), widths=[32])


def create_gated_features(rng):
    both = create_dense(rng, Input(INPUT_WIDTH), 64)
    return Product([Select(both, range(32)), build.activate(Select(both, range(32, 64)), "sigmoid")])


def create_float64_features(rng):
    return create_chain(rng, Input(INPUT_WIDTH, np.float64))


ARCHITECTURES = [
    create_batch_norm_features,
    create_layer_norm_features,
    create_residual_features,
    create_two_input_features,
    create_gated_features,
    create_float64_features,
]


def create_regressor(rng, create_features=create_chain, **metadata):
    return Network(create_dense(rng, create_features(rng), 2), task="regression", **metadata)


def create_classifier(rng, widths=(32, 32), **metadata):
    logits = Scale(create_dense(rng, create_chain(rng, widths=widths), 3), 5)
    return Network(build.activate(logits, "softmax"), **metadata)


def create_network_with_head(rng, kind):
    features = create_chain(rng)
    one, two, three = (Scale(create_dense(rng, features, width), 4) for width in (1, 2, 3))
    probability = build.activate(one, "sigmoid")
    heads = OutputSpec((Head(3, "multiclass", logits="softmax"), Head(1, "binary"), Head(2, "regression")))
    return {
        "sigmoid": Network(probability),
        "pair": Network(Concat([Scale(probability, -1, 1), probability])),
        "softmax of two": Network(build.activate(two, "softmax")),
        "log_softmax": Network(build.activate(three, "log_softmax")),
        "logits": Network(three, logits="softmax"),
        "multilabel": Network(build.activate(three, "sigmoid")),
        "unknown": Network(three),
        "several": Network(Concat([three, probability, two]), output_spec=heads),
    }[kind]


HEAD_KINDS = ["sigmoid", "pair", "softmax of two", "log_softmax", "logits", "multilabel", "unknown", "several"]


def measure_error(actual, expected):
    """Return the mean squared error as a share of the variance."""
    return np.square(actual - expected).mean() / expected.var(axis=0).mean()


def describe_layers(network):
    return [(layer.name, layer.node.kind, layer.activation, layer.source_indices) for layer in network.layers]


@pytest.mark.parametrize("create_features", ARCHITECTURES)
def test_prune_keeps_the_architecture_and_the_values(rng, create_features):
    network = create_regressor(rng, create_features)
    pruned = mlpalg.prune(network, ROWS, max_parameters=network.parameters // 3)
    assert 0.8 * network.parameters / 3 < pruned.parameters <= network.parameters / 3
    assert (describe_layers(pruned), pruned.dtype) == (describe_layers(network), network.dtype)
    assert measure_error(pruned(TEST_ROWS), network(TEST_ROWS)) < 0.02


@pytest.mark.parametrize("create_features", ARCHITECTURES)
def test_fuse_has_the_first_architecture_and_the_mean_values(rng, create_features):
    first, second = create_regressor(rng, create_features), create_regressor(rng, create_features)
    fused = mlpalg.fuse(first, second, x=ROWS)
    assert (describe_layers(fused), fused.parameters) == (describe_layers(first), first.parameters)
    assert measure_error(fused(TEST_ROWS), (first(TEST_ROWS) + second(TEST_ROWS)) / 2) < 0.02


@pytest.mark.parametrize("activation", HIDDEN_ACTIVATIONS)
def test_prune_handles_every_activation(rng, activation):
    network = create_regressor(rng, lambda rng: create_chain(rng, activation=activation))
    assert measure_error(mlpalg.prune(network, ROWS, keep=0.5)(TEST_ROWS), network(TEST_ROWS)) < 0.03


@pytest.mark.parametrize("kind", HEAD_KINDS)
def test_every_kind_of_head_is_kept(rng, kind):
    network, other = create_network_with_head(rng, kind), create_network_with_head(rng, kind)
    pruned, fused = mlpalg.prune(network, ROWS, keep=0.4, max_error=3), mlpalg.fuse(network, other, x=ROWS)
    assert pruned.output_spec == fused.output_spec == network.output_spec
    assert measure_error(pruned(TEST_ROWS), network(TEST_ROWS)) < 0.02
    assert measure_error(mlpalg.average(fused)(TEST_ROWS), mlpalg.average(network, other)(TEST_ROWS)) < 0.1


def test_results_of_the_algebra_remain_probabilities(rng):
    first, second = (create_network_with_head(rng, "sigmoid") for _ in range(2))
    ensemble = mlpalg.average(create_classifier(rng), create_classifier(rng))
    for network in (first | second, ensemble, mlpalg.flatten(mlpalg.average(first, second))):
        pruned = mlpalg.prune(network, ROWS, keep=0.5)
        assert pruned.probabilities is pruned.output
        assert np.mean(pruned.decide(TEST_ROWS) == network.decide(TEST_ROWS)) > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_random_graph_meets_the_budget(seed):
    rng = np.random.default_rng(seed)
    network = Network(create_dense(rng, create_chain(rng, sample_graph(rng, INPUT_WIDTH).output), 2))
    pruned = mlpalg.prune(network, ROWS, max_parameters=network.parameters // 2)
    assert pruned.parameters <= network.parameters // 2
    assert measure_error(pruned(TEST_ROWS), network(TEST_ROWS)) < 0.05


def test_members_of_a_set_suffice_to_keep_its_boundary(rng):
    kernel = np.hstack([np.eye(INPUT_WIDTH), -np.eye(INPUT_WIDTH), rng.normal(0, 0.1, (INPUT_WIDTH, 24))])
    box = Network(build.chain([(kernel, -1.05, "relu"), (np.full((32, 1), -40), 3, "sigmoid")]))
    pruned = mlpalg.prune(box, rng.uniform(-1, 1, (500, INPUT_WIDTH)), hidden=[12])
    assert np.mean(pruned.decide(TEST_ROWS) == box.decide(TEST_ROWS)) > 0.95


def test_sizes(rng):
    network = create_classifier(rng, widths=(40, 20))
    budget = sum((inputs + 1) * units for inputs, units in pairwise([INPUT_WIDTH, 10, 5, 3])) + 6
    assert budget - 15 < mlpalg.prune(network, ROWS, keep=0.25).parameters <= budget
    assert [layer.node.width for layer in mlpalg.prune(network, ROWS, hidden=[7, 20]).layers[1:3]] == [7, 20]
    assert mlpalg.prune(network, keep=1).output == network.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keep": 0.5, "hidden": [3, 3]}, "only one of"),
        ({"keep": float("nan")}, "above 0 and at most 1"),
        ({"hidden": [3]}, r"needs 2 widths.*\(32\)"),
        ({"hidden": [3, 33]}, "from 1 to the layer's own"),
        ({"max_parameters": 10}, "it has 19 parameters"),
        ({"min_agreement": 0.9}, "need `keep=`"),
        ({"assume_scaled": True}, "need `keep=`"),
        ({"keep": 0.5, "x": ROWS, "assume_scaled": True}, "no effect with `x=`"),
    ],
)
def test_invalid_size_is_refused(rng, arguments, message):
    with pytest.raises(MlpalgError, match=message):
        mlpalg.prune(create_classifier(rng), **arguments)


def test_unsuitable_input_is_refused(rng):
    with pytest.raises(OperandError, match="no hidden units"):
        mlpalg.prune(create_classifier(rng, widths=()), keep=0.5)
    with pytest.raises(OperandError, match="limit is 16,384"):
        mlpalg.prune(create_classifier(rng, widths=[16_385]), keep=0.5)
    with pytest.raises(DataError, match="3 distinct rows"):
        mlpalg.prune(create_classifier(rng), np.tile(ROWS[:3], (20, 1)), keep=0.5)


@pytest.mark.parametrize("has_data", [True, False])
def test_units_of_inputs_and_outputs_do_not_matter(rng, has_data):
    center, spread = np.array([5e4, -3, 0, 0.02]), np.array([1e4, 1, 100, 1e-3])
    first = create_dense(rng, Input(INPUT_WIDTH), 32)
    raw = Dense(first.source, first.kernel / spread[:, None], first.bias - center / spread @ first.kernel)
    last = create_dense(rng, create_chain(rng, build.activate(raw, "tanh"), widths=[32]), 2)
    network = Network(Dense(last.source, last.kernel * [1e5, 1e-3], [3e5, 0]), task="regression")
    pruned = mlpalg.prune(network, center + spread * ROWS if has_data else None, keep=0.4)
    actual, expected = (each(center + spread * TEST_ROWS) for each in (pruned, network))
    assert (np.square(actual - expected).mean(axis=0) < 0.03 * expected.var(axis=0)).all()


@pytest.mark.parametrize("has_data", [True, False])
def test_schema_is_kept(rng, has_data):
    encoder = CategoryEncoder(("east", "north", "west"))
    encodings = (NumericEncoding(0, 0.0), *(IndicatorEncoding(1, encoder, code) for code in encoder.codes))
    network = create_regressor(rng, schema=InputSchema(2, ("age", "region"), encodings))
    table = {"region": rng.choice(encoder.categories, 600), "age": np.where(ROWS[:, 0] > 1.5, np.nan, ROWS[:, 1])}
    pruned = mlpalg.prune(network, table if has_data else None, keep=0.3, assume_scaled=not has_data)
    assert pruned.schema == network.schema
    assert measure_error(pruned(table), network(table)) < 0.02


def test_report_predicts_the_error_on_new_rows(rng):
    network, reports = create_regressor(rng), []
    pruned = mlpalg.prune(network, ROWS, hidden=[3, 3], report=reports.append)
    (report,) = reports
    assert (report.held_out, report.hidden, report.parameters) == (120, (3, 3), pruned.parameters)
    assert report.rms_error == pytest.approx(np.square(pruned(TEST_ROWS) - network(TEST_ROWS)).mean() ** 0.5, rel=0.3)


def test_figures_from_synthetic_rows_say_so(rng):
    network, reports = create_classifier(rng, classes=["a", "b", "c"]), []
    is_common = network.decide(ROWS) != 2
    x = np.concatenate([ROWS[is_common], ROWS[~is_common][:8]])
    mlpalg.prune(network, x, keep=0.5, report=reports.append)
    scores = {score.subject: score for score in reports[0].scores}
    assert scores["held-out rows"].queries == reports[0].held_out
    assert scores["decision 'a'"].held_out == scores["decision 'a'"].queries
    assert scores["decision 'c'"].held_out <= 8 < scores["decision 'c'"].queries
    with pytest.raises(FidelityError, match="synthetic rows") as error:
        mlpalg.prune(network, hidden=[1, 1], assume_scaled=True, min_agreement=0.99)
    assert error.value.report.held_out == 0


def test_gates(rng):
    with pytest.raises(FidelityError, match="maximum error"):
        mlpalg.prune(create_regressor(rng), ROWS, hidden=[1, 1], max_error=0.01)
    with pytest.raises(FidelityError, match="agreement"):
        mlpalg.fuse(create_classifier(rng), create_classifier(rng), x=ROWS, method="mean", min_agreement=0.95)


def test_results_have_no_sketch_and_depend_only_on_the_seed(rng):
    network = create_classifier(rng, sketches=[sample_sketch(rng)], epsilon=0.1)
    first, second = (mlpalg.prune(network, keep=0.3) for _ in range(2))
    assert first == second
    for result in (first, mlpalg.fuse(network, network), mlpalg.fuse(network, network, method="mean")):
        assert (result.sketches, result.epsilon) == ((), None)


def test_fuse_aligns_features_and_classes_of_any_architecture(rng):
    first = create_classifier(rng, features=list("wxyz"), classes=list("abc"))
    second = create_classifier(rng, widths=[16], features=list("zyxw"), classes=list("cab"))
    fused = mlpalg.fuse(first, second, x=ROWS)
    expected = (first(TEST_ROWS) + second(TEST_ROWS[:, ::-1])[:, [1, 2, 0]]) / 2
    assert (fused.features, fused.classes, fused.parameters) == (first.features, first.classes, first.parameters)
    assert measure_error(fused(TEST_ROWS), expected) < 0.1


@pytest.mark.parametrize("method", ["fit", "mean"])
def test_fuse_refers_different_classes_to_merge(rng, method):
    with pytest.raises(OperandError, match=r"(?s)a, b, c.*a, b, d.*merge"):
        mlpalg.fuse(*(create_classifier(rng, classes=list(names)) for names in ("abc", "abd")), method=method)


@pytest.mark.parametrize("create_features", ARCHITECTURES)
def test_mean_method_averages_every_weight(rng, create_features):
    networks = [create_regressor(rng, create_features) for _ in range(3)]
    fused = mlpalg.fuse(*networks, method="mean")
    assert describe_layers(fused) == describe_layers(networks[0])
    for node, *originals in zip(fused.nodes, *(network.nodes for network in networks), strict=True):
        for weight, *arrays in zip(node.weights, *(original.weights for original in originals), strict=True):
            np.testing.assert_allclose(weight, sum(arrays) / 3, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"widths": (32, 16)}, "32 dense units with activation tanh as layer 2.*16 dense units"),
        ({"activation": "relu"}, "activation tanh as layer 1.*activation relu as layer 1"),
        ({"widths": (32, 32, 2)}, "2 dense units as layer 3.*2 dense units with activation tanh as layer 3"),
    ],
)
def test_mean_method_names_the_first_difference(rng, arguments, message):
    other = replace(create_regressor(rng, lambda rng: create_chain(rng, **arguments)), origin="other.h5")
    with pytest.raises(OperandError, match=message):
        mlpalg.fuse(create_regressor(rng), other, method="mean")
