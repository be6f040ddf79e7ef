"""Label columns as the numeric targets of a network's heads, with the loss and the validation scores for them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlpalg.data.labels import LabelColumns
from mlpalg.errors import DataError, format_list
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.metrics.states import ClassificationState, MultilabelState, RegressionState
from mlpalg.metrics.targets import LabelledHead, TargetEncoder, assign_labels
from mlpalg.model.label_mapping import LabelMapper, list_class_names, list_output_names
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head
from mlpalg.training.losses import (
    ClassIndexLoss,
    Loss,
    SigmoidCrossEntropy,
    SoftmaxCrossEntropy,
    SquaredError,
    combine_losses,
)
from mlpalg.training.supervised.labels import LabelColumn

_MAX_LABEL_SMOOTHING = 0.1
_MIN_TOTAL_RATIO = 3  # to the largest other value, so that 1, 2, 3 is no total


class ValidationScore(NamedTuple):
    """The performance of one head on held-out rows. The figures of other tasks are None.

    Attributes:
        accuracy: The share of rows decided correctly: for a multilabel head, in every label.
        weakest_class: The class or label with the lowest recall, among those that the rows contain.
        r2: The mean R² of the targets.
    """

    head: str | None
    accuracy: float | None = None
    weakest_class: str | None = None
    weakest_recall: float | None = None
    r2: float | None = None
    rmse: float | None = None


class HeadTargets(NamedTuple):
    """What one head should output for each row.

    Attributes:
        values: Rows × 1 of class indices, or rows × outputs of Booleans (multilabel) or of numbers (regression).
    """

    head: Head
    values: Floats

    @property
    def has_classes(self) -> bool:
        return self.head.task in ("binary", "multiclass")

    @property
    def strata(self) -> Integers:
        """Each row's class, or 0 for a task without classes."""
        return self.values[:, 0].astype(np.intp) * self.has_classes

    def compute_scaling(self) -> tuple[Floats, Floats]:
        """Return the gain and offset of each output that standardize regression targets. Others get 1 and 0."""
        if self.head.task != "regression":
            return np.ones(self.head.width), np.zeros(self.head.width)
        deviations, means = self.values.std(axis=0), self.values.mean(axis=0)
        return np.where(np.ptp(self.values, axis=0) > 0, deviations, np.abs(means).clip(1) * 1e-6), means

    def standardize(self) -> Floats:
        """Return the targets of `build_loss`."""
        if self.head.task != "regression":
            return self.values
        gain, offset = self.compute_scaling()
        return (self.values - offset) / gain

    def build_loss(self, is_softmax: bool) -> Loss:
        """Return the loss of the head's logits, or of its standardized values."""
        if not self.has_classes:
            return SquaredError() if self.head.task == "regression" else SigmoidCrossEntropy()
        # As in Laplace's rule of succession, few rows do not justify certainty.
        smoothing = min(_MAX_LABEL_SMOOTHING, max(2, self.head.width) ** 2 / len(self.values))
        return ClassIndexLoss(SoftmaxCrossEntropy() if is_softmax else SigmoidCrossEntropy(), smoothing)

    def compute_baseline_loss(self) -> float:
        """Return the loss of the best constant output."""
        if self.head.task == "regression":
            return self.head.width / 2
        if self.has_classes:
            shares = np.bincount(self.strata) / len(self.values)
        else:
            shares = np.concatenate([self.values.mean(axis=0), 1 - self.values.mean(axis=0)])
        return -float(shares[shares > 0] @ np.log(shares[shares > 0]))

    def score(self, network: Network, rows: Floats, indices: Integers) -> ValidationScore:
        """Score a network that has only this head on `rows[indices]`."""
        head, rows, expected = self.head, rows[indices], self.values[indices]
        if head.task == "regression":
            errors = RegressionState(head.width)
            errors.update(expected, network(rows))
            regression = errors.compute_figures(list_output_names(head))
            return ValidationScore(head.name, r2=regression.r2, rmse=regression.rmse)
        names = list_class_names(head) if self.has_classes else list_output_names(head)
        counts = ClassificationState(len(names)) if self.has_classes else MultilabelState(len(names))
        decisions = network.decide(rows)
        counts.update(expected.astype(np.int64).reshape(decisions.shape), decisions)
        figures = counts.compute_figures(names)
        recalls = [(each.recall, name) for each, name in zip(figures.per_class, names, strict=True) if each.support]
        recall, weakest_class = min(recalls, default=(None, None))
        return ValidationScore(head.name, figures.accuracy, weakest_class, recall)


def encode_new_targets(heads: Sequence[Head], columns: Sequence[LabelColumn]) -> list[HeadTargets]:
    """Encode the columns that `infer_heads` returned: one for each head, or all for the only head."""
    groups = [columns] if len(heads) == 1 else [[column] for column in columns]
    return [
        HeadTargets(head, np.column_stack([_encode_column(head, column) for column in group]))
        for head, group in zip(heads, groups, strict=True)
    ]


def _encode_column(head: Head, column: LabelColumn) -> Floats:
    if head.task == "regression":
        return _reject_totals_row(column.to_numbers(), column.title)
    labels = column.format_labels()
    if head.task != "multilabel":
        decisions: Floats = np.array(LabelMapper(head).map_labels(labels), float)
        return decisions.take(column.codes)
    if (booleans := column.to_booleans()) is None:
        raise DataError(f"a multilabel task needs 0 or 1, but {column.title} contains {format_list(labels, 4)}")
    return booleans.astype(float)


def _reject_totals_row(values: Floats, title: str) -> Floats:
    """Return `values`, unless the last is the sum of the others. Such a row would dominate the squared error."""
    others, last = values[:-1], values[-1]
    if abs(last) > _MIN_TOTAL_RATIO * abs(others).max(initial=0) and np.isclose(last, others.sum(), rtol=1e-4, atol=0):
        raise DataError(f"the last row is a total: in {title}, {last:g} is the sum of the other rows. Remove the row")
    return values


def encode_existing_targets(network: Network, labels: LabelColumns) -> list[HeadTargets]:
    """Read the labels as `accuracy` does. Each returned head has a definite task."""
    assigned = assign_labels(network, labels)
    if len(assigned) < len(network.heads):
        names = format_list([head.name for head in network.heads])
        raise DataError(f"{network.title} needs labels for each of its heads ({names}). List them with `label=`")
    targets = []
    for each in assigned:
        head, columns = replace(each.network.head, is_task_assumed=False), each.select_columns(labels)
        if head.task != "regression" and each.network.probabilities is None:
            head = replace(head, logits="softmax")  # training with the cross-entropy makes these scores logits
        values = columns.to_numbers() if head.task == "regression" else _encode_decisions(each, columns)
        targets.append(HeadTargets(head, values.astype(float)))
    return targets


def _encode_decisions(head: LabelledHead, labels: LabelColumns) -> Integers:
    encoder = TargetEncoder(head)
    if head.network.task == "multilabel":
        return encoder.encode(labels)
    try:
        decisions = encoder.encode(labels)
        encoder.check_labels()
    except DataError as error:
        raise DataError(f"{error}. To learn other classes, give `new_head=True`") from error
    return decisions[:, None]


def combine_targets(targets: Sequence[HeadTargets], is_softmax: Sequence[bool]) -> tuple[Loss, Floats]:
    """Return the total loss of the heads, and its target matrix."""
    losses = [each.build_loss(flag) for each, flag in zip(targets, is_softmax, strict=True)]
    loss = combine_losses(losses, [each.head.width for each in targets], [each.values.shape[1] for each in targets])
    return loss, np.hstack([each.standardize() for each in targets])


def score_heads(
    network: Network, targets: Sequence[HeadTargets], rows: Floats, indices: Integers
) -> tuple[ValidationScore, ...]:
    """Return each head's score on the encoded `rows[indices]`, or no scores if there are no such rows."""
    pairs = zip(targets, network.without_encodings.head_networks, strict=True)
    return tuple(each.score(head_network, rows, indices) for each, head_network in pairs if len(indices))
