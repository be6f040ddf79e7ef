"""Opening an untrusted HDF5 stream."""

import io
import struct
import traceback
from typing import IO, Any

import h5py

_HEAP_HEADER = struct.Struct("<8sQ")  # the signature, and the size including this header
_ENTRY_HEADER = struct.Struct("<H6xQ")  # the index, which is 0 for free space, and the size
_HEAP_SIGNATURE = b"GCOL\x01"
_MAX_CHECKED_BYTES = 1 << 28


def open_hdf5(stream: IO[bytes], **options: int) -> h5py.File:
    """Open `stream` for reading, with `options` for h5py.File. Closing the result invalidates all of its objects."""
    try:
        return h5py.File(_HeapCheckedStream(stream), "r", **options)
    except Exception as error:
        # h5py's frames hold a property list that refers to the stream. If the exception outlived the interpreter,
        # the exit handler of the HDF5 library would release that Python object, and crash.
        traceback.clear_frames(error.__traceback__)
        raise


class _HeapCheckedStream(io.RawIOBase):
    """A stream that validates each global heap before the HDF5 library parses it.

    Variable-length strings are stored in heaps that have no checksum. The library iterates over a heap by the sizes of
    its entries, and loops forever on free space of size zero.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream: Any = stream

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._stream.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        byte_count = int(self._stream.readinto(buffer))
        if byte_count >= _HEAP_HEADER.size and memoryview(buffer)[: len(_HEAP_SIGNATURE)] == _HEAP_SIGNATURE:
            end = self._stream.tell()
            self._stream.seek(end - byte_count)
            _check_heap(self._stream.read(min(_HEAP_HEADER.unpack_from(buffer)[1], _MAX_CHECKED_BYTES)))
            self._stream.seek(end)
        return byte_count


def _check_heap(heap: bytes) -> None:
    offset = _HEAP_HEADER.size
    while offset + _ENTRY_HEADER.size <= len(heap):
        index, size = _ENTRY_HEADER.unpack_from(heap, offset)
        entry_size = _ENTRY_HEADER.size + (size + 7) // 8 * 8 if index else size
        if not _ENTRY_HEADER.size <= entry_size <= len(heap):
            raise OSError(f"a global heap has an entry of the invalid size {size}")
        offset += entry_size
