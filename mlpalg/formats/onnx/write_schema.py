"""Lowers an input schema to the inputs of an ONNX graph and the operators that encode them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, assert_never

import numpy as np
import onnx

from mlpalg.errors import FormatError, format_list
from mlpalg.formats.column_types import unify_column_types
from mlpalg.formats.onnx.builder import ML_DOMAIN, GraphBuilder
from mlpalg.model.encodings import (
    Category,
    CategoryEncoder,
    Encoding,
    IndicatorEncoding,
    MissingIndicatorEncoding,
    NumericEncoding,
    OrdinalEncoding,
)
from mlpalg.model.input_schema import InputSchema, TensorSpec
from mlpalg.model.names import make_unique

_MISSING_TEXTS = ("", "?", "NA", "N/A", "NaN", "nan", "null")  # the spellings of a missing value in a text input


class InputTensor(NamedTuple):
    """A TensorSpec with its defaults resolved."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    has_batch_axis: bool


def list_input_tensors(schema: InputSchema, dtype: str) -> list[InputTensor]:
    """Return the original model's inputs if they can hold the raw columns, else one input or one for each column."""
    encodings_by_column: dict[int, list[Encoding]] = defaultdict(list)
    for encoding in unify_column_types(schema).encodings or ():
        encodings_by_column[encoding.column].append(encoding)
    column_dtypes = {column: _choose_column_dtype(each) for column, each in encodings_by_column.items()}
    specs = schema.tensors or (TensorSpec(None, (schema.column_count,)),)
    tensor_indices = _map_columns_to_tensors(specs)
    text_columns = [column for column, column_dtype in column_dtypes.items() if column_dtype == "string"]
    if any(specs[tensor_indices[column]].dtype != "string" for column in text_columns):
        column_names = schema.column_names or [None] * schema.column_count
        specs = tuple(TensorSpec(name, (1,), column_dtypes.get(index)) for index, name in enumerate(column_names))
    default_names = ["input"] if len(specs) == 1 else [f"input_{index}" for index in range(len(specs))]
    names = make_unique([spec.name or default for spec, default in zip(specs, default_names, strict=True)])
    return [
        InputTensor(name, spec.shape, spec.dtype or dtype, spec.has_batch_axis)
        for name, spec in zip(names, specs, strict=True)
    ]


def _choose_column_dtype(encodings: Sequence[Encoding]) -> str | None:
    """Return the type of a column's own input, or None for the network's floating-point type."""
    categorical = [each for each in encodings if isinstance(each, OrdinalEncoding | IndicatorEncoding)]
    encoders = {encoding.encoder for encoding in categorical}
    categories = [category for encoder in encoders for category in encoder.categories]
    if any(isinstance(category, str) for category in categories):
        return "string"
    needs_nan = len(categorical) < len(encodings) or any(encoder.missing_code is not None for encoder in encoders)
    return "int64" if not needs_nan and all(isinstance(category, int) for category in categories) else None


def _map_columns_to_tensors(tensors: Sequence[TensorSpec | InputTensor]) -> list[int]:
    return [index for index, tensor in enumerate(tensors) for _ in range(math.prod(tensor.shape))]


def lower_schema(builder: GraphBuilder, schema: InputSchema, tensors: Sequence[InputTensor]) -> str:
    """Append the operators that encode the inputs, and return the name of the result, which is batch × width."""
    schema = unify_column_types(schema)
    matrices = [_flatten_input(builder, tensor) for tensor in tensors]
    if schema.encodings is None:
        pairs = zip(matrices, tensors, strict=True)
        return builder.add_concat([builder.add_cast(matrix, tensor.dtype) for matrix, tensor in pairs])
    offsets = list(accumulate((math.prod(tensor.shape) for tensor in tensors), initial=0))
    tensor_indices = _map_columns_to_tensors(tensors)
    groups: dict[tuple[object, ...], list[int]] = defaultdict(list)  # encodings that the same operators compute
    for index, encoding in enumerate(schema.encodings):
        groups[tensor_indices[encoding.column], *_get_group_key(encoding)].append(index)
    parts = []
    for indices in groups.values():
        encodings = [schema.encodings[index] for index in indices]
        tensor_index = tensor_indices[encodings[0].column]
        tensor, is_categorical = tensors[tensor_index], isinstance(encodings[0], OrdinalEncoding | IndicatorEncoding)
        columns = [each.column - offsets[tensor_index] for each in (encodings[:1] if is_categorical else encodings)]
        source = builder.add_gather(matrices[tensor_index], columns, math.prod(tensor.shape))
        parts.append(_lower_encodings(builder, source, tensor.dtype, encodings, schema))
    order = np.argsort([index for indices in groups.values() for index in indices])
    return builder.add_gather(builder.add_concat(parts), order, schema.width)


def _flatten_input(builder: GraphBuilder, tensor: InputTensor) -> str:
    is_matrix = tensor.has_batch_axis and len(tensor.shape) == 1
    return tensor.name if is_matrix else builder.add_reshape(tensor.name, [-1, math.prod(tensor.shape)])


def _get_group_key(encoding: Encoding) -> tuple[object, ...]:
    match encoding:
        case NumericEncoding():
            return NumericEncoding, encoding.fill_value is None
        case MissingIndicatorEncoding():
            return (MissingIndicatorEncoding,)
        case OrdinalEncoding() | IndicatorEncoding():
            return type(encoding), encoding.column, encoding.encoder
    assert_never(encoding)


def _lower_encodings(
    builder: GraphBuilder, source: str, dtype: str, encodings: Sequence[Encoding], schema: InputSchema
) -> str:
    """Append the operators of encodings that have the same group key. `source` holds their raw columns."""
    match first := encodings[0]:
        case NumericEncoding(fill_value=None):
            return builder.add_cast(source, dtype)
        case NumericEncoding():
            numbers = builder.add_cast(source, dtype)
            fills = [each.fill_value for each in encodings if isinstance(each, NumericEncoding)]
            fill_values = builder.add_constant(np.array(fills))
            return builder.add_operator("Where", builder.add_operator("IsNaN", numbers), fill_values, numbers)
        case MissingIndicatorEncoding():
            return builder.add_cast(builder.add_operator("IsNaN", builder.add_cast(source, dtype)), "bool")
        case OrdinalEncoding():
            indices, codes = _look_up_categories(builder, source, dtype, first.encoder)
            values = _add_checked_gather(builder, builder.add_constant(codes), indices, first, schema)
            return builder.add_gather(values, [0] * len(encodings), 1)
        case IndicatorEncoding():
            indices, codes = _look_up_categories(builder, source, dtype, first.encoder)
            indicated = [each.code for each in encodings if isinstance(each, IndicatorEncoding)]
            unit_indices = {code: index for index, code in enumerate(dict.fromkeys(indicated))}
            table = builder.add_constant([unit_indices.get(code, -1) for code in codes], np.int64)
            values = _add_checked_gather(builder, table, indices, first, schema)
            one_hot = builder.add_operator(
                "OneHotEncoder", values, cats_int64s=range(len(unit_indices)), domain=ML_DOMAIN
            )
            matrix = builder.add_cast(builder.add_reshape(one_hot, [-1, len(unit_indices)]), "float32")
            return builder.add_gather(matrix, [unit_indices[code] for code in indicated], len(unit_indices))
    assert_never(first)


def _add_checked_gather(
    builder: GraphBuilder, table: str, indices: str, encoding: Encoding, schema: InputSchema
) -> str:
    """Append the Gather that fails for a refused category. The runtime's error message quotes its name."""
    column = schema.column_names[encoding.column] if schema.column_names else encoding.column
    name = f"unknown category in column {column} (check {len(builder.graph.node)})"
    return builder.add_operator("Gather", table, indices, name=name)


def _look_up_categories(
    builder: GraphBuilder, source: str, dtype: str, encoder: CategoryEncoder
) -> tuple[str, list[float]]:
    """Return a tensor of indices into a list of codes, and that list. A refused category's index is out of range."""
    table: dict[Category, float] = dict(zip(encoder.categories, encoder.codes, strict=True))
    if dtype == "string":
        key_dtype, table = "string", {str(category): code for category, code in table.items()}
        if encoder.missing_code is not None:
            table |= {text: encoder.missing_code for text in _MISSING_TEXTS if text not in table}
    elif "float" in dtype:
        key_dtype = "float64" if dtype == "float64" else "float32"
        if encoder.missing_code is not None:
            table[math.nan] = encoder.missing_code
    else:
        key_dtype, table = "int64", {int(key): code for key, code in table.items() if float(key).is_integer()}
    with np.errstate(over="ignore"):
        keys = np.array(list(table), object if key_dtype == "string" else key_dtype)
    if len(set(keys.tolist())) < len(keys):
        raise FormatError(f"the categories {format_list(encoder.categories)} are not distinct in {key_dtype}")
    indices = builder.add_operator(
        "LabelEncoder",
        builder.add_cast(source, dtype, key_dtype),
        keys_tensor=onnx.numpy_helper.from_array(keys),
        values_tensor=onnx.numpy_helper.from_array(np.arange(len(keys))),
        default_tensor=onnx.numpy_helper.from_array(np.array([len(keys)])),
        domain=ML_DOMAIN,
    )
    return indices, [*table.values(), *([] if encoder.unknown_code is None else [encoder.unknown_code])]
