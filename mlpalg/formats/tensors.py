"""Nodes with a shape. Model files have tensors; a node holds the same values flattened row-major."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.errors import FormatError
from mlpalg.formats.reading import MAX_WIDTH, check_size
from mlpalg.graph import build
from mlpalg.graph.activations import RELU, Activation, get_activation
from mlpalg.graph.arrays import Integers
from mlpalg.graph.nodes import Dense, Node, Operation, Product, Quotient

Shape = tuple[int, ...]

MAX_PART_COUNT = 10_000  # the number of parts into which one operation may split a tensor
_MAX_EXPONENT = 16


class Tensor(NamedTuple):
    """A node and the shape of one of its rows. Shapes and axes here exclude the batch axis."""

    node: Node
    shape: Shape

    def get_column_indices(self) -> Integers:
        """Return each entry's column index, in the tensor's shape. Rearranged, it is the input of `select_columns`."""
        return np.arange(self.node.width).reshape(self.shape)

    def select_columns(self, indices: Integers) -> Tensor:
        """Select the columns `indices`, in that array's shape."""
        check_size("a layer", indices.shape, MAX_WIDTH)
        node = build.select(self.node, indices.ravel())
        return Tensor(self.node if node == self.node else node, indices.shape)  # an equal node would lack the name

    def reshape(self, shape: Sequence[int]) -> Tensor:
        """Give the same values another shape, in which one entry may be −1."""
        known_size = math.prod(size for size in shape if size != -1)
        resolved = tuple(self.node.width // max(known_size, 1) if size == -1 else size for size in shape)
        if math.prod(resolved) != self.node.width or min(resolved, default=1) < 1:
            raise FormatError(f"cannot reshape {self.shape} to {tuple(shape)}")
        return Tensor(self.node, resolved)

    def transpose(self, permutation: Sequence[int]) -> Tensor:
        return self.select_columns(self.get_column_indices().transpose(permutation))

    def broadcast(self, shape: Shape) -> Tensor:
        return self if shape == self.shape else self.select_columns(np.broadcast_to(self.get_column_indices(), shape))

    def scale(self, factor: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Tensor:
        """Return self · factor + shift, for constants that broadcast against the tensor with its batch axis."""
        batch_size, *sizes = np.broadcast_shapes((1, *self.shape), np.shape(factor), np.shape(shift))
        if batch_size != 1 or len(sizes) != len(self.shape):
            raise FormatError(f"constants of shapes {np.shape(factor)}, {np.shape(shift)} do not fit {self.shape}")
        expanded = self.broadcast(tuple(sizes))
        per_unit = (np.broadcast_to(constant, (1, *sizes)).ravel() for constant in (factor, shift))
        return Tensor(build.scale(expanded.node, *per_unit), expanded.shape)

    def apply_dense(self, kernel: ArrayLike, bias: ArrayLike = 0.0) -> Tensor:
        """Apply a dense layer, its kernel as inputs × units, along the last axis."""
        check_size("a layer repeated along an axis", (*self.shape[:-1], *np.shape(kernel)))
        return self.apply_along_last_axis(lambda row: Dense(row, kernel, bias))

    def apply_activation(self, activation: Activation) -> Tensor:
        """Apply an activation. A softmax runs along the last axis."""
        if activation.elementwise:
            return Tensor(build.activate(self.node, activation), self.shape)
        return self.apply_along_last_axis(lambda row: build.activate(row, activation))

    def apply_prelu(self, slopes: ArrayLike) -> Tensor:
        """Apply a leaky ReLU with a slope for each unit: relu(t) − slope · relu(−t)."""
        negative_part = self.scale(-1).apply_activation(RELU).scale(-np.asarray(slopes))
        return reduce_tensors([self.apply_activation(RELU), negative_part], "sum")

    def apply_along_last_axis(self, create_node: Callable[[Node], Node]) -> Tensor:
        """Apply `create_node` to each vector along the last axis."""
        if not self.shape:
            raise FormatError("a tensor with only a batch axis has no feature axis to compute along")
        if math.prod(self.shape[:-1]) == 1:
            node = create_node(self.node)
            return Tensor(node, (*self.shape[:-1], node.width))
        check_size("a layer repeated along an axis", self.shape[:-1], MAX_PART_COUNT)
        row_indices = self.get_column_indices().reshape(-1, self.shape[-1])
        rows = [create_node(build.select(self.node, indices)) for indices in row_indices]
        return Tensor(build.concat(rows), (*self.shape[:-1], rows[0].width))

    def apply_along_axes(self, axes: Sequence[int], create_node: Callable[[Node], Node]) -> Tensor:
        """Apply `create_node` to each group of values that `axes` span.

        If the width changes, the units of the result lie along the first of `axes`, and the others have size 1.
        """
        other_axes = [axis for axis in range(len(self.shape)) if axis not in axes]
        permutation = [*other_axes, *axes]
        transposed = self.transpose(permutation)
        result = transposed.reshape([*transposed.shape[: len(other_axes)], -1]).apply_along_last_axis(create_node)
        shape = transposed.shape if result.node.width == self.node.width else (*result.shape, *[1] * (len(axes) - 1))
        return result.reshape(shape).transpose(np.argsort(permutation).tolist())

    def reduce_axes(self, axes: Sequence[int], operation: str) -> Tensor:
        """Take the sum, mean, max, min or prod over `axes`, which keep size 1."""
        count = math.prod(self.shape[axis] for axis in axes)
        if operation in ("sum", "mean"):
            kernel = np.full((count, 1), 1 / count if operation == "mean" else 1.0)
            return self.apply_along_axes(axes, lambda node: Dense(node, kernel))
        check_size(f"the axis of a {operation}", [count], MAX_PART_COUNT)
        shape = [1 if axis in axes else size for axis, size in enumerate(self.shape)]
        indices = np.moveaxis(self.get_column_indices(), axes, range(len(axes)))
        parts = [self.select_columns(part) for part in indices.reshape(count, *shape)]
        if operation == "prod":
            return multiply_tensors(parts)
        return reduce_tensors(parts, "max" if operation == "max" else "min")

    def raise_to_power(self, exponent: float | None) -> Tensor:
        """Return self ** exponent, by square roots and repeated squaring. None is an exponent that is not a scalar."""
        if not exponent or abs(exponent) > _MAX_EXPONENT or not (2 * exponent).is_integer():
            raise FormatError(f"its exponent must be one non-zero multiple of 0.5 within ±{_MAX_EXPONENT}")
        if exponent < 0:
            return divide_tensors([self.scale(0.0, 1.0), self.raise_to_power(-exponent)])
        if exponent == 1:
            return self
        if not exponent.is_integer():
            root = self.apply_activation(get_activation("sqrt"))
            return root if exponent < 1 else multiply_tensors([self.raise_to_power(exponent // 1), root])
        even_power = self.raise_to_power(exponent // 2).apply_activation(get_activation("square"))
        return multiply_tensors([even_power, self]) if exponent % 2 else even_power


def reduce_tensors(tensors: Sequence[Tensor], operation: Operation) -> Tensor:
    """Take the elementwise max, min or sum, with broadcasting."""
    nodes, shape = _broadcast_tensors(tensors, operation)
    return Tensor(build.reduce(nodes, operation), shape)


def multiply_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Take the elementwise product, with broadcasting."""
    nodes, shape = _broadcast_tensors(tensors, "product")
    return Tensor(reduce(lambda left, right: Product([left, right]), nodes), shape)


def divide_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Take the elementwise quotient of [numerator, denominator], with broadcasting."""
    nodes, shape = _broadcast_tensors(tensors, "quotient")
    return Tensor(Quotient(nodes), shape)


def concatenate_tensors(tensors: Sequence[Tensor], axis: int) -> Tensor:
    offsets = np.cumsum([0, *(tensor.node.width for tensor in tensors)])
    check_size("a concatenation", offsets[-1:].tolist(), MAX_WIDTH)
    indices = np.concatenate(
        [tensor.get_column_indices() + offsets[index] for index, tensor in enumerate(tensors)], axis=axis
    )
    return Tensor(build.concat([tensor.node for tensor in tensors]), (int(offsets[-1]),)).select_columns(indices)


def _broadcast_tensors(tensors: Sequence[Tensor], operation: str) -> tuple[list[Node], Shape]:
    """Broadcast tensors of one rank. Between different ranks, the batch axis would align with a feature axis."""
    shapes = list(dict.fromkeys(tensor.shape for tensor in tensors))
    if len({len(shape) for shape in shapes}) > 1:
        raise FormatError(f"cannot take the {operation} of shapes {shapes}")
    shape = np.broadcast_shapes(*shapes)
    return [tensor.broadcast(shape).node for tensor in tensors], shape
