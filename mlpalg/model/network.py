"""The Network: a graph, and what is known about its inputs and outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

import mlpalg
from mlpalg.errors import NetworkError, OperandError, format_list
from mlpalg.graph import build
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.evaluation import Program
from mlpalg.graph.nodes import Activate, Dense, Node
from mlpalg.graph.serialization import NodeRecord, deserialize_graph, serialize_graph
from mlpalg.graph.traversal import list_nodes
from mlpalg.model.decisions import DecisionRule
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.layers import Layer, group_layers
from mlpalg.model.output_spec import Head, Logits, OutputSpec, Task, infer_head
from mlpalg.model.python_inputs import encode_python_input
from mlpalg.model.sketch import Sketch


@dataclass(frozen=True, init=False, repr=False)
class Network:
    """An immutable network. Call it on raw rows to get rows × outputs.

    Without `output_spec`, it has one head, with the given `logits` and `task` or else the task that the graph is
    evidence for. `features` and `classes` name the columns of the schema and the classes of the heads.

    Attributes:
        output: The last node of the graph.
        expression: The formula that made the network.
        epsilon: The radius of a characteristic network.
        sketches: Summaries of the training data, in terms of the graph's inputs.
        origin: The file that the network was read from, for messages. It is never stored.

    >>> half = Network(build.chain([([[1.0], [0.0]], [0.0], "sigmoid")]), features=("x", "y"))
    >>> half.task, half.decide([[2, 0], [-2, 0]]).tolist(), (~half).decide([[2, 0], [-2, 0]]).tolist()
    ('binary', [1, 0], [0, 1])
    """

    output: Node
    schema: InputSchema
    output_spec: OutputSpec
    expression: str | None
    epsilon: float | None
    sketches: tuple[Sketch, ...]
    origin: str | None = field(compare=False)

    def __init__(
        self,
        output: Node,
        schema: InputSchema | None = None,
        output_spec: OutputSpec | None = None,
        *,
        features: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
        logits: Logits | None = None,
        task: Task | None = None,
        expression: str | None = None,
        epsilon: float | None = None,
        sketches: Sequence[Sketch] = (),
        origin: str | None = None,
    ) -> None:
        if output_spec is not None and (logits or task):
            raise TypeError("logits and task describe the inferred head, so they cannot be given with output_spec")
        schema = schema or InputSchema(output.input_width)
        output_spec = output_spec or OutputSpec((infer_head(output, logits, task),))
        vars(self).update(
            output=output,
            schema=schema if features is None else schema.with_column_names(features),
            output_spec=output_spec if classes is None else output_spec.with_classes(classes),
            expression=expression,
            epsilon=epsilon,
            sketches=tuple(sketches),
            origin=origin,
        )
        self._validate()

    def _validate(self) -> None:
        if (self.schema.width, self.output_spec.width) != (self.inputs, self.outputs):
            raise NetworkError(
                f"the schema and heads describe {self.schema.width} inputs and {self.output_spec.width} outputs, "
                f"but the graph has {self.inputs} and {self.outputs}"
            )
        if self.epsilon is not None and not 0 < self.epsilon < math.inf:
            raise NetworkError(f"epsilon must be positive, not {self.epsilon}")
        if any(not 0 <= min(sketch.columns) <= max(sketch.columns) < self.inputs for sketch in self.sketches):
            raise NetworkError(f"a sketch covers columns that are not among the {self.inputs} inputs")

    # The graph

    @property
    def inputs(self) -> int:
        """The width of the graph's input: after encoding, if the schema has encodings."""
        return self.output.input_width

    @property
    def outputs(self) -> int:
        return self.output.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.output.dtype

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The distinct nodes, from the input to the output."""
        return tuple(list_nodes(self.output))

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        tensors = self.schema.tensors
        return group_layers(self.nodes, tensors[0].name if len(tensors) == 1 else None)

    @property
    def parameters(self) -> int:
        return sum(node.parameter_count for node in self.nodes)

    @property
    def plain(self) -> bool:
        """Whether this is a chain of Dense layers, each with at most one activation."""
        return all(isinstance(node.source if isinstance(node, Activate) else node, Dense) for node in self.nodes[1:])

    # What the inputs and outputs mean

    @property
    def features(self) -> tuple[str, ...] | None:
        """The names of the raw columns."""
        return self.schema.column_names

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.output_spec.classes

    @property
    def task(self) -> Task:
        return self.output_spec.task

    @property
    def heads(self) -> tuple[Head, ...]:
        return self.output_spec.heads

    @property
    def head(self) -> Head:
        """The only head. Several are an error, since no decision or probability spans heads."""
        if len(self.heads) > 1:
            names = format_list([head.name for head in self.heads])
            raise OperandError(f"{self.title} has several heads ({names}). Select one with `component(name=HEAD)`")
        return self.heads[0]

    @property
    def is_yes_no(self) -> bool:
        """Whether the network is one binary classifier."""
        return len(self.heads) == 1 and self.task == "binary"

    @property
    def title(self) -> str:
        """What to call the network in a message."""
        return self.origin or self.expression or "the network"

    @cached_property
    def probabilities(self) -> Node | None:
        """The only head's outputs if they are probabilities, their activation if they are logits, else None."""
        return None if self.head.task == "regression" else self.head.find_probabilities(self.output)

    def require_probabilities(self) -> Node:
        """Return `probabilities`, or explain why there are none."""
        if self.probabilities is not None:
            return self.probabilities
        if self.task == "regression":
            raise OperandError(
                f"{self.title} is a regressor, so its outputs are not probabilities. "
                "If it is a classifier, say so first with `convert(task=TASK)`"
            )
        raise OperandError(
            f"the outputs of {self.title} are not probabilities, and nothing says that they are logits. "
            f'If they are, say so first with `convert(head="{"sigmoid" if self.outputs == 1 else "softmax"}")`'
        )

    # Derived networks

    def with_head(self, head: Head, output: Node | None = None) -> Network:
        """Return the network with this single head and, if given, another graph on the same inputs."""
        return replace(self, output=output or self.output, output_spec=replace(self.output_spec, heads=(head,)))

    def with_features(self, features: Sequence[str] | None) -> Network:
        return replace(self, schema=self.schema.with_column_names(features))

    def with_classes(self, classes: Sequence[str] | None) -> Network:
        return replace(self, output_spec=self.output_spec.with_classes(classes))

    @cached_property
    def head_networks(self) -> tuple[Network, ...]:
        """A single-head network for each head."""
        if len(self.heads) == 1:
            return (self,)
        outputs = build.split(self.output, [head.width for head in self.heads])
        return tuple(map(self.with_head, self.heads, outputs, strict=True))

    @cached_property
    def without_encodings(self) -> Network:
        """The network that takes the graph's inputs, as `encode` returns them, in place of raw columns."""
        if self.schema.is_identity:
            return self
        return replace(self, schema=InputSchema(self.inputs, self.schema.input_names))

    # Evaluation

    def encode(self, x: Any) -> Floats:
        """Return the graph's input for raw rows. The columns of a data frame or mapping are matched by name."""
        return encode_python_input(self.schema, x, self.title)

    def __call__(self, x: Any) -> Floats:
        """Return the outputs in `dtype`: rows × outputs, or only outputs for a single row given as a vector."""
        outputs = self._program(rows := self.encode(x))
        return outputs[0] if rows is not x and len(outputs) == 1 and np.ndim(x) == 1 else outputs

    def log_odds(self, x: Any) -> Floats:
        """Return log(p / (1 − p)) of each output, rows × outputs. Unlike the probabilities, these never saturate."""
        rows = self.encode(x)
        for network in self.head_networks:
            network.require_probabilities()
        return np.hstack([network._decision_rule.log_odds(rows) for network in self.head_networks])

    def decide(self, x: Any, outputs: Floats | None = None) -> Integers:
        """Return each row's decision: 1 or 0 from a binary head, else the index of the largest output.

        A multilabel head gives rows × outputs of 1 or 0, and several heads give their decisions side by side. Pass
        `outputs` if they are already computed for `x`.
        """
        rows = self.encode(x)
        outputs = self._program(rows) if outputs is None else outputs.reshape(len(rows), self.outputs)
        decisions = []
        for network, columns in zip(self.head_networks, self.output_spec.slices, strict=True):
            if network.outputs == 1 or network.task in ("multilabel", "regression"):
                network.require_probabilities()
            decisions.append(network._decision_rule.decide(rows, outputs[:, columns]))
        return decisions[0] if len(decisions) == 1 else np.column_stack(decisions)

    @cached_property
    def _program(self) -> Program:
        return Program(self.output)

    @cached_property
    def _decision_rule(self) -> DecisionRule:
        return DecisionRule(self.head, self.output, self.probabilities)

    def __repr__(self) -> str:
        sizes = f"{self.inputs} -> {self.outputs}, {self.parameters} parameters"
        return f"<Network {self.expression or 'unnamed'}: {sizes}>"

    def __reduce__(self) -> tuple[object, ...]:
        state = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "output"}
        return _unpickle_network, (serialize_graph(self.output), state)

    # The operators are aliases of public functions, which `mlpalg` resolves by name on first use.

    def __invert__(self) -> Network:
        return mlpalg.complement(self)

    def __or__(self, other: Network) -> Network:
        return mlpalg.add(self, other)

    def __and__(self, other: Network) -> Network:
        return mlpalg.intersect(self, other)

    def __sub__(self, other: Network) -> Network:
        return mlpalg.subtract(self, other)

    def __mul__(self, other: Network) -> Network:
        return mlpalg.multiply(self, other)

    def __xor__(self, other: Network) -> Network:
        return mlpalg.exclusive_or(self, other)

    __add__ = __or__

    def __bool__(self) -> NoReturn:
        """Raise, since `a and b` would otherwise return `b`, which looks like a result."""
        raise TypeError(
            "a Network has no truth value: combine networks with &, | and ~, not with and, or and not. "
            "To test for None, write 'is None'"
        )


def _unpickle_network(records: Sequence[NodeRecord], state: dict[str, Any]) -> Network:
    return Network(deserialize_graph(records), **state)
