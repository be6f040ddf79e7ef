"""How closely an approximation reproduces a network, and the gates on that. `compress`, `prune` and `fuse` share it.

Agreement is measured for each decision separately: if the original rejects nearly every row, a network that rejects
all rows agrees almost everywhere.
"""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mlpalg.data.table import Table, load_table
from mlpalg.errors import CheckError, MlpalgError
from mlpalg.graph.arrays import Floats, Integers, Mask
from mlpalg.metrics.agreement import DifferenceState, list_decision_columns, makes_decisions
from mlpalg.model.network import Network
from mlpalg.training.features.rows import find_unique_rows, sample_indices
from mlpalg.training.features.validation import validate_features

DEFAULT_MIN_AGREEMENT = 0.95
DEFAULT_MAX_RELATIVE_ERROR = 0.05

_HELD_OUT_SHARE = 0.2
_MAX_HELD_OUT_ROWS = 20_000
_MIN_DECISION_ROWS = 10  # for a decision to be measured
_MIN_OVERALL_ROWS = 50
_PADDED_DECISION_ROWS = 1000
_PADDED_VALUE_ROWS = 200


class AgreementScore(NamedTuple):
    """The share of rows on which the approximation decides as the original does.

    Attributes:
        queries: The number of rows.
        held_out: The number of real rows among them. `agreement` is at most that of these rows alone.
    """

    subject: str
    agreement: float
    queries: int
    held_out: int = 0

    @property
    def lower_bound(self) -> float:
        """The agreement minus two standard errors."""
        return self.agreement - 2 * math.sqrt(self.agreement * (1 - self.agreement) / self.queries)


class FidelityReport(NamedTuple):
    """The differences between an approximation and its original.

    Attributes:
        held_out: The number of real rows that were not fitted. With 0, all figures are from synthetic rows.
        scores: The agreement for each decision, and on all held-out rows. Empty if only values are compared.
        unmeasured: The decisions that the original makes too rarely to measure.
        max_error: The largest difference of any output.
        relative_error: The largest difference as a share of that output's range, which is 1 for a probability.
        keeps_values: Whether the outputs' values matter, because the original is not known to be one classifier.
        hidden: The approximation's hidden widths, which the operation fills in.
        is_bounded: Whether the operation added a guard that keeps one decision far from the data.
    """

    parameters: int
    original_parameters: int
    held_out: int
    scores: tuple[AgreementScore, ...]
    unmeasured: tuple[str, ...]
    max_error: float
    rms_error: float
    relative_error: float
    keeps_values: bool
    hidden: tuple[int, ...] = ()
    is_bounded: bool = False

    @property
    def worst(self) -> AgreementScore | None:
        return min(self.scores, key=lambda score: score.agreement, default=None)

    @property
    def agreement(self) -> float | None:
        """The lowest of the scores."""
        return self.worst and self.worst.agreement


class FidelityError(CheckError):
    """An approximation failed a gate, or could not be measured."""

    def __init__(self, message: str, report: FidelityReport | None = None) -> None:
        super().__init__(message)
        self.report = report


@dataclass(frozen=True)
class FidelityGates:
    """The limits on an approximation. None disables one."""

    min_agreement: float | None = None
    max_error: float | None = None
    max_relative_error: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= (self.min_agreement or 0) <= 1:
            raise MlpalgError(f"`min_agreement=` must be from 0 to 1, not {self.min_agreement}")
        if not (self.max_error or 0) >= 0:
            raise MlpalgError(f"`max_error=` must not be negative, but is {self.max_error}")

    def with_defaults(self, original: Network) -> FidelityGates:
        """Add a gate on the agreement of a classifier, or on the values of any other network, if it has none."""
        if is_classifier(original):
            return self if self.min_agreement is not None else replace(self, min_agreement=DEFAULT_MIN_AGREEMENT)
        return self if self.max_error is not None else replace(self, max_relative_error=DEFAULT_MAX_RELATIVE_ERROR)

    def find_violation(self, report: FidelityReport) -> str | None:
        """Describe the first gate that the report fails."""
        if self.min_agreement:
            if (worst := report.worst) is None:
                return "there are too few rows to measure the agreement"
            if worst.agreement < self.min_agreement:
                shown = math.floor(worst.agreement * 1000) / 1000
                return f"the agreement on {worst.subject} is {shown:.1%}, below {100 * self.min_agreement:g}%"
        if self.max_error is not None and not report.max_error <= self.max_error:
            return f"the maximum error is {report.max_error:.4g}, above {self.max_error:g}"
        if self.max_relative_error is not None and not report.relative_error <= self.max_relative_error:
            return (
                f"the maximum error is {report.max_error:.4g}, and reaches {report.relative_error:.1%} of an output's "
                f"range, above the {self.max_relative_error:.0%} that applies without `max_error=`"
            )
        return None

    def check(self, report: FidelityReport, advice: str) -> None:
        """Raise FidelityError, ending in `advice`, if the report fails a gate."""
        if violation := self.find_violation(report):
            raise FidelityError(f"with {report.parameters:,} parameters {violation}. {advice}", report)


def is_classifier(network: Network) -> bool:
    """Return whether the network is known to choose one class, so that an approximation need only keep that choice."""
    return len(network.heads) == 1 and network.head.is_classifier


def encode_rows(network: Network, x: Any) -> Floats:
    """Return raw rows, a table's path, or a `Table` loaded for the network, as finite graph inputs in its dtype."""
    if isinstance(x, str | os.PathLike):
        x = load_table(x, network, labels="none")
    encoded = x.x if isinstance(x, Table) else network.encode(x)
    return validate_features(encoded, network.schema.input_names, network.dtype)[0]


def split_held_out(rows: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the rows to fit and the rows to hold out. Duplicates are dropped, so that no row is in both."""
    rows = find_unique_rows(rows)
    indices = sample_indices(len(rows), min(int(_HELD_OUT_SHARE * len(rows)), _MAX_HELD_OUT_ROWS), rng)
    return np.delete(rows, indices, axis=0), rows[indices]


class FidelityEvaluator:
    """Measures approximations of one network. All rows are encoded graph inputs.

    Args:
        gates: With `min_agreement`, decisions are compared even if the original is not known to be a classifier.
        held_out: Real rows that no approximation is fitted to. There may be none.
        synthetic: Samples of synthetic rows, each an assumption about the data. Each pads the held-out rows of a
            decision that has few. An agreement is the worst over the padded samples and the held-out rows alone.
        fitted: Real rows that were fitted. They count for the maximum error, which an extreme row may determine.
        sketched_row_count: The number of real rows that the synthetic ones are modelled on, if none is held out. Each
            agreement is then lowered by the standard error that so many rows would have.

    Attributes:
        unmeasured: The decisions that the original makes too rarely to measure.
        decision_count: The number of the other decisions.
    """

    def __init__(
        self,
        original: Network,
        gates: FidelityGates,
        held_out: Floats,
        synthetic: Sequence[Floats] = (),
        fitted: Floats | None = None,
        sketched_row_count: float = math.inf,
    ) -> None:
        self._original, self._held_out_count = original.without_encodings, len(held_out)
        samples = [held_out, *synthetic]
        self._rows, self._sample_ends = np.concatenate(samples), np.cumsum([len(sample) for sample in samples])
        self._real_rows_per_query = math.inf if len(held_out) else sketched_row_count / max(1, len(samples[-1]))
        self._outputs = self._original(self._rows)
        self._fitted = held_out[:0] if fitted is None else fitted
        self._fitted_outputs = self._original(self._fitted)
        self._head_indices = _find_decision_heads(original, gates)
        self._decisions = self._decide(self._original, self._outputs)
        subjects = {
            name: (column, self._select_rows(self._decisions[:, column] == decision))
            for column, names in enumerate(self._list_decision_columns())
            for decision, name in enumerate(names)
        }
        self._subjects = {name: (column, samples) for name, (column, samples) in subjects.items() if samples}
        self.unmeasured = tuple(name for name in subjects if name not in self._subjects)
        self.decision_count = len(self._subjects)

    def measure(self, approximation: Network) -> FidelityReport:
        network = approximation.without_encodings
        outputs = network(self._rows)
        return FidelityReport(
            approximation.parameters,
            self._original.parameters,
            self._held_out_count,
            tuple(self._measure_agreement(self._decide(network, outputs) == self._decisions)),
            self.unmeasured,
            *self._measure_errors(network, outputs),
            keeps_values=not is_classifier(self._original),
        )

    def _measure_agreement(self, is_equal: Mask) -> Iterator[AgreementScore]:
        for name, (column, samples) in self._subjects.items():
            real_indices = samples[0][samples[0] < self._held_out_count]
            # Synthetic rows may be easier than real ones, so they can only lower the agreement.
            compared = [indices for indices in (real_indices, *samples) if len(indices)]
            worst = min(compared, key=lambda indices: (is_equal[indices, column].mean(), -len(indices)))
            agreement = float(is_equal[worst, column].mean())
            sketched_count = max(1, self._real_rows_per_query * min(map(len, samples)))
            standard_error = math.sqrt(agreement * (1 - agreement) / sketched_count)
            estimate = max(0, agreement - standard_error)
            yield AgreementScore(f"decision {name!r}", estimate, len(worst), len(real_indices))
        if self._head_indices and (count := self._held_out_count) >= _MIN_OVERALL_ROWS:
            yield AgreementScore("held-out rows", float(is_equal[:count].all(axis=1).mean()), count, count)

    def _measure_errors(self, network: Network, outputs: Floats) -> tuple[float, float, float]:
        """Return the maximum, root-mean-square and relative errors."""
        count = max(self._held_out_count, _PADDED_VALUE_ROWS) if self._held_out_count else len(outputs)
        expected, differences, rms_count = self._outputs[:count], DifferenceState(), self._held_out_count or count
        differences.update(outputs[:rms_count], expected[:rms_count])
        expected = np.vstack([expected, self._fitted_outputs], dtype=float)
        errors = np.vstack([outputs[:count], network(self._fitted)]) - expected
        ranges = np.ptp(expected, axis=0)
        ranges[ranges == 0] = 1
        for head, columns in zip(self._original.head_networks, self._original.output_spec.slices, strict=True):
            if head.probabilities is head.output:
                ranges[columns] = 1
        max_errors = abs(errors).max(axis=0)
        return float(max_errors.max()), differences.rms_difference, float((max_errors / ranges).max())

    def _decide(self, network: Network, outputs: Floats) -> Integers:
        """Return rows × decisions: a column for each compared head, or for each output of a multilabel head."""
        heads, slices = network.head_networks, network.output_spec.slices
        head_outputs: list[Floats] = [outputs[:, units] for units in slices]
        columns = [heads[index].decide(self._rows, head_outputs[index]) for index in self._head_indices]
        return np.column_stack([np.empty((len(outputs), 0), int), *columns])

    def _list_decision_columns(self) -> Iterator[list[str]]:
        heads = self._original.heads
        for index in self._head_indices:
            yield from list_decision_columns(heads[index], f"{heads[index].name}." if len(heads) > 1 else "")

    def _select_rows(self, is_member: Mask) -> list[Integers]:
        """Return the held-out members, padded with those of each synthetic sample, wherever that gives enough."""
        indices = np.flatnonzero(is_member)
        real, *synthetic = np.split(indices, indices.searchsorted(self._sample_ends[:-1]))
        max_padding = max(0, _PADDED_DECISION_ROWS - len(real)) if self._held_out_count else None
        samples = [np.concatenate([real, sample[:max_padding]]) for sample in synthetic] or [real]
        return [sample for sample in samples if len(sample) >= _MIN_DECISION_ROWS]


def _find_decision_heads(network: Network, gates: FidelityGates) -> list[int]:
    """Return the indices of the heads whose decisions are compared."""
    if gates.min_agreement is None:
        return [index for index, head in enumerate(network.heads) if head.is_classifier]
    indices = [index for index, head in enumerate(network.head_networks) if makes_decisions(head)]
    if gates.min_agreement and not indices:
        raise MlpalgError(f"{network.title} makes no decisions, so `min_agreement=` does not apply. Give `max_error=`")
    return indices
