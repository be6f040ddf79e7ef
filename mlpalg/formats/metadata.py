"""What mlpalg stores beside a graph, in every format: one JSON text, and the arrays of the sketches."""

import json
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from mlpalg.errors import FormatError
from mlpalg.formats.migration import migrate_version_1
from mlpalg.formats.reading import MAX_WIDTH, check_size
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Node
from mlpalg.model.encodings import (
    CategoryEncoder,
    Encoding,
    IndicatorEncoding,
    MissingIndicatorEncoding,
    NumericEncoding,
    OrdinalEncoding,
)
from mlpalg.model.input_schema import InputSchema, TensorSpec
from mlpalg.model.labels import LabelSet
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head, LabelOutput, OutputSpec
from mlpalg.model.sketch import Sketch

FORMAT_VERSION = 2

_ENCODING_KINDS: dict[str, type[Encoding]] = {
    "numeric": NumericEncoding,
    "missing_indicator": MissingIndicatorEncoding,
    "ordinal": OrdinalEncoding,
    "indicator": IndicatorEncoding,
}


def check_version(version: object) -> None:
    if not isinstance(version, int) or version < 1:
        raise FormatError(f"its mlpalg format version, {version!r}, is not valid")
    if version > FORMAT_VERSION:
        raise FormatError(
            f"it has format version {version}, and this mlpalg reads up to version {FORMAT_VERSION}. Upgrade mlpalg."
        )


def serialize_metadata(network: Network) -> tuple[str, dict[str, Floats]]:
    """Return the metadata as ASCII JSON, and the arrays that it refers to by name."""
    arrays = {
        _format_array_name(index, name): array
        for index, sketch in enumerate(network.sketches)
        for name, array in sketch.arrays.items()
    }
    metadata = {
        "format_version": FORMAT_VERSION,
        "schema": _serialize_schema(network.schema),
        "output_spec": {"heads": list(map(_serialize_head, network.heads)), "is_keyed": network.output_spec.is_keyed},
        "expression": network.expression,
        "epsilon": network.epsilon,
        "sketches": [
            {"label": sketch.label, "columns": sketch.columns, "arrays": list(sketch.arrays)}
            for sketch in network.sketches
        ],
    }
    return json.dumps(metadata, separators=(",", ":")), arrays


def deserialize_metadata(output: Node, text: str | bytes, read_array: Callable[[str], Floats]) -> Network:
    """Return the network of a graph and the text that `serialize_metadata` gave, in this or an earlier version."""
    metadata = json.loads(text)
    check_version(metadata["format_version"])
    if metadata["format_version"] == 1:
        schema, output_spec = migrate_version_1(metadata, output)
    else:
        schema, stored_spec = _deserialize_schema(metadata["schema"]), metadata["output_spec"]
        output_spec = OutputSpec(tuple(map(_deserialize_head, stored_spec["heads"])), stored_spec["is_keyed"])
    sketches = [
        Sketch(
            entry["label"],
            tuple(entry["columns"]),
            {name: read_array(_format_array_name(index, name)) for name in entry["arrays"]},
            output.dtype,
        )
        for index, entry in enumerate(metadata["sketches"])
    ]
    expression, epsilon = metadata["expression"], metadata["epsilon"]
    return Network(output, schema, output_spec, expression=expression, epsilon=epsilon, sketches=sketches)


def _format_array_name(index: int, name: str) -> str:
    return f"mlpalg.sketch{index}.{name}"


def _get_fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _serialize_schema(schema: InputSchema) -> dict[str, Any]:
    """An encoder is stored once, and its encodings refer to it by index."""
    kind_of = {encoding_type: kind for kind, encoding_type in _ENCODING_KINDS.items()}
    encoder_indices: dict[CategoryEncoder, int] = {}
    encodings = []
    for encoding in schema.encodings or ():
        entry = {"kind": kind_of[type(encoding)], **_get_fields(encoding)}
        if "encoder" in entry:
            entry["encoder"] = encoder_indices.setdefault(entry["encoder"], len(encoder_indices))
        encodings.append(entry)
    return _get_fields(schema) | {
        "encoders": list(map(_get_fields, encoder_indices)),
        "encodings": encodings or None,
        "tensors": [tensor._asdict() for tensor in schema.tensors],
    }


def _deserialize_schema(stored: dict[str, Any]) -> InputSchema:
    check_size("its input schema", [stored["column_count"]], MAX_WIDTH)
    encoders = [CategoryEncoder(**entry) for entry in stored["encoders"]]
    encodings = []
    for entry in stored["encodings"] or ():
        if "encoder" in entry:
            entry["encoder"] = encoders[entry["encoder"]]
        encodings.append(_ENCODING_KINDS[entry.pop("kind")](**entry))
    tensors = tuple(TensorSpec(**entry | {"shape": tuple(entry["shape"])}) for entry in stored["tensors"])
    return InputSchema(
        stored["column_count"], stored["column_names"], tuple(encodings) or None, tensors, stored["is_keyed"]
    )


def _serialize_head(head: Head) -> dict[str, Any]:
    return _get_fields(head) | {
        "label_sets": head.label_sets and [labels._asdict() for labels in head.label_sets],
        "label_output": head.label_output and head.label_output._asdict(),
    }


def _deserialize_head(stored: dict[str, Any]) -> Head:
    label_sets = tuple(LabelSet(tuple(entry["names"]), entry["inverted"]) for entry in stored["label_sets"] or ())
    return replace(
        Head(**stored),
        name=None if stored["name"] is None else str(stored["name"]),
        label_sets=label_sets or None,
        known_labels=tuple(stored["known_labels"]),
        shape=None if stored["shape"] is None else tuple(stored["shape"]),
        label_output=stored["label_output"] and LabelOutput(**stored["label_output"]),
    )
