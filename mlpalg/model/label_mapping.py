"""The mapping from the labels of a table to the decisions of a head."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from mlpalg.cells import is_number, normalize_label, quote_cell
from mlpalg.errors import DataError, OperandError, format_list
from mlpalg.model.labels import LabelSet, parse_boolean, parse_booleans
from mlpalg.model.output_spec import Head


class UnknownLabelError(DataError):
    """A label that stands for none of a head's decisions."""

    def __init__(self, message: str, label: str = "") -> None:
        super().__init__(message)
        self.label = label


class LabelMapper:
    """Maps labels to the decisions of a head that chooses one class: 0 or 1 for a binary head, else an output index.

    The decision for a label never depends on other labels. `check_labels` can only refuse a table as a whole.

    Args:
        positive: The labels that mean 1, in place of what a binary head knows.
        title: What to call the network in errors.

    >>> mapper = LabelMapper(Head(1, "binary", ("2",), known_labels=("0", "1", "2")))
    >>> [mapper.map_label(label) for label in ("0", "1", "2.0")]
    [0, 0, 1]
    """

    def __init__(self, head: Head, positive: Collection[str] = (), title: str = "the network") -> None:
        if positive and head.width > 2:
            raise OperandError(
                f"`positive=` is for binary classifiers, but {title} has {head.width} classes. "
                "Name them with `classes=`, or select one with `component()`"
            )
        self._head, self._title, self._is_overridden = head, title, bool(positive)
        self._classes = {normalize_label(name): index for index, name in enumerate(head.classes or ())}
        self._is_closed = len(self._classes) > 1 and not positive  # every valid label is one of the classes
        self._positive = _normalize_positive_labels(head, positive)
        positive_names = self._positive.names if self._positive else ()
        class_names = self._classes if len(self._classes) > 1 else ()
        self._label_sets = list(map(_normalize_label_set, () if positive else head.label_sets or ()))
        set_names = [name for labels in self._label_sets for name in labels.names]
        original_names = list(map(normalize_label, head.known_labels))
        self._known = dict.fromkeys([*class_names, *positive_names, *set_names, *original_names])
        fold_counts = Counter(name.casefold() for name in self._known)
        self._known_by_fold = {name.casefold(): name for name in self._known if fold_counts[name.casefold()] == 1}
        booleans = parse_booleans(list(self._known)) or ()
        self._known_by_boolean = dict(zip(map(bool, booleans), self._known, strict=False))
        # Named classes that were selected from a classifier keep the indices that they had in it.
        has_indices = self._is_closed and not booleans and not self._has_numeric_classes()
        self._known_by_index = {str(index): name for index, name in enumerate(original_names) if has_indices}

    def map_labels(self, labels: Sequence[str], one_hot: Sequence[str] | None = None) -> list[int]:
        """Map and check all distinct labels of a table. With `one_hot` column names, each label is a column index."""
        if one_hot:
            column_labels = self.resolve_one_hot_columns(one_hot)
            labels = [column_labels[int(label)] for label in labels]
        decisions = list(map(self.map_label, labels))
        self.check_labels(labels)
        return decisions

    def map_label(self, label: str) -> int:
        """Return the decision that `label` stands for, or raise UnknownLabelError."""
        label = normalize_label(label)
        name = self._find_known_name(label)
        if name is not None and (index := self._find_output_index(name)) is not None:
            return index
        if self._head.width > 2:
            return self._map_class_index(label, name)
        if name is None and self._is_read_as_boolean(label):
            return int(bool(parse_boolean(label)))
        if self._positive is None or (self._is_closed and name not in self._classes):
            raise self._create_error(label, "Say which labels mean yes with `positive=`, or give `classes=`")
        return int(self._positive.contains(name or label))

    def check_labels(self, labels: Iterable[str]) -> None:
        """Refuse a table whose distinct labels, taken together, are not in the vocabulary that they were read in."""
        labels = sorted(set(map(normalize_label, labels)))
        if self._head.width > 2 or not labels:
            return
        shown = format_list([label[:40] for label in labels])
        unknown = [label for label in labels if self._find_known_name(label) is None]
        booleans = [label for label in unknown if self._is_read_as_boolean(label)]
        if (booleans or (self._is_closed and unknown)) and parse_booleans(labels) is None:
            raise DataError(f"the labels ({shown}) are not just yes and no. Say which mean yes with `positive=`")
        if booleans or len(unknown) < len(labels) or all(map(self._is_sibling, labels)):
            return
        names = format_list(self._positive.names if self._positive else ())
        if self._is_overridden:
            raise DataError(f"no row has the label {names} given as `positive=`; there are: {shown}")
        raise DataError(f"{self._title} is about {names}, but the labels are: {shown}. Name them with `positive=`")

    def resolve_one_hot_columns(self, columns: Sequence[str]) -> list[str]:
        """Return the label of each one-hot column: its name without a prefix if the head knows it, else by position."""
        head, spellings = self._head, _list_spellings(columns)
        for names in spellings:
            is_known = [self._find_known_name(name) is not None for name in names]
            if all(is_known) or (any(is_known) and not self._is_closed):
                return names
            if head.width <= 2 and not self._is_overridden and parse_booleans(names) == [1, 0]:
                return names
        indices = list(map(str, range(len(columns))))
        if self._is_overridden:
            return indices
        if len(columns) == len(head.known_labels):
            labels = list(head.known_labels)
        elif len(columns) == max(2, head.width) or head.width == 1:
            labels = list(self._classes) if self._is_closed and len(columns) == len(self._classes) else indices
        else:
            raise DataError(f"there are {len(columns)} one-hot columns, but {self._title} has {head.width} outputs")
        for names in spellings:  # a known name at another position rules out matching by position
            pairs = zip(map(self._find_known_name, names), labels, strict=True)
            if not names[0].isdecimal() and any(name not in (None, label) for name, label in pairs):
                return names
        return labels

    def _find_known_name(self, label: str) -> str | None:
        """Match as written, else in any case if that leaves one name, else by index, else as a Boolean."""
        if label in self._known:
            return label
        if label.casefold() in self._known_by_fold:
            return self._known_by_fold[label.casefold()]
        if label in self._known_by_index:
            return self._known_by_index[label]
        value = parse_boolean(label)
        if value is None or (is_number(label) and len(self._known_by_boolean) < 2 and self._has_numeric_classes()):
            return None  # next to a lone class 0, the label −1 is another class
        return self._known_by_boolean.get(value)

    def _has_numeric_classes(self) -> bool:
        return any(map(is_number, self._known))

    def _is_sibling(self, label: str) -> bool:
        """Return whether an unknown label is of the same kind as the known classes, and so names another class."""
        if is_number(label) and self._has_numeric_classes():
            return "." not in label or any("." in name for name in self._known)
        return bool(self._known_by_boolean) and parse_boolean(label) is not None

    def _is_read_as_boolean(self, label: str) -> bool:
        """Return whether a label that names no known class answers the head's question with yes or no."""
        if parse_boolean(label) is None or self._is_overridden:
            return False
        if self._is_closed:  # among the classes 1 and 2, the label 1 is a name, so 0 cannot be a no
            return all(parse_boolean(name) is None for name in self._classes)
        return not self._is_sibling(label)

    def _find_output_index(self, name: str) -> int | None:
        """Among several named outputs, return the one of that name, or else the only one that stands for that label."""
        if self._head.width == 1 or not self._is_closed:
            return None
        if name in self._classes:
            return self._classes[name]
        indices = [index for index, labels in enumerate(self._label_sets) if labels.contains(name)]
        return indices[0] if len(indices) == 1 else None

    def _map_class_index(self, label: str, name: str | None) -> int:
        if name is None and label.isascii() and label.isdecimal() and self._is_class_index(int(label)):
            return int(label)
        raise self._create_error(label, "Give the label of each output, in order, with `classes=`")

    def _is_class_index(self, index: int) -> bool:
        """Return whether an integer label can only mean the output at `index`."""
        # Among the classes 1, 2 and 3, the label 0 is unknown.
        is_renumbered = any(name.isdecimal() and int(name) != own_index for name, own_index in self._classes.items())
        return index < self._head.width and not is_renumbered and not self._head.known_labels

    def _create_error(self, label: str, advice: str) -> UnknownLabelError:
        head = self._head
        if head.classes:
            known = f"its classes are {format_list(head.classes)}"
        else:
            known = f"its outputs are 0 to {head.width - 1}" if head.width > 2 else "it knows only yes and no"
        return UnknownLabelError(f"{self._title} does not know the label {quote_cell(label)}: {known}. {advice}", label)


def _normalize_positive_labels(head: Head, positive: Collection[str]) -> LabelSet | None:
    """Return the labels that mean 1: `positive` if it is given, else those that a head of up to two outputs knows."""
    if positive:
        return _normalize_label_set(LabelSet(tuple(positive)))
    return _normalize_label_set(head.positive_labels) if head.width <= 2 and head.positive_labels else None


def _normalize_label_set(labels: LabelSet) -> LabelSet:
    return labels._replace(names=tuple(map(normalize_label, labels.names)))


def list_class_names(head: Head, binary_names: tuple[str, str] = ("0", "1")) -> tuple[str, ...]:
    """Name each decision of a head that chooses one class. A binary head without two names gets `binary_names`."""
    if head.classes and len(head.classes) > 1:
        return head.classes
    return binary_names if head.width == 1 or head.task == "binary" else list_output_names(head)


def list_output_names(head: Head) -> tuple[str, ...]:
    """Name each output of a head: by its class or target, else by its index."""
    return head.output_names or tuple(map(str, range(head.width)))


def get_one_hot_names(columns: Sequence[str]) -> list[str]:
    """Return the names of one-hot columns without their common prefix.

    >>> get_one_hot_names(["species_cat", "species_dog"])
    ['cat', 'dog']
    """
    return _list_spellings(columns)[-1]


def _list_spellings(columns: Sequence[str]) -> list[list[str]]:
    """Return the column names as they are, and without each common prefix that ends in a separator."""
    ends = [0, *(match.end() for match in re.finditer(r"[_ =.]", columns[0]))]
    common = [end for end in ends if all(name.startswith(columns[0][:end]) and name[end:] for name in columns)]
    return [[normalize_label(name[end:]) for name in columns] for end in common or [0]]
