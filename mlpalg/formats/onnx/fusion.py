"""Recognizes a subgraph as one activation or normalization if it is algebraically one of FORMULAS."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from mlpalg.errors import NetworkError
from mlpalg.formats.onnx import arithmetic, discrete, elementwise
from mlpalg.formats.onnx.formulas import (
    FORMULAS,
    Formula,
    FormulaTooLargeError,
    X,
    compute_normal_form,
    substitute_parameter,
)
from mlpalg.formats.onnx.values import BatchTensor, Operand, OperatorCall, Value
from mlpalg.graph.arrays import Floats

_MAX_OPERATOR_COUNT = 16  # in one subgraph
_MAX_CANDIDATE_COUNT = 4  # of tensors tried as x: in 1 / (1 + exp(−x)), x is the fourth
_REDUCTIONS = ("ReduceMean", "ReduceL2")
_OPERATORS = {*elementwise.RULES, *discrete.RULES, *_REDUCTIONS, "Expand", "Identity"}
_ROOT_OPERATORS = ("Add", "Clip", "Div", "Log", "Log1p", "Max", "Mul", "Reciprocal", "Where")


class _Step(NamedTuple):
    order: int
    call: OperatorCall
    input_names: Sequence[str]
    result: Value


class _Pattern(NamedTuple):
    """A function whose normal form has the coefficients offsets + slopes · parameter."""

    name: str
    offsets: Floats
    slopes: Floats


class _NotAFormulaError(Exception):
    """An operator of the subgraph has a non-scalar constant, other attributes, or changes the shape or type."""


class FormulaRecognizer:
    """Records the elementwise operators of one graph in topological order."""

    def __init__(self) -> None:
        self._steps: dict[str, _Step] = {}

    def record_call(self, call: OperatorCall, input_names: Sequence[str], output_name: str, result: Value) -> Value:
        """Return the fused node if this operator completes a known formula, otherwise its literal `result`."""
        if call.operator not in _OPERATORS or _is_constant(call, result):
            return result
        self._steps[output_name] = _Step(len(self._steps), call, input_names, result)
        if call.operator in _ROOT_OPERATORS:
            candidates = list(islice(self._list_subgraphs(output_name), _MAX_CANDIDATE_COUNT))
            for subgraph, name, variable in reversed(candidates):  # the largest first
                with suppress(_NotAFormulaError, FormulaTooLargeError, NetworkError):
                    if (fused := _fuse_subgraph(subgraph, name, variable)) is not None:
                        return fused
        return result

    def _list_subgraphs(self, output_name: str) -> Iterator[tuple[dict[str, _Step], str, BatchTensor]]:
        """Extend a subgraph backward from `output_name`, and yield it whenever it has exactly one variable input."""
        subgraph: dict[str, _Step] = {}
        frontier = {output_name: self._steps[output_name].result}
        while len(subgraph) < _MAX_OPERATOR_COUNT and (names := frontier.keys() & self._steps.keys()):
            latest = max(names, key=lambda name: self._steps[name].order)
            step = self._steps[latest]
            subgraph = {latest: step} | subgraph
            del frontier[latest]
            inputs = zip(step.input_names, step.call.inputs, strict=True)
            frontier |= {name: value for name, value in inputs if not _is_constant(step.call, value)}
            match list(frontier.items()):
                case [(name, BatchTensor() as variable)] if variable.dtype.kind == "f":
                    yield subgraph, name, variable


def _is_constant(call: OperatorCall, value: Value | None) -> bool:
    return value is None or isinstance(value, np.ndarray) or call.find_row_constant(value) is not None


@cache
def _index_patterns() -> dict[str, list[_Pattern]]:
    """Map the structure of each formula's normal form to the patterns that have it."""
    index = defaultdict(list)
    for name, formulas in FORMULAS.items():
        for formula in formulas:
            at_zero, at_one = (compute_normal_form(substitute_parameter(formula, value)) for value in (0, 1))
            slopes = np.subtract(at_one.coefficients, at_zero.coefficients)
            index[at_zero.structure].append(_Pattern(name, np.array(at_zero.coefficients), slopes))
    return index


def _fuse_subgraph(subgraph: Mapping[str, _Step], variable_name: str, variable: BatchTensor) -> Operand | None:
    formulas = {variable_name: X}
    for name, step in subgraph.items():
        formulas[name] = _convert_step(step, formulas, variable)
    structure, actual = compute_normal_form(formulas.popitem()[1])
    constants = [value for step in subgraph.values() for value in step.call.inputs if isinstance(value, np.ndarray)]
    # The tolerance only covers the rounding of constants such as √2 to their stored type.
    tolerance = 2e-3 if any(constant.dtype == np.float16 for constant in constants) else 1e-6
    for name, offsets, slopes in _index_patterns().get(structure, ()):
        parameters = [float((actual[index] - offsets[index]) / slopes[index]) for index in np.flatnonzero(slopes)[:1]]
        if np.allclose(actual, offsets + slopes * sum(parameters), rtol=tolerance, atol=0):
            if name in arithmetic.NORMALIZATIONS:
                return arithmetic.normalize_axes(variable, [variable.ndim - 1], name, *parameters)
            return arithmetic.activate(variable, name, *parameters)
    return None


def _convert_step(step: _Step, formulas: Mapping[str, Formula], variable: BatchTensor) -> Formula:
    call = step.call
    if call.operator in ("Cast", "CastLike", "Expand", "Identity", *_REDUCTIONS):
        if step.input_names[0] not in formulas:
            raise _NotAFormulaError
        return _convert_structural_step(step, formulas[step.input_names[0]], variable)
    operands = [
        formulas[name] if name in formulas else _convert_constant(call, value, variable)
        for name, value in zip(step.input_names, call.inputs, strict=True)
        if value is not None
    ]
    match call.operator, operands:
        case "HardSigmoid", [Formula() as operand]:
            return Formula("Clip", operand * call.attributes.get("alpha", 0.2) + call.attributes.get("beta", 0.5), 0, 1)
        case "Clip", [operand, lower] if call.inputs[1] is not None:
            return Formula("Max", operand, lower)
        case "Expm1", [operand]:
            return Formula("Exp", operand) - 1
        case "Log1p", [Formula() as operand]:
            return Formula("Log", operand + 1)
    if call.attributes not in ({}, {"alpha": 1.0}):  # the latter is Elu's default
        raise _NotAFormulaError
    return Formula(call.operator, *operands)


def _convert_structural_step(step: _Step, operand: Formula, variable: BatchTensor) -> Formula:
    """Convert a reduction over the last axis, or an operator that leaves the values unchanged."""
    call, result, source = step.call, step.result, step.call.inputs[0]
    if call.operator in ("Cast", "CastLike", "Identity"):
        if call.operator == "Identity" or call.attributes.get("to") in discrete.FLOAT_TYPES:
            return operand
        if isinstance(result, BatchTensor) and result.dtype == source.dtype:
            return operand
    elif call.operator == "Expand":
        if isinstance(result, BatchTensor) and result.shape == variable.shape:
            return operand
    elif isinstance(result, BatchTensor) and call.attributes.get("keepdims", 1):
        is_last_axis = call.get_integers(1, "axes") in ([-1], [variable.ndim - 1])
        if is_last_axis:
            return Formula(call.operator, operand)
    raise _NotAFormulaError


def _convert_constant(call: OperatorCall, value: Value, variable: BatchTensor) -> float:
    constant = value if isinstance(value, np.ndarray) else call.find_row_constant(value)
    scalar = None if constant is None else arithmetic.find_scalar(constant, variable)
    if scalar is None:
        raise _NotAFormulaError
    return scalar
