"""The `mlpalg` group of an HDF5 file: the network's metadata, and its graph as a table of nodes.

Keras runs the lowered layers of `model_config`. mlpalg rebuilds the nodes from the table, which refers to the same
weight datasets, so that a file reads back as the graph that was written and not as its lowering.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import h5py
import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.keras import hdf5
from mlpalg.formats.metadata import FORMAT_VERSION, check_version, deserialize_metadata, serialize_metadata
from mlpalg.formats.reading import MAX_LAYERS, MAX_WIDTH, check_model_size, check_size
from mlpalg.graph import nodes
from mlpalg.graph.activations import Activation, get_activation
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Node
from mlpalg.graph.serialization import serialize_graph
from mlpalg.model.network import Network

NAME = "mlpalg"

_NODE_KINDS = {
    name: kind for name in nodes.__all__ if isinstance(kind := getattr(nodes, name), type) and issubclass(kind, Node)
}


def write_network(file: h5py.File, network: Network, architecture: str, dataset_paths: Mapping[int, str]) -> None:
    """Add the group to `file`. `dataset_paths` maps the `id` of each array that is stored as a weight to its path."""
    table = [
        {"kind": kind.__name__, "name": name, "sources": source_indices}
        | {key: _encode_attribute(value, dataset_paths) for key, value in attributes.items()}
        for kind, source_indices, attributes, name in serialize_graph(network.output)
    ]
    graph = json.dumps(table, separators=(",", ":"))
    metadata, arrays = serialize_metadata(network)
    group = file.create_group(NAME)
    group.attrs["format_version"] = FORMAT_VERSION
    hdf5.write_texts(group, facts=metadata, graph=graph, sha256=_compute_checksum(architecture, metadata, graph))
    hdf5.write_arrays(group, arrays)


def read_network(file: h5py.File, architecture: str, build_version_1_graph: Callable[[], Node]) -> Network:
    """Read a file that has the group. Version 1 has no table, so its graph comes from the Keras layers."""
    group = hdf5.get_member(file, NAME)
    version = int(group.attrs["format_version"])
    check_version(version)
    metadata, *graph = (
        hdf5.decode_text(group.attrs[key]) for key in (["facts", "graph"] if version > 1 else ["facts"])
    )
    if hdf5.decode_text(group.attrs["sha256"]) != _compute_checksum(architecture, metadata, *graph):
        raise FormatError("it is damaged: its architecture or metadata do not match their checksum")
    output = _build_graph(json.loads(*graph), file) if graph else build_version_1_graph()
    return deserialize_metadata(output, metadata, lambda name: hdf5.read_array(group, name))


def _compute_checksum(*texts: str) -> str:
    """Hash the JSON attributes. HDF5's own checksums cover its structure and the weights, but not long attributes."""
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def _encode_attribute(value: Any, dataset_paths: Mapping[int, str]) -> Any:
    match value:
        case np.ndarray() if id(value) in dataset_paths:
            return {"dataset": dataset_paths[id(value)]}
        case np.ndarray():
            return value[0].item() if value.dtype.kind == "f" and value.min() == value.max() else value.tolist()
        case Activation(name, parameter):
            return {"function": name, "parameter": parameter if value != get_activation(name) else None}
        case np.dtype():
            return value.name
    return value


def _decode_attribute(value: Any, read_dataset: Callable[[str], Floats]) -> Any:
    match value:
        case {"dataset": str(path)}:
            return read_dataset(path)
        case {"function": str(name), "parameter": parameter}:
            return get_activation(name, parameter)
    return value


def _build_graph(table: list[dict[str, Any]], file: h5py.File) -> Node:
    check_size("the table of nodes", [len(table)], MAX_LAYERS)
    read_dataset = cache(partial(hdf5.read_array, file))  # nodes that name one dataset share its memory
    built: list[Node] = []
    unit_count = parameter_count = 0
    for entry in table:
        kind, name, source_indices = entry.pop("kind"), entry.pop("name"), entry.pop("sources")
        if kind not in _NODE_KINDS:
            raise FormatError(f"it has a node of the unknown kind {kind!r}. Upgrade mlpalg.")
        attributes = {key: _decode_attribute(value, read_dataset) for key, value in entry.items()}
        node = _NODE_KINDS[kind].from_sources([built[index] for index in source_indices], **attributes)
        check_size("a layer", [node.width], MAX_WIDTH)
        unit_count, parameter_count = unit_count + node.width, parameter_count + node.parameter_count
        check_model_size(unit_count, parameter_count)
        built.append(node.with_name(name and str(name)))
    return built[-1]
