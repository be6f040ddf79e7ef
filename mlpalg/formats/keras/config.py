"""The JSON configuration of a Keras 1, 2 or 3 model, parsed into a tree of layers."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mlpalg.errors import FormatError
from mlpalg.formats.reading import MAX_LAYERS, MAX_NESTING
from mlpalg.graph.arrays import Floats

MODEL_KINDS = ("Sequential", "Functional", "Model")


class Reference(NamedTuple):
    """One output tensor of one call of a layer."""

    layer_name: str
    call_index: int
    tensor_index: int


class Call(NamedTuple):
    """The arguments of one call of a layer. Each tensor in them is a Reference."""

    arguments: list[Any]
    keywords: dict[str, Any]


@dataclass(eq=False)
class Layer:
    """A layer, a tensor operation, or a model with its `children`."""

    kind: str
    name: str
    options: dict[str, Any]
    calls: list[Call]
    batch_shape: Any  # of the input, where the file declares it
    keras_major: int
    children: list[Layer] = field(default_factory=list)
    weights: dict[str, Floats] = field(default_factory=dict)  # by variable name
    vocabulary: list[str] | None = None  # of a lookup layer, if stored as an asset
    call_count: int = 1  # of leaf layers, in one call of this layer

    @property
    def is_model(self) -> bool:
        return self.kind in MODEL_KINDS

    @property
    def is_operation(self) -> bool:
        """Whether this is a function of tensors. In Keras 3 it may have a layer's class name, but no `trainable`."""
        if self.keras_major >= 3:
            return bool(self.calls) and "trainable" not in self.options and not self.is_model
        return self.kind in ("TFOpLambda", "SlicingOpLambda")

    @property
    def dtype(self) -> str:
        """The name of the dtype or dtype policy."""
        policy = self.options.get("dtype") or self.options.get("input_dtype") or "float32"
        return str(policy["config"].get("name", policy["class_name"]) if isinstance(policy, dict) else policy)

    def iterate_leaves(self) -> Iterator[Layer]:
        """Yield the layers that are not models, depth first."""
        if not self.is_model:
            yield self
        for child in self.children:
            yield from child.iterate_leaves()


def parse_layer(entry: dict[str, Any], keras_major: int, depth: int = 0) -> Layer:
    """Parse one serialized layer or model, with everything nested in it."""
    if depth > MAX_NESTING:
        raise FormatError(f"models are nested more than {MAX_NESTING} deep")
    kind, options = entry["class_name"], entry.get("config") or {}
    if isinstance(options, list):  # a Sequential before Keras 2.2.3
        options = {"layers": options}
    name = entry.get("name") or options.get("name") or kind
    if not is_builtin(entry):
        kind = f"{entry['module'] or '__main__'}.{kind}"
    entries = options["layers"] if kind in MODEL_KINDS else []
    options = {key: _decode_value(value) for key, value in options.items() if key != "layers"}
    shapes = (options.get(key) for key in ("batch_input_shape", "batch_shape", "build_input_shape"))
    batch_shape = next(filter(None, shapes), _decode_value((entry.get("build_config") or {}).get("input_shape")))
    calls = [_parse_call(call) for call in entry.get("inbound_nodes") or []]
    layer = Layer(kind, name, options, calls, batch_shape, keras_major)
    if layer.is_model:
        layer.children = [parse_layer(child, keras_major, depth + 1) for child in entries]
        layer.call_count = sum(child.call_count * max(1, len(child.calls)) for child in layer.children)
        if layer.call_count > MAX_LAYERS:
            raise FormatError(f"the model runs more than {MAX_LAYERS:,} layers, which is the limit")
    return layer


def is_builtin(entry: dict[str, Any]) -> bool:
    """Return whether a serialized class or function is the framework's. User code can reuse any built-in name.

    `module` is null for an object defined in `__main__`, and absent from legacy configurations.
    """
    return str(entry.get("module", "keras")).partition(".")[0] in ("keras", "tf_keras", "tensorflow")


def format_group_name(kind: str, index: int = 0) -> str:
    """Return the name under which a `.keras` archive stores layer number `index` of a class.

    >>> format_group_name("PReLU"), format_group_name("Cropping1D", 2), format_group_name("RMSNormalization")
    ('p_re_lu', 'cropping1d_2', 'rms_normalization')
    """
    words = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", "Functional" if kind == "Model" else kind)
    return re.sub("([a-z])([A-Z])", r"\1_\2", words).lower() + (f"_{index}" if index else "")


def parse_references(value: Any) -> Any:
    """Replace each [layer name, call index, tensor index] in a nested structure with a Reference."""
    match value:
        case [str(layer_name), int(call_index), int(tensor_index)]:
            return Reference(layer_name, call_index, tensor_index)
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return Reference(*_decode_value(history))
        case list():
            return [parse_references(item) for item in value]
        case dict():
            return {key: parse_references(item) for key, item in value.items()}
    return value


def flatten_structure(value: Any) -> list[Any]:
    """List the leaves of nested lists and dicts. Like Keras, visit a dict in the order of its sorted keys."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return [leaf for item in value for leaf in flatten_structure(item)] if isinstance(value, list) else [value]


def map_structure(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to each leaf of nested lists and dicts."""
    if isinstance(value, dict):
        return {key: map_structure(function, item) for key, item in value.items()}
    return [map_structure(function, item) for item in value] if isinstance(value, list) else function(value)


def _decode_value(value: Any) -> Any:
    """Remove the wrappers in which Keras serializes tuples, shapes, slices and arrays."""
    match value:
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return _decode_value(items)
        case {"class_name": "__tuple__" | "__numpy__" | "__tensor__", "config": {"value": items}}:
            return _decode_value(items)
        case {"class_name": "__slice__", "config": bounds} | ({"start": _, "stop": _, "step": _} as bounds):
            return slice(bounds["start"], bounds["stop"], bounds["step"])
        case {"class_name": "__ellipsis__"}:
            return ...
        case list():
            return [_decode_value(item) for item in value]
        case dict():
            return {key: _decode_value(item) for key, item in value.items()}
    return value


def _parse_call(serialized: Any) -> Call:
    """Parse one element of `inbound_nodes`."""
    call = _decode_value(serialized)
    if isinstance(call, dict) and call.keys() == {"args", "kwargs"} and isinstance(call["kwargs"], dict):  # Keras 3
        return Call(parse_references(call["args"]), parse_references(call["kwargs"]))
    keywords: dict[str, Any] = {}

    # Keras 1 and 2 store the first argument, and repeat the other arguments as keywords after each tensor in it.
    def parse_argument(value: Any) -> Any:
        match value:
            case [str(layer_name), int(call_index), content, *rest]:
                keywords.update(*rest)
                return content if layer_name == "_CONSTANT_VALUE" else Reference(layer_name, call_index, content)
            case dict():
                return {key: parse_argument(item) for key, item in value.items()}
            case list():
                return [parse_argument(item) for item in value]
        raise FormatError(f"inbound_nodes has an invalid entry: {str(value)[:40]}")

    return Call([parse_argument(call)], parse_references(keywords))
