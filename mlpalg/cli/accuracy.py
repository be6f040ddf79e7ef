"""The `accuracy` command."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mlpalg.cli import options
from mlpalg.cli.networks import read_networks
from mlpalg.cli.preload import preload_table_parser
from mlpalg.cli.references import translate_references
from mlpalg.cli.tables import TableOptions, open_data, table_options
from mlpalg.cli.terminal import fail_check, print_json, print_note, print_table
from mlpalg.errors import MlpalgError
from mlpalg.escaping import escape_control_characters
from mlpalg.files import open_atomic
from mlpalg.metrics.figures import FIGURES, FigureSelector, format_figure

if TYPE_CHECKING:
    from mlpalg.metrics.score import Score
    from mlpalg.metrics.thresholds import MetricThresholds

type Limits = Sequence[tuple[str, float]]

_NETWORK_SUFFIXES = (".keras", ".onnx", ".safetensors", ".pt", ".pth", ".pkl", ".joblib")
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")


class FigureLimit(click.ParamType[tuple[str, float]]):
    """[METRIC=]NUMBER, as a pair. Without METRIC, its first item is empty."""

    name = "[metric=]number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, float]:
        figure, _, number = value.rpartition("=")
        return figure, options.FINITE.convert(number, param, ctx)


@click.command(short_help="Score a network on a labelled table.")
@click.argument("paths", nargs=-1, required=True, type=options.INPUT_FILE, metavar="NET... DATA...")
@click.option("--positive", multiple=True, metavar="LABEL", help="A label that means yes. May be repeated.")
@click.option(
    "--classes", type=options.CommaSeparatedList(), metavar="A,B", help="The label of each output; or of no, yes."
)
@click.option("--top-k", type=click.IntRange(1), metavar="K", help="Add top_k_accuracy.")
@click.option("--min", "minimum", type=FigureLimit(), multiple=True, help="Exit with 3 if lower. May be repeated.")
@click.option("--max", "maximum", type=FigureLimit(), multiple=True, help="Exit with 3 if higher. May be repeated.")
@click.option("--baseline", type=options.INPUT_FILE, metavar="OLD", help="Exit with 3 if this network scores better.")
@click.option(
    "--max-drop", type=FigureLimit(), multiple=True, help="How much better OLD may be. May be repeated. [default: 0]"
)
@table_options
@click.option("--report", "prints_report", is_flag=True, help="Print the whole report, even into a pipe.")
@click.option("--junit", type=options.XML_OUTPUT, metavar="FILE", help="Also write the checks as JUnit XML.")
@click.option("--markdown", type=options.MARKDOWN_OUTPUT, metavar="FILE", help="Also write the report as Markdown.")
@options.as_json
@options.quiet
def accuracy(
    paths: Sequence[str],
    positive: Sequence[str],
    classes: Sequence[str] | None,
    top_k: int | None,
    minimum: Limits,
    maximum: Limits,
    baseline: str | None,
    max_drop: Limits,
    table: TableOptions,
    prints_report: bool,
    junit: str | None,
    markdown: str | None,
    as_json: bool,
    quiet: bool,
) -> None:
    """Measure the share of rows that a network decides correctly, or the R² of a regression.

    A terminal gets the whole report. Piped, the output is the one number; with several heads, the lowest. Several
    networks or tables give a row for each pair, and each must pass the checks.

    \b
    METRIC is [HEAD.]NAME[:CLASS], by default accuracy or r2. The names are:
      classes     accuracy balanced_accuracy top_k_accuracy f1_macro roc_auc log_loss
      multilabel  accuracy f1_micro f1_macro roc_auc hamming_loss
      each class  precision recall f1 support
      regression  r2 rmse mae max_error

    \b
    Examples:
      mlpalg accuracy model.h5 test.csv --min 0.95 --min recall:Yes=0.7
      mlpalg accuracy price.onnx test.csv --label price --max rmse=55
      mlpalg accuracy new.h5 test.csv --baseline old.h5 --max-drop 0.01 --junit report.xml
      mlpalg accuracy fold*.h5 spring.csv autumn.csv --label species
    """
    _check_usage(paths, baseline, [as_json, prints_report, junit == "-", markdown == "-"])
    from mlpalg.metrics.accuracy import rename_classes
    from mlpalg.metrics.scoring import ScoreState, score_stream

    thresholds = _parse_thresholds(minimum, maximum, max_drop)
    network_count = _count_networks(paths)
    preload_table_parser(paths[:network_count], paths[-1])
    networks = read_networks([*paths[:network_count], *filter(None, [baseline])])
    networks = [rename_classes(network, classes) for network in networks]
    prints_report = prints_report or (sys.stdout.isatty() and not as_json)
    figures = FIGURES if prints_report or as_json or junit or markdown else thresholds.figure_names
    scores: list[Score] = []
    for path in paths[network_count:]:
        states = [ScoreState(network, positive=positive, top_k=top_k, figures=figures) for network in networks]
        with open_data(path, table, networks, "required", quiet) as stream:
            scores += score_stream(stream, states, thresholds, has_baseline=bool(baseline))
    if junit or markdown:
        _write_documents(scores, junit, markdown)
    if "-" not in (junit, markdown):
        _print_scores(scores, as_json, prints_report)
    for score in () if quiet else scores:
        _print_notes(score, has_report=prints_report, has_figures=prints_report or as_json)
    _fail_on_checks(scores)


def _check_usage(paths: Sequence[str], baseline: str | None, uses_stdout: Sequence[bool]) -> None:
    if len(paths) < 2:
        raise click.UsageError("give a network and then a table: mlpalg accuracy NET DATA")
    if baseline is None:
        options.reject_options("max_drop", reason="without --baseline")
    if sum(uses_stdout) > 1:
        raise click.UsageError("only one of --json, --report, --junit - and --markdown - can have standard output")


def _parse_thresholds(minimum: Limits, maximum: Limits, max_drop: Limits) -> MetricThresholds:
    from mlpalg.metrics.thresholds import MetricThresholds

    try:
        return MetricThresholds.from_limits(minimum, maximum, max_drop)
    except MlpalgError as error:
        raise click.UsageError(translate_references(str(error), click.get_current_context())) from error


def _count_networks(paths: Sequence[str]) -> int:
    """Return the index of the first table. The first path is a network and the last a table, whatever their names."""
    for index, path in enumerate(paths[1:-1], 1):
        if (suffix := Path(path).suffix.lower()) in _HDF5_SUFFIXES:
            from mlpalg.data.binary.hdf5 import holds_arrays

            if holds_arrays(path):
                return index
        elif suffix not in _NETWORK_SUFFIXES:
            return index
    return len(paths) - 1


def _write_documents(scores: Sequence[Score], junit: str | None, markdown: str | None) -> None:
    from mlpalg.metrics.documents import format_junit, format_markdown

    for path, format_document in (junit, format_junit), (markdown, format_markdown):
        if path == "-":
            click.echo(format_document(*scores).encode(), nl=False)
        elif path:
            with open_atomic(path) as stream:
                stream.write(format_document(*scores).encode())


def _print_scores(scores: Sequence[Score], as_json: bool, prints_report: bool) -> None:
    if as_json:
        from mlpalg.metrics.report import build_json_object

        print_json(build_json_object(scores))
    elif prints_report:
        _print_report(scores)
    else:
        _print_numbers(scores)


def _print_report(scores: Sequence[Score]) -> None:
    from mlpalg.metrics.report import build_report

    for index, section in enumerate(build_report(scores)):
        if section.title:
            click.echo(("\n" if index else "") + escape_control_characters(section.title))
        print_table(section.rows, section.header, section.align)


def _print_numbers(scores: Sequence[Score]) -> None:
    """Print unrounded values, so that a script reaches the same verdict as --min."""
    if len(scores) == 1:
        click.echo(float(scores[0]))
        return
    from mlpalg.data.writing import write_csv
    from mlpalg.metrics.report import build_score_columns

    write_csv(sys.stdout.buffer, build_score_columns(scores), separator="\t")
    sys.stdout.buffer.flush()


def _print_notes(score: Score, has_report: bool, has_figures: bool) -> None:
    """Print the score's notes, and what standard output has omitted: further figures, and the rows that got worse."""
    from mlpalg.metrics.report import build_worse_rows, prefix_subject

    for note in score.notes:
        print_note(note)
    for head in () if has_figures else score.heads:
        for name, value in head.get_figures().items():
            if name == "top_k_accuracy" or (head.name and name == head.figure_names[0]):
                print_note(prefix_subject(score, f"{FigureSelector(head.name, name)} {format_figure(value)}"))
    for section in () if has_report else build_worse_rows(score):
        print_note(f"{prefix_subject(score, section.title)}:")
        for row_number, label, decision in section.rows:
            print_note(f"  {section.header[0]} {row_number}: {label}, now decided as {decision}")


def _fail_on_checks(scores: Sequence[Score]) -> None:
    from mlpalg.metrics.report import prefix_subject

    failures = [prefix_subject(score, check.message) for score in scores for check in score.checks if not check.passed]
    if failures:
        fail_check(*failures)
