"""Partial evaluation of a graph, some of whose inputs are constants."""

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.autodiff import DifferentiableGraph
from mlpalg.graph.nodes import Dense, Input, Node, Scale
from mlpalg.graph.traversal import list_nodes


@np.errstate(all="ignore")
def fold_constant_inputs(output: Node, input_values: Floats) -> Node:
    """Return the graph on only those inputs where `input_values` is NaN, with the other values folded in.

    Every node propagates NaN, so one forward pass tells which units are constant, and gives their values.
    """
    nodes = list_nodes(output)
    values = DifferentiableGraph(output, dtype=np.float64).forward(input_values[None])
    selection = _VariableUnits({node: value[0] for node, value in zip(nodes, values, strict=True)}, nodes[0])
    for node in nodes[1:]:
        if (units := selection.get_units(node)).size:
            rebuilt = node.select_units(units, selection)
            selection.rebuilt[node] = _fold_bias(node, rebuilt, selection) if isinstance(node, Dense) else rebuilt
    return selection.select(output, np.arange(output.width))


class _VariableUnits:
    """The `UnitSelection` that keeps the variable units, and materializes a constant where a node asks for one."""

    def __init__(self, values: dict[Node, Floats], old_input: Node) -> None:
        self.values = values
        self._input = Input(len(self.get_units(old_input)), old_input.dtype)
        self.rebuilt: dict[Node, Node] = {old_input: self._input}

    def get_units(self, node: Node) -> Integers:
        return np.flatnonzero(np.isnan(self.values[node]))

    def select(self, node: Node, units: Integers) -> Node:
        constants = self.values[node][units]
        is_variable = np.isnan(constants)
        columns = np.searchsorted(self.get_units(node), units)
        columns[~is_variable] = 0  # a constant reads any column, times 0
        selected = build.select(self.rebuilt.get(node, self._input), columns)
        return selected if is_variable.all() else Scale(selected, is_variable, np.where(is_variable, 0, constants))


def _fold_bias(original: Dense, rebuilt: Node, selection: _VariableUnits) -> Node:
    source_values = selection.values[original.source]
    is_constant = ~np.isnan(source_values)
    bias = original.bias + source_values[is_constant] @ original.kernel[is_constant]
    return rebuilt.with_sources(rebuilt.sources, bias=bias)
