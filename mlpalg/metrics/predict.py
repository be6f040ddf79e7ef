"""The outputs, decisions and input gradients of a network, for each row."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlpalg.cells import StringColumn
from mlpalg.data.options import TableOptions
from mlpalg.errors import DataError, OperandError
from mlpalg.graph.arrays import Floats
from mlpalg.graph.autodiff import DifferentiableGraph
from mlpalg.metrics.agreement import makes_decisions
from mlpalg.metrics.batches import BATCH_VALUE_COUNT, RowStream, locate_overflow, open_rows
from mlpalg.model.label_mapping import list_class_names, list_output_names
from mlpalg.model.names import make_unique
from mlpalg.model.network import Network
from mlpalg.model.raw_columns import group_inputs
from mlpalg.parallel import limit_blas_threads
from mlpalg.transforms.operands import check_operands

type Column = NDArray[Any] | StringColumn


class Prediction(NamedTuple):
    """The result of `predict`.

    Attributes:
        outputs: Rows × outputs, in the network's dtype.
        columns: The columns of the CSV that the command writes, by name. A data frame can be built from it.
        gradient: Rows × outputs × `gradient_features`, if it was requested.
        gradient_features: The numeric raw columns, by which the gradient is taken.
    """

    outputs: Floats
    columns: dict[str, NDArray[Any]]
    gradient: Floats | None = None
    gradient_features: tuple[str, ...] = ()


class PredictedBatch(NamedTuple):
    rows: Floats
    kept: Sequence[StringColumn]
    outputs: Floats
    gradient: Floats | None


def predict(
    net: Network, x: Any, *, gradient: bool = False, keep: Sequence[str] = (), **table_options: Any
) -> Prediction:
    """Return the outputs and decisions for raw rows: an array, a data frame, or the path of a table.

    Args:
        gradient: Also compute the derivative of each output by each numeric raw column.
        keep: Columns of the table to copy, as text.
        table_options: `label`, `features`, `ignore`, `encoding` and `header`.

    >>> from mlpalg.graph.build import chain
    >>> net = Network(chain([([[2.0]], [0.0], "sigmoid")]), features=["size"], classes=["small", "large"])
    >>> {name: values.tolist() for name, values in predict(net, [[0.0]], gradient=True).columns.items()}
    {'score': [0.5], 'decision': ['small'], 'd(score)/d(size)': [0.5]}
    """
    check_operands([net], "predict with")
    predictor = Predictor(net, gradient)
    with open_rows([net], x, options=TableOptions(**table_options), keep=keep) as stream, limit_blas_threads():
        batches = list(predictor.predict_batches(stream))
        names = predictor.list_column_names(stream.kept_names, keep)
    parts = zip(*map(predictor.build_columns, batches), strict=True)
    columns = [np.concatenate([_convert_to_array(part) for part in column]) for column in parts]
    outputs = np.concatenate([batch.outputs for batch in batches])
    gradients = [batch.gradient for batch in batches if batch.gradient is not None]
    jacobian = np.concatenate(gradients) if gradient else None
    return Prediction(outputs, dict(zip(names, columns, strict=True)), jacobian, predictor.gradient_features)


def _convert_to_array(column: Column) -> NDArray[Any]:
    return column.to_array() if isinstance(column, StringColumn) else column


class Predictor:
    """Runs a network on a stream, and lays the results out as columns.

    Attributes:
        gradient_features: The names of the numeric raw columns. Empty unless the gradient is computed.
    """

    def __init__(self, network: Network, gradient: bool = False) -> None:
        self._network = network.without_encodings
        self._graph = DifferentiableGraph(network.output) if gradient else None
        columns = [column for column in group_inputs(network.schema) if not column.is_categorical] if gradient else []
        if gradient and not columns:
            raise OperandError(f"{network.title} has no numeric input, so `gradient=True` has nothing to compute")
        self.gradient_features = tuple(column.name for column in columns)
        # A raw column can feed several graph inputs, whose derivatives add up.
        self._gradient_terms = [
            (position, index) for position, column in enumerate(columns) for index in column.value_indices
        ]

    def list_column_names(self, kept_names: Sequence[str], keep: Sequence[str]) -> list[str]:
        """Name the columns of `build_columns`. `keep` names a kept column of a table without a header."""
        scores, decisions = [], []
        for part in self._network.head_networks:
            prefix, outputs = f"{part.head.name}." if len(self._network.heads) > 1 else "", list_output_names(part.head)
            scores += [f"{prefix}score"] if part.outputs == 1 else [f"{prefix}score_{name}" for name in outputs]
            if makes_decisions(part):
                stems = [f"{prefix}{name}." for name in outputs] if part.task == "multilabel" else [prefix]
                decisions += [f"{stem}decision" for stem in stems]
        derivatives = [f"d({score})/d({feature})" for score in scores for feature in self.gradient_features]
        kept = [name or reference for name, reference in zip(kept_names, keep, strict=True)]
        names = [*kept, *make_unique([*scores, *decisions, *derivatives])]
        if len(set(names)) < len(names):
            raise DataError("`keep=` would give two columns of the result the same name")
        return names

    def predict_batches(self, stream: RowStream) -> Iterator[PredictedBatch]:
        network = self._network
        values_per_row = network.outputs * network.inputs + sum(node.width for node in network.nodes)
        for batch in stream.read_batches():
            (rows,) = batch.xs
            with locate_overflow(network, rows, batch, stream):
                outputs = network(rows)
            if self._graph is None:
                yield PredictedBatch(rows, batch.kept, outputs, None)
                continue
            step = max(1, BATCH_VALUE_COUNT // values_per_row)
            for span in (slice(start, start + step) for start in range(0, len(rows), step)):
                gradient = self._compute_gradient(self._graph, rows[span])
                if not (is_finite := np.isfinite(gradient).all(axis=(1, 2))).all():
                    row = stream.layout.describe_row(batch.row_numbers[span][is_finite.argmin()])
                    raise DataError(f"{stream.title}: {row}: the gradient of {network.title} is not finite")
                kept = [StringColumn(column.values, column.codes[span]) for column in batch.kept]
                yield PredictedBatch(rows[span], kept, outputs[span], gradient)

    def build_columns(self, batch: PredictedBatch) -> list[Column]:
        """Return the kept columns, the scores, the decisions and the derivatives."""
        columns: list[Column] = [*batch.kept, *batch.outputs.T]
        for part, span in zip(self._network.head_networks, self._network.output_spec.slices, strict=True):
            if not makes_decisions(part):
                continue
            decisions = part.decide(batch.rows, batch.outputs[:, span])
            if part.task == "multilabel":
                columns.extend(decisions.T)
            else:
                has_names = len(part.classes or ()) > 1
                columns.append(StringColumn(list_class_names(part.head), decisions) if has_names else decisions)
        if batch.gradient is not None:
            columns.extend(batch.gradient.reshape(len(batch.rows), -1).T)
        return columns

    @np.errstate(all="ignore")
    def _compute_gradient(self, graph: DifferentiableGraph, rows: Floats) -> Floats:
        """Return rows × outputs × numeric columns, from one backward pass for each output."""
        network, values = self._network, graph.forward(rows)
        gradient = np.zeros((len(self.gradient_features), network.outputs, len(rows)), network.dtype)
        for output_index in range(network.outputs):
            seed = np.zeros((len(rows), network.outputs), network.dtype)
            seed[:, output_index] = 1
            by_input = graph.compute_input_gradient(values, seed)
            for position, input_index in self._gradient_terms:
                gradient[position, output_index] += by_input[:, input_index]
        return gradient.T
