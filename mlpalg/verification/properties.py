"""Verifying a VNN-LIB specification."""

import math
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import filterfalse

import numpy as np

from mlpalg.errors import OperandError, format_list, prefix_errors
from mlpalg.files import PathLike
from mlpalg.graph.arrays import Floats
from mlpalg.model.network import Network
from mlpalg.verification.budget import DEFAULT_TIME_LIMIT, Budget, BudgetExhaustedError, Progress, StopEvent
from mlpalg.verification.clauses import MAX_THRESHOLD, Atom, Clause, compare_literals, expand_conjunction
from mlpalg.verification.exact import ExactBounds, needs_exact_bounds
from mlpalg.verification.expressions import ZERO
from mlpalg.verification.problem import Case, Problem
from mlpalg.verification.results import Verification
from mlpalg.verification.space import Boxes
from mlpalg.verification.statement import Statement
from mlpalg.verification.vnnlib import Comparison, Specification, Variable, read_specification

_MAX_PROBLEM_SIZE = 20_000_000
_MAX_EXACT_CLAUSE_COUNT = 16

type _Box = tuple[tuple[float, ...], tuple[float, ...]]


def verify_property(
    network: Network,
    specification: PathLike,
    *,
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    stop: StopEvent | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Prove that no input satisfies the assertions of a VNN-LIB file, or find one that does.

    Args:
        specification: The path of the file. X_i is the network's raw column i, and Y_i its output i.
        time_limit: The seconds after which the result is "unknown".
        stop: An event that ends the search early, as the time limit does.
        progress: Receives the completed fraction and a status line.
    """
    budget = Budget.start(time_limit, stop, progress)
    statement = Statement(network, budget=budget)
    with suppress(BudgetExhaustedError):
        parsed = read_specification(specification, budget)
        outputs = statement.lower_output(network)
        with prefix_errors(str(specification)):
            _check_variables(parsed, statement.space.network)
            problem = _PropertyBuilder(statement, outputs).build_problem(parsed)
        return statement.verify(problem, budget, seed)
    return statement.create_result("unknown", budget)


def _check_variables(specification: Specification, network: Network) -> None:
    if network.schema.categorical_columns:
        raise OperandError(f"VNN-LIB has only real variables, but {network.title} has categorical or unused columns")
    counts = network.schema.column_count, network.outputs
    if excess := sorted(each for each in specification.variables if each.position >= counts[each.is_output]):
        raise OperandError(
            f"it declares {format_list(excess)}, but {network.title} has {counts[0]} inputs and {counts[1]} outputs"
        )


def _check_problem_size(clause_count: int, input_count: int, condition_count: int) -> None:
    """Each clause gets its own copy of the box and of the conditions that all clauses share."""
    if clause_count * (input_count + condition_count) > _MAX_PROBLEM_SIZE:
        raise OperandError(
            f"its {clause_count:,} clauses times {input_count:,} inputs and {condition_count:,} shared conditions "
            f"exceed the limit of {_MAX_PROBLEM_SIZE:,}"
        )


class _PropertyBuilder:
    """Separates each clause of a specification into a box, and conditions on the expression graph."""

    def __init__(self, statement: Statement, outputs: list[int]) -> None:
        self._statement = statement
        self._coordinates = [column.indices[0] for column in statement.space.columns]
        self._literals = [statement.expressions.inputs[index] for index in self._coordinates], outputs
        self._unbounded = (-math.inf,) * len(self._coordinates), (math.inf,) * len(self._coordinates)

    def build_problem(self, specification: Specification) -> Problem:
        common_box, common_conditions = _apply_bounds(self._unbounded, specification.common)
        _check_problem_size(len(specification.clauses), len(self._coordinates), len(common_conditions))
        box_indices: dict[_Box, int] = {}
        clause_indices: dict[Clause, int] = {}
        cases: dict[Case, None] = {}
        alternatives = []
        for comparisons in specification.clauses:
            self._statement.expressions.budget.check_deadline()
            box, conditions = _apply_bounds(common_box, comparisons)
            if any(lower > upper for lower, upper in zip(*box, strict=True)):
                continue
            box_index, conditions = box_indices.setdefault(box, len(box_indices)), common_conditions + conditions
            alternatives.append((box_index, conditions))
            clauses = expand_conjunction(self._statement.expressions, list(map(self._create_atom, conditions)))
            if len(specification.clauses) <= _MAX_EXACT_CLAUSE_COUNT:
                clauses = self._drop_refuted_clauses(clauses, specification.common + comparisons)
            for clause in clauses:
                cases[Case(0, box_index, clause_indices.setdefault(clause, len(clause_indices)))] = None
        boxes = self._create_boxes(list(box_indices))

        def is_violation(_: int, point: Floats) -> bool:
            is_inside = ((boxes.lower <= point) & (point <= boxes.upper)).all(axis=1)
            values = point[self._coordinates].tolist(), self._statement.predict(point).tolist()
            return any(is_inside[box] and _satisfies_all(values, conditions) for box, conditions in alternatives)

        return self._statement.build_problem(boxes, list(clause_indices), is_violation, list(cases))

    def _drop_refuted_clauses(self, clauses: list[Clause], comparisons: list[Comparison]) -> list[Clause]:
        expressions = self._statement.expressions
        if len(self._coordinates) < len(expressions.inputs) or not needs_exact_bounds(expressions, clauses):
            return clauses
        (lower, upper), _ = _apply_bounds(self._unbounded, comparisons, Fraction)
        if -math.inf in lower or math.inf in upper:
            return clauses
        return list(filterfalse(ExactBounds(expressions, lower, upper).refutes, clauses))

    def _create_atom(self, comparison: Comparison) -> Atom:
        expressions = self._statement.expressions
        literals = [self._literals[variable.is_output][variable.position] for variable, _ in comparison.terms]
        scale = max((abs(coefficient) for _, coefficient in comparison.terms), default=1)
        weights, threshold = [coefficient / scale for _, coefficient in comparison.terms], comparison.threshold / scale
        if abs(threshold) > MAX_THRESHOLD:
            raise OperandError("a constant is more than 1e150 times the coefficients of its comparison")
        if not threshold and sorted(weights) == [-1, 1]:
            left, right = literals if weights[0] > 0 else reversed(literals)
            return compare_literals(expressions, left, right, comparison.is_strict)
        return Atom(
            expressions.add_rational_sum(literals, weights) if literals else ZERO, threshold, comparison.is_strict
        )

    def _create_boxes(self, boxes: Sequence[_Box]) -> Boxes:
        ends = np.array(boxes).reshape(len(boxes), 2, len(self._coordinates))
        is_bounded = np.abs(ends) <= np.finfo(self._statement.networks[0].dtype).max
        if unbounded := [Variable(False, int(index)) for index in np.flatnonzero(~is_bounded.all(axis=(0, 1)))]:
            raise OperandError(f"every input needs a finite lower and upper bound, unlike {format_list(unbounded)}")
        result = np.zeros((2, len(boxes), len(self._statement.space.is_measured)))
        result[:, :, self._coordinates] = ends.swapaxes(0, 1)
        self._statement.space.restrict_boxes(Boxes(*result))
        return Boxes(*result)


def _apply_bounds(
    box: _Box, comparisons: Sequence[Comparison], number_type: type = float
) -> tuple[_Box, list[Comparison]]:
    """Intersect `box` with the comparisons of a single input. Return it, and the other comparisons."""
    lower, upper, conditions = list(box[0]), list(box[1]), []
    for comparison in comparisons:
        if len(comparison.terms) != 1 or comparison.terms[0][0].is_output:
            conditions.append(comparison)
            continue
        ((variable, coefficient),) = comparison.terms
        limit = number_type(min(max(comparison.threshold / coefficient, -(10**308)), 10**308))
        if coefficient > 0:
            lower[variable.position] = max(lower[variable.position], limit)
        else:
            upper[variable.position] = min(upper[variable.position], limit)
        if comparison.is_strict:  # the box is closed, so the end is excluded by a condition
            conditions.append(comparison)
    return (tuple(lower), tuple(upper)), conditions


def _satisfies_all(values: tuple[list[float], list[float]], comparisons: Sequence[Comparison]) -> bool:
    """Evaluate the comparisons exactly, at the `values` of the inputs and the outputs."""
    for terms, threshold, is_strict in comparisons:
        total = sum(weight * Fraction(values[variable.is_output][variable.position]) for variable, weight in terms)
        if total < threshold or (is_strict and total == threshold):
            return False
    return True
