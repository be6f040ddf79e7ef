"""Branching for dense problems, whose targets need nearly all of the 2ⁿ codes.

Symmetry is broken by inverting and sorting the units so that 0 ≤ w₁ ≤ ... ≤ wₙ. Setting bit 1, or moving a set bit to
the next unit, then cannot decrease a code's value. This partial order is known before any weight is, so bounds
propagate from determined to undetermined codes, and counting prunes at every rank.
"""

import numpy as np

from mlpalg.sizing.problem import Array
from mlpalg.sizing.refutation import target_selection
from mlpalg.sizing.refutation.branching import build_basis_children, build_narrowed_children
from mlpalg.sizing.refutation.intervals import TargetIntervals, list_true_indices
from mlpalg.sizing.refutation.nodes import Nodes, create_empty_node


class DenseBrancher:
    """Branches with sorted, non-negative weights."""

    def __init__(self, intervals: TargetIntervals, units: int) -> None:
        self._intervals, self._units = intervals, units
        # Pairs (lower, higher) of codes one move apart, in an order that propagates bounds in one pass.
        moves = [(0, 1), *((1 << unit, 2 << unit) for unit in range(units - 1))]
        self._ordered_pairs = [
            (code, code - cleared + added)
            for code in range(1 << units)
            for cleared, added in moves
            if code & (cleared | added) == cleared
        ]
        at_most = np.eye(1 << units, dtype=bool)  # [s, t]: is the value of t at most that of s?
        for lower, higher in self._ordered_pairs:
            at_most[higher] |= at_most[lower]
        # The separated targets above a target need codes that can exceed its own, and likewise those below.
        above = (intervals.lows[intervals.separated] > intervals.highs[:, None]).sum(axis=1)
        below = (intervals.highs[intervals.separated] < intervals.lows[:, None]).sum(axis=1)
        self._allowed = (above[:, None] <= (~at_most).sum(axis=1)) & (below[:, None] <= (~at_most).sum(axis=0))

    def create_roots(self) -> Nodes:
        """Create a root for each code that the lowest target can have."""
        lowest = self._intervals.lows.argmin(axis=0, keepdims=True)
        codes = np.flatnonzero(self._allowed[lowest])
        return build_basis_children(
            self._intervals,
            create_empty_node(self._units, self._intervals.lows.dtype),
            lowest,
            codes,
            np.zeros_like(codes),
        )

    def expand_nodes(self, nodes: Nodes, estimates: Array) -> list[Nodes]:
        """Return the children of `nodes`, as `Brancher.expand_nodes` does."""
        intervals = self._intervals
        minima, maxima, undetermined = self._propagate_ranges(nodes)
        feasible = np.flatnonzero((minima <= maxima).all(axis=0))
        feasible = feasible[
            intervals.find_coverable_nodes(minima.take(feasible, axis=1), maxima.take(feasible, axis=1))
        ]
        nodes = nodes[feasible]
        minima, maxima, undetermined, estimates = (
            part.take(feasible, axis=1) for part in (minima, maxima, undetermined, estimates)
        )
        if nodes.free_count:
            selected = target_selection.select_most_constrained_separated(
                intervals, nodes, minima, maxima, undetermined, self._allowed
            )
        else:
            selected = target_selection.select_min_volume(intervals, nodes, minima, maxima, estimates)
        options = intervals.find_overlaps(selected, minima, maxima) & self._allowed[selected].T
        children = [build_narrowed_children(intervals, nodes, selected, options & ~undetermined, minima, maxima)]
        if nodes.free_count:
            children.append(
                build_basis_children(intervals, nodes, selected, *list_true_indices(options & undetermined))
            )
        return children

    def _propagate_ranges(self, nodes: Nodes) -> tuple[Array, Array, Array]:
        """Bound each code by the determined codes below and above it. Also return the mask of undetermined codes."""
        rows = nodes.compute_all_rows()
        (minima, maxima), undetermined = nodes.compute_ranges(rows), nodes.find_undetermined(rows)
        minima[undetermined], maxima[undetermined] = -np.inf, np.inf
        for lower, higher in self._ordered_pairs:
            np.maximum(minima[higher], minima[lower], out=minima[higher])
        for lower, higher in reversed(self._ordered_pairs):
            np.minimum(maxima[lower], maxima[higher], out=maxima[lower])
        return minima, maxima, undetermined
