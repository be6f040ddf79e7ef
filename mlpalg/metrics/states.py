"""The sufficient statistics of each task. A state takes batches with `update`, and other states with `merge`.

No state grows with the row count, and all can be pickled.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.metrics.counters import KeyCounter, RocState
from mlpalg.metrics.results import (
    ClassificationFigures,
    MultilabelFigures,
    RegressionFigures,
    TargetFigures,
    compute_class_figures,
)


class ClassificationState:
    """The confusion counts. ROC AUC, log loss and top-k accuracy exist only if their own updates are called too."""

    def __init__(self, class_count: int, top_k: int | None = None) -> None:
        self.class_count, self.top_k = class_count, top_k
        self._cells = KeyCounter()
        self._roc = RocState(1 if class_count == 2 else class_count)
        self._loss_sum, self._loss_count, self._top_k_count = 0.0, 0, 0

    def update(self, expected: Integers, decisions: Integers) -> None:
        self._cells.update(expected * self.class_count + decisions)

    def update_roc(self, expected: Integers, scores: Floats) -> None:
        """Add rows × classes of scores. With two classes, only the last column is read."""
        classes = np.array([1]) if self.class_count == 2 else np.arange(self.class_count)
        self._roc.update(scores[:, -len(classes) :], expected[:, None] == classes)

    def update_log_loss(self, true_class_probabilities: Floats, epsilon: float) -> None:
        """Add the probability of each row's class. As in scikit-learn, it is clipped to [epsilon, 1 − epsilon]."""
        self._loss_sum -= float(np.log(true_class_probabilities.astype(np.float64).clip(epsilon, 1 - epsilon)).sum())
        self._loss_count += len(true_class_probabilities)

    def update_top_k(self, expected: Integers, scores: Floats) -> None:
        """Add rows × classes of scores. Among equal scores the lower index ranks first, as in a decision."""
        own_scores = np.take_along_axis(scores, expected[:, None], axis=1)
        is_earlier = np.arange(self.class_count) < expected[:, None]
        ranks = np.where(is_earlier, scores >= own_scores, scores > own_scores).sum(axis=1)
        self._top_k_count += int(np.count_nonzero(ranks < (self.top_k or 1)))

    def merge(self, other: Self) -> None:
        self._cells.merge(other._cells)
        self._roc.merge(other._roc)
        self._loss_sum += other._loss_sum
        self._loss_count += other._loss_count
        self._top_k_count += other._top_k_count

    def compute_figures(self, classes: Sequence[str], head_name: str | None = None) -> ClassificationFigures:
        keys, counts = self._cells.get_counts()
        expected, decided = np.divmod(keys, self.class_count)

        def sum_by_class(indices: Integers, weights: Integers) -> Integers:
            return np.bincount(indices, weights, self.class_count).astype(np.int64)

        true_positives, total = sum_by_class(expected, counts * (expected == decided)), int(counts.sum())
        supports, decided_counts = sum_by_class(expected, counts), sum_by_class(decided, counts)
        return ClassificationFigures(
            name=head_name,
            task="binary" if self.class_count == 2 else "multiclass",
            classes=tuple(classes),
            total=total,
            correct=int(true_positives.sum()),
            per_class=compute_class_figures(classes, true_positives, supports, decided_counts),
            cells=np.column_stack([expected, decided, counts]),
            roc=self._roc.copy(),
            log_loss=self._loss_sum / self._loss_count if self._loss_count else None,
            top_k=self.top_k,
            top_k_accuracy=self._top_k_count / total if self.top_k else None,
        )


class MultilabelState:
    """A 2 × 2 confusion matrix for each label, and the count of rows whose labels are all correct."""

    def __init__(self, label_count: int) -> None:
        self._confusion = np.zeros((label_count, 2, 2), np.int64)
        self._correct_count = 0
        self._roc = RocState(label_count)

    def update(self, expected: Integers, decisions: Integers) -> None:
        """Add rows × labels of 0 or 1."""
        cells = 4 * np.arange(len(self._confusion)) + 2 * expected + decisions
        self._confusion += np.bincount(cells.ravel(), minlength=self._confusion.size).reshape(-1, 2, 2)
        self._correct_count += int(np.count_nonzero((expected == decisions).all(axis=1)))

    def update_roc(self, expected: Integers, scores: Floats) -> None:
        self._roc.update(scores, expected == 1)

    def merge(self, other: Self) -> None:
        self._confusion = self._confusion + other._confusion
        self._correct_count += other._correct_count
        self._roc.merge(other._roc)

    def compute_figures(self, labels: Sequence[str], head_name: str | None = None) -> MultilabelFigures:
        confusion = self._confusion.copy()
        supports, decided_counts = confusion[:, 1].sum(axis=1), confusion[:, :, 1].sum(axis=1)
        return MultilabelFigures(
            name=head_name,
            task="multilabel",
            classes=tuple(labels),
            total=int(confusion[0].sum()),
            correct=self._correct_count,
            per_class=compute_class_figures(labels, confusion[:, 1, 1], supports, decided_counts),
            confusion=confusion,
            roc=self._roc.copy(),
        )


class RegressionState:
    """For each target, the moments of its values and the sums of its errors, in float64."""

    def __init__(self, target_count: int) -> None:
        self._row_count = 0
        self._means, self._squared_deviations = np.zeros(target_count), np.zeros(target_count)
        self._squared_errors, self._absolute_errors = np.zeros(target_count), np.zeros(target_count)
        self._max_errors = np.zeros(target_count)

    @np.errstate(over="ignore", invalid="ignore")
    def update(self, expected: Floats, outputs: Floats) -> None:
        """Add rows × targets."""
        batch, errors = type(self)(expected.shape[1]), np.abs(outputs.astype(np.float64) - expected)
        batch._row_count = len(expected)
        batch._means = expected[0] + (expected - expected[0]).mean(axis=0)  # exact for a constant target
        batch._squared_deviations = np.square(expected - batch._means).sum(axis=0)
        batch._squared_errors, batch._absolute_errors = np.square(errors).sum(axis=0), errors.sum(axis=0)
        batch._max_errors = errors.max(axis=0)
        self.merge(batch)

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: Self) -> None:
        """Combine the moments by the pairwise formula of Chan, Golub and LeVeque, which avoids cancellation."""
        share, shift = other._row_count / max(1, self._row_count + other._row_count), other._means - self._means
        between_groups = self._row_count * share * shift * shift
        self._squared_deviations = self._squared_deviations + other._squared_deviations + between_groups
        self._means = self._means + share * shift
        self._row_count += other._row_count
        self._squared_errors = self._squared_errors + other._squared_errors
        self._absolute_errors = self._absolute_errors + other._absolute_errors
        self._max_errors = np.maximum(self._max_errors, other._max_errors)

    def compute_figures(self, targets: Sequence[str], head_name: str | None = None) -> RegressionFigures:
        per_target = tuple(self._compute_target_figures(index, name) for index, name in enumerate(targets))
        return RegressionFigures(head_name, "regression", tuple(targets), self._row_count, per_target)

    def _compute_target_figures(self, index: int, name: str) -> TargetFigures:
        """As in scikit-learn, R² needs two rows, and for a constant target is 1 without errors and else 0."""
        squared_error, squared_deviation = float(self._squared_errors[index]), float(self._squared_deviations[index])
        r2 = 1 - squared_error / squared_deviation if squared_deviation else float(squared_error == 0)
        return TargetFigures(
            name,
            r2 if self._row_count > 1 else None,
            rmse=(squared_error / self._row_count) ** 0.5,
            mae=float(self._absolute_errors[index]) / self._row_count,
            max_error=float(self._max_errors[index]),
        )
