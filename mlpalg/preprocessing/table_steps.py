"""Rebuilding steps from a training table, and checking saved steps against it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from mlpalg.cells import StringColumn, normalize_label
from mlpalg.data.layout import Layout
from mlpalg.data.options import LabelRequirement, TableInput, TableOptions
from mlpalg.data.table import RawTable, read_raw_table
from mlpalg.errors import CellError, DataError, OperandError, format_list
from mlpalg.formats.sklearn.features import Feature, compile_features, create_raw_features
from mlpalg.formats.sklearn.steps import Stage, Step
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.nodes import Node
from mlpalg.model.encodings import Category, NumericEncoding
from mlpalg.model.input_schema import InputSchema, RawColumn
from mlpalg.model.network import Network
from mlpalg.model.output_spec import OutputSpec
from mlpalg.preprocessing import fitting
from mlpalg.preprocessing.options import FitOptions
from mlpalg.preprocessing.splitting import select_training_rows

# On its own rows, a scaler yields medians within ±1. The margin allows for rows that were resampled or filtered.
_MAX_NORMALIZED_MEDIAN = 4
_MAX_MAGNITUDE = 1e150  # a variance of larger values overflows


class TrainingTable:
    """The table that a network was trained on.

    Attributes:
        columns: The feature columns by name. Without a header, a column's name is its index in the file.
    """

    def __init__(self, data: TableInput, table_options: TableOptions, options: FitOptions, known: Collection[str]):
        """`known` are the columns that saved steps or the network name. They are kept even if they identify rows."""
        ordinal = {name: codes for name, codes in options.ordinal.items() if name != table_options.label}
        self._label_codes = [codes for name, codes in options.ordinal.items() if name == table_options.label]
        labels: LabelRequirement = "required" if options.target_scale or options.stratify else "optional"
        self.raw: RawTable = read_raw_table(data, table_options, labels, [*options.one_hot, *ordinal])
        spellings = {self.raw.layout.find_column(name): name for name in known}
        dummy_sources = _find_dummy_sources(self.raw.layout, known)
        keep_identifiers = not spellings.keys() <= {None, *self.raw.indices}
        if keep_identifiers or _has_numeric_column(self.raw, dummy_sources):
            categorical = [*options.one_hot, *ordinal, *dummy_sources]
            self.raw = read_raw_table(data, table_options, labels, categorical, keep_identifiers)
        names = self.raw.names or tuple(map(str, self.raw.indices))
        self._names = {index: spellings.get(index, name) for index, name in zip(self.raw.indices, names, strict=True)}
        self.columns: dict[str, RawColumn] = dict(zip(self._names.values(), self.raw.columns, strict=True))
        self.options = replace(
            options,
            scale_only=list(map(self._resolve_feature, options.scale_only)),
            one_hot=list(map(self._resolve_feature, options.one_hot)),
            ordinal={self._resolve_feature(name): codes for name, codes in ordinal.items()},
            fill={self._resolve_feature(name): value for name, value in options.fill.items()},
            zero_is_missing=list(map(self._resolve_feature, options.zero_is_missing)),
        )
        self._fill_values = self._fit_fill_values()
        self._text_columns = {
            name: fitting.fill_text_column(column, self._fill_values[name]) if name in self._fill_values else column
            for name, column in self.columns.items()
            if isinstance(column, StringColumn)
        }

    def _resolve_feature(self, reference: str) -> str:
        index = self.raw.layout.resolve_column(reference)
        if index not in self._names:
            raise DataError(
                f"{self.raw.title}: the column {reference!r} is not a feature, so it cannot be encoded or scaled"
            )
        return self._names[index]

    @property
    def label_names(self) -> tuple[str, ...]:
        return self.raw.label_columns.names if self.raw.label_columns else ()

    def count_categories(self) -> dict[str, int]:
        return {name: len(fitting.list_categories(column)) for name, column in self._text_columns.items()}

    def name_encoder(self, step: Step) -> Step:
        """Give an encoder that stores no column name the only column that has exactly its categories."""
        if step.input_names or not step.classes:
            return step
        labels = self.raw.label_columns.to_strings() if self.raw.label_columns else []
        columns = self._text_columns | dict(zip(self.label_names, labels, strict=False))
        names = [name for name, each in columns.items() if set(map(normalize_label, each.values)) == set(step.classes)]
        return replace(step, input_names=(names[0],)) if len(names) == 1 else step

    def _fit_fill_values(self) -> dict[str, Category]:
        """Return the values that replace missing cells before any encoding."""
        options, fill_values = self.options, {}
        for name, column in self.columns.items():
            is_text = isinstance(column, StringColumn)
            takes_default = name in options.zero_is_missing or (is_text and options.impute == "mode")
            value = options.fill.get(name, options.impute if takes_default else None)
            if name in options.zero_is_missing:
                if isinstance(column, StringColumn):
                    raise OperandError(f"`zero_is_missing=` takes numeric columns, but {name!r} is categorical")
                column = np.where(column == 0, np.nan, column)
            if value is not None:
                fill_values[name] = fitting.fit_fill_value(name, column, value)
        return fill_values

    def fit_column_steps(self, saved_steps: Sequence[Step], model: Step) -> list[Step]:
        """Return encoders and imputers. Text is one-hot encoded unless a saved step or the model takes it."""
        options, text = self.options, self._text_columns
        codes = {name: each or fitting.list_categories(text[name]) for name, each in options.ordinal.items()}
        steps = [fitting.create_ordinal(name, each) for name, each in codes.items()]
        takers = [step for step in saved_steps if step.stage != Stage.TEXT_IMPUTATION]
        taken = {name for step in [*takers, *steps, model] for name in step.input_names or ()}
        is_encoded_by_position = any(step.stage == Stage.ENCODING and not step.input_names for step in saved_steps)
        remaining = [] if is_encoded_by_position else [name for name in text if name not in taken]
        for name in dict.fromkeys([*options.one_hot, *remaining]):
            steps.append(fitting.fit_one_hot(name, text[name], options.drop_first))
        if self._fill_values:
            steps.append(fitting.create_imputer(self._fill_values, Stage.TEXT_IMPUTATION, options.zero_is_missing))
        if options.impute is not None:
            numbers = {name: each for name, each in self.columns.items() if not isinstance(each, StringColumn)}
            numbers |= {name: fitting.compute_ordinal_codes(text[name], each) for name, each in codes.items()}
            values = {name: fitting.fit_fill_value(name, each, options.impute) for name, each in numbers.items()}
            steps += [fitting.create_imputer(values, Stage.IMPUTATION)] if values else []
        return [replace(step, is_optional=True) for step in steps]

    def list_unfilled_columns(self, steps: Sequence[Step]) -> list[str]:
        """Return the text columns with missing values that the encoders among `steps` take."""
        encoded = {name for step in steps if step.stage == Stage.ENCODING for name in step.input_names or ()}
        return [
            name for name, each in self._text_columns.items() if name in encoded and fitting.has_missing_values(each)
        ]

    def scale_features(self, features: Sequence[Feature]) -> Sequence[Feature]:
        """Check `features` on every row, and apply the scaler that is fitted to them."""
        schema, output = compile_features(features, self.get_schema(is_named=False), np.float64)
        self._check_numeric_columns(schema)
        with self.raw.locate_errors():
            rows = _compute_rows(output, schema.encode(self.raw.columns))
        _check_normalized_features(features, rows, self.raw.title)
        if self.options.scale is None:
            return features
        scaled = fitting.fit_scaler(rows[self._select_training_rows(len(rows))], self.options.scale).apply(features)
        names = self.options.scale_only
        columns = {index for index, name in enumerate(self.columns) if name in names}
        is_selected = [not names or each.name in names or each.column in columns for each in features]
        return [new if selected else old for old, new, selected in zip(features, scaled, is_selected, strict=True)]

    def _select_training_rows(self, row_count: int) -> Integers | slice:
        options, labels = self.options, self.raw.label_columns
        if options.test_size is None or options.random_state is None:
            return slice(None)
        strata = labels.to_classes() if labels and options.stratify else None
        classes = strata and fitting.compute_category_indices(strata, *self._label_codes)
        return select_training_rows(row_count, options.test_size, options.random_state, classes)

    def _check_numeric_columns(self, schema: InputSchema) -> None:
        names = list(self.columns)
        numeric = [each for each in schema.list_encodings() if isinstance(each, NumericEncoding)]
        if text := [names[each.column] for each in numeric if names[each.column] in self._text_columns]:
            raise OperandError(
                f"text columns are read as numbers: {format_list(text)}. Give each one's encoder as COL=STEP, "
                f'or `ordinal="{",".join(text)}"` to number the sorted categories, as LabelEncoder does'
            )
        for encoding in numeric:
            is_missing = np.isnan(np.asarray(self.raw.columns[encoding.column]))
            if encoding.fill_value is None and is_missing.any():
                message = 'the value is missing. Give `impute="median"` or `fill="COL=0"`, or fit on complete rows'
                with self.raw.locate_errors():
                    raise CellError(message, int(is_missing.argmax()), encoding.column)

    def get_schema(self, is_named: bool) -> InputSchema:
        return InputSchema(len(self.columns), tuple(self.columns) if is_named else None)

    def fit_targets(self, spec: OutputSpec, formula: Step | None) -> list[Step]:
        """Return a scaler for each head, which follows `formula`, or the encoder of a label that `ordinal` names."""
        labels, scaling = self.raw.label_columns, self.options.target_scale
        if labels and self._label_codes:
            codes = self._label_codes[0] or fitting.list_categories(labels.to_strings()[0])
            return [fitting.create_label_encoder(labels.names[0], codes)]
        if not labels or not scaling:
            return []
        if len(labels.names) != spec.width:
            raise OperandError(f"`label=` has {len(labels.names)} columns, but the network has {spec.width} outputs")
        rows: Floats = labels.to_numbers()
        names = labels.names if all(labels.names) else ()
        if formula:
            features = formula.apply(create_raw_features(spec.width))
            rows = _compute_rows(compile_features(features, InputSchema(spec.width), np.float64)[1], rows)
        rows = rows[self._select_training_rows(len(rows))]
        return [
            replace(fitting.fit_scaler(rows[:, each], scaling), input_names=names[each] or None) for each in spec.slices
        ]


def _compute_rows(output: Node, inputs: Floats) -> Floats:
    rows = Network(output)(inputs)
    if invalid_rows := np.flatnonzero(~(np.abs(rows) < _MAX_MAGNITUDE).all(axis=1)).tolist():
        raise DataError(f"a formula has no finite result for the row at index {invalid_rows[0]}, as with log(0)")
    return rows


def _find_dummy_sources(layout: Layout, known: Collection[str]) -> list[str]:
    """Return the columns that are `known` only by indicators named COLUMN_CATEGORY."""
    known_indices = {name: layout.find_column(name) for name in known}
    prefixes = {name.rpartition("_")[0] for name, index in known_indices.items() if index is None}
    return [name for index, name in enumerate(layout.names) if name in prefixes and index not in known_indices.values()]


def _has_numeric_column(table: RawTable, names: Collection[str]) -> bool:
    pairs = zip(table.indices, table.columns, strict=True)
    return any(table.layout.get_name(index) in names and isinstance(column, np.ndarray) for index, column in pairs)


def _check_normalized_features(features: Sequence[Feature], rows: Floats, title: str) -> None:
    """Refuse a saved scaler that cannot have been fitted on these columns in this order."""
    for index, feature in enumerate(features):
        if feature.is_normalized and abs(median := np.median(rows[:, index])) > _MAX_NORMALIZED_MEDIAN:
            raise OperandError(
                f"the saved scaler was not fitted on these inputs: it gives {feature.name or 'input'} (index {index}) "
                f"of {title} a median of {median:.3g}, where at most ±1 is expected. Check the column order "
                "(`features=`, `one_hot_first=True`), and any arithmetic before the scaler (`formula=`)"
            )
