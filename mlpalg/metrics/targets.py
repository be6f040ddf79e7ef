"""Assigning label columns to the heads of a network, and converting them to the outputs or decisions expected."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlpalg.cells import StringColumn, normalize_label, normalize_name, quote_cell
from mlpalg.data.labels import LabelColumns
from mlpalg.data.layout import Layout
from mlpalg.data.source import Block
from mlpalg.errors import DataError, format_count, format_list, prefix_errors
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.model.label_mapping import LabelMapper, UnknownLabelError, get_one_hot_names, list_class_names
from mlpalg.model.labels import parse_boolean
from mlpalg.model.network import Network
from mlpalg.model.output_spec import CLASS_TASKS, Head, Task

MAX_LABEL_COUNT = 100_000


class LabelledHead(NamedTuple):
    """A head whose task is settled, and its label columns.

    Attributes:
        network: The head alone, on encoded inputs.
        name: The head's name if the original network has several, else None.
        positions: The positions of its columns among all label columns, in the order of its outputs.
        is_task_inferred: Whether the labels determined the task.
    """

    network: Network
    name: str | None
    positions: tuple[int, ...]
    is_task_inferred: bool

    def select_columns(self, labels: LabelColumns) -> LabelColumns:
        return _select_columns(labels, self.positions)


def wrap_labels(y: Any, row_count: int) -> LabelColumns:
    """Return a vector, matrix, series, data frame or mapping of labels as the label columns of `row_count` rows."""
    if isinstance(y, LabelColumns):
        return y
    if isinstance(y, Mapping) or hasattr(y, "columns"):
        keys = list(y if isinstance(y, Mapping) else y.columns)
        names, arrays = list(map(str, keys)), [np.asarray(y[key]) for key in keys]
    else:
        names, arrays = [y.name if isinstance(getattr(y, "name", None), str) else ""], [np.asarray(y)]
    if not arrays or any(array.shape[:1] != (row_count,) or not array.size for array in arrays):
        shapes = format_list([array.shape for array in arrays])
        raise DataError(f"there are {row_count:,} rows, and labels of shape {shapes}")
    columns: dict[int, Any] = {}
    column_names: list[str] = []
    for name, array in zip(names, arrays, strict=True):
        vectors = array.reshape(row_count, -1).T
        columns.update(enumerate(vectors, len(columns)))
        column_names += [name] if len(vectors) == 1 else [name and f"{name}_{index}" for index in range(len(vectors))]
    block = Block(Layout(len(columns), column_names, ()), columns, np.arange(1, row_count + 1))
    return LabelColumns("the labels", [block], range(len(columns)))


def assign_labels(network: Network, labels: LabelColumns, is_classifier: bool = False) -> list[LabelledHead]:
    """Return the heads that `labels` has columns for. Where a head's task is unknown or assumed, they settle it.

    `is_classifier` says that the caller has classes in mind, so that numeric labels are not measurements.
    """
    assigned = []
    for index, positions in _match_columns(network, labels).items():
        part = network.without_encodings.head_networks[index]
        columns = _select_columns(labels, positions)
        task = _infer_task(part, columns, is_classifier) if _is_task_open(part.head) else part.task
        is_inferred = task != part.task
        if is_inferred:
            part = part.with_head(replace(part.head, task=task))
        if task in ("multilabel", "regression"):
            positions = [positions[order] for order in _order_by_output_names(part, columns)]
        if task == "multilabel" or (task == "binary" and part.outputs == 1):
            _require_probabilities(part, is_inferred)
        name = part.head.name if len(network.heads) > 1 else None
        assigned.append(LabelledHead(part, name, tuple(positions), is_inferred))
    return assigned


def _select_columns(labels: LabelColumns, positions: Sequence[int]) -> LabelColumns:
    return labels._replace(indices=[labels.indices[position] for position in positions])


def _is_task_open(head: Head) -> bool:
    return head.task == "unknown" or head.is_task_assumed


def _require_probabilities(network: Network, is_task_inferred: bool) -> None:
    if network.probabilities is None and is_task_inferred:
        raise DataError(
            f"the labels are classes, but the outputs of {network.title} are not probabilities. If they are logits, "
            'say so with `convert(head="sigmoid")`. If they are measurements, use `convert(task="regression")`'
        )
    network.require_probabilities()


def _match_columns(network: Network, labels: LabelColumns) -> dict[int, Sequence[int]]:
    """Map head indices to column positions: by name if every column is named after a head, and otherwise in order."""
    heads, names = network.heads, labels.names
    if len(heads) == 1:
        return {0: range(len(names))}
    owners = [_find_named_head(heads, name) for name in names]
    if None not in owners:
        positions = {index: [at for at, owner in enumerate(owners) if owner == index] for index in range(len(heads))}
        return {index: own for index, own in positions.items() if own}
    # A head whose task is open takes one column of classes, or a column for each output.
    declared = [head.width if head.task in ("multilabel", "regression") else 1 for head in heads]
    fewest = [1 if _is_task_open(head) else count for head, count in zip(heads, declared, strict=True)]
    widest = [head.width if _is_task_open(head) else count for head, count in zip(heads, declared, strict=True)]
    for counts in declared, fewest, widest, [head.width for head in heads]:
        spans = [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]
        in_order = [index for index, span in enumerate(spans) for _ in span]
        if len(in_order) == len(names) and all(own in (None, at) for own, at in zip(owners, in_order, strict=True)):
            return dict(enumerate(spans))
    raise DataError(
        f"{labels.title}: {network.title} has the heads {format_list([head.name for head in heads])}, which need "
        f"{sum(declared)} label columns, but got {len(names)} ({format_list(names)}). List them in order with `label=`"
    )


def _find_named_head(heads: Sequence[Head], column_name: str) -> int | None:
    """Return the index of the head that a column is named after: as HEAD, as one of its outputs, or as HEAD_SUFFIX."""
    key, lowered = normalize_name(column_name), column_name.lower()
    for matches in (
        [normalize_name(head.name or "") == key for head in heads],
        [key in map(normalize_name, head.output_names or ()) for head in heads],
        [lowered.startswith((f"{head.name}_".lower(), f"{head.name}.".lower())) for head in heads],
    ):
        if matches.count(True) == 1:
            return matches.index(True)
    return None


def _infer_task(network: Network, labels: LabelColumns, is_classifier: bool) -> Task:
    """Return the task that the labels are evidence for. Later rows that contradict it are refused, not rescored."""
    width = network.outputs
    class_task: Task = "binary" if width == 1 or network.task == "binary" else "multiclass"
    if len(labels.names) != width:
        return class_task
    if not labels.is_numeric():
        return "multilabel" if width > 1 else class_task
    values = labels.to_numbers()
    is_boolean = any(((values == negative) | (values == 1)).all() for negative in (0, -1))
    if width > 1 and is_boolean:
        return class_task if (values.sum(axis=1) == 1).all() and values.min() == 0 else "multilabel"
    has_integer_classes = width == 1 and network.probabilities is not None and (values == values.round()).all()
    return class_task if is_boolean or has_integer_classes or (is_classifier and width == 1) else "regression"


def _order_by_output_names(network: Network, labels: LabelColumns) -> list[int]:
    """Return the position of each output's column: by name where the names match, and otherwise in order."""
    names, outputs = labels.names, list(map(normalize_name, network.head.output_names or ()))
    if len(names) != network.outputs:
        output_count = format_count(network.outputs, f"{network.task} output")
        raise DataError(
            f"{labels.title}: {network.title} has {output_count}, but got {format_count(len(names), 'label column')}. "
            "Give one for each output with `label=`, or set another task with `convert(task=TASK)`"
        )
    subjects = [normalize_name(" ".join(each.names)) for each in network.head.label_sets or ()]  # "a" of "not a"
    for spelling, targets in product((names, get_one_hot_names(names)), (outputs, subjects)):
        keys = list(map(normalize_name, spelling))
        if sorted(keys) == sorted(targets) and len(set(keys)) == len(keys):
            return list(map(keys.index, targets))
    pairs = zip(map(normalize_name, names), outputs, strict=False)
    if any(key != output and key in outputs and not key.isdecimal() for key, output in pairs):
        raise DataError(
            f"{labels.title}: the label columns ({format_list(names)}) match the outputs of {network.title} "
            f"({format_list(network.head.output_names or ())}) neither by name nor in order. List them with `label=`"
        )
    return list(range(len(names)))


def _encode_multilabel(labels: LabelColumns) -> Integers:
    """Return rows × labels of 0 or 1."""
    if labels.is_numeric():
        values: Floats = labels.to_numbers()
        if ((values == 0) | (values == 1)).all():
            return values.astype(np.int64)
    columns = []
    for position, column in enumerate(labels.to_strings()):
        booleans = [parse_boolean(normalize_label(value)) for value in column.values]
        if None in booleans:
            value = column.values[booleans.index(None)]
            message = (
                f"a multilabel task needs 0 or 1, not {quote_cell(value)}. To set the task, use `convert(task=TASK)`"
            )
            raise labels.make_error(column.find_first_row(value), message, position)
        columns.append(np.array(booleans, np.int64)[column.codes])
    return np.column_stack(columns)


class TargetEncoder:
    """Converts labels to the decisions or values that a head should give, and records the distinct class labels."""

    def __init__(self, head: LabelledHead, positive: Collection[str] = ()) -> None:
        title = head.network.title if head.name is None else f"the head {head.name!r} of {head.network.title}"
        self._head = head.network.head
        self._mapper = LabelMapper(self._head, positive if self._head.task in CLASS_TASKS else (), title)
        self._is_task_inferred, self._has_positive = head.is_task_inferred, bool(positive)
        self._decision_by_label: dict[str, int] = {}

    def encode(self, labels: LabelColumns) -> NDArray[Any]:
        """Return rows × outputs for a regression or multilabel head, and otherwise each row's class index."""
        if self._head.task == "regression":
            return labels.to_numbers()
        return _encode_multilabel(labels) if self._head.task == "multilabel" else self._encode_classes(labels)

    def _encode_classes(self, labels: LabelColumns) -> Integers:
        column = self._read_classes(labels)
        for label in column.values:
            if label not in self._decision_by_label:
                try:
                    self._decision_by_label[label] = self._mapper.map_label(label)
                except UnknownLabelError as error:
                    raise labels.make_error(column.find_first_row(label), str(error)) from error
        if len(self._decision_by_label) > MAX_LABEL_COUNT:
            raise DataError(f"{labels.title}: there are over {MAX_LABEL_COUNT:,} distinct labels. Check `label=`")
        decisions: Integers = np.array([self._decision_by_label[label] for label in column.values], np.int64)
        row_decisions: Integers = decisions[column.codes]
        return row_decisions

    def merge(self, other: TargetEncoder) -> None:
        self._decision_by_label |= other._decision_by_label

    def check_labels(self) -> None:
        """Refuse the labels seen so far if, as a whole, they are not those of the head."""
        self._mapper.check_labels(self._decision_by_label)

    def list_notes(self) -> list[str]:
        """Return a note if the labels look Boolean, but are read as classes because the output has a numeric name."""
        name, *others = self._head.classes or ("",)
        has_boolean_labels = self._decision_by_label.keys() == {"0", "1"} and not self._decision_by_label["1"]
        if others or not name.isdecimal() or not has_boolean_labels or self._has_positive:
            return []
        return [f"only the label {name} means yes for this class. If 0 and 1 mean no and yes, give `positive=1`"]

    def get_class_by_label(self) -> dict[str, int]:
        """Return the decision of each label seen so far, and of the name of a single output."""
        output_names = self._head.classes if self._head.classes and len(self._head.classes) == 1 else ()
        return dict.fromkeys(map(normalize_label, output_names), 1) | self._decision_by_label

    def list_class_names(self) -> tuple[str, ...]:
        """Name the classes. The two sides of a binary head without such names are named after their only labels."""
        names = list_class_names(self._head)
        if len(names) > 2:
            return names
        sides = [[label for label, side in self._decision_by_label.items() if side == index] for index in (0, 1)]
        if names == self._head.classes and names[1] not in sides[0] and names[0] not in sides[1]:
            return names
        if all(len(side) == 1 for side in sides):
            return sides[0][0], sides[1][0]
        return ("0", "1") if sides in ([["0"], []], [[], ["1"]]) else ("no", "yes")

    def _read_classes(self, labels: LabelColumns) -> StringColumn:
        if len(labels.names) == 1:
            return labels.to_classes((*(self._head.classes or ()), *self._head.known_labels))
        with prefix_errors(labels.title):
            column_labels = self._mapper.resolve_one_hot_columns(labels.names)
        try:
            return labels.to_classes().map_values(lambda index: column_labels[int(index)])
        except DataError as error:
            if self._is_task_inferred:
                error.args = (f"{error}. The first rows were one-hot; to set the task, use `convert(task=TASK)`",)
            raise
