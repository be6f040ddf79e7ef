"""Checking a workbook before fastexcel reads it. It verifies no checksum, and aborts the process if it lacks memory."""

import io
import re
import zipfile
from typing import IO
from xml.etree import ElementTree

from mlpalg.errors import DataError
from mlpalg.expansion import compute_expansion_limit

_MAX_CELL_COUNT = 100_000_000
_BASE_CELL_COUNT, _MAX_CELLS_PER_VALUE = 10_000_000, 10
_CHUNK_BYTES, _OVERLAP_BYTES = 1 << 20, 256
_WORKBOOK, _RELATIONSHIPS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
# A cell that only has a format is an empty element.
_FILLED_CELL = re.compile(rb' r="([A-Za-z]{1,20})([0-9]{1,20})"[^>/]*>')


def check_workbook(content: bytes) -> None:
    """Raise DataError if the zip archive is damaged, or its first worksheet would take too much memory."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        expanded_size = sum(member.file_size for member in archive.infolist())
        if expanded_size > compute_expansion_limit(len(content)):
            raise DataError(f"it decompresses to {expanded_size:,} bytes, past the limit for a file of its size")
        _verify_checksums(archive)
        if (sheet_name := _find_first_sheet(archive)) in archive.namelist():
            with archive.open(sheet_name) as sheet:
                _check_used_range(sheet)


def _verify_checksums(archive: zipfile.ZipFile) -> None:
    try:
        damaged_name = archive.testzip()
    except (ValueError, RuntimeError) as error:  # an offset before the start of the file, or an encrypted member
        raise DataError(f"the file is damaged: {str(error)[:100]}") from error
    if damaged_name:
        raise DataError(f"the file is damaged: {damaged_name} does not match its checksum")


def _find_first_sheet(archive: zipfile.ZipFile) -> str:
    """Return the member name of the first worksheet, or "" if the archive is no valid .xlsx file."""
    try:
        sheets = ElementTree.fromstring(archive.read(_WORKBOOK)).findall(".//{*}sheet")
        relationships = ElementTree.fromstring(archive.read(_RELATIONSHIPS))
        (sheet_id,) = (value for key, value in sheets[0].items() if key.endswith("}id"))
        target = {entry.get("Id"): entry.get("Target", "") for entry in relationships}[sheet_id]
    except LookupError, ValueError, ElementTree.ParseError:
        return ""
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _check_used_range(sheet: IO[bytes]) -> None:
    """fastexcel allocates a rectangle around the filled cells. The sheet's own `dimension` may be absent or stale."""
    last_column, row_count, filled_count, overlap = b"", 0, 0, b""
    while chunk := sheet.read(_CHUNK_BYTES):
        references = _FILLED_CELL.findall(overlap + chunk)
        columns, rows = {column.upper() for column, _ in references}, {row for _, row in references}
        last_column = max([last_column, *columns], key=lambda letters: (len(letters), letters))
        row_count = max([row_count, *map(int, rows)])
        filled_count, overlap = filled_count + len(references), chunk[-_OVERLAP_BYTES:]
    column_count = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(last_column)))
    max_cell_count = min(_MAX_CELL_COUNT, _BASE_CELL_COUNT + _MAX_CELLS_PER_VALUE * filled_count)
    if column_count * row_count > max_cell_count:
        raise DataError(
            f"the sheet extends to cell {last_column.decode()}{row_count}, past the limit of {max_cell_count:,} cells "
            f"for {filled_count:,} values. Delete the stray cells, or save it as CSV"
        )
