"""Pruning deep nodes whose target intervals have no common solution, although each overlaps the parallelotope.

A dual simplex method pivots from one enclosing parallelotope to the next, towards a violated interval. The pivot rule
is a heuristic. A node is pruned only by the padded range test, in a parallelotope made of its own intervals.
"""

import numpy as np

from mlpalg.sizing.problem import Array
from mlpalg.sizing.refutation.intervals import TargetIntervals
from mlpalg.sizing.refutation.nodes import Nodes
from mlpalg.sizing.witness import enumerate_sums

_PIVOTS_PER_TERM = 4  # for each term
_MAX_RATIO = 1e30  # finite, so that a basis code with a zero coefficient always ranks last


def prune_infeasible_nodes(nodes: Nodes, intervals: TargetIntervals) -> tuple[Nodes, Array]:
    """Drop the full-rank `nodes` whose intervals are proved to have no common solution.

    Also return the last vertex of each, terms × nodes. It fits the intervals unless the pivot limit was reached.
    """
    term_count, feasible, active = len(nodes.inverse), np.ones(len(nodes), dtype=bool), np.arange(len(nodes))
    lowest, highest = _intersect_intervals_by_code(nodes, intervals)
    tolerance = 1e-3 * float((intervals.highs - intervals.lows).min())
    current, points = nodes[active], np.empty_like(nodes.low)
    # The current vertex maximizes costs · basis values, for an arbitrary objective.
    costs = np.repeat(np.linspace(1, 2, term_count, dtype=nodes.low.dtype)[:, None], len(nodes), axis=1)
    for _ in range(_PIVOTS_PER_TERM * term_count):
        vertex = np.where(costs > 0, current.high, current.low) / current.determinant
        points[:, active] = point = np.einsum("tcn,cn->tn", current.inverse, vertex)
        sums = enumerate_sums(point)
        violations = np.maximum(sums - highest, lowest - sums)
        codes = violations.argmax(axis=0)
        worst = codes, np.arange(len(codes))
        rows = current.compute_rows(codes)
        (minima,), (maxima,) = current.compute_ranges(rows[None])
        low, high = np.maximum(minima, lowest[worst]), np.minimum(maxima, highest[worst])
        feasible[active[low > high]] = False
        kept = np.flatnonzero((low <= high) & (violations[worst] > tolerance))
        if not len(kept):
            break
        descent = np.where(sums[worst] > highest[worst], rows, -rows)
        active, costs, lowest, highest, descent, rows, low, high = (
            array.take(kept, axis=-1) for array in (active, costs, lowest, highest, descent, rows, low, high)
        )
        current = current[kept]
        basis_indices, costs = _run_ratio_test(costs, rows / current.determinant, descent)
        current.exchange_basis_codes(np.arange(len(kept)), basis_indices, rows, low, high)
    return nodes[np.flatnonzero(feasible)], points.compress(feasible, axis=1)


def _intersect_intervals_by_code(nodes: Nodes, intervals: TargetIntervals) -> tuple[Array, Array]:
    """Intersect the intervals of the targets that share a code. Both results are codes × nodes."""
    shape = 1 << nodes.units, len(nodes)
    lowest, highest = np.full(shape, -np.inf, nodes.low.dtype), np.full(shape, np.inf, nodes.low.dtype)
    cells = (nodes.codes.astype(np.intp) * len(nodes) + np.arange(len(nodes))).ravel()
    np.maximum.at(lowest.reshape(-1), cells, intervals.lows[nodes.targets].ravel())
    np.minimum.at(highest.reshape(-1), cells, intervals.highs[nodes.targets].ravel())
    return lowest, highest


def _run_ratio_test(costs: Array, rows: Array, descent: Array) -> tuple[Array, Array]:
    """Return the basis index that removes the violation at minimum cost, and the costs after its exchange."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.fmin(np.abs(costs / rows), _MAX_RATIO)
    reduces_violation = (descent > 0) == (costs > 0)
    basis_indices = np.where(rows == 0, np.inf, np.where(reduces_violation, ratios, _MAX_RATIO)).argmin(axis=0)
    selected = basis_indices, np.arange(len(basis_indices))
    step = costs[selected] / rows[selected]
    costs = costs - step * rows
    costs[selected] = step
    return basis_indices, costs
