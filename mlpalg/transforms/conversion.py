"""Changing a network's last activation, task, names or sketches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from mlpalg.errors import OperandError, format_list
from mlpalg.graph import build
from mlpalg.graph.nodes import Activate, Dense, Reduce, Scale
from mlpalg.graph.output_analysis import sums_to_one
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head, Task, infer_head
from mlpalg.transforms import formula
from mlpalg.transforms.operands import check_operands, list_sketch_labels, relabel_sketches

HeadActivation = Literal["sigmoid", "softmax", "linear", "reconstruction-error"]

# An elementwise increasing function changes no argmax. A softmax needs no entry: it is evidence for its own task.
_TASK_PRESERVING_ACTIVATIONS = {
    "multiclass": ("sigmoid", "linear"),
    "multilabel": ("sigmoid",),
    "regression": ("linear",),
}


def convert(
    network: Network,
    *,
    head: HeadActivation | None = None,
    task: Task | Sequence[Task] | None = None,
    features: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    strip_sketches: bool = False,
) -> Network:
    """Return the network with another last activation, task or names, or without sketches.

    `head` replaces a last sigmoid, softmax or log-softmax, or else is applied to the outputs. The head
    "reconstruction-error" instead outputs an autoencoder's mean squared error. `task` is one task for all heads, or one
    for each.
    """
    check_operands([network], "convert")
    if head == "reconstruction-error":
        network = _build_reconstruction_error(network)
    elif head is not None:
        network = _replace_activation(network, head)
    if task is not None:
        network = _set_tasks(network, [task] if isinstance(task, str) else task)
    if features is not None:
        network = network.with_features(features)
    if classes is not None:
        network = _rename_classes(network, classes)
    return replace(network, sketches=()) if strip_sketches else network


def _rename_classes(network: Network, classes: Sequence[str]) -> Network:
    """Rename the classes by position, and the sketches of their rows with them."""
    renamed = network.with_classes(classes)
    old_names = list_sketch_labels(network)
    # A single output has one or two names. Pairing from the end matches the positive classes.
    new_labels = dict(zip(old_names[::-1], list_sketch_labels(renamed)[::-1], strict=False))
    unchanged = {sketch.label: sketch.label for sketch in network.sketches if sketch.label}
    return replace(renamed, sketches=relabel_sketches(network.sketches, unchanged | new_labels))


def _replace_activation(network: Network, activation: HeadActivation) -> Network:
    head, logits = network.head, network.output
    if activation not in ("sigmoid", "softmax", "linear"):
        raise OperandError(f"unknown head {activation!r}; known: {format_list(get_args(HeadActivation))}")
    if activation == "softmax" and network.outputs == 1:
        raise OperandError(f"{network.title} has one output, and a softmax of that is always 1. Use the sigmoid head.")
    if isinstance(logits, Activate) and logits.activation.name in ("sigmoid", "softmax", "log_softmax"):
        logits = logits.source
    elif network.probabilities and not head.logits:
        raise OperandError(f"the outputs of {network.title} are probabilities with no logits to put a head on")
    output = build.activate(logits, activation)
    inferred = infer_head(output)
    source = head if activation in _TASK_PRESERVING_ACTIVATIONS.get(head.task, ()) else inferred
    head = replace(head, task=source.task, is_task_assumed=source.is_task_assumed, logits=None, label_output=None)
    return network.with_head(head, output)


def _build_reconstruction_error(network: Network) -> Network:
    width = network.inputs
    if network.outputs != width:
        raise OperandError(
            f"{network.title} is not an autoencoder: it has {width} inputs and {network.outputs} outputs"
        )
    difference = Reduce([network.output, Scale(network.nodes[0], -1)], "sum")
    mean = Dense(build.activate(difference, "square"), np.full((width, 1), 1 / width))
    result = network.with_head(Head(1, "regression", ("reconstruction_error",)), mean.with_name("reconstruction_error"))
    return replace(result, expression=formula.format_call("reconstruction_error", [network]), sketches=())


def _set_tasks(network: Network, tasks: Sequence[Task]) -> Network:
    if len(tasks) not in (1, len(network.heads)):
        raise OperandError(f"{len(tasks)} tasks ({format_list(tasks)}) do not fit {len(network.heads)} heads")
    heads = []
    for index, part in enumerate(network.head_networks):
        task = tasks[index % len(tasks)]
        logits = None if task == "regression" else part.head.logits
        label_output = part.head.label_output if task == part.task else None
        head = replace(part.head, task=task, is_task_assumed=False, logits=logits, label_output=label_output)
        if task == "regression" and head.classes != head.output_names:  # a negative and a positive class name no target
            head = head.with_classes(None)
        part = part.with_head(head)
        if task in ("binary", "multilabel"):
            part.require_probabilities()
        if task == "binary" and part.outputs == 2 and not sums_to_one(part.require_probabilities()):
            raise OperandError(f"the two outputs of {part.title} do not sum to one, so its task cannot be binary")
        heads.append(head)
    return replace(network, output_spec=replace(network.output_spec, heads=tuple(heads)))
