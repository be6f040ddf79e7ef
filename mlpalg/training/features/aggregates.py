"""Summarizing the rows of one class as a Gaussian mixture from which no row can be read back.

Each way in which a single row could show through an aggregate is closed here:

- Exact and near duplicates count as one row, whose weight is capped.
- Every group has MIN_GROUP_SIZE distinct rows or more. A smaller class is not summarized.
- Extreme values are winsorized first, and the bounding box is derived from the groups, not from the extremes.
- A group has at most one axis per MIN_GROUP_SIZE rows, and a row that dominates an axis is left out.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.model.sketch import Sketch
from mlpalg.training.features.clustering import MIN_GROUP_SIZE, find_clusters
from mlpalg.training.features.rows import (
    compute_squared_norms,
    group_near_duplicates,
    index_unique_rows,
    sample_indices,
)
from mlpalg.training.features.scaling import measure_feature_scales, normalize_locally
from mlpalg.training.features.subspace import compute_principal_axes

_MAX_CLASS_SIZE = 54_000  # numbers stored for one class
_MAX_TOTAL_SIZE = 720_000
_MIN_CLUSTER_SIZE = 8
_MAX_GROUP_COUNT = 64
_MAX_RANK = 20
_MAX_SAMPLE_VALUES = 1 << 21  # per class; beyond this, a sample gives the same aggregates
_MAX_LEVERAGE = 0.8
_DUPLICATE_TOLERANCE = 0.02  # relative to the norm of the rows
_MAX_OFFSET = 5  # from the median, in the units of `normalize_locally`
_BOX_DEVIATIONS = 3


def compute_sketches(rows: Floats, labels: ArrayLike | None, seed: int = 0) -> tuple[Sketch, ...]:
    """Return a sketch, in the dtype of the finite `rows`, for each label, or one for all if there are no labels.

    A class with fewer than MIN_GROUP_SIZE distinct rows gets none, because its aggregates would reveal them.
    """
    indices_by_label: dict[str | None, slice | Integers] = {None: slice(None)}
    if labels is not None:
        names, codes = np.unique(np.asarray(labels, str), return_inverse=True)
        parts = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        indices_by_label = dict(zip(names.tolist(), parts, strict=True))
    max_size = min(_MAX_CLASS_SIZE, _MAX_TOTAL_SIZE // len(indices_by_label))
    sketches = []
    for label, indices in indices_by_label.items():
        if arrays := _compute_aggregates(rows[indices], max_size, np.random.default_rng(seed)):
            sketches.append(Sketch(label, tuple(range(rows.shape[1])), arrays, rows.dtype))
    return tuple(sketches)


def _compute_aggregates(rows: Floats, max_size: int, rng: np.random.Generator) -> dict[str, Floats] | None:
    """Return the arrays of a `Sketch`, of about `max_size` numbers at most, or None if there are too few rows."""
    row_count, feature_count = rows.shape
    rows = rows[sample_indices(row_count, int(np.clip(_MAX_SAMPLE_VALUES // feature_count, 2000, 20_000)), rng)]
    unique_indices, inverse = index_unique_rows(rows)
    if len(unique_indices) < MIN_GROUP_SIZE:
        return None
    weights = np.bincount(inverse).astype(np.float64)
    rows = _winsorize_columns(rows[unique_indices].astype(np.float64) + 0.0, weights)
    points, norm = normalize_locally(rows)
    indices, inverse = group_near_duplicates(points, _DUPLICATE_TOLERANCE * norm, rng)
    if len(indices) < MIN_GROUP_SIZE:
        return None
    weights = np.bincount(inverse, weights)
    rows = _winsorize_columns(rows[indices], weights)  # Near duplicates of an outlier hid it from the first pass.
    rank = max(1, min(feature_count, _MAX_RANK, max_size // feature_count - 2))
    max_group_count = max(1, min(_MAX_GROUP_COUNT, max_size // ((rank + 2) * feature_count)))
    groups = _find_groups(rows, len(unique_indices), max_group_count, rng)
    centers, factors, spreads = _fit_gaussians(rows, weights, groups, rank)
    low, high = _compute_box(rows, centers, np.sqrt((factors**2).sum(axis=1) + spreads**2))
    counts = np.array([weights[group].sum() for group in groups])
    counts *= row_count / counts.sum()
    return {"low": low, "high": high, "counts": counts, "centres": centers, "factors": factors, "spreads": spreads}


def _winsorize_columns(rows: Floats, weights: Floats) -> Floats:
    """Clip each column to the range of all but its few extreme values, widened by what a normal sample needs."""
    skipped_count = min(max(len(rows) // 10, 2), MIN_GROUP_SIZE) - 1
    low, high = np.sort(rows.T, axis=1)[:, [skipped_count, -1 - skipped_count]].T
    padding = 2 * len(rows) ** (-1 / 3) * (high - low)
    clipped = np.clip(rows, low - padding, high + padding)
    # A value by which many repeated rows stand out, such as the 1 of a one-hot encoding, is not an outlier.
    is_shared = (clipped != rows) & (weights >= MIN_GROUP_SIZE)[:, None]
    if is_shared.any():
        values, counts = np.unique(rows[is_shared], return_counts=True)
        is_shared &= rows == values[counts.argmax()]
        if is_shared.any(axis=1).sum() >= max(MIN_GROUP_SIZE, len(rows) / 4):
            clipped[is_shared] = rows[is_shared]
    return np.asarray(clipped)


def _find_groups(rows: Floats, unique_count: int, max_count: int, rng: np.random.Generator) -> list[Integers]:
    """Cluster `rows`, which remain of `unique_count` rows after the removal of near duplicates."""
    feature_count = rows.shape[1]
    target_size = np.clip(5 * math.sqrt(feature_count), 2 * _MIN_CLUSTER_SIZE, 100)
    min_size = MIN_GROUP_SIZE if unique_count > 2 * len(rows) else _MIN_CLUSTER_SIZE  # A row then represents several.
    # Ten groups follow a skewed or curved class. Each further one needs enough rows for a full covariance.
    supported_count = max(10, unique_count / (2 * feature_count**2))
    count = min(unique_count / target_size, supported_count, len(rows) / min_size)
    points = normalize_locally(rows)[0]
    parts = _split_at_gaps(points, max_count)
    spare_count = min(count, max_count + 1 - len(parts))
    return [
        part[cluster]
        for part in parts
        for cluster in find_clusters(points[part], max(1, int(spare_count * len(part) / len(rows))), min_size, rng)
    ]


def _split_at_gaps(points: Floats, max_count: int) -> list[Integers]:
    """Partition the rows by the columns in which they are far from the median, as at a missing-value code.

    A row across such a gap would dominate a group's covariance. Rows with a rare pattern form one part, if enough.
    """
    sides = np.sign(points) * (abs(points) > _MAX_OFFSET)
    patterns = index_unique_rows(sides)[1]
    sizes = np.bincount(patterns)
    frequent = [index for index in (-sizes).argsort(kind="stable")[: max_count - 1] if sizes[index] >= MIN_GROUP_SIZE]
    masks = [*(patterns == index for index in frequent), ~np.isin(patterns, frequent)]
    return [np.flatnonzero(mask) for mask in masks if mask.sum() >= MIN_GROUP_SIZE]


def _fit_gaussians(rows: Floats, weights: Floats, groups: list[Integers], rank: int) -> tuple[Floats, Floats, Floats]:
    """Return the centers, covariance factors and residual deviations of the groups."""
    low, scales = rows.min(axis=0), measure_feature_scales(rows)
    points = (rows - low) / np.where(scales > 0, scales, np.inf)
    gaussians = [_fit_gaussian(points[group], weights[group], rank) for group in groups]
    centers, factors, spreads = map(np.array, zip(*gaussians, strict=True))
    used_rank = max(1, int(factors.any(axis=2).sum(axis=1).max()))
    return low + centers * scales, factors[:, :used_rank] * scales, spreads * scales


def _fit_gaussian(points: Floats, weights: Floats, rank: int) -> tuple[Floats, Floats, Floats]:
    """Return the center, `rank` factors (padded with zeros) and the residual deviations of one group."""
    min_row_count = max(MIN_GROUP_SIZE, 0.9 * len(points))
    while True:
        shares = np.minimum(weights, np.sort(weights)[-MIN_GROUP_SIZE])
        shares /= shares.sum()
        center = shares @ points
        offsets = (points - center) * np.sqrt(shares / (1 - shares @ shares))[:, None]
        axes = compute_principal_axes(offsets, min(rank, len(points) // MIN_GROUP_SIZE))
        # A row's leverage is its share of the variance along the leading axes. Near 1, they point straight at it.
        leverage = np.square(offsets @ axes.T / compute_squared_norms(axes)).cumsum(axis=1) / (1 - shares[:, None])
        is_exposed = leverage > _MAX_LEVERAGE
        # For a frequent row at a typical distance, such as a category's code, the axis is dropped instead of the row.
        squared_distances = compute_squared_norms(points - center)
        is_frequent = (weights >= MIN_GROUP_SIZE) & (squared_distances < 1.5 * np.median(squared_distances))
        is_kept = ~is_exposed.any(axis=1) | is_frequent
        if is_kept.all() or is_kept.sum() < min_row_count:
            break
        points, weights = points[is_kept], weights[is_kept]
    axes = axes[~is_exposed.any(axis=0)]
    residual_variances = np.square(offsets).sum(axis=0) - np.square(axes).sum(axis=0)
    return center, np.pad(axes, ((0, rank - len(axes)), (0, 0))), np.sqrt(residual_variances.clip(0))


def _compute_box(rows: Floats, centers: Floats, deviations: Floats) -> tuple[Floats, Floats]:
    """Return a box around the groups. It keeps a column's sign, and an extreme that MIN_GROUP_SIZE rows share."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    group_low = (centers - _BOX_DEVIATIONS * deviations).min(axis=0)
    group_high = (centers + _BOX_DEVIATIONS * deviations).max(axis=0)
    group_low[(low >= 0) & (group_low < 0)] = 0
    group_high[(high <= 0) & (group_high > 0)] = 0
    is_low_shared, is_high_shared = ((rows == extreme).sum(axis=0) >= MIN_GROUP_SIZE for extreme in (low, high))
    return np.where(is_low_shared, low, group_low), np.where(is_high_shared, high, group_high)
