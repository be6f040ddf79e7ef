"""The graph inputs of a model that is being read.

An encoder in the model adds graph inputs, so their number is known only at the end. Until then every node reads a
provisional Input, whose columns are the raw columns, then a placeholder, then the encodings found so far.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from mlpalg.errors import FormatError
from mlpalg.formats.reading import MAX_WIDTH, check_size
from mlpalg.graph import build
from mlpalg.graph.arrays import Integers
from mlpalg.graph.nodes import Concat, Input, Node, Select
from mlpalg.graph.traversal import fold_graph, list_nodes
from mlpalg.model.encodings import CategoryEncoder, Encoding, IndicatorEncoding, NumericEncoding, OrdinalEncoding

_NOT_AN_INPUT = -1


@dataclass(frozen=True)
class TextReplacement:
    """A text column in which each of `old_values` is replaced by `new_value`. Only an encoder can read it."""

    column: int
    old_values: tuple[str, ...]
    new_value: str


type Feature = Encoding | TextReplacement


class FeatureTable:
    """Assigns a column of the provisional Input to each feature."""

    def __init__(self, column_count: int, dtype: DTypeLike) -> None:
        check_size("the input", [column_count], MAX_WIDTH)
        self._column_count = column_count
        self._input = Input(3 * MAX_WIDTH, dtype)
        self._features: list[Feature] = []
        self._indices: dict[Feature, int] = {}
        self._encoders: dict[CategoryEncoder, CategoryEncoder] = {}
        self.placeholder = Select(self._input, [column_count])  # the source of constants; any graph input replaces it

    def select_columns(self, start: int, stop: int) -> Node:
        """Return the node of a range of raw columns."""
        return Select(self._input, np.arange(start, stop))

    def select_features(self, features: Sequence[Feature]) -> Node:
        """Return the node of these features, and add the new ones to the table."""
        check_size("the encoded input", [len(self._features) + len(features)], MAX_WIDTH)
        for feature in features:
            if feature not in self._indices:
                self._indices[feature] = self._column_count + 1 + len(self._features)
                self._features.append(feature)
        return Select(self._input, [self._indices[feature] for feature in features])

    def select_indicators(self, encodings: Sequence[OrdinalEncoding], depth: int) -> Node:
        """Return the node of the indicators of the codes 0 to `depth` − 1, for each of `encodings`."""
        check_size("a one-hot encoding", [len(encodings), depth], MAX_WIDTH)
        indicators = []
        for encoding in encodings:
            # With one instance for equal encoders, comparing two indicators does not compare their vocabularies.
            encoder = self._encoders.setdefault(encoding.encoder, encoding.encoder)
            indicators += [IndicatorEncoding(encoding.column, encoder, float(code)) for code in range(depth)]
        return self.select_features(indicators)

    def is_placeholder(self, node: Node) -> bool:
        return _reads_input(node) and bool((node.columns == self._column_count).all())

    def find_features(self, node: Node) -> list[Feature] | None:
        """Return the feature in each unit of `node`, or None if a unit is computed from features."""
        indices = fold_graph(node, _trace_indices, _is_rearrangement)
        if np.isin(indices, (_NOT_AN_INPUT, self._column_count)).any():
            return None
        return [self._get_feature(index) for index in indices.tolist()]

    def finalize_graph(self, output: Node) -> tuple[Node, tuple[Encoding, ...] | None]:
        """Return `output` on an Input of the features that it uses, and their encodings if any is not a raw column."""
        selections = [node.columns for node in list_nodes(output) if _reads_input(node)]
        used_indices = np.concatenate(selections)
        is_encoded = used_indices.max() > self._column_count
        indices, encodings = self._list_encodings(used_indices) if is_encoded else (np.arange(self._column_count), None)
        new_input = Input(len(indices), self._input.dtype)
        new_indices = np.zeros(self._column_count + 1 + len(self._features), np.int64)
        new_indices[indices] = np.arange(len(indices))

        def rebuild_node(node: Node, sources: list[Node]) -> Node:
            if not _reads_input(node):
                return node.with_sources(sources)
            selection = build.select(new_input, new_indices[node.columns])
            return selection if selection is new_input else selection.with_name(node.name)

        return fold_graph(output, rebuild_node, lambda node: not _reads_input(node)), encodings

    def _list_encodings(self, used_indices: Integers) -> tuple[Integers, tuple[Encoding, ...]]:
        """Order the features by first use if a column is categorical, and by raw column otherwise."""
        encodings: dict[int, Encoding] = {}
        for index in used_indices[used_indices != self._column_count].tolist():
            feature = self._get_feature(index)
            if isinstance(feature, TextReplacement):
                raise FormatError(f"the text in column {feature.column} is used without an encoder")
            encodings[index] = feature
        if not any(isinstance(encoding, OrdinalEncoding | IndicatorEncoding) for encoding in encodings.values()):
            encodings = dict(sorted(encodings.items(), key=lambda item: item[1].column))
        return np.array(list(encodings)), tuple(encodings.values())

    def _get_feature(self, index: int) -> Feature:
        return NumericEncoding(index) if index < self._column_count else self._features[index - self._column_count - 1]


def _reads_input(node: Node) -> TypeGuard[Select]:
    return isinstance(node, Select) and isinstance(node.source, Input)


def _is_rearrangement(node: Node) -> bool:
    return isinstance(node, Select | Concat) and not _reads_input(node)


def _trace_indices(node: Node, sources: list[Integers]) -> Integers:
    """Return the column of the provisional Input that each unit of `node` copies."""
    if isinstance(node, Select):
        return sources[0][node.columns] if sources else node.columns
    return np.concatenate(sources) if sources else np.full(node.width, _NOT_AN_INPUT)
