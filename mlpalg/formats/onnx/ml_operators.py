"""Rules for the numeric operators of the ai.onnx.ml domain, and for the operators that turn scores into labels."""

import math
from dataclasses import replace

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.onnx import discrete, layout
from mlpalg.formats.onnx.arithmetic import activate, add, divide, normalize_axes, scale, shift
from mlpalg.formats.onnx.encoders import get_list_attribute, impute_missing
from mlpalg.formats.onnx.layers import divide_by_norm, reduce_axes
from mlpalg.formats.onnx.tensor_loader import Array
from mlpalg.formats.onnx.values import (
    FLOAT,
    Argmax,
    BatchTensor,
    Labels,
    Operand,
    OperatorCall,
    Rule,
    Unsupported,
    Value,
    format_labels,
)
from mlpalg.formats.tensors import Tensor
from mlpalg.graph import build
from mlpalg.graph.nodes import Dense
from mlpalg.graph.output_analysis import is_probability, sums_to_one

_LABEL_PRESERVING_OPERATORS = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_POST_TRANSFORMS = {b"NONE": "linear", b"LOGISTIC": "sigmoid", b"SOFTMAX": "softmax"}


def propagate_labels(call: OperatorCall) -> Labels | None:
    """Return the result of an operator that reshapes or concatenates labels, or maps them to class names."""
    match call.operator, call.inputs:
        case operator, [Labels() as labels, *_] if operator in _LABEL_PRESERVING_OPERATORS:
            return labels
        case "Concat", [Labels() as labels, *_] if all(isinstance(value, Labels) for value in call.inputs):
            return replace(labels, columns=tuple(column for value in call.inputs for column in value.columns))
        case "ArrayFeatureExtractor" | "Gather", [np.ndarray(ndim=1) as names, Labels(columns=[column]) as labels]:
            table = dict(zip(format_labels(range(len(names))), format_labels(names), strict=True))
        case "LabelEncoder", [Labels(columns=[column]) as labels]:
            keys, values = (format_labels(get_list_attribute(call, prefix)) for prefix in ("keys_", "values_"))
            table = dict(zip(keys, values, strict=True))
        case _:
            return None
    classes = tuple(table[label] for label in column.classes or format_labels(range(column.scores.width)))
    return replace(labels, columns=(Argmax(column.scores, classes),))


def _create_labels(call: OperatorCall, column: Argmax) -> Labels:
    return Labels(f"{call.description}: it turns scores into labels, so the scores must be an output too", (column,))


def _apply_argmax(call: OperatorCall) -> Unsupported:
    scores = call.get_batch_tensor()
    scores.check_row_axes(call.get_axis(0))
    if scores.shape[call.get_axis(0)] != scores.node.width:
        raise FormatError("mlpalg reads ArgMax only over all scores of a row")
    return _create_labels(call, Argmax(scores.node))


def _get_float_input(call: OperatorCall) -> BatchTensor:
    """Return the first input. These operators convert integers to floats themselves."""
    return call.get_batch_tensor().with_dtype(FLOAT)


def _get_linear_weights(call: OperatorCall, value: BatchTensor) -> tuple[Array, Array]:
    kernel = np.reshape(call.attributes["coefficients"], (-1, value.shape[-1])).T
    return kernel, np.broadcast_to(call.attributes.get("intercepts") or 0.0, kernel.shape[1])


def _get_post_transform(call: OperatorCall) -> str:
    name = call.attributes.get("post_transform", b"NONE")
    if name not in _POST_TRANSFORMS:
        raise FormatError(f"mlpalg does not read the post_transform {name.decode()}")
    return _POST_TRANSFORMS[name]


def _apply_linear_regressor(call: OperatorCall) -> Value:
    value = _get_float_input(call)
    if _get_post_transform(call) != "linear":
        raise FormatError("mlpalg does not read a LinearRegressor with a post_transform")
    return value.with_rank(2).with_tensor(value.with_rank(2).tensor.apply_dense(*_get_linear_weights(call, value)))


def _apply_linear_classifier(call: OperatorCall) -> list[Value]:
    value, activation = _get_float_input(call), _get_post_transform(call)
    kernel, bias = _get_linear_weights(call, value)
    classes = format_labels(get_list_attribute(call, "classlabels_"))
    if len(classes) != len(bias):
        raise FormatError(f"it has {len(classes)} class labels and {len(bias)} rows of coefficients")
    is_mirrored = len(bias) == 2 and not kernel.sum(axis=1).any() and not bias.sum()
    if is_mirrored and activation != "softmax":
        # The scores become [1 − p, p] or [−z, z], so that the graph shows one binary classifier.
        positive = build.activate(Dense(value.node, kernel[:, 1:], bias[1:]), activation)
        scores = build.concat([build.scale(positive, -1, float(activation == "sigmoid")), positive])
    else:
        scores = build.activate(Dense(value.node, kernel, bias), activation)
    result = value.with_tensor(Tensor(scores, (1, scores.width)))
    return [_create_labels(call, Argmax(scores, classes)), result]


def _apply_scaler(call: OperatorCall) -> Value:
    offset, factor = call.attributes.get("offset", 0.0), call.attributes.get("scale", 1.0)
    return scale(shift(_get_float_input(call), np.negative(offset)), np.array(factor))


def _apply_normalizer(call: OperatorCall) -> Value:
    value, norm = _get_float_input(call), call.attributes.get("norm", b"MAX")
    axes = [value.ndim - 1]
    if norm == b"L2":
        return normalize_axes(value, axes, "l2_normalize", 0.0)
    if norm == b"L1":
        is_normalized = value.shape[-1] == value.node.width and is_probability(value.node) and sums_to_one(value.node)
        return value if is_normalized else divide_by_norm(value, reduce_axes(value, axes, "L1"))
    # MAX divides by the signed maximum, or by 1 if that is 0.
    maximum = reduce_axes(value, axes, "Max")
    return divide(value, add(maximum, discrete.compare_equal(maximum, np.array(0.0))))


def _apply_imputer(call: OperatorCall) -> Operand:
    value, fill_values = call.get_batch_tensor(), get_list_attribute(call, "imputed_value_")
    replaced_value = call.attributes.get("replaced_value_float" if value.dtype == FLOAT else "replaced_value_int64", 0)
    if math.isnan(replaced_value):
        return impute_missing(call, value, fill_values)
    is_replaced = discrete.compare_equal(value, np.array(float(replaced_value)))
    return discrete.select_branch(is_replaced, fill_values, value)


def _apply_feature_vectorizer(call: OperatorCall) -> Value:
    if [value.shape[1:] for value in call.inputs] != [(size,) for size in call.attributes["inputdimensions"]]:
        raise FormatError("it pads or truncates its inputs")
    inputs = [call.get_batch_tensor(index).with_dtype(FLOAT) for index in range(len(call.inputs))]
    return layout.apply_concat(call._replace(inputs=inputs))


def _apply_array_feature_extractor(call: OperatorCall) -> Value:
    return layout.bypass_concat(layout.gather_operand(call, call.inputs[0].ndim - 1, call.get_constant(1).ravel()))


def _apply_zip_map(call: OperatorCall) -> Value:
    return call.get_batch_tensor()._replace(classes=format_labels(get_list_attribute(call, "classlabels_")))


RULES: dict[str, Rule] = {
    "ArgMax": _apply_argmax,
    "ArrayFeatureExtractor": _apply_array_feature_extractor,
    "Binarizer": lambda call: activate(shift(call.inputs[0], -call.attributes.get("threshold", 0.0)), "step"),
    "FeatureVectorizer": _apply_feature_vectorizer,
    "Imputer": _apply_imputer,
    "LinearClassifier": _apply_linear_classifier,
    "LinearRegressor": _apply_linear_regressor,
    "Normalizer": _apply_normalizer,
    "Scaler": _apply_scaler,
    "ZipMap": _apply_zip_map,
}
