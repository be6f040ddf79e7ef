"""Parquet files and directories. A column of lists or arrays counts as one column for each item."""

import os
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from mlpalg.data.arrow import build_string_array, stack_numbers, take_rows
from mlpalg.data.binary.parquet_parts import list_parts, parse_partition_keys
from mlpalg.data.layout import Layout, check_column_count, get_sample_size
from mlpalg.data.source import BLOCK_VALUE_COUNT, Block
from mlpalg.data.values import Column, format_sample
from mlpalg.errors import DataError, format_list

_BUFFER_BYTES = 1 << 16  # for each column. Without a buffer, pyarrow reads whole row groups, however large they are.


class ParquetSource:
    """A field is a column of the files or a partition key, before lists are split into their items."""

    def __init__(self, path: Path) -> None:
        self._root, self._parts = path, list_parts(path) if path.is_dir() else [path]
        self._names, head = self._read_head()
        self._item_counts = list(map(_count_items, head))
        check_column_count(column_count := sum(count or 1 for count in self._item_counts))
        self._starts = np.cumsum([0, *(count or 1 for count in self._item_counts)]).tolist()
        with _translate_arrow_errors():
            columns = [item for pair in zip(head, self._item_counts, strict=True) for item in _split_items(*pair)]
            sample = format_sample(columns, get_sample_size(column_count))
        item_names = []
        for name, count in zip(self._names, self._item_counts, strict=True):
            item_names += [f"{name}_{item}" for item in range(count)] or [name]
        self.layout = Layout(column_count, item_names, sample)

    @contextmanager
    def _open_part(self, part: Path) -> Iterator[parquet.ParquetFile]:
        """Open a local file. Given a path, pyarrow would expand a leading ~, and fetch a URL."""
        subject = "it" if part == self._root else f"its part {part.relative_to(self._root)}"
        with _translate_arrow_errors(subject), pa.OSFile(os.fsencode(part.absolute())) as stream:
            yield parquet.ParquetFile(
                stream,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                arrow_extensions_enabled=False,
            )

    def _read_head(self) -> tuple[list[str], list[pa.ChunkedArray]]:
        """Return the names of the fields, and their first rows, from the first part that has rows."""
        for part in self._parts:
            with self._open_part(part) as file:
                stored_names = file.schema_arrow.names
                if len(set(stored_names)) < len(stored_names):
                    raise DataError(f"column names must differ, but are: {format_list(stored_names)}")
                names = list(dict.fromkeys([*stored_names, *parse_partition_keys(part.relative_to(self._root))]))
            with closing(self._read_fields(part, names, get_sample_size(len(names)))) as batches:
                if head := next(batches, None):
                    return names, head
        raise DataError("the table has no rows")

    def _read_fields(self, part: Path, names: Sequence[str], batch_size: int) -> Generator[list[pa.ChunkedArray]]:
        """Yield these fields of one part, for at most `batch_size` rows at a time."""
        with self._open_part(part) as file:
            if not file.metadata.num_rows:
                return
            keys, stored_names = parse_partition_keys(part.relative_to(self._root)), set(file.schema_arrow.names)
            if absent := [name for name in names if name not in stored_names and name not in keys]:
                raise DataError(f"its part {part.relative_to(self._root)} lacks the columns {format_list(absent)}")
            for batch in file.iter_batches(batch_size, columns=[name for name in names if name in stored_names]):
                yield [
                    _decode_field(batch[name]) if name in stored_names else _repeat_text(keys[name], len(batch))
                    for name in names
                ]

    def read_blocks(self, number_indices: Collection[int], text_indices: Collection[int]) -> Iterator[Block]:
        fields = np.unique(np.searchsorted(self._starts, [*number_indices, *text_indices], "right") - 1).tolist()
        batch_size = 2 * BLOCK_VALUE_COUNT // sum(self._item_counts[field] or 1 for field in fields)
        names, start = [self._names[field] for field in fields], 1
        for batch in chain.from_iterable(self._read_fields(part, names, batch_size) for part in self._parts):
            columns: dict[int, Column] = {}
            for field, values in zip(fields, batch, strict=True):
                columns.update(enumerate(_split_items(values, self._item_counts[field]), self._starts[field]))
            yield Block(self.layout, columns, np.arange(start, start + len(batch[0])))
            start += len(batch[0])


def _repeat_text(value: str, row_count: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.repeat(build_string_array([value])[0], row_count)])


def _decode_field(values: pa.Array) -> pa.ChunkedArray:
    """Return the plain form of categories, string views and tensors."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if isinstance(values, pa.DictionaryArray):
        values = values.dictionary_decode()
    return pa.chunked_array([values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values])


def _is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(
        data_type
    )


def _count_items(values: pa.ChunkedArray) -> int:
    """Return the number of items in the first row of a list or array column, or 0 for any other column."""
    return len(_flatten_lists(values[:1])[0]) if _is_list(values.type) else 0


def _flatten_lists(values: pa.ChunkedArray) -> tuple[pa.ChunkedArray, NDArray[np.intp]]:
    """Return the items of all rows, row-major at any depth of nesting, and the offsets of the rows among them."""
    import pyarrow.compute as pc

    offsets = np.arange(len(values) + 1)
    while _is_list(values.type):
        lengths = np.nan_to_num(stack_numbers([pc.list_value_length(values)])[:, 0])
        offsets = np.cumulative_sum(lengths, dtype=np.intp, include_initial=True)[offsets]
        values = pc.list_flatten(values)
    return values, offsets


def _split_items(values: pa.ChunkedArray, item_count: int) -> list[Column]:
    """Return a column for each item. A list of another length gives missing values."""
    if not item_count:
        return [values]
    items, offsets = _flatten_lists(values)
    items = pa.chunked_array([*items.chunks, pa.nulls(1, items.type)])
    indices = offsets[:-1] + np.arange(item_count)[:, None]
    indices[:, np.diff(offsets) != item_count] = len(items) - 1
    transposed = take_rows(items, indices.ravel())
    return [transposed.slice(item * len(values), len(values)) for item in range(item_count)]


@contextmanager
def _translate_arrow_errors(subject: str = "it") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, OverflowError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise DataError(f"cannot read {subject} as Parquet: {reason[:200]}") from error
