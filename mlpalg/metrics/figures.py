"""The figures that a score can have, and the syntax that selects one. The command line imports this before numpy."""

import math
import re
from typing import NamedTuple

from mlpalg.errors import MlpalgError


class Figure(NamedTuple):
    """How a figure is titled in reports, the range of its values, and which direction is an improvement."""

    title: str
    low: float = 0
    high: float = 1
    is_loss: bool = False


FIGURES = {
    "accuracy": Figure("Accuracy"),
    "balanced_accuracy": Figure("Balanced accuracy"),
    "top_k_accuracy": Figure("Top-k accuracy"),
    "f1_micro": Figure("F1 micro"),
    "f1_macro": Figure("F1 macro"),
    "roc_auc": Figure("ROC AUC"),
    "log_loss": Figure("Log loss", high=math.inf, is_loss=True),
    "hamming_loss": Figure("Hamming loss", is_loss=True),
    "r2": Figure("R²", low=-math.inf),
    "rmse": Figure("RMSE", high=math.inf, is_loss=True),
    "mae": Figure("MAE", high=math.inf, is_loss=True),
    "max_error": Figure("Max error", high=math.inf, is_loss=True),
    "precision": Figure("precision"),
    "recall": Figure("recall"),
    "f1": Figure("F1"),
    "support": Figure("rows", high=math.inf),
    "correct": Figure("Correct rows", high=math.inf),
    "total": Figure("Rows", high=math.inf),
}
COUNT_FIGURES = ("support", "correct", "total")

_SELECTOR = re.compile(rf"(?:(?P<head>.+?)\.)??(?P<figure>{'|'.join(FIGURES)})(?::(?P<member>.+))?", re.DOTALL)


class FigureSelector(NamedTuple):
    """A figure of one head or of every head, and of one class or target (`member`) or of all.

    A `figure` of None is each head's primary figure: accuracy or R².

    >>> FigureSelector.parse("colour.recall:dark.red")
    FigureSelector(head='colour', figure='recall', member='dark.red')
    """

    head: str | None = None
    figure: str | None = None
    member: str | None = None

    @classmethod
    def parse(cls, text: str) -> FigureSelector:
        """Parse [HEAD.]METRIC[:CLASS]. The empty string selects the primary figure."""
        if not text:
            return cls()
        if match := _SELECTOR.fullmatch(text):
            return cls(**match.groupdict())
        raise MlpalgError(f"unknown metric {text!r}: expected [HEAD.]METRIC[:CLASS], with one of {', '.join(FIGURES)}")

    def __str__(self) -> str:
        return (f"{self.head}." if self.head else "") + (self.figure or "") + (f":{self.member}" if self.member else "")


def format_figure(value: float | None, *limits: float) -> str:
    """Format with four decimals, or as many more as keep `value` on its own side of each limit, and of 0 and 1.

    >>> format_figure(0.94996), format_figure(0.94996, 0.95), format_figure(0.999999), format_figure(None)
    ('0.9500', '0.94996', '0.999999', '-')
    """
    if value is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    notation = "f" if value == 0 or 1e-4 <= abs(value) < 1e12 else "e"
    for digit_count in range(4, 18):
        rounded = float(text := f"{value:.{digit_count}{notation}}")
        if all((rounded < limit, rounded > limit) == (value < limit, value > limit) for limit in (0, 1, *limits)):
            return text
    return repr(float(value))


def format_distinct(value: float | None, other: float) -> str:
    """Format `value` with enough decimals to distinguish it from `other`, unless the two are equal.

    >>> format_distinct(0.94996, 0.95), format_distinct(2 / 3, 2 / 3)
    ('0.94996', '0.6667')
    """
    return format_figure(value) if value == other else format_figure(value, other)
