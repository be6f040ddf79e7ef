"""Builders of Keras files that do not use Keras."""

import json
import zipfile

import h5py
import numpy as np


def build_layer(kind, name, inbound_nodes=None, **options):
    entry = {"class_name": kind, "config": {"name": name, **options}}
    return entry if inbound_nodes is None else entry | {"name": name, "inbound_nodes": inbound_nodes}


def build_call(*names):
    return [[[name, 0, 0, {}] for name in names]]


def build_sequential(input_width, *layers, name="model", dtype="float32"):
    input_layer = build_layer("InputLayer", "in", batch_input_shape=[None, input_width], dtype=dtype)
    return {"class_name": "Sequential", "config": {"name": name, "layers": [input_layer, *layers]}}


def build_functional(input_width, *layers, name="model", dtype="float32"):
    input_layer = build_layer("InputLayer", "in", [], batch_input_shape=[None, input_width], dtype=dtype)
    endpoints = {"input_layers": [["in", 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    return {"class_name": "Functional", "config": {"name": name, "layers": [input_layer, *layers], **endpoints}}


def write_h5(path, model, weights, version="2.15.0", loss=None, **file_options):
    """Write a model, or with `model=None` only weights. `weights` maps each layer's name to its arrays."""
    with h5py.File(path, "w", **file_options) as file:
        file.attrs["keras_version"] = version
        root = file
        if model:
            file.attrs["model_config"] = json.dumps(model)
            file.attrs["training_config"] = json.dumps({"loss": loss})
            root = file.create_group("model_weights")
        root.attrs["layer_names"] = np.array(list(weights), "S")
        for name, arrays in weights.items():
            group = root.create_group(name)
            group.attrs["weight_names"] = np.array([f"w{index}" for index in range(len(arrays))], "S")
            for index, array in enumerate(arrays):
                group[f"w{index}"] = np.float32(array)
    return path


def write_weights_h5(path, weights):
    """Write the layout of `.weights.h5`. `weights` maps each group's path to its arrays."""
    with h5py.File(path, "w") as file:
        for group, arrays in weights.items():
            for index, array in enumerate(arrays):
                file[f"{group}/vars/{index}"] = array
    return path


def write_archive(path, model, weights, assets=(), compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("config.json", json.dumps(model))
        archive.writestr("metadata.json", '{"keras_version": "3.0.0"}')
        archive.write(write_weights_h5(path.with_suffix(".weights.h5"), weights), "model.weights.h5")
        for name, text in dict(assets).items():
            archive.writestr(name, text)
    return path
