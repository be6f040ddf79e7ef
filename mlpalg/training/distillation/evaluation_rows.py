"""Synthetic rows on which a student is measured.

A sketch holds two moments of each group of rows, and many distributions share those. A student is trained near Gaussian
samples, and real rows that are sparse, skewed or simply new disagree up to ten times as often as such samples do. So
without real rows, it is measured under each of several distributions that it was not trained on. These have the
sketches' class frequencies, since most rows that a rare class wins lie near the boundary of a frequent class.

The sketches of a set say nothing of its non-members, which may crowd its boundary. So a set is measured in a narrow
band around that boundary.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.model.network import Network
from mlpalg.model.sketch import Sketch
from mlpalg.training.distillation.queries import QuerySampler
from mlpalg.training.features.scaling import MAX_LOW_DIMENSION
from mlpalg.training.fidelity import is_classifier

_MAX_VALUE_COUNT = 10_000_000
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 4000, 20_000
_SAMPLES_PER_ROW = 10  # so that the sampling error of the real rows dominates that of the synthetic ones
_SPREAD_FACTOR = 1.5  # new rows lie farther from a group's center than the rows that it was fitted to
_SPARSE_SPREAD_FACTOR = 1.3
_BAND_WIDTH = 0.15  # in standard deviations of the members
_MAX_SPARSE_MEAN = 1.2  # in standard deviations from the bound. A Boolean feature has at most 1.

# Maps standard normal scores, rows × features, to distances from a bound, given their means and standard deviations.
type _Marginal = Callable[[Floats, Floats, Floats], Floats]


def sample_evaluation_rows(
    teacher: Network, sampler: QuerySampler, held_out: Floats, is_set: bool, row_count: int, rng: np.random.Generator
) -> list[Floats]:
    """Return the synthetic samples for a FidelityEvaluator: one near the queries, and others that are harder.

    `row_count` is the number of real rows behind `sampler`.
    """
    count = min(_MAX_VALUE_COUNT // teacher.inputs, _MAX_ROW_COUNT if is_set else _SAMPLES_PER_ROW * row_count)
    count = int(np.clip(count, _MIN_ROW_COUNT, _MAX_ROW_COUNT))
    first = rng.permutation(_sample_near_queries(teacher, sampler, count))
    if len(held_out):
        # Unlike the queries, these have the real class frequencies, and derive from rows that no student has seen.
        return [first, rng.permutation(_sample_near_data(QuerySampler(held_out, (), rng), count))]
    if is_set:
        return [first, sampler.sample_boundary_band(count, teacher, first, _BAND_WIDTH)]
    marginals = [_map_to_normal, _map_to_lognormal, _map_to_two_points] if count_sketched_rows(teacher).all() else []
    return [first, *(_sample_sketches(teacher, count, marginal, rng) for marginal in marginals)]


def has_one_sided_sketches(teacher: Network, is_bounded: bool) -> bool:
    """Return whether the teacher represents a set, whose sketches describe the rows of only one of its decisions."""
    labels, classes = {sketch.label for sketch in teacher.sketches}, teacher.classes or ()
    has_both_classes = len(classes) == 2 and labels.issuperset(classes)
    return is_classifier(teacher) and teacher.is_yes_no and not has_both_classes and (is_bounded or len(labels) == 1)


def count_sketched_rows(network: Network) -> Integers:
    """Return, for each input, the number of rows in the sketches that cover it."""
    counts = np.zeros(network.inputs, int)
    for sketch in network.sketches:
        counts[list(sketch.columns)] += sketch.row_count
    return counts


def _sample_near_queries(teacher: Network, sampler: QuerySampler, count: int) -> Floats:
    if teacher.is_yes_no and teacher.inputs <= MAX_LOW_DIMENSION:
        return sampler.sample_surrounding(count)
    rows = _sample_near_data(sampler, count)
    if teacher.is_yes_no and not 0.05 < teacher.decide(rows).mean() < 0.95:
        return np.concatenate([rows, _sample_near_boundary(teacher, sampler, count)])
    return rows


def _sample_near_data(sampler: QuerySampler, count: int) -> Floats:
    return np.concatenate([sampler.sample_perturbed(count - count // 5), sampler.sample_typical(count // 5)])


def _sample_near_boundary(teacher: Network, sampler: QuerySampler, count: int) -> Floats:
    """Return the half of each decision's surrounding rows that is nearer to the boundary."""
    rows = sampler.sample_surrounding(count)
    log_odds = teacher.log_odds(rows)[:, -1]
    order = np.abs(log_odds).argsort()
    sides = order[log_odds[order] > 0], order[log_odds[order] <= 0]
    return np.concatenate([rows[side[: len(side) // 2]] for side in sides])


def _sample_sketches(teacher: Network, count: int, marginal: _Marginal, rng: np.random.Generator) -> Floats:
    """Sample all groups in proportion to their sizes. Sketches of different columns are sampled independently."""
    rows = np.zeros((count, teacher.inputs), teacher.dtype)
    for columns in sorted({tuple(sorted(sketch.columns)) for sketch in teacher.sketches}, key=len):
        sketches = [sketch for sketch in teacher.sketches if tuple(sorted(sketch.columns)) == columns]
        groups = [(sketch, index) for sketch in sketches for index in range(len(sketch.arrays["counts"]))]
        sizes = np.concatenate([sketch.arrays["counts"] for sketch in sketches], dtype=float)
        parts = np.split(rng.permutation(count), rng.multinomial(count, sizes / sizes.sum()).cumsum()[:-1])
        for (sketch, index), indices in zip(groups, parts, strict=True):
            rows[indices[:, None], sketch.columns] = _sample_group(sketch, index, len(indices), marginal, rng)
    return rows


def _sample_group(sketch: Sketch, index: int, count: int, marginal: _Marginal, rng: np.random.Generator) -> Floats:
    """Sample a group's Gaussian copula, with each feature skewed away from its nearer bound as `marginal` says."""
    center, factors, spreads = (sketch.arrays[name][index].astype(float) for name in ("centres", "factors", "spreads"))
    low, high = sketch.arrays["low"], sketch.arrays["high"]
    deviations = np.hypot(np.linalg.norm(factors, axis=0), spreads)
    signs = np.where(center - low <= high - center, 1, -1)
    bounds = np.where(signs > 0, low, high)
    means = signs * (center - bounds)
    is_varying = (deviations > 0) & (means > 0)
    means, deviations = np.where(is_varying, [means, deviations], 1)
    scores = rng.standard_normal((count, len(factors))) @ factors + rng.standard_normal((count, len(center))) * spreads
    distances = marginal(scores * (signs / deviations), means, deviations)
    distances = np.minimum(distances, _SPREAD_FACTOR * (high - low))
    rows: Floats = bounds + signs * distances
    rows[:, ~is_varying] = center[~is_varying]
    return rows


def _map_to_normal(scores: Floats, means: Floats, deviations: Floats) -> Floats:
    return np.maximum(means + _SPREAD_FACTOR * deviations * scores, 0)


def _map_to_lognormal(scores: Floats, means: Floats, deviations: Floats) -> Floats:
    log_variances = np.log1p((_SPREAD_FACTOR * deviations / means) ** 2)
    logarithms = scores * log_variances**0.5 - log_variances / 2
    return np.asarray(means * np.exp(logarithms))


def _map_to_two_points(scores: Floats, means: Floats, deviations: Floats) -> Floats:
    """Make each feature that could be a count or a flag either zero or one other value."""
    nonzero_values = means + np.square(_SPARSE_SPREAD_FACTOR * deviations) / means
    zero_shares = np.clip(1 - means / nonzero_values, 1e-9, 1 - 1e-9)
    thresholds = np.array(list(map(NormalDist().inv_cdf, zero_shares)))
    is_sparse = means <= _MAX_SPARSE_MEAN * deviations
    return np.where(is_sparse, nonzero_values * (scores > thresholds), _map_to_normal(scores, means, deviations))
