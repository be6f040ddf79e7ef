"""The raw columns that a network takes, and how they become the inputs of its graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, assert_never

import numpy as np
from numpy.typing import NDArray

from mlpalg.cells import StringColumn, parse_numbers, quote_cell
from mlpalg.errors import CellError, NetworkError
from mlpalg.graph.arrays import Floats
from mlpalg.model.encodings import (
    CategoryEncoder,
    Encoding,
    IndicatorEncoding,
    MissingIndicatorEncoding,
    NumericEncoding,
    OrdinalEncoding,
)
from mlpalg.model.names import make_unique, validate_names

RawColumn = NDArray[Any] | StringColumn  # numbers, with NaN for a missing value, or text


class TensorSpec(NamedTuple):
    """An input of the original model. Writers reproduce it, so that the original's caller can call the result.

    Attributes:
        shape: The shape of one row.
        dtype: A numpy name, or "string". None is the network's own dtype.
    """

    name: str | None
    shape: tuple[int, ...]
    dtype: str | None = None
    has_batch_axis: bool = True


@dataclass(frozen=True)
class InputSchema:
    """The raw columns of a network, and each graph input as a function of one of them.

    Attributes:
        encodings: One for each graph input. None means that graph input i is column i.
        tensors: The original model's inputs, which hold the raw columns side by side, each flattened row-major.
        is_keyed: Whether the original takes its tensors as a dict, so that their order here carries no meaning.
    """

    column_count: int
    column_names: tuple[str, ...] | None = None
    encodings: tuple[Encoding, ...] | None = None
    tensors: tuple[TensorSpec, ...] = ()
    is_keyed: bool = False

    def __post_init__(self) -> None:
        names = validate_names(self.column_names, "feature", [self.column_count], "inputs")
        object.__setattr__(self, "column_names", names)
        object.__setattr__(self, "tensors", tuple(self.tensors))
        if self.tensors and sum(math.prod(tensor.shape) for tensor in self.tensors) != self.column_count:
            shapes = [tensor.shape for tensor in self.tensors]
            raise NetworkError(f"input tensors of shapes {shapes} do not hold {self.column_count} columns")
        if self.encodings is not None:
            encodings = tuple(self.encodings)
            if not encodings or not all(0 <= encoding.column < self.column_count for encoding in encodings):
                raise NetworkError(f"the encodings must read columns among the {self.column_count} of the schema")
            is_identity = len(encodings) == self.column_count and all(
                encoding == NumericEncoding(index) for index, encoding in enumerate(encodings)
            )
            object.__setattr__(self, "encodings", None if is_identity else encodings)

    @property
    def width(self) -> int:
        """The number of graph inputs."""
        return self.column_count if self.encodings is None else len(self.encodings)

    def list_encodings(self) -> tuple[Encoding, ...]:
        """Return `encodings`, spelled out if it is None."""
        return self.encodings or tuple(map(NumericEncoding, range(self.column_count)))

    @cached_property
    def categorical_columns(self) -> frozenset[int]:
        """The columns that a reader should deliver as text: the categorical ones, and those that nothing reads."""
        if self.encodings is None:
            return frozenset()
        categorical = {each.column for each in self.encodings if isinstance(each, OrdinalEncoding | IndicatorEncoding)}
        unread = set(range(self.column_count)) - {each.column for each in self.encodings}
        return frozenset(categorical | unread)

    @cached_property
    def integer_columns(self) -> list[int]:
        """The columns of integer tensors. The original model would truncate a fraction there, so one is refused."""
        is_integer = [(tensor.dtype or "").startswith(("int", "uint", "bool")) for tensor in self.tensors]
        sizes = np.array([math.prod(tensor.shape) for tensor in self.tensors], int)
        columns = np.flatnonzero(np.repeat(is_integer, sizes)).tolist()
        return [column for column in columns if column not in self.categorical_columns]

    @cached_property
    def is_identity(self) -> bool:
        """Whether `encode` would return any finite numeric columns unchanged."""
        return self.encodings is None and not self.integer_columns

    @cached_property
    def tensor_column_names(self) -> tuple[str, ...] | None:
        """For several named tensors, the names that a table would give their columns: state_0, state_1, reward."""
        if len(self.tensors) < 2 or not all(tensor.name for tensor in self.tensors):
            return None
        sizes = {str(tensor.name): math.prod(tensor.shape) for tensor in self.tensors}
        names = [name if size == 1 else f"{name}_{index}" for name, size in sizes.items() for index in range(size)]
        return tuple(names) if len(set(names)) == self.column_count else None

    @cached_property
    def input_names(self) -> tuple[str, ...] | None:
        """A name for each graph input, such as region=west, if the columns have names."""
        if self.encodings is None or self.column_names is None:
            return self.column_names
        names = [encoding.format_name(self.column_names[encoding.column]) for encoding in self.encodings]
        return tuple(make_unique(names))

    def with_column_names(self, names: Sequence[str] | None) -> InputSchema:
        return replace(self, column_names=validate_names(names, "feature", [self.column_count], "inputs"))

    def encode(self, columns: Sequence[RawColumn]) -> Floats:
        """Return the graph's input, rows × width, in float64. An invalid cell raises CellError."""

        @cache
        def get_numbers(index: int) -> Floats:
            return _convert_to_numbers(columns[index], index, index in integer_columns)

        @cache
        def get_codes(index: int, encoder: CategoryEncoder) -> Floats:
            column = columns[index]
            return encoder.encode(_convert_to_text(column), index)

        integer_columns = set(self.integer_columns)
        row_count = len(columns[0].codes if isinstance(columns[0], StringColumn) else columns[0])
        encoded = np.empty((self.width, row_count))
        for values, encoding in zip(encoded, self.list_encodings(), strict=True):
            match encoding:
                case NumericEncoding():
                    values[:] = _fill_missing_values(get_numbers(encoding.column), encoding)
                case MissingIndicatorEncoding():
                    values[:] = np.isnan(get_numbers(encoding.column))
                case OrdinalEncoding():
                    values[:] = get_codes(encoding.column, encoding.encoder)
                case IndicatorEncoding():
                    values[:] = get_codes(encoding.column, encoding.encoder) == encoding.code
                case _:
                    assert_never(encoding)
        return encoded.T


def _convert_to_text(column: RawColumn) -> StringColumn:
    return column if isinstance(column, StringColumn) else StringColumn.from_array(column)


def _convert_to_numbers(column: RawColumn, column_index: int, is_integer: bool) -> Floats:
    """Return a column as floats, with NaN for a missing value."""
    if not isinstance(column, StringColumn) and _holds_numbers(column):
        numbers = column.astype(np.float64, copy=False)
    else:
        try:
            numbers = parse_numbers(_convert_to_text(column), ".")
        except CellError as error:
            raise CellError(str(error), error.row_index, column_index) from None
    is_invalid = np.isinf(numbers)
    if is_integer:
        is_invalid |= np.abs(np.modf(numbers)[0]) > 0
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        cell = column.values[column.codes[row_index]] if isinstance(column, StringColumn) else str(column[row_index])
        expected = "an integer, which the model's input dtype requires" if is_integer else "a finite number"
        raise CellError(f"{quote_cell(cell)} is not {expected}", row_index, column_index)
    return numbers


def _holds_numbers(column: NDArray[Any]) -> bool:
    """Return whether a cast equals parsing the cells. `to_numpy` gives objects for a data frame of mixed dtypes."""
    if column.dtype.kind != "O":
        return column.dtype.kind in "fiub"
    cell_types = set(map(type, column))
    return cell_types <= {int, float} or cell_types == {bool}


def _fill_missing_values(numbers: Floats, encoding: NumericEncoding) -> Floats:
    is_absent = np.isnan(numbers)
    if not is_absent.any():
        return numbers
    if encoding.fill_value is None:
        message = 'the value is missing, and the network has no fill value. Add one with `preprocess(fill="COL=0")`'
        raise CellError(message, int(is_absent.argmax()), encoding.column)
    return np.where(is_absent, encoding.fill_value, numbers)
