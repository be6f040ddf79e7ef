"""Parameter types and options shared by all commands."""

import math
from typing import Any

import click
from click.core import ParameterSource

from mlpalg.cli.paths import InputFile, NamedInputFile, NetworkOutputFile, OutputFile

# Every path parameter has one of these types, from which paths.py derives its checks.
INPUT_FILE = InputFile()
FILE = INPUT_FILE
NAMED_INPUT_FILE = NamedInputFile()
NETWORK_OUTPUT = NetworkOutputFile()
TABLE_OUTPUT = OutputFile("table", ".csv", ".tsv", ".npy")
CSV_OUTPUT = OutputFile("table", ".csv")
MARKDOWN_OUTPUT = OutputFile("report", ".md", ".markdown")
XML_OUTPUT = OutputFile("report", ".xml")
PICTURE_OUTPUT = OutputFile("picture", ".png", ".svg")


def reject_options(*names: str, reason: str) -> None:
    """Raise the usage error "--flag has no effect `reason`" if the user gave one of the parameters in `names`."""
    context = click.get_current_context()
    parameters = {parameter.name: parameter for parameter in context.command.params}
    for name in names:
        flags = [max(parameters[name].opts, key=len), *parameters[name].secondary_opts]
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{'/'.join(flags)} has no effect {reason}")


class CommaSeparatedList(click.ParamType[tuple[Any, ...]]):
    """A comma-separated list, each item of type `item`."""

    name = "list"

    def __init__(self, item: Any = click.STRING) -> None:
        self.item = item

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[Any, ...]:
        if isinstance(value, tuple):
            return value
        items = [item.strip() for item in value.split(",")]
        if "" in items:
            self.fail(f"{value!r} has an empty item", param, ctx)
        return tuple(self.item.convert(item, param, ctx) for item in items)


class FiniteFloat(click.ParamType[float]):
    """Any finite number."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = click.FLOAT.convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value!r} is not a finite number", param, ctx)
        return number


class FiniteNumber(click.FloatRange):
    """A finite number in a range. click.FloatRange accepts NaN, which would pass every threshold check."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        return float(super().convert(FINITE.convert(value, param, ctx), param, ctx))


FINITE = FiniteFloat()
FRACTION = FiniteNumber(0, 1)
POSITIVE = FiniteNumber(0, min_open=True)

network = click.argument("network", type=INPUT_FILE, metavar="NET")
operands = click.argument("operands", type=INPUT_FILE, nargs=-1, required=True, metavar="A B...")
output = click.option(
    "-o",
    "--output",
    type=NETWORK_OUTPUT,
    default="-",
    metavar="OUT",
    help="File to write: .h5, .keras, .onnx, .safetensors or .c. [default: stdout]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Print no progress or notes.")
seed = click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Seed of all random choices.")
