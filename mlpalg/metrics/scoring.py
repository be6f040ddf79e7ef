"""Scoring networks on batches of labelled rows."""

import copy
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from mlpalg.data.labels import LabelColumns
from mlpalg.data.options import TableOptions
from mlpalg.errors import DataError, MlpalgError, OperandError, format_list, prefix_errors
from mlpalg.graph.arrays import Floats
from mlpalg.metrics.baseline import RowChangeTracker
from mlpalg.metrics.batches import RowStream, locate_overflow, open_rows
from mlpalg.metrics.figures import FIGURES
from mlpalg.metrics.input_scale import InputScaleMonitor
from mlpalg.metrics.results import HeadFigures
from mlpalg.metrics.score import Score
from mlpalg.metrics.scorers import SCORER_BY_TASK, AnyScorer, HeadBatch, ScoringOptions
from mlpalg.metrics.targets import LabelledHead, assign_labels
from mlpalg.metrics.thresholds import MetricThresholds
from mlpalg.model.network import Network
from mlpalg.model.output_spec import CLASS_TASKS
from mlpalg.parallel import limit_blas_threads


class ScoreState:
    """The statistics of one network on the rows seen so far. It can be pickled, and merged with those of other rows.

    The arguments are those of `accuracy`. `roc_auc` and `log_loss` are computed only if they are among `figures`.

    >>> from mlpalg.graph.build import chain
    >>> network = Network(chain([([[1.0]], [0.0], "sigmoid")]))
    >>> first, second = ScoreState(network).update([[-2], [-1]], [0, 1]), ScoreState(network).update([[1], [3]], [1, 1])
    >>> first.merge(second).compute_score()
    0.75
    """

    def __init__(
        self,
        network: Network,
        *,
        positive: object = None,
        top_k: int | None = None,
        figures: Collection[str] = tuple(FIGURES),
    ) -> None:
        if top_k is not None and top_k < 1:
            raise MlpalgError(f"`top_k=` must be at least 1, not {top_k}")
        self.network = network
        self._options = ScoringOptions(list_positive_labels(positive), top_k, frozenset(figures))
        self._scorers: list[AnyScorer] = []

    @property
    def heads(self) -> list[LabelledHead]:
        """The heads that are scored. The first batch determines them."""
        return [scorer.head for scorer in self._scorers]

    def update(self, x: Any, y: Any = None, **table_options: Any) -> Self:
        """Add rows, in any form that `accuracy` takes, and return this state. A data frame may be empty."""
        if getattr(x, "shape", (1,))[0] == 0:
            return self
        with open_rows([self.network], x, y, TableOptions(**table_options), "required") as stream:
            for batch in stream.read_batches():
                assert batch.labels is not None
                with locate_overflow(self.network, batch.xs[0], batch, stream):
                    self.update_encoded(batch.xs[0], batch.labels)
        return self

    def update_encoded(self, rows: Floats, labels: LabelColumns) -> list[HeadBatch]:
        """Add rows of graph inputs, and return the expected values and decisions of each head."""
        self._scorers = self._scorers or self._create_scorers(labels)
        return [scorer.update(rows, labels) for scorer in self._scorers]

    def merge(self, other: ScoreState) -> ScoreState:
        """Return the state of the rows of both states. Neither is modified."""
        if (self.network, self._options) != (other.network, other._options):
            raise OperandError("cannot merge the states of different networks or options")
        if not self._scorers:
            self, other = other, self
        layouts = [[(head.name, head.network.task) for head in state.heads] for state in (self, other)]
        if other._scorers and layouts[0] != layouts[1]:
            raise DataError("the labels of the two states imply different tasks. Set one with `convert(task=TASK)`")
        merged = copy.copy(self)
        shared_networks = {id(head.network): head.network for head in self.heads}
        merged._scorers = copy.deepcopy(self._scorers, shared_networks)
        for scorer, other_scorer in zip(merged._scorers, other._scorers, strict=False):
            scorer.merge(other_scorer)  # type: ignore[arg-type]  # equal tasks have equal scorer types
        return merged

    def compute_score(self) -> Score:
        if not self._scorers:
            raise DataError("there are no rows")
        figures = tuple(scorer.compute_figures() for scorer in self._scorers)
        return Score(figures, self.network.title, notes=tuple(self._list_notes()))

    def _list_notes(self) -> Iterator[str]:
        for head in self.heads:  # classes for the raw scores of an unknown task are the ordinary case
            if head.is_task_inferred and (head.network.task != "multiclass" or head.network.probabilities):
                yield f"the labels determined the task of {head.name or self.network.title}: {head.network.task}"
        for scorer in self._scorers:
            yield from scorer.encoder.list_notes()
        if len(self.heads) < len(self.network.heads):
            scored = {head.name for head in self.heads}
            names = format_list([head.name for head in self.network.heads if head.name not in scored])
            yield f"these heads of {self.network.title} have no label column, and are not scored: {names}"

    def _create_scorers(self, labels: LabelColumns) -> list[AnyScorer]:
        options = self._options
        heads = assign_labels(self.network, labels, is_classifier=bool(options.positive))
        classifiers = [head for head in heads if head.network.task in CLASS_TASKS]
        for name, value in ("positive", options.positive), ("top_k", options.top_k):
            if value and not classifiers:
                raise OperandError(
                    f"`{name}=` is for classes, but the task of {self.network.title} is {heads[0].network.task}"
                )
        has_binary_head = any(head.network.outputs <= 2 for head in classifiers)
        scorers = []
        for head in heads:  # without a binary head, a multiclass one gets `positive`, and refuses it
            own_options = options._replace(positive=()) if has_binary_head and head.network.outputs > 2 else options
            scorers.append(SCORER_BY_TASK[head.network.task](head, own_options, head.select_columns(labels).names))
        return scorers


def list_positive_labels(positive: object) -> tuple[str, ...]:
    """Return None, one label or a collection of labels as strings."""
    if positive is None:
        return ()
    is_collection = isinstance(positive, Collection) and not isinstance(positive, str)
    return tuple(map(str, positive if is_collection else [positive]))  # type: ignore[call-overload]


@limit_blas_threads()
def score_stream(
    stream: RowStream, states: Sequence[ScoreState], thresholds: MetricThresholds, has_baseline: bool = False
) -> list[Score]:
    """Score the networks that `stream` was opened for, in one pass. With `has_baseline`, the last is the baseline."""
    network_count = len(states) - has_baseline
    monitors = [InputScaleMonitor() for _ in range(network_count)]
    trackers = [RowChangeTracker() for _ in range(network_count)]
    for batch in stream.read_batches():
        assert batch.labels is not None
        results = []
        for state, rows in zip(states, batch.xs, strict=True):
            with locate_overflow(state.network, rows, batch, stream):
                results.append(state.update_encoded(rows, batch.labels))
        line_numbers = batch.row_numbers if stream.layout.has_lines else None
        for monitor, tracker, rows, head_batches in zip(monitors, trackers, batch.xs, results, strict=False):
            monitor.update(rows, head_batches)
            if has_baseline:
                tracker.update(head_batches, results[-1], line_numbers)
    with prefix_errors(stream.title):
        scores = [replace(state.compute_score(), data=stream.title) for state in states]
    for score, state, monitor, tracker in zip(scores, states, monitors, trackers, strict=False):
        score.notes += tuple(f"{stream.title}: {note}" for note in monitor.list_notes(state.heads, score.heads))
        baseline_heads: tuple[HeadFigures, ...] = ()
        if has_baseline:
            baseline_heads = tuple(scores[-1].heads[index] for index in _match_baseline_heads(state, states[-1]))
            score.baseline = replace(scores[-1], heads=baseline_heads)
            score.changes = tracker.compute_changes(score.heads)
        score.checks = thresholds.check_figures(score.heads, baseline_heads)
    return scores[:network_count]


def _match_baseline_heads(state: ScoreState, baseline: ScoreState) -> list[int]:
    """Return, for each head, the index of the baseline's head that has the same label columns."""
    index_by_columns = {frozenset(head.positions): index for index, head in enumerate(baseline.heads)}
    if any(frozenset(head.positions) not in index_by_columns for head in state.heads):
        raise OperandError(f"the heads of {state.network.title} and {baseline.network.title} read different labels")
    return [index_by_columns[frozenset(head.positions)] for head in state.heads]
