"""Terminal output. User-supplied text is never interpreted as markup or as a control sequence."""

import json
import sys
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NoReturn

import click

from mlpalg.cli.references import translate_references
from mlpalg.escaping import escape_control_characters

CHECK_FAILED = 3


def print_table(rows: Sequence[Sequence[object]], header: Sequence[str] = (), align: str = "") -> None:
    """Print aligned columns without truncation. `align` has < or > for each column; the default is <."""
    columns = zip(*([header, *rows] if header else rows), strict=True)
    padded_columns = [_pad_column(column, align[index : index + 1] == ">") for index, column in enumerate(columns)]
    lines = ["  ".join(cells).rstrip() for cells in zip(*padded_columns, strict=True)]
    if header:
        click.secho(lines.pop(0), bold=True)
    if lines:
        click.echo("\n".join(lines))


def _pad_column(column: Sequence[object], align_right: bool) -> list[str]:
    cells = [escape_control_characters(str(cell)) for cell in column]
    widths = [_measure_width(cell) for cell in cells]
    column_width, pad = max(widths), str.rjust if align_right else str.ljust
    return [pad(cell, len(cell) + column_width - width) for cell, width in zip(cells, widths, strict=True)]


def _measure_width(text: str) -> int:
    """Return the number of terminal cells that `text` occupies."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def print_json(result: Mapping[str, object]) -> None:
    click.echo(json.dumps(result, allow_nan=False))


def print_note(message: str) -> None:
    """Print a diagnostic `message` to standard error."""
    click.echo(escape_control_characters(translate_references(message, click.get_current_context())), err=True)


def fail_check(*reasons: str) -> NoReturn:
    """Print `reasons`, and exit with the code for a command that ran but whose requested check failed."""
    for reason in reasons:
        print_note(f"Check failed: {reason}")
    sys.exit(CHECK_FAILED)


@contextmanager
def show_progress(title: str, quiet: bool = False) -> Iterator[Callable[[float, str], None]]:
    """Yield `report(fraction, status)`, which draws a bar on standard error if that is a terminal."""
    if quiet or not sys.stderr.isatty():
        yield lambda fraction, status: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    text, status = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[status]}", markup=False)
    columns = text, BarColumn(), TimeElapsedColumn(), status
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape_control_characters(title), total=1, status="")
        yield lambda fraction, status: bar.update(task, completed=fraction, status=escape_control_characters(status))
