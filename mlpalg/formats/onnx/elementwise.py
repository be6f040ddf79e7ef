"""Rules for the elementwise operators on floating-point tensors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.onnx.arithmetic import (
    activate,
    add,
    divide,
    find_scalar,
    multiply,
    reduce_operands,
    scale,
    shift,
    subtract,
)
from mlpalg.formats.onnx.tensor_loader import Array
from mlpalg.formats.onnx.values import (
    TRAINING_MODE_MESSAGE,
    BatchTensor,
    Operand,
    OperatorCall,
    Rule,
    align_to_axis,
    extract_row,
)
from mlpalg.graph import build
from mlpalg.graph.activations import LOG_SOFTMAX, SELU_ALPHA, SELU_SCALE, SOFTMAX
from mlpalg.graph.output_analysis import is_activation

# ONNX operator -> activation, for those without attributes.
ACTIVATIONS = {
    "Abs": "abs",
    "HardSwish": "hard_swish",
    "Mish": "mish",
    "Relu": "relu",
    "Round": "round",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Sqrt": "sqrt",
    "Tanh": "tanh",
}
_UNBOUNDED = 3e38  # exporters write an omitted Clip bound as the largest float32


def _get_operands(call: OperatorCall) -> tuple[Operand, Operand]:
    first, second = call.inputs
    if call.attributes.get("broadcast") and "axis" in call.attributes:  # up to opset 6
        second = align_to_axis(call.get_constant(1), first.ndim, call.get_axis(0))
    return first, second


def _apply_power(call: OperatorCall) -> Operand:
    base, exponents = call.inputs[0], call.get_constant(1)
    if not isinstance(base, BatchTensor):
        return np.asarray(np.power(base, exponents), base.dtype)
    return base.with_tensor(base.tensor.raise_to_power(find_scalar(exponents, base)))


def _apply_log(value: Operand) -> Operand:
    """Take the logarithm. That of a softmax is computed from its logits, where it cannot underflow."""
    if isinstance(value, BatchTensor) and is_activation(value.node, SOFTMAX):
        return value.with_node(build.activate(value.node.source, LOG_SOFTMAX))
    return activate(value, "log")


def _apply_exp(value: Operand) -> Operand:
    if isinstance(value, BatchTensor) and is_activation(value.node, LOG_SOFTMAX):
        return value.with_node(build.activate(value.node.source, SOFTMAX))
    return activate(value, "exponential")


def _apply_clip(call: OperatorCall) -> Operand:
    value: Operand = call.inputs[0]
    lower = np.asarray(call.get_argument(1, "min", -math.inf))
    upper = np.asarray(call.get_argument(2, "max", math.inf))
    if float(lower.item()) > -_UNBOUNDED:
        value = reduce_operands([value, lower], "max")
    if float(upper.item()) < _UNBOUNDED:
        value = reduce_operands([value, upper], "min")
    return value


def _apply_leaky_relu(value: Operand, slopes: Array) -> Operand:
    if not isinstance(value, BatchTensor):
        return np.where(value > 0, value, value * slopes)
    slope = find_scalar(slopes, value)
    if slope is not None and slope >= 0:
        return activate(value, "leaky_relu", slope)
    return value.with_tensor(value.tensor.apply_prelu(extract_row(slopes, value)))


def _apply_prelu(call: OperatorCall) -> Operand:
    value, slopes = call.inputs[0], call.get_constant(1)
    return _apply_leaky_relu(value, align_to_axis(slopes, value.ndim) if call.opset < 7 else slopes)


def _apply_selu(call: OperatorCall) -> Operand:
    alpha, gamma = call.attributes.get("alpha", SELU_ALPHA), call.attributes.get("gamma", SELU_SCALE)
    if np.allclose([alpha, gamma], [SELU_ALPHA, SELU_SCALE], rtol=1e-6, atol=0):
        return activate(call.inputs[0], "selu")
    return scale(activate(call.inputs[0], "elu", alpha), gamma)


def _apply_hard_sigmoid(call: OperatorCall) -> Operand:
    alpha, beta = call.attributes.get("alpha", 0.2), call.attributes.get("beta", 0.5)
    return activate(shift(call.inputs[0], (beta - 0.5) / alpha), "hard_sigmoid", alpha)


def _apply_gelu(call: OperatorCall, value: Operand) -> Operand:
    approximation = call.attributes.get("approximate", b"none")
    return activate(value, {b"none": "gelu", b"tanh": "gelu_tanh"}[approximation])


def _apply_swish(call: OperatorCall, default_alpha: float) -> Operand:
    return _apply_rescaled(call.inputs[0], "swish", call.attributes.get("alpha", default_alpha))


def _apply_rescaled(value: Operand, name: str, factor: float) -> Operand:
    """Return activation(factor · value) / factor."""
    return scale(activate(scale(value, factor), name), 1 / factor)


def _apply_dropout(call: OperatorCall) -> Operand:
    if call.get_argument(2, default=False):
        raise FormatError(TRAINING_MODE_MESSAGE)
    value: Operand = call.inputs[0]
    return value


def _fold_constants(call: OperatorCall, function: Callable[..., Any]) -> Operand:
    if any(isinstance(value, BatchTensor) for value in call.inputs):
        raise FormatError("mlpalg reads this operator only on constants or as part of a standard activation")
    return np.asarray(function(*call.inputs))


RULES: dict[str, Rule] = {
    **dict.fromkeys(ACTIVATIONS, lambda call: activate(call.inputs[0], ACTIVATIONS[call.operator])),
    "Add": lambda call: add(*_get_operands(call)),
    "BiasGelu": lambda call: activate(add(*call.inputs), "gelu"),
    "Celu": lambda call: _apply_rescaled(call.inputs[0], "elu", 1 / call.attributes.get("alpha", 1.0)),
    "Clip": _apply_clip,
    "Div": lambda call: divide(*_get_operands(call)),
    "Dropout": _apply_dropout,
    "Elu": lambda call: activate(call.inputs[0], "elu", call.attributes.get("alpha", 1.0)),
    "Erf": lambda call: _fold_constants(call, np.vectorize(math.erf, [float])),
    "Erfc": lambda call: _fold_constants(call, np.vectorize(math.erfc, [float])),  # not standard; tf2onnx emits it
    "Exp": lambda call: _apply_exp(call.inputs[0]),
    "Expm1": lambda call: shift(activate(call.inputs[0], "exponential"), -1.0),
    "FastGelu": lambda call: activate(add(*call.inputs), "gelu_tanh"),
    "GeGLU": lambda call: multiply(_apply_gelu(call, call.inputs[0]), call.inputs[1]),
    "Gelu": lambda call: _apply_gelu(call, call.inputs[0]),
    "HardSigmoid": _apply_hard_sigmoid,
    "LeakyRelu": lambda call: _apply_leaky_relu(call.inputs[0], np.array(call.attributes.get("alpha", 0.01))),
    "Log": lambda call: _apply_log(call.inputs[0]),
    "Log1p": lambda call: activate(shift(call.inputs[0], 1.0), "log"),
    "Max": lambda call: reduce_operands(call.inputs, "max"),
    "Mean": lambda call: add(*(scale(value, 1 / len(call.inputs)) for value in call.inputs)),
    "Min": lambda call: reduce_operands(call.inputs, "min"),
    "Mod": lambda call: _fold_constants(call, lambda a, b: (np.fmod if call.attributes.get("fmod") else np.mod)(a, b)),
    "Mul": lambda call: multiply(*_get_operands(call)),
    "Neg": lambda call: scale(call.inputs[0], -1),
    "PRelu": _apply_prelu,
    "Pow": _apply_power,
    "QuickGelu": lambda call: _apply_swish(call, 1.702),
    "Reciprocal": lambda call: divide(np.array(1.0), call.inputs[0]),
    "Selu": _apply_selu,
    "Sub": lambda call: subtract(*_get_operands(call)),
    "Sum": lambda call: add(*call.inputs),
    "SwiGLU": lambda call: multiply(_apply_swish(call, 1.0), call.inputs[1]),
    "Swish": lambda call: _apply_swish(call, 1.0),
}
