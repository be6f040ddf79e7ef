"""Batches of encoded rows, from a table or from what a Python caller passes."""

import bisect
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from mlpalg.data.labels import LabelColumns
from mlpalg.data.layout import Layout
from mlpalg.data.options import DEFAULT_OPTIONS, LabelRequirement, TableOptions
from mlpalg.data.stream import Batch, TableStream, open_table
from mlpalg.errors import DataError, NetworkError
from mlpalg.graph.arrays import Floats
from mlpalg.metrics.targets import wrap_labels
from mlpalg.model.network import Network

BATCH_VALUE_COUNT = 1 << 22


class ArrayStream(NamedTuple):
    """Rows in memory, with the interface of a TableStream."""

    xs: Sequence[Floats]
    labels: LabelColumns | None
    batch_row_count: int
    title: str = "the rows"
    layout: Layout = Layout(0, (), ())
    notes: tuple[str, ...] = ()
    kept_names: tuple[str, ...] = ()

    def read_batches(self) -> Iterator[Batch]:
        row_count = len(self.xs[0])
        for start in range(0, row_count, self.batch_row_count):
            stop = min(start + self.batch_row_count, row_count)
            labels = self.labels and self.labels._replace(blocks=[self.labels.blocks[0].slice_rows(start, stop)])
            yield Batch([x[start:stop] for x in self.xs], labels, (), np.arange(start + 1, stop + 1))


type RowStream = TableStream | ArrayStream


def encode_arrays(networks: Sequence[Network], x: Any, y: Any = None) -> ArrayStream:
    """Encode an array, data frame or mapping of raw rows for each network. `y` holds any labels."""
    xs = [network.encode(x) for network in networks]
    for rows in xs:
        if rows.dtype.kind == "f" and not np.isfinite(rows).all():
            raise DataError(f"the row at index {np.isfinite(rows).all(axis=1).argmin()} holds NaN or infinity")
    if not len(xs[0]):
        raise DataError("there are no rows")
    width = max(max(network.inputs, network.outputs) for network in networks)
    return ArrayStream(xs, None if y is None else wrap_labels(y, len(xs[0])), max(1, BATCH_VALUE_COUNT // width))


@contextmanager
def open_rows(
    networks: Sequence[Network],
    x: Any,
    y: Any = None,
    options: TableOptions = DEFAULT_OPTIONS,
    labels: LabelRequirement = "none",
    keep: Sequence[str] = (),
) -> Iterator[RowStream]:
    """Open `x`. A path is a table, and so is a data frame or mapping whose columns `options` or `labels` select."""
    is_path, is_frame = isinstance(x, str | os.PathLike), hasattr(x, "columns") or hasattr(x, "keys")
    selects_columns = options != DEFAULT_OPTIONS or bool(keep)
    if y is not None and (is_path or selects_columns):
        raise DataError("a table holds its own labels: name their columns with `label=`, and omit y")
    if is_path or (is_frame and y is None and (selects_columns or labels == "required")):
        with open_table(x, networks, options, labels, keep) as table:
            yield table
    elif y is None and labels == "required":
        raise DataError("an array of rows needs its labels, y")
    elif selects_columns:
        raise DataError("options that select columns need a path or a data frame, not an array")
    else:
        yield encode_arrays(networks, x, y)


@contextmanager
def locate_overflow(network: Network, rows: Floats, batch: Batch, stream: RowStream) -> Iterator[None]:
    """Replace a NetworkError by a DataError that names the first row of the batch on which `network` has no value."""

    def fails_on_prefix(row_index: int) -> bool:
        try:
            network.without_encodings(rows[: row_index + 1])
        except NetworkError:
            return True
        return False

    try:
        yield
    except NetworkError as error:
        if (row_index := bisect.bisect_left(range(len(rows)), True, key=fails_on_prefix)) == len(rows):
            raise
        raise DataError(
            f"{stream.title}: {stream.layout.describe_row(batch.row_numbers[row_index])}: {network.title} overflows "
            "on this row even in float64, or a value is outside a layer's domain"
        ) from error
