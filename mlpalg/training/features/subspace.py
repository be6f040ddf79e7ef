"""Principal component analysis, and the projection of features onto the leading axes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.nodes import Dense, Input, Node
from mlpalg.model.sketch import Sketch
from mlpalg.training.features.scaling import compute_feature_scales
from mlpalg.training.features.sketches import compute_variances

_CLASS_MEAN_WEIGHT = 3.0
_POWER_ITERATIONS = 3


class Subspace(NamedTuple):
    """The coordinates (x − center) @ basis, whose mean square over the data is about 1."""

    center: Floats
    basis: Floats

    def __call__(self, rows: Floats) -> Floats:
        return np.asarray((rows - self.center) @ self.basis)

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])

    def to_node(self, source: Node | None = None) -> Node:
        """Return the coordinates of `source`, by default a new input."""
        source = source or Input(len(self.center), self.center.dtype)
        return Dense(build.scale(source, shift=-self.center), self.basis)


def compute_principal_axes(rows: Floats, max_rank: int) -> Floats:
    """Return up to `max_rank` orthogonal rows F, longest first, such that FᵀF is nearest to rowsᵀ · rows.

    A large matrix is first reduced by randomized subspace iteration (Halko, Martinsson and Tropp).
    """
    reduced_size = 2 * max_rank + 10
    if min(rows.shape) > 3 * reduced_size:
        column_space: Floats = rows @ np.random.default_rng(0).standard_normal((rows.shape[1], reduced_size))
        for _ in range(_POWER_ITERATIONS):
            column_space = np.linalg.qr(rows @ (rows.T @ column_space))[0]
        rows = column_space.T @ rows
    is_wide = len(rows) < rows.shape[1]
    eigenvalues, eigenvectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    kept = np.flatnonzero(eigenvalues > 1e-10 * eigenvalues[-1])[::-1][:max_rank]
    vectors = eigenvectors[:, kept].T
    axes: Floats = vectors @ rows if is_wide else vectors * eigenvalues[kept, None] ** 0.5
    return axes


def fit_subspace(
    rows: Floats, class_indices: Integers, scales: Floats, max_rank: int, within: Floats | None = None
) -> Subspace:
    """Return the first `max_rank` principal axes of rows / scales, or all features if there are no more than that.

    With `within`, of shape features × directions, the coordinates are functions of rows @ within.
    """
    center = rows.mean(axis=0, dtype=np.float64)
    deviations = rows - center
    factors = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
    if within is not None and not (scales @ np.abs(within)).any():
        within = None  # It reads only constant features.
    if (len(center) <= max_rank and within is None) or not scales.any():
        basis = np.eye(len(center), min(max_rank, len(center))) * factors[:, None]
    else:
        # The class means are added with equal weights, to keep a direction that separates a small class.
        means = np.array([deviations[class_indices == index].mean(axis=0) for index in np.unique(class_indices)])
        terms = factors * np.vstack([deviations / len(rows) ** 0.5, _CLASS_MEAN_WEIGHT * means / len(means) ** 0.5])
        if within is None:
            axes = compute_principal_axes(terms, max_rank)
        else:
            directions = np.linalg.qr(scales[:, None] * within)[0]
            axes = compute_principal_axes(terms @ directions, max_rank) @ directions.T
        basis = factors[:, None] * axes.T / np.linalg.norm(axes, axis=1)
    root_mean_square = np.sqrt(np.square(deviations @ basis).mean()) or 1
    return Subspace(center.astype(rows.dtype), (basis / root_mean_square).astype(rows.dtype))


def compute_sketch_scales(sketches: Sequence[Sketch], input_count: int) -> Floats:
    """Return the feature scales of all sketched rows together: 0 for an input that is constant or in no sketch."""
    low, high = np.full(input_count, np.inf), np.full(input_count, -np.inf)
    for sketch in sketches:
        np.minimum.at(low, list(sketch.columns), sketch.arrays["low"])
        np.maximum.at(high, list(sketch.columns), sketch.arrays["high"])
    low, high = np.where(low <= high, [low, high], 0)
    moments = np.zeros((3, input_count))  # of orders 0, 1 and 2, about `low`
    for sketch in sketches:
        columns = list(sketch.columns)
        centers = sketch.arrays["centres"] - low[columns]
        squares = centers**2 + compute_variances(sketch)
        moments[:, columns] += sketch.arrays["counts"] @ [np.ones_like(centers), centers, squares]
    row_counts: Floats = moments[0].clip(min=1)
    mean, mean_square = moments[1] / row_counts, moments[2] / row_counts
    variance = (mean_square - mean**2).clip(0)
    return compute_feature_scales(mean, variance, np.zeros(input_count), high - low)
