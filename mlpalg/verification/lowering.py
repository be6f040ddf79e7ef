"""Rewriting a network's nodes as scalar terms, exactly. A kind that has no relaxation is refused by name."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mlpalg.errors import OperandError
from mlpalg.graph.activations import SIGMOID, Activation, get_activation
from mlpalg.graph.nodes import Activate, Concat, Dense, Input, Node, Product, Reduce, Scale, Select
from mlpalg.graph.traversal import fold_graph
from mlpalg.verification.expressions import ONE, ExpressionGraph
from mlpalg.verification.relaxations import has_relaxation

_SOFTPLUS, _SQUARE = get_activation("softplus"), get_activation("square")


def lower_graph(graph: ExpressionGraph, output: Node) -> list[int]:
    """Add the graph of `output` to `graph`, and return a literal for each of its units."""
    return fold_graph(output, partial(_lower_node, graph))


def _lower_node(graph: ExpressionGraph, node: Node, sources: list[list[int]]) -> list[int]:
    match node:
        case Input():
            return graph.inputs
        case Dense():
            return _lower_dense(graph, node, sources[0])
        case Scale():
            units = zip(sources[0], node.factor, node.shift, strict=True)
            return [graph.add_sum([literal, ONE], [factor, shift]) for literal, factor, shift in units]
        case Select():
            return [sources[0][column] for column in node.columns]
        case Concat():
            return [literal for source in sources for literal in source]
        case Reduce():
            return [_lower_reduction(graph, node, operands) for operands in zip(*sources, strict=True)]
        case Product():
            return [_lower_product(graph, *operands) for operands in zip(*sources, strict=True)]
        case Activate() if node.activation.name in ("softmax", "log_softmax"):
            return _lower_softmax(graph, node.activation, sources[0])
        case Activate():
            return [_lower_activation(graph, node.activation, literal) for literal in sources[0]]
    layer = f" (the layer {node.name!r})" if node.name else ""
    raise OperandError(f"cannot verify a network with {type(node).__name__}{layer}: it has no relaxation")


def _lower_dense(graph: ExpressionGraph, node: Dense, source: list[int]) -> list[int]:
    literals, sums = np.array([ONE, *source]), []
    for weights in np.column_stack([node.bias, node.kernel.T]):
        is_nonzero = weights != 0
        sums.append(graph.add_sum(literals[is_nonzero], weights[is_nonzero]))
    return sums


def _lower_reduction(graph: ExpressionGraph, node: Reduce, operands: Sequence[int]) -> int:
    if node.operation == "sum":
        return graph.add_sum(operands, np.ones(len(operands)))
    sign = 1 if node.operation == "max" else -1
    return sign * graph.add_maximum([sign * operand for operand in operands])


def _lower_product(graph: ExpressionGraph, left: int, right: int) -> int:
    """Return a·b as ((a + b)² − (a − b)²) / 4."""
    squares = [graph.add_activation(_SQUARE, abs(graph.add_sum([left, right], [1, sign]))) for sign in (1, -1)]
    return graph.add_sum(squares, [0.25, -0.25])


def _lower_activation(graph: ExpressionGraph, activation: Activation, literal: int) -> int:
    """Write a piecewise linear function with ReLUs, on which branching is complete."""
    match activation.name:
        case "linear":
            return literal
        case "relu":
            return graph.add_relu(literal)
        case "leaky_relu":
            positive_part, slope = graph.add_relu(literal), activation.parameter
            return graph.add_sum([positive_part, positive_part, literal], [1, -slope, slope])
        case "abs":
            return graph.add_maximum([literal, -literal])
        case "capped_relu":
            return _lower_clip(graph, literal, activation.parameter)
        case "hard_sigmoid":
            return _lower_clip(graph, graph.add_sum([literal, ONE], [activation.parameter, 0.5]), 1)
    if not has_relaxation(activation):
        raise OperandError(f"cannot verify a network with the activation {activation}: it has no relaxation")
    return graph.add_activation(activation, literal)


def _lower_clip(graph: ExpressionGraph, literal: int, cap: float) -> int:
    positive_part, excess = graph.add_relu(literal), graph.add_relu(graph.add_sum([literal, ONE], [1, -cap]))
    result = graph.add_difference(positive_part, excess)
    graph.maxima[-result] = (-positive_part, graph.add_sum([ONE], [-cap]))
    return result


def _lower_softmax(graph: ExpressionGraph, activation: Activation, logits: list[int]) -> list[int]:
    """Write each probability as the sigmoid of its logit minus the log-sum-exp of the other logits."""
    is_logarithm = activation.name == "log_softmax"
    if len(logits) == 1:
        return [0 if is_logarithm else ONE]
    outputs = []
    for logit, others in zip(logits, _sum_other_logits(graph, logits, []), strict=True):
        odds = graph.add_difference(logit, others)
        output = -graph.add_activation(_SOFTPLUS, -odds) if is_logarithm else graph.add_activation(SIGMOID, odds)
        graph.softmax_logits[output] = ((activation, *logits), logit)
        outputs.append(output)
    return outputs


def _sum_other_logits(graph: ExpressionGraph, logits: list[int], outside: list[int]) -> list[int]:
    """Return, for each logit, the log-sum-exp of the other `logits` and of `outside`, with O(n) terms in total."""
    if len(logits) == 1:
        return outside
    left, right = logits[: len(logits) // 2], logits[len(logits) // 2 :]
    results = []
    for own, sibling in (left, right), (right, left):
        others = _add_log_sum_exp(graph, [*outside, _add_log_sum_exp(graph, sibling)])
        results += _sum_other_logits(graph, own, [others])
    return results


def _add_log_sum_exp(graph: ExpressionGraph, literals: list[int]) -> int:
    """Return a balanced tree of log(eᵃ + eᵇ) = a + softplus(b − a)."""
    if len(literals) == 1:
        return literals[0]
    middle = len(literals) // 2
    left, right = _add_log_sum_exp(graph, literals[:middle]), _add_log_sum_exp(graph, literals[middle:])
    excess = graph.add_activation(_SOFTPLUS, graph.add_difference(right, left))
    return graph.add_sum([left, excess], [1, 1])
