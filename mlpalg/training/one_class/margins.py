"""Margins as graphs. A margin is one unit that is about 1 deep inside a set, 0 on its boundary, and negative outside.

The minimum of two margins is a margin of the intersection, so the minimum with a box or a ball bounds any network.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.graph import build
from mlpalg.graph.arrays import Mask
from mlpalg.graph.nodes import Dense, Input, Node

LOGIT_GAIN = 8.0  # logits per unit of margin, near the boundary
SQUARE_INPUT_SCALE = 0.25  # `build_sum_of_squares` takes its terms multiplied by this

_MIN_LINEAR_MARGIN = -2.0  # Below this, the logit decreases only logarithmically.
_KNOTS = 1 - (1 - _MIN_LINEAR_MARGIN) * 4.0 ** np.arange(9)


class FitResult(NamedTuple):
    """The result of a method. `CharacteristicReport` describes the last three fields."""

    node: Node
    epsilon: float
    held_out_accepted: Mask  # for a sample of members: whether a fit without the member accepts it
    overlap: float | None = None
    spill: float | None = None
    bounded: bool = True


def build_sum_of_squares(scaled_terms: Node, weights: ArrayLike, offset: ArrayLike = 0.0) -> Node:
    """Return offset + t² @ weights, given u = SQUARE_INPUT_SCALE · t. A scalar weight gives one unit.

    The square is 4·swish(u) − 2u = 2u·tanh(u/2), which is u² within 0.6% for |t| ≤ 1, and tends to 2|u|. Unlike the
    exact square it cannot overflow, and `flatten` can carry other branches of a graph through a swish layer.
    """
    quarter_squares = build.reduce([build.activate(scaled_terms, "swish"), build.scale(scaled_terms, -0.5)], "sum")
    kernel = np.ones((scaled_terms.width, 1)) * weights * (4 / SQUARE_INPUT_SCALE**2)
    return Dense(quarter_squares, kernel, offset)


def build_ball_margin(center: ArrayLike, radius: ArrayLike, source: Node | None = None) -> Node:
    """Return 1 − |(x − center) / radius|², where x is `source` or a new input. `radius` may differ by feature."""
    source = source or Input(np.size(center))
    return build_sum_of_squares(build.standardize(source, center, SQUARE_INPUT_SCALE / np.asarray(radius)), -1, 1)


def build_box_margin(low: ArrayLike, high: ArrayLike, padding: ArrayLike, source: Node | None = None) -> Node:
    """Return a piecewise linear margin: 1 in the box, and 1 less for each `padding` of L1 distance from it.

    It reads `source` or a new input. `padding` may differ by feature.
    """
    source = source or Input(np.size(low))
    excess = build.concat([build.scale(source, -1, low), build.scale(source, 1, -np.asarray(high))])
    paddings = np.full(source.width, padding, np.float64)
    return Dense(build.activate(excess, "relu"), -1 / np.tile(paddings, 2)[:, None], 1)


def build_probability(margin: Node) -> Node:
    """Return a sigmoid output that exceeds 0.5 where `margin` is positive.

    The logit is LOGIT_GAIN · margin down to _MIN_LINEAR_MARGIN. Below, it loses LOGIT_GAIN each time that 1 − margin
    quadruples, and stops at −80. With a linear logit, the float32 scores of ordinary outliers would all be 0.
    """
    # A convex polyline is a sum of ReLUs with positive weights. Far outside all are exactly 0, so nothing cancels.
    slopes = np.concatenate([[LOGIT_GAIN], -LOGIT_GAIN / np.diff(_KNOTS), [0]])
    min_logit = LOGIT_GAIN * (_MIN_LINEAR_MARGIN - len(_KNOTS) + 1)
    ramps = (np.ones((1, len(_KNOTS))), -_KNOTS, "relu")
    return build.chain([ramps, (-np.diff(slopes)[:, None], min_logit, "sigmoid")], margin)
