"""The first layers of a network, and the affine preprocessing of the inputs that they read."""

from collections.abc import Iterator

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.nodes import Dense, Node, Scale, Select
from mlpalg.graph.traversal import find_consumers
from mlpalg.model.network import Network

MAX_INPUT_SCALE = 1e30  # leaves a margin below the float32 maximum for sampling noise

type NodeInput = tuple[Node, Integers, Floats, Floats]


def find_first_layers(network: Network) -> Iterator[NodeInput]:
    """Yield the first nodes that do more than select and scale features, as (node, columns, offset, scale).

    The node's input v stands for the value offset + scale · v of the features in `columns`.
    """
    consumers, width = find_consumers(network.nodes), network.inputs
    pending: list[NodeInput] = [(network.nodes[0], np.arange(width), np.zeros(width), np.ones(width))]
    while pending:
        node, columns, offset, scale = pending.pop()
        for consumer in consumers[node]:
            match consumer:
                case Select(columns=selected):
                    pending.append((consumer, columns[selected], offset[selected], scale[selected]))
                case Scale():
                    factor = np.where(consumer.factor == 0, 1, consumer.factor)
                    new_scale = np.clip(scale / factor, -MAX_INPUT_SCALE, MAX_INPUT_SCALE)
                    pending.append((consumer, columns, offset - new_scale * consumer.shift, new_scale))
                case _:
                    yield consumer, columns, offset, scale


def find_input_subspace(network: Network) -> Floats | None:
    """Return a matrix K, narrower than the input, if the graph shows that the outputs depend only on x @ K."""
    layers = list(find_first_layers(network))
    if not 0 < sum(layer.width for layer, *_ in layers) < network.inputs:
        return None
    blocks = []
    for layer, columns, _, scale in layers:
        if not isinstance(layer, Dense):
            return None
        blocks.append(np.zeros((network.inputs, layer.width)))
        np.add.at(blocks[-1], columns, layer.kernel / scale[:, None])
    return np.concatenate(blocks, axis=1)
