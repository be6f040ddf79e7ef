"""What each Keras layer computes at inference time, and which of its options are supported."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats import tensors
from mlpalg.formats.keras import lookups, operations
from mlpalg.formats.keras.config import Layer, is_builtin, parse_layer
from mlpalg.formats.keras.operations import KERAS_EPSILON, apply_activation, resolve_axes
from mlpalg.formats.tensors import Tensor
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import LayerNorm, Operation, Scale


def list_variables(layer: Layer) -> dict[str, bool]:
    """Map the names of a leaf layer's variables, in creation order, to whether gradients update them."""
    options = layer.options
    affine = {name: True for name, option in (("gamma", "scale"), ("beta", "center")) if options.get(option, True)}
    match layer.kind:
        case "Dense":
            return {"kernel": True} | ({"bias": True} if options.get("use_bias", options.get("bias", True)) else {})
        case "BatchNormalization":
            renorm = ("moving_stddev", "renorm_mean", "renorm_stddev") if options.get("renorm") else ()
            return affine | dict.fromkeys(("moving_mean", "moving_variance", *renorm), False)
        case "LayerNormalization":
            return affine
        case "Normalization" if options.get("mean") is None:
            return dict.fromkeys(("mean", "variance", "count"), False)
    name = {"PReLU": "alpha", "RMSNormalization": "scale", "Embedding": "embeddings"}.get(layer.kind)
    return {name: True} if name else {}


def _align_to_axes(values: Any, axes: Sequence[int], x: Tensor) -> Floats:
    """Reshape `values`, which are stored along `axes`, so that they broadcast against x."""
    values = np.broadcast_to(np.asarray(values, np.float64), [x.shape[axis] for axis in axes])
    reshaped: Floats = values.reshape([size if axis in axes else 1 for axis, size in enumerate(x.shape)])
    return reshaped


def _get_axes(layer: Layer, x: Tensor) -> list[int]:
    axes = layer.options.get("axis", -1)
    return [] if axes is None else resolve_axes(axes, len(x.shape))


def _get_aligned_weight(layer: Layer, name: str, x: Tensor, default: float = 0.0) -> Floats:
    axes = _get_axes(layer, x)
    weight = layer.weights.get(name)
    return _align_to_axes(default if weight is None else weight.reshape([x.shape[axis] for axis in axes]), axes, x)


def _apply_activation_option(layer: Layer, x: Tensor) -> Tensor:
    function = layer.options.get("activation") or "linear"
    if isinstance(function, str):
        return operations.apply_named_activation(function, x, layer.keras_major)
    if function["class_name"] != "function":
        activated: Tensor = apply_layer(parse_layer(function, layer.keras_major), [x])
        return activated
    if layer.keras_major < 3:  # every function has the module `builtins`
        return operations.apply_named_activation(function["config"], x, layer.keras_major)
    if not is_builtin(function):
        raise FormatError(f"its activation {function['config']!r} is a custom function")
    return operations.apply_named_activation(function["config"], x, layer.keras_major, function.get("module"))


def _apply_dense(layer: Layer, x: Tensor) -> Tensor:
    weights, units = layer.weights, layer.options.get("units", layer.options.get("output_dim"))
    kernel = weights["kernel"]
    if kernel.shape[1:] != (units,):
        raise FormatError(f"it has {units} units, but a kernel of shape {kernel.shape}")
    if "lora_kernel_a" in weights:
        rank = layer.options["lora_rank"]
        update = weights["lora_kernel_a"] @ weights["lora_kernel_b"]
        kernel = kernel + (layer.options.get("lora_alpha") or rank) / rank * update
    return _apply_activation_option(layer, x.apply_dense(kernel, weights.get("bias", 0.0)))


def _apply_relu(layer: Layer, x: Tensor) -> Tensor:
    slope, cap, threshold = map(layer.options.get, ("negative_slope", "max_value", "threshold"))
    node = x.node
    # Version 1 files hold a hard sigmoid as Rescaling followed by ReLU(max_value=1).
    is_centered = isinstance(node, Scale) and (node.shift == 0.5).all() and node.factor.min() == node.factor.max() > 0
    if is_centered and cap == 1 and not slope and not threshold:
        return apply_activation("hard_sigmoid", Tensor(node.source, x.shape), float(node.weights[0][0]))
    return operations.apply_relu(x, slope or 0, cap, threshold or 0)


def _apply_leaky_relu(layer: Layer, x: Tensor) -> Tensor:
    return apply_activation("leaky_relu", x, layer.options.get("negative_slope", layer.options.get("alpha", 0.3)))


def _apply_batch_normalization(layer: Layer, x: Tensor) -> Tensor:
    get_weight = partial(_get_aligned_weight, layer, x=x)
    deviation = np.sqrt(get_weight("moving_variance") + layer.options.get("epsilon", 1e-3))
    factor = get_weight("gamma", default=1) / deviation
    return x.scale(factor, get_weight("beta") - get_weight("moving_mean") * factor)


def _apply_layer_normalization(layer: Layer, x: Tensor) -> Tensor:
    normalized = x.apply_along_axes(_get_axes(layer, x), partial(LayerNorm, epsilon=layer.options.get("epsilon", 1e-3)))
    return normalized.scale(_get_aligned_weight(layer, "gamma", x, 1), _get_aligned_weight(layer, "beta", x))


def _apply_rms_normalization(layer: Layer, x: Tensor) -> Tensor:
    mean_square = operations.reduce_axes("mean", apply_activation("square", x), layer.options["axis"], keepdims=True)
    root = apply_activation("sqrt", mean_square.scale(shift=layer.options["epsilon"]))
    return operations.divide_operands(x, root).scale(layer.weights["scale"])


def _apply_unit_normalization(layer: Layer, x: Tensor) -> Tensor:
    return operations.normalize_l2(x, layer.options.get("axis", -1), 1e-12 if layer.keras_major >= 3 else 1e-6)


def _apply_normalization(layer: Layer, x: Tensor) -> Tensor:
    statistics = layer.weights or layer.options
    mean, variance = (_align_to_axes(statistics[name], _get_axes(layer, x), x) for name in ("mean", "variance"))
    deviation = np.maximum(np.sqrt(variance), KERAS_EPSILON)
    return x.scale(deviation, mean) if layer.options.get("invert") else x.scale(shift=-mean).scale(1 / deviation)


def _apply_flatten(layer: Layer, x: Tensor) -> Tensor:
    if layer.options.get("data_format") == "channels_first" and len(x.shape) > 1:
        x = x.select_columns(np.moveaxis(x.get_column_indices(), 0, -1))
    return x.reshape([-1])


def _apply_permute(layer: Layer, x: Tensor) -> Tensor:
    return x.transpose([axis - 1 for axis in layer.options["dims"]])


def _apply_cropping(layer: Layer, x: Tensor) -> Tensor:
    before, after = np.broadcast_to(layer.options["cropping"], 2)
    return x.select_columns(x.get_column_indices()[before : x.shape[0] - after])


def _apply_concatenate(layer: Layer, *inputs: Tensor) -> Tensor:
    return operations.concatenate_operands(
        list(inputs), layer.options.get("axis", layer.options.get("concat_axis", -1))
    )


def _apply_average(layer: Layer, *inputs: Tensor) -> Tensor:
    return tensors.reduce_tensors([x.scale(1 / len(inputs)) for x in inputs], "sum")


def _define_reduction(operation: Operation) -> Callable[..., Tensor]:
    return lambda layer, *inputs: tensors.reduce_tensors(inputs, operation)


def _apply_merge(layer: Layer, *inputs: Tensor) -> Tensor:
    """Apply Keras 1's Merge, whose `mode` selects what later became separate layers."""
    kinds = {"concat": "Concatenate", "ave": "Average", "sum": "Add", "max": "Maximum", "mul": "Multiply"}
    if (mode := str(layer.options["mode"])) not in kinds:
        raise FormatError(f"mode={mode[:20]!r} is not supported; known: {', '.join(kinds)}")
    result: Tensor = _DEFINITIONS[kinds[mode]].apply(layer, *inputs)
    return result


class _Definition(NamedTuple):
    apply: Callable[..., Any]
    options: str = ""  # those that `apply` reads, or that affect only training
    disabled_options: str = ""  # those that are supported only when false, zero or null


_IDENTITY_OPTIONS = {
    "InputLayer": "sparse ragged optional",
    "Identity": "",
    "ActivityRegularization": "l1 l2",
    "GaussianNoise": "stddev sigma seed",
    **dict.fromkeys(("Dropout", "AlphaDropout", "GaussianDropout", "SpatialDropout1D"), "rate p noise_shape seed"),
}
_LAYOUT_DEFINITIONS = {
    **{kind: _Definition(lambda layer, x: x, options) for kind, options in _IDENTITY_OPTIONS.items()},
    "Flatten": _Definition(_apply_flatten, "data_format"),
    "Reshape": _Definition(lambda layer, x: x.reshape(layer.options["target_shape"]), "target_shape"),
    "Permute": _Definition(_apply_permute, "dims"),
    "Cropping1D": _Definition(_apply_cropping, "cropping"),
    "Concatenate": _Definition(_apply_concatenate, "axis"),
}
_LOOKUP = _Definition(
    lookups.apply_lookup,
    "vocabulary vocabulary_size vocabulary_dtype max_tokens pad_to_max_tokens num_oov_indices oov_token oov_method "
    "salt mask_token output_mode sparse encoding has_input_vocabulary",
    "invert idf_weights",
)
_CATEGORICAL_DEFINITIONS = {
    "StringLookup": _LOOKUP,
    "IntegerLookup": _LOOKUP,
    "CategoryEncoding": _Definition(lookups.apply_category_encoding, "num_tokens output_mode sparse"),
    "Embedding": _Definition(lookups.apply_embedding, "output_dim input_length", "mask_zero lora_rank lora_alpha"),
}
_DEFINITIONS = {
    **_LAYOUT_DEFINITIONS,
    **_CATEGORICAL_DEFINITIONS,
    "Dense": _Definition(_apply_dense, "units output_dim activation use_bias bias init lora_rank lora_alpha"),
    "Activation": _Definition(_apply_activation_option, "activation"),
    "ReLU": _Definition(_apply_relu, "max_value negative_slope threshold"),
    "LeakyReLU": _Definition(_apply_leaky_relu, "alpha negative_slope"),
    "PReLU": _Definition(lambda layer, x: x.apply_prelu(layer.weights["alpha"]), "shared_axes init"),
    "ELU": _Definition(lambda layer, x: apply_activation("elu", x, layer.options.get("alpha", 1)), "alpha"),
    "Softmax": _Definition(lambda layer, x: operations.apply_softmax(x, layer.options.get("axis", -1)), "axis"),
    "BatchNormalization": _Definition(
        _apply_batch_normalization,
        "axis epsilon center scale momentum synchronized fused renorm renorm_clipping renorm_momentum",
        "mode virtual_batch_size",
    ),
    "LayerNormalization": _Definition(_apply_layer_normalization, "axis epsilon center scale", "rms_scaling"),
    "RMSNormalization": _Definition(_apply_rms_normalization, "axis epsilon"),
    "UnitNormalization": _Definition(_apply_unit_normalization, "axis"),
    "Normalization": _Definition(_apply_normalization, "axis mean variance invert"),
    "Rescaling": _Definition(
        lambda layer, x: x.scale(layer.options["scale"], layer.options.get("offset", 0)), "scale offset"
    ),
    "Add": _Definition(_define_reduction("sum")),
    "Subtract": _Definition(lambda layer, x, y: operations.subtract_operands(x, y)),
    "Multiply": _Definition(lambda layer, *inputs: tensors.multiply_tensors(inputs)),
    "Average": _Definition(_apply_average),
    "Maximum": _Definition(_define_reduction("max")),
    "Minimum": _Definition(_define_reduction("min")),
    "Merge": _Definition(
        _apply_merge, "mode mode_type concat_axis dot_axes output_shape_type output_mask_type", "arguments"
    ),
}
_COMMON_OPTION = re.compile(
    r"name|trainable|autocast|(input_)?dtype|input_dim|(batch_)?input_shape|batch_shape"
    r"|\w+_(init|initializer|regularizer|constraint)"
)
_FLOAT_POLICY = re.compile(r"(mixed_)?b?float(16|32|64)")
_DISCRETE_DTYPE = re.compile(r"u?int(8|16|32|64)|bool|string")
_CASTING = ("Dense", "Rescaling", "Normalization", "BatchNormalization", "cast", "divide", "truediv", "truedivide")


def is_layout(layer: Layer) -> bool:
    """Return whether the layer only rearranges values, and so preserves any dtype."""
    if layer.is_operation:
        return operations.is_layout_operation(operations.get_operation_name(layer))
    return layer.kind in _LAYOUT_DEFINITIONS


def is_categorical(layer: Layer) -> bool:
    """Return whether the layer takes categories or integer codes."""
    return layer.kind in _CATEGORICAL_DEFINITIONS


def casts_to_float(layer: Layer) -> bool:
    """Return whether the layer converts an integer input to floating point before it computes."""
    return (operations.get_operation_name(layer) if layer.is_operation else layer.kind) in _CASTING


def check_layer(layer: Layer) -> None:
    """Refuse a leaf layer, or an option of it, whose effect on the outputs is not implemented."""
    if layer.is_operation:
        operations.get_operation_name(layer)
        return
    if layer.kind not in _DEFINITIONS:
        raise FormatError(
            f"its type is {layer.kind}, and mlpalg reads dense networks of built-in layers only.\n"
            "Save the dense layers as a model of their own, and pass that file."
        )
    definition = _DEFINITIONS[layer.kind]
    for option, value in layer.options.items():
        is_supported = value is None or option in definition.options.split() or _COMMON_OPTION.fullmatch(option)
        if not is_supported and (option not in definition.disabled_options.split() or value):
            raise FormatError(f"the option {option}={str(value)[:40]} of {layer.kind} is not supported")
    may_be_discrete = layer.kind in ("InputLayer", "StringLookup", "IntegerLookup", "CategoryEncoding")
    if not _FLOAT_POLICY.fullmatch(layer.dtype) and not (may_be_discrete and _DISCRETE_DTYPE.fullmatch(layer.dtype)):
        raise FormatError(f"dtype={layer.dtype} is not supported")
    if isinstance(activation := layer.options.get("activation"), dict) and activation["class_name"] != "function":
        inner_layer = parse_layer(activation, layer.keras_major)
        check_layer(inner_layer)
        if list_variables(inner_layer):
            raise FormatError(f"a {inner_layer.kind} is not supported as an activation. Make it a layer of its own.")


def apply_layer(layer: Layer, inputs: Sequence[Any]) -> Any:
    """Return the output of a layer that `check_layer` has accepted."""
    if layer.kind != "Dense" and not all(np.isfinite(array).all() for array in layer.weights.values()):
        raise FormatError("its weights hold non-finite values (NaN or infinity)")
    return _DEFINITIONS[layer.kind].apply(layer, *inputs)
