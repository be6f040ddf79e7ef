"""Published model files, against the recorded outputs of their own frameworks."""

import json

import numpy as np
import pytest

import mlpalg
from mlpalg import FormatError

ACTIVATIONS = {"k3_churn.weights.h5": ["relu", "relu", "sigmoid"], "st_iris.safetensors": ["relu", "linear"]}
EXPECTED_ERRORS = {
    "no_conv.h5": "layer 'conv2d'.* Conv2D",
    "no_lstm.h5": "layer 'lstm_1'.* LSTM",
    "no_conv.onnx": "Conv",
    "k3_multi_out_nan.h5": "layer 'dense_2'.* non-finite",
}


def test_every_mlp_gives_its_recorded_outputs_in_every_format(shared, tmp_path):
    names = [entry["file"] for entry in json.loads((shared / "wild/SOURCES.json").read_text())]
    copy_paths = [tmp_path / f"copy{suffix}" for suffix in (".h5", ".keras", ".onnx")]
    for name in sorted(set(names) - set(EXPECTED_ERRORS)):
        network = mlpalg.load(shared / "wild" / name, activations=ACTIVATIONS.get(name))
        recorded = np.load(shared / "wild" / f"{name.partition('.')[0]}.expected.npz")
        expected = recorded["y" if "y" in recorded else "y_rebuilt"]
        for path in copy_paths:
            mlpalg.save(network, path)
        for copy in network, *map(mlpalg.load, copy_paths):
            assert np.abs(copy(recorded["x"]) - expected).max() <= 1e-4 * np.abs(expected).max(), name


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_unsupported_model_is_refused_by_file_and_layer(shared, name):
    with pytest.raises(FormatError, match=f"{name}: .*{EXPECTED_ERRORS[name]}"):
        mlpalg.load(shared / "wild" / name)
