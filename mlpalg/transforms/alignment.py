"""Rewriting operands so that they read one common input."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from mlpalg.errors import OperandError, format_count, format_list
from mlpalg.graph import build
from mlpalg.graph.arrays import Integers
from mlpalg.graph.nodes import Dense, Input, Node, Scale, Select
from mlpalg.graph.traversal import fold_graph
from mlpalg.model.encodings import Encoding
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.network import Network
from mlpalg.transforms.operands import check_operands, create_mismatch_error, find_indices

_NAMING_ADVICE = "Name its inputs with `convert(features=[A, B])`"


def align_inputs(networks: Sequence[Network], verb: str) -> list[Network]:
    """Return the networks with one schema and one dtype.

    Columns are matched by name where operands have names, and otherwise by position. The graph inputs are the union
    of the operands' encodings of those columns.
    """
    check_operands(networks, verb)
    schemas = [network.schema for network in networks]
    if all(schema == schemas[0] for schema in schemas):
        return _remap_all(networks, schemas[0], [np.arange(networks[0].inputs)] * len(networks))
    columns, column_indices = _match_columns(networks, verb)
    return _encode_columns(networks, columns, column_indices)


def concatenate_inputs(networks: Sequence[Network]) -> list[Network]:
    """Return the networks with one schema, which has their columns side by side."""
    offsets = list(accumulate((network.schema.column_count for network in networks), initial=0))
    column_indices = [np.arange(offsets[index], offsets[index + 1]) for index in range(len(networks))]
    return _encode_columns(networks, InputSchema(offsets[-1], _concatenate_names(networks)), column_indices)


def get_column_keys(schema: InputSchema) -> tuple[str, ...] | None:
    """Return the names by which columns must be matched. The tensors of a dict have no position to be matched by."""
    return schema.column_names or (schema.tensor_column_names if schema.is_keyed else None)


def has_column_order(schema: InputSchema) -> bool:
    return not (schema.is_keyed and len(schema.tensors) > 1)


def _match_columns(networks: Sequence[Network], verb: str) -> tuple[InputSchema, list[Integers]]:
    """Return the common raw columns, and the index in them of each column of each network."""
    keys = _list_column_keys(networks)
    leader_index = next((index for index, own_keys in enumerate(keys) if own_keys), 0)
    leader, leader_keys = networks[leader_index], keys[leader_index]
    names = tuple(dict.fromkeys(name for own_keys in keys for name in own_keys or ()))
    # A network with encodings reads a raw table, of which each operand may use different columns.
    allows_union = all(keys) and any(network.schema.encodings for network in networks)
    for network, own_keys in zip(networks, keys, strict=True):
        if own_keys and leader_keys:
            is_match = set(own_keys) == set(leader_keys) or (allows_union and bool(set(own_keys) & set(leader_keys)))
        else:
            is_match = network.schema.column_count == leader.schema.column_count
        if not is_match:
            remedy = "Both must read the same features. To rename them, use `convert(features=[A, B])`"
            descriptions = _describe_inputs(leader, network), _describe_inputs(network, leader)
            raise create_mismatch_error(verb, leader, network, *descriptions, remedy)
        if not own_keys and leader_keys:
            _check_positional_match(network, networks, keys, verb)
    columns = leader.schema if len(names) in (0, leader.schema.column_count) else InputSchema(len(names), names)
    return columns, [find_indices(own, names) if own else np.arange(columns.column_count) for own in keys]


def _list_column_keys(networks: Sequence[Network]) -> list[tuple[str, ...] | None]:
    """Match by tensor names too, if those are the same for all operands."""
    tensor_keys = [network.features or network.schema.tensor_column_names for network in networks]
    if len({frozenset(keys or ()) for keys in tensor_keys}) == 1:
        return tensor_keys
    return [get_column_keys(network.schema) for network in networks]


def _check_positional_match(
    unnamed: Network, networks: Sequence[Network], keys: Sequence[tuple[str, ...] | None], verb: str
) -> None:
    """Refuse a network without names unless the named operands agree on one meaningful order."""
    if len(set(filter(None, keys))) > 1:
        cause = "the operands name their features in different orders"
    elif unordered := [network for network in networks if not has_column_order(network.schema)]:
        names = format_list([tensor.name for tensor in unordered[0].schema.tensors])
        cause = f"{unordered[0].title} takes its inputs by name ({names}), in no order"
    else:
        return
    raise OperandError(
        f"cannot {verb}: {cause}, and {unnamed.title} has no names to tell which order it takes. {_NAMING_ADVICE}"
    )


def _describe_inputs(network: Network, other: Network) -> str:
    """Describe a network's columns, starting with those that the other lacks."""
    common = set(get_column_keys(other.schema) or ())
    names = sorted(get_column_keys(network.schema) or (), key=lambda name: name in common)
    description = f"takes {format_count(network.schema.column_count, 'input')}"
    return f"{description} ({format_list(names)})" if names else description


def _encode_columns(networks: Sequence[Network], columns: InputSchema, indices: Sequence[Integers]) -> list[Network]:
    """Give the networks the union of their encodings, where `indices` locates each one's columns in `columns`."""
    if all(network.schema.encodings is None for network in networks):
        return _remap_all(networks, columns, indices)
    encodings: list[list[Encoding]] = [
        [replace(encoding, column=int(own[encoding.column])) for encoding in network.schema.list_encodings()]
        for network, own in zip(networks, indices, strict=True)
    ]
    union = tuple(dict.fromkeys(encoding for own in encodings for encoding in own))
    return _remap_all(networks, replace(columns, encodings=union), [find_indices(own, union) for own in encodings])


def _remap_all(networks: Sequence[Network], schema: InputSchema, indices: Sequence[Integers]) -> list[Network]:
    dtype = np.result_type(*{network.dtype for network in networks})
    return [remap_inputs(network, own, schema, dtype) for network, own in zip(networks, indices, strict=True)]


def remap_inputs(network: Network, indices: Integers, schema: InputSchema, dtype: np.dtype[Any]) -> Network:
    """Return the network on the graph inputs of `schema`, among which its own input i has the index `indices[i]`."""
    new_input = build.select(Input(schema.width, dtype), indices)
    if new_input == Input(network.inputs, network.dtype):
        return network if schema == network.schema else replace(network, schema=schema)
    output = fold_graph(
        network.output, lambda node, sources: _absorb_permutation(node, sources) if sources else new_input
    )
    sketches = tuple(sketch.remap_columns(indices) for sketch in network.sketches)
    return replace(network, output=output, schema=schema, sketches=sketches)


def _absorb_permutation(node: Node, sources: Sequence[Node]) -> Node:
    """Return `node.with_sources(sources)`, but permute its weights in place of a source that only permutes columns."""
    source = sources[0]
    if isinstance(node, Select):
        return build.select(source, node.columns)
    if isinstance(source, Select) and np.array_equal(np.sort(source.columns), np.arange(source.source.width)):
        inverse = np.argsort(source.columns)
        if isinstance(node, Dense):
            return node.with_sources(source.sources, kernel=node.kernel[inverse])
        if isinstance(node, Scale):
            scaled = node.with_sources(source.sources, factor=node.factor[inverse], shift=node.shift[inverse])
            return Select(scaled, source.columns)
    return node.with_sources(sources)


def _concatenate_names(networks: Sequence[Network]) -> tuple[str, ...] | None:
    """Join the operands' feature names. A name that several of them use gains each one's number: x_1, x_2."""
    if not all(network.features for network in networks):
        return None
    numbered = [(name, number) for number, network in enumerate(networks, 1) for name in network.features or ()]
    counts = Counter(name for name, _ in numbered)
    names = tuple(name if counts[name] == 1 else f"{name}_{number}" for name, number in numbered)
    return names if len(set(names)) == len(names) else tuple(f"{name}_{number}" for name, number in numbered)
