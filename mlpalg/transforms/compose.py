"""Feeding the outputs of one network to another."""

from dataclasses import replace

import numpy as np

from mlpalg.errors import OperandError, format_list
from mlpalg.graph.arrays import Integers
from mlpalg.graph.nodes import Input
from mlpalg.graph.traversal import substitute_input
from mlpalg.model.encodings import NumericEncoding
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.network import Network
from mlpalg.model.output_spec import infer_head
from mlpalg.transforms import formula
from mlpalg.transforms.alignment import get_column_keys, has_column_order, remap_inputs
from mlpalg.transforms.decision_nodes import build_decisions
from mlpalg.transforms.operands import check_operands, filter_sketches, find_indices
from mlpalg.transforms.unused_units import remove_unused_units


def compose(first: Network, *others: Network, decisions: bool = False) -> Network:
    """Return b(a(x)) for `compose(a, b)`. Where b's features are a's classes, they are matched by name.

    With `decisions`, b reads a's decisions as 0 or 1: one for a binary head or for each label, else one-hot.
    """
    check_operands([first, *others], "compose")
    result = first
    for second in others:
        source = build_decisions(result, second.schema.column_count) if decisions else result
        result = _compose_pair(source, second)
    return replace(result, output=remove_unused_units(result.output))


def _compose_pair(first: Network, second: Network) -> Network:
    dtype = np.result_type(first.dtype, second.dtype)
    matched = remap_inputs(second, _match_outputs_to_inputs(first, second), InputSchema(first.outputs), dtype)
    output = substitute_input(matched.output, substitute_input(first.output, Input(first.inputs, dtype)))
    result = Network(
        output,
        first.schema,
        second.output_spec,
        expression=formula.format_call("compose", [first, second]),
        sketches=filter_sketches(first.sketches, second.heads),
    )
    if len(second.heads) == 1 and second.task == "unknown":  # a mean of the first network's probabilities is one too
        inferred = infer_head(output)
        return result.with_head(replace(second.head, task=inferred.task, is_task_assumed=inferred.is_task_assumed))
    return result


def _match_outputs_to_inputs(first: Network, second: Network) -> Integers:
    """Return the output of `first` that each graph input of `second` reads."""
    prefix, schema = f"cannot compose {first.title} and {second.title}", second.schema
    if schema.column_count != first.outputs:
        raise OperandError(
            f"{prefix}: the first gives {first.outputs} outputs, and the second takes {schema.column_count} inputs. "
            "The first operand runs first."
        )
    if not all(isinstance(encoding, NumericEncoding) for encoding in schema.encodings or ()):
        raise OperandError(f"{prefix}: the second encodes categories or missing values, and the first gives numbers")
    columns = np.array([encoding.column for encoding in schema.list_encodings()])
    inputs, outputs = get_column_keys(schema) or (), (first.classes or ())[-first.outputs :]
    if inputs and set(inputs) == set(outputs):
        return np.asarray(find_indices(inputs, outputs)[columns])
    is_displaced = any(name in outputs and name != outputs[index] for index, name in enumerate(inputs))
    is_unordered = not has_column_order(schema) or (first.output_spec.is_keyed and len(first.heads) > 1)
    if is_displaced or is_unordered:
        raise OperandError(
            f"{prefix}: the outputs ({format_list(outputs) or 'unnamed'}) and the inputs "
            f"({format_list(inputs) or 'unnamed'}) match neither by name nor by a known order. "
            "Name them alike with `convert(classes=[A, B])` or `convert(features=[A, B])`"
        )
    return columns
