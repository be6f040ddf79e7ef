"""Loss functions. Each takes outputs as rows × units, and a row of targets for each."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from mlpalg.graph.activations import LOG_SOFTMAX, SIGMOID, SOFTMAX, Activation
from mlpalg.graph.arrays import Floats


class Loss(Protocol):
    def __call__(self, outputs: Floats, targets: Floats) -> float:
        """Return the mean loss per row."""

    def compute_gradient(self, outputs: Floats, targets: Floats) -> Floats:
        """Return the derivative of each row's loss by its outputs."""


def apply_activation(activation: Activation, logits: Floats) -> Floats:
    """Return the activation of `logits` as a new array."""
    # Column-major, because numpy reduces along short contiguous rows many times more slowly.
    values = logits.copy(order="F")
    activation.apply(values)
    return values


class SoftmaxCrossEntropy:
    """Cross-entropy of the softmax of the outputs, against a probability distribution for each row."""

    def __call__(self, outputs: Floats, targets: Floats) -> float:
        return -float(np.sum(targets * apply_activation(LOG_SOFTMAX, outputs))) / len(outputs)

    def compute_gradient(self, outputs: Floats, targets: Floats) -> Floats:
        return apply_activation(SOFTMAX, outputs) - targets


class SigmoidCrossEntropy:
    """Binary cross-entropy of the sigmoid of each output against its own probability, summed over the outputs."""

    def __call__(self, outputs: Floats, targets: Floats) -> float:
        losses: Floats = np.logaddexp(0, outputs) - targets * outputs
        return float(losses.sum()) / len(outputs)

    def compute_gradient(self, outputs: Floats, targets: Floats) -> Floats:
        return apply_activation(SIGMOID, outputs) - targets


class ClassIndexLoss(NamedTuple):
    """A cross-entropy whose targets are one column of class indices, with label smoothing.

    A single output is the logit of class 1.
    """

    cross_entropy: Loss
    smoothing: float = 0.0

    def __call__(self, outputs: Floats, targets: Floats) -> float:
        return self.cross_entropy(outputs, self._encode_one_hot(outputs, targets))

    def compute_gradient(self, outputs: Floats, targets: Floats) -> Floats:
        return self.cross_entropy.compute_gradient(outputs, self._encode_one_hot(outputs, targets))

    def _encode_one_hot(self, outputs: Floats, targets: Floats) -> Floats:
        table = _build_one_hot_table(outputs.shape[1], self.smoothing, outputs.dtype)
        return table.take(targets[:, 0].astype(np.intp), axis=1).T


@lru_cache(maxsize=16)
def _build_one_hot_table(width: int, smoothing: float, dtype: np.dtype[Any]) -> Floats:
    """Return the smoothed targets as outputs × classes."""
    class_count = max(2, width)
    one_hot: Floats = np.eye(class_count, dtype=dtype)[-width:]
    return (1 - smoothing) * one_hot + smoothing / class_count


class SquaredError:
    """Half the squared error, summed over the outputs."""

    def __call__(self, outputs: Floats, targets: Floats) -> float:
        return float(np.sum(np.square(outputs - targets))) / (2 * len(outputs))

    def compute_gradient(self, outputs: Floats, targets: Floats) -> Floats:
        return outputs - targets


class Huber(NamedTuple):
    """Quadratic for errors up to `delta`, linear beyond.

    A target at or below `floor` only requires an output at or below `floor`, and likewise for `ceiling`, so that no
    capacity is spent on saturated values.
    """

    delta: float = 0.3
    floor: float = -np.inf
    ceiling: float = np.inf

    def __call__(self, outputs: Floats, targets: Floats) -> float:
        errors = np.abs(self._compute_errors(outputs, targets))
        quadratic_part = np.minimum(errors, self.delta)
        return float(np.sum(quadratic_part * (errors - quadratic_part / 2))) / len(outputs)

    def compute_gradient(self, outputs: Floats, targets: Floats) -> Floats:
        return np.minimum(np.maximum(self._compute_errors(outputs, targets), -self.delta), self.delta)

    def _compute_errors(self, outputs: Floats, targets: Floats) -> Floats:
        errors = outputs - np.minimum(np.maximum(targets, self.floor), self.ceiling)
        errors *= np.where(errors < 0, targets > self.floor, targets < self.ceiling)
        return errors


class _MultiHeadLoss:
    def __init__(self, losses: Sequence[Loss], output_widths: Sequence[int], target_widths: Sequence[int]) -> None:
        self._heads = list(zip(losses, _build_slices(output_widths), _build_slices(target_widths), strict=True))

    def __call__(self, outputs: Floats, targets: Floats) -> float:
        return sum(loss(outputs[:, units], targets[:, columns]) for loss, units, columns in self._heads)

    def compute_gradient(self, outputs: Floats, targets: Floats) -> Floats:
        gradient = np.empty_like(outputs)
        for loss, units, columns in self._heads:
            gradient[:, units] = loss.compute_gradient(outputs[:, units], targets[:, columns])
        return gradient


def combine_losses(losses: Sequence[Loss], output_widths: Sequence[int], target_widths: Sequence[int]) -> Loss:
    """Return the sum of losses that read consecutive ranges of the outputs and of the target columns."""
    return losses[0] if len(losses) == 1 else _MultiHeadLoss(losses, output_widths, target_widths)


def _build_slices(widths: Sequence[int]) -> list[slice]:
    return [slice(stop - width, stop) for width, stop in zip(widths, np.cumsum(widths), strict=True)]
