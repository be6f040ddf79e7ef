"""Running one head on labelled rows, and feeding the results to the state of its task."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mlpalg.data.labels import LabelColumns
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.metrics.figures import FIGURES
from mlpalg.metrics.results import HeadFigures
from mlpalg.metrics.states import ClassificationState, MultilabelState, RegressionState
from mlpalg.metrics.targets import LabelledHead, TargetEncoder
from mlpalg.model.label_mapping import list_output_names
from mlpalg.model.network import Network

_ROUNDING_MARGIN = 1e-3  # log-odds within which rounding could change a decision


class ScoringOptions(NamedTuple):
    """Options that apply to every head.

    Attributes:
        positive: The labels that mean 1 for a binary head.
        figures: The figures that the caller reads. `roc_auc` and `log_loss` are computed only if they are listed.
    """

    positive: Collection[str] = ()
    top_k: int | None = None
    figures: Collection[str] = tuple(FIGURES)


class HeadBatch(NamedTuple):
    """The expected values of one head on a batch, and its decisions. A regression has no decisions."""

    expected: Integers | Floats
    decisions: Integers | None


class HeadScorer[State: (ClassificationState, MultilabelState, RegressionState)](ABC):
    def __init__(self, head: LabelledHead, options: ScoringOptions, column_names: tuple[str, ...]) -> None:
        self.head, self._network, self._options, self._column_names = head, head.network, options, column_names
        self.encoder = TargetEncoder(head, options.positive)
        self.state: State = self._create_state()

    @abstractmethod
    def _create_state(self) -> State: ...

    @abstractmethod
    def _update_state(self, rows: Floats, expected: NDArray[Any]) -> Integers | None:
        """Add encoded rows and their targets to the state, and return the head's decisions if it makes any."""

    def update(self, rows: Floats, labels: LabelColumns) -> HeadBatch:
        expected = self.encoder.encode(self.head.select_columns(labels))
        return HeadBatch(expected, self._update_state(rows, expected))

    def merge(self, other: Self) -> None:
        self.state.merge(other.state)
        self.encoder.merge(other.encoder)

    def compute_figures(self) -> HeadFigures:
        """Outputs without names are named after their label columns."""
        uses_column_names = self._network.classes is None and all(self._column_names)
        names = self._column_names if uses_column_names else list_output_names(self._network.head)
        return self.state.compute_figures(names, self.head.name)


class ClassificationScorer(HeadScorer[ClassificationState]):
    def _create_state(self) -> ClassificationState:
        return ClassificationState(max(2, self._network.outputs), self._options.top_k)

    @cached_property
    def _probability_network(self) -> Network:
        probabilities = self._network.require_probabilities()
        return self._network if probabilities is self._network.output else Network(probabilities)

    def _update_state(self, rows: Floats, expected: Integers) -> Integers:
        if self._network.probabilities is None or not {"roc_auc", "log_loss"}.intersection(self._options.figures):
            decisions = self._network.decide(rows)
        elif self._network.is_yes_no:
            decisions = self._update_from_log_odds(rows, expected)
        else:
            decisions = self._update_from_probabilities(rows, expected)
        self.state.update(expected, decisions)
        if self._options.top_k:
            self.state.update_top_k(expected, self._compute_ranking_scores(rows, decisions))
        return decisions

    def _update_scores(self, expected: Integers, scores: Floats, true_class_probabilities: Floats) -> None:
        if "roc_auc" in self._options.figures:
            self.state.update_roc(expected, scores)
        if "log_loss" in self._options.figures:
            self.state.update_log_loss(true_class_probabilities, float(np.finfo(self._network.dtype).eps))

    @np.errstate(over="ignore")
    def _update_from_log_odds(self, rows: Floats, expected: Integers) -> Integers:
        """Return a binary head's decisions. One pass gives the scores and all decisions but the closest."""
        log_odds = self._network.log_odds(rows)[:, -1]
        error_odds = np.exp(np.where(expected, -log_odds, log_odds))
        self._update_scores(expected, log_odds[:, None], 1 / (1 + error_odds))
        decisions: Integers = (log_odds > 0).astype(np.int64)
        if (close_rows := np.flatnonzero(np.abs(log_odds) < _ROUNDING_MARGIN)).size:
            decisions[close_rows] = self._network.decide(rows[close_rows])
        return decisions

    def _update_from_probabilities(self, rows: Floats, expected: Integers) -> Integers:
        probabilities = self._probability_network(rows)
        # One-vs-rest probabilities do not sum to 1, so the loss normalizes them.
        totals = probabilities.sum(axis=1, dtype=np.float64).clip(np.finfo(np.float64).tiny)
        self._update_scores(expected, probabilities, probabilities[np.arange(len(rows)), expected] / totals)
        return self._network.decide(rows, probabilities if self._probability_network is self._network else None)

    def _compute_ranking_scores(self, rows: Floats, decisions: Integers) -> Floats:
        """Return rows × classes of scores that do not saturate, and that rank the decision first."""
        network = self._network
        if network.outputs <= 2:
            scores: Floats = np.zeros((len(rows), 2))
        else:
            scores = network.log_odds(rows) if network.probabilities is network.output else network(rows)
            scores = np.nan_to_num(scores)
        scores[np.arange(len(rows)), decisions] = np.inf
        return scores

    def compute_figures(self) -> HeadFigures:
        self.encoder.check_labels()
        figures = self.state.compute_figures(self.encoder.list_class_names(), self.head.name)
        return replace(figures, class_by_label=self.encoder.get_class_by_label())


class MultilabelScorer(HeadScorer[MultilabelState]):
    def _create_state(self) -> MultilabelState:
        return MultilabelState(self._network.outputs)

    def _update_state(self, rows: Floats, expected: Integers) -> Integers:
        decisions = self._network.decide(rows)
        self.state.update(expected, decisions)
        if "roc_auc" in self._options.figures:
            self.state.update_roc(expected, self._network.log_odds(rows))
        return decisions


class RegressionScorer(HeadScorer[RegressionState]):
    def _create_state(self) -> RegressionState:
        return RegressionState(self._network.outputs)

    def _update_state(self, rows: Floats, expected: Floats) -> None:
        self.state.update(expected, self._network(rows))


type AnyScorer = ClassificationScorer | MultilabelScorer | RegressionScorer

SCORER_BY_TASK: dict[str, type[AnyScorer]] = {
    "binary": ClassificationScorer,
    "multiclass": ClassificationScorer,
    "multilabel": MultilabelScorer,
    "regression": RegressionScorer,
}
