"""OneHotEncoder, OrdinalEncoder, LabelEncoder, LabelBinarizer and SimpleImputer."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.pickles.records import Record, describe_value
from mlpalg.formats.reading import MAX_WIDTH, check_size
from mlpalg.formats.sklearn.attributes import convert_to_scalars, format_classes, get_attribute, is_null
from mlpalg.formats.sklearn.features import (
    CategoryMap,
    Feature,
    apply_subgraph,
    encode_one_hot,
    encode_ordinal,
    impute_feature,
    indicate_missing,
    standardize_features,
)
from mlpalg.formats.sklearn.steps import Stage, Step
from mlpalg.graph import build
from mlpalg.graph.nodes import Node, Product
from mlpalg.model.encodings import Category

ALL_ZEROS_CODE = -1  # the code of a value that sets no indicator

type Categories = Sequence[Category | None]  # None is the category of missing values


def create_ordinal_encoder(title: str, category_maps: Sequence[CategoryMap]) -> Step:
    def transform(features: Sequence[Feature]) -> list[Feature]:
        return list(map(encode_ordinal, features, category_maps, strict=True))

    return Step(title, Stage.ENCODING, len(category_maps), transform)


def create_one_hot_encoder(title: str, columns: Sequence[tuple[CategoryMap, dict[int, str]]]) -> Step:
    """Each of `columns` has a category map, and a name suffix for each code that gets an indicator."""

    def transform(features: Sequence[Feature]) -> list[Feature]:
        pairs = zip(features, columns, strict=True)
        return [indicator for feature, column in pairs for indicator in encode_one_hot(feature, *column)]

    return Step(title, Stage.ENCODING, len(columns), transform)


def read_label_encoder(record: Record) -> Step:
    categories = convert_to_scalars(get_attribute(record, "classes_"), "classes_")
    step = create_ordinal_encoder(record.class_name, [_map_categories(categories, range(len(categories)), None)])
    return replace(step, classes=format_classes(categories))


def read_label_binarizer(record: Record) -> Step:
    if (record.attributes.get("neg_label"), record.attributes.get("pos_label")) != (0, 1):
        raise FormatError("LabelBinarizer is supported only with neg_label=0 and pos_label=1")
    categories = convert_to_scalars(get_attribute(record, "classes_"), "classes_")
    suffixes = {code: str(category) for code, category in enumerate(categories) if code or len(categories) > 2}
    category_map = _map_categories(categories, range(len(categories)), ALL_ZEROS_CODE)
    step = create_one_hot_encoder(record.class_name, [(category_map, suffixes)])
    return replace(step, classes=format_classes(categories))


def read_ordinal_encoder(record: Record) -> Step:
    attributes, columns = record.attributes, _read_categories(record)
    is_unknown_encoded = attributes.get("handle_unknown") == "use_encoded_value"
    unknown_code = float(attributes["unknown_value"]) if is_unknown_encoded else None
    missing_code = float(attributes.get("encoded_missing_value", math.nan))
    category_maps = []
    for index, categories in enumerate(columns):
        codes = _get_infrequent_mapping(record, index) or range(len(categories))
        category_map = _map_categories(categories, codes, unknown_code)
        category_maps.append(replace(category_map, missing_code=missing_code) if None in categories else category_map)
    return replace(create_ordinal_encoder(record.class_name, category_maps), classes=_get_classes(columns))


def read_one_hot_encoder(record: Record) -> Step:
    attributes, columns = record.attributes, _read_categories(record)
    dropped_codes = attributes.get("_drop_idx_after_grouping", attributes.get("drop_idx_"))
    handle_unknown = attributes.get("handle_unknown", "error")
    encoded_columns = []
    for index, categories in enumerate(columns):
        mapping = _get_infrequent_mapping(record, index)
        codes = mapping or range(len(categories))
        unknown_code = None if handle_unknown == "error" else ALL_ZEROS_CODE
        suffixes = {code: "nan" if each is None else str(each) for code, each in zip(codes, categories, strict=True)}
        if mapping:
            suffixes[max(mapping)] = "infrequent_sklearn"
            unknown_code = max(mapping) if handle_unknown in ("infrequent_if_exist", "warn") else unknown_code
        if dropped_codes is not None and dropped_codes[index] is not None:
            del suffixes[int(dropped_codes[index])]
        encoded_columns.append((_map_categories(categories, codes, unknown_code), dict(sorted(suffixes.items()))))
    selection = attributes.get("categorical_features")
    if selection is not None and not isinstance(selection, str):  # before 0.22, which does not store the width
        raise FormatError("OneHotEncoder(categorical_features=...) is not supported. Rebuild it with `fit=`")
    return replace(create_one_hot_encoder(record.class_name, encoded_columns), classes=_get_classes(columns))


def _read_categories(record: Record) -> list[Categories]:
    columns = get_attribute(record, "categories_")
    check_size(f"{record.class_name}.categories_", [sum(map(len, columns))], MAX_WIDTH)
    return [convert_to_scalars(categories, "categories_") for categories in columns]


def _get_classes(columns: Sequence[Categories]) -> tuple[str, ...] | None:
    return format_classes(columns[0]) if len(columns) == 1 else None


def _get_infrequent_mapping(record: Record, column: int) -> list[int] | None:
    """Return the code of each category, if the infrequent ones share the last code."""
    if not record.attributes.get("_infrequent_enabled"):
        return None
    mapping = get_attribute(record, "_default_to_infrequent_mappings")[column]
    return None if mapping is None else list(map(int, mapping))


def _map_categories(categories: Categories, codes: Sequence[int], unknown_code: float | None) -> CategoryMap:
    code_by_category = dict(zip(categories, codes, strict=False))  # OrdinalEncoder has no code for its last, NaN
    known = {category: code for category, code in code_by_category.items() if category is not None}
    return CategoryMap(known, unknown_code, code_by_category.get(None, known.get("nan")))  # "nan" is from astype(str)


def read_imputer(record: Record) -> Step:
    fill_values = convert_to_scalars(get_attribute(record, "statistics_"), "statistics_")
    marker = _read_missing_marker(get_attribute(record, "missing_values"))
    indicator = record.attributes.get("indicator_")
    indicated = list(map(int, get_attribute(indicator, "features_"))) if indicator else []
    is_text = any(isinstance(value, str) for value in fill_values)
    # A column without a fill value had no values in training, and is dropped.
    kept = {index: value for index, value in enumerate(fill_values) if value is not None}

    def transform(features: Sequence[Feature]) -> list[Feature]:
        if isinstance(marker, int | float):
            imputed = replace_number([features[index] for index in kept], marker, list(kept.values()))
            return imputed + _indicate_number([features[index] for index in indicated], marker)
        imputed = [impute_feature(features[index], value, marker) for index, value in kept.items()]
        return imputed + [indicate_missing(features[i], marker, isinstance(fill_values[i], str)) for i in indicated]

    return Step(record.class_name, Stage.TEXT_IMPUTATION if is_text else Stage.IMPUTATION, len(fill_values), transform)


def _read_missing_marker(value: Any) -> Category | None:
    if is_null(value) or value == "NaN":  # the default of the Imputer class, which 0.22 removed
        return None
    if not isinstance(value, Category):
        raise FormatError(f"SimpleImputer.missing_values is {describe_value(value)}, not a string or a number")
    return value


def _build_is_nonzero(node: Node) -> Node:
    return build.activate(build.activate(node, "abs"), "step")


def replace_number(features: Sequence[Feature], marker: float, fill_values: Categories) -> list[Feature]:
    fills = np.array(fill_values, np.float64)

    def build_node(node: Node) -> Node:
        is_present = _build_is_nonzero(build.scale(node, shift=-marker))
        return build.reduce([Product([node, is_present]), build.scale(is_present, -fills, fills)], "sum")

    return apply_subgraph(features, build_node)


def _indicate_number(features: Sequence[Feature], marker: float) -> list[Feature]:
    names = [feature.name and f"missingindicator_{feature.name}" for feature in features]
    is_present = apply_subgraph(features, lambda node: _build_is_nonzero(build.scale(node, shift=-marker)), names)
    return standardize_features(is_present, 1, -1)
