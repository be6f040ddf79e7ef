"""Declares the outputs of an ONNX graph: the scores of each head, and predicted labels where the original had them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx

from mlpalg.errors import FormatError, format_list
from mlpalg.formats.onnx.builder import ML_DOMAIN, GraphBuilder, create_value_info
from mlpalg.formats.onnx.signature import parse_element_type
from mlpalg.model.names import make_unique
from mlpalg.model.output_spec import Head


class OutputGroup(NamedTuple):
    """The heads of one score output. There are several only in a multi-output classifier, as a sequence."""

    head_indices: list[int]
    score_name: str
    label_name: str | None


def group_outputs(heads: Sequence[Head], input_names: Sequence[str]) -> list[OutputGroup]:
    """Group the heads that share a label output, and name the outputs."""
    indices_by_key: dict[object, list[int]] = defaultdict(list)
    for index, head in enumerate(heads):
        indices_by_key[head.label_output or index].append(index)
    groups, used_names = [], list(input_names)
    for indices in indices_by_key.values():
        head = heads[indices[0]]
        name = head.name or "output"
        names = [name.removesuffix("_0") if len(indices) > 1 else name]  # the heads of a sequence are NAME_0, NAME_1
        names = make_unique([*names, head.label_output.name] if head.label_output else names, used_names)
        groups.append(OutputGroup(indices, names[0], names[1] if head.label_output else None))
        used_names += names
    return groups


def add_outputs(
    builder: GraphBuilder, group: OutputGroup, heads: Sequence[Head], scores: Sequence[str], has_batch_axis: bool
) -> None:
    """Declare the outputs of `group`, given the `heads` in it and their tensors."""
    label_output = heads[0].label_output
    if label_output and group.label_name:
        _add_labels(builder, group.label_name, label_output.dtype, heads, scores)
    if len(heads) > 1:
        builder.add_operator("SequenceConstruct", *scores, output=group.score_name)
        element_type = parse_element_type(builder.dtype.name)
        builder.graph.output.append(onnx.helper.make_tensor_sequence_value_info(group.score_name, element_type, None))
    elif label_output and label_output.has_zipmap:
        _add_zip_map(builder, group.score_name, heads[0], scores[0], label_output.dtype == "string")
    else:
        _add_scores(builder, group.score_name, heads[0], scores[0], has_batch_axis)


def _add_scores(builder: GraphBuilder, name: str, head: Head, scores: str, has_batch_axis: bool) -> None:
    shape = (head.width,) if head.shape is None else head.shape
    if head.shape is not None or not has_batch_axis:
        scores = builder.add_reshape(scores, [-1, *shape] if has_batch_axis else shape)
    builder.name_tensor(scores, name)
    builder.graph.output.append(create_value_info(name, builder.dtype.name, shape, has_batch_axis))


def _add_zip_map(builder: GraphBuilder, name: str, head: Head, scores: str, has_text_labels: bool) -> None:
    labels = _list_labels(head, has_text_labels)[-head.width :]
    attributes = {"classlabels_strings" if has_text_labels else "classlabels_int64s": labels}
    scores = builder.add_cast(scores, builder.dtype.name, "float32")  # the only type that ZipMap takes
    builder.add_operator("ZipMap", scores, output=name, domain=ML_DOMAIN, **attributes)
    key_type = parse_element_type("string" if has_text_labels else "int64")
    map_type = onnx.helper.make_map_type_proto(
        key_type, onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    )
    builder.graph.output.append(onnx.helper.make_value_info(name, onnx.helper.make_sequence_type_proto(map_type)))


def _add_labels(builder: GraphBuilder, name: str, dtype: str, heads: Sequence[Head], scores: Sequence[str]) -> None:
    labels = builder.add_concat([_compute_labels(builder, *pair, dtype) for pair in zip(heads, scores, strict=True)])
    shape = [sum(head.width if _is_thresholded(head) else 1 for head in heads)]
    if len(heads) == 1 and not _is_thresholded(heads[0]):
        labels, shape = builder.add_reshape(labels, [-1]), []
    builder.name_tensor(labels, name)
    builder.graph.output.append(create_value_info(name, dtype, shape))


def _is_thresholded(head: Head) -> bool:
    """Return whether each output of `head` is a probability with its own decision."""
    return head.task == "multilabel" or (head.width == 1 and not head.logits)


def _compute_labels(builder: GraphBuilder, head: Head, scores: str, dtype: str) -> str:
    """Append the operators of a head's decisions, and return the name of that matrix."""
    if _is_thresholded(head):
        return builder.add_cast(builder.add_operator("Greater", scores, builder.add_constant(0.5)), "bool", dtype)
    if head.width == 1:
        scores = builder.add_concat([builder.add_operator("Neg", scores), scores])
    classes = np.array(_list_labels(head, dtype == "string"), object if dtype == "string" else dtype)
    indices = builder.add_operator("ArgMax", scores, axis=1)
    return builder.add_operator("Gather", builder.add_constant(classes, classes.dtype), indices)


def _list_labels(head: Head, is_text: bool) -> list[str] | list[float]:
    names = head.classes or tuple(map(str, range(max(head.width, 2))))
    try:
        return list(names) if is_text else [float(name) if "." in name else int(name) for name in names]
    except ValueError as error:
        raise FormatError(f"its label output has a numeric type, but the classes are {format_list(names)}") from error
