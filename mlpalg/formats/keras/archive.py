"""Writing a `.keras` archive, the native format of Keras 3."""

import io
import json
import zipfile
from collections import Counter
from typing import Any

from mlpalg.formats.keras import hdf5, metadata_group
from mlpalg.formats.keras.config import format_group_name
from mlpalg.formats.keras.plan import ModelPlan, plan_model
from mlpalg.formats.keras.stock_layers import StockLayer
from mlpalg.model.network import Network


def encode_archive(network: Network) -> bytes:
    """Return the bytes of the archive. Its entries have the fixed default timestamp of ZipInfo."""
    plan = plan_model(network)
    architecture = json.dumps(_serialize_model(plan))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("metadata.json"), json.dumps({"keras_version": "3.0.0"}))
        archive.writestr(zipfile.ZipInfo("config.json"), architecture)
        archive.writestr(zipfile.ZipInfo("model.weights.h5"), _encode_weights(network, plan, architecture))
    return buffer.getvalue()


def _encode_weights(network: Network, plan: ModelPlan, architecture: str) -> bytes:
    buffer = io.BytesIO()
    counts: Counter[str] = Counter()
    dataset_paths: dict[int, str] = {}
    with hdf5.create_file(buffer) as file:
        file.create_group("vars")
        for layer in plan.layers:
            path = f"layers/{format_group_name(layer.kind, counts[layer.kind])}/vars"
            counts[layer.kind] += 1
            arrays = {str(index): array for index, array in enumerate(layer.weights.values())}
            hdf5.write_arrays(file.create_group(path), arrays)
            dataset_paths |= {id(array): f"{path}/{index}" for index, array in arrays.items()}
        metadata_group.write_network(file, network, architecture, dataset_paths)
    return buffer.getvalue()


def _serialize_object(module: str, class_name: str, config: dict[str, Any]) -> dict[str, Any]:
    return {"module": module, "class_name": class_name, "config": config, "registered_name": None}


def _serialize_layer(layer: StockLayer) -> dict[str, Any]:
    defaults = {"trainable": True} if layer.sources else {"batch_shape": [None, *layer.shape]}
    return _serialize_object("keras.layers", layer.kind, {"name": layer.name, **defaults, **layer.options})


def _serialize_tensor(layer: StockLayer) -> dict[str, Any]:
    config = {"shape": [None, *layer.shape], "dtype": layer.options["dtype"], "keras_history": [layer.name, 0, 0]}
    return {"class_name": "__keras_tensor__", "config": config}


def _serialize_model(plan: ModelPlan) -> dict[str, Any]:
    entries = list(map(_serialize_layer, plan.layers))
    config = {"name": "mlpalg", "trainable": True, "layers": entries}
    if plan.is_sequential:
        build_config = {"input_shape": [None, *plan.inputs.shape]}
        return _serialize_object("keras", "Sequential", config) | {"build_config": build_config}
    for entry, layer in zip(entries, plan.layers, strict=True):
        tensors = list(map(_serialize_tensor, layer.sources))
        call: dict[str, Any] = {"args": [tensors] if len(tensors) > 1 else tensors, "kwargs": {}}
        entry.update(name=layer.name, inbound_nodes=[call] if tensors else [])
    functional = _serialize_object("keras.src.models.functional", "Functional", config | plan.serialize_endpoints())
    return functional | {"registered_name": "Functional"}
