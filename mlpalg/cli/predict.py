"""The `predict` command."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import click

from mlpalg.cli import options
from mlpalg.cli.networks import read_network
from mlpalg.cli.preload import preload_table_parser
from mlpalg.cli.tables import TableOptions, join_lists, open_data, table_options
from mlpalg.cli.terminal import print_note
from mlpalg.files import open_atomic


@click.command()
@click.argument("net", type=options.INPUT_FILE)
@click.argument("data", type=options.INPUT_FILE)
@click.option(
    "-o",
    "--output",
    type=options.TABLE_OUTPUT,
    default="-",
    metavar="OUT",
    help="File to write: .csv, .tsv or .npy. [default: stdout]",
)
@click.option(
    "--keep",
    type=options.CommaSeparatedList(),
    multiple=True,
    callback=join_lists,
    metavar="A,B",
    help="Columns of DATA to copy, such as an id.",
)
@click.option("--gradient", is_flag=True, help="Add the derivative of each output by each numeric input.")
@table_options
@options.quiet
def predict(
    net: str, data: str, output: str, keep: Sequence[str], gradient: bool, table: TableOptions, quiet: bool
) -> None:
    """Write a network's scores and decisions for each row of a table.

    The result is CSV, with a column for each output and then the decision: a class name, else its index, with 1 for
    yes and 0 for no. Each label of a multilabel network and each head has its own NAME.decision; a regression has none.

    An OUT that ends in .npy gets only the outputs, as rows x outputs in the network's precision. With --gradient it
    gets only the derivatives, as rows x outputs x inputs.

    \b
    Examples:
      mlpalg predict model.h5 new.csv --keep id -o scores.csv
      mlpalg predict model.h5 images.npy -o outputs.npy
      mlpalg predict model.h5 new.csv --gradient -o jacobian.npy
    """
    if (suffix := Path(output).suffix.lower()) == ".npy":
        options.reject_options("keep", reason="on a .npy file, which holds only numbers")
    if len(set(keep)) < len(keep):
        raise click.UsageError("--keep lists a column twice")
    options.reject_options("label_file", reason="on predictions, which need no labels")
    from mlpalg.data.writing import write_csv_batches, write_npy
    from mlpalg.metrics.predict import Predictor
    from mlpalg.parallel import limit_blas_threads

    preload_table_parser([net], data)
    network = read_network(net)
    predictor = Predictor(network, gradient)
    destination = nullcontext(sys.stdout.buffer) if output == "-" else open_atomic(output)
    with open_data(data, table, [network], "none", quiet, keep) as rows, destination as stream, limit_blas_threads():
        batches = predictor.predict_batches(rows)
        if suffix == ".npy":
            row_shape = (network.outputs, len(predictor.gradient_features)) if gradient else network.outputs
            arrays = (batch.outputs if batch.gradient is None else batch.gradient for batch in batches)
            write_npy(stream, arrays, row_shape, network.dtype)
        else:
            names = predictor.list_column_names(rows.kept_names, keep)
            write_csv_batches(stream, names, map(predictor.build_columns, batches), "\t" if suffix == ".tsv" else ",")
        stream.flush()
    if suffix != ".npy" and len(network.heads) == 1 and network.task == "unknown" and not quiet:
        effect = "there is no decision" if network.outputs == 1 else "the decision is its largest output"
        print_note(f"the task of {network.title} is unknown, so {effect}. Set it with `convert(task=TASK)`")
