"""A network as a Keras model of stock layers: its inputs and outputs, the layers' names, and their order."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from mlpalg.formats.keras.lowering import lower_nodes
from mlpalg.formats.keras.stock_layers import LayerBuilder, StockLayer
from mlpalg.graph import build
from mlpalg.graph.nodes import Node
from mlpalg.graph.traversal import traverse_post_order
from mlpalg.model.encodings import NumericEncoding
from mlpalg.model.input_schema import TensorSpec
from mlpalg.model.names import make_unique
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head


class ModelPlan(NamedTuple):
    """The layers in Keras' order, and the model's endpoints: each is a layer, a list of layers or a dict of layers."""

    layers: list[StockLayer]
    inputs: Any
    outputs: Any

    @property
    def is_sequential(self) -> bool:
        has_single_endpoints = isinstance(self.inputs, StockLayer) and isinstance(self.outputs, StockLayer)
        return has_single_endpoints and all(len(layer.sources) <= 1 for layer in self.layers)

    def serialize_endpoints(self) -> dict[str, Any]:
        """Return the entries of a Functional's configuration."""
        return {"input_layers": _serialize_structure(self.inputs), "output_layers": _serialize_structure(self.outputs)}


def _serialize_structure(endpoints: Any) -> Any:
    """Keras 3 warns if a single tensor is put in a list."""
    if isinstance(endpoints, dict):
        return {key: _serialize_structure(layer) for key, layer in endpoints.items()}
    return list(map(_serialize_structure, endpoints)) if isinstance(endpoints, list) else [endpoints.name, 0, 0]


def plan_model(network: Network) -> ModelPlan:
    builder = LayerBuilder(network.dtype)
    specs = _list_input_specs(network)
    inputs = [builder.add_input(spec.shape, spec.dtype, spec.name) for spec in specs]
    rows = [builder.add_reshape(builder.add_cast(layer), (math.prod(layer.shape),)) for layer in inputs]
    head_nodes = build.split(network.output, [head.width for head in network.heads])
    lowered = lower_nodes(builder, builder.add_concat(rows), head_nodes, _name_nodes(network))
    lowered[0] = _connect_inputs(builder, rows, lowered)
    outputs: list[StockLayer] = []
    for layer, head in zip(lowered, network.heads, strict=True):
        outputs.append(_add_output(builder, layer, head, outputs))
    output_structure = _create_structure(outputs, [head.name for head in network.heads], network.output_spec.is_keyed)
    is_keyed = network.schema.is_keyed and tuple(specs) == network.schema.tensors
    input_structure = _create_structure(inputs, [spec.name for spec in specs], is_keyed)
    is_dict = isinstance(output_structure, dict)  # which Keras visits in the order of its sorted keys
    layers = _sort_layers([output_structure[key] for key in sorted(output_structure)] if is_dict else outputs)
    _assign_names([*inputs, *outputs, *layers])
    return ModelPlan(layers, input_structure, output_structure)


def _list_input_specs(network: Network) -> Sequence[TensorSpec]:
    """Return the original input tensors if the graph's inputs are the raw columns, else one encoded vector."""
    schema = network.schema
    numeric_columns = [encoding.column for encoding in schema.encodings or () if isinstance(encoding, NumericEncoding)]
    is_raw = schema.encodings is None or (
        schema.width == schema.column_count and numeric_columns == [*range(schema.width)]
    )
    return schema.tensors if schema.tensors and is_raw else [TensorSpec(None, (network.inputs,))]


def _name_nodes(network: Network) -> dict[Node, str]:
    return {layer.output: layer.name for layer in network.layers[1:]}


def _connect_inputs(builder: LayerBuilder, rows: list[StockLayer], outputs: list[StockLayer]) -> StockLayer:
    """Return the first output, made to depend on the inputs that no output reads. Keras 3 refuses such an input."""
    reachable = set(traverse_post_order(outputs, lambda layer: layer.sources))
    unused = [row for row in rows if row not in reachable]
    if not unused:
        return outputs[0]
    return builder.add_crop(builder.add_concat([outputs[0], *unused]), [range(outputs[0].shape[0])])


def _add_output(builder: LayerBuilder, layer: StockLayer, head: Head, earlier: list[StockLayer]) -> StockLayer:
    """Return a layer of the head's shape and name. Keras names an output after its last layer."""
    layer = builder.add_reshape(layer, (head.width,) if head.shape is None else head.shape)
    if not layer.sources or layer in earlier:
        layer = builder.add_activation(layer, "linear")
    layer.name = head.name or layer.name
    return layer


def _create_structure(layers: list[StockLayer], names: list[str | None], is_keyed: bool) -> Any:
    if is_keyed and None not in names:
        return dict(zip(names, layers, strict=True))
    return layers if len(layers) > 1 else layers[0]


def _sort_layers(outputs: list[StockLayer]) -> list[StockLayer]:
    """Sort by longest distance to an output, descending; then by first visit in a depth-first walk from the outputs.

    Keras assigns weights to layers by position in this order. In any other, it would swap branches of equal shape.
    """
    layers = traverse_post_order(outputs, lambda layer: layer.sources)
    distance = dict.fromkeys(layers, 0)
    for layer in reversed(layers):
        for source in layer.sources:
            distance[source] = max(distance[source], distance[layer] + 1)
    visited: dict[StockLayer, None] = {}
    pending = outputs[::-1]
    while pending:
        if (layer := pending.pop()) not in visited:
            visited[layer] = None
            pending.extend(reversed(layer.sources))
    return sorted(visited, key=lambda layer: -distance[layer])


def _assign_names(layers: list[StockLayer]) -> None:
    """Give each layer a unique name that Keras accepts. In a conflict, a named layer and then an earlier one wins."""
    layers = sorted(dict.fromkeys(layers), key=lambda layer: not layer.name)
    names = [_sanitize_name(layer) for layer in layers]
    for layer, name in zip(layers, make_unique(names, ["top_level_model_weights"]), strict=True):
        layer.name = name


def _sanitize_name(layer: StockLayer) -> str:
    """Keras 3 refuses "/", and Keras 2 uses the name of a layer other than an input as a TensorFlow name scope."""
    name = layer.name or layer.kind.lower().removesuffix("layer")
    name = re.sub(r"[^A-Za-z0-9_.>-]" if layer.sources else r"[/\0]", "_", name)
    return name if name[0].isalnum() else f"layer{name}"
