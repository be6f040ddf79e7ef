"""Estimating weights from the differences that many targets share. These heuristics do not affect soundness."""

import numpy as np

from mlpalg.sizing.problem import Array


def find_best_shifts(sums: Array, voters: Array, radius: float, shift_count: int, rng: np.random.Generator) -> Array:
    """Return the shifts of the ascending sums that bring the most voters within `radius` of a sum."""
    # Merging the sums' neighbourhoods where they overlap gives each voter one vote at most for any shift.
    is_boundary = np.concatenate([[True], sums[1:] - sums[:-1] > 2 * radius, [True]])
    lows, highs = sums[is_boundary[:-1]] - radius, sums[is_boundary[1:]] + radius
    interval_starts, interval_ends = (
        np.sort(voters[:, None] - highs, axis=None),
        np.sort(voters[:, None] - lows, axis=None),
    )
    started_counts = interval_starts.searchsorted(interval_ends, "right")
    peaks = np.flatnonzero(np.concatenate([[True], started_counts[1:] > started_counts[:-1]]))
    if len(peaks) > shift_count:
        votes = started_counts[peaks] - peaks + rng.random(len(peaks))
        peaks = peaks[np.argpartition(votes, -shift_count)[-shift_count:]]
    return np.asarray((interval_starts[started_counts[peaks] - 1] + interval_ends[peaks]) / 2)


def find_common_differences(targets: Array, radius: float, difference_count: int) -> Array:
    """Return the differences that the most pairs of targets have, to within `radius`.

    Where targets are sums of weights, twice as many pairs differ by one weight as by any combination of two.
    """
    pair_differences = np.sort(targets[:, None] - targets, axis=None)
    pair_differences = pair_differences[pair_differences >= min(2 * radius, pair_differences[-1])]
    ends = pair_differences.searchsorted(pair_differences + 2 * radius, "right")
    votes, differences = ends - np.arange(len(pair_differences)), np.empty(difference_count)
    for index in range(difference_count):
        start = votes.argmax()
        differences[index] = mean = pair_differences[start : ends[start]].mean()
        votes[
            pair_differences.searchsorted(mean - 4 * radius) : pair_differences.searchsorted(mean + 2 * radius, "right")
        ] = 0
    return differences
