"""Arithmetic with ONNX broadcasting. On constants it is computed; on batch tensors it creates nodes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlpalg.formats import tensors
from mlpalg.formats.onnx.tensor_loader import Array
from mlpalg.formats.onnx.values import BatchTensor, Operand, extract_row, get_common_batch_axis, to_batch_tensor
from mlpalg.formats.tensors import Tensor
from mlpalg.graph import build
from mlpalg.graph.activations import RELU, SOFTMAX, get_activation
from mlpalg.graph.nodes import Dense, L2Normalize, LayerNorm, Node, Operation, Scale
from mlpalg.graph.output_analysis import is_activation, is_probability, sums_to_one

_UFUNCS = {"max": np.maximum, "min": np.minimum, "sum": np.add}
NORMALIZATIONS: dict[str, Callable[[Node, float], Node]] = {"layer_norm": LayerNorm, "l2_normalize": L2Normalize}


def scale(value: Operand, factor: Any) -> Operand:
    if not isinstance(value, BatchTensor):
        return np.asarray(value * factor)
    value = value.with_rank(np.ndim(factor))
    tensor = value.tensor.scale(extract_row(factor, value))
    return value if tensor == value.tensor else value.with_tensor(tensor)


def shift(value: Operand, offset: Any) -> Operand:
    """Return value + offset. After a product with a constant, the offset becomes that node's bias."""
    if not isinstance(value, BatchTensor):
        return np.asarray(value + offset)
    value = value.with_rank(np.ndim(offset))
    tensor = value.tensor.scale(shift=extract_row(offset, value))
    node, source = tensor.node, value.node
    if isinstance(node, Scale) and node.source is source and not value.has_bias:
        if isinstance(source, Dense) and not source.bias.any():
            node = source.with_sources(source.sources, bias=node.shift)
        elif isinstance(source, Scale) and not source.shift.any():
            node = source.with_sources(source.sources, shift=node.shift)
    return value.with_tensor(Tensor(node, tensor.shape))._replace(has_bias=True)


def activate(value: Operand, name: str, parameter: float | None = None) -> Operand:
    """Apply an elementwise activation."""
    activation = get_activation(name, parameter)
    if isinstance(value, BatchTensor):
        return value.with_tensor(value.tensor.apply_activation(activation))
    result = value.astype(float).reshape(1, -1)
    activation.apply(result)
    return result.reshape(value.shape).astype(value.dtype)


def reduce_operands(operands: Sequence[Operand], operation: Operation) -> Operand:
    """Return the elementwise max, min or sum."""
    rank = max(operand.ndim for operand in operands)
    variables = [operand.with_rank(rank) for operand in operands if isinstance(operand, BatchTensor)]
    constants = [operand for operand in operands if not isinstance(operand, BatchTensor)]
    constant = np.asarray(functools.reduce(_UFUNCS[operation], constants) if constants else 0.0)
    if not variables:
        return constant
    result = variables[0]
    if len(variables) > 1:
        get_common_batch_axis(variables)
        result = result.with_tensor(tensors.reduce_tensors([operand.tensor for operand in variables], operation))
    if not constants:
        return result
    if operation == "sum":
        return shift(result, constant)
    if (bound := find_scalar(constant, result)) is not None:
        if operation == "max" and bound == 0:
            return activate(result, "relu")
        if operation == "min" and bound > 0 and is_activation(result.node, RELU):
            return activate(result.with_node(result.node.source), "capped_relu", bound)
    return reduce_operands([result, to_batch_tensor(constant, result)], operation)


def add(*operands: Operand) -> Operand:
    return reduce_operands(operands, "sum")


def subtract(first: Operand, second: Operand) -> Operand:
    if not isinstance(first, BatchTensor) and not isinstance(second, BatchTensor):
        return np.asarray(first - second)
    return add(first, scale(second, -1.0))


def complement(value: Operand) -> Operand:
    """Return 1 − value."""
    return shift(scale(value, -1.0), 1.0)


def multiply(first: Operand, second: Operand) -> Operand:
    if not isinstance(second, BatchTensor):
        return scale(first, second)
    if not isinstance(first, BatchTensor):
        return scale(second, first)
    return _combine_pair(tensors.multiply_tensors, first, second)


def divide(numerator: Operand, denominator: Operand) -> Operand:
    if isinstance(denominator, BatchTensor):
        numerator = to_batch_tensor(numerator, denominator)
        probabilities = _normalize_by_sum(numerator, denominator)
        return probabilities or _combine_pair(tensors.divide_tensors, numerator, denominator)
    if isinstance(numerator, BatchTensor):
        return scale(numerator, 1 / denominator.astype(float))
    if numerator.dtype.kind == "f":
        return np.asarray(numerator / denominator)
    return np.asarray((numerator - np.fmod(numerator, denominator)) // denominator)  # integer division truncates


def _combine_pair(combine: Callable[[list[Tensor]], Tensor], first: BatchTensor, second: BatchTensor) -> BatchTensor:
    first, second = first.with_rank(second.ndim), second.with_rank(first.ndim)
    batch_axis = get_common_batch_axis([first, second])
    return BatchTensor(combine([first.tensor, second.tensor]), batch_axis)


def _normalize_by_sum(values: BatchTensor, total: BatchTensor) -> BatchTensor | None:
    """Return values / Σ values as a softmax if the values are non-negative, so that the graph shows probabilities."""
    node = values.node
    if values.shape[-1:] != (node.width,) or total.shape != (*values.shape[:-1], 1):
        return None
    is_sum = isinstance(total.node, Dense) and (total.node.kernel == 1).all() and not total.node.bias.any()
    if not is_sum or total.node.source not in (node, build.activate(node, "abs")):
        return None
    if is_activation(node, get_activation("exponential")):
        return values.with_node(build.activate(node.source, SOFTMAX))
    if not is_probability(node):
        return None
    return values if sums_to_one(node) else values.with_node(build.activate(build.activate(node, "log"), SOFTMAX))


def find_scalar(constant: Array, like: BatchTensor) -> float | None:
    """Return the one value of `constant` if all entries are equal and broadcasting keeps the shape of `like`."""
    sizes = zip(range(like.ndim)[::-1], constant.shape[::-1], strict=False)
    keeps_shape = all(size in (1, like.shape[axis]) or axis == like.batch_axis for axis, size in sizes)
    if constant.ndim > like.ndim or not keeps_shape or constant.dtype.kind not in "fiub" or not constant.size:
        return None
    return float(constant.flat[0]) if (constant == constant.flat[0]).all() else None


def normalize_axes(value: BatchTensor, axes: Sequence[int], name: str, epsilon: float) -> BatchTensor:
    """Apply one of NORMALIZATIONS over `axes`."""
    return value.apply_along_axes(axes, lambda node: NORMALIZATIONS[name](node, epsilon))
