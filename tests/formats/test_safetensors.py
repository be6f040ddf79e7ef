"""State dicts in and out, with the safetensors library and plain formulas as oracles."""

import io
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import mlpalg
from mlpalg import Network
from mlpalg.errors import FormatError
from mlpalg.formats.safetensors import encode_safetensors
from mlpalg.graph import activations, build
from mlpalg.graph.nodes import Dense, Input
from tests.formats.samples import assert_damage_is_caught, with_all_facts
from tests.nets import build_linear_network, evaluate_layers, sample_layers, sample_network


def load_network(source, **options):
    return mlpalg.load(io.BytesIO(source if isinstance(source, bytes) else safetensors.numpy.save(source)), **options)


def create_state_dict(layers, names, dtype=np.float32):
    return {
        f"{name}.{part}": np.ascontiguousarray(values, dtype)
        for name, (kernel, bias, _) in zip(names, layers, strict=True)
        for part, values in (("weight", kernel.T), ("bias", bias))
    }


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_state_dict_of_each_dtype(rng, dtype):
    exact_layers, x = sample_layers(rng, hidden="tanh", depth=2), rng.normal(0, 1, (20, 4))
    layers = [
        (kernel.astype(dtype).astype(float), bias.astype(dtype).astype(float), name)
        for kernel, bias, name in exact_layers
    ]
    network = load_network(
        create_state_dict(layers, ["net.0", "net.2", "net.10"], dtype), activations=["tanh", "tanh", "sigmoid"]
    )
    np.testing.assert_allclose(network(x), evaluate_layers(layers, x), atol=1e-6)


def test_batch_norm_and_missing_bias(rng):
    first, second, x = rng.normal(0, 1, (3, 4)), rng.normal(0, 1, (2, 3)), rng.normal(0, 1, (20, 4))
    gain, shift, mean, variance = rng.uniform(0.01, 1, (4, 3))
    norm = {"weight": gain, "bias": shift, "running_mean": mean, "running_var": variance}
    tensors = {f"1.{name}": values for name, values in norm.items()} | {"1.num_batches_tracked": np.array(7)}
    network = load_network(tensors | {"0.weight": first, "3.weight": second}, activations=["relu", "linear"])
    hidden = np.maximum((x @ first.T - mean) / np.sqrt(variance + 1e-5) * gain + shift, 0)
    np.testing.assert_allclose(network(x), hidden @ second.T, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("conv.weight", np.ones((2, 1, 3, 3))),
        ("log_std", np.ones(2)),
        ("fc.weight_scale", np.ones(2)),
        ("quantised.weight", np.ones((2, 2), np.int8)),
    ],
)
def test_other_tensors_are_refused_by_name(name, values):
    with pytest.raises(FormatError, match=f"'{name}'"):
        load_network({"fc.weight": np.ones((2, 2)), name: values}, activations=["relu"])


def test_declared_size_beyond_the_file_is_refused():
    header = json.dumps({"fc.weight": {"dtype": "F32", "shape": [10**6, 10**6], "data_offsets": [0, 4 * 10**12]}})
    with pytest.raises(FormatError, match="damaged"):
        load_network(len(header).to_bytes(8, "little") + header.encode())


def test_written_tensors_are_those_of_a_sequential(rng):
    layers = sample_layers(rng, depth=2)
    written = safetensors.numpy.load(encode_safetensors(Network(build.chain(layers))))
    np.testing.assert_equal(written, create_state_dict(layers, ["0", "2", "4"]))


@pytest.mark.parametrize("function", [*activations.NAMES, activations.get_activation("leaky_relu", 1 / 3e7)])
def test_activations_round_trip(rng, function):
    network = Network(build.chain([(rng.normal(0, 1, (3, 3)), rng.normal(0, 1, 3), function) for _ in range(12)]))
    assert load_network(encode_safetensors(network)) == network


def test_metadata_round_trips_in_deterministic_bytes(rng):
    network = with_all_facts(rng)
    assert load_network(encode_safetensors(network)) == network
    assert len({encode_safetensors(network) for _ in range(10)}) == 1


def test_file_rewritten_by_the_library_is_read(rng, tmp_path):
    network = with_all_facts(rng)
    mlpalg.save(network, tmp_path / "a.safetensors")
    with safetensors.safe_open(tmp_path / "a.safetensors", "numpy") as file:
        rewritten = safetensors.numpy.save(
            {name: file.get_tensor(name) for name in file.offset_keys()}, file.metadata()
        )
    assert load_network(rewritten) == network


def test_stored_activations_cannot_be_overridden(rng):
    with pytest.raises(FormatError, match="`activations=` would have no effect"):
        load_network(encode_safetensors(build_linear_network([[1.0]])), activations=["relu"])


def test_branched_network_is_refused(rng):
    with pytest.raises(FormatError, match="flatten"):
        encode_safetensors(sample_network(rng, depth=1) | sample_network(rng, depth=1))


def test_bit_flips_and_truncation_are_detected():
    network = build_linear_network([[1.0], [2.0]], features=("x", "y"))
    assert_damage_is_caught(encode_safetensors(network), network)


def test_public_file(shared):
    recorded = np.load(shared / "wild" / "st_iris.expected.npz")
    network = mlpalg.load(shared / "wild" / "st_iris.safetensors", activations=["relu", "linear"])
    np.testing.assert_allclose(network(recorded["x"]), recorded["y"], atol=1e-5 * np.abs(recorded["y"]).max())


def test_layer_names_dtype_and_task_round_trip(rng):
    hidden = build.activate(Dense(Input(2, np.float64), rng.normal(size=(2, 3))).with_name("encoder, 1"), "relu")
    network = Network(Dense(hidden.with_name("code"), rng.normal(size=(3, 1))), task="regression")
    restored = load_network(encode_safetensors(network))
    assert (restored, restored.dtype) == (network, np.float64)
    assert [node.name for node in restored.nodes] == [None, "encoder, 1", "code", None]


def test_version_1_file_is_read():
    network = mlpalg.load(Path(__file__).parent.parent / "data_files/version1.safetensors")
    layers = [
        ([[1, 3], [-2, 4]], [0.5, -1], activations.get_activation("leaky_relu", 0.25)),
        ([[1], [-1]], 0, "sigmoid"),
    ]
    assert (network.output, network.features, network.classes) == (build.chain(layers), ("x", "y"), ("no", "yes"))
