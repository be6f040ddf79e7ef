"""Activations and normalizations as formulas in primitive ONNX operators, and a normal form for comparing formulas.

The writer emits these formulas where the opset or onnxruntime lacks an operator, and the reader recognizes them.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from mlpalg.graph.activations import GELU_TANH_CUBIC, GELU_TANH_SCALE, SELU_ALPHA, SELU_SCALE

_MAX_NORMAL_FORM_LENGTH = 500  # in characters, which is more than any formula in FORMULAS needs


@dataclass(frozen=True, init=False)
class Formula:
    """An ONNX operator applied to formulas and scalars. A reduction is over the last axis, which it keeps."""

    operator: str
    operands: tuple[Formula | float, ...]

    def __init__(self, operator: str, *operands: Formula | float) -> None:
        vars(self).update(operator=operator, operands=operands)

    def __add__(self, other: Formula | float) -> Formula:
        return Formula("Add", self, other)

    def __sub__(self, other: Formula | float) -> Formula:
        return Formula("Sub", self, other)

    def __mul__(self, other: Formula | float) -> Formula:
        return Formula("Mul", self, other)

    def __truediv__(self, other: Formula | float) -> Formula:
        return Formula("Div", self, other)

    def __neg__(self) -> Formula:
        return Formula("Neg", self)


X, PARAMETER = Formula("x"), Formula("parameter")


def _select_by_sign(if_positive: Formula, otherwise: Formula | float) -> list[Formula]:
    """List the spellings of a function that is defined piecewise and continuous at 0."""
    is_positive = Formula("Greater", X, 0)
    return [
        *(Formula("Where", Formula(test, X, 0), if_positive, otherwise) for test in ("Greater", "GreaterOrEqual")),
        *(Formula("Where", Formula(test, X, 0), otherwise, if_positive) for test in ("Less", "LessOrEqual")),
        is_positive * if_positive + Formula("Not", is_positive) * otherwise,  # tf2onnx's lowering of Where
    ]


_EXP_MINUS_ONE = Formula("Exp", X) - 1
_SOFTPLUS = Formula("Relu", X) + Formula("Log", Formula("Exp", -Formula("Abs", X)) + 1)
_CENTERED = X - Formula("ReduceMean", X)
_VARIANCE = Formula("ReduceMean", Formula("Pow", _CENTERED, 2))

# The writer emits the first formula of each function. Where onnxruntime fuses a formula, it has the order it expects.
FORMULAS: dict[str, list[Formula]] = {
    "relu": _select_by_sign(X, 0),
    "leaky_relu": _select_by_sign(X, X * PARAMETER),
    "elu": [
        *_select_by_sign(X, _EXP_MINUS_ONE * PARAMETER),
        *_select_by_sign(Formula("Elu", X), Formula("Elu", X) * PARAMETER),
    ],
    "selu": [formula * SELU_SCALE for formula in _select_by_sign(X, _EXP_MINUS_ONE * SELU_ALPHA)],
    "gelu": [X * (Formula("Erf", X / math.sqrt(2)) + 1) * 0.5, X * Formula("Erfc", -X / math.sqrt(2)) * 0.5],
    "gelu_tanh": [X * (Formula("Tanh", (X + X * X * X * GELU_TANH_CUBIC) * GELU_TANH_SCALE) + 1) * 0.5],
    "swish": [X * Formula("Sigmoid", X)],
    "mish": [X * Formula("Tanh", _SOFTPLUS), X * Formula("Tanh", Formula("Softplus", X))],
    "hard_sigmoid": [Formula("Clip", X * PARAMETER + 0.5, 0, 1)],
    "hard_swish": [X * Formula("Clip", X / 6 + 0.5, 0, 1), X * Formula("Clip", X + 3, 0, 6) / 6],
    "sigmoid": [Formula("Reciprocal", Formula("Exp", -X) + 1)],
    "softplus": [
        _SOFTPLUS,
        Formula("Log", Formula("Exp", X) + 1),
        Formula("Where", Formula("Greater", X, 20), X, Formula("Softplus", X)),  # PyTorch's threshold; within 3e-9
    ],
    "softsign": [X / (Formula("Abs", X) + 1)],
    "layer_norm": [_CENTERED / Formula("Sqrt", _VARIANCE + PARAMETER)],
    "l2_normalize": [X / Formula("Max", Formula("ReduceL2", X), PARAMETER)],
}


def substitute_parameter(formula: Formula | float, value: float) -> Formula | float:
    """Return `formula` with `value` in place of PARAMETER."""
    if not isinstance(formula, Formula):
        return formula
    operands = (substitute_parameter(operand, value) for operand in formula.operands)
    return value if formula == PARAMETER else Formula(formula.operator, *operands)


class NormalForm(NamedTuple):
    """A formula expanded to a sorted polynomial in x and in the other operators' results.

    Formulas that differ only in the order and grouping of sums and products have the same normal form.

    Attributes:
        structure: The polynomial as text, without its numbers.
        coefficients: The numbers in their order of appearance.
    """

    structure: str
    coefficients: tuple[float, ...] = ()


class FormulaTooLargeError(Exception):
    """The expansion of a formula exceeds that of every formula in FORMULAS."""


type Polynomial = dict[tuple[NormalForm, ...], float]  # sorted factors -> coefficient


def compute_normal_form(formula: Formula | float) -> NormalForm:
    return _serialize_polynomial(_expand_formula(formula))


def _serialize_polynomial(polynomial: Polynomial) -> NormalForm:
    terms = sorted(polynomial.items())
    structure = "+".join("*".join(factor.structure for factor in factors) for factors, _ in terms)
    if len(structure) > _MAX_NORMAL_FORM_LENGTH:
        raise FormulaTooLargeError
    coefficients: list[float] = []
    for factors, coefficient in terms:
        coefficients += [coefficient, *(number for factor in factors for number in factor.coefficients)]
    return NormalForm(structure, tuple(coefficients))


def _expand_formula(formula: Formula | float) -> Polynomial:
    if not isinstance(formula, Formula):
        return {(): float(formula)}
    match formula.operator, formula.operands:
        case "Add", (first, second):
            left, right = _expand_formula(first), _expand_formula(second)
            return {factors: left.get(factors, 0.0) + right.get(factors, 0.0) for factors in left | right}
        case "Mul", (first, second):
            return _multiply_polynomials(_expand_formula(first), _expand_formula(second))
        case "Sub", (first, second):
            return _expand_formula(Formula("Add", first, Formula("Neg", second)))
        case "Neg", (operand,):
            return _expand_formula(Formula("Mul", operand, -1))
        case "Div", (first, second):
            return _expand_formula(Formula("Mul", first, Formula("Reciprocal", second)))
        case "Reciprocal", (int() | float() as number,) if number:
            return {(): 1 / number}
        case "Pow", (base, 2 | 3 as exponent):
            factor = _expand_formula(base)
            square = _multiply_polynomials(factor, factor)
            return square if exponent == 2 else _multiply_polynomials(square, factor)
    operands = [compute_normal_form(operand) for operand in formula.operands]
    structure = f"{formula.operator}({','.join(operand.structure for operand in operands)})"
    return {(NormalForm(structure, sum((operand.coefficients for operand in operands), ())),): 1.0}


def _multiply_polynomials(left: Polynomial, right: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for left_factors, right_factors in product(left, right):
        result[tuple(sorted(left_factors + right_factors))] += left[left_factors] * right[right_factors]
    _serialize_polynomial(result)  # checks the size
    return result
