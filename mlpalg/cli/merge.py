"""The sketch and merge commands."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.networks import read_network, read_operands, write_network
from mlpalg.cli.tables import TableOptions, read_data, table_options
from mlpalg.cli.terminal import print_note
from mlpalg.errors import format_count, format_list

if TYPE_CHECKING:
    from mlpalg import Network


@click.command()
@options.network
@click.argument("data", type=options.INPUT_FILE)
@options.output
@click.option("--positive", multiple=True, metavar="LABEL", help="A label that means yes. May be given several times.")
@click.option(
    "--classes",
    type=options.CommaSeparatedList(),
    metavar="A,B",
    help="The label of each output, in order; or of no, yes.",
)
@table_options
@options.seed
@options.quiet
def sketch(
    network: str,
    data: str,
    output: str,
    positive: Sequence[str],
    classes: Sequence[str] | None,
    table: TableOptions,
    seed: int,
    quiet: bool,
) -> None:
    """Add a summary of its training data to a classifier, for merge and compress.

    The summary holds the means and covariances of groups of at least five distinct rows, and never a row. Rows without
    labels are grouped by the network's decisions. A network without feature or class names takes them from DATA.

    \b
    Example:
      mlpalg sketch keras_model.h5 train.csv --label species -o shareable.h5
    """
    from mlpalg.data.options import get_table_title
    from mlpalg.training.merging.sketching import sketch_table

    original = mlpalg.convert(read_network(network), classes=classes)
    rows = read_data(data, table, original, quiet=quiet)
    sketched = sketch_table(original, rows, get_table_title(data), positive=positive, seed=seed)
    write_network(sketched, output, quiet)
    if not quiet:
        _print_sketch_summary(sketched)
        _print_unsketched_classes(sketched)


@click.command()
@options.operands
@options.output
@options.seed
@options.quiet
def merge(operands: Sequence[str], output: str, seed: int, quiet: bool) -> None:
    """Make one classifier from networks trained on separate data, without that data.

    Use merge when the operands saw different classes or populations; otherwise average them, or fuse them to keep one
    architecture. compress and prune shrink a single network.

    The operands are classifiers or characteristic networks, in any order. Classes are matched by name. Each operand
    needs a sketch: train it with --sketch, or add one with 'mlpalg sketch'.

    \b
    Examples:
      mlpalg merge clinic_a.h5 clinic_b.h5 -o both.h5
      mlpalg train-characteristic new.csv --name fox --sketch | mlpalg merge animals.h5 - -o more_animals.h5
    """
    merged = mlpalg.merge(*read_operands(operands), seed=seed)
    write_network(merged, output, quiet)
    if not quiet:
        print_note(f"Merged into {merged.outputs} classes: {format_list(merged.classes or ())}.")
        _print_unsketched_classes(merged)


def _print_sketch_summary(network: Network) -> None:
    labels = [sketch.label for sketch in network.sketches if sketch.label is not None]
    subject = f"{sum(sketch.row_count for sketch in network.sketches):,} rows"
    if labels:
        subject += f" of {format_list(labels)}"
    group_count = sum(len(sketch.arrays["counts"]) for sketch in network.sketches)
    print_note(f"Sketched {subject} in {format_count(group_count, 'group')}.")


def _print_unsketched_classes(network: Network) -> None:
    labels = {sketch.label for sketch in network.sketches}
    if None not in labels and (missing := [name for name in network.classes or () if name not in labels]):
        print_note(f"Too few rows of {format_list(missing)} for a sketch, so a merged network will often miss them.")
