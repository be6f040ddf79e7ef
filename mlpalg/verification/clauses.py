"""Conditions on scalar terms, and their disjunctive normal form.

Comparisons pass through scaling, sigmoids, softmaxes, maxima and minima in exact arithmetic, which spares their
relaxations. A clause that contradicts itself is dropped, which proves the cases of equality that no bound can.
"""

import math
from collections.abc import Iterable, Sequence, Sized
from fractions import Fraction
from typing import NamedTuple

from mlpalg.graph.activations import SIGMOID
from mlpalg.verification.expressions import ZERO, ExpressionGraph

MAX_THRESHOLD = 10**150

_MAX_CLAUSE_COUNT = 256
_EXPANSION_DEPTHS = (12, 6, 3, 2, 1)  # of nested maxima, tried in turn until the clauses are few enough
_LOGARITHM_ERROR = 2.0**-48  # relative; math.log is accurate to 2⁻⁵²


class Atom(NamedTuple):
    """literal > threshold if `is_strict`, else literal ≥ threshold."""

    literal: int
    threshold: Fraction = Fraction(0)
    is_strict: bool = True

    def negate(self) -> Atom:
        return Atom(-self.literal, -self.threshold, not self.is_strict)


type Clause = tuple[Atom, ...]  # a conjunction; an empty one always holds


class _TooManyClausesError(Exception):
    pass


def compare_literals(graph: ExpressionGraph, left: int, right: int, is_strict: bool) -> Atom:
    """Return an atom that is equivalent to left > right, or to left ≥ right."""
    (left_call, left_logit), (right_call, right_logit) = (
        graph.softmax_logits.get(literal, (None, literal)) for literal in (left, right)
    )
    if left_call == right_call:
        left, right = left_logit, right_logit
    left_index, left_factor, left_shift = graph.resolve_scaling(left)
    right_index, right_factor, right_shift = graph.resolve_scaling(right)
    if left_index == right_index and (factor := left_factor - right_factor):  # such as p and 1 − p
        return Atom(left_index if factor > 0 else -left_index, (right_shift - left_shift) / abs(factor), is_strict)
    left_argument, right_argument = (graph.find_argument(index, SIGMOID) for index in (left_index, right_index))
    if left_argument and right_argument and (left_factor, left_shift) == (right_factor, right_shift):
        left, right = (left_argument, right_argument) if left_factor > 0 else (right_argument, left_argument)
    return Atom(graph.add_difference(left, right), Fraction(0), is_strict)


def is_never_greater(graph: ExpressionGraph, left: int, right: int) -> bool:
    """Return whether left ≤ right follows from the laws of max and min alone, such as absorption and distributivity."""
    left_argument, right_argument = (graph.find_argument(literal, SIGMOID) for literal in (left, right))
    if left_argument and right_argument:
        left, right = left_argument, right_argument
    try:
        left_minima, right_minima = (_list_minima(graph, literal, _EXPANSION_DEPTHS[0]) for literal in (left, right))
    except _TooManyClausesError:
        return left == right
    return all(any(other <= minimum for other in right_minima) for minimum in left_minima)


def _list_minima(graph: ExpressionGraph, literal: int, depth: int) -> set[frozenset[int]]:
    """Write the literal as the maximum of the minima of some sets of literals."""
    minima = {frozenset([literal])}
    if depth and literal in graph.maxima:
        minima = {minimum for operand in graph.maxima[literal] for minimum in _list_minima(graph, operand, depth - 1)}
    elif depth and -literal in graph.maxima:
        minima = {frozenset()}
        for operand in graph.maxima[-literal]:
            minima = {left | right for right in _list_minima(graph, -operand, depth - 1) for left in minima}
            _check_clause_count(minima)
    _check_clause_count(minima)
    return minima


def _check_clause_count(clauses: Sized) -> None:
    if len(clauses) > _MAX_CLAUSE_COUNT:
        raise _TooManyClausesError


def expand_conjunction(graph: ExpressionGraph, atoms: Sequence[Atom]) -> list[Clause]:
    """Return clauses of which one holds wherever all `atoms` do. No clause means that they never do."""
    for depth in _EXPANSION_DEPTHS:
        try:
            return _conjoin(_expand_atom(graph, atom, depth) for atom in atoms)
        except _TooManyClausesError:
            continue
    return _conjoin(_expand_atom(graph, atom, 0) for atom in atoms)


def _expand_atom(graph: ExpressionGraph, atom: Atom, depth: int) -> list[Clause]:
    if depth and atom.literal in graph.maxima:
        operands = graph.maxima[atom.literal]
        return _disjoin(_expand_atom(graph, atom._replace(literal=each), depth - 1) for each in operands)
    if depth and -atom.literal in graph.maxima:
        operands = graph.maxima[-atom.literal]
        return _conjoin(_expand_atom(graph, atom._replace(literal=-each), depth - 1) for each in operands)
    index, factor, shift = graph.resolve_scaling(atom.literal)
    if index == ZERO:
        return [()] if shift > atom.threshold or (shift == atom.threshold and not atom.is_strict) else []
    sign, threshold = 1 if factor > 0 else -1, (atom.threshold - shift) / abs(factor)
    if activation := graph.terms[index].activation:
        greatest = sign * activation.bounds[sign > 0]
        if greatest < threshold or (greatest == threshold and atom.is_strict):
            return []
    if (argument := graph.find_argument(index, SIGMOID)) is not None:
        probability = threshold if sign > 0 else 1 + threshold  # −σ(z) = σ(−z) − 1
        if not 0 < probability < 1:
            return [()] if probability <= 0 else []
        return _expand_atom(graph, Atom(sign * argument, _bound_logit(probability), atom.is_strict), depth)
    if index != abs(atom.literal) and abs(threshold) <= MAX_THRESHOLD:
        return _expand_atom(graph, Atom(sign * index, threshold, atom.is_strict), depth)
    return [(atom,)]


def _bound_logit(probability: Fraction) -> Fraction:
    """Return a lower bound on log(p / (1 − p)), which is exact for p = ½."""
    odds = probability / (1 - probability)
    numerator, denominator = math.log(odds.numerator), math.log(odds.denominator)
    return Fraction(numerator - denominator - _LOGARITHM_ERROR * (numerator + denominator))


def _disjoin(operands: Iterable[list[Clause]]) -> list[Clause]:
    clauses = list(dict.fromkeys(clause for operand in operands for clause in operand))
    _check_clause_count(clauses)
    return [()] if () in clauses else clauses


def _conjoin(operands: Iterable[list[Clause]]) -> list[Clause]:
    clauses: list[Clause] = [()]
    for operand in sorted(operands, key=len):
        clauses = _disjoin(_simplify_clause(left + right) for left in clauses for right in operand)
    return clauses


def _simplify_clause(atoms: Clause) -> list[Clause]:
    """Return the clause with the strongest atom of each literal, or no clause if two atoms contradict each other."""
    strongest = {atom.literal: atom for atom in sorted(atoms)}
    for atom in strongest.values():
        if (opposite := strongest.get(-atom.literal)) and atom >= opposite.negate():
            return []
    return [tuple(strongest.values())]
