"""Synthetic input rows for evaluating networks without a data set."""

from collections.abc import Sequence

import numpy as np

from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Dense
from mlpalg.model.input_analysis import MAX_INPUT_SCALE, find_first_layers
from mlpalg.model.network import Network
from mlpalg.model.sketch import sample_sketch_rows

# Noise levels in standard deviations of the data. Each applies to an equal fraction of the rows, so half get none.
_NOISE_SCALES = (0.0, 0.0, 0.0, 0.0, 0.0, 0.3, 1.0, 3.0, 10.0, 30.0)


def sample_probe_inputs(networks: Sequence[Network], count: int, seed: int = 0) -> Floats:
    """Return count × inputs seeded rows: half from the estimated data distribution, and half with added noise.

    The networks must have the same inputs, and each contributes an equal number of rows. The distribution comes from
    the sketches, or else from the standardization and the first layers.
    """
    rng = np.random.default_rng(seed)
    rows = np.empty((count, networks[0].inputs), networks[0].dtype)
    for index, network in enumerate(networks):
        part = rows[index :: len(networks)]
        means, deviations = _estimate_input_distributions(network)
        components = rng.integers(len(means), size=len(part))
        part[:] = means[components] + deviations[components] * rng.standard_normal(part.shape, np.float32)
        sample_sketch_rows(network.sketches, part, rng)
        if len(part) > 1:
            deviation = part.std(axis=0, dtype=float)
            deviation = np.where(deviation > 0, deviation, deviations[0]).clip(max=MAX_INPUT_SCALE)
            part += rng.choice(_NOISE_SCALES, (len(part), 1)) * deviation * rng.standard_normal(part.shape, np.float32)
    return rows


def _estimate_input_distributions(network: Network) -> tuple[Floats, Floats]:
    """Return the means and standard deviations of a Gaussian mixture, each as components × inputs.

    Each first Dense layer gives two components: standard normal inputs to it, and its active region.
    """
    means, deviations = [], []
    for layer, columns, offset, scale in find_first_layers(network):
        if not isinstance(layer, Dense):
            continue
        standard_normal = np.zeros(len(scale)), np.ones(len(scale))
        for layer_mean, layer_deviation in standard_normal, estimate_active_region(layer):
            mean, deviation = np.zeros(network.inputs), np.ones(network.inputs)
            mean[columns], deviation[columns] = offset + scale * layer_mean, np.abs(scale) * layer_deviation
            means.append(mean.clip(-MAX_INPUT_SCALE, MAX_INPUT_SCALE))
            deviations.append(deviation.clip(0, MAX_INPUT_SCALE))
    if not means:
        return np.zeros((1, network.inputs), network.dtype), np.ones((1, network.inputs), network.dtype)
    return np.array(means, network.dtype), np.array(deviations, network.dtype)


def estimate_active_region(layer: Dense) -> tuple[Floats, Floats]:
    """Return the mean and standard deviation of inputs for which the layer's pre-activations are near zero.

    This recovers a standardization that has been folded into the weights.
    """
    kernel = layer.kernel.astype(float)
    row_norms = np.sqrt(np.square(kernel).mean(axis=1) * len(kernel))
    deviation = 1 / np.where(row_norms > 0, row_norms, 1)
    kernel *= deviation[:, None]
    # Ridge regression, in its primal or dual form, whichever has the smaller system.
    ridge = 1e-4 * np.eye(min(kernel.shape))
    if len(kernel) <= layer.width:
        mean = np.linalg.solve(kernel @ kernel.T + ridge, kernel @ -layer.bias)
    else:
        mean = kernel @ np.linalg.solve(kernel.T @ kernel + ridge, -layer.bias)
    return mean * deviation, deviation
