"""`python -m benchmarks`: measure sections of docs/performance.md, and rewrite them."""

import compileall
import inspect
import os
import pkgutil
import tempfile
import textwrap
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import chdir

import click
import numpy as np

from benchmarks.page import LINE_WIDTH, describe_run, update_page
from benchmarks.sections import GROUPS, SECTIONS, Section
from benchmarks.timing import REPOSITORY


def measure_table(name: str, max_seconds: float | None) -> Iterator[str]:
    """Yield the docstring of the table generator `name`, and its lines until `max_seconds` have passed."""
    with np.errstate():  # importing emlearn makes numpy raise on underflow
        generate_lines = pkgutil.resolve_name(f"benchmarks.{name}")
    for paragraph in (inspect.getdoc(generate_lines) or "").split("\n\n"):
        yield textwrap.fill(paragraph, LINE_WIDTH, break_on_hyphens=False) + "\n"
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory, chdir(directory), warnings.catch_warnings(action="ignore"):
        for index, line in enumerate(generate_lines(np.random.default_rng(0))):
            yield line
            if index and max_seconds is not None and time.perf_counter() - start > max_seconds:
                break
    yield ""


def measure_section(section: Section, max_seconds: float | None) -> str:
    """Return the Markdown body of `section`, and print each line as soon as it is measured."""
    click.echo(f"## {section.title}\n")
    start, lines = time.perf_counter(), []
    for name in section.tables:
        for line in measure_table(name, max_seconds):
            click.echo(line)
            lines.append(line)
    click.echo(f"{section.anchor} took {time.perf_counter() - start:.0f} s\n", err=True)
    return "\n".join([*lines, describe_run()])


@click.command(epilog="\n\n".join(f"{group}: {' '.join(each.anchor for each in GROUPS[group])}" for group in GROUPS))
@click.argument("names", nargs=-1, type=click.Choice([*GROUPS, *SECTIONS]), metavar="[SECTION | GROUP]...")
@click.option("--smoke-test", "max_seconds", type=float, metavar="SECONDS", help="Stop each table early; save nothing.")
def main(names: tuple[str, ...], max_seconds: float | None) -> None:
    """Measure the given sections, or all, and save each to docs/performance.md when it is complete.

    The group `speed` needs an idle machine. KERAS_PYTHON and MARABOU_PYTHON name the interpreters of those peers.
    VNNCOMP_INSTANCES names the directory of instances for `vnn-comp`; see benchmarks/verification.py.
    """
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    compileall.compile_dir(REPOSITORY / "mlpalg", quiet=1)  # as an installer has done for the peers
    failures = []
    for section in (each for name in names or GROUPS for each in GROUPS.get(name) or [SECTIONS[name]]):
        if section.required_variable and section.required_variable not in os.environ:
            click.echo(f"{section.anchor} is skipped, because {section.required_variable} is not set\n", err=True)
            continue
        try:
            body = measure_section(section, max_seconds)
        except Exception:
            traceback.print_exc()
            failures.append(section.anchor)
        else:
            if max_seconds is None:
                update_page({section.title: body})
    if failures:
        raise click.ClickException(f"these sections failed, and were not saved: {' '.join(failures)}")


if __name__ == "__main__":
    main()
