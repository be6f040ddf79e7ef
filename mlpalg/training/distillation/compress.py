"""Compressing any network into a small one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlpalg.errors import MlpalgError, OperandError, format_count, format_list
from mlpalg.graph.arrays import Floats
from mlpalg.model.network import Network
from mlpalg.parallel import limit_blas_threads
from mlpalg.training.distillation.evaluation_rows import (
    count_sketched_rows,
    has_one_sided_sketches,
    sample_evaluation_rows,
)
from mlpalg.training.distillation.queries import QuerySampler
from mlpalg.training.distillation.search import FEW_HELD_OUT_ROWS, ShapeSearch, list_shapes
from mlpalg.training.distillation.student import DistillationDataset
from mlpalg.training.features.aggregates import compute_sketches
from mlpalg.training.features.scaling import MAX_LOW_DIMENSION
from mlpalg.training.fidelity import (
    FidelityError,
    FidelityEvaluator,
    FidelityGates,
    FidelityReport,
    encode_rows,
    is_classifier,
    split_held_out,
)
from mlpalg.training.progress import ProgressCallback, ignore_progress, scale_progress
from mlpalg.transforms import formula

_FULL_EFFORT_ROW_COUNT = 30_000
_FIRST_EFFORT_RANGE = 0.08, 0.4
_EFFORT_RATIO = 3.5  # between consecutive attempts
_QUERY_PROGRESS = 0.25
_RETRY_PROGRESS = 0.3  # the share of the remaining progress that an attempt leaves to later ones


@limit_blas_threads()
def compress(
    network: Network,
    x: Any = None,
    *,
    hidden: Sequence[int] | None = None,
    max_parameters: int | None = None,
    min_agreement: float | None = None,
    max_error: float | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    report: Callable[[FidelityReport], object] | None = None,
) -> Network:
    """Return a small network with a classifier's decisions or any other network's values, or raise FidelityError.

    With no size given, it is the smallest found that passes the gates. A bounded network stays bounded.

    Args:
        x: Unlabelled rows like those that the network will see. Without them, its sketches are sampled.
        hidden: The widths of the student's hidden layers.
        max_parameters: Instead of `hidden`, the student's maximum size.
        min_agreement: The minimum agreement on each decision. For a classifier, the default is 0.95.
        max_error: The maximum difference of any output. For other networks, the default is 5% of each output's range.
    """
    if hidden is not None and max_parameters is not None:
        raise MlpalgError("give `hidden=` or `max_parameters=`, not both")
    if hidden is not None and min(hidden, default=1) < 1:
        raise MlpalgError(f"a layer must have at least one unit, but `hidden=` is {list(hidden)}")
    gates = FidelityGates(min_agreement, max_error).with_defaults(network)
    rng, teacher = np.random.default_rng(seed), network.without_encodings
    fitted, held_out = _split_rows(network, x, rng)
    sampler = _build_sampler(teacher, fitted, rng)
    efforts, evaluator = _list_efforts(max(len(fitted), int(count_sketched_rows(teacher).min()))), None
    for index, effort in enumerate(efforts):
        stage = scale_progress(progress, 1 - _RETRY_PROGRESS**index, 1 - _RETRY_PROGRESS ** (index + 1))
        dataset = DistillationDataset(teacher, sampler, effort, scale_progress(stage, 0, _QUERY_PROGRESS))
        evaluator = evaluator or _build_evaluator(teacher, gates, (fitted, held_out), sampler, dataset.is_bounded, rng)
        search = ShapeSearch(dataset, evaluator, gates, rng, scale_progress(stage, _QUERY_PROGRESS, 1))
        best = search.run(*list_shapes(dataset, network, hidden, max_parameters), is_retry=index > 0)
        if not gates.find_violation(best.report):
            break
    gates.check(best.report, _format_advice(best.report))
    if report:
        report(best.report)
    return replace(best.student, schema=network.schema, expression=formula.format_call("compress", [network]))


def _format_advice(report: FidelityReport) -> str:
    size_advice = "a larger `max_parameters=` or `hidden=`"
    if not report.held_out:
        return f"That is a conservative estimate from synthetic rows. Give real rows with `x=`, or {size_advice}."
    if report.worst and report.worst.held_out < FEW_HELD_OUT_ROWS:
        held_out = format_count(report.worst.held_out, "held-out row")
        return f"The lowest agreement was measured with only {held_out}. Give more rows with `x=`, or {size_advice}."
    return f"Give {size_advice}."


def _list_efforts(row_count: int) -> list[float]:
    """Return the effort of each attempt. An attempt runs only if those before it fail a gate; the last has effort 1.

    The sampling error of a model of `row_count` rows is proportional to 1 / √row_count. The first attempt refines the
    student only until further gains would be below that error.
    """
    efforts = [float(np.clip(math.sqrt(row_count / _FULL_EFFORT_ROW_COUNT), *_FIRST_EFFORT_RANGE))]
    while efforts[-1] * _EFFORT_RATIO < 1 / 2:
        efforts.append(efforts[-1] * _EFFORT_RATIO)
    return [*efforts, 1]


def _build_evaluator(
    teacher: Network,
    gates: FidelityGates,
    rows: tuple[Floats, Floats],
    sampler: QuerySampler,
    is_bounded: bool,
    rng: np.random.Generator,
) -> FidelityEvaluator:
    """Refuse if the agreement would be vacuous, or if only real rows can show where a decision occurs."""
    fitted, held_out = rows
    has_data = len(fitted) > 0
    # In few dimensions, samples cover a set's whole boundary. In more, the non-members may all lie where none falls.
    is_set = not has_data and has_one_sided_sketches(teacher, is_bounded)
    if is_set and teacher.inputs > MAX_LOW_DIMENSION:
        raise FidelityError(
            f"the agreement cannot be estimated, because the sketches of {teacher.title} describe only the members of "
            "a set. Give unlabelled rows of members and non-members with `x=`."
        )
    row_count = len(fitted) or int(count_sketched_rows(teacher).min())
    synthetic = sample_evaluation_rows(teacher, sampler, held_out, is_set, row_count, rng)
    evaluator = FidelityEvaluator(teacher, gates, held_out, synthetic, fitted, math.inf if is_set else row_count)
    if gates.min_agreement and (evaluator.decision_count < 2 or (evaluator.unmeasured and not has_data)):
        raise FidelityError(
            f"the agreement cannot be measured, because {teacher.title} almost never decides "
            f"{format_list(evaluator.unmeasured)} on the queries. Give rows of each decision with `x=`."
        )
    return evaluator


def _split_rows(network: Network, x: Any, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the real rows to fit and to hold out. Both are empty without `x`, which requires sketches."""
    if x is not None:
        return split_held_out(encode_rows(network, x), rng)
    if indices := np.flatnonzero(count_sketched_rows(network) == 0).tolist():
        names = [network.schema.input_names[index] if network.schema.input_names else index for index in indices]
        missing = f"no sketch of the inputs {format_list(names)}" if network.sketches else "no sketch"
        raise OperandError(
            f"cannot compress {network.title}: it has {missing}, so the distribution of its inputs is unknown. Give "
            "unlabelled rows with `x=`, or add a sketch with `sketch()` or `train(sketch=True)`"
        )
    no_rows = np.empty((0, network.inputs), network.dtype)
    return no_rows, no_rows


def _build_sampler(teacher: Network, rows: Floats, rng: np.random.Generator) -> QuerySampler:
    sketches = teacher.sketches if count_sketched_rows(teacher).all() else ()
    # A sketch for each decision gives rare decisions an equal share of the queries. Sketches are float32.
    if len(rows) and is_classifier(teacher) and teacher.dtype == np.float32:
        sketches = compute_sketches(rows, teacher.decide(rows)) + sketches
    return QuerySampler(rows, sketches, rng)
