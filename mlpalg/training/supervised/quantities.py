"""Whether numeric labels are quantities, or the codes of classes.

Many distinct values are a quantity. For few, the features decide: they rise or fall with a quantity, whereas the order
of class codes is arbitrary.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from mlpalg.errors import DataError, format_list
from mlpalg.graph.arrays import Floats
from mlpalg.training.features.scaling import standardize_features
from mlpalg.training.supervised.labels import SMALL_CLASS_COUNT, LabelColumn

_MAX_RATING_COUNT = 5  # so few values in a single column are classes even if they are ordered
_MIN_ORDERED_COUNT = 4  # three arbitrary classes are often collinear by chance
_MIN_MEAN_CLASS_SIZE = 4
_TAIL_RATIO = 10  # rows of the most frequent value / rows of an extreme one
_MIN_CLIPPED_RATIO = 2  # rows of each extreme value / rows of a typical one
_MIN_TREND_RATIO = 6  # the F statistic of a linear trend, against the other differences between labels
_MAX_UNORDERED_RATIO = 3
_MIN_TREND_SHARE = 0.2  # of the variance between labels
_MIN_FEATURE_SCORE = 3.5  # standard normal deviates by which a feature's variance between labels exceeds chance

type _Order = Literal["ordered", "unordered", "unknown"]


def find_quantities(columns: Sequence[LabelColumn], rows: Floats) -> list[bool]:
    """Return whether each column is a quantity, or raise DataError if the evidence is missing or contradictory.

    A single column of indices is a class label by convention. Several have no such convention: they may be pixels,
    counts or ratings. They are quantities together or classes together, so that one's evidence covers the others.
    """
    is_quantity = [_is_quantity(column, rows) for column in columns]
    candidates = [index for index, column in enumerate(columns) if column.is_numeric and len(column.values) > 2]
    if len(candidates) < 2 and not any(is_quantity):
        return is_quantity
    orders = {index: _classify_order(columns[index], rows) for index in candidates if not is_quantity[index]}
    has_classes, has_quantities = "unordered" in orders.values(), any(is_quantity) or "ordered" in orders.values()
    if set(orders.values()) == {"unordered"} or (has_classes and not has_quantities):
        return is_quantity
    if has_classes or not has_quantities:
        names = format_list([columns[index].name or index for index in orders], 4)
        raise DataError(
            f"the label columns {names} have few distinct numbers, which may be quantities or codes of classes. Give "
            '`task="regression"` or `task="multiclass"`'
        )
    if all(column.is_numeric for column in columns):
        return [True] * len(columns)  # A count or a pixel may have only two values.
    return [index in candidates for index in range(len(columns))]


def _is_quantity(column: LabelColumn, rows: Floats) -> bool:
    """Return whether the column, taken alone, has quantities rather than names or indices of classes."""
    values, counts = column.values, np.bincount(column.codes)
    if not isinstance(values, np.ndarray) or len(values) <= 2:
        return False
    is_index = values[0] in (0, 1) and (values % 1 == 0).all() and values[-1] < 1.25 * len(values)
    rarely_repeats = counts.min() == 1 and counts.mean() < (2 if is_index else _MIN_MEAN_CLASS_SIZE)
    if len(values) <= _MAX_RATING_COUNT:
        return bool(rarely_repeats and not is_index)
    if rarely_repeats or (len(values) > SMALL_CLASS_COUNT and not is_index):
        return True
    # A few class indices may be ordered too. Unlike them, a count thins out towards an extreme, and a clipped
    # measurement accumulates at both.
    extreme_count = min(counts[0], counts[-1])
    has_tail = _TAIL_RATIO * extreme_count < counts.max() or extreme_count > _MIN_CLIPPED_RATIO * np.median(counts)
    is_candidate = has_tail or not is_index or len(values) > SMALL_CLASS_COUNT
    return bool(is_candidate) and _classify_order(column, rows) == "ordered"


def _classify_order(column: LabelColumn, rows: Floats) -> _Order:
    """Compare the linear trend of the labels' mean rows with their other differences, by analysis of variance."""
    scaled, counts = standardize_features(rows)[0], np.bincount(column.codes)
    sums = np.add.reduceat(scaled[column.codes.argsort()], counts.cumsum() - counts, dtype=np.float64)
    between_labels = (1 / counts) @ np.square(sums)
    ranks, variances = np.arange(len(counts)) - column.codes.mean(), scaled.var(axis=0)
    trends = np.square(ranks @ sums) / (counts @ ranks**2)
    # Features that are independent of the label would only dilute the trend.
    thresholds = variances * _compute_chi_squared_quantile(len(counts) - 1)
    is_dependent = (between_labels > thresholds) | (trends > variances * _MIN_FEATURE_SCORE**2)
    trend, total = trends[is_dependent].sum(), between_labels[is_dependent].sum()
    mean_residual = (total - trend) / (len(counts) - 2)
    if len(counts) >= _MIN_ORDERED_COUNT and trend > max(_MIN_TREND_RATIO * mean_residual, _MIN_TREND_SHARE * total):
        return "ordered"
    # A few rows with a rare value can differ from the rest by chance, so a column with such values proves no classes.
    is_conclusive = (between_labels > 2 * thresholds).any() and _TAIL_RATIO * counts.min() >= counts.max()
    return "unordered" if is_conclusive and trend < _MAX_UNORDERED_RATIO * mean_residual else "unknown"


def _compute_chi_squared_quantile(degrees: int) -> float:
    """Return the quantile at _MIN_FEATURE_SCORE, by the Wilson-Hilferty approximation."""
    variance = 2 / (9 * degrees)
    return degrees * (1 - variance + _MIN_FEATURE_SCORE * math.sqrt(variance)) ** 3
