"""The limits on what one pickle may make the parser compute and allocate."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlpalg.errors import FormatError

MAX_OPCODES = 2_000_000
MAX_DEPTH = 200
_BASE_BYTES = 1 << 26
_BYTES_PER_INPUT_BYTE = 8


class _Extent(NamedTuple):
    """The nesting depth of a container, and the bytes of the arrays in it, counting each use of a shared one."""

    depth: int = 0
    byte_count: int = 0
    container: Any = None  # this reference keeps its id unique


_EMPTY_EXTENT = _Extent()


class Budget:
    """Counts opcodes, copied bytes and nesting depth. Nested pickles share the budget of the outer one."""

    def __init__(self, input_size: int) -> None:
        self._opcode_count = 0
        self._remaining_bytes = _BASE_BYTES
        self._extents: dict[int, _Extent] = {}  # by id
        self.add_input(input_size)

    def add_input(self, input_size: int) -> None:
        self._remaining_bytes += _BYTES_PER_INPUT_BYTE * input_size

    def count_opcode(self) -> None:
        self._opcode_count += 1
        if self._opcode_count > MAX_OPCODES:
            raise FormatError(f"the pickle has more than {MAX_OPCODES:,} opcodes, which is the limit")

    def reserve_bytes(self, byte_count: int) -> None:
        """Account for a copy before it is made. A memoized value can be copied any number of times."""
        self._remaining_bytes -= byte_count
        if self._remaining_bytes < 0:
            raise FormatError("the pickle expands to much more data than the file holds")

    def count_reuse(self, value: Any) -> None:
        """Account for another reference to a memoized value. A reader copies its arrays at each one."""
        self.reserve_bytes(self._count_array_bytes(value))

    def register_children(self, container: Any, children: Sequence[Any]) -> None:
        """Update the extent of `container`. Deallocating deeply nested arrays would overflow the C stack."""
        child_depth = max((self._get_extent(child).depth for child in children), default=0)
        if child_depth >= MAX_DEPTH:
            raise FormatError(f"the pickle nests objects more than {MAX_DEPTH} deep, which is the limit")
        depth, byte_count, _ = self._get_extent(container)
        byte_count += sum(map(self._count_array_bytes, children))
        self._extents[id(container)] = _Extent(max(child_depth + 1, depth), byte_count, container)

    def _get_extent(self, value: Any) -> _Extent:
        return self._extents.get(id(value), _EMPTY_EXTENT)

    def _count_array_bytes(self, value: Any) -> int:
        return self._get_extent(value).byte_count + (value.nbytes if isinstance(value, np.ndarray) else 0)
