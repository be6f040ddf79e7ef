"""Chains of Dense layers on standardized inputs: their initialization, and their conversion back to raw inputs."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.errors import NetworkError
from mlpalg.graph import build
from mlpalg.graph.activations import LINEAR, SIGMOID, TANH, Activation, get_activation
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Dense, Node
from mlpalg.graph.traversal import list_nodes
from mlpalg.training import TRAINABLE_ACTIVATIONS

MAX_PARAMETER_COUNT = 100_000_000
_MAX_FOLDED_OFFSET = 32  # standard deviations: folding such a center into a bias loses at most five bits


class Layer(NamedTuple):
    kernel: Floats
    bias: Floats
    activation: Activation


def get_trainable_activation(name: str) -> Activation:
    """Look up an activation for the hidden layers of a new network."""
    activation = get_activation(name)
    if activation.name not in TRAINABLE_ACTIVATIONS:
        raise NetworkError(f"cannot train with activation {name!r}; choose from {', '.join(TRAINABLE_ACTIVATIONS)}")
    return activation


def initialize_chain(
    rows: Floats,
    widths: Sequence[int],
    activation: str,
    rng: np.random.Generator,
    *,
    first_gain: float = 1.0,
    last_gain: float = 1.0,
) -> Node:
    """Return random float32 layers of the given widths, the last linear, for standardized inputs like `rows`.

    Each unit of the first hidden layer is zero at its own sample of `rows`, so the units do not all bend at the origin.
    Sigmoid layers are created as tanh layers, which train much faster; `extract_layers` converts them.
    """
    shapes = list(pairwise([rows.shape[1], *map(int, widths)]))
    if min(widths) < 1:
        raise NetworkError(f"a layer must have at least one unit, but the widths are {list(widths)}")
    if (count := sum((fan_in + 1) * width for fan_in, width in shapes)) > MAX_PARAMETER_COUNT:
        raise NetworkError(f"these layers have {count:,} parameters; the limit for training is {MAX_PARAMETER_COUNT:,}")
    hidden_activation = get_trainable_activation(activation)
    hidden_activation = TANH if hidden_activation == SIGMOID else hidden_activation
    kernels = [rng.standard_normal(shape, np.float32) / math.sqrt(shape[0]) for shape in shapes]
    for kernel in kernels[:-1]:
        kernel *= 1 if hidden_activation == TANH else math.sqrt(2)
    kernels[0] *= first_gain
    kernels[-1] *= last_gain
    biases = [np.zeros(width) for width in widths]
    if len(widths) > 1:
        biases[0] = -np.einsum("ui,iu->u", rng.choice(rows, widths[0]), kernels[0])
    activations = [hidden_activation] * (len(widths) - 1) + [LINEAR]
    return build.chain(list(zip(kernels, biases, activations, strict=True)))


def extract_layers(chain: Node, activation: str, gain: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> list[Layer]:
    """Return float64 layers that compute chain · gain + offset, for a chain initialized with `activation`."""
    hidden_activation = get_trainable_activation(activation)
    nodes = [node for node in list_nodes(chain) if isinstance(node, Dense)]
    kernels, biases = [node.kernel.astype(float) for node in nodes], [node.bias.astype(float) for node in nodes]
    if hidden_activation == SIGMOID:
        for index in range(len(nodes) - 1):  # tanh(t) = 2σ(2t) − 1
            kernels[index] *= 2
            biases[index] *= 2
            biases[index + 1] -= kernels[index + 1].sum(axis=0)
            kernels[index + 1] *= 2
    hidden = [Layer(kernel, bias, hidden_activation) for kernel, bias in zip(kernels[:-1], biases[:-1], strict=True)]
    return [*hidden, Layer(kernels[-1] * np.asarray(gain), biases[-1] * np.asarray(gain) + np.asarray(offset), LINEAR)]


def fold_scaling(layers: Sequence[Layer], center: ArrayLike, factor: ArrayLike) -> list[Layer]:
    """Return layers that compute from x what `layers` compute from (x − center) · factor."""
    kernel, bias, activation = layers[0]
    # The bias is computed from the rounded kernel, so that its rounding error is not multiplied by the center.
    kernel = (kernel * np.reshape(factor, (-1, 1))).astype(np.float32)
    shift = np.broadcast_to(center, len(kernel)).astype(np.float64) @ kernel
    return [Layer(kernel, bias - shift, activation), *layers[1:]]


def build_standardized_chain(layers: Sequence[Layer], center: ArrayLike, factor: ArrayLike, source: Node) -> Node:
    """Return `layers` applied to (source − center) · factor: a plain chain, unless the center is too far to fold."""
    offsets: Floats = np.asarray(center) * np.asarray(factor)
    if abs(offsets).max() > _MAX_FOLDED_OFFSET:
        # Subtracting a number near x is exact, whereas a sum of large products and a large bias cancels.
        rounded_center = np.asarray(center, source.dtype)
        source, center = build.scale(source, shift=-rounded_center), np.subtract(center, rounded_center)
    return build.chain(fold_scaling(layers, center, factor), source)
