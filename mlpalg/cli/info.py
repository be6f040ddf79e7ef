"""The command that describes a network."""

from typing import TYPE_CHECKING, Any

import click

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.networks import read_network
from mlpalg.cli.tables import read_data, table_options
from mlpalg.cli.terminal import print_json, print_table
from mlpalg.errors import format_list

if TYPE_CHECKING:
    from mlpalg.data.options import TableOptions

_MAX_LAYER_COUNT, _MAX_NAME_COUNT = 40, 12  # shown without --all


@click.command(short_help="Describe a network: task, inputs, outputs, layers, size and formula.")
@options.network
@click.argument("data", type=options.INPUT_FILE, required=False)
@click.option("--all", "show_all", is_flag=True, help="List every name and layer, however many.")
@table_options
@options.as_json
@options.quiet
def info(network: str, data: str | None, show_all: bool, table: TableOptions, as_json: bool, quiet: bool) -> None:
    """Show NET's task, inputs, outputs, layers and size, and the formula that made it.

    With DATA, count each layer's dead units, which have one value on every row, and its saturated units, which are
    within 1% of a bound of their activation on 95% of the rows.

    \b
    Example:
      mlpalg info pet.h5
    """
    if data is None:
        options.reject_options(*table._fields, reason="without DATA")
    net = read_network(network)
    description = mlpalg.info(net)
    if data is not None:
        rows = read_data(data, table, net, "none", quiet).x
        description["layers"] = mlpalg.info(net.without_encodings, rows)["layers"]
    if as_json:
        print_json(description)
        return
    max_count = 1 << 62 if show_all else _MAX_NAME_COUNT
    print_table(_build_summary(description, net.schema.column_count, max_count))
    click.echo()
    _print_layers(description["layers"], show_all)


def _build_summary(description: dict[str, Any], column_count: int, max_count: int) -> list[list[str]]:
    def format_names(count: int, names: tuple[str, ...] | None) -> str:
        return f"{count}: {format_list(names, max_count)}" if names else str(count)

    rows = [["Formula", description["expression"] or "unknown"]]
    rows.append(["Inputs", format_names(column_count, description["features"])])
    if len(tensors := description["input_tensors"]) > 1 or any(len(tensor["shape"]) > 1 for tensor in tensors):
        rows.append(["Tensors", format_list([_format_tensor(tensor) for tensor in tensors], max_count)])
    if description["columns"]:
        rows += _describe_encodings(description["columns"], max_count)
        rows.append(["Encoded inputs", str(description["inputs"])])
    for head in description["heads"]:
        suffix = f" of {head['name']}" if len(description["heads"]) > 1 else ""
        rows.append([f"Outputs{suffix}", format_names(head["outputs"], head["classes"])])
        rows.append([f"Task{suffix}", _format_task(head)])
    rows.append(["Parameters", f"{description['parameters']:,} in {description['dtype']}"])
    rows.append(["Shape", "a plain chain of Dense layers" if description["plain"] else "a graph"])
    if description["epsilon"]:
        rows.append(["Epsilon", f"{description['epsilon']:.4g}"])
    if description["sketches"]:
        rows.append(["Sketch", format_list([_format_sketch(sketch) for sketch in description["sketches"]], max_count)])
    return rows


def _format_tensor(tensor: dict[str, Any]) -> str:
    return f"{tensor['name'] or 'input'} ({' × '.join(map(str, tensor['shape'])) or 1})"


def _format_task(head: dict[str, Any]) -> str:
    assumed = " by default" if head["is_task_assumed"] else ""
    logits = f", as logits of a {head['logits']}" if head["logits"] else ""
    return f"{head['task']}{assumed} ({head['kind']}{logits})"


def _format_sketch(sketch: dict[str, Any]) -> str:
    return f"{sketch['rows']:,} rows" + (f" of {sketch['label']}" if sketch["label"] else "")


def _describe_encodings(columns: list[dict[str, Any]], max_count: int) -> list[list[str]]:
    rows = []
    for index, column in enumerate(columns):
        name = f"  {column['name'] or f'column {index}'}"
        if column["categories"] is not None:
            rows.append([name, f"one of {format_list(column['categories'], max_count)}"])
        elif column["fill_value"] is not None:
            rows.append([name, f"{column['fill_value']:g} where missing"])
    return rows if len(rows) <= max_count else [*rows[:max_count], ["", f"({len(rows) - max_count} more)"]]


def _print_layers(layers: list[dict[str, Any]], show_all: bool) -> None:
    count_keys = {"Dead": "dead_units", "Saturated": "saturated_units"} if "dead_units" in layers[0] else {}
    header = ["#", "Name", "Layer", "Units", "Activation", "From", "Parameters", *count_keys]
    rows = []
    for index, layer in enumerate(layers):
        sources = format_list(layer["sources"], max_count=6)
        row = [index, layer["name"], layer["kind"], layer["units"], layer["activation"] or "", sources]
        rows.append([*row, f"{layer['parameters']:,}", *(layer[key] for key in count_keys.values())])
    if len(rows) > _MAX_LAYER_COUNT and not show_all:
        omitted = f"({len(rows) - _MAX_LAYER_COUNT + 5} more)"
        rows[_MAX_LAYER_COUNT - 10 : -5] = [["", omitted, *[""] * (len(header) - 2)]]
    print_table(rows, header, align="><<><<>>>")
