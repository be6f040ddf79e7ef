"""Fitting encoders, imputers and scalers to a table, as pandas and scikit-learn compute them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from mlpalg.cells import StringColumn, is_number, normalize_number
from mlpalg.errors import DataError, format_list
from mlpalg.formats.sklearn.attributes import format_classes
from mlpalg.formats.sklearn.encoders import (
    ALL_ZEROS_CODE,
    create_one_hot_encoder,
    create_ordinal_encoder,
    replace_number,
)
from mlpalg.formats.sklearn.features import CategoryMap, Feature, impute_feature
from mlpalg.formats.sklearn.steps import Stage, Step, create_scaler
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.model.encodings import Category

type Scaling = Literal["standard", "min-max"]
type Imputation = Literal["mean", "median", "mode"] | float
type Codes = Sequence[Category] | Mapping[Category, float]  # the categories in order, or the code of each

# The default na_values of pandas.read_csv. Other markers, such as "?", are categories there.
_PANDAS_MISSING = {"", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN"}
_PANDAS_MISSING |= {"<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"}


def _find_mode(values: Floats) -> float:
    """Return the smallest of the most frequent values."""
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


_STATISTICS: Mapping[Category, Callable[[Floats], Any]] = {"mean": np.mean, "median": np.median, "mode": _find_mode}


def list_categories(column: StringColumn) -> list[Category]:
    """Return the values that are not missing, sorted as numbers if all are numbers and otherwise by code point."""
    values = [value for value in column.values if value not in _PANDAS_MISSING]
    if not all(is_number(value) and "," not in value for value in values):
        return [*sorted(values)]
    numbers = {float(normalize_number(value, ".")) for value in values}
    return [int(number) if number.is_integer() else number for number in sorted(numbers)]


def has_missing_values(column: StringColumn) -> bool:
    return not _PANDAS_MISSING.isdisjoint(column.values)


def fit_one_hot(name: str, column: StringColumn, drop_first: bool) -> Step:
    """Return the step of pandas.get_dummies, which sets no indicator for a missing value."""
    categories = list_categories(column)
    missing_code = ALL_ZEROS_CODE if has_missing_values(column) else None
    category_map = CategoryMap(_number_categories(categories), None, missing_code)
    suffixes = {code: str(category) for code, category in enumerate(categories) if code or not drop_first}
    return _create_one_hot(name, category_map, suffixes)


def derive_one_hot(name: str, categories: Sequence[str], drop_first: bool) -> Step:
    """Return the step that yields saved columns NAME_CATEGORY. With `drop_first`, other values give all zeros."""
    category_map = CategoryMap(_number_categories(categories), ALL_ZEROS_CODE if drop_first else None, ALL_ZEROS_CODE)
    return _create_one_hot(name, category_map, dict(enumerate(categories)))


def _create_one_hot(name: str, category_map: CategoryMap, suffixes: dict[int, str]) -> Step:
    step = create_one_hot_encoder(f"the one-hot encoding of {name}", [(category_map, suffixes)])
    return replace(step, input_names=(name,))


def create_ordinal(name: str, codes: Codes) -> Step:
    """Return the step that maps each category to its code, and leaves a missing value missing."""
    if len(set(codes)) < len(codes):
        raise DataError(f"`ordinal=` repeats a category of {name}")
    code_by_category = _number_categories(codes)
    step = create_ordinal_encoder(f"the ordinal encoding of {name}", [CategoryMap(code_by_category, None, math.nan)])
    categories = sorted(code_by_category, key=code_by_category.__getitem__)
    is_numbered = sorted(code_by_category.values()) == list(range(len(codes)))
    return replace(step, input_names=(name,), classes=format_classes(categories) if is_numbered else None)


def create_label_encoder(name: str, codes: Codes) -> Step:
    step = create_ordinal(name, codes)
    if step.classes is None:
        raise DataError(
            f"the codes of the label {name} must be the output indices 0 to {len(codes) - 1}, each once. "
            "To merge labels into one positive class, use `accuracy(positive=)`"
        )
    return step


def _number_categories(codes: Codes) -> Mapping[Category, float]:
    return codes if isinstance(codes, Mapping) else {category: code for code, category in enumerate(codes)}


def compute_ordinal_codes(column: StringColumn, codes: Codes) -> Floats:
    """Return each row's code, or NaN."""
    category_map = CategoryMap(_number_categories(codes))
    code_by_value = np.array(list(map(category_map.find_code, column.values)), float)
    return np.asarray(code_by_value[column.codes])


def compute_category_indices(column: StringColumn, codes: Codes | None = None) -> Integers:
    """Return each row's index among the distinct codes, which by default follow the sorted categories."""
    row_codes = compute_ordinal_codes(column, codes or list_categories(column))
    return np.unique(row_codes, return_inverse=True)[1]


def is_statistic(value: Category) -> bool:
    return value in _STATISTICS


def fit_fill_value(name: str, column: Floats | StringColumn, value: Category) -> Category:
    """Return the statistic that `value` names, over the values that are not missing, or else `value` itself."""
    if not is_statistic(value):
        return value
    numbers = compute_ordinal_codes(column, list_categories(column)) if isinstance(column, StringColumn) else column
    present = numbers[~np.isnan(numbers)]
    if not present.size:
        raise DataError(f"the column {name!r} has no values. Leave it out with `ignore=`")
    if not isinstance(column, StringColumn):
        return float(_STATISTICS[value](present))
    if value != "mode":
        raise DataError(f'the column {name!r} is categorical, so it has no {value}. Give `fill="{name}=mode"`')
    return list_categories(column)[int(_find_mode(present))]


def fill_text_column(column: StringColumn, fill_value: Category) -> StringColumn:
    return column.map_values(lambda value: str(fill_value) if value in _PANDAS_MISSING else value)


def create_imputer(fill_values: Mapping[str, Category], stage: Stage, zero_columns: Collection[str] = ()) -> Step:
    """Return the step that fills the missing values of named columns, and the zeros of `zero_columns`."""

    def fill_feature(feature: Feature, name: str) -> Feature:
        imputed = impute_feature(feature, fill_values[name])
        return replace_number([imputed], 0, [fill_values[name]])[0] if name in zero_columns else imputed

    def transform(features: Sequence[Feature]) -> list[Feature]:
        return list(map(fill_feature, features, fill_values, strict=True))

    title = f"the filling of {format_list(list(fill_values))}"
    return Step(title, stage, len(fill_values), transform, tuple(fill_values))


def fit_scaler(rows: Floats, scaling: Scaling) -> Step:
    """Return the step of StandardScaler or MinMaxScaler. A constant column is only shifted."""
    ranges = np.ptp(rows, axis=0)
    centers, scales = (rows.mean(axis=0), rows.std(axis=0)) if scaling == "standard" else (rows.min(axis=0), ranges)
    return create_scaler(f"the {scaling} scaler", centers, np.where(ranges > 0, scales, 1), rows.shape[1])
