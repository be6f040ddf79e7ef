"""The nodes of a graph as the named layers that users see."""

from collections.abc import Sequence
from typing import NamedTuple

from mlpalg.errors import OperandError, format_list
from mlpalg.graph.activations import Activation
from mlpalg.graph.nodes import Activate, Node
from mlpalg.graph.traversal import find_consumers
from mlpalg.model.names import make_unique


class Layer(NamedTuple):
    """A node, together with the activation after it if that has no name of its own and is its only consumer.

    Attributes:
        name: The source file's name for it, or else its kind. A numeric suffix makes it unique.
        output: The node that holds the layer's value: `node`, or the activation after it.
        source_indices: The layers that it reads.
    """

    name: str
    node: Node
    output: Node
    source_indices: tuple[int, ...]

    @property
    def activation(self) -> Activation | None:
        return self.output.activation if isinstance(self.output, Activate) else None


def group_layers(nodes: Sequence[Node], input_name: str | None = None) -> tuple[Layer, ...]:
    """Return the layers of nodes in topological order. Layer 0 is the input."""
    consumers = find_consumers(nodes)
    layers = [Layer(input_name or "", nodes[0], nodes[0], ())]
    index_of = {nodes[0]: 0}
    for node in nodes[1:]:
        source_indices = tuple(index_of[source] for source in node.sources)
        previous = layers[source_indices[0]]
        if len(consumers[previous.output]) == 1 and _is_activation_of(node, previous):
            index_of[node] = source_indices[0]
            layers[source_indices[0]] = previous._replace(name=previous.name or node.name or "", output=node)
        else:
            index_of[node] = len(layers)
            layers.append(Layer(node.name or "", node, node, source_indices))
    stored_names = make_unique([layer.name for layer in layers if layer.name])
    stored = iter(stored_names)
    generated = iter(make_unique([layer.node.kind for layer in layers if not layer.name], stored_names))
    return tuple(layer._replace(name=next(stored if layer.name else generated)) for layer in layers)


def _is_activation_of(node: Node, layer: Layer) -> bool:
    has_one_name = not layer.name or node.name in (None, layer.name)
    return isinstance(node, Activate) and bool(layer.source_indices) and layer.activation is None and has_one_name


def find_layer(layers: Sequence[Layer], key: str | int) -> Layer:
    """Return the layer of that name or, failing that, of that index. A negative index counts from the end."""
    for layer in layers:
        if layer.name == key:
            return layer
    is_integer = isinstance(key, int) or key.removeprefix("-").isdecimal()
    if is_integer and -len(layers) <= int(key) < len(layers):
        return layers[int(key)]
    names = format_list([layer.name for layer in layers], max_count=30)
    raise OperandError(f"there is no layer {key!r}: the layers are {names}, with indices 0 to {len(layers) - 1}")
