"""The meaning of one cell's text: a number, a missing value, a label or a column name."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlpalg.errors import CellError, DataError

LABEL_NAMES = ("label", "target", "class", "y")  # in order of priority
BOOLEANS = {"false": 0, "true": 1}

_FORMATTED_NUMBER = re.compile(r"[-−($€£¥]*\s?\d+(?:[,.'’\s]\d{3})*(?:[.,]\d+)?\s?[-)%$€£¥]?")
_NUMBER = re.compile(r"[+−-]?(?:\d+(?:[.,]\d+|\.)?|[.,]\d+)(?:[eE][+-]?\d+)?")
_THOUSANDS_PATTERN = re.compile(r"[+−-]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9][0-9]{0,40})(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?0*[0-9]{1,2})?")
_MISSING = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null"}


class StringColumn(NamedTuple):
    """A dictionary-encoded text column: row i is `values[codes[i]]`."""

    values: Sequence[str]
    codes: NDArray[np.integer[Any]]

    @classmethod
    def from_strings(cls, cells: Sequence[str]) -> StringColumn:
        code_by_value = {value: code for code, value in enumerate(dict.fromkeys(cells))}
        return cls(list(code_by_value), np.fromiter(map(code_by_value.__getitem__, cells), np.intp, len(cells)))

    @classmethod
    def from_array(cls, cells: NDArray[Any]) -> StringColumn:
        """Convert a vector of any dtype. A float becomes its shortest decimal, and None the empty string."""
        codes = np.arange(len(cells))
        if cells.dtype.kind != "O":
            cells, codes = np.unique(cells, return_inverse=True)
        formatted = cls.from_strings(list(map(format_cell, cells)))
        return cls(formatted.values, formatted.codes[codes])

    @classmethod
    def concatenate(cls, columns: Sequence[StringColumn]) -> StringColumn:
        if len(columns) == 1:
            return columns[0]
        merged = cls.from_strings([value for column in columns for value in column.values])
        offsets = np.cumsum([0, *(len(column.values) for column in columns)])
        codes = [merged.codes[offset:][column.codes] for column, offset in zip(columns, offsets, strict=False)]
        return cls(merged.values, np.concatenate(codes))

    def map_values(self, transform: Callable[[str], str]) -> StringColumn:
        """Apply `transform` to each distinct value, and merge the values that become equal."""
        mapped = StringColumn.from_strings(list(map(transform, self.values)))
        return StringColumn(mapped.values, mapped.codes[self.codes])

    def to_array(self) -> NDArray[np.str_]:
        return np.asarray(np.array(self.values, np.str_)[self.codes])

    def find_first_row(self, value: str) -> int:
        return int(np.argmax(self.codes == self.values.index(value)))


def format_cell(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell)


def is_number(cell: str) -> bool:
    """Return whether the cell is a number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_numeric_value(cell: str) -> bool:
    """Return whether the cell is a number or a boolean."""
    return is_number(cell) or cell.strip().lower() in BOOLEANS


def is_missing(cell: str) -> bool:
    """Return whether the cell is empty, or a marker for a missing value such as `n/a`."""
    return cell.strip().lower() in _MISSING


def has_thousands_pattern(cell: str) -> bool:
    """Return whether the cell is like 1,234 or 1.234, whose mark may be a thousands separator."""
    return _THOUSANDS_PATTERN.fullmatch(cell) is not None


def normalize_number(cell: str, decimal_mark: str) -> str:
    """Return a number in Python's syntax. The other mark is accepted where it cannot be a thousands separator.

    >>> normalize_number("−1,234", ","), normalize_number("1,5", ".")
    ('-1.234', '1.5')
    """
    if not is_number(cell):
        raise DataError(describe_invalid_number(cell))
    if decimal_mark not in cell and has_thousands_pattern(cell):
        raise DataError(
            f"{quote_cell(cell)} may have decimals or a thousands separator. Save the table without thousands "
            f"separators, and with {decimal_mark!r} as the decimal mark"
        )
    return cell.replace(",", ".").replace("−", "-")


def parse_numbers(cells: StringColumn, decimal_mark: str, has_other_numbers: bool = False) -> NDArray[np.float64]:
    """Return each row's number, or NaN for a missing value. Raise CellError at any other text.

    `true` and `false` are 1 and 0 only in a column without numbers. `has_other_numbers` says that `cells` is the
    remainder of a column whose other rows are numbers.
    """
    present = {code: cell.strip() for code, cell in enumerate(cells.values) if not is_missing(cell)}
    is_boolean = not has_other_numbers and all(cell.lower() in BOOLEANS for cell in present.values())
    numbers = np.full(len(cells.values), np.nan)
    for code, cell in present.items():
        try:
            numbers[code] = BOOLEANS[cell.lower()] if is_boolean else float(normalize_number(cell, decimal_mark))
        except DataError as error:
            raise CellError(str(error), cells.find_first_row(cells.values[code])) from None
    return np.asarray(numbers[cells.codes])


def is_formatted_number(cell: str) -> bool:
    """Return whether the cell is a number for display: with thousands separators, or a currency or percent sign."""
    return not is_number(cell) and _FORMATTED_NUMBER.fullmatch(cell.strip()) is not None


def describe_invalid_number(cell: str) -> str:
    if not cell.strip():
        return "the cell is empty"
    if is_formatted_number(cell):
        return f"{quote_cell(cell)} is not a number. Save numbers without thousands separators or other signs"
    is_nonfinite = is_missing(cell) or is_number(cell) or cell.lower().lstrip("+-") in ("inf", "infinity")
    return f"{quote_cell(cell)} is not a {'finite ' * is_nonfinite}number"


def quote_cell(cell: str) -> str:
    cell = cell.strip()
    return repr(cell if len(cell) <= 40 else cell[:37] + "...")


def normalize_label(cell: str) -> str:
    """Return the canonical form of a label. A code with leading zeros is not changed.

    >>> [normalize_label(cell) for cell in (" cat ", "1.0", "+1", "-0.0", "2.50e+00", "007")]
    ['cat', '1', '1', '0', '2.5', '007']
    """
    label = unicodedata.normalize("NFC", cell.strip().rstrip("\0"))
    if not _PLAIN_NUMBER.fullmatch(label):
        return label
    from decimal import Decimal  # not at start-up: only commands that read labels need it

    number = Decimal(label)
    return str(int(number)) if number == int(number) else f"{number:f}".rstrip("0")


def normalize_name(name: str) -> str:
    """Return a column name without its case and spacing.

    >>> normalize_name("Sepal Length ") == normalize_name("sepal_length")
    True
    """
    return re.sub(r"[\s_]+|(?<=\w)[-.](?=[^\W\d])", "", unicodedata.normalize("NFKC", name).casefold())
