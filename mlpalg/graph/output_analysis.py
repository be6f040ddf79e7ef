"""What the graph alone proves about its outputs: whether they are probabilities, and with which logit."""

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.activations import LOG_SOFTMAX, RELU, SIGMOID, SOFTMAX, Activation
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Activate, Concat, Dense, Node, Scale, Select
from mlpalg.graph.nodes.base import repeat_bounds
from mlpalg.graph.traversal import fold_graph, traverse_post_order

_TOLERANCE = 1e-6  # float32 weights that should sum to one do so within this


def is_activation(node: Node, activation: Activation) -> bool:
    return isinstance(node, Activate) and node.activation == activation


def is_one_minus(node: Node) -> bool:
    """Return whether the node is 1 − source."""
    return isinstance(node, Scale) and bool((node.factor == -1).all() and (node.shift == 1).all())


def subtract_from_one(probability: Node) -> Node:
    return probability.source if is_one_minus(probability) else build.scale(probability, -1, 1)


def find_probabilities(output: Node) -> Node | None:
    """Return `output` if it holds probabilities, the softmax if it holds a log-softmax, else None."""
    unselected = output.source if _is_column_selection(output) else output
    if is_activation(unselected, LOG_SOFTMAX):
        softmax = unselected.with_sources(unselected.sources, activation=SOFTMAX)
        return softmax if unselected is output else output.with_sources([softmax])
    return output if is_probability(output) else None


def is_probability(output: Node) -> bool:
    """Return whether interval arithmetic from the last activations bounds every output by [0, 1]."""
    lower, upper = fold_graph(output, _compute_head_bounds, should_descend=lambda node: not isinstance(node, Activate))
    return bool((lower >= -_TOLERANCE).all() and (upper <= 1 + _TOLERANCE).all())


def _compute_head_bounds(node: Node, sources: list[Floats]) -> Floats:
    if isinstance(node, Dense) and not is_mixing_layer(node):
        # A trained linear head can stay within [0, 1] by chance. That does not make it a probability.
        return repeat_bounds(-np.inf, np.inf, node.width)
    return repeat_bounds(0, 1, node.width) if _is_clipped(node) else node.compute_bounds(sources)


def clip_to_unit_interval(value: Node) -> Node:
    """Clip to [0, 1] with Dense layers alone, as relu(1 − relu(1 − value)), which `is_probability` recognizes."""
    for _ in range(2):
        value = Activate(Dense(value, -np.eye(value.width), 1), RELU)
    return value


def _is_clipped(node: Node) -> bool:
    """Return whether the node is relu(1 − t), for a t that is never negative."""
    if not is_activation(node, RELU) or not isinstance(layer := node.source, Dense):
        return False
    return is_activation(layer.source, RELU) and bool((layer.bias == 1).all() and (layer.kernel <= 0).all())


def _is_column_selection(node: Node) -> bool:
    """Return whether the node is a Select, or the Dense layer that `flatten` makes of one."""
    if isinstance(node, Dense):
        return not node.bias.any() and is_mixing_layer(node) and bool(np.isin(node.kernel, (0, 1)).all())
    return isinstance(node, Select)


def is_mixing_layer(node: Dense) -> bool:
    """Return whether the layer only selects, averages or complements its inputs, as those of `flatten` can."""
    return bool(np.abs(np.abs(node.kernel).sum(axis=0) - 1).max() <= 10 * _TOLERANCE)


def sums_to_one(output: Node) -> bool:
    """Return whether the outputs sum to one for every input, as those of a softmax or of [1 − p, p] do.

    Backpropagation through the affine nodes writes the sum as a constant plus a linear form in the last nonlinear
    nodes. The sum is constant if the coefficients vanish or, on a softmax, are equal.
    """
    nodes = traverse_post_order([output], lambda node: node.sources if node.is_affine else ())
    coefficients = {node: np.zeros((1, node.width)) for node in nodes} | {output: np.ones((1, output.width))}
    constant = 0.0
    for node in reversed(nodes):
        gradient = coefficients[node]
        if node.is_affine:
            zeros = [np.zeros((1, source.width)) for source in node.sources]
            offset = node.forward(zeros, node.weights)
            constant += float(np.vdot(offset, gradient))
            for source, term in zip(node.sources, node.backward(gradient, zeros, offset, node.weights), strict=True):
                coefficients[source] += term
        elif is_activation(node, SOFTMAX) and np.ptp(gradient) <= _TOLERANCE:
            constant += gradient[0, 0]
        elif np.abs(gradient).max() > _TOLERANCE:
            return False
    return bool(abs(constant - 1) <= 10 * _TOLERANCE)


def find_logit(probability: Node) -> Node | None:
    """Return the node z with probability = σ(z), where the graph has one."""
    if isinstance(probability, Select) and isinstance(probability.source, Concat) and probability.width == 1:
        parts = probability.source.sources
        if len(parts) == probability.source.width:  # as in scikit-learn's [1 − p, p]
            probability = parts[probability.columns[0]]
    if is_activation(probability, SIGMOID):
        return probability.source
    if isinstance(probability, Select) and is_activation(probability.source, SOFTMAX) and probability.source.width == 2:
        # softmax(u, v) gives the second class σ(v − u), and the first σ(u − v).
        logits, signs = probability.source.source, np.array([[1.0, -1.0], [-1.0, 1.0]])[:, probability.columns]
        if isinstance(logits, Dense):
            return logits.with_sources(logits.sources, kernel=logits.kernel @ signs, bias=logits.bias @ signs)
        return Dense(logits, signs)
    return None
