"""NOT, OR and AND of binary classifiers: the complement, sum and product of Peng's MLP algebra (arXiv:1701.04968).

By default OR is max and AND is min, which keep the operands' decisions and obey the laws of sets. With
`gate="sigmoid"` they are the paper's extra layer σ(λ·Σ outputs − θ), with λ = `steepness`.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from mlpalg.errors import OperandError
from mlpalg.graph import build
from mlpalg.graph.activations import SIGMOID, SOFTMAX
from mlpalg.graph.nodes import Activate, Concat, Dense, Node, Reduce, Scale, Select
from mlpalg.graph.output_analysis import is_activation, subtract_from_one
from mlpalg.graph.traversal import fold_graph
from mlpalg.model.network import Network
from mlpalg.transforms import formula
from mlpalg.transforms.alignment import align_inputs, concatenate_inputs
from mlpalg.transforms.gate_labels import combine_binary_heads, complement_head, select_positive_head
from mlpalg.transforms.operands import (
    build_result,
    check_operands,
    filter_sketches,
    get_positive_probability,
    join_heads,
)

Gate = Literal["exact", "sigmoid"]
DEFAULT_GATE_LAMBDA = 20.0


def complement(network: Network) -> Network:
    """Return the network that outputs 1 − p for each probability p of this one.

    A sigmoid head is negated in place, since 1 − σ(z) = σ(−z). So is a two-class softmax.
    """
    return build_complement(network, {})


def build_complement(network: Network, negations: dict[Node, Node]) -> Network:
    """Return `complement(network)`. Calls that share `negations` negate each node once, so nesting stays linear."""
    check_operands([network], "complement")
    parts = []
    for part in network.head_networks:
        probabilities = part.require_probabilities()
        if is_activation(probabilities, SIGMOID) or (is_activation(probabilities, SOFTMAX) and part.outputs == 2):
            output = probabilities.with_sources([_negate_logit(probabilities.source, negations)])
        else:
            output = subtract_from_one(probabilities)
        parts.append(part.with_head(complement_head(part.head), output))
    return join_heads(parts, network, formula.format_negation(network))


def add(*networks: Network, gate: Gate = "exact", steepness: float = DEFAULT_GATE_LAMBDA) -> Network:
    """Return max(a(x), b(x), ...): yes where any operand says yes. This is the union, not an average of weights."""
    return _apply_gate("add", "|", align_inputs(networks, "add"), gate, steepness)


def intersect(*networks: Network, gate: Gate = "exact", steepness: float = DEFAULT_GATE_LAMBDA) -> Network:
    """Return min(a(x), b(x), ...): yes where every operand says yes to the same input."""
    return _apply_gate("intersect", "&", align_inputs(networks, "intersect"), gate, steepness)


def multiply(*networks: Network, gate: Gate = "exact", steepness: float = DEFAULT_GATE_LAMBDA) -> Network:
    """Return min(a(x₁), b(x₂), ...) on the operands' inputs side by side: the Cartesian product."""
    check_operands(networks, "multiply")
    return _apply_gate("multiply", "*", concatenate_inputs(networks), gate, steepness)


def subtract(
    a: Network, b: Network, *, or_not: bool = False, gate: Gate = "exact", steepness: float = DEFAULT_GATE_LAMBDA
) -> Network:
    """Return min(a(x), 1 − b(x)), the set difference; or with `or_not`, max(a(x), 1 − b(x))."""
    a, b = _align_binary_pair(a, b, "subtract")
    result = (add if or_not else intersect)(a, complement(b), gate=gate, steepness=steepness)
    return result if or_not or gate != "exact" else replace(result, expression=formula.format_infix("-", [a, b]))


def exclusive_or(*networks: Network, gate: Gate = "exact", steepness: float = DEFAULT_GATE_LAMBDA) -> Network:
    """Return (a − b) | (b − a), and so on for more: yes where an odd number of the operands say yes."""
    check_operands(networks, "take the exclusive or of")
    if len(networks) == 1:
        return networks[0]
    if gate != "exact":
        return functools.reduce(lambda a, b: _build_exclusive_or(a, b, gate, steepness), networks)
    # The exact gate is associative. In a balanced tree, no operand is complemented more than log₂ n times.
    middle = (len(networks) + 1) // 2
    return _build_exclusive_or(exclusive_or(*networks[:middle]), exclusive_or(*networks[middle:]), gate, steepness)


def _build_exclusive_or(a: Network, b: Network, gate: Gate, gate_lambda: float) -> Network:
    a, b = _align_binary_pair(a, b, "take the exclusive or of")
    differences = (subtract(left, right, gate=gate, steepness=gate_lambda) for left, right in ((a, b), (b, a)))
    result = add(*differences, gate=gate, steepness=gate_lambda)
    return result if gate != "exact" else replace(result, expression=formula.format_infix("^", [a, b]))


def _align_binary_pair(a: Network, b: Network, verb: str) -> list[Network]:
    """Check both operands now, so that an error names them and not their complements."""
    pair = []
    for network in align_inputs([a, b], verb):
        probability = get_positive_probability(network, verb)
        pair.append(network.with_head(select_positive_head(network.head), probability))
    return pair


def _apply_gate(verb: str, symbol: str, networks: Sequence[Network], gate: Gate, gate_lambda: float) -> Network:
    probabilities = [get_positive_probability(network, verb) for network in networks]
    is_union = symbol == "|"
    if gate not in ("exact", "sigmoid"):
        raise OperandError(f"unknown gate {gate!r}; known: exact, sigmoid")
    if gate == "exact" or len(networks) == 1:
        output = _build_exact_gate(probabilities, "max" if is_union else "min")
        expression = formula.format_infix(symbol, networks)
    else:
        output = _build_sigmoid_gate(probabilities, is_union, gate_lambda)
        expression = formula.format_call(verb, networks, "gate=sigmoid", f"lambda={gate_lambda:g}")
    combine_labels = functools.partial(functools.reduce, operator.or_ if is_union else operator.and_)
    head = combine_binary_heads([network.head for network in networks], combine_labels)
    result = build_result(networks, output, head, expression)
    if head.classes:
        return replace(result, sketches=filter_sketches(result.sketches, [head]))
    rejected = set() if is_union else _find_rejected_labels(networks)
    return replace(result, sketches=tuple(sketch for sketch in result.sketches if sketch.label not in rejected))


def _find_rejected_labels(networks: Sequence[Network]) -> set[str]:
    """Return the labels that an operand is the complement of, which an intersection therefore does not keep."""
    label_sets = (network.head.positive_labels for network in networks)
    return {name for labels in label_sets if labels and labels.inverted for name in labels.names}


def _build_exact_gate(probabilities: Sequence[Node], operation: Literal["max", "min"]) -> Node:
    """Return the largest or smallest probability. As σ is increasing, max(σ(u), σ(v)) = σ(max(u, v))."""
    if all(is_activation(probability, SIGMOID) for probability in probabilities):
        return Activate(build.reduce([probability.source for probability in probabilities], operation), SIGMOID)
    return build.reduce(probabilities, operation)


def _build_sigmoid_gate(probabilities: Sequence[Node], is_union: bool, gate_lambda: float) -> Node:
    if not 0 < gate_lambda < math.inf:
        raise OperandError(f"λ must be positive, not {gate_lambda}")
    count = len(probabilities)
    threshold = gate_lambda / count if is_union else (count - 0.5) * gate_lambda
    return Activate(Dense(Concat(probabilities), np.full((count, 1), gate_lambda), -threshold), SIGMOID)


def _negate_logit(logit: Node, negations: dict[Node, Node]) -> Node:
    """Return −logit with no further layer: the sign passes through max and min, and into the last weights."""

    def visit(node: Node, negated_sources: list[Node]) -> Node:
        if node not in negations:
            negations[node] = _negate_node(node, negated_sources)
            negations.setdefault(negations[node], node)
        return negations[node]

    return fold_graph(logit, visit, lambda node: isinstance(node, Reduce | Concat | Select) and node not in negations)


def _negate_node(node: Node, negated_sources: list[Node]) -> Node:
    match node:
        case Dense():
            return node.with_sources(node.sources, kernel=-node.kernel, bias=-node.bias)
        case Scale() if (node.factor == -1).all() and not node.shift.any():
            return node.source
        case Scale():
            return node.with_sources(node.sources, factor=-node.factor, shift=-node.shift)
        case Reduce(operation="max" | "min"):
            return node.with_sources(negated_sources, operation="min" if node.operation == "max" else "max")
        case Reduce() | Concat() | Select():
            return node.with_sources(negated_sources)
    return Scale(node, -1)  # valid for every kind, at the cost of one node
