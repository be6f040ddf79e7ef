"""Functions of tensors: Keras 3 operations, the TensorFlow functions in Keras 2's TFOpLambda, and activations.

Axes here count the batch axis, as in Keras. A function name in a file is only ever a key of the tables below.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats import tensors
from mlpalg.formats.keras.config import Layer
from mlpalg.formats.reading import MAX_WIDTH, check_size
from mlpalg.formats.tensors import Tensor
from mlpalg.graph.activations import get_activation
from mlpalg.graph.nodes import Activate, L2Normalize

KERAS_EPSILON = 1e-7


def resolve_axes(axes: int | list[int] | None, rank: int) -> list[int]:
    """Convert Keras axes to sorted axes of a row that has `rank` dimensions."""
    resolved = sorted(axis - 1 if axis >= 0 else axis + rank for axis in np.ravel(0 if axes is None else axes).tolist())
    if not all(0 <= axis < rank for axis in resolved):
        raise FormatError(f"axis={axes} includes the batch axis, or does not exist in a tensor of rank {rank + 1}")
    return resolved


def apply_activation(name: str, x: Tensor, parameter: float | None = None) -> Tensor:
    return x.apply_activation(get_activation(name, parameter))


def apply_relu(x: Tensor, alpha: float = 0, max_value: float | None = None, threshold: float = 0) -> Tensor:
    if threshold:
        raise FormatError(f"threshold={threshold} is not supported")
    if max_value is None:
        return apply_activation("leaky_relu", x, alpha) if alpha else apply_activation("relu", x)
    capped = apply_activation("capped_relu", x, max_value)
    return add_operands(capped, apply_activation("relu", x.scale(-1)).scale(-alpha)) if alpha else capped


def apply_softmax(x: Tensor, axis: int | list[int] = -1, name: str = "softmax") -> Tensor:
    return x.apply_along_axes(resolve_axes(axis, len(x.shape)), partial(Activate, activation=get_activation(name)))


def normalize_l2(x: Tensor, axis: int | list[int] | None, min_norm: float) -> Tensor:
    return x.apply_along_axes(resolve_axes(axis, len(x.shape)), partial(L2Normalize, epsilon=min_norm))


def add_operands(x: Any, y: Any) -> Tensor:
    x, y = (x, y) if isinstance(x, Tensor) else (y, x)
    return tensors.reduce_tensors([x, y], "sum") if isinstance(y, Tensor) else Tensor.scale(x, shift=y)


def subtract_operands(x: Any, y: Any) -> Tensor:
    return add_operands(x, y.scale(-1) if isinstance(y, Tensor) else np.negative(y))


def multiply_operands(x: Any, y: Any) -> Tensor:
    x, y = (x, y) if isinstance(x, Tensor) else (y, x)
    return tensors.multiply_tensors([x, y]) if isinstance(y, Tensor) else Tensor.scale(x, y)


def divide_operands(x: Any, y: Any) -> Tensor:
    if not isinstance(y, Tensor):
        return Tensor.scale(x, np.divide(1.0, y))
    return tensors.divide_tensors([x if isinstance(x, Tensor) else y.scale(0, x), y])


def reduce_axes(operation: str, x: Tensor, axis: int | list[int] | None = None, keepdims: bool = False) -> Tensor:
    """Take the sum, mean, max or min along `axis`."""
    axes = resolve_axes(axis, len(x.shape))
    result = x.reduce_axes(axes, operation)
    return result if keepdims else result.reshape([size for index, size in enumerate(x.shape) if index not in axes])


def concatenate_operands(x: list[Tensor], axis: int = 0) -> Tensor:
    return tensors.concatenate_tensors(x, *resolve_axes(axis, len(x[0].shape)))


def _take_extremum(operation: Literal["max", "min"], x: Any, y: Any) -> Tensor:
    x, y = (x, y) if isinstance(x, Tensor) else (y, x)
    if not isinstance(y, Tensor) and operation == "max" and np.ndim(y) == 0 and y == 0:
        return apply_activation("relu", x)
    return tensors.reduce_tensors([x, y if isinstance(y, Tensor) else x.scale(0, y)], operation)


def _apply_clip(x: Tensor, x_min: Any, x_max: Any) -> Tensor:
    return _take_extremum("min", _take_extremum("max", x, x_min), x_max)


def _raise_to_power(x: Any, y: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise FormatError("only a constant exponent is supported")
    return x.raise_to_power(y if isinstance(y, int | float) else None)


def _multiply_matrix(x: Any, y: Any) -> Tensor:
    if not isinstance(x, Tensor) or isinstance(y, Tensor) or not x.shape:
        raise FormatError("only the product of a tensor and a constant matrix is supported")
    return x.apply_dense(y)


def _slice_tensor(x: Tensor, key: Any) -> Tensor:
    index = tuple(key) if isinstance(key, list) else (key,)
    indices = x.get_column_indices()[None]
    is_basic = all(isinstance(part, int | slice | None | type(...)) for part in index)
    spans_batch = index[0] is ... and sum(isinstance(part, int | slice) for part in index) < indices.ndim
    if not is_basic or not (index[0] == slice(None) or spans_batch):
        raise FormatError("only constant indices and slices that keep the whole batch axis are supported")
    return x.select_columns(indices[index][0])


def _apply_gather(x: Tensor, indices: Any, axis: int | None = None) -> Tensor:
    if isinstance(indices, Tensor):
        raise FormatError("only constant indices are supported")
    (row_axis,) = resolve_axes(axis, len(x.shape))
    check_size("its result", (*x.shape[:row_axis], np.size(indices), *x.shape[row_axis + 1 :]), MAX_WIDTH)
    return x.select_columns(x.get_column_indices().take(indices, row_axis))


def _apply_reshape(x: Tensor, shape: list[int]) -> Tensor:
    if shape[0] != -1:
        raise FormatError(f"shape={shape} must start with -1, for the batch axis")
    return x.reshape(shape[1:])


def _expand_dims(x: Tensor, axis: int) -> Tensor:
    return x.select_columns(np.expand_dims(x.get_column_indices(), resolve_axes(axis, len(x.shape) + np.size(axis))))


def _apply_squeeze(x: Tensor, axis: int | list[int] | None = None) -> Tensor:
    return x.select_columns(
        np.squeeze(x.get_column_indices(), None if axis is None else tuple(resolve_axes(axis, len(x.shape))))
    )


def _apply_split(
    x: Tensor, indices_or_sections: Any = None, num_or_size_splits: Any = None, axis: int = 0
) -> list[Tensor]:
    if isinstance(num_or_size_splits, list) and -1 in num_or_size_splits[:-1]:
        raise FormatError(f"num_or_size_splits={num_or_size_splits} is supported only with -1 as its last size")
    boundaries = np.cumsum(num_or_size_splits[:-1]) if isinstance(num_or_size_splits, list) else num_or_size_splits
    sections = indices_or_sections if boundaries is None else boundaries
    return [
        x.select_columns(part) for part in np.split(x.get_column_indices(), sections, *resolve_axes(axis, len(x.shape)))
    ]


def _apply_cast(x: Tensor, dtype: str) -> Tensor:
    if dtype not in ("float32", "float64"):
        raise FormatError(f"a cast to {dtype} is not supported")
    return x


def _apply_normalize(x: Tensor, axis: int = -1, order: int = 2, epsilon: float = KERAS_EPSILON) -> Tensor:
    if order != 2:
        raise FormatError(f"order={order} is not supported")
    return normalize_l2(x, axis, epsilon)


def _apply_glu(x: Tensor, axis: int = -1) -> Tensor:
    value, gate = _apply_split(x, 2, axis=axis)
    return multiply_operands(value, apply_activation("sigmoid", gate))


def _define_unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: apply_activation(name, x)


# Names are in lower case without underscores, which unifies the class `LeakyRelu` and the function `leaky_relu`.
_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    **{name: _define_unary(name) for name in ("linear", "sigmoid", "tanh", "softplus", "softsign", "exponential")},
    **{name: _define_unary(name) for name in ("relu6", "selu", "silu", "swish", "mish")},
    **dict.fromkeys(("hardsilu", "hardswish"), _define_unary("hard_swish")),
    "relu": apply_relu,
    "leakyrelu": lambda x, alpha=0.2: apply_activation("leaky_relu", x, alpha),
    "elu": lambda x, alpha=1: apply_activation("elu", x, alpha),
    "celu": lambda x, alpha=1: apply_activation("elu", x.scale(1 / alpha)).scale(alpha),
    "gelu": lambda x, approximate=False: apply_activation("gelu_tanh" if approximate else "gelu", x),
    "glu": _apply_glu,
    "hardsigmoid": _define_unary("hard_sigmoid"),
    "hardtanh": lambda x: _apply_clip(x, -1, 1),
    "logsigmoid": lambda x: apply_activation("softplus", x.scale(-1)).scale(-1),
    "softmax": apply_softmax,
    "logsoftmax": partial(apply_softmax, name="log_softmax"),
}
_LAYOUT_OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("identity", "stopgradient"), lambda x: x),
    **dict.fromkeys(("concat", "concatenate"), concatenate_operands),
    **dict.fromkeys(("gather", "take"), _apply_gather),
    "getitem": _slice_tensor,
    "reshape": _apply_reshape,
    "expanddims": _expand_dims,
    "squeeze": _apply_squeeze,
    "split": _apply_split,
    "stack": lambda x, axis=0: concatenate_operands([_expand_dims(part, axis) for part in x], axis),
}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **_ACTIVATIONS,
    **_LAYOUT_OPERATIONS,
    **{name: _define_unary(name) for name in ("abs", "log", "sqrt", "square", "round")},
    **{
        prefix + name: partial(reduce_axes, name) for name in ("sum", "mean", "max", "min") for prefix in ("", "reduce")
    },
    **dict.fromkeys(("divide", "truediv", "truedivide"), divide_operands),
    **dict.fromkeys(("clip", "clipbyvalue"), _apply_clip),
    **dict.fromkeys(("pow", "power"), _raise_to_power),
    "add": add_operands,
    "subtract": subtract_operands,
    "multiply": multiply_operands,
    "matmul": _multiply_matrix,
    "maximum": partial(_take_extremum, "max"),
    "minimum": partial(_take_extremum, "min"),
    "negative": lambda x: x.scale(-1),
    "absolute": _define_unary("abs"),
    "exp": _define_unary("exponential"),
    "log1p": lambda x: apply_activation("log", x.scale(shift=1)),
    "cast": _apply_cast,
    "normalize": _apply_normalize,
    "l2normalize": lambda x, axis=None, epsilon=1e-12: normalize_l2(x, axis, math.sqrt(epsilon)),
}
_PARAMETER_ALIASES = {
    "x1": "x",
    "x2": "y",
    "b": "y",
    "negative_slope": "alpha",
    "newshape": "shape",
    "slice_spec": "key",
    "clip_value_min": "x_min",
    "clip_value_max": "x_max",
}
_ZERO_BY_DEFAULT = ("decimals", "batch_dims", "transpose_a", "transpose_b")


def get_operation_name(layer: Layer) -> str:
    """Return the normalized name of the function that an operation layer applies."""
    name = str(layer.options["function"]).rpartition(".")[2] if layer.keras_major < 3 else layer.kind
    if _normalize_name(name) not in _OPERATIONS:
        raise FormatError(f"the operation {name} is not supported")
    return _normalize_name(name)


def is_layout_operation(name: str) -> bool:
    """Return whether the operation only rearranges values, and so preserves any dtype."""
    return name in _LAYOUT_OPERATIONS


def apply_operation(layer: Layer, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Return the output tensor, or list of tensors, of an operation layer."""
    name = get_operation_name(layer)
    options = layer.options if layer.keras_major >= 3 else {}
    keywords = {
        _PARAMETER_ALIASES.get(key, key): value
        for key, value in (options | keywords).items()
        if value is not None and key != "name" and (key != "dtype" or name == "cast")
        if key not in _ZERO_BY_DEFAULT or value
    }
    try:
        inspect.signature(_OPERATIONS[name]).bind(*arguments, **keywords)
    except TypeError as error:
        raise FormatError(f"the arguments of the operation {name} are not supported: {error}") from error
    return _OPERATIONS[name](*arguments, **keywords)


def apply_named_activation(name: str, x: Tensor, keras_major: int, module: str | None = None) -> Tensor:
    """Apply the function `name` of the framework's `module`, or without a module, of `keras.activations`."""
    if name == "hard_sigmoid" and keras_major < 3:
        return apply_activation(name, x, 0.2)
    if name == "LeakyReLU":  # the layer's class name, and so the layer's default slope
        return apply_activation("leaky_relu", x, 0.3)
    if name == "gelu" and str(module).startswith("keras.ops"):  # its default differs from keras.activations.gelu's
        return apply_activation("gelu_tanh", x)
    function = (_OPERATIONS if module else _ACTIVATIONS).get(_normalize_name(name.removesuffix("_v2")))
    if function is None:
        raise FormatError(f"unknown activation {name!r}")
    result: Tensor = function(x)
    return result


def _normalize_name(name: str) -> str:
    return name.lower().replace("_", "")
