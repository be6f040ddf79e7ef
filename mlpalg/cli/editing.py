"""The commands that edit one network exactly: slice, fix-inputs, threshold and calibrate."""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import click

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.networks import read_network, write_network
from mlpalg.cli.tables import table_options
from mlpalg.cli.terminal import print_json, print_note, print_table

if TYPE_CHECKING:
    from mlpalg.data.options import TableOptions
    from mlpalg.metrics.temperature import TemperatureFit
    from mlpalg.metrics.threshold_search import ThresholdFit
    from mlpalg.metrics.tuning import TuningReport

_optional_data = click.argument("data", type=options.INPUT_FILE, required=False)
_positive = click.option("--positive", multiple=True, metavar="LABEL", help="A label that means yes. May be repeated.")
_GOAL_FRACTION = options.FiniteNumber(0, 1, min_open=True)


@click.command(short_help="Keep the layers between two layers' outputs.")
@options.network
@options.output
@click.option("--from", "from_layer", metavar="LAYER", help="Its output becomes the input. [default: the input]")
@click.option("--to", "to_layer", metavar="LAYER", help="Its output becomes the output. [default: the last layer]")
def slice(network: str, output: str, from_layer: str | None, to_layer: str | None) -> None:
    """Cut NET from one layer's output to another's. LAYER is a name or an index that info shows.

    A cut that a skip connection crosses is refused.

    \b
    Examples:
      mlpalg slice autoencoder.h5 --to bottleneck -o encoder.h5
      mlpalg slice autoencoder.h5 --from bottleneck -o decoder.h5
    """
    if from_layer is None and to_layer is None:
        raise click.UsageError("give --from, --to or both")
    write_network(mlpalg.slice(read_network(network), from_layer, to_layer), output)


@click.command("fix-inputs", short_help="Remove inputs, and fold their constant values in.")
@options.network
@click.argument("assignments", nargs=-1, required=True, metavar="COL=VALUE...")
@options.output
def fix_inputs(network: str, assignments: tuple[str, ...], output: str) -> None:
    """Write NET without the columns COL, as if each always held VALUE.

    COL is a name, or an index from 0. VALUE is a raw value: a number, a category, or nothing for a missing value.

    \b
    Example:
      mlpalg fix-inputs prices.h5 region=west year=2026 -o west.h5
    """
    net = read_network(network)
    values: dict[str, str] = {}
    for assignment in assignments:
        if "=" not in assignment:
            raise click.UsageError(f"{assignment!r} is not of the form COL=VALUE")
        # A column's name may itself contain =, as encoded columns such as region=west do.
        names = [name for name in net.features or () if assignment.startswith(f"{name}=")]
        column = max(names, key=len, default=assignment.partition("=")[0])
        if column in values:
            raise click.UsageError(f"the column {column!r} is given twice")
        values[column] = assignment.removeprefix(f"{column}=")
    write_network(mlpalg.fix_inputs(net, values), output)


@click.command(short_help="Move the decision threshold into the network.")
@options.network
@_optional_data
@options.output
@click.option(
    "--value", type=options.FiniteNumber(0, 1, min_open=True, max_open=True), help="The probability that becomes 0.5."
)
@click.option("--recall", type=_GOAL_FRACTION, help="Choose the highest threshold with this recall on DATA.")
@click.option("--precision", type=_GOAL_FRACTION, help="Choose the lowest threshold with this precision on DATA.")
@click.option(
    "--maximize", type=click.Choice(["f1", "accuracy", "balanced_accuracy"]), help="Choose the best threshold on DATA."
)
@_positive
@table_options
@options.as_json
@options.quiet
def threshold(network: str, data: str | None, output: str, as_json: bool, quiet: bool, **arguments: Any) -> None:
    """Shift NET's logit so that 0.5 is the new threshold, in every runtime and in the algebra.

    With DATA, show precision and recall before and after, and choose a threshold for each label of a multi-label
    network. If no threshold reaches --precision, exit with 3 and write nothing.

    \b
    Examples:
      mlpalg threshold fraud.h5 --value 0.3 -o sensitive.h5
      mlpalg threshold fraud.h5 validation.csv --recall 0.9 -o sensitive.h5
    """
    if sum(arguments[name] is not None for name in ("value", "recall", "precision", "maximize")) != 1:
        raise click.UsageError("give exactly one of --value, --recall, --precision and --maximize")
    if data is None and arguments["value"] is None:
        raise click.UsageError("--recall, --precision and --maximize need DATA")
    reports: list[TuningReport[ThresholdFit]] = []
    keywords = _collect_keywords(data, **arguments)
    write_network(mlpalg.threshold(read_network(network), data, report=reports.append, **keywords), output, quiet)
    for report in reports:
        rows = []
        for name, fit in report.fits.items():
            stages = ("before", 0.5, 0, fit.before), ("after", fit.value, fit.logit, fit.after)
            for stage, value, logit, figures in stages:
                cells = (f"{figures[figure]:.4f}" for figure in ("precision", "recall", "f1", "accuracy"))
                rows.append([f"{name} {stage}".strip(), f"{value:.4g}", f"{logit:.4g}", *cells])
        header = ["", "Threshold", "Logit", "Precision", "Recall", "F1", "Accuracy"]
        _print_report(report, rows, header, as_json, quiet)


@click.command(short_help="Divide the logits by a temperature, so that probabilities are calibrated.")
@options.network
@_optional_data
@options.output
@click.option("--temperature", type=options.POSITIVE, metavar="T", help="The divisor, in place of DATA.")
@_positive
@table_options
@options.as_json
@options.quiet
def calibrate(network: str, data: str | None, output: str, as_json: bool, quiet: bool, **arguments: Any) -> None:
    """Divide NET's logits by the temperature that minimizes the log loss on DATA. No decision changes.

    DATA should be rows that NET was not trained on.

    \b
    Example:
      mlpalg calibrate digits.h5 validation.csv -o calibrated.h5
    """
    if (data is None) == (arguments["temperature"] is None):
        raise click.UsageError("give either DATA or --temperature")
    reports: list[TuningReport[TemperatureFit]] = []
    keywords = _collect_keywords(data, **arguments)
    write_network(mlpalg.calibrate(read_network(network), data, report=reports.append, **keywords), output, quiet)
    for report in reports:
        rows = [[name, *(f"{figure:.4g}" for figure in fit)] for name, fit in report.fits.items()]
        _print_report(report, rows, ["", "Temperature", "Log loss before", "Log loss after"], as_json, quiet)


def _collect_keywords(
    data: str | None, table: TableOptions, positive: tuple[str, ...], **others: Any
) -> dict[str, Any]:
    if data is None:
        options.reject_options(*table._fields, "positive", "as_json", reason="without DATA")
    return table._asdict() | others | {"positive": positive or None}


def _print_report(
    report: TuningReport[Any], rows: list[list[str]], header: list[str], as_json: bool, quiet: bool
) -> None:
    """Print the table on stderr, since stdout may carry the network."""
    for note in () if quiet else report.notes:
        print_note(note)
    fits = [{"name": name or None, **fit._asdict()} for name, fit in report.fits.items()]
    if as_json:
        print_json({**(fits[0] if len(fits) == 1 else {}), "fits": fits})
    elif not quiet:
        with redirect_stdout(sys.stderr):
            print_table(rows, header, align="<" + ">" * len(header))
