"""safetensors files: PyTorch state dicts, and plain chains with mlpalg's metadata."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from mlpalg.errors import FormatError, import_extra
from mlpalg.formats import string_metadata
from mlpalg.formats.bare import build_chain_from_weights
from mlpalg.formats.bare.activations import format_activation
from mlpalg.formats.bfloat16 import decode_bfloat16
from mlpalg.formats.pytorch.state_dict import Tensors, recognize_modules
from mlpalg.formats.reading import ReadOptions
from mlpalg.formats.string_metadata import CHECKSUM_KEY, METADATA_KEY
from mlpalg.graph.activations import LINEAR
from mlpalg.graph.nodes import Dense, Node
from mlpalg.graph.traversal import list_nodes
from mlpalg.model.network import Network

_VERSION_1_ACTIVATIONS_KEY = "mlpalg.activations"
_DTYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "BOOL": "?",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "I8": "i1",
    "U8": "u1",
}


def read_safetensors(stream: BinaryIO, options: ReadOptions) -> Network:
    tensors, entries = deserialize_tensors(stream.read())
    if METADATA_KEY not in entries:
        return Network(build_chain_from_weights(recognize_modules(tensors), options))
    if _VERSION_1_ACTIVATIONS_KEY in entries:  # version 1 has three entries, and no node names
        activations = entries[_VERSION_1_ACTIVATIONS_KEY]
        checksum, covered_text = entries.get(CHECKSUM_KEY, ""), f"{activations} {entries[METADATA_KEY]}"
        metadata: dict[str, Any] = {"activations": activations.split(",")}
    else:
        metadata = json.loads(entries[METADATA_KEY])
        checksum = metadata.pop(CHECKSUM_KEY, "")
        covered_text = json.dumps(metadata)
    string_metadata.verify_checksum(checksum, _count_bytes(tensors), _iterate_checksum_input(covered_text, tensors))
    output = build_chain_from_weights(recognize_modules(tensors), ReadOptions(activations=metadata["activations"]))
    if "node_names" in metadata:
        output = _rename_nodes(output, metadata["node_names"])
    return string_metadata.unpack_metadata(output, entries[METADATA_KEY])


def encode_safetensors(network: Network) -> bytes:
    """Return the state dict of a Sequential with Linear layers at 0, 2, 4, ... and an activation after each.

    All metadata is in one entry, because the library writes several entries in a random order.
    """
    if not network.plain or not network.parameters:
        raise FormatError(
            f"safetensors holds only a plain chain of dense layers, which {network.title} is not. "
            "Make it one with `flatten()`, give the original model as `convert(like=ORIGINAL)`, or write .h5 or .onnx."
        )
    tensors: dict[str, NDArray[Any]] = {}
    activations: list[str] = []
    for node in network.nodes[1:]:
        if isinstance(node, Dense):
            tensors |= {f"{2 * len(activations)}.weight": node.kernel.T, f"{2 * len(activations)}.bias": node.bias}
            activations.append(str(LINEAR))
        else:
            activations[-1] = format_activation(node.attributes["activation"])
    metadata = json.loads(string_metadata.pack_metadata(network))
    metadata |= {"activations": activations, "node_names": [node.name for node in network.nodes[1:]]}
    checksum_input = _iterate_checksum_input(json.dumps(metadata), tensors)
    metadata[CHECKSUM_KEY] = string_metadata.compute_checksum(_count_bytes(tensors), checksum_input)
    return serialize_tensors(tensors, {METADATA_KEY: json.dumps(metadata, separators=(",", ":"))})


def serialize_tensors(tensors: Tensors, entries: dict[str, str]) -> bytes:
    library = import_extra("safetensors.numpy", "writing safetensors")
    return bytes(library.save({name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}, entries))


def deserialize_tensors(data: bytes) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """Return the tensors, sorted by name, and the metadata entries."""
    library = import_extra("safetensors", "reading safetensors")
    try:
        views = dict(library.deserialize(data))
    except library.SafetensorError as error:
        raise FormatError(f"it is damaged, or not a safetensors file ({error})") from error
    # The library has validated the header, but returns its metadata only for a path, which a pipe does not have.
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return {name: _decode_tensor(name, views[name]) for name in sorted(views)}, header.get("__metadata__") or {}


def _decode_tensor(name: str, view: Mapping[str, Any]) -> NDArray[Any]:
    if view["dtype"] not in _DTYPES:
        raise FormatError(f"tensor {name!r} has the dtype {view['dtype']}, which mlpalg does not read")
    array = np.frombuffer(view["data"], _DTYPES[view["dtype"]]).reshape(view["shape"])
    return decode_bfloat16(array) if view["dtype"] == "BF16" else array


def _rename_nodes(output: Node, names: list[str | None]) -> Node:
    node, *chain = list_nodes(output)
    for original, name in zip(chain, names, strict=True):
        node = original.with_sources([node]).with_name(None if name is None else str(name))
    return node


def _count_bytes(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def _iterate_checksum_input(text: str, tensors: Tensors) -> Iterator[string_metadata.Chunk]:
    yield text.encode()
    for name in sorted(tensors):
        yield f"{name} {tensors[name].shape}".encode()
        yield np.ascontiguousarray(tensors[name]).data
