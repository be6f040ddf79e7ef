"""The kinds of module that a file of bare weights can hold, and the nodes of each."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mlpalg.errors import format_list
from mlpalg.formats.tensors import Tensor
from mlpalg.graph import build, nodes
from mlpalg.graph.activations import get_activation
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Node

_MAX_LISTED_LAYERS = 30


@dataclass(frozen=True, eq=False)
class Linear:
    """x @ kernel + bias, with the kernel as inputs × units."""

    kernel: Floats
    bias: Floats | None = None

    @property
    def widths(self) -> tuple[int, ...]:
        """The widths of the input and of the output."""
        return self.kernel.shape

    def build_node(self, source: Node) -> Node:
        return nodes.Dense(source, self.kernel, 0.0 if self.bias is None else self.bias)


@dataclass(frozen=True, eq=False)
class _Normalization:
    gain: Floats
    offset: Floats
    epsilon: float

    @property
    def widths(self) -> tuple[int, ...]:
        return self.gain.size, self.gain.size


@dataclass(frozen=True, eq=False)
class BatchNorm(_Normalization):
    """(x − mean) / √(variance + epsilon) · gain + offset, with the running statistics."""

    mean: Floats
    variance: Floats

    def build_node(self, source: Node) -> Node:
        with np.errstate(all="ignore"):  # Scale refuses values that are not finite
            factor = self.gain / np.sqrt(self.variance.astype(float) + self.epsilon)
            return nodes.Scale(source, factor, self.offset - self.mean * factor)


class LayerNorm(_Normalization):
    """Each row standardized by its own mean and variance, then · gain + offset."""

    def build_node(self, source: Node) -> Node:
        return nodes.Scale(nodes.LayerNorm(source, self.epsilon), self.gain, self.offset)


@dataclass(frozen=True, eq=False)
class PReLU:
    """A leaky ReLU with one learned slope, or one for each unit."""

    slopes: Floats

    def build_node(self, source: Node) -> Node:
        if self.slopes.size == 1 and self.slopes.item() >= 0:
            return build.activate(source, get_activation("leaky_relu", self.slopes.item()))
        return Tensor(source, (source.width,)).apply_prelu(self.slopes).node


@dataclass(frozen=True)
class Unsupported:
    """Tensors or a module that no layer can be built from."""

    description: str


type Layer = Linear | BatchNorm | LayerNorm  # takes one entry of `activations=`
type Module = Layer | PReLU | Unsupported


def describe_layers(layers: Mapping[str, Layer]) -> str:
    descriptions = [
        f"{name} ({layer.widths[0]} -> {layer.widths[1]})"
        if isinstance(layer, Linear)
        else f"{name} ({type(layer).__name__} {layer.widths[0]})"
        for name, layer in layers.items()
    ]
    return format_list(descriptions, _MAX_LISTED_LAYERS)


def format_load_call(**arguments: list[str] | None) -> str:
    """Return an example call for an error message, without the arguments that are None.

    >>> format_load_call(layers=None, activations=["relu", "linear"])
    '`load(activations=["relu", "linear"])`'
    """
    keywords = [
        f"{name}=[{format_list([f'"{item}"' for item in items], _MAX_LISTED_LAYERS)}]"
        for name, items in arguments.items()
        if items is not None
    ]
    return f"`load({', '.join(keywords)})`"
