"""Files of released format versions open whole. The files in tests/data_files are never regenerated."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import mlpalg
from mlpalg.model.labels import LabelSet

DATA_DIRECTORY = Path(__file__).parent.parent / "data_files"


@pytest.mark.parametrize("suffix", [".h5", ".keras", ".onnx"])
def test_a_version_2_file_opens_whole(suffix):
    network = mlpalg.load(DATA_DIRECTORY / f"version2{suffix}")
    recorded = json.loads((DATA_DIRECTORY / "version2.json").read_text())
    assert_allclose(network(recorded["x"]), recorded["y"], atol=1e-5)
    assert [layer.name for layer in network.layers] == recorded["layers"]
    assert (network.features, network.schema.is_keyed) == (("age", "region", "rooms"), True)
    assert [tensor.dtype for tensor in network.schema.tensors] == [None, "string", "int64"]
    kind, flag, price = network.heads
    assert (kind.name, kind.task, kind.classes, kind.known_labels[0]) == (
        "kind",
        "multiclass",
        ("cat", "dog", "fox"),
        "owl",
    )
    assert (flag.logits, flag.positive_labels, flag.is_task_assumed) == ("sigmoid", ~LabelSet(("cat",)), True)
    assert (price.task, price.shape, network.output_spec.is_keyed) == ("regression", (1, 2), True)
    assert (network.expression, network.epsilon) == ("stack(a.h5, ~cat.h5, price.h5)", 0.25)
    (sketch,) = network.sketches
    assert (sketch.label, {name: array.tolist() for name, array in sketch.arrays.items()}) == (
        "cat",
        recorded["sketch"],
    )
