"""Nodes that are affine functions of their sources.

Values are column-major, so that numpy's inner loops run along the rows, which are many, and not along the units, of
which there may be one.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mlpalg.errors import NetworkError
from mlpalg.graph.arrays import Floats, Integers, Mask, freeze_array
from mlpalg.graph.nodes.base import Node, UnaryNode, UnitSelection, VariadicNode, repeat_bounds


class AffineNode(Node):
    @property
    def is_affine(self) -> bool:
        return True


class Dense(AffineNode, UnaryNode):
    """source @ kernel + bias, with the kernel as inputs × units."""

    kernel: Floats
    bias: Floats
    weight_names = ("kernel", "bias")

    def __init__(self, source: Node, kernel: ArrayLike, bias: ArrayLike = 0.0) -> None:
        kernel = freeze_array(kernel, "kernel", source.dtype)
        if kernel.ndim != 2 or len(kernel) != source.width:
            raise NetworkError(f"a kernel of shape {kernel.shape} cannot take {source.width} inputs")
        width = kernel.shape[1]
        self._initialize([source], width, kernel=kernel, bias=_broadcast_to_units(bias, width, "bias", source.dtype))

    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        kernel, bias = weights
        return _apply_dense(kernel.T, bias[:, None], sources[0])

    def bind_forward(self, overwrite: bool) -> Callable[..., Floats]:
        return partial(_apply_dense, self.kernel.T, self.bias[:, None])

    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        return [np.dot(weights[0], gradient.T).T]

    def compute_weight_gradients(self, gradient: Floats, sources: Sequence[Floats], out: Sequence[Floats]) -> None:
        np.matmul(sources[0].T, gradient, out=out[0])
        np.add.reduce(gradient, axis=0, out=out[1])

    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        if not np.isfinite(sources[0]).all():
            return repeat_bounds(-np.inf, np.inf, self.width)
        center = sources[0].mean(axis=0) @ self.kernel + self.bias
        radius = np.ptp(sources[0], axis=0) / 2 @ np.abs(self.kernel)
        return np.array([center - radius, center + radius])

    def find_required_units(self, units: Mask) -> list[Mask]:
        required = (self.kernel != 0)[:, units].any(axis=1)
        if not required.any():  # a constant still needs a source
            required[0] = True
        return [required]

    def select_units(self, units: Integers, selection: UnitSelection) -> Node:
        rows = selection.get_units(self.source)
        source = selection.select(self.source, rows)
        return self.with_sources([source], kernel=self.kernel[np.ix_(rows, units)], bias=self.bias[units])


class Scale(AffineNode, UnaryNode):
    """source · factor + shift, elementwise."""

    factor: Floats
    shift: Floats
    weight_names = ("factor", "shift")

    def __init__(self, source: Node, factor: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> None:
        factor = _broadcast_to_units(factor, source.width, "scale", source.dtype)
        shift = _broadcast_to_units(shift, source.width, "offset", source.dtype)
        self._initialize([source], source.width, factor=factor, shift=shift)

    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        factor, shift = weights
        output: Floats = np.multiply(sources[0], factor, out=sources[0] if overwrite else None)
        output += shift
        return output

    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        return [gradient * weights[0]]

    def compute_weight_gradients(self, gradient: Floats, sources: Sequence[Floats], out: Sequence[Floats]) -> None:
        np.add.reduce(gradient * sources[0], axis=0, out=out[0])
        np.add.reduce(gradient, axis=0, out=out[1])

    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        return np.sort(np.where(self.factor == 0, 0, sources[0]) * self.factor + self.shift, axis=0)

    def select_units(self, units: Integers, selection: UnitSelection) -> Node:
        source = selection.select(self.source, units)
        return self.with_sources([source], factor=self.factor[units], shift=self.shift[units])


class Select(AffineNode, UnaryNode):
    """Some columns of the source, in any order, repeats allowed."""

    columns: Integers

    def __init__(self, source: Node, columns: Iterable[int]) -> None:
        indices = np.array(columns if isinstance(columns, np.ndarray) else list(columns), np.int64)
        if indices.size and not 0 <= indices.min() <= indices.max() < source.width:
            raise NetworkError(f"columns {indices.min()} to {indices.max()} are not all among {source.width} units")
        indices.flags.writeable = False
        self._initialize([source], len(indices), columns=indices)

    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        return sources[0].T[self.columns].T

    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        transposed = np.zeros((self.source.width, len(gradient)), gradient.dtype)
        np.add.at(transposed, self.columns, gradient.T)
        return [transposed.T]

    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        return self.forward(sources, ())

    def find_required_units(self, units: Mask) -> list[Mask]:
        return [np.bincount(self.columns[units], minlength=self.source.width) > 0]

    def select_units(self, units: Integers, selection: UnitSelection) -> Node:
        return selection.select(self.source, self.columns[units])


class Concat(AffineNode, VariadicNode):
    """The sources side by side."""

    def __init__(self, sources: Sequence[Node]) -> None:
        if len(sources) < 2:
            raise NetworkError("a concatenation needs at least two sources")
        self._initialize(sources, sum(source.width for source in sources))

    def split(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Split an array whose last axis has an entry for each unit among the sources."""
        return np.split(values, np.cumsum([source.width for source in self.sources])[:-1], axis=-1)

    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        output = np.empty((len(sources[0]), self.width), sources[0].dtype, order="F")
        return np.concatenate(sources, axis=1, out=output)

    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        return self.split(gradient)

    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        return self.forward(sources, ())

    def find_required_units(self, units: Mask) -> list[Mask]:
        return self.split(units)

    def select_units(self, units: Integers, selection: UnitSelection) -> Node:
        masks = zip(self.sources, self.split(np.isin(np.arange(self.width), units)), strict=True)
        parts = [selection.select(source, np.flatnonzero(mask)) for source, mask in masks if mask.any()]
        return self.with_sources(parts) if len(parts) > 1 else parts[0]


def _apply_dense(transposed_kernel: Floats, bias_column: Floats, rows: Floats) -> Floats:
    columns: Floats = transposed_kernel.dot(rows.T)
    columns += bias_column
    return columns.T


def _broadcast_to_units(values: ArrayLike, width: int, description: str, dtype: np.dtype[Any]) -> Floats:
    if np.shape(values) not in ((), (width,)):
        raise NetworkError(f"a {description} of shape {np.shape(values)} does not fit {width} units")
    # Adding zero turns −0.0 into 0.0, so that equal vectors have equal digests.
    return freeze_array(np.broadcast_to(values, width) + np.float32(0), description, dtype)
