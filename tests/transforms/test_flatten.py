import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlpalg
from mlpalg import Network, OperandError
from mlpalg.graph import build, output_analysis
from mlpalg.graph.nodes import Dense, Input
from tests.nets import build_linear_network, sample_layers, sample_network

FLATTENABLE_ACTIVATIONS = [
    "relu",
    "leaky_relu",
    "softplus",
    "swish",
    "gelu",
    "elu",
    "selu",
    "capped_relu",
    "hard_sigmoid",
]


def assert_flattens(network, rng):
    flat, x = mlpalg.flatten(network), rng.normal(size=(300, network.inputs))
    assert flat.plain
    assert_allclose(flat(x), network(x), atol=1e-5)
    assert flat.is_yes_no == network.is_yes_no
    return flat


def build_block_diagonal(blocks):
    return np.block([[b if a is b else np.zeros((len(a), b.shape[1])) for b in blocks] for a in blocks])


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("depth", [0, 1, 3])
@pytest.mark.parametrize("operation", [mlpalg.add, mlpalg.multiply])
def test_the_published_matrices_entry_by_entry(rng, operation, depth, count):
    operands = [sample_layers(rng, hidden="sigmoid", depth=depth) for _ in range(count)]
    flat = mlpalg.flatten(
        operation(*(Network(build.chain(layers)) for layers in operands), gate="sigmoid", steepness=15)
    )
    *body, gate = [node for node in flat.nodes if isinstance(node, Dense)]
    assert [node.activation.name for node in flat.nodes[2::2]] == ["sigmoid"] * (depth + 2)
    for index, (layer, parts) in enumerate(zip(body, zip(*operands, strict=True), strict=True)):
        kernels, biases, _ = zip(*parts, strict=True)
        stacked = index == 0 and operation is mlpalg.add
        assert_array_equal(layer.kernel, np.hstack(kernels) if stacked else build_block_diagonal(kernels))
        assert_array_equal(layer.bias, np.concatenate(biases))
    assert_array_equal(gate.kernel, np.full((count, 1), 15))
    assert gate.bias.tolist() == [-15 / count if operation is mlpalg.add else -15 * (count - 0.5)]


@pytest.mark.parametrize("seed", range(12))
def test_operands_of_mixed_depth_and_activation(seed):
    rng = np.random.default_rng(seed)
    a, b, c = (sample_network(rng, hidden=str(rng.choice(FLATTENABLE_ACTIVATIONS))) for _ in range(3))
    pair = sample_network(rng, outputs=2, head="softmax", hidden="relu")
    for network in (
        (a | b) - c,
        a * pair,
        mlpalg.add(a, b, c, gate="sigmoid"),
        mlpalg.stack(a, b & c),
        mlpalg.average(a, b, pair),
        mlpalg.average(a, b, c, vote=True),
    ):
        assert_flattens(network, rng)


def test_sigmoid_and_tanh_layers_of_equal_depth_share_a_layer(rng):
    assert_flattens(sample_network(rng, hidden="tanh", depth=2) | sample_network(rng, hidden="sigmoid", depth=2), rng)


def test_scaling_is_folded_into_the_weights(rng):
    scaled = build.standardize(Input(4), rng.normal(size=4), rng.uniform(1, 2, 4))
    network = Network(
        build.chain(sample_layers(rng, outputs=3, head="softmax", depth=2), scaled), features=list("abcd")
    )
    flat = assert_flattens(network, rng)
    assert (flat.parameters, flat.features) == (network.parameters - 16, network.features)
    assert_flattens(mlpalg.component(network, 1), rng)


def test_a_huge_logit_does_not_cancel_the_other():
    flat = mlpalg.flatten(build_linear_network([[1.0], [0.0]]) | build_linear_network([[0.0], [1.0]]))
    assert_allclose(flat([[-1e6, 0.01], [0.01, -1e6]]), 0.5025, atol=1e-5)


def test_a_plain_network_is_returned_unchanged(rng):
    network = sample_network(rng)
    assert mlpalg.flatten(network) is network


def test_errors_state_the_cause_and_name_compress(rng):
    uneven = sample_network(rng, hidden="sigmoid", depth=1) | sample_network(rng, hidden="sigmoid", depth=3)
    softmaxes = mlpalg.average(*(sample_network(rng, outputs=3, head="softmax", hidden="relu") for _ in range(2)))
    large_offset = Network(
        build.chain(sample_layers(rng, hidden="relu", depth=1), build.standardize(Input(4), 1e6, 1.7))
    )
    for network, cause in [
        (uneven, "shorter branch"),
        (softmaxes, "2 separate softmax layers"),
        (large_offset, "values cancel"),
    ]:
        with pytest.raises(OperandError, match=f"(?s){cause}.*compress"):
            mlpalg.flatten(network)


@pytest.mark.parametrize("suffix", [".h5", ".onnx", ".safetensors"])
def test_a_binary_classifier_keeps_its_task_for_any_head(rng, tmp_path, suffix):
    three, logs = (sample_network(rng, outputs=3, head=head, hidden="relu") for head in ("softmax", "log_softmax"))
    a, b = (sample_network(rng, hidden="relu", depth=1) for _ in range(2))
    first, second = mlpalg.component(three, 0), mlpalg.component(three, 1)
    pair = mlpalg.stack(Network(output_analysis.subtract_from_one(a.output)), a)
    x = rng.normal(size=(300, 4))
    for network in first | second, first - second, pair | b, mlpalg.average(a, b) & a, mlpalg.component(logs, 1):
        mlpalg.save(assert_flattens(network, rng), tmp_path / f"flat{suffix}")
        assert_array_equal(mlpalg.load(tmp_path / f"flat{suffix}").decide(x), network.decide(x))
