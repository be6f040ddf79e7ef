"""The targets as intervals y ± ε, each of which must contain the value of some code.

In this package, `minima` and `maxima` are codes × nodes, and bound each code's value over all terms that a node allows.
"""

from collections.abc import Iterator

import numpy as np

from mlpalg.sizing.problem import Array
from mlpalg.sizing.refutation.nodes import compute_padding

_MAX_BLOCK_SIZE = 64


class TargetIntervals:
    """Padded intervals [lows, highs] around `targets`, which are in branching order."""

    def __init__(
        self, targets: Array, is_separated: Array, epsilon: float, units: int, dtype: np.dtype[np.floating]
    ) -> None:
        radius = epsilon + compute_padding(dtype, units)
        self.lows, self.highs = (targets - radius).astype(dtype), (targets + radius).astype(dtype)
        self.separated = np.flatnonzero(is_separated)[np.argsort(targets[is_separated])]
        # All the targets, by decreasing distance from the first basis targets, with the two extremes first.
        extremes = sorted({int(targets.argmin()), int(targets.argmax())}, reverse=True)
        self.remote = np.array(list(dict.fromkeys([*extremes, *reversed(range(len(targets)))])))

    def __len__(self) -> int:
        return len(self.lows)

    def find_overlaps(self, targets: Array, minima: Array, maxima: Array) -> Array:
        """Given one target per node, mark the codes whose range overlaps its interval: codes × nodes."""
        return np.asarray((minima <= self.highs[targets]) & (maxima >= self.lows[targets]))

    def find_all_overlaps(self, targets: Array, minima: Array, maxima: Array) -> Array:
        """Mark the codes whose range overlaps the interval of each of `targets`: targets × codes × nodes."""
        return self.find_overlaps(targets[:, None, None], minima, maxima)

    def find_coverable_nodes(self, minima: Array, maxima: Array) -> Array:
        """Return the node indices where every target overlaps a code, and the separated targets enough codes."""
        feasible = np.arange(maxima.shape[1])
        for block in split_into_blocks(self.remote, 2):
            kept = np.flatnonzero(self.find_all_overlaps(block, minima, maxima).any(axis=1).all(axis=0))
            feasible, minima, maxima = (array.take(kept, axis=-1) for array in (feasible, minima, maxima))
        # Separated targets i to j need j − i + 1 codes that start below highs[j] and do not end below lows[i].
        # Every code that ends below lows[i] also starts below highs[j].
        separated, position = self.separated[:, None, None], np.arange(len(self.separated))[:, None]
        started = count_codes(minima <= self.highs[separated]) - (position + 1)
        ended = count_codes(maxima < self.lows[separated]) - position
        return np.asarray(feasible[(started >= np.maximum.accumulate(ended)).all(axis=0)])


def split_into_blocks(targets: Array, size: int = _MAX_BLOCK_SIZE) -> Iterator[Array]:
    """Split `targets` into blocks of doubling size, so that nodes that are decided early cost little."""
    while len(targets):
        yield targets[:size]
        targets, size = targets[size:], min(2 * size, _MAX_BLOCK_SIZE)


def count_codes(mask: Array) -> Array:
    """Count the codes in a mask, ... × codes × nodes."""
    return np.asarray(mask.sum(axis=-2, dtype=np.int16))


def list_true_indices(mask: Array) -> tuple[Array, Array]:
    """Return the (code, node) indices of a mask, like np.nonzero but several times faster."""
    rows, columns = np.divmod(np.flatnonzero(mask), mask.shape[1])
    return rows, columns
