"""The table of transformers, and those that contain others: Pipeline and ColumnTransformer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mlpalg.errors import FormatError
from mlpalg.formats.pickles.records import Record, describe_value
from mlpalg.formats.reading import MAX_WIDTH, check_size
from mlpalg.formats.sklearn import encoders, numeric
from mlpalg.formats.sklearn.attributes import (
    convert_to_scalars,
    find_strings,
    get_attribute,
    get_class_name,
    get_input_names,
)
from mlpalg.formats.sklearn.features import Feature
from mlpalg.formats.sklearn.steps import Stage, Step, chain_steps

# imbalanced-learn's samplers act only during training.
_SAMPLER_MODULES = ("imblearn.over_sampling.", "imblearn.under_sampling.", "imblearn.combine.")


def is_transformer(value: Any) -> bool:
    """Return whether the value is a supported transformer, or a Pipeline that ends with one."""
    while get_class_name(value) == "Pipeline" and (parts := list_pipeline_parts(value)):
        value = parts[-1]
    return get_class_name(value) in _READERS


def read_transformer(value: Any) -> Step:
    if _is_keyword(value, "passthrough"):
        return chain_steps("passthrough", [])
    reader = _READERS.get(get_class_name(value) or "")
    if reader is None:
        raise FormatError(f"it holds {describe_value(value)}, which mlpalg does not read")
    return add_input_names(reader(value), value)


def add_input_names(step: Step, record: Record) -> Step:
    """Complete the step's input names and count from the attributes that scikit-learn 1.0 gave every estimator."""
    names = step.input_names or get_input_names(record)
    count = step.input_count or (len(names) if names else record.attributes.get("n_features_in_"))
    check_size(record.class_name, [count or 0], MAX_WIDTH)
    return replace(step, input_count=count, input_names=names)


def list_pipeline_parts(pipeline: Record) -> list[Any]:
    """Return the parts that act at prediction time."""
    parts = [part for _, part in get_attribute(pipeline, "steps") if not _is_keyword(part, "passthrough")]
    return [part for part in parts if part is not None and not describe_value(part).startswith(_SAMPLER_MODULES)]


def _is_keyword(value: Any, keyword: str) -> bool:
    return isinstance(value, str) and value == keyword


def _read_pipeline(record: Record) -> Step:
    return chain_steps(record.class_name, list(map(read_transformer, list_pipeline_parts(record))))


def _read_column_transformer(record: Record) -> Step:
    entries = get_attribute(record, "transformers_")
    active = [(name, part, selection) for name, part, selection in entries if not _is_keyword(part, "drop")]
    names = get_input_names(record) or _collect_selected_names([selection for *_, selection in active])
    count = len(names) if names else _count_columns(record)
    check_size(record.class_name, [count], MAX_WIDTH)
    resolved = record.attributes.get("_transformer_to_input_indices", {})  # since 1.0
    weights = record.attributes.get("transformer_weights") or {}
    name_format = _get_name_format(record)
    branches = []
    for name, part, selection in active:
        if indices := resolved[name] if name in resolved else _resolve_selection(selection, names, count):
            branches.append((name, read_transformer(part), indices))  # a part without columns was never fitted

    def adjust_output(output: Feature, branch_name: str) -> Feature:
        template = name_format.replace("{transformer_name}", branch_name)
        name = output.name and template.replace("{feature_name}", output.name)
        return replace(output, name=name, factor=output.factor * float(weights.get(branch_name, 1)))

    def transform(features: Sequence[Feature]) -> list[Feature]:
        outputs = []
        for name, step, indices in branches:
            outputs += [adjust_output(output, name) for output in step.apply([features[index] for index in indices])]
            check_size(record.class_name, [len(outputs)], MAX_WIDTH)
        return outputs

    stage = min((step.stage for _, step, _ in branches), default=Stage.SCALING)
    return Step(record.class_name, max(stage, Stage.ENCODING), count, transform, names, last_stage=Stage.SCALING)


def _get_name_format(record: Record) -> str:
    setting = record.attributes.get("verbose_feature_names_out", True)
    if isinstance(setting, str):
        return setting
    return "{transformer_name}__{feature_name}" if setting else "{feature_name}"


def _collect_selected_names(selections: Sequence[Any]) -> tuple[str, ...] | None:
    """Return the names in the selections, if all select by name. Early releases store no other column names."""
    name_lists = [find_strings([each] if isinstance(each, str) else each) for each in selections]
    if not all(name_lists):
        return None
    return tuple(dict.fromkeys(name for names in name_lists for name in names or ()))


def _count_columns(record: Record) -> int:
    if count := record.attributes.get("n_features_in_") or record.attributes.get("_n_features"):
        return int(count)
    # Before 0.21, the remainder lists every column that no other selection has.
    selections = [selection for *_, selection in get_attribute(record, "transformers_")]
    if any(isinstance(selection, slice) for selection in selections):
        raise FormatError("ColumnTransformer selects by slice, and does not store its number of columns")
    return 1 + max(index for each in selections for index in _resolve_selection(each, None, MAX_WIDTH))


def _resolve_selection(selection: Any, names: Sequence[str] | None, count: int) -> list[int]:
    """Return the indices that a name, an index, a list of either, a mask or a slice selects."""

    def find_index(key: Any) -> int:
        if isinstance(key, str) and key not in (names or ()):
            raise FormatError(f"ColumnTransformer selects the column {key!r}, but does not store the column names")
        return (names or ()).index(key) if isinstance(key, str) else range(count)[key]

    if isinstance(selection, slice):
        start = find_index(selection.start) if isinstance(selection.start, str) else selection.start
        stop = find_index(selection.stop) + 1 if isinstance(selection.stop, str) else selection.stop
        return list(range(count)[start : stop : selection.step])
    keys = convert_to_scalars([selection] if isinstance(selection, str | int) else selection, "a column selection")
    if all(isinstance(key, bool) for key in keys):
        return [index for index, is_selected in enumerate(keys) if is_selected]
    return list(map(find_index, keys))


_READERS: dict[str, Callable[[Record], Step]] = {
    "Pipeline": _read_pipeline,
    "ColumnTransformer": _read_column_transformer,
    "StandardScaler": numeric.read_standard_scaler,
    "MinMaxScaler": numeric.read_min_max_scaler,
    "MaxAbsScaler": numeric.read_max_abs_scaler,
    "RobustScaler": numeric.read_robust_scaler,
    "PCA": numeric.read_pca,
    "FunctionTransformer": numeric.read_function_transformer,
    "OneHotEncoder": encoders.read_one_hot_encoder,
    "OrdinalEncoder": encoders.read_ordinal_encoder,
    "LabelEncoder": encoders.read_label_encoder,
    "LabelBinarizer": encoders.read_label_binarizer,
    "SimpleImputer": encoders.read_imputer,
    "Imputer": encoders.read_imputer,
}
