"""The ε-neighborhood of a set of rows: training samples from it, and how well a classifier matches it."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from mlpalg.graph.arrays import Floats, Mask
from mlpalg.training.features.neighbors import compute_distances
from mlpalg.training.features.rows import compute_squared_norms, find_unique_rows, index_unique_rows
from mlpalg.training.one_class.geometry import compute_radius

_SAMPLE_SIZE = 40_000
_MAX_SAMPLE_VALUES = 8_000_000
_SPILL_SAMPLE_SIZE = 2000

type Classifier = Callable[[Floats], Mask]


class Neighborhood:
    """The points within `epsilon` of `rows`.

    Attributes:
        anchors: One row per grid cell of side ε/2. Sampling around them is uniform by volume, whatever the density.
    """

    def __init__(self, rows: Floats, epsilon: float, rng: np.random.Generator) -> None:
        self._rows, self._epsilon, self._rng = rows, epsilon, rng
        cells: Floats = rows // (epsilon / 2)
        self.anchors = rows[index_unique_rows(cells)[0]]

    def compute_margins(self, points: Floats) -> Floats:
        return 1 - compute_distances(points, self._rows) / self._epsilon

    def draw_samples(self, rejected_rows: Floats) -> tuple[Floats, Floats]:
        """Return points and their margins: members, points near them, in their box, far away, and near the boundary.

        If there are `rejected_rows` from the previous round, all members are oversampled, and those the most.
        """
        rows, epsilon, rng = self._rows, self._epsilon, self._rng
        feature_count = rows.shape[1]
        tenth = min(_SAMPLE_SIZE, _MAX_SAMPLE_VALUES // feature_count) // 10
        padding = 3 * epsilon / math.sqrt(feature_count)
        points = np.concatenate(
            [
                rng.choice(self.anchors, 6 * tenth if len(rejected_rows) else tenth),
                rng.choice(rejected_rows, min(tenth, 50 * len(rejected_rows))),
                self._perturb(rng.choice(self.anchors, 6 * tenth), epsilon / 2, 4 * epsilon),
                rng.uniform(rows.min(axis=0) - padding, rows.max(axis=0) + padding, (2 * tenth, feature_count)),
                self._perturb(rng.choice(self.anchors, tenth // 2), epsilon, 5 * (compute_radius(rows) + epsilon)),
            ]
        )
        margins = self.compute_margins(points)
        nearest_to_boundary = points[np.argsort(np.abs(margins))[: 2 * tenth]]
        boundary_points = self._perturb(rng.choice(nearest_to_boundary, 8 * tenth), epsilon / 8, epsilon)
        return np.vstack([points, boundary_points]), np.append(margins, self.compute_margins(boundary_points))

    def estimate_overlap(self, classify: Classifier) -> float:
        """Estimate the intersection over union with the set that `classify` accepts. The cost is 3^features."""
        side, feature_count = 2 * self._epsilon, self._rows.shape[1]
        offsets = np.array(list(itertools.product((-1, 0, 1), repeat=feature_count)))
        occupied_cells = find_unique_rows(np.floor(self.anchors / side))
        cells = find_unique_rows((occupied_cells[:, None] + offsets).reshape(-1, feature_count))
        points = side * (self._rng.choice(cells, _SAMPLE_SIZE) + self._rng.random((_SAMPLE_SIZE, feature_count)))
        is_inside, is_accepted = self.compute_margins(points) > 0, classify(points)
        return float(np.count_nonzero(is_inside & is_accepted) / np.count_nonzero(is_inside | is_accepted))

    def estimate_spill(self, classify: Classifier) -> float:
        """Estimate the share that `classify` accepts of points 2ε to 4ε from the nearest row."""
        points = self._perturb(self._rng.choice(self.anchors, _SPILL_SAMPLE_SIZE), 2 * self._epsilon, 4 * self._epsilon)
        is_accepted = classify(points)[self.compute_margins(points) < -1]
        return float(is_accepted.sum() / max(1, len(is_accepted)))

    def _perturb(self, points: Floats, min_distance: float, max_distance: float) -> Floats:
        """Move each point in a random direction, by a log-uniform distance."""
        directions = self._rng.standard_normal(points.shape)
        distances = min_distance * (max_distance / min_distance) ** self._rng.random(len(points))
        factors: Floats = distances / compute_squared_norms(directions) ** 0.5
        return np.asarray(points + directions * factors[:, None])
