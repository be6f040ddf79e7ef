"""The inert stand-ins for the classes, functions and objects that a pickle names."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MAX_KEY_LENGTH = 1000


@dataclass(frozen=True, slots=True)
class Global:
    """A reference to a class or function, such as `numpy.float64` as the value of a parameter."""

    name: str  # module and qualified name


@dataclass(eq=False, repr=False, slots=True)
class Record:
    """An object that `pickle.load` would create by calling the class or function `name`.

    Records and containers may be shared or cyclic, so a traversal needs a set of visited objects or a step limit.
    """

    name: str  # module and qualified name
    args: tuple[Any, ...] = ()
    kwargs: dict[Any, Any] = field(default_factory=dict)
    state: Any = None  # the argument of __setstate__
    list_items: list[Any] = field(default_factory=list)  # of a list subclass
    dict_items: dict[Any, Any] = field(default_factory=dict)  # of a dict subclass

    @property
    def class_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def attributes(self) -> dict[Any, Any]:
        """The instance dictionary. It is empty if the class pickles its state in another form."""
        return self.state if isinstance(self.state, dict) else {}

    def __repr__(self) -> str:
        return f"<{self.name}>"


def make_key(value: Any) -> Any:
    """Return `value` as a dict key or set member that hashes and compares in constant time.

    A tuple, a long string or a large integer is wrapped as `Record("key", (value,))`: hashing a tuple of shared tuples
    takes exponential time, and large integers can be chosen to collide.
    """
    match value:
        case None | float() | Global() | Record():
            return value
        case int() if value.bit_length() <= 64:
            return value
        case str() | bytes() if len(value) <= _MAX_KEY_LENGTH:
            return value
        case _:
            return Record("key", (value,))


def iterate_records(root: Any) -> Iterator[Record]:
    """Yield each record that is reachable from `root` once, parents before their children."""
    visited_ids = set()
    pending = [root]
    while pending:
        value = pending.pop()
        if id(value) not in visited_ids:
            visited_ids.add(id(value))
            if isinstance(value, Record):
                yield value
            pending.extend(reversed(_list_children(value)))


def _list_children(value: Any) -> list[Any]:
    match value:
        case Record():
            return [value.args, value.kwargs, value.state, value.list_items, value.dict_items]
        case dict():
            return list(value.values())
        case list() | tuple():
            return list(value)
        case np.ndarray() if value.dtype.hasobject:
            return list(np.asarray(value).flat)
        case _:
            return []


def describe_value(value: Any) -> str:
    """Name the type of a parsed value for a message. `repr` of shared containers can take exponential time."""
    return value.name if isinstance(value, Record | Global) else type(value).__name__
