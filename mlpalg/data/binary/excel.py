"""The first worksheet of an Excel workbook, which fastexcel reads whole."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpalg.data.arrow import build_number_array, cast_numbers, find_filled_cells, take_rows
from mlpalg.data.binary.workbook_limits import check_workbook
from mlpalg.data.memory import MemorySource
from mlpalg.data.source import Block
from mlpalg.data.text.header import HEAD_LINE_COUNT, Record, detect_layout
from mlpalg.data.values import format_sample
from mlpalg.errors import DataError, import_extra


def read_worksheet(content: bytes, header: bool | None, known_names: Collection[str]) -> MemorySource:
    if content.startswith(b"PK"):
        check_workbook(content)
    cells, sheet_names = _read_cells(content)
    is_filled = np.any([find_filled_cells(column) for column in cells], axis=0)
    rows = np.flatnonzero(is_filled)
    cells, row_numbers = [take_rows(column, rows) for column in cells], rows + 1
    head = zip(row_numbers.tolist(), format_sample(cells, HEAD_LINE_COUNT), strict=False)
    records = [Record(number, number, list(row)) for number, row in head]
    layout, skip_count = detect_layout(records, header, known_names)
    notes = [f"read the first of {len(sheet_names)} sheets, {sheet_names[0]!r}"] if len(sheet_names) > 1 else []
    layout = replace(layout, notes=[*notes, *layout.notes])
    block = Block(layout, dict(enumerate(cells)), row_numbers)
    return MemorySource(block.slice_rows(int(np.searchsorted(row_numbers, skip_count, "right")), len(block)))


def _read_cells(content: bytes) -> tuple[list[pa.ChunkedArray], list[str]]:
    """Return the columns of the first sheet as text, from row 1, and the names of all sheets."""
    fastexcel = import_extra("fastexcel", "reading a workbook")
    try:
        workbook = fastexcel.read_excel(content)
        text, numbers = (
            pa.Table.from_batches([workbook.load_sheet(0, header_row=None, skip_rows=0, dtypes=dtype).to_arrow()])
            for dtype in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise DataError(f"cannot read it as a workbook: {str(error).splitlines()[0]}") from error
    return list(map(_restore_digits, text.columns, numbers.columns, strict=True)), workbook.sheet_names


def _restore_digits(cells: pa.ChunkedArray, numbers: pa.ChunkedArray) -> pa.ChunkedArray:
    """fastexcel rounds a number to nine decimals when it converts it to text."""
    parsed, exact = cast_numbers(cells, "."), cast_numbers(numbers, ".")
    is_rounded = (parsed < exact) | (parsed > exact)  # unlike !=, this is false for the NaN of a text cell
    return pc.if_else(build_number_array(is_rounded.view(np.uint8)).cast(pa.bool_()), numbers.cast(cells.type), cells)
