"""`prune` without a size: the same function, without redundant units."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import mlpalg
from mlpalg import Network
from mlpalg.graph import build
from mlpalg.graph.nodes import Concat, Dense, Input, LayerNorm, Product, Reduce, Scale, Select
from mlpalg.graph.traversal import fold_graph
from tests.nets import HIDDEN_ACTIVATIONS, evaluate_layers, sample_graph, sample_sketch


def create_layers(rng, activation, widths=(4, 8, 6, 2)):
    shapes = zip(pairwise(widths), [activation] * (len(widths) - 2) + ["linear"], strict=True)
    return [[np.float32(rng.normal(size=shape)), np.float32(rng.normal(size=shape[1])), name] for shape, name in shapes]


def prune_layers(layers, rng):
    """Check the result against the formula of the layers, and return its hidden widths."""
    pruned, x = mlpalg.prune(Network(build.chain(layers))), rng.normal(size=(200, len(layers[0][0])))
    expected = evaluate_layers(layers, x)
    np.testing.assert_allclose(pruned(x), expected, atol=2e-6 * max(1, abs(expected).max()))
    assert pruned.plain
    return [layer.node.width for layer in pruned.layers[1:-1]]


@pytest.mark.parametrize("activation", HIDDEN_ACTIVATIONS)
def test_removes_constant_unused_and_duplicate_units(rng, activation):
    first, second, _ = layers = create_layers(rng, activation)
    first[0][:, 0] = 0
    second[0][1] = 0
    first[0][:, 3], first[1][3] = first[0][:, 2], first[1][2]
    first[0][0] = 0  # an unused input is still an input
    assert prune_layers(layers, rng) == [5, 6]


def test_continues_to_a_fixed_point(rng):
    first, second, last = layers = create_layers(rng, "sigmoid")
    first[0][:, 1], first[1][1] = first[0][:, 0], first[1][0]
    second[0][:, 1], second[1][1] = second[0][[1, 0, *range(2, 8)], 0], second[1][0]  # equal once 0 and 1 are merged
    last[0][1] = -last[0][0]  # and then they cancel
    second[0][7, 2:] = 0  # which leaves this unit unused
    assert prune_layers(layers, rng) == [6, 4]


@pytest.mark.parametrize(
    ("activation", "multiple", "expected"),
    [("relu", 3, 7), ("leaky_relu", 0.1, 7), ("relu", -1, 8), ("tanh", -1, 7), ("tanh", 2, 8)],
)
def test_merges_multiples_only_where_the_activation_allows(rng, activation, multiple, expected):
    first, *_ = layers = create_layers(rng, activation)
    first[0][:, 1], first[1][1] = multiple * first[0][:, 0], multiple * first[1][0]
    assert prune_layers(layers, rng) == [expected, 6]
    first[1][1] *= 1.00001
    assert prune_layers(layers, rng) == [8, 6]


def test_removes_a_relu_only_if_no_input_activates_it(rng):
    first, second, _ = layers = create_layers(rng, "relu")
    second[0][:, 0], second[1][0] = -abs(second[0][:, 0]), -0.1
    first[1][0] = -1000
    assert prune_layers(layers, rng) == [8, 5]


def test_constant_layer_retains_one_unit(rng):
    layers = create_layers(rng, "tanh")
    layers[0][0][:] = 0
    assert prune_layers(layers, rng) == [1, 1]


def test_residual_unit_goes_only_if_no_layer_reads_it(rng):
    def create_dense(source, width, unread_units=()):
        kernel = rng.normal(size=(source.width, width))
        kernel[list(unread_units)] = 0
        return Dense(source, kernel, rng.normal(size=width))

    stream = build.activate(create_dense(Input(3), 6), "relu")
    block = create_dense(build.activate(Scale(create_dense(stream, 4, [0, 1]), [0, 1, 2, 3], 0.5), "tanh"), 6)
    network = Network(create_dense(Reduce([stream, block], "sum"), 2, [1, 2]))
    pruned, x = mlpalg.prune(network), rng.normal(size=(100, 3))
    assert [layer.node.width for layer in pruned.layers] == [3, 5, 3, 3, 5, 5, 2]
    np.testing.assert_allclose(pruned(x), network(x), atol=1e-5)


def test_gated_unit_goes_with_its_gate(rng):
    kernel = rng.normal(size=(3, 8))
    kernel[:, [1, 5]] = kernel[:, [0, 4]]
    kernel[:, 2] = kernel[:, 0]  # its gate differs
    both = Dense(Input(3), kernel)
    gated = Product([Select(both, range(4)), build.activate(Select(both, range(4, 8)), "sigmoid")])
    network = Network(Dense(Concat([Input(3), gated]), rng.normal(size=(7, 1))))
    pruned, x = mlpalg.prune(network), rng.normal(size=(100, 3))
    assert pruned.parameters == 4 * 6 + 7
    np.testing.assert_allclose(pruned(x), network(x), atol=1e-5)


def test_units_of_a_layer_norm_remain(rng):
    normalized = LayerNorm(Dense(Input(3), rng.normal(size=(3, 4)) * [0, 1, 1, 1]), 1e-5)
    network = Network(Dense(normalized, [[0], [0], [1], [2]]))
    assert mlpalg.prune(network).output == network.output


@pytest.mark.parametrize("seed", range(25))
def test_random_sparse_graph_keeps_its_outputs(seed):
    rng = np.random.default_rng(seed)

    def round_weights(node, sources):
        weights = {name: np.round(node.attributes[name]) for name in node.weight_names}
        return node.with_sources(sources, **weights) if sources else Input(node.width, np.float64)

    features = fold_graph(sample_graph(rng).output, round_weights)
    network = Network(Dense(features, np.round(rng.normal(0, 0.6, (features.width, 2)))))
    pruned, x = mlpalg.prune(network), rng.normal(size=(100, 5))
    np.testing.assert_allclose(pruned(x), network(x), atol=1e-11)
    assert mlpalg.prune(pruned).output == pruned.output


def test_keeps_names_and_sketches(rng):
    hidden = build.activate(Dense(Input(4), rng.normal(size=(4, 3)) * [0, 1, 1]).with_name("hidden"), "relu")
    output = Dense(hidden, rng.normal(size=(3, 2))).with_name("scores")
    network = Network(output, features=list("abcd"), classes=["x", "y"], sketches=[sample_sketch(rng)])
    pruned = mlpalg.prune(network)
    assert [(layer.name, layer.node.width) for layer in pruned.layers[1:]] == [("hidden", 2), ("scores", 2)]
    assert replace(pruned, output=output, expression=None) == network
