"""Reads an ONNX model as a network."""

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from mlpalg.errors import FormatError, NetworkError
from mlpalg.formats import string_metadata
from mlpalg.formats.feature_table import FeatureTable
from mlpalg.formats.onnx.discrete import get_tensor_dtype
from mlpalg.formats.onnx.interpreter import Interpreter, Scope
from mlpalg.formats.onnx.outputs import ScoreOutput, read_outputs
from mlpalg.formats.onnx.properties import ENCODED_TENSOR_NAME, get_property, verify_checksum
from mlpalg.formats.onnx.signature import GraphInput, format_element_type, infer_dtype, read_inputs
from mlpalg.formats.onnx.tensor_loader import TensorLoader
from mlpalg.formats.onnx.values import FLOAT, BatchTensor, Unsupported
from mlpalg.formats.reading import ReadOptions, derive_column_names
from mlpalg.formats.tensors import Shape, Tensor
from mlpalg.graph import build
from mlpalg.graph.nodes import Node
from mlpalg.graph.output_analysis import find_probabilities
from mlpalg.model.input_schema import InputSchema, TensorSpec
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head, OutputSpec


def read_onnx(stream: BinaryIO, options: ReadOptions) -> Network:
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    data = stream.read(size)  # without a size, a buffered stream copies the whole file a second time
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise FormatError("it is damaged or truncated, or not an ONNX model") from error
    loader = TensorLoader(options.path, size)
    is_unmodified = verify_checksum(model, size)
    metadata = get_property(model, string_metadata.METADATA_KEY)
    with np.errstate(all="ignore"):
        if is_unmodified:
            return string_metadata.unpack_metadata(_read_own_graph(model, loader), metadata)
        network = _read_network(model, loader)
    if metadata:
        with suppress(NetworkError):  # another tool changed the number of inputs or outputs
            return _merge_metadata(network, string_metadata.unpack_metadata(network.output, metadata))
    return network


def _read_own_graph(model: onnx.ModelProto, loader: TensorLoader) -> Node:
    """Read the graph that mlpalg wrote. If it has an encoder, start after it, because the metadata describes it."""
    inputs, batch_sizes = read_inputs(model.graph)
    encoded = next((entry for entry in model.graph.value_info if entry.name == ENCODED_TENSOR_NAME), None)
    if encoded is not None:
        tensor_type = encoded.type.tensor_type
        shape = (1, tensor_type.shape.dim[1].dim_value)
        inputs = [GraphInput(encoded.name, tensor_type.elem_type, shape, None if inputs[0].batch_axis is None else 0)]
    features, outputs = _interpret_model(model, loader, inputs, batch_sizes[:1])
    scores = [output for output in outputs if output.value.dtype == FLOAT]  # any other output holds labels
    return features.finalize_graph(_concatenate_outputs(scores))[0]


def _interpret_model(
    model: onnx.ModelProto, loader: TensorLoader, inputs: Sequence[GraphInput], batch_sizes: Sequence[int]
) -> tuple[FeatureTable, list[ScoreOutput]]:
    offsets = list(accumulate((math.prod(entry.shape) for entry in inputs), initial=0))
    features = FeatureTable(offsets[-1], infer_dtype(model.graph))
    scope: Scope = {entry.name: Unsupported(f"its input {entry.name!r} is not encoded") for entry in model.graph.input}
    for entry, columns in zip(inputs, pairwise(offsets), strict=True):
        tensor = Tensor(features.select_columns(*columns), entry.shape)
        scope[entry.name] = BatchTensor(tensor, entry.batch_axis, get_tensor_dtype(entry.element_type))
    results = []
    for batch_size in batch_sizes:
        interpreter = Interpreter(model, loader, features, batch_size)
        results.append(read_outputs(model, interpreter.run_graph(model.graph, scope, {})))
        if not interpreter.has_read_shape:
            break
    if results[0] != results[-1]:
        raise FormatError("its outputs depend on the number of rows in a batch")
    return features, results[0]


def _concatenate_outputs(outputs: Sequence[ScoreOutput]) -> Node:
    return build.concat([output.value.node for output in outputs])


def _read_network(model: onnx.ModelProto, loader: TensorLoader) -> Network:
    inputs, batch_sizes = read_inputs(model.graph)
    features, outputs = _interpret_model(model, loader, inputs, batch_sizes)
    output, encodings = features.finalize_graph(_concatenate_outputs(outputs))
    # A model exported for one row, with a leading axis of size 1 throughout, is written back with a dynamic batch.
    values: list[GraphInput | BatchTensor] = [*inputs, *(entry.value for entry in outputs)]
    is_batched = inputs[0].batch_axis is not None or all(value.shape[:1] == (1,) for value in values)
    tensors = []
    for entry in inputs:
        dtype = format_element_type(entry.element_type)
        shape = _get_row_shape(entry, is_batched)
        tensors.append(TensorSpec(entry.name, shape, None if dtype == output.dtype.name else dtype, is_batched))
    column_count = sum(math.prod(entry.shape) for entry in inputs)
    column_names = derive_column_names([entry.name for entry in inputs], column_count)
    heads = tuple(replace(head, shape=_get_row_shape(value, is_batched)) for value, head in outputs)
    return Network(output, InputSchema(column_count, column_names, encodings, tuple(tensors)), OutputSpec(heads))


def _get_row_shape(value: GraphInput | BatchTensor, is_batched: bool) -> Shape:
    if not is_batched:
        return value.shape
    batch_axis = value.batch_axis or 0
    if value.shape[batch_axis] > 1:  # each row has several entries on the batch axis, as after Reshape(−1, 1)
        return (math.prod(value.shape),)
    return value.shape[:batch_axis] + value.shape[batch_axis + 1 :]


def _merge_metadata(network: Network, stored: Network) -> Network:
    """Add the `stored` metadata to a network whose file another tool has modified. The file's own signature wins."""
    if network.schema.column_count == stored.schema.column_count and network.features is None:
        network = network.with_features(stored.features)
    if [head.width for head in network.heads] == [head.width for head in stored.heads]:
        heads = tuple(map(_merge_head, network.head_networks, stored.heads, strict=True))
        network = replace(network, output_spec=replace(stored.output_spec, heads=heads))
    sketches = stored.sketches if network.schema.encodings == stored.schema.encodings else ()
    return replace(network, expression=stored.expression, epsilon=stored.epsilon, sketches=sketches)


def _merge_head(network: Network, stored: Head) -> Head:
    head = replace(stored, name=network.head.name, shape=network.head.shape, label_output=network.head.label_output)
    if find_probabilities(network.output) is None:
        return head
    if stored.task in ("unknown", "regression"):
        head = replace(head, task=network.head.task, is_task_assumed=network.head.is_task_assumed)
    return replace(head, logits=None)
