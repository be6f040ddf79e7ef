"""The results of min-units, as text and as JSON."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from mlpalg.cli.terminal import print_json, print_table
from mlpalg.errors import format_count

if TYPE_CHECKING:
    from mlpalg.sizing.result import Sizing

_MAX_TERMINAL_ROWS = 64


def print_results(results: Sequence[Sizing], as_json: bool) -> None:
    """Print one result in full, or several as a table of size against tolerance."""
    if as_json:
        documents = [result.as_dict() for result in results]
        print_json(documents[0] if len(results) == 1 else {"results": documents})
    elif len(results) == 1:
        _print_result(results[0])
    else:
        _print_sweep(results)


def format_headline(sizing: Sizing) -> str:
    from mlpalg.sizing.decimals import format_exact

    accuracy = f"within {format_exact(sizing.epsilon)}" if sizing.epsilon else "exactly"
    task = f"to express {format_count(sizing.targets, 'target')} {accuracy}"
    if sizing.proved:
        return f"{format_count(sizing.units, 'unit')} {task}: proved least."
    return f"{sizing.lower_bound} to {sizing.units} units {task}: not settled."


def _print_result(sizing: Sizing) -> None:
    click.secho(format_headline(sizing), bold=True, fg=None if sizing.proved else "yellow")
    click.echo(f"\n{sizing.formula}\n")
    rows = sizing.format_rows()
    visible_rows = rows[:_MAX_TERMINAL_ROWS] if sys.stdout.isatty() else rows
    targets, patterns, fitted, errors = zip(*visible_rows, strict=True)
    columns = _align_decimal_points(targets), patterns, _align_decimal_points(fitted), _align_decimal_points(errors)
    print_table(list(zip(*columns, strict=True)), ["Target", "Pattern", "Fitted", "Error"], "><>>")
    if len(visible_rows) < len(rows):
        click.echo(f"... and {len(rows) - len(visible_rows):,} more. Redirect the output to get them all.")
    click.echo()
    print_table(sizing.steps, ["Units", "Verdict", "Why"], ">")


def _print_sweep(results: Sequence[Sizing]) -> None:
    from mlpalg.sizing.decimals import format_exact

    epsilons = _align_decimal_points([format_exact(result.epsilon) for result in results])
    rows = [
        (epsilon, result.units, "proved", result.formula)
        if result.proved
        else (epsilon, f"{result.lower_bound} to {result.units}", "not settled", result.formula)
        for epsilon, result in zip(epsilons, results, strict=True)
    ]
    print_table(rows, ["Epsilon", "Units", "Status", "Formula"], ">>")


def _align_decimal_points(numbers: Sequence[str]) -> list[str]:
    """Pad numbers on the right, so that their decimal points line up in a right-aligned column."""
    fraction_widths = [len(number.lstrip("-0123456789")) for number in numbers]
    max_width = max(fraction_widths)
    return [number + " " * (max_width - width) for number, width in zip(numbers, fraction_widths, strict=True)]
