"""Batches of subproblems, and the priority queue of those that are still open."""

import heapq
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlpalg.graph.arrays import Floats, Integers

MAX_SPLIT_COUNT = 4

_MAX_BEST_FIRST_BYTES = 384 << 20
_GROUP_SIZE = 32


class Domains(NamedTuple):
    """Subproblems, one in each row. Each is a part of the box of one case of a `Problem`.

    Attributes:
        lower, upper: Bounds on the inputs and the pre-activations. A split tightens one of them.
        slopes: The lower slope α of each ReLU, or NaN before the first optimization.
        phases: +1 where a split raised a unit's lower bound, −1 where it reduced the upper bound, else 0.
        multipliers: The Lagrange multiplier β ≥ 0 of that bound. Both have no columns if only inputs are split.
        bound: A proved lower bound on the margin.
        priority: Lower values are searched first.
        share: The domain's share of the search tree.
        splits: The variables to split next, best first, or −1.
    """

    cases: Integers
    lower: Floats
    upper: Floats
    slopes: Floats
    phases: NDArray[np.int8]
    multipliers: Floats
    bound: Floats
    priority: Floats
    share: Floats
    splits: Integers

    @classmethod
    def concatenate(cls, batches: Sequence[Domains]) -> Domains:
        return batches[0] if len(batches) == 1 else cls(*map(np.concatenate, zip(*batches, strict=True)))

    @property
    def size(self) -> int:
        return len(self.cases)

    @property
    def byte_count(self) -> int:
        return sum(field.nbytes for field in self)

    def select(self, rows: Any) -> Domains:
        return Domains(*(field[rows] for field in self))


class DomainQueue:
    """Groups of domains in order of priority. Past a memory limit the newest come first, so that it stops growing."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, float, Domains]] = []
        self._counter = itertools.count(0, -1)
        self._byte_count = 0
        self.size, self.share = 0, 0.0

    @property
    def least_bound(self) -> float:
        return min((bound for _, _, bound, _ in self._heap), default=np.inf)

    def push(self, domains: Domains) -> None:
        order = domains.priority.argsort()
        for start in reversed(range(0, len(order), _GROUP_SIZE)):
            group = domains.select(order[start : start + _GROUP_SIZE])
            priority = float(group.priority[0]) if self._byte_count < _MAX_BEST_FIRST_BYTES else -np.inf
            heapq.heappush(self._heap, (priority, next(self._counter), float(group.bound.min()), group))
            self._update_totals(group, 1)

    def pop(self, min_size: int) -> Domains:
        """Remove and return at least `min_size` domains, or all. The queue must not be empty."""
        groups, target_size = [], max(self.size - min_size, 0)
        while self.size > target_size:
            groups.append(heapq.heappop(self._heap)[-1])
            self._update_totals(groups[-1], -1)
        return Domains.concatenate(groups)

    def list_groups(self) -> list[Domains]:
        return [entry[-1] for entry in self._heap]

    def _update_totals(self, group: Domains, sign: int) -> None:
        self.size += sign * group.size
        self.share += sign * float(group.share.sum())
        self._byte_count += sign * group.byte_count
