"""Counting the dead and the saturated units of each layer on some rows."""

import math
from typing import NamedTuple

import numpy as np

from mlpalg.errors import DataError
from mlpalg.graph.arrays import Floats, Mask
from mlpalg.graph.autodiff import DifferentiableGraph
from mlpalg.model.layers import Layer
from mlpalg.model.network import Network

_SATURATION_MARGIN = 0.01  # of the activation's range
_MIN_SATURATED_FRACTION = 0.95  # of the rows
_CHUNK_VALUE_COUNT = 1 << 22


class UnitCounts(NamedTuple):
    """A dead unit has one value on all rows. A saturated one is near a bound of its activation on nearly all."""

    dead_units: int
    saturated_units: int


@np.errstate(all="ignore")
def count_inactive_units(network: Network, rows: Floats) -> list[UnitCounts]:
    """Return the counts for each of `network.layers`, given encoded rows."""
    if not len(rows):
        raise DataError("there are no rows to count units on")
    graph = DifferentiableGraph(network.output)
    index_of = {node: index for index, node in enumerate(network.nodes)}
    first_values: list[Floats] = []
    is_varying = [np.zeros(layer.node.width, bool) for layer in network.layers]
    saturated_counts = [np.zeros(layer.node.width, int) for layer in network.layers]
    chunk_size = max(1, _CHUNK_VALUE_COUNT // sum(node.width for node in network.nodes))
    for start in range(0, len(rows), chunk_size):
        node_values = graph.forward(rows[start : start + chunk_size])
        layer_values = [node_values[index_of[layer.output]] for layer in network.layers]
        first_values = first_values or [values[0] for values in layer_values]
        for index, (layer, values) in enumerate(zip(network.layers, layer_values, strict=True)):
            is_varying[index] |= (values != first_values[index]).any(axis=0)
            saturated_counts[index] += _find_saturated_values(layer, values).sum(axis=0)
    min_count = _MIN_SATURATED_FRACTION * len(rows)
    return [
        UnitCounts(int((~varying).sum()), int((varying & (counts >= min_count)).sum()))
        for varying, counts in zip(is_varying, saturated_counts, strict=True)
    ]


def _find_saturated_values(layer: Layer, values: Floats) -> Mask:
    lower, upper = layer.activation.bounds if layer.activation else (-math.inf, math.inf)
    if math.isinf(upper - lower):
        return np.zeros(values.shape, bool)
    margin = _SATURATION_MARGIN * (upper - lower)
    return (values <= lower + margin) | (values >= upper - margin)
