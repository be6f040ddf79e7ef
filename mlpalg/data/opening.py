"""Opening a table: format detection by its first bytes, through any compression, from a file or a pipe."""

import importlib
import io
import lzma
import os
import re
import shutil
import stat
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from mlpalg.data.binary.arrays import ArraySource, select_arrays
from mlpalg.data.binary.npy import NpyArray
from mlpalg.data.memory import MemorySource
from mlpalg.data.options import TableInput, TableOptions
from mlpalg.data.source import Source
from mlpalg.errors import DataError, format_list, prefix_errors

_HEAD_BYTES = 512
_MAX_COMPRESSION_LAYERS = 2
_COMPRESSION_MODULES = {rb"\x1f\x8b": "gzip", rb"BZh\d(1AY|\x17rE)": "bz2", rb"\xfd7zXZ": "lzma"}
_UNSUPPORTED_FORMATS = {
    rb"\x28\xb5\x2f\xfd": "zstd is not read. Pipe it in: zstd -dc FILE | mlpalg ... -",
    rb"\x80[\x02-\x05]": "this is a pickle, which is never loaded. Save the table as CSV, Parquet or .npz",
    rb"ARROW1": "this is an Arrow file. Save the table as Parquet or CSV",
    rb"(?s).{257}ustar[\0 ]": "this is a tar archive. Unpack the table first",
    rb'\s*(\{\s*"|\[\s*[\[{])': "this is JSON. Save the table as CSV, Parquet or .npz",
}


@contextmanager
def translate_read_errors(title: str) -> Iterator[None]:
    """Raise any failure to read as a DataError that starts with the table's `title`."""
    with prefix_errors(title):
        try:
            yield
        except EOFError as error:
            raise DataError("the compressed file is truncated") from error
        except (zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
            raise DataError(f"the file is damaged: {str(error)[:100]}") from error
        except OSError as error:
            raise DataError(error.strerror or f"the file is damaged: {error}") from error


def open_source(
    stack: ExitStack, table: TableInput, options: TableOptions, known_names: Collection[str] = ()
) -> Source:
    """Open a table that has rows, for the lifetime of `stack`. `known_names` help to recognize its header."""
    try:
        "".encode(options.encoding)
    except LookupError as error:
        raise DataError(f"unknown encoding {options.encoding!r}") from error
    if isinstance(table, str | os.PathLike):
        source = _FileOpener(stack, options, [*known_names, *options.list_column_names()]).open_path(os.fspath(table))
    else:
        source = MemorySource.from_frame(table)
    if not source.layout.sample:
        raise DataError("the table has no rows")
    has_text_options = options.header is not None or options.encoding != "utf-8"
    if has_text_options and not source.layout.has_lines and options.label_file is None:
        raise DataError("`header=` and `encoding=` are for text files, and have no effect on this format")
    return source


class _FileOpener:
    def __init__(self, stack: ExitStack, options: TableOptions, known_names: Collection[str]) -> None:
        self._stack, self._options, self._known_names = stack, options, known_names
        self._label_array = options.label if isinstance(options.label, str) else None

    def open_path(self, path: str) -> Source:
        if path != "-" and Path(path).is_dir():
            return _open_parquet(Path(path))
        stream: IO[bytes] = sys.stdin.buffer if path == "-" else self._stack.enter_context(Path(path).open("rb"))  # noqa: SIM115
        for _ in range(_MAX_COMPRESSION_LAYERS + 1):
            head, stream = _peek_head(stream)
            if module := next((name for magic, name in _COMPRESSION_MODULES.items() if re.match(magic, head)), None):
                stream = self._stack.enter_context(importlib.import_module(module).open(stream))
            elif head.startswith((b"PK\3\4", b"PK\5\6")):
                archive = self._stack.enter_context(zipfile.ZipFile(stream := self._make_seekable(stream)))
                members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
                if "[Content_Types].xml" in members or "mimetype" in members:
                    stream.seek(0)
                    return self._open_workbook(stream)
                if members and all(name.endswith(".npy") for name in members):
                    return self._open_npz(archive, members)
                if len(members) != 1:
                    raise DataError(
                        f"an archive must hold one table, but this has: {format_list(members) or 'nothing'}"
                    )
                stream = self._open_member(archive, members[0])
            else:
                return self._open_uncompressed(head, stream)
        raise DataError(f"the file has more than {_MAX_COMPRESSION_LAYERS} layers of compression")

    def _open_uncompressed(self, head: bytes, stream: IO[bytes]) -> Source:
        if head.startswith(b"\x93NUMPY"):
            return ArraySource(NpyArray(stream, self._make_seekable))
        if head.startswith(b"\x89HDF"):
            from mlpalg.data.binary.hdf5 import open_hdf5_table

            return self._stack.enter_context(open_hdf5_table(self._make_seekable(stream), self._label_array))
        if re.match(rb"PAR1[\0-\x08\x15-\x1f]", head):
            return _open_parquet(self._get_path(stream))
        if head.startswith(b"\xd0\xcf\x11\xe0"):
            return self._open_workbook(stream)
        if reason := next((reason for magic, reason in _UNSUPPORTED_FORMATS.items() if re.match(magic, head)), None):
            raise DataError(reason)
        from mlpalg.data.text.reader import TextSource

        return TextSource(stream, self._options.encoding, self._options.header, self._known_names)

    def _open_workbook(self, stream: IO[bytes]) -> Source:
        from mlpalg.data.binary.excel import read_worksheet

        return read_worksheet(stream.read(), self._options.header, self._known_names)

    def _open_npz(self, archive: zipfile.ZipFile, members: Collection[str]) -> Source:
        def open_array(name: str) -> NpyArray:
            return NpyArray(self._open_member(archive, f"{name}.npy"), self._make_seekable)

        x, y = select_arrays([name.removesuffix(".npy") for name in members], self._label_array)
        return ArraySource(open_array(x), open_array(y) if y else None, y)

    def _open_member(self, archive: zipfile.ZipFile, name: str) -> IO[bytes]:
        if archive.getinfo(name).flag_bits & 1:
            raise DataError("the archive is encrypted")
        return self._stack.enter_context(archive.open(name))

    def _make_seekable(self, stream: IO[bytes]) -> IO[bytes]:
        """Return the stream if it is a regular file, else a temporary file with its remaining bytes."""
        return stream if _is_regular_file(stream) else self._copy_to_temporary_file(stream)

    def _get_path(self, stream: IO[bytes]) -> Path:
        has_path = _is_regular_file(stream) and stream.fileno() != 0
        return Path((stream if has_path else self._copy_to_temporary_file(stream)).name)

    def _copy_to_temporary_file(self, stream: IO[bytes]) -> IO[bytes]:
        copy = self._stack.enter_context(tempfile.NamedTemporaryFile(delete_on_close=False))  # noqa: SIM115
        shutil.copyfileobj(stream, copy, 1 << 20)
        copy.seek(0)
        return copy


def _open_parquet(path: Path) -> Source:
    from mlpalg.data.binary.parquet import ParquetSource

    return ParquetSource(path)


def _is_regular_file(stream: IO[bytes]) -> bool:
    is_file = isinstance(stream, io.BufferedReader) and isinstance(stream.raw, io.FileIO)
    return is_file and stat.S_ISREG(os.fstat(stream.fileno()).st_mode)


def _peek_head(stream: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    """Return the first bytes, and a stream that still starts with them."""
    head = stream.read(_HEAD_BYTES)
    if _is_regular_file(stream):
        stream.seek(-len(head), os.SEEK_CUR)
        return head, stream
    return head, io.BufferedReader(_PrefixedStream(head, stream))


class _PrefixedStream(io.RawIOBase):
    def __init__(self, prefix: bytes, stream: IO[bytes]) -> None:
        self._prefix, self._stream = io.BytesIO(prefix), stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._prefix.read(len(buffer)) or self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
