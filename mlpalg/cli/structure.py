"""The commands that take networks apart and put them together."""

import click

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.networks import read_network, read_operands, write_network

_BARE_DROP = "\0"  # the value of a bare --drop: no class can be named so on a command line


@click.command(short_help="Keep some of the outputs.")
@options.network
@options.output
@click.option(
    "--index",
    "indices",
    type=options.CommaSeparatedList(click.INT),
    multiple=True,
    metavar="I,...",
    help="Outputs, counted from 0.",
)
@click.option("--name", "names", multiple=True, metavar="CLASS,...", help="Outputs by class name, or heads by name.")
@click.option(
    "--drop",
    "dropped",
    is_flag=False,
    flag_value=_BARE_DROP,
    multiple=True,
    metavar="[CLASS,...]",
    help="Keep all outputs but these names or indices. Without a value, invert --index or --name.",
)
def component(
    network: str,
    output: str | None,
    indices: tuple[tuple[int, ...], ...],
    names: tuple[str, ...],
    dropped: tuple[str, ...],
) -> None:
    """Keep the given outputs of NET, in the order given, and drop the units that they do not need.

    One output keeps its value, also that of a softmax. With several, or with --drop, a softmax is renormalized over
    the classes kept.

    \b
    Examples:
      mlpalg component iris.h5 --name setosa -o setosa.h5
      mlpalg component digits.h5 --index 3,8 -o three-or-eight.h5
      mlpalg component iris.h5 --drop setosa -o two-irises.h5
    """
    from mlpalg.transforms.component import list_output_keys

    to_drop = [value for value in dropped if value != _BARE_DROP]
    if sum(map(bool, (indices, names, to_drop))) != 1:
        raise click.UsageError("choose the outputs with one of --index, --name and --drop CLASS")
    net = read_network(network)
    known = list_output_keys(net) if net.classes or net.heads[0].name else ()
    chosen: list[int | str] = [index for group in indices for index in group]
    for value in names or to_drop:
        for name in [value] if value in known else map(str.strip, value.split(",")):
            chosen.append(int(name) if to_drop and name not in known and name.isdecimal() else name)
    write_network(mlpalg.component(net, *chosen, drop=bool(dropped)), output)


@click.command(short_help="Put the operands' outputs side by side.")
@options.operands
@options.output
@click.option(
    "--names", type=options.CommaSeparatedList(), metavar="A,B", help="A class name for each output or binary operand."
)
def stack(operands: tuple[str, ...], output: str | None, names: tuple[str, ...] | None) -> None:
    """Output the operands' outputs side by side, on the same inputs. Classifiers become one multiclass classifier.

    The scores of separately trained networks are not comparable, so merge usually decides better.

    \b
    Example:
      mlpalg stack cat.h5 dog.h5 --names cat,dog -o pets.h5
    """
    write_network(mlpalg.stack(*read_operands(operands), names=names), output)


@click.command(short_help="An ensemble in one file: the mean of the outputs, or a vote.")
@options.operands
@options.output
@click.option(
    "--weights",
    type=options.CommaSeparatedList(options.FiniteNumber(0)),
    metavar="2,1",
    help="A weight for each operand.",
)
@click.option("--vote", is_flag=True, help="Say yes where most of the binary operands do. A tie is no.")
def average(operands: tuple[str, ...], output: str | None, weights: tuple[float, ...] | None, vote: bool) -> None:
    """Output the mean of the operands' outputs, with features and classes matched by name.

    Use average for an exact ensemble as large as its operands together, and fuse for one as small as one operand.

    \b
    Example:
      mlpalg average fold1.h5 fold2.h5 fold3.h5 -o ensemble.h5
    """
    write_network(mlpalg.average(*read_operands(operands), weights=weights, vote=vote), output)


@click.command(short_help="Feed one network's outputs to another.")
@options.operands
@options.output
@click.option("--decisions", is_flag=True, help="Feed B the decisions of A as 0 or 1, one-hot for a multiclass A.")
def compose(operands: tuple[str, ...], output: str | None, decisions: bool) -> None:
    """Output b(a(x)): A runs first.

    \b
    Example:
      mlpalg compose encoder.h5 head.h5 -o classifier.h5
    """
    write_network(mlpalg.compose(*read_operands(operands), decisions=decisions), output)


@click.command(short_help="The same function as a plain chain of Dense layers.")
@options.network
@options.output
def flatten(network: str, output: str | None) -> None:
    """Rewrite NET as a chain of Dense layers, for tools that read nothing else.

    Branches become blocks of the matrices, so the size grows with the square of their number. The result is checked
    against NET. If no exact chain exists, the error says why. compress can then train an approximation.

    \b
    Example:
      mlpalg add a.h5 b.h5 | mlpalg flatten - -o plain.h5
    """
    write_network(mlpalg.flatten(read_network(network)), output)
