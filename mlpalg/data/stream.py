"""Reading a table in batches, encoded for one or more networks, in memory that does not grow with its length."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from mlpalg.cells import StringColumn, is_formatted_number, is_missing
from mlpalg.data.inputs import InputRequirement, NetworkLike, RawColumn
from mlpalg.data.keys import check_row_key, is_identifier_sample
from mlpalg.data.labels import LabelColumns, LabelFile
from mlpalg.data.opening import open_source, translate_read_errors
from mlpalg.data.options import DEFAULT_OPTIONS, LabelRequirement, TableInput, TableOptions, get_table_title
from mlpalg.data.selection import ColumnMismatchError, ColumnSelector
from mlpalg.data.source import BLOCK_VALUE_COUNT, Block, Matrix, RowNumbers, Source, locate_cell_errors
from mlpalg.errors import CellError, DataError, format_list, prefix_errors

_DIAGNOSIS_ROW_COUNT = 1_000_000  # read to count the categories for an error message
_PREPROCESS_HINT = "Add the network's encoders with `preprocess()`, or rebuild them with `preprocess(fit=DATA)`"


class Batch(NamedTuple):
    """Consecutive rows.

    Attributes:
        xs: For each network, the input of its graph: finite, and already encoded by its schema.
        kept: The columns of `keep`, as text.
        row_numbers: Each row's line number, or its position in a table without lines. Both count from 1.
    """

    xs: Sequence[Matrix]
    labels: LabelColumns | None
    kept: Sequence[StringColumn]
    row_numbers: RowNumbers


class TableStream:
    """An open table, with its columns selected for each of `inputs`. It can be read once.

    Attributes:
        notes: What the reader assumed, for the user to see.
        features: For each of `inputs`, the indices of its columns.
    """

    def __init__(
        self,
        stack: ExitStack,
        table: TableInput,
        inputs: Sequence[InputRequirement],
        options: TableOptions,
        labels: LabelRequirement,
        keep: Sequence[str] = (),
    ) -> None:
        self.title, self._inputs = get_table_title(table), inputs
        with translate_read_errors(self.title):
            known_names = [*keep, *(name for each in inputs for name in each.names or ())]
            self._source = open_source(stack, table, options, known_names)
            self.layout = self._source.layout
            self._kept = list(map(self.layout.resolve_column, keep))
            selectors = [ColumnSelector(self.layout, each, options, labels) for each in inputs]
            try:
                selections = [selector.select_columns(self._kept) for selector in selectors]
            except ColumnMismatchError as error:
                raise DataError(f"{error}{_describe_text_columns(self._source, error.candidates)}") from error
            self.features, self._labels = [selection.features for selection in selections], selections[0].labels
            if any(selection.labels != self._labels for selection in selections):
                raise DataError("the networks leave different columns to be the label. Name it with `label=`")
        notes = dict.fromkeys([*self.layout.notes, *(note for selection in selections for note in selection.notes)])
        self.notes = tuple(f"{self.title}: {note}" for note in notes)
        self.kept_names = tuple(map(self.layout.get_name, self._kept))
        self.label_names = tuple(map(self.layout.get_name, self._labels))
        self._label_file = None
        if options.label_file is not None and labels != "none":
            self._label_file = LabelFile(stack, options.label_file, options, self.layout)
            self.label_names = tuple(map(self._label_file.layout.get_name, self._label_file.indices))

    def read_blocks(
        self, number_indices: Collection[int], text_indices: Collection[int]
    ) -> Iterator[tuple[Block, LabelColumns | None]]:
        """Yield all rows, unconverted, with their labels."""
        values_per_row = max(len(number_indices) + len(text_indices), *(each.values_per_row for each in self._inputs))
        step = max(1, 2 * BLOCK_VALUE_COUNT // values_per_row)
        for whole in self._read_source(number_indices, {*text_indices, *self._kept, *self._labels}):
            for start in range(0, len(whole), step):
                block = whole.slice_rows(start, start + step)
                if self._label_file:
                    yield block, self._label_file.read_labels(len(block))
                elif self._labels:
                    yield block, LabelColumns(self.title, [block.copy_columns(self._labels)], self._labels)
                else:
                    yield block, None
        if self._label_file:
            self._label_file.check_exhausted()

    def _read_source(self, number_indices: Collection[int], text_indices: Collection[int]) -> Iterator[Block]:
        """Yield the source's blocks, and refuse a totals row at the end before its block is used."""
        with translate_read_errors(self.title):
            blocks = self._source.read_blocks(number_indices, text_indices)
            block = next(blocks, None)
            while block is not None:
                if (next_block := next(blocks, None)) is None and self._has_key_column():
                    (key,) = block.slice_rows(len(block) - 1, len(block)).get_strings(0).values
                    check_row_key(key, self.layout.get_sample(0)[:-1], block.row_numbers[-1])
                yield block
                block = next_block

    def _has_key_column(self) -> bool:
        """Return whether this is a text file or worksheet whose first column is neither a label nor a known input."""
        has_network = self._inputs[0].column_count or self._inputs[0].names
        return self.layout.has_lines and 0 not in self._labels and not (has_network and 0 in self.features[0])

    def read_batches(self) -> Iterator[Batch]:
        """Yield all rows, in batches whose inputs and outputs take a few megabytes."""
        number_indices: set[int] = set()
        text_indices: set[int] = set()
        for inputs, features in zip(self._inputs, self.features, strict=True):
            for position, index in enumerate(features):
                (text_indices if position in inputs.categorical else number_indices).add(index)
        for block, labels in self.read_blocks(number_indices, text_indices):
            with prefix_errors(self.title):
                xs = [_encode_block(block, *pair) for pair in zip(self._inputs, self.features, strict=True)]
            yield Batch(xs, labels, list(map(block.get_strings, self._kept)), block.row_numbers)


def _encode_block(block: Block, inputs: InputRequirement, features: Sequence[int]) -> Matrix:
    numeric = [index for position, index in enumerate(features) if position not in inputs.categorical]
    with locate_cell_errors(block.layout, block.row_numbers):
        try:
            numbers = block.get_numbers(numeric, allow_missing=inputs.encode is not None)
        except CellError as error:
            is_formatted = any(map(is_formatted_number, block.layout.get_sample(error.column_index)))
            if block.layout.is_text_column(error.column_index) and not is_formatted:
                error.args = (f"{error}. {_PREPROCESS_HINT}",)
            raise
    if inputs.encode is None:
        return numbers
    vectors = iter(numbers.T)
    columns: list[RawColumn] = [
        block.get_categories(index) if position in inputs.categorical else next(vectors)
        for position, index in enumerate(features)
    ]
    with locate_cell_errors(block.layout, block.row_numbers, features):
        return inputs.encode(columns)


def _describe_text_columns(source: Source, candidates: Sequence[int]) -> str:
    """Return the end of a mismatch error: the text columns, and the width that one-hot encoding would give."""
    layout = source.layout
    if not any(map(layout.is_text_column, candidates)):
        return ""
    identifiers = [index for index in candidates if is_identifier_sample(layout, index)]
    features = [index for index in candidates if index not in identifiers]
    categories: dict[int, set[str]] = {index: set() for index in features if layout.is_text_column(index)}
    if not categories:
        return f". These columns identify rows: {layout.format_columns(identifiers)}"
    for block in source.read_blocks((), categories):
        for index, values in categories.items():
            values.update(value for value in block.get_strings(index).values if not is_missing(value))
        if block.row_numbers[-1] > _DIAGNOSIS_ROW_COUNT:
            break
    width = len(features) - len(categories) + sum(map(len, categories.values()))
    counts = [f"{layout.get_name(index) or index} ({len(values):,} categories)" for index, values in categories.items()]
    scope = f"Without {layout.format_columns(identifiers)}, one-hot" if identifiers else "One-hot"
    return (
        f". Text columns: {format_list(counts)}. {scope} encoding gives {width:,} inputs, "
        f"or {width - len(categories):,} if each first category is dropped. {_PREPROCESS_HINT}"
    )


@contextmanager
def open_table(
    table: TableInput,
    networks: Sequence[NetworkLike],
    options: TableOptions = DEFAULT_OPTIONS,
    labels: LabelRequirement = "optional",
    keep: Sequence[str] = (),
) -> Iterator[TableStream]:
    """Open a table to be read in batches for `networks`.

    Args:
        table: A path, - for standard input, a data frame, or a mapping of columns.
        labels: Whether labels are "required" (if necessary, the last column), "optional", or not read: "none".
        keep: Columns to deliver as text in each batch.
    """
    with ExitStack() as stack:
        inputs = list(map(InputRequirement.from_network, networks)) or [InputRequirement()]
        yield TableStream(stack, table, inputs, options, labels, keep)
