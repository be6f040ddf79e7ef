"""Finding the models in a pickled object: state dicts and modules, at the root or inside dicts and lists."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from mlpalg.errors import FormatError, format_list, prefix_errors
from mlpalg.formats.pickles.records import Record, describe_value
from mlpalg.formats.pytorch.container import Container
from mlpalg.formats.pytorch.tensors import TensorReader, is_tensor

MAX_ENTRIES = 500_000  # attributes, parameters and buffers; those of a shared module count once for each of its names

_MAX_NAME_LENGTH = 500
_MAX_CHECKPOINT_DEPTH = 3
_MAX_SEARCHED_LIST_LENGTH = 100  # a longer one is a history of losses or metrics
_TORCHSCRIPT_PREFIX = "__torch__."
_WEIGHT_SUFFIXES = (".weight", ".weight_orig", ".weight_v", ".weight.original", ".weight.original1")

type _KeyPath = tuple[str, ...]


@dataclass
class Model:
    """A state dict or a module, by qualified names in the order of their definition.

    Attributes:
        tensors: What `state_dict()` returns.
        modules: The record of each module, with the root as "". A state dict has none.
        unsaved_tensor_names: Tensors of a module that `state_dict()` leaves out.
    """

    tensors: dict[str, NDArray[Any]] = field(default_factory=dict)
    modules: dict[str, Record] = field(default_factory=dict)
    unsaved_tensor_names: list[str] = field(default_factory=list)


def join_names(*names: str) -> str:
    return ".".join(filter(None, names))


def find_models(container: Container) -> tuple[dict[str, Model], list[str]]:
    """Return the models by their path in the checkpoint, and the paths of the other entries that are not scalars."""
    candidates, other_paths = _ModelReader(container.tensor_reader).search_checkpoint(container.root)
    if not candidates:
        keys = [path[0] for path in other_paths if len(path) == 1] if isinstance(container.root, dict) else []
        contents = f"a dict of {format_list(keys)}" if keys else f"a {describe_value(container.root)}"
        raise FormatError(f"it is a pickle of {contents}, with no PyTorch state dict, module or scikit-learn model")
    ancestors = {path[:length] for path in candidates for length in range(len(path))}
    sibling_paths = [path for path in other_paths if path not in ancestors and path[:-1] in ancestors]
    return _drop_contained_models(candidates), [join_names(*path) for path in sibling_paths]


def _drop_contained_models(candidates: dict[_KeyPath, Model]) -> dict[str, Model]:
    """Leave out a model whose tensors all belong to a larger one, or to a module that it is the state dict of."""
    models: dict[str, Model] = {}
    tensor_ids: set[int] = set()
    for path, model in sorted(candidates.items(), key=lambda item: (-len(item[1].tensors), not item[1].modules)):
        own_ids = {id(tensor) for tensor in model.tensors.values()}
        if not models or not own_ids <= tensor_ids:
            models[join_names(*path)] = model
            tensor_ids |= own_ids
    return models


def _is_module(value: Any) -> bool:
    return isinstance(value, Record) and ("_modules" in value.attributes or value.name.startswith(_TORCHSCRIPT_PREFIX))


class _ModelReader:
    """Traverses parsed values, within limits that end the traversal of shared or cyclic ones."""

    def __init__(self, tensor_reader: TensorReader) -> None:
        self._tensor_reader = tensor_reader
        self._entry_count = 0

    def search_checkpoint(self, root: Any) -> tuple[dict[_KeyPath, Model], list[_KeyPath]]:
        """Return the models in nested dicts and lists, and the paths of the other values that were visited."""
        models: dict[_KeyPath, Model] = {}
        other_paths = []
        pending: deque[tuple[_KeyPath, Any]] = deque([((), root)])
        while pending:
            path, value = pending.popleft()
            entries = self._list_checkpoint_entries(value)
            if _is_module(value):
                models[path] = self._read_module(value)
            elif any(f".{key}".endswith(_WEIGHT_SUFFIXES) and is_tensor(entry) for key, entry in entries):
                models[path] = Model(self._read_tensors("", entries))
            else:
                other_paths.append(path)
                if len(path) < _MAX_CHECKPOINT_DEPTH:
                    pending.extend(((*path, key), entry) for key, entry in entries)
        return models, other_paths

    def _list_checkpoint_entries(self, value: Any) -> list[tuple[str, Any]]:
        """Return the entries of a dict or short list that are not scalars."""
        if isinstance(value, list | tuple) and len(value) <= _MAX_SEARCHED_LIST_LENGTH:
            value = dict(enumerate(value))
        entries = self._list_entries(value.dict_items if isinstance(value, Record) else value)
        return [(key, entry) for key, entry in entries if not isinstance(entry, int | float | str | bytes | None)]

    def _read_module(self, root: Record) -> Model:
        model = Model()
        pending = [("", root)]
        while pending:
            name, module = pending.pop()
            if len(name) > _MAX_NAME_LENGTH:
                raise FormatError(f"its modules are cyclic, or a name is longer than {_MAX_NAME_LENGTH} characters")
            children = self._add_module(model, name, module)
            pending.extend((join_names(name, key), child) for key, child in reversed(children) if _is_module(child))
        return model

    def _add_module(self, model: Model, name: str, module: Record) -> list[tuple[str, Any]]:
        """Add a module and its own tensors to `model`, and return its children."""
        attributes = self._list_entries(module.attributes)
        if module.name.startswith(_TORCHSCRIPT_PREFIX):  # its options are constants in its code, which is not read
            model.tensors |= self._read_tensors(name, attributes)
            return attributes
        model.modules[name] = module
        parameters, buffers, children = (
            self._list_entries(module.attributes.get(key)) for key in ("_parameters", "_buffers", "_modules")
        )
        unsaved_keys = module.attributes.get("_non_persistent_buffers_set")
        unsaved_keys = unsaved_keys if isinstance(unsaved_keys, set) else set()
        saved = [(key, entry) for key, entry in parameters + buffers if key not in unsaved_keys]
        model.tensors |= self._read_tensors(name, saved)
        unsaved = [(key, entry) for key, entry in buffers if key in unsaved_keys]
        if not module.name.startswith("torch.nn."):  # in torch.nn, a tensor attribute caches a reparametrized weight
            unsaved += attributes
        model.unsaved_tensor_names += [join_names(name, key) for key, entry in unsaved if is_tensor(entry)]
        return children

    def _read_tensors(self, module_name: str, entries: list[tuple[str, Any]]) -> dict[str, NDArray[Any]]:
        tensors = {}
        for key, entry in entries:
            if is_tensor(entry):
                name = join_names(module_name, key)
                with prefix_errors(f"tensor {name!r}"):
                    tensors[name] = self._tensor_reader.read_tensor(entry)
        return tensors

    def _list_entries(self, value: Any) -> list[tuple[str, Any]]:
        """Return the items of a dict with their keys as strings. Any other value has none."""
        if not isinstance(value, dict):
            return []
        self._entry_count += len(value)
        if self._entry_count > MAX_ENTRIES:
            raise FormatError(f"it has more than {MAX_ENTRIES:,} entries and module attributes, which is the limit")
        return [(str(key), entry) for key, entry in value.items() if isinstance(key, str | int)]
