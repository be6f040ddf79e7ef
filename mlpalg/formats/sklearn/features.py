"""The columns that flow through a pipeline, as symbolic functions of the raw columns.

The width of a graph's input is known only once every encoder has been applied. Steps therefore transform `Feature`s,
and `compile_features` turns the final ones into an input schema and a graph.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mlpalg.cells import is_missing, normalize_label
from mlpalg.errors import FormatError
from mlpalg.graph import build
from mlpalg.graph.nodes import Input, Node
from mlpalg.graph.traversal import traverse_post_order
from mlpalg.model.encodings import (
    Category,
    CategoryEncoder,
    Encoding,
    IndicatorEncoding,
    MissingIndicatorEncoding,
    NumericEncoding,
    OrdinalEncoding,
)
from mlpalg.model.input_schema import InputSchema

# scikit-learn scales in float64. Rounding a raw value to float32 first moves the scaled value by up to
# 2⁻²⁴ · |center · factor|, which exceeds 1e-5 above this bound.
_MAX_FLOAT32_OFFSET = 1e-5 * 2**24


@dataclass(frozen=True, eq=False)
class CategoryMap:
    """A `CategoryEncoder` whose codes may be NaN, for a later imputer to fill. A code of None is an error."""

    codes: Mapping[Category, float | None]
    unknown_code: float | None = None
    missing_code: float | None = None

    def find_code(self, value: Category | None) -> float | None:
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return self.unknown_code if self.missing_code is None else self.missing_code
        return self.codes.get(value, self._code_by_label.get(normalize_label(str(value)), self.unknown_code))

    @cached_property
    def _code_by_label(self) -> dict[str, float | None]:
        return {normalize_label(str(category)): code for category, code in self.codes.items()}

    def map_codes(self, transform: Callable[[float], float | None]) -> CategoryMap:
        def map_code(code: float | None) -> float | None:
            return None if code is None else transform(code)

        codes = {category: map_code(code) for category, code in self.codes.items()}
        return CategoryMap(codes, map_code(self.unknown_code), map_code(self.missing_code))

    @cached_property
    def encoder(self) -> CategoryEncoder:
        finite = self.map_codes(lambda code: None if math.isnan(code) else code)
        codes = {category: code for category, code in finite.codes.items() if code is not None}
        if finite.missing_code is not None and all(isinstance(category, str) for category in codes):
            codes.setdefault("None", finite.missing_code)  # pandas.read_csv reads this word as a missing value
        return CategoryEncoder(tuple(codes), tuple(codes.values()), finite.unknown_code, finite.missing_code)


class RawValue(NamedTuple):
    """A raw column's cell. `fill_value` replaces the text `marker` or, if that is None, a missing value."""

    column: int
    fill_value: Category | None = None
    marker: str | None = None


class CategoryCode(NamedTuple):
    column: int
    category_map: CategoryMap


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A computation on `inputs`, which `build_node` receives as one node."""

    inputs: Sequence[Feature]
    build_node: Callable[[Node], Node]


class SubgraphOutput(NamedTuple):
    subgraph: Subgraph
    unit: int


type Source = RawValue | CategoryCode | Encoding | SubgraphOutput


@dataclass(frozen=True, eq=False)
class Feature:
    """The value (source − center) · factor, and the name that scikit-learn gives its column.

    Attributes:
        is_normalized: Whether a scaler has mapped the median of the training rows into [−1, 1].
    """

    source: Source
    name: str | None = None
    center: float = 0.0
    factor: float = 1.0
    is_normalized: bool = False

    @property
    def column(self) -> int | None:
        """The raw column, unless the feature is computed by a subgraph."""
        return None if isinstance(self.source, SubgraphOutput) else self.source.column

    @property
    def is_scaled(self) -> bool:
        return (self.center, self.factor) != (0, 1)


def create_raw_features(column_count: int, names: Sequence[str] | None = None) -> list[Feature]:
    return [Feature(RawValue(index), names[index] if names else None) for index in range(column_count)]


def standardize_features(
    features: Sequence[Feature], centers: ArrayLike, factors: ArrayLike, is_normalized: bool = False
) -> list[Feature]:
    """Return (feature − center) · factor for each feature."""
    centers, factors = (np.broadcast_to(values, len(features)).tolist() for values in (centers, factors))
    return [
        Feature(each.source, each.name, each.center + center / (each.factor or 1), each.factor * factor, is_normalized)
        for each, center, factor in zip(features, centers, factors, strict=True)
    ]


def apply_subgraph(
    features: Sequence[Feature], build_node: Callable[[Node], Node], names: Sequence[str | None] | None = None
) -> list[Feature]:
    """Return the outputs of `build_node`: one for each of `names`, which default to those of `features`."""
    subgraph = Subgraph(features, build_node)
    names = [feature.name for feature in features] if names is None else names
    return [Feature(SubgraphOutput(subgraph, unit), name) for unit, name in enumerate(names)]


def impute_feature(feature: Feature, fill_value: Category, marker: str | None = None) -> Feature:
    """Replace the text `marker` or, if that is None, a missing value."""
    if feature.is_scaled:
        fill_value = feature.center + float(fill_value) / (feature.factor or 1)
    match feature.source:
        case RawValue(column, None):
            return replace(feature, source=RawValue(column, fill_value, marker))
        case CategoryCode(column, category_map):
            filled = category_map.map_codes(lambda code: float(fill_value) if math.isnan(code) else code)
            return replace(feature, source=CategoryCode(column, filled))
        case _:  # no other source yields a missing value
            return feature


def indicate_missing(feature: Feature, marker: str | None, is_text: bool) -> Feature:
    """Return 1 where `impute_feature` replaces the value, else 0."""
    name = feature.name and f"missingindicator_{feature.name}"
    match feature.source:
        case RawValue(column, None) if is_text:
            category_map = CategoryMap({"": 1}, 0, 1) if marker is None else CategoryMap({marker: 1}, 0)
            return Feature(CategoryCode(column, category_map), name)
        case RawValue(column, None):
            return Feature(MissingIndicatorEncoding(column), name)
        case CategoryCode(column, category_map):
            return Feature(CategoryCode(column, category_map.map_codes(lambda code: float(math.isnan(code)))), name)
        case _:
            raise FormatError(f"add_indicator needs a raw column, but {_describe_feature(feature)} is computed")


def encode_ordinal(feature: Feature, category_map: CategoryMap) -> Feature:
    return Feature(_encode_categories(feature, category_map), feature.name)


def encode_one_hot(feature: Feature, category_map: CategoryMap, suffixes: Mapping[int, str]) -> list[Feature]:
    """Return the indicator of each code in `suffixes`, named FEATURE_SUFFIX."""
    column, composed = _encode_categories(feature, category_map)
    return [
        Feature(IndicatorEncoding(column, composed.encoder, float(code)), feature.name and f"{feature.name}_{suffix}")
        for code, suffix in suffixes.items()
    ]


def _encode_categories(feature: Feature, category_map: CategoryMap) -> CategoryCode:
    match None if feature.is_scaled else feature.source:
        case RawValue(column, None):
            return CategoryCode(column, category_map)
        case RawValue(column, fill_value, None):
            return CategoryCode(column, replace(category_map, missing_code=category_map.find_code(fill_value)))
        case RawValue(column, fill_value, str(marker)):
            codes = {**category_map.codes, marker: category_map.find_code(fill_value)}
            return CategoryCode(column, replace(category_map, codes=codes))
        case CategoryCode(column, first_map):
            if category_map.codes.keys().isdisjoint(first_map.codes.values()):
                raise FormatError(f"it encodes {_describe_feature(feature)}, which an earlier step already encodes")
            return CategoryCode(column, first_map.map_codes(category_map.find_code))
        case _:
            raise FormatError(f"an encoder needs a raw column, but {_describe_feature(feature)} is scaled or computed")


def _describe_feature(feature: Feature) -> str:
    return repr(feature.name) if feature.name else "one of its inputs"


def compile_features(outputs: Sequence[Feature], columns: InputSchema, dtype: DTypeLike) -> tuple[InputSchema, Node]:
    """Return the schema and graph that compute `outputs` from the raw `columns`.

    Named columns that no output reads are left out. float32 is promoted if it would change the scaled values.
    """
    subgraphs = traverse_post_order([Subgraph(outputs, lambda node: node)], _list_dependencies)
    features = [feature for subgraph in subgraphs for feature in subgraph.inputs]
    encodings = {each: _get_encoding(each) for each in features if not isinstance(each.source, SubgraphOutput)}
    distinct = list(dict.fromkeys(encodings.values()))
    if all(encoding == NumericEncoding(encoding.column) for encoding in distinct):
        distinct.sort(key=lambda encoding: encoding.column)  # the graph then takes the raw columns in every runtime
    if any(abs(each.center * each.factor) > _MAX_FLOAT32_OFFSET for each in features):
        dtype = np.float64
    graph_input = Input(len(distinct), dtype)
    input_indices = {encoding: index for index, encoding in enumerate(distinct)}
    nodes: dict[Subgraph, Node] = {}

    def locate_feature(feature: Feature) -> tuple[Node, int]:
        if isinstance(feature.source, SubgraphOutput):
            return nodes[feature.source.subgraph], feature.source.unit
        return graph_input, input_indices[encodings[feature]]

    for subgraph in subgraphs:
        runs = groupby(map(locate_feature, subgraph.inputs), lambda location: location[0])
        gathered = build.concat([build.select(node, [unit for _, unit in run]) for node, run in runs])
        centers, factors = zip(*((each.center, each.factor) for each in subgraph.inputs), strict=True)
        nodes[subgraph] = subgraph.build_node(build.standardize(gathered, centers, factors))
    return _build_schema(columns, distinct), nodes[subgraphs[-1]]


def _list_dependencies(subgraph: Subgraph) -> list[Subgraph]:
    return [each.source.subgraph for each in subgraph.inputs if isinstance(each.source, SubgraphOutput)]


def _get_encoding(feature: Feature) -> Encoding:
    match feature.source:
        case RawValue(column, None):
            return NumericEncoding(column)
        case RawValue(column, int() | float() as fill_value, marker) if marker is None or is_missing(marker):
            return NumericEncoding(column, float(fill_value))
        case CategoryCode(column, category_map):
            return OrdinalEncoding(column, category_map.encoder)
        case IndicatorEncoding() | MissingIndicatorEncoding() | OrdinalEncoding() as encoding:
            return encoding
        case _:
            raise FormatError(f"{_describe_feature(feature)} is imputed as text, but no step encodes it as a number")


def _build_schema(columns: InputSchema, encodings: Sequence[Encoding]) -> InputSchema:
    if columns.column_names is None:
        return InputSchema(columns.column_count, None, tuple(encodings))
    used = sorted({encoding.column for encoding in encodings})
    new_indices = {column: index for index, column in enumerate(used)}
    renumbered = tuple(replace(encoding, column=new_indices[encoding.column]) for encoding in encodings)
    return InputSchema(len(used), tuple(columns.column_names[column] for column in used), renumbered)
