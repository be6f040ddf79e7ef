"""k-means with a minimum cluster size.

`scipy.cluster.vq.kmeans2` has no convergence test, and importing it takes longer than a whole command on a small table.
"""

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.training.features.neighbors import find_nearest
from mlpalg.training.features.rows import compute_squared_norms, sample_indices

MIN_GROUP_SIZE = 5  # distinct rows behind any stored mean or covariance

_MAX_ITERATIONS = 20
_SAMPLE_SIZE_PER_CLUSTER = 256


def find_clusters(points: Floats, max_count: int, min_size: int, rng: np.random.Generator) -> list[Integers]:
    """Return the row indices of up to `max_count` clusters. Unless there is only one, each has `min_size` or more."""
    if max_count == 1:
        return [np.arange(len(points))]
    sample = points[sample_indices(len(points), _SAMPLE_SIZE_PER_CLUSTER * max_count, rng)]
    centers = _refine_centers(sample, _initialize_centers(sample, max_count, rng))
    assignments = find_nearest(points, centers)
    sizes = np.bincount(assignments, minlength=len(centers))
    is_kept = sizes >= min_size
    if not is_kept.any():
        return [np.arange(len(points))]
    if not is_kept.all():
        assignments = find_nearest(points, centers[is_kept])
    return [np.flatnonzero(assignments == index) for index in np.unique(assignments)]


def _initialize_centers(points: Floats, max_count: int, rng: np.random.Generator) -> Floats:
    """Choose centers by k-means++ (Arthur and Vassilvitskii)."""
    indices = [int(rng.integers(len(points)))]
    squared_distances = np.full(len(points), np.inf)
    while len(indices) < max_count:
        np.minimum(squared_distances, compute_squared_norms(points - points[indices[-1]]), out=squared_distances)
        if not squared_distances.any():
            break
        indices.append(rng.choice(len(points), p=squared_distances / squared_distances.sum()))
    return points[indices]


def _refine_centers(points: Floats, centers: Floats) -> Floats:
    """Run Lloyd's algorithm. Empty clusters are dropped."""
    for _ in range(_MAX_ITERATIONS):
        assignments = find_nearest(points, centers)
        membership = (np.unique(assignments)[:, None] == assignments).astype(points.dtype)
        previous_centers, centers = centers, membership @ points / membership.sum(axis=1, keepdims=True)
        if np.array_equal(centers, previous_centers):
            break
    return centers
