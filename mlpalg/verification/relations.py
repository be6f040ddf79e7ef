"""Statements about two networks: implication and equality."""

import math
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from mlpalg.data.options import TableOptions
from mlpalg.errors import OperandError
from mlpalg.graph.arrays import Floats
from mlpalg.metrics.head_matching import HeadPair, match_heads
from mlpalg.model.network import Network
from mlpalg.transforms.operands import get_positive_probability
from mlpalg.verification.budget import DEFAULT_TIME_LIMIT, Budget, BudgetExhaustedError, Progress, StopEvent
from mlpalg.verification.clauses import Atom, expand_conjunction, is_never_greater
from mlpalg.verification.decisions import lower_decisions
from mlpalg.verification.expressions import ZERO
from mlpalg.verification.folding import find_dependencies
from mlpalg.verification.pairs import pair_units
from mlpalg.verification.problem import Problem
from mlpalg.verification.results import Verification
from mlpalg.verification.space import Boxes, BoxSpec
from mlpalg.verification.statement import Statement

_PAIRING_SAMPLE_COUNT = 256


def verify_implies(
    a: Network,
    b: Network,
    box: BoxSpec | None = None,
    *,
    box_from: Any = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    stop: StopEvent | None = None,
    progress: Progress | None = None,
    **table_options: Any,
) -> Verification:
    """Prove that the binary classifier `b` says yes wherever in a box `a` does, or find an input where it does not.

    Args:
        box: (lower, upper) for every numeric column, or a mapping from column names to such a pair, a number or a
            category. A categorical column that it omits takes every category.
        box_from: Raw rows, or the path of a table, whose ranges apply to the numeric columns that `box` omits.
        table_options: `label`, `features`, `ignore`, `encoding` and `header`, for `box_from`.

    The other arguments are those of `verify_property`.

    >>> from mlpalg.graph.build import chain
    >>> above_one, positive = (Network(chain([([[1.0]], [bias], "sigmoid")])) for bias in (-1, 0))
    >>> verify_implies(above_one, positive, (-5, 5)).result, verify_implies(positive, above_one, (-5, 5)).result
    ('proved', 'violated')
    """
    budget = Budget.start(time_limit, stop, progress)
    statement = Statement.from_pair(a, b, budget)
    for network in statement.networks:
        get_positive_probability(network, "verify an implication of")
    boxes = statement.create_boxes(box, box_from, TableOptions(**table_options))
    with suppress(BudgetExhaustedError):
        return statement.verify(_build_implication_problem(statement, boxes, seed), budget, seed)
    return statement.create_result("unknown", budget)


def _build_implication_problem(statement: Statement, boxes: Boxes, seed: int) -> Problem:
    atoms = []
    for value, network in enumerate(statement.networks):
        atoms += lower_decisions(statement, network)[0].list_changes(value)

    def is_violation(_: int, point: Floats) -> bool:
        return bool(statement.decide(point, 0)[0] > statement.decide(point, 1)[0])

    problem = statement.build_problem(boxes, expand_conjunction(statement.expressions, atoms), is_violation)
    return _pair_networks(statement, problem, ([atoms[0].literal], [atoms[1].literal]), seed)


def verify_equal(
    a: Network,
    b: Network,
    box: BoxSpec | None = None,
    *,
    tolerance: float = 0.0,
    box_from: Any = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    stop: StopEvent | None = None,
    progress: Progress | None = None,
    **table_options: Any,
) -> Verification:
    """Prove that no output of `a` and `b` differs by more than `tolerance` in a box, or find an input where one does.

    Features, heads and classes are matched as in `compare`. The other arguments are those of `verify_implies`.
    """
    budget = Budget.start(time_limit, stop, progress)
    if not 0 <= tolerance < math.inf:
        raise OperandError(f"`tolerance=` must be finite and not negative, but is {tolerance}")
    statement = Statement.from_pair(a, b, budget)
    heads = match_heads(*(network.without_encodings for network in statement.networks))
    boxes = statement.create_boxes(box, box_from, TableOptions(**table_options))
    with suppress(BudgetExhaustedError):
        return statement.verify(_build_equality_problem(statement, heads, boxes, tolerance, seed), budget, seed)
    return statement.create_result("unknown", budget)


def _build_equality_problem(
    statement: Statement, heads: list[HeadPair], boxes: Boxes, tolerance: float, seed: int
) -> Problem:
    literals = _lower_matched_outputs(statement, heads, 0), _lower_matched_outputs(statement, heads, 1)
    expressions, clauses = statement.expressions, []
    for left, right in [*zip(*literals, strict=True), *zip(*reversed(literals), strict=True)]:
        if not is_never_greater(expressions, left, right):
            difference = Atom(expressions.add_difference(left, right), Fraction(tolerance))
            clauses += expand_conjunction(expressions, [difference])

    def is_violation(_: int, point: Floats) -> bool:
        row = statement.networks[0].encode(statement.decode_rows(point[None]))
        outputs = [np.hstack([head.evaluate(side, row)[0] for head in heads]) for side in (0, 1)]
        return bool(np.abs(np.subtract(*outputs, dtype=np.float64)).max() > tolerance)

    return _pair_networks(statement, statement.build_problem(boxes, clauses, is_violation), literals, seed)


def _lower_matched_outputs(statement: Statement, heads: list[HeadPair], side: int) -> list[int]:
    """Return the literals of network 0 or 1 in the common order of the outputs. A class that it lacks is 0."""
    literals = []
    for head in heads:
        own = dict(zip(head.indices[side].tolist(), statement.lower_output(head.networks[side]), strict=True))
        literals += [own.get(index, ZERO) for index in range(len(head.output_names))]
    return literals


@np.errstate(all="ignore")
def _pair_networks(statement: Statement, problem: Problem, literals: tuple[list[int], list[int]], seed: int) -> Problem:
    """Return the problem with a differential relaxation for similar units behind the two lists of `literals`."""
    statement.expressions.budget.check_deadline()
    boxes = problem.boxes.select(np.zeros(_PAIRING_SAMPLE_COUNT, np.int64))
    first, second = (find_dependencies(statement.expressions, each) for each in literals)
    points = statement.space.sample_points(boxes, np.random.default_rng(seed))
    return replace(problem, graph=pair_units(problem.graph, first, second, points))
