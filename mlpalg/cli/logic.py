"""The commands that combine binary classifiers as sets."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.networks import read_network, read_networks, read_operands, write_network


def add_gate_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --gate and --lambda, which reach the command as the keywords of the library's gates."""

    @click.option(
        "--gate",
        type=click.Choice(["exact", "sigmoid"]),
        default="exact",
        show_default=True,
        help="exact is max or min. sigmoid is the paper's extra layer, which can contradict its operands.",
    )
    @click.option(
        "--lambda", "steepness", type=options.POSITIVE, default=20, show_default=True, help="λ of the sigmoid gate."
    )
    @functools.wraps(command)
    def check_gate_options(**arguments: Any) -> None:
        if arguments["gate"] != "sigmoid":
            options.reject_options("steepness", reason="without --gate sigmoid")
        command(**arguments)

    return check_gate_options


@click.command(short_help="NOT: say yes where the network says no.")
@options.network
@options.output
def complement(network: str, output: str | None) -> None:
    """Output 1 - p for each probability p of NET. A sigmoid head is negated in place: no layer is added.

    \b
    Example:
      mlpalg complement spam.h5 -o not-spam.h5
    """
    write_network(mlpalg.complement(read_network(network)), output)


@click.command(short_help="OR: say yes where any operand does.")
@options.operands
@options.output
@add_gate_options
def add(operands: tuple[str, ...], output: str | None, **gate: Any) -> None:
    """Output max(a(x), b(x), ...): the union of binary classifiers.

    This is not weight averaging, and the operands may differ in depth and activations. For the mean of the outputs,
    see average.

    \b
    Example:
      mlpalg add cat.h5 dog.h5 -o pet.h5
    """
    write_network(mlpalg.add(*read_operands(operands), **gate), output)


@click.command(short_help="AND: say yes where every operand does.")
@options.operands
@options.output
@add_gate_options
def intersect(operands: tuple[str, ...], output: str | None, **gate: Any) -> None:
    """Output min(a(x), b(x), ...): the intersection of binary classifiers on the same inputs.

    \b
    Example:
      mlpalg intersect adult.h5 insured.h5 -o eligible.h5
    """
    write_network(mlpalg.intersect(*read_operands(operands), **gate), output)


@click.command(short_help="A but not B.")
@click.argument("a", type=options.INPUT_FILE)
@click.argument("b", type=options.INPUT_FILE)
@options.output
@click.option("--or-not", is_flag=True, help="Output max(a(x), 1 - b(x)) instead: A plus the complement of B.")
@add_gate_options
def subtract(a: str, b: str, output: str | None, or_not: bool, **gate: Any) -> None:
    """Output min(a(x), 1 - b(x)): the set difference of two binary classifiers.

    \b
    Example:
      mlpalg subtract disk.h5 hole.h5 -o ring.h5
    """
    write_network(mlpalg.subtract(*read_networks([a, b]), or_not=or_not, **gate), output)


@click.command(short_help="Cartesian product: AND, each operand on inputs of its own.")
@options.operands
@options.output
@add_gate_options
def multiply(operands: tuple[str, ...], output: str | None, **gate: Any) -> None:
    """Output min(a(x1), b(x2), ...), where the input is x1, x2, ... side by side: the Cartesian product.

    For AND on the same inputs, see intersect. A feature x that several operands have becomes x_1, x_2, ...

    \b
    Example:
      mlpalg multiply disk.h5 interval.h5 -o cylinder.h5
    """
    write_network(mlpalg.multiply(*read_operands(operands), **gate), output)


@click.command(short_help="Combine by a formula, such as '(a | b) & ~c'.")
@click.argument("formula")
@click.argument("bindings", type=options.NAMED_INPUT_FILE, nargs=-1, required=True, metavar="NAME=NET...")
@options.output
@add_gate_options
def expr(formula: str, bindings: tuple[str, ...], output: str | None, **gate: Any) -> None:
    """Build the network of FORMULA. Without NAME=, a network's name is its file's stem.

    \b
    Operators, binding from tightest to loosest as in Python:
      ~      complement
      *      multiply (Cartesian product)
      + -    add, subtract
      &      intersect
      ^      exclusive or
      |      add

    \b
    Example:
      mlpalg expr '(a | b) & ~c' a=cat.h5 b=dog.h5 c=wild.h5 -o pet.h5
    """
    paths: dict[str, str] = {}
    for binding in bindings:
        name, path = binding.split("=", 1) if "=" in binding else (Path(binding).stem, binding)
        if paths.setdefault(name, path) != path:
            raise click.UsageError(f"the name {name!r} is given to two files")
    networks = dict(zip(paths, read_networks(list(paths.values())), strict=True))
    write_network(mlpalg.expr(formula, networks, **gate), output)
