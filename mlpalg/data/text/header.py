"""Detection of the header, and of any title above it, in the first rows of a text file or worksheet.

A record is skipped only if it lies above the header, or is a comment or a lone text cell. Any other doubtful record
is read as a row, so that it causes an error and is never lost.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from mlpalg.cells import LABEL_NAMES, is_missing, is_number, is_numeric_value, normalize_name
from mlpalg.data.layout import Layout, check_column_count, get_sample_size
from mlpalg.errors import DataError

HEAD_LINE_COUNT = 130  # the sample and a title
_BODY_ROW_COUNT = 5
_MAX_TYPED_LENGTH = 12
_UNAMBIGUOUS_RANGE_LENGTH = 6  # no data row counts 0, 1, 2, ... for this long


class Record(NamedTuple):
    """A non-empty row, which spans several lines if a quoted cell has a line break."""

    first_line: int
    last_line: int
    cells: list[str]
    is_comment: bool = False

    @property
    def width(self) -> int:
        """The number of cells, without empty ones at the end."""
        count = len(self.cells)
        while not self.cells[count - 1]:
            count -= 1
        return count


def detect_layout(records: Sequence[Record], header: bool | None, known_names: Collection[str]) -> tuple[Layout, int]:
    """Return the layout, and the number of lines above the first row. `known_names` are expected in the header."""
    if not records:
        raise DataError("the table is empty")
    detector = _HeaderDetector(records, known_names)
    header_index = None if header is False else detector.find_text_header()
    top_index = detector.find_first_row() if header_index is None else header_index
    top = records[top_index]
    if header is None:
        header = header_index is not None or detector.is_numeric_header(top, records[top_index + 1 :])
    rows = records[top_index + header :]
    names = detector.get_names(top, rows) if header else []
    check_column_count(width := len(names) or detector.width)
    notes = [f"skipped the text above line {top.first_line}"] if top_index else []
    if header and header_index is None:
        notes.append(f"took line {top.first_line} as the header; if it is a row, give `header=False`")
    sample = [(row.cells + [""] * width)[:width] for row in rows[: get_sample_size(width)]]
    return Layout(width, names, sample, has_lines=True, notes=notes), top.last_line if header else top.first_line - 1


class _HeaderDetector:
    """Compares the first records with records from the middle of the head, which are data rows."""

    def __init__(self, records: Sequence[Record], known_names: Collection[str]) -> None:
        self.records, self.known_names = records, (*known_names, *LABEL_NAMES)
        rows = [record for record in records if not record.is_comment] or records
        rows = rows[len(rows) // 2 :]
        cell_count = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
        rows = [row for row in rows if len(row.cells) == cell_count]
        self.width = max(row.width for row in rows)
        columns = zip(*(row.cells for row in rows[:_BODY_ROW_COUNT]), strict=True)
        self.numeric_indices = [
            index for index, cells in enumerate(columns) if 2 * sum(map(is_numeric_value, cells)) >= len(cells)
        ]

    def _get_numeric_cells(self, record: Record) -> list[str]:
        return [record.cells[index] for index in self.numeric_indices if index < len(record.cells)]

    def _is_data_row(self, record: Record) -> bool:
        cells = self._get_numeric_cells(record)
        value_count = sum(is_numeric_value(cell) or (bool(cell) and is_missing(cell)) for cell in cells)
        has_values = 2 * value_count > len(self.numeric_indices) or 0 < value_count == record.width
        return has_values and not record.is_comment

    def _count_known_names(self, cells: Sequence[str]) -> int:
        known_names = set(map(normalize_name, self.known_names))
        return sum(normalize_name(cell) in known_names and not is_number(cell) for cell in cells)

    def find_first_row(self) -> int:
        for index, record in enumerate(self.records):
            is_title = record.width == 1 < self.width and not is_numeric_value(record.cells[0])
            if not record.is_comment and not is_title:
                return index
        return 0

    def find_text_header(self) -> int | None:
        """Return the best record that has text above the numbers. A tie goes to the first, not to a row of units."""
        preamble = takewhile(lambda record: not self._is_data_row(record), self.records)
        candidates = [record for record in preamble if self._can_be_header(record)]
        if not candidates:
            return None
        best = candidates[0]
        if not self.numeric_indices:  # in a table of text alone, a row's values recur in their columns
            later_cells = {cell for record in candidates[1:] for cell in enumerate(record.cells)}
            if later_cells.intersection(enumerate(best.cells[: best.width])) and not self._count_known_names(
                best.cells
            ):
                return None
        elif len(candidates) > 1:
            best = max(candidates, key=self._rank_header)
        return self.records.index(best)

    def _can_be_header(self, record: Record) -> bool:
        if record.is_comment:
            return record.width == self.width and not any(map(is_number, record.cells))
        if any(map(is_numeric_value, self._get_numeric_cells(record))) and not self._count_known_names(record.cells):
            return False
        name_count = sum(map(bool, record.cells))
        return 2 * name_count > self.width or (name_count == self.width - 1 and not record.cells[0])

    def _rank_header(self, record: Record) -> tuple[int, bool, int, bool]:
        name_count = min(len(set(record.cells) - {""}), self.width)
        precedes_record = any(other.first_line == record.last_line + 1 for other in self.records)
        return self._count_known_names(record.cells), not record.is_comment, name_count, precedes_record

    def is_numeric_header(self, record: Record, rows: Sequence[Record]) -> bool:
        """Return whether a record with numbers is a header: pandas' 0,1,2,..., or 400,410,label."""
        cells = record.cells[: record.width]
        columns = list(zip(*(row.cells for row in rows if len(row.cells) >= len(cells)), strict=False))
        if not columns:
            return False
        pairs = list(zip(cells, columns, strict=False))
        words = [cell for cell, column in pairs if not is_numeric_value(cell) and cell not in column]
        if self._count_known_names(words):
            return True
        numbers = [cell for cell in cells if is_number(cell)]
        length = _count_range_prefix(numbers)
        ambiguity = DataError(
            f"line {record.first_line} may be a header or a row. Give `header=True` or `header=False`"
        )
        outliers = [column for cell, column in pairs if _is_outlier(cell, column)]
        # Features and labels that pandas joined side by side each count from 0.
        if not length or length + _count_range_prefix(numbers[length:]) < len(numbers):
            # Years or wavelengths: increasing integers, each above a column of fractions.
            if len(outliers) >= len(numbers) > 2 and len(rows) >= 10 and _are_increasing_integers(numbers):
                raise ambiguity
            return False
        # People type a first row such as 0 or 0,1 too, but not numbers with all the digits of a float.
        has_all_digits = any(len(cell) > _MAX_TYPED_LENGTH for column in outliers for cell in column)
        if len(cells) == 1:
            return has_all_digits
        is_certain = len(cells) > 2 or has_all_digits or bool(words) or (len(outliers) == 2 and len(rows) >= 10)
        if (
            ("" in words and not cells[0])
            or length >= _UNAMBIGUOUS_RANGE_LENGTH
            or (length > 1 and outliers and is_certain)
        ):
            return True
        if length > 2 or (length == 2 and outliers):
            raise ambiguity
        return False

    def get_names(self, header: Record, rows: Sequence[Record]) -> list[str]:
        names = header.cells[: max(header.width, self.width)]
        if len(names) == self.width - 1:  # R writes no name above its row names
            is_counter = all(row.cells[0] == str(number) for number, row in enumerate(rows, 1))
            if is_counter or 0 not in self.numeric_indices:
                return ["", *names]
        return names


def _count_range_prefix(numbers: Sequence[str]) -> int:
    """Return how many leading cells are 0, 1, 2, ..."""
    return next((index for index, cell in enumerate(numbers) if cell != str(index)), len(numbers))


def _are_increasing_integers(numbers: Sequence[str]) -> bool:
    return all(map(str.isdecimal, numbers)) and all(float(left) < float(right) for left, right in pairwise(numbers))


def _is_outlier(cell: str, column: Sequence[str]) -> bool:
    """Return whether the program that wrote `column` would not have written `cell` in it."""
    if cell in column:
        return False
    is_float_column = all(is_number(value) and not value.lstrip("-").isdecimal() for value in column)
    is_categorical = 10 * len(set(column)) <= len(column)
    is_word_above_numbers = not is_numeric_value(cell) and not is_missing(cell) and all(map(is_number, column))
    return is_categorical or is_word_above_numbers or (is_float_column and cell.isdecimal())
