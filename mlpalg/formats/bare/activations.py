"""Assigning the entries of `activations=` to layers, and the example that an error message shows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice, pairwise

from mlpalg.errors import FormatError
from mlpalg.formats.bare.layers import Layer, Linear, describe_layers, format_load_call
from mlpalg.graph.activations import Activation, get_activation

PRELU = "prelu"  # the entry for an activation whose slopes are tensors in the file

_HEAD_ENTRIES = ("sigmoid", "softmax", "log_softmax")
_CALL = re.compile(r"(.+)\(\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*\)")
_INDEXED_NAME = re.compile(r"(.*\.|)([0-9]{1,9})")


def parse_activation(text: str) -> Activation:
    if match := _CALL.fullmatch(text):
        return get_activation(match[1], float(match[2]))
    activation = get_activation(text)
    if activation.name == "leaky_relu":
        raise FormatError(
            "give the slope of leaky_relu, since the defaults differ: 'leaky_relu(0.01)' in PyTorch, "
            "'leaky_relu(0.2)' for Keras's function and 'leaky_relu(0.3)' for its layer"
        )
    return activation


def format_activation(activation: Activation) -> str:
    """Return the shortest text that `parse_activation` maps to exactly `activation`."""
    if str(activation) == activation.name:
        return activation.name
    candidates = (f"{activation.name}({activation.parameter:.{digit_count}g})" for digit_count in range(6, 10))
    return next(text for text in candidates if parse_activation(text) == activation)


@dataclass(frozen=True)
class ActivationAssigner:
    """Maps entries to `layers`, which are in order.

    Attributes:
        prelu_names: The modules that may hold PReLU slopes.
        stored_activations: The entry for each layer whose activation the file stores.
        defined_activations: The activations that the model defines without storing where it calls them.
    """

    layers: Mapping[str, Layer]
    prelu_names: Sequence[str]
    stored_activations: Mapping[str, str]
    defined_activations: Sequence[str] = ()

    def assign_entries(self, entries: Sequence[str] | None, layer_option: list[str] | None) -> dict[str, str]:
        """Return each layer's entry, given one for each layer or one for each Linear layer.

        `layer_option` is the `layers=` that an example in an error message has to repeat.
        """
        entries = [entry.strip().lower() for entry in entries or ()]
        blocks = self._list_blocks()
        if len(entries) == len(self.layers):
            return self._check_stored(dict(zip(self.layers, entries, strict=True)))
        if entries and len(entries) == len(blocks):
            first_choice, last_choice = (self._distribute_entries(entries, choice_index) for choice_index in (0, -1))
            if first_choice == last_choice:
                return self._check_stored(first_choice)
            cause = "it does not store whether an activation comes before or after a normalization layer"
        else:
            cause = (
                f"the number of activations, {len(entries)}, does not fit"
                if entries
                else "it does not store its activations"
            )
            entries = self._suggest_block_entries()
        examples = dict.fromkeys(
            format_load_call(layers=layer_option, activations=list(self._distribute_entries(entries, index).values()))
            for index in (0, -1)
        )
        raise FormatError(
            f"{cause}. Its {len(self.layers)} layers are {describe_layers(self.layers)}. "
            f"Give an activation for each, with linear for none, as in {' or '.join(examples)}"
        )

    def suggest_entries(self) -> list[str]:
        """Return a plausible entry for each layer."""
        return list(self._distribute_entries(self._suggest_block_entries(), 0).values())

    def _suggest_block_entries(self) -> list[str]:
        """Return a plausible entry for each Linear layer, for the example in an error message."""
        names = [self._list_candidates(block)[0] for block in self._list_blocks()]
        hidden_entries = [entry for entry in self.defined_activations if entry not in _HEAD_ENTRIES]
        head_entry = next((entry for entry in self.defined_activations if entry in _HEAD_ENTRIES), "linear")
        has_unindexed_prelu = any(not _INDEXED_NAME.fullmatch(name) for name in self.prelu_names)
        defaults = [*islice(cycle(hidden_entries or [PRELU if has_unindexed_prelu else "relu"]), len(names) - 1)]
        return [
            self.stored_activations.get(name, PRELU if get_next_index_name(name) in self.prelu_names else default)
            for name, default in zip(names, [*defaults, head_entry], strict=True)
        ]

    @cached_property
    def _names_without_activation(self) -> set[str]:
        """In a Sequential, an activation takes up an index, so there is none between layers of consecutive indices."""
        consecutive = {name for name, successor in pairwise(self.layers) if successor == get_next_index_name(name)}
        return consecutive | {name for name, entry in self.stored_activations.items() if entry == "linear"}

    def _list_blocks(self) -> list[list[str]]:
        """Return the name of each Linear layer with those of the normalization layers after it."""
        blocks: list[list[str]] = []
        for name, layer in self.layers.items():
            if isinstance(layer, Linear):
                blocks.append([name])
            elif blocks:
                blocks[-1].append(name)
        return blocks

    def _list_candidates(self, block: list[str]) -> list[str]:
        """Return the layers that the block's activation may follow, the most likely one first."""
        stored = [name for name in block if self.stored_activations.get(name, "linear") != "linear"]
        if certain := stored or [name for name in block if get_next_index_name(name) in self.prelu_names]:
            return certain[:1]
        before_gap = [name for name in block if name not in self._names_without_activation]
        are_siblings = all(_have_same_sequential(*pair) for pair in pairwise(block))
        return before_gap if before_gap and are_siblings else (before_gap or block)[::-1]

    def _distribute_entries(self, block_entries: Sequence[str], choice_index: int) -> dict[str, str]:
        """Put each block's entry after its candidate of index `choice_index`."""
        names = [self._list_candidates(block)[choice_index] for block in self._list_blocks()]
        defaults = {name: self.stored_activations.get(name, "linear") for name in self.layers}
        return defaults | dict(zip(names, block_entries, strict=True))

    def _check_stored(self, entries: dict[str, str]) -> dict[str, str]:
        """Refuse an entry that contradicts the file. The last one may differ, to add or remove a head."""
        for name in list(entries)[:-1]:
            given, stored = entries[name], self.stored_activations.get(name, entries[name])
            if given != stored and (PRELU in (given, stored) or parse_activation(given) != parse_activation(stored)):
                raise FormatError(f"`activations=` has {given} after layer {name!r}, but the file stores {stored}")
        return entries


def get_next_index_name(name: str) -> str | None:
    """Return the name of the next module in a Sequential: net.3 for net.2."""
    match = _INDEXED_NAME.fullmatch(name)
    return f"{match[1]}{int(match[2]) + 1}" if match else None


def _have_same_sequential(first_name: str, second_name: str) -> bool:
    first, second = _INDEXED_NAME.fullmatch(first_name), _INDEXED_NAME.fullmatch(second_name)
    return bool(first and second and first[1] == second[1])
