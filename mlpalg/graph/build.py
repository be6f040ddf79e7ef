"""Constructors that return the simplest node for a step: none at all, where the step does nothing."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby, pairwise

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.graph import activations
from mlpalg.graph.activations import Activation
from mlpalg.graph.nodes import Activate, Concat, Dense, Input, Node, Operation, Reduce, Scale, Select


def activate(source: Node, activation: Activation | str) -> Node:
    if isinstance(activation, str):
        activation = activations.get_activation(activation)
    return source if activation == activations.LINEAR else Activate(source, activation)


def chain(layers: Sequence[tuple[ArrayLike, ArrayLike, Activation | str]], source: Node | None = None) -> Node:
    """Apply layers of (kernel as inputs × units, bias, activation) in turn to `source`, by default a new input."""
    node = source or Input(np.shape(layers[0][0])[0])
    for kernel, bias, activation in layers:
        node = activate(Dense(node, kernel, bias), activation)
    return node


def scale(source: Node, factor: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Node:
    node = Scale(source, factor, shift)
    return source if (node.factor == 1).all() and not node.shift.any() else node


def standardize(source: Node, center: ArrayLike, factor: ArrayLike) -> Node:
    """Return (source − center) · factor in two steps: as one, float32 would lose a small spread around a far center."""
    return scale(scale(source, shift=-np.asarray(center)), factor)


def select(source: Node, columns: Iterable[int]) -> Node:
    node = Select(source, columns)
    if isinstance(source, Select):
        node = Select(source.source, source.columns[node.columns])
    is_identity = node.width == node.source.width and (node.columns == np.arange(node.width)).all()
    return node.source if is_identity else node


def concat(sources: Sequence[Node]) -> Node:
    """Concatenate nodes. Adjacent selections from one node become one selection."""
    if len(sources) == 1:
        return sources[0]
    flat = [part for source in sources for part in (source.sources if isinstance(source, Concat) else [source])]
    parts: list[Node] = []
    for origin, run in groupby(flat, lambda part: part.source if isinstance(part, Select) else None):
        if origin is None:
            parts.extend(run)
        else:
            parts.append(select(origin, np.concatenate([part.columns for part in run if isinstance(part, Select)])))
    return parts[0] if len(parts) == 1 else Concat(parts)


def split(source: Node, widths: Sequence[int]) -> list[Node]:
    """Split a node into consecutive column ranges. A range made of whole sources of a Concat reads only those."""
    parts = source.sources if isinstance(source, Concat) else [source]
    part_offsets = accumulate((part.width for part in parts), initial=0)
    index_by_offset = {offset: index for index, offset in enumerate(part_offsets)}
    nodes = []
    for start, stop in pairwise(accumulate(widths, initial=0)):
        if start in index_by_offset and stop in index_by_offset:
            nodes.append(concat(parts[index_by_offset[start] : index_by_offset[stop]]))
        else:
            nodes.append(select(source, range(start, stop)))
    return nodes


def reduce(sources: Sequence[Node], operation: Operation) -> Node:
    """Take the max, min or sum. Nested maxima, or minima, become one, and count a repeated source once."""
    if operation != "sum":
        operands: list[Node] = []
        for source in sources:
            operands += source.sources if isinstance(source, Reduce) and source.operation == operation else [source]
        sources = list(dict.fromkeys(operands))
    return sources[0] if len(sources) == 1 else Reduce(sources, operation)
