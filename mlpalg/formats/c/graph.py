"""A graph as C: one static function for each node, and the statements that call them on one array of scratch values."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mlpalg.errors import FormatError
from mlpalg.formats.c.activations import format_activation, format_loop, format_normalization
from mlpalg.formats.c.dense import define_dense, get_padded_width
from mlpalg.formats.c.syntax import define_array, get_type_name
from mlpalg.graph.nodes import (
    Activate,
    Concat,
    Dense,
    L2Normalize,
    LayerNorm,
    Node,
    Product,
    Quotient,
    Reduce,
    Scale,
    Select,
)

_ACCUMULATIONS = {
    "sum": "y[i] + x[i]",
    "max": "x[i] > y[i] || x[i] != x[i] ? x[i] : y[i]",  # unlike fmax, this propagates NaN
    "min": "x[i] < y[i] || x[i] != x[i] ? x[i] : y[i]",
    "product": "y[i] * x[i]",
    "quotient": "y[i] / x[i]",
}


class GraphCode(NamedTuple):
    definitions: str
    statements: str  # from the array `input` to the array `output`
    stack_bytes: int


def generate_graph(nodes: Sequence[Node], int8: bool) -> GraphCode:
    """Return the code for nodes in topological order."""
    offsets, scratch_size = _allocate_scratch(nodes)
    pointers = {nodes[0]: "input"} | {node: f"values + {offset}" for node, offset in offsets.items()}
    definitions, statements = [], [f"{get_type_name(nodes[0].dtype)} values[{scratch_size}];"] if offsets else []
    for index, node in enumerate(nodes[1:], 1):
        sources = [pointers[source] for source in node.sources]
        definition, calls = _generate_node(f"node{index}", node, sources, pointers[node], int8)
        definitions.append(definition)
        statements += calls
    statements.append(_format_copy(pointers[nodes[-1]], "output", nodes[-1].width))
    itemsize = nodes[0].dtype.itemsize
    index_list_bytes = max((node.source.width * (8 + itemsize) for node in nodes if isinstance(node, Dense)), default=0)
    return GraphCode(
        "\n".join(filter(None, definitions)), "\n".join(statements), scratch_size * itemsize + index_list_bytes
    )


def _allocate_scratch(nodes: Sequence[Node]) -> tuple[dict[Node, int], int]:
    """Return each node's offset in the scratch array, and its size. A range is reused after its last consumer."""
    last_consumer = {source: node for node in nodes for source in node.sources}
    free_offsets: dict[int, list[int]] = defaultdict(list)  # by size
    offsets: dict[Node, int] = {}
    scratch_size = 0
    for node in nodes[1:]:
        size = get_padded_width(node.width)
        if free_offsets[size]:
            offsets[node] = free_offsets[size].pop()
        else:
            offsets[node], scratch_size = scratch_size, scratch_size + size
        for source in dict.fromkeys(node.sources):
            if last_consumer[source] is node and source in offsets:
                free_offsets[get_padded_width(source.width)].append(offsets[source])
    return offsets, scratch_size


def _generate_node(name: str, node: Node, sources: list[str], target: str, int8: bool) -> tuple[str, list[str]]:
    """Return the node's definitions, and the statements that compute it from the pointers `sources` into `target`."""
    loop, calls = format_loop(node.width), [f"{name}({source}, {target});" for source in sources]
    match node:
        case Dense():
            return define_dense(name, node, int8), calls
        case Scale():
            arrays = define_array(f"{name}_factor", node.factor) + define_array(f"{name}_shift", node.shift)
            body = f"{loop} y[i] = x[i] * {name}_factor[i] + {name}_shift[i];"
            return arrays + _define_function(name, node, body), calls
        case Select():
            columns = define_array(f"{name}_columns", node.columns)
            return columns + _define_function(name, node, f"{loop} y[i] = x[{name}_columns[i]];"), calls
        case Activate():
            return _define_function(name, node, format_activation(node.activation, node.width, node.dtype)), calls
        case LayerNorm() | L2Normalize():
            return _define_function(name, node, format_normalization(node)), calls
        case Reduce() | Product() | Quotient():
            function = _define_function(name, node, f"{loop} y[i] = {_ACCUMULATIONS[node.kind]};")
            return function, [_format_copy(sources[0], target, node.width), *calls[1:]]
        case Concat():
            return "", _format_concatenation(node, sources, target)
    raise FormatError(f"there is no C code for a {node.kind} node")


def _define_function(name: str, node: Node, body: str) -> str:
    real = get_type_name(node.dtype)
    signature = f"static void {name}(const {real} *restrict x, {real} *restrict y)"
    return f"{signature}\n{{\n{textwrap.indent(body, '    ')}\n}}\n"


def _format_concatenation(node: Concat, sources: list[str], target: str) -> list[str]:
    statements, offset = [], 0
    for pointer, source in zip(sources, node.sources, strict=True):
        statements.append(_format_copy(pointer, f"{target} + {offset}", source.width))
        offset += source.width
    return statements


def _format_copy(source: str, target: str, width: int) -> str:
    return f"copy_values({source}, {target}, {width});"
