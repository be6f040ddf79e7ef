"""Label columns. The caller decides whether they are classes or measurements."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlpalg.cells import LABEL_NAMES, StringColumn, is_missing, normalize_label, normalize_name, quote_cell
from mlpalg.data.keys import is_identifier_sample
from mlpalg.data.layout import Layout
from mlpalg.data.opening import open_source, translate_read_errors
from mlpalg.data.options import TableOptions, get_table_title
from mlpalg.data.selection import find_given_labels
from mlpalg.data.source import Block, locate_cell_errors
from mlpalg.errors import DataError, prefix_errors
from mlpalg.files import PathLike


class LabelColumns(NamedTuple):
    """The label columns of consecutive rows, converted on request. Every error names the file, line and column."""

    title: str
    blocks: Sequence[Block]
    indices: Sequence[int]

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each column, or the empty string if it has none."""
        return tuple(map(self.blocks[0].layout.get_name, self.indices))

    def make_error(self, row_index: int, message: str, column: int = 0) -> DataError:
        layout = self.blocks[0].layout
        row = layout.describe_row(np.concatenate([block.row_numbers for block in self.blocks])[row_index])
        return DataError(f"{self.title}: {row}, {layout.describe_column(self.indices[column])}: {message}")

    def is_numeric(self) -> bool:
        """Return whether every label is a number, a boolean or missing."""
        try:
            for block in self.blocks:
                block.get_numbers(self.indices, allow_missing=True)
        except DataError:
            return False
        return True

    def to_numbers(self) -> NDArray[np.float64]:
        """Return rows × columns of finite numbers."""
        matrices = []
        for block in self.blocks:
            with prefix_errors(self.title), locate_cell_errors(block.layout, block.row_numbers):
                matrices.append(block.get_numbers(self.indices))
        return np.concatenate(matrices, dtype=np.float64)

    def to_strings(self, classes: Collection[str] = ()) -> list[StringColumn]:
        """Return each column as text. A missing-value marker is an error unless it is one of `classes`."""
        columns = []
        for position, index in enumerate(self.indices):
            column = StringColumn.concatenate([block.get_categories(index) for block in self.blocks])
            if missing := [value for value in column.values if is_missing(value) and value not in classes]:
                row, value = min((column.find_first_row(value), value) for value in missing)
                message = f"the label is missing ({quote_cell(value)})" if value else "the label is empty"
                raise self.make_error(row, message, position)
            columns.append(column)
        return columns

    def to_classes(self, classes: Collection[str] = ()) -> StringColumn:
        """Return one class for each row: the normalized label, or the index of the 1 if there are several columns."""
        if len(self.indices) == 1:
            return self.to_strings(classes)[0].map_values(normalize_label)
        rows = self.to_numbers()
        is_one = rows == 1
        is_valid = (is_one.sum(axis=1) == 1) & (is_one | (rows == 0)).all(axis=1)
        if not is_valid.all():
            raise self.make_error(int(is_valid.argmin()), "one-hot labels must have one 1 in each row, and otherwise 0")
        return StringColumn.from_array(is_one.argmax(axis=1))


class LabelFile:
    """The labels of a second table, in batches of the first table's sizes."""

    def __init__(self, stack: ExitStack, path: PathLike, options: TableOptions, table_layout: Layout) -> None:
        """Select `options.label`, a column named like a label, or else every column that is not an identifier."""
        self.title = get_table_title(path)
        with translate_read_errors(self.title):
            source = open_source(stack, path, options)
            self.layout = layout = source.layout
            columns = layout.list_data_columns()
            named = [index for index in columns if normalize_name(layout.get_name(index)) in LABEL_NAMES]
            given = find_given_labels(layout, options.label) or named[:1]
            keys = [index for index in columns if len(columns) > 1 and _is_key(layout, index, table_layout)]
            self.indices = given or [index for index in columns if index not in keys] or columns
        self._blocks = source.read_blocks((), self.indices)
        self._remainder: Block | None = None
        self._row_count = 0

    def _read_block(self) -> Block | None:
        with translate_read_errors(self.title):
            return self._remainder or next(self._blocks, None)

    def read_labels(self, row_count: int) -> LabelColumns:
        blocks, end = [], self._row_count + row_count
        while (needed_count := end - self._row_count) > 0:
            if (block := self._read_block()) is None:
                raise DataError(f"{self.title}: the labels end after {self._row_count:,} rows, before the table does")
            blocks.append(block.slice_rows(0, needed_count))
            self._remainder = block.slice_rows(needed_count, len(block))
            self._row_count += len(blocks[-1])
        return LabelColumns(self.title, blocks, self.indices)

    def check_exhausted(self) -> None:
        if self._read_block() is not None:
            raise DataError(
                f"{self.title}: there are more labels than the table's {self._row_count:,} rows. "
                "If its first line is a header, give `header=True`"
            )


def _is_key(layout: Layout, key: int, table_layout: Layout) -> bool:
    """Return whether a label file's column identifies rows. If the table has it too, their first values must agree."""
    table_key = table_layout.find_column(layout.get_name(key)) if layout.get_name(key) else None
    if table_key is None or layout.get_name(key).isdecimal():
        return is_identifier_sample(layout, key)
    for ours, theirs in zip(layout.get_sample(key), table_layout.get_sample(table_key), strict=False):
        if normalize_label(ours) != normalize_label(theirs):
            raise DataError(
                f"{layout.describe_column(key)} has {quote_cell(ours)} where the table has {quote_cell(theirs)}. "
                "The labels must be in the table's row order"
            )
    return True
