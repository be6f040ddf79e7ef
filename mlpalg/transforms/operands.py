"""Checking the operands of an operation, and building its result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mlpalg.errors import OperandError, format_list
from mlpalg.graph import build, output_analysis
from mlpalg.graph.activations import SIGMOID
from mlpalg.graph.arrays import Integers
from mlpalg.graph.nodes import Activate, Node
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head, OutputSpec
from mlpalg.model.sketch import Sketch


def check_operands(networks: Sequence[Network], verb: str) -> None:
    if not networks:
        raise OperandError(f"there is nothing to {verb}: give at least one network")
    for network in networks:
        if not isinstance(network, Network):
            is_collection = isinstance(network, Iterable) and not isinstance(network, str)
            remedy = "give each network as an argument of its own" if is_collection else "read files with mlpalg.load"
            raise TypeError(f"cannot {verb} a {type(network).__name__}: expected a Network; {remedy}")


def create_mismatch_error(
    verb: str, first: Network, second: Network, first_property: str, second_property: str, remedy: str
) -> OperandError:
    """Return an error that shows the differing property of both operands."""
    one, other = (first.title, second.title) if first.title != second.title else ("the first", "the second")
    return OperandError(
        f"cannot {verb} {first.title} and {second.title}: {one} {first_property}, {other} {second_property}.\n{remedy}"
    )


def find_indices[Item](items: Iterable[Item], among: Iterable[Item]) -> Integers:
    index_of = {item: index for index, item in enumerate(among)}
    return np.array([index_of[item] for item in items])


def group_heads(networks: Sequence[Network], verb: str) -> list[list[Network]]:
    """Return, for each head of the first network, that head of every network: by name, or else by position."""
    leader = networks[0]
    names = [head.name for head in leader.heads]
    rows = []
    for network in networks:
        own_names = [head.name for head in network.heads]
        is_named_alike = set(own_names) == set(names)
        needs_names = len(names) > 1 and network.output_spec.is_keyed
        if len(own_names) != len(names) or (needs_names and not is_named_alike):
            remedy = "Select one with `component(name=HEAD)`"
            raise create_mismatch_error(
                verb, leader, network, _describe_heads(leader), _describe_heads(network), remedy
            )
        indices = find_indices(names, own_names) if is_named_alike else range(len(names))
        rows.append([network.head_networks[index] for index in indices])
    return [list(group) for group in zip(*rows, strict=True)]


def _describe_heads(network: Network) -> str:
    return f"has the heads {format_list([head.name or 'unnamed' for head in network.heads])}"


def find_task_authority(networks: Sequence[Network]) -> Network:
    """Return the first single-head network with the strongest evidence for its task: declared, assumed or unknown."""
    return min(networks, key=lambda network: (network.task == "unknown", network.head.is_task_assumed))


def name_classes_by_index(networks: Sequence[Network]) -> list[Network]:
    """Name the classes of each unnamed single-head network by index, if another network's classes are such indices.

    `component` names the classes that it selects or reorders that way, so they must not be matched by position.
    """
    class_sets = {frozenset(network.classes) for network in networks if network.classes and len(network.classes) > 1}
    named = []
    for network in networks:
        head = network.head.with_index_classes()
        is_referenced = any(classes.issubset(head.classes or ()) for classes in class_sets)
        named.append(network.with_head(head) if is_referenced and not network.classes else network)
    return named


def get_positive_probability(network: Network, verb: str) -> Node:
    """Return the column that is a binary classifier's probability of class 1: as a sigmoid, where it can be."""
    if network.head.width <= 2:
        network.require_probabilities()
    if network.outputs > 1 and not network.is_yes_no:
        raise OperandError(
            f"cannot {verb} {network.title}: it has {network.outputs} outputs, and is not a yes/no net. "
            "Select one output first with `component(index=I)`"
        )
    probability = build.select(network.require_probabilities(), [network.outputs - 1])
    logit = output_analysis.find_logit(probability)
    return probability if logit is None else Activate(logit, SIGMOID)


def collect_sketches(networks: Iterable[Network]) -> tuple[Sketch, ...]:
    return tuple(dict.fromkeys(sketch for network in networks for sketch in network.sketches))


def list_sketch_labels(network: Network) -> tuple[str, ...]:
    """Return the label that a sketch of each class has: its name or, without names, its decision."""
    return network.classes or network.head.with_index_classes().classes or ()


def relabel_sketches(sketches: Iterable[Sketch], new_labels: Mapping[str, str]) -> tuple[Sketch, ...]:
    """Rename the sketches' classes, and drop those that have no new label. Sketches of unlabelled rows are kept."""
    return tuple(
        sketch if sketch.label is None else replace(sketch, label=new_labels[sketch.label])
        for sketch in sketches
        if sketch.label is None or sketch.label in new_labels
    )


def filter_sketches(sketches: Iterable[Sketch], heads: Iterable[Head]) -> tuple[Sketch, ...]:
    """Keep the sketches of the classes that the heads still distinguish, and those of unlabelled rows."""
    kept: set[str | None] = {None}
    for head in heads:
        kept.update(head.classes or (), *(labels.names for labels in head.label_sets or ()))
    return tuple(sketch for sketch in sketches if sketch.label in kept)


def build_result(operands: Sequence[Network], output: Node, head: Head, expression: str) -> Network:
    """Return a single-head result on the aligned operands' inputs, with the first operand's output name."""
    first = operands[0]
    return Network(
        output,
        first.schema,
        OutputSpec((replace(head, name=first.heads[0].name),), first.output_spec.is_keyed),
        expression=expression,
        sketches=collect_sketches(operands),
    )


def join_heads(networks: Sequence[Network], original: Network, expression: str) -> Network:
    """Return the heads of aligned networks side by side, in the output structure of `original`."""
    return Network(
        build.concat([network.output for network in networks]),
        networks[0].schema,
        replace(original.output_spec, heads=tuple(head for network in networks for head in network.heads)),
        expression=expression,
        sketches=collect_sketches(networks),
    )
