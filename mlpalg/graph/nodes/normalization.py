"""Nodes that normalize each row by its own statistics."""

import math
from collections.abc import Sequence

import numpy as np

from mlpalg.errors import NetworkError
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes.base import Node, UnaryNode, repeat_bounds


class _RowNormalization(UnaryNode):
    epsilon: float

    def __init__(self, source: Node, epsilon: float) -> None:
        if not 0 <= epsilon < math.inf:
            raise NetworkError(f"epsilon of {self.kind} must be finite and not negative, but is {epsilon}")
        # ONNX holds epsilon in float32. Rounding here makes equal nodes compare equal whatever their format.
        self._initialize([source], source.width, epsilon=float(np.float32(epsilon)))

    @property
    def is_separable(self) -> bool:
        return False


class LayerNorm(_RowNormalization):
    """(x − mean(x)) / √(variance(x) + epsilon). A layer's learned gain and offset are a Scale after it."""

    def _compute_deviation(self, values: Floats) -> Floats:
        return np.sqrt(np.var(values, axis=1, keepdims=True, dtype=np.float64) + self.epsilon).astype(values.dtype)

    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        output: Floats = sources[0] - sources[0].mean(axis=1, keepdims=True)
        output /= self._compute_deviation(output)
        return output

    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        centered = gradient - gradient.mean(axis=1, keepdims=True)
        projection = output * (gradient * output).mean(axis=1, keepdims=True)
        return [(centered - projection) / self._compute_deviation(sources[0])]

    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        return repeat_bounds(-math.sqrt(self.width), math.sqrt(self.width), self.width)


class L2Normalize(_RowNormalization):
    """x / max(‖x‖₂, epsilon). A row of zeros stays zero."""

    def _compute_divisor(self, values: Floats) -> Floats:
        norms = np.sqrt(np.square(values, dtype=np.float64).sum(axis=1, keepdims=True)).astype(values.dtype)
        return np.asarray(np.maximum(norms, max(self.epsilon, float(np.finfo(values.dtype).tiny))))

    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        return sources[0] / self._compute_divisor(sources[0])

    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        divisor = self._compute_divisor(sources[0])
        projection = output * (gradient * output).sum(axis=1, keepdims=True)
        return [(gradient - projection * (divisor > self.epsilon)) / divisor]

    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        return repeat_bounds(-1, 1, self.width)
