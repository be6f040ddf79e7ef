"""Synthetic rows on which a teacher is evaluated, derived from real rows, from sketches, or from both."""

from collections.abc import Sequence

import numpy as np

from mlpalg.graph.arrays import Floats
from mlpalg.model.network import Network
from mlpalg.model.sketch import Sketch, sample_sketch_rows
from mlpalg.training.features.scaling import MAX_LOW_DIMENSION, measure_feature_scales
from mlpalg.training.features.subspace import compute_sketch_scales

_REFERENCE_ROW_COUNT = 4000
_BISECTION_COUNT = 7
_SHIFT_COUNT = 50


class QuerySampler:
    """Each method returns `count` new rows. `rows` may be empty if the sketches cover every input.

    Attributes:
        reference_rows: A sample of typical rows.
        scales: A length for each feature that makes the features comparable.
    """

    def __init__(self, rows: Floats, sketches: Sequence[Sketch], rng: np.random.Generator) -> None:
        self._rows, self._sketches, self._rng = rows, sketches, rng
        self.reference_rows = self.sample_typical(_REFERENCE_ROW_COUNT)
        extent = np.concatenate([rows, self.reference_rows])
        self._low, self._high = extent.min(axis=0), extent.max(axis=0)
        self._deviations = self.reference_rows.std(axis=0, dtype=float).astype(rows.dtype)
        self.scales = measure_feature_scales(self.reference_rows)
        if sketches:
            sketch_scales = compute_sketch_scales(sketches, rows.shape[1])
            self.scales = np.where(sketch_scales > 0, sketch_scales, self.scales)

    def sample_typical(self, count: int) -> Floats:
        """Return real rows and samples of the sketches: half of each, if there are both."""
        real_count = (count // 2 if self._sketches else count) if len(self._rows) else 0
        synthetic = np.zeros((count - real_count, self._rows.shape[1]), self._rows.dtype)
        sample_sketch_rows(self._sketches, synthetic, self._rng)
        if not real_count:
            return synthetic
        return self._rng.permutation(np.concatenate([self._rng.choice(self._rows, real_count), synthetic]))

    def sample_perturbed(self, count: int) -> Floats:
        """Return typical rows that are interpolated, displaced and noised, within the data's bounding box."""
        rows = self.sample_typical(count)
        # The rows are in random order, so the preceding rows in the array are random partners.
        partners = np.roll(rows, 1, axis=0)
        perturbed = rows + self._sample_factors(count, -0.5, 0.5).clip(min=0) * (partners - rows)
        perturbed += self._sample_factors(count, 0, 0.3) * (partners - np.roll(rows, 2, axis=0))
        perturbed += self._sample_noise(self._sample_factors(count, 0, 0.5))
        return np.asarray(np.clip(perturbed, self._low, self._high, out=perturbed))

    def sample_surrounding(self, count: int) -> Floats:
        """Return rows near the data that need not resemble it: the negatives of a one-class network."""
        rows, third, low, ranges = self.sample_typical(count), count // 3, self._low, self._high - self._low
        if len(ranges) <= MAX_LOW_DIMENSION:
            rows[third:] = low + ranges * self._rng.uniform(-0.2, 1.2, rows[third:].shape)
        else:
            # Noise alone is too easy to tell from data. So rows also move along the data, and towards rows whose
            # features are cyclically shifted, which resemble data of another kind.
            extrapolated, shifted = rows[third : 2 * third], rows[2 * third :]
            extrapolated += self._sample_factors(third, -2, 2) * (self.sample_typical(third) - extrapolated)
            for part in np.array_split(shifted, _SHIFT_COUNT):
                normalized = (part - low) / np.where(ranges > 0, ranges, 1)
                target = low + ranges * np.roll(normalized, self._rng.integers(len(ranges)), axis=1)
                part += self._sample_factors(len(part), 0, 1) * (target - part)
        rows[:third] += self._sample_noise(0.1 * 30 ** self._sample_factors(third, 0, 1))
        return rows

    def sample_distant(self, count: int, min_distance: float) -> Floats:
        """Return rows 1 to 10 times `min_distance` deviations away: along the data, one feature, or any direction."""
        rows, third, width = self.sample_typical(count), count // 3, len(self._deviations)
        deviations = np.where(self._deviations > 0, self._deviations, self._deviations.max() or 1)
        directions = self._rng.standard_normal(rows.shape, np.float32)
        directions[:third] = (self.sample_typical(third) - rows[:third]) / deviations + directions[:third] / 10
        axes = self._rng.integers(width, size=(third, 1)) == np.arange(width)
        directions[third : 2 * third] = np.copysign(axes, directions[third : 2 * third])
        directions *= (width / np.square(directions).sum(axis=1, keepdims=True)) ** 0.5
        return np.asarray(rows + min_distance * 10 ** self._sample_factors(count, 0, 1) * deviations * directions)

    def sample_boundary(self, count: int, teacher: Network, rows: Floats) -> Floats:
        """Return at most `count` rows that approach the decision boundary, by bisecting pairs of `rows`."""
        return np.concatenate(self._bisect_pairs(count // _BISECTION_COUNT, teacher, rows))

    def sample_boundary_band(self, count: int, teacher: Network, rows: Floats, width: float) -> Floats:
        """Return at most `count` rows about `width` standard deviations from the decision boundary."""
        centers = self._bisect_pairs(count // _BISECTION_COUNT, teacher, rows)[-1]
        band = centers.repeat(count // max(1, len(centers)), axis=0)
        return band + width * self._deviations * self._rng.standard_normal(band.shape, np.float32)

    def _bisect_pairs(self, pair_count: int, teacher: Network, rows: Floats) -> list[Floats]:
        """Return the midpoints of each bisection step, for at most `pair_count` pairs whose decisions differ."""
        decisions = teacher.decide(rows)
        first, second = self._rng.integers(len(rows), size=(2, 20 * pair_count))
        pairs = np.flatnonzero(decisions[first] != decisions[second])[:pair_count]
        inside, outside, inside_decisions = rows[first[pairs]], rows[second[pairs]], decisions[first[pairs]]
        midpoints = []
        for _ in range(_BISECTION_COUNT):
            midpoints.append((inside + outside) / 2)
            is_inside = (teacher.decide(midpoints[-1]) == inside_decisions)[:, None]
            inside, outside = np.where(is_inside, midpoints[-1], inside), np.where(is_inside, outside, midpoints[-1])
        return midpoints

    def _sample_factors(self, count: int, low: float, high: float) -> Floats:
        return self._rng.uniform(low, high, (count, 1)).astype(np.float32)

    def _sample_noise(self, magnitudes: Floats) -> Floats:
        """Return a row of noise for each magnitude, in standard deviations. Uniform noise is the cheapest to draw."""
        noise = self._rng.random((len(magnitudes), len(self._deviations)), np.float32)
        noise -= 0.5
        noise *= self._deviations
        noise *= 12**0.5 * magnitudes
        return noise
