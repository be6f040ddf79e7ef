"""The extent of a set, and the metric in which its members are compared.

Networks store these quantities, so each is computed from moments. None is a row's value, with or without an offset.
"""

from typing import NamedTuple, Self

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Input, Node
from mlpalg.training.features.rows import compute_squared_norms
from mlpalg.training.features.scaling import MAX_LOW_DIMENSION, RobustScaler

_EXTENT_STEP = 0.25  # in standard deviations


def compute_radius(rows: Floats) -> float:
    """Return the radius of a ball around the mean that contains the rows."""
    squared_distances = compute_squared_norms(rows - rows.mean(axis=0, dtype=np.float64))
    return float(_round_up(np.sqrt(squared_distances.max()), np.sqrt(squared_distances.mean())))


def compute_bounding_box(rows: Floats) -> tuple[Floats, Floats]:
    """Return the lower and upper corners of a box that contains the rows."""
    mean, deviation = rows.mean(axis=0), rows.std(axis=0)
    return mean - _round_up(mean - rows.min(axis=0), deviation), mean + _round_up(rows.max(axis=0) - mean, deviation)


def _round_up(distance: Floats, deviation: Floats) -> Floats:
    """Return the next multiple of _EXTENT_STEP · deviation above `distance`."""
    step = _EXTENT_STEP * deviation
    step_count: Floats = 1 + distance // np.where(step > 0, step, np.inf)
    return step * step_count


def compute_unit_factors(rows: Floats) -> Floats:
    """Return a factor for each feature: all 1, unless the features are in mixed units.

    Then the widest keeps its units, and the others are scaled to its standard deviation. Doing so unconditionally
    would amplify pixels that are almost always zero.
    """
    if not _has_mixed_units(rows):
        return np.ones(rows.shape[1])
    deviations, is_varying = rows.std(axis=0), np.ptp(rows, axis=0) > 0
    deviations[~is_varying] = np.median(deviations[is_varying])
    return np.asarray(deviations.max() / deviations)


def _has_mixed_units(rows: Floats) -> bool:
    ranges = np.ptp(rows, axis=0)
    nonzero_ranges = sorted(ranges[ranges > 0])
    if not nonzero_ranges:
        return False
    if rows.shape[1] <= MAX_LOW_DIMENSION:
        return bool(nonzero_ranges[-1] > 10 * nonzero_ranges[0])
    median_range = nonzero_ranges[(len(nonzero_ranges) - 1) // 2]
    min_continuous_range = ranges[RobustScaler.fit(rows).is_continuous].min(initial=np.inf)
    return bool(nonzero_ranges[-1] > min(4 * median_range, 10 * min_continuous_range))


class TwoSidedScaler(NamedTuple):
    """Computes x − center, times `lower_factors` where that is negative and `upper_factors` where it is positive."""

    center: Floats
    lower_factors: Floats
    upper_factors: Floats

    @classmethod
    def fit(cls, rows: Floats, factors: Floats) -> Self:
        """Scale by `factors`. In mixed units, also scale each side of a skewed feature by that side's spread.

        Sizes, counts and prices have one long tail. With one scale, the set would extend as far on the other side.
        """
        quantiles = RobustScaler.fit(rows)
        center = quantiles.center.astype(np.float32)
        if not np.ptp(factors):
            return cls(center, factors, factors)
        deviations = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), np.inf)
        scores = (rows - rows.mean(axis=0)) / deviations
        skewness_standard_error = np.sqrt(6 / len(rows))
        skewness: Floats = (scores * scores * scores).mean(axis=0)
        is_skewed = quantiles.is_continuous & (abs(skewness) > 3 * skewness_standard_error)  # A flag has no tail.

        def compute_side_factors(sign: int) -> Floats:
            offsets = np.maximum(sign * (rows - center) / deviations, 0)
            counts = np.count_nonzero(offsets, axis=0).clip(1)
            spreads = (compute_squared_norms(offsets.T) / counts) ** 0.5
            # The exponent reflects that a long tail extends farther than its spread implies, and a short one less far.
            divisors: Floats = np.where(is_skewed, spreads.clip(0.5) ** 1.5, 1)
            return factors / divisors

        return cls(center, compute_side_factors(-1), compute_side_factors(1))

    def __call__(self, rows: Floats) -> Floats:
        offsets = rows - self.center
        factors: Floats = np.where(offsets > 0, self.upper_factors, self.lower_factors)
        return offsets * factors

    def to_node(self) -> Node:
        scaled = build.standardize(Input(len(self.center)), self.center, self.lower_factors)
        if (self.upper_factors == self.lower_factors).all():
            return scaled
        correction = build.scale(build.activate(scaled, "relu"), self.upper_factors / self.lower_factors - 1)
        return build.reduce([scaled, correction], "sum")
