"""Synthetic inputs for a network that has neither data nor a sketch, inferred from its schema and its first layers.

Training on scaled inputs leaves first-layer pre-activations with a spread of about 0.5 to 1, and biases that are
smaller than that. Larger biases are evidence of a standardization or a batch norm that was folded into the weights,
and then they locate the data. A network that was trained on unscaled inputs without either shows neither their
location nor their scale.
"""

from collections import defaultdict

import numpy as np

from mlpalg.errors import OperandError
from mlpalg.graph.arrays import Floats
from mlpalg.graph.evaluation import Program
from mlpalg.graph.nodes import Dense, Scale
from mlpalg.graph.traversal import find_consumers
from mlpalg.model.encodings import CategoryEncoder, IndicatorEncoding, MissingIndicatorEncoding, OrdinalEncoding
from mlpalg.model.input_analysis import find_first_layers
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.network import Network
from mlpalg.model.probes import estimate_active_region

_MIN_SPREAD, _MAX_SPREAD = 0.4, 1.2  # of the pre-activations
_ALIGNED_SHARE = 0.2  # of the variance. Training turns the weights towards the directions in which the data varies.
_MIN_RELATIVE_WEIGHT = 1e-9  # below this, the weights of an input have decayed, and say nothing about its unit
_RESCALED_SHARE = 0.1  # of the rows, in case a standardization of centered features was folded in
_NONNEGATIVE_SHARE = 0.3  # of the rows, in case the features are pixels, counts or scaled to [0, 1]
_MISSING_SHARE = 0.1
_MIN_VALID_SHARE = 0.1


def sample_inputs(network: Network, count: int, rng: np.random.Generator) -> Floats:
    """Return count × inputs encoded rows on which the network's outputs are finite."""
    consumers, readers = find_consumers(network.nodes), defaultdict(list)
    for node, columns, origin, unit in find_first_layers(network):
        readers[tuple(columns.tolist())].append((node, origin, unit))
    rows = np.zeros((count, network.inputs), network.dtype)
    for key, entries in readers.items():
        for index, (node, origin, unit) in enumerate(entries):
            part = rows[index :: len(entries)]
            if isinstance(node, Dense):
                batch_norm = next((each for each in consumers[node] if isinstance(each, Scale)), Scale(node))
                values = _sample_layer_inputs(node, batch_norm, len(part), rng)
            else:
                values = rng.standard_normal((len(part), len(key)), np.float32)
            part[:, list(key)] = origin + unit * values
    _sample_categories(network.schema, rows, rng)
    is_valid = np.isfinite(Program(network.output).run(rows, network.dtype)).all(axis=1)
    if is_valid.mean() < _MIN_VALID_SHARE:
        raise OperandError(f"the outputs of {network.title} are not finite on synthetic rows. Give real ones with `x=`")
    return rows[np.resize(np.flatnonzero(is_valid), count)]


def has_folded_scaler(layer: Dense) -> bool:
    """Return whether the biases of a first layer are large, and are explained by a shift of its inputs."""
    center, _ = estimate_active_region(layer)
    kernel, bias = layer.kernel.astype(np.float64), layer.bias.astype(np.float64)
    weight_norm, centered_bias_size = _measure_per_unit(kernel), _measure_per_unit(center @ kernel + bias)
    return _measure_per_unit(bias) > max(min(weight_norm, 1), 2 * centered_bias_size)


def _measure_per_unit(weights: Floats) -> float:
    """Return the root mean square over the units, which are the last axis, of the norm of each one's weights."""
    return float(np.linalg.norm(weights) / weights.shape[-1] ** 0.5)


def _sample_layer_inputs(layer: Dense, batch_norm: Scale, count: int, rng: np.random.Generator) -> Floats:
    kernel = layer.kernel.astype(np.float64) * batch_norm.factor
    bias = layer.bias.astype(np.float64) * batch_norm.factor + batch_norm.shift
    norms = np.linalg.norm(kernel, axis=1)
    if not norms.any():
        return np.zeros((count, len(kernel)))
    kernel[norms < _MIN_RELATIVE_WEIGHT * norms.max()] = 0
    normalized_layer = Dense(layer.source, kernel, bias)
    center, units = estimate_active_region(normalized_layer)
    rescaled_kernel, bias_size = kernel * units[:, None], _measure_per_unit(bias)
    if has_folded_scaler(normalized_layer):
        return center + units * _sample_centered(rescaled_kernel, _measure_per_unit(center @ kernel + bias), count, rng)
    rescaled = units * _sample_centered(rescaled_kernel, bias_size, int(_RESCALED_SHARE * count), rng)
    rows = _sample_centered(kernel, max(_measure_per_unit(kernel), bias_size), count - len(rescaled), rng)
    nonnegative = rows[: int(_NONNEGATIVE_SHARE * count)]
    nonnegative += rng.uniform(0, 2, (len(nonnegative), 1)) * rows.std(axis=0)
    nonnegative.clip(min=0, out=nonnegative)
    return rng.permutation(np.vstack([rows, rescaled]))


def _sample_centered(kernel: Floats, expected_spread: float, count: int, rng: np.random.Generator) -> Floats:
    """Return Gaussian rows. The spread of `row @ kernel` is about 1, or reaches an `expected_spread` above that."""
    input_width, width = kernel.shape
    norm = float(np.linalg.norm(kernel))
    normalized = (kernel / norm).astype(np.float32)
    gram = normalized.T @ normalized if width < input_width else normalized @ normalized.T
    rows = rng.standard_normal((count, width), np.float32) @ normalized.T
    rows *= _ALIGNED_SHARE**0.5 / np.linalg.norm(gram)
    rows += (1 - _ALIGNED_SHARE) ** 0.5 * rng.standard_normal((count, input_width), np.float32)
    spreads = _MIN_SPREAD * (_MAX_SPREAD * max(expected_spread, 1) / _MIN_SPREAD) ** rng.random((count, 1))
    return np.asarray(rows * (spreads * width**0.5 / norm))


def _sample_categories(schema: InputSchema, rows: Floats, rng: np.random.Generator) -> None:
    """Overwrite the inputs that encode a category, with all categories equally likely, or that mark a missing value."""
    codes: dict[tuple[int, CategoryEncoder], Floats] = {}
    for values, encoding in zip(rows.T, schema.list_encodings(), strict=True):
        if isinstance(encoding, MissingIndicatorEncoding):
            values[:] = rng.random(len(rows)) < _MISSING_SHARE
        elif isinstance(encoding, OrdinalEncoding | IndicatorEncoding):
            key = encoding.column, encoding.encoder
            if key not in codes:
                codes[key] = rng.choice(encoding.encoder.codes, len(rows))
            values[:] = codes[key] == encoding.code if isinstance(encoding, IndicatorEncoding) else codes[key]
