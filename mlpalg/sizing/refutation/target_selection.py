"""Selecting the target that each node branches on. Any unassigned target is sound; these keep the tree small."""

import numpy as np

from mlpalg.sizing.problem import Array
from mlpalg.sizing.refutation.intervals import TargetIntervals, count_codes, split_into_blocks
from mlpalg.sizing.refutation.nodes import Nodes
from mlpalg.sizing.witness import enumerate_sums

_CHILD_PENALTY, _COVERED_PENALTY = 0.05, 0.3  # added to the volume: per child, and if the estimate covers the target
_ASSIGNED = np.iinfo(np.int16).max  # the option count of a target that already has a code


def select_most_constrained(intervals: TargetIntervals, nodes: Nodes, minima: Array, maxima: Array) -> Array:
    """Select the first target that overlaps the fewest ranges. A target that overlaps none ends the scan."""
    selected, min_counts = np.zeros(len(nodes), dtype=np.intp), np.full(len(nodes), _ASSIGNED)
    pending, assigned = np.arange(len(nodes)), nodes.targets
    for block in split_into_blocks(np.arange(len(intervals)), nodes.rank + 2):
        overlaps = count_codes(intervals.find_all_overlaps(block, minima, maxima))
        overlaps[(assigned == block[:, None, None]).any(axis=1)] = _ASSIGNED
        block_minima = overlaps.min(axis=0)
        improved = np.flatnonzero(block_minima < min_counts[pending])
        selected[pending[improved]], min_counts[pending[improved]] = (
            block[overlaps.argmin(axis=0)[improved]],
            block_minima[improved],
        )
        if not len(kept := np.flatnonzero(block_minima)):
            break
        pending, assigned, minima, maxima = (array.take(kept, axis=-1) for array in (pending, assigned, minima, maxima))
    return selected


def select_most_constrained_separated(
    intervals: TargetIntervals, nodes: Nodes, minima: Array, maxima: Array, undetermined: Array, allowed: Array
) -> Array:
    """Select the separated target with the fewest determined `allowed` codes, then with the fewest codes in total."""
    scores = np.full((len(intervals), len(nodes)), np.finfo(np.float32).max, dtype=np.float32)
    for block in split_into_blocks(intervals.separated):
        overlaps = intervals.find_all_overlaps(block, minima, maxima) & allowed[block, :, None]
        scores[block] = count_codes(overlaps & ~undetermined) + count_codes(overlaps) / len(maxima)
    return _select_lowest_score(scores, nodes)


def select_min_volume(
    intervals: TargetIntervals, nodes: Nodes, minima: Array, maxima: Array, estimates: Array
) -> Array:
    """At full rank, select the target whose children keep the smallest volume of the parallelotope."""
    volumes = np.empty((len(intervals), len(nodes)), dtype=maxima.dtype)
    sums, inverse_widths = enumerate_sums(estimates), 1 / (maxima - minima + np.finfo(maxima.dtype).eps)
    for block in split_into_blocks(intervals.remote):
        lows, highs = intervals.lows[block, None, None], intervals.highs[block, None, None]
        overlaps = np.minimum(maxima, highs) - np.maximum(minima, lows)
        volumes[block] = ((overlaps * inverse_widths + _CHILD_PENALTY) * (overlaps >= 0)).sum(axis=1)
        volumes[block] += _COVERED_PENALTY * intervals.find_all_overlaps(block, sums, sums).any(axis=1)
    return _select_lowest_score(volumes, nodes)


def _select_lowest_score(scores: Array, nodes: Nodes) -> Array:
    """Select the unassigned target with the lowest of the finite `scores`, targets × nodes."""
    scores[nodes.targets, np.arange(len(nodes))] = np.inf
    return np.asarray(scores.argmin(axis=0))
