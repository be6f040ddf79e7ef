"""Which units of a graph can only be removed together.

A channel is a set of units that elementwise nodes tie to each other: a unit of a Dense layer, with its batch norm, its
activation, and any unit that a residual connection adds to it. A group holds the channels that pass through the same
nodes. In a chain, the groups are the hidden layers.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Integers
from mlpalg.graph.nodes import Activate, Concat, Dense, Input, Node, Select
from mlpalg.graph.traversal import list_nodes
from mlpalg.transforms.unused_units import MaskSelection


class UnitGroup(NamedTuple):
    """Interchangeable channels.

    Attributes:
        units: For each node that the channels pass through, their unit indices as occurrences × channels. A channel
            occurs twice in a Dense layer whose two halves are multiplied.
    """

    channels: Integers
    units: dict[Node, Integers]

    @property
    def width(self) -> int:
        return len(self.channels)


class ChannelSelection(MaskSelection):
    """Rebuilds each node as one node of the same kind and name, which whole channels make possible."""

    def select(self, node: Node, units: Integers) -> Node:
        return self.rebuilt[node]  # every kind but Select reads exactly the kept units of its sources

    def narrow_node(self, node: Node) -> Node:
        """Return the node with only its kept units, on its rebuilt sources."""
        if not isinstance(node, Select):
            return node.select_units(self.get_units(node), self)
        columns = self.get_units(node.source).searchsorted(node.columns[self.get_units(node)])
        return node.with_sources([self.rebuilt[node.source]], columns=columns)


class UnitGroups:
    """The removable channels of a graph.

    The inputs, the outputs, the units of a softmax and those of `fixed_nodes` are not removable.

    Attributes:
        groups: In the order of their first Dense layers.
    """

    def __init__(self, output: Node, fixed_nodes: Collection[Node] = ()) -> None:
        self.nodes = list_nodes(output)
        self._channels, self._channel_count = _assign_channels(self.nodes)
        softmaxes = [node for node in self.nodes if isinstance(node, Activate) and not node.is_separable]
        self._is_fixed = np.zeros(self._channel_count, bool)
        for node in (self.nodes[0], output, *softmaxes, *fixed_nodes):
            self._is_fixed[self._channels[node]] = True
        self.groups = self._build_groups()

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(group.width for group in self.groups)

    def find_fixed_units(self, node: Node) -> Integers:
        return np.flatnonzero(self._is_fixed[self._channels[node]])

    def create_selection(self, kept: Sequence[Integers]) -> ChannelSelection:
        """Return an empty selection that keeps the channels at the indices `kept[i]` of each group i."""
        is_kept = self._is_fixed.copy()
        for group, indices in zip(self.groups, kept, strict=True):
            is_kept[group.channels[indices]] = True
        selection = ChannelSelection({node: is_kept[channels] for node, channels in self._channels.items()})
        selection.rebuilt[self.nodes[0]] = self.nodes[0]
        return selection

    def select_channels(self, kept: Sequence[Integers]) -> Node:
        """Return the graph with only the channels `kept[i]` of each group i, and otherwise unchanged weights."""
        selection = self.create_selection(kept)
        for node in self.nodes[1:]:
            selection.rebuilt[node] = selection.narrow_node(node)
        return selection.rebuilt[self.nodes[-1]]

    def _build_groups(self) -> list[UnitGroup]:
        # The hash of a channel is a random linear form in its number of occurrences in each node.
        coefficients = np.random.default_rng(0).integers(1 << 63, size=len(self.nodes), dtype=np.uint64)
        hashes = np.zeros(self._channel_count, np.uint64)
        for node, coefficient in zip(self.nodes, coefficients, strict=True):
            np.add.at(hashes, self._channels[node], coefficient)
        removable = np.flatnonzero(~self._is_fixed)
        members: dict[int, list[int]] = {}
        for channel, key in zip(removable.tolist(), hashes[removable].tolist(), strict=True):
            members.setdefault(key, []).append(channel)
        groups = {key: UnitGroup(np.array(channels), {}) for key, channels in members.items()}
        for node, channels in self._channels.items():
            order = np.argsort(channels, kind="stable")
            order = order[~self._is_fixed[channels[order]]]
            keys = hashes[channels[order]]
            for key in np.unique(keys).tolist():
                groups[key].units[node] = order[keys == key].reshape(groups[key].width, -1).T
        return list(groups.values())


def _assign_channels(nodes: Sequence[Node]) -> tuple[dict[Node, Integers], int]:
    """Return the channel of each unit of each node, and the number of channels."""
    identifiers: dict[Node, Integers] = {}
    ties = [np.empty((2, 0), int)]
    count = 0
    for node in nodes:
        sources = [identifiers[source] for source in node.sources]
        if isinstance(node, Input | Dense):
            identifiers[node] = np.arange(count, count := count + node.width)
        elif isinstance(node, Select):
            identifiers[node] = sources[0][node.columns]
        elif isinstance(node, Concat):
            identifiers[node] = np.concatenate(sources)
        else:  # as in `Node.select_units`, unit i of every other kind corresponds to unit i of each source
            identifiers[node] = sources[0]
            ties += [np.array([sources[0], other]) for other in sources[1:]]
    roots, channels = np.unique(_find_components(np.hstack(ties), count), return_inverse=True)
    return {node: channels[units] for node, units in identifiers.items()}, len(roots)


def _find_components(edges: Integers, vertex_count: int) -> Integers:
    """Return the lowest vertex of each vertex's connected component. `edges` is 2 × the number of edges."""
    roots = np.arange(vertex_count)
    while (roots[edges[0]] != roots[edges[1]]).any():
        lower = roots[edges].min(axis=0)
        for endpoints in edges:
            np.minimum.at(roots, endpoints, lower)
        roots = roots[roots]
    return roots
