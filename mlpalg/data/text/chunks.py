"""Splitting delimited text into chunks of whole rows, in the strict form that pyarrow parses."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import IO

import numpy as np
from numpy.typing import NDArray

from mlpalg.data.layout import MAX_ROW_BYTES
from mlpalg.errors import DataError

CHUNK_BYTES = 1 << 22
_QUOTE, _NEWLINE = b'"\n'


class ChunkError(DataError):
    """Malformed text. The reader, which counts the lines, puts the line number before the message."""

    def __init__(self, message: str, line_offset: int = 0) -> None:
        super().__init__(message)
        self.line_offset = line_offset


def read_chunks(stream: IO[bytes], encoding: str) -> Iterator[bytes]:
    """Yield whole lines as UTF-8, each ending in a line feed."""
    parts: Iterable[bytes] = iter(lambda: stream.read(CHUNK_BYTES), b"")
    if encoding != "utf-8":
        parts = map(str.encode, codecs.iterdecode(parts, encoding))
    remainder = b""
    try:
        for part, next_part in pairwise(chain(parts, [b""])):
            if not next_part and not part.endswith(b"\n"):
                part += b"\n"
            # A final carriage return may be the first half of CRLF.
            if end := (part.rfind(b"\n") + 1 or part.rfind(b"\r", 0, -1) + 1):
                yield _normalize_line_ends(b"".join((remainder, memoryview(part)[:end])))
                remainder = b""
            remainder += part[end:]
            if len(remainder) > MAX_ROW_BYTES:
                raise DataError(f"a line is longer than the limit of {MAX_ROW_BYTES >> 20} MB")
    except UnicodeError as error:
        raise DataError(f"the file {_describe_encoding_error(encoding)}") from error


def _normalize_line_ends(chunk: bytes) -> bytes:
    return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk


def decode_chunk(chunk: bytes) -> str:
    try:
        return chunk.decode()
    except UnicodeDecodeError as error:
        raise ChunkError(_describe_encoding_error("utf-8"), chunk.count(b"\n", 0, error.start)) from error


def _describe_encoding_error(encoding: str) -> str:
    return f'is not {encoding} text. Give the encoding, such as `encoding="cp1252"` or `encoding="utf-16"`'


def align_chunks(chunks: Iterable[bytes], separator: bytes) -> Iterator[bytes]:
    """Yield chunks that end outside quotes, and in which every quote is where RFC 4180 allows it."""
    remainder = b""
    for chunk in chunks:
        chunk, remainder = remainder + chunk, b""
        if separator == b" " and (chunk.startswith(b" ") or any(run in chunk for run in (b"  ", b"\n ", b" \n"))):
            chunk = re.sub(rb'(?m)("[^"]*")|^ +| +$| +(?= )', rb"\1", chunk)
        if b'"' in chunk:
            chunk, remainder = _split_at_open_quote(chunk, separator)
        if chunk:
            yield chunk
        if len(remainder) > MAX_ROW_BYTES:
            break
    if remainder:
        raise ChunkError("opens a quote that is never closed")


def _split_at_open_quote(chunk: bytes, separator: bytes) -> tuple[bytes, bytes]:
    """Return the complete rows, and the row whose quoted cell continues in the next chunk, if any."""
    if _find_misplaced_quote(chunk, separator) is not None:
        chunk = _normalize_quotes(chunk, separator)
        if (offset := _find_misplaced_quote(chunk, separator)) is not None:
            raise ChunkError("opens a quote that does not end with its cell", chunk.count(b"\n", 0, offset))
    if np.count_nonzero(np.frombuffer(chunk, np.uint8) == _QUOTE) % 2 == 0:
        return chunk, b""
    end = find_unquoted(chunk, b"\n").max(initial=-1) + 1
    return chunk[:end], chunk[end:]


def _find_misplaced_quote(chunk: bytes, separator: bytes) -> int | None:
    """Return the offset of the first quote pair that does not start and end at the bounds of a cell."""
    codes = np.frombuffer(chunk, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    neighbors = np.empty(len(quotes), np.uint8)
    neighbors[::2] = codes[quotes[::2] - 1]  # index -1 is the chunk's final line feed
    neighbors[1::2] = codes[quotes[1::2] + 1]
    (misplaced,) = np.nonzero((neighbors != separator[0]) & (neighbors != _NEWLINE) & (neighbors != _QUOTE))
    return int(quotes[misplaced[0] // 2 * 2]) if misplaced.size else None


def _normalize_quotes(chunk: bytes, separator: bytes) -> bytes:
    """Remove spaces around quoted cells, and quote unquoted cells that contain a quote, such as 5" disk."""
    boundary, spaces = re.escape(separator) + rb"\n", b"" if separator == b" " else b" *+"
    quoted_cell = rb'("(?:[^"]++|"")*+(?:"|\Z))' + spaces
    unquoted_cell = rb'([^"%b]++"[^%b]*+)' % (boundary, boundary)
    pattern = rb"(?<![^%b])%b(?:%b|%b)" % (boundary, spaces, quoted_cell, unquoted_cell)
    return re.sub(pattern, lambda match: match[1] or b'"%b"' % match[2].replace(b'"', b'""'), chunk)


def find_unquoted(chunk: bytes, character: bytes) -> NDArray[np.intp]:
    """Return the offsets at which `character` occurs outside quotes."""
    codes = np.frombuffer(chunk, np.uint8)
    is_match = codes == character[0]
    if b'"' in chunk:
        is_match &= ~np.logical_xor.accumulate(codes == _QUOTE)
    return np.flatnonzero(is_match)
