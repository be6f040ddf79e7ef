"""Assignment of stored arrays to layers, in the two layouts that Keras has used.

The legacy layout, in `.h5` files, has a group for each top-level layer, and attributes that list the names. The current
layout, in `.keras` and `.weights.h5` files, names groups by class and a counter: `layers/dense_1/vars/0`.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import h5py

from mlpalg.errors import FormatError, format_list, prefix_errors
from mlpalg.formats.keras import hdf5
from mlpalg.formats.keras.config import Layer, format_group_name
from mlpalg.formats.keras.layers import list_variables
from mlpalg.graph.arrays import Floats

_CONTAINER = re.compile(r"(?:^|(?<=/))(?:layers|_layer_checkpoint_dependencies)/(\w+?)(?:_(\d+))?(?=/|$)")
_TRAINING_STATE = re.compile(r"(?:^|/)_?(?:optimizer|metrics|compiled_metrics|compiled_loss)/")

_GroupKey = tuple[tuple[str, int], ...]  # a (class name, counter) for each level of nesting


class _Variable(NamedTuple):
    layer: Layer
    name: str
    is_trainable: bool


def has_weights(root: h5py.Group) -> bool:
    return _is_legacy(root) or any(re.match(r"(vars|layers|_layer_checkpoint_dependencies)\b", name) for name in root)


def assign_weights(model: Layer, root: h5py.Group) -> None:
    """Set the `weights` of every leaf layer of `model`."""
    if _is_legacy(root):
        _assign_legacy(model, _read_legacy(root))
        return
    stored = {key: arrays for path, arrays in _read_current(root).items() if (key := _parse_group_key(path))}
    _assign_current(model, stored, (), defaultdict(list))
    if stored:
        names = ["/".join(f"{kind}_{counter}" for kind, counter in key) for key in stored]
        raise FormatError(f"the architecture has no layers for the weights of {format_list(names)}")


def assign_vocabularies(model: Layer, read_asset: Callable[[str], str | None], prefix: str = "assets") -> None:
    """Set the `vocabulary` of every lookup layer that has one among the assets of a `.keras` model."""
    counts: dict[str, int] = defaultdict(int)
    for layer in model.children:
        path = f"{prefix}/layers/{format_group_name(layer.kind, counts[layer.kind])}"
        counts[layer.kind] += 1
        if layer.is_model:
            assign_vocabularies(layer, read_asset, path)
        elif layer.kind.endswith("Lookup") and (text := read_asset(f"{path}/vocabulary.txt")) is not None:
            layer.vocabulary = text.splitlines()


def read_bare_weights(root: h5py.Group) -> tuple[dict[str, list[Floats]], bool]:
    """Return the arrays of each layer that has any, and whether the file stores the order of those layers."""
    if _is_legacy(root):
        return {name: [array for _, array in arrays] for name, arrays in _read_legacy(root).items()}, True
    stored = _read_current(root)
    keys = {path: _parse_group_key(path) for path in stored}
    if not all(keys.values()):  # a subclassed model stores layers under its attribute names
        return stored, False
    names = {path: _CONTAINER.sub(lambda match: match[0].partition("/")[2], path) for path in keys}
    is_ordered = len({key[:-1] for key in keys.values()}) == 1
    return {names[path]: stored[path] for path in sorted(keys, key=keys.__getitem__)}, is_ordered


def _is_legacy(root: h5py.Group) -> bool:
    return "layer_names" in root.attrs or "layer_names0" in root.attrs


def _has_variables(layer: Layer) -> bool:
    return any(map(list_variables, layer.iterate_leaves()))


def _check_array_count(layer: Layer, expected: int, actual: int) -> None:
    if expected != actual:
        raise FormatError(f"layer {layer.name!r} needs {expected} arrays of weights, and the file has {actual}")


def _read_legacy(root: h5py.Group) -> dict[str, list[tuple[str, Floats]]]:
    """Return the (weight name, array) pairs of each top-level layer that has any."""
    stored = {}
    for name in hdf5.read_names(root, "layer_names"):
        group = hdf5.get_member(root, name)
        with prefix_errors(f"layer {name!r}"):
            if arrays := [(path, hdf5.read_array(group, path)) for path in hdf5.read_names(group, "weight_names")]:
                stored[name] = arrays
    return stored


def _assign_legacy(model: Layer, stored: dict[str, list[tuple[str, Floats]]]) -> None:
    layers = list(filter(_has_variables, model.children))
    names = [layer.name for layer in layers]
    if len(layers) != len(stored):
        raise FormatError(
            f"the architecture has {len(layers)} layers with weights ({format_list(names)}), "
            f"but the file has weights for {len(stored)} ({format_list(list(stored))})"
        )
    # Weights saved from another instance of the model have other names. Like Keras, match those by position.
    for layer, name in zip(layers, names if set(names) == set(stored) else stored, strict=True):
        variables = _order_legacy_variables(layer)
        # A configuration omits whether a nested Keras 2 Sequential was frozen, and which layers are shared. Both change
        # the list of arrays, so match by name where the weight names identify every variable.
        by_name = {tuple(path.partition(":")[0].split("/")[-2:]): array for path, array in stored[name]}
        keys = [(variable.layer.name, variable.name) for variable in variables]
        is_identified = len(by_name) == len(stored[name]) and by_name.keys() == set(keys)
        arrays = [by_name[key] for key in keys] if is_identified else [array for _, array in stored[name]]
        _check_array_count(layer, len(variables), len(arrays))
        for variable, array in zip(variables, arrays, strict=True):
            variable.layer.weights[variable.name] = array


def _order_legacy_variables(layer: Layer) -> list[_Variable]:
    """List the variables of a layer or model as `trainable_weights + non_trainable_weights`."""
    if layer.keras_major >= 3:  # freezing the outermost layer disables the reordering
        variables = [variable for leaf in layer.iterate_leaves() for variable in _list_legacy_variables(leaf)]
        is_frozen = not layer.options.get("trainable", True)
        return variables if is_frozen else sorted(variables, key=lambda variable: not variable.is_trainable)
    variables = [variable for child in layer.children for variable in _order_legacy_variables(child)]
    variables = sorted(variables or _list_legacy_variables(layer), key=lambda variable: not variable.is_trainable)
    if layer.options.get("trainable", True):
        return variables
    return [variable._replace(is_trainable=False) for variable in variables]


def _list_legacy_variables(layer: Layer) -> list[_Variable]:
    variables = list_variables(layer)
    if layer.options.get("lora_rank"):  # only the current layout merges the LoRA factors into the kernel
        variables |= {"kernel": False, "lora_kernel_a": True, "lora_kernel_b": True}
    is_trainable = bool(layer.options.get("trainable", True))
    return [_Variable(layer, name, is_learned and is_trainable) for name, is_learned in variables.items()]


def _read_current(root: h5py.Group) -> dict[str, list[Floats]]:
    """Return the arrays of each object by its path, without the state of optimizers and metrics."""
    paths: list[str] = []
    root.visit(paths.append)  # follows hard links only
    variables = defaultdict(list)
    for path in paths:
        match = re.fullmatch(r"(?:(.*)/)?vars/(\d+)", path.replace("\\", "/"))
        if match and not _TRAINING_STATE.search(match[0]):
            variables[match[1] or "vars"].append((int(match[2]), path))
    return {owner: [hdf5.read_array(root, path) for _, path in sorted(own)] for owner, own in variables.items()}


def _parse_group_key(path: str) -> _GroupKey:
    """Return the key of a path that consists only of `layers/CLASS_N` components, and otherwise an empty key."""
    components = _CONTAINER.findall(path)
    if 2 * len(components) != path.count("/") + 1:
        return ()
    return tuple((kind, int(counter or 0)) for kind, counter in components)


def _assign_current(
    model: Layer, stored: dict[_GroupKey, list[Floats]], prefix: _GroupKey, visited: dict[str, list[Layer]]
) -> None:
    """Assign the arrays under `prefix`, and remove them from `stored`. `visited` lists the assigned leaves by name."""
    keys = _match_groups(model, stored, prefix, set(visited))
    for layer in filter(_has_variables, model.children):
        if layer in keys and layer.is_model:
            _assign_current(layer, stored, keys[layer], visited)
        elif layer in keys:
            names, arrays = list_variables(layer), stored.pop(keys[layer], [])
            _check_array_count(layer, len(names), len(arrays))
            layer.weights = dict(zip(names, arrays, strict=True))
            visited[layer.name].append(layer)
        else:
            for leaf in filter(list_variables, layer.iterate_leaves()):
                if len(visited[leaf.name]) != 1:
                    raise FormatError(f"layer {leaf.name!r} is shared, and several other layers have its name")
                leaf.weights = visited[leaf.name][0].weights


def _match_groups(
    model: Layer, stored: dict[_GroupKey, list[Floats]], prefix: _GroupKey, visited_names: set[str]
) -> dict[Layer, _GroupKey]:
    """Match the children of `model` to their groups. A shared layer has a group only where it first occurs.

    Keras versions differ in what advances the counter, so only the order of the counters is used.
    """
    layers, first_occurrences = defaultdict(list), defaultdict(list)
    for layer in filter(_has_variables, model.children):
        leaf_names = {leaf.name for leaf in layer.iterate_leaves() if list_variables(leaf)}
        layers[format_group_name(layer.kind)].append(layer)
        if not leaf_names <= visited_names:
            first_occurrences[format_group_name(layer.kind)].append(layer)
        visited_names |= leaf_names
    groups = sorted({key[len(prefix)] for key in stored if key[: len(prefix)] == prefix != key})
    keys: dict[Layer, _GroupKey] = {}
    for group_name, candidates in layers.items():
        own_groups = [group for group in groups if group[0] == group_name]
        owners = candidates if len(candidates) == len(own_groups) else first_occurrences[group_name]
        if len(owners) != len(own_groups):
            raise FormatError(
                f"model {model.name!r} has {len(candidates)} {candidates[0].kind} layers with weights, "
                f"but the file has weights for {len(own_groups)}"
            )
        keys |= {layer: (*prefix, group) for layer, group in zip(owners, own_groups, strict=True)}
    return keys
