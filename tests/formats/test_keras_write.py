import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlpalg
from mlpalg import FormatError, Network
from mlpalg.graph import build
from mlpalg.graph.nodes import Input
from mlpalg.graph.traversal import fold_graph
from mlpalg.model.labels import LabelSet
from tests.formats.keras_networks import (
    assert_emulated_outputs,
    build_emulated_network,
    build_every_node_network,
    build_structured_network,
    sample_all_magnitudes,
)
from tests.nets import sample_graph, sample_network, sample_sketch

DATA_DIRECTORY = Path(__file__).parent.parent / "data_files"


@pytest.fixture(params=[".h5", ".keras"])
def encode_network(request, tmp_path):
    def save_and_read_bytes(network):
        mlpalg.save(network, tmp_path / f"m{request.param}")
        return (tmp_path / f"m{request.param}").read_bytes()

    return save_and_read_bytes


def decode_network(contents):
    return replace(mlpalg.load(io.BytesIO(contents)), origin=None)


def edit_h5(network, edit_file):
    stream = io.BytesIO()
    mlpalg.save(network, stream)
    with h5py.File(stream, "r+") as file:
        edit_file(file)
    return stream.getvalue()


def remove_metadata(file):
    del file["mlpalg"]


def test_network_reads_back_as_the_same_graph(encode_network, rng):
    networks = [build_every_node_network(rng), build_every_node_network(rng, np.float64), Network(Input(3))]
    for network in *networks, sample_graph(rng), build_structured_network(rng, is_keyed=True):
        copy = decode_network(encode_network(network))
        assert copy == network
        assert [layer.name for layer in copy.layers] == [layer.name for layer in network.layers]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_stock_layers_alone_compute_the_same_function(rng, dtype):
    network, x = build_every_node_network(rng, dtype), rng.normal(size=(50, 4))
    lowered = decode_network(edit_h5(network, remove_metadata))
    assert lowered.dtype == dtype
    assert_allclose(lowered(x), network(x), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_emulated_functions_hold_for_every_float(rng, dtype):
    lowered, x = (
        decode_network(edit_h5(build_emulated_network(dtype), remove_metadata)),
        sample_all_magnitudes(rng, dtype, 500),
    )
    with np.errstate(all="ignore"):  # calling a network would refuse the results that are not finite
        outputs = fold_graph(
            lowered.output, lambda node, sources: node.forward(sources, node.weights) if sources else x
        )
    assert_emulated_outputs(outputs, x)


def test_logarithm_takes_few_layers():
    with h5py.File(io.BytesIO(edit_h5(Network(build.activate(Input(500), "log")), remove_metadata))) as file:
        assert len(file["model_weights"]) < 20


def test_metadata_reads_back(encode_network, rng):
    names = {"features": ["größe", "[b]", "a,b", '"'], "classes": ["猫"]}
    sketches = [sample_sketch(rng, label="猫")]
    network = sample_network(
        rng, head="linear", logits="sigmoid", expression="~x", epsilon=0.1, sketches=sketches, **names
    )
    assert decode_network(encode_network(network)) == network


def test_long_list_of_names(encode_network, rng):
    network = sample_network(
        rng, inputs=6000, depth=0, features=[f"a rather long name {index}" for index in range(6000)]
    )
    assert decode_network(encode_network(network)) == network


def test_bytes_are_deterministic_and_hold_no_time(encode_network, rng):
    network = sample_graph(rng)
    contents = encode_network(network)
    assert encode_network(decode_network(contents)) == contents
    if contents.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
            contents = archive.read("model.weights.h5")
    with h5py.File(io.BytesIO(contents)) as file:
        members = [file["/"]]
        file.visititems(lambda _, member: members.append(member))
        assert {h5py.h5o.get_info(member.id).ctime for member in members} == {0}


def test_file_size_grows_linearly_with_the_operands(encode_network, rng):
    operands = [sample_network(rng, hidden="relu", depth=1) for _ in range(32)]
    assert len(encode_network(mlpalg.add(*operands))) < 4.2 * len(encode_network(mlpalg.add(*operands[:8])))


def test_newer_format_version_is_refused(rng):
    with pytest.raises(FormatError, match=r"format version 99.* Upgrade mlpalg"):
        decode_network(edit_h5(sample_network(rng), lambda file: file["mlpalg"].attrs.modify("format_version", 99)))


def test_edited_architecture_is_refused_unless_the_metadata_is_removed(rng):
    def replace_activation(file):
        file.attrs["model_config"] = file.attrs["model_config"].replace(b"relu", b"tanh")

    network = sample_network(rng, hidden="relu", depth=1)
    with pytest.raises(FormatError, match="checksum"):
        decode_network(edit_h5(network, replace_activation))
    edited = decode_network(edit_h5(network, lambda file: (replace_activation(file), remove_metadata(file))))
    assert edited.layers[1].activation.name == "tanh"


def test_bit_flip_or_truncation_is_detected_or_has_no_effect(encode_network, rng):
    network = sample_network(rng, depth=1, features=list("abcd"), sketches=[sample_sketch(rng)]) | sample_network(
        rng, depth=0
    )
    contents = encode_network(network)
    detected_count = 0
    for index in rng.choice(np.flatnonzero(np.frombuffer(contents, np.uint8)), 120):
        flipped = bytearray(contents)
        flipped[index] ^= 1 << rng.integers(8)
        for damaged in flipped, contents[:index]:
            try:
                assert decode_network(damaged) == network
            except FormatError:
                detected_count += 1
    assert detected_count > 150


def test_version_1_file_opens_whole():
    network = mlpalg.load(DATA_DIRECTORY / "version1.h5")
    recorded = json.loads((DATA_DIRECTORY / "version1.json").read_text())
    assert_allclose(network(recorded["x"]), recorded["y"], atol=1e-5)
    kinds = {node.kind for node in network.nodes}
    assert kinds == {"input", "dense", "scale", "activate", "select", "concat", "max", "min", "sum"}
    assert (network.features, network.classes, network.expression) == (("x", "y", "größe"), ("not cat",), "~cat.h5")
    assert (network.head.positive_labels, network.head.logits) == (~LabelSet(("cat",)), "sigmoid")
    (sketch,) = network.sketches
    assert (sketch.label, sketch.columns, network.epsilon) == ("cat", (0, 1, 2), 0.25)
    assert {name: array.tolist() for name, array in sketch.arrays.items()} == recorded["sketch"]
