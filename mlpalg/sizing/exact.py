"""Given each target's code, decide exactly whether any weights fit: a simplex method in integers.

Minimizing the largest error t is a linear program. Its dual maximizes Σ z·y over multipliers z with Σ|z| ≤ 1 that
cancel the rows (1, code). For any such z, and any weights, Σ z·y = Σ z·error ≤ t. The method holds such a z at every
step, so once Σ z·y exceeds ε no weights fit. If it ends below ε, its duals are the minimax weights.
"""

from fractions import Fraction
from itertools import count
from typing import NamedTuple

import numpy as np

from mlpalg.sizing.problem import Array, Task
from mlpalg.sizing.witness import Witness, evaluate_codes

_GREEDY_PIVOTS_PER_UNKNOWN = 20  # then Bland's rule, which is slower but cannot cycle


class CodeGroups(NamedTuple):
    """The distinct codes, and the lowest and the highest target of each. The targets between add no constraint."""

    codes: Array
    low: Array
    high: Array


def group_by_code(values: Array, codes: Array) -> CodeGroups:
    """Group ascending targets by their codes, of at most 62 units."""
    packed_codes = codes @ (1 << np.arange(codes.shape[1]))
    first = np.unique(packed_codes, return_index=True)[1]
    last = len(packed_codes) - 1 - np.unique(packed_codes[::-1], return_index=True)[1]
    return CodeGroups(codes[first], values[first], values[last])


def solve_witness(values: Array, codes: Array, epsilon: int) -> Task[Witness | None]:
    """Return the best weights for ascending targets with these codes, or None, which proves that none fit."""
    terms = yield from fit_terms(group_by_code(values, codes), epsilon)
    return None if terms is None else Witness(terms[0], tuple(terms[1:]), codes)


def fit_terms(groups: CodeGroups, epsilon: int) -> Task[list[Fraction] | None]:
    """Return the constant and weights with the minimum Chebyshev error, or None if that error exceeds `epsilon`."""
    group_count, unknown_count = len(groups.codes), groups.codes.shape[1] + 1
    # The inverse of the basis, over `scale`. Its last column is z, and its last row has the terms, then t.
    tableau = np.eye(unknown_count + 2, unknown_count + 1, dtype=int).astype(object)
    scale = 1
    basis = [-2] * unknown_count + [-1]  # artificial variables fixed at zero, and the slack of Σ|z| ≤ 1
    for pivot_count in count():
        *terms, error = tableau[-1]
        if error > epsilon * scale:
            return None
        yield 40 + 2 * unknown_count + group_count // 2
        fitted = evaluate_codes(groups.codes, terms)
        excess = np.concatenate([groups.high * scale - fitted, fitted - groups.low * scale]) - error
        entering = int(np.argmax(excess if pivot_count < _GREEDY_PIVOTS_PER_UNKNOWN * unknown_count else excess > 0))
        if excess[entering] <= 0:
            break
        sign = 1 if entering < group_count else -1
        column = tableau @ np.array([sign, *(sign * groups.codes[entering % group_count]).tolist(), 1], dtype=object)
        column[-1] = -excess[entering]
        leaving = _select_leaving_row(basis, tableau[:-1, -1].tolist(), column[:-1].tolist())
        basis[leaving] = entering
        tableau, scale = _pivot_tableau(tableau, scale, column, leaving)
    return [Fraction(term, scale) for term in terms]


def _select_leaving_row(basis: list[int], multipliers: list[int], column: list[int]) -> int:
    """Return the row of an artificial variable that would change, or else apply the minimum ratio test."""
    for row, entry in enumerate(column):
        if entry and basis[row] == -2:
            return row
    decreasing_rows = (row for row, entry in enumerate(column) if entry > 0)
    return min(decreasing_rows, key=lambda row: (Fraction(multipliers[row], column[row]), basis[row]))


def _pivot_tableau(tableau: Array, scale: int, column: Array, row: int) -> tuple[Array, int]:
    """Apply a Bareiss step. Every entry is a determinant, so the division is exact."""
    updated = (tableau * column[row] - np.outer(column, tableau[row])) // scale
    updated[row] = tableau[row]
    return (updated, column[row]) if column[row] > 0 else (-updated, -column[row])
