"""The files that hold a pickled model: PyTorch's zip and legacy containers, and a plain pickle."""

import io
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn

from mlpalg.errors import FormatError
from mlpalg.formats.pickles.budget import Budget
from mlpalg.formats.pickles.compression import decompress_bytes
from mlpalg.formats.pickles.parser import parse_pickle
from mlpalg.formats.pytorch.tensors import LEGACY_MAGIC_NUMBER, TensorReader, read_legacy_container
from mlpalg.formats.reading import check_expansion


class Container(NamedTuple):
    """The parsed object, and the reader of the tensors that its records refer to."""

    root: Any
    tensor_reader: TensorReader


def read_container(stream: BinaryIO, path: Path | None) -> Container:
    data = decompress_bytes(stream.read())
    if data.startswith(b"PK"):
        return _read_zip_container(data)
    budget, pickle_stream = Budget(len(data)), io.BytesIO(data)
    root = parse_pickle(pickle_stream, budget, path.parent if path else None)
    if isinstance(root, int) and root == LEGACY_MAGIC_NUMBER:
        return Container(*read_legacy_container(pickle_stream, budget))
    return Container(root, TensorReader(_refuse_storage, budget))


def _read_zip_container(data: bytes) -> Container:
    """Read the format of PyTorch 1.6 and later: one directory with data.pkl, and data/KEY for each storage."""
    from mlpalg.formats.zip_archive import open_archive, read_member

    archive = open_archive(io.BytesIO(data))
    expanded_size = sum(member.file_size for member in archive.infolist())
    check_expansion("the zip archive", len(data), expanded_size)
    member_names = archive.namelist()
    directory = member_names[0].partition("/")[0]
    if f"{directory}/data.pkl" not in member_names:
        raise FormatError("it is a zip archive without the data.pkl that torch.save writes")

    def read_file(name: str) -> bytes:
        return read_member(archive, f"{directory}/{name}")

    is_big_endian = f"{directory}/byteorder" in member_names and read_file("byteorder") == b"big"
    budget = Budget(expanded_size)
    root = parse_pickle(io.BytesIO(read_file("data.pkl")), budget)
    return Container(root, TensorReader(lambda key: read_file(f"data/{key}"), budget, ">" if is_big_endian else "<"))


def _refuse_storage(key: str) -> NoReturn:
    raise FormatError("its storage is not in the file. Give the whole archive, not its data.pkl.")
