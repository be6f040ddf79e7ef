"""The options of commands that read a table, and readers that print their notes."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from mlpalg.cli.options import INPUT_FILE, CommaSeparatedList
from mlpalg.cli.terminal import print_note
from mlpalg.data.options import LabelRequirement
from mlpalg.data.options import TableOptions as TableOptions

if TYPE_CHECKING:
    from mlpalg import Network
    from mlpalg.data.stream import TableStream
    from mlpalg.data.table import RawTable, Table


def join_lists(ctx: click.Context, param: click.Parameter, lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """The callback of a list option that may be given several times."""
    return tuple(item for items in lists for item in items)


encoding = click.option("--encoding", default="utf-8", show_default=True, metavar="NAME", help="Encoding of text.")
header = click.option(
    "--header/--no-header", default=None, help="Whether the table starts with column names. [default: detected]"
)
_OPTIONS = [
    click.option(
        "--label",
        metavar="COL",
        help="The label column, by name or by index from 0; or several, as a,b,c. [default: label, target, class or y]",
    ),
    click.option("--label-file", type=INPUT_FILE, metavar="FILE", help="A table of labels, in the row order of DATA."),
    click.option(
        "--features", type=CommaSeparatedList(), metavar="A,B", help="The feature columns, in the network's order."
    ),
    click.option(
        "--ignore",
        type=CommaSeparatedList(),
        multiple=True,
        callback=join_lists,
        metavar="A,B",
        help="Columns to leave out.",
    ),
    header,
    encoding,
]


def table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add an option for each field of TableOptions. The command receives them as its argument `table`."""

    @functools.wraps(command)
    def invoke_with_table(**arguments: Any) -> None:
        table = TableOptions(*(arguments.pop(name) for name in TableOptions._fields))
        command(table=table, **arguments)

    decorated: Callable[..., None] = invoke_with_table
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def read_data(
    path: str,
    options: TableOptions,
    network: Network | None = None,
    labels: LabelRequirement = "optional",
    quiet: bool = False,
) -> Table:
    """Read a whole table, encoded for `network` if one is given."""
    from mlpalg.data.table import load_table

    table = load_table(path, network, options, labels)
    _print_notes(table.notes, quiet)
    return table


def read_raw_data(
    path: str, options: TableOptions, labels: LabelRequirement, quiet: bool, categorical: Sequence[str] = ()
) -> RawTable:
    """Read a whole table as columns of numbers and text."""
    from mlpalg.data.table import read_raw_table

    table = read_raw_table(path, options, labels, categorical)
    _print_notes(table.notes, quiet)
    return table


@contextmanager
def open_data(
    path: str,
    options: TableOptions,
    networks: Sequence[Network],
    labels: LabelRequirement,
    quiet: bool,
    keep: Sequence[str] = (),
) -> Iterator[TableStream]:
    """Open a table to be read in batches for `networks`."""
    from mlpalg.data.stream import open_table

    with open_table(path, networks, options, labels, keep) as stream:
        _print_notes(stream.notes, quiet)
        yield stream


def _print_notes(notes: Sequence[str], quiet: bool) -> None:
    for note in () if quiet else notes:
        print_note(note)
