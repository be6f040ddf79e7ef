"""Conversion of one column, a numpy vector or an Arrow array, to numbers or to text.

Only a source that delivers Arrow arrays imports pyarrow.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mlpalg.cells import StringColumn, parse_numbers
from mlpalg.errors import CellError

if TYPE_CHECKING:
    import pyarrow as pa

type Column = NDArray[Any] | pa.ChunkedArray


def is_stored_as_numbers(column: Column) -> bool:
    if isinstance(column, np.ndarray):
        return column.dtype.kind in "fiub"
    from mlpalg.data.arrow import is_numeric

    return is_numeric(column)


def convert_to_strings(column: Column) -> StringColumn:
    """Return the cells as text without surrounding spaces. A null is the empty string."""
    if isinstance(column, np.ndarray):
        return StringColumn.from_array(column).map_values(str.strip)
    from mlpalg.data.arrow import encode_strings

    return encode_strings(column).map_values(str.strip)


def format_sample(columns: Iterable[Column], row_count: int) -> list[tuple[str, ...]]:
    """Return the first rows of the columns as text."""
    heads = (convert_to_strings(column[:row_count]) for column in columns)
    return list(zip(*([head.values[code] for code in head.codes.tolist()] for head in heads), strict=True))


def convert_to_matrix(columns: Sequence[Column], decimal_mark: str) -> NDArray[np.float64]:
    """Return rows × `columns`, column-major. A CellError has the index of its column in `columns`."""
    if all(not isinstance(column, np.ndarray) and is_stored_as_numbers(column) for column in columns):
        from mlpalg.data.arrow import stack_numbers

        return stack_numbers(columns)
    transposed = np.empty((len(columns), len(columns[0])))
    for index, column in enumerate(columns):
        try:
            transposed[index] = convert_to_numbers(column, decimal_mark)
        except CellError as error:
            raise CellError(str(error), error.row_index, index) from None
    return transposed.T


def convert_to_numbers(column: Column, decimal_mark: str) -> NDArray[Any]:
    """Return the cells as numbers, with NaN for a missing value. Raise CellError at the first other text."""
    if isinstance(column, np.ndarray):
        return column if is_stored_as_numbers(column) else parse_numbers(convert_to_strings(column), decimal_mark)
    from mlpalg.data.arrow import cast_numbers, take_rows

    numbers = cast_numbers(column, decimal_mark)
    (rows,) = np.nonzero(np.isnan(numbers))
    if is_stored_as_numbers(column) or not rows.size:
        return numbers
    remainder = convert_to_strings(take_rows(column, rows))
    try:
        numbers[rows] = parse_numbers(remainder, decimal_mark, has_other_numbers=len(rows) < len(numbers))
    except CellError as error:
        raise CellError(str(error), int(rows[error.row_index])) from None
    return numbers
