"""Selection of a table's feature and label columns, from the options, the network and the first rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mlpalg.cells import BOOLEANS, LABEL_NAMES, is_numeric_value, normalize_label, normalize_name
from mlpalg.data.inputs import InputRequirement
from mlpalg.data.keys import has_identifier_name, is_identifier_sample
from mlpalg.data.layout import Layout
from mlpalg.data.options import LabelRequirement, TableOptions
from mlpalg.errors import DataError, format_list

_LABEL_PREFIX = re.compile(rf"({'|'.join(LABEL_NAMES)})s?([_ ]|\d+$)", re.IGNORECASE)


class Selection(NamedTuple):
    features: tuple[int, ...]
    labels: tuple[int, ...]
    notes: tuple[str, ...]


class ColumnMismatchError(DataError):
    """The network's inputs do not match the table's `candidates` for features."""

    def __init__(self, message: str, candidates: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.candidates = candidates


def find_given_labels(layout: Layout, label: str | Sequence[str] | None) -> list[int]:
    """Return the columns that `label` names, or else those of a separate label array."""
    if label is None or label == layout.label_array:
        return list(range(layout.column_count, layout.column_count + layout.label_count))
    if isinstance(label, str):
        label = [label] if layout.find_column(label) is not None else label.split(",")
    return [layout.resolve_column(reference.strip()) for reference in label]


class ColumnSelector:
    def __init__(
        self, layout: Layout, inputs: InputRequirement, options: TableOptions, requirement: LabelRequirement
    ) -> None:
        self.layout, self.inputs, self.options, self.requirement = layout, inputs, options, requirement
        self.count = len(inputs.names) if inputs.names else inputs.column_count
        self.notes: list[str] = []

    def select_columns(self, kept: Collection[int] = ()) -> Selection:
        """Select the columns. `kept` are those that the caller copies to its output."""
        layout, has_label_file = self.layout, self.options.label_file is not None
        labels = [] if has_label_file else find_given_labels(layout, self.options.label)
        ignored = set(map(layout.resolve_column, self.options.ignore))
        excluded = ignored.union(labels)
        spare = [index for index in layout.list_data_columns() if index not in excluded]
        features = self._match_features(spare)
        if conflicts := excluded.intersection(features or ()):
            role = "ignored" if min(conflicts) in ignored else "the label"
            raise DataError(f"{layout.describe_column(min(conflicts))} is a feature, so it cannot be {role}")
        spare = _exclude(spare, features or ())
        if not labels and (features is None or self.requirement != "none") and not has_label_file:
            labels = self._find_targets(spare, by_position=features is None)
            labels = labels or self._find_named_labels(spare, by_position=features is None)
        needs_labels = not labels and not has_label_file
        if features is None:
            features = self._drop_identifiers(_exclude(spare, labels), kept, needs_labels)
            labels = self._find_surplus_labels(features) if needs_labels else labels
            features = _exclude(features, labels)
            self._note_identifier_features(features)
        elif needs_labels:
            labels = self._find_spare_labels(spare)
        self._check_counts(features, has_labels=bool(labels) or has_label_file)
        return Selection(tuple(features), () if self.requirement == "none" else tuple(labels), tuple(self.notes))

    def _match_features(self, spare: Sequence[int]) -> list[int] | None:
        """Return the features if the user or the network names them, or None if they are taken by position."""
        layout, names = self.layout, self.inputs.names or ()
        matches = list(map(layout.find_column, names))
        found = [index for index in matches if index is not None]
        if self.options.features:
            given = list(map(layout.resolve_column, self.options.features))
            return found if sorted(found) == sorted(given) else given
        if not layout.names or (not found and sum(map(str.isdecimal, layout.names)) >= len(names) > 0):
            return None  # pandas' 0, 1, 2, ... are not names
        if not names:
            return self._match_tensors(spare) if self.inputs.tensor_names else None
        if missing := [name for name, index in zip(names, matches, strict=True) if index is None]:
            raise ColumnMismatchError(
                f"{self.inputs.title} needs the column{'s' * (len(missing) > 1)} {format_list(missing)}, but the "
                f"columns are: {format_list(layout.names)}. To use others, list them in its order with `features=`",
                _exclude(spare, self._find_named_labels(spare, by_position=True)),
            )
        if repeated := [index for index, count in Counter(found).items() if count > 1]:
            raise DataError(f"{layout.describe_column(repeated[0])} matches several features of {self.inputs.title}")
        return found

    def _match_tensors(self, spare: Sequence[int]) -> list[int] | None:
        """Give each named input tensor the columns that have its name, such as state_1 and state_2."""
        names = self.inputs.tensor_names or ()
        if len(exact := [index for name in names if (index := self.layout.find_column(name)) is not None]) == len(
            names
        ):
            return exact
        stems = {index: _get_stem(self.layout.names[index]) for index in spare}
        sizes = Counter(map(_get_stem, names))
        groups = [[index for index in spare if stems[index] == stem] for stem in sizes]
        if list(map(len, groups)) == list(sizes.values()):
            return [index for group in groups for index in group]
        if len(sizes) > 1 and any(groups):
            raise DataError(
                f"{self.inputs.title} takes {format_list(names)}, and the header names only some of these: "
                f"{format_list(self.layout.names)}. List the columns in the network's order with `features=`"
            )
        return None

    def _find_targets(self, spare: Sequence[int], by_position: bool) -> list[int]:
        """Return the columns named after the network's heads or outputs, unless they are needed as features."""
        matches = map(self.layout.find_column, self.inputs.target_names)
        targets = [index for index in matches if index is not None and index in spare]
        leaves_features = not by_position or len(spare) - len(targets) >= (self.count or 0)
        return targets if len(targets) == len(self.inputs.target_names) and leaves_features else []

    def _find_named_labels(self, spare: Sequence[int], by_position: bool) -> list[int]:
        """Return the column named `label` or the like, that of the class names, or one-hot y_0, y_1, ..."""
        names = {normalize_name(self.layout.get_name(index)): index for index in spare}
        is_function_table = len(spare) == 2 and (self.count == 1 or self.requirement == "required")
        if "x" in names and by_position and not is_function_table:
            names.pop("y", None)  # a coordinate
        if found := [names[name] for name in LABEL_NAMES if name in names]:
            self.layout.find_column(self.layout.names[found[0]])  # refuses a repeated name
            return self._note_labels(found[:1]) if len(found) > 1 else found
        if by_class_names := self._find_class_name_columns(spare):
            return self._note_labels(by_class_names[-1:])
        prefixed = [index for index in spare if _LABEL_PREFIX.match(self.layout.get_name(index))]
        return self._note_labels(prefixed) if self._is_one_hot(prefixed) else []

    def _find_class_name_columns(self, spare: Sequence[int]) -> list[int]:
        """Return the columns that hold only the network's class names. Numbers and yes/no occur in features too."""
        classes = {name.casefold() for name in self.inputs.classes if not is_numeric_value(name)} - {"yes", "no"}
        if not classes or len(spare) < 2:
            return []
        return [index for index in spare if all(row[index].casefold() in classes for row in self.layout.sample)]

    def _drop_identifiers(self, columns: list[int], kept: Collection[int], needs_labels: bool) -> list[int]:
        """Leave out the identifier columns, if the network's input count is met without them."""
        reserved_count = needs_labels and self.requirement == "required"
        if self.count is None or (surplus := len(columns) - self.count - reserved_count) <= 0:
            return columns
        identifiers = [
            index
            for index in columns[: len(columns) - reserved_count]
            if is_identifier_sample(self.layout, index, is_named=index in kept)
            or (index in kept and has_identifier_name(self.layout.get_name(index)))
            or (index in kept and self.layout.is_text_column(index) and not self.inputs.categorical)
        ]
        if len(identifiers) > surplus:
            return columns
        self.notes += [describe_dropped_identifier(self.layout, index) for index in _exclude(identifiers, kept)]
        return _exclude(columns, identifiers)

    def _note_identifier_features(self, features: Sequence[int]) -> None:
        for index in features if self.count else ():
            if has_identifier_name(self.layout.get_name(index)) and is_identifier_sample(self.layout, index):
                self.notes.append(f"took {self.layout.describe_column(index)} as a feature, but it is an identifier")

    def _find_surplus_labels(self, columns: Sequence[int]) -> list[int]:
        """Return the labels where features are taken by position. Position alone decides only if labels are read."""
        if self.count is None:
            has_labels = self.requirement == "required" and len(columns) > 1
            surplus = (self._find_dummies(columns) or columns[-1:]) if has_labels else []
        else:
            surplus = columns[self.count :]
        if len(surplus) != 1:
            return self._note_labels(surplus) if self.requirement != "none" and self._is_one_hot(surplus) else []
        # Text is no input of the network. At the front it is the label if the last column holds measurements.
        text_columns = [] if self.inputs.categorical else list(filter(self.layout.is_text_column, columns))
        is_last_discrete = not any("." in label for label in self._get_normalized_sample(columns[-1]))
        if text_columns == [columns[-1]] or (text_columns == [columns[0]] and self.count and not is_last_discrete):
            return self._note_labels(text_columns, "the only text column, ")
        if self.requirement == "required" or (self.requirement == "optional" and is_last_discrete):
            self._check_last_column_varies(columns)
            return self._note_labels(surplus, "the last column, ")
        return []

    def _check_last_column_varies(self, columns: Sequence[int]) -> None:
        """Refuse to guess in a table of images, which often starts with the label and ends with blank pixels."""
        first, *last_two = (len(set(self.layout.get_sample(index))) for index in (columns[0], *columns[-2:]))
        if len(self.layout.sample) >= 10 and last_two == [1, 1] and first > 1:
            raise DataError(
                "the last columns are constant, so the label may be the first. Give `label=0` or `label=-1`"
            )

    def _find_spare_labels(self, spare: Sequence[int]) -> list[int]:
        """Return the labels among the columns that the network does not name."""
        if self.requirement == "none":
            return []
        candidates = [index for index in spare if not is_identifier_sample(self.layout, index)]
        if one_hot := candidates if self._is_one_hot(candidates) else self._find_dummies(candidates):
            return self._note_labels(one_hot)
        if self.requirement == "required":
            return (
                list(spare)
                if len(spare) < 2
                else self._note_labels((candidates or spare)[-1:], "the last spare column, ")
            )
        return candidates if len(candidates) == 1 else []

    def _find_dummies(self, columns: Sequence[int]) -> list[int]:
        """Return the last columns if pandas.get_dummies made them from one column."""
        prefix, separator, _ = self.layout.get_name(columns[-1]).partition("_") if columns else ("", "", "")
        dummies = [index for index in columns if separator and self.layout.names[index].startswith(prefix + "_")]
        return dummies if len(dummies) < len(columns) and self._is_one_hot(dummies) else []

    def _get_normalized_sample(self, index: int) -> list[str]:
        labels = (normalize_label(cell.replace(",", ".")) for cell in self.layout.get_sample(index))
        return [str(BOOLEANS.get(label.lower(), label)) for label in labels]

    def _is_one_hot(self, columns: Sequence[int]) -> bool:
        if len(columns) < 2:
            return False
        rows = zip(*map(self._get_normalized_sample, columns), strict=True)
        return all(row.count("1") == 1 and row.count("0") == len(row) - 1 for row in rows)

    def _note_labels(self, labels: Sequence[int], description: str = "") -> list[int]:
        if len(labels) > 1:
            subject = f"{len(labels)} one-hot columns ({self.layout.format_columns(labels)})"
        else:
            subject = self.layout.describe_column(labels[0])
            subject = f"{description}{subject.removeprefix('column ')}," if description else subject
        effect = " and left it out" if self.requirement == "none" else ""
        self.notes.append(f"took {subject} as the label{effect}; choose another with `label=`")
        return list(labels)

    def _check_counts(self, features: Sequence[int], has_labels: bool) -> None:
        count, names = len(features), f" ({self.layout.format_columns(features)})" if self.layout.names else ""
        if self.count is not None and count != self.count:
            scope = " besides the label" if has_labels else " with the label" if self.requirement == "required" else ""
            raise ColumnMismatchError(
                f"{self.inputs.title} takes {self.count} input{'s' * (self.count != 1)}, but there "
                f"{'is 1 column' if count == 1 else f'are {count} columns'}{names}{scope}. "
                "Choose columns with `label=`, `ignore=` or `features=`",
                features,
            )
        if not features:
            raise DataError("no column is left to be a feature")
        if self.requirement == "required" and not has_labels:
            raise ColumnMismatchError(
                f"there are no labels: every column{names} is a feature. "
                "Give the labels with `label=` or `label_file=`",
                features,
            )


def describe_dropped_identifier(layout: Layout, index: int) -> str:
    return f"left out {layout.describe_column(index)}, which identifies rows; to use it, list it in `features=`"


def _exclude(columns: Sequence[int], excluded: Collection[int]) -> list[int]:
    excluded = set(excluded)
    return [index for index in columns if index not in excluded]


def _get_stem(name: str) -> str:
    """Return the normalized name without a trailing index, as in state_0 or state[0]."""
    return normalize_name(re.sub(r"[\W_]*\d+\W*$", "", name))
