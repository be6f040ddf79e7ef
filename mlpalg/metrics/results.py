"""The figures of each task. They equal scikit-learn's, and one that is undefined on the rows is None."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mlpalg.graph.arrays import Integers
from mlpalg.metrics.counters import RocState
from mlpalg.metrics.figures import FIGURES

_Z_95 = 1.959963984540054  # the 97.5% quantile of the standard normal distribution
_COUNTS = ("correct", "total")
_MAX_JSON_CLASS_COUNT = 5000  # for the confusion matrix, whose size is the square of it


class ClassFigures(NamedTuple):
    name: str
    precision: float | None
    recall: float | None
    f1: float | None
    support: int


class TargetFigures(NamedTuple):
    name: str
    r2: float | None
    rmse: float
    mae: float
    max_error: float


@dataclass(frozen=True, eq=False)
class HeadFigures:
    """The figures of one head.

    Attributes:
        name: The name of the head in a network that has several, else None.
        classes: The name of each class, label or target.
        total: The row count.
    """

    name: str | None
    task: str
    classes: tuple[str, ...]
    total: int

    figure_names: ClassVar[tuple[str, ...]]  # starting with the primary figure

    @property
    def primary(self) -> float:
        """The accuracy or R², and NaN if that is undefined."""
        value = getattr(self, self.figure_names[0])
        return math.nan if value is None else float(value)

    @property
    def members(self) -> Sequence[ClassFigures | TargetFigures]:
        """The figures of each class, label or target."""
        raise NotImplementedError

    def get_figures(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in FIGURES if name in self.figure_names}

    def to_dict(self) -> dict[str, Any]:
        """Return the keys of `accuracy --json`."""
        figures = {name: replace_nonfinite(value) for name, value in self.get_figures().items()}
        return {"task": self.task, **figures, "classes": self.classes}


@dataclass(frozen=True, eq=False)
class DecisionFigures(HeadFigures):
    """The figures that classification and multilabel classification share."""

    correct: int
    per_class: tuple[ClassFigures, ...]
    roc: RocState = field(repr=False)

    @cached_property
    def roc_auc(self) -> float | None:
        """The area under the ROC curve, as a mean over the classes or labels that have rows of both kinds."""
        return self.roc.compute_area()

    @property
    def members(self) -> Sequence[ClassFigures]:
        return self.per_class

    @property
    def accuracy(self) -> float:
        return self.correct / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% confidence interval of the accuracy, which keeps its coverage near 0 and 1."""
        error_count = self.total - self.correct
        center = self.correct + _Z_95**2 / 2
        radius = _Z_95 * math.sqrt(self.correct * error_count / self.total + _Z_95**2 / 4)
        low, high = ((center + sign * radius) / (self.total + _Z_95**2) for sign in (-1, 1))
        return low if self.correct else 0.0, high if error_count else 1.0

    def describe_decision(self, decision: Integers) -> str:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"interval": self.interval, "per_class": [each._asdict() for each in self.per_class]}


@dataclass(frozen=True, eq=False)
class ClassificationFigures(DecisionFigures):
    """The figures of a head that chooses one class.

    Attributes:
        cells: The nonzero cells of the confusion matrix, as rows of (true class, decided class, count).
        class_by_label: The class index that each label stands for. One side of a binary head can have several labels.
    """

    cells: Integers
    log_loss: float | None
    top_k: int | None
    top_k_accuracy: float | None
    class_by_label: Mapping[str, int] = field(default_factory=dict, repr=False)

    figure_names = ("accuracy", "balanced_accuracy", "top_k_accuracy", "f1_macro", "roc_auc", "log_loss", *_COUNTS)

    @cached_property
    def confusion(self) -> Integers:
        """Row counts, indexed by the true class and then the decided class."""
        matrix = np.zeros((len(self.classes), len(self.classes)), np.int64)
        matrix[self.cells[:, 0], self.cells[:, 1]] = self.cells[:, 2]
        return matrix

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occur in the labels."""
        return _compute_mean([each.recall for each in self.per_class if each.recall is not None])

    @property
    def f1_macro(self) -> float:
        """The mean F1 of the classes that occur in the labels or the decisions."""
        return _compute_mean([each.f1 for each in self.per_class if each.f1 is not None])

    def get_figures(self) -> dict[str, float | None]:
        return {name: value for name, value in super().get_figures().items() if self.top_k or name != "top_k_accuracy"}

    def describe_decision(self, decision: Integers) -> str:
        return self.classes[int(decision)]

    def to_dict(self) -> dict[str, Any]:
        confusion = self.confusion.tolist() if len(self.classes) <= _MAX_JSON_CLASS_COUNT else None
        return super().to_dict() | {"confusion": confusion} | ({"top_k": self.top_k} if self.top_k else {})


@dataclass(frozen=True, eq=False)
class MultilabelFigures(DecisionFigures):
    """The figures of a multilabel head. A row is correct if all its labels are.

    Attributes:
        confusion: For each label, [[true negatives, false positives], [false negatives, true positives]].
    """

    confusion: Integers

    figure_names = ("accuracy", "f1_micro", "f1_macro", "roc_auc", "hamming_loss", *_COUNTS)

    @property
    def hamming_loss(self) -> float:
        (_, false_positives), (false_negatives, _) = self.confusion.sum(axis=0).tolist()
        return float(false_positives + false_negatives) / (self.total * len(self.classes))

    @property
    def f1_micro(self) -> float:
        (_, false_positives), (false_negatives, true_positives) = self.confusion.sum(axis=0).tolist()
        return _divide(2 * true_positives, 2 * true_positives + false_positives + false_negatives) or 0.0

    @property
    def f1_macro(self) -> float:
        """The mean F1 of the labels. As in scikit-learn, an undefined one counts as 0."""
        return _compute_mean([each.f1 or 0.0 for each in self.per_class])

    def describe_decision(self, decision: Integers) -> str:
        return "{" + ", ".join(self.classes[index] for index in np.flatnonzero(decision)) + "}"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"confusion": self.confusion.tolist()}


@dataclass(frozen=True, eq=False)
class RegressionFigures(HeadFigures):
    """The figures of a regression head. `r2`, `rmse` and `mae` are means over the targets, as in scikit-learn."""

    per_target: tuple[TargetFigures, ...]

    figure_names = ("r2", "rmse", "mae", "max_error", "total")

    @property
    def members(self) -> Sequence[TargetFigures]:
        return self.per_target

    @property
    def r2(self) -> float | None:
        values = [target.r2 for target in self.per_target if target.r2 is not None]
        return _compute_mean(values) if values else None

    @property
    def rmse(self) -> float:
        return _compute_mean([target.rmse for target in self.per_target])

    @property
    def mae(self) -> float:
        return _compute_mean([target.mae for target in self.per_target])

    @property
    def max_error(self) -> float:
        return max(target.max_error for target in self.per_target)

    def to_dict(self) -> dict[str, Any]:
        targets = [{key: replace_nonfinite(value) for key, value in each._asdict().items()} for each in self.per_target]
        common_keys = {"accuracy": replace_nonfinite(self.r2), "correct": None, "confusion": None}
        return super().to_dict() | {"per_target": targets} | common_keys


def compute_class_figures(
    names: Sequence[str], true_positives: Integers, supports: Integers, decided_counts: Integers
) -> tuple[ClassFigures, ...]:
    counts = zip(names, true_positives.tolist(), supports.tolist(), decided_counts.tolist(), strict=True)
    figures = []
    for name, hit_count, support, decided_count in counts:
        precision, recall = _divide(hit_count, decided_count), _divide(hit_count, support)
        figures.append(ClassFigures(name, precision, recall, _divide(2 * hit_count, support + decided_count), support))
    return tuple(figures)


def _divide(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None


def _compute_mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def replace_nonfinite[Value](value: Value) -> Value | None:
    """Return None for infinity and NaN, which JSON cannot hold."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
