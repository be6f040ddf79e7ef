"""Arrays in an HDF5 file. Links and external storage are refused."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import h5py

from mlpalg.data.binary.arrays import ArraySource, select_arrays
from mlpalg.data.source import Matrix
from mlpalg.errors import DataError
from mlpalg.hdf5 import open_hdf5

_CACHE_BYTES = 1 << 27  # a chunk that spans many blocks is decompressed only once
_MAX_CHUNK_BYTES = 1 << 31
_H5PY_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError)


@contextmanager
def open_hdf5_table(stream: IO[bytes], label: str | None) -> Iterator[ArraySource]:
    with _translate_h5py_errors():
        file = open_hdf5(stream, rdcc_nbytes=_CACHE_BYTES, rdcc_nslots=100_003, rdcc_w0=1)
    with file:
        with _translate_h5py_errors():
            if "model_weights" in file or "layer_names" in file.attrs:
                raise DataError("this is a network, not a table. The network comes first, then the data")
            x, y = select_arrays([str(name) for name in file], label)
            arrays = _Dataset(file, x), _Dataset(file, y) if y else None
        yield ArraySource(*arrays, y)


def holds_arrays(path: str) -> bool:
    """Return whether this is an HDF5 file with a top-level dataset. A network file has only groups there."""
    try:
        with Path(path).open("rb") as stream, open_hdf5(stream) as file:
            return any(_is_hard_link(file, name) and isinstance(file[name], h5py.Dataset) for name in file)
    except _H5PY_ERRORS:
        return False


def _is_hard_link(file: h5py.File, name: str) -> bool:
    return isinstance(file.get(name, getlink=True), h5py.HardLink)


class _Dataset:
    def __init__(self, file: h5py.File, name: str) -> None:
        if not _is_hard_link(file, name):
            raise DataError(f"{name} is a link, and links are not followed")
        self._dataset = dataset = file[name]
        if not isinstance(dataset, h5py.Dataset):
            raise DataError(f"{name} is a group, not an array. Export a pandas table with to_parquet or to_csv")
        if dataset.is_virtual or dataset.external:
            raise DataError(f"the array {name} is stored in other files, which are not read")
        self.shape, self.dtype = dataset.shape or (), dataset.dtype
        if self.dtype.kind == "O" and not h5py.check_string_dtype(self.dtype):
            raise DataError(f"the array {name} holds neither numbers nor text")
        if dataset.chunks and math.prod(dataset.chunks) * self.dtype.itemsize > _MAX_CHUNK_BYTES:
            raise DataError(f"the array {name} has chunks of over {_MAX_CHUNK_BYTES >> 30} GB")
        if not self._is_written():
            raise DataError(f"the array {name} declares the shape {self.shape}, but not all of it was written")

    def _is_written(self) -> bool:
        """Return whether all storage is allocated. HDF5 reads the rest as zeros, however large the declared shape."""
        if chunks := self._dataset.chunks:
            chunk_count = math.prod(-(-size // chunk) for size, chunk in zip(self.shape, chunks, strict=True))
            return bool(self._dataset.id.get_num_chunks() >= chunk_count)
        return bool(self._dataset.id.get_storage_size() >= math.prod(self.shape) * self.dtype.itemsize)

    def read_rows(self, start: int, stop: int) -> Matrix:
        with _translate_h5py_errors():
            rows: Matrix = self._dataset[start:stop]
        return rows


@contextmanager
def _translate_h5py_errors() -> Iterator[None]:
    try:
        yield
    except _H5PY_ERRORS as error:
        raise DataError(f"the HDF5 file is damaged: {error}") from error
