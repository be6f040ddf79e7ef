"""Activations and row normalizations as C statements that read the array `x` and write the array `y`."""

import re
from typing import Any

import numpy as np

from mlpalg.formats.c.syntax import format_number, get_type_name
from mlpalg.graph.activations import GELU_TANH_CUBIC, GELU_TANH_SCALE, SELU_ALPHA, SELU_SCALE, Activation
from mlpalg.graph.nodes import L2Normalize, LayerNorm

# Expressions in the input v and the parameter {p}. Each propagates NaN.
_ELEMENTWISE = {
    "linear": "v",
    "sigmoid": "1 / (1 + exp(-v))",
    "tanh": "tanh(v)",
    "relu": "v < 0 ? 0 : v",
    "capped_relu": "v < 0 ? 0 : v > {p} ? {p} : v",
    "leaky_relu": "v < 0 ? {p} * v : v",
    "elu": "v < 0 ? {p} * expm1(v) : v",
    "selu": f"{SELU_SCALE} * (v < 0 ? {SELU_ALPHA} * expm1(v) : v)",
    "gelu": "v / 2 * erfc(-v * 0.7071067811865476)",
    "gelu_tanh": f"v / (1 + exp(-{2 * GELU_TANH_SCALE} * v * (1 + {GELU_TANH_CUBIC} * v * v)))",
    "swish": "v / (1 + exp(-v))",
    "mish": "v * tanh(log1p(exp(v)))",
    "hard_swish": "v < -3 ? 0 : v > 3 ? v : v * (v + 3) / 6",
    "softplus": "(v < 0 ? 0 : v) + log1p(exp(-fabs(v)))",
    "softsign": "v / (1 + fabs(v))",
    "hard_sigmoid": "{p} * v < -0.5 ? 0 : {p} * v > 0.5 ? 1 : {p} * v + 0.5",
    "exponential": "exp(v)",
    "log": "log(v)",
    "sqrt": "sqrt(v)",
    "square": "v * v",
    "abs": "fabs(v)",
    "step": "v > 0 ? 1 : v <= 0 ? 0 : v",
    "round": "rint(v)",
}
_SHIFT_BY_MAXIMUM = """\
{real} maximum = x[0], sum = 0;
{for_each} maximum = x[i] > maximum ? x[i] : maximum;
{for_each} sum += y[i] = exp(x[i] - maximum);
"""
_ROWWISE = {
    "softmax": _SHIFT_BY_MAXIMUM + "{for_each} y[i] /= sum;",
    "log_softmax": _SHIFT_BY_MAXIMUM + "sum = log(sum);\n{for_each} y[i] = x[i] - maximum - sum;",
}
_NORMALIZATIONS = {
    LayerNorm: """\
{real} mean = 0, sum = 0;
{for_each} mean += x[i];
mean /= {width};
{for_each} sum += (x[i] - mean) * (x[i] - mean);
sum = sqrt(sum / {width} + {p});
{for_each} y[i] = (x[i] - mean) / sum;""",
    L2Normalize: """\
{real} norm = 0;
{for_each} norm = hypot(norm, x[i]);
norm = norm < {p} ? {p} : norm;
{for_each} y[i] = norm == 0 ? 0 : x[i] / norm;""",
}


def format_loop(width: int) -> str:
    return f"for (long i = 0; i < {width}; i++)"


def format_activation(activation: Activation, width: int, dtype: np.dtype[Any]) -> str:
    if activation.elementwise:
        template = "{for_each} {{\n    const {real} v = x[i];\n    y[i] = " + _ELEMENTWISE[activation.name] + ";\n}}"
    else:
        template = _ROWWISE[activation.name]
    return _fill_template(template, width, activation.parameter, dtype)


def format_normalization(node: LayerNorm | L2Normalize) -> str:
    return _fill_template(_NORMALIZATIONS[type(node)], node.width, node.epsilon, node.dtype)


def _fill_template(template: str, width: int, parameter: float, dtype: np.dtype[Any]) -> str:
    if dtype == np.float32:  # the functions and literals of single precision have the suffix f
        template = re.sub(r"\w+(?=\()|\d+\.\d+", r"\g<0>f", template)
    real, literal = get_type_name(dtype), format_number(parameter, dtype)
    return template.format(real=real, width=width, p=literal, for_each=format_loop(width))
