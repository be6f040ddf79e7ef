"""How one graph input is computed from one raw column."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlpalg.cells import (
    BOOLEANS,
    StringColumn,
    has_thousands_pattern,
    is_missing,
    is_number,
    normalize_label,
    quote_cell,
)
from mlpalg.errors import CellError, NetworkError, format_list
from mlpalg.graph.arrays import Floats

Category = str | int | float


@dataclass(frozen=True)
class CategoryEncoder:
    """A map from the categories of a column to numeric codes.

    A cell matches a category as written or, failing that, after `_normalize_category`, so that 1.0 matches 1. A
    numeric or boolean category also matches by value, as pandas reads 007 as 7 and TRUE as True.

    Attributes:
        categories: The known values, with the types that the original encoder had.
        codes: The code of each category. Categories may share one. By default it is the category's index.
        unknown_code: The code of any other value. None makes such a value an error.
        missing_code: The code of a missing value. None treats it as an unknown value.
    """

    categories: tuple[Category, ...]
    codes: tuple[float, ...] = ()
    unknown_code: float | None = None
    missing_code: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "categories", tuple(self.categories))
        object.__setattr__(self, "codes", tuple(map(float, self.codes or range(len(self.categories)))))
        if not all(isinstance(category, Category) for category in self.categories):
            raise NetworkError(f"categories must be strings or numbers: {format_list(self.categories)}")
        if len(set(self.categories)) < len(self.categories) or len(self.codes) != len(self.categories):
            raise NetworkError(f"categories must be distinct, with one code each: {format_list(self.categories)}")
        if not all(map(math.isfinite, (*self.codes, self.unknown_code or 0, self.missing_code or 0))):
            raise NetworkError("the codes of categories must be finite")

    def __hash__(self) -> int:
        return hash(self.categories[:4])  # every indicator of a column hashes the encoder, so this must be O(1)

    @cached_property
    def _code_by_text(self) -> dict[str, float]:
        exact = dict(zip(map(str, self.categories), self.codes, strict=True))
        return {_normalize_category(text): code for text, code in exact.items()} | exact

    @cached_property
    def _code_by_value(self) -> dict[Category, float]:
        return dict(zip(self.categories, self.codes, strict=True))

    def find_code(self, cell: str) -> float | None:
        """Return the code of a cell, or None if the encoder refuses it."""
        for text in cell, _normalize_category(cell):
            if text in self._code_by_text:
                return self._code_by_text[text]
        value = float(cell) if cell.strip().isdecimal() else BOOLEANS.get(cell.strip().lower())
        if value is not None and value in self._code_by_value:
            return self._code_by_value[value]
        return self.missing_code if self.missing_code is not None and is_missing(cell) else self.unknown_code

    def encode(self, column: StringColumn, column_index: int = 0) -> Floats:
        """Return the code of each row. The first row that is refused raises CellError."""
        codes: Floats = np.array([self.find_code(cell) for cell in column.values], float)[column.codes]
        if np.isnan(codes).any():
            row_index = int(np.isnan(codes).argmax())
            cell = column.values[column.codes[row_index]]
            problem = "the value is missing" if is_missing(cell) else f"the category {quote_cell(cell)} is unknown"
            raise CellError(f"{problem}; the categories are {format_list(self.categories)}", row_index, column_index)
        return codes


def _normalize_category(text: str) -> str:
    """Remove what depends on the program that wrote the table: the case of a boolean, and the decimal mark."""
    label = normalize_label(text.replace(",", ".") if is_number(text) and not has_thousands_pattern(text) else text)
    return label.lower() if label.lower() in BOOLEANS else label


@dataclass(frozen=True)
class NumericEncoding:
    """The column's number. A missing value becomes `fill_value`, or is an error if that is None."""

    column: int
    fill_value: float | None = None

    def __post_init__(self) -> None:
        if not math.isfinite(self.fill_value or 0):
            raise NetworkError(f"fill_value of column {self.column} must be finite, not {self.fill_value}")

    def format_name(self, column_name: str) -> str:
        return column_name


@dataclass(frozen=True)
class MissingIndicatorEncoding:
    """1 where the numeric column's value is missing, else 0."""

    column: int

    def format_name(self, column_name: str) -> str:
        return f"{column_name} is missing"


@dataclass(frozen=True)
class OrdinalEncoding:
    """The code of the column's category."""

    column: int
    encoder: CategoryEncoder

    def format_name(self, column_name: str) -> str:
        return column_name


@dataclass(frozen=True)
class IndicatorEncoding:
    """1 where the code of the column's category equals `code`, else 0: one column of a one-hot encoding."""

    column: int
    encoder: CategoryEncoder
    code: float

    def format_name(self, column_name: str) -> str:
        codes = self.encoder.codes
        return f"{column_name}={self.encoder.categories[codes.index(self.code)] if self.code in codes else '(other)'}"


Encoding = NumericEncoding | MissingIndicatorEncoding | OrdinalEncoding | IndicatorEncoding
