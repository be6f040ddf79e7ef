"""The output and the exit codes of the `verify` commands."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import click

from mlpalg.cli.terminal import CHECK_FAILED, print_json, print_note, print_table
from mlpalg.errors import format_list
from mlpalg.files import open_atomic

if TYPE_CHECKING:
    from mlpalg.verification.instances import InstanceResult
    from mlpalg.verification.ranges import OutputBounds
    from mlpalg.verification.results import Example, Verdict, Verification
    from mlpalg.verification.robustness import Robustness

_EXIT_CODES = {"proved": 0, "violated": CHECK_FAILED, "unknown": 4}
_DIGIT_COUNT = 6


def report_verification(
    result: Verification, as_json: bool, counterexample_path: str | None, first_output_count: int | None = None
) -> NoReturn:
    """For a statement about two networks, `first_output_count` is the number of outputs of A."""
    examples = [result.counterexample] if result.counterexample else []
    report = result.to_dict() if as_json else partial(_print_verdict, result, first_output_count)
    _report_result(result, examples, counterexample_path, report)


def report_bounds(bounds: OutputBounds, as_json: bool, counterexample_path: str | None) -> NoReturn:
    result = bounds.verification
    examples = [result.counterexample] if result.counterexample else []
    _report_result(
        result, examples, counterexample_path, bounds.to_dict() if as_json else partial(_print_bounds, bounds)
    )


def report_robustness(result: Robustness, as_json: bool, counterexample_path: str | None) -> NoReturn:
    examples = list(result.counterexamples.values())
    _report_result(result, examples, counterexample_path, result.to_dict() if as_json else partial(_print_rows, result))


def _report_result(
    result: Verification | Robustness,
    examples: Sequence[Example],
    counterexample_path: str | None,
    report: dict[str, Any] | Callable[[], None],
) -> NoReturn:
    """Write the examples, print `report`, which is a JSON object or a function that prints text, and exit."""
    for note in () if click.get_current_context().params["quiet"] else result.notes:
        print_note(note)
    _write_examples(counterexample_path, result.features, examples)
    if isinstance(report, dict):
        print_json(report)
    elif counterexample_path != "-":
        report()
    sys.exit(_EXIT_CODES[result.result])


def report_instances(results: Sequence[InstanceResult], as_json: bool) -> NoReturn:
    verdicts = [result.verification.result for result in results]
    if as_json:
        print_json({"results": [result.to_dict() for result in results]})
    else:
        rows = [
            (line, model.name, specification.name, "error" if error else each.result, f"{each.seconds:.2f}")
            for (line, model, specification, _), each, error in results
        ]
        print_table(rows, ("Line", "Model", "Specification", "Result", "Seconds"), "><<<>")
        click.echo(_format_counts(verdicts))
    for result in results:
        if result.error:
            print_note(f"Error: line {result.instance.line}: {result.error}")
    if any(result.error for result in results):
        sys.exit(1)
    sys.exit(CHECK_FAILED if "violated" in verdicts else max(_EXIT_CODES[verdict] for verdict in verdicts))


def _print_bounds(bounds: OutputBounds) -> None:
    columns = zip(bounds.outputs, bounds.lower, bounds.upper, bounds.lowest, bounds.highest, strict=True)
    rows = [
        (name, _round_number(lower, ROUND_FLOOR), _round_number(upper, ROUND_CEILING), *map(_format_attained, attained))
        for name, lower, upper, *attained in columns
    ]
    print_table(rows, ("Output", "Lower", "Upper", "Lowest seen", "Highest seen"), "<>>>>")
    _print_verdict(bounds.verification)


def _format_attained(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:g}"


def _print_rows(result: Robustness) -> None:
    click.echo(f"{result.result}: {_format_counts(result.rows)} of {result.total:,} rows")
    for verdict in "violated", "unknown":
        if indices := [index for index, each in enumerate(result.rows) if each == verdict]:
            click.echo(f"{verdict} rows, from 0: {format_list(indices)}")


def _print_verdict(result: Verification, first_output_count: int | None = None) -> None:
    rows = []
    if example := result.counterexample or result.nearest:
        cells = [
            f"{name}={'' if value is None else value}"
            for name, value in zip(result.features, example.input, strict=True)
        ]
        rows.append(("Counterexample" if result.counterexample else "Nearest input", format_list(cells)))
        outputs = [f"{value:.7g}" for value in example.output]
        groups = {"Outputs": outputs}
        if first_output_count:
            groups = {"Outputs of A": outputs[:first_output_count], "Outputs of B": outputs[first_output_count:]}
        rows += [(title, format_list(values, max_count=24)) for title, values in groups.items()]
    if result.nearest_margin is not None:
        rows.append(("Margin there", f"{result.nearest_margin:g}"))
    if result.margin_bound is not None:
        bound = _round_number(result.margin_bound, ROUND_FLOOR)
        rows.append(("Margin lower bound", f"{bound} (a proof needs more than 0)"))
    click.echo(result.result)
    print_table(rows)


def _format_counts(verdicts: Sequence[Verdict]) -> str:
    counts: Counter[str] = Counter(verdicts)
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in _EXIT_CODES)


def _round_number(value: float, rounding: str) -> str:
    """Round a bound outwards, so that the printed number is a bound too."""
    return f"{float(Context(_DIGIT_COUNT, rounding).create_decimal(repr(value))):g}"


def _write_examples(path: str | None, features: Sequence[str], examples: Sequence[Example]) -> None:
    """Write the inputs as CSV, if there are any. Each number reads back exactly."""
    if path is None or not examples:
        return
    from mlpalg.data.writing import write_csv

    columns = zip(*(example.input for example in examples), strict=True)
    table = {
        name: ["" if cell is None else cell for cell in cells] for name, cells in zip(features, columns, strict=True)
    }
    with nullcontext(sys.stdout.buffer) if path == "-" else open_atomic(path) as stream:
        write_csv(stream, table)
