"""Arithmetic that a training script applied in code, such as `x / 255` or `log1p(y)`, as an invertible step."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mlpalg.errors import OperandError, format_list, prefix_errors
from mlpalg.formats.sklearn.numeric import INVERSE_FUNCTIONS, create_function_step
from mlpalg.formats.sklearn.steps import Stage, Step, chain_steps, create_scaler
from mlpalg.graph.arrays import Floats

_MAX_LENGTH = 300  # bounds the depth of the syntax tree
_VARIABLES = ("x", "y")
_OPERATORS: dict[type[ast.operator], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
}

type _Value = Floats | list[Step]  # a constant, or the steps that are applied to the variable


class FormulaReader:
    """Parses formulas, which are never executed.

    Attributes:
        unused_constants: The saved numbers that no formula has named so far.
    """

    def __init__(self, constants: Mapping[str, Floats]) -> None:
        self._constants = constants
        self.unused_constants = dict(constants)

    def read_step(self, formula: str, columns: Sequence[str] = ()) -> Step:
        """Return the step for `columns`, or for all columns if there are none."""
        title = f"the formula {formula!r}"
        with prefix_errors(title), np.errstate(all="ignore"):
            steps = self._evaluate_node(_parse_expression(formula))
            if not isinstance(steps, list):
                raise OperandError("it must contain the variable x")
        step = replace(chain_steps(title, steps), stage=Stage.FORMULA, last_stage=None)
        if not columns:
            return step
        if step.input_count not in (None, len(columns)):
            raise OperandError(f"{title} takes {step.input_count} columns, but is given {format_list(columns)}")
        return replace(step, input_names=tuple(columns), input_count=len(columns))

    def _evaluate_node(self, node: ast.expr) -> _Value:
        match node:
            case ast.Name(name) if name in _VARIABLES:
                return []
            case ast.Constant(int() | float() as number):
                return np.array([number], np.float64)
            case ast.UnaryOp(ast.USub(), operand):
                return _apply_operator(np.subtract, np.zeros(1), self._evaluate_node(operand))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                operands = self._evaluate_node(left), self._evaluate_node(right)
                return _apply_operator(_OPERATORS[type(operator)], *operands)
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [argument], []):
                return _apply_function(name, self._evaluate_node(argument))
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._get_constant(ast.unparse(node))
            case _:
                raise OperandError(f"{ast.unparse(node)!r} is not a number, a name, a function call or one of + - * /")

    def _get_constant(self, name: str) -> Floats:
        """Return the constant of that name, or the only one whose name ends with it."""
        suffix_matches = [each for each in self._constants if each.endswith(f".{name}")]
        matches = [name] if name in self._constants else suffix_matches
        if len(matches) > 1:
            raise OperandError(f"{name} is ambiguous. Write one of {format_list(matches)}")
        if not matches:
            names = format_list(list(self._constants), 30) or "none"
            raise OperandError(f"{name} is neither x nor saved in a given file. The saved numbers are: {names}")
        self.unused_constants.pop(matches[0], None)
        return self._constants[matches[0]]


def _parse_expression(formula: str) -> ast.expr:
    if len(formula) > _MAX_LENGTH:
        raise OperandError(f"it is longer than {_MAX_LENGTH} characters")
    try:
        return ast.parse(formula.strip(), mode="eval").body
    except SyntaxError as error:
        raise OperandError(f"it is not an expression ({error.msg})") from error


def _apply_function(name: str, argument: _Value) -> _Value:
    if name not in INVERSE_FUNCTIONS:
        raise OperandError(f"it calls {name}. The supported functions are {', '.join(INVERSE_FUNCTIONS)}")
    if isinstance(argument, list):
        return [*argument, create_function_step(name)]
    return np.asarray(getattr(np, name)(argument))


def _apply_operator(operator: np.ufunc, left: _Value, right: _Value) -> _Value:
    if isinstance(left, list):
        if isinstance(right, list):
            raise OperandError("the variable may occur only once")
        return [*left, _create_affine_step(operator, right)]
    if not isinstance(right, list):
        if len({len(left), len(right)} - {1}) > 1:
            raise OperandError(f"it combines vectors of {len(left)} and {len(right)} numbers")
        return np.asarray(operator(left, right))
    if operator is np.divide:
        raise OperandError("the variable cannot be a divisor")
    if operator is np.subtract:
        return [*right, _create_affine_step(np.subtract, left), _create_affine_step(np.multiply, -np.ones(1))]
    return [*right, _create_affine_step(operator, left)]


def _create_affine_step(operator: np.ufunc, constant: Floats) -> Step:
    """Return the step `x OPERATOR constant`."""
    is_shift = operator in (np.add, np.subtract)
    if not np.isfinite(constant).all() or not (is_shift or constant.all()):
        raise OperandError("a constant is not finite, or a factor or divisor is 0")
    values = constant.squeeze()
    centers, scales = (-operator(0, values), 1) if is_shift else (0, 1 / operator(1, values))
    return create_scaler(f"its {operator.__name__}", centers, scales, len(constant) if len(constant) > 1 else None)
