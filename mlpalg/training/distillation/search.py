"""The search for the smallest student that passes the gates."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from mlpalg.errors import OperandError, format_list
from mlpalg.model.network import Network
from mlpalg.training.distillation.student import DistillationDataset, StudentShape
from mlpalg.training.fidelity import (
    FidelityEvaluator,
    FidelityGates,
    FidelityReport,
)
from mlpalg.training.progress import ProgressCallback, scale_progress

_SIZE_RATIO = 1.5  # between consecutive candidates
_ERROR_MARGIN = 1.5  # a maximum over a sample underestimates the maximum
_DEFAULT_ERROR_MARGIN = 2.5  # larger, because the caller has not said how much error is acceptable
FEW_HELD_OUT_ROWS = 100  # of one decision
_BISECTION_STEP_SHARE = 0.5  # of the training steps


class Candidate(NamedTuple):
    student: Network
    report: FidelityReport


def list_shapes(
    dataset: DistillationDataset, teacher: Network, hidden: Sequence[int] | None, max_parameters: int | None
) -> tuple[list[StudentShape], list[StudentShape]]:
    """Return the shapes to search, and the fallbacks to try in order if none of those passes. Both ascend in size."""
    if hidden is not None:
        return [], [dataset.get_shape(hidden)]
    limit = teacher.parameters - 1
    sizes = [limit] if max_parameters is None else [min(limit, max_parameters), max_parameters]
    fallbacks = [shape for shape in dict.fromkeys(map(dataset.find_largest_shape, sizes)) if shape]
    if not fallbacks:
        raise OperandError(
            f"cannot compress {teacher.title}, which has {teacher.parameters:,} parameters: no network with its "
            f"inputs, outputs and a hidden layer fits in {sizes[-1]:,}. Give a larger `max_parameters=`."
        )
    shapes = fallbacks[:1]
    while max_parameters is None:
        if not (smaller := dataset.find_largest_shape(int(dataset.count_parameters(shapes[0]) / _SIZE_RATIO))):
            break
        shapes.insert(0, smaller)
    return shapes[:-1], fallbacks


def _passes_with_margin(report: FidelityReport, gates: FidelityGates) -> bool:
    """The smallest of many candidates to pass is likely to have passed by chance, so the search needs a margin.

    An agreement with few real rows is limited by synthetic ones that are harder, so it already includes one.
    """
    lower_bounds = tuple(
        score if score.held_out < FEW_HELD_OUT_ROWS else score._replace(agreement=score.lower_bound)
        for score in report.scores
    )
    pessimistic = report._replace(
        scores=lower_bounds,
        max_error=_ERROR_MARGIN * report.max_error,
        relative_error=_DEFAULT_ERROR_MARGIN * report.relative_error,
    )
    return gates.find_violation(pessimistic) is None


@dataclass
class ShapeSearch:
    """Trains students on one dataset, and measures them."""

    dataset: DistillationDataset
    evaluator: FidelityEvaluator
    gates: FidelityGates
    rng: np.random.Generator
    progress: ProgressCallback

    def run(self, shapes: Sequence[StudentShape], fallbacks: Sequence[StudentShape], is_retry: bool) -> Candidate:
        """Bisect `shapes` for the smallest that passes. Failing that, return the first passing fallback, or the last.

        A retry follows a search in which all failed. It tries `shapes` only if the first fallback passes with a margin.
        """
        trial_count = len(shapes).bit_length() + len(fallbacks)
        stages = (scale_progress(self.progress, index / trial_count, (index + 1) / trial_count) for index in count())
        best = self._train_candidate(fallbacks[0], 1, next(stages)) if is_retry else None
        low, high = 0, len(shapes) if best is None or _passes_with_margin(best.report, self.gates) else 0
        while low < high:
            middle = (low + high) // 2
            candidate = self._train_candidate(shapes[middle], _BISECTION_STEP_SHARE, next(stages))
            if _passes_with_margin(candidate.report, self.gates):
                best, high = candidate, middle
            else:
                low = middle + 1
        for shape in fallbacks[1:] if is_retry else fallbacks:
            if best is None or self.gates.find_violation(best.report):
                best = self._train_candidate(shape, 1, next(stages))
        assert best is not None
        return best

    def _train_candidate(self, shape: StudentShape, step_share: float, progress: ProgressCallback) -> Candidate:
        status = f"layers {format_list(shape.hidden)}"
        student = self.dataset.train_student(shape, step_share, self.rng, lambda share, _: progress(share, status))
        report = self.evaluator.measure(student)
        return Candidate(student, report._replace(hidden=shape.hidden, is_bounded=self.dataset.is_bounded))
