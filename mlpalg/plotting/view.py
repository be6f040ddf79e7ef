"""A plane through a network's inputs, its outputs over that plane, and the data to draw on it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlpalg.cells import StringColumn
from mlpalg.data.labels import LabelColumns
from mlpalg.errors import OperandError, format_list, prefix_errors
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.nodes import Dense, Input, Node, Scale, Select
from mlpalg.graph.traversal import fold_graph
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.network import Network
from mlpalg.model.probes import sample_probe_inputs
from mlpalg.model.raw_columns import ColumnInputs, find_column_index, group_inputs, sample_valid_inputs
from mlpalg.plotting.coloring import Coloring, select_head
from mlpalg.transforms.flattening import affine

type Feature = str | int

_MARGIN = 0.12  # of the data's range, on each side
_MAX_LIMIT = float(np.finfo(np.float32).max)
_MAX_MEDIAN_ROW_COUNT = 20_000
_PROBE_COUNT = 512
_RANGE_GRID_SIZE = 32  # cells along each axis, to find the range of a regression
_BATCH_VALUE_COUNT = 1 << 22


@dataclass(frozen=True, eq=False)
class Plane:
    """The graph inputs `origin` + coordinates @ `basis`.

    Attributes:
        basis: Axes × graph inputs. There is one axis for a network with one numeric input, and otherwise two.
        limits: The low and high end of x, then of y.
    """

    origin: Floats
    basis: Floats
    limits: Floats

    def build_grid(self, column_count: int, row_count: int) -> Floats:
        """Return the coordinates of each cell's center, as cells × axes, with the top row first."""
        (left, right), (bottom, top) = self.limits
        xs = left + (np.arange(column_count) + 0.5) / column_count * (right - left)
        ys = top - (np.arange(row_count) + 0.5) / row_count * (top - bottom)
        return np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)[:, : len(self.basis)]

    def restrict_network(self, network: Network, center: Floats) -> Network:
        """Return the network as a function of the offsets from the coordinates `center`.

        The fixed inputs are folded into the first layers' biases, so that a cell's cost does not depend on their count.
        """
        offsets, axes = Input(len(self.basis), network.dtype), np.arange(len(self.basis))

        def fold_node(node: Node, sources: list[Node]) -> Node:
            if not sources:
                return Dense(offsets, self.basis, self.origin + center @ self.basis)
            first = sources[0]
            if isinstance(node, Dense | Scale | Select) and isinstance(first, Dense) and first.source == offsets:
                value = affine.apply_affine_node(node, [affine.Affine(axes, first.kernel, first.bias)])
                return Dense(offsets, value.get_matrix(), value.get_bias())
            return node.with_sources(sources)

        output = fold_graph(network.output, fold_node)
        return Network(output, InputSchema(len(axes)), network.output_spec, origin=network.title)


@dataclass(frozen=True, eq=False)
class View:
    """What to draw.

    Attributes:
        title: The network's formula, and the head or output if only one is drawn.
        subtitle: The values of the features that are not drawn.
        points: The data's coordinates, rows × 2.
        point_categories: The index in the legend of each point's label, or None without labels.
    """

    plane: Plane
    coloring: Coloring
    title: str
    subtitle: str
    axis_names: tuple[str, str]
    points: Floats
    point_categories: Integers | None

    @property
    def aspect(self) -> float:
        """The height over the width. It is that of the limits if both axes appear to have one unit."""
        width, height = np.ptp(self.plane.limits, axis=1)
        if len(self.plane.basis) == 1:
            return 0.2
        return float(height / width) if 0.4 <= height / width <= 1.6 else 0.75

    def compute_categories(self, column_count: int, row_count: int) -> Integers:
        """Return the legend index at the center of each cell, as rows × columns with the top row first."""
        cells = self.plane.build_grid(column_count, row_count)
        center = cells.mean(axis=0)
        network = self.plane.restrict_network(self.coloring.head.network, center)
        batches = np.array_split(cells - center, 1 + len(cells) * network.outputs // _BATCH_VALUE_COUNT)
        categories = [self.coloring.categorize_outputs(network, batch) for batch in batches]
        return np.concatenate(categories).reshape(row_count, column_count)

    def sample_points(self, max_count: int) -> list[tuple[Floats, int | None]]:
        """Return at most `max_count` of the points, grouped by category."""
        indices = _sample_indices(len(self.points), max_count)
        if self.point_categories is None:
            return [(self.points[indices], None)]
        categories = self.point_categories[indices]
        return [(self.points[indices[categories == each]], int(each)) for each in np.unique(categories)]


def build_view(
    network: Network,
    rows: Floats | None = None,
    labels: LabelColumns | None = None,
    *,
    axes: Sequence[Feature] | None = None,
    at: Mapping[Feature, float | str] | None = None,
    xlim: Sequence[float] | None = None,
    ylim: Sequence[float] | None = None,
    positive: Collection[str] = (),
    name: str | None = None,
) -> View:
    """Choose the plane for encoded `rows`. Without rows, it lies where the network's data is estimated to."""
    columns = group_inputs(network.schema)
    axis_columns = _select_axes(network, columns, axes)
    rows = np.empty((0, network.inputs)) if rows is None else rows
    if len(rows):
        sample = rows[_sample_indices(len(rows), _MAX_MEDIAN_ROW_COUNT)]
    else:
        probes = sample_probe_inputs([network], _PROBE_COUNT)
        sample = sample_valid_inputs(network.schema, probes, np.random.default_rng(0))
    given = {columns[find_column_index(columns, feature)].name: value for feature, value in (at or {}).items()}
    origin, subtitle = _fix_inputs(columns, axis_columns, given, sample)
    basis, points = np.zeros((len(axis_columns), network.inputs)), np.zeros((len(rows), 2))
    limits = np.array([[-1.0, 1.0]] * 2)
    for axis, column in enumerate(axis_columns):
        basis[axis, column.value_indices], points[:, axis] = 1, rows[:, column.value_indices[0]]
        limits[axis] = _estimate_limits(network, column.value_indices[0], rows, sample)
    plane = Plane(origin, basis, _override_limits(limits, xlim, ylim))
    head, head_name = select_head(network, labels, name, is_classifier=bool(positive))
    coloring = Coloring.fit(head, origin + plane.build_grid(_RANGE_GRID_SIZE, _RANGE_GRID_SIZE) @ basis)
    categories = None if labels is None else coloring.categorize_labels(labels, positive)
    title = ": ".join(filter(None, (network.expression, head_name)))
    axis_names = axis_columns[0].name, axis_columns[1].name if len(axis_columns) > 1 else ""
    return View(plane, coloring, title, subtitle, axis_names, points, categories)


def _select_axes(
    network: Network, columns: Sequence[ColumnInputs], axes: Sequence[Feature] | None
) -> list[ColumnInputs]:
    numeric = [column for column in columns if column.value_indices and not column.is_categorical]
    if not numeric:
        raise OperandError(f"{network.title} has no numeric feature to draw")
    if axes is None:
        return numeric[:2]
    selected, count = [columns[find_column_index(columns, axis)] for axis in axes], min(2, len(numeric))
    if len(selected) != count or len({column.name for column in selected if column in numeric}) != count:
        raise OperandError(f"`axes=` must be {count} different numeric features, not: {format_list(list(axes))}")
    return selected


def _fix_inputs(
    columns: Sequence[ColumnInputs], axes: Sequence[ColumnInputs], given: Mapping[str, float | str], sample: Floats
) -> tuple[Floats, str]:
    """Return the graph inputs at the plane's origin, and their description. The default is the median or the mode."""
    origin, descriptions = np.zeros(sample.shape[1]), []
    medians = np.median(sample, axis=0).astype(np.float64)
    for column in columns:
        if column in axes and column.name in given:
            raise OperandError(f"{column.name} is an axis, so `at=` cannot fix it")
        if column in axes or not column.indices:
            continue
        if column.name in given or column.is_categorical:
            text = str(given[column.name]) if column.name in given else _find_mode(column, sample)
            with prefix_errors(f"`at=` {column.name}"):
                origin[column.indices] = column.encode(StringColumn([text], np.zeros(1, np.intp)))[0]
        else:  # any missing-value indicator stays 0
            origin[column.value_indices] = median = medians[(column.value_indices or column.indices)[0]]
            text = f"{median:.4g}"
        descriptions.append(f"{column.name}={text}")
    return origin, f"at {format_list(descriptions, max_count=6)}" if descriptions else ""


def _find_mode(column: ColumnInputs, sample: Floats) -> str:
    names, encoded = column.encode_categories()
    counts = Counter(row.tobytes() for row in sample[:, column.indices].astype(np.float64))
    return names[int(np.argmax([counts[row.tobytes()] for row in encoded]))]


def _estimate_limits(network: Network, index: int, rows: Floats, probes: Floats) -> tuple[float, float]:
    """Return a range of a graph input that holds the rows, else the sketches' boxes, else most of the probes."""
    bounds = [
        sketch.arrays[end][sketch.columns.index(index)]
        for sketch in network.sketches
        if index in sketch.columns
        for end in ("low", "high")
    ]
    values = rows[:, index] if len(rows) else np.array(bounds) if bounds else np.percentile(probes[:, index], [15, 85])
    low, high = float(values.min()), float(values.max())
    margin = _MARGIN * (high - low) or max(1.0, _MARGIN * abs(low))
    return low - margin, high + margin


def _override_limits(limits: Floats, xlim: Sequence[float] | None, ylim: Sequence[float] | None) -> Floats:
    for given in xlim, ylim:
        if given is not None and (len(given) != 2 or not -_MAX_LIMIT < given[0] < given[1] < _MAX_LIMIT):
            raise OperandError(f"limits must be two float32 numbers, the lower first, not: {format_list(given)}")
    return np.array([limits[0] if xlim is None else xlim, limits[1] if ylim is None else ylim], float)


def _sample_indices(row_count: int, max_count: int) -> Integers:
    return np.random.default_rng(0).choice(row_count, min(row_count, max_count), replace=False)
