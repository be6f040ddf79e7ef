"""min-units: the smallest output layer that can express a column of targets."""

import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

import click

from mlpalg.cli import options, sizing_report, tables
from mlpalg.cli.networks import write_network
from mlpalg.cli.terminal import print_note, show_progress
from mlpalg.errors import DataError, prefix_errors
from mlpalg.files import open_atomic

if TYPE_CHECKING:
    from mlpalg.sizing.result import Sizing

_PRINT_SECONDS_PER_ROW, _PRINT_SECONDS_PER_CODE = 1e-5, 4e-6  # reserved from the time limit
_MAX_EPSILON_COUNT = 100


def _parse_epsilons(ctx: click.Context, param: click.Parameter, lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    if ctx.resilient_parsing:  # shell completion must not import numpy
        return ()
    from mlpalg.sizing.problem import parse_tolerance

    epsilons = tuple(epsilon for items in lists for epsilon in items) or ("0",)
    if len(epsilons) > _MAX_EPSILON_COUNT:
        raise click.BadParameter(f"give at most {_MAX_EPSILON_COUNT} tolerances, not {len(epsilons)}")
    for epsilon in epsilons:
        if epsilon.isdigit() and epsilon.startswith("0") and epsilon != "0":
            raise click.BadParameter(f"{epsilon!r} seems to follow a decimal comma; write decimals with a point")
        try:
            parse_tolerance(epsilon)
        except DataError as error:
            raise click.BadParameter(str(error)) from error
    return epsilons


@click.command("min-units")
@click.argument("data", type=options.INPUT_FILE, default="-")
@click.option("--column", metavar="COL", help="The targets, by name or by index from 0. [default: the only numbers]")
@click.option(
    "--epsilon",
    "epsilons",
    type=options.CommaSeparatedList(),
    multiple=True,
    callback=_parse_epsilons,
    metavar="E[,E...]",
    help="Largest error allowed. Several give a table of size against tolerance. [default: 0]",
)
@click.option(
    "--time-limit",
    type=options.FiniteNumber(0),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="When to stop with the best bounds so far, as Ctrl-C does.",
)
@click.option("--codes", type=options.CSV_OUTPUT, metavar="CSV", help="Write each target's 0/1 pattern: u1, u2, ...")
@click.option("-o", "--output", type=options.NETWORK_OUTPUT, metavar="OUT", help="Write the output layer as a network.")
@tables.header
@tables.encoding
@options.as_json
@options.quiet
def min_units(
    data: str,
    column: str | None,
    epsilons: tuple[str, ...],
    time_limit: float,
    codes: str | None,
    output: str | None,
    header: bool | None,
    encoding: str,
    as_json: bool,
    quiet: bool,
) -> None:
    """Find the fewest step units that express the targets.

    Each unit is 0 or 1, and each target must be within epsilon of a constant plus the weights of the units that are 1
    for it. Numbers are read as exact decimals. The answer is either proved least, or marked as not settled.
    DATA is a table or plain numbers, by default on standard input.

    \b
    Examples:
      mlpalg min-units sample_models/usdjpy.csv --column close --epsilon 0.01
      mlpalg min-units sample_models/usdjpy.csv --epsilon 0.1,0.05,0.02
      seq 0 5 35 | mlpalg min-units --codes codes.csv -o head.h5
    """
    deadline = time.monotonic() + time_limit
    if len(epsilons) > 1 and (codes or output):
        raise click.UsageError("--codes and -o need a single --epsilon")
    from mlpalg.data.numbers import read_decimals
    from mlpalg.data.options import get_table_title
    from mlpalg.sizing.driver import sweep_min_units

    values = read_decimals(data, column, encoding, header)
    print_seconds = len(values) * (_PRINT_SECONDS_PER_ROW + _PRINT_SECONDS_PER_CODE * len(epsilons))
    search_seconds = max(0, deadline - time.monotonic() - print_seconds)
    with prefix_errors(get_table_title(data)), show_progress("Searching", quiet) as progress:
        results = sweep_min_units(values, epsilons, search_seconds, progress=progress, stop_on_interrupt=True)
    try:
        _write_files(results[0], codes, output, quiet)
    finally:  # a write error must not discard the result of a long search
        if "-" not in (codes, output):
            sizing_report.print_results(results, as_json)
        elif not quiet:
            print_note(sizing_report.format_headline(results[0]))


def _write_files(sizing: Sizing, codes_path: str | None, network_path: str | None, quiet: bool) -> None:
    if (codes_path or network_path) and not sizing.units and not quiet:
        print_note("No units are needed. The files have one, u1, which is always 0 and has weight 0.")
    if network_path:
        with prefix_errors(f"cannot write {network_path}"):
            head = sizing.to_network()
        write_network(head, network_path, quiet)
        if (max_error := sizing.measure_errors(head).max()) > float(sizing.epsilon) and not quiet:
            print_note(f"The network is float32, so its largest error is {max_error:.7g}. The formula is exact.")
    if codes_path:
        from mlpalg.data.writing import write_csv

        with nullcontext(sys.stdout.buffer) if codes_path == "-" else open_atomic(codes_path) as stream:
            write_csv(stream, sizing.code_columns)
