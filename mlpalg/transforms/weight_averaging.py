"""The mean of the weights of networks that have one architecture."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from mlpalg.errors import format_count, format_list
from mlpalg.graph.nodes import Node
from mlpalg.model.layers import Layer
from mlpalg.model.network import Network
from mlpalg.transforms.operands import create_mismatch_error

_REMEDY = (
    '`method="mean"` needs checkpoints of one model. `method="fit"` takes different architectures, '
    "and `merge()` different classes."
)


def average_weights(networks: Sequence[Network]) -> Node:
    """Return the first network's graph with the mean weights. The networks have aligned inputs."""
    leader = networks[0]
    for network in networks[1:]:
        if difference := _find_layer_difference(leader, network) or find_output_difference(leader, network):
            raise create_mismatch_error("fuse", leader, network, *difference, _REMEDY)
    rebuilt = {leader.nodes[0]: leader.nodes[0]}
    for node, *others in zip(*(network.nodes[1:] for network in networks), strict=True):
        weights = zip(node.weight_names, *(each.weights for each in (node, *others)), strict=True)
        means = {name: np.mean(arrays, axis=0, dtype=np.float64) for name, *arrays in weights}
        rebuilt[node] = node.with_sources([rebuilt[source] for source in node.sources], **means)
    return rebuilt[leader.output]


def _find_layer_difference(first: Network, second: Network) -> tuple[str, str] | None:
    """Describe the first layer that differs in more than its name and weights, as each network has it."""
    for index, layers in enumerate(zip_longest(first.layers, second.layers)):
        one, other = (_describe_layer(layer, index) for layer in layers)
        if one != other:
            names = [f" ({layer.name})" if layer else "" for layer in layers]
            return f"has {one} as layer {index}{names[0]}", f"has {other} as layer {index}{names[1]}"
    return None


def _describe_layer(layer: Layer | None, index: int) -> str:
    if layer is None:
        return "nothing"
    node = layer.node
    details = [
        f"{name} {format_list(np.ravel(value).tolist(), node.width)}"
        for name, value in node.attributes.items()
        if node.sources and name not in (*node.weight_names, "activation", "operation")
    ]
    if layer.activation:
        details.append(f"activation {layer.activation.name}({layer.activation.parameter:.9g})".removesuffix("(0)"))
    if layer.source_indices not in ((), (index - 1,)):
        details.append(f"source layers {format_list(layer.source_indices, len(layer.source_indices))}")
    return format_count(node.width, f"{node.kind} unit") + (f" with {' and '.join(details)}" if details else "")


def find_output_difference(first: Network, second: Network) -> tuple[str, str] | None:
    """Describe the head or class names of each network, if they show that the outputs do not correspond in order."""
    names, other_names = ([head.name for head in network.heads] for network in (first, second))
    if names != other_names and set(names) == set(other_names):
        return f"has the heads {format_list(names)}", f"has the heads {format_list(other_names)}"
    for head, other in zip(first.heads, second.heads, strict=False):
        if head.output_names and other.output_names and head.output_names != other.output_names:
            return f"has the outputs {format_list(head.output_names)}", f"has {format_list(other.output_names)}"
    return None
