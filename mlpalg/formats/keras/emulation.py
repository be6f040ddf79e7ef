"""Functions that no stock layer computes, built from those that Keras 2 and Keras 3 share.

Each holds for every float, and yields infinity or NaN where the function does, so that Keras never returns a wrong
finite value. A backend may flush subnormal numbers to 0, as it does for its own operations.
"""

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.formats.keras.stock_layers import LayerBuilder, StockLayer
from mlpalg.graph.arrays import Floats

_COARSE_SPACING = 16
_FINE_SPACING = 0.5  # the periodic error of a sum of tanh units is about exp(-π² / spacing)
_FINE_EXPONENTS = np.arange(-44, 24, _FINE_SPACING)  # covers what the range reduction leaves of any float64
_OVERFLOW_EXPONENT = 1000.0  # exp of it is infinite in float64, and exp of its negative is 0


def add_abs(builder: LayerBuilder, x: StockLayer) -> StockLayer:
    return builder.add_layer("Maximum", [x, builder.add_scale(x, -1)])


def add_step(builder: LayerBuilder, x: StockLayer) -> StockLayer:
    """Scale the smallest normal number to 1, and clip."""
    return builder.add_layer("ReLU", [builder.add_scale(x, 1 / np.finfo(builder.dtype).tiny)], max_value=1.0)


def add_round(builder: LayerBuilder, x: StockLayer) -> StockLayer:
    """Subtract the rounding error of the positive part of x, and add that of the negative part."""
    positive_error, negative_error = (_add_rounding_error(builder, part) for part in (x, builder.add_scale(x, -1)))
    return builder.add_layer("Subtract", [x, builder.add_layer("Subtract", [positive_error, negative_error])])


def _add_rounding_error(builder: LayerBuilder, x: StockLayer) -> StockLayer:
    """Return relu(x) - round(relu(x)), by adding and subtracting an offset from which on all floats are integers.

    The ReLU between the two keeps TensorFlow's graph optimizer from folding the constants.
    """
    offset = 2.0 ** np.finfo(builder.dtype).nmant
    clipped = builder.add_layer("ReLU", [x], max_value=offset)
    shifted = builder.add_activation(builder.add_scale(clipped, 1, offset), "relu")
    return builder.add_layer("Subtract", [clipped, builder.add_scale(shifted, 1, -offset)])


def add_log(builder: LayerBuilder, x: StockLayer) -> StockLayer:
    """Return log(x) as log(x·exp(s)) - s, where the shift s brings x near 1.

    A sum of tanh units estimates y = log(r) for that product r. The Newton step y + r·exp(-y) - 1 squares the error.
    """
    sequence = builder.add_reshape(x, (*x.shape, 1))
    shift = _add_range_shift(builder, sequence)
    reduced = builder.add_product(sequence, builder.add_activation(shift, "exponential"))
    units = _add_threshold_units(builder, reduced, _FINE_EXPONENTS)
    units_at_one = np.tanh(np.exp(-_FINE_EXPONENTS))
    negated_estimate = _add_sum(builder, units, [-_FINE_SPACING], [_FINE_SPACING * units_at_one.sum()])
    ratio = builder.add_product(reduced, builder.add_activation(negated_estimate, "exponential"))
    correction = builder.add_layer("Add", [builder.add_scale(ratio, 1, -1), _add_domain_penalty(builder, units)])
    negated_total = builder.add_layer("Add", [negated_estimate, shift])
    return builder.add_reshape(builder.add_layer("Subtract", [correction, negated_total]), x.shape)


def add_sqrt(builder: LayerBuilder, x: StockLayer) -> StockLayer:
    return _add_power(builder, x, 0.5)


def add_quotient(builder: LayerBuilder, numerator: StockLayer, divisor: StockLayer) -> StockLayer:
    """Multiply twice by 1 / sqrt(|divisor|): the reciprocal of the largest floats is subnormal."""
    sign = builder.add_scale(add_step(builder, builder.add_scale(divisor, -1)), -2, 1)
    inverse_root = _add_power(builder, add_abs(builder, divisor), -0.5)
    return builder.add_product(numerator, inverse_root, inverse_root, sign)


def add_l2_normalization(builder: LayerBuilder, x: StockLayer, epsilon: float) -> StockLayer:
    """Return x / max(‖x‖, epsilon) as u · min(1, u·x / epsilon), for the unit vector u along x.

    UnitNormalization gets a row scaled to near 1: it squares the values, and each Keras version has its own epsilon.
    """
    mean_magnitude = _add_sum(builder, add_abs(builder, x), [1 / x.shape[0]], [0])
    factor = builder.add_activation(_add_range_shift(builder, mean_magnitude), "exponential")
    direction = builder.add_layer("UnitNormalization", [builder.add_product(x, factor)], axis=-1)
    inverse_epsilon = 1 / max(epsilon, float(np.finfo(builder.dtype).tiny))
    relative_norm = _add_sum(builder, builder.add_product(direction, x), [inverse_epsilon], [0])
    return builder.add_product(direction, builder.add_layer("ReLU", [relative_norm], max_value=1.0))


def _add_power(builder: LayerBuilder, x: StockLayer, exponent: float) -> StockLayer:
    return builder.add_activation(builder.add_scale(add_log(builder, x), exponent), "exponential")


def _add_range_shift(builder: LayerBuilder, x: StockLayer) -> StockLayer:
    """Return s within 9 of -log(x) for a normal x > 0, such that exp(s) is normal too. The last axis has size 1."""
    max_shift = -np.log(np.finfo(builder.dtype).tiny) // _COARSE_SPACING * _COARSE_SPACING
    exponents = np.arange(-max_shift, max_shift, _COARSE_SPACING, dtype=np.float64) + _COARSE_SPACING / 2
    return _add_sum(builder, _add_threshold_units(builder, x, exponents), [-_COARSE_SPACING], [max_shift])


def _add_threshold_units(builder: LayerBuilder, x: StockLayer, exponents: Floats) -> StockLayer:
    """Return tanh(x·exp(-k)) for each k of `exponents`. Their sum counts the exponents below log(x), smoothly."""
    slopes = np.exp(-exponents)
    return builder.add_dense(x, [slopes], np.zeros(len(slopes)), activation="tanh", trainable=False)


def _add_domain_penalty(builder: LayerBuilder, units: StockLayer) -> StockLayer:
    """Return 0 for x > 0, -∞ for x = 0 and ∞ - ∞ for x < 0, where the threshold `units` sum to > 1, 0 and < -1."""
    biases = [_OVERFLOW_EXPONENT, -_OVERFLOW_EXPONENT]
    overflows = _add_sum(builder, units, [-2 * _OVERFLOW_EXPONENT] * 2, biases, activation="exponential")
    return builder.add_dense(overflows, [[-1], [1]], [0], trainable=False)


def _add_sum(builder: LayerBuilder, x: StockLayer, factors: ArrayLike, biases: ArrayLike, **options: str) -> StockLayer:
    """Return sum(x) · factor + bias over the last axis, for each pair of `factors` and `biases`."""
    return builder.add_dense(x, np.tile(factors, (x.shape[-1], 1)), biases, trainable=False, **options)
