"""The `compare` command."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from mlpalg.cli import options
from mlpalg.cli.networks import read_networks
from mlpalg.cli.tables import TableOptions, open_data, table_options
from mlpalg.cli.terminal import fail_check, print_json, print_note, print_table

if TYPE_CHECKING:
    from mlpalg.metrics.compare import Comparison

_SHOWN_INPUT_COUNT = 4


@click.command()
@click.argument("a", type=options.INPUT_FILE)
@click.argument("b", type=options.INPUT_FILE)
@click.argument("data", type=options.INPUT_FILE, required=False)
@click.option(
    "--tolerance", type=options.FiniteNumber(0), metavar="T", help="Exit with 3 if any output differs by more."
)
@click.option(
    "--min-agreement",
    type=options.FRACTION,
    metavar="SHARE",
    help="Exit with 3 if the agreement on any decision of A is lower.",
)
@click.option(
    "--top",
    type=click.IntRange(0),
    default=5,
    show_default=True,
    metavar="N",
    help="Number of most different rows to list.",
)
@click.option(
    "--probes",
    type=click.IntRange(1),
    default=10_000,
    show_default=True,
    metavar="N",
    help="Random rows to test without DATA.",
)
@click.option("--layers", is_flag=True, help="Also compare the weights and activations of same-named layers.")
@table_options
@options.seed
@options.as_json
@options.quiet
def compare(
    a: str,
    b: str,
    data: str | None,
    tolerance: float | None,
    min_agreement: float | None,
    top: int,
    probes: int,
    layers: bool,
    table: TableOptions,
    seed: int,
    as_json: bool,
    quiet: bool,
) -> None:
    """Measure how far two networks' outputs and decisions differ.

    Features, heads and classes are matched by name. Without DATA, the networks run on seeded probes: half where their
    data is estimated to lie, and half up to 30 standard deviations from it. That shows whether they are the same
    function. To learn whether they decide alike in use, give DATA. It needs no labels.

    --min-agreement applies to all rows and to each decision of A, so losing a rare class fails.

    \b
    Examples:
      mlpalg compare model.h5 model.onnx --tolerance 1e-5
      mlpalg compare big.h5 small.h5 test.csv --min-agreement 0.99
      mlpalg compare before.h5 after.h5 test.csv --layers
    """
    if data is None:
        options.reject_options(*TableOptions._fields, reason="without DATA")
    else:
        options.reject_options("probes", "seed", reason="with DATA")
        options.reject_options("label_file", reason="on a comparison, which needs no labels")
    from mlpalg.metrics.compare import Comparator

    first, second = read_networks([a, b])
    comparator = Comparator(first, second, tolerance, min_agreement, layers, top)
    if data is None:
        row_noun, result = "probe", comparator.compare_probes(probes, seed)
    else:
        with open_data(data, table, comparator.networks[:1], "none", quiet) as stream:
            row_noun, result = "line" if stream.layout.has_lines else "row", comparator.compare_stream(stream)
    if as_json:
        print_json(result.to_dict())
    else:
        _print_summary(result, "probes" if data is None else "rows")
        _print_worst_rows(result, row_noun, comparator.networks[0].features)
        _print_layers(result)
    for note in () if quiet else result.notes:
        print_note(note)
    if result.failures:
        fail_check(*result.failures)


def _print_summary(result: Comparison, noun: str) -> None:
    lines = [
        ("Largest difference", f"{result.max_difference:.3g}"),
        ("Mean difference", f"{result.mean_difference:.3g}"),
    ]
    if result.agreement is None:
        print_table([*lines, ("Compared on", f"{result.rows:,} {noun}")])
        return
    differing_count = round(result.rows * (1 - result.agreement))
    agreement = f"{_format_percent(result.agreement)} ({differing_count:,} of {result.rows:,} {noun} differ)"
    print_table([("Agreement", agreement), *lines])
    if differing_count:
        click.echo()
        rows = [
            (name, f"{counts.rows:,}", _format_percent(counts.share)) for name, counts in result.by_decision.items()
        ]
        print_table(rows, ("A decides", noun, "B agrees"), "<>>")


def _format_percent(share: float) -> str:
    """Only a share of exactly 1 is printed as 100%."""
    return f"{share if share == 1 else min(share, 0.9999):.2%}"


def _print_worst_rows(result: Comparison, row_noun: str, features: Sequence[str] | None) -> None:
    if not result.worst:
        return
    rows = []
    for row in result.worst:
        inputs = [value if isinstance(value, str) else f"{value:.7g}" for value in row.input[:_SHOWN_INPUT_COUNT]]
        if len(row.input) > _SHOWN_INPUT_COUNT:
            inputs.append("...")
        values = (f"{value:.7g}" for value in row.values)
        rows.append((row.row, f"{row.difference:.3g}", row.output, *values, *(row.decisions or ()), ", ".join(inputs)))
    decisions = ("A decides", "B decides") if result.agreement is not None else ()
    input_header = ", ".join(features[:_SHOWN_INPUT_COUNT]) if features else "input"
    click.echo()
    print_table(rows, (row_noun, "difference", "output", "A", "B", *decisions, input_header), ">><>>")


def _print_layers(result: Comparison) -> None:
    if not result.layers:
        return
    rows = []
    for name, widths, *figures in result.layers:
        cells = ["-" if figure is None else f"{figure:.3g}" for figure in figures]
        rows.append([name, " / ".join(map(str, dict.fromkeys(widths))), *cells])
    click.echo()
    print_table(rows, ("layer", "units", "weights: max", "relative", "activations: max", "mean"), "<>>>>>")
