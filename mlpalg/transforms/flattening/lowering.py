"""Lowering max, min and clipping activations to affine nodes and ReLUs: the first pass of `flatten`."""

import math

import numpy as np

from mlpalg.graph import build, output_analysis
from mlpalg.graph.activations import RELU, SIGMOID, SOFTMAX
from mlpalg.graph.nodes import Activate, Concat, Dense, Node, Reduce, Scale, Select
from mlpalg.graph.traversal import fold_graph, list_nodes

_SATURATION_LOGIT = 17.0  # σ(−17) is 4e-8: beyond it, a logit's exact value does not affect the output


def lower_extrema(output: Node) -> Node:
    """Replace each max and min by a tree of ReLUs."""
    limits = _compute_saturation_limits(output) if output.width == 1 else {}

    def lower_node(node: Node, sources: list[Node]) -> Node:
        if isinstance(node, Reduce) and node.operation != "sum":
            sign = 1 if node.operation == "max" else -1  # min(a, b) = −max(−a, −b)
            signed_sources = [build.scale(source, sign) for source in sources]
            return build.scale(_build_maximum(signed_sources, limits.get(node, math.inf)), sign)
        return node.with_sources(sources)

    return fold_graph(output, lower_node)


def _build_maximum(values: list[Node], limit: float) -> Node:
    """Return the maximum, by max(a, b) = a + relu(b − a). It need only be exact between −limit and limit.

    In float32 that formula loses b when a is near −10⁶. So with a finite `limit`, values are first clipped at −limit,
    which leaves no term much larger than the result.
    """
    floor = limit if limit < math.inf else 0.0
    if floor:
        values = [Activate(Scale(value, 1, floor), RELU) for value in values]
    while len(values) > 1:
        pairs = zip(values[::2], values[1::2], strict=False)
        maxima = [_build_sum(a, Activate(_build_sum(b, Scale(a, -1)), RELU)) for a, b in pairs]
        values = maxima + values[2 * len(maxima) :]
    return build.scale(values[0], 1, -floor)


def _compute_saturation_limits(output: Node) -> dict[Node, float]:
    """Return for each node the magnitude beyond which only its sign matters, because the sigmoid above it saturates."""
    nodes = list_nodes(output)
    limits = dict.fromkeys(nodes, 0.0) | {output: math.inf}
    for node in reversed(nodes):
        if output_analysis.is_activation(node, SIGMOID):
            source_limit = _SATURATION_LOGIT
        elif isinstance(node, Scale) and node.factor.all():
            source_limit = float(((limits[node] + np.abs(node.shift)) / np.abs(node.factor)).max())
        elif isinstance(node, Select | Concat) or (isinstance(node, Reduce) and node.operation != "sum"):
            source_limit = limits[node]
        else:
            source_limit = math.inf
        for source in node.sources:
            limits[source] = max(limits[source], source_limit)
    return limits


def lower_activations(output: Node) -> Node:
    """Except at the output, lower clipping activations and abs to two ReLUs, and two-class softmaxes to sigmoids."""

    def lower_node(node: Node, sources: list[Node]) -> Node:
        if isinstance(node, Activate) and node != output:
            name, parameter = node.activation
            if name == "capped_relu":
                return _build_clip(sources[0], parameter)
            if name == "hard_sigmoid":
                return _build_clip(Scale(sources[0], parameter, 0.5), 1)
            if name == "abs":
                return _build_sum(Activate(sources[0], RELU), Activate(Scale(sources[0], -1), RELU))
            if node.activation == SOFTMAX and node.width == 2:
                return Activate(Dense(sources[0], [[1, -1], [-1, 1]]), SIGMOID)
        return node.with_sources(sources)

    return fold_graph(output, lower_node)


def _build_clip(value: Node, cap: float) -> Node:
    """Return clip(value, 0, cap) as cap − relu(cap − relu(value)), in which nothing large cancels."""
    return Scale(Activate(Scale(Activate(value, RELU), -1, cap), RELU), -1, cap)


def _build_sum(a: Node, b: Node) -> Node:
    return Reduce([a, b], "sum")
