"""The tensors that make one of the original's modules compute a stage: the inverse of reading a state dict."""

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.bare import BatchNorm, Module, PReLU
from mlpalg.formats.pytorch.stages import Stage
from mlpalg.formats.pytorch.state_dict import WEIGHT_NORM_KEYS, Tensors, compute_weight_norms
from mlpalg.graph.arrays import Floats


def create_parameters(stage: Stage, module: Module, original: Tensors) -> dict[str, Floats]:
    """Return new values for the keys of `original`, the tensors of `module`. The widths may have changed."""
    if isinstance(module, PReLU):
        is_shared = module.slopes.size == 1 and np.ptp(stage.weight) == 0
        return _create_tensors("weight", stage.weight[:1] if is_shared else stage.weight, original)
    statistics: dict[str, Floats] = {}
    weight, bias = stage.weight.T, stage.bias
    if isinstance(module, BatchNorm):
        mean, variance = _choose_statistics(stage, module, is_affine="weight" in original)
        statistics = {"running_mean": mean, "running_var": variance}
        if "weight" not in original:
            return statistics
        weight, bias = weight * np.sqrt(variance + module.epsilon), bias + weight * mean
    parameters = statistics
    for key, values, default in (("weight", weight, 1), ("bias", bias, 0)):
        tensors = _create_tensors(key, values, original)
        if not tensors and np.any(values != default):
            raise FormatError(f"the network has a {key} here, but the original's module has none")
        parameters |= tensors
    return parameters


def _choose_statistics(stage: Stage, module: BatchNorm, is_affine: bool) -> tuple[Floats, Floats]:
    """Return a running mean and variance. Without a gain and an offset, they alone have to give the stage."""
    if not is_affine:
        if np.any(stage.weight <= 0):
            raise FormatError("a batch norm with affine=False cannot have factors that are not positive")
        return -stage.bias / stage.weight, stage.weight**-2.0 - module.epsilon
    if module.mean.size == stage.weight.size:
        return module.mean.astype(np.float64), module.variance.astype(np.float64)
    return np.zeros(stage.weight.size), np.ones(stage.weight.size)


def _create_tensors(key: str, values: Floats, original: Tensors) -> dict[str, Floats]:
    """Return `values` in the form in which `original` holds the parameter `key`, or nothing if it has none."""
    if key in original:
        return {key: values}
    if f"{key}_mask" in original and f"{key}_orig" in original:
        mask = original[f"{key}_mask"]
        is_mask_kept = mask.shape == values.shape and np.array_equal(values * mask, values)
        return {f"{key}_orig": values, f"{key}_mask": mask if is_mask_kept else np.ones(values.shape)}
    if key != "weight" or values.ndim != 2:
        return {}
    for gain_key, direction_key in WEIGHT_NORM_KEYS:
        if gain_key in original:
            norm_shape = _resize_norm_shape(original[gain_key].shape, original[direction_key].shape, values.shape)
            norms = compute_weight_norms(values, norm_shape)
            return {gain_key: norms, direction_key: np.where(norms == 0, 1, values)}  # a direction of 0 gives NaN
    raise FormatError("`like=` does not write spectral normalization, or weight normalization of pruned weights")


def _resize_norm_shape(
    norm_shape: tuple[int, ...], old_shape: tuple[int, ...], new_shape: tuple[int, ...]
) -> tuple[int, ...]:
    """weight_norm keeps one axis, by default the first, or with dim=None no axis."""
    if not norm_shape:
        return ()
    return (new_shape[0], 1) if norm_shape == (old_shape[0], 1) else (1, new_shape[1])
