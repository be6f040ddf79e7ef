"""Evaluating a graph on rows of encoded features, in chunks that stay in the processor's cache."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mlpalg.errors import NetworkError
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Node
from mlpalg.graph.traversal import list_nodes
from mlpalg.parallel import run_parallel

_CHUNK_VALUE_COUNT = 1 << 16  # of one typical layer, so that a few layers fit in the L2 cache
_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 512, 32_768  # matrix products are inefficient on fewer rows
_MAX_LIVE_VALUE_COUNT = 1 << 24  # very wide graphs get fewer rows regardless
# Threads pay off from this many multiplications: in total, to amortize waking them, and per node, to amortize the GIL.
_MIN_THREADED_COST, _MIN_THREADED_NODE_COST = 25_000_000, 1_500_000
_VALUE_COST = 8  # writing a value takes as long as this many multiplications within a matrix product
_UFUNC_BUFFER_SIZE = 256  # numpy copies broadcast operands into a buffer, unless their columns are longer than it


class _Step(NamedTuple):
    """A node, and the chain of nodes after it that are each the only reader of their only source."""

    forward: Callable[..., Floats]
    get_sources: Callable[[list[Any]], Sequence[Floats]]  # from the values so far, of which the input is the first
    released_indices: list[int]  # the values that no later step reads
    chained_forwards: list[Callable[..., Floats]]


class Program:
    """A graph as a list of steps, ready to run many times."""

    def __init__(self, output: Node) -> None:
        nodes = list_nodes(output)
        self._steps = _plan_steps(nodes)
        self._width, self._dtype = output.width, output.dtype
        widths = [node.width for node in nodes]
        typical_width = sum(width * width for width in widths) // sum(widths)
        cached_rows = min(max(_CHUNK_VALUE_COUNT // typical_width, _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)
        self._chunk_rows = max(1, min(cached_rows, _MAX_LIVE_VALUE_COUNT // _compute_live_width(nodes)))
        row_cost = sum(node.parameter_count + _VALUE_COST * node.width for node in nodes)
        threaded_cost = max(_MIN_THREADED_COST, _MIN_THREADED_NODE_COST * len(nodes))
        self._min_threaded_rows = max(_MIN_CHUNK_ROWS, threaded_cost // row_cost)
        self._max_direct_rows = min(self._chunk_rows, self._min_threaded_rows)

    def __call__(self, rows: Floats) -> Floats:
        """Return the outputs, rows × width, finite and in the graph's dtype.

        Rows that overflow float32 on the way are run again in float64, and saturate at the largest float32.
        """
        outputs = self.run(rows, self._dtype)
        if not math.isfinite(np.vdot(outputs, outputs)):  # the quickest test, with false alarms on huge outputs
            overflowed = np.flatnonzero(~np.isfinite(outputs).all(axis=1))
            recomputed = self.run(rows[overflowed], np.float64)
            is_undefined = np.isnan(recomputed).any(axis=1) | ~np.isfinite(rows[overflowed]).all(axis=1)
            if is_undefined.any():
                index = overflowed[is_undefined][0]
                is_finite = np.isfinite(rows[index]).all()
                cause = (
                    "overflows even float64, or is outside a layer's domain" if is_finite else "holds NaN or infinity"
                )
                raise NetworkError(f"the input row at index {index} {cause}")
            largest = np.finfo(self._dtype).max
            outputs[overflowed] = np.clip(recomputed, -largest, largest)
        return outputs

    def run(self, rows: Floats, dtype: DTypeLike) -> Floats:
        """Return the outputs as computed in `dtype`, finite or not. `dtype` is at least as wide as the graph's."""
        if len(rows) <= self._max_direct_rows:
            return self._run_chunk(rows, dtype).copy()
        outputs = np.empty((len(rows), self._width), dtype)
        is_threaded = len(rows) >= self._min_threaded_rows
        chunk_count = math.ceil(len(rows) / self._chunk_rows)
        chunk_count += chunk_count % 2 * is_threaded  # an even count balances the threads
        size = math.ceil(len(rows) / chunk_count)
        size += 16 * (size % 256 == 0)  # columns a power of two apart would evict each other from the cache

        def run_chunk(start: int) -> None:
            outputs[start : start + size] = self._run_chunk(rows[start : start + size], dtype)

        starts = range(0, len(rows), size)
        if is_threaded:
            run_parallel(run_chunk, starts)
        else:
            for start in starts:
                run_chunk(start)
        return outputs

    @np.errstate(all="ignore")
    def _run_chunk(self, rows: Floats, dtype: DTypeLike) -> Floats:
        if len(rows) > _UFUNC_BUFFER_SIZE:
            np.setbufsize(_UFUNC_BUFFER_SIZE)  # errstate restores it
        values: list[Any] = [rows.astype(dtype, copy=False)]
        for forward, get_sources, released_indices, chained_forwards in self._steps:
            value = forward(*get_sources(values))
            for index in released_indices:
                values[index] = None
            for forward in chained_forwards:
                value = forward(value)
            values.append(value)
        output: Floats = values[-1]
        return output


def _list_released_sources(nodes: Sequence[Node]) -> list[set[Node]]:
    """Return, for each node, the sources that no later node reads. The input belongs to the caller, and stays."""
    last_reader = {source: node for node in nodes for source in node.sources}
    return [{source for source in node.sources if last_reader[source] is node and source.sources} for node in nodes]


def _compute_live_width(nodes: Sequence[Node]) -> int:
    """Return an upper bound on the number of values that one row needs at any time."""
    released_widths = (sum(source.width for source in sources) for sources in _list_released_sources(nodes))
    growth = (node.width - width for node, width in zip(nodes, released_widths, strict=True))
    return max(accumulate(growth)) + max(node.width for node in nodes)


def _plan_steps(nodes: Sequence[Node]) -> list[_Step]:
    index_of = {nodes[0]: 0}
    steps: list[_Step] = []
    for node, released in zip(nodes[1:], _list_released_sources(nodes)[1:], strict=True):
        indices = [index_of[source] for source in node.sources]
        overwrite = len(indices) == len(released) == 1
        forward = node.bind_forward(overwrite)
        if overwrite and indices == [len(steps)]:
            steps[-1].chained_forwards.append(forward)
        else:
            get_sources = itemgetter(*indices) if len(indices) > 1 else itemgetter(slice(indices[0], indices[0] + 1))
            steps.append(_Step(forward, get_sources, [index_of[source] for source in released], []))
        index_of[node] = len(steps)
    return steps
