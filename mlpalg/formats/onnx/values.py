"""The values that the interpreter assigns to ONNX tensors, and the arguments of an operator rule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.feature_table import FeatureTable
from mlpalg.formats.onnx.tensor_loader import Array
from mlpalg.formats.reading import check_size
from mlpalg.formats.tensors import Shape, Tensor
from mlpalg.graph.nodes import Node, Scale

# Shape arithmetic needs a definite batch size. These primes represent a dynamic one: no width is a multiple of them.
SYMBOLIC_BATCH_SIZES = (10_000_019, 10_000_079)
MIXED_ROWS_MESSAGE = "it mixes the rows of a batch; mlpalg reads networks that compute each row independently"
TRAINING_MODE_MESSAGE = "it is in training mode. Export the model for inference: in PyTorch, after model.eval()"

FLOAT, BOOL = np.dtype(np.float32), np.dtype(np.bool_)


class BatchTensor(NamedTuple):
    """A tensor that depends on the model's input.

    Attributes:
        tensor: The part that belongs to one row, with all of the ONNX tensor's axes.
        batch_axis: The axis along which these parts form the batch. None if the model takes one row at a time.
        dtype: The ONNX element type. Every floating-point type is FLOAT, and is computed in the network's dtype.
        has_bias: Whether the last operator added a constant, so that a further one is a separate layer.
        classes: The class labels of the columns, from ZipMap.
    """

    tensor: Tensor
    batch_axis: int | None
    dtype: np.dtype[Any] = FLOAT
    has_bias: bool = False
    classes: tuple[str, ...] | None = None

    @property
    def node(self) -> Node:
        return self.tensor.node

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def with_tensor(self, tensor: Tensor) -> BatchTensor:
        return BatchTensor(tensor, self.batch_axis, self.dtype)

    def with_node(self, node: Node) -> BatchTensor:
        return self.with_tensor(Tensor(node, self.shape))

    def with_dtype(self, dtype: np.dtype[Any]) -> BatchTensor:
        return self._replace(dtype=dtype)

    def with_rank(self, rank: int) -> BatchTensor:
        """Prepend axes of size 1, as broadcasting does."""
        axis_count = max(rank - self.ndim, 0)
        batch_axis = None if self.batch_axis is None else self.batch_axis + axis_count
        return self._replace(tensor=Tensor(self.node, (1,) * axis_count + self.shape), batch_axis=batch_axis)

    def transpose(self, permutation: Sequence[int]) -> BatchTensor:
        batch_axis = None if self.batch_axis is None else list(permutation).index(self.batch_axis)
        return BatchTensor(self.tensor.transpose(permutation), batch_axis, self.dtype)

    def apply_along_axes(self, axes: Sequence[int], create_node: Callable[[Node], Node]) -> BatchTensor:
        self.check_row_axes(*axes)
        return self.with_tensor(self.tensor.apply_along_axes(axes, create_node))

    def check_row_axes(self, *axes: int) -> None:
        """Raise FormatError if `axes` includes the batch axis."""
        if self.batch_axis in axes:
            raise FormatError(MIXED_ROWS_MESSAGE)


@dataclass(frozen=True)
class Unsupported:
    """The result of an operator that has no equivalent node. It is an error only if an output depends on it."""

    reason: str


@dataclass(frozen=True)
class IntegerCast(Unsupported):
    """A floating-point tensor cast to an integer type. An encoder can look it up, and a cast back truncates it."""

    source: BatchTensor


class Argmax(NamedTuple):
    """The index of the largest column of `scores`, or its label in `classes`."""

    scores: Node
    classes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Labels(Unsupported):
    """Predicted labels, one column for each classifier. They may be an output if their scores are one too."""

    columns: tuple[Argmax, ...]


type Operand = Array | BatchTensor
type Value = Operand | Unsupported


class OperatorCall(NamedTuple):
    """One ONNX node with its inputs resolved."""

    operator: str
    description: str  # identifies the node in error messages
    inputs: Sequence[Any]  # values, and None for an omitted optional input
    attributes: Mapping[str, Any]
    output_count: int
    opset: int
    batch_size: int
    max_result_size: int
    features: FeatureTable

    def get_batch_tensor(self, index: int = 0) -> BatchTensor:
        value = self.inputs[index]
        if not isinstance(value, BatchTensor):
            raise FormatError(f"its input {index} must depend on the model's input")
        return value

    def get_constant(self, index: int) -> Array:
        value = self.inputs[index]
        if not isinstance(value, np.ndarray):
            raise FormatError(f"its input {index} must be a constant")
        return value

    def get_argument(self, index: int, name: str = "", default: Any = None) -> Any:
        """Return a constant that is the optional input `index` in new opsets and the attribute `name` in old ones."""
        if index < len(self.inputs) and self.inputs[index] is not None:
            return self.get_constant(index)
        return self.attributes.get(name, default)

    def get_integers(self, index: int, name: str = "") -> list[int]:
        return [int(entry) for entry in np.ravel(self.get_argument(index, name, []))]

    def get_axis(self, default: int) -> int:
        """Return the attribute `axis` as a non-negative axis of the first input."""
        return normalize_axis(self.attributes.get("axis", default), self.inputs[0].ndim)

    def get_full_shape(self, value: Operand) -> Shape:
        """Return the shape of the ONNX tensor, which includes all rows of the batch."""
        batch_axis = value.batch_axis if isinstance(value, BatchTensor) else None
        return tuple(size * self.batch_size if axis == batch_axis else size for axis, size in enumerate(value.shape))

    def check_result_size(self, shape: Sequence[int]) -> None:
        check_size("its result", shape, self.max_result_size)

    def repeat_per_row(self, constant: Array, batch_axis: int | None) -> BatchTensor:
        """Return the tensor that holds `constant` for each row of the batch."""
        tensor = Tensor(self.features.placeholder, (1,) * constant.ndim).broadcast(constant.shape)
        dtype = FLOAT if constant.dtype.kind == "f" else constant.dtype
        return BatchTensor(tensor.scale(0.0, constant), batch_axis, dtype)

    def find_row_constant(self, value: Value | None) -> Array | None:
        """Return the constant if `value` is a result of `repeat_per_row`."""
        if not isinstance(value, BatchTensor) or not isinstance(node := value.node, Scale):
            return None
        if node.factor.any() or not self.features.is_placeholder(node.source):
            return None
        return node.shift.reshape(value.shape).astype(node.dtype if value.dtype == FLOAT else value.dtype)


type Rule = Callable[[OperatorCall], Value | list[Value]]


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise FormatError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def get_common_batch_axis(operands: Sequence[BatchTensor]) -> int | None:
    """Return the batch axis of tensors of one rank. They must lay out their rows identically."""
    layouts = {(value.batch_axis, value.batch_axis is None or value.shape[value.batch_axis]) for value in operands}
    if len(layouts) > 1:
        raise FormatError(MIXED_ROWS_MESSAGE)
    return operands[0].batch_axis


def to_batch_tensor(value: Operand, like: BatchTensor) -> BatchTensor:
    """Return a constant as 0 · (a unit of `like`) + constant, so that it can be the source of a node."""
    if isinstance(value, BatchTensor):
        return value
    like = like.with_rank(value.ndim)
    constant = extract_row(value, like)
    shape = tuple(like.shape[axis] if axis == like.batch_axis else size for axis, size in enumerate(constant.shape))
    return like.with_tensor(like.tensor.select_columns(np.zeros(shape, np.int64)).scale(0.0, constant))


def extract_row(constant: Any, like: BatchTensor) -> Array:
    """Return the part of `constant` that applies to one row of `like`. It must be equal for all rows."""
    array: Array = np.array(constant, ndmin=like.ndim, copy=None)
    if like.batch_axis is None or array.shape[like.batch_axis] == 1:
        return array
    first_row = array.take([0], like.batch_axis)
    if not (array == first_row).all():
        raise FormatError("its constant differs between the rows of a batch")
    return first_row


def align_to_axis(constant: Array, rank: int, axis: int = 1) -> Array:
    """Append axes to `constant` so that it broadcasts from `axis` on in a tensor of that `rank`."""
    return constant.reshape(constant.shape + (1,) * (rank - axis - constant.ndim))


def format_labels(labels: Any) -> tuple[str, ...]:
    """Return the entries of a label attribute or tensor as strings."""
    entries = labels.ravel().tolist() if isinstance(labels, np.ndarray) else labels
    return tuple(label.decode() if isinstance(label, bytes) else str(label) for label in entries)
