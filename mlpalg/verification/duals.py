"""Raising a bound by its free parameters: lower slopes α, split multipliers β, and the weights λ of a clause's atoms.

See α-CROWN and β-CROWN (Xu et al., arXiv:2011.13824; Wang et al., arXiv:2103.06624). Any α in [0, 1], β ≥ 0 and λ ≥ 0
gives a valid bound, so neither the optimizer nor the LP solver is trusted: their results go through back-substitution.
"""

from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.verification.domains import Domains
from mlpalg.verification.linear_bounds import LinearBound
from mlpalg.verification.propagation import Parameters, Propagation, Trace

_SLOPE_RATE, _MULTIPLIER_RATE, _RATE_DECAY = 0.5, 1.0, 0.85
_MOMENTUM = 0.5
_BISECTION_COUNT = 10
_INNER_STEP_COUNT = 12
_INFEASIBILITY_PENALTY = 1e7


class DualBound(NamedTuple):
    """The best lower bound of each row, and the linear bound and coefficients of the last iteration."""

    bound: Floats
    linear: LinearBound
    trace: Trace


class _Adam:
    """Gradient ascent with steps of about the learning rate, whatever the scale of the gradient."""

    def __init__(self) -> None:
        self._mean: Floats | float = 0.0
        self._square: Floats | float = 1e-300
        self._count = 0

    def compute_step(self, gradient: Floats) -> Floats:
        self._count += 1
        self._mean = _MOMENTUM * self._mean + gradient
        self._square = self._square + gradient * gradient
        scale = (1 - _MOMENTUM) / (1 - _MOMENTUM**self._count) * self._count**0.5 * _RATE_DECAY ** (self._count - 1)
        return np.asarray(scale * self._mean / np.sqrt(self._square))


class DualOptimizer:
    """The parameters α and β of some rows, as rows × units by layer index."""

    def __init__(self, propagation: Propagation, index: int, domains: Integers | None = None) -> None:
        self._propagation, self._index, self._domains = propagation, index, domains
        self._rows = slice(None) if domains is None else domains
        self._layers = dict(enumerate(propagation.graph.layers[1:index], 1))
        self._box = tuple(bounds[self._rows] for bounds in propagation.get_bounds(0))
        self.slopes = {each: propagation.relaxations[each].lower_slope[self._rows] for each in self._layers}
        self.multipliers: dict[int, Floats] = {}
        self._phases: dict[int, Floats] = {}
        self._split_points: dict[int, Floats] = {}

    def load_parameters(self, domains: Domains) -> None:
        """Start from the parameters that the domains inherited, and enforce their splits."""
        for index, layer in self._layers.items():
            if layer.is_relu:
                inherited = domains.slopes[:, layer.span]
                is_usable = (self._propagation.relaxations[index].gap > 0) & (inherited >= 0)
                self.slopes[index] = np.where(is_usable, inherited, self.slopes[index])
            if domains.phases.size:
                self._phases[index] = phases = domains.phases[:, layer.span].astype(np.float64)
                self.multipliers[index] = domains.multipliers[:, layer.span].copy()
                points = np.where(phases > 0, *self._propagation.get_bounds(index))
                self._split_points[index] = points if layer.is_relu else np.where(phases, points, 0)

    def store_parameters(self, domains: Domains) -> None:
        for index, layer in self._layers.items():
            domains.slopes[:, layer.span] = self.slopes[index]
            if self.multipliers:
                domains.multipliers[:, layer.span] = self.multipliers[index]

    def substitute(self, seed: Floats) -> tuple[LinearBound, Trace]:
        """Return a lower bound on seed · z − Σ β · phase · (z − split point), and so on seed · z in the domain."""
        signed = {index: self.multipliers[index] * phases for index, phases in self._phases.items()}
        parameters = Parameters(self.slopes, signed)
        (coefficients, constant), trace = self._propagation.substitute(self._index, seed, self._domains, parameters)
        for index, multipliers in signed.items():
            constant += np.vecdot(multipliers, self._split_points[index])
            constant -= self.multipliers[index] @ (2 * self._propagation.slacks[index])
        return LinearBound(coefficients, constant), trace

    def maximize_bound(self, seed: Floats, step_count: int) -> DualBound:
        """Run `step_count` steps of gradient ascent on the lower bound of seed · z, for a seed of rows × units."""
        best = np.full(len(seed), -np.inf)
        optimizers = {index: (_Adam(), _Adam()) for index in self._layers}
        for step in range(step_count + 1):
            linear, trace = self.substitute(seed)
            best = np.maximum(best, linear.minimize(*self._box))
            if step < step_count:
                self._ascend(linear.find_minimizer(*self._box), trace, optimizers)
        return DualBound(best, linear, trace)

    def _ascend(self, point: Floats, trace: Trace, optimizers: dict[int, tuple[_Adam, _Adam]]) -> None:
        """Take one step. The gradients follow from the pre-activations of the relaxed network at the minimizer."""
        values = {0: point}
        for index, (positive, negative, _) in reversed(trace.items()):
            layer, relaxation = self._layers[index], self._propagation.relaxations[index]
            preactivations = layer.compute_preactivations(values)
            above = relaxation.upper_slope[self._rows] * preactivations + relaxation.upper_offset[self._rows]
            below = self.slopes[index] * preactivations
            if layer.is_relu:
                step = optimizers[index][0].compute_step(positive * preactivations * (relaxation.gap[self._rows] > 0))
                self.slopes[index] = np.clip(self.slopes[index] + _SLOPE_RATE * step, 0, 1)
            else:
                below += relaxation.lower_offset[self._rows]
            values[index] = below + (negative < 0) * (above - below)
            if self._phases:
                step = optimizers[index][1].compute_step(
                    self._phases[index] * (self._split_points[index] - preactivations)
                )
                rate = _MULTIPLIER_RATE * (positive - negative).mean(axis=1, keepdims=True)
                self.multipliers[index] = np.fmax(self.multipliers[index] + rate * step, 0)

    def solve_linear_program(self, seeds: Floats) -> tuple[Floats, Floats] | None:
        """Minimize the largest of `seeds` · z in the only domain. Set β, and return λ and the minimizer."""
        from scipy.optimize import linprog

        rows, split_units = [self._propagation.substitute(self._index, seeds, np.zeros(len(seeds), int))[0]], {}
        for index, phases in self._phases.items():
            split_units[index] = units = np.flatnonzero(phases[0])
            seed = np.zeros((len(units), self._layers[index].width))
            seed[np.arange(len(units)), units] = -phases[0, units]
            coefficients, constant = self._propagation.substitute(index, seed, np.zeros(len(units), int))[0]
            rows.append(LinearBound(coefficients, constant + (phases * self._split_points[index])[0, units]))
        coefficients, constants = map(np.concatenate, zip(*rows, strict=True))
        if not (np.isfinite(coefficients).all() and np.isfinite(constants).all()):
            return None
        is_objective = np.arange(len(constants)) < len(seeds)
        # The last two variables are the objective, and the violation of the splits, which keeps the program feasible.
        matrix = np.column_stack([coefficients, -1.0 * is_objective, -1.0 * ~is_objective])
        costs = [0] * coefficients.shape[1] + [1, _INFEASIBILITY_PENALTY]
        bounds = [*zip(self._box[0][0], self._box[1][0], strict=True), (None, None), (0, None)]
        result = linprog(costs, matrix, -constants, bounds=bounds, options={"time_limit": 0.5})
        if not result.success:
            return None
        duals = np.split(np.maximum(-result.ineqlin.marginals, 0), np.cumsum([len(row.constant) for row in rows]))
        for (index, units), multipliers in zip(split_units.items(), duals[1:], strict=False):
            self.multipliers[index][0, units] = multipliers
        return duals[0] / duals[0].sum(), result.x[:-2]


def weight_atoms(atoms: LinearBound, lower: Floats, upper: Floats) -> Floats:
    """Return atoms × domains of weights λ whose combination of the atoms' bounds has a high minimum on the box.

    This is Frank-Wolfe ascent from the best single atom. The line search bisects on the sign of the derivative.
    """
    atom_count, domain_count = atoms.constant.shape
    identity, domains = np.eye(atom_count), np.arange(domain_count)
    weights = identity[:, atoms.minimize(lower, upper).argmax(axis=0)]
    for _ in range(min(atom_count - 1, 3)):
        current = LinearBound(np.einsum("kd,kdn->dn", weights, atoms.coefficients), (weights * atoms.constant).sum(0))
        values = np.vecdot(atoms.coefficients, current.find_minimizer(lower, upper)) + atoms.constant
        target = values.argmax(axis=0)
        direction = atoms.coefficients[target, domains] - current.coefficients
        slope = atoms.constant[target, domains] - current.constant + np.vecdot(direction, lower)
        slope_changes, fraction = direction * (upper - lower), np.zeros(domain_count)
        for step in 0.5 ** np.arange(1, _BISECTION_COUNT + 1):
            is_at_upper = current.coefficients + (fraction + step)[:, None] * direction < 0
            fraction += step * (slope + np.vecdot(slope_changes, is_at_upper) > 0)
        weights += fraction * (identity[:, target] - weights)
    return np.asarray(weights)


def optimize_inner_bounds(propagation: Propagation) -> None:
    """Tighten the bounds of all unstable units, each with slopes of its own."""
    for index, layer in enumerate(propagation.graph.layers[1:-1], 1):
        propagation.tighten_layer(index, substitutes=True)
        lower, upper = propagation.get_bounds(index)
        domains, units = np.nonzero(propagation.find_unstable_units(index) & (not layer.reads_only_input))
        for chunk in propagation.list_chunks(index, len(units)):
            for sign, bounds in (1, lower), (-1, upper):
                seed = np.zeros((len(units[chunk]), layer.width))
                seed[np.arange(len(seed)), units[chunk]] = sign
                optimized = DualOptimizer(propagation, index, domains[chunk]).maximize_bound(seed, _INNER_STEP_COUNT)
                entries = domains[chunk], units[chunk]
                bounds[entries] = sign * np.maximum(sign * bounds[entries], optimized.bound)
        propagation.relax_layer(index)
