"""Tracing a Keras model from its inputs to its outputs."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from mlpalg.errors import FormatError, format_list, prefix_errors
from mlpalg.formats.feature_table import FeatureTable
from mlpalg.formats.keras import layers, operations
from mlpalg.formats.keras.config import Call, Layer, Reference, flatten_structure, map_structure, parse_references
from mlpalg.formats.keras.lookups import DiscreteTensor
from mlpalg.formats.reading import MAX_WIDTH, check_model_size, check_size, derive_column_names
from mlpalg.formats.tensors import Shape, Tensor
from mlpalg.graph import build
from mlpalg.graph.nodes import Activate, Dense, Input, Node
from mlpalg.graph.traversal import traverse_post_order
from mlpalg.model.input_schema import InputSchema, TensorSpec

_CallKey = tuple[str, int]  # a layer name and a call index


class Trace(NamedTuple):
    """A model as a graph. `outputs` has a (name, tensor) pair for each part of `node`, in Keras' order."""

    node: Node
    schema: InputSchema
    outputs: list[tuple[str, Tensor]]
    has_keyed_outputs: bool


def check_layers(model: Layer) -> None:
    """Refuse a model that has an unsupported layer, before any weights are read."""
    if not model.is_model:
        raise FormatError(f"the model is of the custom class {model.kind}, whose layers the file does not describe")
    for layer in model.iterate_leaves():
        with prefix_errors(f"layer {layer.name!r}"):
            layers.check_layer(layer)


def trace_model(model: Layer) -> Trace:
    """Build the graph of a model whose weights have been assigned. It is float64 if any layer computes in float64."""
    dtypes = {leaf.dtype for leaf in model.iterate_leaves() if not layers.is_layout(leaf)}
    dtype = "float64" if "float64" in dtypes else "float32"
    specs, is_keyed = _find_input_specs(model, dtype)
    for spec in specs:
        check_size("an input", spec.shape, MAX_WIDTH)
    column_count = sum(math.prod(spec.shape) for spec in specs)
    table = FeatureTable(column_count, dtype)
    # Finalizing the table rebuilds every node and hashes its weights again, which only encodings make necessary.
    has_encodings = any(map(layers.is_categorical, model.iterate_leaves()))
    source = table.select_columns(0, column_count) if has_encodings else Input(column_count, dtype)
    outputs = _Tracer(table).run_model(model, _split_inputs(source, specs))
    tensors = flatten_structure(outputs)
    node = build.concat([tensor.node for tensor in tensors])
    node, encodings = table.finalize_graph(node) if has_encodings else (node, None)
    column_names = derive_column_names([spec.name or "" for spec in specs], column_count)
    schema = InputSchema(column_count, column_names, encodings, tuple(specs), is_keyed)
    if isinstance(outputs, dict) and len(outputs) == len(tensors):
        return Trace(node, schema, list(zip(sorted(outputs), tensors, strict=True)), True)
    references = flatten_structure(_get_endpoints(model, "output_layers") or [])
    names = [reference.layer_name for reference in references] or [model.children[-1].name] * len(tensors)
    return Trace(node, schema, list(zip(names, tensors, strict=True)), False)


def _split_inputs(source: Node, specs: list[TensorSpec]) -> list[Tensor | DiscreteTensor]:
    inputs: list[Tensor | DiscreteTensor] = []
    for node, spec in zip(build.split(source, [math.prod(spec.shape) for spec in specs]), specs, strict=True):
        tensor, is_float = Tensor(node, spec.shape), spec.dtype is None or "float" in spec.dtype
        inputs.append(tensor if is_float else DiscreteTensor(tensor, spec.dtype == "string"))
    return inputs


def _get_endpoints(model: Layer, key: str) -> Any:
    return parse_references(model.options.get(key))


def _find_input_specs(model: Layer, network_dtype: str) -> tuple[list[TensorSpec], bool]:
    """Return the inputs in Keras' order, and whether they are a dict."""
    if model.kind == "Sequential":
        first = model.children[0]
        if first.is_model and not isinstance(model.batch_shape, list):
            return _find_input_specs(first, network_dtype)
        shape = _get_row_shape(first.batch_shape or model.batch_shape, model)
        if first.kind != "InputLayer":
            return [TensorSpec(None, shape)], False
        return [TensorSpec(first.name, shape, _get_input_dtype(first, network_dtype))], False
    endpoints, by_name = _get_endpoints(model, "input_layers"), {layer.name: layer for layer in model.children}
    input_layers = [by_name[reference.layer_name] for reference in flatten_structure(endpoints)]
    is_keyed = isinstance(endpoints, dict) and len(endpoints) == len(input_layers)
    names = sorted(endpoints) if is_keyed else [layer.name for layer in input_layers]
    sole_consumer = model if len(input_layers) == 1 else None
    return [
        TensorSpec(name, _get_row_shape(layer.batch_shape, sole_consumer), _get_input_dtype(layer, network_dtype))
        for name, layer in zip(names, input_layers, strict=True)
    ], is_keyed


def _get_input_dtype(layer: Layer, network_dtype: str) -> str | None:
    return None if layer.dtype in (network_dtype, "float16", "bfloat16") else layer.dtype


def _get_row_shape(batch_shape: Any, model: Layer | None) -> Shape:
    """Return a declared shape without its batch axis. The first weight of `model` determines an undeclared width."""
    if model and (batch_shape or [None, None])[1:] == [None]:
        leaves = (leaf for leaf in model.iterate_leaves() if not layers.is_categorical(leaf))
        weight = next((weight for leaf in leaves for weight in leaf.weights.values() if weight.ndim), None)
        batch_shape = batch_shape if weight is None else [None, len(weight)]
    if not batch_shape or not all(isinstance(size, int) for size in batch_shape[1:]):
        raise FormatError(f"its input has no fixed size: {batch_shape}")
    return tuple(batch_shape[1:])


def _index_calls(model: Layer) -> tuple[dict[_CallKey, tuple[Layer, Call]], Any]:
    """Return each call of a Functional model under the key by which calls refer to it, and the outputs likewise.

    Keras can count the construction of a nested model as its call 0, which the file omits. Keras 3 does so only in
    `output_layers`, for a Functional. Earlier versions do so everywhere, under conditions that the file does not
    record; but every stored call is referenced, so the lowest referenced index is that of the first call.
    """
    by_name = {layer.name: layer for layer in model.children}
    if len(by_name) < len(model.children):
        raise FormatError("two layers have the same name")
    outputs = _get_endpoints(model, "output_layers")
    if model.keras_major >= 3:
        functionals = {layer.name for layer in model.children if layer.is_model and layer.kind != "Sequential"}
        outputs = map_structure(
            lambda output: output._replace(call_index=output.call_index - (output.layer_name in functionals)), outputs
        )
    referenced = defaultdict(list)
    for reference in _list_references([outputs, *(list(call) for layer in model.children for call in layer.calls)]):
        referenced[reference.layer_name].append(reference.call_index)
    calls: dict[_CallKey, tuple[Layer, Call]] = {}
    for layer in model.children:
        first_index = int(layer.is_model and model.keras_major < 3 and 0 not in referenced[layer.name])
        calls |= {(layer.name, index): (layer, call) for index, call in enumerate(layer.calls, first_index)}
    return calls, outputs


def _list_references(structure: Any) -> list[Reference]:
    return [value for value in flatten_structure(structure) if isinstance(value, Reference)]


def _bind_inputs(model: Layer, argument: Any) -> list[tuple[str, Any]]:
    """Pair the name of each input layer with its value. A dict is matched by key, or else by the layers' names."""
    endpoints = _get_endpoints(model, "input_layers")
    names = [reference.layer_name for reference in flatten_structure(endpoints)]
    keys = sorted(endpoints) if isinstance(endpoints, dict) else names
    if isinstance(argument, dict) and argument.keys() >= set(keys):
        argument = [argument[key] for key in keys]
    values = flatten_structure(argument)
    if len(values) != len(names):
        raise FormatError(f"model {model.name!r} takes {format_list(names)}, but is called with {len(values)} tensors")
    return list(zip(names, values, strict=True))


def _unwrap_discrete(value: Any) -> Any:
    return value.tensor if isinstance(value, DiscreteTensor) else value


def _convert_to_float(value: Any) -> Any:
    if isinstance(value, DiscreteTensor) and value.is_string:
        raise FormatError("it takes a string input that no StringLookup has encoded")
    return _unwrap_discrete(value)


def _name_output(tensor: Tensor, name: str) -> Tensor:
    """Name a layer's output node. A Dense with a built-in activation is two nodes, of which both get the name."""
    node = tensor.node
    if isinstance(node, Activate) and isinstance(node.source, Dense) and node.source.name is None:
        node = node.with_sources([node.source.with_name(name)])
    return Tensor(node.with_name(name), tensor.shape)


class _Tracer:
    """Runs layers on symbolic tensors, within the limits on a model's total size."""

    def __init__(self, table: FeatureTable) -> None:
        self._table = table
        self._unit_count = self._parameter_count = 0

    def run_model(self, model: Layer, inputs: list[Tensor | DiscreteTensor]) -> Any:
        with np.errstate(all="ignore"):  # the nodes' constructors refuse non-finite results
            outputs = self._call_layer(model, Call([inputs], {}))
        return map_structure(_convert_to_float, outputs)

    def _call_layer(self, layer: Layer, call: Call) -> Any:
        if call.keywords.get("training"):
            raise FormatError(f"layer {layer.name!r} is called with training=True, which changes what it computes")
        # Keras 3 records a structure of nulls for an absent mask.
        keywords = {
            key: value
            for key, value in call.keywords.items()
            if key != "training" and any(leaf is not None for leaf in flatten_structure(value))
        }
        if not call.arguments and "inputs" in keywords:
            call = Call([keywords.pop("inputs")], {})
        if not layer.is_operation and (keywords or len(call.arguments) != 1):
            raise FormatError(f"layer {layer.name!r} is called with unsupported arguments {format_list([*keywords])}")
        if layer.kind == "Sequential":
            (value,) = call.arguments
            for child in layer.children:
                value = self._call_layer(child, Call([value], {}))
            return value
        if layer.is_model:
            return self._call_functional(layer, *call.arguments)
        with prefix_errors(f"layer {layer.name!r}"):
            outputs = self._call_leaf(layer, [call.arguments, keywords])
        self._count_size(layer, outputs)
        return outputs

    def _call_functional(self, model: Layer, argument: Any) -> Any:
        calls, outputs = _index_calls(model)
        by_name = {layer.name: layer for layer in model.children}
        values = {
            (name, 0): [self._call_layer(by_name[name], Call([value], {}))]
            for name, value in _bind_inputs(model, argument)
        }

        def list_dependencies(key: _CallKey) -> list[_CallKey]:
            if key not in values and key not in calls:
                raise FormatError(f"a layer reads from {key[0]!r} (call {key[1]}), which the model does not have")
            return [] if key in values else [reference[:2] for reference in _list_references(list(calls[key][1]))]

        def resolve_reference(value: Any) -> Any:
            return values[value[:2]][value.tensor_index] if isinstance(value, Reference) else value

        for key in traverse_post_order([output[:2] for output in _list_references(outputs)], list_dependencies):
            if key not in values:
                layer, call = calls[key]
                resolved = Call(*map_structure(resolve_reference, list(call)))
                values[key] = flatten_structure(self._call_layer(layer, resolved))
        return map_structure(resolve_reference, outputs)

    def _call_leaf(self, layer: Layer, arguments: list[Any]) -> Any:
        """Apply a layer that is not a model to [positional arguments, keywords]."""
        values = [value for value in flatten_structure(arguments) if isinstance(value, Tensor | DiscreteTensor)]
        discrete_values = [value for value in values if isinstance(value, DiscreteTensor)]
        if layers.is_categorical(layer):
            outputs = layers.apply_layer(layer, [*map(_unwrap_discrete, values), self._table])
        elif layer.kind == "InputLayer" and "float" not in layer.dtype and not discrete_values:
            raise FormatError(f"it casts floating-point values to {layer.dtype}, which is not supported")
        elif layers.is_layout(layer) and discrete_values == values:
            is_string = any(value.is_string for value in discrete_values)
            outputs = _apply_leaf(layer, map_structure(_unwrap_discrete, arguments))
            return map_structure(lambda tensor: DiscreteTensor(tensor, is_string), outputs)
        elif discrete_values and not layers.is_layout(layer) and not layers.casts_to_float(layer):
            raise FormatError("integer arithmetic is not supported. Cast the input to float32 first.")
        else:
            outputs = _apply_leaf(layer, map_structure(_convert_to_float, arguments))
        is_new = isinstance(outputs, Tensor) and outputs.node.sources and outputs.node.name is None
        return _name_output(outputs, layer.name) if is_new else outputs

    def _count_size(self, layer: Layer, outputs: Any) -> None:
        self._unit_count += sum(_unwrap_discrete(output).node.width for output in flatten_structure(outputs))
        self._parameter_count += sum(array.size for array in layer.weights.values())
        check_model_size(self._unit_count, self._parameter_count)


def _apply_leaf(layer: Layer, arguments: list[Any]) -> Any:
    positional, keywords = arguments
    if layer.is_operation:
        return operations.apply_operation(layer, positional, keywords)
    return layers.apply_layer(layer, flatten_structure(positional))
