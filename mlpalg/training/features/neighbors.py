"""Exact nearest-neighbor search.

SciPy's k-d tree is the faster up to MAX_LOW_DIMENSION features. Above, a tree prunes little, and matrix products win.
"""

from collections.abc import Iterator

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.training.features.rows import compute_squared_norms
from mlpalg.training.features.scaling import MAX_LOW_DIMENSION

_BLOCK_SIZE = 1 << 18  # pairwise distances held at a time


def find_nearest(queries: Floats, points: Floats) -> Integers:
    """Return the index of the point nearest to each query."""
    return np.concatenate([block.argmin(axis=1) for block in _compute_distance_keys(queries, points)])


def compute_distances(queries: Floats, points: Floats, rank: int = 0) -> Floats:
    """Return the distance from each query to its nearest point or, with `rank`, to the one after that many nearer.

    If the queries are among the points, `rank=1` gives the distance to the nearest other point.
    """
    if points.shape[1] <= MAX_LOW_DIMENSION:
        from scipy.spatial import KDTree

        return np.asarray(KDTree(points, balanced_tree=False).query(queries, k=[rank + 1])[0][:, 0])
    blocks = _compute_distance_keys(queries, points)
    indices = np.concatenate([keys.argpartition(rank).take(rank, 1) if rank else keys.argmin(1) for keys in blocks])
    return np.sqrt(compute_squared_norms(queries - points[indices]))


def _compute_distance_keys(queries: Floats, points: Floats) -> Iterator[Floats]:
    """Yield blocks of queries × points in which each row sorts as the distances do: (|q − p|² − |q|²) / 2."""
    origin = queries[0]  # An origin among the queries limits cancellation.
    points = points - origin
    half_norms = compute_squared_norms(points) / 2
    step = max(32, _BLOCK_SIZE // max(points.shape))
    for start in range(0, len(queries), step):
        block = (origin - queries[start : start + step]) @ points.T
        block += half_norms
        yield block
