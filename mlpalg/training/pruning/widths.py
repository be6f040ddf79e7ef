"""Dividing a parameter budget among the hidden layers."""

from collections.abc import Sequence

import numpy as np

from mlpalg.graph.nodes import Dense, Node
from mlpalg.transforms.unit_groups import UnitGroups

_DEPTH_EXPONENT = 2


class ParameterCounter:
    """The parameter count of a graph, as a quadratic polynomial in the widths of its unit groups."""

    def __init__(self, structure: UnitGroups) -> None:
        self._max_widths = np.array(structure.widths)
        depths = _count_following_layers(structure.nodes)
        group_depths = [max(depths[node] for node in group.units) for group in structure.groups]
        self._error_weights = np.maximum(group_depths, 1) ** _DEPTH_EXPONENT
        # Index 0 of each axis is the polynomial's constant term, and index i the width of group i − 1.
        self._coefficients = np.zeros((len(structure.groups) + 1,) * 2, np.int64)
        terms: dict[Node, dict[int, int]] = {
            node: {0: len(structure.find_fixed_units(node))} for node in structure.nodes
        }
        for index, group in enumerate(structure.groups, 1):
            for node, units in group.units.items():
                terms[node][index] = len(units)
        for node in structure.nodes:
            per_unit = {0: node.parameter_count // node.width}
            if isinstance(node, Dense):
                per_unit = terms[node.source] | {0: terms[node.source][0] + 1}
            block = np.ix_(list(per_unit), list(terms[node]))
            self._coefficients[block] += np.outer(list(per_unit.values()), list(terms[node].values()))

    def count_parameters(self, widths: Sequence[int]) -> int:
        variables = np.array([1, *widths])
        return int(variables @ self._coefficients @ variables)

    def allocate_widths(self, max_parameters: int) -> tuple[int, ...]:
        """Return widths of at most `max_parameters`, which must allow one unit in each group.

        Each step adds the unit with the largest reduction of error per parameter. The error of a layer is modelled as
        (layers that follow / width)², since no later layer can restore what an earlier one discards. So a layer on
        many inputs, whose units are expensive, gets fewer than its share, and the first of several equal ones more.
        """
        widths = np.ones_like(self._max_widths)
        symmetric = self._coefficients + self._coefficients.T
        costs = symmetric[1:].sum(axis=1) + self._coefficients.diagonal()[1:]
        remaining = max_parameters - self.count_parameters(widths.tolist())
        while (is_affordable := (widths < self._max_widths) & (costs <= remaining)).any():
            reductions = self._error_weights * (widths**-2.0 - (widths + 1) ** -2.0)
            index = int(np.argmax(is_affordable * reductions / costs))
            remaining -= int(costs[index])
            widths[index] += 1
            costs += symmetric[1:, index + 1]
        return tuple(widths.tolist())


def _count_following_layers(nodes: Sequence[Node]) -> dict[Node, int]:
    """Return, for each node, the most Dense layers on any path from it to the output."""
    counts = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        for source in node.sources:
            counts[source] = max(counts[source], counts[node] + isinstance(node, Dense))
    return counts
