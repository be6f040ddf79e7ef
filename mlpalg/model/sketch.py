"""A summary of the distribution of training rows, stored with a network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

import numpy as np
from numpy.typing import DTypeLike

from mlpalg.errors import NetworkError, prefix_errors
from mlpalg.graph.arrays import Floats, Integers, freeze_array

_AXES = {
    "low": ("columns",),
    "high": ("columns",),
    "counts": ("groups",),
    "centres": ("groups", "columns"),
    "factors": ("groups", "rank", "columns"),
    "spreads": ("groups", "columns"),
}


@dataclass(frozen=True, eq=False)
class Sketch:
    """The rows of one class as a mixture of Gaussians, one for each group of rows, over the input columns `columns`.

    `label` is the class of the rows, if they had one. `arrays` holds the aggregates by name:

    - `low`, `high` (columns): the bounds of the rows, excluding outliers.
    - `counts` (groups) and `centres` (groups × columns): the size and mean of each group.
    - `factors` (groups × rank × columns) and `spreads` (groups × columns): its covariance, FᵀF + diag(spreads²).
    """

    label: str | None
    columns: tuple[int, ...]
    arrays: Mapping[str, Floats]
    dtype: DTypeLike = np.float32

    def __post_init__(self) -> None:
        arrays = {name: freeze_array(array, f"sketch's {name}", self.dtype) for name, array in self.arrays.items()}
        object.__setattr__(self, "arrays", MappingProxyType(arrays))
        with prefix_errors("invalid sketch"):
            self._validate()

    def _validate(self) -> None:
        if not isinstance(self.label, str | None):
            raise NetworkError(f"label must be a string or None, not {self.label!r}")
        if not self.columns or not all(isinstance(column, int) for column in self.columns):
            raise NetworkError(f"columns must be a non-empty list of integers, not {self.columns!r}")
        if set(self.arrays) != set(_AXES):
            raise NetworkError(f"arrays must have the keys {sorted(_AXES)}, not {sorted(self.arrays)}")
        sizes = {"columns": len(self.columns)}
        for name, axes in _AXES.items():
            shape = self.arrays[name].shape
            expected = tuple(sizes.setdefault(axis, size) for axis, size in zip(axes, shape, strict=False))
            if len(shape) != len(axes) or shape != expected or 0 in shape:
                described = " × ".join(str(sizes.get(axis) or axis) for axis in axes)
                raise NetworkError(f"{name} must have the shape {described}, not {shape}")
        if self.arrays["counts"].min() < 1 or self.arrays["spreads"].min() < 0:
            raise NetworkError("counts must be at least 1, and spreads at least 0")
        low, high = self.arrays["low"], self.arrays["high"]
        if (low > high).any():
            index = int((low > high).argmax())
            raise NetworkError(f"low[{index}]={low[index]} exceeds high[{index}]={high[index]}")

    def __reduce__(self) -> tuple[object, ...]:
        return Sketch, (self.label, self.columns, dict(self.arrays), self.dtype)

    @property
    def row_count(self) -> int:
        """The number of rows summarized."""
        return round(float(self.arrays["counts"].sum(dtype=float)))

    def sample_rows(self, count: int, rng: np.random.Generator) -> Floats:
        """Return synthetic rows that are distributed like the summarized ones, as count × columns, group by group."""
        counts, centres, factors, spreads = (self.arrays[name] for name in ("counts", "centres", "factors", "spreads"))
        rows = rng.standard_normal((count, len(self.columns)), np.float32).astype(self.dtype, copy=False)
        ends = np.cumsum(rng.multinomial(count, counts.astype(float) / counts.sum(dtype=float)))
        for group, part in enumerate(np.split(rows, ends[:-1])):
            part *= spreads[group]
            part += rng.standard_normal((len(part), factors.shape[1]), np.float32) @ factors[group]
            part += centres[group]
        return np.clip(rows, self.arrays["low"], self.arrays["high"], out=rows)

    def remap_columns(self, indices: Integers) -> Sketch:
        """Return the sketch for a network whose input column `indices[i]` is this one's column i."""
        return replace(self, columns=tuple(indices[list(self.columns)].tolist()))

    def _get_key(self) -> tuple[object, ...]:
        contents = sorted((name, array.astype(float).tobytes()) for name, array in self.arrays.items())
        return self.label, self.columns, *contents

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sketch) and self._get_key() == other._get_key()

    def __hash__(self) -> int:
        return hash((self.label, self.columns))


def sample_sketch_rows(sketches: Sequence[Sketch], base: Floats, rng: np.random.Generator) -> Floats:
    """Overwrite the sketched columns of `base`, rows × inputs, with synthetic rows, and return it.

    Sketches of the same columns get equal numbers of rows. Other columns, as in a product, are independent.
    """
    for columns in sorted({tuple(sorted(sketch.columns)) for sketch in sketches}, key=len):
        matching = [sketch for sketch in sketches if tuple(sorted(sketch.columns)) == columns]
        for sketch, rows in zip(matching, np.array_split(rng.permutation(len(base)), len(matching)), strict=True):
            base[rows[:, None], sketch.columns] = sketch.sample_rows(len(rows), rng)
    return base
