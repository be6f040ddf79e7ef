"""Writes a network as an ONNX model with the signature of the model that it came from."""

import onnx

from mlpalg import __version__
from mlpalg.errors import FormatError
from mlpalg.formats import string_metadata
from mlpalg.formats.onnx.builder import ML_DOMAIN, GraphBuilder, create_value_info
from mlpalg.formats.onnx.properties import ENCODED_TENSOR_NAME, list_checked_parts
from mlpalg.formats.onnx.write_nodes import lower_node
from mlpalg.formats.onnx.write_outputs import add_outputs, group_outputs
from mlpalg.formats.onnx.write_schema import list_input_tensors, lower_schema
from mlpalg.graph import build
from mlpalg.graph.nodes import Node
from mlpalg.graph.traversal import traverse_post_order
from mlpalg.model.network import Network

OPSET, IR_VERSION = 13, 7  # those of ONNX 1.8
ML_OPSET, ML_IR_VERSION = 4, 9  # those of ONNX 1.15, for a model with encoders or a ZipMap
MAX_FILE_SIZE = onnx.checker.MAXIMUM_PROTOBUF


def encode_onnx(network: Network) -> bytes:
    """Return the serialized model."""
    if network.parameters * network.dtype.itemsize > MAX_FILE_SIZE:
        raise FormatError(f"{network.title} exceeds the 2 GiB that an ONNX file holds. Write .h5 instead.")
    body = onnx.ModelProto(opset_import=[onnx.helper.make_opsetid("", OPSET)])
    try:
        _build_graph(network, body.graph)
    except UnicodeEncodeError as error:
        raise FormatError(f"ONNX holds only UTF-8 text, unlike {error.object[:80]!r}") from error
    header = onnx.ModelProto(ir_version=IR_VERSION, producer_name="mlpalg", producer_version=__version__)
    if any(node.domain == ML_DOMAIN for node in body.graph.node):
        header.ir_version = ML_IR_VERSION
        body.opset_import.insert(0, onnx.helper.make_opsetid(ML_DOMAIN, ML_OPSET))
    metadata = string_metadata.pack_metadata(network)
    checksum = header.metadata_props.add(
        key=string_metadata.CHECKSUM_KEY, value=string_metadata.compute_checksum(0, [])
    )
    header.metadata_props.add(key=string_metadata.METADATA_KEY, value=metadata)
    # Protobuf merges concatenated messages. With the metadata first, a truncated file cannot lose only its metadata.
    serialized_body = body.SerializeToString()
    file_size = header.ByteSize() + len(serialized_body)
    checksum.value = string_metadata.compute_checksum(file_size, list_checked_parts(metadata, body.graph))
    return b"".join([header.SerializeToString(), serialized_body])


def _build_graph(network: Network, graph: onnx.GraphProto) -> None:
    inputs = list_input_tensors(network.schema, network.dtype.name)
    input_names = [tensor.name for tensor in inputs]
    groups = group_outputs(network.heads, input_names)
    output_names = [name for group in groups for name in (group.score_name, group.label_name) if name]
    builder = GraphBuilder(graph, network.dtype, [*input_names, *output_names])
    graph.input.extend(
        create_value_info(tensor.name, tensor.dtype, tensor.shape, tensor.has_batch_axis) for tensor in inputs
    )
    encoded = lower_schema(builder, network.schema, inputs)
    if network.schema.encodings is not None:
        encoded = builder.name_tensor(encoded, ENCODED_TENSOR_NAME)
        graph.value_info.append(create_value_info(encoded, network.dtype.name, [network.inputs]))
    scores = _lower_graph(builder, network, encoded)
    has_batch_axis = all(tensor.has_batch_axis for tensor in inputs)
    for group in groups:
        heads = [network.heads[index] for index in group.head_indices]
        add_outputs(builder, group, heads, [scores[index] for index in group.head_indices], has_batch_axis)


def _lower_graph(builder: GraphBuilder, network: Network, encoded: str) -> list[str]:
    """Append the operators of all nodes, and return the tensor of each head."""
    head_nodes = build.split(network.output, [head.width for head in network.heads])
    input_node, *nodes = traverse_post_order(head_nodes, lambda node: node.sources)
    # An activation that is part of a layer gets no name, so that it reads back as part of that layer.
    layer_names = {layer.node: layer.name for layer in network.layers if layer.node.name or layer.output.name}
    tensors: dict[Node, str] = {input_node: encoded}
    for node in nodes:
        tensors[node] = lower_node(builder, node, [tensors[source] for source in node.sources])
        if node in layer_names:
            builder.graph.node[-1].name = layer_names[node]
    return [tensors[node] for node in head_nodes]
