"""Fitted transformers and estimators, as functions of symbolic features."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mlpalg.errors import FormatError, prefix_errors
from mlpalg.formats.reading import MAX_WIDTH, check_size
from mlpalg.formats.sklearn.features import (
    Feature,
    apply_subgraph,
    compile_features,
    create_raw_features,
    standardize_features,
)
from mlpalg.graph import build
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head, OutputSpec

type Transform = Callable[[Sequence[Feature]], Sequence[Feature]]


class Stage(IntEnum):
    """The order of steps that read and write the same column names."""

    TEXT_IMPUTATION = 0
    ENCODING = 1
    IMPUTATION = 2
    FORMULA = 3
    SCALING = 4
    PROJECTION = 5


@dataclass(frozen=True, eq=False)
class Step:
    """A fitted transformer.

    Attributes:
        title: Its file or class, for messages.
        input_count: None if it takes any number of columns.
        inverse_transform: The function that restores a regression target, if there is one.
        classes: The categories of an encoder of one column, in the order of their codes.
        is_optional: Whether it is no error if the network reads none of its outputs.
        last_stage: For a step that contains others, the latest of their stages. `stage` is the earliest.
    """

    title: str
    stage: Stage
    input_count: int | None
    transform: Transform
    input_names: tuple[str, ...] | None = None
    inverse_transform: Transform | None = None
    classes: tuple[str, ...] | None = None
    is_optional: bool = False
    last_stage: Stage | None = None

    def apply(self, features: Sequence[Feature]) -> Sequence[Feature]:
        if self.input_count not in (None, len(features)):
            raise FormatError(f"{self.title} takes {self.input_count} columns, but receives {len(features)}")
        with prefix_errors(self.title):
            outputs = self.transform(features)
        check_size(self.title, [len(outputs)], MAX_WIDTH)
        return outputs

    @cached_property
    def raw_outputs(self) -> Sequence[Feature]:
        """The outputs for raw columns. Empty if `input_count` is unknown."""
        features = create_raw_features(self.input_count or 0, self.input_names)
        return self.apply(features) if features else []

    @cached_property
    def output_names(self) -> list[str | None]:
        """A name for each output, or None where the inputs have none."""
        return [feature.name for feature in self.raw_outputs]

    def get_stage(self, names: Collection[str]) -> Stage:
        """Return the stage at which the step acts on these columns. A ColumnTransformer may scale only some."""
        is_scaling = any(each.is_scaled or each.column is None for each in self.raw_outputs if each.name in names)
        return self.last_stage if self.last_stage and is_scaling else self.stage

    @property
    def changes_width(self) -> bool:
        return len(self.output_names) != (self.input_count or 0)


class Estimator(NamedTuple):
    """A step whose outputs are predictions."""

    step: Step
    output_spec: OutputSpec
    dtype: DTypeLike

    @property
    def heads(self) -> tuple[Head, ...]:
        return self.output_spec.heads

    def build_network(self, features: Sequence[Feature], columns: InputSchema) -> Network:
        """Return the network that applies the estimator to `features` of the raw `columns`."""
        schema, output = compile_features(self.step.apply(features), columns, self.dtype)
        return Network(output, schema, self.output_spec)


def create_scaler(
    title: str, centers: ArrayLike, scales: ArrayLike, input_count: int | None, is_normalizing: bool = False
) -> Step:
    """Return the step (x − centers) / scales. `is_normalizing` sets `Feature.is_normalized`."""

    def transform(features: Sequence[Feature]) -> list[Feature]:
        return standardize_features(features, centers, 1 / np.asarray(scales), is_normalizing)

    def inverse_transform(features: Sequence[Feature]) -> list[Feature]:
        return apply_subgraph(features, lambda node: build.scale(node, scales, centers))

    return Step(title, Stage.SCALING, input_count, transform, inverse_transform=inverse_transform)


def chain_steps(title: str, steps: Sequence[Step]) -> Step:
    """Return the step that applies `steps` in turn. No steps give the identity."""

    def transform(features: Sequence[Feature]) -> Sequence[Feature]:
        for step in steps:
            features = step.apply(features)
        return features

    inverses = [step.inverse_transform for step in reversed(steps) if step.inverse_transform]

    def inverse_transform(features: Sequence[Feature]) -> Sequence[Feature]:
        for inverse in inverses:
            features = inverse(features)
        return features

    stages = [step.stage for step in steps] or [Stage.SCALING]
    last_stage = max((step.last_stage or step.stage for step in steps), default=None)
    inverse = inverse_transform if len(inverses) == len(steps) else None
    chained = Step(title, min(stages), None, transform, inverse_transform=inverse, last_stage=last_stage)
    first = next((step for step in steps if step.input_count is not None), chained)
    return replace(chained, input_count=first.input_count, input_names=first.input_names)
