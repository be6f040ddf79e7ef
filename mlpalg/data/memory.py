"""Tables that are already in memory: data frames, mappings of columns and worksheets."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpalg.data.layout import Layout, check_column_count, get_sample_size
from mlpalg.data.options import DataFrame
from mlpalg.data.source import Block
from mlpalg.data.values import Column, format_sample
from mlpalg.errors import DataError, format_list


class MemorySource:
    def __init__(self, block: Block) -> None:
        self._block, self.layout = block, block.layout

    @classmethod
    def from_frame(cls, frame: DataFrame | Mapping[str, Any]) -> MemorySource:
        keys = list(frame if isinstance(frame, Mapping) else frame.columns)
        check_column_count(len(keys))
        pairs = [pair for key in keys for pair in _split_lists(str(key), np.asarray(frame[key]))]
        names, arrays = zip(*pairs, strict=True)
        shapes = sorted({array.shape for array in arrays})
        if len(shapes) > 1 or len(shapes[0]) != 1:
            raise DataError(f"columns must be vectors of one length, but have the shapes {format_list(shapes)}")
        layout = Layout(len(names), names, format_sample(arrays, get_sample_size(len(names))))
        columns: dict[int, Column] = dict(enumerate(arrays))
        return cls(Block(layout, columns, np.arange(1, len(arrays[0]) + 1)))

    def read_blocks(self, number_indices: Collection[int], text_indices: Collection[int]) -> Iterator[Block]:
        yield self._block


def _split_lists(name: str, column: NDArray[Any]) -> list[tuple[str, NDArray[Any]]]:
    """Return a column of equally long lists as the columns NAME_0, NAME_1, ..., as a Parquet file is read."""
    if column.ndim == 1 and column.size and all(isinstance(cell, list | np.ndarray) for cell in column):
        with suppress(ValueError):  # the lengths differ
            column = np.stack(column.tolist())
    if column.ndim < 2 or not column.size:
        return [(name, column)]
    return [(f"{name}_{index}", items) for index, items in enumerate(column.reshape(len(column), -1).T)]
