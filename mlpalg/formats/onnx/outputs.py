"""Converts the outputs of an ONNX graph to heads. An output of predicted labels supplies a task and class names."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx

from mlpalg.errors import FormatError
from mlpalg.formats.onnx.arithmetic import activate, shift
from mlpalg.formats.onnx.discrete import compute_sign
from mlpalg.formats.onnx.signature import format_element_type
from mlpalg.formats.onnx.values import (
    FLOAT,
    Argmax,
    BatchTensor,
    IntegerCast,
    Labels,
    Unsupported,
    Value,
    format_labels,
)
from mlpalg.formats.tensors import Tensor
from mlpalg.graph import build
from mlpalg.graph.activations import LOG_SOFTMAX, SIGMOID, SOFTMAX, get_activation
from mlpalg.graph.nodes import Activate, Node
from mlpalg.model.output_spec import Head, LabelOutput, Task, infer_head

# These keep the order of the values in a row.
_MONOTONE_ACTIVATIONS = (SOFTMAX, LOG_SOFTMAX, SIGMOID, get_activation("log"))


class ScoreOutput(NamedTuple):
    value: BatchTensor
    head: Head


def read_outputs(model: onnx.ModelProto, values: Sequence[Value]) -> list[ScoreOutput]:
    """Return the outputs that are not predicted labels, each with its head."""
    outputs = _flatten_sequences(model.graph, values)
    for _, value in outputs:
        if type(value) is Unsupported:  # a fault in the scores also causes one in the labels, so it is reported first
            raise FormatError(value.reason)
    tensors = [value for _, value in outputs if isinstance(value, BatchTensor)]
    scores = [
        _create_output(entry.name, value)
        for entry, value in outputs
        if isinstance(value, BatchTensor) and not _is_threshold_decision(value, tensors)
    ]
    if len(scores) == len(outputs):
        return list(map(_mark_as_regression, scores)) if _is_regressor(model) else scores
    for entry, value in outputs:
        if isinstance(value, Labels):
            scores = _apply_labels(scores, entry, value)
        elif isinstance(value, IntegerCast):
            scores = _apply_threshold_labels(scores, entry, value.source, value.reason)
        elif isinstance(value, BatchTensor) and _is_threshold_decision(value, tensors):
            scores = _apply_threshold_labels(scores, entry, value, f"its output {entry.name!r} has no scores")
    class_lists = [output.head.classes for output in scores]
    for entry, value in outputs:
        if isinstance(value, np.ndarray) and format_labels(value) not in class_lists:
            raise FormatError(f"its output {entry.name!r} does not depend on its input")
    return scores


def _flatten_sequences(graph: onnx.GraphProto, values: Sequence[Value]) -> list[tuple[onnx.ValueInfoProto, Value]]:
    """Pair each output with its value. The elements of a sequence become the outputs NAME_0, NAME_1, ..."""
    outputs: list[tuple[onnx.ValueInfoProto, Value]] = []
    for entry, value in zip(graph.output, values, strict=True):
        if isinstance(value, np.ndarray) and entry.type.HasField("sequence_type"):
            outputs += [(onnx.ValueInfoProto(name=f"{entry.name}_{index}"), each) for index, each in enumerate(value)]
        else:
            outputs.append((entry, value))
    return outputs


def _create_output(name: str, value: BatchTensor) -> ScoreOutput:
    if value.dtype == object:
        raise FormatError(f"its output {name!r} is text")
    return ScoreOutput(value, replace(infer_head(value.node), name=name, classes=value.classes))


def _is_regressor(model: onnx.ModelProto) -> bool:
    """Return whether a model without a label output is a regressor. skl2onnx gives every classifier one."""
    return model.producer_name == "skl2onnx" or any(node.op_type == "LinearRegressor" for node in model.graph.node)


def _mark_as_regression(output: ScoreOutput) -> ScoreOutput:
    return output._replace(head=replace(output.head, task="regression")) if output.head.task == "unknown" else output


def _describe_labels(entry: onnx.ValueInfoProto, scores: BatchTensor) -> LabelOutput:
    dtype = format_element_type(entry.type.tensor_type.elem_type or onnx.TensorProto.INT64)
    return LabelOutput(entry.name, dtype, has_zipmap=scores.classes is not None)


def _strip_monotone_activations(node: Node) -> Node:
    while isinstance(node, Activate) and node.activation in _MONOTONE_ACTIVATIONS:
        node = node.source
    return node


def _apply_labels(scores: Sequence[ScoreOutput], entry: onnx.ValueInfoProto, labels: Labels) -> list[ScoreOutput]:
    scores = list(scores)
    if len(scores) > 1 and len(labels.columns) == 1:
        joined = build.concat([output.value.node for output in scores])
        if joined == labels.columns[0].scores:  # skl2onnx with zipmap="columns" has an output for each class
            value = BatchTensor(Tensor(joined, (1, joined.width)), 0)
            scores = [_create_output("probabilities", value)]
    for column in labels.columns:
        for index, (value, head) in enumerate(scores):
            if head.label_output is None and (classifier := _classify_head(head, value.node, column)):
                label_output = _describe_labels(entry, value)
                scores[index] = ScoreOutput(value, replace(classifier, label_output=label_output))
                break
        else:
            raise FormatError(labels.reason)
    return scores


def _classify_head(head: Head, node: Node, argmax: Argmax) -> Head | None:
    """Return `head` as a classifier if `argmax` is the decision on its `node`."""
    classes = head.classes or argmax.classes
    if _strip_monotone_activations(node) == _strip_monotone_activations(argmax.scores) and node.width > 1:
        task: Task = "binary" if head.task == "binary" else "multiclass"
        return replace(head, task=task, is_task_assumed=False, classes=classes)
    # A binary linear classifier without probabilities outputs z, and takes the argmax of [−z, z].
    if node.width == 1 and argmax.scores == build.concat([build.scale(node, -1), node]):
        return replace(head, task="binary", logits="sigmoid", classes=classes)
    return None


def _list_thresholded_nodes(scores: BatchTensor) -> list[Node]:
    """List the nodes by which exporters compute scores > 0.5."""
    margin = shift(scores, -0.5)
    decisions = activate(margin, "step"), activate(compute_sign(margin), "relu")
    return [decision.node for decision in decisions if isinstance(decision, BatchTensor)]


def _is_threshold_decision(value: BatchTensor, outputs: Sequence[BatchTensor]) -> bool:
    """Return whether `value` is an integer or boolean tensor that holds one of `outputs` > 0.5."""
    return value.dtype != FLOAT and any(value.node in _list_thresholded_nodes(output) for output in outputs)


def _apply_threshold_labels(
    scores: Sequence[ScoreOutput], entry: onnx.ValueInfoProto, labels: BatchTensor, reason: str
) -> list[ScoreOutput]:
    for index, (value, head) in enumerate(scores):
        if labels.node in _list_thresholded_nodes(value):
            if head.classes == format_labels(range(head.width)):  # scikit-learn numbers the labels; they have no names
                head = replace(head, classes=None)
            if head.task == "multilabel" or head.width == 1:
                head = replace(head, is_task_assumed=False, label_output=_describe_labels(entry, value))
            return [*scores[:index], ScoreOutput(value, head), *scores[index + 1 :]]
    raise FormatError(reason)
