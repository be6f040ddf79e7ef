"""Refuting a clause in rational arithmetic, for small piecewise linear networks.

A floating-point bound has a rounding error, so it cannot prove y ≤ 1 if y reaches exactly 1. This can.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpalg.graph.activations import LINEAR, RELU
from mlpalg.verification.clauses import Clause
from mlpalg.verification.expressions import ONE, ZERO, ExpressionGraph

_MAX_OPERATION_COUNT = 4_000
_MAX_DENOMINATOR_BITS = 2_000  # they multiply with each layer of unstable units

type _Form = NDArray[Any]  # the rational coefficients of the constant 1 and of each input


def needs_exact_bounds(graph: ExpressionGraph, clauses: Sequence[Clause]) -> bool:
    """Return whether any atom is strict, and the graph is small enough for rational arithmetic."""
    has_strict_atom = any(atom.is_strict for clause in clauses for atom in clause)
    operation_count = sum(len(term.sources) for term in graph.terms) * (len(graph.inputs) + 1)
    return has_strict_atom and operation_count <= _MAX_OPERATION_COUNT


class ExactBounds:
    """An affine upper bound on each literal of a small graph over one box, by forward substitution."""

    def __init__(
        self, graph: ExpressionGraph, lower: Iterable[Fraction | float], upper: Iterable[Fraction | float]
    ) -> None:
        self._box = tuple(np.array([1, *map(Fraction, ends)], object) for ends in (lower, upper))
        basis = np.eye(len(graph.inputs) + 1, dtype=object)
        self._forms: dict[int, _Form] = {ZERO: 0 * basis[0]}
        for index, form in zip([ONE, *graph.inputs], basis, strict=True):
            self._forms[index], self._forms[-index] = form, -form
        for index, term in enumerate(graph.terms):
            if (
                term.activation in (LINEAR, RELU)
                and term.is_exact
                and all(each in self._forms for each in term.sources)
            ):
                above, below = (
                    self._bound_sum(term.sources, term.weights),
                    -self._bound_sum(term.sources, -term.weights),
                )
                if term.activation == RELU:
                    above, below = self._relax_relu(above, below)
                if max(each.denominator.bit_length() for each in (*above, *below)) <= _MAX_DENOMINATOR_BITS:
                    self._forms[index], self._forms[-index] = above, -below

    def refutes(self, clause: Clause) -> bool:
        """Return whether the clause holds nowhere. An atom that is just attainable confines the others to a face."""
        lower, upper = self._box
        for atom in sorted(clause, key=lambda atom: atom.is_strict):
            if (form := self._forms.get(atom.literal)) is not None:
                maximum = _maximize(form, lower, upper)
                if maximum < atom.threshold or (maximum == atom.threshold and atom.is_strict):
                    return True
                if maximum == atom.threshold:
                    lower, upper = np.where(form > 0, upper, lower), np.where(form < 0, lower, upper)
        return False

    def _bound_sum(self, sources: NDArray[Any], weights: NDArray[Any]) -> _Form:
        pairs = zip(sources.tolist(), weights.tolist(), strict=True)
        terms = (Fraction(abs(weight)) * self._forms[source if weight > 0 else -source] for source, weight in pairs)
        return sum(terms, self._forms[ZERO])

    def _relax_relu(self, above: _Form, below: _Form) -> tuple[_Form, _Form]:
        """Return the chord over the range of the upper bound, and the lower bound if that is never negative, else 0."""
        lowest, highest = -_maximize(-above, *self._box), _maximize(above, *self._box)
        if lowest >= 0 or highest <= 0:
            chord = above if lowest >= 0 else self._forms[ZERO]
        else:
            chord = (above - lowest * self._forms[ONE]) * (highest / (highest - lowest))
        return chord, below if _maximize(-below, *self._box) <= 0 else self._forms[ZERO]


def _maximize(form: _Form, lower: _Form, upper: _Form) -> Fraction:
    return Fraction(form @ np.where(form > 0, upper, lower))
