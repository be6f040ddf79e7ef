"""Encoding what a Python caller passes to a network: an array, a data frame, or a mapping of columns or tensors."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpalg.errors import CellError, NetworkError, format_list
from mlpalg.graph.arrays import Floats
from mlpalg.model.input_schema import InputSchema, TensorSpec


def encode_python_input(schema: InputSchema, x: Any, title: str) -> Floats:
    """Return the graph's input for `x`, as rows × width. `title` names the network in errors."""
    if isinstance(x, str | os.PathLike):
        raise NetworkError(f"expected rows as an array or a data frame, not the path {x!r}. Read the table first")
    if type(x) is np.ndarray and x.shape[1:] == (schema.column_count,) and x.dtype.kind == "f" and schema.is_identity:
        return x
    columns = None if isinstance(x, np.ndarray) else _select_named_columns(schema, x, title)
    if columns is None:
        rows = _convert_to_rows(schema, x, title)
        if schema.is_identity and _has_numeric_dtype(rows):
            return rows
        columns = list(rows.T)
    elif schema.is_identity and all(map(_has_numeric_dtype, columns)):
        return np.array(columns).T
    try:
        return schema.encode(columns)
    except CellError as error:
        column = repr(schema.column_names[error.column_index]) if schema.column_names else error.column_index
        error.args = (f"the row at index {error.row_index}, column {column}: {error}",)
        raise


def _has_numeric_dtype(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "fiub"


def _select_named_columns(schema: InputSchema, x: Any, title: str) -> list[NDArray[Any]] | None:
    """Return the schema's columns of a data frame or mapping in their order, or None if `x` goes by position."""
    if isinstance(x, Mapping):
        keys = list(x)
    elif hasattr(x, "columns"):
        keys = list(x.columns)
    elif hasattr(x, "iloc") and schema.column_count > 1:  # one row of a pandas frame
        keys = list(x.index)
    else:
        return None
    key_by_name = {str(key): key for key in keys}
    for names in filter(None, (schema.column_names, schema.tensor_column_names)):
        if all(name in key_by_name for name in names):
            return _validate_columns([np.atleast_1d(x[key_by_name[name]]) for name in names])
    if isinstance(x, Mapping) and schema.tensors and all(tensor.name in x for tensor in schema.tensors):
        return _validate_columns([column for tensor in schema.tensors for column in _split_tensor(tensor, x, title)])
    is_numbered = all(name.removeprefix("column_").isdecimal() for name in key_by_name)  # as pandas and polars do
    if schema.column_names is None or is_numbered:
        return None
    missing = [name for name in schema.column_names if name not in key_by_name]
    raise NetworkError(
        f"{title} reads {format_list(missing)}, but the data frame has the columns {format_list(list(key_by_name))}. "
        "Rename them, or pass frame.to_numpy() to match by position."
    )


def _split_tensor(tensor: TensorSpec, arrays: Mapping[Any, Any], title: str) -> NDArray[Any]:
    """Return columns × rows of the array that has the tensor's name."""
    array, size = np.atleast_1d(arrays[tensor.name]), math.prod(tensor.shape)
    if math.prod(array.shape[1:]) != size:
        raise NetworkError(f"{title} takes {tensor.name!r} as rows of shape {tensor.shape}, not as {array.shape}")
    columns: NDArray[Any] = array.reshape(len(array), size).T
    return columns


def _validate_columns(columns: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    shapes = sorted({column.shape for column in columns})
    if len(shapes) > 1 or len(shapes[0]) > 1:
        raise NetworkError(f"columns must be vectors of one length, but have the shapes {format_list(shapes)}")
    return list(columns)


def _convert_to_rows(schema: InputSchema, x: Any, title: str) -> NDArray[Any]:
    """Return `x` as rows × raw columns."""
    count = schema.column_count
    try:
        rows = np.asarray(x)
    except (TypeError, ValueError) as error:
        raise NetworkError(f"the input is not an array of numbers: {error}") from error
    if rows.ndim == 1 and count in (1, rows.size):
        return rows.reshape(-1, count)
    if rows.ndim < 2 or math.prod(rows.shape[1:]) != count:
        raise NetworkError(f"{title} takes rows of {count} inputs, not an array of shape {rows.shape}")
    return rows.reshape(len(rows), count)
