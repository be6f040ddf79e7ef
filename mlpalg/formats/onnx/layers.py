"""Rules for the operators that combine the units of a row: matrix products, normalizations, softmax and reductions."""

import math
import re
from collections.abc import Sequence

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.onnx import elementwise
from mlpalg.formats.onnx.arithmetic import (
    activate,
    add,
    divide,
    multiply,
    normalize_axes,
    reduce_operands,
    scale,
    shift,
    subtract,
)
from mlpalg.formats.onnx.layout import reshape_operand
from mlpalg.formats.onnx.tensor_loader import Array
from mlpalg.formats.onnx.values import (
    TRAINING_MODE_MESSAGE,
    BatchTensor,
    Operand,
    OperatorCall,
    Rule,
    Value,
    align_to_axis,
    normalize_axis,
)
from mlpalg.formats.reading import check_size
from mlpalg.formats.tensors import Tensor
from mlpalg.graph import build
from mlpalg.graph.activations import LOG_SOFTMAX, SOFTMAX, Activation
from mlpalg.graph.arrays import freeze_array
from mlpalg.graph.nodes import Dense

_DEFAULT_EPSILON = 1e-5
_DENSE_EQUATION = re.compile(r"(?P<outer>\.\.\.|\w*)(?P<input>\w),(?P<kernel>\w\w)->(?P=outer)(?P<unit>\w)")


def apply_kernel(value: BatchTensor, axes: Sequence[int], kernel: Array) -> BatchTensor:
    """Apply a kernel of inputs × units to `axes`."""
    check_size("a layer repeated along an axis", [value.node.width, kernel.shape[1]])
    shared_kernel = freeze_array(kernel, "kernel", value.node.dtype)
    return value.apply_along_axes(axes, lambda node: Dense(node, shared_kernel))


def _remove_axes(call: OperatorCall, value: Operand, axes: Sequence[int]) -> Operand:
    return reshape_operand(
        call, value, [size for axis, size in enumerate(call.get_full_shape(value)) if axis not in axes]
    )


def _swap_last_axes[Tensor: (Array, BatchTensor)](value: Tensor) -> Tensor:
    return value.transpose([*range(value.ndim - 2), value.ndim - 1, value.ndim - 2]) if value.ndim > 1 else value


def _multiply_matrices(call: OperatorCall, left: Operand, right: Operand) -> Operand:
    if isinstance(left, BatchTensor) and isinstance(right, np.ndarray):
        value, kernel, axis = left, right, left.ndim - 1
    elif isinstance(left, np.ndarray) and isinstance(right, BatchTensor):
        value, kernel, axis = right, _swap_last_axes(left), max(right.ndim - 2, 0)
    elif isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        call.check_result_size([*left.shape[:-1], *right.shape[:-2], *right.shape[-1:]])
        check_size("a product of constants", [*left.shape, *right.shape[:-2], *right.shape[-1:]])
        return np.asarray(left @ right)
    else:
        raise FormatError("both matrices depend on the model's input; mlpalg reads dense networks only")
    if kernel.ndim == 1:
        return _remove_axes(call, apply_kernel(value, [axis], kernel[:, None]), [axis])
    result = apply_kernel(value, [axis], kernel.reshape(kernel.shape[-2:]))
    return result.with_rank(kernel.ndim + min(value.ndim - 2, 0))


def _apply_gemm(call: OperatorCall) -> Value | list[Value]:
    """Compute alpha · A · B + beta · C. MatMul and onnxruntime's fused operators are special cases."""
    if call.attributes.get("transBatchA") or call.attributes.get("transBatchB"):
        raise FormatError("mlpalg does not read products with transposed batch axes")
    left, right = _get_gemm_operand(call, 0, "transA"), _get_gemm_operand(call, 1, "transB")
    alpha, beta = call.attributes.get("alpha", 1.0), call.attributes.get("beta", 1.0)
    if alpha != 1:
        left, right = (scale(left, alpha), right) if isinstance(right, BatchTensor) else (left, scale(right, alpha))
    result = _multiply_matrices(call, left, right)
    if len(call.inputs) > 2 and call.inputs[2] is not None and beta != 0:
        call.check_result_size(np.broadcast_shapes(result.shape, call.inputs[2].shape))
        result = add(result, scale(call.inputs[2], beta))
    if "activation" not in call.attributes:
        return result
    attributes = {name.partition("activation_")[2]: value for name, value in call.attributes.items()}
    activation = call._replace(operator=call.attributes["activation"].decode(), inputs=[result], attributes=attributes)
    return elementwise.RULES[activation.operator](activation)


def _get_gemm_operand(call: OperatorCall, index: int, transpose_attribute: str) -> Operand:
    value = call.inputs[index]
    # Opset 29 keeps the leading axes of A. Before it, MATLAB and Caffe2 relied on Gemm flattening them.
    if call.operator == "Gemm" and value.ndim > 2 and call.opset < 29:
        value = reshape_operand(call, value, [call.get_full_shape(value)[0], -1])
    operand: Operand = _swap_last_axes(value) if call.attributes.get(transpose_attribute) else value
    return operand


def _apply_einsum(call: OperatorCall) -> Value:
    """Read the equation of a dense layer, such as "bi,oi->bo" or "...i,io->...o"."""
    equation = call.attributes["equation"].decode().replace(" ", "")
    match = _DENSE_EQUATION.fullmatch(equation)
    labels = match["outer"].strip(".") + match["input"] + match["unit"] if match else ""
    if not match or len(set(labels)) < len(labels) or sorted(match["kernel"]) != sorted(labels[-2:]):
        raise FormatError(f"the equation {equation!r} is not that of a dense layer")
    kernel = call.get_constant(1)
    return _multiply_matrices(call, call.inputs[0], kernel if match["kernel"] == labels[-2:] else kernel.T)


def _apply_pad(call: OperatorCall) -> Value:
    value, pads = call.get_batch_tensor(), call.get_integers(1, "pads")
    if call.attributes.get("mode", b"constant") != b"constant" or min(pads) < 0:
        raise FormatError("mlpalg reads Pad only in the mode constant, and with pads that are not negative")
    pad_widths = np.zeros((value.ndim, 2), np.int64)
    pad_widths[call.get_integers(3) or slice(None)] = np.reshape(pads, (2, -1)).T
    value.check_row_axes(*np.flatnonzero(pad_widths.any(axis=1)))
    call.check_result_size((pad_widths.sum(axis=1) + value.shape).tolist())
    constant = build.scale(build.select(value.node, [0]), 0.0, call.get_argument(2, "value", 0.0))
    extended = build.concat([value.node, constant])
    indices = np.pad(value.tensor.get_column_indices(), pad_widths, constant_values=value.node.width)
    return value.with_tensor(Tensor(extended, (extended.width,)).select_columns(indices))


def _apply_convolution(call: OperatorCall) -> Value:
    """Read a convolution whose kernel covers the whole input, which is how MATLAB exports a dense layer."""
    value, kernel, attributes = call.get_batch_tensor(), call.get_constant(1), call.attributes
    is_auto_padded = b"SAME" in attributes.get("auto_pad", b"") and math.prod(kernel.shape[2:]) > 1
    is_sparse = max(attributes.get("dilations", [1])) > 1 or attributes.get("group", 1) != 1
    if kernel.shape[1:] != value.shape[1:] or any(attributes.get("pads", ())) or is_auto_padded or is_sparse:
        raise FormatError("it is a convolution; mlpalg reads dense networks only")
    result = apply_kernel(value, range(1, value.ndim), kernel.reshape(len(kernel), -1).T)
    result = result.with_tensor(result.tensor.reshape([result.shape[0], -1, *[1] * (value.ndim - 2)]))
    return shift(result, align_to_axis(np.asarray(call.get_argument(2, default=0.0)), value.ndim))


def _apply_batch_normalization(call: OperatorCall) -> Value:
    if call.attributes.get("training_mode") or call.output_count > 1:
        raise FormatError(TRAINING_MODE_MESSAGE)
    value, epsilon = call.get_batch_tensor(), call.attributes.get("epsilon", _DEFAULT_EPSILON)
    gain, bias, mean, variance = (align_to_axis(call.get_constant(i), value.ndim).astype(float) for i in range(1, 5))
    return shift(scale(shift(value, -mean), gain / np.sqrt(variance + epsilon)), bias)


def _apply_layer_normalization(call: OperatorCall) -> Value:
    value, epsilon = call.get_batch_tensor(), call.attributes.get("epsilon", _DEFAULT_EPSILON)
    normalized = normalize_axes(value, range(call.get_axis(-1), value.ndim), "layer_norm", epsilon)
    return shift(multiply(normalized, call.inputs[1]), call.get_argument(2, default=0.0))


def _apply_instance_normalization(call: OperatorCall) -> Value:
    """PyTorch exports GroupNorm as this operator."""
    value, epsilon = call.get_batch_tensor(), call.attributes.get("epsilon", _DEFAULT_EPSILON)
    gain, bias = (align_to_axis(call.get_constant(index), value.ndim) for index in (1, 2))
    return shift(scale(normalize_axes(value, range(2, value.ndim), "layer_norm", epsilon), gain), bias)


def _apply_rms_normalization(call: OperatorCall) -> Value:
    value, epsilon = call.get_batch_tensor(), call.attributes.get("epsilon", _DEFAULT_EPSILON)
    mean_square = reduce_axes(activate(value, "square"), range(call.get_axis(-1), value.ndim), "Mean")
    return multiply(divide(value, activate(shift(mean_square, epsilon), "sqrt")), call.inputs[1])


def divide_by_norm(value: Operand, norm: Operand) -> Operand:
    """Return value / norm for a non-negative `norm`, and 0 where both are 0."""
    return divide(value, reduce_operands([norm, np.array(np.finfo(np.float32).tiny)], "max"))


def _apply_lp_normalization(call: OperatorCall) -> Value:
    value, axes, order = call.inputs[0], [call.get_axis(-1)], call.attributes.get("p", 2)
    if order == 2 and isinstance(value, BatchTensor):
        return normalize_axes(value, axes, "l2_normalize", 0.0)
    return divide_by_norm(value, reduce_axes(value, axes, f"L{order}"))


def _apply_softmax(call: OperatorCall, activation: Activation) -> Value:
    value = call.get_batch_tensor()
    # Before opset 13, the softmax covers all axes from `axis` on.
    axes = [call.get_axis(-1)] if call.opset >= 13 else range(call.get_axis(min(1, value.ndim - 1)), value.ndim)
    return value.apply_along_axes(axes, lambda node: build.activate(node, activation))


def reduce_axes(value: Operand, axes: Sequence[int], kind: str) -> Operand:
    """Apply the operator Reduce`kind` over `axes`, which keep size 1."""
    match kind:
        case "L1":
            return reduce_axes(activate(value, "abs"), axes, "Sum")
        case "SumSquare":
            return reduce_axes(activate(value, "square"), axes, "Sum")
        case "L2":
            return activate(reduce_axes(value, axes, "SumSquare"), "sqrt")
        case "LogSum":
            return activate(reduce_axes(value, axes, "Sum"), "log")
        case "LogSumExp":
            maximum = reduce_axes(value, axes, "Max")
            return add(maximum, reduce_axes(activate(subtract(value, maximum), "exponential"), axes, "LogSum"))
    if not isinstance(value, BatchTensor):
        return np.asarray(getattr(np, kind.lower())(value, tuple(axes), keepdims=True)).astype(value.dtype)
    value.check_row_axes(*axes)
    return value.with_tensor(value.tensor.reduce_axes(axes, kind.lower()))


def _apply_reduction(call: OperatorCall) -> Value:
    value: Operand = call.inputs[0]
    axes = [normalize_axis(axis, value.ndim) for axis in call.get_integers(1, "axes")]
    if not axes and call.attributes.get("noop_with_empty_axes"):
        # No axis is reduced, but the elementwise steps of operators such as ReduceL1 still apply.
        shape = call.get_full_shape(value)
        reduced = reduce_axes(
            reshape_operand(call, value, [*shape, 1]), [value.ndim], call.operator.removeprefix("Reduce")
        )
        return reshape_operand(call, reduced, shape)
    axes = axes or list(range(value.ndim))
    result = reduce_axes(value, axes, call.operator.removeprefix("Reduce"))
    return result if call.attributes.get("keepdims", 1) else _remove_axes(call, result, axes)


_REDUCTION_KINDS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")

RULES: dict[str, Rule] = {
    **dict.fromkeys(("Gemm", "MatMul", "FusedGemm", "FusedMatMul"), _apply_gemm),
    **{f"Reduce{kind}": _apply_reduction for kind in _REDUCTION_KINDS},
    "BatchNormalization": _apply_batch_normalization,
    "Conv": _apply_convolution,
    "Einsum": _apply_einsum,
    "GlobalAveragePool": lambda call: reduce_axes(call.inputs[0], range(2, call.inputs[0].ndim), "Mean"),
    "InstanceNormalization": _apply_instance_normalization,
    "LayerNormalization": _apply_layer_normalization,
    "LogSoftmax": lambda call: _apply_softmax(call, LOG_SOFTMAX),
    "LpNormalization": _apply_lp_normalization,
    "Pad": _apply_pad,
    "RMSNormalization": _apply_rms_normalization,
    "Softmax": lambda call: _apply_softmax(call, SOFTMAX),
}
