"""A network as layers of one activation each, where a layer may read any earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mlpalg.graph.activations import RELU, Activation
from mlpalg.graph.arrays import Floats, Integers, Mask

UNIT_ROUNDOFF = 2.0**-53


class Block(NamedTuple):
    """The weights by which a layer reads the layer at index `source`, as units × source units, dense or sparse.

    Attributes:
        magnitudes: The weights as folded from absolute values, so that nothing cancels. The rounding error of folding
            is relative to these.
    """

    source: int
    weights: Any
    absolute_weights: Any
    magnitudes: Any

    def take_rows(self, units: Integers) -> Floats:
        """Return the weights of `units` as a dense array."""
        rows = self.weights[units]
        return rows if isinstance(rows, np.ndarray) else np.asarray(rows.toarray())


class Layer(NamedTuple):
    """Units with the values activation(z), for pre-activations z = Σ blocks + bias. Layer 0 is the input.

    Attributes:
        span: The layer's indices among the variables of the graph.
        terms: The index of each unit's term in the expression graph.
        bias_magnitude: The bias as folded from absolute values.
        is_used: Whether any nonzero weight reads the unit.
        pairs: 2 × count indices of units that compute nearly the same function.
    """

    activation: Activation
    span: slice
    terms: Integers
    blocks: list[Block]
    bias: Floats
    bias_magnitude: Floats
    is_used: Mask
    pairs: Integers = np.empty((2, 0), np.int64)

    @property
    def width(self) -> int:
        return len(self.bias)

    @property
    def is_relu(self) -> bool:
        return self.activation == RELU

    @property
    def reads_only_input(self) -> bool:
        return self.blocks[-1].source == 0

    def compute_preactivations(self, values: Sequence[Floats] | dict[int, Floats]) -> Floats:
        """Return rows × units, given rows × units of each earlier layer."""
        result = self.bias
        for block in self.blocks:
            product = values[block.source] @ block.weights.T
            result = np.add(product, result, out=product)
        return result

    def propagate_coefficients(self, coefficients: Floats, totals: dict[int, Floats]) -> None:
        """Rewrite coefficients of the pre-activations as coefficients of the sources, and add those to `totals`."""
        for block in self.blocks:
            product = coefficients.reshape(-1, self.width) @ block.weights
            product = product.reshape(*coefficients.shape[:-1], block.weights.shape[1])
            if block.source in totals:
                product += totals[block.source]
            totals[block.source] = product


@dataclass(frozen=True)
class LayeredGraph:
    """The input layer, hidden layers, and a linear output layer. The variables are the units of all but the last.

    Attributes:
        relative_error: A bound on the relative rounding error of any sum in folding or in bound propagation.
    """

    layers: list[Layer]
    relative_error: float

    @property
    def input_count(self) -> int:
        return self.layers[0].width

    @property
    def variable_count(self) -> int:
        return int(self.layers[-1].span.start)

    @cached_property
    def is_relu(self) -> Mask:
        """Whether each variable is the pre-activation of a ReLU."""
        return np.repeat([layer.is_relu for layer in self.layers[:-1]], [layer.width for layer in self.layers[:-1]])

    @property
    def has_pairs(self) -> bool:
        return any(layer.pairs.size for layer in self.layers)

    def evaluate(self, points: Floats) -> tuple[list[Floats], list[Floats]]:
        """Return the pre-activations and the values of each layer at `points`."""
        preactivations, values = [points], [points]
        for layer in self.layers[1:]:
            preactivations.append(layer.compute_preactivations(values))
            values.append(preactivations[-1].copy())
            layer.activation.apply(values[-1])
        return preactivations, values

    def compute_gradient(self, preactivations: list[Floats], values: list[Floats], outputs: Integers) -> Floats:
        """Return, for each point of an `evaluate` call, the gradient of the output that `outputs` names for it."""
        seed = np.zeros_like(values[-1])
        seed[np.arange(len(seed)), outputs] = 1
        totals = {len(self.layers) - 1: seed}
        for index in range(len(self.layers) - 1, 0, -1):
            layer = self.layers[index]
            gradient = layer.activation.backward(totals.pop(index), preactivations[index], values[index])
            layer.propagate_coefficients(gradient, totals)
        return totals[0]
