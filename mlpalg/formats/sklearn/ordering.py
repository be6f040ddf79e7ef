"""Connecting separately saved steps to each other and to a model, by their column names and widths."""

import graphlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from mlpalg.errors import OperandError, format_list
from mlpalg.formats.sklearn.features import Feature, RawValue, create_raw_features
from mlpalg.formats.sklearn.steps import Stage, Step
from mlpalg.model.input_schema import InputSchema


class ColumnHints(NamedTuple):
    """What is known about the columns, apart from the steps.

    Attributes:
        order: The user's column order. A column that a step expands stands for that step's outputs.
        column_lists: Saved lists of names, one of which may be the order.
        table_columns: All raw columns, in order, if a table is given.
        may_rename: Whether the table's columns go by position if they lack a name that the model has.
        one_hot_first: Whether the indicators precede the table's other columns.
    """

    order: Sequence[str] | None = None
    column_lists: Sequence[Sequence[str]] = ()
    table_columns: Sequence[str] | None = None
    may_rename: bool = False
    one_hot_first: bool = False


class Arrangement(NamedTuple):
    """The model's inputs as `features` of the raw `columns`, and the optional steps that they do not use."""

    features: Sequence[Feature]
    columns: InputSchema
    unused_steps: Sequence[Step] = ()


class WidthMismatchError(OperandError):
    """The columns are not as many as `consumer` takes."""

    def __init__(self, consumer: Step, features: Sequence[Feature]) -> None:
        names = format_list([feature.name for feature in features if feature.name], 40)
        super().__init__(
            f"{consumer.title} takes {consumer.input_count} inputs, but receives {len(features)}"
            f"{f' ({names})' if names else ''}. Name the columns of an unnamed step as COL,COL=STEP, and list all "
            "columns in order with `features=`. Give a target's step as `target=`"
        )
        self.consumer, self.width = consumer, len(features)


def arrange_steps(steps: Sequence[Step], model: Step, hints: ColumnHints) -> Arrangement:
    """Apply the steps that name their columns in dependency order, and then the others to all columns."""
    steps = _inherit_names(steps)
    named = _sort_named_steps([step for step in steps if step.input_names])
    positional = sorted((step for step in steps if not step.input_names), key=_get_positional_rank)
    _check_positional_steps(positional, named, model)
    consumer = next((step for step in positional if step.input_count), model)
    model_names = None if any(step.changes_width for step in positional) else model.input_names
    frame = _Frame(hints.table_columns, named)
    if hints.may_rename and not set(model_names or ()) <= set(frame.features):
        model_names = None
    saved_orders = [model_names] if model_names else _list_saved_orders(named, consumer, hints.column_lists)
    order = _choose_order(frame.expand_columns(hints.order or ()), saved_orders, consumer)
    if order or hints.table_columns:
        features = frame.select_features(order or frame.list_names(steps, hints.one_hot_first))
        arrangement = Arrangement(features, frame.get_columns(), frame.find_unused_steps(consumer))
    elif named:
        raise OperandError(
            f"{consumer.title} takes {consumer.input_count} unnamed columns, and no step gives their order. The steps "
            f"yield {format_list(frame.list_names(steps))}. List all columns in order with `features=`, or take the "
            "order from the training table with `fit=`"
        )
    else:
        count = consumer.input_count or 0
        arrangement = Arrangement(create_raw_features(count), InputSchema(count))
    for step in positional:
        _check_width(step, arrangement.features)
        arrangement = arrangement._replace(features=step.apply(arrangement.features))
    _check_width(model, arrangement.features)
    return arrangement


def _inherit_names(steps: Sequence[Step]) -> list[Step]:
    """Give an unnamed imputer or scaler the names of the later step that takes as many."""
    result = []
    for step in steps:
        later = [other for other in steps if other.stage > step.stage and other.input_count == step.input_count]
        candidates = {other.input_names for other in later if other.input_names}
        is_eligible = step.input_names is None and step.stage != Stage.ENCODING and not step.changes_width
        inherits = is_eligible and len(candidates) == 1
        result.append(replace(step, input_names=candidates.pop()) if inherits else step)
    return result


def _get_positional_rank(step: Step) -> tuple[int, int, bool]:
    """Scalers and projections go from wide to narrow. Steps of equal rank keep the order in which they were given."""
    return min(step.stage, Stage.SCALING), -(step.input_count or 0), step.changes_width


def _check_positional_steps(positional: Sequence[Step], named: Sequence[Step], model: Step) -> None:
    is_width_constant = not any(step.changes_width for step in positional)
    for step in positional:
        if step.stage < Stage.SCALING and any(other.stage > step.stage for other in named):
            raise OperandError(_describe_unnamed_step(step))
        if is_width_constant and step.input_count not in (None, model.input_count):
            raise OperandError(f"{model.title} takes {model.input_count} inputs, and {_describe_unnamed_step(step)}")
    scalers = [step for step in positional if step.stage == Stage.SCALING]
    for first, second in permutations(scalers, 2):
        if first.input_count == second.input_count and not first.changes_width:
            raise OperandError(
                f"{first.title} and {second.title} both scale {first.input_count} unnamed columns. "
                "Name the columns of each as COL,COL=STEP, or give a target's scaler as `target=`"
            )


def _describe_unnamed_step(step: Step) -> str:
    if step.stage == Stage.FORMULA:
        return f'{step.title} does not name its columns. Give it as `formula="COL,COL=FORMULA"`'
    if step.input_count == 1:
        return f"{step.title} does not name its column. Give it as COL=STEP or, if it is for the target, as `target=`"
    return f"{step.title} does not name its {step.input_count} columns. Give it as COL,COL=STEP"


def _check_width(consumer: Step, features: Sequence[Feature]) -> None:
    if consumer.input_count not in (None, len(features)):
        raise WidthMismatchError(consumer, features)


def _sort_named_steps(steps: Sequence[Step]) -> list[Step]:
    predecessors: dict[Step, list[Step]] = {step: [] for step in steps}
    for first, second in permutations(steps, 2):
        if _must_precede(first, second):
            predecessors[second].append(first)
    try:
        return list(graphlib.TopologicalSorter(predecessors).static_order())
    except graphlib.CycleError as error:
        titles = format_list([step.title for step in error.args[1][1:]])
        raise OperandError(f"each of {titles} needs the columns of another, so they have no order") from error


def _must_precede(first: Step, second: Step) -> bool:
    """Return whether `first` creates a column that `second` reads, or updates one before `second` does."""
    first_inputs, second_inputs = set(first.input_names or ()), set(second.input_names or ())
    if (set(first.output_names) - first_inputs) & second_inputs:
        return True
    if not (shared := first_inputs & second_inputs):
        return False
    # A step that replaces the shared columns by others comes after every step that updates them in place.
    first_rank, second_rank = (
        step.get_stage(shared) if shared <= set(step.output_names) else len(Stage) for step in (first, second)
    )
    if first_rank == second_rank:
        raise OperandError(
            f"{first.title} and {second.title} both transform {format_list(sorted(shared))}, and nothing gives "
            "their order. Leave one out, or save them as one Pipeline"
        )
    return first_rank < second_rank


def _list_saved_orders(
    named: Sequence[Step], consumer: Step, column_lists: Sequence[Sequence[str]]
) -> list[tuple[str, ...]]:
    """Return the outputs of the last step that yields as many columns as `consumer` takes, and lists of that length."""
    saved = [step for step in named if not step.is_optional and step.stage != Stage.FORMULA]
    complete = [step for step in saved if len(step.output_names) == consumer.input_count]
    orders = {tuple(names) for names in column_lists if len(names) == consumer.input_count}
    if complete:
        outputs = tuple(map(str, complete[-1].output_names))
        orders = {outputs, *(names for names in orders if set(names) == set(outputs))}
    return sorted(orders)


def _choose_order(given: Sequence[str], saved_orders: Sequence[Sequence[str]], consumer: Step) -> Sequence[str]:
    """Return the consumer's input names, or none. The only saved order of the `given` columns overrides theirs."""
    if given:
        permuted = [order for order in saved_orders if set(order) == set(given)]
        return permuted[0] if len(permuted) == 1 else given
    if len(saved_orders) > 1:
        orders = " or ".join(f"({format_list(order)})" for order in saved_orders)
        raise OperandError(f"the columns of {consumer.title} may be {orders}. Give their order with `features=`")
    return saved_orders[0] if saved_orders else ()


class _Frame:
    """The columns by name after the named steps."""

    def __init__(self, table_columns: Sequence[str] | None, steps: Sequence[Step]) -> None:
        self.features: dict[str, Feature] = {}
        self._steps, self._has_table = steps, table_columns is not None
        self._raw_names: list[str] = []
        self._expansions: dict[str, Step] = {}  # the step that replaced each column by others
        self._selected_names: set[str] = set()
        derived = {name for step in steps for name in set(step.output_names) - set(step.input_names or ())}
        step_inputs = [name for step in reversed(steps) for name in step.input_names or () if name not in derived]
        for name in dict.fromkeys(table_columns or step_inputs):
            self._add_raw_column(name)
        for step in steps:
            if not step.is_optional or all(name in self.features for name in step.input_names or ()):
                self._apply_step(step)

    def _add_raw_column(self, name: str) -> None:
        self.features[name] = Feature(RawValue(len(self._raw_names)), name)
        self._raw_names.append(name)

    def _apply_step(self, step: Step) -> None:
        names = step.input_names or ()
        outputs = {str(each.name): each for each in step.apply([self._get_feature(name) for name in names])}
        for name in set(names) - set(outputs):
            del self.features[name]
            self._expansions[name] = step
        self.features |= outputs

    def _get_feature(self, name: str) -> Feature:
        if name in self._expansions:
            step = self._expansions[name]
            raise OperandError(
                f"the column {name!r} is needed, but {step.title} replaces it by {format_list(step.output_names)}. "
                "List the network's inputs in order with `features=`"
            )
        if name not in self.features and self._has_table:
            raise OperandError(
                f"the column {name!r} is needed, but the encoded table has {format_list(list(self.features), 40)}. "
                "See `one_hot=`, `ordinal=` and `features=`"
            )
        if name not in self.features:
            self._add_raw_column(name)
        return self.features[name]

    def list_names(self, steps: Sequence[Step], one_hot_first: bool = False) -> list[str]:
        """Return the remaining raw columns and then the new columns of each of `steps`, as get_dummies orders them."""
        raw = [name for name in self._raw_names if name in self.features]
        outputs = dict.fromkeys(str(name) for step in steps if step.input_names for name in step.output_names)
        derived_names = self.features.keys() - raw
        derived = [name for name in outputs if name in derived_names]
        return derived + raw if one_hot_first else raw + derived

    def select_features(self, names: Sequence[str]) -> list[Feature]:
        self._selected_names = set(names)
        return list(map(self._get_feature, names))

    def expand_columns(self, names: Sequence[str]) -> list[str]:
        """Replace each one-hot encoded column by its indicators."""
        return [each for name in names for each in (self._expand_column(name) if name in self._expansions else [name])]

    def _expand_column(self, name: str) -> list[str]:
        column = self._raw_names.index(name) if name in self._raw_names else None
        outputs = [each for each in map(str, self._expansions[name].output_names) if each in self.features]
        return [each for each in outputs if self.features[each].column == column] or [name]

    def get_columns(self) -> InputSchema:
        return InputSchema(len(self._raw_names), tuple(self._raw_names))

    def find_unused_steps(self, consumer: Step) -> list[Step]:
        """Return the optional steps that no selected feature depends on. Any other such step is an error."""
        needed, unused = set(self._selected_names), []
        for step in reversed(self._steps):
            if needed.intersection(step.output_names):
                needed.update(step.input_names or ())
            elif step.is_optional:
                unused.append(step)
            else:
                raise OperandError(
                    f"{step.title} yields {format_list(step.output_names)}, but {consumer.title} and the other steps "
                    f"read {format_list(sorted(needed))}. Give a target's step as `target=`, rename a step's columns "
                    "as COL,COL=STEP, or list the network's inputs in order with `features=`"
                )
        return unused
