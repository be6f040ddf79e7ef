"""The entries that mlpalg stores in a model's metadata_props, and the checksum that protects them and the graph."""

from collections.abc import Iterator
from itertools import chain

import onnx

from mlpalg.formats import string_metadata
from mlpalg.formats.string_metadata import CHECKSUM_KEY, METADATA_KEY

ENCODED_TENSOR_NAME = "mlpalg.encoded"  # the output of the input schema's operators


def get_property(model: onnx.ModelProto, key: str) -> str:
    """Return the entry's text, or "" without one. protobuf returns bytes for a string that is not valid UTF-8."""
    value: str | bytes = next((entry.value for entry in model.metadata_props if entry.key == key), "")
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def list_checked_parts(metadata: str, graph: onnx.GraphProto) -> Iterator[bytes]:
    """Yield the checksum's input. Serializing each part makes it independent of the field order in the file."""
    yield metadata.encode()
    encoded_tensors = [entry for entry in graph.value_info if entry.name == ENCODED_TENSOR_NAME]
    for part in chain(graph.node, graph.initializer, graph.input, graph.output, encoded_tensors):
        yield part.SerializeToString()


def verify_checksum(model: onnx.ModelProto, file_size: int) -> bool:
    """Return whether mlpalg wrote exactly this graph and metadata. Raise FormatError if the file is damaged."""
    parts = list_checked_parts(get_property(model, METADATA_KEY), model.graph)
    return string_metadata.verify_checksum(get_property(model, CHECKSUM_KEY), file_size, parts)
