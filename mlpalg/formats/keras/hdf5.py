"""HDF5 input and output. A file is untrusted: no data is read from outside it, and no allocation is unbounded."""

from collections.abc import Mapping
from itertools import count, takewhile
from typing import IO, Any

import h5py
import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.bfloat16 import decode_bfloat16
from mlpalg.formats.reading import check_expansion, check_size
from mlpalg.graph.arrays import Floats

_CHUNK_SIZE = 1 << 17  # values; the library copies and checksums a chunk of this size within the processor's cache


def get_member(group: h5py.Group, path: str) -> Any:
    """Return `group[path]`. Soft and external links are refused, since they can lead to any file."""
    links, key = group.id.links, b"."
    for name in filter(None, path.encode().split(b"/")):
        key += b"/" + name
        if not links.exists(key):
            raise FormatError(f"{path!r} is missing from the group {group.name!r}")
        if links.get_info(key).type != h5py.h5l.TYPE_HARD:
            raise FormatError(f"{path!r} is a link; weights must be stored in the file itself")
    return group[key]


def read_array(group: h5py.Group, path: str) -> Floats:
    """Return a numeric dataset as a read-only array: float64 if it is stored so, and otherwise float32."""
    dataset = get_member(group, path)
    if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
        raise FormatError(f"{path!r} is not a numeric array")
    check_size(repr(path), dataset.shape)
    if dataset.is_virtual or dataset.external:
        raise FormatError(f"{path!r} refers to another file; weights must be stored in the file itself")
    check_expansion(repr(path), dataset.id.get_storage_size(), dataset.nbytes)  # HDF5 fills in unwritten chunks
    if dataset.dtype == "V2":  # HDF5 has no bfloat16, so Keras stores its bits as an opaque type
        return decode_bfloat16(np.asarray(dataset[()]).view("<u2"))
    if dataset.dtype.kind not in "fiu":
        raise FormatError(f"{path!r} is not a numeric array")
    values = np.empty(dataset.shape, np.float64 if dataset.dtype.str[1:] == "f8" else np.float32)
    if values.size:
        dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    values.flags.writeable = False
    return values


def decode_text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def read_names(group: h5py.Group, attribute: str) -> list[str]:
    """Return a list of names. Keras splits a long one over `attribute0`, `attribute1`, and so on."""
    attributes = group.attrs
    chunk_keys = takewhile(attributes.__contains__, (f"{attribute}{index}" for index in count()))
    keys = [attribute] if attribute in attributes else chunk_keys
    return [decode_text(name) for key in keys for name in attributes[key]]


def create_file(stream: IO[bytes]) -> h5py.File:
    """Create a file in the HDF5 1.10 layout, the first that has a checksum on all of its structure."""
    return h5py.File(stream, "w", libver=("v110", "v110"), rdcc_nbytes=0)  # each chunk is written once


def write_texts(group: h5py.Group, **texts: str | list[str]) -> None:
    """Write attributes as fixed-length UTF-8. Variable-length strings would go to a heap that has no checksum."""
    for name, text in texts.items():
        encoded = text.encode() if isinstance(text, str) else [item.encode() for item in text]
        group.attrs[name] = np.array(encoded, np.bytes_)


def write_arrays(group: h5py.Group, arrays: Mapping[str, Floats]) -> None:
    """Write datasets, with a checksum on each chunk."""
    for path, array in arrays.items():
        if array.ndim and array.size:
            row_count = min(len(array), max(1, _CHUNK_SIZE * len(array) // array.size))
            group.create_dataset(path, data=array, chunks=(row_count, *array.shape[1:]), fletcher32=True)
        else:
            group.create_dataset(path, data=array)
