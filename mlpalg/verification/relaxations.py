"""Linear bounds on an activation over an interval of its argument. NaN stands for a value without a finite bound."""

import functools
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mlpalg.graph.activations import RELU, Activation
from mlpalg.graph.arrays import Floats

# The assumed error of an activation and of its derivative in float64, relative to 1 + |value|: 512 units of roundoff.
_FUNCTION_ERROR = 2.0**-44
_SMALLEST_NORMAL = float(np.finfo(np.float64).tiny)
_CONVEX, _AFFINE, _CONCAVE = 1, 0, -1


class _Shape(NamedTuple):
    """The points at which a continuous function's curvature changes, and its sign before, between and after them."""

    breakpoints: tuple[float, ...]
    curvatures: tuple[int, ...]
    is_monotone: bool = True
    domain_start: float = -math.inf


_S_SHAPE = _Shape((0,), (_CONVEX, _CONCAVE))
_GATED = (_CONCAVE, _CONVEX, _CONCAVE)
_SHAPES = {
    "sigmoid": _S_SHAPE,
    "tanh": _S_SHAPE,
    "softsign": _S_SHAPE,
    "softplus": _Shape((), (_CONVEX,)),
    "exponential": _Shape((), (_CONVEX,)),
    "square": _Shape((), (_CONVEX,), is_monotone=False),
    "log": _Shape((), (_CONCAVE,), domain_start=0),
    "sqrt": _Shape((), (_CONCAVE,), domain_start=0),
    "elu": _Shape((0,), (_CONVEX, _AFFINE)),
    "selu": _Shape((0,), (_CONVEX, _AFFINE)),
    "hard_swish": _Shape((-3, 3), (_AFFINE, _CONVEX, _AFFINE), is_monotone=False),
    "gelu": _Shape((-math.sqrt(2), math.sqrt(2)), _GATED, is_monotone=False),
    "gelu_tanh": _Shape((-1.4185040087908283, 1.4185040087908283), _GATED, is_monotone=False),
    "swish": _Shape((-2.3993572805154675, 2.3993572805154675), _GATED, is_monotone=False),
    "mish": _Shape((-2.256376396360793, 1.4905711794854284), _GATED, is_monotone=False),
}
_STAIRCASES = ("step", "round")


class Relaxation(NamedTuple):
    """lower_slope · z + lower_offset ≤ activation(z) ≤ upper_slope · z + upper_offset, as domains × units.

    Attributes:
        lower_offset: It may be one row for all domains.
        gap: The largest vertical distance between the activation and its upper line; 0 where the activation is affine.
    """

    lower_slope: Floats
    lower_offset: Floats
    upper_slope: Floats
    upper_offset: Floats
    gap: Floats


class _Piece(NamedTuple):
    """An interval of one curvature, with a table from curvature · derivative to the point that has it."""

    start: float
    stop: float
    curvature: int
    derivatives: Floats
    points: Floats

    def find_contact(self, slope: Floats, lower: Floats, upper: Floats) -> Floats:
        """Return the point of [lower, upper] at which the derivative is about nearest to `slope`."""
        points: Floats = np.interp(self.curvature * slope, self.derivatives, self.points)
        points = np.clip(points, lower, upper)
        return self.clip_inside(points)

    def clip_inside(self, points: Floats) -> Floats:
        """Move `points` into the open interval, where the derivative is that of this piece."""
        return np.clip(points, math.nextafter(self.start, math.inf), math.nextafter(self.stop, -math.inf))


def has_relaxation(activation: Activation) -> bool:
    return activation.name in _SHAPES or activation.name in _STAIRCASES


def is_continuous(activation: Activation) -> bool:
    return activation.name not in _STAIRCASES


def relax_activation(
    activation: Activation, lower: Floats, upper: Floats, magnitude: Floats, relative_error: float
) -> tuple[Relaxation, Floats, Floats]:
    """Return the relaxation on [lower, upper], and the lowest and highest value there.

    The offsets are widened by `relative_error` times the magnitude of each line, given that of each unit's argument.
    """
    if activation == RELU:
        return _relax_relu(lower, upper, 2 * relative_error * magnitude)
    if is_continuous(activation):
        slope, lower_offset, upper_offset, lowest, highest = _relax_continuous(activation, lower, upper)
    else:
        lowest, highest = _evaluate(activation, lower), _evaluate(activation, upper)
        slope, lower_offset, upper_offset = np.zeros_like(lower), lowest, highest
    slack = relative_error * (np.abs(slope) * magnitude + np.abs(lower_offset) + np.abs(upper_offset))
    slack += 0 * (highest - lowest)  # NaN if the values are unbounded
    gap = upper_offset - lower_offset
    return Relaxation(slope, lower_offset - slack, slope, upper_offset + slack, gap), lowest, highest


def bound_derivative(activation: Activation, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Return bounds on the derivative of a continuous activation over [lower, upper]."""
    if activation == RELU:
        return (lower > 0).astype(np.float64), (upper > 0).astype(np.float64)
    lowest, highest = np.full_like(lower, np.inf), np.full_like(lower, -np.inf)
    for piece in _list_pieces(activation):
        is_outside = (upper < piece.start) | (lower > piece.stop)
        for end in map(piece.clip_inside, (lower, upper)):
            derivative = _differentiate(activation, end, _evaluate(activation, end))
            error = _FUNCTION_ERROR * (1 + activation.parameter + np.abs(derivative))
            lowest = np.where(is_outside, lowest, np.minimum(lowest, derivative - error))
            highest = np.where(is_outside, highest, np.maximum(highest, derivative + error))
    return lowest, highest


def _relax_relu(lower: Floats, upper: Floats, slack: Floats) -> tuple[Relaxation, Floats, Floats]:
    """Return the triangle's chord, and as the lower line the nearer one of 0 and z."""
    zeros = np.zeros_like(lower)
    negative_end, highest = np.minimum(lower, zeros), np.maximum(upper, zeros)
    slope = highest / np.maximum(highest - negative_end, zeros + _SMALLEST_NORMAL)
    gap = -slope * negative_end
    return Relaxation(np.rint(slope), -slack, slope, gap + slack, gap), lower - negative_end, highest


def _relax_continuous(activation: Activation, lower: Floats, upper: Floats) -> tuple[Floats, ...]:
    """Return the chord's slope, the offsets of the two parallel lines that enclose the function, and its range."""
    shape = _SHAPES[activation.name]
    lower, upper = np.maximum(lower, shape.domain_start), np.maximum(upper, shape.domain_start)
    first, last = _evaluate(activation, lower), _evaluate(activation, upper)
    argument_size, value_size = np.maximum(-lower, upper), np.maximum(np.abs(first), np.abs(last))
    value_error = _FUNCTION_ERROR * (1 + activation.parameter + value_size)
    slope = (last - first) / np.maximum(upper - lower, value_error)
    error = value_error * (1 + argument_size)
    lower_offset, upper_offset = _bound_residual(activation, (lower, upper), (first, last), slope)
    if shape.is_monotone:
        lowest, highest = first - value_error, last + value_error
    else:
        lowest, highest = _bound_residual(activation, (lower, upper), (first, last), np.zeros_like(slope))
        lowest, highest = lowest - error, highest + error
    lowest, highest = np.clip(lowest, *activation.bounds), np.clip(highest, *activation.bounds)
    error += _FUNCTION_ERROR * np.abs(slope) * argument_size
    return slope, lower_offset - error, upper_offset + error, lowest, highest


def _bound_residual(
    activation: Activation, ends: tuple[Floats, Floats], end_values: tuple[Floats, Floats], slope: Floats
) -> tuple[Floats, Floats]:
    """Bound activation(z) − slope · z between `ends`.

    On a convex piece the maximum is at an end, and any tangent bounds the minimum. The table only picks a good tangent,
    so its accuracy does not affect soundness. A concave piece is the mirror image.
    """
    lower, upper = ends
    first, last = end_values[0] - slope * lower, end_values[1] - slope * upper
    lowest, highest = np.minimum(first, last), np.maximum(first, last)
    for point in _SHAPES[activation.name].breakpoints:
        residual = _evaluate(activation, np.array([[point]], float)) - slope * point
        residual = np.where((lower < point) & (point < upper), residual, first)
        lowest, highest = np.minimum(lowest, residual), np.maximum(highest, residual)
    for piece in _list_pieces(activation):
        if piece.curvature == _AFFINE:
            continue
        start, stop = np.maximum(lower, piece.start), np.minimum(upper, piece.stop)
        contact = piece.find_contact(slope, start, stop)
        value = _evaluate(activation, contact)
        tilt = _differentiate(activation, contact, value) - slope
        for end in start, stop:
            height: Floats = value - slope * contact + tilt * (end - contact)
            tangent = np.where(start > stop, first, height)
            if piece.curvature == _CONVEX:
                lowest = np.minimum(lowest, tangent)
            else:
                highest = np.maximum(highest, tangent)
    return lowest, highest


@functools.cache
def _list_pieces(activation: Activation) -> list[_Piece]:
    shape, positive = _SHAPES[activation.name], np.geomspace(1e-6, 1e12, 4096)
    grid = np.concatenate([-positive[::-1], positive])[None]
    derivatives = _differentiate(activation, grid, _evaluate(activation, grid))
    pieces = []
    intervals = pairwise([shape.domain_start, *shape.breakpoints, math.inf])
    for (start, stop), curvature in zip(intervals, shape.curvatures, strict=True):
        is_inside = (start < grid) & (grid < stop) & np.isfinite(derivatives)
        increasing = np.maximum.accumulate(curvature * derivatives[is_inside])
        pieces.append(_Piece(start, stop, curvature, increasing, grid[is_inside]))
    return pieces


def _evaluate(activation: Activation, points: Floats) -> Floats:
    values = points.copy()
    activation.apply(values)
    return values


def _differentiate(activation: Activation, points: Floats, values: Floats) -> Floats:
    return activation.backward(np.ones_like(points), points, values)
