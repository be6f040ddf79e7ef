"""One column of a table as exact decimals."""

from collections.abc import Sequence
from contextlib import ExitStack
from decimal import Decimal

import numpy as np

from mlpalg.cells import StringColumn, is_number, normalize_number, quote_cell
from mlpalg.data.keys import check_row_key, has_digit, has_word
from mlpalg.data.layout import Layout
from mlpalg.data.opening import open_source, translate_read_errors
from mlpalg.data.options import TableInput, TableOptions, get_table_title
from mlpalg.data.source import Block, locate_cell_errors
from mlpalg.errors import CellError, DataError, format_list

_MAX_EXPONENT = 400  # past float64, and a bound on the digits that exact arithmetic must carry
_MIN_SUMMAND_COUNT = 5  # fewer targets equal a sum by chance, as 1, 2, 3 do


def read_decimals(
    path: TableInput, column: str | None = None, encoding: str = "utf-8", header: bool | None = None
) -> list[Decimal]:
    """Read one column exactly as it is written. A binary float counts as its shortest decimal.

    Without `column`, the table must have just one column of numbers, or be a single row of them.
    """
    with ExitStack() as stack, translate_read_errors(get_table_title(path)):
        source = open_source(stack, path, TableOptions(column, encoding=encoding, header=header))
        indices = _select_columns(source.layout, column)
        has_key = source.layout.has_lines and 0 not in indices
        blocks = list(source.read_blocks((), indices))
        numbers = [number for block in blocks for index in indices for number in _parse_decimals(block, index)]
        if has_key and len(indices) == 1:
            _check_totals_rows(blocks, numbers)
        return numbers


def _select_columns(layout: Layout, column: str | None) -> list[int]:
    if layout.label_count == 1 and column in (None, layout.label_array):
        return [layout.column_count]
    if column is not None:
        return [layout.resolve_column(column)]
    columns = layout.list_data_columns()
    if len(columns) == 1 or (len(layout.sample) == 1 and not layout.names):
        return columns
    numeric = [index for index in columns if any(map(is_number, layout.get_sample(index)))]
    if len(numeric) != 1:
        names = format_list([layout.get_name(index) or index for index in numeric]) or "none"
        raise DataError(f"choose a column of numbers with `column=`; there are: {names}")
    return numeric


def _check_totals_rows(blocks: Sequence[Block], numbers: Sequence[Decimal]) -> None:
    """Refuse a last row, or a few rows anywhere, whose key is unlike the others. Among words, the sum shows it."""
    keys = StringColumn.concatenate([block.get_strings(0) for block in blocks]).to_array().tolist()
    lines = np.concatenate([block.row_numbers for block in blocks])
    check_row_key(keys[-1], keys[:-1], lines[-1])
    word_rows = [row for row, key in enumerate(keys) if not has_digit(key)]
    if 0 < 3 * len(word_rows) <= len(keys):
        check_row_key(keys[word_rows[0]], list(filter(has_digit, keys)), lines[word_rows[0]])
    *summands, last = numbers
    is_sum = len(summands) >= _MIN_SUMMAND_COUNT and last == sum(summands) and last not in summands
    if is_sum and (has_word(keys[-1]) or not keys[-1]):
        raise DataError(
            f"line {lines[-1]} is a row of totals: {last} is the sum of the rows above. "
            "Remove the line, or move it up if it is a target"
        )


def _parse_decimals(block: Block, index: int) -> list[Decimal]:
    cells, decimals = block.get_strings(index), []
    with locate_cell_errors(block.layout, block.row_numbers):
        for cell in cells.values:
            try:
                decimals.append(_parse_decimal(cell, block.layout.decimal_mark))
            except DataError as error:
                raise CellError(str(error), cells.find_first_row(cell), index) from None
    return [decimals[code] for code in cells.codes.tolist()]


def _parse_decimal(cell: str, decimal_mark: str) -> Decimal:
    number = normalize_number(cell, decimal_mark)
    exponent = number.lower().partition("e")[2].lstrip("+-0")
    if len(exponent) > 3 or int(exponent or 0) > _MAX_EXPONENT:
        raise DataError(f"the exponent of {quote_cell(cell)} is past the limit of {_MAX_EXPONENT}")
    return Decimal(number)
