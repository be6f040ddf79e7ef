"""Feature scaling: one robust estimate of each column's location and spread, and the transforms built on it."""

from typing import NamedTuple, Self

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.arrays import Floats, Mask
from mlpalg.graph.nodes import Input, Node

MAX_LOW_DIMENSION = 3  # the feature count up to which random samples can enclose a set

_QUANTILE_SAMPLE_SIZE = 2000
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_NORMAL_INTERQUARTILE_RANGE = 1.35  # in standard deviations
_HEAVY_TAIL_RATIO = 3  # standard deviation / interquartile range
_OUTLIER_DISTANCE = 12  # from the median, in interdecile ranges
_MAX_GAP_COUNT = 4  # per column
_GAP_RATIO = 5  # gap / the rest of the column's range
_MIN_VALUE_COUNT = 20  # A column with fewer distinct values consists of gaps.
_MIN_RESOLUTION = 0.002  # in interdecile ranges


class RobustScaler(NamedTuple):
    """Quantiles of each column. Neither a long tail nor a missing-value code such as -9999 affects them.

    Each is the mean of several adjacent order statistics, so a network that stores one stores no row's value.
    """

    lower_decile: Floats
    lower_quartile: Floats
    center: Floats
    upper_quartile: Floats
    upper_decile: Floats

    @classmethod
    def fit(cls, rows: Floats) -> Self:
        if len(rows) > _QUANTILE_SAMPLE_SIZE:
            # Multiples of the golden ratio are evenly distributed, and alias with no period of the rows.
            rows = rows[(np.arange(_QUANTILE_SAMPLE_SIZE) * _GOLDEN_RATIO % 1 * len(rows)).astype(np.intp)]
        ordered, count = np.sort(rows, axis=0), len(rows)
        window = np.arange(np.clip(count // 8, 2, 5))
        decile, quartile = (np.minimum(max(1, count // parts) + window, count // 2) for parts in (10, 4))
        median = np.arange(max(0, count - len(window)) // 2, min(count, (count + len(window) + 1) // 2))
        windows = [decile, quartile, median, -1 - quartile, -1 - decile]
        # Averaging offsets keeps a tie between quantiles exact.
        center = ordered[count // 2].astype(np.float64)
        return cls(*(center + (ordered[ranks] - center).mean(axis=0) for ranks in windows))

    @property
    def interquartile_range(self) -> Floats:
        return self.upper_quartile - self.lower_quartile

    @property
    def is_continuous(self) -> Mask:
        """False for a column such as a flag or a dark pixel, whose quartiles say nothing of its other values."""
        return (self.lower_quartile < self.center) & (self.center < self.upper_quartile)

    def find_heavy_tails(self, rows: Floats) -> Mask:
        """Return, for each column, whether its tail determines its standard deviation."""
        limits = np.where(self.is_continuous, _HEAVY_TAIL_RATIO * self.interquartile_range, np.inf)
        is_heavy = np.ptp(rows, axis=0) > 2 * limits  # A standard deviation is at most half of the range.
        is_heavy[is_heavy] = rows[:, is_heavy].std(axis=0, dtype=np.float64) > limits[is_heavy]
        return np.asarray(is_heavy)

    def score_outliers(self, rows: Floats) -> Floats:
        """Return a score for each row. Above 1, one of its values is extreme enough to dominate a column's variance."""
        limits = _OUTLIER_DISTANCE * (self.upper_decile - self.lower_decile)
        limits[self.interquartile_range == 0] = np.inf
        distances: Floats = abs(rows - self.center) / limits
        return np.asarray(distances.max(axis=1))


def compute_feature_scales(mean: Floats, variance: Floats, low: Floats, high: Floats) -> Floats:
    """Return a length for each feature that makes features of any units comparable. A constant feature gets 0.

    The length is E[t²] / E[t], where t is the distance from the nearer end of the feature's range. That is about three
    standard deviations of a measurement, and the typical nonzero value of a sparse feature. Dividing by the standard
    deviation instead would amplify the rarest pixels the most.
    """
    distance = np.minimum(mean - low, high - mean)
    is_varying = (high > low) & (distance > 0)
    mean_square: Floats = distance**2 + variance
    divisor: Floats = np.where(is_varying, distance, np.inf)
    return mean_square / divisor


def measure_feature_scales(rows: Floats) -> Floats:
    """Return `compute_feature_scales` of the moments and ranges of `rows`."""
    mean, variance = rows.mean(axis=0, dtype=np.float64), rows.var(axis=0, dtype=np.float64)
    return compute_feature_scales(mean, variance, rows.min(axis=0), rows.max(axis=0))


def normalize_locally(rows: Floats) -> tuple[Floats, float]:
    """Return centered rows in units that make their features comparable, and their root mean square norm.

    A few gaps can dwarf the rest of a column, as between distant clusters or next to a missing-value code. Such gaps
    count toward neither the unit nor the norm: relative to them, all rows on one side would be near duplicates.
    """
    ordered = np.sort(rows.T, axis=1)
    gaps = np.sort(np.diff(ordered, axis=1), axis=1)
    scaler, scales = RobustScaler.fit(rows), measure_feature_scales(rows)
    # Below this resolution, the detail of a column is taken for the noise of repeated measurements.
    resolution = _MIN_RESOLUTION * (scaler.upper_decile - scaler.lower_decile)
    remainder = np.maximum(gaps[:, :-_MAX_GAP_COUNT].sum(axis=1), resolution)
    has_gap = (gaps.max(axis=1, initial=0) > _GAP_RATIO * remainder) & ((gaps > 0).sum(axis=1) >= _MIN_VALUE_COUNT)
    scales = np.where(has_gap, remainder, scales)
    points = (rows - scaler.center) / np.where(scales > 0, scales, np.inf)
    variances = points.var(axis=0).clip(max=0.25)  # the most that a column without such a gap has
    return points, float(variances.sum()) ** 0.5 or 1.0


def standardize_features(rows: Floats) -> tuple[Floats, Floats, Floats]:
    """Return (rows − center) · factor in float32, the center, and the factor, which is 0 for a constant feature.

    The factor is 1 / standard deviation, or less for a sparse feature: see `compute_feature_scales`.
    """
    low, high = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
    center = rows.mean(axis=0, dtype=np.float64).astype(rows.dtype)
    ranges = np.where(high > low, high - low, 1)
    scaled = rows - center
    scaled /= ranges.astype(rows.dtype)  # Dividing first keeps the squares within the range of float32.
    deviations = ranges * np.sqrt(np.einsum("ij,ij->j", scaled, scaled) / len(rows))
    lengths = np.maximum(deviations, compute_feature_scales(center, deviations**2, low, high) / 2)
    factor = np.divide(1, lengths, out=np.zeros_like(lengths), where=high > low)
    scaled *= (ranges * factor).astype(rows.dtype)
    return scaled.astype(np.float32, copy=False), center, factor


def append_clipped_features(rows: Floats) -> tuple[Floats, Node]:
    """Append a clipped copy of each heavy-tailed column. Return the rows, and the graph that computes them.

    Standardizing such a column leaves most of its values nearly equal. The original stays, since its tail may matter.
    """
    inputs, scaler = Input(rows.shape[1], rows.dtype), RobustScaler.fit(rows)
    columns = np.flatnonzero(scaler.find_heavy_tails(rows))
    if not len(columns):
        return rows, inputs
    # The bounds are rounded to a power of two, since a quartile of repeated rows is the value of one of them.
    spread = scaler.interquartile_range[columns]
    step = np.ldexp(1 / 8, np.frexp(spread)[1])
    floor = (step * ((scaler.lower_quartile[columns] - 2 * spread) // step)).astype(rows.dtype)
    width = (step * (5 * spread // step + 1)).astype(rows.dtype)
    # Two ReLUs in series. The difference of two in parallel would cancel for a large value.
    above_floor = build.activate(build.scale(build.select(inputs, columns), shift=-floor), "relu")
    below_ceiling = build.activate(build.scale(above_floor, -1, width), "relu")
    clipped = (width - (rows[:, columns] - floor).clip(0)).clip(0)
    return np.hstack([rows, clipped]), build.concat([inputs, below_ceiling])


def compute_bulk_spreads(scaled: Floats) -> Floats:
    """Return each standardized feature's interquartile range relative to that of a normal one, and at most 1."""
    ranges = RobustScaler.fit(scaled).interquartile_range
    return np.where(ranges > 0, (ranges / _NORMAL_INTERQUARTILE_RANGE).clip(max=1), 1)
