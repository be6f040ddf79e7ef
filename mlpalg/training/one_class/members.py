"""Partitioning the rows of a set into inliers, outliers and isolated rows."""

from typing import NamedTuple

import numpy as np

from mlpalg.errors import DataError, MlpalgError
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.training.features.clustering import MIN_GROUP_SIZE
from mlpalg.training.features.rows import find_unique_rows, sample_indices
from mlpalg.training.features.scaling import RobustScaler
from mlpalg.training.features.validation import MAX_MAGNITUDE
from mlpalg.training.one_class.geometry import compute_radius, compute_unit_factors
from mlpalg.training.one_class.isolation import deduplicate_rows, find_isolated_rows

_MAX_SAMPLE_VALUES = 8_000_000
_MIN_SAMPLE_SIZE = 2000
_MIN_OUTLIER_DISTANCE = 2  # in radii of the inliers
_MAX_OUTLIER_COUNT = 16
_MAX_OUTLIER_VALUES = 2000  # With an explicit ε, each outlier costs several parameters per feature.


class Members(NamedTuple):
    """Distinct rows, by how the network represents them.

    Attributes:
        inliers: The rows that the method fits.
        outliers: Rows that would dominate the scale of that fit, such as those with a missing-value code.
        isolated_indices: The indices in the table of the rows that are not represented at all.
        fitted_share: The share of the distinct rows whose neighborhood is expected to contain new members.
    """

    inliers: Floats
    outliers: Floats
    isolated_indices: Integers
    fitted_share: float


def select_members(
    rows: Floats, max_count: int, epsilon: float | None, rng: np.random.Generator, *, separate_outliers: bool
) -> Members:
    """Partition a sample of about `max_count` rows at most. With an explicit `epsilon`, no row is isolated."""
    sample_size = min(max(_MAX_SAMPLE_VALUES // rows.shape[1], _MIN_SAMPLE_SIZE), max_count)
    indices = sample_indices(len(rows), sample_size, rng)
    if len(indices) < len(rows):
        indices = np.union1d(indices, _find_extreme_rows(rows))  # A sample would miss them.
    if epsilon is None:
        members = _exclude_isolated_rows(rows, indices, rng)
        return _separate_outlier_groups(members) if separate_outliers else members
    unique_rows = find_unique_rows(rows[indices]).astype(np.float64)
    _check_epsilon(epsilon, unique_rows)
    outlier_indices = _find_extreme_rows(unique_rows) if separate_outliers else np.arange(0)
    inliers = np.delete(unique_rows, outlier_indices, axis=0)
    return Members(inliers, unique_rows[outlier_indices], np.arange(0), len(inliers) / len(unique_rows))


def _find_extreme_rows(rows: Floats) -> Integers:
    """Return the indices of the few most extreme outliers."""
    scores = RobustScaler.fit(rows).score_outliers(rows)
    max_count = min(_MAX_OUTLIER_COUNT, len(rows) // 5, _MAX_OUTLIER_VALUES // rows.shape[1])
    indices = np.flatnonzero(scores > 1)
    return indices[np.argsort(-scores[indices], kind="stable")[:max_count]]


def _exclude_isolated_rows(rows: Floats, indices: Integers, rng: np.random.Generator) -> Members:
    unique_rows, inverse = deduplicate_rows(rows[indices], rng)
    is_isolated = np.zeros(len(unique_rows), bool)
    if len(unique_rows) >= MIN_GROUP_SIZE:
        is_isolated = find_isolated_rows(unique_rows, rng)
    inliers = unique_rows[~is_isolated]
    if len(inliers) < MIN_GROUP_SIZE:
        raise DataError(
            f"an automatic epsilon needs {MIN_GROUP_SIZE} distinct rows near one another, but found {len(inliers)}. "
            "To accept a neighborhood of each row, which reveals the rows, give `epsilon=`."
        )
    return Members(inliers, inliers[:0], indices[is_isolated[inverse]], len(inliers) / len(unique_rows))


def _separate_outlier_groups(members: Members) -> Members:
    rows = members.inliers
    is_outlier = RobustScaler.fit(rows).score_outliers(rows) > 1
    if min(is_outlier.sum(), (~is_outlier).sum()) < MIN_GROUP_SIZE:
        return members
    # A value can be extreme for its column and still small in the set's metric, as that of a rarely lit pixel is.
    points = (rows - rows[~is_outlier].mean(axis=0)) * compute_unit_factors(rows[~is_outlier])
    is_outlier = np.linalg.norm(points, axis=1) > _MIN_OUTLIER_DISTANCE * compute_radius(points[~is_outlier])
    if is_outlier.sum() < MIN_GROUP_SIZE:
        return members
    return members._replace(inliers=rows[~is_outlier], outliers=rows[is_outlier])


def _check_epsilon(epsilon: float, members: Floats) -> None:
    if not 1 / MAX_MAGNITUDE <= epsilon <= MAX_MAGNITUDE:
        raise MlpalgError(f"epsilon must be positive, from {1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}, not {epsilon}")
    magnitude = np.median(np.abs(members), axis=0).max()
    if epsilon < (resolution := np.spacing(np.float32(magnitude))):
        raise DataError(
            f"epsilon is {epsilon:g}, but around {magnitude:.9g} float32, the network's precision, cannot resolve "
            f"steps under {resolution:.3g}. Increase `epsilon=`, or subtract an offset from the data."
        )
