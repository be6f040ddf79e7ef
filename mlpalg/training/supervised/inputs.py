"""The features and labels that a caller passes to `train` or `finetune`, as encoded rows and label columns."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlpalg.cells import StringColumn, is_missing
from mlpalg.data.labels import LabelColumns
from mlpalg.data.options import TableOptions
from mlpalg.data.table import RawTable, Table, load_table, read_raw_table
from mlpalg.errors import DataError, MlpalgError
from mlpalg.graph.arrays import Floats
from mlpalg.metrics.targets import wrap_labels
from mlpalg.model.encodings import (
    CategoryEncoder,
    Encoding,
    IndicatorEncoding,
    MissingIndicatorEncoding,
    NumericEncoding,
)
from mlpalg.model.input_schema import InputSchema, RawColumn
from mlpalg.model.network import Network
from mlpalg.training.features.clustering import MIN_GROUP_SIZE
from mlpalg.training.features.validation import validate_features
from mlpalg.training.fidelity import encode_rows

_MAX_CATEGORY_COUNT = 1000
_SMALL_CATEGORY_COUNT = 20  # More categories may be the names or addresses of people who have several rows.
_NO_CATEGORY = -1  # the code that no indicator has


class LabelledRows(NamedTuple):
    schema: InputSchema
    rows: Floats
    labels: LabelColumns


def read_for_training(
    x: Any, y: Any, label: str | Sequence[str] | None, feature_names: Sequence[str] | None
) -> LabelledRows:
    """Fit a schema to an array or a table, and encode it."""
    _check_label_source(x, y, label)
    if _is_table(x):
        x = read_raw_table(x, TableOptions(label), "required" if y is None else "none")
    if not isinstance(x, RawTable):
        rows, names = validate_features(x, feature_names)
        return LabelledRows(InputSchema(rows.shape[1], names), rows, wrap_labels(y, len(rows)))
    schema = _fit_schema(feature_names or x.names, x.columns)
    with x.locate_errors():
        encoded = x.to_matrix() if schema.is_identity else schema.encode(x.columns)
    rows = validate_features(encoded, schema.input_names)[0]
    return LabelledRows(schema, rows, _get_labels(x, y, len(rows)))


def read_for_network(network: Network, x: Any, y: Any, label: str | Sequence[str] | None) -> LabelledRows:
    """Encode an array or a table with the network's schema. A `Table` must have been loaded for this network."""
    _check_label_source(x, y, label)
    if _is_table(x):
        x = load_table(x, network, TableOptions(label), "required" if y is None else "none")
    rows = encode_rows(network, x)
    return LabelledRows(network.schema, rows, _get_labels(x, y, len(rows)))


def _is_table(x: Any) -> bool:
    """Return whether `x` is a path, a data frame or a mapping of columns that has yet to be read."""
    return isinstance(x, str | os.PathLike | Mapping) or (hasattr(x, "columns") and not isinstance(x, RawTable))


def _check_label_source(x: Any, y: Any, label: object) -> None:
    if y is not None and label is not None:
        raise MlpalgError("give the labels as y or name their column with `label=`, not both")
    if y is None and not (_is_table(x) or isinstance(x, Table | RawTable)):
        raise MlpalgError("x is an array, so the labels must be given as y")


def _get_labels(table: Any, y: Any, row_count: int) -> LabelColumns:
    labels: LabelColumns | None = table.label_columns if y is None else wrap_labels(y, row_count)
    if labels is None:
        raise DataError("the table has no labels. Name their column with `label=`")
    return labels


def _fit_schema(names: Sequence[str] | None, columns: Sequence[RawColumn]) -> InputSchema:
    """One-hot encode text and impute missing numbers. The schema stores no value that only one row has."""
    schema = InputSchema(len(columns), None if names is None else tuple(names))
    if not any(isinstance(column, StringColumn) or np.isnan(column).any() for column in columns):
        return schema
    encodings: list[Encoding] = []
    for index, column in enumerate(columns):
        if isinstance(column, StringColumn):
            encoder = _fit_category_encoder(column)
            encodings += [IndicatorEncoding(index, encoder, code) for code in encoder.codes]
            continue
        values = column[~np.isnan(column)]
        encodings.append(NumericEncoding(index, float(values.mean()) if len(values) >= MIN_GROUP_SIZE else 0.0))
        if len(values) < len(column):
            encodings.append(MissingIndicatorEncoding(index))
    if not encodings:
        raise DataError("every feature is text in which no value is frequent, so nothing predicts the labels")
    return replace(schema, encodings=tuple(encodings))


def _fit_category_encoder(column: StringColumn) -> CategoryEncoder:
    """Encode the most frequent categories that repeat. If that omits some, unknown categories are no error."""
    pairs = zip(column.values, np.bincount(column.codes, minlength=len(column.values)).tolist(), strict=True)
    counts = Counter({value: count for value, count in sorted(pairs) if not is_missing(value)})
    min_count = 2 if len(counts) <= _SMALL_CATEGORY_COUNT else MIN_GROUP_SIZE
    categories = sorted(value for value, count in counts.most_common(_MAX_CATEGORY_COUNT) if count >= min_count)
    unknown_code = _NO_CATEGORY if len(categories) < len(counts) else None
    return CategoryEncoder(tuple(categories), unknown_code=unknown_code, missing_code=_NO_CATEGORY)
