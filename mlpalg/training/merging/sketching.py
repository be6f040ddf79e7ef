"""Adding sketches of its training data to a network: one for each class."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.errors import DataError, OperandError, prefix_errors
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.model.label_mapping import LabelMapper, UnknownLabelError, list_class_names
from mlpalg.model.labels import LabelSet
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head
from mlpalg.parallel import limit_blas_threads
from mlpalg.training.features.aggregates import compute_sketches
from mlpalg.training.features.clustering import MIN_GROUP_SIZE
from mlpalg.training.features.validation import validate_features
from mlpalg.training.one_class.labels import decode_one_hot, encode_labels

if TYPE_CHECKING:
    from mlpalg.data.table import Table

_MIN_SET_ACCEPTANCE = 0.95  # of unlabelled rows, for a binary classifier without class names to represent a set


@limit_blas_threads()
def sketch(
    network: Network,
    x: Any,
    labels: ArrayLike | None = None,
    *,
    positive: Collection[str] = (),
    one_hot: Sequence[str] | None = None,
    seed: int = 0,
) -> Network:
    """Return the same classifier with sketches of its raw training rows `x`, in place of any that it had.

    Rows without labels are grouped by the network's decisions. A network without class names takes them from `labels`.

    Args:
        positive: The labels that a binary classifier accepts, if it does not know them.
        one_hot: The column names, if `labels` are indices among one-hot columns.
    """
    _check_task(network)
    rows = validate_features(network.encode(x), network.schema.input_names, network.dtype)[0]
    if _is_multilabel(network):
        row_classes = None
    elif labels is None:
        decisions = _decide_rows(network, rows)
        is_set = network.outputs == 1 and (network.epsilon or decisions.mean() >= _MIN_SET_ACCEPTANCE)
        row_classes = None if is_set and not network.classes else np.take(_name_decisions(network.head), decisions)
    else:
        names, codes = encode_labels(labels, len(rows))
        decisions = _map_labels(network, rows, names, codes, positive, one_hot)
        if not network.classes:
            network = network.with_head(_name_classes(network.head, decode_one_hot(names, one_hot), decisions))
        row_classes = np.take(_name_decisions(network.head), decisions[codes])
    if not (sketches := compute_sketches(rows, row_classes, seed)):
        raise DataError(
            f"no class has {MIN_GROUP_SIZE} distinct rows, counting near duplicates as one, "
            "and a sketch of fewer would reveal them"
        )
    return replace(network, sketches=sketches)


def sketch_table(
    network: Network, table: Table, title: str, *, positive: Collection[str] = (), seed: int = 0
) -> Network:
    """`sketch` for a table that was read for `network`. A network without feature names takes the table's.

    `title` names the table in errors.
    """
    _check_task(network)
    labels = None if _is_multilabel(network) else table.labels
    with prefix_errors(title):
        sketched = sketch(
            network.without_encodings, table.x, labels, positive=positive, one_hot=table.one_hot, seed=seed
        )
    return replace(sketched, schema=network.schema).with_features(network.features or table.features)


def _check_task(network: Network) -> None:
    if network.head.task == "regression":
        raise OperandError(f"cannot sketch {network.title}: its task is regression, and a sketch describes classes")


def _is_multilabel(network: Network) -> bool:
    return network.task == "multilabel" and not network.head.is_task_assumed


def _decide_rows(network: Network, rows: Floats) -> Integers:
    """Return one decision for each encoded row, also where the task is multilabel only by default."""
    encoded = network.without_encodings
    return encoded.log_odds(rows).argmax(axis=1) if network.task == "multilabel" else encoded.decide(rows)


def _name_decisions(head: Head) -> Sequence[str]:
    if head.classes and len(head.classes) == 1:
        return str(~(head.positive_labels or LabelSet(head.classes))), head.classes[0]
    return list_class_names(head)


def _map_labels(
    network: Network,
    rows: Floats,
    labels: Sequence[str],
    codes: Integers,
    positive: Collection[str],
    one_hot: Sequence[str] | None,
) -> Integers:
    """Return the decision that each of the distinct `labels` stands for."""
    if network.outputs == 1:
        network.require_probabilities()
    try:
        return np.array(LabelMapper(network.head, positive, network.title).map_labels(labels, one_hot))
    except UnknownLabelError:
        if network.classes or (decisions := _infer_decisions(network, rows, codes)) is None:
            raise
        return decisions


def _infer_decisions(network: Network, rows: Floats, codes: Integers) -> Integers | None:
    """Return the network's most frequent decision for each label, if that pairs outputs and labels one to one."""
    label_count, decision_count = codes.max() + 1, max(2, network.outputs)
    confusion = np.zeros((label_count, decision_count), int)
    np.add.at(confusion, (codes, _decide_rows(network, rows)), 1)
    decisions = confusion.argmax(axis=1)
    is_set = network.outputs == 1 and decisions.tolist() == [1]
    return np.asarray(decisions) if is_set or sorted(decisions) == list(range(decision_count)) else None


def _name_classes(head: Head, labels: Sequence[str], decisions: Integers) -> Head:
    """Name each decision after the labels that stand for it, or else by its index."""
    groups = [tuple(compress(labels, decisions == index)) for index in range(max(2, head.width))]
    label_sets = [LabelSet(group or (str(index),)) for index, group in enumerate(groups)]
    if len(groups) == 2 and groups[1] and (len(groups[0]), len(groups[1])) != (1, 1):  # one class against the rest
        named = head.with_label_sets([~label_sets[1], label_sets[1]][-head.width :])
        return replace(named, known_labels=tuple(labels))
    return head.with_classes([str(label_set) for label_set in label_sets])
