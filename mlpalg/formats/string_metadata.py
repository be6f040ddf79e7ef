"""The metadata as one JSON text, and a checksum, for formats that store metadata only as a table of strings."""

import base64
import hashlib
import json
from collections.abc import Iterable

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.metadata import deserialize_metadata, serialize_metadata
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Node
from mlpalg.model.network import Network

METADATA_KEY = "mlpalg"
CHECKSUM_KEY = "mlpalg.checksum"

Chunk = bytes | memoryview


def pack_metadata(network: Network) -> str:
    """Return the metadata as a JSON object, with the sketches' arrays as base64 of their little-endian bytes."""
    text, arrays = serialize_metadata(network)
    encoded_arrays = {name: _encode_array(array) for name, array in arrays.items()}
    return json.dumps(json.loads(text) | {"arrays": encoded_arrays}, separators=(",", ":"))


def _encode_array(array: Floats) -> dict[str, object]:
    dtype = array.dtype.newbyteorder("<")
    return {
        "shape": array.shape,
        "dtype": dtype.str,
        "base64": base64.b64encode(array.astype(dtype).tobytes()).decode(),
    }


def unpack_metadata(output: Node, text: str) -> Network:
    """Return the network of the graph `output` and a `text` from `pack_metadata`."""
    arrays = json.loads(text)["arrays"]

    def read_array(name: str) -> Floats:
        entry = arrays[name]
        dtype = np.dtype("<f8" if entry.get("dtype") == "<f8" else "<f4")
        return np.frombuffer(base64.b64decode(entry["base64"]), dtype).reshape(entry["shape"])

    return deserialize_metadata(output, text, read_array)


def compute_checksum(size: int, contents: Iterable[Chunk]) -> str:
    """Return a fixed-length text that holds `size` in bytes and the SHA-256 of `contents`."""
    digest = hashlib.sha256()
    for chunk in contents:
        digest.update(chunk)
    return f"{size:012}:{digest.hexdigest()}"


def verify_checksum(stored: str, size: int, contents: Iterable[Chunk]) -> bool:
    """Return whether `contents` match the `stored` checksum. Raise FormatError if they differ at the stored size.

    Bit flips never change the size, and a tool that rewrites a model nearly always does.
    """
    if not stored:
        return False
    stored_size, _, stored_digest = stored.partition(":")
    actual_size, _, actual_digest = compute_checksum(size, contents).partition(":")
    if stored_size == actual_size and stored_digest != actual_digest:
        raise FormatError(
            "it is damaged: its checksum does not match. "
            f"If you changed its weights on purpose, delete the entry {CHECKSUM_KEY} from its metadata."
        )
    return stored_digest == actual_digest
