"""Boolean labels, and sets of labels with the operations that the algebra applies to them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

_TRUE_WORDS = ("1", "+1", "+", "true", "yes")
_FALSE_WORDS = ("0", "-1", "−1", "-", "−", "false", "no")


def parse_boolean(label: str) -> bool | None:
    """Return the value of a label such as 1, yes or false, and None for any other label."""
    word = label.strip().lower()
    return word in _TRUE_WORDS if word in _TRUE_WORDS + _FALSE_WORDS else None


def parse_booleans(labels: Sequence[str]) -> list[int] | None:
    """Return each label as 0 or 1 if all are Boolean. With both −1 and 0 among them they are not."""
    values = [parse_boolean(label) for label in labels]
    has_two_negatives = {"-1", "0"} <= set(labels)
    return None if has_two_negatives or None in values else [int(bool(value)) for value in values]


class LabelSet(NamedTuple):
    """The labels in `names` or, if `inverted`, all labels but those.

    >>> others = ~(LabelSet(("cat",)) | LabelSet(("dog",)))
    >>> others.contains("dog"), others.contains("fox")
    (False, True)
    """

    names: tuple[str, ...]
    inverted: bool = False

    def contains(self, label: str) -> bool:
        return (label in self.names) != self.inverted

    def __str__(self) -> str:
        names = " or ".join(self.names)
        return f"not {names if len(self.names) == 1 else f'({names})'}" if self.inverted else names

    def __invert__(self) -> LabelSet:
        return LabelSet(self.names, not self.inverted)

    def __or__(self, other: LabelSet) -> LabelSet:
        inverted = self.inverted or other.inverted  # whether the union contains the labels that neither lists
        candidates = dict.fromkeys(self.names + other.names)
        members = self._find_members(candidates) | other._find_members(candidates)
        return LabelSet(tuple(name for name in candidates if (name in members) != inverted), inverted)

    def _find_members(self, labels: Iterable[str]) -> set[str]:
        return set(labels).difference(self.names) if self.inverted else set(self.names)

    def __and__(self, other: LabelSet) -> LabelSet:
        return ~(~self | ~other)
