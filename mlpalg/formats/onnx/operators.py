"""Dispatches an operator to its rule, after checking its domain and the element types of its inputs."""

from dataclasses import replace
from itertools import zip_longest

import numpy as np

from mlpalg.errors import FormatError, MlpalgError
from mlpalg.formats.onnx import discrete, elementwise, encoders, layers, layout, ml_operators
from mlpalg.formats.onnx.values import FLOAT, BatchTensor, IntegerCast, OperatorCall, Unsupported, Value

_RULES = layout.RULES | elementwise.RULES | discrete.RULES | layers.RULES | encoders.RULES | ml_operators.RULES
_ELEMENTWISE_OPERATORS = {*elementwise.RULES, *discrete.RULES}

# The rules compute in floating point, so they accept other element types only where that gives the same result.
_TEXT_OPERATORS = {*layout.RULES, *encoders.RULES, "ArrayFeatureExtractor", "Cast", "Where"}
_INTEGER_OPERATORS = {*_TEXT_OPERATORS, *discrete.RULES, *ml_operators.RULES, "Clip", "Max", "Min"}

_ONNXRUNTIME_OPERATORS = (
    *("BiasGelu", "FastGelu", "Gelu", "QuickGelu"),
    *("FusedGemm", "FusedMatMul", "DequantizeLinear", "QuantizeLinear"),
)
# Malformed operands make numpy and the rules raise these.
_OPERAND_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def get_operator_name(domain: str, op_type: str) -> str:
    """Return the key of an operator's rule, or a qualified name if its domain is not one that mlpalg reads."""
    is_known = domain in ("", "ai.onnx", "ai.onnx.ml") or (
        domain == "com.microsoft" and op_type in _ONNXRUNTIME_OPERATORS
    )
    return op_type if is_known else f"{domain}.{op_type}"


def apply_operator(call: OperatorCall) -> list[Value]:
    """Return the results of an operator. A failure is returned as Unsupported, because no output may depend on it."""
    try:
        results = _dispatch_call(call)
        return results if isinstance(results, list) else [results]
    except MlpalgError as error:
        reason = str(error)
    except _OPERAND_ERRORS as error:
        reason = f"its inputs and attributes are inconsistent ({' '.join(str(error).split())})"
    return [Unsupported(f"{call.description}: {reason}")] * max(call.output_count, 1)


def _dispatch_call(call: OperatorCall) -> Value | list[Value]:
    if unsupported := [value for value in call.inputs if isinstance(value, Unsupported)]:
        result = ml_operators.propagate_labels(call) or _propagate_integer_cast(call)
        return [Unsupported(unsupported[0].reason)] * max(call.output_count, 1) if result is None else result
    if call.operator not in _RULES:
        raise FormatError("mlpalg reads dense networks only, and has no rule for this operator")
    for value in call.inputs:
        if isinstance(value, BatchTensor) and value.dtype != FLOAT:
            if value.dtype == object and call.operator not in _TEXT_OPERATORS:
                raise FormatError("its input is text, which needs a OneHotEncoder or a LabelEncoder first")
            if call.operator not in _INTEGER_OPERATORS:
                raise FormatError(f"its input has the type {value.dtype}; mlpalg does not read integer arithmetic")
    if call.operator in _ELEMENTWISE_OPERATORS and call.operator != "DequantizeLinear":
        shapes = [value.shape[::-1] for value in call.inputs if value is not None]
        call.check_result_size([max(sizes) for sizes in zip_longest(*shapes, fillvalue=1)][::-1])
        call = _unwrap_row_constants(call)
    return _RULES[call.operator](call)


def _propagate_integer_cast(call: OperatorCall) -> Value | list[Value] | None:
    """Return the result of an operator that can read an IntegerCast through its floating-point source."""
    casts = [value for value in call.inputs if isinstance(value, Unsupported)]
    if len(casts) > 1 or not isinstance(cast := casts[0], IntegerCast):
        return None
    source_call = call._replace(inputs=[cast.source if value is cast else value for value in call.inputs])
    if call.operator in encoders.RULES or (call.operator == "Gather" and call.inputs[1] is cast):
        return _dispatch_call(source_call)
    if call.operator == "Cast" and call.attributes["to"] in discrete.FLOAT_TYPES:
        return discrete.round_toward_zero(cast.source)
    if call.operator == "Cast" and discrete.get_tensor_dtype(call.attributes["to"]) == np.int64:
        return cast
    if call.operator in ("Clip", "Flatten", "Gather", "Identity", "Reshape", "Shape", "Slice", "Squeeze", "Unsqueeze"):
        result = _dispatch_call(source_call)  # these commute with truncation
        return replace(cast, source=result) if isinstance(result, BatchTensor) else result
    return None


def _unwrap_row_constants(call: OperatorCall) -> OperatorCall:
    """Replace each constant that is repeated per row with its one row, where another operand broadcasts it again."""
    constants = [call.find_row_constant(value) for value in call.inputs]
    tensors = [value for value in call.inputs if isinstance(value, BatchTensor)]
    batch_axes = {None if value.batch_axis is None else value.batch_axis - value.ndim for value in tensors}
    if len(batch_axes) > 1 or len(tensors) == sum(constant is not None for constant in constants):
        return call
    pairs = zip(call.inputs, constants, strict=True)
    return call._replace(inputs=[value if constant is None else constant for value, constant in pairs])
