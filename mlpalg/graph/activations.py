"""The activation functions and their derivatives, in one table.

Each `_apply_*` function overwrites an array of rows × units with its result. Callers silence numpy's overflow
warnings: where exp overflows here, infinity leads to the right limit.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mlpalg.errors import NetworkError
from mlpalg.graph.arrays import Floats

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805
GELU_TANH_SCALE = math.sqrt(2 / math.pi)
GELU_TANH_CUBIC = 0.044715

# As arrays, since converting a Python number takes longer than a ufunc on one row.
_ZERO, _ONE = np.zeros((), np.float32), np.ones((), np.float32)
_MIN_VECTORIZED_SIZE = 2048


def _apply_relu(values: Floats, _: float) -> None:
    # numpy uses vector instructions against zeros that run along the contiguous axis, but not against a scalar.
    zeros = _ZERO
    if values.size > _MIN_VECTORIZED_SIZE:
        zeros = np.zeros((len(values), 1) if values.flags.f_contiguous else values.shape[-1:], values.dtype)
    np.maximum(values, zeros, out=values)


def _apply_sigmoid(values: Floats, _: float) -> None:
    # This form keeps its relative precision in the lower tail, which (1 + tanh(t/2))/2 does not.
    np.reciprocal(np.exp(-values) + _ONE, out=values)


def _apply_leaky_relu(values: Floats, slope: float) -> None:
    (np.maximum if slope <= 1 else np.minimum)(values, values * slope, out=values)


def _apply_elu(values: Floats, alpha: float) -> None:
    negative_part = np.expm1(np.minimum(values, 0))
    negative_part *= alpha
    _apply_relu(values, 0)
    values += negative_part


def _apply_selu(values: Floats, _: float) -> None:
    _apply_elu(values, SELU_ALPHA)
    values *= SELU_SCALE


def _apply_softplus(values: Floats, _: float) -> None:
    correction = np.log1p(np.exp(-np.abs(values)))
    _apply_relu(values, 0)
    values += correction


def _apply_softmax(values: Floats, _: float) -> None:
    values -= np.maximum.reduce(values, axis=1, keepdims=True)
    np.exp(values, out=values)
    values /= np.add.reduce(values, axis=1, keepdims=True)


def _apply_log_softmax(values: Floats, _: float) -> None:
    values -= np.maximum.reduce(values, axis=1, keepdims=True)
    values -= np.log(np.exp(values).sum(axis=1, keepdims=True))


def _compute_sigmoid(x: Floats) -> Floats:
    return 1 / (1 + np.exp(-x))


def _compute_normal_density(x: Floats) -> Floats:
    return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _compute_normal_distribution(x: Floats) -> Floats:
    """Return Φ(x). In float32 it is Abramowitz and Stegun 26.2.17, within 7.5e-8, which avoids importing SciPy."""
    if x.dtype == np.float64:
        from scipy.special import ndtr

        return np.asarray(ndtr(x))
    reciprocal = 1 / (1 + 0.2316419 * np.abs(x))
    tail = reciprocal * 1.330274429
    for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
        tail += coefficient
        tail *= reciprocal
    tail *= _compute_normal_density(x)
    return np.where(x > 0, 1 - tail, tail)


def _compute_gelu_tanh_gate(x: Floats) -> Floats:
    return _compute_sigmoid(2 * GELU_TANH_SCALE * x * (1 + GELU_TANH_CUBIC * x * x))


def _compute_mish_gate(x: Floats) -> Floats:
    return np.tanh(np.log1p(np.exp(x)))


def _apply_swish(values: Floats, _: float) -> None:
    denominator = np.negative(values)
    np.exp(denominator, out=denominator)
    denominator += _ONE
    values /= denominator


def _backpropagate_swish(gradient: Floats, x: Floats, y: Floats, _: float) -> Floats:
    """The derivative is σ + y · (1 − σ). Recovering σ as y / x is several times faster than exp."""
    with np.errstate(invalid="ignore"):
        gate = y / x
    gate[x == 0] = 0.5
    derivative: Floats = _ONE - gate
    derivative *= y
    derivative += gate
    derivative *= gradient
    return derivative


class _Definition(NamedTuple):
    apply: Callable[[Floats, float], object]
    backward: Callable[[Floats, Floats, Floats, float], Any]  # of (gradient, input, output, parameter)
    default_parameter: float | None = None  # None where the function takes no parameter
    lower: float = -math.inf
    upper: float = math.inf
    elementwise: bool = True


def _define_gated(gate: Callable[[Floats], Floats], derivative: Callable[[Floats, Floats], Any]) -> _Definition:
    """Define x · gate(x), given the derivative of the gate as a function of (x, gate(x))."""

    def backward(gradient: Floats, x: Floats, _output: Floats, _parameter: float) -> Any:
        gate_value = gate(x)
        return gradient * (gate_value + x * derivative(x, gate_value))

    return _Definition(lambda x, _: np.multiply(x, gate(x), out=x), backward)


# In the lambdas, g is the gradient, x the input, y the output and p the parameter.
_DEFINITIONS = {
    "linear": _Definition(lambda x, p: None, lambda g, x, y, p: g),
    "sigmoid": _Definition(_apply_sigmoid, lambda g, x, y, p: g * y * (1 - y), lower=0, upper=1),
    "tanh": _Definition(lambda x, p: np.tanh(x, out=x), lambda g, x, y, p: g * (1 - y * y), lower=-1, upper=1),
    "relu": _Definition(_apply_relu, lambda g, x, y, p: g * (y > 0), lower=0),
    "capped_relu": _Definition(
        lambda x, p: np.clip(x, 0, p, out=x), lambda g, x, y, p: g * ((y > 0) & (y < p)), 6.0, lower=0
    ),
    "leaky_relu": _Definition(_apply_leaky_relu, lambda g, x, y, p: np.where(y > 0, g, g * p), 0.2),
    "elu": _Definition(_apply_elu, lambda g, x, y, p: g * np.where(y > 0, 1, y + p), 1.0),
    "selu": _Definition(_apply_selu, lambda g, x, y, p: g * np.where(y > 0, SELU_SCALE, y + SELU_SCALE * SELU_ALPHA)),
    "gelu": _define_gated(_compute_normal_distribution, lambda x, gate: _compute_normal_density(x)),
    "gelu_tanh": _define_gated(
        _compute_gelu_tanh_gate,
        lambda x, gate: gate * (1 - gate) * 2 * GELU_TANH_SCALE * (1 + 3 * GELU_TANH_CUBIC * x * x),
    ),
    "swish": _Definition(_apply_swish, _backpropagate_swish),
    "mish": _define_gated(_compute_mish_gate, lambda x, gate: (1 - gate * gate) * _compute_sigmoid(x)),
    "hard_swish": _define_gated(lambda x: np.clip(x / 6 + 0.5, 0, 1), lambda x, gate: (abs(x) < 3) / x.dtype.type(6)),
    "softplus": _Definition(_apply_softplus, lambda g, x, y, p: -g * np.expm1(-y), lower=0),
    "softsign": _Definition(
        lambda x, p: np.divide(x, 1 + abs(x), out=x), lambda g, x, y, p: g * (1 - abs(y)) ** 2, lower=-1, upper=1
    ),
    "hard_sigmoid": _Definition(
        lambda x, p: np.clip(x * p + 0.5, 0, 1, out=x), lambda g, x, y, p: g * p * ((y > 0) & (y < 1)), 1 / 6, 0, 1
    ),
    "exponential": _Definition(lambda x, p: np.exp(x, out=x), lambda g, x, y, p: g * y, lower=0),
    "log": _Definition(lambda x, p: np.log(x, out=x), lambda g, x, y, p: g / x),
    "sqrt": _Definition(lambda x, p: np.sqrt(x, out=x), lambda g, x, y, p: g / (2 * y), lower=0),
    "square": _Definition(lambda x, p: np.square(x, out=x), lambda g, x, y, p: g * 2 * x, lower=0),
    "abs": _Definition(lambda x, p: np.abs(x, out=x), lambda g, x, y, p: g * np.sign(x), lower=0),
    "step": _Definition(lambda x, p: np.heaviside(x, 0, out=x), lambda g, x, y, p: 0 * g, lower=0, upper=1),
    "round": _Definition(lambda x, p: np.rint(x, out=x), lambda g, x, y, p: 0 * g),  # half to even
    "softmax": _Definition(
        _apply_softmax, lambda g, x, y, p: y * (g - (g * y).sum(1, keepdims=True)), None, 0, 1, elementwise=False
    ),
    "log_softmax": _Definition(
        _apply_log_softmax, lambda g, x, y, p: g - np.exp(y) * g.sum(1, keepdims=True), upper=0, elementwise=False
    ),
}
_SYNONYMS = {
    "silu": "swish",
    "identity": "linear",
    "logistic": "sigmoid",
    "relu6": "capped_relu",
    "hard_silu": "hard_swish",
    "hardswish": "hard_swish",
}

NAMES = tuple(_DEFINITIONS)


class Activation(NamedTuple):
    """A function from the table and its parameter: a slope, ELU's alpha, or a cap. `get_activation` creates one."""

    name: str
    parameter: float = 0.0

    @property
    def elementwise(self) -> bool:
        return _DEFINITIONS[self.name].elementwise

    @property
    def bounds(self) -> tuple[float, float]:
        """An interval that contains the function's range."""
        definition = _DEFINITIONS[self.name]
        return definition.lower, self.parameter if self.name == "capped_relu" else definition.upper

    def apply(self, values: Floats) -> None:
        """Overwrite `values`, rows × units, with the function of them."""
        _DEFINITIONS[self.name].apply(values, self.parameter)

    def bind_apply(self) -> Callable[[Floats], Floats]:
        """Return a function like `apply` that needs no lookup, and returns its argument."""
        apply, parameter = _DEFINITIONS[self.name].apply, self.parameter

        def apply_and_return(values: Floats) -> Floats:
            apply(values, parameter)
            return values

        return apply_and_return

    def backward(self, gradient: Floats, inputs: Floats, outputs: Floats) -> Floats:
        """Return the vector-Jacobian product at `inputs`, where the function's values are `outputs`."""
        result: Floats = _DEFINITIONS[self.name].backward(gradient, inputs, outputs, self.parameter)
        return result

    def __str__(self) -> str:
        return self.name if _DEFINITIONS[self.name].default_parameter is None else f"{self.name}({self.parameter:g})"


def get_activation(name: str, parameter: float | None = None) -> Activation:
    """Look an activation up by name.

    >>> str(get_activation("leaky_relu")), str(get_activation("SiLU"))
    ('leaky_relu(0.2)', 'swish')
    """
    normalized = name.strip().lower().replace("-", "_")
    normalized = _SYNONYMS.get(normalized, normalized)
    if normalized not in _DEFINITIONS:
        raise NetworkError(f"unknown activation {name!r}; known: {', '.join(NAMES)}")
    default = _DEFINITIONS[normalized].default_parameter
    if parameter is None:
        parameter = default or 0.0
    elif default is None:
        raise NetworkError(f"{normalized} takes no parameter")
    elif not 0 <= parameter < 1e30:
        raise NetworkError(f"the parameter of {normalized} must be finite and not negative, but is {parameter}")
    # Files hold parameters in float32. Rounding here makes equal functions compare equal whatever their format.
    return Activation(normalized, float(np.float32(parameter)))


LINEAR, SIGMOID, TANH, RELU, SOFTMAX, LOG_SOFTMAX = map(
    get_activation, ("linear", "sigmoid", "tanh", "relu", "softmax", "log_softmax")
)
