"""Detection of isolated rows. A network that accepted one would reveal where it lies."""

import numpy as np

from mlpalg.graph.arrays import Floats, Integers, Mask
from mlpalg.training.features.clustering import MIN_GROUP_SIZE
from mlpalg.training.features.neighbors import compute_distances
from mlpalg.training.features.rows import group_near_duplicates, index_unique_rows, sample_indices
from mlpalg.training.features.scaling import MAX_LOW_DIMENSION, RobustScaler, normalize_locally
from mlpalg.training.one_class.geometry import compute_radius, compute_unit_factors

# Relative to the norm of the rows. A larger tolerance would take a tight cluster for copies of one row, and reject it.
_DUPLICATE_TOLERANCE = 0.002
_MIN_ISOLATION_DISTANCE = 1 / 25  # in radii of the set
_CALIBRATION_SIZE = 500
_FIRST_SAMPLE_SIZE = 128


def deduplicate_rows(rows: Floats, rng: np.random.Generator) -> tuple[Floats, Integers]:
    """Return one row of each group of exact or near duplicates, and the index among them of each of `rows`."""
    unique_indices, unique_inverse = index_unique_rows(rows)
    unique_rows = rows[unique_indices].astype(np.float64)
    points, norm = normalize_locally(unique_rows)
    indices, inverse = group_near_duplicates(points, _DUPLICATE_TOLERANCE * norm, rng)
    return unique_rows[indices], inverse[unique_inverse]


def find_isolated_rows(rows: Floats, rng: np.random.Generator) -> Mask:
    """Flag each row that has under MIN_GROUP_SIZE rows, itself included, within the isolation distance.

    The rows must be deduplicated, and at least MIN_GROUP_SIZE.
    """
    is_inlier = RobustScaler.fit(rows).score_outliers(rows) <= 1
    if is_inlier.sum() < MIN_GROUP_SIZE:
        is_inlier[:] = True
    points = rows * compute_unit_factors(rows[is_inlier])
    max_distance = _compute_isolation_distance(points[is_inlier], rng)
    # Without a spatial index, a full search is quadratic. Most rows find their group in a small sample already.
    sample_size = len(points) if points.shape[1] <= MAX_LOW_DIMENSION else _FIRST_SAMPLE_SIZE
    is_isolated = np.ones(len(points), bool)
    while is_isolated.any():
        sample = points[sample_indices(len(points), sample_size, rng)]
        is_isolated[is_isolated] = compute_distances(points[is_isolated], sample, MIN_GROUP_SIZE - 1) > max_distance
        if len(sample) == len(points):
            break
        sample_size *= 4
    return is_isolated


def _compute_isolation_distance(points: Floats, rng: np.random.Generator) -> float:
    """Return a multiple of the distance within which 95% of the points have a full group."""
    queries = points[sample_indices(len(points), _CALIBRATION_SIZE, rng)]
    distances = np.sort(compute_distances(queries, points, MIN_GROUP_SIZE - 1))
    # Skip the top 5%. In a small set, skip at least as many rows as an isolated group can have.
    skipped_count = max(len(queries) // 20, min(MIN_GROUP_SIZE - 1, len(queries) // 5))
    # In many dimensions distances concentrate, so a smaller multiple of the typical one is as unusual.
    ratio = 3 if points.shape[1] <= MAX_LOW_DIMENSION else 2
    return max(ratio * float(distances[-1 - skipped_count]), _MIN_ISOLATION_DISTANCE * compute_radius(points))
