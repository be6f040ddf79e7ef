"""The options of every function that reads a table. The command line imports this module before numpy."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from mlpalg.files import PathLike

type LabelRequirement = Literal["required", "optional", "none"]


class DataFrame(Protocol):
    """A pandas or polars data frame."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, name: Any, /) -> Any: ...


type TableInput = PathLike | DataFrame | Mapping[str, Any]


class TableOptions(NamedTuple):
    """How to read a table. A column is given by its name, or by its index from 0.

    Attributes:
        label: The label columns, as a sequence or joined by commas. With `label_file`, they are columns of that file.
        features: The feature columns, in the network's order.
        ignore: Columns that are neither features nor labels.
        encoding: The encoding of a text file.
        header: Whether a text file or worksheet starts with column names. None detects it.
        label_file: A second table that holds the labels, in the same row order.
    """

    label: str | Sequence[str] | None = None
    features: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    encoding: str = "utf-8"
    header: bool | None = None
    label_file: PathLike | None = None

    def list_column_names(self) -> list[str]:
        """Return every column name that the options mention."""
        labels = [self.label, *self.label.split(",")] if isinstance(self.label, str) else self.label or ()
        return [*labels, *(self.features or ()), *self.ignore]


DEFAULT_OPTIONS = TableOptions()


def get_table_title(table: TableInput) -> str:
    """Return the name of a table in messages."""
    if not isinstance(table, str | os.PathLike):
        return "the data frame"
    return "standard input" if table == "-" else os.fspath(table)
