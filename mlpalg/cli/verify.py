"""The `verify` commands."""

import functools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from mlpalg.cli import options
from mlpalg.cli.networks import read_network, read_networks
from mlpalg.cli.tables import TableOptions, table_options
from mlpalg.cli.terminal import show_progress
from mlpalg.cli.verify_report import report_bounds, report_instances, report_robustness, report_verification
from mlpalg.verification.budget import DEFAULT_TIME_LIMIT

if TYPE_CHECKING:
    from mlpalg.verification.space import BoxSpec

type _Command = Callable[..., None]


def _parse_box(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> BoxSpec | None:
    """Parse LOW:HIGH for every input, or lists of NAME=LOW:HIGH and NAME=VALUE."""
    if len(values) == 1 and "=" not in values[0] and (interval := _parse_interval(values[0])):
        return interval
    ranges: dict[str, tuple[float, float] | str] = {}
    for item in (item for value in values for item in value.split(",")):
        name, _, text = (part.strip() for part in item.rpartition("="))
        if not name or name in ranges:
            raise click.BadParameter(f"expected one LOW:HIGH, or NAME=LOW:HIGH with each NAME once, not {item!r}")
        ranges[name] = _parse_interval(text) or text
    return ranges or None


def _parse_interval(text: str) -> tuple[float, float] | None:
    try:
        lower, upper = map(float, text.split(":"))
    except ValueError:
        return None
    if not -math.inf < lower <= upper < math.inf:
        raise click.BadParameter(f"{text!r} must have finite ends, the lower one first")
    return lower, upper


_counterexample = click.option(
    "--counterexample", type=options.CSV_OUTPUT, metavar="OUT", help="Write any counterexample as a table for predict."
)


def _search_options(default_time_limit: float | None = DEFAULT_TIME_LIMIT) -> Callable[[_Command], _Command]:
    """Add the options of every search. The command receives `search`, a context that yields its keyword arguments."""

    def decorate(command: _Command) -> _Command:
        @click.option(
            "--time-limit",
            type=options.FiniteNumber(0),
            default=default_time_limit,
            show_default=True,
            metavar="SECONDS",
            help="Time for the whole command. What is undecided by then is unknown.",
        )
        @options.seed
        @options.as_json
        @options.quiet
        @functools.wraps(command)
        def invoke_with_search(time_limit: float | None, seed: int, quiet: bool, **arguments: Any) -> None:
            deadline = math.inf if time_limit is None else time.monotonic() + time_limit
            command(search=functools.partial(_run_search, deadline, seed, quiet), **arguments)

        return invoke_with_search

    return decorate


@contextmanager
def _run_search(deadline: float, seed: int, quiet: bool) -> Iterator[dict[str, Any]]:
    """Show progress, and let the first Ctrl-C end the search as the time limit would."""
    stop, previous_handler = threading.Event(), signal.getsignal(signal.SIGINT)

    def request_stop(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, previous_handler)

    signal.signal(signal.SIGINT, request_stop)
    try:
        with show_progress("Verifying", quiet) as progress:
            yield {"time_limit": max(deadline - time.monotonic(), 0), "seed": seed, "stop": stop, "progress": progress}
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _box_options(command: _Command) -> _Command:
    """Add the options that define a box. The command receives them as `region`, a dict of keyword arguments."""

    @click.option(
        "--box",
        multiple=True,
        callback=_parse_box,
        metavar="RANGES",
        help="x=-1:1,y=0:2 by name, or --box=-1:1 for every input. NAME=VALUE fixes a number or a category.",
    )
    @click.option(
        "--box-from", type=options.INPUT_FILE, metavar="DATA", help="Take the ranges that --box omits from a table."
    )
    @table_options
    @functools.wraps(command)
    def invoke_with_region(box: BoxSpec | None, box_from: str | None, table: TableOptions, **arguments: Any) -> None:
        options.reject_options("label_file", reason="on a box, which needs no labels")
        if box_from is None:
            options.reject_options(*TableOptions._fields, reason="without --box-from")
            if box is None:
                raise click.UsageError("give the inputs' ranges with --box or --box-from")
        elif isinstance(box, tuple):
            options.reject_options("box_from", reason="when --box gives every input its range")
        command(region={"box": box, "box_from": box_from, **table._asdict()}, **arguments)

    return invoke_with_region


@click.group()
def verify() -> None:
    """Prove a statement for every input in a box, or find a counterexample.

    A proof is about the stored weights in real arithmetic. A counterexample is a row that predict confirms.

    \b
    Exit codes: 0 proved, 3 violated, 4 unknown.

    \b
    Example:
      mlpalg verify equal model.h5 pruned.h5 --tolerance 0.01 --box-from train.csv
    """


@verify.command("property")
@options.network
@click.argument("specification", type=options.INPUT_FILE, metavar="SPEC")
@_counterexample
@_search_options()
def run_property(network: str, specification: str, counterexample: str | None, as_json: bool, search: Any) -> None:
    """Prove that no input satisfies a VNN-LIB file.

    The file asserts the unsafe condition, so proved is VNN-COMP's unsat, and violated its sat.

    \b
    Example:
      mlpalg verify property acas.onnx prop_2.vnnlib --counterexample x.csv
    """
    from mlpalg.verification.compression import load_compressed_network
    from mlpalg.verification.properties import verify_property

    model = load_compressed_network(network) if network.endswith(".gz") else read_network(network)
    with search() as arguments:
        result = verify_property(model, specification, **arguments)
    report_verification(result, as_json, counterexample)


@verify.command("instances")
@click.argument("instances", type=options.INPUT_FILE)
@click.option(
    "--timeout", type=options.FiniteNumber(0), metavar="SECONDS", help="Time for each instance. [default: its line's]"
)
@click.option("-j", "--jobs", type=click.IntRange(1), help="Number of processes. [default: one for each core]")
@_search_options(default_time_limit=None)
def run_instances(instances: str, timeout: float | None, jobs: int | None, as_json: bool, search: Any) -> None:
    """Verify each line model,spec,timeout of a VNN-COMP list.

    Paths are relative to the list. The exit code is 3 if any instance is violated, else 4 if any is unknown.

    \b
    Example:
      mlpalg verify instances acasxu/instances.csv --json
    """
    if instances == "-":
        raise click.UsageError("INSTANCES must be a file, since its paths are relative to it")
    from mlpalg.verification.instances import verify_instances

    with search() as arguments:
        results = verify_instances(instances, timeout=timeout, jobs=jobs or os.process_cpu_count() or 1, **arguments)
    report_instances(results, as_json)


@verify.command("robust")
@options.network
@click.argument("data", type=options.INPUT_FILE)
@click.option("--radius", type=options.FiniteNumber(0), required=True, help="How far each number may move.")
@click.option(
    "--min",
    "min_share",
    type=options.FRACTION,
    default=1,
    metavar="SHARE",
    help="Share of rows that must be robust. [default: 1]",
)
@click.option(
    "--box",
    multiple=True,
    callback=_parse_box,
    metavar="RANGES",
    help="Ranges that no number may leave, such as 0:1 for pixels.",
)
@_counterexample
@table_options
@_search_options()
def run_robust(
    network: str,
    data: str,
    counterexample: str | None,
    table: TableOptions,
    as_json: bool,
    search: Any,
    **statement: Any,
) -> None:
    """Prove that no row's decision changes within a radius.

    Every numeric feature moves by up to the radius, in its raw unit. Categories and missing values stay.

    \b
    Example:
      mlpalg verify robust digits.h5 test.csv --radius 0.05 --box 0:1 --min 0.9
    """
    options.reject_options("label_file", reason="on robustness, which needs no labels")
    from mlpalg.verification.robustness import verify_robust

    model = read_network(network)
    with search() as arguments:
        result = verify_robust(model, data, **statement, **arguments, **table._asdict())
    report_robustness(result, as_json, counterexample)


@verify.command("implies")
@click.argument("a", type=options.INPUT_FILE)
@click.argument("b", type=options.INPUT_FILE)
@_box_options
@_counterexample
@_search_options()
def run_implies(a: str, b: str, region: dict[str, Any], counterexample: str | None, as_json: bool, search: Any) -> None:
    """Prove that B says yes wherever A does.

    \b
    Example:
      mlpalg verify implies eyes.h5 disk.h5 --box x=-2:2,y=-2:2
    """
    from mlpalg.verification.relations import verify_implies

    first, second = read_networks([a, b])
    with search() as arguments:
        result = verify_implies(first, second, **region, **arguments)
    report_verification(result, as_json, counterexample, first.outputs)


@verify.command("equal")
@click.argument("a", type=options.INPUT_FILE)
@click.argument("b", type=options.INPUT_FILE)
@click.option(
    "--tolerance", type=options.FiniteNumber(0), default=0, show_default=True, help="Largest difference of any output."
)
@_box_options
@_counterexample
@_search_options()
def run_equal(
    a: str, b: str, tolerance: float, region: dict[str, Any], counterexample: str | None, as_json: bool, search: Any
) -> None:
    """Prove that no output of A and B differs by more than a tolerance.

    Features, heads and classes are matched as in compare.

    \b
    Example:
      mlpalg verify equal model.h5 pruned.h5 --tolerance 0.01 --box-from train.csv
    """
    from mlpalg.verification.relations import verify_equal

    first, second = read_networks([a, b])
    with search() as arguments:
        result = verify_equal(first, second, tolerance=tolerance, **region, **arguments)
    report_verification(result, as_json, counterexample, first.outputs)


@verify.command("bounds")
@options.network
@click.option("--min", "minimum", type=options.FINITE, metavar="V", help="Prove that no output is below V.")
@click.option("--max", "maximum", type=options.FINITE, metavar="V", help="Prove that no output is above V.")
@click.option(
    "--precision",
    type=options.POSITIVE,
    default=1e-3,
    show_default=True,
    help="Stop once each bound is this near a value that occurs, relative to the output's range.",
)
@_box_options
@_counterexample
@_search_options()
def run_bounds(
    network: str, region: dict[str, Any], counterexample: str | None, as_json: bool, search: Any, **limits: Any
) -> None:
    """Prove a lower and an upper bound on each output.

    \b
    Example:
      mlpalg verify bounds price.h5 --box-from train.csv --min 0
    """
    if limits["minimum"] is None and limits["maximum"] is None:
        options.reject_options("counterexample", reason="without --min or --max")
    from mlpalg.verification.ranges import verify_bounds

    model = read_network(network)
    with search() as arguments:
        result = verify_bounds(model, **limits, **region, **arguments)
    report_bounds(result, as_json, counterexample)
