"""The declared inputs of an ONNX graph: their shapes, element types and batch axes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx

from mlpalg.errors import FormatError, format_list
from mlpalg.formats.onnx.values import SYMBOLIC_BATCH_SIZES
from mlpalg.formats.reading import MAX_WIDTH, check_size
from mlpalg.formats.tensors import Shape

type Dimensions = list[int | None]  # None is a dynamic size

_WIDTH_PRESERVING_OPERATORS = ("Add", "Cast", "Div", "Identity", "Imputer", "Mul", "Scaler", "Sub")


class GraphInput(NamedTuple):
    """An input whose `shape` has size 1 on `batch_axis`, which is None if the model takes one row at a time."""

    name: str
    element_type: int
    shape: Shape
    batch_axis: int | None


def read_inputs(graph: onnx.GraphProto) -> tuple[list[GraphInput], Sequence[int]]:
    """Return the inputs, and the batch sizes at which the graph must compute the same function of a row."""
    initializer_names = {tensor.name for tensor in graph.initializer}
    entries = [entry for entry in graph.input if entry.name not in initializer_names]
    if not entries or not graph.output:
        raise FormatError("it is damaged, or not a model: its graph has no input or no output")
    dimensions = {entry.name: _get_dimensions(entry, graph) for entry in entries}
    batch_axes, batch_sizes = _find_batch_axes(dimensions)
    inputs = []
    for entry, batch_axis in zip(entries, batch_axes, strict=True):
        shape = tuple(1 if axis == batch_axis else size or 1 for axis, size in enumerate(dimensions[entry.name]))
        check_size(f"its input {entry.name!r}", shape, MAX_WIDTH)
        inputs.append(GraphInput(entry.name, entry.type.tensor_type.elem_type, shape, batch_axis))
    return inputs, batch_sizes


def _get_dimensions(entry: onnx.ValueInfoProto, graph: onnx.GraphProto) -> Dimensions:
    tensor_type = entry.type.tensor_type
    if not tensor_type.elem_type or "complex" in format_element_type(tensor_type.elem_type):
        raise FormatError(f"its input {entry.name!r} is not a tensor of real numbers or text")
    dimensions: Dimensions = [size.dim_value if size.dim_value > 0 else None for size in tensor_type.shape.dim]
    if not tensor_type.HasField("shape") or dimensions == [None, None]:
        dimensions = [None, _infer_width(entry.name, graph)]
    if dimensions.count(None) > 1:
        raise FormatError(f"its input {entry.name!r} has a dynamic axis other than the batch")
    return dimensions


def _infer_width(name: str, graph: onnx.GraphProto) -> int | None:
    """Return the width that the first layer requires of an input that declares none."""
    shapes: dict[str, Sequence[int]] = {tensor.name: tensor.dims for tensor in graph.initializer}
    for node in graph.node:
        if node.input[:1] != [name]:
            continue
        if node.op_type in ("Gemm", "MatMul") and node.input[1] in shapes:
            return shapes[node.input[1]][any(entry.name == "transB" and entry.i for entry in node.attribute)]
        if node.op_type in _WIDTH_PRESERVING_OPERATORS:
            name = node.output[0]
    return None


def _find_batch_axes(dimensions: dict[str, Dimensions]) -> tuple[Sequence[int | None], Sequence[int]]:
    static_names = [repr(name) for name, sizes in dimensions.items() if None not in sizes]
    if not static_names:
        return [sizes.index(None) for sizes in dimensions.values()], SYMBOLIC_BATCH_SIZES
    if len(static_names) < len(dimensions):
        raise FormatError(
            f"unlike its other inputs, {format_list(static_names)} cannot take a batch. tf2onnx omits the statistics "
            "of a Normalization layer in this way: if that is the cause, use the Keras file itself."
        )
    batch_size, *other_sizes = {(sizes or [1])[0] or 1 for sizes in dimensions.values()}
    if batch_size == 1 or other_sizes or max(map(len, dimensions.values())) == 1:
        return [None] * len(dimensions), [1]
    return [0] * len(dimensions), [batch_size]


def infer_dtype(graph: onnx.GraphProto) -> np.dtype[np.floating]:
    """Return float64 if the graph computes in it. An input that is only cast to another type does not count."""
    double = onnx.TensorProto.DOUBLE
    used_names = {name for node in graph.node if node.op_type != "Cast" for name in node.input}
    double_names = {entry.name for entry in graph.input if entry.type.tensor_type.elem_type == double}
    double_names |= {tensor.name for tensor in graph.initializer if tensor.data_type == double}
    has_double_output = any(entry.type.tensor_type.elem_type == double for entry in graph.output)
    return np.dtype(np.float64 if has_double_output or double_names & used_names else np.float32)


def format_element_type(element_type: int) -> str:
    """Return the numpy name of an ONNX element type, or "string"."""
    is_string = element_type == onnx.TensorProto.STRING
    return "string" if is_string else onnx.helper.tensor_dtype_to_np_dtype(element_type).name


def parse_element_type(name: str) -> int:
    """Invert `format_element_type`."""
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(object if name == "string" else name)))
