"""Reading a PyTorch state dict, checkpoint or pickled module."""

from collections.abc import Mapping
from contextlib import nullcontext

from mlpalg.errors import FormatError, format_list, prefix_errors
from mlpalg.formats.bare import Module, PReLU, Unsupported, build_chain_from_weights, create_input
from mlpalg.formats.bare.layers import format_load_call
from mlpalg.formats.pytorch.activations import ScaledActivation
from mlpalg.formats.pytorch.checkpoint import find_models, join_names
from mlpalg.formats.pytorch.container import Container
from mlpalg.formats.pytorch.modules import ModuleTree, Step
from mlpalg.formats.reading import ReadOptions
from mlpalg.graph.nodes import Node
from mlpalg.model.network import Network


def read_network(container: Container, options: ReadOptions) -> Network:
    models, other_entries = find_models(container)
    options.ignored_tensors.extend(other_entries)
    trees = {path: ModuleTree(model) for path, model in models.items()}
    if len(trees) > 1:
        return Network(_build_selected_model(trees, options))
    (tree,) = trees.values()
    if tree.is_complete:
        return Network(_build_sequential(tree.steps))
    custom_class = next(iter(tree.custom_classes.values()), None)
    with prefix_errors(f"the forward method of {custom_class} is not in the file") if custom_class else nullcontext():
        modules, stored_activations = tree.modules, tree.find_stored_activations()
        is_ordered = any(modules.keys() <= set(sequence) for sequence in tree.list_sequences())
        output = build_chain_from_weights(
            modules,
            options,
            is_ordered,
            is_definition_order=True,
            stored_activations=stored_activations,
            defined_activations=tree.list_defined_activations(),
        )
    return Network(output)


def _build_selected_model(trees: Mapping[str, ModuleTree], options: ReadOptions) -> Node:
    """Read a checkpoint with several models. Each layer's name starts with the path of its model."""
    if options.layers is None:
        example = format_load_call(layers=[next(iter(trees))])
        raise FormatError(f"it holds several models: {format_list(list(trees))}. Select one, as in {example}")
    modules: dict[str, Module] = {}
    stored_activations: dict[str, str] = {}
    for path, tree in trees.items():
        modules |= {join_names(path, name): module for name, module in tree.modules.items()}
        stored_activations |= {join_names(path, name): text for name, text in tree.find_stored_activations().items()}
    return build_chain_from_weights(modules, options, is_definition_order=True, stored_activations=stored_activations)


def _build_sequential(steps: Mapping[str, Step]) -> Node:
    layers = [step for step in steps.values() if not isinstance(step, ScaledActivation | PReLU | Unsupported)]
    supported_steps = {name: step for name, step in steps.items() if not isinstance(step, Unsupported)}
    if descriptions := [step.description for step in steps.values() if isinstance(step, Unsupported)]:
        raise FormatError(f"it holds {format_list(descriptions)}, which mlpalg does not read")
    if not layers:
        raise FormatError("it holds no dense layer")
    node: Node = create_input(layers)
    for name, step in supported_steps.items():
        with prefix_errors(f"module {name!r}"):
            node = step.build_node(node)
        if not isinstance(step, ScaledActivation):
            node = node.with_name(name or None)
    return node
