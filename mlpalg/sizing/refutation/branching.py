"""Branching: select a target, and create a child for each code that it can have.

Under any solution below a node, the selected target has some code. That code is omitted only if a padded range
excludes it, or if a permutation of interchangeable units maps it to a code that is kept.
"""

import numpy as np

from mlpalg.sizing.problem import Array
from mlpalg.sizing.refutation import target_selection
from mlpalg.sizing.refutation.intervals import TargetIntervals, list_true_indices
from mlpalg.sizing.refutation.lookahead import filter_last_basis_codes
from mlpalg.sizing.refutation.nodes import Nodes, create_empty_node


class Brancher:
    """Branches with weights of either sign, in any order."""

    def __init__(self, intervals: TargetIntervals, units: int) -> None:
        self._intervals, self._units = intervals, units
        codes = np.arange(1 << units, dtype=np.int16)[:, None]
        self._inversions = (codes >> 1) & ~codes  # bit i: unit i + 1 is 1 and unit i is 0

    def create_roots(self) -> Nodes:
        """Assign code 0 to the first target. No solution is lost: negating a weight inverts its unit."""
        first = np.zeros(1, dtype=np.intp)
        return build_basis_children(
            self._intervals, create_empty_node(self._units, self._intervals.lows.dtype), first, first, first
        )

    def expand_nodes(self, nodes: Nodes, estimates: Array) -> list[Nodes]:
        """Return the children of `nodes`. `estimates` of solutions, terms × nodes, only guide target selection."""
        return (
            self._expand_below_full_rank(nodes) if nodes.free_count else [self._expand_at_full_rank(nodes, estimates)]
        )

    def _expand_below_full_rank(self, nodes: Nodes) -> list[Nodes]:
        intervals, rows = self._intervals, nodes.compute_all_rows()
        minima, maxima = nodes.compute_ranges(rows)
        undetermined, is_canonical = nodes.find_undetermined(rows), self._find_canonical_codes(nodes)
        determined_maxima = np.where(undetermined, -np.inf, maxima)  # undetermined codes overlap no interval
        selected = target_selection.select_most_constrained(intervals, nodes, minima, determined_maxima)
        if nodes.free_count == 1:
            basis_candidates = filter_last_basis_codes(
                intervals, undetermined & is_canonical, selected, rows[:, -1], minima, maxima
            )
        else:
            basis_candidates = list_true_indices(undetermined & is_canonical)
        options = intervals.find_overlaps(selected, minima, determined_maxima) & is_canonical
        return [
            build_basis_children(intervals, nodes, selected, *basis_candidates),
            build_narrowed_children(intervals, nodes, selected, options, minima, maxima),
        ]

    def _expand_at_full_rank(self, nodes: Nodes, estimates: Array) -> Nodes:
        intervals = self._intervals
        minima, maxima = nodes.compute_ranges(nodes.compute_all_rows())
        feasible = intervals.find_coverable_nodes(minima, maxima)
        nodes, minima, maxima, estimates = (
            nodes[feasible],
            *(array.take(feasible, axis=1) for array in (minima, maxima, estimates)),
        )
        selected = target_selection.select_min_volume(intervals, nodes, minima, maxima, estimates)
        # Codes of full rank distinguish all units, so no symmetry remains.
        return build_narrowed_children(
            intervals, nodes, selected, intervals.find_overlaps(selected, minima, maxima), minima, maxima
        )

    def _find_canonical_codes(self, nodes: Nodes) -> Array:
        """Of the codes that differ by a permutation of tied units, mark the one that sets the lowest of them."""
        return np.asarray(self._inversions & nodes.ties == 0)


def build_basis_children(
    intervals: TargetIntervals, nodes: Nodes, selected: Array, codes: Array, parents: Array
) -> Nodes:
    """Return the children that assign an undetermined code to the selected target, and add it to the basis."""
    targets = selected[parents]
    children = nodes[parents].assign_codes(targets, codes)
    return children.extend_basis(
        children.compute_rows(children.codes[-1]), intervals.lows[targets], intervals.highs[targets]
    )


def build_narrowed_children(
    intervals: TargetIntervals, nodes: Nodes, selected: Array, options: Array, minima: Array, maxima: Array
) -> Nodes:
    """Return the children that assign to the selected target one of `options`, codes that the basis determines."""
    codes, parents = list_true_indices(options)
    targets = selected[parents]
    low = np.maximum(minima[codes, parents], intervals.lows[targets])
    high = np.minimum(maxima[codes, parents], intervals.highs[targets])
    children = nodes[parents].assign_codes(targets, codes)
    return children.improve_basis(children.compute_rows(children.codes[-1]), low, high)
