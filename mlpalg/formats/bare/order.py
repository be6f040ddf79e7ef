"""Inferring the order of layers from their widths and from the numbers in their names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from mlpalg.formats.bare.layers import Layer, Linear

_BASE_SEARCH_STEPS = 200_000
_SEARCH_STEPS_PER_LAYER = 10
_NUMBER = re.compile(r"[0-9]{1,18}")


def find_layer_orders(layers: Mapping[str, Layer], is_definition_order: bool) -> list[list[str]]:
    """Return no order if the layers form no chain, one if it is unique, and two examples if it is ambiguous.

    The order in which a module defines its layers need not be the order in which it calls them. It decides only which
    Linear layer is first (in an autoencoder, the widths allow any) and where the normalization layers are.
    """
    names = list(layers)
    if not is_definition_order or not all(_can_follow(*pair) for pair in pairwise(layers.values())):
        return _search_orders(layers)
    linear_layers = {name: layer for name, layer in layers.items() if isinstance(layer, Linear)}
    if _search_orders(linear_layers, next(iter(linear_layers), None)) == [list(linear_layers)]:
        return [names]
    return [names, next((order for order in _search_orders(layers) if order != names), names)]


def group_numbered_names(names: Iterable[str]) -> list[list[str]]:
    """Group the names that differ only in their numbers, each group in ascending order.

    >>> group_numbered_names(["fc10", "out", "fc2"])
    [['out'], ['fc2', 'fc10']]
    """
    groups = defaultdict(list)
    for name in sorted(names, key=lambda name: [int(number) for number in _NUMBER.findall(name)]):
        groups[_NUMBER.sub("#", name)].append(name)
    return list(groups.values())


def _can_follow(previous: Layer, layer: Layer) -> bool:
    return previous.widths[1] == layer.widths[0] and (isinstance(previous, Linear) or isinstance(layer, Linear))


def _search_orders(layers: Mapping[str, Layer], first_name: str | None = None) -> list[list[str]]:
    """Prefer orders that follow the numbers in the names. If there is none, the numbers are no evidence."""
    queues = [group if _has_chained_widths(layers, group) else group[::-1] for group in group_numbered_names(layers)]
    numbered_orders = _OrderSearch(layers, queues, first_name).find_orders()
    return numbered_orders or _OrderSearch(layers, [[name] for name in layers], first_name).find_orders()


def _has_chained_widths(layers: Mapping[str, Layer], names: Sequence[str]) -> bool:
    linear_layers = [layers[name] for name in names if isinstance(layers[name], Linear)]
    return all(_can_follow(*pair) for pair in pairwise(linear_layers))


class _OrderSearch:
    """A depth-first search for the ways to merge queues of layer names into a chain.

    Normalization layers may come between the Linear layers of a queue, but another queue's Linear layers may not:
    dec1, enc1, enc2, dec2 ascends and fits the widths of an autoencoder whose order is enc1, enc2, dec2, dec1.
    """

    def __init__(self, layers: Mapping[str, Layer], queues: Sequence[Sequence[str]], first_name: str | None) -> None:
        self._layers, self._first_name = layers, first_name
        self._stacks = [list(reversed(queue)) for queue in queues]
        linear_queues = [[name for name in queue if isinstance(layers[name], Linear)] for queue in queues]
        self._linear_successors = {name: successor for queue in linear_queues for name, successor in pairwise(queue)}
        self._order: list[str] = []

    def find_orders(self) -> list[list[str]]:
        """Return at most two orders. A search that exceeds its step limit counts as ambiguous."""
        orders: list[list[str]] = []
        stack_indices = [0]  # for each index of the order, the stack that is being tried
        for _ in range(_BASE_SEARCH_STEPS + _SEARCH_STEPS_PER_LAYER * len(self._layers)):
            if stack_indices[-1] == len(self._stacks):
                stack_indices.pop()
                if not stack_indices:
                    return orders
                self._stacks[stack_indices[-1]].append(self._order.pop())
                stack_indices[-1] += 1
            elif (stack := self._stacks[stack_indices[-1]]) and self._can_append(stack[-1]):
                self._order.append(stack.pop())
                stack_indices.append(0)
                if len(self._order) == len(self._layers):
                    orders.append(self._order.copy())
                if len(orders) == 2:
                    return orders
            else:
                stack_indices[-1] += 1
        return (orders or [list(self._layers)]) * 2

    def _can_append(self, name: str) -> bool:
        if not self._order:
            return self._first_name in (None, name)
        layer = self._layers[name]
        if not _can_follow(self._layers[self._order[-1]], layer):
            return False
        # Two normalization layers are never adjacent, so the previous Linear layer is among the last two.
        previous_linear = [previous for previous in self._order[-2:] if isinstance(self._layers[previous], Linear)]
        is_unconstrained = not isinstance(layer, Linear) or not previous_linear
        return is_unconstrained or self._linear_successors.get(previous_linear[-1], name) == name
