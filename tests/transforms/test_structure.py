import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlpalg
from mlpalg import Network, OperandError
from mlpalg.graph import build
from mlpalg.transforms.unused_units import remove_unused_units
from tests.nets import FORMULAS, build_linear_network, evaluate_layers, sample_graph, sample_layers, sample_network


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def x(rng):
    return rng.normal(size=(60, 4))


@pytest.mark.parametrize("head", ["sigmoid", "softmax", "log_softmax", "linear", "tanh"])
def test_component(rng, x, head):
    layers = sample_layers(rng, outputs=4, head=head)
    network, outputs = Network(build.chain(layers), classes=list("abcd")), evaluate_layers(layers, x)
    logits = evaluate_layers([*layers[:-1], (*layers[-1][:2], "linear")], x)
    assert_allclose(mlpalg.component(network, 2)(x), outputs[:, [2]], atol=1e-5)
    several, dropped = mlpalg.component(network, "d", "a"), mlpalg.component(network, "b", drop=True)
    assert_allclose(several(x), FORMULAS[head](logits[:, [3, 0]]), atol=1e-5)
    assert_allclose(dropped(x), FORMULAS[head](logits[:, [0, 2, 3]]), atol=1e-5)
    assert (several.classes, dropped.classes) == (("d", "a"), ("a", "c", "d"))
    assert several.plain and several.parameters < network.parameters


def test_either_class_of_a_binary_classifier_is_a_component(rng, x):
    network = sample_network(rng, classes=("cat", "dog"))
    cat, dog = mlpalg.component(network, "cat"), mlpalg.component(network, "dog")
    assert_allclose(np.hstack([cat(x), dog(x)]), np.hstack([1 - network(x), network(x)]), atol=1e-6)
    assert (cat.classes[-1], dog.classes[-1]) == ("cat", "dog")


def test_one_class_of_declared_logits_is_its_probability(rng, x):
    network = sample_network(rng, outputs=3, head="linear", logits="softmax")
    assert_allclose(mlpalg.component(network, 1)(x), FORMULAS["softmax"](network(x))[:, [1]], atol=1e-5)
    assert mlpalg.component(network, 0, 1).head.logits == "softmax"


def test_one_class_of_a_log_softmax_still_decides(rng, x):
    network = sample_network(rng, outputs=3, head="log_softmax")
    assert mlpalg.component(network, 1).decide(x).tolist() == (np.exp(network(x)[:, 1]) > 0.5).tolist()


@pytest.mark.parametrize("head", ["sigmoid", "softmax", "linear"])
def test_the_stack_of_all_components_is_the_original(rng, head):
    network = sample_network(rng, outputs=3, head=head, classes=list("abc"))
    restacked = mlpalg.stack(*(mlpalg.component(network, index) for index in range(3)))
    assert (restacked.output, restacked.classes) == (network.output, network.classes)


def test_a_component_of_a_stack_is_the_operand(rng):
    networks = [sample_network(rng, hidden="relu", depth=2) for _ in range(3)]
    for stacked in (mlpalg.stack(*networks), mlpalg.flatten(mlpalg.stack(*networks))):
        assert mlpalg.component(stacked, 1).output == networks[1].output


def test_pruning_keeps_the_function(rng):
    network, x = sample_graph(rng), rng.normal(size=(30, 5))
    columns = rng.choice(network.outputs, 3)
    pruned = Network(remove_unused_units(build.select(network.output, columns)))
    assert_allclose(pruned(x), network(x)[:, columns], atol=1e-5)
    assert pruned.parameters <= network.parameters


def test_stack(rng, x):
    networks = [
        sample_network(rng),
        sample_network(rng, outputs=3, head="softmax"),
        sample_network(rng, outputs=2, head="linear"),
    ]
    assert_allclose(mlpalg.stack(*networks)(x), np.hstack([network(x) for network in networks]), atol=1e-5)


def test_named_binary_operands_give_one_column_each(rng, x):
    networks = [sample_network(rng), sample_network(rng, outputs=2, head="softmax")]
    assert_allclose(
        mlpalg.stack(*networks, names=["a", "b"])(x), np.hstack([network(x)[:, -1:] for network in networks]), atol=1e-5
    )


@pytest.mark.parametrize(("outputs", "head"), [(1, "sigmoid"), (2, "softmax"), (3, "softmax"), (2, "linear")])
def test_average(rng, x, outputs, head):
    networks = [sample_network(rng, outputs=outputs, head=head) for _ in range(3)]
    scores = [network(x) for network in networks]
    assert_allclose(mlpalg.average(*networks)(x), np.mean(scores, axis=0), atol=1e-5)
    assert_allclose(mlpalg.average(*networks, weights=[2, 0, 1])(x), np.average(scores, 0, [2, 0, 1]), atol=1e-5)
    assert_allclose(mlpalg.average(networks[0], *networks)(x), np.average(scores, 0, [2, 1, 1]), atol=1e-5)


def test_average_of_a_sigmoid_and_a_two_class_softmax(rng, x):
    a, b = sample_network(rng), sample_network(rng, outputs=2, head="softmax")
    assert_allclose(mlpalg.average(a, b)(x), (a(x) + b(x)[:, 1:]) / 2, atol=1e-5)


def test_compose(rng, x):
    first, second = sample_layers(rng, 4, 3, "tanh"), sample_layers(rng, 3, 2, "softmax")
    composed = mlpalg.compose(Network(build.chain(first)), Network(build.chain(second)))
    assert_allclose(composed(x), evaluate_layers(first + second, x), atol=1e-5)
    assert composed.plain


@pytest.mark.parametrize("count", range(1, 12))
def test_a_vote_is_the_majority_for_every_pattern_of_votes(count):
    voters = [build_linear_network(np.eye(count)[:, [index]]) for index in range(count)]
    votes = np.array(list(itertools.product([-1, 1], repeat=count)))
    assert mlpalg.average(*voters, vote=True).decide(votes).tolist() == (votes.sum(axis=1) > 0).tolist()


def test_a_weighted_vote(rng, x):
    networks = [sample_network(rng), sample_network(rng, head="hard_sigmoid"), sample_network(rng), sample_network(rng)]
    positive_votes = np.array([6, 2, 2, 4]) @ [network.decide(x) for network in networks]
    assert (
        mlpalg.average(*networks, weights=[6, 2, 2, 4], vote=True).decide(x).tolist() == (positive_votes > 7).tolist()
    )


SOFTMAX = build_linear_network(np.eye(3), head="softmax", classes=["a", "b", "c"])
BINARY = build_linear_network(np.ones((3, 1)))


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: mlpalg.component(SOFTMAX, 3), "no output 3: they count from 0 to 2"),
        (lambda: mlpalg.component(SOFTMAX, "d"), "no class 'd': its classes are a, b, c"),
        (lambda: mlpalg.component(SOFTMAX, 0, "a"), "each output once"),
        (lambda: mlpalg.component(SOFTMAX, 0, 1, 2, drop=True), "drops every output"),
        (lambda: mlpalg.component(SOFTMAX, 0, 1, drop=True), "always be 1.*index=2"),
        (lambda: mlpalg.compose(BINARY, SOFTMAX), "gives 1 outputs, and the second takes 3"),
        (lambda: mlpalg.average(BINARY, SOFTMAX), r"has 3 outputs \(a, b, c\), the second has 1 output"),
        (lambda: mlpalg.average(BINARY, build_linear_network(np.ones((3, 1)), head="linear")), "head=.sigmoid"),
        (lambda: mlpalg.average(BINARY, BINARY, weights=[1]), "1 weights do not fit 2"),
        (lambda: mlpalg.average(BINARY, BINARY, weights=[0, 0]), "not all zero"),
        (lambda: mlpalg.average(BINARY, BINARY, weights=[0.5, 1], vote=True), "must be integers"),
        (lambda: mlpalg.average(SOFTMAX, SOFTMAX, vote=True), "not a yes/no net"),
        (lambda: mlpalg.convert(BINARY, head="softmax"), "always 1"),
        (lambda: mlpalg.convert(~SOFTMAX, head="sigmoid"), "no logits"),
        (lambda: mlpalg.stack(), "nothing to stack"),
    ],
)
def test_invalid_operands(operation, message):
    with pytest.raises(OperandError, match=message):
        operation()
