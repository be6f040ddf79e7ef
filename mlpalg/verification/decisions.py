"""The decisions of a network as conditions on its literals."""

from fractions import Fraction
from typing import NamedTuple

from mlpalg.model.network import Network
from mlpalg.verification.clauses import Atom, compare_literals
from mlpalg.verification.expressions import ExpressionGraph
from mlpalg.verification.statement import Statement


class Decision(NamedTuple):
    """One column of `Network.decide`: the argmax of several `scores`, or whether one probability exceeds ½."""

    expressions: ExpressionGraph
    scores: list[int]

    def list_changes(self, value: int) -> list[Atom]:
        """Return atoms of which one holds exactly where the decision is not `value`. A tie goes to the first class."""
        if len(self.scores) == 1:
            is_positive = Atom(self.scores[0], Fraction(1, 2))
            return [is_positive.negate() if value else is_positive]
        return [
            compare_literals(self.expressions, score, self.scores[value], is_strict=index > value)
            for index, score in enumerate(self.scores)
            if index != value
        ]


def lower_decisions(statement: Statement, network: Network) -> list[Decision]:
    decisions = []
    for part in network.head_networks:
        if part.outputs == 1 or part.task in ("multilabel", "regression"):
            probabilities = statement.lower_output(part, part.require_probabilities())
            decisions += [Decision(statement.expressions, [literal]) for literal in probabilities]
        else:
            decisions.append(Decision(statement.expressions, statement.lower_output(part)))
    return decisions
