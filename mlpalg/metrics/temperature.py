"""Temperature scaling (Guo et al., 2017): the divisor of the logits that minimizes the log loss."""

import math
from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Floats, Integers

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.01, 1000.0  # the loss has no minimum if every row is right, or most are wrong
_TOLERANCE = 1e-7
_MAX_ITERATIONS = 60


class TemperatureFit(NamedTuple):
    temperature: float
    log_loss_before: float
    log_loss_after: float


def fit_temperature(log_odds: Floats, truth: Integers, is_distribution: bool) -> TemperatureFit:
    """Fit one temperature to all outputs: those of a softmax if `is_distribution`, and otherwise of sigmoids.

    The loss is convex in 1 / temperature, so Newton's method within a shrinking bracket finds its minimum.
    """
    if is_distribution:
        logits = -np.logaddexp(0, -log_odds)
        margins = logits - logits[truth == 1][:, None]
    else:
        wrong_side = np.where(truth == 1, -log_odds, log_odds).ravel()
        margins = np.column_stack([np.zeros_like(wrong_side), wrong_side])
    margins = np.asfortranarray(margins)  # numpy reduces a short contiguous axis slowly
    lower, upper, factor = 1 / MAX_TEMPERATURE, 1 / MIN_TEMPERATURE, 1.0
    for _ in range(_MAX_ITERATIONS):
        _, slope, curvature = _compute_loss(margins, factor)
        lower, upper = (lower, factor) if slope > 0 else (factor, upper)
        estimate = factor - slope / curvature if curvature > 0 else math.nan
        previous, factor = factor, estimate if lower <= estimate <= upper else math.sqrt(lower * upper)
        if abs(factor - previous) <= _TOLERANCE * factor:
            break
    return TemperatureFit(1 / factor, _compute_loss(margins, 1)[0], _compute_loss(margins, factor)[0])


def _compute_loss(margins: Floats, factor: float) -> tuple[float, float, float]:
    """Return the mean of log Σ exp(factor · margins) and two derivatives. A margin is a logit minus the true one."""
    maxima = margins.max(axis=1, keepdims=True)
    weights = np.exp(factor * (margins - maxima))
    totals = weights.sum(axis=1, keepdims=True)
    weights /= totals
    means = (weights * margins).sum(axis=1, keepdims=True)
    variances = (weights * (margins - means) ** 2).sum(axis=1)
    losses = factor * maxima + np.log(totals)
    return float(losses.mean()), float(means.mean()), float(variances.mean())
