"""The columns of a table: their names, their first rows, and how messages refer to them."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mlpalg.cells import is_missing, is_numeric_value, normalize_name
from mlpalg.errors import DataError, format_list

MAX_COLUMN_COUNT = 1_000_000
MAX_ROW_BYTES = 1 << 25
_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True, eq=False)
class Layout:
    """What is known about a table before its rows are read.

    Attributes:
        names: The column names; empty if there is no header.
        sample: The first rows, as text.
        has_lines: Whether row numbers are line numbers of a file, header included.
        label_count: The column count of a separate label array. Its columns have indices from `column_count` on.
        label_array: The name of that array.
    """

    column_count: int
    names: Sequence[str]
    sample: Sequence[Sequence[str]]
    has_lines: bool = False
    decimal_mark: str = "."
    notes: Sequence[str] = ()
    label_count: int = 0
    label_array: str | None = None

    def get_name(self, index: int) -> str:
        return self.names[index] if index < len(self.names) else ""

    def get_sample(self, index: int) -> list[str]:
        return [row[index] for row in self.sample]

    def is_text_column(self, index: int) -> bool:
        """Return whether the column's sample has values, and none of them is numeric."""
        has_number = any(is_numeric_value(row[index]) for row in self.sample)
        return not has_number and not all(map(is_missing, self.get_sample(index)))

    def list_data_columns(self) -> list[int]:
        """Return all columns except row indices saved by pandas or R, and columns with neither a name nor a value."""
        if not self.names:
            return list(range(self.column_count))
        first_named = next((index for index, name in enumerate(self.names) if name), 0)
        return [
            index
            for index, name in enumerate(self.names)
            if index >= first_named and not _PANDAS_INDEX.fullmatch(name) and (name or any(self.get_sample(index)))
        ]

    @functools.cached_property
    def _indices_by_normalized_name(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.names):
            exported_name = re.sub(r"[^\w+]", "_", name)  # as skl2onnx writes it
            for key in {normalize_name(name), normalize_name(exported_name)}:
                indices[key].append(index)
        return indices

    @functools.cached_property
    def _index_by_unique_name(self) -> dict[str, int | None]:
        indices: dict[str, int | None] = {}
        for index, name in enumerate(self.names):
            indices[name] = None if name in indices else index
        return indices

    def find_column(self, name: str) -> int | None:
        """Return the index of the column with this name. Case and spacing matter only to tell two columns apart."""
        if (index := self._index_by_unique_name.get(name)) is not None:
            return index
        matches = self._indices_by_normalized_name.get(normalize_name(name), [])
        if len(matches) > 1:
            raise DataError(f"{len(matches)} columns are named {name!r}, at indices {format_list(matches)}")
        return matches[0] if matches else None

    def resolve_column(self, reference: str) -> int:
        """Return the index of the column that a user gave by name or by index."""
        if (index := self.find_column(reference)) is not None:
            return index
        if re.fullmatch(r"-?[0-9]{1,9}", reference) and -self.column_count <= int(reference) < self.column_count:
            return int(reference) % self.column_count
        if self.names:
            raise DataError(f"there is no column {reference!r}; the columns are: {format_list(self.names)}")
        raise DataError(f"there is no column {reference!r}; with no header, give 0 to {self.column_count - 1}")

    def describe_column(self, index: int) -> str:
        if index >= self.column_count:
            return "the labels"
        return f"column {name!r}" if (name := self.get_name(index)) else f"column {index + 1} (index {index})"

    def describe_row(self, row_number: int) -> str:
        return f"line {row_number}" if self.has_lines else f"row {row_number} (index {row_number - 1})"

    def format_columns(self, indices: Sequence[int]) -> str:
        return format_list([self.get_name(index) or index for index in indices])


def get_sample_size(column_count: int) -> int:
    """Return the number of rows in `Layout.sample`."""
    return min(100, max(12, 4000 // max(column_count, 1)))


def check_column_count(column_count: int) -> None:
    if not 0 < column_count <= MAX_COLUMN_COUNT:
        raise DataError(f"the table has {column_count:,} columns; it must have from 1 to {MAX_COLUMN_COUNT:,}")
