"""The layers of a state dict, recognized by the names and shapes of each module's tensors."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpalg.errors import format_list
from mlpalg.formats.bare import BatchNorm, LayerNorm, Linear, Module, PReLU, Unsupported
from mlpalg.formats.pytorch.checkpoint import join_names
from mlpalg.graph.arrays import Floats

type Tensors = Mapping[str, NDArray[Any]]

DEFAULT_EPSILON = 1e-5  # of BatchNorm1d and LayerNorm; a state dict does not store it
BATCH_COUNT_KEY = "num_batches_tracked"
WEIGHT_NORM_KEYS = (
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
)
_SPECTRAL_NORM_KEYS = (
    ("weight_orig", "weight_u", "weight_v"),
    ("parametrizations.weight.original", "parametrizations.weight.0._u", "parametrizations.weight.0._v"),
)


def group_tensors(tensors: Tensors) -> dict[str, dict[str, NDArray[Any]]]:
    """Group tensors by the name of their module. A parametrization's tensors belong to the module that it is on."""
    groups: dict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
    for name, tensor in tensors.items():
        module_name, separator, _ = f".{name}".partition(".parametrizations.")
        module_name = module_name[1:] if separator else name.rpartition(".")[0]
        groups[module_name][name.removeprefix(module_name).removeprefix(".")] = tensor
    return dict(groups)


def recognize_modules(tensors: Tensors) -> dict[str, Module]:
    """Return the module that each group of tensors stands for. Tensors of the root that are no layer go by name."""
    modules: dict[str, Module] = {}
    for name, group in group_tensors(tensors).items():
        module = _recognize_module(_resolve_parameters(group))
        descriptions = {key: f"{join_names(name, key)!r} {each.shape} {each.dtype}" for key, each in group.items()}
        if module is None and not name:
            modules |= {key: Unsupported(f"the tensor {text}") for key, text in descriptions.items()}
        else:
            modules[name] = module or Unsupported(f"the tensors {format_list(list(descriptions.values()))}")
    return modules


def compute_weight_norms(weight: Floats, norm_shape: tuple[int, ...]) -> Floats:
    """Return the norms of a matrix over the axes that weight normalization reduced to get `norm_shape`."""
    axes = tuple(axis for axis, size in enumerate(norm_shape or (1, 1)) if size == 1)
    return np.sqrt(np.square(weight, dtype=np.float64).sum(axes, keepdims=True)).reshape(norm_shape)


def _resolve_parameters(group: Tensors) -> dict[str, NDArray[Any]]:
    """Replace pruning masks, weight normalization and spectral normalization by the parameters that they compute."""
    tensors = {key: tensor for key, tensor in group.items() if key != BATCH_COUNT_KEY}
    with np.errstate(all="ignore"):  # the graph refuses values that are not finite
        for key in [key.removesuffix("_mask") for key in tensors if key.endswith("_mask")]:
            if f"{key}_orig" in tensors and tensors[f"{key}_orig"].shape == tensors[f"{key}_mask"].shape:
                tensors[key] = tensors.pop(f"{key}_orig") * tensors.pop(f"{key}_mask")
        for keys in WEIGHT_NORM_KEYS:
            if tensors.keys() >= set(keys) and tensors[keys[1]].ndim == 2:
                gain, direction = map(tensors.pop, keys)
                weight = direction * (gain / compute_weight_norms(direction, gain.shape))
                tensors["weight"] = weight.astype(np.result_type(direction, np.float32))
        for spectral_keys in _SPECTRAL_NORM_KEYS:
            if tensors.keys() >= set(spectral_keys) and tensors[spectral_keys[0]].ndim == 2:
                weight, left, right = map(tensors.pop, spectral_keys)
                tensors["weight"] = weight / (left.astype(np.result_type(weight, np.float32)) @ weight @ right)
    return tensors


def _recognize_module(tensors: Tensors) -> Module | None:
    if any(tensor.dtype.kind != "f" or tensor.size == 0 for tensor in tensors.values()):
        return None
    shapes = {tensor.shape for tensor in tensors.values()}
    are_vectors = len(shapes) == 1 and len(min(shapes)) == 1
    match sorted(tensors):
        case ["weight"] | ["bias", "weight"] if tensors["weight"].ndim == 2:
            return Linear(tensors["weight"].T, tensors.get("bias"))
        case ["weight"] if are_vectors:
            return PReLU(tensors["weight"])
        case ["bias", "weight"] if are_vectors:
            return LayerNorm(tensors["weight"], tensors["bias"], DEFAULT_EPSILON)
        case keys if are_vectors and set(keys) - {"weight", "bias"} == {"running_mean", "running_var"}:
            mean, variance = tensors["running_mean"], tensors["running_var"]
            gain, offset = tensors.get("weight", np.ones(mean.size)), tensors.get("bias", np.zeros(mean.size))
            return BatchNorm(gain, offset, DEFAULT_EPSILON, mean, variance)
        case _:
            return None
