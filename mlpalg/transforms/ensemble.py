"""An ensemble in one network: the mean of the operands' outputs, or their majority."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mlpalg.errors import OperandError, format_count, format_list
from mlpalg.graph import build, output_analysis
from mlpalg.graph.activations import SIGMOID
from mlpalg.graph.nodes import Activate, Node, Reduce, Scale
from mlpalg.model.labels import LabelSet
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head
from mlpalg.transforms import formula
from mlpalg.transforms.alignment import align_inputs
from mlpalg.transforms.gate_labels import select_positive_head
from mlpalg.transforms.operands import (
    build_result,
    create_mismatch_error,
    find_indices,
    find_task_authority,
    get_positive_probability,
    group_heads,
    join_heads,
    name_classes_by_index,
)

MAX_VOTES = 2_000


def average(*networks: Network, weights: Sequence[float] | None = None, vote: bool = False) -> Network:
    """Return the weighted mean of the outputs, with heads and classes matched by name.

    Logits count as their probabilities. With `vote`, return the median score of binary classifiers, which is above ½
    exactly when most say yes. A tie is no.
    """
    operands = align_inputs(networks, "average")
    options = [f"weights={','.join(f'{weight:g}' for weight in weights)}"] if weights is not None else []
    weights = [1.0] * len(operands) if weights is None else list(weights)
    if len(weights) != len(operands):
        raise OperandError(f"{len(weights)} weights do not fit {len(operands)} networks")
    if not (all(0 <= weight < math.inf for weight in weights) and any(weights)):
        raise OperandError(f"weights must be finite, not negative and not all zero, but are {format_list(weights)}")
    expression = formula.format_call("vote" if vote else "average", operands, *options)
    parts = []
    for group in map(name_classes_by_index, group_heads(operands, "average")):
        _check_class_order(group)
        is_scalar = vote or (all(part.is_yes_no for part in group) and any(part.outputs == 1 for part in group))
        outputs, head = _match_positive_classes(group) if is_scalar else _match_classes(group)
        output = _build_median(outputs, weights) if vote else _build_mean(outputs, weights)
        parts.append(build_result(group, output, head, expression))
    return join_heads(parts, operands[0], expression)


def _match_positive_classes(networks: Sequence[Network]) -> tuple[list[Node], Head]:
    """Return each network's probability of the same class. One whose two classes are swapped is complemented."""
    leader = max(networks, key=lambda network: len(network.classes or ()))
    outputs = []
    for network in networks:
        probability = get_positive_probability(network, "average")
        are_boolean = network.head.has_boolean_classes and leader.head.has_boolean_classes
        if network.classes and len(network.classes) == 2 and network.classes[::-1] == leader.classes:
            probability = output_analysis.subtract_from_one(probability)
        elif network.classes and _get_positive_set(network) != _get_positive_set(leader) and not are_boolean:
            raise _create_class_mismatch_error(leader, network)
        outputs.append(probability)
    return outputs, select_positive_head(leader.head)


def _get_positive_set(network: Network) -> LabelSet | None:
    """Return the positive labels in sorted order, so that `cat or dog` equals `dog or cat`."""
    labels = network.head.positive_labels
    return labels and labels._replace(names=tuple(sorted(labels.names)))


def _match_classes(networks: Sequence[Network]) -> tuple[list[Node], Head]:
    """Return each network's outputs in one class order, and their head, whose task is the best attested one."""
    leader = next((network for network in networks if network.classes), networks[0])
    authority = find_task_authority(networks)
    uses_probabilities = authority.task != "regression" and any(network.probabilities for network in networks)
    outputs = []
    for network in networks:
        if network.outputs != leader.outputs or (network.classes and set(network.classes) != set(leader.classes or ())):
            raise _create_class_mismatch_error(leader, network)
        if _have_conflicting_tasks(authority.head, network.head):
            tasks = f"has the task {authority.task}", f"has the task {network.task}"
            raise create_mismatch_error("average", authority, network, *tasks, "Set it with `convert(task=TASK)`")
        output = network.require_probabilities() if uses_probabilities else network.output
        if network.classes and leader.classes and network.outputs > 1:
            output = build.select(output, find_indices(leader.classes, network.classes))
        outputs.append(output)
    task = authority.task if authority.task != "binary" or all(each.is_yes_no for each in networks) else "multiclass"
    return outputs, replace(leader.head, task=task, is_task_assumed=authority.head.is_task_assumed, logits=None)


def _have_conflicting_tasks(authority: Head, other: Head) -> bool:
    return other.is_classifier if authority.task == "regression" else other.task == "regression"


def _check_class_order(networks: Sequence[Network]) -> None:
    """Refuse a network without class names if the others have the same classes in different orders."""
    orders = {network.classes for network in networks if network.classes}
    unnamed = [network for network in networks if not network.classes]
    if unnamed and len(orders) > len(set(map(frozenset, orders))):
        raise OperandError(
            f"cannot average: the operands name their classes in different orders, and {unnamed[0].title} has no names "
            "to tell which order it has. Name its classes with `convert(classes=[A, B])`"
        )


def _describe_outputs(network: Network) -> str:
    names = f" ({format_list(network.classes)})" if network.classes else ""
    return f"has {format_count(network.outputs, 'output')}{names}"


def _create_class_mismatch_error(first: Network, second: Network) -> OperandError:
    remedy = "Both must have the same classes: `merge()` joins different ones, and `convert(classes=)` renames them."
    return create_mismatch_error("average", first, second, _describe_outputs(first), _describe_outputs(second), remedy)


def _build_mean(outputs: Sequence[Node], weights: Sequence[float]) -> Node:
    shares: dict[Node, float] = {}
    for output, weight in zip(outputs, weights, strict=True):
        if weight:
            shares[output] = shares.get(output, 0) + weight / max(weights)
    total = sum(shares.values())
    terms = [Scale(output, share / total) for output, share in shares.items()]
    return Reduce(terms, "sum") if len(terms) > 1 else terms[0].source


def _build_median(probabilities: Sequence[Node], weights: Sequence[float]) -> Node:
    """Sort the scores with max and min, and keep the lower median. What it does not depend on is never stored."""
    if any(weight != int(weight) for weight in weights):
        raise OperandError(f"the weights of a vote are vote counts, so they must be integers: {format_list(weights)}")
    divisor = math.gcd(*map(int, weights))
    if sum(weights) / divisor > MAX_VOTES:
        raise OperandError(f"that is {sum(weights) / divisor:,.0f} votes; the limit is {MAX_VOTES:,}")
    uses_logits = all(output_analysis.is_activation(probability, SIGMOID) for probability in probabilities)
    scores = [
        probability.source if uses_logits else probability
        for probability, weight in zip(probabilities, weights, strict=True)
        for _ in range(int(weight) // divisor)
    ]
    for low, high in _generate_comparators(len(scores)):
        pair = list(dict.fromkeys([scores[low], scores[high]]))
        if len(pair) == 2:
            scores[low], scores[high] = Reduce(pair, "min"), Reduce(pair, "max")
    median = scores[(len(scores) - 1) // 2]
    return Activate(median, SIGMOID) if uses_logits else median


def _generate_comparators(count: int) -> Iterator[tuple[int, int]]:
    """Yield the comparisons of Batcher's odd-even merge sort: about count · log²(count) / 4 of them."""
    run_length = 1
    while run_length < count:
        stride = run_length
        while stride:
            for start in range(stride % run_length, count - stride, 2 * stride):
                for low in range(start, min(start + stride, count - stride)):
                    if low // (2 * run_length) == (low + stride) // (2 * run_length):
                        yield low, low + stride
            stride //= 2
        run_length *= 2
