"""The rules that every node kind implements, and the input node.

Nodes are equal when they compute the same function in the same way, so a set or dict of nodes holds an equal subgraph
once, wherever its copies came from.
"""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from mlpalg.errors import NetworkError
from mlpalg.graph.arrays import Floats, Integers, Mask, compute_array_digest


class UnitSelection(Protocol):
    """The part of a graph that has already been rebuilt with fewer units."""

    def get_units(self, node: Node) -> Integers:
        """Return the indices of the units of `node` that are kept."""

    def select(self, node: Node, units: Integers) -> Node:
        """Return a rebuilt node that computes these units of `node`, all of which are kept."""


class Node(ABC):
    """An immutable operation whose value is an array of rows × `width`.

    Attributes:
        sources: The nodes whose values it reads.
        input_width: The width of the one Input that it depends on.
        dtype: The precision of that Input, and so of all weights and values.
        attributes: The constructor's arguments other than the sources.
        name: The name of the layer in the source file, or None. Equality ignores it.
        digest: A hash of the kind, the attributes and the sources' digests.
    """

    sources: tuple[Node, ...]
    width: int
    input_width: int
    dtype: np.dtype[Any]
    attributes: dict[str, Any]
    name: str | None = None
    digest: bytes

    weight_names: ClassVar[tuple[str, ...]] = ()  # the attributes that training may change

    def _initialize(self, sources: Sequence[Node], width: int, /, **attributes: Any) -> None:
        inputs = {(source.input_width, source.dtype) for source in sources} or {(width, attributes["dtype"])}
        if len(inputs) > 1:
            described = sorted(f"{input_width} × {dtype}" for input_width, dtype in inputs)
            raise NetworkError(f"a network has one input, but these nodes read inputs of widths {described}")
        if width < 1:
            raise NetworkError("a layer must have at least one unit")
        digest = hashlib.sha256(f"{type(self).__name__} {width} {len(sources)}".encode())
        for source in sources:
            digest.update(source.digest)
        for value in attributes.values():
            digest.update(compute_array_digest(value) if isinstance(value, np.ndarray) else repr(value).encode())
        input_width, dtype = inputs.pop()
        vars(self).update(attributes, attributes=attributes, sources=tuple(sources), digest=digest.digest())
        vars(self).update(width=width, input_width=input_width, dtype=dtype)

    # Structure

    @classmethod
    @abstractmethod
    def from_sources(cls, sources: Sequence[Node], **attributes: Any) -> Node:
        """Call the constructor in a way that is the same for all kinds."""

    def with_sources(self, sources: Sequence[Node], **attributes: Any) -> Node:
        """Return a node of the same kind and name on other sources, with any given attributes replaced."""
        return self.from_sources(sources, **self.attributes | attributes).with_name(self.name)

    def with_name(self, name: str | None) -> Self:
        if name == self.name:
            return self
        renamed = copy.copy(self)
        vars(renamed)["name"] = name
        return renamed

    @property
    def source(self) -> Node:
        """The source of a node that has exactly one."""
        (source,) = self.sources
        return source

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def weights(self) -> tuple[Floats, ...]:
        return tuple(self.attributes[name] for name in self.weight_names)

    @property
    def parameter_count(self) -> int:
        return sum(weight.size for weight in self.weights)

    @property
    def is_affine(self) -> bool:
        return False

    @property
    def is_separable(self) -> bool:
        """Whether some of the units can be computed without the others."""
        return True

    # Numerical rules. `weights` is `self.weights`, or their current values during training.

    @abstractmethod
    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        """Return the value as a new array, or with `overwrite` possibly in the memory of `sources[0]`."""

    def bind_forward(self, overwrite: bool) -> Callable[..., Floats]:
        """Return `forward` with the node's own weights, as a function of the sources' values.

        On a single row, calls and views cost more than the arithmetic, so the most common kinds bind more than this.
        """
        weights = self.weights
        return lambda *sources: self.forward(sources, weights, overwrite)

    @abstractmethod
    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        """Return the vector-Jacobian product for each source. No argument is modified."""

    def compute_weight_gradients(self, gradient: Floats, sources: Sequence[Floats], out: Sequence[Floats]) -> None:
        """Write the gradient of each weight, summed over the rows, into `out`."""
        raise NotImplementedError(f"{self.kind} has no weights")

    @abstractmethod
    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        """Return lower and upper bounds as 2 × width, given those of each source. They may be infinite."""

    # Unit selection. The defaults are those of an elementwise operation.

    def find_required_units(self, units: Mask) -> list[Mask]:
        """Return, for each source, the units on which these units depend."""
        return [units] * len(self.sources)

    def select_units(self, units: Integers, selection: UnitSelection) -> Node:
        """Return a node that computes only these units, from the rebuilt sources."""
        return self.with_sources([selection.select(source, units) for source in self.sources])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("nodes are immutable")

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of width {self.width}>"


class UnaryNode(Node):
    """A node whose constructor takes one source."""

    @classmethod
    def from_sources(cls, sources: Sequence[Node], **attributes: Any) -> Node:
        return cls(*sources, **attributes)


class VariadicNode(Node):
    """A node whose constructor takes a sequence of sources."""

    @classmethod
    def from_sources(cls, sources: Sequence[Node], **attributes: Any) -> Node:
        constructor: Any = cls
        node: Node = constructor(sources, **attributes)
        return node


class Input(Node):
    """The encoded features."""

    def __init__(self, width: int, dtype: DTypeLike = np.float32) -> None:
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise NetworkError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
        self._initialize((), int(width), width=int(width), dtype=np.dtype(dtype))

    @classmethod
    def from_sources(cls, sources: Sequence[Node], **attributes: Any) -> Node:
        return cls(**attributes)

    def forward(self, sources: Sequence[Floats], weights: Sequence[Floats], overwrite: bool = False) -> Floats:
        raise NotImplementedError("the value of the input is supplied by the caller")

    def backward(
        self, gradient: Floats, sources: Sequence[Floats], output: Floats, weights: Sequence[Floats]
    ) -> list[Floats]:
        return []

    def compute_bounds(self, sources: Sequence[Floats]) -> Floats:
        return repeat_bounds(-np.inf, np.inf, self.width)


def repeat_bounds(lower: float, upper: float, width: int) -> Floats:
    """Return the same bounds for every unit, as 2 × width."""
    return np.repeat(np.array([[lower], [upper]], float), width, axis=1)
