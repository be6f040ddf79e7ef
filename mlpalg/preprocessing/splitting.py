"""The training rows of scikit-learn's train_test_split, which depend only on its arguments and numpy's RandomState."""

import math

import numpy as np

from mlpalg.errors import DataError
from mlpalg.graph.arrays import Integers


def select_training_rows(row_count: int, test_size: float, random_state: int, classes: Integers | None) -> Integers:
    """Return the indices of the training rows. To stratify, `classes` has each row's index among the sorted labels."""
    test_count = math.ceil(test_size * row_count)
    if test_count == row_count:
        raise DataError(f"`test_size={test_size}` leaves none of the {row_count} rows for training")
    rng = np.random.RandomState(random_state)
    if classes is None:
        return rng.permutation(row_count)[test_count:]
    class_sizes = np.bincount(classes)
    training_sizes = _apportion_rows(class_sizes, row_count - test_count, rng)
    shuffled = [rng.permutation(np.flatnonzero(classes == code)) for code in range(len(class_sizes))]
    return np.concatenate([rows[:size] for rows, size in zip(shuffled, training_sizes, strict=True)])


def _apportion_rows(class_sizes: Integers, row_count: int, rng: np.random.RandomState) -> Integers:
    """Divide `row_count` among the classes by the largest remainder method, drawing among ties from `rng`."""
    quotas = class_sizes / class_sizes.sum() * row_count
    counts: Integers = quotas.astype(int)
    remainders = quotas - counts
    for remainder in sorted(set(remainders), reverse=True):
        if shortfall := row_count - counts.sum():
            tied = np.flatnonzero(remainders == remainder)
            counts[rng.permutation(tied)[:shortfall]] += 1
    return counts
