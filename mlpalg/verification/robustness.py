"""Local robustness: whether the decision for each row of a table is constant around it."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mlpalg.data.options import TableOptions
from mlpalg.errors import OperandError
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.model.network import Network
from mlpalg.verification.budget import DEFAULT_TIME_LIMIT, Budget, BudgetExhaustedError, Progress, StopEvent
from mlpalg.verification.clauses import Clause, expand_conjunction
from mlpalg.verification.decisions import lower_decisions
from mlpalg.verification.results import Example, Verdict
from mlpalg.verification.solver import solve_problem
from mlpalg.verification.space import Boxes, BoxSpec
from mlpalg.verification.statement import Statement


class Robustness(NamedTuple):
    """The result of `verify_robust`.

    Attributes:
        result: The verdict on the statement that at least `min_share` of the rows are robust.
        proved, violated, unknown: The number of rows with each verdict.
        rows: The verdict for each row.
        counterexamples: By the index of a violated row, an input within the radius that has another decision.
    """

    result: Verdict
    total: int
    proved: int
    violated: int
    unknown: int
    seconds: float
    rows: tuple[Verdict, ...]
    counterexamples: dict[int, Example]
    features: tuple[str, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.result == "proved"

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        examples = [{"row": row, **example._asdict()} for row, example in self.counterexamples.items()]
        return self._asdict() | {"counterexamples": examples}


def verify_robust(
    network: Network,
    x: Any,
    radius: float,
    *,
    min_share: float = 1.0,
    box: BoxSpec | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    stop: StopEvent | None = None,
    progress: Progress | None = None,
    **table_options: Any,
) -> Robustness:
    """Decide for each row whether the network's decision stays the same when each number moves by up to `radius`.

    Categories and missing values stay as they are.

    Args:
        x: Raw rows as an array or data frame, or the path of a table.
        min_share: The share of rows that must be robust for `result` to be "proved".
        box: The valid ranges of numeric columns, as in `verify_implies`. No number moves out of its range.
        time_limit: The seconds for all rows together.
    """
    budget = Budget.start(time_limit, stop, progress)
    if not 0 <= radius < math.inf:
        raise OperandError(f"`radius=` must be finite and not negative, but is {radius}")
    if not 0 <= min_share <= 1:
        raise OperandError(f"`min_share=` must be in [0, 1], not {min_share}")
    statement = Statement(network, budget=budget)
    rows = statement.read_rows(x, TableOptions(**table_options))
    expected = statement.space.network.without_encodings.decide(rows).reshape(len(rows), -1)
    boxes = _create_neighborhoods(statement, rows, radius, box)

    def is_violation(row: int, point: Floats) -> bool:
        return bool((statement.decide(point) != expected[row]).any())

    verdicts, counterexamples = np.full(len(rows), "unknown", object), {}
    with suppress(BudgetExhaustedError):
        clauses, cases = _list_cases(statement, expected, budget)
        findings = solve_problem(statement.build_problem(boxes, clauses, is_violation, cases, len(rows)), budget, seed)
        verdicts[findings.is_proved], verdicts[findings.is_violated] = "proved", "violated"
        examples = statement.create_examples(findings.points[findings.is_violated])
        counterexamples = dict(zip(np.flatnonzero(findings.is_violated).tolist(), examples, strict=True))
    return _summarize_rows(statement, tuple(verdicts), counterexamples, min_share, budget.elapsed_seconds)


def _summarize_rows(
    statement: Statement,
    rows: tuple[Verdict, ...],
    counterexamples: dict[int, Example],
    min_share: float,
    seconds: float,
) -> Robustness:
    proved, violated, unknown = rows.count("proved"), rows.count("violated"), rows.count("unknown")
    result: Verdict = "unknown" if (proved + unknown) / len(rows) >= min_share else "violated"
    if proved / len(rows) >= min_share:
        result = "proved"
    return Robustness(
        result,
        len(rows),
        proved,
        violated,
        unknown,
        seconds,
        rows,
        counterexamples,
        statement.features,
        statement.notes,
    )


def _list_cases(statement: Statement, expected: Integers, budget: Budget) -> tuple[list[Clause], Integers]:
    """Return the ways in which a decision can differ from `expected`, and the (row, row, clause) that apply."""
    clauses: list[Clause] = []
    cases = [np.empty((0, 3), np.int64)]
    for decision, values in zip(lower_decisions(statement, statement.networks[0]), expected.T, strict=True):
        for value in np.unique(values).tolist():
            budget.check_deadline()
            rows = np.flatnonzero(values == value)
            for atom in decision.list_changes(value):
                for clause in expand_conjunction(statement.expressions, [atom]):
                    cases.append(np.column_stack([rows, rows, np.full(len(rows), len(clauses))]))
                    clauses.append(clause)
    return clauses, np.concatenate(cases)


def _create_neighborhoods(statement: Statement, rows: Floats, radius: float, limits: BoxSpec | None) -> Boxes:
    """Return the box around each row. It holds the row, even if that is outside the `limits`."""
    space, largest = statement.space, float(np.finfo(statement.networks[0].dtype).max)
    radii = radius * space.find_present_numbers(rows)
    valid = space.create_boxes(limits, np.outer([-largest, largest], space.is_measured))
    lower, upper = np.maximum(rows - radii, valid.lower), np.minimum(rows + radii, valid.upper)
    boxes = Boxes(np.minimum(lower, rows), np.maximum(upper, rows))
    space.restrict_boxes(boxes)
    return boxes
