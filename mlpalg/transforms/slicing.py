"""Cutting a network between two of its layers."""

from dataclasses import replace

from mlpalg.errors import OperandError, prefix_errors
from mlpalg.graph.activations import SIGMOID, SOFTMAX
from mlpalg.graph.nodes import Input, Node
from mlpalg.graph.output_analysis import is_activation
from mlpalg.graph.traversal import fold_graph, traverse_post_order
from mlpalg.model.input_schema import InputSchema, TensorSpec
from mlpalg.model.layers import Layer, find_layer
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head, Logits, OutputSpec
from mlpalg.transforms import formula
from mlpalg.transforms.operands import check_operands, filter_sketches


def slice(network: Network, from_layer: str | int | None = None, to_layer: str | int | None = None) -> Network:
    """Return the network from the output of `from_layer` to the output of `to_layer`, each a name or an index.

    They default to the input and the last layer. A cut that a skip connection crosses is refused.
    """
    check_operands([network], "slice")
    with prefix_errors(f"cannot slice {network.title}"):
        first = find_layer(network.layers, 0 if from_layer is None else from_layer)
        last = find_layer(network.layers, -1 if to_layer is None else to_layer)
        _check_cut(network, first, last)
    bounds = [] if from_layer is None else [f"from={first.name}"]
    bounds += [] if to_layer is None else [f"to={last.name}"]
    output_spec, expression = _find_output_spec(network, last), formula.format_call("slice", [network], *bounds)
    if first is network.layers[0]:
        is_whole = last is network.layers[-1]
        sketches = network.sketches if is_whole else filter_sketches(network.sketches, output_spec.heads)
        return Network(last.output, network.schema, output_spec, expression=expression, sketches=sketches)
    new_input = Input(first.output.width, network.dtype)
    output = fold_graph(
        last.output,
        lambda node, sources: node.with_sources(sources) if sources else new_input,
        lambda node: node != first.output,
    )
    schema = InputSchema(new_input.width, tensors=(TensorSpec(first.name, (new_input.width,)),))
    return Network(output, schema, output_spec, expression=expression)


def _check_cut(network: Network, first: Layer, last: Layer) -> None:
    """Refuse unless every path from the input to `last` passes through `first`."""
    layers = network.layers
    first_index, last_index = layers.index(first), layers.index(last)
    indices = traverse_post_order(
        [last_index], lambda index: () if index == first_index else layers[index].source_indices
    )
    if first is last or first_index not in indices:
        raise OperandError(f"layer {last.name!r} does not come after layer {first.name!r}")
    downstream = {first_index}
    for index in indices:
        sources = layers[index].source_indices
        if index == first_index or downstream.isdisjoint(sources):
            continue
        if bypassing := [source for source in sources if source not in downstream]:
            raise OperandError(
                f"the connection from {layers[bypassing[0]].name!r} to {layers[index].name!r} skips {first.name!r}, "
                f"so the cut would break it. Start at or after {layers[index].name!r}, or before the branches divide"
            )
        downstream.add(index)


def _find_output_spec(network: Network, last: Layer) -> OutputSpec:
    """Keep a head that the layer computes, or computes the logits of. A hidden layer's task is unknown."""
    if last.output == network.output:
        return network.output_spec
    for part in network.head_networks:
        if part.output == last.output:
            return OutputSpec((part.head,))
        if part.probabilities is part.output and _is_head_activation(part.output, last.output):
            logits: Logits = "sigmoid" if is_activation(part.output, SIGMOID) else "softmax"
            return OutputSpec((replace(part.head, logits=logits, name=last.name, label_output=None),))
    return OutputSpec((Head(last.output.width, name=last.name),))


def _is_head_activation(node: Node, logits: Node) -> bool:
    return (is_activation(node, SIGMOID) or is_activation(node, SOFTMAX)) and node.source == logits
