"""A network as plain data, for people and scripts to read."""

from typing import Any

import numpy as np

from mlpalg.data.options import TableOptions
from mlpalg.graph.arrays import Floats
from mlpalg.graph.output_analysis import sums_to_one
from mlpalg.metrics.unit_statistics import count_inactive_units
from mlpalg.model.encodings import IndicatorEncoding, NumericEncoding, OrdinalEncoding
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.layers import Layer
from mlpalg.model.network import Network
from mlpalg.transforms.operands import check_operands

_KINDS = {
    "binary": "yes/no net",
    "multiclass": "classifier",
    "multilabel": "multi-label classifier",
    "regression": "regressor",
    "unknown": "plain values, not probabilities",
}


def info(network: Network, x: Any = None, **table_options: Any) -> dict[str, Any]:
    """Return what `mlpalg info --json` prints. With rows `x`, each layer also has its dead and saturated units.

    Args:
        x: Raw rows as an array or data frame, or the path of a table.
        table_options: `label`, `features`, `ignore`, `encoding` and `header`.
    """
    check_operands([network], "describe")
    layers = [_describe_layer(layer) for layer in network.layers]
    if x is not None:
        rows = _encode_rows(network, x, TableOptions(**table_options))
        for layer, counts in zip(layers, count_inactive_units(network, rows), strict=True):
            layer.update(counts._asdict())
    heads = [_describe_head(head_network) for head_network in network.head_networks]
    return {
        "inputs": network.inputs,
        "outputs": network.outputs,
        "parameters": network.parameters,
        "plain": network.plain,
        "features": network.features,
        "classes": network.classes,
        "expression": network.expression,
        "task": network.task,
        "kind": heads[0]["kind"] if len(heads) == 1 else f"{len(heads)} heads",
        "logits": heads[0]["logits"] if len(heads) == 1 else None,
        "dtype": network.dtype.name,
        "input_tensors": [tensor._asdict() for tensor in network.schema.tensors],
        "columns": _describe_columns(network.schema),
        "heads": heads,
        "epsilon": network.epsilon,
        "sketches": [{"label": sketch.label, "rows": sketch.row_count} for sketch in network.sketches],
        "layers": layers,
    }


def _encode_rows(network: Network, x: Any, options: TableOptions) -> Floats:
    from mlpalg.metrics.batches import open_rows  # the table readers would slow down `info` without rows

    with open_rows([network], x, options=options) as stream:
        return np.concatenate([batch.xs[0] for batch in stream.read_batches()])


def _describe_head(network: Network) -> dict[str, Any]:
    head = network.head
    is_constant = head.width == 1 and sums_to_one(head.find_probabilities(network.output) or network.output)
    return {
        "name": head.name,
        "task": head.task,
        "is_task_assumed": head.is_task_assumed,
        "kind": "a constant output: a softmax of one unit is always 1" if is_constant else _KINDS[head.task],
        "outputs": head.width,
        "classes": head.classes,
        "logits": head.logits,
    }


def _describe_columns(schema: InputSchema) -> list[dict[str, Any]] | None:
    """Return the categories and the fill value of each raw column, if the schema has encodings."""
    if schema.encodings is None:
        return None
    names = schema.column_names or [None] * schema.column_count
    columns: list[dict[str, Any]] = [{"name": name, "categories": None, "fill_value": None} for name in names]
    for encoding in schema.encodings:
        if isinstance(encoding, OrdinalEncoding | IndicatorEncoding):
            columns[encoding.column]["categories"] = encoding.encoder.categories
        elif isinstance(encoding, NumericEncoding):
            columns[encoding.column]["fill_value"] = encoding.fill_value
    return columns


def _describe_layer(layer: Layer) -> dict[str, Any]:
    return {
        "name": layer.name,
        "kind": layer.node.kind,
        "units": layer.node.width,
        "activation": layer.activation and str(layer.activation),
        "sources": layer.source_indices,
        "parameters": layer.node.parameter_count,
    }
