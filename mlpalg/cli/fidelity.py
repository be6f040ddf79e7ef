"""The gates and the report that the approximating commands share."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from mlpalg.cli import options
from mlpalg.cli.networks import write_network
from mlpalg.cli.terminal import fail_check, print_json, print_note
from mlpalg.errors import format_count, format_list

if TYPE_CHECKING:
    from mlpalg import Network
    from mlpalg.training.fidelity import FidelityReport

# The destination x is the library's parameter, so that its messages can refer to this option.
data_option = click.option(
    "--data", "x", type=options.INPUT_FILE, help="Rows like those that the network will see. They need no labels."
)


def gate_options[Command: Callable[..., None]](command: Command) -> Command:
    """Add --min-agreement and --max-error."""
    min_agreement = click.option(
        "--min-agreement",
        type=options.FRACTION,
        metavar="SHARE",
        help="Write nothing and exit with 3 if the agreement on any decision is lower.",
    )
    max_error = click.option(
        "--max-error",
        type=options.FiniteNumber(0),
        metavar="E",
        help="Write nothing and exit with 3 if any output differs by more.",
    )
    return min_agreement(max_error(command))


def write_approximation(
    approximate: Callable[[Callable[[FidelityReport], object]], Network], output: str, as_json: bool, quiet: bool
) -> None:
    """Call `approximate` with a report callback, write its network and print the report. A failed gate exits with 3."""
    from mlpalg.training.fidelity import FidelityError

    reports: list[FidelityReport] = []
    try:
        network = approximate(reports.append)
    except FidelityError as error:
        if as_json:
            print_json({"written": False, **_summarize_report(error.report)})
        fail_check(f"{error} Nothing was written.")
    write_network(network, output, quiet)
    if as_json:
        print_json(
            {"written": True, **(_summarize_report(reports[0]) if reports else {"parameters": network.parameters})}
        )
    elif reports and not quiet:
        _print_report(reports[0])


def _summarize_report(report: FidelityReport | None) -> dict[str, object]:
    if report is None:
        return {"agreement": None}
    errors = {name: getattr(report, name) for name in ("max_error", "rms_error", "relative_error")}
    return {
        "agreement": report.agreement,
        **{name: value if math.isfinite(value) else None for name, value in errors.items()},
        "parameters": report.parameters,
        "original_parameters": report.original_parameters,
        "hidden": report.hidden,
        "held_out": report.held_out,
        "synthetic": not report.held_out,
        "marks": [score._asdict() for score in report.scores],
        "unasked": report.unmeasured,
        "bounded": report.is_bounded,
    }


def _print_report(report: FidelityReport) -> None:
    layers = f": hidden layers of {format_list(report.hidden)}" if report.hidden else ""
    guard = ", and a guard that keeps it bounded" if report.is_bounded else ""
    print_note(f"From {report.original_parameters:,} parameters to {report.parameters:,}{layers}{guard}.")
    if worst := report.worst:
        counts = {"held-out": worst.held_out, "synthetic": worst.queries - worst.held_out}
        rows = " and ".join(format_count(count, f"{kind} row") for kind, count in counts.items() if count)
        print_note(f"Lowest agreement: {worst.agreement:.1%}, on {worst.subject} ({rows}).")
    if report.keeps_values or not worst:
        print_note(f"Maximum error: {report.max_error:.4g}; root mean square: {report.rms_error:.4g}.")
    if report.unmeasured:
        print_note(f"Not measured, because the original almost never decides so: {format_list(report.unmeasured)}.")
    if not report.held_out:
        print_note("These are estimates from synthetic rows. Give `x=` to measure on real ones.")
