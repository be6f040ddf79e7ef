"""Writing a network's weights under the keys of an original model, so that its `load_state_dict` accepts them."""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpalg.errors import FormatError, format_list, prefix_errors
from mlpalg.files import PathLike
from mlpalg.formats import safetensors
from mlpalg.formats.bare import BatchNorm, LayerNorm, Linear, Module, PReLU, Unsupported
from mlpalg.formats.bare.activations import get_next_index_name
from mlpalg.formats.bare.order import find_layer_orders, group_numbered_names
from mlpalg.formats.detection import Format, detect_format
from mlpalg.formats.pytorch.activations import ScaledActivation
from mlpalg.formats.pytorch.checkpoint import Model, find_models, join_names
from mlpalg.formats.pytorch.container import read_container
from mlpalg.formats.pytorch.modules import ModuleTree
from mlpalg.formats.pytorch.parameters import create_parameters
from mlpalg.formats.pytorch.stages import Stage, list_stages
from mlpalg.formats.pytorch.state_dict import group_tensors
from mlpalg.formats.reading import open_seekable, translate_parser_errors
from mlpalg.model.network import Network


def encode_like(network: Network, original_path: PathLike) -> bytes:
    """Return a safetensors file with exactly the keys of the original's state dict.

    Layers are matched by name, or else by position. Tensors outside the branch that `network` is are copied.
    """
    with prefix_errors(os.fspath(original_path)), translate_parser_errors():
        original = _Original(*_read_original(Path(original_path), network))
    stages = list_stages(network.output, original.list_names(BatchNorm))
    for kind in (Linear, LayerNorm, PReLU):
        original.match_stages(kind, stages)
    stages = original.complete_stages([stage for stage in stages if stage.name in original.list_names(stage.kind)])
    return safetensors.serialize_tensors(original.replace_tensors(stages, network.dtype), {"format": "pt"})


def _read_original(path: Path, network: Network) -> tuple[Model, str, bool]:
    """Return the model, the prefix of its layers' names, and whether its tensors are in the order of definition."""
    with open_seekable(path) as stream:
        match detect_format(stream):
            case Format.SAFETENSORS:
                return Model(safetensors.deserialize_tensors(stream.read())[0]), "", False
            case Format.PICKLE:
                models, _ = find_models(read_container(stream, path))
            case _:
                raise FormatError("`like=` takes a PyTorch or safetensors file")
    if len(models) == 1:
        return next(iter(models.values())), "", True
    names = [node.name for node in network.nodes if node.name]
    prefixes = [prefix for prefix in models if any(name.startswith(f"{prefix}.") for name in names)]
    if len(prefixes) != 1:
        raise FormatError(f"it holds several models ({format_list(list(models))}), and the network is not from one")
    return models[prefixes[0]], prefixes[0], True


class _Original:
    """The original model's modules and tensors, by the layer names that reading it would give."""

    def __init__(self, model: Model, prefix: str, is_definition_order: bool) -> None:
        tree = ModuleTree(model)
        if any(isinstance(step, ScaledActivation) and step.is_scaled for step in tree.steps.values()):
            raise FormatError("`like=` does not support CELU, Hardtanh, LogSigmoid or Softplus with a beta")
        self._tensors, self._prefix, self._is_definition_order = model.tensors, prefix, is_definition_order
        self._modules: dict[str, Module] = {join_names(prefix, name): each for name, each in tree.modules.items()}

    def list_names(self, kind: type) -> set[str]:
        return {name for name, module in self._modules.items() if isinstance(module, kind)}

    def match_stages(self, kind: type, all_stages: Sequence[Stage]) -> None:
        """Rename the stages of one kind after the original's modules, by position, unless they have those names."""
        names = self.list_names(kind)
        stages = [stage for stage in all_stages if stage.kind is kind]
        required = [stage for stage in stages if stage.name in names or not stage.is_optional]
        if required or len(stages) != len(names):
            stages = required
        are_names_unique = kind is PReLU or len({stage.name for stage in stages}) == len(
            stages
        )  # a PReLU may be shared
        if are_names_unique and all(stage.name in names for stage in stages):
            return
        if len(stages) != len(names):
            raise FormatError(
                f"the network has {len(stages)} {kind.__name__} layers, but the original has {len(names)}: "
                f"{format_list(sorted(names)) or 'none'}"
            )
        if kind is PReLU:
            ordered_names = [name for group in group_numbered_names(sorted(names)) for name in group]
        else:
            ordered_names = [name for name in self._find_order() if name in names]
        for stage, name in zip(stages, ordered_names, strict=True):
            stage.name = name

    def complete_stages(self, stages: list[Stage]) -> list[Stage]:
        """Add an identity for each batch norm that was folded away, unless `stages` is only one branch."""
        names = {stage.name for stage in stages}
        if not names >= self.list_names(Linear):
            self._check_branch(stages)
            return stages
        if missing_names := self.list_names(LayerNorm) - names:
            raise FormatError(f"the network lacks the original's LayerNorm {format_list(sorted(missing_names))}")
        if names >= self.list_names(BatchNorm):
            return stages
        stage_of = {stage.name: stage for stage in stages}
        width = len(next(stage for stage in stages if stage.kind is Linear).weight)
        order = self._find_order()
        for name in order:
            width = stage_of.setdefault(name, Stage(BatchNorm, name, np.ones(width), np.zeros(width))).bias.size
        for name, successor in pairwise(order):  # in a Sequential: Linear, BatchNorm, and then an activation's index
            is_adjacent = successor == get_next_index_name(name) and get_next_index_name(successor) not in order
            if is_adjacent and successor not in names:
                stage_of[name].following_batch_norm = stage_of[successor]
        return list(stage_of.values())

    def replace_tensors(self, stages: Sequence[Stage], dtype: np.dtype[Any]) -> dict[str, NDArray[Any]]:
        """Return the original's tensors with the stages' values. Keys that share a tensor still get equal values."""
        groups = {join_names(self._prefix, name): group for name, group in group_tensors(self._tensors).items()}
        self._move_biases(stages)
        replacements: dict[int, NDArray[Any]] = {}  # by the id of the original tensor
        for stage in stages:
            name, group = stage.name, groups.get(stage.name, {})
            with prefix_errors(f"layer {name!r}"):
                for key, values in create_parameters(stage, self._modules[name], group).items():
                    tensor = values.astype(dtype)
                    if not np.array_equal(replacements.setdefault(id(group[key]), tensor), tensor):
                        raise FormatError(
                            f"the original shares its {key} with another layer, but the values now differ"
                        )
        return {name: replacements.get(id(tensor), tensor) for name, tensor in self._tensors.items()}

    def _move_biases(self, stages: Sequence[Stage]) -> None:
        """Move the bias of each Linear layer that had none into a batch norm that directly follows it."""
        for stage in stages:
            module = self._modules[stage.name]
            if isinstance(module, Linear) and module.bias is None and stage.following_batch_norm:
                stage.following_batch_norm.fold_input_scale(np.ones(stage.bias.size), stage.bias)
                stage.bias = np.zeros(stage.bias.size)

    def _check_branch(self, stages: Sequence[Stage]) -> None:
        """Refuse a part of the original that would not fit between the tensors that are copied."""
        linear_stages = [stage for stage in stages if stage.kind is Linear]
        originals = [module for stage in linear_stages if isinstance(module := self._modules[stage.name], Linear)]
        outer_widths = (len(linear_stages[0].weight), linear_stages[-1].bias.size) if originals else None
        if not originals or outer_widths != (originals[0].widths[0], originals[-1].widths[1]):
            missing_names = sorted(self.list_names(Linear) - {stage.name for stage in stages})
            raise FormatError(
                f"the network lacks the original's layers {format_list(missing_names)}, "
                "and its input or output width differs from that of the layers that it replaces"
            )
        hidden_widths = {original.widths[1] for original in originals[:-1]}
        batch_norm_widths = {module.widths[0] for module in self._modules.values() if isinstance(module, BatchNorm)}
        if hidden_widths & batch_norm_widths and not any(stage.kind is BatchNorm for stage in stages):
            raise FormatError("the network is one branch of the original, and may have had its batch norms folded")

    def _find_order(self) -> list[str]:
        layers = {name: each for name, each in self._modules.items() if not isinstance(each, PReLU | Unsupported)}
        orders = find_layer_orders(layers, self._is_definition_order)
        if len(orders) != 1:
            raise FormatError(
                f"the network does not have all the original's layer names ({format_list(list(layers))}), "
                "and the order of those layers is not certain"
            )
        return orders[0]
