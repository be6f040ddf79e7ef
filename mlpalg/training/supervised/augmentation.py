"""Input noise, which regularizes a classifier that has few rows for each feature."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.training.early_stopping import BATCH_SIZE, sort_by_stratum
from mlpalg.training.features.scaling import compute_bulk_spreads

_AMPLE_ROWS_PER_FEATURE = 100
_POOL_SIZE = 8 * BATCH_SIZE
_OFFSET_COUNT = 1009  # a prime, so that the offsets do not repeat with the epochs


def build_jitter(rows: Floats, class_indices: Integers, rng: np.random.Generator) -> Callable[[Floats], Floats]:
    """Return a function that adds noise to a batch of the standardized `rows`, in place.

    Most of the noise is the difference between two rows of one class, which carries no information about the class.
    With ample rows there is none, since it would only blur a fine signal such as the gap between two similar columns.
    """
    row_count, feature_count = rows.shape
    scarcity = min(1, 2 - 2 * row_count / (_AMPLE_ROWS_PER_FEATURE * feature_count))
    if scarcity <= 0:
        return lambda batch: batch
    order = sort_by_stratum(class_indices, rng)
    sorted_classes: Integers = class_indices[order]
    has_same_successor = np.append(sorted_classes[1:] == sorted_classes[:-1], True)
    positions = rng.choice(np.flatnonzero(has_same_successor), _POOL_SIZE)
    # Drawing new noise for each batch would take as long as the step itself.
    pool = rows[order[positions]] - rows[order.take(positions + 1, mode="clip")]
    pool += 0.6 * rng.standard_normal(pool.shape, np.float32)
    pool *= scarcity * min(0.4, math.sqrt(feature_count / row_count)) * compute_bulk_spreads(rows)
    offsets = itertools.cycle(rng.integers(_POOL_SIZE - BATCH_SIZE, size=_OFFSET_COUNT).tolist())

    def add_noise(batch: Floats) -> Floats:
        start: int = next(offsets)
        batch += pool[start : start + len(batch)]
        return batch

    return add_noise
