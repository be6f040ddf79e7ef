"""The array types of the graph."""

import hashlib
import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mlpalg.errors import NetworkError

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

_MIN_CACHED_BYTES = 1 << 16
_DIGEST_BY_ARRAY_ID: dict[int, bytes] = {}


def freeze_array(values: ArrayLike, description: str, dtype: DTypeLike = np.float32) -> Floats:
    """Return `values` as a finite, read-only array. It is a copy unless `values` is read-only and owns its data."""
    is_frozen = isinstance(values, np.ndarray) and values.flags.owndata and not values.flags.writeable
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.array(values, dtype=dtype, order="C", copy=None if is_frozen else True)
    # The extremes are NaN or infinite if any entry is, and finding them allocates no second array.
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        raise NetworkError(f"the {description} holds non-finite values (NaN, infinity, or too large for {array.dtype})")
    array.flags.writeable = False
    return array


def compute_array_digest(array: NDArray[Any]) -> bytes:
    """Return the hash of a frozen array. It is cached for the array's lifetime: rebuilt nodes share weights."""
    if array.nbytes < _MIN_CACHED_BYTES:
        return hashlib.sha256(array.data).digest()
    key = id(array)
    if key not in _DIGEST_BY_ARRAY_ID:
        _DIGEST_BY_ARRAY_ID[key] = hashlib.sha256(array.data).digest()
        weakref.finalize(array, _DIGEST_BY_ARRAY_ID.pop, key, None)
    return _DIGEST_BY_ARRAY_ID[key]
