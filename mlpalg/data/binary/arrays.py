"""Tables stored as an array of rows, with an optional array of labels."""

import math
import re
from collections.abc import Collection, Iterator
from typing import Any, Protocol

import numpy as np

from mlpalg.cells import LABEL_NAMES, format_cell
from mlpalg.data.layout import MAX_ROW_BYTES, Layout, check_column_count, get_sample_size
from mlpalg.data.source import BLOCK_VALUE_COUNT, Block, Matrix
from mlpalg.data.values import Column
from mlpalg.errors import DataError, format_list


class StoredArray(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read_rows(self, start: int, stop: int) -> Matrix:
        """Read rows. Each call starts where the previous one stopped."""


def select_arrays(names: Collection[str], label: str | None) -> tuple[str, str | None]:
    """Return the name of the array of rows, and that of the labels if there is one."""
    if len(names) == 1:  # such as the labels alone, for `label_file=`
        return next(iter(names)), None
    name_by_key = {name.lower(): name for name in names}
    candidates = [key for key in name_by_key if key in ("x", "arr_0")] or [
        key for key in name_by_key if re.fullmatch(r"x_.+|.+_x", key)
    ]
    if not candidates:
        candidates = [key for key in name_by_key if key not in (*LABEL_NAMES, "labels") and name_by_key[key] != label]
    label_keys = {key: "arr_1" if key == "arr_0" else re.sub(r"^x(?=_)|(?<=_)x$", "y", key) for key in candidates}
    candidates = [key for key in candidates if label_keys[key] == (label or "").lower()] or candidates
    if len(candidates) != 1:
        pairs = [
            name_by_key[label_key]
            for key, label_key in label_keys.items()
            if label_key in name_by_key and label_key != key
        ]
        raise DataError(
            f"it must hold the rows as an array x, and any labels as y, but has: {format_list(list(names)) or 'none'}"
            + (f'. Choose a pair by its labels, such as `label="{pairs[-1]}"`' if pairs else "")
        )
    (x,) = candidates
    found = (
        name_by_key[key] for key in (label_keys[x], "y", *LABEL_NAMES, "labels") if key in name_by_key and key != x
    )
    return name_by_key[x], label if label in names else next(found, None)


class ArraySource:
    """Rows with several axes are flattened row-major. The fields of a structured array are named columns."""

    def __init__(self, x: StoredArray, y: StoredArray | None = None, label_array: str | None = None) -> None:
        column_count, label_count = _count_columns(x), _count_columns(y) if y else 0
        if y and y.shape[0] != x.shape[0]:
            raise DataError(f"there are {x.shape[0]:,} rows, but labels of shape {y.shape}")
        row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in (x, y) if array)
        if row_bytes > MAX_ROW_BYTES:
            raise DataError(f"a row takes {row_bytes:,} bytes; the limit is {MAX_ROW_BYTES >> 20} MB")
        self._x, self._y = x, y
        self._step = max(1, BLOCK_VALUE_COUNT // max(column_count + label_count, row_bytes // 8))
        self._first_rows = self._read_rows(x, 0)
        sample = [list(map(format_cell, row)) for row in self._first_rows[: get_sample_size(column_count)].tolist()]
        self.layout = Layout(
            column_count, x.dtype.names or (), sample, label_count=label_count, label_array=label_array
        )

    def _read_rows(self, array: StoredArray, start: int) -> Matrix:
        rows = array.read_rows(start, min(start + self._step, array.shape[0]))
        return rows if array.dtype.names else rows.reshape(len(rows), _count_columns(array))

    def read_blocks(self, number_indices: Collection[int], text_indices: Collection[int]) -> Iterator[Block]:
        needs_labels = max([*number_indices, *text_indices], default=0) >= self.layout.column_count
        for start in range(0, self._x.shape[0], self._step):
            x = self._read_rows(self._x, start) if start else self._first_rows
            columns = _split_columns(x)
            if self._y and needs_labels:
                columns += _split_columns(self._read_rows(self._y, start))
            row_numbers = np.arange(start + 1, start + len(x) + 1)
            yield Block(self.layout, dict(enumerate(columns)), row_numbers, x if x.dtype.kind in "fiub" else None)


def _split_columns(rows: Matrix) -> list[Column]:
    return [rows[name] for name in rows.dtype.names] if rows.dtype.names else list(rows.T)


def _count_columns(array: StoredArray) -> int:
    fields = [array.dtype[name] for name in array.dtype.names or ()]
    if not array.shape or (fields and len(array.shape) > 1):
        raise DataError(f"an array of shape {array.shape} is not a table of rows")
    for dtype in fields or [array.dtype]:
        if dtype.kind not in "fiubSUOM" or not dtype.itemsize:
            raise DataError(f"an array of {dtype} holds neither real numbers nor text")
    column_count = len(fields) or math.prod(array.shape[1:])
    check_column_count(column_count)
    return column_count
