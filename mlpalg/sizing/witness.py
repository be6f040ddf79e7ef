"""Witnesses, which prove that a unit count is sufficient once `is_valid` has checked them in exact arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from mlpalg.sizing.problem import Array, Problem


@dataclass(frozen=True, eq=False)
class Witness:
    """A constant and weights on the problem's scale, and a code for each distinct target: booleans, targets × units."""

    constant: Fraction
    weights: tuple[Fraction, ...]
    codes: Array

    @property
    def units(self) -> int:
        return len(self.weights)

    def evaluate(self, codes: Array | None = None) -> tuple[Array, int]:
        """Return the value of each code, by default the targets', as integer numerators and their one denominator."""
        terms = self.constant, *self.weights
        denominator = math.lcm(*(term.denominator for term in terms))
        numerators = [int(term * denominator) for term in terms]
        return evaluate_codes(self.codes if codes is None else codes, numerators), denominator

    def assign_nearest_codes(self, values: Array) -> Array:
        """Return, for each of `values`, the code whose value is nearest."""
        codes = unpack_codes(np.arange(1 << self.units), self.units)
        sums, denominator = self.evaluate(codes)
        order = np.argsort(sums)
        doubled_midpoints = sums[order[1:]] + sums[order[:-1]]
        doubled_values = 2 * denominator * values
        ranks = np.searchsorted(doubled_midpoints, doubled_values)
        nearest_codes = codes[order[ranks]]
        return np.asarray(nearest_codes)

    def is_valid(self, problem: Problem) -> bool:
        fitted, denominator = self.evaluate()
        return bool(np.abs(fitted - problem.values * denominator).max() <= problem.epsilon * denominator)

    def canonicalize(self) -> Witness:
        """Return an equivalent witness with positive, ascending weights, and no constant or zero-weight units."""
        negative = np.array([weight < 0 for weight in self.weights], dtype=bool)
        codes = self.codes ^ negative  # w·s = w + |w|·(1 − s) when w is negative
        magnitudes = [abs(weight) for weight in self.weights]
        always_active, ever_active = codes.all(axis=0), codes.any(axis=0)
        constant = self.constant + sum(weight for weight in self.weights if weight < 0)
        constant += sum(
            magnitude for magnitude, is_constant in zip(magnitudes, always_active, strict=True) if is_constant
        )
        kept = sorted(
            (unit for unit in np.flatnonzero(ever_active & ~always_active) if magnitudes[unit]),
            key=magnitudes.__getitem__,
        )
        return Witness(constant, tuple(magnitudes[unit] for unit in kept), codes[:, kept])


def evaluate_codes(codes: Array, terms: Sequence[int]) -> Array:
    """Return terms[0] + codes · terms[1:] as Python integers, looking up eight units at a time.

    >>> evaluate_codes(unpack_codes(np.array([0, 1, 3]), 2), [100, 1, 10]).tolist()
    [100, 101, 111]
    """
    total = np.full(len(codes), terms[0], dtype=object)
    for byte_index, byte in enumerate(np.packbits(codes, axis=1, bitorder="little").T):
        sums = [0]
        for weight in terms[1 + 8 * byte_index : 9 + 8 * byte_index]:
            sums += [partial + weight for partial in sums]
        total += np.array(sums, dtype=object)[byte]
    return total


def unpack_codes(packed_codes: Array, units: int) -> Array:
    """Unpack integer codes into booleans along a new last axis: unit i is bit i."""
    return np.asarray((packed_codes[..., None] >> np.arange(units)) & 1, dtype=bool)


def enumerate_sums(terms: Array) -> Array:
    """Return the value of every code, from a constant and weights along the first axis.

    >>> enumerate_sums(np.array([100, 1, 10])).tolist()
    [100, 101, 110, 111]
    """
    sums = np.empty((1 << len(terms) - 1, *terms.shape[1:]), dtype=terms.dtype)
    sums[0] = terms[0]
    for unit, weight in enumerate(terms[1:]):
        np.add(sums[: 1 << unit], weight, out=sums[1 << unit : 2 << unit])
    return sums
