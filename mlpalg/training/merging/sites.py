"""What each operand of `merge` contributes: its classes, their sketches, and its probabilities."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from mlpalg.cells import normalize_label
from mlpalg.errors import OperandError, format_list
from mlpalg.graph import build, output_analysis
from mlpalg.graph.nodes import Node
from mlpalg.model.labels import parse_booleans
from mlpalg.model.network import Network
from mlpalg.model.sketch import Sketch
from mlpalg.training.features.clustering import MIN_GROUP_SIZE
from mlpalg.training.features.scaling import MAX_LOW_DIMENSION

MIN_PROBABILITY = 1e-5  # added before each logarithm, so that no estimate can veto a class


class Site(NamedTuple):
    """One operand. `probabilities` has a unit for each class, and is None if it adds nothing to the sketches."""

    classes: tuple[str, ...]
    sketches: tuple[Sketch, ...]
    probabilities: Node | None

    def rename_classes(self, new_names: Mapping[str, str]) -> Site:
        sketches = tuple(replace(sketch, label=new_names[str(sketch.label)]) for sketch in self.sketches)
        return Site(tuple(new_names[name] for name in self.classes), sketches, self.probabilities)


def prepare_operands(networks: Sequence[Network]) -> list[Network]:
    """Refuse an operand that cannot be merged. Name the class of an unnamed set after its file."""
    for network in networks:
        _check_operand(network)
    named = [
        network if network.classes else network.with_classes([PurePath(network.title).stem]) for network in networks
    ]
    name_counts = Counter(name for network in dict.fromkeys(named) for name in network.classes or ())
    for network in networks:
        if not network.classes and name_counts[stem := PurePath(network.title).stem] > 1:
            raise OperandError(
                f"cannot merge {network.title}: its class has no name, and another operand has the one that its file "
                f"suggests, {stem!r}. Name it with `convert(classes=[NAME])`"
            )
    return named


def _check_operand(network: Network) -> None:
    if network.head.task in ("regression", "multilabel") and not network.head.is_task_assumed:
        raise OperandError(
            f"cannot merge {network.title}: its task is {network.task}, and merge takes classifiers that choose one "
            "class. For the mean of the outputs, use `average()`"
        )
    if not network.sketches:
        raise OperandError(
            f"cannot merge {network.title}: it has no sketch of its training data. Its owner can add one with "
            f"`sketch()`, from {MIN_GROUP_SIZE} or more distinct rows per class, or retrain with `train(sketch=True)` "
            "or `train_characteristic(sketch=True)`"
        )
    is_set = network.outputs == 1 and all(sketch.label is None for sketch in network.sketches)
    if not network.classes and not (is_set and network.origin):
        raise OperandError(
            f"cannot merge {network.title}: classes are matched by name, and its own have none. "
            "Name them with `convert(classes=[A, B])`"
        )


def create_site(network: Network) -> Site:
    classes, probabilities = network.classes or (), network.require_probabilities()
    if len(classes) == 1:
        sketches = [replace(sketch, label=classes[0]) for sketch in network.sketches if _is_positive(sketch, network)]
    else:
        sketches = [sketch for sketch in network.sketches if sketch.label in classes]
    if not sketches:
        raise OperandError(
            f"cannot merge {network.title}: none of its sketches describes one of its classes "
            f"({format_list(classes)}). Add new ones with `sketch()`"
        )
    if network.outputs < len(classes):
        probabilities = build.concat([output_analysis.subtract_from_one(probabilities), probabilities])
    elif len(classes) > 1 and not output_analysis.sums_to_one(probabilities):
        probabilities = build.activate(build.activate(build.scale(probabilities, 1, MIN_PROBABILITY), "log"), "softmax")
    # In few dimensions a characteristic network outlines its set far more finely than a sketch. In many it does not.
    is_redundant = network.epsilon and len(classes) == 1 and network.inputs > MAX_LOW_DIMENSION
    return Site(classes, tuple(sketches), None if is_redundant else probabilities)


def _is_positive(sketch: Sketch, network: Network) -> bool:
    """Return whether a single-class network accepts the sketched rows. A difference keeps those that it subtracts."""
    if sketch.label is not None:
        labels = network.head.positive_labels
        return sketch.label in (network.classes or ()) or bool(labels and labels.contains(sketch.label))
    centers = np.zeros((len(sketch.arrays["counts"]), network.inputs))
    centers[:, sketch.columns] = sketch.arrays["centres"]
    return bool(network.epsilon or network.without_encodings.decide(centers).any())


def unify_class_names(sites: Sequence[Site]) -> list[Site]:
    """Give one spelling to Cat and cat, or to True, yes and 1, unless a site has two of them as separate classes."""
    labels = {name: normalize_label(name) for site in sites for name in site.classes}
    # Single letters keep their case, as in character recognition.
    folded = {name: label.casefold() if len(label) > 1 else label for name, label in labels.items()}
    booleans = parse_booleans(list(labels.values()))
    for keys in (dict(zip(labels, booleans, strict=True)), folded) if booleans else (folded,):
        if all(len({keys[name] for name in site.classes}) == len(site.classes) for site in sites):
            name_by_key = {keys[name]: name for name in sorted(labels)}
            return [site.rename_classes({name: name_by_key[keys[name]] for name in labels}) for site in sites]
    return list(sites)


def sort_classes(names: Iterable[str]) -> list[str]:
    """Return the distinct names: numbers first, in numerical order, and then text."""

    def get_key(name: str) -> tuple[float, str]:
        try:
            return min(math.inf, float(name)), name  # This order of arguments maps NaN to infinity.
        except ValueError:
            return math.inf, name

    return sorted(set(names), key=get_key)
