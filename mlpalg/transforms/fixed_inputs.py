"""Removing inputs from a network by giving them constant values."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from mlpalg.cells import StringColumn
from mlpalg.errors import CellError, DataError, OperandError, format_list, prefix_errors
from mlpalg.graph.arrays import Floats
from mlpalg.model.input_schema import InputSchema, TensorSpec
from mlpalg.model.network import Network
from mlpalg.model.raw_columns import find_column_index, group_inputs
from mlpalg.transforms import formula
from mlpalg.transforms.constant_folding import fold_constant_inputs
from mlpalg.transforms.operands import check_operands


def fix_inputs(network: Network, values: Mapping[Any, object] | None = None, /, **named: object) -> Network:
    """Return the network without some raw columns, with their values folded into its weights.

    Each key is a column's name or index, and each value a raw value: a number, a category, or None for a missing value.
    """
    check_operands([network], "fix the inputs of")
    assignments, schema = {**(values or {}), **named}, network.schema
    with prefix_errors(f"cannot fix the inputs of {network.title}"):
        columns = group_inputs(schema)
        cells = {
            find_column_index(columns, key): "" if value is None else str(value) for key, value in assignments.items()
        }
        if len(cells) < len(assignments):
            raise OperandError(f"{format_list(list(assignments))} name one column twice")
        input_values = _encode_cells(schema, cells) if cells else np.zeros(0)
        if not np.isnan(input_values).any():
            raise OperandError(f"fix at least one of its {schema.column_count} columns, and leave at least one")
    arguments = [f"{key}={value}" for key, value in assignments.items()]
    return Network(
        fold_constant_inputs(network.output, input_values),
        _select_columns(schema, [index for index in range(schema.column_count) if index not in cells]),
        network.output_spec,
        expression=formula.format_call("fix_inputs", [network], *arguments),
    )


def _encode_cells(schema: InputSchema, cells: dict[int, str]) -> Floats:
    """Return the value of each graph input that reads one of the columns of `cells`, and NaN for the others."""
    columns = sorted(cells)
    is_fixed = np.array([encoding.column in cells for encoding in schema.list_encodings()])
    input_values = np.full(schema.width, math.nan)
    try:
        if is_fixed.any():
            raw_row = [StringColumn.from_strings([cells[column]]) for column in columns]
            input_values[is_fixed] = _select_columns(schema, columns).encode(raw_row)[0]
    except CellError as error:
        column = columns[error.column_index]
        name = schema.column_names[column] if schema.column_names else column
        raise DataError(f"column {name!r}: {error}") from error
    return input_values


def _select_columns(schema: InputSchema, columns: list[int]) -> InputSchema:
    new_index = {column: index for index, column in enumerate(columns)}
    encodings = [
        replace(each, column=new_index[each.column]) for each in schema.list_encodings() if each.column in new_index
    ]
    names = schema.column_names and tuple(schema.column_names[column] for column in columns)
    return InputSchema(len(columns), names, tuple(encodings), _select_tensors(schema, columns), schema.is_keyed)


def _select_tensors(schema: InputSchema, columns: list[int]) -> tuple[TensorSpec, ...]:
    """Drop the tensors that have no column left, and flatten those that have lost some."""
    sizes = [math.prod(tensor.shape) for tensor in schema.tensors]
    counts = np.diff(np.searchsorted(columns, list(accumulate(sizes, initial=0)))).tolist()
    return tuple(
        tensor if count == size else tensor._replace(shape=(count,))
        for tensor, size, count in zip(schema.tensors, sizes, counts, strict=True)
        if count
    )
