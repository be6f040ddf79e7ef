"""Selecting some outputs or heads of a network."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import SupportsIndex

from mlpalg.cells import is_number
from mlpalg.errors import OperandError, format_list
from mlpalg.graph import build
from mlpalg.graph.nodes import Activate, Dense, Node
from mlpalg.model.label_mapping import list_output_names
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head, Task, infer_head
from mlpalg.transforms import formula
from mlpalg.transforms.logic import complement
from mlpalg.transforms.operands import check_operands, filter_sketches, join_heads
from mlpalg.transforms.unused_units import remove_unused_units


def component(network: Network, *outputs: int | str, drop: bool = False) -> Network:
    """Return the outputs given by index (from 0), class name or head name, in that order; or with `drop`, the others.

    One output keeps its value, also that of a softmax. With several, a softmax is renormalized over them. A class keeps
    its identity: one without a name is named by its index. Only the kept classes keep their sketches.
    """
    check_operands([network], "take a component of")
    if network.outputs == 1 and len(pair := network.classes or ()) == 2 and outputs == pair[:1] and not drop:
        return complement(network).with_classes(pair[::-1])  # the negative class has no column of its own
    locations = [(part, column) for part in network.head_networks for column in range(part.outputs)]
    indices = _find_output_indices(network, outputs, drop)
    selected = [locations[index] for index in indices]
    parts = [
        _select_from_head(part, [column for _, column in group], drop)
        for part, group in groupby(selected, key=lambda location: location[0])
    ]
    dropped = sorted(set(range(network.outputs)) - set(indices))  # by index, so that their names are not stored
    arguments = f"drop={','.join(map(str, dropped))}" if drop else ",".join(map(str, outputs))
    result = join_heads(parts, network, formula.format_call("component", [network], arguments))
    sketches = result.sketches
    if result.outputs < network.outputs:  # a sketch without a label covers the rows of the dropped classes too
        sketches = tuple(sketch for sketch in filter_sketches(sketches, result.heads) if sketch.label is not None)
    return replace(result, output=remove_unused_units(result.output), sketches=sketches, epsilon=network.epsilon)


def list_output_keys(network: Network) -> dict[str, range]:
    """Map each name that `component` accepts to its output indices. A class name precedes a head name."""
    spec = network.output_spec
    keys = {
        head.name: range(span.start, span.stop) for head, span in zip(spec.heads, spec.slices, strict=True) if head.name
    }
    names = (network.classes or ())[-network.outputs :] or tuple(map(str, range(network.outputs)))
    return keys | {name: range(index, index + 1) for index, name in enumerate(names)}


def _find_output_indices(network: Network, outputs: Sequence[int | str], drop: bool) -> list[int]:
    keys = list_output_keys(network)
    indices: list[int] = []
    for output in outputs:
        if not isinstance(output, str | SupportsIndex):
            raise TypeError(f"each output is an index or a name, as an argument of its own, not {output!r}")
        if isinstance(output, str) and output not in keys:
            raise _create_unknown_name_error(network, output)
        if not isinstance(output, str) and not 0 <= output < network.outputs:
            raise OperandError(f"{network.title} has no output {output}: they count from 0 to {network.outputs - 1}")
        indices += keys[output] if isinstance(output, str) else [operator.index(output)]
    if not indices or len(set(indices)) < len(indices):
        raise OperandError(f"give each output once, and at least one; got: {format_list(outputs) or 'none'}")
    if drop and len(indices) == network.outputs:
        raise OperandError(f"that drops every output of {network.title}")
    return sorted(set(range(network.outputs)) - set(indices)) if drop else indices


def _create_unknown_name_error(network: Network, name: str) -> OperandError:
    if len(network.heads) > 1:
        heads, outputs = format_list([head.name for head in network.heads]), format_list(network.classes or ())
        return OperandError(
            f"{network.title} has no head or output {name!r}: its heads are {heads}, and its outputs are {outputs}"
        )
    names = network.head.output_names
    known = f"its classes are {format_list(names)}" if names else "its outputs have no names"
    return OperandError(f"{network.title} has no class {name!r}: {known}")


def _select_from_head(network: Network, columns: list[int], drop: bool) -> Network:
    if columns == list(range(network.outputs)):
        return network
    node, logits = network.output, network.head.logits
    is_softmax = isinstance(node, Activate) and not node.activation.elementwise
    if len(columns) == 1 and drop and (is_softmax or logits == "softmax"):
        raise OperandError(
            f"one class of {network.title} is left, and renormalized it would always be 1. "
            f"To keep its probability as it is, select it with `index={columns[0]}`"
        )
    if len(columns) > 1 and is_softmax:
        output = node.with_sources([_select_columns(node.source, columns)])
    elif len(columns) == 1 and logits == "softmax":  # one logit of a softmax means nothing without the others
        output, logits = _select_columns(network.require_probabilities(), columns), None
    else:
        output = _select_columns(node, columns)
    head = _select_classes(network.head, columns, infer_head(output, logits))
    return network.with_head(_redact_dropped_classes(head) if drop or len(columns) > 1 else head, output)


def _select_classes(head: Head, columns: list[int], inferred: Head) -> Head:
    """Return the head of some columns of `head`. `inferred` is what the graph of those columns is evidence for."""
    is_exclusive = head.task in ("binary", "multiclass")
    names = list_output_names(head)
    if head.task == "regression":
        is_named = head.classes is not None
    else:  # a lone output that is not a class is scored against 0 and 1, which a numeric name would turn into classes
        is_named = is_exclusive or len(columns) > 1 or not is_number(names[columns[0]])
    task: Task = head.task
    if inferred.task == "binary" and head.task != "regression":
        task = "binary"
    elif is_exclusive:
        task = "multiclass" if len(columns) > 1 else "unknown"
    return Head(
        len(columns),
        task,
        classes=tuple(names[column] for column in columns) if is_named else None,
        logits=inferred.logits,
        label_sets=tuple(head.label_sets[column] for column in columns) if head.label_sets and is_named else None,
        known_labels=head.known_labels or (names if is_exclusive and not head.label_sets else ()),
        is_task_assumed=head.is_task_assumed and task != "binary",
        name=head.name,
    )


def _redact_dropped_classes(head: Head) -> Head:
    """Replace the names of the classes that no output stands for. Their positions still identify the kept classes."""
    kept = {name for labels in head.output_label_sets or () for name in labels.names}
    known_labels = tuple(
        name if name in kept or is_number(name) else f"dropped class {index}"
        for index, name in enumerate(head.known_labels)
    )
    return replace(head, known_labels=known_labels)


def _select_columns(node: Node, columns: Sequence[int]) -> Node:
    """Select columns below any elementwise activation and from the weights themselves, so a chain stays a chain."""
    activations = []
    while isinstance(node, Activate) and node.activation.elementwise:
        activations.append(node)
        node = node.source
    if isinstance(node, Dense):
        node = node.with_sources(node.sources, kernel=node.kernel[:, columns], bias=node.bias[columns,])
    else:
        node = build.select(node, columns)
    for activation in reversed(activations):
        node = activation.with_sources([node])
    return node
