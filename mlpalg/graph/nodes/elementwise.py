"""Activations, and elementwise operations on several sources of one width."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from mlpalg.errors import NetworkError
from mlpalg.graph.activations import Activation
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes.base import Node, UnaryNode, VariadicNode, repeat_bounds

Operation = Literal["max", "min", "sum"]

_UFUNCS = {"max": np.maximum, "min": np.minimum, "sum": np.add}


class Activate(UnaryNode):
    """An activation function of the source."""

    activation: Activation

    def __init__(self, source: Node, activation: Activation) -> None:
        self._initialize([source], source.width, activation=activation)

    @property
    def is_separable(self) -> bool:
        return self.activation.elementwise

    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        output = sources[0] if overwrite else sources[0].copy(order="K")
        self.activation.apply(output)
        return output

    def bind_forward(self, overwrite: bool) -> Callable[..., Floats]:
        return self.activation.bind_apply() if overwrite else super().bind_forward(overwrite)

    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        return [self.activation.backward(gradient, sources[0], output)]

    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        return repeat_bounds(*self.activation.bounds, self.width)


class Reduce(VariadicNode):
    """The elementwise maximum, minimum or sum of the sources."""

    operation: Operation

    def __init__(self, sources: Sequence[Node], operation: Operation) -> None:
        if operation not in _UFUNCS:
            raise NetworkError(f"unknown operation {operation!r}; known: max, min, sum")
        self._initialize(sources, _get_common_width(sources, operation), operation=operation)

    @property
    def kind(self) -> str:
        return self.operation

    @property
    def is_affine(self) -> bool:
        return self.operation == "sum"

    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        ufunc = _UFUNCS[self.operation]
        output: Floats = ufunc(sources[0], sources[1])
        for source in sources[2:]:
            ufunc(output, source, out=output)
        return output

    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        if self.operation == "sum":
            return [gradient] * len(sources)
        gradients = []
        for source in sources:  # in a tie, the first source takes the whole gradient
            gradients.append(gradient * (source == output))
            gradient = gradient - gradients[-1]
        return gradients

    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        return self.forward(sources, ())


class _BinaryNode(VariadicNode):
    def __init__(self, sources: Sequence[Node]) -> None:
        if len(sources) != 2:
            raise NetworkError(f"a {self.kind} needs two sources, not {len(sources)}")
        self._initialize(sources, _get_common_width(sources, self.kind))


class Product(_BinaryNode):
    """sources[0] · sources[1], elementwise."""

    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        return sources[0] * sources[1]

    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        return [gradient * sources[1], gradient * sources[0]]

    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        with np.errstate(invalid="ignore"):
            corners = sources[0][:, None] * sources[1]
        corners[np.isnan(corners)] = 0  # 0 · ∞
        return np.array([corners.min(axis=(0, 1)), corners.max(axis=(0, 1))])


class Quotient(_BinaryNode):
    """sources[0] / sources[1], elementwise."""

    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        return sources[0] / sources[1]

    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        numerator_gradient = gradient / sources[1]
        return [numerator_gradient, -numerator_gradient * output]

    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        return repeat_bounds(-np.inf, np.inf, self.width)


def _get_common_width(sources: Sequence[Node], kind: str) -> int:
    widths = {source.width for source in sources}
    if len(sources) < 2 or len(widths) > 1:
        raise NetworkError(f"a {kind} needs two or more sources of one width, not widths {sorted(widths)}")
    return widths.pop()
