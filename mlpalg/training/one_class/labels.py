"""The distinct labels of a table's rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.errors import DataError
from mlpalg.graph.arrays import Integers
from mlpalg.model.label_mapping import get_one_hot_names
from mlpalg.training.supervised.labels import index_labels


def decode_one_hot(labels: Sequence[str], one_hot: Sequence[str] | None) -> list[str]:
    """Replace indices among named one-hot columns by class names: the column species_cat stands for cat."""
    if not one_hot or not all(one_hot) or all(map(str.isdecimal, one_hot)):
        return list(labels)
    class_names = get_one_hot_names(one_hot)
    return [class_names[int(label)] for label in labels]


def encode_labels(labels: ArrayLike, row_count: int) -> tuple[list[str], Integers]:
    """Return the distinct labels in sorted order, and each row's index among them."""
    array = np.asarray(labels)
    if array.shape not in ((row_count,), (row_count, 1)):
        raise DataError(f"{row_count:,} rows need one label each, but the labels have shape {array.shape}")
    column = index_labels(None, array.ravel())
    return column.format_labels(), column.codes
