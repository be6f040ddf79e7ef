"""How far two networks' outputs and decisions differ."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mlpalg.data.options import TableOptions
from mlpalg.errors import MlpalgError, OperandError, format_count
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.metrics.agreement import AgreementState, DecisionAgreement, DifferenceState
from mlpalg.metrics.batches import BATCH_VALUE_COUNT, ArrayStream, RowStream, locate_overflow, open_rows
from mlpalg.metrics.head_matching import match_heads
from mlpalg.metrics.layer_comparison import LayerComparator, LayerDifference
from mlpalg.model.network import Network
from mlpalg.model.probes import sample_probe_inputs
from mlpalg.model.raw_columns import decode_row, sample_valid_inputs
from mlpalg.parallel import limit_blas_threads
from mlpalg.transforms.alignment import align_inputs

DEFAULT_PROBE_COUNT = 10_000


class RowDifference(NamedTuple):
    """A row on which the networks differ, and the output in which they differ most.

    Attributes:
        row: The line or row number in a table, from 1; the index of a probe or in an array, from 0.
        decisions: Those of the two networks: the first that differ, or else the first of all.
        x: The row's encoded inputs.
        input: Its raw columns, with categories by name. A missing number is its fill value.
    """

    row: int
    difference: float
    output: str
    values: tuple[float, float]
    decisions: tuple[str, str] | None
    x: tuple[float, ...]
    input: tuple[float | str, ...] = ()


class Comparison(NamedTuple):
    """The result of `compare`.

    Attributes:
        agreement: The share of rows on which all decisions are equal. None for regressions, which make none.
        max_difference: The largest absolute difference in any output. `mean_difference` is over all rows and outputs.
        by_decision: For each decision that the first network made: how often, and how often the second agreed.
        worst: The rows that differ most, largest first.
        layers: The differences of same-named layers, if they were requested.
        failures: A message for each limit that does not hold.
        notes: What the user should know to interpret the differences.
    """

    agreement: float | None
    max_difference: float
    mean_difference: float
    rows: int
    by_decision: dict[str, DecisionAgreement]
    worst: tuple[RowDifference, ...]
    layers: tuple[LayerDifference, ...] = ()
    failures: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def lowest_agreement(self) -> float | None:
        """The lowest of `agreement` and the agreement on each decision."""
        shares = [counts.share for counts in self.by_decision.values()]
        return None if self.agreement is None else min(self.agreement, *shares)

    @property
    def passed(self) -> bool:
        return not self.failures

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `compare --json` prints."""
        return self._asdict() | {
            "by_decision": {name: counts._asdict() for name, counts in self.by_decision.items()},
            "worst": [row._asdict() for row in self.worst],
            "layers": [layer._asdict() for layer in self.layers],
            "lowest_agreement": self.lowest_agreement,
            "passed": self.passed,
        }


def compare(
    a: Network,
    b: Network,
    x: Any = None,
    *,
    tolerance: float | None = None,
    min_agreement: float | None = None,
    layers: bool = False,
    count: int = DEFAULT_PROBE_COUNT,
    top: int = 5,
    seed: int = 0,
    **table_options: Any,
) -> Comparison:
    """Compare two networks on the rows of `x`, or else on `count` seeded probes.

    Features, heads and classes are matched by name. Binary classifiers are compared by their positive classes.

    Args:
        x: Raw rows as an array or data frame, or the path of a table. An array's columns are in the order of the
            first network that names them.
        tolerance: The largest difference of any output for which the result has `passed`.
        min_agreement: Likewise the lowest agreement: on all rows, and on each decision of `a`.
        layers: Also compare the weights and activations of same-named layers.
        top: The number of rows to keep in `worst`.
        table_options: `label`, `features`, `ignore`, `encoding` and `header`.

    >>> from mlpalg.graph.build import chain
    >>> net = Network(chain([([[1.0]], [0.0], "sigmoid")]))
    >>> compare(net, net).max_difference, compare(net, ~net, [[-1], [0], [2], [3]]).agreement
    (0.0, 0.25)
    """
    comparator = Comparator(a, b, tolerance, min_agreement, layers, top)
    if x is None:
        return comparator.compare_probes(count, seed)
    with open_rows(comparator.networks[:1], x, options=TableOptions(**table_options)) as stream:
        return comparator.compare_stream(stream)


class Comparator:
    """Compares two networks once. The arguments are those of `compare`.

    Attributes:
        networks: Both networks with a common schema, for which rows must be encoded.
    """

    def __init__(
        self, a: Network, b: Network, tolerance: float | None, min_agreement: float | None, layers: bool, top: int
    ) -> None:
        for name, value in ("tolerance", tolerance), ("top", top):
            if value is not None and not value >= 0:
                raise MlpalgError(f"`{name}=` must be at least 0, not {value}")
        if min_agreement is not None and not 0 <= min_agreement <= 1:
            raise MlpalgError(f"`min_agreement=` must be in [0, 1], not {min_agreement}")
        self.networks = align_inputs([a, b], "compare")
        self._tolerance, self._min_agreement, self._top = tolerance, min_agreement, top
        encoded = [network.without_encodings for network in self.networks]
        self._heads = match_heads(*encoded)
        self._class_conflicts = tuple(head.class_conflict for head in self._heads if head.class_conflict)
        self._output_names = [name for head in self._heads for name in head.output_names]
        self._decision_columns = [column for head in self._heads for column in head.decision_columns]
        if min_agreement is not None and not self._decision_columns:
            raise OperandError(
                f"`min_agreement=` needs decisions, which {a.title} and {b.title} do not both make. Use `tolerance=`. "
                'If their outputs are logits, say so first with `convert(head="sigmoid")`'
            )
        self._layers = LayerComparator(*encoded) if layers else None
        self._agreement, self._difference = AgreementState(self._decision_columns), DifferenceState()
        self._worst: list[RowDifference] = []
        self._row_count = 0

    @limit_blas_threads()
    def compare_probes(self, count: int, seed: int) -> Comparison:
        if count < 1:
            raise MlpalgError(f"there must be at least one probe, not {count}")
        step = max(1, BATCH_VALUE_COUNT // max(self.networks[0].inputs, len(self._output_names)))
        for batch_index, start in enumerate(range(0, count, step)):
            batch_seed = seed + (batch_index << 64)
            rows = sample_probe_inputs(self.networks, min(step, count - start), batch_seed)
            rows = sample_valid_inputs(self.networks[0].schema, rows, np.random.default_rng([batch_seed, 1]))
            self._update(rows, start + np.arange(len(rows)))
        return self._compute_comparison()

    @limit_blas_threads()
    def compare_stream(self, stream: RowStream) -> Comparison:
        """Compare on a stream that was opened for `networks[0]`."""
        a, b = self.networks
        offset = 1 if isinstance(stream, ArrayStream) else 0  # an array's rows are reported by index, from 0
        for batch in stream.read_batches():
            with locate_overflow(a, batch.xs[0], batch, stream), locate_overflow(b, batch.xs[0], batch, stream):
                self._update(batch.xs[0], batch.row_numbers - offset)
        return self._compute_comparison()

    def _update(self, rows: Floats, row_numbers: Integers) -> None:
        (a_outputs, a_decisions), (b_outputs, b_decisions) = self._evaluate(0, rows), self._evaluate(1, rows)
        differences = self._difference.update(a_outputs, b_outputs)
        self._agreement.update(a_decisions, b_decisions)
        self._row_count += len(rows)
        if self._layers:
            self._layers.update(rows)
        maxima = differences.max(axis=1)
        for index in np.argsort(-maxima, kind="stable")[: min(self._top, np.count_nonzero(maxima))]:
            column = differences[index].argmax()
            difference = RowDifference(
                row=int(row_numbers[index]),
                difference=float(maxima[index]),
                output=self._output_names[column],
                values=(float(a_outputs[index, column]), float(b_outputs[index, column])),
                decisions=self._name_decisions(a_decisions[index], b_decisions[index]),
                x=tuple(rows[index].tolist()),
            )
            self._worst.append(difference)
        self._worst = sorted(self._worst, key=lambda row: -row.difference)[: self._top]

    def _evaluate(self, side: int, rows: Floats) -> tuple[Floats, Integers]:
        outputs, decisions = zip(*(head.evaluate(side, rows) for head in self._heads), strict=True)
        return np.hstack(outputs), np.hstack(decisions)

    def _name_decisions(self, first: Integers, second: Integers) -> tuple[str, str] | None:
        if not self._decision_columns:
            return None
        column = int(np.argmax(first != second))
        return self._decision_columns[column][first[column]], self._decision_columns[column][second[column]]

    def _compute_comparison(self) -> Comparison:
        failures = tuple(self._list_failures())
        if self._class_conflicts and (self._tolerance, self._min_agreement) != (None, None):
            failures = failures or ("the positive outputs stand for opposite classes",)
        return Comparison(
            self._agreement.agreement,
            self._difference.max_difference,
            self._difference.mean_difference,
            self._row_count,
            self._agreement.by_decision,
            tuple(row._replace(input=decode_row(self.networks[0].schema, np.array(row.x))) for row in self._worst),
            self._layers.compute_differences() if self._layers else (),
            failures,
            self._class_conflicts,
        )

    def _list_failures(self) -> Iterator[str]:
        if self._tolerance is not None and (difference := self._difference.max_difference) > self._tolerance:
            yield f"the outputs differ by up to {difference:.9g}, more than {self._tolerance:.9g}"
        if (minimum := self._min_agreement) is None or (agreement := self._agreement.agreement) is None:
            return
        if agreement < minimum:
            yield f"the agreement is {agreement:.9g}, below {minimum:.9g}"
        name, counts = min(self._agreement.by_decision.items(), key=lambda item: item[1].share)
        if counts.share < minimum:
            rows = f"{counts.agreed:,} of {format_count(counts.rows, 'row')}"
            yield f"the agreement on the decision {name!r} is {counts.share:.9g} ({rows}), below {minimum:.9g}"
