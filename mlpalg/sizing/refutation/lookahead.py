"""Pruning candidates for the last basis code before their nodes are built. Most branches end here.

With one free coordinate t left, a code's value is its range over the basis plus slope·t. So an undetermined code
overlaps a target only for t in some interval. A remote target that overlaps no determined code needs an undetermined
one, whose interval must contain t too. A candidate whose interval overlaps none of those has no solution below it.
"""

import numpy as np

from mlpalg.sizing.problem import Array
from mlpalg.sizing.refutation.intervals import TargetIntervals, list_true_indices

_REMOTE_TARGET_COUNT, _HULL_TEST_COUNT = 4, 2  # the first targets get a cheap hull test before the full test


def filter_last_basis_codes(
    intervals: TargetIntervals, candidates: Array, selected: Array, slopes: Array, minima: Array, maxima: Array
) -> tuple[Array, Array]:
    """Return the (code, node) pairs of `candidates` that fit the selected target and can reach the remote ones."""
    # NaN fails every comparison, and fmin and fmax skip it. It excludes codes faster than a boolean mask.
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse_slopes = slopes / (slopes * slopes)  # 1/slope, or NaN for a determined code
        positive_mask, negative_mask = 0 * np.sqrt(slopes), 0 * np.sqrt(-slopes)

    def solve_for_t(targets: Array | np.int64) -> tuple[Array, Array]:
        ends = (intervals.lows[targets] - maxima) * inverse_slopes, (intervals.highs[targets] - minima) * inverse_slopes
        return np.minimum(*ends), np.maximum(*ends)

    start, stop = solve_for_t(selected)
    remote_targets = intervals.remote[:_REMOTE_TARGET_COUNT]
    covered = np.asarray((intervals.find_all_overlaps(remote_targets, minima, maxima) & (slopes == 0)).any(axis=1))
    remote = [(is_covered, *solve_for_t(target)) for is_covered, target in zip(covered, remote_targets, strict=True)]
    for is_covered, first, last in remote[:_HULL_TEST_COUNT]:
        meets_positive, meets_negative = (
            (start <= np.fmax.reduce(last + mask)) & (stop >= np.fmin.reduce(first + mask))
            for mask in (positive_mask, negative_mask)
        )
        candidates = candidates & (meets_positive | meets_negative | is_covered)
    codes, parents = list_true_indices(candidates)
    start, stop = start[codes, parents], stop[codes, parents]
    for is_covered, first, last in remote:
        overlaps = (first.take(parents, axis=1) <= stop) & (last.take(parents, axis=1) >= start)
        kept = np.flatnonzero(overlaps.any(axis=0) | is_covered[parents])
        codes, parents, start, stop = codes[kept], parents[kept], start[kept], stop[kept]
    return codes, parents
