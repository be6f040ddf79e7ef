"""The `train` and `finetune` commands."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.networks import read_network, write_network
from mlpalg.cli.tables import TableOptions, read_data, read_raw_data, table_options
from mlpalg.cli.terminal import print_json, print_note, show_progress
from mlpalg.errors import format_count, format_list
from mlpalg.training import TRAINABLE_ACTIVATIONS, TRAINABLE_TASKS

if TYPE_CHECKING:
    from mlpalg import Network
    from mlpalg.model.output_spec import Head
    from mlpalg.training.supervised.targets import ValidationScore
    from mlpalg.training.supervised.train import TrainingReport

WIDTHS = options.CommaSeparatedList(click.IntRange(1))
ACTIVATIONS = click.Choice(TRAINABLE_ACTIVATIONS, case_sensitive=False)

sketch_option = click.option(
    "--sketch", is_flag=True, help="Store a summary of the rows, for merge and for compress without --data."
)
_SHARED_OPTIONS: list[Callable[[Callable[..., None]], Callable[..., None]]] = [
    click.option("--task", type=click.Choice(TRAINABLE_TASKS), help="The task. [default: inferred from the labels]"),
    click.option("--positive", metavar="V", help="The label of the positive class. All others are then negative."),
    click.option(
        "--classes", type=options.CommaSeparatedList(), metavar="A,B", help="The classes, in the order of the outputs."
    ),
    click.option(
        "--validation",
        type=options.FiniteNumber(0, 0.5),
        default=0.1,
        show_default=True,
        metavar="SHARE",
        help="Share of the rows that is held out, for early stopping and the report.",
    ),
    click.option("--epochs", type=click.IntRange(1), metavar="N", help="Start the cool-down after at most N epochs."),
    table_options,
    options.seed,
    options.as_json,
    options.quiet,
]


def _add_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SHARED_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("data", type=options.INPUT_FILE)
@options.output
@click.option(
    "--hidden", type=WIDTHS, default="128", show_default=True, metavar="N,N", help="Widths of the hidden layers."
)
@click.option(
    "--activation", type=ACTIVATIONS, default="relu", show_default=True, help="Activation of the hidden layers."
)
@sketch_option
@_add_shared_options
def train(data: str, output: str, table: TableOptions, as_json: bool, quiet: bool, **settings: Any) -> None:
    """Train a classifier or a regressor on a labelled table.

    The labels determine the task: classes, several 0/1 columns (multilabel), or measurements (regression). Text
    columns are one-hot encoded, missing values imputed, and identifiers left out. The network takes raw rows.

    \b
    Examples:
      mlpalg train iris.csv --label species -o iris.h5
      mlpalg train houses.csv --label price -o price.h5
    """
    raw_table = read_raw_data(data, table, "required", quiet)
    reports: list[TrainingReport] = []
    with show_progress("Training", quiet) as progress:
        network = mlpalg.train(raw_table, progress=progress, report=reports.append, **settings)
    _write_result(network, reports[0], output, as_json, quiet)


@click.command()
@options.network
@click.argument("data", type=options.INPUT_FILE)
@options.output
@click.option("--freeze-to", metavar="LAYER", help="Keep this layer and all before it: a name or index from info.")
@click.option("--new-head", is_flag=True, help="Replace the last layer, for other classes or targets.")
@_add_shared_options
def finetune(
    network: str, data: str, output: str, table: TableOptions, as_json: bool, quiet: bool, **settings: Any
) -> None:
    """Train an existing network further on a labelled table.

    The graph, its layer names and its preprocessing stay as they are; only Dense layers change. The held-out rows are
    not trained on, and are scored before and after.

    \b
    Examples:
      mlpalg finetune model.h5 new_rows.csv -o updated.h5
      mlpalg finetune model.h5 other_task.csv --new-head --freeze-to dense_1 -o transferred.h5
    """
    original = read_network(network)
    rows = read_data(data, table, original, "required", quiet)
    reports: list[TrainingReport] = []
    with show_progress("Fine-tuning", quiet) as progress:
        result = mlpalg.finetune(original, rows, progress=progress, report=reports.append, **settings)
    _write_result(result, reports[0], output, as_json, quiet)


def summarize_network(network: Network, row_count: int) -> dict[str, object]:
    """Return the JSON keys that all training commands have."""
    names = {"features": network.features, "classes": network.classes}
    return {"rows": row_count, "task": network.task, **names, "parameters": network.parameters}


def _write_result(network: Network, report: TrainingReport, output: str, as_json: bool, quiet: bool) -> None:
    write_network(network, output, quiet)
    if as_json:
        print_json(summarize_network(network, report.rows) | _summarize_report(report))
    elif not quiet:
        heads = " and ".join(map(_describe_head, network.heads))
        print_note(f"Trained {heads} on {format_count(report.rows, 'row')}; stopped at epoch {report.epochs}.")
        final_title = "After" if report.initial_scores else "Validation"
        for title, scores in ("Before", report.initial_scores), (final_title, report.scores):
            for score in scores:
                subject = f"{title}, {score.head}" if len(scores) > 1 else title
                print_note(f"{subject}: {_describe_score(score, format_count(report.held_out, 'held-out row'))}.")


def _summarize_report(report: TrainingReport) -> dict[str, object]:
    """Return the first head's figures as top-level keys, and those of all heads as lists."""
    scores, initial = ([score._asdict() for score in each] for each in (report.scores, report.initial_scores))
    first = {name: value for name, value in scores[0].items() if name != "head"} if scores else {"accuracy": None}
    summary = {**first, "held_out": report.held_out, "epochs": report.epochs, "heads": scores}
    return {**summary, "before": initial} if initial else summary


def _describe_head(head: Head) -> str:
    if head.task == "binary":
        return f"a binary classifier for class {head.positive_labels or 'yes'}"
    names = format_list(head.output_names or range(head.width))
    if head.task == "regression":
        return f"a regressor for {names}" if head.classes else "a regressor"
    return f"a classifier of {head.width} {'labels' if head.task == 'multilabel' else 'classes'} ({names})"


def _describe_score(score: ValidationScore, rows: str) -> str:
    if score.accuracy is None:
        r2 = "" if score.r2 is None else f"R² {score.r2:.4f}, "
        return f"{r2}RMSE {score.rmse:.4g} on {rows}"
    recall = (
        f"; lowest recall {score.weakest_recall:.1%}, for class {score.weakest_class}" if score.weakest_class else ""
    )
    return f"accuracy {score.accuracy:.1%} of {rows}{recall}"
