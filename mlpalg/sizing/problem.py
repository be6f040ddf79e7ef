"""Targets and tolerance as integers on one scale, so that every comparison can be exact."""

import math
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import cached_property
from numbers import Rational
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpalg.errors import DataError, prefix_errors

Array = NDArray[Any]
Number = str | int | float | Decimal | Fraction | np.number[Any]

# A resumable computation. It yields the work of each step in units of about a microsecond, estimated from array
# sizes and not from a clock, so that the result is deterministic.
type Task[Result] = Generator[int, None, Result]

MAX_DIGITS = 800  # on either side of the point: enough for any float64, and within Python's int-to-str limit
_MAX_MAGNITUDE = 10**MAX_DIGITS


@dataclass(frozen=True, eq=False)
class Problem:
    """Distinct targets in ascending order and the tolerance, as multiples of 1/`scale`.

    `values` holds Python integers. `rows` has, for each target as it was given, its index in `values`.
    """

    values: Array
    epsilon: int
    scale: int
    rows: Array

    @property
    def tolerance(self) -> Fraction:
        """ε in the user's units."""
        return Fraction(self.epsilon, self.scale)

    @cached_property
    def separated(self) -> Array:
        """The indices of a largest set of targets that are more than 2ε apart."""
        indices, max_covered = [], None
        for index_by_value, value in enumerate(self.values.tolist()):
            if max_covered is None or value > max_covered:
                indices.append(index_by_value)
                max_covered = value + 2 * self.epsilon
        return np.array(indices)

    def sample_indices(self, size: int) -> Array:
        """Return the indices of up to `size` targets and `size` separated targets, which cover sparse tails."""
        indices = np.arange(len(self.values)), self.separated
        return np.union1d(*(part[np.linspace(0, len(part) - 1, size).round().astype(int)] for part in indices))


def build_problems(values: Iterable[Number], epsilons: Sequence[Number]) -> list[Problem]:
    """Build one problem for each tolerance, all on the same scale.

    >>> (problem,) = build_problems(["0.3", 0.1, Fraction(3, 10)], ["0.05"])
    >>> problem.values.tolist(), problem.epsilon, problem.scale, problem.rows.tolist()
    ([2, 6], 1, 20, [1, 0, 1])
    """
    with prefix_errors("epsilon"):
        tolerances = [parse_tolerance(epsilon) for epsilon in epsilons]
    targets = _parse_targets(values)
    scale = 1
    for denominator in {denominator for _, denominator in targets + tolerances}:
        if (scale := math.lcm(scale, denominator)) > _MAX_MAGNITUDE:
            raise DataError(f"the numbers need a common denominator of more than {MAX_DIGITS} digits; round them")
    integers = [numerator * (scale // denominator) for numerator, denominator in targets]
    distinct = sorted(set(integers))
    index_by_value = {value: index for index, value in enumerate(distinct)}
    ascending, rows = np.array(distinct, dtype=object), np.array([index_by_value[value] for value in integers])
    return [
        Problem(ascending, numerator * (scale // denominator), scale, rows) for numerator, denominator in tolerances
    ]


def parse_tolerance(epsilon: Number) -> tuple[int, int]:
    numerator, denominator = parse_ratio(epsilon)
    if numerator < 0:
        raise DataError(f"a tolerance cannot be negative, but is {epsilon}")
    return numerator, denominator


def _parse_targets(values: Iterable[Number]) -> list[tuple[int, int]]:
    if hasattr(values, "__array__"):
        array = np.asarray(values)
        if array.ndim > 1 and array.size not in (0, max(array.shape)):
            raise DataError(f"the targets must be one column of numbers, not an array of shape {array.shape}")
        values = array.ravel()
    elif isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise DataError(f"the targets must be a sequence of numbers, not one {type(values).__name__}")
    ratios: list[tuple[int, int]] = []
    try:
        for value in values:
            ratios.append(parse_ratio(value))
    except DataError as error:
        raise DataError(f"the target at index {len(ratios)}: {error}") from error
    if not ratios:
        raise DataError("there are no targets")
    return ratios


def parse_ratio(value: Number) -> tuple[int, int]:
    """Return a number's exact numerator and denominator. A float stands for its shortest decimal.

    >>> [parse_ratio(value) for value in (0.1, np.float32(0.1), "-2.5e1", "1/3")]
    [(1, 10), (1, 10), (-25, 1), (1, 3)]
    """
    number = value if isinstance(value, Decimal) else _parse_number(value)
    if isinstance(number, Fraction):
        if abs(number) < _MAX_MAGNITUDE:
            return number.numerator, number.denominator
    elif not number.is_finite():
        raise DataError(f"{value} is not a finite number")
    # Checked first, because 1e999999999 is a short text but a very long integer.
    elif not number or (-MAX_DIGITS <= number.adjusted() < MAX_DIGITS and len(str(number)) < 3 * MAX_DIGITS):
        return number.as_integer_ratio()
    raise DataError(f"a number may have at most {MAX_DIGITS} digits on either side of the point")


def _parse_number(value: object) -> Decimal | Fraction:
    if isinstance(value, Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    if isinstance(value, np.bool_):
        return Fraction(int(value))
    text = str(value)
    try:
        return Fraction(text) if "/" in text else Decimal(text)
    except (InvalidOperation, ValueError, ZeroDivisionError) as error:
        raise DataError(f"{text[:40]!r} is not a number") from error
