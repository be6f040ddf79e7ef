"""What a pickled module stores beyond its state dict: classes, options, and the call order of a Sequential."""

from dataclasses import replace

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.bare import BatchNorm, LayerNorm, Linear, Module, PReLU, Unsupported
from mlpalg.formats.bare.activations import PRELU, format_activation
from mlpalg.formats.pickles.records import Record, describe_value
from mlpalg.formats.pytorch.activations import ScaledActivation, translate_activation
from mlpalg.formats.pytorch.checkpoint import Model
from mlpalg.formats.pytorch.state_dict import recognize_modules
from mlpalg.formats.reading import MAX_WIDTH
from mlpalg.graph.activations import LINEAR

type Step = Module | ScaledActivation

_SEQUENTIAL_CLASSES = {"Sequential", "DataParallel", "DistributedDataParallel"}
_COLLECTION_CLASSES = {"ModuleList", "ModuleDict"}


class ModuleTree:
    """The modules of a model. For a state dict, these are only the ones that have tensors.

    Attributes:
        steps: What each module computes, in the order of definition. Containers and custom classes have no entry,
            unless they have tensors of their own.
        custom_classes: The class of each module whose `forward` is not one of torch.nn.
    """

    def __init__(self, model: Model) -> None:
        self._records = model.modules
        self._parent_names = {name.rpartition(".")[0] for name in model.modules if name}
        self.custom_classes = {name: record.name for name, record in model.modules.items() if _is_custom(record)}
        recognized = recognize_modules(model.tensors)
        translated = {name: self._translate_module(name, recognized.get(name)) for name in model.modules}
        self.steps: dict[str, Step] = {name: step for name, step in translated.items() if step is not None}
        self.steps |= {name: module for name, module in recognized.items() if name not in self.steps}
        self.steps |= {name: Unsupported(f"the tensor {name!r}") for name in model.unsaved_tensor_names}

    @property
    def is_complete(self) -> bool:
        """Whether the file stores the whole computation, which is then `steps` in order."""
        return bool(self._records) and not self.custom_classes

    @property
    def modules(self) -> dict[str, Module]:
        """The steps that are not activations, and the activations that `activations=` cannot express."""
        return {
            name: self._describe_unsupported(name) if isinstance(step, ScaledActivation) else step
            for name, step in self.steps.items()
            if not isinstance(step, ScaledActivation) or step.is_scaled
        }

    def list_sequences(self) -> list[list[str]]:
        """Return each run of steps that are called in turn, because they are in the same outermost Sequential."""
        sequences: list[list[str]] = [[]]
        outermost_names: dict[str, str] = {}
        previous_outermost = None
        for name in self._records:
            parent = name.rpartition(".")[0]
            outermost_names[name] = outermost_names[parent] if self._is_in_sequential(name) else name
            if outermost_names[name] != previous_outermost or name in self.custom_classes:
                sequences.append([])
            previous_outermost = None if name in self.custom_classes else outermost_names[name]
            if name in self.steps:
                sequences[-1].append(name)
        return sequences

    def find_stored_activations(self) -> dict[str, str]:
        """Return the entry of `activations=` for each layer whose activation is in a Sequential with it."""
        entries: dict[str, str] = {}
        for sequence in self.list_sequences():
            layer_name = None
            for name in sequence:
                match self.steps[name]:
                    case Linear() | BatchNorm() | LayerNorm():
                        if layer_name is not None:
                            entries.setdefault(layer_name, "linear")
                        layer_name = name
                    case PReLU() if layer_name is not None:
                        entries[layer_name] = PRELU
                    case ScaledActivation(activation) if layer_name is not None and activation != LINEAR:
                        if layer_name in entries:
                            raise FormatError(f"layer {layer_name!r} has two activations; `activations=` takes one")
                        entries[layer_name] = format_activation(activation)
        return entries

    def list_defined_activations(self) -> list[str]:
        """Return the activation modules outside any Sequential, which a custom `forward` may call anywhere."""
        records = [
            record for name, record in self._records.items() if name not in self.steps and not _is_custom(record)
        ]
        functions = [translate_activation(record.class_name, record.attributes) for record in records]
        return [
            format_activation(function.activation)
            for function in functions
            if function is not None and not function.is_scaled and function.activation != LINEAR
        ]

    def _is_in_sequential(self, name: str) -> bool:
        parent = name.rpartition(".")[0]
        return (
            bool(name) and parent not in self.custom_classes and self._records[parent].class_name in _SEQUENTIAL_CLASSES
        )

    def _describe_unsupported(self, name: str) -> Unsupported:
        return Unsupported(f"the module {name!r} ({self._records[name].class_name})")

    def _translate_module(self, name: str, recognized: Module | None) -> Step | None:
        """Check the module that was recognized from the tensors against the class, and add the class's options."""
        record = self._records[name]
        if hook_names := _list_hooks(record):
            return Unsupported(f"the module {name!r} with the forward hook {hook_names[0]}")
        if name in self.custom_classes or record.class_name in _SEQUENTIAL_CLASSES:
            return recognized
        match record.class_name, recognized, record.attributes:
            case ("Linear" | "NonDynamicallyQuantizableLinear", Linear(), _) | ("PReLU", PReLU(), _):
                return recognized
            case "BatchNorm1d" | "SyncBatchNorm", BatchNorm() as batch_norm, {"eps": float(epsilon) | int(epsilon)}:
                return replace(batch_norm, epsilon=epsilon)
            case "LayerNorm", _, {"eps": float(epsilon) | int(epsilon), "normalized_shape": shape}:
                return _translate_layer_norm(recognized, shape, epsilon) or self._describe_unsupported(name)
            case class_name, None, attributes if name not in self._parent_names:
                if name and not self._is_in_sequential(name):  # a loss, or an activation that forward may call anywhere
                    return None
                return translate_activation(class_name, attributes) or self._describe_unsupported(name)
            case _:
                return self._describe_unsupported(name)


def _translate_layer_norm(recognized: Module | None, shape: object, epsilon: float) -> LayerNorm | None:
    match recognized, shape:
        case LayerNorm() as layer_norm, _:
            return replace(layer_norm, epsilon=epsilon)
        case PReLU(gain), _:  # bias=False
            return LayerNorm(gain, np.zeros(gain.size), epsilon)
        case None, (int(width),) if 0 < width <= MAX_WIDTH:  # elementwise_affine=False
            return LayerNorm(np.broadcast_to(1.0, width), np.broadcast_to(0.0, width), epsilon)
        case _:
            return None


def _is_custom(record: Record) -> bool:
    is_standard = record.name.startswith(("torch.nn.modules.", "torch.nn.parallel."))
    return not is_standard or record.class_name in {"Module", *_COLLECTION_CLASSES} or "forward" in record.attributes


def _list_hooks(record: Record) -> list[str]:
    """Return the forward hooks other than those of pruning and weight normalization, which the tensors show."""
    hook_dicts = [record.attributes.get(key) for key in ("_forward_pre_hooks", "_forward_hooks")]
    names = [describe_value(hook) for hooks in hook_dicts if isinstance(hooks, dict) for hook in hooks.values()]
    return [name for name in names if not name.startswith("torch.nn.utils.")]
