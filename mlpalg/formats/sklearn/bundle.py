"""The contents of a pickle that holds one object, or a dict or list of models, steps and column names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from mlpalg.cells import LABEL_NAMES, normalize_name
from mlpalg.errors import FormatError, OperandError, format_list
from mlpalg.formats.pickled_keras import find_keras_archive
from mlpalg.formats.pickles.records import Record, iterate_records
from mlpalg.formats.sklearn.attributes import find_numbers, find_strings, get_class_name
from mlpalg.formats.sklearn.steps import Estimator, Stage, Step
from mlpalg.formats.sklearn.transformers import is_transformer, read_transformer
from mlpalg.graph.arrays import Floats

_MAX_PART_COUNT = 100_000
_MAX_DEPTH = 100
_PART_ATTRIBUTES = ("steps", "transformers_", "best_estimator_", "estimators_", "regressor_", "transformer_")
# The words of a dict key that say what kind of object it holds, and not which column the object is for.
_GENERIC_WORDS = {"le", "label", "labelencoder", "enc", "encoder", "ohe", "sc", "scaler", "imputer", "x"}
_TARGET_WORDS = {*LABEL_NAMES, "output"}
_COLUMN_LIST_KEY = re.compile(r"feat|col|input", re.IGNORECASE)
_STATISTIC_WORDS = {"mean", "means", "mu", "std", "stds", "sigma", "scale", "min", "mins", "max", "maxs"}
_MAX_CONSTANT_DEPTH = 3  # an optimizer's state is deeper
_COMPOUND_TYPES = (Record, dict, list, tuple, np.ndarray)


@dataclass
class Bundle:
    """Objects by their role.

    Attributes:
        models: The records that are not transformers, by key. They are read only if they are used.
        steps: The steps of the inputs, each with its dict key. That is "" in a list, and None for a whole file.
        targets: The steps that the caller gives for the targets. They override those that keys identify.
        column_lists: The lists of strings that may be the network's input names.
        constants: Numbers and vectors, by their file's stem and their path in it: `model.x_std` or `stats[0]`.
        ignored_keys: The entries that hold anything else.
    """

    models: dict[str, Record] = field(default_factory=dict)
    steps: list[tuple[str | None, Step]] = field(default_factory=list)
    targets: list[Step] = field(default_factory=list)
    column_lists: list[tuple[str, ...]] = field(default_factory=list)
    constants: dict[str, Floats] = field(default_factory=dict)
    ignored_keys: list[str] = field(default_factory=list)

    def extend(self, other: Bundle) -> None:
        """Add everything but the models and targets of `other`."""
        self.steps += other.steps
        self.ignored_keys += other.ignored_keys
        self.column_lists += other.column_lists
        if repeated := sorted(self.constants.keys() & other.constants.keys()):
            raise OperandError(
                f"two files with the same stem hold {format_list(repeated)}. Rename one, or leave it out"
            )
        self.constants |= other.constants

    def list_column_names(self) -> list[str]:
        name_lists = [*self.column_lists, *(step.input_names or () for _, step in self.steps)]
        return [name for names in name_lists for name in names]

    def assign_roles(self, columns: Sequence[str], labels: Sequence[str] = ()) -> tuple[list[Step], list[Step]]:
        """Return the steps of the inputs and of the targets, given known input `columns` and the `labels` columns.

        A step of one unnamed column takes its column from its key: `Gender`, `le_gender` or `gender_encoder`. It is
        the target's if the key says so (`scaler_y`), or if it is an encoder and the key names no column (`le`).
        """
        names = {normalize_name(name): name for name in [*self.list_column_names(), *columns, *labels]}
        steps: list[Step] = []
        targets: list[Step] = []
        for key, step in self.steps:
            if key is not None:
                subject = _remove_generic_words(key)
                column = names.get(normalize_name(key)) or names.get(normalize_name(subject))
                if column is None and (subject in _TARGET_WORDS or (not subject and _is_label_encoder(step))):
                    targets.append(step)
                    continue
                if step.input_names is None and step.input_count == 1 and (column or subject):
                    step = replace(step, input_names=(column or key,))
                step = replace(step, is_optional=bool(step.classes and step.input_names))
            (targets if step.input_names == tuple(labels) else steps).append(step)
        return steps, self.targets or targets


def check_input_statistics(constants: Mapping[str, Floats], steps: Sequence[Step], model: Step) -> None:
    """Refuse to drop vectors such as `x_mean` that have an entry for each input, if no step scales the inputs."""
    is_scaled = model.last_stage or any((step.last_stage or step.stage) >= Stage.FORMULA for step in steps)
    vectors = [name for name, values in constants.items() if len(values) == model.input_count and len(values) > 1]
    if not is_scaled:
        _check_no_statistics(vectors, "formula", "x")


def check_target_statistics(constants: Mapping[str, Floats], targets: Sequence[Step], model: Estimator) -> None:
    """Refuse to drop numbers such as `y_mean`, if no step restores the target of a model that may be a regressor."""
    names = [name for name in constants if {"y", "target"} & set(_split_words(name))]
    if not targets and not any(head.is_classifier for head in model.heads):
        _check_no_statistics(names, "target_formula", "y")


def _check_no_statistics(names: Sequence[str], parameter: str, variable: str) -> None:
    if statistics := [name for name in names if _STATISTIC_WORDS & set(_split_words(name))]:
        raise OperandError(
            f"the saved numbers {format_list(statistics)} appear to scale {variable}. Say how, as in "
            f'`{parameter}="({variable} - MEAN) / STD"` with their names, or give `{parameter}="{variable}"` for none'
        )


def _is_label_encoder(step: Step) -> bool:
    return step.classes is not None and step.input_names is None


def _remove_generic_words(key: str) -> str:
    return "_".join(word for word in _split_words(key) if word not in _GENERIC_WORDS)


def _split_words(key: str) -> list[str]:
    return re.split(r"[\W_]+", key.lower())


def read_bundle(root: Any, title: str | None = None) -> Bundle:
    """Sort the objects of a pickle by role. `title` is the file's name in messages about its steps."""
    _check_structure(root)
    bundle = Bundle()
    entries = list(_iterate_entries(root, ()))
    # A step that is saved both inside a Pipeline and beside it must be applied once.
    nested = set(iterate_records([value.state for _, value in entries if isinstance(value, Record)]))
    for path, value in entries:
        if path and isinstance(value, Record) and value in nested:
            continue
        key = (path[-1] if isinstance(path[-1], str) else "") if path else None
        location = "".join(f"[{part!r}]" for part in path)
        if is_transformer(value):
            step = read_transformer(value)
            bundle.steps.append((key, replace(step, title=f"{title or step.title}{location}")))
        elif (names := find_strings(value)) and (not key or _COLUMN_LIST_KEY.search(key)):
            bundle.column_lists.append(names)
        elif len(path) <= _MAX_CONSTANT_DEPTH and (numbers := find_numbers(value)) is not None:
            bundle.constants[_format_constant_name(path, title)] = numbers
        elif isinstance(value, Record) and (not path or _is_estimator(value)):
            bundle.models[location] = value
        else:
            bundle.ignored_keys += map(str, path[:1])
    return bundle


def _format_constant_name(path: Sequence[str | int], title: str | None) -> str:
    """Return the path as a Python expression that starts with the file's stem."""
    parts = [PurePath(title).stem, *path] if title else path
    return "".join(f".{re.sub(r'\W', '_', part)}" if isinstance(part, str) else f"[{part}]" for part in parts).lstrip(
        "."
    )


def _is_estimator(record: Record) -> bool:
    """Return whether the record is a Keras model, or follows scikit-learn's convention for fitted attributes."""
    is_fitted = any(isinstance(name, str) and re.fullmatch(r"[a-z]\w*_", name) for name in record.attributes)
    return get_class_name(record) is not None or is_fitted or find_keras_archive(record) is not None


def _iterate_entries(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(value, dict):
        for index, (key, item) in enumerate(value.items()):
            yield from _iterate_entries(item, (*path, key if isinstance(key, str) else index))
    elif isinstance(value, list | tuple) and any(isinstance(item, _COMPOUND_TYPES) for item in value):
        for index, item in enumerate(value):
            yield from _iterate_entries(item, (*path, index))
    else:
        yield path, value


def _check_structure(root: Any) -> None:
    """Refuse parts that contain themselves, or are shared so that they expand exponentially."""
    pending: list[tuple[Any, int]] = [([root], 0)]
    part_count = 0
    while pending:
        value, depth = pending.pop()
        if isinstance(value, Record):
            children = [value.attributes.get(name) for name in _PART_ATTRIBUTES]
        else:
            children = list(value.values() if isinstance(value, dict) else value)
        parts = [child for child in children if isinstance(child, Record | dict | list | tuple)]
        part_count += len(parts) + len(children) // 100
        if part_count > _MAX_PART_COUNT or depth > _MAX_DEPTH:
            raise FormatError(f"it has more than {_MAX_PART_COUNT:,} parts, or nests them over {_MAX_DEPTH} deep")
        pending += [(part, depth + 1) for part in parts]
