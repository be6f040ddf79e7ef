"""Rules for casts, comparisons, rounding and quantization. Booleans and integers are stored as floats."""

from collections.abc import Callable
from itertools import filterfalse
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from mlpalg.errors import FormatError
from mlpalg.formats.onnx.arithmetic import (
    activate,
    add,
    complement,
    divide,
    multiply,
    reduce_operands,
    scale,
    shift,
    subtract,
)
from mlpalg.formats.onnx.encoders import detect_missing, impute_missing, replace_text
from mlpalg.formats.onnx.layers import reduce_axes
from mlpalg.formats.onnx.tensor_loader import Array
from mlpalg.formats.onnx.values import (
    BOOL,
    FLOAT,
    BatchTensor,
    IntegerCast,
    Operand,
    OperatorCall,
    Rule,
    Value,
    align_to_axis,
    to_batch_tensor,
)
from mlpalg.graph.activations import get_activation
from mlpalg.graph.nodes import Activate, Dense, Node, Quotient
from mlpalg.graph.output_analysis import is_activation, is_probability, sums_to_one
from mlpalg.graph.traversal import traverse_post_order

FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_PARTIAL_ACTIVATIONS = ("exponential", "log", "sqrt")  # these can map a finite value to a non-finite one


def get_tensor_dtype(element_type: int) -> np.dtype[Any]:
    """Return the `BatchTensor.dtype` of an ONNX element type."""
    return FLOAT if element_type in FLOAT_TYPES else onnx.helper.tensor_dtype_to_np_dtype(element_type)


def _with_dtype(value: Operand, dtype: np.dtype[Any]) -> Operand:
    return value.with_dtype(dtype) if isinstance(value, BatchTensor) else value.astype(dtype)


def _apply_cast(call: OperatorCall) -> Value:
    value = call.inputs[0]
    if call.operator == "CastLike":
        dtype = call.inputs[1].dtype
    elif isinstance(value, np.ndarray) and call.attributes["to"] != onnx.TensorProto.BFLOAT16:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(call.attributes["to"])
    else:
        dtype = get_tensor_dtype(call.attributes["to"])
    if isinstance(value, np.ndarray):
        # FLOAT also represents float64 tensors, so a constant cast to their type keeps its precision.
        is_like_tensor = isinstance(call.inputs[-1], BatchTensor) and dtype == FLOAT
        return value.astype(float if is_like_tensor else dtype)
    return _cast_tensor(call, value, FLOAT if dtype.kind == "f" else dtype)


def _cast_tensor(call: OperatorCall, value: BatchTensor, dtype: np.dtype[Any]) -> Value:
    if dtype == value.dtype:
        return value
    reason = f"mlpalg does not read a cast from {value.dtype} to {dtype}"
    if value.dtype.kind not in "fiub" or dtype.kind not in "fiub":
        raise FormatError(reason)
    if dtype == BOOL:
        return _with_dtype(_compare_nonzero(value), BOOL)
    if dtype == FLOAT or np.can_cast(value.dtype, dtype):
        return value.with_dtype(dtype)
    if dtype.kind != "i" or dtype.itemsize < 4:  # ordinary values overflow these types
        raise FormatError(reason)
    if value.dtype != FLOAT:
        return value.with_dtype(dtype)
    return IntegerCast(f"{call.description}: mlpalg does not read integer arithmetic", value)


def round_toward_zero(value: Operand) -> Operand:
    """Round toward zero."""
    return multiply(compute_sign(value), _apply_floor(activate(value, "abs")))


def _apply_floor(value: Operand) -> Operand:
    rounded = activate(value, "round")
    return subtract(rounded, _compare_greater(rounded, value))


def compute_sign(value: Operand) -> Operand:
    return subtract(activate(value, "step"), activate(scale(value, -1), "step"))


def _compare_greater(first: Operand, second: Operand) -> Operand:
    # The floating-point difference of two values is zero only if they are equal.
    return activate(subtract(first, second), "step")


def _compare_nonzero(value: Operand) -> Operand:
    return activate(activate(value, "abs"), "step")


def compare_equal(first: Operand, second: Operand) -> Operand:
    """Return 1 where the operands are equal, else 0."""
    return complement(_compare_nonzero(subtract(first, second)))


def _create_predicate(ufunc: np.ufunc, lower: Callable[..., Operand]) -> Rule:
    """Return the rule of an operator with a boolean result: `ufunc` on constants, `lower` on batch tensors."""

    def apply_predicate(call: OperatorCall) -> Operand:
        if any(isinstance(value, BatchTensor) for value in call.inputs):
            return _with_dtype(lower(*(_to_float(value) for value in call.inputs)), BOOL)
        return np.asarray(ufunc(*call.inputs[: ufunc.nin]))

    return apply_predicate


def _to_float(value: Operand) -> Operand:
    return value.with_dtype(FLOAT) if isinstance(value, BatchTensor) else value.astype(float)


def _apply_is_inf(call: OperatorCall) -> Operand:
    """A network refuses infinite inputs, so the result is false."""
    value = call.get_batch_tensor()
    return call.repeat_per_row(np.zeros(value.shape, bool), value.batch_axis)


def _apply_is_nan(call: OperatorCall) -> Operand:
    value = call.inputs[0]
    return detect_missing(call, value) if isinstance(value, BatchTensor) else np.asarray(np.isnan(value))


def _apply_where(call: OperatorCall) -> Operand:
    condition, if_true, if_false = call.inputs
    if not any(isinstance(value, BatchTensor) for value in call.inputs):
        return np.asarray(np.where(condition, if_true, if_false))
    if if_false.dtype == object:
        return replace_text(call)
    match call.inputs:
        case [BatchTensor(), np.ndarray(), BatchTensor()] if condition == detect_missing(call, if_false):
            return impute_missing(call, if_false, if_true)
        case [BatchTensor(), BatchTensor(), BatchTensor() as normalized] if _is_guarded_normalization(*call.inputs):
            return normalized
    return select_branch(condition, if_true, if_false)


def _is_guarded_normalization(condition: BatchTensor, values: BatchTensor, normalized: BatchTensor) -> bool:
    """Return whether the branches are probabilities and their normalization, and `condition` is that their sum is 0.

    Sigmoids have a positive sum. Without the guard, the graph still shows that its outputs are probabilities.
    """
    if values.batch_axis == values.ndim - 1 or not is_probability(values.node):
        return False
    total = reduce_axes(values, [values.ndim - 1], "L1")
    guards = [compare_equal(total, zero) for zero in (np.array(0.0), subtract(total, total))]
    if not any(isinstance(guard, BatchTensor) and guard.tensor == condition.tensor for guard in guards):
        return False
    expected = divide(values, total)
    return isinstance(expected, BatchTensor) and expected.tensor == normalized.tensor and sums_to_one(expected.node)


def select_branch(condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
    """Return condition · if_true + (1 − condition) · if_false."""
    mask = _to_float(condition)
    result = add(_mask_branch(mask, _to_float(if_true)), _mask_branch(complement(mask), _to_float(if_false)))
    return _with_dtype(result, FLOAT if if_true.dtype.kind == "f" else if_true.dtype)


def _mask_branch(mask: Operand, branch: Operand) -> Operand:
    """Return `branch` where `mask` is 1, else 0. A quotient becomes 0 / 1 there, because 0 · ∞ would be NaN."""
    if isinstance(branch, BatchTensor) and isinstance(branch.node, Quotient):
        numerator, divisor = (_mask_finite_value(mask, branch.with_node(source)) for source in branch.node.sources)
        return divide(numerator, add(divisor, complement(mask)))
    return _mask_finite_value(mask, branch)


def _mask_finite_value(mask: Operand, value: Operand) -> Operand:
    if isinstance(value, BatchTensor) and _may_be_non_finite(value.node):
        raise FormatError("a branch uses Exp, Log, Sqrt or Div, so the branch that is not selected may be non-finite")
    return multiply(mask, value)


def _may_be_non_finite(output: Node) -> bool:
    """Return whether a node since the last dense layer can be non-finite."""
    nodes = traverse_post_order([output], lambda node: () if isinstance(node, Dense) else node.sources)
    return any(
        isinstance(node, Quotient) or (isinstance(node, Activate) and node.activation.name in _PARTIAL_ACTIVATIONS)
        for node in filterfalse(_is_l2_norm, nodes)
    )


def _is_l2_norm(node: Node) -> bool:
    if not is_activation(node, get_activation("sqrt")) or not isinstance(total := node.source, Dense):
        return False
    return is_activation(total.source, get_activation("square")) and all(each.min() >= 0 for each in total.weights)


def _get_quantization_parameters(call: OperatorCall) -> tuple[Array, Array]:
    """Return the scale and the zero point, shaped to broadcast against the first input."""
    value = call.inputs[0]
    step_size, zero_point = call.get_constant(1), np.asarray(call.get_argument(2, default=0)).astype(np.float32)
    if step_size.size == 1:
        return step_size.reshape(()), zero_point.reshape(())
    axis, zero_point = call.get_axis(1), np.broadcast_to(zero_point, step_size.shape)
    if block_size := call.attributes.get("block_size"):
        blocks = np.arange(value.shape[axis]) // block_size
        call.check_result_size([*step_size.shape[:axis], len(blocks), *step_size.shape[axis + 1 :]])
        return step_size.take(blocks, axis), zero_point.take(blocks, axis)
    return align_to_axis(step_size, value.ndim, axis), align_to_axis(zero_point, value.ndim, axis)


def _apply_quantize(call: OperatorCall) -> Operand:
    value: Operand = call.inputs[0]
    step_size, zero_point = _get_quantization_parameters(call)
    dtype = get_tensor_dtype(call.attributes.get("output_dtype") or onnx.TensorProto.UINT8)
    dtype = call.get_argument(2, default=np.zeros((), dtype)).dtype
    if "int" not in dtype.name:
        raise FormatError(f"mlpalg reads quantization to integer types, not to {dtype}")
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    # A product with the reciprocal would round ties differently, such as 0.5 at a scale of 1/255.
    divisor = to_batch_tensor(step_size, value) if isinstance(value, BatchTensor) else step_size
    level = shift(activate(divide(value, divisor), "round"), zero_point - limits.min)
    return _with_dtype(shift(activate(level, "capped_relu", limits.max - limits.min), limits.min), dtype)


def _apply_dequantize(call: OperatorCall) -> Operand:
    value = call.inputs[0]
    step_size, zero_point = _get_quantization_parameters(call)
    return scale(shift(_with_dtype(value, FLOAT), -zero_point), step_size)


def _refuse_dynamic_quantization(call: OperatorCall) -> Operand:
    raise FormatError("its scale depends on all rows of a batch. Use static quantization in the QDQ format")


RULES: dict[str, Rule] = {
    "And": _create_predicate(np.logical_and, lambda a, b: reduce_operands([a, b], "min")),
    "Cast": _apply_cast,
    "CastLike": _apply_cast,
    "Ceil": lambda call: scale(_apply_floor(scale(call.inputs[0], -1)), -1),
    "DequantizeLinear": _apply_dequantize,
    "DynamicQuantizeLinear": _refuse_dynamic_quantization,
    "Equal": _create_predicate(np.equal, compare_equal),
    "Floor": lambda call: _apply_floor(call.inputs[0]),
    "Greater": _create_predicate(np.greater, _compare_greater),
    "GreaterOrEqual": _create_predicate(np.greater_equal, lambda a, b: complement(_compare_greater(b, a))),
    "IsInf": _apply_is_inf,
    "IsNaN": _apply_is_nan,
    "Less": _create_predicate(np.less, lambda a, b: _compare_greater(b, a)),
    "LessOrEqual": _create_predicate(np.less_equal, lambda a, b: complement(_compare_greater(a, b))),
    "Not": _create_predicate(np.logical_not, complement),
    "Or": _create_predicate(np.logical_or, lambda a, b: reduce_operands([a, b], "max")),
    "QuantizeLinear": _apply_quantize,
    "Sign": lambda call: compute_sign(call.inputs[0]),
    "Where": _apply_where,
    "Xor": _create_predicate(np.logical_xor, lambda a, b: _compare_nonzero(subtract(a, b))),
}
