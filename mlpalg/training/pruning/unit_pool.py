"""Building a narrow graph from the hidden units of one or several graphs that differ only in widths and weights.

Units are selected from the last layer to the first, so each layer has to predict only the units that remain in the
next. Dense layers are then refitted from the first to the last, against the original values, so each also corrects
the errors of those before it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.autodiff import DifferentiableGraph
from mlpalg.graph.nodes import Dense, Node, Scale
from mlpalg.graph.traversal import find_consumers, traverse_post_order
from mlpalg.training.pruning.least_squares import SubsetRegression, fit_ridge, select_inputs
from mlpalg.transforms.unit_groups import UnitGroups


def describe_topology(structure: UnitGroups) -> list[object]:
    """Return a value that is equal for graphs whose units can be pooled."""
    index_of = {node: index for index, node in enumerate(structure.nodes)}
    description: list[object] = []
    for node in structure.nodes:
        settings = [np.ravel(value).tolist() for key, value in node.attributes.items() if key not in node.weight_names]
        source_indices = [index_of[source] for source in node.sources]
        description.append((node.kind, settings, source_indices, len(structure.find_fixed_units(node))))
    return description + [[(index_of[node], len(units)) for node, units in g.units.items()] for g in structure.groups]


class UnitPool:
    """The units of several graphs, evaluated on `rows`.

    A candidate is an index into the channels of one group in all graphs, concatenated. A unit that is not removable,
    such as an output, stands for its mean over the graphs.
    """

    def __init__(self, structures: Sequence[UnitGroups], rows: Floats) -> None:
        self._structures, self._leader = structures, structures[0]
        self._consumers = find_consumers(self._leader.nodes)
        all_nodes = zip(*(structure.nodes for structure in structures), strict=True)
        self._counterparts = {nodes[0]: nodes for nodes in all_nodes}
        with np.errstate(all="ignore"):
            all_values = [DifferentiableGraph(structure.nodes[-1]).forward(rows) for structure in structures]
        self._values = dict(zip(self._leader.nodes, zip(*all_values, strict=True), strict=True))

    def select_candidates(self, widths: Sequence[int], rng: np.random.Generator) -> list[Integers]:
        """Return `widths[i]` candidates of each group i."""
        group_widths = np.sum([structure.widths for structure in self._structures], axis=0, dtype=int)
        selected: list[Integers] = [np.arange(width) for width in group_widths]
        for index in reversed(range(len(widths))):
            if widths[index] == group_widths[index]:
                continue
            regressions = [
                SubsetRegression(*self._build_regression(layer, units, selected), widths[index], rng)
                for node in self._leader.groups[index].units
                for layer in self._consumers[node]
                if isinstance(layer, Dense)
                for units in self._locate_candidates(index, node)
            ]
            selected[index] = select_inputs(regressions, widths[index]) if regressions else np.arange(widths[index])
        return selected

    def build_graph(self, selected: Sequence[Integers], frozen: set[Node]) -> Node:
        """Return the first graph with the `selected` candidates as its units, and refitted Dense layers."""
        # With one graph the candidates are its own channels. With several, they take the positions of its first ones.
        kept = selected if len(self._structures) == 1 else [np.arange(len(candidates)) for candidates in selected]
        selection = self._leader.create_selection(kept)
        values = {self._leader.nodes[0]: self._values[self._leader.nodes[0]][0]}
        for node in self._leader.nodes[1:]:
            rebuilt = selection.narrow_node(node)
            if node.weight_names and node not in frozen:
                gather = self._create_gatherer(node, selection.get_units(node), kept, selected)
                rebuilt = rebuilt.with_sources(rebuilt.sources, **self._fit_weights(node, rebuilt, gather, values))
            selection.rebuilt[node] = rebuilt
        return selection.rebuilt[self._leader.nodes[-1]]

    def _fit_weights(
        self, node: Node, rebuilt: Node, gather: Callable[[Sequence[Floats]], Floats], values: dict[Node, Floats]
    ) -> dict[str, Floats]:
        originals = self._counterparts[node]
        if isinstance(node, Dense):
            # A module without a bias could not load one, unless a batch norm follows that can absorb it.
            has_bias = node.bias.any() or any(isinstance(each, Scale) for each in self._consumers[node])
            has_same_inputs = all(original.source == rebuilt.source for original in originals)
            if not has_same_inputs or (not has_bias and any(original.weights[1].any() for original in originals)):
                inputs, targets = _evaluate_node(rebuilt.source, values), gather(self._values[node])
                return dict(zip(node.weight_names, fit_ridge(inputs, targets, bool(has_bias)), strict=True))
        return {name: gather([original.attributes[name] for original in originals]) for name in node.weight_names}

    def _locate_candidates(self, group_index: int, node: Node) -> Integers:
        """Return occurrences × candidates: indices into the units of the node's counterparts, concatenated."""
        nodes = self._counterparts[node]
        offsets = np.cumsum([0, *(each.width for each in nodes[:-1])])
        parts = zip(self._structures, nodes, offsets, strict=True)
        return np.hstack([structure.groups[group_index].units[each] + offset for structure, each, offset in parts])

    def _build_regression(self, layer: Node, inputs: Integers, selected: Sequence[Integers]) -> tuple[Floats, Floats]:
        """Return the values of the `inputs` of a Dense layer, and their kernel for its selected and its fixed units."""
        layers = self._counterparts[layer]
        row_offsets = np.cumsum([0, *(each.source.width for each in layers)])
        unit_offsets = np.cumsum([0, *(each.width for each in layers)])
        groups = [index for index, group in enumerate(self._leader.groups) if layer in group.units]
        parts = [self._locate_candidates(index, layer)[:, selected[index]].ravel() for index in groups]
        units = np.concatenate([np.empty(0, int), *parts])
        blocks = []
        for index, (structure, each) in enumerate(zip(self._structures, layers, strict=True)):
            is_own_input = (row_offsets[index] <= inputs) & (inputs < row_offsets[index + 1])
            kernel = each.weights[0][inputs[is_own_input] - row_offsets[index]]
            own_units = units - unit_offsets[index]
            hidden = kernel.take(own_units, axis=1, mode="clip") * ((own_units >= 0) & (own_units < each.width))
            blocks.append(np.hstack([hidden, kernel[:, structure.find_fixed_units(each)]]))
        return _take_units(self._values[layer.source], inputs), np.vstack(blocks)

    def _create_gatherer(
        self, node: Node, units: Integers, kept: Sequence[Integers], selected: Sequence[Integers]
    ) -> Callable[[Sequence[Floats]], Floats]:
        """Return a function from an array for each counterpart of `node`, with units last, to one for `units`."""
        indices = np.arange(node.width)
        for group_index, group in enumerate(self._leader.groups):
            if node in group.units:
                candidates = self._locate_candidates(group_index, node)[:, selected[group_index]]
                indices[group.units[node][:, kept[group_index]]] = candidates
        fixed = [
            each.find_fixed_units(own) for each, own in zip(self._structures, self._counterparts[node], strict=True)
        ]

        def gather_units(arrays: Sequence[Floats]) -> Floats:
            gathered = _take_units(arrays, indices[units])
            fixed_parts = [array[..., own] for array, own in zip(arrays, fixed, strict=True)]
            gathered[..., units.searchsorted(fixed[0])] = np.mean(fixed_parts, axis=0, dtype=np.float64)
            return gathered

        return gather_units


def _take_units(arrays: Sequence[Floats], indices: Integers) -> Floats:
    """Index the concatenation of `arrays` along the last axis, which is the slow axis of a node's value."""
    transposed = arrays[0].T if len(arrays) == 1 else np.concatenate([array.T for array in arrays])
    return transposed[indices].T


@np.errstate(all="ignore")
def _evaluate_node(output: Node, values: dict[Node, Floats]) -> Floats:
    """Return the value of `output`, and add it and those that it depends on to `values`."""
    for node in traverse_post_order([output], lambda node: () if node in values else node.sources):
        if node not in values:
            values[node] = node.forward([values[source] for source in node.sources], node.weights)
    return values[output]
