"""Reverse-mode automatic differentiation of a graph, by its weights and by its input."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Node
from mlpalg.graph.traversal import fold_graph, list_nodes


class _Step(NamedTuple):
    node: Node
    source_indices: list[int]
    weights: Sequence[Floats]
    weight_gradients: Sequence[Floats]  # empty unless the node is trainable


class DifferentiableGraph:
    """A graph whose trainable weights are views of one mutable vector.

    Callers silence numpy's overflow warnings, as for `Activation.apply`.

    Attributes:
        parameters: The trainable weights, flattened in the order of the nodes. An optimizer updates them in place.
        gradients: What `backward` last computed for `parameters`.
    """

    def __init__(self, output: Node, trainable: Collection[Node] = (), dtype: DTypeLike | None = None) -> None:
        nodes, trainable = list_nodes(output), set(trainable)
        index_of = {node: index for index, node in enumerate(nodes)}
        parameter_count = sum(node.parameter_count for node in nodes if node in trainable)
        self.parameters: Floats = np.empty(parameter_count, output.dtype if dtype is None else dtype)
        self.gradients: Floats = np.zeros_like(self.parameters)
        self._steps: list[_Step] = []
        self._depends_on_parameters: list[bool] = []
        offset = 0
        for node in nodes:
            weights, gradients = list(node.weights), []
            for index, weight in enumerate(weights if node in trainable else ()):
                span = slice(offset, offset := offset + weight.size)
                self.parameters[span] = weight.ravel()
                weights[index] = self.parameters[span].reshape(weight.shape)
                gradients.append(self.gradients[span].reshape(weight.shape))
            sources = [index_of[source] for source in node.sources]
            self._steps.append(_Step(node, sources, weights, gradients))
            self._depends_on_parameters.append(bool(gradients) or any(self._depends_on_parameters[i] for i in sources))

    def forward(self, rows: Floats) -> list[Floats]:
        """Return the value of every node, in the order of `list_nodes`. The last is the output."""
        values = [rows.astype(self.parameters.dtype, copy=False)]
        for node, source_indices, weights, _ in self._steps[1:]:
            values.append(node.forward([values[index] for index in source_indices], weights))
        return values

    def backward(self, values: Sequence[Floats], output_gradient: Floats) -> None:
        """Set `gradients`, given the result of `forward` and the gradient of a scalar by the output."""
        self._propagate(values, output_gradient, self._depends_on_parameters)

    def compute_input_gradient(self, values: Sequence[Floats], output_gradient: Floats) -> Floats:
        """Return the gradient by the input rows, given the result of `forward` and the gradient by the output."""
        return self._propagate(values, output_gradient, [True] * len(self._steps))[0]

    def _propagate(self, values: Sequence[Floats], output_gradient: Floats, is_needed: list[bool]) -> dict[int, Floats]:
        gradients = {len(self._steps) - 1: output_gradient}
        for index in range(len(self._steps) - 1, 0, -1):
            if not is_needed[index]:
                continue
            node, source_indices, weights, weight_gradients = self._steps[index]
            gradient, sources = gradients.pop(index), [values[source] for source in source_indices]
            if weight_gradients:
                node.compute_weight_gradients(gradient, sources, weight_gradients)
            if any(is_needed[source] for source in source_indices):
                terms = node.backward(gradient, sources, values[index], weights)
                for source, term in zip(source_indices, terms, strict=True):
                    gradients[source] = gradients[source] + term if source in gradients else term
        return gradients

    def build_output(self, output: Node | None = None) -> Node:
        """Return an immutable graph with the current parameters, and the same layer names.

        It is this graph, or that of `output`, which may share nodes with it.
        """
        current = {step.node: step.weights for step in self._steps if step.weight_gradients}

        def rebuild(node: Node, sources: list[Node]) -> Node:
            if node in current:
                return node.with_sources(sources, **dict(zip(node.weight_names, current[node], strict=True)))
            return node if tuple(sources) == node.sources else node.with_sources(sources)

        return fold_graph(output or self._steps[-1].node, rebuild)
