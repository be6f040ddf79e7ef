"""The heads that a new network needs to predict its label columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlpalg.cells import StringColumn, normalize_label
from mlpalg.data.labels import LabelColumns
from mlpalg.errors import DataError, MlpalgError, format_list
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.model.label_mapping import get_one_hot_names
from mlpalg.model.labels import parse_boolean
from mlpalg.model.output_spec import Head, Task
from mlpalg.training import TRAINABLE_TASKS
from mlpalg.training.supervised.labels import (
    MAX_CLASS_COUNT,
    SMALL_CLASS_COUNT,
    LabelColumn,
    index_columns,
    index_labels,
)
from mlpalg.training.supervised.quantities import find_quantities


def _decode_one_hot(columns: Sequence[LabelColumn]) -> Integers | None:
    """Return the index of each row's true column, if there are several Boolean columns and exactly one is true."""
    booleans = [column.to_booleans() for column in columns]
    if len(columns) < 2 or any(values is None for values in booleans):
        return None
    matrix = np.array(booleans)
    return np.asarray(matrix.argmax(axis=0)) if (matrix.sum(axis=0) == 1).all() else None


def infer_heads(
    label_columns: LabelColumns,
    rows: Floats,
    task: Task | None = None,
    positive: object = None,
    classes: Sequence[str] | None = None,
) -> tuple[tuple[Head, ...], Sequence[LabelColumn]]:
    """Return the heads that predict the labels, and the label columns with one-hot columns merged into one."""
    if task not in (None, *TRAINABLE_TASKS):
        raise MlpalgError(f"`task=` must be one of {', '.join(TRAINABLE_TASKS)}, not {task!r}")
    columns = index_columns(label_columns, [str(name) for name in classes or ()])
    names = [column.name for column in columns if column.name is not None]
    if task in (None, "binary", "multiclass") and (codes := _decode_one_hot(columns)) is not None:
        labels = get_one_hot_names(names) if names else [str(index) for index in range(len(columns))]
        columns = [index_labels(None, StringColumn(labels, codes))]
    has_class_options = positive is not None or classes is not None
    if has_class_options and (len(columns) > 1 or task in ("multilabel", "regression")):
        raise MlpalgError("`positive=` and `classes=` apply to one column of classes, not to regression or multilabel")
    is_measured = [False] * len(columns) if task or has_class_options else find_quantities(columns, rows)
    if task is None and len(columns) > 1 and all(column.to_booleans() is not None for column in columns):
        task = "multilabel"
    elif all(is_measured):
        task = "regression"
    if task in ("multilabel", "regression"):
        return (Head(len(columns), task, tuple(names) or None),), columns
    heads = [
        Head(1, "regression", (column.name,) if column.name else None)
        if is_measurement
        else _infer_classifier_head(column, task, positive, classes)
        for column, is_measurement in zip(columns, is_measured, strict=True)
    ]
    if len(heads) > 1:
        heads = [replace(head, name=column.name) for head, column in zip(heads, columns, strict=True)]
    return tuple(heads), columns


def _infer_classifier_head(
    column: LabelColumn, task: Task | None, positive: object, classes: Sequence[str] | None
) -> Head:
    labels = _list_classes(column) if classes is None else [normalize_label(str(name)) for name in classes]
    if len(labels) < 2:
        raise DataError(
            f"every row has the label {format_list(labels)!r}. To learn a set from its members, use "
            "`train_characteristic()`"
        )
    if positive is not None:
        return _build_binary_head(labels, normalize_label(str(positive)))
    if task == "binary" and len(labels) > 2:
        raise DataError(f"a binary task needs two labels or `positive=`, but there are: {format_list(labels)}")
    if classes is None and [parse_boolean(label) for label in labels] == [True, False]:
        labels.reverse()
    if len(labels) == 2 and task != "multiclass":
        return Head(1, "binary", tuple(labels))
    summary = f"{len(column.codes):,} rows have {len(labels):,} distinct labels ({format_list(labels, 4)})"
    if len(labels) > MAX_CLASS_COUNT:
        raise DataError(f"{summary}, but the limit is {MAX_CLASS_COUNT:,} classes. Is `label=` the right column?")
    if task is None and len(labels) > max(SMALL_CLASS_COUNT, len(column.codes) / 2):
        raise DataError(f"{summary}, which are neither classes nor numbers. Name the label column with `label=`")
    return Head(len(labels), "multiclass", tuple(labels))


def _list_classes(column: LabelColumn) -> list[str]:
    """Return the labels, unless two differ only in case. Single letters may, as in character recognition."""
    labels = column.format_labels()
    spellings: dict[str, str] = {}
    for label in labels:
        if len(label) > 1 and (other := spellings.setdefault(label.casefold(), label)) != label:
            raise DataError(
                f"the labels {other!r} and {label!r} differ only in case. List all classes with `classes=`: one "
                "spelling makes them one class, and both keep them apart"
            )
    return labels


def _build_binary_head(labels: Sequence[str], positive: str) -> Head:
    if positive not in labels:
        raise DataError(f"no row has the label {positive!r} given as `positive=`; there are: {format_list(labels)}")
    index = labels.index(positive)
    if len(labels) == 2:
        return Head(1, "binary", (labels[1 - index], labels[index]))
    return Head(1, "binary", (labels[index],), known_labels=tuple(labels))
