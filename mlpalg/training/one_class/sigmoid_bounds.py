"""Bounding a chain of sigmoid layers with sigmoid units alone, so that it remains the paper's kind of MLP.

Two guard units per feature in the first layer detect inputs far from the rows. One unit in each later layer forwards
their signal, and in the output layer it outweighs the largest possible sum of the other units.
"""

from collections.abc import Sequence

import numpy as np

from mlpalg.graph.activations import SIGMOID
from mlpalg.graph.arrays import Floats
from mlpalg.training.chains import Layer
from mlpalg.training.features.scaling import MAX_LOW_DIMENSION
from mlpalg.training.losses import apply_activation
from mlpalg.training.one_class.geometry import compute_bounding_box, compute_radius
from mlpalg.training.one_class.margins import LOGIT_GAIN

_MIN_LATER_WIDTH = 8
_SATURATED_LOGIT = 20
_BALL_RADIUS = 1.25  # in radii of the neighborhood


def compute_min_widths(feature_count: int) -> tuple[int, int]:
    """Return the least widths of the first and of the later layers that hold a guard and can still fit a set."""
    return 2 * feature_count + min(6 * feature_count, 32), _MIN_LATER_WIDTH


def subtract_guard_units(hidden: Sequence[int], feature_count: int) -> list[int] | None:
    """Return the widths that remain for training, or None if `hidden` is too narrow for a guard."""
    min_first_width, min_later_width = compute_min_widths(feature_count)
    if hidden[0] < min_first_width or min(hidden) < min_later_width:
        return None
    return [hidden[0] - 2 * feature_count, *(width - 1 for width in hidden[1:])]


def add_guard_units(layers: Sequence[Layer], rows: Floats, epsilon: float) -> list[Layer]:
    """Return wider layers that decide as `layers` do within `epsilon` of the centered `rows`, and reject far inputs."""
    (kernel, bias, activation), *middle_layers, (output_kernel, output_bias, output_activation) = layers
    feature_count = len(kernel)
    directions = np.hstack([np.eye(feature_count), -np.eye(feature_count)])
    if middle_layers and feature_count > MAX_LOW_DIMENSION:
        # The corners of a box are √feature_count radii out, so use a ball. σ(u − 2) + σ(−u − 2) increases with |u|,
        # and for |u| ≤ 1 is affine in u² within 3%. The next layer sums these terms to a squared distance.
        guard_kernel = directions / (_BALL_RADIUS * (compute_radius(rows) + epsilon))
        limits = np.full(2 * feature_count, 2.0)
        at_center, at_radius = apply_activation(SIGMOID, np.array([[-2.0, -2.0], [-1.0, -3.0]])).sum(axis=1)
        increase = at_radius - at_center
        weight = _SATURATED_LOGIT / (increase * (1 - _BALL_RADIUS**-2))
        threshold = weight * (feature_count * at_center + increase)
    else:
        low, high = compute_bounding_box(rows)
        guard_kernel = directions * _SATURATED_LOGIT / epsilon
        limits = _SATURATED_LOGIT * (np.append(high, -low) / epsilon + 2)
        weight, threshold = 2 * _SATURATED_LOGIT, _SATURATED_LOGIT
    guarded = [Layer(np.hstack([kernel, guard_kernel]), np.append(bias, -limits), activation)]
    guard_count = len(limits)
    for kernel, bias, activation in middle_layers:
        padded = np.pad(kernel, ((0, guard_count), (0, 1)))
        padded[-guard_count:, -1] = weight
        guarded.append(Layer(padded, np.append(bias, -threshold), activation))
        guard_count, weight, threshold = 1, 2 * _SATURATED_LOGIT, _SATURATED_LOGIT
    penalty = output_kernel.clip(0).sum() + abs(output_bias[0]) + 2 * LOGIT_GAIN
    output_kernel = np.vstack([output_kernel, np.full((guard_count, 1), -penalty)])
    return [*guarded, Layer(output_kernel, output_bias, output_activation)]
