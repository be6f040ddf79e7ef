"""Matching the heads and outputs of two networks, so that their values and decisions can be compared."""

from dataclasses import replace
from typing import cast

import numpy as np

from mlpalg.errors import format_count, format_list
from mlpalg.graph import build, output_analysis
from mlpalg.graph.activations import LOG_SOFTMAX
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.metrics.agreement import list_decision_columns, makes_decisions
from mlpalg.model.label_mapping import list_output_names
from mlpalg.model.network import Network
from mlpalg.model.output_spec import CLASS_TASKS, Head, Task
from mlpalg.transforms.operands import (
    create_mismatch_error,
    find_indices,
    find_task_authority,
    group_heads,
    name_classes_by_index,
)


class HeadPair:
    """One head of each network, on the same encoded inputs. A class that one of them lacks has probability 0.

    Attributes:
        networks: The two heads, converted to outputs of one kind.
        indices: For each of them, the index of each of its outputs among the common ones.
        output_names: The names of the common outputs.
        decision_columns: The names of the common decisions, as `list_decision_columns` gives them. Empty if either
            head makes no decisions.
        class_conflict: A message if the heads have opposite positive classes, so that equal outputs decide differently.
    """

    def __init__(self, a: Network, b: Network, head_name: str | None = None) -> None:
        a, b = name_classes_by_index([a, b])
        self.networks = _unify_outputs(*_unify_tasks(a, b))
        head, self.indices = _match_outputs(*self.networks)
        prefix = f"{head_name}." if head_name else ""
        self.class_conflict = None
        if a.is_yes_no and b.is_yes_no and a.classes and a.classes[::-1] == b.classes != a.classes:
            self.class_conflict = (
                f"the positive class of {a.title} is {a.classes[1]!r}, but that of {b.title} is {a.classes[0]!r}. "
                "Their positive outputs are compared; to compare by class, reverse one with `complement()`"
            )
        self._is_multilabel = head.task == "multilabel"
        self.decision_columns = list_decision_columns(head, prefix) if all(map(makes_decisions, self.networks)) else []
        names = ("yes",) if head.task == "binary" and head.width == 1 and not head.classes else list_output_names(head)
        self.output_names = [head_name] if head_name and head.width == 1 else [prefix + name for name in names]

    def evaluate(self, side: int, rows: Floats) -> tuple[Floats, Integers]:
        """Return the outputs of network 0 or 1 in the common order, and rows × columns of its decisions."""
        network, indices = self.networks[side], self.indices[side]
        outputs = network(rows)
        if not self.decision_columns:
            decisions: Integers = np.empty((len(rows), 0), np.int64)
        elif self._is_multilabel:
            decisions = self._reorder(network.decide(rows, outputs), indices)
        else:
            decisions = network.decide(rows, outputs)[:, None]
            decisions = indices[decisions] if network.outputs > 1 else decisions
        return self._reorder(outputs, indices), decisions

    def _reorder[Array: np.ndarray](self, values: Array, indices: Integers) -> Array:
        if np.array_equal(indices, range(len(self.output_names))):
            return values
        reordered = np.zeros_like(values, shape=(len(values), len(self.output_names)))
        reordered[:, indices] = values
        return cast(Array, reordered)


def match_heads(a: Network, b: Network) -> list[HeadPair]:
    """Pair the heads by name if both networks have the same head names, and otherwise in order."""
    if a.outputs == b.outputs and len(a.heads) != len(b.heads) and 1 in (len(a.heads), len(b.heads)):
        output_spec = max(a.output_spec, b.output_spec, key=lambda spec: len(spec.heads))
        a, b = replace(a, output_spec=output_spec), replace(b, output_spec=output_spec)
    if len(a.heads) == len(b.heads) == 1:
        return [HeadPair(a, b)]
    return [HeadPair(first, second, first.head.name) for first, second in group_heads([a, b], "compare")]


def _unify_tasks(a: Network, b: Network) -> tuple[Network, Network]:
    """Give both heads one decision rule: that of the head whose task has the stronger evidence."""
    if a.task == b.task or (a.outputs != b.outputs and not {a.task, b.task} & {"multilabel", "regression"}):
        return a, b
    task = find_task_authority([a, b]).task
    if a.outputs != b.outputs and task in CLASS_TASKS:
        return _with_class_task(a), _with_class_task(b)
    return a.with_head(replace(a.head, task=task)), b.with_head(replace(b.head, task=task))


def _with_class_task(network: Network) -> Network:
    task: Task = "binary" if network.outputs == 1 or network.is_yes_no else "multiclass"
    return network.with_head(replace(network.head, task=task))


def _unify_outputs(a: Network, b: Network) -> tuple[Network, Network]:
    """Use probabilities, unless the outputs are of one kind and can be compared as they are."""
    are_alike = _get_output_kind(a) == _get_output_kind(b) and not _have_different_classes(a, b)
    if are_alike or not (a.probabilities and b.probabilities):
        return a, b
    return _convert_to_probabilities(a, b), _convert_to_probabilities(b, a)


def _get_output_kind(network: Network) -> tuple[object, ...]:
    return network.outputs, network.head.logits, output_analysis.is_activation(network.output, LOG_SOFTMAX)


def _have_different_classes(a: Network, b: Network) -> bool:
    a_classes, b_classes = set(a.classes or ()), set(b.classes or ())
    return len(a_classes) > 1 and len(b_classes) > 1 and a_classes != b_classes


def _convert_to_probabilities(network: Network, other: Network) -> Network:
    """A single probability p becomes [1 − p, p] if it must be matched with a pair, or by class names."""
    output, head = network.require_probabilities(), replace(network.head, logits=None)
    if network.outputs == 1 and ((other.is_yes_no and other.outputs == 2) or _have_different_classes(network, other)):
        output = build.concat([output_analysis.subtract_from_one(output), output])
        head = Head(2, "binary", head.classes if len(head.classes or ()) == 2 else None)
    return network.with_head(head, output)


def _is_matched_by_name(a: Network, b: Network) -> bool:
    """Return whether the outputs are matched by class name. A network and its complement are matched by position.

    The complement of a binary classifier has the same classes reversed, and that of any other the same labels inverted.
    """
    if not (a.outputs > 1 and b.outputs > 1 and a.classes and b.classes):
        return False
    if a.is_yes_no and b.is_yes_no:
        return _have_different_classes(a, b)
    a_labels, b_labels = ([labels.names for labels in each.head.output_label_sets or ()] for each in (a, b))
    return a_labels != b_labels or set(a.classes) == set(b.classes)


def _match_outputs(a: Network, b: Network) -> tuple[Head, tuple[Integers, Integers]]:
    """Return a head with the outputs of both networks, and the index in it of each network's outputs."""
    a_classes, b_classes = a.classes or (), b.classes or ()
    if _is_matched_by_name(a, b):
        names = tuple(dict.fromkeys(a_classes + b_classes))
        are_probabilities = a.probabilities is a.output and b.probabilities is b.output
        if set(a_classes) != set(b_classes) and not (are_probabilities and set(a_classes) & set(b_classes)):
            properties = f"has the classes {format_list(a_classes)}", f"has {format_list(b_classes)}"
            remedy = "Classes are matched by name. To rename them, use `convert(classes=[A, B])`"
            raise create_mismatch_error("compare", a, b, *properties, remedy)
        head = Head(len(names), "multiclass" if a.is_yes_no else a.task, names)
        return head, (find_indices(a_classes, names), find_indices(b_classes, names))
    if a.outputs != b.outputs:
        remedy = "Name their classes, or select the outputs to compare with `component(index=I)`"
        properties = f"has {format_count(a.outputs, 'output')}", f"has {b.outputs}"
        raise create_mismatch_error("compare", a, b, *properties, remedy)
    return (a if len(a_classes) >= len(b_classes) else b).head, (np.arange(a.outputs), np.arange(b.outputs))
