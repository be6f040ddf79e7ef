"""The train-characteristic command."""

from typing import TYPE_CHECKING, Any

import click

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.networks import write_network
from mlpalg.cli.tables import TableOptions, read_data, table_options
from mlpalg.cli.terminal import print_json, print_note, show_progress
from mlpalg.cli.train import ACTIVATIONS, WIDTHS, sketch_option, summarize_network
from mlpalg.errors import format_count, prefix_errors

if TYPE_CHECKING:
    from mlpalg import Network
    from mlpalg.training.one_class.characteristic import CharacteristicReport

_MAX_SILENT_SPILL = 0.1


@click.command("train-characteristic")
@click.argument("data", type=options.INPUT_FILE)
@options.output
@click.option(
    "--epsilon",
    type=options.POSITIVE,
    metavar="E",
    help="The radius of the neighborhood of the rows, in the data's units. [default: automatic]",
)
@click.option("--class", "class_label", metavar="V", help="Keep only the rows with this label.")
@click.option("--name", metavar="CLASS", help="The class name to store. [default: the rows' label]")
@click.option(
    "--method",
    type=click.Choice(["auto", "sampling", "ellipsoids"]),
    default="auto",
    show_default=True,
    help="auto samples up to 3 features, and with --epsilon, --hidden or --activation.",
)
@click.option(
    "--hidden", type=WIDTHS, metavar="N,N", help="Widths of the hidden layers, for sampling. [default: 64,64]"
)
@click.option(
    "--activation", type=ACTIVATIONS, help="For sampling. sigmoid gives a plain all-sigmoid MLP. [default: relu]"
)
@sketch_option
@table_options
@options.seed
@options.as_json
@options.quiet
def train_characteristic(
    data: str, output: str, table: TableOptions, as_json: bool, quiet: bool, **parameters: Any
) -> None:
    """Train a yes/no network for a set, from its members alone.

    The network accepts the rows and the points within about epsilon of them, and rejects everything else, however far
    out. Unless --epsilon is given, isolated rows are left out, since accepting them would reveal where they lie.

    \b
    Example:
      mlpalg train-characteristic iris.csv --label species --class setosa -o setosa.h5
    """
    from mlpalg.data.options import get_table_title

    if parameters["method"] == "ellipsoids":
        options.reject_options("hidden", "activation", reason="with --method ellipsoids")
    has_class = parameters["class_label"] is not None
    rows = read_data(data, table, labels="required" if has_class else "optional", quiet=quiet)
    if rows.labels is not None and not has_class and not quiet and (rows.labels != rows.labels[0]).any():
        print_note("The rows of all labels count as members; choose one with --class")
    parameters |= {"labels": rows.labels, "one_hot": rows.one_hot, "features": rows.features}
    reports: list[CharacteristicReport] = []
    with prefix_errors(get_table_title(data)), show_progress("Training", quiet) as progress:
        network = mlpalg.train_characteristic(rows.x, progress=progress, report=reports.append, **parameters)
    write_network(network, output, quiet)
    (report,) = reports
    if as_json:
        print_json({**summarize_network(network, report.rows), "epsilon": network.epsilon, **report._asdict()})
    elif not quiet:
        _print_report(network, report)


def _print_report(network: Network, report: CharacteristicReport) -> None:
    from mlpalg.training.one_class.sigmoid_bounds import compute_min_widths

    units = ", in the units of the widest feature" if report.rescaled else ""
    fitted_rows = format_count(report.rows - report.isolated, "row")
    print_note(f"Fitted {fitted_rows} by {report.method}, with epsilon {network.epsilon:.4g}{units}.")
    if report.isolated:
        print_note(
            f"Left out {format_count(report.isolated, 'isolated row')}, which the network rejects. "
            "An explicit --epsilon keeps every row."
        )
    if report.accepted is not None:
        print_note(f"Accepted {report.accepted:.1%} of {report.held_out:,} held-out members.")
    if report.overlap is not None:
        print_note(f"Overlap with the true neighborhood (IoU): {report.overlap:.2f}.")
    if report.spill and report.spill > _MAX_SILENT_SPILL:
        print_note(
            f"The network is coarser than this epsilon: it accepts {report.spill:.0%} of points 2 to 4 epsilon from "
            "the nearest member."
        )
    if not report.bounded:
        widths = ",".join(map(str, compute_min_widths(network.inputs)))
        print_note(f"This network may accept points far from the data. To bound it, give --hidden at least {widths}.")
