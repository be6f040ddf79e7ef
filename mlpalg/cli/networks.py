"""Reading and writing a command's networks. The path - is a standard stream."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

import mlpalg
from mlpalg.cli.terminal import print_note
from mlpalg.errors import format_list

if TYPE_CHECKING:
    from mlpalg import Network


def read_network(path: str) -> Network:
    return mlpalg.load(sys.stdin.buffer if path == "-" else path)


def print_ignored_tensors(names: Sequence[str]) -> None:
    print_note(f"Ignored in the file: {format_list(names, max_count=100)}")


def read_networks(paths: Sequence[str]) -> list[Network]:
    networks = {path: read_network(path) for path in dict.fromkeys(paths)}
    return [networks[path] for path in paths]


def read_operands(paths: Sequence[str]) -> list[Network]:
    """Read the `A B...` of a command that combines networks."""
    if len(paths) < 2:
        raise click.UsageError("give at least two networks")
    return read_networks(paths)


def write_network(network: Network, output: str | None, quiet: bool = False) -> None:
    """Write `network` to `output` or standard output, and print a summary if standard error is a terminal."""
    if output is None or output == "-":
        mlpalg.save(network, sys.stdout.buffer)
        return
    mlpalg.save(network, output)
    if sys.stderr.isatty() and not quiet:
        print_note(f"Wrote {output}: {network.inputs} -> {network.outputs}, {network.parameters:,} parameters")
