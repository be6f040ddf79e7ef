"""The labels that the result of a logic gate accepts."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from mlpalg.model.labels import LabelSet
from mlpalg.model.output_spec import Head


def combine_binary_heads(heads: Sequence[Head], gate: Callable[[list[LabelSet]], LabelSet]) -> Head:
    """Return a binary head whose positive labels are `gate` of those of `heads`.

    The union of classifiers for cats and for dogs accepts both labels. Where no label is left, or an operand has none,
    the result has no classes, rather than classes that could be wrong.
    """
    unnamed = Head(1, "binary")
    label_sets = [head.positive_labels for head in heads if head.positive_labels]
    if len(label_sets) < len(heads):
        return unnamed
    is_boolean = [head.has_boolean_classes for head in heads]
    if any(is_boolean):  # classes such as 0 and 1 stand for no and yes, whatever the question
        return replace(unnamed, classes=heads[0].classes) if all(is_boolean) else unnamed
    labels = gate(label_sets)
    pair = heads[0].classes or ()
    if len(pair) == 2 and all(set(head.classes or ()) == set(pair) for head in heads):
        is_constant = labels.contains(pair[0]) == labels.contains(pair[1])
        return unnamed if is_constant else replace(unnamed, classes=tuple(sorted(pair, key=labels.contains)))
    if not labels.names:
        return unnamed
    known_labels = tuple(dict.fromkeys(label for head in heads for label in head.known_labels))
    return replace(unnamed, known_labels=known_labels).with_label_sets([labels])


def select_positive_head(head: Head) -> Head:
    """Return the head of a binary head's probability of class 1."""
    selected = replace(head, width=1, task="binary", logits=None, label_sets=None, shape=None, label_output=None)
    return selected.with_label_sets(head.label_sets[-1:]) if head.label_sets else selected


def complement_head(head: Head) -> Head:
    """Return the head of 1 − p for each probability p of `head`."""
    complemented = replace(head, logits=None, label_output=None)
    if head.task == "binary" and not (head.width == 2 and head.label_sets):
        negated = combine_binary_heads([head], lambda label_sets: ~label_sets[0])
        return replace(complemented, classes=negated.classes, label_sets=negated.label_sets)
    label_sets = (head.with_index_classes() if head.task == "multiclass" else head).output_label_sets
    return complemented.with_label_sets([~labels for labels in label_sets]) if label_sets else complemented
