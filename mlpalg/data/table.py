"""Reading a whole table: as a matrix for a network, or as raw columns of inferred types."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlpalg.cells import StringColumn, describe_invalid_number, is_number, is_numeric_value
from mlpalg.data.inference import infer_text_column, read_text_column
from mlpalg.data.inputs import InputRequirement, NetworkLike, RawColumn
from mlpalg.data.keys import has_identifier_name, is_identifier
from mlpalg.data.labels import LabelColumns
from mlpalg.data.layout import Layout
from mlpalg.data.options import DEFAULT_OPTIONS, LabelRequirement, TableInput, TableOptions
from mlpalg.data.selection import describe_dropped_identifier
from mlpalg.data.source import Block, RowNumbers, locate_cell_errors
from mlpalg.data.stream import TableStream
from mlpalg.errors import CellError, DataError, format_list, prefix_errors
from mlpalg.files import PathLike


@dataclass(frozen=True, eq=False)
class Table:
    """A whole table of numbers.

    Attributes:
        x: Rows × features, as finite float64. For a network with a schema, the encoded input of its graph.
        features: The names of the feature columns, if the table names them.
        label_columns: The labels, uninterpreted; None if there are none.
        notes: What the reader assumed, for the user to see.
    """

    x: NDArray[np.float64]
    features: tuple[str, ...] | None
    label_columns: LabelColumns | None
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def labels(self) -> NDArray[np.str_] | None:
        """Each row's class as a string, with `1.0` as `1` and a one-hot row as its index."""
        return self.label_columns.to_classes().to_array() if self.label_columns else None

    @property
    def one_hot(self) -> tuple[str, ...] | None:
        """The names of the label columns, if there are several."""
        return self.label_columns.names if self.label_columns and len(self.label_columns.names) > 1 else None


@dataclass(frozen=True, eq=False)
class RawTable:
    """A whole table as its owner has it.

    Attributes:
        columns: The features. Each is a float64 vector with NaN for a missing value, or text.
        indices: The index in the file of each of `columns`.
    """

    title: str
    layout: Layout
    columns: Sequence[RawColumn]
    indices: Sequence[int]
    row_numbers: RowNumbers
    label_columns: LabelColumns | None
    notes: tuple[str, ...]

    @functools.cached_property
    def names(self) -> tuple[str, ...] | None:
        return _get_feature_names(self.layout, self.indices)

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Add the file, line and column to a CellError whose indices refer to `columns`."""
        try:
            yield
        except CellError:
            with prefix_errors(self.title), locate_cell_errors(self.layout, self.row_numbers, self.indices):
                raise

    def to_matrix(self) -> NDArray[np.float64]:
        """Return rows × columns. Text and missing values are errors."""
        with self.locate_errors():
            for position, column in enumerate(self.columns):
                if isinstance(column, StringColumn):
                    word = next((value for value in column.values if not is_number(value)), column.values[0])
                    message = f"{describe_invalid_number(word)}. To leave the column out, list it in `ignore=`"
                    raise CellError(message, column.find_first_row(word), position)
                if (is_nan := np.isnan(column)).any():
                    raise CellError("the value is missing", int(is_nan.argmax()), position)
        return np.array(self.columns, np.float64).T


def read_table(
    path: TableInput,
    *,
    features: Sequence[str] | None = None,
    width: int | None = None,
    label: str | Sequence[str] | None = None,
    labels: LabelRequirement = "optional",
    label_file: PathLike | None = None,
    ignore: Sequence[str] = (),
    columns: Sequence[str] | None = None,
    encoding: str = "utf-8",
    header: bool | None = None,
) -> Table:
    """Read a whole table of numbers: CSV or TSV, Parquet, .xlsx, .npy, .npz or HDF5. A path of - is standard input.

    Args:
        features: A network's feature names. They are matched by name, or by position if the table has no header.
        width: The number of features, for a network without names. With neither, every spare column is a feature,
            except identifiers.
        label: The label columns, as a sequence or joined by commas. A column is a name, or an index from 0.
        labels: Whether labels are "required" (if necessary, the last column), "optional", or not read: "none".
        label_file: A second table that holds the labels, in the same row order.
        ignore: Columns that are neither features nor labels.
        columns: The feature columns in order, whatever `features` calls them.
        encoding: The encoding of a text file.
        header: Whether a text file or worksheet starts with column names. None detects it.
    """
    options = TableOptions(label, columns, ignore, encoding, header, label_file)
    if features or width:
        return _read_encoded_table(path, InputRequirement(features, width), options, labels)
    return load_table(path, None, options, labels)


def load_table(
    table: TableInput,
    network: NetworkLike | None,
    options: TableOptions = DEFAULT_OPTIONS,
    labels: LabelRequirement = "optional",
) -> Table:
    """Read a whole table, encoded for `network`. Without one, the features must be numbers."""
    if network is not None:
        return _read_encoded_table(table, InputRequirement.from_network(network), options, labels)
    raw = read_raw_table(table, options, labels)
    return Table(raw.to_matrix(), raw.names, raw.label_columns, raw.notes)


def _read_encoded_table(
    table: TableInput, inputs: InputRequirement, options: TableOptions, labels: LabelRequirement
) -> Table:
    with ExitStack() as stack:
        stream = TableStream(stack, table, [inputs], options, labels)
        parts = [(batch.xs[0], batch.labels) for batch in stream.read_batches()]
    label_columns = _join_labels([part for _, part in parts])
    x = np.empty((end := sum(len(rows) for rows, _ in parts), parts[0][0].shape[1]))
    while parts:  # each part is freed once it is copied, so the table is never held twice
        rows = parts.pop()[0]
        x[end - len(rows) : end] = rows
        end -= len(rows)
    return Table(x, _get_feature_names(stream.layout, stream.features[0]), label_columns, stream.notes)


def read_raw_table(
    table: TableInput,
    options: TableOptions = DEFAULT_OPTIONS,
    labels: LabelRequirement = "optional",
    categorical: Sequence[str] = (),
    keep_identifiers: bool = False,
) -> RawTable:
    """Read a whole table, and infer which features are numbers and which are text.

    Args:
        table: A path, - for standard input, a data frame, or a mapping of columns.
        categorical: Columns to deliver as text even if they hold numbers.
        keep_identifiers: Whether columns that identify rows stay features. They do if `options.features` is given.
    """
    with ExitStack() as stack:
        stream = TableStream(stack, table, [InputRequirement()], options, labels)
        layout, features = stream.layout, stream.features[0]
        with prefix_errors(stream.title):
            declared = set(map(layout.resolve_column, categorical))
            _check_unique_names(layout, features)
        numeric = {index for index in features if index not in declared and is_numeric_value(layout.sample[0][index])}
        pairs = list(stream.read_blocks(numeric, set(features) - numeric))
    blocks, label_columns = [block for block, _ in pairs], _join_labels([part for _, part in pairs])
    del pairs
    row_numbers = np.concatenate([block.row_numbers for block in blocks])
    with prefix_errors(stream.title):
        columns = _convert_columns(blocks, features, declared)
    identifiers = [] if keep_identifiers or options.features else _find_identifiers(layout, columns, declared)
    notes = [f"{stream.title}: {describe_dropped_identifier(layout, index)}" for index in identifiers]
    indices = [index for index in features if index not in identifiers]
    raw_columns = [columns[index] for index in indices]
    return RawTable(stream.title, layout, raw_columns, indices, row_numbers, label_columns, (*stream.notes, *notes))


def _convert_columns(blocks: list[Block], indices: Sequence[int], declared: set[int]) -> dict[int, RawColumn]:
    """Return the typed columns by index. `blocks` is emptied as it is copied, so the table is never held twice."""
    columns: dict[int, RawColumn] = {}
    for index in indices:
        if text := read_text_column(blocks, index) if index in declared else infer_text_column(blocks, index):
            columns[index] = text
    numeric = [index for index in indices if index not in columns]
    vectors, start = np.empty((len(numeric), sum(map(len, blocks)))), 0
    while blocks:
        block = blocks.pop(0)
        with locate_cell_errors(block.layout, block.row_numbers):
            vectors[:, start : start + len(block)] = block.get_numbers(numeric, allow_missing=True).T
        start += len(block)
    return columns | dict(zip(numeric, vectors, strict=True))


def _find_identifiers(layout: Layout, columns: dict[int, RawColumn], declared: set[int]) -> list[int]:
    """Return the columns that identify rows, unless no other feature would be left."""
    identifiers = [
        index
        for index, column in sorted(columns.items())
        if index not in declared and is_identifier(column, is_named=has_identifier_name(layout.get_name(index)))
    ]
    return identifiers if len(identifiers) < len(columns) else []


def _join_labels(parts: Sequence[LabelColumns | None]) -> LabelColumns | None:
    return parts[0] and parts[0]._replace(blocks=[block for part in parts if part for block in part.blocks])


def _check_unique_names(layout: Layout, features: Sequence[int]) -> None:
    if repeated := [name for name, count in Counter(_get_feature_names(layout, features)).items() if count > 1]:
        raise DataError(f"column names must differ, but these repeat: {format_list(repeated)}")


def _get_feature_names(layout: Layout, features: Sequence[int]) -> tuple[str, ...] | None:
    """Return the names, unless one is empty or they are pandas' 0, 1, 2, ..."""
    names = tuple(map(layout.get_name, features))
    is_numbered = set(names) <= set(map(str, range(layout.column_count)))
    return None if is_numbered or not all(names) else names
