"""Mergeable counts of integer keys, and the area under the ROC curve in bounded memory."""

import copy

import numpy as np

from mlpalg.graph.arrays import Floats, Integers, Mask

MAX_EXACT_SCORE_COUNT = 1 << 21
_MAX_PENDING_KEY_COUNT = 1 << 19
_MAX_PENDING_ARRAY_COUNT = 1000
_TRUNCATION_STEP = 4  # bits


class KeyCounter:
    """The count of each distinct int64 key. Memory grows only with the number of distinct keys.

    No attribute is modified in place, so a shallow copy is independent.
    """

    def __init__(self) -> None:
        self._keys: Integers = np.empty(0, np.int64)
        self._counts: Integers = np.empty(0, np.int64)
        self._pending: list[Integers] = []
        self._pending_count = 0

    def __len__(self) -> int:
        """Return an upper bound on the number of distinct keys, which is exact after `get_counts`."""
        return len(self._keys) + self._pending_count

    def update(self, keys: Integers) -> None:
        self._pending = [*self._pending, keys]
        self._pending_count += len(keys)
        if (
            self._pending_count > max(_MAX_PENDING_KEY_COUNT, len(self._keys))
            or len(self._pending) > _MAX_PENDING_ARRAY_COUNT
        ):
            self.get_counts()

    def merge(self, other: KeyCounter) -> None:
        self._add_counts(*other.get_counts())

    def get_counts(self) -> tuple[Integers, Integers]:
        """Return the distinct keys in ascending order, and the count of each."""
        if self._pending:
            self._add_counts(*np.unique(np.concatenate(self._pending), return_counts=True))
            self._pending, self._pending_count = [], 0
        return self._keys, self._counts

    def truncate_keys(self, bit_count: int) -> None:
        """Clear the lowest `bit_count` bits of every key, and combine the keys that become equal."""
        keys, counts = self.get_counts()
        self._keys, self._counts = _sum_runs(keys & (-1 << bit_count), counts)

    def _add_counts(self, keys: Integers, counts: Integers) -> None:
        if len(self._keys):
            keys, counts = np.append(self._keys, keys), np.append(self._counts, counts)
            order = np.argsort(keys, kind="stable")  # merges the two sorted runs in linear time
            keys, counts = _sum_runs(keys[order], counts[order])
        self._keys, self._counts = keys, counts


def _sum_runs(sorted_keys: Integers, counts: Integers) -> tuple[Integers, Integers]:
    starts = np.flatnonzero(np.diff(sorted_keys, prepend=-1))
    return sorted_keys[starts], np.add.reduceat(counts, starts)


class RocState:
    """The scores of the positive and of the negative rows, for each of `column_count` one-vs-rest problems.

    A key holds the column index above the bits of the score. Past MAX_EXACT_SCORE_COUNT distinct keys, low bits are
    cleared until the keys fit. That number of bits depends only on the set of all keys, so neither the batch sizes
    nor the order of merges changes the result.
    """

    def __init__(self, column_count: int) -> None:
        self._column_count = column_count
        self._score_bit_count = 62 - column_count.bit_length()
        self._cleared_bit_count = 0
        self._positives, self._negatives = KeyCounter(), KeyCounter()

    def update(self, scores: Floats, is_positive: Mask) -> None:
        """Add rows × columns of scores."""
        step = max(1, _MAX_PENDING_KEY_COUNT // self._column_count)
        for start in range(0, len(scores), step):
            self._add_scores(scores[start : start + step], is_positive[start : start + step])

    def _add_scores(self, scores: Floats, is_positive: Mask) -> None:
        bits = (scores.astype(np.float64) + 0.0).view(np.int64)  # adding 0.0 turns −0.0 into 0.0
        # Flipping the sign bit, and all other bits of a negative float, makes unsigned order equal float order.
        ordered = (bits ^ ((bits >> 63) | np.int64(-1 << 63))).view(np.uint64)
        keys = (ordered >> (64 - self._score_bit_count)).view(np.int64) | self._get_column_starts()[:-1]
        keys &= -1 << self._cleared_bit_count
        self._positives.update(keys[is_positive])
        self._negatives.update(keys[~is_positive])
        self._limit_key_count(slack=_MAX_PENDING_KEY_COUNT)

    def merge(self, other: RocState) -> None:
        self._positives.merge(other._positives)
        self._negatives.merge(other._negatives)
        self._truncate_keys(max(self._cleared_bit_count, other._cleared_bit_count))
        self._limit_key_count(slack=_MAX_PENDING_KEY_COUNT)

    def copy(self) -> RocState:
        duplicate = copy.copy(self)
        duplicate._positives, duplicate._negatives = copy.copy(self._positives), copy.copy(self._negatives)
        return duplicate

    def compute_area(self) -> float | None:
        """Return the mean area of the columns that have both positive and negative rows. Ties count as half."""
        self._limit_key_count(slack=0)
        positive_keys, positive_counts = self._positives.get_counts()
        negative_keys, negative_counts = self._negatives.get_counts()
        cumulative = np.concatenate([[0.0], np.cumsum(negative_counts)])
        column_offsets = cumulative[np.searchsorted(negative_keys, self._get_column_starts())]
        columns = positive_keys >> self._score_bit_count
        lower = cumulative[np.searchsorted(negative_keys, positive_keys, "left")]
        upper = cumulative[np.searchsorted(negative_keys, positive_keys, "right")]
        outranked_counts = ((lower + upper) / 2 - column_offsets[columns]) * positive_counts
        pair_counts = np.bincount(columns, positive_counts, self._column_count) * np.diff(column_offsets)
        if not (is_defined := pair_counts > 0).any():
            return None
        ordered_pair_counts = np.bincount(columns, outranked_counts, self._column_count)
        return float(np.mean(ordered_pair_counts[is_defined] / pair_counts[is_defined]))

    def _get_column_starts(self) -> Integers:
        return np.arange(self._column_count + 1) << self._score_bit_count

    def _count_excess_keys(self) -> int:
        return len(self._positives) + len(self._negatives) - MAX_EXACT_SCORE_COUNT

    def _limit_key_count(self, slack: int) -> None:
        """Truncate the keys until they are within the limit, if they may exceed it by more than `slack`."""
        if self._count_excess_keys() > slack:
            self._truncate_keys(self._cleared_bit_count)
            while self._count_excess_keys() > 0 and self._cleared_bit_count < self._score_bit_count:
                self._truncate_keys(min(self._cleared_bit_count + _TRUNCATION_STEP, self._score_bit_count))

    def _truncate_keys(self, bit_count: int) -> None:
        self._cleared_bit_count = bit_count
        self._positives.truncate_keys(bit_count)
        self._negatives.truncate_keys(bit_count)
