"""How far the weights and activations of the same-named layers of two networks differ."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from mlpalg.errors import format_list
from mlpalg.graph import build
from mlpalg.graph.arrays import Floats
from mlpalg.graph.evaluation import Program
from mlpalg.graph.nodes import Node
from mlpalg.metrics.agreement import DifferenceState
from mlpalg.metrics.batches import BATCH_VALUE_COUNT
from mlpalg.model.network import Network
from mlpalg.transforms.operands import create_mismatch_error


class LayerDifference(NamedTuple):
    """Absolute differences. Those of weights are None unless both layers have weights of equal shapes, and those of
    activations unless the widths are equal.

    Attributes:
        relative_weight_difference: ‖a − b‖ / max(‖a‖, ‖b‖), over all the layer's weights.
    """

    name: str
    widths: tuple[int, int]
    max_weight_difference: float | None
    relative_weight_difference: float | None
    max_activation_difference: float | None
    mean_activation_difference: float | None


class LayerComparator:
    """Compares the layers of two networks that have the same encoded inputs."""

    def __init__(self, a: Network, b: Network) -> None:
        counterparts = {layer.name: layer for layer in b.layers[1:]}
        self._pairs = [(layer, counterparts[layer.name]) for layer in a.layers[1:] if layer.name in counterparts]
        if not self._pairs:
            a_names, b_names = (format_list([layer.name for layer in each.layers[1:]]) for each in (a, b))
            remedy = "`layers=True` needs layers that have the same name"
            raise create_mismatch_error("compare", a, b, f"has the layers {a_names}", f"has {b_names}", remedy)
        comparable = [pair for pair in self._pairs if pair[0].output.width == pair[1].output.width]
        self._states = {layer.name: DifferenceState() for layer, _ in comparable}
        self._bounds = list(accumulate((layer.output.width for layer, _ in comparable), initial=0))
        # If only one of two layers includes its activation, their pre-activations are what corresponds.
        values = [(a.output, b.output) if a.activation and b.activation else (a.node, b.node) for a, b in comparable]
        self._programs = [Program(build.concat(nodes)) for nodes in zip(*values, strict=True)]

    def update(self, rows: Floats) -> None:
        if not self._states:
            return
        step = max(1, BATCH_VALUE_COUNT // self._bounds[-1])
        for start in range(0, len(rows), step):
            first, second = (program(rows[start : start + step]) for program in self._programs)
            for state, (low, high) in zip(self._states.values(), pairwise(self._bounds), strict=True):
                state.update(first[:, low:high], second[:, low:high])

    def compute_differences(self) -> tuple[LayerDifference, ...]:
        differences = []
        for a, b in self._pairs:
            state = self._states.get(a.name)
            activations = (state.max_difference, state.mean_difference) if state else (None, None)
            widths = a.output.width, b.output.width
            differences.append(LayerDifference(a.name, widths, *_compare_weights(a.node, b.node), *activations))
        return tuple(differences)


def _compare_weights(a: Node, b: Node) -> tuple[float | None, float | None]:
    """Return the maximum and the relative difference."""
    a_shapes, b_shapes = ([weight.shape for weight in node.weights] for node in (a, b))
    if not a_shapes or a.kind != b.kind or a_shapes != b_shapes:
        return None, None
    first, second = (np.concatenate([weight.ravel() for weight in node.weights], dtype=np.float64) for node in (a, b))
    difference, norm = np.abs(first - second), max(np.linalg.norm(first), np.linalg.norm(second))
    return float(difference.max()), float(np.linalg.norm(difference) / norm) if norm else 0.0
