"""Bounds by back-substitution of linear relaxations (CROWN: Zhang et al., arXiv:1811.00866), on a batch of domains.

Rounding. Let γ be the graph's `relative_error`, and m = |W|·|h| + |b| the magnitude of a unit's pre-activation
z = W·h + b. Substituting a line s·z + t for a unit with the coefficient a, then W·h + b for z, and at last the box for
the input, rounds only sums of terms whose magnitudes add up to at most |a|·(|s|·m + |t|). So does folding W. Moving
each line outwards by γ·(|s|·m + |t|) therefore covers all rounding, with no change of the rounding mode. It also covers
a box whose ends are off by a few units in the last place.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Floats, Integers, Mask
from mlpalg.verification.budget import Budget
from mlpalg.verification.layers import Layer, LayeredGraph
from mlpalg.verification.linear_bounds import UNDERFLOW_ERROR, Cuts, LinearBound
from mlpalg.verification.pairs import PairRelaxation, relax_pairs
from mlpalg.verification.relaxations import Relaxation, relax_activation

_CHUNK_VALUE_COUNT = 1 << 15  # coefficients of one layer in one pass, so that they stay in the cache
_MIN_CHUNK_ROWS = 64
_SIGNS = np.array([[1.0], [-1.0]])
_MAX_MAGNITUDE = 2.0**500


class Substitution(NamedTuple):
    """The coefficients that back-substitution gave the units of a layer, by sign, and the error of its pairs."""

    positive: Floats
    negative: Floats
    pair_error: Floats | None


type Trace = dict[int, Substitution]


class Parameters(NamedTuple):
    """The choices in a back-substitution. The arrays are rows × units, by layer index.

    Attributes:
        slopes: Lower slopes to use in place of the relaxations' own.
        multipliers: Signed Lagrange multipliers, whose rounding error the caller accounts for.
    """

    slopes: dict[int, Floats] | None = None
    multipliers: dict[int, Floats] | None = None
    uses_pairs: bool = True


_NO_PARAMETERS = Parameters()


class _Form(NamedTuple):
    """A linear function of the values of some layers, with the coefficients by layer index."""

    coefficients: dict[int, Floats]
    constant: Floats


class Propagation:
    """The relaxations of a graph on a batch of domains.

    Attributes:
        lower, upper: Domains × variables: bounds on the inputs and pre-activations. `tighten` updates them in place.
        relaxations: Those of the hidden layers, by layer index.
        slacks: γ·m for each unit of each layer, with m the largest magnitude in the batch.
        output_lower: Domains × outputs: the bounds that interval arithmetic gives.
    """

    def __init__(self, graph: LayeredGraph, lower: Floats, upper: Floats, budget: Budget) -> None:
        self.graph, self.lower, self.upper, self.budget = graph, lower, upper, budget
        self.relaxations: dict[int, Relaxation] = {}
        self.slacks: dict[int, Floats] = {}
        self._pair_relaxations: dict[int, PairRelaxation] = {}
        self._centers: list[Floats] = []
        self._radii: list[Floats] = []
        self._value_magnitudes = np.zeros(graph.variable_count)
        self._record_values(graph.layers[0], *self.get_bounds(0))

    def get_bounds(self, index: int) -> tuple[Floats, Floats]:
        span = self.graph.layers[index].span
        return self.lower[:, span], self.upper[:, span]

    def tighten(self, substitutes: bool) -> None:
        """Bound and relax each layer by interval arithmetic and, if `substitutes`, by back-substitution."""
        for index in range(1, len(self.graph.layers) - 1):
            self.tighten_layer(index, substitutes)
            self.relax_layer(index)
        self.output_lower = self._propagate_intervals(len(self.graph.layers) - 1)[0]

    def tighten_layer(self, index: int, substitutes: bool) -> None:
        lower, upper = self.get_bounds(index)
        interval_lower, interval_upper = self._propagate_intervals(index)
        np.fmax(lower, interval_lower, out=lower)
        np.fmin(upper, interval_upper, out=upper)
        if substitutes and not self.graph.layers[index].reads_only_input:  # else intervals are exact
            domains, units = np.nonzero(self.find_unstable_units(index))
            self.tighten_units(index, domains, units)

    def tighten_units(self, index: int, domains: Integers, units: Integers, cuts: Cuts | None = None) -> None:
        """Tighten the bounds of each of `units` in its domain, or only where that domain's cut is not positive."""
        lower, upper = self.get_bounds(index)
        minima, maxima = self._bound_units(index, domains, units, cuts=cuts)
        lower[domains, units] = np.maximum(lower[domains, units], minima)
        upper[domains, units] = np.minimum(upper[domains, units], maxima)

    def find_unstable_units(self, index: int) -> Mask:
        """Return the units whose relaxation would gain from tighter bounds, as domains × units."""
        layer, (lower, upper) = self.graph.layers[index], self.get_bounds(index)
        is_nonlinear = (lower < 0) & (upper > 0) if layer.is_relu else lower < upper
        return is_nonlinear & layer.is_used

    def relax_layer(self, index: int) -> None:
        layer, bounds, error = self.graph.layers[index], self.get_bounds(index), self.graph.relative_error
        differences = self._bound_differences(index) if layer.pairs.size else None
        relaxation, lowest, highest = relax_activation(layer.activation, *bounds, self.slacks[index] / error, error)
        self.relaxations[index] = relaxation
        if (is_unbounded := self._record_values(layer, lowest, highest)).any():
            relaxation.upper_offset[is_unbounded] = np.nan
        if differences:
            slack = self.slacks[index] + error * self._value_magnitudes[layer.span]
            self._pair_relaxations[index] = relax_pairs(layer, bounds, differences, relaxation.gap, slack)

    def _bound_differences(self, index: int) -> tuple[Floats, Floats]:
        """Bound z′ − z for the pairs that have an unstable unit, and tighten each unit's bounds by its partner's."""
        (first, second), (lower, upper) = self.graph.layers[index].pairs, self.get_bounds(index)
        is_unstable = self.find_unstable_units(index)
        domains, pairs = np.nonzero(is_unstable[:, first] | is_unstable[:, second])
        least, greatest = np.full((2, len(lower), len(first)), np.nan)
        least[domains, pairs], greatest[domains, pairs] = self._bound_units(index, domains, second[pairs], first[pairs])
        for unit, partner, below, above in (second, first, least, greatest), (first, second, -greatest, -least):
            lower[:, unit] = np.fmax(lower[:, unit], lower[:, partner] + below)
            upper[:, unit] = np.fmin(upper[:, unit], upper[:, partner] + above)
        return least, greatest

    def substitute(
        self, index: int, seed: Floats, domains: Integers | None = None, parameters: Parameters = _NO_PARAMETERS
    ) -> tuple[LinearBound, Trace]:
        """Return a lower bound on seed · z − Σ multipliers · z, for the pre-activations z of each layer.

        Args:
            index: The layer whose pre-activations `seed` weights, as ... × rows × units.
            domains: The domain of each row. None stands for one row in each domain.
        """
        layer = self.graph.layers[index]
        trace: Trace = {}
        form = _Form({}, seed @ layer.bias - np.abs(seed) @ self.slacks[index])
        layer.propagate_coefficients(seed, form.coefficients)
        return self._reduce_to_input(form, domains, parameters, trace), trace

    def _reduce_to_input(
        self, form: _Form, domains: Integers | None, parameters: Parameters, trace: Trace | None = None
    ) -> LinearBound:
        """Substitute the layers of `form`, last first. Without a `trace`, coefficients are overwritten."""
        totals, constant = form
        while (index := max(totals)) > 0:
            self.budget.check_deadline()
            layer, relaxation, positive = self.graph.layers[index], self.relaxations[index], totals.pop(index)
            pairs = self._pair_relaxations.get(index) if parameters.uses_pairs else None
            transfer = pairs.transfer_coefficients(positive, domains) if pairs else None
            negative = np.minimum(positive, np.zeros(positive.shape[-2:]))
            positive -= negative
            constant += _dot_rows(positive, relaxation.lower_offset, domains)
            constant += _dot_rows(negative, relaxation.upper_offset, domains)
            slope = parameters.slopes[index] if parameters.slopes else _take_rows(relaxation.lower_slope, domains)
            coefficients = np.multiply(positive, slope, out=positive if trace is None else None)
            slope = _take_rows(relaxation.upper_slope, domains)
            coefficients += np.multiply(negative, slope, out=negative if trace is None else None)
            if transfer:
                coefficients += transfer.coefficients
                constant += transfer.constant
            if parameters.multipliers:
                coefficients -= parameters.multipliers[index]
            if trace is not None:
                trace[index] = Substitution(positive, negative, transfer.errors if transfer else None)
            constant += coefficients @ layer.bias
            layer.propagate_coefficients(coefficients, totals)
        return LinearBound(totals[0], constant)

    def list_chunks(self, index: int, row_count: int) -> Sequence[slice]:
        width = max(layer.width for layer in self.graph.layers[:index])
        size = max(_CHUNK_VALUE_COUNT // (2 * width), _MIN_CHUNK_ROWS)
        return [slice(start, start + size) for start in range(0, row_count, size)]

    def _bound_units(
        self,
        index: int,
        domains: Integers,
        units: Integers,
        subtracted: Integers | None = None,
        cuts: Cuts | None = None,
    ) -> tuple[Floats, Floats]:
        """Return bounds on the pre-activation of each of `units` in its domain, minus that of `subtracted`."""
        bounds, (lower, upper) = np.empty((2, len(units))), self.get_bounds(0)
        for chunk in self.list_chunks(index, len(units)):
            self.budget.check_deadline()
            form, rows = self._select_units(index, units[chunk]), domains[chunk]
            if subtracted is not None:
                other = self._select_units(index, subtracted[chunk])
                sums = {source: each + other.coefficients[source][::-1] for source, each in form.coefficients.items()}
                form = _Form(sums, form.constant + other.constant[::-1])
            bound = self._reduce_to_input(form, rows, Parameters(uses_pairs=subtracted is not None))
            bounds[:, chunk] = cuts.minimize(bound, rows) if cuts else bound.minimize(lower[rows], upper[rows])
        return bounds[0], -bounds[1]

    def _select_units(self, index: int, units: Integers) -> _Form:
        """Return the pre-activations of `units` and their negatives, as 2 × units forms."""
        layer = self.graph.layers[index]
        coefficients: dict[int, Floats] = {
            block.source: _SIGNS[:, None] * block.take_rows(units) for block in layer.blocks
        }
        return _Form(coefficients, _SIGNS * layer.bias[units] - self.slacks[index][units])

    def _propagate_intervals(self, index: int) -> tuple[Floats, Floats]:
        self.budget.check_deadline()
        layer = self.graph.layers[index]
        magnitudes = layer.bias_magnitude + UNDERFLOW_ERROR
        for block in layer.blocks:
            magnitudes += block.magnitudes @ self._value_magnitudes[self.graph.layers[block.source].span]
        self.slacks[index] = radius = self.graph.relative_error * magnitudes
        center = layer.compute_preactivations(self._centers)
        for block in layer.blocks:
            radius = radius + self._radii[block.source] @ block.absolute_weights.T
        return center - radius, center + radius

    def _record_values(self, layer: Layer, lowest: Floats, highest: Floats) -> Mask:
        """Store the range of each unit's value. Return which are unbounded, and become NaN."""
        magnitudes = np.maximum(-lowest, highest)
        is_unbounded = ~(magnitudes < _MAX_MAGNITUDE)
        center = (lowest + highest) / 2
        center[is_unbounded], magnitudes[is_unbounded] = np.nan, 0
        self._centers.append(center)
        self._radii.append(highest - center)
        self._value_magnitudes[layer.span] = magnitudes.max(axis=0, initial=0)
        return is_unbounded


def _take_rows(values: Floats, domains: Integers | None) -> Floats:
    return values if domains is None else values.take(domains, axis=0)


def _dot_rows(coefficients: Floats, values: Floats, domains: Integers | None) -> Floats:
    """Multiply each row of `coefficients` by the `values` of its domain, which may be one row for all domains."""
    products: Floats = (
        coefficients @ values if values.ndim == 1 else np.vecdot(coefficients, _take_rows(values, domains))
    )
    return products
