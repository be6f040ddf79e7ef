"""The arrays that joblib stores outside the pickle's opcodes.

Since joblib 0.10, an array's bytes follow its wrapper in the same stream. Before, they were in a sidecar file.
"""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mlpalg.errors import FormatError, prefix_errors
from mlpalg.formats.pickles import arrays
from mlpalg.formats.pickles.budget import Budget
from mlpalg.formats.pickles.compression import decompress_bytes
from mlpalg.formats.pickles.records import Record

_WRAPPER_NAME = re.compile(r"(sklearn\.externals\.)?joblib\.numpy_pickle(_compat)?\.(NumpyArray|Z?NDArray)Wrapper")
_SIDECAR_NAME = re.compile(r"[^/\\]+_\d+\.npy(\.z)?")
_HAS_OBJECT_FLAG = 1


def is_array_wrapper(record: Record) -> bool:
    return bool(_WRAPPER_NAME.fullmatch(record.name))


class JoblibArrayReader:
    """Reads the array of each wrapper in one pickle. `parse_nested` parses the pickle of an object array."""

    def __init__(self, directory: Path | None, budget: Budget, parse_nested: Callable[[io.BytesIO], Any]) -> None:
        self._directory, self._budget, self._parse_nested = directory, budget, parse_nested
        self._sidecar_paths: set[Path] = set()

    def read_array(self, wrapper: Record, stream: io.BytesIO) -> Any:
        """Return the array of `wrapper`, with `stream` positioned just after the wrapper's BUILD opcode."""
        match wrapper.attributes:
            case {"shape": shape, "order": "C" | "F" as order, "dtype": dtype}:
                is_padded = wrapper.attributes.get("numpy_array_alignment_bytes") is not None
                return self._read_elements(stream, shape, dtype, order, is_padded)
            case {"filename": str(name), "state": tuple(state)} if len(state) == 4:
                data = decompress_bytes(self._read_sidecar(name))
                self._budget.add_input(len(data))
                return arrays.build_array_from_state(wrapper, (*state, data), self._budget)
            case {"filename": str(name)}:
                npy_stream = io.BytesIO(self._read_sidecar(name))
                np.lib.format.read_magic(npy_stream)
                shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(npy_stream)
                return self._read_elements(npy_stream, shape, dtype, "F" if is_fortran else "C", is_padded=False)
            case _:
                raise FormatError(f"a joblib {wrapper.class_name} has neither a shape and dtype nor a filename")

    def _read_elements(
        self, stream: io.BytesIO, shape: Any, dtype: Any, order: Literal["C", "F"], is_padded: bool
    ) -> Any:
        item_size, has_objects = _get_element_layout(dtype)
        if has_objects:
            return self._parse_nested(stream)
        if is_padded:
            stream.read(int.from_bytes(stream.read(1)))
        data = stream.read(arrays.count_elements(shape) * item_size)
        if isinstance(dtype, Record):
            return Record("numpy.ndarray", (shape, dtype))
        return arrays.build_array(shape, dtype, order, data, self._budget)

    def _read_sidecar(self, name: str) -> bytes:
        if not _SIDECAR_NAME.fullmatch(name):
            raise FormatError("a joblib array refers to a file that is not named like MODEL_01.npy")
        with prefix_errors(f"its array file {name!r}"):
            if self._directory is None:
                raise FormatError("it cannot be found from a stream. Give the path of the pickle.")
            path = (self._directory / name).resolve()
            if path.parent != self._directory.resolve() or not path.is_file():
                raise FormatError("there is no such file in the directory of the pickle")
            if path in self._sidecar_paths:
                raise FormatError("two arrays refer to it")
        self._sidecar_paths.add(path)
        data = path.read_bytes()
        self._budget.add_input(len(data))
        return data


def _get_element_layout(dtype: Any) -> tuple[int, bool]:
    """Return the item size and whether items hold objects, also for a dtype that stayed a record."""
    match dtype:
        case np.dtype():
            return dtype.itemsize, dtype.hasobject
        case Record("numpy.dtype", (str(code), *_), state=(_, _, _, _, _, _, _, int(flags), *_)) if code[
            1:
        ].isdecimal():
            return int(code[1:]), bool(flags & _HAS_OBJECT_FLAG)
        case _:
            raise FormatError("a joblib array has an invalid dtype")
