"""The scalers, PCA, and FunctionTransformer with an elementary numpy function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.pickles.records import Global, Record, describe_value
from mlpalg.formats.sklearn.attributes import get_attribute, get_floats
from mlpalg.formats.sklearn.features import Feature, apply_subgraph, standardize_features
from mlpalg.formats.sklearn.steps import Stage, Step, Transform, create_scaler
from mlpalg.graph import build
from mlpalg.graph.activations import get_activation
from mlpalg.graph.nodes import Dense

# A numpy function is activation(x + input_shift) + output_shift.
_FUNCTIONS = {
    "log": (0, "log", 0),
    "log1p": (1, "log", 0),
    "exp": (0, "exponential", 0),
    "expm1": (0, "exponential", -1),
    "sqrt": (0, "sqrt", 0),
    "square": (0, "square", 0),
}
INVERSE_FUNCTIONS = {"log": "exp", "log1p": "expm1", "sqrt": "square", "exp": "log", "expm1": "log1p", "square": "sqrt"}


def read_standard_scaler(record: Record) -> Step:
    return _read_optional_scaling(record, "with_mean", "mean_", "with_std")


def read_robust_scaler(record: Record) -> Step:
    return _read_optional_scaling(record, "with_centering", "center_", "with_scaling")


def _read_optional_scaling(record: Record, centering_flag: str, center_name: str, scaling_flag: str) -> Step:
    centers = get_floats(record, center_name) if get_attribute(record, centering_flag) else np.zeros(())
    scales = get_floats(record, "scale_") if get_attribute(record, scaling_flag) else np.ones(())
    shape = np.broadcast_shapes(centers.shape, scales.shape)
    is_normalizing = bool(centers.shape and scales.shape)  # a median is within one standard deviation of the mean
    return create_scaler(record.class_name, centers, scales, shape[0] if shape else None, is_normalizing)


def read_min_max_scaler(record: Record) -> Step:
    factors, shifts = get_floats(record, "scale_"), get_floats(record, "min_")
    lower, upper = get_attribute(record, "feature_range")
    step = create_scaler(record.class_name, -shifts / factors, 1 / factors, len(factors), -1 <= lower < upper <= 1)
    return _add_clipping(step, lower, upper) if record.attributes.get("clip") else step


def read_max_abs_scaler(record: Record) -> Step:
    scales = get_floats(record, "scale_")
    step = create_scaler(record.class_name, 0, scales, len(scales), is_normalizing=True)
    return _add_clipping(step, -1, 1) if record.attributes.get("clip") else step


def _add_clipping(scaler: Step, lower: float, upper: float) -> Step:
    activation = get_activation("capped_relu", float(upper) - float(lower))

    def transform(features: Sequence[Feature]) -> list[Feature]:
        shifted = standardize_features(scaler.transform(features), lower, 1)
        return standardize_features(apply_subgraph(shifted, lambda node: build.activate(node, activation)), -lower, 1)

    return replace(scaler, transform=transform)


def read_pca(record: Record) -> Step:
    kernel, centers = get_floats(record, "components_").T, get_floats(record, "mean_")
    if get_attribute(record, "whiten"):
        deviations = np.sqrt(get_floats(record, "explained_variance_"))
        kernel = kernel / np.maximum(deviations, np.finfo(np.float64).eps)
    names = [f"pca{index}" for index in range(kernel.shape[1])]

    def transform(features: Sequence[Feature]) -> list[Feature]:
        centered = standardize_features(features, centers, 1)
        return apply_subgraph(centered, lambda node: Dense(node, kernel).with_name("pca"), names)

    return Step(record.class_name, Stage.PROJECTION, len(kernel), transform)


def read_function_transformer(record: Record) -> Step:
    """Read the identity, which is how "passthrough" is stored, or one of `_FUNCTIONS`."""
    attributes = record.attributes
    if attributes.get("kw_args") or attributes.get("inv_kw_args"):
        raise FormatError("FunctionTransformer with kw_args is not supported")
    transform, inverse = (_read_function(attributes.get(name)) for name in ("func", "inverse_func"))
    return Step(record.class_name, Stage.SCALING, None, transform, inverse_transform=inverse)


def create_function_step(name: str) -> Step:
    inverse = _create_function(INVERSE_FUNCTIONS[name])
    return Step(name, Stage.SCALING, None, _create_function(name), inverse_transform=inverse)


def _read_function(function: Any) -> Transform:
    match function:
        case None:
            return lambda features: features
        case Global(name) if name.startswith("numpy."):
            name = name.rpartition(".")[2]
        case Record(args=(_, str(name))) if function.class_name == "_ufunc_reconstruct":  # before numpy 1.20
            pass
        case _:
            name = describe_value(function)
    if name not in _FUNCTIONS:
        raise FormatError(
            f"FunctionTransformer calls {name}. The supported functions are numpy's {', '.join(_FUNCTIONS)}"
        )
    return _create_function(name)


def _create_function(name: str) -> Transform:
    input_shift, activation, output_shift = _FUNCTIONS[name]

    def transform(features: Sequence[Feature]) -> list[Feature]:
        shifted = standardize_features(features, -input_shift, 1)
        outputs = apply_subgraph(shifted, lambda node: build.activate(node, activation))
        return standardize_features(outputs, -output_shift, 1)

    return transform
