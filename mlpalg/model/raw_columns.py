"""The graph inputs of a schema, grouped by the raw column that they are computed from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlpalg.cells import StringColumn, normalize_name
from mlpalg.errors import OperandError, format_list
from mlpalg.graph.arrays import Floats
from mlpalg.model.encodings import Encoding, IndicatorEncoding, NumericEncoding, OrdinalEncoding
from mlpalg.model.input_schema import InputSchema, RawColumn

_MISSING_SHARE = 0.05


class ColumnInputs(NamedTuple):
    """A raw column, with the indices of the graph inputs that read it, and their encodings."""

    name: str
    is_categorical: bool
    indices: list[int]
    encodings: list[Encoding]

    @property
    def value_indices(self) -> list[int]:
        """The graph inputs that equal the column's number."""
        pairs = zip(self.indices, self.encodings, strict=True)
        return [index for index, encoding in pairs if isinstance(encoding, NumericEncoding)]

    def encode(self, values: RawColumn) -> Floats:
        """Return rows × `indices`."""
        return InputSchema(1, encodings=tuple(replace(each, column=0) for each in self.encodings)).encode([values])

    def encode_categories(self) -> tuple[list[str], Floats]:
        """Return the categories that all encoders of the column accept, and categories × `indices`."""
        categorical = OrdinalEncoding | IndicatorEncoding
        encoders = dict.fromkeys(each.encoder for each in self.encodings if isinstance(each, categorical))
        names = dict.fromkeys(str(category) for encoder in encoders for category in encoder.categories)
        accepted = [name for name in names if all(encoder.find_code(name) is not None for encoder in encoders)]
        if not accepted:
            raise OperandError(f"the encoders of the column {self.name!r} have no category in common")
        return accepted, self.encode(StringColumn(accepted, np.arange(len(accepted))))

    def decode(self, inputs: Floats) -> float | str:
        """Return the raw value that encodes to `inputs[indices]`, for display.

        Encoding loses information. A missing number gives its fill value, categories with equal codes give the first,
        and a value that no category or number encodes to gives "?".
        """
        if self.is_categorical:
            names, codes = self.encode_categories()
            is_match = (codes == inputs[self.indices]).all(axis=1)
            return names[is_match.argmax()] if is_match.any() else "?"
        return float(inputs[self.value_indices[0]]) if self.value_indices else "?"


def group_inputs(schema: InputSchema) -> Sequence[ColumnInputs]:
    """Return an entry for each raw column. Unnamed columns are called x0, x1 and so on."""
    encodings, indices = schema.list_encodings(), defaultdict(list)
    for index, encoding in enumerate(encodings):
        indices[encoding.column].append(index)
    categorical = schema.categorical_columns.intersection(indices)
    names = schema.column_names or schema.tensor_column_names or [f"x{index}" for index in range(schema.column_count)]
    return [
        ColumnInputs(name, column in categorical, indices[column], [encodings[i] for i in indices[column]])
        for column, name in enumerate(names)
    ]


def decode_row(schema: InputSchema, inputs: Floats) -> tuple[float | str, ...]:
    """Return the raw columns of one row of graph inputs, as `ColumnInputs.decode` does."""
    if schema.is_identity:
        return tuple(inputs.tolist())
    return tuple(column.decode(inputs) for column in group_inputs(schema))


def find_column_index(columns: Sequence[ColumnInputs], key: str | int) -> int:
    """Return the index of the column of that name, in any case and spacing if that is unique, or of that index."""
    names = [column.name for column in columns]
    if key in names:
        return names.index(key)
    matches = [index for index, name in enumerate(names) if normalize_name(name) == normalize_name(str(key))]
    if isinstance(key, str) and len(matches) == 1:
        return matches[0]
    if str(key).isdecimal() and int(key) < len(names):
        return int(key)
    raise OperandError(
        f"there is no column {key!r}: the columns are {format_list(names)}, and count from 0 to {len(names) - 1}"
    )


def sample_valid_inputs(schema: InputSchema, rows: Floats, rng: np.random.Generator) -> Floats:
    """Return graph inputs near `rows` that raw rows can produce: with real categories, and some missing values."""
    if schema.is_identity:
        return rows
    rows, integer_columns = rows.copy(), set(schema.integer_columns)
    for column_index, column in enumerate(group_inputs(schema)):
        if column.is_categorical:
            rows[:, column.indices] = rng.choice(column.encode_categories()[1], len(rows))
        elif column.indices:
            values = rows[:, (column.value_indices or column.indices)[0]].astype(np.float64)
            if all(each.fill_value is not None for each in column.encodings if isinstance(each, NumericEncoding)):
                values[rng.random(len(rows)) < _MISSING_SHARE] = np.nan
            rows[:, column.indices] = column.encode(values.round() if column_index in integer_columns else values)
    return rows
