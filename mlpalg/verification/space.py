"""The coordinates that the solver searches, and their relation to a network's raw columns."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlpalg.errors import CellError, OperandError, format_list
from mlpalg.graph.arrays import Floats, Integers, Mask
from mlpalg.graph.nodes import Dense, Input, Node
from mlpalg.graph.traversal import substitute_input
from mlpalg.model.encodings import CategoryEncoder, Encoding, MissingIndicatorEncoding, NumericEncoding, OrdinalEncoding
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.network import Network
from mlpalg.model.raw_columns import ColumnInputs, group_inputs

type Interval = tuple[float, float]
type BoxSpec = Interval | Mapping[str, Interval | float | str]
type RawRow = tuple[float | str | None, ...]

_OTHER_CATEGORIES = ("", "(unknown)")  # a missing value and an unseen category, which some encoders accept
_IGNORING_ENCODER = CategoryEncoder(("0",), unknown_code=0)  # for a column that the network does not read
_COLUMN_INDEX = re.compile(r"(?:[xX]_?)?([0-9]{1,9})")


class Boxes(NamedTuple):
    """Closed intervals, as boxes × coordinates."""

    lower: Floats
    upper: Floats

    @property
    def widths(self) -> Floats:
        return self.upper - self.lower

    def select(self, rows: Any) -> Boxes:
        return Boxes(self.lower[rows], self.upper[rows])


class _Categories(NamedTuple):
    """A categorical column: its coordinates, and their values for each category."""

    indices: Integers
    names: list[str]
    codes: Floats

    def find_members(self, boxes: Boxes) -> Mask:
        """Return boxes × categories of whether the box holds the category."""
        lower, upper = boxes.lower[:, None, self.indices], boxes.upper[:, None, self.indices]
        return np.asarray(((lower <= self.codes) & (self.codes <= upper)).all(axis=2))


class InputSpace:
    """A coordinate for each numeric column, for each flag of a missing number, and for each input of a category.

    Unlike the graph's inputs, these vary independently from column to column, and a number has only one. A missing
    number is 0 with the flag 1.

    Attributes:
        network: The network on these coordinates. It reads the same raw rows as the original.
        is_measured: The coordinates that are numbers.
        is_discrete: The coordinates of categories and of integer tensors.
    """

    def __init__(self, network: Network) -> None:
        self._dtype, self._original = network.dtype, network.schema
        originals = enumerate(group_inputs(network.schema))
        encodings = tuple(each for index, column in originals for each in _list_coordinates(index, column))
        self._schema = schema = replace(network.schema, encodings=encodings)
        self.network = replace(network, output=self.rebase_graph(network.output), schema=schema, sketches=())
        self.columns = group_inputs(schema)
        self._categories = {column.name: _list_categories(column) for column in self.columns if column.is_categorical}
        self.is_measured = np.array([isinstance(each, NumericEncoding) for each in schema.list_encodings()])
        columns = [each.column for each in schema.list_encodings()]
        self.is_categorical = np.isin(columns, list(schema.categorical_columns))
        self._is_integer = self.is_measured & np.isin(columns, schema.integer_columns)
        self.is_discrete = self.is_categorical | self._is_integer
        self._has_integers = bool(self._is_integer.any())

    def rebase_graph(self, output: Node) -> Node:
        """Return a graph on the original network's inputs as a graph on the coordinates."""
        return substitute_input(output, _build_graph_input(self._original, self._schema, output.dtype))

    def restrict_boxes(self, boxes: Boxes) -> Mask:
        """Shrink `boxes` in place around their valid points. Return which hold any."""
        if self._has_integers:
            boxes.lower[:, self._is_integer] = np.ceil(boxes.lower[:, self._is_integer])
            boxes.upper[:, self._is_integer] = np.floor(boxes.upper[:, self._is_integer])
        is_valid = (boxes.lower <= boxes.upper).all(axis=1)
        for categories in self._categories.values():
            is_member = categories.find_members(boxes)
            is_valid &= is_member.any(axis=1)
            is_member[~is_valid, 0] = True
            codes = np.where(is_member[:, :, None], categories.codes, np.nan)
            boxes.lower[:, categories.indices] = np.fmin.reduce(codes, axis=1)
            boxes.upper[:, categories.indices] = np.fmax.reduce(codes, axis=1)
        return np.asarray(is_valid)

    def project_points(self, points: Floats, boxes: Boxes) -> Floats:
        """Return the valid point of each box that is nearest to its point."""
        points = np.fmax(points, boxes.lower)
        np.fmin(points, boxes.upper, out=points)
        if self._has_integers:
            points[:, self._is_integer] = np.rint(points[:, self._is_integer])
        for categories in self._categories.values():
            distances = np.square(categories.codes).sum(axis=1) - 2 * points[:, categories.indices] @ categories.codes.T
            nearest = np.where(categories.find_members(boxes), distances, np.inf).argmin(axis=1)
            points[:, categories.indices] = categories.codes[nearest]
        return points

    def sample_points(self, boxes: Boxes, rng: np.random.Generator) -> Floats:
        """Return a random valid point of each box. Extremes tend to lie on faces, and so do half of the coordinates."""
        return self.project_points(boxes.lower + rng.uniform(-0.5, 1.5, boxes.lower.shape) * boxes.widths, boxes)

    def find_present_numbers(self, points: Floats) -> Mask:
        """Return which coordinates of `points` are numbers that are not missing."""
        is_present = np.tile(self.is_measured, (len(points), 1))
        flags = np.flatnonzero(~self.is_measured & ~self.is_categorical)
        is_present[:, flags - 1] = points[:, flags] == 0
        return is_present

    def round_points(self, points: Floats, boxes: Boxes) -> Floats:
        """Return valid points in the network's precision. An interval without such a value yields an end."""
        rounded = self.project_points(points, boxes).astype(self._dtype)
        rounded = np.where(rounded < boxes.lower, np.nextafter(rounded, np.inf), rounded)
        rounded = np.where(rounded > boxes.upper, np.nextafter(rounded, -np.inf), rounded)
        return self.project_points(rounded.astype(np.float64), boxes)

    def decode_point(self, point: Floats) -> RawRow:
        """Return the raw row of a valid point, with None for a missing number."""
        if self.network.schema.encodings is None:
            return tuple(point.tolist())
        row: list[float | str | None] = []
        for column in self.columns:
            values = point[column.indices]
            if categories := self._categories.get(column.name):
                row.append(categories.names[np.abs(categories.codes - values).sum(axis=1).argmin()])
            else:
                row.append(None if values[1:].any() else float(values[0]))
        return tuple(row)

    def create_boxes(self, spec: BoxSpec | None, rows: Floats | None = None) -> Boxes:
        """Return the box of `spec`, in which a numeric column that it omits takes its range in the points `rows`.

        A categorical column that it omits takes every value that its encoder accepts. Further boxes follow for each
        combination of omitted numbers that are missing in one of the `rows`.
        """
        ranges = self._resolve_columns(spec)
        omitted = [column for column in self.columns if not column.is_categorical and column.name not in ranges]
        if rows is not None:
            ranges |= {column.name: _measure_range(column, rows) for column in omitted}
        elif omitted:
            names = format_list([column.name for column in omitted])
            raise OperandError(f"give a range for {names} with `box=`, or a table with `box_from=`")
        ends = np.zeros((2, len(self.is_measured)))
        for column in self.columns:
            if column.is_categorical:
                codes = self._select_categories(column, ranges.get(column.name))
                ends[:, column.indices] = codes.min(axis=0), codes.max(axis=0)
            else:
                ends[:, column.indices[0]] = self._check_interval(column, ranges[column.name])
        flags = np.array([index for column in omitted for index in column.indices[1:]], np.int64)
        patterns = np.zeros((1, len(flags)))
        if rows is not None and flags.size:
            patterns = np.unique(np.vstack([patterns, rows[:, flags]]), axis=0)
        ends = np.repeat(ends[:, None], len(patterns), axis=1)
        ends[:, :, flags], ends[:, :, flags - 1] = patterns, ends[:, :, flags - 1] * (1 - patterns)
        if not self.restrict_boxes(Boxes(*ends)).all():
            raise OperandError("`box=` holds no integer for a column of an integer tensor")
        return Boxes(*ends)

    def _resolve_columns(self, spec: BoxSpec | None) -> dict[str, Any]:
        """Return the entries of `spec` by column name. A key is a name in any case, or an index such as 2 or X_2."""
        if not isinstance(spec, Mapping):
            return {column.name: spec for column in self.columns if spec is not None and not column.is_categorical}
        names, ranges = [column.name for column in self.columns], {}
        for key, value in spec.items():
            matches = [key] if key in names else [name for name in names if name.casefold() == str(key).casefold()]
            if not matches and (index := _COLUMN_INDEX.fullmatch(str(key))):
                matches = names[int(index[1]) :][:1]
            if len(matches) != 1:
                raise OperandError(f"`box=` names {key}, but the inputs are {format_list(names)}")
            if matches[0] in ranges:
                raise OperandError(f"`box=` names {matches[0]} twice")
            ranges[matches[0]] = value
        return ranges

    def _select_categories(self, column: ColumnInputs, selection: Any) -> Floats:
        if selection is None:
            return self._categories[column.name].codes
        if not isinstance(selection, str | int | float):
            names = format_list(column.encode_categories()[0])
            raise OperandError(f"{column.name} is categorical, so `box=` takes one of {names}, or omits it")
        try:
            return column.encode(np.array([selection]))
        except CellError as error:
            raise OperandError(f"`box=` for {column.name}: {error}") from error

    def _check_interval(self, column: ColumnInputs, interval: Any) -> Interval:
        try:
            lower, upper = np.broadcast_to(np.asarray(interval, np.float64), 2).tolist()
        except ValueError as error:
            raise OperandError(f"`box=` for {column.name} must be a number or a range, not {interval!r}") from error
        largest = float(np.finfo(self._dtype).max)
        if not -largest <= lower <= upper <= largest:
            raise OperandError(f"`box=` for {column.name} must be finite and not empty, but is {lower}:{upper}")
        return lower, upper


def _list_coordinates(index: int, column: ColumnInputs) -> list[Encoding]:
    if column.is_categorical:
        if any(isinstance(each, NumericEncoding | MissingIndicatorEncoding) for each in column.encodings):
            raise OperandError(f"cannot verify a network that reads {column.name} both as a number and as a category")
        return column.encodings
    if not column.encodings:
        return [OrdinalEncoding(index, _IGNORING_ENCODER)]
    if any(isinstance(each, NumericEncoding) and each.fill_value is None for each in column.encodings):
        return [NumericEncoding(index)]
    return [NumericEncoding(index, 0), MissingIndicatorEncoding(index)]


def _build_graph_input(original: InputSchema, coordinates: InputSchema, dtype: np.dtype[Any]) -> Node:
    """Return the node that computes the inputs of the `original` schema from the coordinates."""
    source = Input(coordinates.width, dtype)
    if original.encodings == coordinates.encodings:
        return source
    index_of = {encoding: index for index, encoding in enumerate(coordinates.list_encodings())}
    kernel = np.zeros((coordinates.width, original.width))
    for unit, encoding in enumerate(original.list_encodings()):
        if not isinstance(encoding, NumericEncoding):
            if encoding in index_of:  # otherwise it flags a number that is never missing
                kernel[index_of[encoding], unit] = 1
        elif (flag := index_of.get(MissingIndicatorEncoding(encoding.column))) is None:
            kernel[index_of[NumericEncoding(encoding.column)], unit] = 1
        else:
            kernel[[index_of[NumericEncoding(encoding.column, 0)], flag], unit] = 1, encoding.fill_value
    return Dense(source, kernel)


def _list_categories(column: ColumnInputs) -> _Categories:
    names, codes = column.encode_categories()
    for name in _OTHER_CATEGORIES:
        try:
            codes, names = np.vstack([codes, column.encode(np.array([name]))]), [*names, name]
        except CellError:
            continue
    return _Categories(np.array(column.indices), names, codes)


def _measure_range(column: ColumnInputs, rows: Floats) -> Interval:
    values = rows[~rows[:, column.indices[1:]].any(axis=1), column.indices[0]]
    if not values.size:
        raise OperandError(f"the table has no value of {column.name}: give its range with `box=`")
    return float(values.min()), float(values.max())
