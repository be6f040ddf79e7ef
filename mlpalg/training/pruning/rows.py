"""The rows that `prune` and `fuse` fit, and the other rows on which they measure the result."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlpalg.errors import DataError, MlpalgError, format_count
from mlpalg.graph.arrays import Floats
from mlpalg.model.network import Network
from mlpalg.training.distillation.evaluation_rows import count_sketched_rows
from mlpalg.training.distillation.queries import QuerySampler
from mlpalg.training.features.rows import sample_indices
from mlpalg.training.fidelity import (
    FidelityError,
    FidelityEvaluator,
    FidelityGates,
    FidelityReport,
    encode_rows,
    is_classifier,
    split_held_out,
)
from mlpalg.training.pruning.input_scale import are_inputs_unscaled, records_input_scale
from mlpalg.training.pruning.synthetic_inputs import sample_inputs

_MIN_DATA_ROW_COUNT = 10  # with fewer, the means that the weights depend on would nearly be rows
_TRAINING_COST = 3e9  # rows × the teacher's parameters
_TRAINING_VALUE_COUNT = 6e6  # rows × inputs
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 4000, 32_000
_EVALUATION_ROW_COUNT = 2000
_REAL_SHARE = 0.4  # at least. Few rows are repeated, and the rest are perturbations of them.
_MIN_DECISION_SHARE = 0.02
_REAL_ROWS_ADVICE = "Give unlabelled rows with `x=`, or add a sketch to a classifier with `sketch()`."


class FittingRows:
    """Encoded rows for approximating `teacher`: from `x` if given, else from its sketches, else from its weights.

    Args:
        assume_scaled: Whether the caller knows that the inputs are standardized or in [0, 1].
        effort: A factor on the row count, and on distillation's budget.

    Attributes:
        training: The rows to fit, in random order.
    """

    def __init__(
        self,
        teacher: Network,
        x: Any,
        gates: FidelityGates,
        assume_scaled: bool,
        rng: np.random.Generator,
        effort: int = 1,
    ) -> None:
        if assume_scaled and x is not None:
            raise MlpalgError("`assume_scaled=` has no effect with `x=`")
        self._teacher, self._gates, self._assume_scaled, self._rng = teacher, gates, assume_scaled, rng
        self.effort = effort
        count = min(_TRAINING_COST / max(teacher.parameters, 1), _TRAINING_VALUE_COUNT / teacher.inputs)
        count = int(np.clip(count, _MIN_ROW_COUNT, _MAX_ROW_COUNT))
        fitted, held_out = (rows[sample_indices(len(rows), count, rng)] for rows in _split_data(teacher, x, rng))
        sketched_row_count = int(count_sketched_rows(teacher).min()) if x is None else 0
        sketches = teacher.sketches if sketched_row_count else ()
        self._sampler = QuerySampler(fitted, sketches, rng) if x is not None or sketches else None
        synthetic = [self._sample_synthetic(_EVALUATION_ROW_COUNT)] if x is None else []
        # Evaluating the fitted rows takes a pass of the teacher, and serves only the maximum error.
        extreme_rows = None if is_classifier(teacher) and gates.max_error is None else fitted
        real_row_count, self._held_out = sketched_row_count or math.inf, held_out
        self._evaluator = FidelityEvaluator(teacher, gates, held_out, synthetic, extreme_rows, real_row_count)
        real_count = 0 if x is None else max(len(fitted), int(_REAL_SHARE * count))
        parts = [np.resize(fitted, (real_count, teacher.inputs))]
        if synthetic_count := effort * count - real_count:
            parts.append(self._sample_synthetic(synthetic_count))
        self.training = rng.permutation(np.concatenate(parts))

    def check_input_scale(self, networks: Sequence[Network]) -> None:
        """Raise FidelityError if the rows are of unit scale, and `networks` were probably trained on larger ones."""
        if not (self._sampler or self._assume_scaled) and are_inputs_unscaled(networks):
            raise FidelityError(
                "the weights suggest training on unscaled inputs, which synthetic rows cannot imitate. Give unlabelled "
                "rows with `x=`, or `assume_scaled=True` if the inputs are standardized or in [0, 1]."
            )

    def measure(self, approximation: Network) -> FidelityReport:
        """Measure on the held-out rows. A decision that is too rare among them is padded with synthetic rows."""
        report = self._evaluator.measure(approximation)
        if not (report.unmeasured and report.held_out):
            return report
        synthetic = self._sample_synthetic(_EVALUATION_ROW_COUNT)
        padded = FidelityEvaluator(self._teacher, self._gates, self._held_out, [synthetic]).measure(approximation)
        measured_subjects = {score.subject for score in report.scores}
        rare_scores = [score for score in padded.scores if score.subject not in measured_subjects]
        return report._replace(scores=(*report.scores, *rare_scores), unmeasured=padded.unmeasured)

    def check_gates(self, report: FidelityReport, advice: str) -> None:
        """Raise FidelityError if the report fails a gate, ending in `advice`, or passes one on unreliable rows."""
        caveat = "" if report.held_out else "That is an estimate from synthetic rows; `x=` gives real ones. "
        self._gates.check(report, caveat + advice)
        if self._sampler or self._gates == FidelityGates():
            return
        if not (self._assume_scaled or records_input_scale(self._teacher)):
            cause = "the weights do not record the scale of the inputs"
        elif report.unmeasured:
            cause = f"too few of them have the decision {report.unmeasured[0]!r}"
        else:
            return
        raise FidelityError(f"synthetic rows cannot establish a gate, because {cause}. {_REAL_ROWS_ADVICE}", report)

    def _sample_synthetic(self, count: int) -> Floats:
        if not self._sampler:
            return sample_inputs(self._teacher, count, self._rng)
        rows = self._sampler.sample_perturbed(count)
        if count > 1 and self._is_one_sided(self._sampler.reference_rows[:_EVALUATION_ROW_COUNT]):
            rows[: count // 2] = self._sampler.sample_surrounding(count // 2)
        return rows

    def _is_one_sided(self, rows: Floats) -> bool:
        """Return whether the rows show too little of a binary classifier's boundary, as the members of a set do."""
        if not (self._teacher.is_yes_no and self._teacher.probabilities):
            return False
        positive_share = self._teacher.without_encodings.decide(rows).mean()
        return self._teacher.epsilon is not None or bool(min(positive_share, 1 - positive_share) < _MIN_DECISION_SHARE)


def _split_data(teacher: Network, x: Any, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the real rows to fit and to hold out."""
    if x is None:
        no_rows = np.empty((0, teacher.inputs), teacher.dtype)
        return no_rows, no_rows
    fitted, held_out = split_held_out(encode_rows(teacher, x), rng)
    if (count := len(fitted) + len(held_out)) < _MIN_DATA_ROW_COUNT:
        raise DataError(
            f"`x=` has {format_count(count, 'distinct row')}, but at least {_MIN_DATA_ROW_COUNT} are needed"
        )
    return fitted, held_out
