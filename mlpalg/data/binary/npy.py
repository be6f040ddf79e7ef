"""An array in numpy's format, read a few rows at a time. Nothing is mapped into memory, and nothing is unpickled."""

import math
import sys
import warnings
from collections.abc import Callable
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from mlpalg.data.source import Matrix
from mlpalg.errors import DataError


class NpyArray:
    def __init__(self, stream: IO[bytes], make_seekable: Callable[[IO[bytes]], IO[bytes]]) -> None:
        """`make_seekable` turns the rest of the stream into a file, which a column-major array needs."""
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            with warnings.catch_warnings(action="ignore"):  # about files from Python 2, and escapes in damaged ones
                self.shape, is_column_major, self.dtype = read_header(stream, max_header_size=1 << 16)
        except (ValueError, TypeError, SyntaxError, TokenError) as error:
            raise DataError("the array's header is damaged") from error
        if min(self.shape, default=0) < 0:
            raise DataError(f"the array declares the shape {self.shape}")
        if self.dtype.hasobject:
            raise DataError(
                "the array holds pickled Python objects, which are never loaded. "
                "Save it with .astype(float), or .astype(str) for labels"
            )
        self._is_column_major = is_column_major and len(self.shape) > 1
        self._stream = make_seekable(stream) if self._is_column_major else stream
        self._origin = self._stream.tell() if self._is_column_major else 0

    def read_rows(self, start: int, stop: int) -> Matrix:
        row_count, row_shape = stop - start, self.shape[1:]
        if self._is_column_major:
            columns = []
            for column in range(math.prod(row_shape)):
                self._stream.seek(min(self._origin + (column * self.shape[0] + start) * self.dtype.itemsize, 1 << 40))
                columns.append(self._read_values(row_count))
            return np.stack(columns).reshape(*row_shape[::-1], row_count).T
        rows = self._read_values(row_count * math.prod(row_shape)).reshape(row_count, *row_shape)
        # Reading to the end also makes an archive check its checksum.
        if stop == self.shape[0] and self._stream.read(1):
            raise DataError(f"more data follows the array of shape {self.shape}; a file must hold one array")
        return rows

    def _read_values(self, count: int) -> Matrix:
        data = self._stream.read(count * self.dtype.itemsize)
        if len(data) < count * self.dtype.itemsize:
            raise DataError(f"the file is truncated: it ends inside an array of shape {self.shape}")
        values = np.frombuffer(data, self.dtype)
        for text in (values[name] for name in self.dtype.names) if self.dtype.names else [values]:
            # numpy builds a corrupt string from a code point past sys.maxunicode.
            if text.dtype.kind == "U" and (text.copy().view(f"{text.dtype.byteorder}u4") > sys.maxunicode).any():
                raise DataError("the array's text is damaged")
        return values
