"""Finding the threshold on one output's log-odds that meets a goal."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpalg.errors import CheckError, DataError, MlpalgError
from mlpalg.graph.arrays import Floats, Integers

MAXIMIZABLE_FIGURES = ("f1", "accuracy", "balanced_accuracy")
_MIN_RELATIVE_GAP = 1e-5  # float32 cannot keep a threshold between scores that are closer than this


@dataclass(frozen=True)
class Goal:
    """Exactly one of a given threshold, a least recall, a least precision, and a figure to maximize."""

    logit: float | None
    recall: float | None
    precision: float | None
    maximize: str | None

    def __post_init__(self) -> None:
        if sum(value is not None for value in vars(self).values()) != 1:
            raise MlpalgError("give exactly one of `value=`, `recall=`, `precision=` and `maximize=`")
        for name, value in ("recall", self.recall), ("precision", self.precision):
            if value is not None and not 0 < value <= 1:
                raise MlpalgError(f"`{name}=` must be above 0 and at most 1, not {value}")
        if self.maximize not in (None, *MAXIMIZABLE_FIGURES):
            raise MlpalgError(f"`maximize=` must be one of {', '.join(MAXIMIZABLE_FIGURES)}, not {self.maximize!r}")


class ThresholdFit(NamedTuple):
    """A threshold as a logit and as a probability, and the figures at 0.5 and at the threshold."""

    logit: float
    value: float
    before: dict[str, float]
    after: dict[str, float]


def find_threshold(log_odds: Floats, truth: Integers, goal: Goal) -> ThresholdFit:
    """Return the threshold that meets `goal`, where a row is accepted if its log-odds are above it."""
    positives, negatives = np.sort(log_odds[truth == 1]), np.sort(log_odds[truth == 0])
    if goal.logit is not None:
        logit = goal.logit
    elif positives.size and negatives.size:
        candidates = _list_candidates(log_odds)
        index = _select_candidate(candidates, _compute_figures(positives, negatives, candidates), goal)
        logit = float(candidates[index])
    else:
        raise DataError(f"a threshold needs rows of both classes, but {positives.size} of {truth.size} are positive")
    figures = _compute_figures(positives, negatives, np.array([0, logit]))
    before, after = ({name: float(values[index]) for name, values in figures.items()} for index in (0, 1))
    return ThresholdFit(logit, float(np.exp(-np.logaddexp(0, -logit))), before, after)


def _list_candidates(log_odds: Floats) -> Floats:
    """Return ascending thresholds: one that accepts every row, and the midpoints between distinct scores."""
    scores = np.unique(log_odds)
    midpoints = (scores[:-1] + scores[1:]) / 2
    is_stable = np.diff(scores) > _MIN_RELATIVE_GAP * (1 + np.abs(midpoints))
    return np.concatenate([scores[:1] - 1, midpoints[is_stable]])


def _compute_figures(positives: Floats, negatives: Floats, thresholds: Floats) -> dict[str, Floats]:
    true_positives = len(positives) - np.searchsorted(positives, thresholds, side="right")
    true_negatives = np.searchsorted(negatives, thresholds, side="right")
    accepted = true_positives + len(negatives) - true_negatives
    recall = true_positives / max(len(positives), 1)
    return {
        "precision": true_positives / np.maximum(accepted, 1),
        "recall": recall,
        "f1": 2 * true_positives / np.maximum(accepted + len(positives), 1),
        "accuracy": (true_positives + true_negatives) / (len(positives) + len(negatives)),
        "balanced_accuracy": (recall + true_negatives / max(len(negatives), 1)) / 2,
    }


def _select_candidate(candidates: Floats, figures: dict[str, Floats], goal: Goal) -> int:
    if goal.recall is not None:
        return int(np.flatnonzero(figures["recall"] >= goal.recall)[-1])
    if goal.precision is not None:
        is_precise = figures["precision"] >= goal.precision
        if not is_precise.any():
            best = figures["precision"].max()
            raise CheckError(f"no threshold reaches a precision of {goal.precision:g}; the best is {best:.4f}")
        # Of the thresholds with the highest recall, the last accepts the fewest negatives.
        return int(np.flatnonzero(is_precise & (figures["recall"] == figures["recall"][is_precise].max()))[-1])
    values = figures[str(goal.maximize)]
    best_indices = np.flatnonzero(values == values.max())
    return int(best_indices[np.abs(candidates[best_indices]).argmin()])
