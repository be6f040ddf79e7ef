"""Accumulates the operators and initializers of an ONNX graph, under unique names."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from mlpalg.formats.onnx.signature import parse_element_type

ML_DOMAIN = "ai.onnx.ml"


class GraphBuilder:
    """Builds a graph that computes in `dtype`. Methods take and return tensor names."""

    def __init__(self, graph: onnx.GraphProto, dtype: np.dtype[Any], reserved_names: Iterable[str]) -> None:
        graph.name = "mlpalg"
        self.graph = graph
        self.dtype = dtype
        self._reserved_names = set(reserved_names)
        self._name_counts: Counter[str] = Counter()

    def add_operator(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Append an operator. `attributes` may include `name` and `domain`."""
        output = output or self._create_name(operator.lower())
        self.graph.node.append(onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name = self._create_name("constant")
        array = np.asarray(values, self.dtype if dtype is None else dtype)
        self.graph.initializer.add().CopyFrom(onnx.numpy_helper.from_array(array, name))  # append() would serialize it
        return name

    def add_cast(self, source: str, source_dtype: str, dtype: str | None = None) -> str:
        """Cast to `dtype`, by default the graph's, unless the source has it already."""
        dtype = dtype or self.dtype.name
        return source if source_dtype == dtype else self.add_operator("Cast", source, to=parse_element_type(dtype))

    def add_reshape(self, source: str, shape: Iterable[int]) -> str:
        return self.add_operator("Reshape", source, self.add_constant(list(shape), np.int64))

    def add_gather(self, source: str, columns: ArrayLike, width: int | None = None) -> str:
        """Select `columns` of a matrix, unless they are all of its `width` columns in order."""
        if width is not None and np.array_equal(columns, np.arange(width)):
            return source
        return self.add_operator("Gather", source, self.add_constant(columns, np.int64), axis=1)

    def add_concat(self, sources: list[str]) -> str:
        return sources[0] if len(sources) == 1 else self.add_operator("Concat", *sources, axis=1)

    def name_tensor(self, source: str, name: str) -> str:
        """Make `source` available under a reserved name. Runtimes remove the Identity."""
        return self.add_operator("Identity", source, output=name)

    def _create_name(self, prefix: str) -> str:
        while True:
            self._name_counts[prefix] += 1
            if (name := f"{prefix}_{self._name_counts[prefix]}") not in self._reserved_names:
                return name


def create_value_info(name: str, dtype: str, shape: Iterable[int], has_batch_axis: bool = True) -> onnx.ValueInfoProto:
    dimensions: list[int | str] = ["batch", *shape] if has_batch_axis else [*shape]
    return onnx.helper.make_tensor_value_info(name, parse_element_type(dtype), dimensions)
