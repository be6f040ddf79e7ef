"""Label columns, as their distinct values and the index of each row among them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlpalg.cells import StringColumn, is_missing, is_number, normalize_label
from mlpalg.data.labels import LabelColumns
from mlpalg.errors import DataError, format_list
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.model.input_schema import RawColumn
from mlpalg.model.labels import parse_booleans

MAX_CLASS_COUNT = 2000
SMALL_CLASS_COUNT = 20  # so few distinct numbers are classes if they repeat


class LabelColumn(NamedTuple):
    """One column of labels: row i has the label `values[codes[i]]`.

    Attributes:
        values: The distinct labels in ascending order: numbers, or else normalized text with any numbers first.
    """

    name: str | None
    values: Floats | list[str]
    codes: Integers

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.values, np.ndarray)

    @property
    def title(self) -> str:
        return "the label column" if self.name is None else f"label column {self.name!r}"

    def format_labels(self) -> list[str]:
        """Return `values` as text."""
        return [normalize_label(str(value)) for value in self.values]

    def to_numbers(self) -> Floats:
        if not isinstance(self.values, np.ndarray):
            text = [label for label in self.values if not is_number(label)]
            raise DataError(f"regression needs numbers, but {self.title} contains {format_list(text, 4)}")
        return self.values[self.codes].astype(np.float64)

    def to_booleans(self) -> Integers | None:
        """Return each row's label as 0 or 1, or None if some label is not Boolean."""
        booleans = parse_booleans(self.format_labels()) if len(self.values) <= SMALL_CLASS_COUNT else None
        return None if booleans is None else np.array(booleans)[self.codes]


def index_labels(name: str | None, column: RawColumn) -> LabelColumn:
    """Return the distinct labels of a column and each row's index among them. A missing label is an error."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "fiu" and np.isfinite(column).all():
        return LabelColumn(name, *np.unique(column, return_inverse=True))
    text = column if isinstance(column, StringColumn) else StringColumn.from_array(column)
    used, codes = np.unique(text.codes, return_inverse=True)
    labels = [normalize_label(text.values[index]) for index in used]
    numeric = [label for label in labels if not is_missing(label)]
    is_numeric = all(map(_is_plain_number, numeric))
    # Among text labels, NA may be a class, such as North America.
    is_absent = np.array([is_missing(label) if is_numeric else label in ("", "nan", "<NA>") for label in labels])
    if is_absent.any():
        raise DataError(f"the label of the row at index {is_absent[codes].argmax()} is missing")
    if is_numeric:
        return index_labels(name, np.array(labels, float)[codes])
    values = sorted(set(labels), key=lambda label: (float(label) if _is_plain_number(label) else np.inf, label))
    index_of = {label: index for index, label in enumerate(values)}
    return LabelColumn(name, values, np.array([index_of[label] for label in labels])[codes])


def index_columns(labels: LabelColumns, classes: Sequence[str]) -> list[LabelColumn]:
    """Classes keep their spelling, such as True or 007. Spelling every measurement would be slow."""
    numbers = labels.to_numbers() if labels.is_numeric() and not classes else np.empty(0)
    columns = numbers.T if len(np.unique(numbers)) > MAX_CLASS_COUNT else labels.to_strings(classes)
    return [index_labels(name or None, column) for name, column in zip(labels.names, columns, strict=True)]


def _is_plain_number(label: str) -> bool:
    """Return whether a normalized label survives conversion to float. A code such as 007 does not."""
    digits = label.removeprefix("-")
    if digits.isdecimal():
        return digits.isascii() and digits == str(int(digits[:15]))
    return is_number(label) and label.isascii() and "," not in label
