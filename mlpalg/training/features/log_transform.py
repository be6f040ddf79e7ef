"""Logarithmic scales for features that Gaussians describe badly, chosen from sketches alone.

Amounts and counts have one long tail. A missing-value code, or a class far wider than the others, gives heavy tails.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.nodes import Input, Node
from mlpalg.model.sketch import Sketch
from mlpalg.training.features.sketches import compute_variances, select_columns

_MIN_SKEWNESS = 0.6
_LONG_TAIL_RATIO = 20  # maximum / mean
_OFFSET_RATIO = 0.2  # The offset that gives 0 a logarithm, relative to a typical value.
_MIN_OFFSET_RATIO = 1e-4  # relative to the maximum
_MIN_CORE_SHARE = 0.1  # of the rows
_WIDTH_RATIO = 10
_LINEAR_RANGE = 0.2  # in deviations of the core. With more, a distant code still dwarfs the core after the logarithm.
_QUADRATURE_ORDER = 15


def log_transform_features(sketches: Sequence[Sketch], source: Node | None = None) -> tuple[Node, list[Sketch]]:
    """Return a graph that log-transforms the long-tailed and heavy-tailed features, and the sketches of its outputs.

    Each sketch must cover all units of `source`, which is a new input by default.
    """
    source = source or Input(len(sketches[0].columns), sketches[0].dtype)
    sketches = [select_columns(sketch, np.argsort(sketch.columns)) for sketch in sketches]
    widths = _find_log_offsets(sketches)
    sketches = [_match_log_normal(sketch, widths) for sketch in sketches]
    origins, core_widths = np.where(widths == 0, _find_narrow_cores(sketches), 0).astype(source.dtype)
    sketches = [_apply_signed_log(sketch, origins, core_widths) for sketch in sketches]
    widths += core_widths
    transformed, unchanged = np.flatnonzero(widths), np.flatnonzero(widths == 0)
    if not len(transformed):
        return source, sketches
    scores = build.standardize(build.select(source, transformed), origins[transformed], 1 / widths[transformed])
    parts = [_build_signed_log(scores), *([build.select(source, unchanged)] if len(unchanged) else [])]
    return build.concat(parts), [select_columns(sketch, np.append(transformed, unchanged)) for sketch in sketches]


def _build_signed_log(source: Node) -> Node:
    """Return sign(x) · log(1 + |x|), as log(1 + relu(x)) − log(1 + relu(−x))."""
    parts = build.activate(build.concat([source, build.scale(source, -1)]), "relu")
    positive, negative = build.split(build.activate(build.scale(parts, shift=1), "log"), [source.width] * 2)
    return build.reduce([positive, build.scale(negative, -1)], "sum")


def _stack_groups(sketches: Sequence[Sketch]) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Return the row shares, centers and variances of all groups, and the corners of their common box."""
    counts = np.concatenate([sketch.arrays["counts"] for sketch in sketches], dtype=np.float64)
    centers, lows, highs = (
        np.vstack([sketch.arrays[name] for sketch in sketches], dtype=np.float64) for name in ("centres", "low", "high")
    )
    variances = np.vstack([compute_variances(sketch) for sketch in sketches])
    return counts / counts.sum(), centers, variances, lows.min(axis=0), highs.max(axis=0)


def _find_log_offsets(sketches: Sequence[Sketch]) -> Floats:
    """Return k for log(1 + x/k), of the feature's sign, for each feature with one sign and a long tail; else 0."""
    shares, centers, variances, low, high = _stack_groups(sketches)
    signs = np.where(low >= 0, 1, np.where(high <= 0, -1, 0))
    centers, maximum = signs * centers, np.maximum(high, -low)
    mean = shares @ centers
    offsets = centers - mean
    variance, third_moment = shares @ (offsets**2 + variances), shares @ (offsets**3 + 3 * offsets * variances)
    is_skewed = third_moment > _MIN_SKEWNESS * variance**1.5
    # A flag or a pixel is skewed too. But it is mostly 0 in many groups, and otherwise near its maximum.
    max_variation = np.where(maximum > _LONG_TAIL_RATIO * mean, 4, 2)  # a group's standard deviation / its mean
    is_dense = shares @ ((max_variation * centers) ** 2 > variances) > 0.9
    is_long_tailed = is_skewed & is_dense & (maximum * mean > 2 * (mean**2 + variance))
    positive_centers: Floats = np.where(is_long_tailed, centers + mean / 100, 1)
    mean_logarithm: Floats = shares @ np.log(positive_centers)
    geometric_mean = np.exp(mean_logarithm)
    magnitudes = np.maximum(_OFFSET_RATIO * geometric_mean, _MIN_OFFSET_RATIO * maximum)
    log_offsets: Floats = is_long_tailed * signs * magnitudes
    return log_offsets


def _find_narrow_cores(sketches: Sequence[Sketch]) -> Floats:
    """Return the origins and widths of signed logs around each feature's narrowest groups, if others dwarf them, or 0.

    Quantiles of the pooled data would not do: they miss a narrow class, and flag a distant cluster with its own detail.
    """
    shares, centers, variances, low, high = _stack_groups(sketches)
    is_varying = variances > (1e-6 * centers) ** 2
    # A group that is narrow because it lies against a bound, as dark pixels do, has no detail to preserve.
    clearances = np.minimum(centers - low, high - centers)
    candidates = np.where(is_varying & (clearances**2 > 2 * variances), variances, np.inf)
    narrow_variance = np.quantile(candidates, _MIN_CORE_SHARE, axis=0, weights=shares, method="inverted_cdf")
    weights = shares[:, None] * (candidates <= _WIDTH_RATIO * narrow_variance)
    weights /= weights.sum(axis=0)
    means = (weights * centers).sum(axis=0)
    squared_offsets = (centers - means) ** 2
    core_variance = (weights * (squared_offsets + variances)).sum(axis=0)
    # The distance of a group counts only if it is a point mass, since a logarithm would flatten its detail.
    overall_variance = shares @ np.where(is_varying, variances, squared_offsets)
    is_dwarfed = np.isfinite(narrow_variance) & (overall_variance > _WIDTH_RATIO**2 * core_variance)
    return np.where(is_dwarfed, [means, _LINEAR_RANGE * core_variance**0.5], 0)


def _match_log_normal(sketch: Sketch, offsets: Floats) -> Sketch:
    """Apply log(1 + x/offset) where the offset is not 0, taking each group for a log-normal with its moments."""
    columns = np.flatnonzero(offsets)
    offsets = offsets[columns]
    means = 1 + sketch.arrays["centres"][:, columns] / offsets
    log_variances = np.log1p(compute_variances(sketch)[:, columns] / (offsets * means) ** 2)
    bounds = np.log1p([sketch.arrays[name][columns] / offsets for name in ("low", "high")])
    deviations = np.copysign(np.sqrt(log_variances), offsets)
    return _replace_moments(sketch, columns, np.log(means) - log_variances / 2, deviations, np.sort(bounds, axis=0))


def _apply_signed_log(sketch: Sketch, origins: Floats, widths: Floats) -> Sketch:
    """Apply the signed log of (x − origin) / width where the width is not 0, by Gauss-Hermite quadrature."""
    columns = np.flatnonzero(widths)

    def transform(values: Floats) -> Floats:
        scores = (values - origins[columns]) / widths[columns]
        magnitudes: Floats = np.log1p(abs(scores))
        return np.copysign(magnitudes, scores)

    bounds = np.array([sketch.arrays["low"][columns], sketch.arrays["high"][columns]])
    nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_ORDER)
    offsets = nodes[:, None, None] * np.sqrt(compute_variances(sketch)[:, columns])
    values = transform(np.clip(sketch.arrays["centres"][:, columns] + offsets, *bounds))
    means = np.average(values, axis=0, weights=weights)
    variances = np.average((values - means) ** 2, axis=0, weights=weights)
    return _replace_moments(sketch, columns, means, variances**0.5, transform(bounds))


def _replace_moments(sketch: Sketch, columns: Integers, means: Floats, deviations: Floats, bounds: Floats) -> Sketch:
    """Give `columns` new moments and bounds. Correlations are kept, or negated where a deviation is negative."""
    arrays = {name: np.array(array) for name, array in sketch.arrays.items()}
    old_deviations = np.sqrt(compute_variances(sketch)[:, columns])
    slopes = deviations / np.where(old_deviations > 0, old_deviations, 1)
    arrays["centres"][:, columns] = means
    arrays["factors"][..., columns] *= slopes[:, None]
    arrays["spreads"][:, columns] *= np.abs(slopes)
    arrays["low"][columns], arrays["high"][columns] = bounds
    return replace(sketch, arrays=arrays)
