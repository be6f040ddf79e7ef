"""Putting the outputs of several networks side by side."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import PurePath

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.nodes import Activate, Dense, Node
from mlpalg.graph.output_analysis import sums_to_one
from mlpalg.model.label_mapping import list_output_names
from mlpalg.model.labels import LabelSet
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head, Task
from mlpalg.model.sketch import Sketch
from mlpalg.transforms import formula
from mlpalg.transforms.alignment import align_inputs
from mlpalg.transforms.operands import (
    build_result,
    get_positive_probability,
    join_heads,
    list_sketch_labels,
    relabel_sketches,
)


def stack(*networks: Network, names: Sequence[str] | None = None) -> Network:
    """Return the operands' outputs side by side, on the same input.

    Operands of one kind give one head, so classifiers become a multiclass classifier. Others stay separate heads.
    `names` has a class name for each output or, for binary classifiers, for each operand.
    """
    operands = align_inputs(networks, "stack")
    expression = formula.format_call("stack", operands)
    task = _find_common_task(operands)
    if task is None:
        result = join_heads([part for network in operands for part in _name_heads(network)], operands[0], expression)
        return result if names is None else result.with_classes(names)
    if names is not None and len(names) == len(operands) and all(network.is_yes_no for network in operands):
        outputs = [get_positive_probability(network, "stack") for network in operands]
    elif all(network.probabilities for network in operands):  # logits of separate networks are not comparable
        outputs = [network.require_probabilities() for network in operands]
    else:
        outputs = [network.output for network in operands]
    output, heads = _concatenate_outputs(outputs), [network.head for network in operands]
    if output.width == 2 and task == "multiclass" and sums_to_one(output):
        task = "binary"  # [1 − p, p]
    is_assumed = any(head.is_task_assumed for head in heads if head.task == task)
    head = Head(output.width, task, is_task_assumed=is_assumed)
    head = _merge_classes(head, operands) if names is None else head.with_classes(names)
    result = build_result(operands, output, head, expression)
    return replace(result, sketches=_relabel_operand_sketches(operands, outputs, list_sketch_labels(result)))


def _relabel_operand_sketches(
    operands: Sequence[Network], outputs: Sequence[Node], labels: Sequence[str]
) -> tuple[Sketch, ...]:
    """Label each sketch with the class of the stack that its own class became. A class without a column has none."""
    sketches: list[Sketch] = []
    remaining_labels = iter(labels)
    for network, output in zip(operands, outputs, strict=True):
        old_labels = list_sketch_labels(network)[-output.width :]
        new_labels = dict(zip(old_labels, remaining_labels, strict=False))
        # The output of a gate stands for several classes, whose sketches keep their labels.
        gate_labels = {name: name for labels in network.head.label_sets or () for name in labels.names}
        sketches += relabel_sketches(network.sketches, gate_labels | new_labels)
    return tuple(dict.fromkeys(sketches))


def _find_common_task(networks: Sequence[Network]) -> Task | None:
    """Return the task of one head that holds all outputs, or None if they must stay separate heads."""
    if any(len(network.heads) > 1 for network in networks):
        return None
    tasks = {network.task for network in networks}
    if tasks <= {"binary", "multiclass"} and len(networks) > 1:
        return "multiclass"
    if tasks == {"binary", "multilabel"} and all(network.outputs == 1 for network in networks if network.is_yes_no):
        return "multilabel"
    return tasks.pop() if len(tasks) == 1 else None


def _name_heads(network: Network) -> Sequence[Network]:
    """Name a single head after the network's file, since the operands' own output names tend to be the same.

    An origin without a suffix, such as "standard input" or /dev/fd/63, is a stream and names nothing.
    """
    path = PurePath(network.origin or "")
    if len(network.heads) > 1 or not path.suffix:
        return network.head_networks
    return [network.with_head(replace(network.head, name=path.stem))]


def _concatenate_outputs(outputs: Sequence[Node]) -> Node:
    """Concatenate, undoing `component`: a common activation, and Dense layers on one source, become one node."""
    first = outputs[0]
    activations = {output.activation if isinstance(output, Activate) else None for output in outputs}
    shares_activation = isinstance(first, Activate) and first.activation.elementwise and len(activations) == 1
    nodes = [output.source for output in outputs] if shares_activation else outputs
    parts: list[Node] = []
    for source, group in groupby(nodes, lambda node: node.source if isinstance(node, Dense) else None):
        if source is None:
            parts.extend(group)
        else:
            layers = [layer for layer in group if isinstance(layer, Dense)]
            kernel, bias = np.hstack([layer.kernel for layer in layers]), np.hstack([layer.bias for layer in layers])
            parts.append(layers[0].with_sources([source], kernel=kernel, bias=bias))
    return first.with_sources([build.concat(parts)]) if shares_activation else build.concat(parts)


def _merge_classes(head: Head, networks: Sequence[Network]) -> Head:
    """Keep the operands' class names. The operand's formula replaces or qualifies absent, Boolean or repeated ones."""
    if not any(network.classes for network in networks):
        return head
    plain: list[str] = []
    qualified: list[str] = []
    label_sets: list[LabelSet] = []
    for network in networks:
        names = list_output_names(network.head)
        prefix = formula.get_expression(network)
        prefixed = [prefix] if network.outputs == 1 else [f"{prefix}:{name}" for name in names]
        is_named = network.classes and not (network.outputs == 1 and network.head.has_boolean_classes)
        plain += names if is_named else prefixed
        qualified += prefixed
        if is_named:
            label_sets += network.head.output_label_sets or ()
    if len(set(plain)) < len(plain):
        return head.with_classes(qualified if len(set(qualified)) == len(qualified) else None)
    origins = {network.head.known_labels for network in networks}
    head = replace(head.with_classes(plain), known_labels=origins.pop() if len(origins) == 1 else ())
    return head.with_label_sets(label_sets) if len(label_sets) == head.width else head
