"""Node values as affine functions of the units of one layer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.nodes import Concat, Dense, Node, Reduce, Scale, Select


class Affine(NamedTuple):
    """layer[:, units] @ matrix + bias, in float64. Without a matrix, just those units."""

    units: Integers
    matrix: Floats | None = None
    bias: Floats | float = 0.0

    @property
    def width(self) -> int:
        return len(self.units) if self.matrix is None else int(self.matrix.shape[1])

    def get_matrix(self) -> Floats:
        return np.eye(self.width) if self.matrix is None else self.matrix

    def get_bias(self) -> Floats:
        return np.broadcast_to(self.bias, self.width)

    def scale(self, factor: Floats | float, shift: Floats | float = 0.0) -> Affine:
        return Affine(self.units, self.get_matrix() * factor, self.get_bias() * factor + shift)


def concatenate_affine(values: Sequence[Affine], units: Integers) -> tuple[Floats, Floats]:
    """Return the matrix and bias that give all the values from `units`, which are sorted and hold all of theirs."""
    matrix = np.zeros((len(units), sum(value.width for value in values)))
    start = 0
    for value in values:
        rows = np.searchsorted(units, value.units)
        if value.matrix is None:
            matrix[rows, start + np.arange(value.width)] = 1
        elif len(np.unique(rows)) == len(rows):
            matrix[rows, start : start + value.width] = value.matrix
        else:
            np.add.at(matrix[:, start : start + value.width], rows, value.matrix)
        start += value.width
    return matrix, np.concatenate([value.get_bias() for value in values])


def apply_affine_node(node: Node, sources: Sequence[Affine]) -> Affine:
    """Return the value of an affine node: a Dense, Scale, Select, Concat or sum."""
    first = sources[0]
    match node:
        case Dense():
            kernel = node.kernel.astype(np.float64)
            matrix = kernel if first.matrix is None else first.matrix @ kernel
            return Affine(first.units, matrix, first.get_bias() @ kernel + node.bias)
        case Scale():
            return first.scale(node.factor, node.shift)
        case Select() if first.matrix is None:
            return Affine(first.units[node.columns])
        case Select():
            return Affine(first.units, first.get_matrix()[:, node.columns], first.get_bias()[node.columns])
        case Concat() | Reduce(operation="sum"):
            return _join_affine(node, sources)
    raise NotImplementedError(f"no affine rule for {node.kind}")


def _join_affine(node: Node, sources: Sequence[Affine]) -> Affine:
    units = np.concatenate([source.units for source in sources])
    if isinstance(node, Concat) and all(source.matrix is None for source in sources):
        return Affine(units)
    units = np.unique(units)
    joined, bias = concatenate_affine(sources, units)
    if isinstance(node, Concat):
        return Affine(units, joined, bias)
    matrices, biases = joined.reshape(len(units), -1, node.width), bias.reshape(-1, node.width)
    return Affine(units, matrices.sum(axis=1), biases.sum(axis=0))
