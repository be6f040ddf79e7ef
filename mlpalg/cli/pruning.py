"""The `prune` and `fuse` commands."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.fidelity import data_option, gate_options, write_approximation
from mlpalg.cli.networks import read_network, read_operands, write_network
from mlpalg.cli.tables import TableOptions, read_data, table_options
from mlpalg.cli.terminal import print_json, print_note, show_progress
from mlpalg.cli.train import WIDTHS

if TYPE_CHECKING:
    from mlpalg import Network
    from mlpalg.training.fidelity import FidelityReport

_assume_scaled_option = click.option(
    "--assume-scaled",
    is_flag=True,
    help="Without --data: the inputs are standardized or in [0, 1], whatever the weights suggest.",
)


@click.command(short_help="Remove hidden units, and keep the layers.")
@options.network
@options.output
@data_option
@_assume_scaled_option
@click.option(
    "--keep",
    type=options.FiniteNumber(0, 1, min_open=True),
    metavar="SHARE",
    help="Use the parameter count of keeping this share of each hidden layer.",
)
@click.option("--hidden", type=WIDTHS, metavar="N,N", help="Use exactly these widths.")
@click.option("--max-parameters", type=click.IntRange(1), metavar="N", help="Use at most this many parameters.")
@gate_options
@table_options
@options.seed
@options.as_json
@options.quiet
def prune(
    network: str, output: str, x: str | None, table: TableOptions, as_json: bool, quiet: bool, **settings: Any
) -> None:
    """Remove hidden units from NET, and keep its layers, their names and their activations.

    Use prune for the same architecture with narrower layers; use compress if any small network will do.

    With no size, the function stays exactly the same: only constant, unused and duplicate units go. With a size, the
    remaining units are refitted to NET's outputs on the rows of --data, and the error is measured on a fifth of the
    rows, which is held out. Without --data, all rows are synthetic, and weights that suggest unscaled inputs exit
    with 3.

    \b
    Examples:
      mlpalg prune net.h5 -o same.h5
      mlpalg prune net.h5 --data rows.csv --keep 0.25 --min-agreement 0.95 -o small.h5
    """
    size_count = sum(settings[name] is not None for name in ("keep", "hidden", "max_parameters"))
    if size_count > 1:
        raise click.UsageError("give only one of --keep, --hidden and --max-parameters")
    if not size_count:
        reason = "without --keep, --hidden or --max-parameters: the result is then exact"
        options.reject_options("x", "assume_scaled", "min_agreement", "max_error", "seed", reason=reason)
    if x is None:
        options.reject_options(*TableOptions._fields, reason="without --data")
    else:
        options.reject_options("assume_scaled", reason="with --data")
    original = read_network(network)
    if not size_count:
        _write_exact_result(mlpalg.prune(original), original, output, as_json, quiet)
        return
    rows = None if x is None else read_data(x, table, original, "none", quiet)

    def approximate(report: Callable[[FidelityReport], object]) -> Network:
        with show_progress("Pruning", quiet) as progress:
            return mlpalg.prune(original, rows, progress=progress, report=report, **settings)

    write_approximation(approximate, output, as_json, quiet)


def _write_exact_result(pruned: Network, original: Network, output: str, as_json: bool, quiet: bool) -> None:
    write_network(pruned, output, quiet=True)
    if as_json:
        print_json({"written": True, "parameters": pruned.parameters, "original_parameters": original.parameters})
    elif not quiet and pruned.parameters < original.parameters:
        print_note(f"From {original.parameters:,} parameters to {pruned.parameters:,}, with the same outputs.")
    elif not quiet:
        print_note("No hidden unit is redundant. To remove others, give `keep=`, `hidden=` or `max_parameters=`.")


@click.command(short_help="One network of A's size that acts as the operands' ensemble.")
@options.operands
@options.output
@data_option
@_assume_scaled_option
@click.option(
    "--method",
    type=click.Choice(["fit", "mean"]),
    default="fit",
    show_default=True,
    help="Fit the ensemble's outputs, or average the weights of checkpoints of one training run.",
)
@gate_options
@table_options
@options.seed
@options.as_json
@options.quiet
def fuse(
    operands: tuple[str, ...],
    output: str,
    x: str | None,
    table: TableOptions,
    as_json: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Make one network, with A's layers and widths, that acts as the average of the operands.

    Use fuse for an ensemble at the cost of A alone, average for the exact one, and merge for different classes.

    The units are selected from all operands and refitted to their average on the rows of --data. The error is measured
    on a fifth of the rows, which is held out. Without --data, all rows are synthetic, and weights that suggest
    unscaled inputs exit with 3.

    \b
    Examples:
      mlpalg fuse fold1.h5 fold2.h5 fold3.h5 --data rows.csv -o fused.h5
      mlpalg fuse epoch8.h5 epoch9.h5 epoch10.h5 --method mean -o averaged.h5
    """
    from mlpalg.transforms.alignment import align_inputs

    if x is None:
        options.reject_options(*TableOptions._fields, reason="without --data")
    else:
        options.reject_options("assume_scaled", reason="with --data")
    networks = align_inputs(read_operands(operands), "fuse")
    rows = None if x is None else read_data(x, table, networks[0], "none", quiet)

    def approximate(report: Callable[[FidelityReport], object]) -> Network:
        with show_progress("Fusing", quiet) as progress:
            return mlpalg.fuse(*networks, x=rows, progress=progress, report=report, **settings)

    write_approximation(approximate, output, as_json, quiet)
