"""A set as a union of ellipsoids, constructed from its members, and so bounded in every direction.

The members are projected onto their principal axes and clustered. Each cluster's ellipsoid has the axes of its
covariance, each lengthened by ε. Orthogonal to the principal subspace, all have the semi-axis ε. If an explicit ε is
too small to contain the members, the ellipsoids grow in proportion until they do.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Dense, Node
from mlpalg.training.features.clustering import MIN_GROUP_SIZE, find_clusters
from mlpalg.training.features.neighbors import compute_distances
from mlpalg.training.features.rows import compute_squared_norms, sample_indices
from mlpalg.training.features.subspace import compute_principal_axes
from mlpalg.training.one_class.geometry import TwoSidedScaler, compute_radius
from mlpalg.training.one_class.margins import SQUARE_INPUT_SCALE, FitResult, build_sum_of_squares
from mlpalg.training.progress import ProgressCallback

_HELD_OUT_COVERAGE = 0.96  # the share of new members that an automatic ε accepts
_TRAINING_COVERAGE = 0.99  # the share of the members themselves that an explicit ε accepts
_MAX_GROWTH = 16.0
_MAX_RANK = 40
_PCA_SAMPLE_SIZE = 3000
_MAX_CLUSTER_COUNT = 32
_FOLD_COUNT = 5
_MIN_HELD_OUT_COUNT = 1000  # Cross-validation stops after the fold that reaches this.
_BISECTION_STEPS = 12

type _MarginFunction = Callable[[float, float], Floats]  # from ε and the growth factor to the margins of some rows


class _Ellipsoid(NamedTuple):
    center: Floats
    axes: Floats  # as columns
    lengths: Floats  # of the semi-axes, before ε is added


class _EllipsoidUnion:
    """The ellipsoids of some rows, for any ε and any growth factor of their semi-axes."""

    def __init__(self, rows: Floats, rng: np.random.Generator) -> None:
        feature_count = rows.shape[1]
        self._mean = rows.mean(axis=0)
        self._basis = _fit_basis(rows - self._mean, rng) if feature_count > _MAX_RANK else None
        points, squared_residuals = self._project(rows)
        self._residual_norm = math.sqrt(squared_residuals.clip(0).mean())
        cluster_count = int(np.clip(len(points) // max(20, 5 * points.shape[1] // 2), 1, _MAX_CLUSTER_COUNT))
        clusters = find_clusters(points, cluster_count, MIN_GROUP_SIZE, rng)
        # With more features, a typical member is far from the center along more axes at once.
        deviation_count = float(np.clip(feature_count / 16, math.sqrt(3), 8))
        max_length = compute_radius(points)
        self._ellipsoids = [_fit_ellipsoid(points[indices], deviation_count, max_length) for indices in clusters]

    def _project(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the coordinates in the principal subspace, and the squared distances from it."""
        offsets = rows - self._mean
        points = offsets if self._basis is None else offsets @ self._basis
        return points, compute_squared_norms(offsets) - compute_squared_norms(points)

    def _compute_residual_length(self, epsilon: float, growth: float) -> float:
        return (growth - 1) * self._residual_norm + epsilon

    def bind_rows(self, rows: Floats) -> _MarginFunction:
        """Precompute the part of the margins of `rows` that depends on neither ε nor the growth factor."""
        points, squared_residuals = self._project(rows)
        terms = [(((points - center) @ axes) ** 2, lengths) for center, axes, lengths in self._ellipsoids]

        def compute_margins(epsilon: float, growth: float) -> Floats:
            nearest = np.min([squares @ (growth * lengths + epsilon) ** -2 for squares, lengths in terms], axis=0)
            return np.asarray(1 - nearest - squared_residuals / self._compute_residual_length(epsilon, growth) ** 2)

        return compute_margins

    def to_node(self, source: Node, epsilon: float, growth: float) -> Node:
        """Return the graph of the margin."""
        offsets = build.scale(source, shift=-self._mean)
        points = offsets if self._basis is None else Dense(offsets, self._basis)
        margins = []
        for center, axes, lengths in self._ellipsoids:
            kernel = axes * SQUARE_INPUT_SCALE / (growth * lengths + epsilon)
            margins.append(build_sum_of_squares(Dense(points, kernel, -center @ kernel), -1, 1))
        margin = build.reduce(margins, "max")
        if self._basis is None:
            return margin
        # The squared residual also equals |offset|² − |point|², but that difference cancels in float32.
        factor = SQUARE_INPUT_SCALE / self._compute_residual_length(epsilon, growth)
        residuals = build.reduce([build.scale(offsets, factor), Dense(points, -factor * self._basis.T)], "sum")
        return build.reduce([margin, build_sum_of_squares(residuals, -1)], "sum")


def _fit_basis(offsets: Floats, rng: np.random.Generator) -> Floats:
    """Return the leading principal axes as orthonormal columns: at least one, even for a single row."""
    axes = compute_principal_axes(offsets[sample_indices(len(offsets), _PCA_SAMPLE_SIZE, rng)], _MAX_RANK)
    return axes.T / np.linalg.norm(axes, axis=1) if len(axes) else np.eye(offsets.shape[1], 1)


def _fit_ellipsoid(points: Floats, deviation_count: float, max_length: float) -> _Ellipsoid:
    center = points.mean(axis=0)
    offsets = points - center
    variances, axes = np.linalg.eigh(offsets.T @ offsets / len(points))
    return _Ellipsoid(center, axes, np.minimum(deviation_count * np.sqrt(variances.clip(0)), max_length))


def fit_ellipsoids(
    members: Floats, factors: Floats, epsilon: float | None, rng: np.random.Generator, progress: ProgressCallback
) -> FitResult:
    """Fit a margin to distinct rows, with features scaled by `factors`. Without `epsilon`, cross-validate it."""
    scaler = TwoSidedScaler.fit(members, factors)
    unit = max(compute_radius(scaler(members)), epsilon or 0)
    scaler = TwoSidedScaler(scaler.center, scaler.lower_factors / unit, scaler.upper_factors / unit)
    rows = scaler(members)
    compute_held_out = _cross_validate(rows, rng, progress)
    union = _EllipsoidUnion(rows, rng)
    if epsilon:
        scaled_epsilon = epsilon / unit
        compute_own = union.bind_rows(rows[sample_indices(len(rows), 2 * _MIN_HELD_OUT_COUNT, rng)])
        growth = _calibrate_size(lambda size: compute_own(scaled_epsilon, size), _TRAINING_COVERAGE, 1, _MAX_GROWTH)
        is_accepted = compute_held_out(scaled_epsilon, growth) > 0
        return FitResult(union.to_node(scaler.to_node(), scaled_epsilon, growth), epsilon, is_accepted)
    limits = _compute_min_epsilon(rows, rng), 2.1  # No two rows are more than two radii apart.
    scaled_epsilon = _calibrate_size(lambda size: compute_held_out(size, 1), _HELD_OUT_COVERAGE, *limits)
    margins = compute_held_out(scaled_epsilon, 1)
    is_accepted = margins > 0
    is_accepted[np.where(is_accepted, margins, np.inf).argmin()] = False  # The row that determined ε is not held out.
    return FitResult(union.to_node(scaler.to_node(), scaled_epsilon, 1), scaled_epsilon * unit, is_accepted)


def _cross_validate(rows: Floats, rng: np.random.Generator, progress: ProgressCallback) -> _MarginFunction:
    """Return the margin function of held-out rows, each in ellipsoids that were fitted without it."""
    folds = np.array_split(rng.permutation(len(rows)), min(_FOLD_COUNT, len(rows))) if len(rows) > 1 else []
    folds = folds[: math.ceil(_FOLD_COUNT * _MIN_HELD_OUT_COUNT / len(rows))]
    functions = []
    for index, fold in enumerate(folds):
        progress(index / (len(folds) + 1), "cross-validating")
        functions.append(_EllipsoidUnion(np.delete(rows, fold, axis=0), rng).bind_rows(rows[fold]))
    return lambda epsilon, growth: np.concatenate([np.empty(0), *(compute(epsilon, growth) for compute in functions)])


def _compute_min_epsilon(rows: Floats, rng: np.random.Generator) -> float:
    """Rank-deficient data would drive ε to zero, where rounding error decides membership."""
    distances = compute_distances(rows[sample_indices(len(rows), 200, rng)], rows, rank=1)
    return max(float(np.median(distances)) / 4, 1 / 200)


def _calibrate_size(compute_margins: Callable[[float], Floats], coverage: float, low: float, high: float) -> float:
    """Return the smallest size that accepts ⌈coverage·(n + 1)⌉ of n rows, as in conformal prediction."""
    row_count = len(compute_margins(high))
    required_count = min(row_count, math.ceil(coverage * (row_count + 1)))
    for _ in range(_BISECTION_STEPS):
        middle = math.sqrt(low * high)
        if np.count_nonzero(compute_margins(middle) > 0) >= required_count:
            high = middle
        else:
            low = middle
    return high
