"""Type inference for the columns of a table that no network describes."""

from collections.abc import Sequence

import numpy as np

from mlpalg.cells import StringColumn, is_formatted_number, is_missing, is_number, normalize_label
from mlpalg.data.source import Block, locate_cell_errors
from mlpalg.data.values import convert_to_numbers, is_stored_as_numbers
from mlpalg.errors import CellError

_MIN_WORD_SHARE = 0.1
# 1,234.50, $12, 15% and (0.5) are measurements. As categories they would be lost in silence, so they are errors.


def infer_text_column(blocks: Sequence[Block], index: int) -> StringColumn | None:
    """Return a column as text if it holds categories. Otherwise replace it by its numbers in `blocks`, and return None.

    Words among numbers are categories, like 3+ after 0, 1 and 2, if they fill more than one cell and are a tenth of
    the distinct values. Fewer words are errors in a numeric column.
    """
    if all(is_stored_as_numbers(block.columns[index]) for block in blocks):
        return None
    vectors = []
    for block in blocks:
        with locate_cell_errors(block.layout, block.row_numbers, [index]):
            try:
                vectors.append(convert_to_numbers(block.columns[index], block.layout.decimal_mark))
            except CellError as error:
                if _holds_categories(column := read_text_column(blocks, index)):
                    return column
                error.args = (f"{error}. Correct the cell, or leave the column out with `ignore=`",)
                raise
    for block, vector in zip(blocks, vectors, strict=True):
        block.columns[index] = vector
    return None


def read_text_column(blocks: Sequence[Block], index: int) -> StringColumn:
    """Join a column's blocks as text. Those that were parsed as numbers give 1, not 1.0."""
    parts = []
    for block in blocks:
        part = block.get_categories(index)
        parts.append(part.map_values(normalize_label) if is_stored_as_numbers(block.columns[index]) else part)
    return StringColumn.concatenate(parts)


def _holds_categories(column: StringColumn) -> bool:
    is_numeric = np.array([is_number(value) or is_formatted_number(value) for value in column.values])
    is_word = ~is_numeric & ~np.array(list(map(is_missing, column.values)))
    if not is_numeric.any():
        return True
    return bool(is_word[column.codes].sum() > 1 and is_word.sum() >= _MIN_WORD_SHARE * (is_word | is_numeric).sum())
