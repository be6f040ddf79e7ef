"""The command that puts preprocessing in front of a network."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import click

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.networks import read_network, write_network
from mlpalg.cli.tables import join_lists, table_options
from mlpalg.cli.terminal import print_note
from mlpalg.data.options import TableOptions

_SCALING = click.Choice(["standard", "min-max"])


def _split_list(text: str) -> list[str]:
    return list(options.CommaSeparatedList().convert(text, None, None))


def _parse_value(text: str) -> str | float:
    """Return a finite number as a float, and any other text unchanged."""
    try:
        return float(text) if math.isfinite(float(text)) else text
    except ValueError:
        return text


def _parse_assignments(values: Sequence[str], param: click.Parameter) -> dict[str, str]:
    """Parse each COL,COL=TEXT into an entry for each column."""
    if malformed := [value for value in values if not value.partition("=")[2]]:
        raise click.BadParameter(f"{malformed[0]!r} is not {param.metavar}")
    pairs = [value.split("=", 1) for value in values]
    return {column: text for columns, text in pairs for column in _split_list(columns)}


def _parse_ordinal(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, list[str] | None]:
    """Parse A,B=V0,V1, which gives the columns' categories, and A,B, which are numbered in sorted order."""
    unordered = [column for value in values if "=" not in value for column in _split_list(value)]
    ordered = _parse_assignments([value for value in values if "=" in value], param)
    return dict.fromkeys(unordered) | {column: _split_list(text) for column, text in ordered.items()}


def _parse_map(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, dict[str, float]]:
    codes = {}
    for column, text in _parse_assignments(values, param).items():
        pairs = [item.rpartition(":") for item in _split_list(text)]
        if not all(category and isinstance(_parse_value(code), float) for category, _, code in pairs):
            raise click.BadParameter(f"{text!r} is not a list of CATEGORY:NUMBER")
        codes[column] = {category: float(code) for category, _, code in pairs}
    return codes


def _parse_fill(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, str | float]:
    return {column: _parse_value(text) for column, text in _parse_assignments(values, param).items()}


def _parse_formulas(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    formulas = {columns: formula for columns, _, formula in (value.rpartition("=") for value in values)}
    if len(formulas) < len(values):
        raise click.BadParameter("the same columns have two formulas; nest one in the other")
    return formulas


@click.command(short_help="Add scalers, encoders and imputers, so that a network takes raw tables.")
@options.network
@click.argument("steps", type=options.NAMED_INPUT_FILE, nargs=-1, metavar="[[COL=]STEP]...")
@click.option(
    "--target",
    type=options.INPUT_FILE,
    multiple=True,
    metavar="STEP",
    help="The target's scaler, to undo, or its encoder, to name the classes. One for each head.",
)
@click.option(
    "--formula",
    multiple=True,
    callback=_parse_formulas,
    metavar="[COLS=]FORMULA",
    help="Arithmetic on the inputs, such as 'x / 255', 'Fare=log1p(x)', or '(x - mean) / std' with saved numbers.",
)
@click.option("--target-formula", metavar="FORMULA", help="Undo this arithmetic on the target, such as 'log1p(y)'.")
@click.option(
    "--activations", type=options.CommaSeparatedList(), metavar="A,B", help="For bare weights: each layer's activation."
)
@click.option("--layers", type=options.CommaSeparatedList(), metavar="A,B", help="For bare weights: the layers to use.")
@click.option("--fit", type=options.INPUT_FILE, metavar="DATA", help="Rebuild unsaved steps from the training table.")
@click.option("--scale", type=_SCALING, help="Scale all inputs, after encoding.")
@click.option("--scale-only", type=options.CommaSeparatedList(), default=(), metavar="A,B", help="Scale only these.")
@click.option(
    "--one-hot",
    type=options.CommaSeparatedList(),
    multiple=True,
    callback=join_lists,
    metavar="A,B",
    help="Encode these columns as pandas.get_dummies does. [default with --fit: all text columns]",
)
@click.option("--drop-first", is_flag=True, help="Leave out the first category of each one-hot column.")
@click.option("--one-hot-first", is_flag=True, help="Put the one-hot columns before the others, not after them.")
@click.option(
    "--ordinal",
    multiple=True,
    callback=_parse_ordinal,
    metavar="COLS[=V0,V1]",
    help="Number a column's categories from 0, in sorted or the given order. For the label, name the classes.",
)
@click.option(
    "--map",
    "codes",
    multiple=True,
    callback=_parse_map,
    metavar="COLS=V:N,V:N",
    help="Replace each category V by the number N, as Series.map does.",
)
@click.option(
    "--impute",
    type=_parse_value,
    metavar="mean|median|mode|N",
    help="Fill missing numbers. The mode also fills text.",
)
@click.option(
    "--fill",
    multiple=True,
    callback=_parse_fill,
    metavar="COLS=VALUE",
    help="Fill these columns with a number, a category, or their mean, median or mode.",
)
@click.option(
    "--zero-is-missing", type=options.CommaSeparatedList(), default=(), metavar="A,B", help="Fill these columns' zeros."
)
@click.option("--target-scale", type=_SCALING, help="Undo this scaling of a regression target.")
@click.option("--test-size", type=float, metavar="SHARE", help="Fit scalers on the training rows of train_test_split.")
@click.option("--random-state", type=int, metavar="N", help="The random_state of that split.")
@click.option("--stratify", is_flag=True, help="That split was stratified by the label.")
@table_options
@options.output
@options.quiet
def preprocess(
    network: str,
    steps: tuple[str, ...],
    target: tuple[str, ...],
    ordinal: dict[str, Any],
    codes: dict[str, Any],
    table: TableOptions,
    output: str,
    quiet: bool,
    **fit_options: Any,
) -> None:
    """Put preprocessing in front of NET, so that it takes text categories, missing values and unscaled numbers.

    A STEP is a pickle or joblib file with a scikit-learn scaler, encoder or imputer, a dict or list of them, or a list
    of column names. Steps are ordered by their column names. COL= names the column of a step that stores none.
    JSON, .npy and .npz files give column names, and numbers for --formula. Steps inside NET's checkpoint are used too.

    \b
    Examples:
      mlpalg preprocess model.h5 scaler.pkl geo_encoder.pkl Gender=gender_encoder.pkl -o churn.h5
      mlpalg preprocess model.h5 scaler_x.pkl --target scaler_y.pkl -o prices.onnx
      mlpalg preprocess model.pth --activations relu,softmax --formula 'x / 255' -o digits.h5
      mlpalg preprocess model.h5 --fit train.csv --label Exited --drop-first --scale standard -o churn.h5
    """
    if fit_options["fit"] is None:
        options.reject_options("header", "encoding", reason="without --fit")
    if repeated := [column for column in codes if column in ordinal]:
        raise click.UsageError(f"the column {repeated[0]!r} has both --ordinal and --map")
    result = mlpalg.preprocess(
        read_network(network) if network == "-" else network,
        *map(_parse_step, steps),
        target=list(map(_resolve_path, target)),
        ordinal=ordinal | codes,
        **table._asdict(),
        **fit_options,
        on_note=(lambda note: None) if quiet else print_note,
    )
    write_network(result, output, quiet)


def _parse_step(argument: str) -> str | BinaryIO | dict[str, str | BinaryIO]:
    column, separator, path = argument.partition("=")
    return {column: _resolve_path(path)} if separator and not Path(argument).exists() else _resolve_path(argument)


def _resolve_path(path: str) -> str | BinaryIO:
    return sys.stdin.buffer if path == "-" else path
