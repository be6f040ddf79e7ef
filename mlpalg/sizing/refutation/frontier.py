"""The queue of unexpanded nodes. Each is returned exactly once, in batches large enough to vectorize."""

from collections import defaultdict

from mlpalg.sizing.refutation.nodes import Nodes


class Frontier:
    """The open nodes, in buckets by depth and rank."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._buckets: dict[tuple[int, int], list[Nodes]] = defaultdict(list)
        self._sizes: dict[tuple[int, int], int] = defaultdict(int)

    def __bool__(self) -> bool:
        return bool(self._sizes)

    def push(self, nodes: Nodes) -> None:
        if len(nodes):
            self._buckets[nodes.depth, nodes.rank].append(nodes)
            self._sizes[nodes.depth, nodes.rank] += len(nodes)

    def pop_batch(self, depth_first: bool) -> Nodes:
        """Pop from the deepest full bucket, which bounds memory, or from the shallowest bucket if none is full."""
        full_keys = [key for key, size in self._sizes.items() if depth_first or size >= self._batch_size]
        key = max(full_keys) if full_keys else min(self._sizes)
        parts, batch, capacity = self._buckets[key], [], self._batch_size
        while parts and capacity:
            part = parts.pop()
            if len(part) > capacity:
                parts.append(part[capacity:])
            batch.append(part[:capacity])
            capacity -= len(batch[-1])
        self._sizes[key] -= self._batch_size - capacity
        if not parts:
            del self._sizes[key], self._buckets[key]
        return Nodes.concatenate(batch)
