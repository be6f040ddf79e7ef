"""The `compress` command."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.fidelity import data_option, gate_options, write_approximation
from mlpalg.cli.networks import read_network
from mlpalg.cli.tables import TableOptions, read_data, table_options
from mlpalg.cli.terminal import show_progress
from mlpalg.cli.train import WIDTHS

if TYPE_CHECKING:
    from mlpalg import Network
    from mlpalg.training.fidelity import FidelityReport


@click.command()
@options.network
@options.output
@data_option
@click.option("--hidden", type=WIDTHS, metavar="N,N", help="Widths of the hidden layers.")
@click.option("--max-parameters", type=click.IntRange(1), metavar="N", help="Make the best network within this size.")
@gate_options
@table_options
@options.seed
@options.as_json
@options.quiet
def compress(
    network: str, output: str, x: str | None, table: TableOptions, as_json: bool, quiet: bool, **settings: Any
) -> None:
    """Train a small new network that imitates NET.

    Use compress to shrink any graph, such as the result of average, fuse or merge; use prune to keep its layers.

    The new network learns from NET's outputs around the rows of --data or, without them, around NET's sketches. With no
    size given, it is the smallest that passes the checks. A classifier keeps its decisions (default: --min-agreement
    0.95). Any other network keeps its values (default: within 5% of each output's range).

    \b
    Examples:
      mlpalg compress merged.h5 -o small.h5
      mlpalg compress regressor.onnx --data rows.csv --max-error 0.1 -o small.h5
    """
    if settings["hidden"] and settings["max_parameters"]:
        raise click.UsageError("give --hidden or --max-parameters, not both")
    if x is None:
        options.reject_options(*TableOptions._fields, reason="without --data")
    teacher = read_network(network)
    rows = None if x is None else read_data(x, table, teacher, "none", quiet)

    def approximate(report: Callable[[FidelityReport], object]) -> Network:
        with show_progress("Compressing", quiet) as progress:
            return mlpalg.compress(teacher, rows, progress=progress, report=report, **settings)

    write_approximation(approximate, output, as_json, quiet)
