"""Each node kind and activation in terms of stock layers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mlpalg.errors import FormatError
from mlpalg.formats.keras import emulation
from mlpalg.formats.keras.stock_layers import LayerBuilder, StockLayer
from mlpalg.graph.activations import GELU_TANH_CUBIC, GELU_TANH_SCALE, Activation
from mlpalg.graph.nodes import (
    Activate,
    Concat,
    Dense,
    Input,
    L2Normalize,
    LayerNorm,
    Node,
    Product,
    Quotient,
    Reduce,
    Scale,
    Select,
)
from mlpalg.graph.traversal import traverse_post_order

_REDUCTION_KINDS = {"max": "Maximum", "min": "Minimum", "sum": "Add"}
_STOCK_ACTIVATIONS = (
    *("linear", "sigmoid", "tanh", "relu", "selu", "gelu", "swish", "mish"),
    *("softplus", "softsign", "exponential", "softmax", "log_softmax"),
)
_LAYER_NORM_OPTIONS: dict[str, Any] = {"axis": -1, "center": False, "scale": False}


def lower_nodes(
    builder: LayerBuilder, input_layer: StockLayer, outputs: Sequence[Node], names: Mapping[Node, str]
) -> list[StockLayer]:
    """Return the layer of each output node, given a flat layer for the Input."""
    nodes = traverse_post_order(outputs, lambda node: node.sources)
    consumer_counts = Counter([*outputs, *(source for node in nodes for source in node.sources)])
    layers: dict[Node, StockLayer] = {}
    for node in nodes:
        sources = [layers[source] for source in node.sources]
        is_fusable = isinstance(node, Activate) and isinstance(node.source, Dense) and node.source not in names
        stock_name = _get_stock_name(node.attributes["activation"]) if is_fusable else None
        if stock_name and consumer_counts[node.source] == 1:
            layer = sources[0]
            layer.options["activation"] = stock_name
        else:
            layer = input_layer if isinstance(node, Input) else _lower_node(builder, node, sources)
        layer.name = layer.name or (names.get(node, "") if layer.sources else "")
        layers[node] = layer
    return [layers[node] for node in outputs]


def _lower_node(builder: LayerBuilder, node: Node, sources: list[StockLayer]) -> StockLayer:
    x = sources[0]
    match node:
        case Dense():
            return builder.add_dense(x, node.kernel, node.bias)
        case Scale():
            return builder.add_scale(x, node.factor, node.shift)
        case Activate():
            return _lower_activation(builder, x, node.activation)
        case Select():
            return builder.add_select(x, node.columns)
        case Concat():
            return builder.add_concat(sources)
        case Reduce():
            return builder.add_layer(_REDUCTION_KINDS[node.operation], sources)
        case Product():
            return builder.add_product(*sources)
        case Quotient():
            return emulation.add_quotient(builder, x, sources[1])
        case LayerNorm():
            return builder.add_layer("LayerNormalization", [x], **_LAYER_NORM_OPTIONS, epsilon=node.epsilon)
        case L2Normalize():
            return emulation.add_l2_normalization(builder, x, node.epsilon)
    raise FormatError(f"a {node.kind} node has no Keras form")


def _get_stock_name(activation: Activation) -> str | None:
    return activation.name if activation.name in _STOCK_ACTIVATIONS or activation == ("elu", 1) else None


def _lower_activation(builder: LayerBuilder, x: StockLayer, activation: Activation) -> StockLayer:
    if name := _get_stock_name(activation):
        return builder.add_activation(x, name)
    if activation.name not in _ACTIVATION_LOWERINGS:
        raise FormatError(f"the activation {activation} has no Keras form")
    return _ACTIVATION_LOWERINGS[activation.name](builder, x, activation.parameter)


def _lower_hard_sigmoid(builder: LayerBuilder, x: StockLayer, slope: float) -> StockLayer:
    """The name `hard_sigmoid` has a different slope in each Keras version."""
    return builder.add_layer("ReLU", [builder.add_scale(x, slope, 0.5)], max_value=1.0)


def _lower_gelu_tanh(builder: LayerBuilder, x: StockLayer, _parameter: float) -> StockLayer:
    """(1 + tanh(t)) / 2 = sigmoid(2t)."""
    slope = builder.add_scale(builder.add_product(x, x), 2 * GELU_TANH_SCALE * GELU_TANH_CUBIC, 2 * GELU_TANH_SCALE)
    return builder.add_product(x, builder.add_activation(builder.add_product(x, slope), "sigmoid"))


_ACTIVATION_LOWERINGS: dict[str, Callable[[LayerBuilder, StockLayer, float], StockLayer]] = {
    "capped_relu": lambda builder, x, cap: builder.add_layer("ReLU", [x], max_value=cap),
    # LeakyReLU names its slope differently in each Keras version.
    "leaky_relu": lambda builder, x, slope: builder.add_layer("ReLU", [x], negative_slope=slope),
    "elu": lambda builder, x, alpha: builder.add_layer("ELU", [x], alpha=alpha),
    "hard_sigmoid": _lower_hard_sigmoid,
    "hard_swish": lambda builder, x, _: builder.add_product(x, _lower_hard_sigmoid(builder, x, 1 / 6)),
    "gelu_tanh": _lower_gelu_tanh,
    "square": lambda builder, x, _: builder.add_product(x, x),
    "abs": lambda builder, x, _: emulation.add_abs(builder, x),
    "step": lambda builder, x, _: emulation.add_step(builder, x),
    "round": lambda builder, x, _: emulation.add_round(builder, x),
    "log": lambda builder, x, _: emulation.add_log(builder, x),
    "sqrt": lambda builder, x, _: emulation.add_sqrt(builder, x),
}
