"""Proved bounds on each output over a box."""

import math
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from mlpalg.data.options import TableOptions
from mlpalg.errors import OperandError
from mlpalg.graph.activations import SIGMOID
from mlpalg.graph.arrays import Floats
from mlpalg.model.label_mapping import list_output_names
from mlpalg.model.network import Network
from mlpalg.verification.budget import DEFAULT_TIME_LIMIT, Budget, BudgetExhaustedError, Progress, StopEvent
from mlpalg.verification.clauses import Atom, expand_conjunction
from mlpalg.verification.exact import ExactBounds, needs_exact_bounds
from mlpalg.verification.problem import Case
from mlpalg.verification.results import Verification, keep_finite
from mlpalg.verification.solver import solve_problem
from mlpalg.verification.space import Boxes, BoxSpec
from mlpalg.verification.statement import Statement

DEFAULT_PRECISION = 1e-3

_SIGNS = (1, -1)  # query 2i minimizes output i, and query 2i + 1 its negative
_RANGE_SAMPLE_COUNT = 1024
_MIN_RELATIVE_RANGE = 1e-3
_VERDICT_TIME_SHARE, _MIN_REFINEMENT_SECONDS = 0.9, 1.0
_SIGMOID_ERROR = 2.0**-44


class OutputBounds(NamedTuple):
    """The result of `verify_bounds`. Each tuple has an entry for each output.

    Attributes:
        lower, upper: The proved bounds. They are infinite where none was found.
        lowest, highest: The extreme values that `predict` returned, or NaN.
        is_tight: Whether all bounds are within `precision` of values that the outputs take.
        verification: The verdict on `minimum` and `maximum`. Without them, it is "proved" if all bounds are finite.
    """

    lower: tuple[float, ...]
    upper: tuple[float, ...]
    lowest: tuple[float, ...]
    highest: tuple[float, ...]
    is_tight: bool
    outputs: tuple[str, ...]
    verification: Verification

    def __bool__(self) -> bool:
        return bool(self.verification)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        values = {key: list(map(keep_finite, getattr(self, key))) for key in ("lower", "upper", "lowest", "highest")}
        return values | {"is_tight": self.is_tight, "outputs": self.outputs} | self.verification.to_dict()


class _Extremes(NamedTuple):
    """The proved and the attained extremes, each as 2 × outputs."""

    bounds: Floats
    attained: Floats
    is_tight: bool = False
    domain_count: int = 0

    @classmethod
    def create_unbounded(cls, output_count: int) -> _Extremes:
        return cls(np.repeat([[-np.inf], [np.inf]], output_count, axis=1), np.full((2, output_count), np.nan))

    def include_outputs(self, outputs: tuple[float, ...]) -> _Extremes:
        """Return the extremes with the `outputs` of one more point."""
        attained = np.array([np.fmin(self.attained[0], outputs), np.fmax(self.attained[1], outputs)])
        return self._replace(attained=attained)


def verify_bounds(
    network: Network,
    box: BoxSpec | None = None,
    *,
    box_from: Any = None,
    minimum: float | None = None,
    maximum: float | None = None,
    precision: float = DEFAULT_PRECISION,
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    stop: StopEvent | None = None,
    progress: Progress | None = None,
    **table_options: Any,
) -> OutputBounds:
    """Prove a lower and an upper bound on each output over a box.

    Args:
        minimum, maximum: Limits to verify for all outputs. After that verdict, the bounds are refined only briefly.
        precision: Refinement ends once each bound is this near a value that its output takes. It is absolute for a
            sigmoid or softmax, and otherwise relative to the output's range.

    The other arguments are those of `verify_implies`.
    """
    budget = Budget.start(time_limit, stop, progress)
    limits = {sign: limit for sign, limit in zip(_SIGNS, (minimum, maximum), strict=True) if limit is not None}
    if not all(map(math.isfinite, limits.values())) or not 0 < precision < math.inf:
        raise OperandError("`minimum=` and `maximum=` must be finite, and `precision=` must be positive")
    statement = Statement(network, budget=budget)
    boxes = statement.create_boxes(box, box_from, TableOptions(**table_options))
    verification, extremes = statement.create_result("unknown", budget), _Extremes.create_unbounded(network.outputs)
    with suppress(BudgetExhaustedError):
        literals = statement.lower_output(network)
        if limits:
            verification = _verify_limits(
                statement, literals, boxes, limits, budget.take_fraction(_VERDICT_TIME_SHARE), seed
            )
            duration = max(_MIN_REFINEMENT_SECONDS, budget.elapsed_seconds)
            budget = budget._replace(
                deadline=min(budget.deadline, budget.start_time + budget.elapsed_seconds + duration)
            )
        extremes = _bound_outputs(statement, literals, boxes, precision, budget, seed)
    if example := verification.counterexample or verification.nearest:
        extremes = extremes.include_outputs(example.output)
    bounds = (
        extremes.bounds.clip(limits.get(1, -math.inf), limits.get(-1, math.inf)) if verification else extremes.bounds
    )
    if not limits and np.isfinite(bounds).all():
        verification = verification._replace(result="proved")
    names = network.classes if len(network.heads) > 1 else list_output_names(network.head)
    lower, upper, lowest, highest = map(tuple, np.concatenate([bounds, extremes.attained]).tolist())
    verification = verification._replace(
        seconds=budget.elapsed_seconds, domains=verification.domains + extremes.domain_count
    )
    return OutputBounds(lower, upper, lowest, highest, extremes.is_tight, tuple(names or ()), verification)


def _verify_limits(
    statement: Statement, literals: list[int], boxes: Boxes, limits: dict[int, float], budget: Budget, seed: int
) -> Verification:
    """Verify sign · output ≥ sign · limit, for each output and each entry of `limits`."""
    atoms = [Atom(-sign * literal, Fraction(-sign * limit)) for sign, limit in limits.items() for literal in literals]
    clauses = [clause for atom in atoms for clause in expand_conjunction(statement.expressions, [atom])]
    if needs_exact_bounds(statement.expressions, clauses):
        exact_bounds = ExactBounds(statement.expressions, boxes.lower.min(axis=0), boxes.upper.max(axis=0))
        clauses = [clause for clause in clauses if not exact_bounds.refutes(clause)]

    def is_violation(_: int, point: Floats) -> bool:
        outputs = statement.predict(point).tolist()
        return any(sign * output < sign * limit for sign, limit in limits.items() for output in outputs)

    return statement.verify(statement.build_problem(boxes, clauses, is_violation), budget, seed)


@np.errstate(all="ignore")
def _bound_outputs(
    statement: Statement, literals: list[int], boxes: Boxes, precision: float, budget: Budget, seed: int
) -> _Extremes:
    """Search for the extremes of each output. A final sigmoid is monotone, so its argument is bounded instead."""
    logits = [statement.expressions.find_argument(literal, SIGMOID) for literal in literals]
    is_sigmoid = np.array([logit is not None for logit in logits])
    objectives = [literal if logit is None else logit for literal, logit in zip(literals, logits, strict=True)]
    clauses = [(Atom(-sign * objective),) for objective in objectives for sign in _SIGNS]
    cases = [Case(query, box, query) for query in range(len(clauses)) for box in range(len(boxes.lower))]
    problem = statement.build_problem(boxes, clauses, lambda query, point: False, cases, len(clauses))
    samples = statement.space.sample_points(boxes.select([0] * _RANGE_SAMPLE_COUNT), np.random.default_rng(seed))
    values = np.nan_to_num(problem.graph.evaluate(samples)[1][-1][:, problem.clause_outputs[:, 0]])
    gaps = precision * np.maximum(
        np.ptp(values, axis=0), _MIN_RELATIVE_RANGE * (np.abs(values).max(axis=0) + precision)
    )

    def get_threshold(query: int, margin: float) -> float:
        if not is_sigmoid[query // 2]:
            return float(margin - gaps[query])
        probability = float(_compute_sigmoid(margin)) - precision
        return math.log(probability / (1 - probability)) if probability > 0 else -math.inf

    findings = solve_problem(replace(problem, get_threshold=get_threshold), budget, seed)
    signs = np.array(_SIGNS)[:, None]
    bounds = findings.bounds.reshape(-1, 2).T * signs
    probabilities = np.clip(_compute_sigmoid(bounds) * (1 - signs * _SIGMOID_ERROR) - signs * 1e-300, 0, 1)
    examples = map(statement.find_example, findings.points)
    outputs = [each.output[query // 2] if each else np.nan for query, each in enumerate(examples)]
    attained: Floats = np.array([outputs[::2], outputs[1::2]])
    # The evaluator rounds, so it may return a value just beyond a bound that is nearly exact.
    bounds = signs * np.fmin(signs * np.where(is_sigmoid, probabilities, bounds), signs * attained)
    return _Extremes(bounds, attained, bool(findings.is_proved.all()), findings.domain_count)


def _compute_sigmoid(logits: Floats | float) -> Floats:
    probabilities = np.array(logits, np.float64)
    SIGMOID.apply(probabilities)
    return probabilities
