"""Validation of the feature matrices that networks are trained on."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mlpalg.errors import DataError
from mlpalg.graph.arrays import Floats, Mask

MAX_MAGNITUDE = 1e30  # Beyond this or below its reciprocal, weights would leave the range of float32.


def validate_features(
    x: ArrayLike, names: Sequence[str] | None = None, dtype: DTypeLike = np.float32
) -> tuple[Floats, tuple[str, ...] | None]:
    """Return `x` as rows × features in `dtype`, and the feature names. Refuse a column that `dtype` cannot represent.

    `names` defaults to the columns of a data frame. A vector is one feature, and further axes are flattened.
    """
    columns = list(getattr(x, "columns", ()))
    if names is None and columns and all(isinstance(column, str) for column in columns):
        names = columns
    rows = _convert_to_matrix(x)
    if names is not None and len(names) != rows.shape[1]:
        raise DataError(f"{len(names)} feature names do not fit {rows.shape[1]} columns")
    for index in np.flatnonzero(_screen_columns(rows, np.dtype(dtype))).tolist():
        if problem := _diagnose_column(rows[:, index].astype(np.float64), np.dtype(dtype)):
            subject = f"the column at index {index}" if names is None else f"column {names[index]!r}"
            raise DataError(f"{subject} {problem}")
    return np.ascontiguousarray(rows, dtype), None if names is None else tuple(names)


def _convert_to_matrix(x: ArrayLike) -> Floats:
    try:
        rows = np.asarray(x)
        if rows.dtype.kind != "f":
            rows = rows.astype(np.float64, casting="safe" if rows.dtype.kind in "cmM" else "unsafe")
    except (TypeError, ValueError) as error:
        raise DataError(f"the features are not an array of numbers: {error}") from error
    if not rows.ndim or not rows.size:
        raise DataError(f"the features are empty: their shape is {rows.shape}")
    return rows.reshape(len(rows), -1)


def _screen_columns(rows: Floats, dtype: np.dtype) -> Mask:
    """Flag the columns whose extremes allow a problem, given that a standard deviation is at least range / √(2n)."""
    low, high = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
    with np.errstate(all="ignore"):
        magnitude, extent = np.maximum(-low, high), high - low
        resolution: Floats = magnitude * float(np.finfo(dtype).eps)
        min_extent: Floats = (1000 * math.sqrt(2 * len(rows)) * resolution).clip(min=1 / MAX_MAGNITUDE)
        return np.asarray(~(magnitude <= MAX_MAGNITUDE) | ((extent > 0) & (extent < min_extent)))


def _diagnose_column(column: Floats, dtype: np.dtype) -> str | None:
    if not np.isfinite(column).all():
        return f"holds NaN or infinity, first in the row at index {np.isfinite(column).argmin()}"
    magnitude, extent = np.abs(column).max(), np.ptp(column)
    if magnitude > MAX_MAGNITUDE:
        return f"reaches {magnitude:.3g}, above the limit of {MAX_MAGNITUDE:g}. Rescale the column."
    if extent <= 8 * np.spacing(magnitude):
        return None  # constant up to rounding error
    if extent < 1 / MAX_MAGNITUDE:
        return f"varies by only {extent:.3g}, below the limit of {1 / MAX_MAGNITUDE:g}. Rescale the column."
    # Integers, such as timestamps, are exact to their last digit. Measurements tolerate more rounding.
    tolerance = column.std() / (1000 if (column == column.round()).all() else 10)
    if np.abs(column.astype(dtype) - column).max() > tolerance:
        return (
            f"runs from {column.min():.15g} to {column.max():.15g}, where {dtype}, the network's precision, cannot "
            f"resolve steps under {np.spacing(dtype.type(magnitude)):.3g}. Subtract an offset, or leave the column out."
        )
    return None
