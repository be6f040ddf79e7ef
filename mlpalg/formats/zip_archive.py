"""Reading the members of an untrusted zip archive."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from mlpalg.errors import FormatError


def open_archive(stream: BinaryIO) -> zipfile.ZipFile:
    with _translate_zip_errors("it is a truncated or damaged zip archive"):
        return zipfile.ZipFile(stream)


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Decompress at most the declared size of a member. `ZipFile.read` truncates only after it has decompressed."""
    with _translate_zip_errors(f"its member {name!r} is missing or damaged"), archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)


@contextmanager
def _translate_zip_errors(message: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise FormatError(f"{message} ({str(error)[:200] or 'the data ends early'})") from error
