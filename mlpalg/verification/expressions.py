"""An exact graph of scalar terms, in which equal terms are stored once.

A literal is the index of a term, or its negative for the negated term. Equal literals are equal functions in real
arithmetic, so statements such as "A implies A" reduce to comparisons of integers.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.graph.activations import LINEAR, RELU, Activation
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.verification.budget import Budget

ZERO, ONE, FIRST_INPUT = 0, 1, 2


class Term(NamedTuple):
    """activation(Σ weights · sources). The constants and inputs have no activation.

    Attributes:
        sources: Indices of earlier terms. One may repeat, if the sum of its weights is not a float64.
        is_exact: False if each weight was rounded to float64. Such a term is never shared or inverted.
    """

    activation: Activation | None
    sources: Integers
    weights: Floats
    is_exact: bool = True


class ExpressionGraph:
    """Terms in topological order, and identities that let a comparison bypass some of them.

    Attributes:
        budget: Adding a term after its deadline raises BudgetExhaustedError.
        maxima: For a literal that is a maximum, its operands.
        softmax_logits: For an output of a softmax or log-softmax, a key of that function call and the output's logit.
    """

    def __init__(self, input_count: int, budget: Budget) -> None:
        self.budget = budget
        self.inputs = list(range(FIRST_INPUT, FIRST_INPUT + input_count))
        self.terms = [Term(None, np.empty(0, np.int64), np.empty(0))] * (FIRST_INPUT + input_count)
        self.maxima: dict[int, tuple[int, ...]] = {}
        self.softmax_logits: dict[int, tuple[object, int]] = {}
        self._index_by_key: dict[object, int] = {}

    def add_sum(self, literals: ArrayLike, weights: ArrayLike) -> int:
        """Return the literal of Σ weights · literals."""
        signed = np.asarray(literals, np.int64)
        sources: Integers = np.abs(signed)
        factors: Floats = np.sign(signed) * np.asarray(weights, np.float64)
        order = sources.argsort()
        sources, factors = sources[order], factors[order]
        if (sources[1:] == sources[:-1]).any():
            sources, factors = _merge_repeated_sources(sources, factors)
        if not factors.all():
            sources, factors = sources[factors != 0], factors[factors != 0]
        if not len(sources):
            return ZERO
        sign = 1 if factors[-1] > 0 else -1
        if len(sources) == 1 and factors[0] == sign:
            return sign * int(sources[0])
        factors *= sign
        return sign * self._intern((sources.tobytes(), factors.tobytes()), Term(LINEAR, sources, factors))

    def add_rational_sum(self, literals: Sequence[int], weights: Sequence[Fraction]) -> int:
        """Return the literal of a sum whose weights need not be float64 values."""
        rounded = np.array(weights, np.float64)
        if rounded.tolist() == list(weights):
            return self.add_sum(literals, rounded)
        signed: Integers = np.array(literals, np.int64)
        factors: Floats = np.sign(signed) * rounded
        self.terms.append(Term(LINEAR, np.abs(signed), factors, is_exact=False))
        return len(self.terms) - 1

    def add_difference(self, left: int, right: int) -> int:
        return self.add_sum([left, right], [1, -1])

    def add_activation(self, activation: Activation, literal: int) -> int:
        term = Term(activation, np.array([abs(literal)]), np.array([math.copysign(1, literal)]))
        return self._intern((activation, literal), term)

    def add_relu(self, literal: int) -> int:
        """Return max(literal, 0). Since relu(−z) = relu(z) − z, the two share one nonlinear term."""
        if abs(literal) <= ONE:
            return max(literal, ZERO)
        if (RELU, -literal) in self._index_by_key:
            result = self.add_sum([self._index_by_key[RELU, -literal], literal], [1, 1])
        else:
            result = self.add_activation(RELU, literal)
        self.maxima[result] = (literal, ZERO)
        return result

    def add_maximum(self, literals: Sequence[int]) -> int:
        """Return the maximum, as a balanced tree of a + relu(b − a)."""
        operands = tuple(sorted(set(literals), key=lambda literal: (abs(literal), literal)))
        if len(operands) == 1:
            return operands[0]
        middle = len(operands) // 2
        left, right = self.add_maximum(operands[:middle]), self.add_maximum(operands[middle:])
        excess = self.add_relu(self.add_difference(right, left))
        result = self.add_sum([left, excess], [1, 1])
        self.maxima[result] = operands
        return result

    def find_argument(self, literal: int, activation: Activation) -> int | None:
        """Return z if the literal is activation(z)."""
        term = self.terms[abs(literal)]
        return int(term.sources[0] * term.weights[0]) if literal > 0 and term.activation == activation else None

    def resolve_scaling(self, literal: int) -> tuple[int, Fraction, Fraction]:
        """Return (index, factor, shift) with literal = factor · term + shift, through all sums of one variable."""
        index, factor, shift = abs(literal), Fraction(-1 if literal < 0 else 1), Fraction(0)
        while (term := self.terms[index]).activation == LINEAR and term.is_exact:
            is_constant = term.sources == ONE
            if len(term.sources) - is_constant.sum() > 1:
                break
            shift += factor * sum(map(Fraction, term.weights[is_constant]))
            index = ZERO if is_constant[-1] else int(term.sources[-1])
            factor *= Fraction(term.weights[-1])
        return (ZERO, factor, shift + factor) if index == ONE else (index, factor, shift)

    def _intern(self, key: object, term: Term) -> int:
        self.budget.check_deadline()
        index = self._index_by_key.setdefault(key, len(self.terms))
        if index == len(self.terms):
            self.terms.append(term)
        return index


def _merge_repeated_sources(sources: Integers, weights: Floats) -> tuple[Integers, Floats]:
    """Add up the weights of each source without rounding: a sum that needs several floats becomes several entries."""
    groups: dict[int, list[float]] = {}
    for source, weight in zip(sources.tolist(), weights.tolist(), strict=True):
        groups.setdefault(source, []).append(weight)
    merged_sources, merged_weights = [], []
    for source, group in groups.items():
        while remainder := math.fsum(group):
            merged_sources.append(source)
            merged_weights.append(remainder)
            group.append(-remainder)
    return np.array(merged_sources, np.int64), np.array(merged_weights, np.float64)
