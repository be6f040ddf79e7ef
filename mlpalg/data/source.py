"""The interface of every table format: a layout, and blocks of rows whose columns convert to numbers or text."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mlpalg.cells import StringColumn, describe_invalid_number, is_number
from mlpalg.data.layout import Layout
from mlpalg.data.values import Column, convert_to_matrix, convert_to_strings
from mlpalg.errors import CellError, DataError

type Matrix = NDArray[Any]
type RowNumbers = NDArray[np.integer[Any]]

BLOCK_VALUE_COUNT = 1 << 19


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows of a table. The methods raise CellError with a row of the block and a column of the table.

    Attributes:
        columns: The columns that were read, by their index in the table.
        row_numbers: Each row's line number, or its position in a table without lines. Both count from 1.
        matrix: The leading columns as one numeric array, if the file stores them so. It saves a copy.
    """

    layout: Layout
    columns: dict[int, Column]
    row_numbers: RowNumbers
    matrix: Matrix | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def slice_rows(self, start: int, stop: int) -> Block:
        if start == 0 and stop >= len(self):
            return self
        columns = {index: column[start:stop] for index, column in self.columns.items()}
        matrix = None if self.matrix is None else self.matrix[start:stop]
        return Block(self.layout, columns, self.row_numbers[start:stop], matrix)

    def copy_columns(self, indices: Sequence[int]) -> Block:
        """Return a block that does not keep the memory of the other columns alive."""
        columns = {index: self.columns[index] for index in indices}
        columns |= {index: column.copy() for index, column in columns.items() if isinstance(column, np.ndarray)}
        return Block(self.layout, columns, self.row_numbers)

    def get_strings(self, index: int) -> StringColumn:
        return convert_to_strings(self.columns[index])

    def get_categories(self, index: int) -> StringColumn:
        """Return a column as text, with a decimal point in each number."""
        column = self.get_strings(index)
        if self.layout.decimal_mark == ".":
            return column
        return column.map_values(lambda value: value.replace(",", ".") if is_number(value) else value)

    def get_numbers(self, indices: Sequence[int], *, allow_missing: bool = False) -> Matrix:
        """Return rows × `indices`. Every value is finite, except NaN for a missing value if `allow_missing`."""
        matrix = self._stack_columns(indices)
        if matrix.dtype.kind == "f" and not np.isfinite(matrix).all():
            is_invalid = np.isinf(matrix) if allow_missing else ~np.isfinite(matrix)
            if is_invalid.any():
                row, column = divmod(int(is_invalid.argmax()), len(indices))
                (cell,) = convert_to_strings(self.columns[indices[column]][row : row + 1]).values
                raise CellError(describe_invalid_number(cell), row, indices[column])
        return matrix

    def _stack_columns(self, indices: Sequence[int]) -> Matrix:
        if self.matrix is not None and indices and max(indices) < self.matrix.shape[1]:
            start, stop = indices[0], indices[0] + len(indices)
            is_contiguous = list(indices) == list(range(start, stop))
            return self.matrix[:, start:stop] if is_contiguous else self.matrix[:, list(indices)]
        if not indices:
            return np.empty((len(self), 0))
        try:
            return convert_to_matrix([self.columns[index] for index in indices], self.layout.decimal_mark)
        except CellError as error:
            raise CellError(str(error), error.row_index, indices[error.column_index]) from None


class Source(Protocol):
    """An open table. It can be read once."""

    layout: Layout

    def read_blocks(self, number_indices: Collection[int], text_indices: Collection[int]) -> Iterator[Block]:
        """Yield all rows, with at least these columns. Only `text_indices` keep the spelling of their numbers."""


@contextmanager
def locate_cell_errors(layout: Layout, row_numbers: RowNumbers, indices: Sequence[int] = ()) -> Iterator[None]:
    """Add the line and column to a CellError. `indices`, if given, maps its column index to that of the table."""
    try:
        yield
    except CellError as error:
        index = indices[error.column_index] if indices else error.column_index
        location = f"{layout.describe_row(row_numbers[error.row_index])}, {layout.describe_column(index)}"
        raise DataError(f"{location}: {error}") from error
