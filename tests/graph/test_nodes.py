import copy
import pickle

import numpy as np
import pytest

from mlpalg import Network, NetworkError
from mlpalg.graph import build
from mlpalg.graph.activations import get_activation
from mlpalg.graph.nodes import Concat, Dense, Input, Reduce, Scale, Select
from tests.nets import sample_layers, sample_network

X = Input(2)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: Input(0), "at least one unit"),
        (lambda: Dense(X, np.ones((3, 1))), r"shape \(3, 1\) cannot take 2 inputs"),
        (lambda: Dense(X, np.ones((2, 3)), [1, 2]), "does not fit 3 units"),
        (lambda: Dense(X, [[np.nan], [0]]), "kernel holds non-finite"),
        (lambda: Dense(X, [[1e39], [0]]), "too large for float32"),
        (lambda: Scale(X, shift=np.inf), "offset holds non-finite"),
        (lambda: Select(X, [2]), "not all among 2 units"),
        (lambda: Select(X, [-1]), "not all among 2 units"),
        (lambda: Concat([X, Input(3)]), "one input"),
        (lambda: Reduce([X, Select(X, [0])], "max"), "one width"),
        (lambda: get_activation("maxout"), "unknown activation 'maxout'"),
        (lambda: get_activation("relu", 2), "takes no parameter"),
        (lambda: Network(X, features=["a"]), "1 feature names .* do not fit 2 inputs"),
        (lambda: Network(X, features="ab"), "must be a list"),
        (lambda: Network(X, classes=["a", "a"]), "these repeat: a"),
    ],
)
def test_construction_is_validated(construct, message):
    with pytest.raises(NetworkError, match=message):
        construct()


def test_nothing_can_be_changed_after_construction():
    kernel = np.ones((2, 1), np.float32)
    node = Dense(X, kernel)
    kernel[0] = 5
    assert node.kernel.tolist() == [[1], [1]]
    with pytest.raises(ValueError, match="read-only"):
        node.kernel[0] = 2
    with pytest.raises(AttributeError):
        node.width = 3
    with pytest.raises(AttributeError):
        Network(node).features = ("a", "b")


def test_equal_subgraphs_count_once(rng):
    layers = sample_layers(rng, depth=2)
    one = Network(build.chain(layers))
    both = Network(Concat([build.chain(layers), build.chain(copy.deepcopy(layers))]))
    assert both.parameters == one.parameters
    assert len(both.nodes) == len(one.nodes) + 1


def test_nodes_that_differ_in_one_value_are_not_equal():
    nodes = [Scale(X, 1, 2), Scale(X, 2, 1), Select(X, [0, 1]), Select(X, [1, 0]), Reduce([X, X], "max")]
    nodes += [Reduce([X, X], "min"), *(build.activate(X, get_activation("elu", alpha)) for alpha in (1, 2))]
    assert len(set(nodes)) == len(nodes)


def test_a_network_can_be_sent_to_another_process(rng):
    network, x = sample_network(rng, features=list("abcd")), rng.normal(size=(3, 4))
    outputs = network(x)
    for duplicate in (pickle.loads(pickle.dumps(network)), copy.deepcopy(network)):
        assert duplicate == network
        np.testing.assert_array_equal(duplicate(x), outputs)
