"""Abstract interpretation of an ONNX graph: constants are computed, and input-dependent tensors become nodes."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx

from mlpalg.errors import FormatError, prefix_errors
from mlpalg.formats.feature_table import FeatureTable
from mlpalg.formats.onnx.fusion import FormulaRecognizer
from mlpalg.formats.onnx.operators import apply_operator, get_operator_name
from mlpalg.formats.onnx.tensor_loader import TensorLoader
from mlpalg.formats.onnx.values import BatchTensor, OperatorCall, Unsupported, Value
from mlpalg.formats.reading import MAX_NESTING
from mlpalg.graph.traversal import traverse_post_order

# An initializer is decoded on use. None is an optional input that the caller of a function omitted.
type Scope = MutableMapping[str, Value | onnx.TensorProto | None]

# The newest version of each operator set against which the rules were checked. A later one may change an operator.
MAX_OPSETS = {"ai.onnx": 29, "ai.onnx.ml": 5, "com.microsoft": 1}

# The work is bounded by the file size: a graph may compute this many values, and each operator counts as several.
_BASE_BUDGET = 10_000_000
_BUDGET_PER_BYTE = 32
_OPERATOR_COST = 500


class Interpreter:
    """One evaluation of a model, with shapes computed for `batch_size` rows.

    Attributes:
        has_read_shape: Whether an operator read a shape, so that the result may depend on `batch_size`.
    """

    def __init__(self, model: onnx.ModelProto, loader: TensorLoader, features: FeatureTable, batch_size: int) -> None:
        self._opset = _get_opset(model)
        self._functions = {(entry.domain, entry.name, entry.overload): entry for entry in model.functions}
        self._loader = loader
        self._features = features
        self._batch_size = batch_size
        self._cost = 0
        self._depth = 0
        self.has_read_shape = False

    def run_graph(self, graph: onnx.GraphProto, outer_scope: Scope, arguments: Mapping[str, Any]) -> list[Value]:
        """Return the outputs of `graph`. `arguments` are the attributes of the enclosing function call, if any."""
        scope: Scope = ChainMap({tensor.name: tensor for tensor in graph.initializer}, outer_scope)
        return self._run_nodes(graph.node, scope, [output.name for output in graph.output], arguments)

    def _run_nodes(
        self, nodes: Sequence[onnx.NodeProto], scope: Scope, output_names: Sequence[str], arguments: Mapping[str, Any]
    ) -> list[Value]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise FormatError(f"its functions and branches are nested more than {MAX_NESTING} deep")
        recognizer = FormulaRecognizer()
        for node in _sort_topologically(nodes):
            if not node.output or (self._depth == 1 and node.output[0] in scope):  # the caller supplied this tensor
                continue
            call = self._resolve_call(node, scope, arguments)
            results = self._run_call(node, call, scope, arguments)
            results[0] = recognizer.record_call(call, node.input, node.output[0], results[0])
            self._add_cost(results)
            results = [_name_result(result, call, node.name) for result in results]
            other_output = Unsupported(f"{call.description}: mlpalg reads only its first output")
            scope.update(zip(node.output, results + [other_output] * call.output_count, strict=False))
        self._depth -= 1
        return [self._get_value(name, scope) for name in output_names]

    def _resolve_call(self, node: onnx.NodeProto, scope: Scope, arguments: Mapping[str, Any]) -> OperatorCall:
        operator = get_operator_name(node.domain, node.op_type)
        description = f"node {node.name or node.output[0]!r} ({repr(operator)[1:-1]})"
        with prefix_errors(description):
            inputs = [self._get_value(name, scope) if name else None for name in node.input]
            attributes = {
                entry.name: arguments[entry.ref_attr_name] if entry.ref_attr_name else self._get_attribute(entry)
                for entry in node.attribute
                if not entry.ref_attr_name or entry.ref_attr_name in arguments
            }
        context = self._opset, self._batch_size, self._remaining_budget, self._features
        return OperatorCall(operator, description, inputs, attributes, len(node.output), *context)

    def _run_call(
        self, node: onnx.NodeProto, call: OperatorCall, scope: Scope, arguments: Mapping[str, Any]
    ) -> list[Value]:
        self.has_read_shape |= call.operator in ("Shape", "Size")
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            defaults = {entry.name: self._get_attribute(entry) for entry in function.attribute_proto}
            parameters: Scope = dict.fromkeys(function.input) | dict(zip(function.input, call.inputs, strict=False))
            return self._run_nodes(function.node, parameters, function.output, defaults | dict(call.attributes))
        # PyTorch emits an If on a shape to test whether an axis can be squeezed.
        if call.operator == "If" and isinstance(call.inputs[0], np.ndarray):
            branch = call.attributes["then_branch" if call.inputs[0].item() else "else_branch"]
            return self.run_graph(branch, scope, arguments)
        return apply_operator(call)

    def _get_value(self, name: str, scope: Scope) -> Any:
        if name not in scope:
            raise FormatError(f"the graph does not define the tensor {name!r}")
        value = scope[name]
        return self._loader.load_array(value) if isinstance(value, onnx.TensorProto) else value

    def _get_attribute(self, attribute: onnx.AttributeProto) -> Any:
        if attribute.type == attribute.UNDEFINED:
            raise FormatError(f"its attribute {attribute.name!r} has no type")
        value = onnx.helper.get_attribute_value(attribute)
        return self._loader.load_array(value) if isinstance(value, onnx.TensorProto) else value

    @property
    def _remaining_budget(self) -> int:
        return _BASE_BUDGET + _BUDGET_PER_BYTE * self._loader.byte_count - self._cost

    def _add_cost(self, results: Sequence[Value]) -> None:
        self._cost += _OPERATOR_COST
        for result in results:
            if isinstance(result, BatchTensor):
                node = result.node
                self._cost += node.width + node.parameter_count + _OPERATOR_COST * (len(node.sources) // 4)
            elif isinstance(result, np.ndarray):
                self._cost += result.size
        if self._remaining_budget < 0:
            raise FormatError(
                f"its graph computes more values than the limit of {_BASE_BUDGET:,} plus {_BUDGET_PER_BYTE} per byte"
            )


def _get_opset(model: onnx.ModelProto) -> int:
    """Return the version of the default operator set. Refuse any operator set that is newer than MAX_OPSETS."""
    if not model.opset_import and model.ir_version >= 3:
        raise FormatError("it is damaged or truncated: it imports no operator set")
    for owner in (model, *model.functions):
        for entry in owner.opset_import:
            domain = entry.domain or "ai.onnx"
            if entry.version > MAX_OPSETS.get(domain, entry.version):
                raise FormatError(
                    f"it uses opset {entry.version} of {domain}, and mlpalg reads up to opset {MAX_OPSETS[domain]}. "
                    "Export it with an earlier opset, or upgrade mlpalg."
                )
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=1)


def _sort_topologically(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The format requires this order, but some converters do not keep it."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, index) != index:
                raise FormatError(f"two nodes define the tensor {name!r}")
    order = traverse_post_order(
        range(len(nodes)), lambda index: [producers[name] for name in nodes[index].input if name in producers]
    )
    return [nodes[index] for index in order]


def _name_result(result: Value, call: OperatorCall, name: str) -> Value:
    """Give the result the operator's name, unless the operator only passes on a node that has one."""
    if not name or not isinstance(result, BatchTensor):
        return result
    input_nodes = [value.node for value in call.inputs if isinstance(value, BatchTensor)]
    if result.node.name and any(result.node in (node, *node.sources) for node in input_nodes):
        return result
    return result._replace(tensor=result.tensor._replace(node=result.node.with_name(name)))
