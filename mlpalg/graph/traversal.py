"""Graph traversal. Nothing here recurses, so depth is not limited."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from mlpalg.errors import NetworkError
from mlpalg.graph.nodes import Input, Node


def traverse_post_order[Vertex: Hashable](
    roots: Iterable[Vertex], get_sources: Callable[[Vertex], Iterable[Vertex]]
) -> list[Vertex]:
    """List the roots and their dependencies, each once and after all of its sources. A cycle is an error."""
    finished: dict[Vertex, None] = {}
    for root in roots:
        if root in finished:
            continue
        path = {root: iter(get_sources(root))}
        while path:
            vertex = next(reversed(path))
            for source in path[vertex]:
                if source in path:
                    raise NetworkError("the layers form a cycle")
                if source not in finished:
                    path[source] = iter(get_sources(source))
                    break
            else:
                finished[path.popitem()[0]] = None
    return list(finished)


def list_nodes(output: Node) -> list[Node]:
    """List the distinct nodes of a graph in topological order, from the input to `output`."""
    return traverse_post_order([output], lambda node: node.sources)


def find_consumers(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """Map each node to those of `nodes` that read it."""
    consumers = defaultdict(list)
    for node in nodes:
        for source in node.sources:
            consumers[source].append(node)
    return consumers


def fold_graph[Value](
    output: Node,
    visit: Callable[[Node, list[Value]], Value],
    should_descend: Callable[[Node], bool] = lambda node: True,
) -> Value:
    """Compute `visit(node, values of its sources)` in topological order, and return the value of `output`.

    A node for which `should_descend` is false is a leaf: it is visited with no values, and its sources are not visited.
    """

    def get_sources(node: Node) -> tuple[Node, ...]:
        return node.sources if should_descend(node) else ()

    values: dict[Node, Value] = {}
    for node in traverse_post_order([output], get_sources):
        values[node] = visit(node, [values[source] for source in get_sources(node)])
    return values[output]


def substitute_input(output: Node, new_input: Node) -> Node:
    """Return the graph of `output` with `new_input` in place of its input. The weights take the new dtype."""
    if new_input == Input(output.input_width, output.dtype):
        return output
    return fold_graph(output, lambda node, sources: node.with_sources(sources) if sources else new_input)
