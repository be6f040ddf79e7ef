"""Differential relaxations for two similar networks (after ReluDiff: Paulsen et al., arXiv:2001.03662).

By the mean value theorem, f(z′) − f(z) = θ·(z′ − z) for a θ between the least and greatest slope of f. If z′ − z is
small, that bounds the difference far better than two independent relaxations. It holds for any two units of a layer,
so the choice of pairs does not affect soundness.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlpalg.graph.activations import RELU
from mlpalg.graph.arrays import Floats, Integers, Mask
from mlpalg.verification.layers import Layer, LayeredGraph
from mlpalg.verification.relaxations import bound_derivative, is_continuous, relax_activation

_MAX_RELATIVE_DISTANCE = 0.5  # between two paired pre-activations, relative to their spread over the sample


class PairRelaxation(NamedTuple):
    """Lines in δ = z′ − z below and above f(z′) − f(z), as domains × pairs. They are 0 unless `is_tighter`."""

    pairs: Integers
    lower_slope: Floats
    upper_slope: Floats
    lower_offset: Floats
    upper_offset: Floats
    gap: Floats
    is_tighter: Mask

    def transfer_coefficients(self, coefficients: Floats, domains: Integers | None) -> Transfer:
        """Move the coefficient of each f(z′) to its f(z), in place, and return the terms that make up for it."""
        (first, second), rows = self.pairs, slice(None) if domains is None else domains
        moved = coefficients[..., second] * self.is_tighter[rows]
        coefficients[..., first] += moved
        coefficients[..., second] -= moved
        negative = np.minimum(moved, 0)
        positive = moved - negative
        scaled = positive * self.lower_slope[rows] + negative * self.upper_slope[rows]
        constant = np.vecdot(positive, self.lower_offset[rows]) + np.vecdot(negative, self.upper_offset[rows])
        transferred = np.zeros_like(coefficients)
        transferred[..., second], transferred[..., first] = scaled, -scaled
        return Transfer(transferred, constant, (positive - negative) * self.gap[rows])


class Transfer(NamedTuple):
    """Coefficients of the pre-activations, a constant, and each pair's relaxation error."""

    coefficients: Floats
    constant: Floats
    errors: Floats


def relax_pairs(
    layer: Layer, bounds: tuple[Floats, Floats], differences: tuple[Floats, Floats], own_gap: Floats, slack: Floats
) -> PairRelaxation:
    """Relax the pairs of `layer`, given `bounds` on z, `differences` that bound δ, and each unit's gap and `slack`.

    θ·δ is at most least·δ + spread·relu(δ), and at least greatest·δ − spread·relu(δ). A chord bounds that ReLU.
    """
    (lower, upper), (first, second) = bounds, layer.pairs
    hull = np.minimum(lower[:, first], lower[:, second]), np.maximum(upper[:, first], upper[:, second])
    least, greatest = bound_derivative(layer.activation, *hull)
    spread, chord = greatest - least, relax_activation(RELU, *differences, np.zeros(len(first)), 0)[0]
    gap = spread * np.maximum(-differences[0], differences[1]) / 2
    is_tighter = gap < (own_gap[:, first] + own_gap[:, second]) / 2
    offset = spread * chord.gap + 2 * (1 + np.abs(least) + np.abs(greatest)) * (slack[first] + slack[second])
    lines = greatest - spread * chord.upper_slope, least + spread * chord.upper_slope, -offset, offset, gap
    lower_slope, upper_slope, lower_offset, upper_offset, gap = np.where(is_tighter, lines, 0)
    return PairRelaxation(layer.pairs, lower_slope, upper_slope, lower_offset, upper_offset, gap, is_tighter)


def pair_units(graph: LayeredGraph, is_in_first: Mask, is_in_second: Mask, points: Floats) -> LayeredGraph:
    """Pair the units of two networks that are each other's nearest at `points`. The masks are over all terms."""
    layers, preactivations = list(graph.layers), graph.evaluate(points)[0]
    for index, layer in enumerate(graph.layers[1:-1], 1):
        first = np.flatnonzero(is_in_first[layer.terms] & ~is_in_second[layer.terms])
        second = np.flatnonzero(is_in_second[layer.terms] & ~is_in_first[layer.terms])
        if first.size and second.size and is_continuous(layer.activation):
            left, right = _match_columns(preactivations[index][:, first], preactivations[index][:, second])
            layers[index] = layer._replace(pairs=np.array([first[left], second[right]]))
    return replace(graph, layers=layers)


def _match_columns(left: Floats, right: Floats) -> tuple[Integers, Integers]:
    distances = np.square(left).sum(axis=0)[:, None] + np.square(right).sum(axis=0) - 2 * left.T @ right
    indices, nearest = np.arange(left.shape[1]), distances.argmin(axis=1)
    is_mutual = distances.argmin(axis=0)[nearest] == indices
    is_near = distances[indices, nearest] <= _MAX_RELATIVE_DISTANCE**2 * len(left) * left.var(axis=0)
    return indices[is_mutual & is_near], nearest[is_mutual & is_near]
