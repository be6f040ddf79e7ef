"""The `preprocess` function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from mlpalg.data.options import TableInput, TableOptions
from mlpalg.errors import MlpalgError, OperandError, format_list
from mlpalg.files import PathLike
from mlpalg.formats.sklearn.bundle import Bundle, check_input_statistics, check_target_statistics
from mlpalg.formats.sklearn.ordering import Arrangement, ColumnHints, WidthMismatchError, arrange_steps
from mlpalg.formats.sklearn.steps import Stage, Step
from mlpalg.formats.sklearn.targets import apply_targets
from mlpalg.model.encodings import Category
from mlpalg.model.network import Network
from mlpalg.preprocessing import fitting
from mlpalg.preprocessing.fitting import Codes, Imputation, Scaling
from mlpalg.preprocessing.formulas import FormulaReader
from mlpalg.preprocessing.options import FitOptions, check_options
from mlpalg.preprocessing.sources import Model, StepSource, read_model_source, read_steps, read_target
from mlpalg.preprocessing.table_steps import TrainingTable
from mlpalg.preprocessing.widths import describe_width_mismatch
from mlpalg.transforms.formula import format_call


def preprocess(
    network: Network | PathLike,
    *steps: StepSource | Mapping[str, StepSource],
    target: StepSource | Sequence[StepSource] = (),
    formula: str | Mapping[str, str] | None = None,
    target_formula: str | None = None,
    activations: Sequence[str] | None = None,
    layers: Sequence[str] | None = None,
    fit: TableInput | None = None,
    label: str | Sequence[str] | None = None,
    label_file: PathLike | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    encoding: str = "utf-8",
    header: bool | None = None,
    scale: Scaling | None = None,
    scale_only: Sequence[str] = (),
    one_hot: Sequence[str] = (),
    drop_first: bool = False,
    one_hot_first: bool = False,
    ordinal: Sequence[str] | Mapping[str, Codes | None] = (),
    impute: Imputation | None = None,
    fill: Mapping[str, Category] | None = None,
    zero_is_missing: Sequence[str] = (),
    target_scale: Scaling | None = None,
    test_size: float | None = None,
    random_state: int | None = None,
    stratify: bool = False,
    on_note: Callable[[str], None] = lambda note: None,
) -> Network:
    """Return the network with its preprocessing in front, so that it takes the raw table.

    Args:
        steps: Pickles of scikit-learn transformers or the fitted objects, in any order. `{"Gender": step}` gives a
            step its column. JSON, .npy and .npz files give column names, and numbers for a formula.
        target: The target's scaler, which is undone, or its encoder, which names the classes. One for each head.
        formula: Arithmetic on all inputs, such as "(x - mean) / std", or a mapping from columns, joined by commas,
            to theirs. It follows encoding and imputing, and precedes scalers.
        target_formula: The arithmetic that was applied to the target, such as "log1p(y)". It is undone.
        activations: As for `load`, like `layers`.
        fit: The training table, from which the steps that were not saved are rebuilt. `label`, `label_file`,
            `ignore`, `encoding` and `header` describe it, as for `read_table`.
        features: The network's columns in order. With `fit`, one-hot columns go last, or `one_hot_first`.
        scale_only: The columns that `scale` applies to. By default it applies to all inputs, after encoding.
        one_hot: Columns to encode as pandas.get_dummies does. With `fit`, all text columns are by default.
        ordinal: Columns to number in sorted order, or a mapping from a column to its categories in order, or to their
            codes. For the `label` column, this names the classes.
        impute: The statistic or number that fills missing numbers. "mode" also fills text.
        fill: The statistic, number or category that fills the missing values of single columns.
        zero_is_missing: Columns in which 0 is filled too.
        test_size: With `random_state` and `stratify`, the arguments of the train_test_split whose training rows the
            scalers are fitted on.
        on_note: Receives each assumption that was made.
    """
    codes = ordinal if isinstance(ordinal, Mapping) else dict.fromkeys(ordinal)
    options = FitOptions(
        scale=scale,
        scale_only=scale_only,
        one_hot=one_hot,
        drop_first=drop_first,
        one_hot_first=one_hot_first,
        ordinal=codes,
        impute=impute,
        fill=fill or {},
        zero_is_missing=zero_is_missing,
        target_scale=target_scale,
        test_size=test_size,
        random_state=random_state,
        stratify=stratify,
    )
    table_options = TableOptions(label, features, ignore, encoding, header, label_file)
    check_options(options, table_options, has_table=fit is not None)
    model = read_model_source(network, activations, layers)
    step_files = list(map(read_steps, steps))
    for step_file in step_files:
        model.bundle.extend(step_file)
    target_sources = target if isinstance(target, Sequence) and not isinstance(target, str) else [target]
    model.bundle.targets += map(read_target, target_sources)
    target_step = _add_formulas(model, formula, target_formula)
    _check_constants_used(model, step_files, options, target_step)
    if fit is None:
        arrangement, targets = _arrange_saved_steps(model, options, table_options, target_step)
    else:
        arrangement, targets = _arrange_with_table(model, fit, options, table_options, target_step, on_note)
    if ignored := list(dict.fromkeys([*model.bundle.ignored_keys, *model.bundle.constants])):
        on_note(f"ignored the entries {format_list(ignored)}, which are not steps")
    for step in arrangement.unused_steps:
        on_note(f"ignored {step.title}, since the network does not read its column. A label needs `label=`")
    return _build_result(model, arrangement, targets, target_step)


def _add_formulas(model: Model, formula: str | Mapping[str, str] | None, target_formula: str | None) -> Step | None:
    """Add the formulas of the inputs to the bundle, remove the constants that they use, and return the target's."""
    bundle, reader = model.bundle, FormulaReader(model.bundle.constants)
    for columns, text in ({"": formula} if isinstance(formula, str) else formula or {}).items():
        bundle.steps.append((None, reader.read_step(text, [name.strip() for name in columns.split(",") if name])))
    target_step = None if target_formula is None else reader.read_step(target_formula)
    bundle.constants = reader.unused_constants
    return target_step


def _check_constants_used(
    model: Model, step_files: Sequence[Bundle], options: FitOptions, target_formula: Step | None
) -> None:
    for step_file in step_files:
        has_only_constants = not step_file.steps and not step_file.column_lists
        if has_only_constants and step_file.constants.keys() <= model.bundle.constants.keys():
            names = format_list(list(step_file.constants))
            raise OperandError(f'no formula uses the saved numbers {names}. Give one such as `formula="(x - A) / B"`')
    steps, targets = model.bundle.assign_roles([])
    if not options.scale:
        check_input_statistics(model.bundle.constants, steps, model.estimator.step)
    if not options.target_scale and not target_formula:
        check_target_statistics(model.bundle.constants, targets, model.estimator)


def _build_result(model: Model, arrangement: Arrangement, targets: list[Step], target_formula: Step | None) -> Network:
    estimator = apply_targets(model.estimator, targets)
    if target_formula:
        estimator = apply_targets(estimator, [target_formula] * len(estimator.heads))
    result = estimator.build_network(arrangement.features, arrangement.columns)
    if model.network is None:
        return replace(result, expression=f"preprocess({PurePath(estimator.step.title).name})")
    return _inherit_metadata(result, model.network)


def _arrange_saved_steps(
    model: Model, options: FitOptions, table_options: TableOptions, target_formula: Step | None
) -> tuple[Arrangement, list[Step]]:
    bundle, model_step, label = model.bundle, model.estimator.step, table_options.label
    columns = [*(model_step.input_names or ()), *(table_options.features or ())]
    steps, targets = bundle.assign_roles(columns, label.split(",") if isinstance(label, str) else label or ())
    for name, codes in options.ordinal.items():
        if name == label:
            targets.append(fitting.create_label_encoder(name, codes or ()))
        else:
            steps.append(fitting.create_ordinal(name, codes or ()))
    for name, value in options.fill.items():
        steps.append(fitting.create_imputer({name: value}, Stage.TEXT_IMPUTATION, options.zero_is_missing))
    steps += _derive_one_hot_steps(options, [*bundle.list_column_names(), *columns])
    if not (steps or targets or target_formula) and model_step.input_count not in set(map(len, bundle.column_lists)):
        raise MlpalgError(
            f"there is nothing to add: give saved steps, a list of {model_step.input_count} column names, `target=`, "
            "`formula=`, or the training table as `fit=`"
        )
    return arrange_steps(steps, model_step, ColumnHints(table_options.features, bundle.column_lists)), targets


def _derive_one_hot_steps(options: FitOptions, saved_names: Sequence[str]) -> list[Step]:
    """Read the categories of each one-hot column from the saved names COLUMN_CATEGORY."""
    categories: dict[str, list[str]] = {name: [] for name in options.one_hot}
    for saved_name in dict.fromkeys(saved_names):
        if columns := [name for name in categories if saved_name.startswith(f"{name}_")]:
            column = max(columns, key=len)
            categories[column].append(saved_name.removeprefix(f"{column}_"))
    if absent := [name for name, values in categories.items() if not values]:
        raise OperandError(f"no step or network names a column {absent[0]}_CATEGORY, so `one_hot=` needs `fit=`")
    return [fitting.derive_one_hot(name, values, options.drop_first) for name, values in categories.items()]


def _arrange_with_table(
    model: Model,
    data: TableInput,
    options: FitOptions,
    table_options: TableOptions,
    target_formula: Step | None,
    on_note: Callable[[str], None],
) -> tuple[Arrangement, list[Step]]:
    bundle, model_step = model.bundle, model.estimator.step
    table = TrainingTable(data, table_options, options, [*bundle.list_column_names(), *(model_step.input_names or ())])
    for note in table.raw.notes:
        on_note(note)
    bundle.steps = [(key, step if key else table.name_encoder(step)) for key, step in bundle.steps]
    saved_steps, targets = bundle.assign_roles(list(table.columns), table.label_names)
    _check_not_refitted(options, saved_steps, targets)
    positions = {name: index for index, name in enumerate(table.columns)}
    saved_steps.sort(key=lambda step: positions.get((step.input_names or ("",))[0], -1))
    fitted_steps = table.fit_column_steps(saved_steps, model_step)
    may_rename = bool(table_options.features) or table.raw.names is None
    hints = ColumnHints(None, bundle.column_lists, list(table.columns), may_rename, options.one_hot_first)
    try:
        arrangement = arrange_steps([*saved_steps, *fitted_steps], model_step, hints)
    except WidthMismatchError as error:
        raise OperandError(describe_width_mismatch(table, error.consumer, error.width)) from error
    if unfilled := table.list_unfilled_columns([step for step in fitted_steps if step not in arrangement.unused_steps]):
        on_note(f'no category fills the missing values of {format_list(unfilled)}; see `fill="{unfilled[0]}=mode"`')
    unused_steps = [step for step in arrangement.unused_steps if step in saved_steps]
    features = table.scale_features(arrangement.features)
    columns = table.get_schema(is_named=table.raw.names is not None)
    targets = targets or table.fit_targets(model.estimator.output_spec, target_formula)
    return Arrangement(features, columns, unused_steps), targets


def _check_not_refitted(options: FitOptions, steps: Sequence[Step], targets: Sequence[Step]) -> None:
    scalers = [step for step in steps if step.stage == Stage.SCALING]
    if options.scale and scalers:
        raise OperandError(f"{scalers[0].title} already scales the inputs, so `scale=` would scale them twice")
    if options.target_scale and targets:
        raise OperandError(f"{targets[0].title} already describes the target, so `target_scale=` cannot")


def _inherit_metadata(result: Network, original: Network) -> Network:
    """Keep the original's input tensors if the columns stay the same, and its sketches if the function does too."""
    old, new = original.schema, result.schema
    result = replace(result, expression=format_call("preprocess", [original]))
    is_same_columns = new.column_count == old.column_count and old.column_names in (None, new.column_names)
    if new.encodings != old.encodings or not is_same_columns:
        return result
    tensors = old.tensors
    if original.output == result.output:
        sketches = original.sketches if original.heads == result.heads else ()
        result = replace(result, epsilon=original.epsilon, sketches=sketches)
    elif new.encodings is None:  # an integer tensor would refuse the raw values
        tensors = tuple(tensor._replace(dtype=None) for tensor in tensors)
    return replace(result, schema=replace(new, tensors=tensors, is_keyed=old.is_keyed))
