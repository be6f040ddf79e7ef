"""Writing HDF5 in the dialect of Keras 2.15, the only one that Keras 2 and Keras 3 both load."""

import io
import json
from typing import Any

from mlpalg.formats.keras import hdf5, metadata_group
from mlpalg.formats.keras.plan import ModelPlan, plan_model
from mlpalg.formats.keras.stock_layers import StockLayer
from mlpalg.model.network import Network

_PRODUCER = {"keras_version": "2.15.0", "backend": "tensorflow"}


def encode_hdf5(network: Network) -> bytes:
    """Return the bytes of an `.h5` file."""
    plan = plan_model(network)
    architecture = json.dumps(_serialize_model(plan))
    buffer = io.BytesIO()
    dataset_paths: dict[int, str] = {}
    with hdf5.create_file(buffer) as file:
        hdf5.write_texts(file, model_config=architecture, **_PRODUCER)
        root = file.create_group("model_weights")
        hdf5.write_texts(root, layer_names=[layer.name for layer in plan.layers], **_PRODUCER)
        for layer in plan.layers:
            group = root.create_group(layer.name)
            arrays = {f"{layer.name}/{name}:0": array for name, array in layer.weights.items()}
            hdf5.write_texts(group, weight_names=list(arrays))
            hdf5.write_arrays(group, arrays)
            dataset_paths |= {id(array): f"model_weights/{layer.name}/{path}" for path, array in arrays.items()}
        metadata_group.write_network(file, network, architecture, dataset_paths)
    return buffer.getvalue()


def _serialize_layer(layer: StockLayer) -> dict[str, Any]:
    shape = {} if layer.sources else {"batch_input_shape": [None, *layer.shape]}
    return {"class_name": layer.kind, "config": {"name": layer.name, **shape, **layer.options}}


def _serialize_model(plan: ModelPlan) -> dict[str, Any]:
    entries = list(map(_serialize_layer, plan.layers))
    if plan.is_sequential:
        return {"class_name": "Sequential", "config": {"name": "mlpalg", "layers": entries}}
    for entry, layer in zip(entries, plan.layers, strict=True):
        call = [[source.name, 0, 0, {}] for source in layer.sources]
        entry.update(name=layer.name, inbound_nodes=[call] if call else [])
    return {"class_name": "Functional", "config": {"name": "mlpalg", "layers": entries, **plan.serialize_endpoints()}}
