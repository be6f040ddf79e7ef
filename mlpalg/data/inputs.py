"""What a network needs from a table. The protocols keep this package independent of the model classes."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from mlpalg.cells import StringColumn

type RawColumn = NDArray[Any] | StringColumn  # numbers, with NaN for a missing value, or text


class SchemaLike(Protocol):
    @property
    def column_count(self) -> int: ...
    @property
    def column_names(self) -> Sequence[str] | None: ...
    @property
    def tensor_column_names(self) -> Sequence[str] | None: ...
    @property
    def categorical_columns(self) -> Collection[int]: ...
    @property
    def is_identity(self) -> bool: ...
    @property
    def width(self) -> int: ...
    def encode(self, columns: Sequence[RawColumn]) -> NDArray[Any]: ...


class NetworkLike(Protocol):
    @property
    def schema(self) -> SchemaLike: ...
    @property
    def classes(self) -> Sequence[str] | None: ...
    @property
    def heads(self) -> Sequence[Any]: ...
    @property
    def outputs(self) -> int: ...
    @property
    def title(self) -> str: ...


class InputRequirement(NamedTuple):
    """The raw columns that a network reads. With neither `names` nor `column_count`, every spare column is a feature.

    Attributes:
        tensor_names: Names such as state_0, for the columns of a model with several named input tensors.
        categorical: The positions of the columns that `encode` takes as text.
        encode: Converts raw columns to the graph's input. None if finite numbers are that input as they are.
        target_names: The names of the label columns, if the network's heads or outputs imply them.
    """

    names: Sequence[str] | None = None
    column_count: int | None = None
    tensor_names: Sequence[str] | None = None
    categorical: Collection[int] = ()
    encode: Callable[[Sequence[RawColumn]], NDArray[Any]] | None = None
    title: str = "the network"
    classes: Sequence[str] = ()
    target_names: Sequence[str] = ()
    values_per_row: int = 1  # the larger of the graph's input and output widths

    @classmethod
    def from_network(cls, network: NetworkLike) -> InputRequirement:
        schema = network.schema
        return cls(
            schema.column_names,
            schema.column_count,
            schema.tensor_column_names,
            schema.categorical_columns,
            None if schema.is_identity else schema.encode,
            network.title,
            network.classes or (),
            _get_target_names(network.heads),
            max(schema.width, network.outputs),
        )


def _get_target_names(heads: Sequence[Any]) -> Sequence[str]:
    """Return a name for each label column: one for a classifier head among several, else one for each output."""
    names: list[str | None] = []
    for head in heads:
        is_classifier = head.task in ("binary", "multiclass")
        if len(heads) > 1 and (is_classifier or head.width == 1):
            names.append(head.name)
        else:
            names += [None] if is_classifier else head.output_names or [None]
    return () if None in names else list(map(str, names))
