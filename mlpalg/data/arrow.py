"""Conversions between Arrow columns and numpy arrays or text.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` import pandas if it is installed, which takes longer than most
commands. So does any Python value passed to a compute function. This package uses none of those.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mlpalg.cells import StringColumn, format_cell

_MIN_ENCODED_ROW_COUNT = 1000  # fewer rows, as in a sample, do not repay the import of pyarrow.compute
# The types that `to_tensor` takes in any mixture.
_TENSOR_TYPES = {pa.from_numpy_dtype(code) for code in "fd" + np.typecodes["AllInteger"]}
_DECIMAL_PATTERN = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def build_number_array(values: NDArray[Any]) -> pa.Array:
    content = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, content])


def build_string_array(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode(errors="backslashreplace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return pa.LargeStringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def format_numbers(values: NDArray[Any]) -> pa.Array:
    """Return the shortest decimals. A whole float ends in .0, so that no reader infers a column of integers."""
    import pyarrow.compute as pc

    cells = build_number_array(values).cast(pa.large_string())
    if values.dtype.kind != "f" or not (values == np.rint(values)).any():
        return cells
    is_integer = pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-"))
    return pc.if_else(is_integer, pc.binary_join_element_wise(cells, *build_string_array([".0", ""])), cells)


def is_numeric(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_floating(column.type) or pa.types.is_integer(column.type))


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def stack_numbers(columns: Sequence[pa.ChunkedArray]) -> NDArray[np.float64]:
    """Cast the columns to numbers, and return them as a column-major matrix, with NaN for a null."""
    numbers = [column if column.type in _TENSOR_TYPES else column.cast(pa.float64()) for column in columns]
    table = pa.Table.from_arrays(numbers, [""] * len(numbers))
    return np.asarray(table.to_tensor(null_to_nan=True, row_major=False), np.float64)


def encode_strings(column: pa.ChunkedArray) -> StringColumn:
    """Return the cells as text. A null is the empty string."""
    if pa.types.is_floating(column.type):  # Arrow writes 1.0 as 1, and Python a float32 with too many digits
        cells = StringColumn.from_array(stack_numbers([column])[:, 0].astype(f"f{column.type.byte_width}"))
        return cells.map_values(lambda cell: "" if cell == "nan" else cell) if column.null_count else cells
    if pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type):
        column = column.cast(pa.string())
    if len(column) >= _MIN_ENCODED_ROW_COUNT and (is_text(column) or is_numeric(column)):
        column = column.dictionary_encode()
    if pa.types.is_dictionary(column.type):
        return _convert_dictionary(column.combine_chunks())
    return StringColumn.from_strings(list(map(format_cell, column.to_pylist())))


def _convert_dictionary(array: pa.DictionaryArray) -> StringColumn:
    """Keep the values that occur, in the order of their first rows. A slice has the dictionary of the whole array."""
    null_code, row_count = len(array.dictionary), len(array)
    indices = (
        array.indices.fill_null(build_number_array(np.int32([null_code]))[0]) if array.null_count else array.indices
    )
    codes, first_rows = np.from_dlpack(indices), np.full(null_code + 1, row_count)
    np.minimum.at(first_rows, codes, np.arange(row_count))
    order = np.argsort(first_rows, kind="stable")
    used_codes = order[: np.count_nonzero(first_rows < row_count)].tolist()
    dictionary = array.dictionary
    values = ["" if code == null_code else format_cell(dictionary[code].as_py()) for code in used_codes]
    return StringColumn(values, np.argsort(order)[codes])


def cast_numbers(column: pa.ChunkedArray, decimal_mark: str) -> NDArray[np.float64]:
    """Convert the cells that Arrow can convert, and return NaN for the others."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if is_numeric(column) or pa.types.is_boolean(column.type):
        return stack_numbers([column])[:, 0]
    if pa.types.is_decimal(column.type):  # by its digits, because the direct cast is not correctly rounded
        return stack_numbers([column.cast(pa.string())])[:, 0]
    if not is_text(column):
        return np.full(len(column), np.nan)
    import pyarrow.compute as pc

    if decimal_mark == ",":
        column = pc.replace_substring(pc.replace_substring(column, ".", "?"), ",", ".")
    try:
        return stack_numbers([column])[:, 0]
    except pa.ArrowInvalid:
        column = pc.ascii_trim_whitespace(column)
        is_decimal = pc.match_substring_regex(column, _DECIMAL_PATTERN)
        return stack_numbers([pc.if_else(is_decimal, column, pa.nulls(1, column.type)[0])])[:, 0]


def take_rows(column: pa.ChunkedArray, rows: NDArray[np.intp]) -> pa.ChunkedArray:
    return column.take(build_number_array(rows))


def find_filled_cells(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Return a mask of the cells of a text column that hold more than spaces."""
    import pyarrow.compute as pc

    lengths = pc.binary_length(pc.utf8_trim_whitespace(column))
    return stack_numbers([lengths])[:, 0] > 0
