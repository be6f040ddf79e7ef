"""Scheduling a graph of affine nodes and activations as a chain of Dense layers, each with one activation."""

from collections.abc import Sequence

import numpy as np

from mlpalg.errors import OperandError, format_list
from mlpalg.graph import build
from mlpalg.graph.activations import LINEAR, RELU, SELU_SCALE, SIGMOID, TANH, Activation
from mlpalg.graph.nodes import Activate, Dense, Node
from mlpalg.graph.output_analysis import is_activation
from mlpalg.graph.traversal import find_consumers, list_nodes
from mlpalg.transforms.flattening import affine
from mlpalg.transforms.flattening.affine import Affine

MAX_PARAMETERS = 250_000_000

# For these f(t) − f(−t) is t, times 1 + slope for the leaky one: two units carry any value through the layer.
_IDENTITY_PAIR_ACTIVATIONS = ("relu", "leaky_relu", "softplus", "swish", "gelu", "gelu_tanh", "hard_swish")
# These multiply a value that is not negative by a constant: one unit carries the output of a ReLU.
_POSITIVE_SLOPES = {"relu": 1.0, "leaky_relu": 1.0, "elu": 1.0, "selu": SELU_SCALE}


class NoChainError(OperandError):
    """Activations that cannot share a layer, or carry a value through one."""


def build_chain(output: Node) -> Node:
    """Return a chain for a graph without max or min."""
    for node in list_nodes(output)[1:]:
        if not (node.is_affine or isinstance(node, Activate)):
            raise OperandError(f"it has a {node.kind} layer, which Dense layers cannot compute exactly")
    builder = _ChainBuilder(output)
    while output not in builder.values:
        builder.add_next_layer()
    return builder.build_output()


def _rank_activation(activation: Activation) -> tuple[bool, bool]:
    """Activations that can carry a value come first: the others can be deferred past them, but not the reverse."""
    return activation.name not in _IDENTITY_PAIR_ACTIVATIONS, activation.name not in _POSITIVE_SLOPES


class _ChainBuilder:
    """A chain being built. `values` holds each node that is computed and still needed, in terms of its last layer."""

    def __init__(self, output: Node) -> None:
        nodes = list_nodes(output)
        self.output = output
        self.values = {nodes[0]: Affine(np.arange(output.input_width))}
        self._chain = nodes[0]
        self._parameter_count = 0
        self._index_of = {node: index for index, node in enumerate(nodes)}
        self._consumers = find_consumers(nodes)
        self._computed = {nodes[0]}
        self._compute_affine_nodes()

    def add_next_layer(self) -> None:
        """Add a layer for as many of the activations that are ready as can share one."""
        ready = sorted(self._find_ready_activations(), key=self._index_of.__getitem__)
        kinds = list(dict.fromkeys(node.activation for node in ready))
        chosen = min(kinds, key=_rank_activation)
        if chosen in (SIGMOID, TANH) and SIGMOID in kinds:
            chosen, batch = SIGMOID, [node for node in ready if node.activation in (SIGMOID, TANH)]
        else:
            batch = [node for node in ready if node.activation == chosen]
        computed = self._computed | set(batch)
        carried = [node for node in self.values if not computed.issuperset(self._consumers[node])]
        if not chosen.elementwise and len(batch) > 1:
            raise NoChainError(f"it has {len(batch)} separate {chosen} layers side by side, and a layer can hold one")
        if carried and chosen.name not in _IDENTITY_PAIR_ACTIVATIONS:
            if chosen.name not in _POSITIVE_SLOPES:
                others = [kind for kind in kinds if kind not in {node.activation for node in batch}]
                description = f"{format_list(others)} units" if others else "the result of a shorter branch"
                raise NoChainError(f"a {chosen} layer would have to carry {description}, which it cannot do exactly")
            self._add_layer(RELU, [], list(self.values))  # splits every value into two parts that are not negative
        self._add_layer(chosen, batch, carried)
        self._compute_affine_nodes()

    def build_output(self) -> Node:
        result, last = self.values[self.output], self._chain
        if result.matrix is None and isinstance(last, Activate) and isinstance(last.source, Dense):
            if np.array_equal(result.units, np.arange(last.width)):
                return last
            if last.activation.elementwise:
                layer = last.source
                return last.with_sources([Dense(layer.source, layer.kernel[:, result.units], layer.bias[result.units])])
        self._append_dense([result], LINEAR)
        return self._chain

    def _add_layer(self, activation: Activation, batch: Sequence[Activate], carried: Sequence[Node]) -> None:
        inputs: list[Affine] = []
        values: dict[Node, Affine] = {}
        width = 0

        def allocate_units(value: Affine) -> Affine:
            nonlocal width
            inputs.append(value)
            width += value.width
            return Affine(np.arange(width - value.width, width))

        for node in batch:
            if node.activation == activation:
                values[node] = allocate_units(self.values[node.source])
            else:  # tanh(t) = 2σ(2t) − 1
                values[node] = allocate_units(self.values[node.source].scale(2)).scale(2, -1)
        slope = _POSITIVE_SLOPES.get(activation.name) if is_activation(self._chain, RELU) else None
        for carried_node in carried:
            value = self.values[carried_node]
            prefers_one_unit = value.matrix is None or activation.name not in _IDENTITY_PAIR_ACTIVATIONS
            if slope and prefers_one_unit:
                matrix = value.matrix if slope == 1 else value.get_matrix() / slope
                values[carried_node] = Affine(allocate_units(Affine(value.units)).units, matrix, value.bias)
            else:
                units = np.concatenate([allocate_units(value).units, allocate_units(value.scale(-1)).units])
                identity = np.eye(value.width) / (1 + activation.parameter)
                values[carried_node] = Affine(units, np.vstack([identity, -identity]))
        self._append_dense(inputs, activation)
        self.values = values
        self._computed.update(batch)

    def _append_dense(self, inputs: Sequence[Affine], activation: Activation) -> None:
        self._parameter_count += (self._chain.width + 1) * sum(value.width for value in inputs)
        if self._parameter_count > MAX_PARAMETERS:
            raise OperandError(f"its block-diagonal matrices would exceed the limit of {MAX_PARAMETERS:,} parameters")
        kernel, bias = affine.concatenate_affine(inputs, np.arange(self._chain.width))
        self._chain = build.activate(Dense(self._chain, kernel, bias), activation)

    def _find_ready_activations(self) -> set[Activate]:
        consumers = (consumer for node in self.values for consumer in self._consumers[node])
        return {consumer for consumer in consumers if isinstance(consumer, Activate) and consumer not in self._computed}

    def _compute_affine_nodes(self) -> None:
        """Compute every node that needs no further layer, and release those that have no pending consumer."""
        pending = list(self.values)
        while pending:
            for consumer in self._consumers[pending.pop()]:
                is_pending = not isinstance(consumer, Activate) and consumer not in self._computed
                if is_pending and self._computed.issuperset(consumer.sources):
                    sources = [self.values[source] for source in consumer.sources]
                    self.values[consumer] = affine.apply_affine_node(consumer, sources)
                    self._computed.add(consumer)
                    pending.append(consumer)
        needed = [
            node for node in self.values if node == self.output or not self._computed.issuperset(self._consumers[node])
        ]
        self.values = {node: self.values[node] for node in sorted(needed, key=self._index_of.__getitem__)}
