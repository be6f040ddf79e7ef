"""Removing the units that no output depends on."""

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.arrays import Integers, Mask
from mlpalg.graph.nodes import Node
from mlpalg.graph.traversal import list_nodes


def remove_unused_units(output: Node) -> Node:
    """Return the same function without the units that reach the output through zero weights, or not at all."""
    nodes = list_nodes(output)
    required = find_required_units(nodes)
    selection = MaskSelection(required)
    for node in nodes:
        if all(required[part].all() for part in (node, *node.sources)):
            sources = tuple(selection.rebuilt[source] for source in node.sources)
            selection.rebuilt[node] = node if sources == node.sources else node.with_sources(sources)
        elif required[node].any():
            selection.rebuilt[node] = node.select_units(selection.get_units(node), selection)
    return selection.rebuilt[output]


def find_required_units(nodes: list[Node]) -> dict[Node, Mask]:
    required = {node: np.full(node.width, node is nodes[0] or node is nodes[-1]) for node in nodes}
    for node in reversed(nodes):
        if not required[node].any():
            continue
        if not node.is_separable:
            required[node][:] = True
        for source, units in zip(node.sources, node.find_required_units(required[node]), strict=True):
            required[source] |= units
    return required


class MaskSelection:
    """The `UnitSelection` of a graph that is being rebuilt in topological order."""

    def __init__(self, required: dict[Node, Mask]) -> None:
        self._required = required
        self.rebuilt: dict[Node, Node] = {}

    def get_units(self, node: Node) -> Integers:
        return np.flatnonzero(self._required[node])

    def select(self, node: Node, units: Integers) -> Node:
        return build.select(self.rebuilt[node], np.searchsorted(self.get_units(node), units))
