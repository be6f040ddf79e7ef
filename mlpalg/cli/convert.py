"""The command that changes a network's format, head, task or names."""

import sys
from typing import Any

import click

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.networks import print_ignored_tensors, write_network
from mlpalg.cli.terminal import print_note

_TASK = click.Choice(["binary", "multiclass", "multilabel", "regression", "unknown"])


@click.command(short_help="Change a network's format, head, task or names.")
@click.argument("source", type=options.INPUT_FILE, metavar="IN")
@options.output
@click.option(
    "--head",
    type=click.Choice(["sigmoid", "softmax", "linear", "reconstruction-error"]),
    help="Treat the outputs as logits and apply this, in place of any sigmoid or softmax that is there. "
    "reconstruction-error outputs the mean squared error of an autoencoder.",
)
@click.option(
    "--task",
    type=options.CommaSeparatedList(_TASK),
    metavar="TASK",
    help=f"Store the task, or one for each head: {', '.join(_TASK.choices)}.",
)
@click.option("--features", type=options.CommaSeparatedList(), metavar="A,B", help="Name the inputs.")
@click.option(
    "--classes",
    type=options.CommaSeparatedList(),
    metavar="A,B",
    help="Name the outputs. One output takes YES or NO,YES.",
)
@click.option("--strip-sketch", "strip_sketches", is_flag=True, help="Leave out the summary of the training data.")
@click.option(
    "--architecture", type=options.INPUT_FILE, metavar="X.JSON", help="For bare Keras weights: the model's JSON."
)
@click.option(
    "--activations", type=options.CommaSeparatedList(), metavar="A,B", help="For bare weights: each layer's activation."
)
@click.option(
    "--layers",
    type=options.CommaSeparatedList(),
    metavar="A,B",
    help="For bare weights: the layers or submodules to use, from input to output.",
)
@click.option(
    "--like",
    type=options.INPUT_FILE,
    metavar="ORIGINAL",
    help="Write safetensors under the keys of this PyTorch model, for its load_state_dict.",
)
@click.option("--name", metavar="NAME", help="For C: the prefix of the symbols. [default: OUT's stem]")
@click.option("--int8", is_flag=True, help="For C: store the kernels as 8-bit integers.")
@options.quiet
def convert(
    source: str,
    output: str,
    architecture: str | None,
    activations: tuple[str, ...] | None,
    layers: tuple[str, ...] | None,
    like: str | None,
    name: str | None,
    int8: bool,
    quiet: bool,
    **changes: Any,
) -> None:
    """Read IN in any format, and write it in the format of OUT's suffix.

    \b
    Examples:
      mlpalg convert old-keras.h5 -o model.onnx
      mlpalg convert logits.onnx --head softmax --classes cat,dog,fox -o pets.h5
      mlpalg convert model.pth --activations relu,relu,sigmoid -o model.h5
      mlpalg convert pruned.h5 --like model.pth -o pruned.safetensors
      mlpalg convert model.h5 --int8 -o model.c
    """
    network = mlpalg.load(
        sys.stdin.buffer if source == "-" else source,
        architecture=architecture,
        activations=activations,
        layers=layers,
        on_ignored=(lambda names: None) if quiet else print_ignored_tensors,
    )
    network = mlpalg.convert(network, **changes)
    if like is None and name is None and not int8:
        write_network(network, output, quiet)
    else:
        mlpalg.save(network, sys.stdout.buffer if output == "-" else output, like=like, name=name, int8=int8)
    if int8 and not quiet:
        _print_quantization_error(network)


def _print_quantization_error(network: mlpalg.Network) -> None:
    comparison = mlpalg.compare(network, mlpalg.quantize(network))
    agreement = "" if comparison.agreement is None else f", and {comparison.agreement:.2%} of the decisions agree"
    print_note(
        f"On {comparison.rows:,} synthetic rows, int8 changes an output by at most "
        f"{comparison.max_difference:.3g}{agreement}."
    )
