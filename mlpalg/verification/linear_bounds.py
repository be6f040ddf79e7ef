"""Affine functions of the input, and their minima on a box, with or without one linear constraint."""

from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.verification.layers import UNIT_ROUNDOFF

UNDERFLOW_ERROR = 2.0**-400  # covers products that underflow, for magnitudes up to 2⁵⁰⁰

_BISECTION_COUNT = 7


class LinearBound(NamedTuple):
    """coefficients · x + constant, a lower bound on some function of the input x. The last axis is that of x.

    The constant is low enough to cover the rounding error of the methods, and so is that of a positive combination.
    """

    coefficients: Floats
    constant: Floats

    def select(self, rows: Integers) -> LinearBound:
        return LinearBound(self.coefficients.take(rows, axis=0), self.constant.take(rows))

    def minimize(self, lower: Floats, upper: Floats) -> Floats:
        """Return the minimum on each box, or −∞ if it overflowed or is undefined."""
        descent = np.einsum("...n,...n->...", np.minimum(self.coefficients, np.zeros_like(lower)), upper - lower)
        minimum: Floats = self.constant + np.einsum("...n,...n->...", self.coefficients, lower) + descent
        minimum -= UNDERFLOW_ERROR
        minimum[~np.isfinite(minimum)] = -np.inf
        return minimum

    def find_minimizer(self, lower: Floats, upper: Floats) -> Floats:
        return np.where(self.coefficients < 0, upper, lower)


class Cuts:
    """For each box of a batch, a linear function that is not positive at any counterexample.

    It shrinks the box, and tightens the minimum of any other linear function (Zhou et al., "Clip-and-Verify", 2025).
    """

    def __init__(self, function: LinearBound, lower: Floats, upper: Floats) -> None:
        self._function, self._lower, self._upper = function, lower, upper
        self._allowance = np.maximum(-function.minimize(lower, upper), 0) * (1 + 8 * UNIT_ROUNDOFF)
        # A step crosses the box along one input, from the corner at which the function is least, at a cost to it.
        self._steps = np.where(function.coefficients < 0, lower - upper, upper - lower)
        self._costs = np.float32(function.coefficients * self._steps / self._allowance[:, None]).T.copy()

    @property
    def excluded_share(self) -> Floats:
        """The share of each function's range over its box that is positive."""
        return np.asarray(1 - 1 / self._costs.sum(axis=0))

    def clip_boxes(self) -> None:
        """Shrink the boxes in place."""
        coefficients, lower, upper = self._function.coefficients, self._lower, self._upper
        reach = self._allowance[:, None] / np.abs(coefficients)
        new_lower = np.where(coefficients < 0, upper - reach, lower)
        np.fmin(upper, np.where(coefficients > 0, lower + reach, upper), out=upper)
        np.fmax(lower, new_lower, out=lower)

    def minimize(self, objective: LinearBound, boxes: Integers) -> Floats:
        """Bound the minimum of ... × rows of objectives, each where the function of its box is not positive.

        In this continuous knapsack problem, any Lagrange multiplier gives a valid bound. Bisection finds a good one.
        """
        gains = np.float32(objective.coefficients * -self._steps.take(boxes, axis=0))
        gains, costs = np.maximum(gains.swapaxes(-1, -2), 0, order="C"), self._costs.take(boxes, axis=1)
        ratios, step = gains / costs, gains.sum(axis=-2)
        multipliers = np.zeros_like(step)
        for _ in range(_BISECTION_COUNT):
            step /= 2
            is_taken = ratios > (multipliers + step)[..., None, :]
            multipliers += step * ((costs * is_taken).sum(axis=-2) > 1)
        multipliers = np.fmax(multipliers / self._allowance.take(boxes), 0)
        function = self._function.select(boxes)
        relaxed = LinearBound(
            objective.coefficients + multipliers[..., None] * function.coefficients,
            objective.constant + multipliers * function.constant,
        )
        return relaxed.minimize(self._lower.take(boxes, axis=0), self._upper.take(boxes, axis=0))
