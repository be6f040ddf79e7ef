"""A graph as a flat list of records, so that pickling it does not recurse."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mlpalg.graph.nodes import Node
from mlpalg.graph.traversal import list_nodes


class NodeRecord(NamedTuple):
    kind: type[Node]
    source_indices: list[int]
    attributes: dict[str, Any]
    name: str | None


def serialize_graph(output: Node) -> list[NodeRecord]:
    index_of = {node: index for index, node in enumerate(list_nodes(output))}
    return [
        NodeRecord(type(node), [index_of[source] for source in node.sources], node.attributes, node.name)
        for node in index_of
    ]


def deserialize_graph(records: Sequence[NodeRecord]) -> Node:
    nodes: list[Node] = []
    for kind, source_indices, attributes, name in records:
        nodes.append(kind.from_sources([nodes[index] for index in source_indices], **attributes).with_name(name))
    return nodes[-1]
