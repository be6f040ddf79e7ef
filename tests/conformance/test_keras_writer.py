"""Every file that mlpalg writes opens in Keras 2 and Keras 3, with the same outputs."""

import warnings

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import mlpalg
from mlpalg import Network
from mlpalg.graph import build
from mlpalg.graph.nodes import Concat, Input
from tests.conformance.keras_models import concatenate_rows, create_random_inputs
from tests.formats.keras_networks import (
    assert_emulated_outputs,
    build_emulated_network,
    build_every_node_network,
    build_structured_network,
    sample_all_magnitudes,
)
from tests.nets import build_linear_network, sample_graph, sample_layers, sample_network


@pytest.fixture(params=[("tf_keras", ".h5"), ("keras", ".h5"), ("keras", ".keras")], ids="".join)
def convert_to_keras(request, tmp_path):
    """Write a network, and load it in Keras."""
    module_name, suffix = request.param

    def convert_network(network):
        mlpalg.save(network, tmp_path / f"written{suffix}")
        return pytest.importorskip(module_name).models.load_model(tmp_path / f"written{suffix}")

    return convert_network


@pytest.fixture
def assert_matches(convert_to_keras, tmp_path, rng):
    """Compare a network's outputs with Keras', and with those of the file that Keras saves in turn."""

    def compare_outputs(network, x=None, tolerance=1e-5):
        x = np.asarray(rng.normal(size=(64, network.inputs)) if x is None else x, network.dtype)
        model = convert_to_keras(network)
        with warnings.catch_warnings(action="error", category=UserWarning):
            assert_allclose(np.asarray(model(x)), network(x), atol=tolerance, rtol=tolerance)
        model.save(str(tmp_path / "saved.h5"))
        assert_allclose(mlpalg.load(tmp_path / "saved.h5")(x), network(x), atol=tolerance, rtol=tolerance)
        return model

    return compare_outputs


@pytest.mark.parametrize("seed", range(5))
def test_random_graphs_with_branches_of_equal_shape(assert_matches, seed):
    assert_matches(sample_graph(np.random.default_rng(seed)), tolerance=2e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-7)])
def test_every_node_kind_and_activation(assert_matches, rng, dtype, tolerance):
    assert_matches(build_every_node_network(rng, dtype), tolerance=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_emulated_functions_hold_for_every_float(convert_to_keras, rng, dtype):
    network, x = build_emulated_network(dtype), sample_all_magnitudes(rng, dtype, 4000)
    model = convert_to_keras(network)
    for function in model, tf.function(model), tf.function(model, jit_compile=True):
        assert_emulated_outputs(np.asarray(function(x)), x)


@pytest.mark.parametrize("is_keyed", [False, True])
def test_names_shapes_and_structure_of_inputs_and_outputs(convert_to_keras, rng, is_keyed):
    network = build_structured_network(rng, is_keyed)
    inputs = {"image": rng.integers(0, 9, (5, 2, 3), "uint8"), "body mass": rng.random(5), "unused": np.ones((5, 2))}
    model = convert_to_keras(network)
    with warnings.catch_warnings(action="error", category=UserWarning):
        outputs = model(inputs if is_keyed else list(inputs.values()))
    outputs = [outputs[head.name] for head in network.heads] if is_keyed else outputs
    assert [tuple(output.shape) for output in outputs] == [(5, 2, 2), (5,), (5, 4), (5, 4)]
    assert sorted(model.output_names) == ["a", "b", "mass", "z_grid"]
    assert_allclose(concatenate_rows(outputs), network(concatenate_rows(list(inputs.values()))), atol=1e-5)


def test_caller_of_the_original_can_call_the_result(keras, tmp_path, rng):
    layers = [keras.layers.Flatten(), keras.layers.Dense(5, "relu", name="hidden"), keras.layers.Dense(1, "sigmoid")]
    original = keras.Sequential([keras.Input((28, 28), name="image"), *layers])
    original.save(str(tmp_path / "original.h5"))
    mlpalg.save(~mlpalg.load(tmp_path / "original.h5"), tmp_path / "result.h5")
    result, x = keras.models.load_model(tmp_path / "result.h5"), create_random_inputs(original, rng)
    assert_allclose(result(x), 1 - original(x), atol=1e-5)
    assert (type(result).__name__, result.inputs[0].name) == ("Sequential", "image")
    assert_array_equal(result.get_layer("hidden").get_weights()[0], original.get_layer("hidden").get_weights()[0])


def test_outputs_do_not_depend_on_image_data_format(assert_matches, keras3, rng):
    keras3.config.set_image_data_format("channels_first")
    try:
        assert_matches(build_every_node_network(rng))
    finally:
        keras3.config.set_image_data_format("channels_last")


def test_results_of_the_algebra(assert_matches, rng):
    a, b, c = (sample_network(rng, hidden="relu", depth=1) for _ in range(3))
    classifier = sample_network(rng, outputs=4, head="softmax", classes=["ä", "b", "c", "d"])
    networks = [(a | b) & ~c, ~mlpalg.component(classifier, 2), mlpalg.average(a, b, c, vote=True), a ^ b]
    assert_matches(mlpalg.stack(*networks))
    assert_matches(Network(Input(3)))


def test_scaling_far_from_the_origin_keeps_its_precision(assert_matches, rng):
    center = np.array([1e5, -3e4, 0, 7e3])
    network = Network(build.chain(sample_layers(rng, depth=1), build.standardize(Input(4), center, [1.3, 0.7, 1, 2])))
    assert_matches(network, center + rng.normal(size=(64, 4)))


def test_trained_and_merged_networks(assert_matches, rng):
    y = np.arange(300) % 3
    x = np.float32(rng.normal(size=(300, 5)) + 4 * np.eye(3, 5)[y])
    x[:, 4] = np.exp(x[:, 4]) / 3  # a long tail, of which the merged network takes a logarithm
    classifier = mlpalg.train(x[y < 2], y[y < 2], hidden=[4], sketch=True)
    characteristic = mlpalg.train_characteristic(x[y == 2], name="2", sketch=True)
    assert_matches(mlpalg.merge(classifier, characteristic), x, tolerance=1e-4)


def test_logarithms_of_saturated_ensembles(assert_matches, rng):
    binary = mlpalg.average(*(build_linear_network(rng.normal(0, 60, (4, 1))) for _ in range(2)))
    multiclass = mlpalg.average(*(build_linear_network(rng.normal(0, 60, (4, 3)), head="softmax") for _ in range(2)))
    networks = [mlpalg.calibrate(network, temperature=20) for network in (binary, multiclass)]
    networks.append(mlpalg.threshold(binary, value=0.3))
    networks.append(mlpalg.compose(binary, build_linear_network([[2.0]]), decisions=True))
    networks.append(mlpalg.compose(multiclass, build_linear_network([[1.0], [2.0], [3.0]]), decisions=True))
    x = rng.normal(size=(500, 4))
    # Where the members disagree completely, the decision is a tie that rounding breaks.
    is_decided = (abs(binary(x)[:, 0] - 0.5) > 0.01) & (multiclass(x).max(axis=1) > 0.51)
    assert_matches(Network(Concat([network.output for network in networks])), x[is_decided], tolerance=1e-4)


def test_sum_of_published_models(assert_matches, shared):
    a, b = (mlpalg.load(shared / "wild" / f"k23_adult_{name}.h5") for name in "ab")
    assert_matches(a | b, np.load(shared / "wild" / "k23_adult_a.expected.npz")["x"])
