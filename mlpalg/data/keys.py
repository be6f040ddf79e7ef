"""Key columns: identifiers, which are no features, and the totals row that a key of another kind reveals."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mlpalg.cells import StringColumn, is_missing, quote_cell
from mlpalg.data.layout import Layout
from mlpalg.errors import DataError

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|idx|index|key|row|no|nr|num|number|uuid)\.?|id[\W_].*)|.*[a-z](Id|ID|No|Nr|Number)"
)
_MIN_ROW_COUNT = 20  # in fewer rows, distinct values are no evidence
_MIN_EXPECTED_COLLISIONS = 9  # measurements would be all distinct with probability exp(-9)


def has_identifier_name(name: str) -> bool:
    return _IDENTIFIER_NAME.fullmatch(name) is not None


def is_identifier(column: NDArray[np.float64] | StringColumn, *, is_named: bool) -> bool:
    """Return whether the column identifies rows instead of describing them.

    Text does if most values are distinct. Integers do if none repeats although, by the birthday bound, measurements
    in the same range would. Neither test depends on a language. If the column `is_named` like an identifier, it is
    enough that nine values in ten are distinct.
    """
    if isinstance(column, StringColumn):
        is_present = np.array([not is_missing(value) for value in column.values])
        row_count, distinct_count = int(is_present[column.codes].sum()), int(is_present.sum())
        if row_count >= _MIN_ROW_COUNT and 2 * distinct_count > row_count:
            return True
        return is_named and distinct_count >= 0.9 * row_count
    head = column[:_MIN_ROW_COUNT]
    if (head != np.rint(head)).any() or (not is_named and len(set(head.tolist())) < len(head)):
        return False  # most columns of a wide table end here
    if (column != np.rint(column)).any():
        return False
    row_count, distinct_count = len(column), len(np.unique(column))
    if is_named:
        return distinct_count >= 0.9 * row_count
    expected_collisions = row_count**2 / (2 * (np.ptp(column) + 1))
    return distinct_count == row_count and bool(expected_collisions > _MIN_EXPECTED_COLLISIONS)


def is_identifier_sample(layout: Layout, index: int, *, is_named: bool = False) -> bool:
    """Apply `is_identifier` to the sample of a column."""
    cells, is_named = layout.get_sample(index), is_named or has_identifier_name(layout.get_name(index))
    if layout.is_text_column(index):
        return is_identifier(StringColumn.from_strings(cells), is_named=is_named)
    if all(re.fullmatch(r"[0-9]{1,18}(\.0)?", cell) for cell in cells):
        return is_identifier(np.array(cells, np.float64), is_named=is_named)
    return False


def check_row_key(key: str, other_keys: Sequence[str], line: int) -> None:
    """Refuse a totals row. In any language, its key is a word where the other keys are distinct numbers or dates."""
    if len(other_keys) < 2 or len(set(other_keys)) < len(other_keys) or is_missing(key):
        return
    lacks_digit = all(map(has_digit, other_keys)) and not has_digit(key)
    adds_word = has_word(key) and not any(map(has_word, other_keys))
    if lacks_digit or adds_word or re.fullmatch(r"(?i)(grand )?totals?:?", key):
        raise DataError(
            f"line {line} is a row of totals: its key {quote_cell(key)} is unlike the others, "
            f"such as {quote_cell(other_keys[0])}. Remove the line"
        )


def has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def has_word(cell: str) -> bool:
    return re.search(r"\b[^\W\d_]{2,}\b", cell) is not None
