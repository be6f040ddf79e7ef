"""The `plot` command."""

import shutil
import warnings
from typing import TYPE_CHECKING, Any

import click

from mlpalg.cli import options
from mlpalg.cli.networks import read_network
from mlpalg.cli.tables import TableOptions, join_lists, read_data, table_options
from mlpalg.cli.terminal import print_note

if TYPE_CHECKING:
    from mlpalg.plotting.view import View

_LIMITS = options.CommaSeparatedList(options.FINITE)


@click.command(short_help="Draw a network's decision regions or values.")
@options.network
@click.argument("data", type=options.INPUT_FILE, required=False)
@click.option(
    "-o", "--output", type=options.PICTURE_OUTPUT, metavar="OUT", help="A .png or .svg. [default: the terminal]"
)
@click.option(
    "--axes",
    type=options.CommaSeparatedList(),
    metavar="X,Y",
    help="The two numeric features to draw. [default: the first two]",
)
@click.option(
    "--at",
    type=options.CommaSeparatedList(),
    multiple=True,
    callback=join_lists,
    metavar="NAME=V,...",
    help="Values for the other features. [default: the median or mode]",
)
@click.option("--xlim", type=_LIMITS, metavar="LOW,HIGH", help="The range of x.")
@click.option("--ylim", type=_LIMITS, metavar="LOW,HIGH", help="The range of y.")
@click.option("--positive", multiple=True, metavar="LABEL", help="A label that means yes.")
@click.option("--name", metavar="NAME", help="The head, target, label or class to draw.")
@table_options
@options.quiet
def plot(
    network: str,
    data: str | None,
    output: str | None,
    at: tuple[str, ...],
    table: TableOptions,
    quiet: bool,
    **plane: Any,
) -> None:
    """Draw NET's decision regions, or the values of a regression, with the rows of DATA colored by their labels.

    With more than two features this is a slice, and the values of the others are stated. A feature is a name, or an
    index from 0. Without --name, the first head is drawn, and its first output if it has several targets or more
    than three labels. A picture file needs matplotlib.

    \b
    Examples:
      mlpalg plot ring.h5 ring.csv
      mlpalg plot iris.h5 iris.csv --axes petal_length,petal_width --at sepal_width=3 -o iris.png
    """
    if not all("=" in item for item in at):
        raise click.UsageError("--at takes NAME=VALUE")
    if data is None:
        options.reject_options("positive", *TableOptions._fields, reason="without DATA")
    from mlpalg.plotting.picture import save_picture
    from mlpalg.plotting.view import build_view

    plane["at"] = dict(item.rsplit("=", 1) for item in at)
    net = read_network(network)
    if data:
        loaded = read_data(data, table, net, quiet=quiet)
        plane |= {"rows": loaded.x, "labels": loaded.label_columns}
    view = build_view(net, **plane)
    if output:
        with warnings.catch_warnings(record=True) as caught:  # such as characters that the font lacks
            save_picture(view, output)
        if caught and not quiet:
            print_note(f"matplotlib: {caught[0].message}")
    else:
        _print_view(view)


def _print_view(view: View) -> None:
    from rich.console import Console

    from mlpalg.plotting.text import render_lines

    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    has_color = console.color_system in ("256", "truecolor") and not console.no_color and console.encoding == "utf-8"
    for line in render_lines(view, *shutil.get_terminal_size((80, 34)), has_color):
        console.print(line)
