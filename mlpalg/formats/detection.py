"""Detecting a model file's format from its contents."""

import io
import re
from enum import Enum
from pathlib import Path
from typing import BinaryIO

from mlpalg.files import PathLike


class Format(Enum):
    """A container format. The value is its reader in `mlpalg.formats`, as module:function."""

    HDF5 = "keras.read:read_hdf5"
    KERAS_ARCHIVE = "keras.read:read_archive"
    ONNX = "onnx.read:read_onnx"
    SAFETENSORS = "safetensors:read_safetensors"
    PICKLE = "pickled_model:read"


_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_MIN_USER_BLOCK_SIZE = 512
_HEADER_SIZE = 512
# The first match wins. safetensors is first because it starts with a length, which can equal any other signature.
_SIGNATURES = {
    rb'.{4}\0{4}\{[ "}]': Format.SAFETENSORS,
    rb"PK\x03\x04.{26}[^\0]*/data(\.pkl|/0)": Format.PICKLE,  # by the name of the first member
    rb"PK\x03\x04": Format.KERAS_ARCHIVE,
    rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]": Format.ONNX,
}


def detect_format(stream: BinaryIO) -> Format | None:
    """Return the format of a seekable stream, or None if it has no known signature. The stream is rewound."""
    header = stream.read(_HEADER_SIZE)
    detected = next((value for pattern, value in _SIGNATURES.items() if re.match(pattern, header, re.DOTALL)), None)
    if detected is None and _has_hdf5_signature(stream):
        detected = Format.HDF5
    if detected is None:
        from mlpalg.formats.pickles.compression import is_pickle

        stream.seek(0)
        detected = Format.PICKLE if is_pickle(stream) else None
    stream.seek(0)
    return detected


def is_network_file(path: PathLike) -> bool:
    """Tell a model file from a table, a report or any other file, without reading its weights.

    A truncated HDF5 file counts as a model. A missing file, a directory, a device and a pipe do not.
    """
    if not Path(path).is_file():
        return False
    try:
        with Path(path).open("rb") as stream:
            match detect_format(stream):
                case Format.HDF5:
                    return _has_keras_layout(stream)
                case Format.KERAS_ARCHIVE:
                    return "config.json" in _list_archive_members(stream)
                case detected:
                    return detected is not None
    except OSError:
        return False


def _has_hdf5_signature(stream: BinaryIO) -> bool:
    """The signature is at offset 0, or follows a user block of 512, 1024, 2048, ... bytes."""
    file_size = stream.seek(0, io.SEEK_END)
    offset = 0
    while offset < file_size:
        stream.seek(offset)
        if stream.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
            return True
        offset = max(2 * offset, _MIN_USER_BLOCK_SIZE)
    return False


def _has_keras_layout(stream: BinaryIO) -> bool:
    from mlpalg.hdf5 import open_hdf5

    try:
        with open_hdf5(stream) as file:
            return not {"model_weights", "layers", "vars", "layer_names"}.isdisjoint([*file, *file.attrs])
    except OSError, RuntimeError:
        return True


def _list_archive_members(stream: BinaryIO) -> list[str]:
    """Return the member names of a zip archive, or none if its directory is damaged."""
    import zipfile

    try:
        with zipfile.ZipFile(stream) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []
