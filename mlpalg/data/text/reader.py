"""Delimited text, parsed by pyarrow one chunk at a time, with a line number for every row."""

import codecs
import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from mlpalg.data.arrow import find_filled_cells, is_numeric, take_rows
from mlpalg.data.layout import Layout, check_column_count, get_sample_size
from mlpalg.data.source import Block
from mlpalg.data.text.chunks import ChunkError, align_chunks, decode_chunk, find_unquoted, read_chunks
from mlpalg.data.text.dialect import detect_decimal_mark, detect_separator, split_records
from mlpalg.data.text.header import HEAD_LINE_COUNT, detect_layout
from mlpalg.data.values import convert_to_strings
from mlpalg.errors import DataError
from mlpalg.parallel import submit_ahead

_MIN_HEAD_LINE_COUNT = 4
_SCAN_BYTES = 1 << 18
_MIN_BLOCK_BYTES = 1 << 18  # pyarrow parses a chunk in blocks, which should fit in the cache and must hold a whole row
_MIN_BLOCK_ROW_COUNT = 256
_PENDING_CHUNK_COUNT = 3  # more threads would parse faster than the caller takes the blocks
_MAX_TRAILING_SEPARATORS = 100
_CATEGORY_TYPE = pa.dictionary(pa.int32(), pa.string())
_MAX_ABSENT_CELLS = 1 << 24  # in a chunk. pyarrow allocates a full row for an empty line.

type _Columns = dict[int, pa.ChunkedArray]
type _ScanResult = tuple[bytes, int, _Columns | None]


class TextSource:
    def __init__(self, stream: IO[bytes], encoding: str, header: bool | None, known_names: Collection[str]) -> None:
        self._next_line = 1
        self._types: dict[int, pa.DataType] = {}  # of the columns to parse, by index
        chunks = read_chunks(stream, encoding)
        with self._locate_chunk_errors():
            head = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
            while len(_get_first_lines(head, _MIN_HEAD_LINE_COUNT)) < _MIN_HEAD_LINE_COUNT and (
                chunk := next(chunks, b"")
            ):
                head += chunk
            lines = _decode_first_lines(head)
        self._separator, longest_line = detect_separator(lines), max(lines, key=len)
        self._block_bytes = max(_MIN_BLOCK_BYTES, _MIN_BLOCK_ROW_COUNT * len(longest_line))
        check_column_count(1 + longest_line.count(self._separator))
        records = split_records(lines, self._separator)
        layout, skip_count = detect_layout(records, header, known_names)
        self.layout: Layout = replace(layout, decimal_mark=detect_decimal_mark(layout.sample, self._separator))
        # Fields past the last column come from trailing separators, and must be empty.
        self._field_count = max(layout.column_count, len(records[-1].cells))
        self._chunks = chain([head.split(b"\n", skip_count)[-1]], chunks)
        self._next_line += skip_count

    @contextmanager
    def _locate_chunk_errors(self) -> Iterator[None]:
        try:
            yield
        except ChunkError as error:
            raise DataError(f"line {self._next_line + error.line_offset} {error}") from error

    def read_blocks(self, number_indices: Collection[int], text_indices: Collection[int]) -> Iterator[Block]:
        """Yield a block for each chunk, while other threads parse the next chunks."""
        # The first column may show a row of totals, and the last one a row that ends early.
        self._types = dict.fromkeys([0, self.layout.column_count - 1], pa.string())
        self._types |= dict.fromkeys(number_indices, pa.float64()) | dict.fromkeys(text_indices, _CATEGORY_TYPE)
        chunks = align_chunks(self._chunks, self._separator.encode())
        with self._locate_chunk_errors():
            for chunk, line_count, columns in self._scan_chunks(chunks):
                # A chunk that was parsed ahead with earlier types is parsed again, so timing affects no result.
                if columns is None or any(columns[index].type != each for index, each in self._types.items()):
                    columns = self._parse_irregular_chunk(chunk)
                if block := self._make_block(chunk, columns, line_count):
                    yield block

    def _scan_chunks(self, chunks: Iterator[bytes]) -> Iterator[_ScanResult]:
        """pyarrow's threads finish one chunk sooner, but take a fifth more processor time than a thread per chunk."""
        for chunk in islice(chunks, 1):
            yield self._scan_chunk(chunk, use_threads=True)
        for get_result in submit_ahead(self._scan_chunk, chunks, _PENDING_CHUNK_COUNT):
            yield get_result()

    def _scan_chunk(self, chunk: bytes, use_threads: bool = False) -> _ScanResult:
        """Return `chunk`, its line count, and its columns unless it is irregular. This modifies no attribute."""
        line_count = _count_lines(chunk)
        if line_count * self._field_count > len(chunk) + _MAX_ABSENT_CELLS:
            raise ChunkError("starts a run of lines that are nearly all empty or too short")
        try:
            return chunk, line_count, self._parse_chunk(chunk, self._block_bytes, use_threads)
        except pa.ArrowInvalid:
            return chunk, line_count, None

    def _parse_irregular_chunk(self, chunk: bytes) -> _Columns:
        """Parse a chunk with text among its numbers, invalid UTF-8, a very long row, or more trailing separators."""
        # Cells such as `n/a` are converted from text, in later chunks too.
        self._types = {index: pa.string() if each == pa.float64() else each for index, each in self._types.items()}
        with suppress(pa.ArrowInvalid):
            return self._parse_chunk(chunk, self._block_bytes, use_threads=True)
        decode_chunk(chunk)
        field_counts = self._count_fields(chunk)
        self._reject_rows(chunk, field_counts > self._field_count + _MAX_TRAILING_SEPARATORS)
        self._field_count = max(self._field_count, int(field_counts.max()))
        try:
            return self._parse_chunk(chunk, len(chunk), use_threads=True)
        except pa.ArrowInvalid as error:
            raise ChunkError(f"starts text that cannot be parsed: {str(error).splitlines()[0][:200]}") from error

    def _parse_chunk(self, chunk: bytes, block_bytes: int, use_threads: bool) -> _Columns:
        """Return the requested columns, and the fields past the last column."""
        names = [str(index) for index in range(self._field_count)]
        types = self._types | dict.fromkeys(range(self.layout.column_count, len(names)), pa.string())
        type_by_name = {names[index]: column_type for index, column_type in types.items()}
        # A thread of pyarrow that released a Python object during the interpreter's exit would hang.
        pa.FixedSizeBufferWriter(buffer := pa.allocate_buffer(len(chunk))).write(chunk)
        has_quotes = b'"' in chunk
        table = csv.read_csv(
            buffer,
            csv.ReadOptions(column_names=names, block_size=min(block_bytes, len(chunk)), use_threads=use_threads),
            csv.ParseOptions(
                delimiter=self._separator,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                pad_short_rows=True,
            ),
            csv.ConvertOptions(
                column_types=type_by_name,
                include_columns=list(type_by_name),
                null_values=[""],
                strings_can_be_null=True,
                decimal_point=self.layout.decimal_mark,
            ),
        )
        return dict(zip(types, table.columns, strict=True))

    def _make_block(self, chunk: bytes, columns: _Columns, line_count: int) -> Block:
        """Check the field counts, drop the empty rows and number the others."""
        width = self.layout.column_count
        line_offsets = np.arange(line_count) if line_count == len(columns[0]) else _find_line_offsets(chunk)
        for index in [index for index in columns if index >= width]:
            self._reject_rows(chunk, find_filled_cells(columns.pop(index)))
        if _may_have_incomplete_row(columns.values(), columns[width - 1]):
            is_data_row = ~self._find_empty_rows(chunk)
            self._reject_rows(chunk, is_data_row & (self._count_fields(chunk) < width))
            if not is_data_row.all():
                rows = np.flatnonzero(is_data_row)
                columns = {index: take_rows(column, rows) for index, column in columns.items()}
                line_offsets = line_offsets[rows]
        block = Block(self.layout, columns, self._next_line + line_offsets)
        self._next_line += line_count
        return block

    def _count_fields(self, chunk: bytes) -> NDArray[np.intp]:
        separators, row_ends = find_unquoted(chunk, self._separator.encode()), find_unquoted(chunk, b"\n")
        return np.diff(np.searchsorted(separators, row_ends), prepend=0) + 1

    def _find_empty_rows(self, chunk: bytes) -> NDArray[np.bool_]:
        """Return a mask of the rows without content. In a single column, "" is a missing value instead."""
        padding = re.escape(self._separator.encode()) + b'"' * (self.layout.column_count > 1)
        ends = [match.end() - 1 for match in re.finditer(rb"\n[ \t%b]*+(?=\n)" % padding, b"\n" + chunk)]
        return np.isin(find_unquoted(chunk, b"\n"), ends)

    def _reject_rows(self, chunk: bytes, has_wrong_length: NDArray[np.bool_]) -> None:
        if has_wrong_length.any():
            row = has_wrong_length.argmax()
            count = self._count_fields(chunk)[row]
            message = f"has {count} field{'s' * int(count > 1)}, but the table has {self.layout.column_count}"
            raise ChunkError(message, _find_line_offsets(chunk)[row])


def _get_first_lines(chunk: bytes, count: int) -> list[bytes]:
    """Return up to `count` lines without their line feeds. Unlike `split`, this does not copy the rest of `chunk`."""
    return [line[:-1] for line in islice(io.BytesIO(chunk), count)]


def _decode_first_lines(head: bytes) -> list[str]:
    """Return the lines that hold a title, the header and the sample. Wide tables have a smaller sample."""
    lines = _get_first_lines(head, HEAD_LINE_COUNT)
    estimated_column_count = max(map(len, lines), default=0) // 20
    text = decode_chunk(b"\n".join(lines[: HEAD_LINE_COUNT - 100 + get_sample_size(estimated_column_count)]))
    return [line + "\n" for line in text.split("\n")]


def _may_have_incomplete_row(columns: Collection[pa.ChunkedArray], last_column: pa.ChunkedArray) -> bool:
    """Return False if the parsed columns show that no row is empty or ends early."""
    if last_column.null_count:
        return True
    has_number_in_each_row = any(is_numeric(column) and not column.null_count for column in columns)
    return not has_number_in_each_row and "" in convert_to_strings(last_column).values


def _count_lines(chunk: bytes) -> int:
    """Count line feeds, several times faster than bytes.count. Each slice's mask stays in the processor's cache."""
    codes = np.frombuffer(chunk, np.uint8)
    starts = range(0, len(codes), _SCAN_BYTES)
    return sum(int(np.count_nonzero(codes[start : start + _SCAN_BYTES] == ord("\n"))) for start in starts)


def _find_line_offsets(chunk: bytes) -> NDArray[np.intp]:
    """Return the number of lines before each row of the chunk."""
    line_ends = np.flatnonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))
    return np.append(0, np.searchsorted(line_ends, find_unquoted(chunk, b"\n")[:-1]) + 1)
