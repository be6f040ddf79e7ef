"""The problem in floating point, for the searches."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from mlpalg.sizing.problem import Array, Problem

_MAX_SCALE_COUNT = 6  # float64 cannot resolve more
_LATTICE_TOLERANCE, _MAX_LATTICE_STEPS = 1e-7, 100_000


@dataclass(frozen=True, eq=False)
class FloatProblem:
    """The targets and ε, each rounded once, on a scale where every interval y ± ε lies within [−1, 1]."""

    problem: Problem
    values: Array
    epsilon: float


def build_float_problem(problem: Problem, units: int) -> FloatProblem:
    """Return a problem that codes of up to `units` units fit if and only if they fit `problem`."""
    values, epsilon = compress_scales(problem.values, problem.epsilon, units)
    width = values[-1] - values[0] + 2 * epsilon
    return FloatProblem(
        problem, ((2 * values - (values[0] + values[-1])) / width).astype(np.float64), 2 * epsilon / width
    )


def compress_scales(values: Array, epsilon: int, units: int, levels: int = _MAX_SCALE_COUNT) -> tuple[Array, int]:
    """Reduce scale ratios so that floats resolve both scales: 1e300 beside 1, or 0.1 + 0.2 beside 0.3.

    Codes fit unless some dependency z among at most n + 2 rows (1, code) has |z·y| > ε·Σ|z|. Its entries sum to zero,
    and can be taken to be determinants of 0/1 matrices, so Σ|z| is at most `bound`. Write y = pitch·coarse + fine in
    integers. Once the pitch exceeds bound·(spread of fine + ε), any z with z·coarse ≠ 0 rules the codes out, and any
    other sees only the fine parts. So all such pitches are equivalent and the smallest is used. The order is kept.
    """
    offsets = values - values.min()
    pitch = offsets.max()
    if not levels or not pitch or not (steps := _find_lattice_step_count((offsets / pitch).astype(np.float64))):
        return values, epsilon
    coarse = (2 * steps * offsets + pitch) // (2 * pitch)
    fine, fine_epsilon = steps * offsets - pitch * coarse, steps * epsilon
    bound = (units + 2) * _bound_determinant(units)
    if pitch <= bound * (fine.max() - fine.min() + fine_epsilon):
        return values, epsilon
    fine, fine_epsilon = compress_scales(fine, fine_epsilon, units, levels - 1)
    return (bound * (fine.max() - fine.min() + fine_epsilon) + 1) * coarse + fine, fine_epsilon


def _find_lattice_step_count(positions: Array) -> int | None:
    """Return a number of equal steps from 0 to 1 such that every position is near a step, or None."""
    steps = 1
    while True:
        distances = np.abs(positions * steps - np.round(positions * steps))
        if distances.max() < _LATTICE_TOLERANCE:
            return steps
        refined_steps = math.lcm(
            steps, Fraction(positions[distances.argmax()]).limit_denominator(_MAX_LATTICE_STEPS).denominator
        )
        if not steps < refined_steps <= _MAX_LATTICE_STEPS:
            return None
        steps = refined_steps


def _bound_determinant(size: int) -> int:
    """Return Hadamard's bound on the determinant of a `size` × `size` 0/1 matrix."""
    return math.isqrt((size + 1) ** (size + 1)) >> size
