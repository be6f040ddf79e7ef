"""slice, fix_inputs, compose on decisions and the reconstruction error, against their formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlpalg
from mlpalg import DataError, Network, OperandError
from mlpalg.graph import build
from mlpalg.graph.nodes import Dense, Input, Reduce
from mlpalg.graph.traversal import substitute_input
from tests.graph.test_rules import KINDS
from tests.model.test_input_schema import FRAME, ONE_HOT
from tests.nets import build_linear_network, evaluate_layers, sample_graph, sample_layers, sample_network


def test_slices_compute_their_layers(rng):
    layers, x = sample_layers(rng, outputs=3, head="softmax", hidden="tanh", depth=3), rng.normal(size=(20, 4))
    network = Network(build.chain(layers), features=list("abcd"), classes=list("xyz"))
    encoder, decoder = mlpalg.slice(network, to_layer="dense_1"), mlpalg.slice(network, from_layer=2)
    assert_allclose(encoder(x), evaluate_layers(layers[:2], x), atol=1e-5)
    assert_allclose(decoder(encoder(x)), evaluate_layers(layers, x), atol=1e-5)
    assert_allclose(
        mlpalg.slice(network, 1, -2)(evaluate_layers(layers[:1], x)), evaluate_layers(layers[:3], x), atol=1e-5
    )
    assert (encoder.features, encoder.task, decoder.classes) == (network.features, "unknown", network.classes)


def test_a_slice_never_cuts_a_skip_connection(rng):
    stem = Dense(Input(3), rng.normal(size=(3, 3))).with_name("stem")
    branch = build.activate(Dense(stem, rng.normal(size=(3, 3))).with_name("branch"), "relu")
    network, x = Network(Reduce([branch, stem], "sum").with_name("merge")), rng.normal(size=(9, 3))
    assert_allclose(mlpalg.slice(network, "stem")(Network(stem)(x)), network(x), atol=1e-6)
    for arguments, message in [
        (["branch"], "from 'stem' to 'merge' skips 'branch'"),
        (["merge", "stem"], "'stem' does not come after"),
        (["absent"], "the layers are input, stem, branch, merge"),
    ]:
        with pytest.raises(OperandError, match=message):
            mlpalg.slice(network, *arguments)


@pytest.mark.parametrize("seed", range(10))
def test_fixed_inputs_of_random_graphs(seed):
    rng = np.random.default_rng(seed)
    # Each input reaches the graph's first layers through a scaling and an activation of its own.
    front = build.activate(build.scale(Input(5), rng.normal(size=5), 0.3), "tanh")
    network, x = Network(substitute_input(sample_graph(rng).output, front)), rng.normal(size=(20, 5))
    fixed = rng.permutation(5)[: rng.integers(1, 5)].tolist()
    x[:, fixed] = x[0, fixed]
    result = mlpalg.fix_inputs(network, {index: x[0, index] for index in fixed})
    assert_allclose(result(np.delete(x, fixed, axis=1)), network(x), atol=1e-5, rtol=1e-5)
    assert result.parameters < network.parameters


@pytest.mark.parametrize("kind", KINDS)
def test_fixed_inputs_that_reach_each_node_kind_directly(rng, kind):
    x = rng.uniform(0.2, 2, size=(10, 4))
    x[:, [1, 3]] = 0.7, 1.3
    direct = Input(4, np.float64)
    network = Network(KINDS[kind][0](direct, build.select(direct, [1, 3, 0, 2])))
    assert_allclose(mlpalg.fix_inputs(network, {1: 0.7, 3: 1.3})(x[:, [0, 2]]), network(x), atol=1e-9)


def test_fixed_inputs_take_raw_values(rng):
    network = Network(build.chain(sample_layers(rng, inputs=5, hidden="relu", depth=1)), ONE_HOT)
    result = mlpalg.fix_inputs(network, Region="west", age=None)
    assert (result.features, result.inputs, result.plain) == (("rooms",), 1, True)
    assert_allclose(result(FRAME), network(FRAME.assign(region="west", age=np.nan)), atol=1e-5)
    with pytest.raises(DataError, match="column 'region': the category 'south' is unknown"):
        mlpalg.fix_inputs(network, region="south")
    with pytest.raises(OperandError, match="leave at least one"):
        mlpalg.fix_inputs(result, rooms=1)


@pytest.mark.parametrize(("outputs", "head"), [(1, "sigmoid"), (2, "softmax"), (3, "sigmoid"), (4, "softmax")])
@pytest.mark.parametrize("is_ensemble", [False, True])
def test_compose_on_decisions(rng, outputs, head, is_ensemble):
    first, x = sample_network(rng, outputs=outputs, head=head), rng.normal(0, 2, size=(200, 4))
    first = mlpalg.average(first, sample_network(rng, outputs=outputs, head=head)) if is_ensemble else first
    decisions = first.decide(x)
    expected = np.eye(4)[decisions] if outputs == 4 else decisions.reshape(200, -1)
    identity = build_linear_network(np.eye(expected.shape[1]), head="linear")
    assert mlpalg.compose(first, identity, decisions=True)(x).tolist() == expected.tolist()


def test_decisions_survive_saturation_and_ties():
    first = build_linear_network([[30.0, 40.0, 40.0]], task="multiclass")
    assert mlpalg.compose(first, build_linear_network(np.eye(3), head="linear"), decisions=True)([1.0]).tolist() == [
        0,
        1,
        0,
    ]


def test_reconstruction_error(rng):
    layers, x = sample_layers(rng, outputs=4, head="linear", depth=2), rng.normal(size=(20, 4))
    result = mlpalg.convert(Network(build.chain(layers)), head="reconstruction-error")
    assert_allclose(result(x)[:, 0], ((evaluate_layers(layers, x) - x) ** 2).mean(axis=1), rtol=1e-5)
    assert result.task == "regression"
    with pytest.raises(OperandError, match="not an autoencoder"):
        mlpalg.convert(result, head="reconstruction-error")
