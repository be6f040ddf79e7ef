"""Building a chain of layers from bare weights. Every module is used, named as ignored, or the cause of an error."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mlpalg.errors import FormatError, format_list, prefix_errors
from mlpalg.formats.bare.activations import PRELU, ActivationAssigner, parse_activation
from mlpalg.formats.bare.layers import Layer, Linear, Module, PReLU, Unsupported, describe_layers, format_load_call
from mlpalg.formats.bare.order import find_layer_orders, group_numbered_names
from mlpalg.formats.reading import MAX_WIDTH, ReadOptions, check_size
from mlpalg.graph import build
from mlpalg.graph.nodes import Input, Node


def build_chain_from_weights(
    modules: Mapping[str, Module],
    options: ReadOptions,
    is_ordered: bool = False,
    *,
    is_definition_order: bool = False,
    stored_activations: Mapping[str, str] | None = None,
    defined_activations: Sequence[str] = (),
) -> Node:
    """Chain the layers among `modules`, each followed by its entry of `options.activations`.

    `is_ordered` says that `modules` runs from input to output; `is_definition_order`, only that it is in the order
    in which the model defined them. `ActivationAssigner` describes the last two parameters.
    """
    layer_option = None if options.layers is None else list(options.layers)
    groups = [dict(modules)] if layer_option is None else [_select_modules(modules, name) for name in layer_option]
    if repeated := [name for name, count in Counter(name for group in groups for name in group).items() if count > 1]:
        raise FormatError(f"`layers=` selects {format_list(repeated)} more than once")
    layers: dict[str, Layer] = {}
    for group in groups:
        layers |= _order_layers(_require_layers(group), is_ordered, is_definition_order)
    if not any(isinstance(layer, Linear) for layer in layers.values()):
        raise FormatError("it holds no dense layer" if layer_option is None else "`layers=` selects no dense layer")
    selected_prelus = [name for group in groups for name, module in group.items() if isinstance(module, PReLU)]
    prelus = {name: module for name, module in modules.items() if isinstance(module, PReLU)}
    assigner = ActivationAssigner(layers, selected_prelus, stored_activations or {}, defined_activations)
    entries = assigner.assign_entries(options.activations, layer_option)
    is_prelu_order_given = bool(layer_option and selected_prelus and all(len(group) == 1 for group in groups))
    prelu_names = _assign_prelus(entries, selected_prelus, list(prelus), is_prelu_order_given)
    used_names = {*layers, *prelu_names.values()}
    options.ignored_tensors.extend(name for name in modules if name not in used_names)
    return _connect_layers(layers, entries, {name: (each, prelus[each]) for name, each in prelu_names.items()})


def _connect_layers(
    layers: Mapping[str, Layer], entries: Mapping[str, str], prelus: Mapping[str, tuple[str, PReLU]]
) -> Node:
    """`prelus` has the name and the module of the PReLU after each layer that has one."""
    node: Node = create_input(layers.values())
    for name, layer in layers.items():
        with prefix_errors(f"layer {name!r}"):
            node = layer.build_node(node).with_name(name or None)
            if name in prelus:
                prelu_name, prelu = prelus[name]
                node = prelu.build_node(node).with_name(prelu_name)
            else:
                node = build.activate(node, parse_activation(entries[name]))
    return node


def create_input(layers: Iterable[Layer]) -> Input:
    """Return the Input of layers that are in order. It is float64 if a kernel is."""
    layers = list(layers)
    for layer in layers:
        check_size("a layer", [max(layer.widths)], MAX_WIDTH)
    is_double = any(isinstance(layer, Linear) and layer.kernel.dtype == np.float64 for layer in layers)
    return Input(layers[0].widths[0], np.float64 if is_double else np.float32)


def _select_modules(modules: Mapping[str, Module], selector: str) -> dict[str, Module]:
    """Return the module named `selector`, or those that it contains. A unique prefix such as module. may be omitted."""
    if selector in modules:
        return {selector: modules[selector]}
    prefixes = {name: f".{name}.".partition(f".{selector}.")[0] for name in modules if f".{selector}." in f".{name}."}
    if not prefixes:
        raise FormatError(f"`layers=` has {selector!r}, which is not among {format_list(list(modules), 30)}")
    if "" not in prefixes.values() and len(set(prefixes.values())) > 1:
        raise FormatError(f"`layers=` has {selector!r}, which is ambiguous: {format_list(list(prefixes))}")
    selected_prefix = min(prefixes.values())
    return {name: modules[name] for name, prefix in prefixes.items() if prefix == selected_prefix}


def _require_layers(modules: Mapping[str, Module]) -> dict[str, Layer]:
    """Return the layers among `modules`, or refuse the unsupported ones by name."""
    layers = {name: module for name, module in modules.items() if not isinstance(module, PReLU | Unsupported)}
    if descriptions := [module.description for module in modules.values() if isinstance(module, Unsupported)]:
        remedy = f". To ignore that, select from {describe_layers(layers)} with `layers=`" if layers else ""
        raise FormatError(
            f"it holds {format_list(descriptions)}; mlpalg reads Linear, BatchNorm1d, LayerNorm and PReLU{remedy}"
        )
    return layers


def _order_layers(layers: dict[str, Layer], is_ordered: bool, is_definition_order: bool) -> dict[str, Layer]:
    if is_ordered or len(layers) < 2:
        return layers
    orders = find_layer_orders(layers, is_definition_order)
    if not orders:
        raise FormatError(
            f"its layers form no single chain: {describe_layers(layers)}. "
            "Select one branch with `layers=`, or export the whole model to ONNX."
        )
    if len(orders) > 1:
        assigners = [ActivationAssigner({name: layers[name] for name in order}, (), {}) for order in orders]
        examples = dict.fromkeys(
            format_load_call(layers=list(assigner.layers), activations=assigner.suggest_entries())
            for assigner in assigners
        )
        raise FormatError(
            f"the order of its layers is ambiguous: {describe_layers(layers)}. "
            f"Give it from input to output, as in {' or '.join(examples)}"
        )
    return {name: layers[name] for name in orders[0]}


def _assign_prelus(
    entries: Mapping[str, str], selected_names: Sequence[str], all_names: Sequence[str], is_order_given: bool
) -> dict[str, str]:
    """Map each layer whose entry is prelu to a PReLU module. A single module is shared by all of them."""
    layer_names = [name for name, entry in entries.items() if entry == PRELU]
    if not layer_names and not selected_names:
        return {}
    if not layer_names:
        example = format_load_call(layers=list(entries), activations=list(entries.values()))
        raise FormatError(
            f"no layer uses the weights of {format_list(selected_names)}. If they are PReLU slopes, put prelu in "
            f"`activations=`. To ignore them, give {example}"
        )
    names = selected_names or all_names
    if len(names) not in (1, len(layer_names)):
        raise FormatError(
            f"`activations=` has prelu {len(layer_names)} times, but there are slopes for {len(names)}: "
            f"{format_list(names) or 'none'}"
        )
    if not is_order_given:
        names, *other_groups = group_numbered_names(names)
        if other_groups:
            raise FormatError(f"the order of {format_list(all_names)} is ambiguous. Include them in `layers=`.")
    return {layer_name: names[index % len(names)] for index, layer_name in enumerate(layer_names)}
