"""Bounds that need no search: a lower bound by counting, and an upper bound from binary grids."""

import math
from bisect import bisect_right
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mlpalg.errors import DataError
from mlpalg.sizing.problem import Problem
from mlpalg.sizing.witness import Witness

MAX_BITS = 50_000_000  # in the codes of all rows together


def compute_counting_bound(problem: Problem) -> int:
    """Return ⌈log₂ K⌉ for K separated targets: no two can share a code, and n units have 2ⁿ codes."""
    return (len(problem.separated) - 1).bit_length()


class _Grid(NamedTuple):
    """Copies of a grid of 2^`bits` points, `step` apart: one at each origin, covering the targets from its start."""

    bits: int
    step: int
    origins: list[int]
    starts: list[int]

    @property
    def units(self) -> int:
        return self.bits + len(self.origins) - 1


def build_grid_witness(problem: Problem) -> Witness:
    """Cover the targets with copies of a binary grid: a unit for each bit, and one for each copy after the first.

    One copy is the plain binary grid, and no bits is a unit for each separated target. Between them lie the layouts
    that suit clusters and outliers.
    """
    values, epsilon = problem.values.tolist(), problem.epsilon
    # Targets lie on a lattice, and a grid point midway between two of its points 2ε apart covers all between.
    spacing = math.gcd(*(value - values[0] for value in values)) or 1
    grid = _find_best_grid(values, epsilon, step=(2 * epsilon // spacing + 1) * spacing, multiple=1)
    if epsilon:
        decimal_grid = _find_best_grid(
            values, epsilon, 2 * epsilon, multiple=_floor_power_of_ten(2 * epsilon, problem.scale)
        )
        grid = decimal_grid if decimal_grid.units <= grid.units else grid
    if grid.units * len(problem.rows) > MAX_BITS:
        raise DataError(
            f"{len(problem.rows):,} codes of {grid.units:,} units exceed the limit of {MAX_BITS:,} bits; "
            "raise `epsilon=`, or round the targets"
        )
    return _convert_to_witness(grid, values, epsilon)


def _floor_power_of_ten(limit: int, scale: int) -> int:
    """Return `scale` times the largest power of ten up to `limit / scale`, or 1 if that is not an integer."""
    power = Fraction(10) ** math.floor(math.log10(limit) - math.log10(scale)) * scale
    return int(power) if power.denominator == 1 and power <= limit else 1


def _find_best_grid(values: list[int], epsilon: int, step: int, multiple: int) -> _Grid:
    """Find the number of bits that needs the fewest units, with origins at multiples of `multiple`."""
    max_bits = ((values[-1] - values[0]) // step + 2).bit_length()
    best = None
    for bits in range(max_bits, -1, -(1 + max_bits // 256)):
        grid = _Grid(bits, step, [], [])
        covered_count, span = 0, ((1 << bits) - 1) * step
        while covered_count < len(values) and (best is None or grid.units < best.units):
            grid.starts.append(covered_count)
            grid.origins.append((values[covered_count] + epsilon) // multiple * multiple)
            covered_count = bisect_right(values, grid.origins[-1] + span + epsilon, covered_count)
        if best is None or (covered_count == len(values) and grid.units <= best.units):
            best = grid
    assert best is not None
    return best


def _convert_to_witness(grid: _Grid, values: list[int], epsilon: int) -> Witness:
    codes = np.zeros((len(values), grid.units), dtype=bool)
    byte_count = grid.bits // 8 + 1
    for copy_index, (start, end) in enumerate(zip(grid.starts, [*grid.starts[1:], len(values)], strict=True)):
        max_covered = grid.origins[copy_index] + epsilon
        points = (max(0, -((max_covered - value) // grid.step)) for value in values[start:end])  # the first within ε
        packed = np.frombuffer(b"".join(point.to_bytes(byte_count, "little") for point in points), dtype=np.uint8)
        codes[start:end, : grid.bits] = np.unpackbits(packed.reshape(-1, byte_count), 1, bitorder="little")[
            :, : grid.bits
        ]
        if copy_index:
            codes[start:end, grid.bits + copy_index - 1] = True
    weights = [grid.step << bit for bit in range(grid.bits)] + [origin - grid.origins[0] for origin in grid.origins[1:]]
    return Witness(Fraction(grid.origins[0]), tuple(map(Fraction, weights)), codes).canonicalize()
