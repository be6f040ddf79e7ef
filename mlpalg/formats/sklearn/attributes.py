"""Typed access to the attributes of a pickled estimator."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mlpalg.cells import format_cell, normalize_label
from mlpalg.errors import FormatError
from mlpalg.formats.pickles.records import Record, describe_value
from mlpalg.formats.reading import MAX_WIDTH
from mlpalg.graph.arrays import Floats
from mlpalg.model.encodings import Category


def get_class_name(value: Any) -> str | None:
    """Return the class name of a scikit-learn object, whose private module differs between releases."""
    is_known = isinstance(value, Record) and value.name.startswith(("sklearn.", "imblearn.pipeline."))
    return value.class_name if is_known else None


def get_attribute(record: Record, *names: str) -> Any:
    """Return the first of the attributes `names` that the record has."""
    for name in names:
        if name in record.attributes:
            return record.attributes[name]
    raise FormatError(f"{record.class_name} has no {names[0]}: it was not fitted, or predates scikit-learn 0.20")


def get_floats(record: Record, name: str) -> Floats:
    return convert_to_floats(get_attribute(record, name), f"{record.class_name}.{name}")


def convert_to_floats(value: Any, description: str) -> Floats:
    if not isinstance(value, int | float) and not (isinstance(value, np.ndarray) and value.dtype.kind in "fiub"):
        raise FormatError(f"{description} is {describe_value(value)}, not a dense numeric array")
    return np.asarray(value, np.float64)


def get_version(record: Record) -> tuple[int, ...]:
    """Return the major and minor version of the scikit-learn that wrote the record."""
    version = record.attributes.get("_sklearn_version")
    return tuple(map(int, re.findall(r"\d{1,4}", version)[:2])) if isinstance(version, str) else (0, 0)


def get_input_names(record: Record) -> tuple[str, ...] | None:
    """Return the columns of the data frame that the estimator was fitted on, if it stores them."""
    names = ("feature_names_in_", "_feature_names_in", "_df_columns")
    return next(filter(None, (find_strings(record.attributes.get(name)) for name in names)), None)


def find_scalars(value: Any) -> list[Category | None] | None:
    """Return the items of a list, a vector or a pandas Index, if they are all scalars. None stands for NaN too."""
    match value:
        case Record(args=(_, {"data": data})) if value.class_name == "_new_Index":
            return find_scalars(data)
        case Record(state=(_, np.ndarray() as data, *_)) if value.name.startswith("pandas."):  # a StringArray
            return find_scalars(data)
        case Record(state={"_pa_array": Record("pyarrow.lib._restore_array", (arrow_array,))}):
            return _find_arrow_strings(arrow_array)
        case np.ndarray() if value.ndim == 1 and value.size <= MAX_WIDTH:
            return find_scalars(value.tolist())
        case list() | tuple() if all(isinstance(item, Category | bytes) or is_null(item) for item in value):
            return [None if is_null(item) else format_cell(item) if isinstance(item, bytes) else item for item in value]
        case _:
            return None


def _find_arrow_strings(array: Any) -> list[Category | None] | None:
    """Decode the Arrow array in which pandas 3 keeps column names: type, length, null count, offset and buffers."""
    match array:
        case (Record(args=("large_string",)), int(count), 0, int(first), [_, Record() as ends, Record() as text], *_):
            offsets = np.frombuffer(ends.args[0], "<i8")[first : first + count + 1].tolist()
            if offsets == sorted(offsets):
                return [text.args[0][start:stop].decode() for start, stop in pairwise(offsets)]
    return None


def convert_to_scalars(value: Any, description: str) -> list[Category | None]:
    if (scalars := find_scalars(value)) is None:
        raise FormatError(f"{description} is {describe_value(value)}, not a vector of at most {MAX_WIDTH:,} scalars")
    return scalars


def find_strings(value: Any) -> tuple[str, ...] | None:
    """Return the items of a non-empty vector of strings."""
    items = find_scalars(value) or []
    return tuple(map(str, items)) if items and all(isinstance(item, str) for item in items) else None


def find_numbers(value: Any) -> Floats | None:
    """Return a number, or the items of a vector, a single row or a pandas Series of numbers, as a vector."""
    match value:
        case Record(state={"_mgr": Record(state=(_, [values], *_))}) if value.class_name == "Series":
            return find_numbers(values)
        case np.ndarray() if value.dtype.kind in "fiu" and value.size == max(value.shape, default=1) > 0:
            return value.astype(np.float64).ravel()
        case int() | float():
            return np.array([value], np.float64) if abs(value) < 1e300 else None
        case [_, *_] if all(isinstance(item, int | float) for item in value):
            return find_numbers(np.array(value, np.float64))
        case _:
            return None


def is_null(value: Any) -> bool:
    """Return whether the value is None, NaN or pandas.NA."""
    if isinstance(value, float):
        return bool(np.isnan(value))
    return value is None or (describe_value(value).startswith("pandas.") and describe_value(value).endswith(".NA"))


def format_classes(classes: Sequence[Category | None]) -> tuple[str, ...]:
    return tuple("nan" if label is None else normalize_label(str(label)) for label in classes)
