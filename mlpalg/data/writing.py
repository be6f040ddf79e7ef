"""Writing tables. Users' text stays text, also when a spreadsheet opens the file."""

import re
import shutil
import tempfile
from collections.abc import Buffer, Iterable, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike, NDArray

from mlpalg.cells import StringColumn, is_number

Column = Sequence[Any] | NDArray[Any] | StringColumn

_FORMULA = re.compile(r"\s*[=+\-@]\s*\S|[\t\r]")
_CONTROL = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def write_csv(stream: BinaryIO, columns: Mapping[str, Column], separator: str = ",") -> None:
    """Write columns of equal length as UTF-8. A float is written as the shortest decimal that reads back the same.

    >>> import io
    >>> write_csv(stream := io.BytesIO(), {"name": ["=1+1", "a,b"], "score": np.float32([-0.1, 2])})
    >>> print(stream.getvalue().decode(), end="")
    name,score
    '=1+1,-0.1
    "a,b",2.0
    """
    write_csv_batches(stream, list(columns), [list(columns.values())], separator)


def write_csv_batches(
    stream: BinaryIO, names: Sequence[str], batches: Iterable[Sequence[Column]], separator: str
) -> None:
    """Write a table whose columns arrive in batches. Nothing is written before the first batch has arrived."""
    header = separator.join(_escape_cell(name, separator) for name in names) + "\n"
    for columns in batches:
        stream.writelines([header.encode(), _format_rows(columns, separator)])
        header = ""


def _format_rows(columns: Sequence[Column], separator: str) -> Buffer:
    """Return the lines of a batch. pyarrow's CSV writer would quote either every string or none."""
    import pyarrow.compute as pc

    from mlpalg.data.arrow import build_number_array, build_string_array, format_numbers

    cells = []
    for column in columns:
        if isinstance(column, np.ndarray) and column.dtype.kind in "fiu":
            cells.append(format_numbers(column))
        else:
            text = column if isinstance(column, StringColumn) else StringColumn.from_strings(list(map(str, column)))
            values = build_string_array([_escape_cell(value, separator) for value in text.values])
            cells.append(values.take(build_number_array(text.codes)))
    cell_separator, line_end, empty = build_string_array([separator, "\n", ""])
    cells[-1] = pc.binary_join_element_wise(cells[-1], line_end, empty)
    lines = pc.binary_join_element_wise(*cells, cell_separator)
    _, offsets, content = lines.buffers()
    return memoryview(content)[: np.frombuffer(offsets, np.int64)[len(lines)]]


def _escape_cell(text: str, separator: str) -> str:
    """Escape control characters and formulas, and quote the cell if any spreadsheet might split it."""
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    if _FORMULA.match(text) and not is_number(text):
        text = "'" + text
    if any(character in text for character in f'{separator};\t"\r\n'):
        return '"' + text.replace('"', '""') + '"'
    return text


def write_npy(
    stream: BinaryIO, batches: Iterable[NDArray[Any]], row_shape: int | tuple[int, ...], dtype: DTypeLike = np.float32
) -> None:
    """Write batches of rows as one array, whose length need not be known in advance."""
    if not stream.seekable():
        with tempfile.TemporaryFile() as copy:
            write_npy(copy, batches, row_shape, dtype)
            copy.seek(0)
            shutil.copyfileobj(copy, stream)
        return

    def write_header(row_count: int) -> None:  # numpy pads the header so that the row count can grow in place
        shape = (row_count, row_shape) if isinstance(row_shape, int) else (row_count, *row_shape)
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(stream, header)

    write_header(row_count := 0)
    for batch in batches:
        stream.write(np.ascontiguousarray(batch, dtype).data)
        row_count += len(batch)
    stream.seek(0)
    write_header(row_count)
