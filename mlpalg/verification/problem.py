"""What the solver is given, and what it has found so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Floats, Integers, Mask
from mlpalg.verification.clauses import Atom, Clause
from mlpalg.verification.expressions import ONE, ExpressionGraph
from mlpalg.verification.folding import build_layers
from mlpalg.verification.layers import LayeredGraph
from mlpalg.verification.space import Boxes, InputSpace

_TRUE = Atom(ONE)


class Case(NamedTuple):
    """One way to violate a query: a point of a box at which a clause holds. All three are indices."""

    query: int
    box: int
    clause: int


@dataclass(frozen=True)
class Problem:
    """Independent queries, each of which asks whether any of its cases has a solution.

    Each atom is an output of `graph`, which is not positive where the atom holds. The margin of a case at a point is
    the largest output of its clause, so a query is proved by a positive lower bound on the margin of all its cases.

    Attributes:
        clause_outputs: Clauses × atoms: the outputs of each clause. A short clause repeats some.
        case_queries, case_boxes, case_clauses: The fields of each Case, in the order of the queries.
        confirm: Whether the real evaluator finds that a point violates a query.
        get_threshold: The margin that a query must exceed, given the least one seen. Minimization lowers it.
    """

    graph: LayeredGraph
    space: InputSpace
    boxes: Boxes
    clause_outputs: Integers
    query_count: int
    case_queries: Integers
    case_boxes: Integers
    case_clauses: Integers
    confirm: Callable[[int, Floats], bool]
    get_threshold: Callable[[int, float], float] | None = None

    def get_cases(self, queries: range) -> Integers:
        return np.arange(*self.case_queries.searchsorted([queries.start, queries.stop]))

    def get_boxes(self, cases: Integers) -> Boxes:
        return self.boxes.select(self.case_boxes[cases])

    def get_outputs(self, cases: Integers) -> Integers:
        return self.clause_outputs[self.case_clauses[cases]]

    def compute_margins(self, cases: Integers, points: Floats) -> Floats:
        """Return the margin of each case at its point, or ∞ where that is undefined."""
        outputs = self.graph.evaluate(points)[1][-1]
        margins = np.take_along_axis(outputs, self.get_outputs(cases), axis=1).max(axis=1)
        return np.where(np.isnan(margins), np.inf, margins)


def build_problem(
    expressions: ExpressionGraph,
    space: InputSpace,
    boxes: Boxes,
    clauses: Sequence[Clause],
    cases: Sequence[Case] | Integers,
    confirm: Callable[[int, Floats], bool],
    query_count: int = 1,
) -> Problem:
    clauses = [clause or (_TRUE,) for clause in clauses or [()]]
    atoms = dict.fromkeys(atom for clause in clauses for atom in clause)
    output_by_atom = {atom: index for index, atom in enumerate(atoms)}
    outputs = [expressions.add_rational_sum([ONE, atom.literal], [atom.threshold, Fraction(-1)]) for atom in atoms]
    atom_count = max(map(len, clauses))
    clause_outputs = [[output_by_atom[clause[i % len(clause)]] for i in range(atom_count)] for clause in clauses]
    table = np.array(cases, np.int64).reshape(-1, len(Case._fields))
    queries, box_indices, clause_indices = table[table[:, 0].argsort(kind="stable")].T.copy()
    graph = build_layers(expressions, outputs)
    return Problem(
        graph, space, boxes, np.array(clause_outputs), query_count, queries, box_indices, clause_indices, confirm
    )


class Candidates(NamedTuple):
    """Points of the input space, each with a case whose box holds it, and the margin of that case."""

    cases: Integers
    points: Floats
    margins: Floats


class Findings:
    """What is known about each query.

    Attributes:
        points, margins: The point with the least margin so far, or the counterexample.
        bounds: A proved lower bound on the margin.
        thresholds: A domain is pruned if its margin exceeds this.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, count = problem, problem.query_count
        self.points = np.full((count, problem.graph.input_count), np.nan)
        self.margins, self.bounds = np.full(count, np.inf), np.full(count, -np.inf)
        self.thresholds = np.full(count, np.inf if problem.get_threshold else 0.0)
        self.is_violated = np.zeros(count, bool)
        self.is_proved = np.bincount(problem.case_queries, minlength=count) == 0
        self.domain_count = 0

    @property
    def is_open(self) -> Mask:
        return ~(self.is_proved | self.is_violated)

    def record_candidates(self, candidates: Candidates) -> None:
        """Round each query's best candidate to the network's precision, and replay it if its margin is not positive."""
        problem, queries = self._problem, self._problem.case_queries[candidates.cases]
        is_promising = (candidates.margins < self.margins[queries]) | (candidates.margins <= self.thresholds[queries])
        order = np.flatnonzero(is_promising & ~self.is_violated[queries])
        if not order.size:
            return
        order = order[candidates.margins[order].argsort()]
        best = order[np.unique(queries[order], return_index=True)[1]]
        cases = candidates.cases[best]
        points = problem.space.round_points(candidates.points[best], problem.get_boxes(cases))
        for query, point, margin in zip(queries[best], points, problem.compute_margins(cases, points), strict=True):
            self.is_violated[query] = margin <= 0 and problem.confirm(query, point)
            if margin < self.margins[query] or self.is_violated[query]:
                self.points[query], self.margins[query] = point, margin
                if problem.get_threshold:
                    self.thresholds[query] = min(self.thresholds[query], problem.get_threshold(query, margin))
