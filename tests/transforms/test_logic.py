"""Each gate against its formula, on operands of mixed depth and activation; and the laws of sets."""

import functools
import operator

import numpy as np
import pytest

import mlpalg
from mlpalg import Network, OperandError
from mlpalg.graph import build
from tests.nets import build_linear_network, evaluate_layers, sample_layers, sample_network, sigmoid

HEADS = [(1, "sigmoid"), (1, "sigmoid"), (2, "softmax"), (2, "log_softmax"), (1, "hard_sigmoid"), (1, "linear")]


def sample_binary_network(rng, inputs=4):
    """Return a binary classifier with a random kind of head, and an oracle for its probability of class 1."""
    outputs, head = HEADS[rng.integers(len(HEADS))]
    layers = sample_layers(rng, inputs, outputs, head)
    to_probability = {"log_softmax": np.exp, "linear": sigmoid}.get(head, lambda p: p)
    network = Network(build.chain(layers), logits="sigmoid" if head == "linear" else None)
    return network, lambda x: to_probability(evaluate_layers(layers, x))[:, -1:]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)


@pytest.fixture(params=range(12))
def operands(request):
    rng = np.random.default_rng(request.param)
    networks, oracles = zip(*(sample_binary_network(rng) for _ in range(3)), strict=True)
    x = rng.normal(size=(200, 4))
    return networks, [oracle(x) for oracle in oracles], x


def test_exact_gates(operands):
    (a, b, c), (p, q, r), x = operands
    assert_close((~a)(x)[:, -1:], 1 - p)
    assert_close(mlpalg.add(a, b, c)(x), np.max([p, q, r], axis=0))
    assert_close(mlpalg.intersect(a, b, c)(x), np.min([p, q, r], axis=0))
    assert_close((a - b)(x), np.minimum(p, 1 - q))
    assert_close(mlpalg.subtract(a, b, or_not=True)(x), np.maximum(p, 1 - q))
    assert_close((a ^ b)(x), np.maximum(np.minimum(p, 1 - q), np.minimum(q, 1 - p)))


def test_published_gates(operands):
    (a, b, c), (p, q, r), x = operands
    assert_close(mlpalg.add(a, b, gate="sigmoid")(x), sigmoid(20 * (p + q) - 10))
    assert_close(mlpalg.add(a, b, c, gate="sigmoid", steepness=6)(x), sigmoid(6 * (p + q + r) - 2))
    assert_close(mlpalg.intersect(a, b, c, gate="sigmoid", steepness=6)(x), sigmoid(6 * (p + q + r) - 15))
    assert_close(mlpalg.subtract(a, b, gate="sigmoid")(x), sigmoid(20 * (p + 1 - q) - 30))
    assert_close(mlpalg.subtract(a, b, or_not=True, gate="sigmoid")(x), sigmoid(20 * (p + 1 - q) - 10))


def test_laws(operands):
    (a, b, c), _, x = operands
    a, b, c = (mlpalg.add(network) for network in (a, b, c))  # one column each, so that both sides have the same shape
    laws = [
        (~~a, a),
        (~(a | b), ~a & ~b),
        (~(a & b), ~a | ~b),
        (a | b, b | a),
        (a & b, b & a),
        ((a | b) | c, a | (b | c)),
        ((a & b) & c, a & (b & c)),
        (a | a, a),
        (a & a, a),
        (a | (a & b), a),
        (a & (a | b), a),
        (a & (b | c), (a & b) | (a & c)),
        (a | (b & c), (a | b) & (a | c)),
    ]
    for left, right in laws:
        assert_close(left(x), right(x))
        assert left.decide(x).tolist() == right.decide(x).tolist()


@pytest.mark.parametrize("seed", range(10))
def test_multiply_gives_each_operand_its_own_inputs(seed):
    rng = np.random.default_rng(seed)
    networks, oracles = zip(*(sample_binary_network(rng, inputs) for inputs in (2, 3, 1)), strict=True)
    x = rng.normal(size=(100, 6))
    scores = [oracle(part) for oracle, part in zip(oracles, np.split(x, [2, 5], axis=1), strict=True)]
    assert_close(mlpalg.multiply(*networks)(x), np.min(scores, axis=0))
    assert_close(mlpalg.multiply(*networks, gate="sigmoid")(x), sigmoid(20 * np.sum(scores, axis=0) - 50))


@pytest.mark.parametrize("head", ["sigmoid", "softmax"])
def test_complement_of_several_outputs(rng, head):
    network, x = sample_network(rng, outputs=3, head=head), rng.normal(size=(50, 4))
    assert_close((~network)(x), 1 - network(x))
    assert (~~network).output == network.output


def test_complement_adds_no_layer(rng):
    a, b, c = (sample_network(rng) for _ in range(3))
    for network in (a, (a | b) & c, sample_network(rng, outputs=2, head="softmax")):
        assert (len((~network).nodes), (~network).parameters) == (len(network.nodes), network.parameters)
        assert (~~network).output == network.output


def test_a_huge_logit_does_not_affect_the_other_operand():
    far, near = build_linear_network([[1.0], [0.0]]), build_linear_network([[0.0], [1.0]])
    assert (far | near).decide([[-1e6, 1e-3], [-1e6, -1e-3]]).tolist() == [1, 0]


def test_a_sum_costs_the_sum_of_its_operands(rng):
    networks = [sample_network(rng, depth=1) for _ in range(300)]
    total = mlpalg.add(*networks)
    assert total.parameters == sum(network.parameters for network in networks)
    assert functools.reduce(operator.or_, networks).output == total.output
    assert (total | networks[0]).output == total.output


def test_formulas_may_nest_to_any_depth(rng):
    networks, x = [sample_network(rng, depth=0) for _ in range(1100)], rng.normal(size=(5, 4))
    result, expected = networks[0], networks[0](x)
    for index, network in enumerate(networks[1:]):
        result = result | network if index % 2 else result & network
        expected = (np.maximum if index % 2 else np.minimum)(expected, network(x))
    assert_close((~result)(x), 1 - expected)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"inputs": 6}, "a.h5 takes 4 inputs, b.h5 takes 6 inputs"),
        ({"head": "linear"}, "outputs of b.h5 are not probabilities.*convert.head=.sigmoid"),
        ({"outputs": 3, "head": "softmax"}, "b.h5: it has 3 outputs.*component"),
    ],
)
@pytest.mark.parametrize("operation", [mlpalg.add, mlpalg.intersect, mlpalg.subtract])
def test_errors_name_the_invalid_operand(rng, operation, other, message):
    with pytest.raises(OperandError, match=message):
        operation(sample_network(rng, origin="a.h5"), sample_network(rng, origin="b.h5", **other))


def test_a_long_exclusive_or_is_the_parity(rng):
    networks, x = [sample_network(rng, depth=1) for _ in range(101)], rng.normal(size=(200, 4))
    assert (mlpalg.exclusive_or(*networks).decide(x) == sum(network.decide(x) for network in networks) % 2).all()
