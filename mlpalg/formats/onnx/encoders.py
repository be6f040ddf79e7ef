"""Rules for the operators that encode or impute raw columns. They become entries of the input schema, not nodes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlpalg.cells import is_missing
from mlpalg.errors import FormatError
from mlpalg.formats.feature_table import Feature, TextReplacement
from mlpalg.formats.onnx.tensor_loader import Array
from mlpalg.formats.onnx.values import BOOL, FLOAT, BatchTensor, OperatorCall, Rule, Value, extract_row, format_labels
from mlpalg.formats.tensors import Tensor
from mlpalg.graph.nodes import Activate, Node, Scale
from mlpalg.model.encodings import (
    Category,
    CategoryEncoder,
    MissingIndicatorEncoding,
    NumericEncoding,
    OrdinalEncoding,
)

_IGNORED_CODE = -1.0  # no indicator has this code


def _get_features(call: OperatorCall, value: BatchTensor) -> list[Feature]:
    features = call.features.find_features(value.node)
    if features is None:
        raise FormatError("it looks up computed values; mlpalg reads encoders only on the model's input columns")
    return features


def _compose_encoder(feature: Feature, codes: Mapping[Category, float], default: float | None) -> CategoryEncoder:
    """Return the encoder of a raw column for a lookup of `feature` in `codes`. A `default` of None is an error."""
    missing_code = next((code for key, code in codes.items() if key != key or key == ""), None)
    table: Mapping[Category, float | None] = {key: code for key, code in codes.items() if key == key}
    match feature:
        case NumericEncoding(fill_value=None):
            unknown_code = default
        case NumericEncoding(fill_value=float(fill_value)):
            unknown_code, missing_code = default, codes.get(fill_value, default)
        case TextReplacement():
            unknown_code, new_code = default, codes.get(feature.new_value, default)
            table = {**table, **dict.fromkeys(feature.old_values, new_code)}
            missing_code = new_code if any(map(is_missing, feature.old_values)) else missing_code
        case OrdinalEncoding(encoder=encoder):
            table = {key: codes.get(code, default) for key, code in zip(encoder.categories, encoder.codes, strict=True)}
            unknown_code, missing_code = (
                None if code is None else codes.get(code, default)
                for code in (encoder.unknown_code, encoder.missing_code)
            )
        case _:
            raise FormatError("it looks up the result of a one-hot encoder")
    known = {key: code for key, code in table.items() if code is not None}
    return CategoryEncoder(tuple(known), tuple(known.values()), unknown_code, missing_code)


def _encode_ordinal(
    call: OperatorCall, value: BatchTensor, keys: Sequence[Category], codes: Array, default: float | None
) -> BatchTensor:
    if codes.dtype.kind not in "fiub":
        raise FormatError("it maps categories to text; mlpalg reads encoders that produce numbers")
    call.check_result_size([value.node.width, len(keys)])
    table = dict(zip(keys, codes.astype(float).tolist(), strict=True))
    features = _get_features(call, value)
    encodings = [OrdinalEncoding(feature.column, _compose_encoder(feature, table, default)) for feature in features]
    result = value.with_node(call.features.select_features(encodings))
    return result.with_dtype(FLOAT if codes.dtype.kind == "f" else codes.dtype)


def _encode_one_hot(
    call: OperatorCall, value: BatchTensor, keys: Sequence[Category], default: float | None
) -> BatchTensor:
    """Append an axis with an indicator for each of `keys`."""
    call.check_result_size([value.node.width, len(keys)])
    table = {key: float(index) for index, key in enumerate(keys)}
    features = _get_features(call, value)
    encodings = [OrdinalEncoding(feature.column, _compose_encoder(feature, table, default)) for feature in features]
    indicators = call.features.select_indicators(encodings, len(keys))
    return BatchTensor(Tensor(indicators, (*value.shape, len(keys))), value.batch_axis)


def get_list_attribute(call: OperatorCall, prefix: str) -> Array:
    """Return the one non-empty attribute whose name starts with `prefix`, such as keys_strings for "keys_"."""
    (values,) = (value for name, value in call.attributes.items() if name.startswith(prefix) and np.size(value))
    array = np.ravel(values)
    return np.array(format_labels(values), object) if array.dtype.kind in "SO" else array


def _get_keys(call: OperatorCall, prefix: str) -> list[Category]:
    keys = get_list_attribute(call, prefix)
    if keys.dtype.kind == "f" and (keys.dtype == np.float32 or "keys_floats" in call.attributes):
        return [float(str(key)) for key in keys.astype(np.float32)]  # 0.1 as a table spells it, not 0.10000000149
    return list(keys.tolist())


def _apply_one_hot_encoder(call: OperatorCall) -> Value:
    default = _IGNORED_CODE if call.attributes.get("zeros", 1) else None
    return _encode_one_hot(call, call.get_batch_tensor(), _get_keys(call, "cats_"), default)


def _apply_label_encoder(call: OperatorCall) -> Value:
    value, keys, codes = call.inputs[0], _get_keys(call, "keys_"), get_list_attribute(call, "values_")
    if isinstance(value, np.ndarray):
        table = dict(zip(format_labels(keys), codes, strict=True))
        return np.array([table[label] for label in format_labels(value)], codes.dtype).reshape(value.shape)
    # Without an explicit default the original encoder refused unknown categories, so the schema does too.
    name = "default_float" if codes.dtype.kind == "f" else "default_int64"
    default: Any = call.attributes.get("default_tensor", call.attributes.get(name, math.nan))
    default = np.asarray(default).item() if codes.dtype.kind != "O" else math.nan
    return _encode_ordinal(call, value, keys, codes, float(default) if math.isfinite(default) else None)


def _apply_category_mapper(call: OperatorCall) -> Value:
    """tf2onnx exports a string lookup table as this operator."""
    value, keys = call.get_batch_tensor(), _get_keys(call, "cats_strings")
    if value.dtype != object:
        raise FormatError("it maps integers to text; mlpalg reads encoders that produce numbers")
    return _encode_ordinal(
        call, value, keys, np.array(call.attributes["cats_int64s"]), call.attributes.get("default_int64")
    )


def _apply_one_hot(call: OperatorCall) -> Value:
    """An index outside the range of `depth` is an unknown category, as it is in PyTorch."""
    indices, depth, values = call.get_batch_tensor(), int(call.get_constant(1).item()), call.get_constant(2)
    if call.attributes.get("axis", -1) not in (-1, indices.ndim) or values.tolist() != [0, 1]:
        raise FormatError("mlpalg reads OneHot only on the last axis and with the values 0 and 1")
    indicators = _encode_one_hot(call, indices, range(depth), None)
    return indicators.with_dtype(FLOAT if values.dtype.kind == "f" else values.dtype)


def look_up_embedding(call: OperatorCall, table: Array, indices: BatchTensor) -> BatchTensor:
    """Read Gather on a constant `table` as an ordinal encoding, or as a one-hot encoding and a dense layer."""
    if table.ndim == 1:
        return _encode_ordinal(call, indices, range(len(table)), table, None)
    embeddings = _encode_one_hot(call, indices, range(len(table)), None).tensor.apply_dense(
        table.reshape(len(table), -1)
    )
    return BatchTensor(embeddings.reshape([*indices.shape, *table.shape[1:]]), indices.batch_axis)


def _split_scalings(node: Node) -> tuple[Node, list[Scale]]:
    """Return the source of the invertible Scale nodes that end in `node`, and those nodes from last to first."""
    scalings = []
    while isinstance(node, Scale) and node.factor.all():
        scalings.append(node)
        node = node.source
    return node, scalings


def detect_missing(call: OperatorCall, value: BatchTensor) -> BatchTensor:
    """Return where `value` is NaN: the missing-value indicators of its raw columns, if it only scales them."""
    features = call.features.find_features(_split_scalings(value.node)[0])
    if features is None or any(feature != NumericEncoding(feature.column) for feature in features):
        # 0 · value still reads the columns, so the network refuses the rows in which `value` would be NaN.
        return value.with_node(Scale(value.node, 0.0)).with_dtype(BOOL)
    indicators = [MissingIndicatorEncoding(feature.column) for feature in features]
    return value.with_node(call.features.select_features(indicators)).with_dtype(BOOL)


def impute_missing(call: OperatorCall, value: BatchTensor, fill_values: Array) -> BatchTensor:
    """Replace NaN in `value` by giving its raw columns fill values.

    A value that is computed by more than scaling is returned unchanged: its columns have no fill value, so the
    network refuses the rows in which it would be NaN.
    """
    node, scalings = _split_scalings(value.node)
    features = call.features.find_features(node)
    if features is None:
        return value
    fills = np.broadcast_to(extract_row(fill_values, value), value.shape).ravel().astype(float)
    for scaling in scalings:
        fills = (fills - scaling.shift) / scaling.factor
    imputed = [
        NumericEncoding(feature.column, fill) if feature == NumericEncoding(feature.column) else feature
        for feature, fill in zip(features, fills.tolist(), strict=True)
    ]
    node = call.features.select_features(imputed)
    for scaling in reversed(scalings):
        node = scaling.with_sources([node])
    return value.with_node(node)


def replace_text(call: OperatorCall) -> BatchTensor:
    """Read Where(Cast(LabelEncoder(text)), constant, text), which is how skl2onnx imputes text."""
    mask, value = call.get_batch_tensor(0).node, call.get_batch_tensor(2)
    while isinstance(mask, Activate) and mask.activation.name in ("step", "abs"):
        mask = mask.source
    new_values = format_labels(np.broadcast_to(call.get_constant(1), value.shape))
    replacements = []
    for test, feature, new_value in zip(
        call.features.find_features(mask) or (), _get_features(call, value), new_values, strict=True
    ):
        match test, feature:
            case OrdinalEncoding(column, CategoryEncoder(old_values, codes, 0)), NumericEncoding() if (
                column == feature.column and set(codes) == {1}
            ):
                replacements.append(TextReplacement(column, format_labels(old_values), new_value))
            case _:
                raise FormatError("mlpalg reads Where on text only as the replacement of listed values")
    return value.with_node(call.features.select_features(replacements))


RULES: dict[str, Rule] = {
    "CategoryMapper": _apply_category_mapper,
    "LabelEncoder": _apply_label_encoder,
    "OneHot": _apply_one_hot,
    "OneHotEncoder": _apply_one_hot_encoder,
}
