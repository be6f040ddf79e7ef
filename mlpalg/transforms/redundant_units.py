"""Removing constant, duplicate and unused hidden units without changing the function.

One pass of value numbering writes each unit as factor · base + offset, where the base identifies a function of the
input. Each Dense layer then reads one unit for each base, and no constant. That leaves the other units unused.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.nodes import Activate, Concat, Dense, Node, Scale, Select
from mlpalg.graph.traversal import fold_graph, list_nodes
from mlpalg.transforms.unit_groups import UnitGroups
from mlpalg.transforms.unused_units import find_required_units

_HOMOGENEOUS_ACTIVATIONS = ("relu", "leaky_relu", "abs")  # f(c·t) = c·f(t) for c > 0
_ODD_ACTIVATIONS = ("tanh", "softsign")  # f(−t) = −f(t)
_CLIPPING_ACTIVATIONS = ("relu", "capped_relu", "hard_sigmoid", "step")  # monotonic, and constant on a half-line
_TOLERANCE_ULPS = 2  # the rounding error of two weights that were multiplied by a common factor


class _UnitForms(NamedTuple):
    """A rebuilt node, with each unit as factor · base + offset. A constant has the factor 0.

    Attributes:
        bounds: A lower and an upper bound of each unit for all inputs, as 2 × width.
    """

    node: Node
    base: Integers
    factor: Floats
    offset: Floats
    bounds: Floats


def remove_redundant_units(output: Node) -> Node:
    """Return the same function and layers, without hidden units that are constant, unused or multiples of another.

    A layer retains at least one unit. The units of a LayerNorm all count for its statistics, so they all remain.
    """
    while True:
        reduced = _remove_unused_channels(fold_graph(output, _ValueNumbering().visit_node).node)
        if _count_parameters(reduced) >= _count_parameters(output):
            return output
        output = reduced


def _count_parameters(output: Node) -> int:
    return sum(node.parameter_count for node in list_nodes(output))


def _remove_unused_channels(output: Node) -> Node:
    """Unlike `remove_unused_units`, this inserts no Select nodes, so the result has the same architecture."""
    structure = UnitGroups(output)
    required = find_required_units(structure.nodes)
    kept = []
    for group in structure.groups:
        is_required = np.vstack([required[node][units] for node, units in group.units.items()]).any(axis=0)
        is_required[0] |= not is_required.any()
        kept.append(np.flatnonzero(is_required))
    return structure.select_channels(kept)


class _ValueNumbering:
    def __init__(self) -> None:
        self._base_count = 0

    @np.errstate(all="ignore")
    def visit_node(self, node: Node, sources: list[_UnitForms]) -> _UnitForms:
        if not sources:
            ones = np.ones(node.width)
            return _UnitForms(node, self._number_keys(np.arange(node.width)), ones, 0 * ones, node.compute_bounds([]))
        if isinstance(node, Dense):
            return self._visit_dense(node, sources[0])
        node = node.with_sources([source.node for source in sources])
        bounds = _compute_bounds(node, [source.bounds for source in sources])
        if isinstance(node, Scale):
            _, base, factor, offset, _ = sources[0]
            return _UnitForms(node, base, factor * node.factor, offset * node.factor + node.shift, bounds)
        if isinstance(node, Select | Concat):
            base, factor, offset = node.forward([np.array(source[1:4]) for source in sources], ())
            return _UnitForms(node, base.astype(int), factor, offset, bounds)
        return self._visit_nonlinear(node, sources, bounds)

    def _visit_dense(self, node: Dense, source: _UnitForms) -> _UnitForms:
        kernel, bias = _merge_kernel_rows(node, source)
        rebuilt = node.with_sources([source.node], kernel=kernel, bias=bias)
        # The first nonzero weight is the one pivot that rounding errors cannot move.
        factor = kernel[(kernel != 0).argmax(axis=0), np.arange(node.width)]
        directions = kernel / np.where(factor == 0, 1, factor)
        base = self._number_keys(_find_first_equal_columns(directions, node.dtype))
        return _UnitForms(rebuilt, base, factor, bias, _compute_dense_bounds(kernel, bias, source.bounds))

    def _visit_nonlinear(self, node: Node, sources: Sequence[_UnitForms], bounds: Floats) -> _UnitForms:
        factor: Floats = np.ones(node.width)
        if isinstance(node, Activate) and node.activation.name in _HOMOGENEOUS_ACTIVATIONS:
            factor = abs(sources[0].factor)
        elif isinstance(node, Activate) and node.activation.name in _ODD_ACTIVATIONS:
            factor = np.sign(sources[0].factor)
        factor = np.where(factor == 0, 1, factor)
        bases = np.array([source.base for source in sources])
        coefficients = np.vstack([np.array([source.factor, source.offset]) / factor for source in sources])
        first_indices = _find_first_equal_columns(np.vstack([bases, coefficients]), node.dtype)
        is_exact = (bases == bases[:, first_indices]).all(axis=0)
        base = self._number_keys(np.where(is_exact, first_indices, np.arange(node.width)))
        is_constant = (bounds[0] == bounds[1]) & np.isfinite(bounds[0])
        return _UnitForms(node, base, np.where(is_constant, 0, factor), np.where(is_constant, bounds[0], 0), bounds)

    def _number_keys(self, keys: Integers) -> Integers:
        """Return bases that no other node has, for `keys` below `len(keys)`."""
        self._base_count += len(keys)
        return keys + (self._base_count - len(keys))


def _merge_kernel_rows(node: Dense, source: _UnitForms) -> tuple[Floats, Floats]:
    """Return a kernel and bias that read no constant unit, and only one unit for each base."""
    kernel, bias = node.kernel.astype(np.float64), node.bias.astype(np.float64)
    # The unit with the least offset relative to its factor holds the base with the least rounding error.
    order = np.lexsort([-abs(source.factor), abs(source.offset / source.factor)])  # constants sort last
    _, first, inverse = np.unique(source.base[order], return_index=True, return_inverse=True)
    representatives = np.empty_like(order)
    representatives[order] = order[first[inverse]]
    is_constant = source.factor == 0
    merged = np.flatnonzero(is_constant | (representatives != np.arange(len(order))))
    targets = representatives[merged]
    ratios = np.where(is_constant[merged], 0, source.factor[merged] / source.factor[targets])
    rows = kernel[merged]
    kernel[merged] = 0
    np.add.at(kernel, targets, ratios[:, None] * rows)
    return kernel, bias + (source.offset[merged] - ratios * source.offset[targets]) @ rows


def _find_first_equal_columns(matrix: Floats, dtype: np.dtype[np.floating]) -> Integers:
    """Return, for each column, the index of the first column that equals it within the rounding error of `dtype`."""
    tolerance = _TOLERANCE_ULPS * float(np.finfo(dtype).eps)
    projections = np.random.default_rng(0).uniform(1, 2, len(matrix)) @ matrix
    order = np.argsort(projections, kind="stable")
    ordered = matrix.T[order]
    is_equal = (abs(ordered[1:] - ordered[:-1]) <= tolerance * abs(ordered[1:])).all(axis=1)
    starts = np.flatnonzero(np.append(True, ~is_equal))
    first_indices = np.empty_like(order)
    first_indices[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(order)))
    return first_indices


def _compute_dense_bounds(kernel: Floats, bias: Floats, source: Floats) -> Floats:
    """Unlike `Dense.compute_bounds`, this keeps a finite bound of a unit whose inputs are bounded on one side."""
    positive, negative = kernel.clip(min=0), kernel.clip(max=0)
    is_infinite = ~np.isfinite(source)
    finite = np.where(is_infinite, 0, source)
    is_unbounded = is_infinite @ positive - is_infinite[::-1] @ negative > 0
    return np.where(is_unbounded, [[-np.inf], [np.inf]], finite @ positive + finite[::-1] @ negative + bias)


def _compute_bounds(node: Node, sources: Sequence[Floats]) -> Floats:
    """Tighten `Node.compute_bounds` where a unit may be constant."""
    is_constant = np.all([source[0] == source[1] for source in sources], axis=0) if _is_elementwise(node) else False
    if isinstance(node, Activate) and node.activation.name in _CLIPPING_ACTIVATIONS:
        return node.forward(sources, ())
    return np.where(is_constant, node.forward(sources, node.weights), node.compute_bounds(sources))


def _is_elementwise(node: Node) -> bool:
    return node.is_separable and not isinstance(node, Select | Concat)
