"""Reading the files of VNN-COMP, which distributes them compressed with gzip."""

import gzip
import io
import sys
import zlib
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import mlpalg
from mlpalg.errors import FormatError, prefix_errors
from mlpalg.expansion import compute_expansion_limit
from mlpalg.files import PathLike
from mlpalg.model.network import Network

_GZIP_MAGIC = b"\x1f\x8b"
_MAX_MODEL_BYTES = 2 << 30  # the limit of the ONNX format


def read_decompressed(path: PathLike, max_byte_count: int) -> bytes:
    """Return the contents of a file, decompressed if they are gzip data. The path - is standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as stream:
            contents = stream.read(max_byte_count + 1)
    except OSError as error:
        raise FormatError(error.strerror) from error
    if contents.startswith(_GZIP_MAGIC):
        max_byte_count = min(max_byte_count, compute_expansion_limit(len(contents)))
        try:
            contents = gzip.GzipFile(fileobj=io.BytesIO(contents)).read(max_byte_count + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FormatError(f"the gzip data is damaged: {error}") from error
    if len(contents) > max_byte_count:
        raise FormatError(f"the contents exceed the limit of {max_byte_count >> 20:,} MB")
    return contents


def load_compressed_network(path: PathLike) -> Network:
    with prefix_errors(str(path)):
        return replace(mlpalg.load(io.BytesIO(read_decompressed(path, _MAX_MODEL_BYTES))), origin=str(path))
