"""Rules for the operators that rearrange values without changing them, and for shape arithmetic."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats import tensors
from mlpalg.formats.onnx.encoders import look_up_embedding
from mlpalg.formats.onnx.tensor_loader import Array
from mlpalg.formats.onnx.values import (
    MIXED_ROWS_MESSAGE,
    SYMBOLIC_BATCH_SIZES,
    BatchTensor,
    Operand,
    OperatorCall,
    Rule,
    Value,
    get_common_batch_axis,
    normalize_axis,
    to_batch_tensor,
)
from mlpalg.formats.reading import check_size
from mlpalg.graph.nodes import Concat, Select


def reshape_operand(call: OperatorCall, value: Operand, shape: Sequence[int]) -> Operand:
    """Reshape `value`. `shape` includes the batch, and one of its entries may be −1."""
    size, known_size = math.prod(call.get_full_shape(value)), math.prod(entry for entry in shape if entry != -1)
    shape = [size // max(known_size, 1) if entry == -1 else entry for entry in shape]
    if math.prod(shape) != size or min(shape, default=0) < 0:
        raise FormatError(f"a tensor of shape {value.shape} does not fit the new shape")
    if not isinstance(value, BatchTensor):
        return value.reshape(shape)
    if value.batch_axis is None:
        return value.with_tensor(value.tensor.reshape(shape))
    # Rows stay separate only if a new axis starts where the batch axis did, and its size is a multiple of the batch.
    for axis, length in enumerate(shape):
        if math.prod(shape[:axis]) == math.prod(value.shape[: value.batch_axis]) and length % call.batch_size == 0:
            row_shape = [*shape[:axis], length // call.batch_size, *shape[axis + 1 :]]
            return BatchTensor(value.tensor.reshape(row_shape), axis, value.dtype)
    raise FormatError(MIXED_ROWS_MESSAGE)


def _index_axis(value: Operand, axis: int, index: Callable[[Array], Array]) -> Operand:
    """Apply an indexing function that replaces `axis` with any number of axes."""
    if not isinstance(value, BatchTensor):
        return np.asarray(index(value))
    value.check_row_axes(axis)
    tensor = value.tensor.select_columns(np.asarray(index(value.tensor.get_column_indices())))
    if value.batch_axis is None or value.batch_axis < axis:
        return value.with_tensor(tensor)
    return BatchTensor(tensor, value.batch_axis + len(tensor.shape) - value.ndim, value.dtype)


def bypass_concat(value: Operand) -> Operand:
    """Replace a selection of exactly one source of a concatenation with that source, such as p in [1 − p, p]."""
    if isinstance(value, BatchTensor) and isinstance(node := value.node, Select) and isinstance(node.source, Concat):
        for source, columns in zip(node.source.sources, node.source.split(np.arange(node.source.width)), strict=True):
            if np.array_equal(columns, node.columns):
                return value.with_node(source)
    return value


def _slice_axis(call: OperatorCall, value: Operand, axis: int, part: slice) -> Operand:
    indices = range(call.get_full_shape(value)[axis])
    if indices[part] == indices:
        return value
    return bypass_concat(_index_axis(value, axis, lambda array: array[(slice(None),) * axis + (part,)]))


def gather_operand(call: OperatorCall, axis: int, indices: Array) -> Operand:
    """Take `indices` along `axis` of the first input."""
    value = call.inputs[0]
    call.check_result_size([*value.shape[:axis], *indices.shape, *value.shape[axis + 1 :]])
    return _index_axis(value, axis, lambda array: array.take(indices, axis))


def _apply_gather(call: OperatorCall) -> Value:
    if isinstance(call.inputs[1], BatchTensor) and call.get_axis(0) == 0:
        return look_up_embedding(call, call.get_constant(0), call.inputs[1])
    return gather_operand(call, call.get_axis(0), call.get_constant(1))


def _apply_gather_nd(call: OperatorCall) -> Value:
    indices = call.get_constant(1)
    if indices.shape[-1] != 1 or call.attributes.get("batch_dims"):
        raise FormatError("mlpalg reads this operator only along one axis")
    return gather_operand(call, 0, indices[..., 0])


def _apply_reshape(call: OperatorCall) -> Value:
    old_shape, shape = call.get_full_shape(call.inputs[0]), call.get_integers(1, "shape")
    if not call.attributes.get("allowzero"):
        shape = [size or old_shape[axis] for axis, size in enumerate(shape)]
    return reshape_operand(call, call.inputs[0], shape)


def _apply_flatten(call: OperatorCall) -> Value:
    shape, axis = call.get_full_shape(call.inputs[0]), call.attributes.get("axis", 1)
    return reshape_operand(call, call.inputs[0], [math.prod(shape[:axis]), math.prod(shape[axis:])])


def _apply_squeeze(call: OperatorCall) -> Value:
    shape = call.get_full_shape(call.inputs[0])
    axes = [normalize_axis(axis, len(shape)) for axis in call.get_integers(1, "axes")]
    kept_sizes = [size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1)]
    return reshape_operand(call, call.inputs[0], kept_sizes)


def _apply_unsqueeze(call: OperatorCall) -> Value:
    shape, axes = list(call.get_full_shape(call.inputs[0])), call.get_integers(1, "axes")
    for axis in sorted(normalize_axis(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape_operand(call, call.inputs[0], shape)


def _apply_transpose(call: OperatorCall) -> Value:
    value: Operand = call.inputs[0]
    return value.transpose(call.attributes.get("perm", list(range(value.ndim))[::-1]))


def _apply_slice(call: OperatorCall) -> Value:
    value: Operand = call.inputs[0]
    starts, ends = call.get_integers(1, "starts"), call.get_integers(2, "ends")
    axes, steps = call.get_integers(3, "axes") or range(len(starts)), call.get_integers(4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        value = _slice_axis(call, value, normalize_axis(axis, value.ndim), slice(start, end, step))
    return value


def _apply_split(call: OperatorCall) -> list[Value]:
    value, axis = call.inputs[0], call.get_axis(0)
    equal_size = math.ceil(call.get_full_shape(value)[axis] / call.output_count)
    sizes = call.get_integers(1, "split") or [equal_size] * call.output_count
    return [_slice_axis(call, value, axis, slice(*bounds)) for bounds in pairwise(accumulate(sizes, initial=0))]


def _apply_split_to_sequence(call: OperatorCall) -> Value:
    """Return the parts as an object array, which represents a sequence."""
    length, sizes = call.get_full_shape(call.inputs[0])[call.get_axis(0)], call.get_constant(1)
    part_count = len(sizes) if sizes.ndim else math.ceil(length / sizes)
    check_size("a sequence", [part_count], tensors.MAX_PART_COUNT)
    split = call._replace(inputs=[call.inputs[0], np.broadcast_to(sizes, part_count)], output_count=part_count)
    return np.fromiter(_apply_split(split), object)


def apply_concat(call: OperatorCall) -> Value:
    axis = call.get_axis(1)
    call.check_result_size([sum(math.prod(value.shape) for value in call.inputs)])
    first = next((value for value in call.inputs if isinstance(value, BatchTensor)), None)
    if first is None:
        return np.concatenate(call.inputs, axis)
    first.check_row_axes(axis)
    parts = [to_batch_tensor(value, first) for value in call.inputs if math.prod(value.shape)]
    get_common_batch_axis(parts)
    return first.with_tensor(tensors.concatenate_tensors([part.tensor for part in parts], axis))


def _expand_operand(call: OperatorCall, value: Operand, shape: Sequence[int]) -> Operand:
    full_shape = np.broadcast_shapes(call.get_full_shape(value), tuple(shape))
    if isinstance(value, BatchTensor):
        value = value.with_rank(len(full_shape))
        row_shape = [value.shape[axis] if axis == value.batch_axis else size for axis, size in enumerate(full_shape)]
        return value.with_tensor(value.tensor.broadcast(tuple(row_shape)))
    if call.batch_size in SYMBOLIC_BATCH_SIZES and full_shape.count(call.batch_size) == 1:
        batch_axis = full_shape.index(call.batch_size)
        row = np.broadcast_to(value, (*full_shape[:batch_axis], 1, *full_shape[batch_axis + 1 :]))
        return call.repeat_per_row(row, batch_axis)
    return np.broadcast_to(value, full_shape)


def _apply_tile(call: OperatorCall) -> Value:
    value: Operand = call.inputs[0]
    repeats = call.get_integers(1)
    for axis, (size, count) in enumerate(zip(value.shape, repeats, strict=True)):
        if size == 1:  # possibly a constant tiled to the batch size
            value = _expand_operand(call, value, [count if index == axis else 1 for index in range(value.ndim)])
        elif count != 1:
            call.check_result_size([size, count])
            value = gather_operand(call._replace(inputs=[value]), axis, np.tile(np.arange(size), count))
        if isinstance(value, BatchTensor) and value.batch_axis == axis and count not in (1, call.batch_size):
            raise FormatError(MIXED_ROWS_MESSAGE)
    return value


def _apply_shape(call: OperatorCall) -> Value:
    shape = call.get_full_shape(call.inputs[0])
    return np.array(shape[call.attributes.get("start") : call.attributes.get("end")], np.int64)


def _apply_constant(call: OperatorCall) -> Value:
    ((name, value),) = call.attributes.items()
    if not name.startswith("value"):
        raise FormatError("mlpalg does not read sparse tensors")
    return np.asarray(value)


def _apply_constant_of_shape(call: OperatorCall) -> Value:
    return _expand_operand(call, np.asarray(call.attributes.get("value", 0.0)).reshape(()), call.get_integers(0))


def _apply_range(call: OperatorCall) -> Value:
    start, limit, step = (call.get_constant(index).item() for index in range(3))
    call.check_result_size([max(int((limit - start) / step), 0)])
    return np.asarray(np.arange(start, limit, step))


RULES: dict[str, Rule] = {
    "Concat": apply_concat,
    "Constant": _apply_constant,
    "ConstantOfShape": _apply_constant_of_shape,
    "Expand": lambda call: _expand_operand(call, call.inputs[0], call.get_integers(1)),
    "Flatten": _apply_flatten,
    "Gather": _apply_gather,
    "GatherND": _apply_gather_nd,
    "Identity": lambda call: call.inputs[0],
    "Range": _apply_range,
    "Reshape": _apply_reshape,
    "SequenceAt": lambda call: call.get_constant(0)[call.get_constant(1).item()],
    "SequenceConstruct": lambda call: np.fromiter(call.inputs, object),
    "Shape": _apply_shape,
    "Size": lambda call: np.array(math.prod(call.get_full_shape(call.inputs[0]))),
    "Slice": _apply_slice,
    "Split": _apply_split,
    "SplitToSequence": _apply_split_to_sequence,
    "Squeeze": _apply_squeeze,
    "Tile": _apply_tile,
    "Transpose": _apply_transpose,
    "Unsqueeze": _apply_unsqueeze,
}
