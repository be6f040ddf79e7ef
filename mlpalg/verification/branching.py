"""Choosing the variables to split, and splitting them."""

import numpy as np

from mlpalg.graph.arrays import Floats, Integers, Mask
from mlpalg.verification.domains import MAX_SPLIT_COUNT, Domains
from mlpalg.verification.duals import DualBound
from mlpalg.verification.layers import LayeredGraph
from mlpalg.verification.propagation import Propagation, Substitution
from mlpalg.verification.space import InputSpace

_LOWER_LINE_WEIGHT = 0.5  # of a ReLU's gap, where the bound uses the lower line, whose slope is optimized
_TIE_BREAK = 1e-12
_TINY, _MIN_WIDTH = 1e-200, 1e-100


def choose_splits(
    propagation: Propagation, dual: DualBound, space: InputSpace, rows: Integers, on_units: bool
) -> Integers:
    """Return the variables to split in the domains `rows`, best first. A domain that needs an LP instead gets −1."""
    graph, (lower, upper) = propagation.graph, (bounds[rows] for bounds in propagation.get_bounds(0))
    errors = np.zeros((len(rows), graph.variable_count))
    scores = np.zeros_like(errors) if on_units else np.zeros_like(lower)
    for index, substitution in dual.trace.items():
        span = graph.layers[index].span
        errors[:, span], weights = _compute_unit_errors(propagation, index, substitution, rows)
        if on_units:
            scores[:, span] = _score_units(propagation, index, errors[:, span], weights, rows)
    is_discrete = (lower < upper) & space.is_discrete
    # Relaxed categories admit spurious counterexamples, which no split of a unit can exclude.
    needs_category = on_units & (is_discrete & space.is_categorical).any(axis=1)
    scores[needs_category] = 0
    on_inputs = ~scores.any(axis=1)
    if on_inputs.any():
        is_wide = upper - lower > graph.relative_error * np.maximum(-lower, upper) + _MIN_WIDTH
        is_allowed = np.where((needs_category | ~errors.any(axis=1))[:, None], is_discrete, is_wide)[on_inputs]
        widths, input_rows = (upper - lower)[on_inputs], rows[on_inputs]
        input_scores = _distribute_errors(propagation, errors[on_inputs], input_rows, widths)
        input_scores += _TIE_BREAK * np.abs(dual.linear.coefficients[input_rows]) * widths
        scores[on_inputs, : graph.input_count] = np.fmax(input_scores, _TINY * widths) * is_allowed
    return _rank_variables(scores, np.where(on_inputs, 0.5, 0))


def _compute_unit_errors(
    propagation: Propagation, index: int, substitution: Substitution, rows: Integers
) -> tuple[Floats, Floats]:
    """Return how much the relaxation of each unit of a layer costs the bound, and the weight of its gap in that."""
    (positive, negative, pair_error), layer = substitution, propagation.graph.layers[index]
    gap = propagation.relaxations[index].gap[rows]
    weights = (_LOWER_LINE_WEIGHT if layer.is_relu else 1) * positive[rows] - negative[rows]
    weights += _TIE_BREAK * layer.is_used  # another atom of the clause may depend on the unit
    weights *= ~(gap <= propagation.slacks[index])
    errors = weights * gap
    if pair_error is not None:
        errors[:, layer.pairs[1]] += pair_error[rows]
    return errors, weights


def _score_units(propagation: Propagation, index: int, errors: Floats, weights: Floats, rows: Integers) -> Floats:
    """Score a ReLU by the largest gap for its range: a split of a wide range also constrains the other units most."""
    if propagation.graph.layers[index].is_relu:
        lower, upper = (bounds[rows] for bounds in propagation.get_bounds(index))
        errors = np.maximum(weights * (upper - lower) / 4, errors) * (lower * upper < 0) + _TIE_BREAK * errors
    return np.where(np.isfinite(errors), errors, 0)


def _distribute_errors(propagation: Propagation, errors: Floats, rows: Integers, widths: Floats) -> Floats:
    """Attribute each unit's error to the inputs, in proportion to their shares of the range of its pre-activation.

    The linear part of that range is attributed by the Jacobian. The rest comes from the gaps of earlier layers, and is
    attributed as those are. Without that, an input that matters only to early layers would never be split.
    """
    graph, free = propagation.graph, np.flatnonzero(widths.any(axis=0))
    scaled_basis = np.eye(graph.input_count)[free, None, :] * widths
    jacobians: dict[int, Floats] = {0: scaled_basis.reshape(-1, graph.input_count)}
    scores = np.zeros_like(widths)
    gap_shares = np.zeros((len(free), len(rows)))
    for index, layer in enumerate(graph.layers[1:-1], 1):
        propagation.budget.check_deadline()
        relaxation, (lower, upper) = propagation.relaxations[index], propagation.get_bounds(index)
        jacobian = layer._replace(bias=np.zeros(layer.width)).compute_preactivations(jacobians)
        jacobian = jacobian.reshape(len(free), len(rows), layer.width)
        shares = np.abs(jacobian)
        excess = np.maximum(upper[rows] - lower[rows] - shares.sum(axis=0), 0)
        shares = _normalize_shares(shares + _normalize_shares(gap_shares)[:, :, None] * excess)
        scores[:, free] += np.vecdot(shares, errors[:, layer.span]).T
        gap_shares += _normalize_shares(np.vecdot(shares, relaxation.gap[rows]))
        jacobian *= relaxation.upper_slope[rows]
        jacobians[index] = jacobian.reshape(-1, layer.width)
    return scores


def _normalize_shares(values: Floats) -> Floats:
    return np.asarray(values * (1 / (values.sum(axis=0) + _TINY)))


def _rank_variables(scores: Floats, decay: Floats) -> Integers:
    """Return the best variables of each domain. Choosing one multiplies its score by `decay`."""
    splits, rows = np.empty((len(scores), MAX_SPLIT_COUNT), np.int64), np.arange(len(scores))
    for rank in range(MAX_SPLIT_COUNT):
        best = scores.argmax(axis=1)
        is_useful: Mask = scores[rows, best] > 0
        splits[:, rank] = np.where(is_useful, best, -1)
        scores[rows, best] *= decay
    return splits


def split_domains(graph: LayeredGraph, space: InputSpace, domains: Domains, rank: int) -> Domains:
    """Split each domain on its variable of this `rank`, if any: a ReLU at 0, and anything else in the middle."""
    parents = np.flatnonzero(domains.splits[:, rank] >= 0)
    variables, siblings = domains.splits[parents, rank], domains.size + np.arange(len(parents))
    children = domains.select(np.concatenate([np.arange(domains.size), parents]))
    lower: Floats = domains.lower[parents, variables]
    upper: Floats = domains.upper[parents, variables]
    points: Floats = (lower + upper) / 2
    points[graph.is_relu[variables]] = 0
    children.upper[parents, variables] = np.minimum(points, upper)
    children.lower[siblings, variables] = np.maximum(points, lower)
    is_discrete = (variables < graph.input_count) & space.is_discrete.take(variables, mode="clip")
    children.lower[siblings[is_discrete], variables[is_discrete]] = np.nextafter(points[is_discrete], np.inf)
    children.share[parents] = children.share[siblings] = domains.share[parents] / 2
    if children.phases.size:
        children.phases[parents, variables], children.phases[siblings, variables] = -1, 1
        children.multipliers[parents, variables] = children.multipliers[siblings, variables] = 0
    return children
