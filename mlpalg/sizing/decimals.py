"""Rounding a witness as far as the tolerance allows, and formatting exact numbers."""

import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from mlpalg.sizing import exact
from mlpalg.sizing.problem import Problem, Task
from mlpalg.sizing.witness import Witness

_PRECISION_COUNT = 5
_ZEROS = "0" * 20  # this many leading or trailing zeros select scientific notation
_SMALL_NUMBER_PREFIX = "0." + _ZEROS


def round_witness(problem: Problem, witness: Witness) -> Task[Witness]:
    """Return a witness with the same codes and the fewest decimal places found, or `witness` if none is found."""
    groups = exact.group_by_code(problem.values, witness.codes)
    max_exponent = math.ceil(math.log10(2 * problem.epsilon or 1) - math.log10(problem.scale))
    for exponent in range(max_exponent, max_exponent - _PRECISION_COUNT, -1):
        step = Fraction(10) ** exponent * problem.scale
        if rounded := (yield from _round_to_step(groups, problem.epsilon, witness, step)):
            return rounded
    return witness


def _round_to_step(groups: exact.CodeGroups, epsilon: int, witness: Witness, step: Fraction) -> Task[Witness | None]:
    """Fix the weights one by one at multiples of `step`, the last first, and refit the others each time."""
    scale_factor, integer_step = step.denominator, step.numerator  # scaling makes the step an integer
    codes, low, high, epsilon = (
        groups.codes,
        groups.low * scale_factor,
        groups.high * scale_factor,
        epsilon * scale_factor,
    )
    terms = [term * scale_factor for term in (witness.constant, *witness.weights)]
    weights: list[Fraction] = []
    while codes.shape[1]:
        is_active, codes = codes[:, -1].astype(object), codes[:, :-1]
        for weight in _list_adjacent_multiples(terms[-1], integer_step):
            remaining = exact.CodeGroups(codes, low - is_active * weight, high - is_active * weight)
            if refitted := (yield from exact.fit_terms(remaining, epsilon)):
                break
        else:
            return None
        terms, low, high = refitted, remaining.low, remaining.high
        weights.insert(0, Fraction(weight, scale_factor))
    constant = _list_adjacent_multiples(terms[0], integer_step)[0]
    fits = np.max(high) - epsilon <= constant <= np.min(low) + epsilon
    return Witness(Fraction(constant, scale_factor), tuple(weights), witness.codes) if fits else None


def _list_adjacent_multiples(value: Fraction, step: int) -> list[int]:
    """Return the multiples of `step` on either side of `value`, the nearer first."""
    return sorted(
        {math.floor(value / step) * step, math.ceil(value / step) * step},
        key=lambda multiple: (abs(multiple - value), multiple),
    )


def format_exact(number: Fraction) -> str:
    """Format `number` exactly: as a decimal if that terminates, otherwise as a fraction.

    >>> [format_exact(Fraction(text)) for text in ("-1/8", "200", "1/3", "25e-300")]
    ['-0.125', '200', '1/3', '2.5e-299']
    """
    return format_all_exact([number.numerator], number.denominator)[0]


def format_all_exact(numerators: Iterable[int], denominator: int) -> list[str]:
    """Format numbers with a common `denominator`, as `format_exact` does."""
    decimal_places = denominator.bit_length()  # no fewer than its factors 2 or 5
    other_factors = denominator // math.gcd(denominator, 10**decimal_places)
    decimal_factors = denominator // other_factors
    decimal_places = next(exponent for exponent in range(decimal_places + 1) if 10**exponent % decimal_factors == 0)
    factor = 10**decimal_places // decimal_factors

    def format_numerator(numerator: int) -> str:
        if numerator % other_factors:
            return str(Fraction(numerator, denominator))
        digits = str(abs(numerator) // other_factors * factor).zfill(decimal_places + 1)
        point = len(digits) - decimal_places
        text = f"{digits[:point]}.{digits[point:]}".rstrip("0").rstrip(".")
        if text.startswith(_SMALL_NUMBER_PREFIX) or text.endswith(_ZEROS):
            significant = digits.strip("0")
            text = (
                f"{significant[0]}.{significant[1:]}".rstrip(".") + f"e{len(digits.lstrip('0')) - decimal_places - 1}"
            )
        return "-" + text if numerator < 0 else text

    return list(map(format_numerator, numerators))
