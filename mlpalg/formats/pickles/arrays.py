"""Materializing numpy's dtypes, scalars and arrays from their pickled arguments.

An array of a structured or datetime dtype stays a `Record`. No model needs one, and its owner is refused by name.
"""

import math
import re
import sys
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mlpalg.errors import FormatError
from mlpalg.formats.pickles.budget import Budget
from mlpalg.formats.pickles.records import Record
from mlpalg.formats.reading import check_size

_PLAIN_TYPE_CODE = re.compile(r"b1|[iu][1248]|f[248]|c8|c16|[SU][1-9][0-9]{0,6}")
_MAX_RANK = 32
_POINTER_SIZE = 8


def build_dtype(record: Record) -> np.dtype[Any] | Record:
    """Return the dtype of a `numpy.dtype` record that has its state, or the record if the dtype is not plain."""
    match record.args, record.state:
        case ("O" | "O4" | "O8", *_), _:
            return np.dtype(object)
        case (str(code), *_), (_, "<" | ">" | "|" | "=" as byte_order, *_) if _PLAIN_TYPE_CODE.fullmatch(code):
            dtype: np.dtype[Any] = np.dtype(byte_order + code)
            return dtype
        case _:
            return record


def build_scalar(dtype: np.dtype[Any], data: Any, budget: Budget) -> Any:
    """Return a numpy scalar as the equal Python scalar."""
    return data if dtype.hasobject else build_array((), dtype, "C", data, budget).item()


def build_array_from_state(record: Record, state: Any, budget: Budget) -> NDArray[Any] | Record:
    """Return the array that `ndarray.__setstate__` or `MaskedArray.__setstate__` would produce."""
    match state:
        case (int(), shape, np.dtype() as dtype, is_fortran, data):
            return build_array(shape, dtype, "F" if is_fortran else "C", data, budget)
        case (int(), shape, np.dtype() as dtype, is_fortran, data, mask, _):
            order: Literal["C", "F"] = "F" if is_fortran else "C"
            values = build_array(shape, dtype, order, data, budget)
            return np.ma.MaskedArray(values, build_array(shape, np.dtype(bool), order, mask, budget))
        case _:
            return record


def build_array(shape: Any, dtype: np.dtype[Any], order: Literal["C", "F"], data: Any, budget: Budget) -> NDArray[Any]:
    """Return an array in native byte order. `data` is its bytes, or for dtype object its elements in C order."""
    element_count = count_elements(shape)
    if dtype.hasobject:
        if not isinstance(data, list) or len(data) != element_count:
            raise FormatError(f"an object array of shape {shape} does not have {element_count:,} elements")
        budget.reserve_bytes(_POINTER_SIZE * element_count)
        array = np.fromiter(data, object, element_count).reshape(shape)
        budget.register_children(array, data)
        return array
    byte_count = element_count * dtype.itemsize
    if not isinstance(data, bytes | str) or len(data) != byte_count:
        raise FormatError(f"an array of shape {shape} and dtype {dtype} does not have {byte_count:,} bytes")
    budget.reserve_bytes(byte_count)
    buffer = data.encode("latin-1") if isinstance(data, str) else data  # Python 2 pickles bytes as str
    elements = np.frombuffer(buffer, dtype).astype(dtype.newbyteorder("="), copy=False)
    if dtype.kind == "U" and elements.view(np.uint32).max(initial=0) > sys.maxunicode:
        raise FormatError("a string array has an invalid code point")
    return elements.reshape(shape, order=order)


def count_elements(shape: Any) -> int:
    """Validate a shape from a file and return its product."""
    is_shape = isinstance(shape, tuple) and len(shape) <= _MAX_RANK
    if not is_shape or not all(isinstance(size, int) and 0 <= size <= sys.maxsize for size in shape):
        raise FormatError("an array's shape is not a tuple of non-negative integers")
    check_size("an array", [size for size in shape if size])
    return int(math.prod(shape))
