"""A network as the sequence of PyTorch modules that would compute it."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats import bare
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Activate, Dense, Input, LayerNorm, Node, Reduce, Scale


@dataclass
class Stage:
    """The parameters of one module, in float64.

    Attributes:
        name: The module's name, or "" if the node has none.
        weight: A Linear layer's kernel as inputs × units, a normalization's factors, or a PReLU's slopes.
        is_optional: Whether this is a leaky ReLU, which the original may or may not hold as a PReLU.
        following_batch_norm: The batch norm that reads this stage's output with no activation between them.
    """

    kind: type[bare.Linear | bare.BatchNorm | bare.LayerNorm | bare.PReLU]
    name: str
    weight: Floats
    bias: Floats
    is_optional: bool = False
    following_batch_norm: Stage | None = None

    def fold_output_scale(self, factor: Floats, shift: Floats) -> None:
        self.weight, self.bias = self.weight * factor, self.bias * factor + shift

    def fold_input_scale(self, factor: Floats, shift: Floats) -> None:
        if self.kind is bare.Linear:
            self.weight, self.bias = factor[:, None] * self.weight, self.bias + shift @ self.weight
        else:
            self.weight, self.bias = factor * self.weight, self.bias + shift * self.weight


def list_stages(output: Node, batch_norm_names: Collection[str]) -> list[Stage]:
    """Return the stages from input to output. A Scale that is not named as a batch norm is folded into a neighbor."""
    stages: list[Stage] = []
    pending_scales: list[Scale] = []  # between an activation and the next stage
    for node in _list_chain(output):
        if isinstance(node, Scale) and node.name not in batch_norm_names:
            if pending_scales or not isinstance(node.source, Dense | Scale | LayerNorm):
                pending_scales.append(node)
                continue
            stages[-1].fold_output_scale(node.factor, node.shift)
            if isinstance(node.source, LayerNorm):
                stages[-1].name = stages[-1].name or node.name or ""
        elif stage := _create_stage(node):
            while pending_scales and stage.kind in (bare.Linear, bare.BatchNorm):
                scale = pending_scales.pop()
                stage.fold_input_scale(scale.factor, scale.shift)
            if stage.kind is bare.BatchNorm and isinstance(node.source, Dense):
                stages[-1].following_batch_norm = stage
            stages.append(stage)
        if pending_scales and not isinstance(node, Scale):
            break
    if pending_scales:
        raise FormatError("the network has a scaling step with no dense layer next to it to fold it into")
    return stages


def _list_chain(output: Node) -> list[Node]:
    """Return the nodes after the input. A per-unit PReLU is represented by its last node."""
    chain = []
    node = output
    while not isinstance(node, Input):
        chain.append(node)
        if isinstance(node, Dense | Scale | Activate | LayerNorm):
            node = node.source
        elif _find_prelu_slopes(node) is not None:
            node = node.sources[0].source
        else:
            raise FormatError(
                f"the network is not a chain of layers: it has a {node.kind} node. Try `flatten()` first."
            )
    return chain[::-1]


def _find_prelu_slopes(node: Node) -> Floats | None:
    match node:
        case Reduce(sources=(Activate(source=source), Scale(factor=factor))):
            return -factor if bare.PReLU(-factor).build_node(source) == node else None
        case _:
            return None


def _create_stage(node: Node) -> Stage | None:
    """Return None for an activation without parameters."""
    name, zeros = node.name or "", np.zeros(node.width)
    if isinstance(node, Dense | Scale):
        weight, bias = (values.astype(np.float64) for values in node.weights)
        return Stage(bare.Linear if isinstance(node, Dense) else bare.BatchNorm, name, weight, bias)
    if isinstance(node, LayerNorm):
        return Stage(bare.LayerNorm, name, np.ones(node.width), zeros)
    if isinstance(node, Activate) and node.activation.name == "leaky_relu":
        return Stage(bare.PReLU, name, np.full(node.width, node.activation.parameter), zeros, is_optional=True)
    slopes = _find_prelu_slopes(node)
    return None if slopes is None else Stage(bare.PReLU, name, slopes, zeros)
