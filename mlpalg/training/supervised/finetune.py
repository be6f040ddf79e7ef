"""Training an existing network further, optionally with frozen layers or a new last layer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlpalg.errors import MlpalgError, OperandError
from mlpalg.graph import build, output_analysis
from mlpalg.graph.activations import SIGMOID, SOFTMAX
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.evaluation import Program
from mlpalg.graph.log_odds import build_logarithm
from mlpalg.graph.nodes import Activate, Dense, Node
from mlpalg.graph.traversal import fold_graph, list_nodes, traverse_post_order
from mlpalg.model.layers import find_layer
from mlpalg.model.network import Network
from mlpalg.model.output_spec import OutputSpec, Task
from mlpalg.parallel import limit_blas_threads
from mlpalg.training.early_stopping import EarlyStopping, split_rows, validate_schedule
from mlpalg.training.features.rows import sample_indices
from mlpalg.training.progress import ProgressCallback, ignore_progress, scale_progress
from mlpalg.training.supervised.heads import infer_heads
from mlpalg.training.supervised.inputs import read_for_network
from mlpalg.training.supervised.targets import (
    HeadTargets,
    combine_targets,
    encode_existing_targets,
    encode_new_targets,
    score_heads,
)
from mlpalg.training.supervised.train import TrainingReport, fit_chain
from mlpalg.training.trainer import Trainer
from mlpalg.transforms import formula

# Relative to the spread of each layer's inputs and outputs. The first can undo a fit that is already close.
_LEARNING_RATES = 0.02, 0.0005
_CALIBRATION_ROW_COUNT = 2000
_MIN_PROBABILITY = 1e-6  # bounds the gradient of a logarithm
_MIN_RELATIVE_RANGE = 1e-3


@limit_blas_threads()
def finetune(
    network: Network,
    x: Any,
    y: Any = None,
    *,
    label: str | Sequence[str] | None = None,
    freeze_to: str | int | None = None,
    new_head: bool = False,
    task: Task | None = None,
    positive: object = None,
    classes: Sequence[str] | None = None,
    validation: float = 0.1,
    epochs: int | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    report: Callable[[TrainingReport], object] | None = None,
) -> Network:
    """Return the same graph with its Dense layers trained further. Normalization layers and the schema stay fixed.

    The validation rows are never trained on, so the report is that of the returned network.

    Args:
        x: Raw rows, as the network takes them.
        y: A label for each row, or rows × labels.
        label: Instead of `y`, the label columns of `x`.
        freeze_to: The name or index of a layer. It and all earlier layers keep their weights.
        new_head: Whether to replace the last Dense layer by one for these labels.
        task: The task of the new head, or of a network whose task is unknown. By default the labels show it.
        positive: For a new head, the label of the positive class.
        classes: For a new head, the classes in output order. Otherwise, the label of each existing output.
        validation: The share of each class that is held out, for early stopping and for the report.
        epochs: The maximum number of epochs before the cool-down.
    """
    validate_schedule(validation, epochs)
    _, rows, labels = read_for_network(network, x, y, label)
    rng = np.random.default_rng(seed)
    frozen = _list_frozen_nodes(network, freeze_to)
    if new_head:
        targets = encode_new_targets(*infer_heads(labels, rows, task, positive, classes))
    else:
        targets = encode_existing_targets(_apply_label_options(network, task, positive, classes), labels)
    split = split_rows(targets[0].strata, validation, rng)
    if new_head:
        initial = _replace_head(network, rows, targets, split[0], rng)
    else:
        initial = replace(network, output_spec=replace(network.output_spec, heads=tuple(each.head for each in targets)))
    output, epoch_count = _train_layers(initial, frozen, rows, targets, split, epochs, rng, progress)
    expression = formula.format_call("finetune", [network])
    result = replace(initial, output=output, expression=expression, epsilon=None, sketches=(), origin=None)
    if report:
        scores = [score_heads(each, targets, rows, split[1]) for each in (result, initial)]
        report(TrainingReport(len(rows), len(split[1]), epoch_count, *scores))
    return result


def _list_frozen_nodes(network: Network, freeze_to: str | int | None) -> set[Node]:
    if freeze_to is None:
        return set()
    count = network.layers.index(find_layer(network.layers, freeze_to)) + 1
    return {layer.node for layer in network.layers[:count]}


def _apply_label_options(
    network: Network, task: Task | None, positive: object, classes: Sequence[str] | None
) -> Network:
    """Return the network with the task and class names that the caller gave for its existing outputs."""
    if positive is not None:
        raise MlpalgError("`positive=` needs `new_head=True`. Name the labels of existing outputs with `classes=`")
    if task is not None:
        if network.task not in ("unknown", task) and not network.head.is_task_assumed:
            raise MlpalgError(f"the task of {network.title} is {network.task}. Changing it needs `new_head=True`")
        network = network.with_head(replace(network.head, task=task, is_task_assumed=False))
    return network if classes is None else network.with_classes(classes)


def _replace_head(
    network: Network, rows: Floats, targets: Sequence[HeadTargets], indices: Integers, rng: np.random.Generator
) -> Network:
    """Replace the last Dense layers by one that is fitted alone to `rows[indices]`.

    The gradients of a random head would distort the pretrained features (Kumar et al., LP-FT).
    """
    tail = traverse_post_order([network.output], lambda node: () if isinstance(node, Dense) else node.sources)
    old_layers = [node for node in tail if isinstance(node, Dense)]
    if not old_layers:
        raise OperandError(f"{network.title} has no Dense layer for `new_head=True` to replace")
    features = build.concat(list(dict.fromkeys(layer.source for layer in old_layers)))
    subset = [each._replace(values=each.values[indices]) for each in targets]
    values = _mask_inactive_features(Program(features)(rows[indices]), features)
    head, _ = fit_chain(values, subset, (), "relu", 0.1, None, rng, ignore_progress)

    def attach(node: Node, sources: list[Node]) -> Node:
        attached = node.with_sources(sources) if sources else features
        return attached.with_name(old_layers[0].name) if isinstance(node, Dense) else attached

    heads = tuple(each.head for each in targets)
    if len(heads) == len(network.heads) == 1:
        heads = (replace(heads[0], name=network.head.name),)
    return replace(network, output=fold_graph(head, attach), output_spec=OutputSpec(heads))


def _mask_inactive_features(values: Floats, features: Node) -> Floats:
    """Zero the hidden units that barely vary. Standardizing them would give weights that explode on other rows."""
    if all(node.is_affine for node in list_nodes(features)[1:]):
        return values  # raw features have units of their own
    ranges = np.ptp(values, axis=0)
    return np.where(ranges > _MIN_RELATIVE_RANGE * np.quantile(ranges, 0.9), values, 0)


class _LossInput(NamedTuple):
    """The node that a head's loss reads, and the Dense layers that may be trained for it."""

    node: Node
    is_softmax: bool
    trainable: Collection[Node]


def _build_loss_input(network: Network, targets: HeadTargets) -> _LossInput:
    """Return the logits or standardized values of a single-head network."""
    if network.task == "regression":
        gain, offset = targets.compute_scaling()
        return _LossInput(build.standardize(network.output, offset, 1 / gain), False, network.nodes)
    probabilities = network.require_probabilities()
    is_softmax = targets.has_classes and network.outputs > 1 and output_analysis.sums_to_one(probabilities)
    if output_analysis.is_activation(probabilities, SOFTMAX if is_softmax else SIGMOID):
        return _LossInput(probabilities.source, is_softmax, network.nodes)
    # A gate, an ensemble or [1 − p, p]. Training the layers that mix probabilities would invalidate them.
    mixing = traverse_post_order([probabilities], lambda node: () if isinstance(node, Activate) else node.sources)
    logits = build_logarithm(probabilities, _MIN_PROBABILITY)
    if not is_softmax:
        negative = build.scale(build_logarithm(build.scale(probabilities, -1, 1), _MIN_PROBABILITY), -1)
        logits = build.reduce([logits, negative], "sum")
    return _LossInput(logits, is_softmax, set(network.nodes).difference(mixing))


def _find_bias_free_layers(network: Network) -> list[Dense]:
    """Return the layers whose bias is zero. If that is all of them, the network is only initialized, and has biases."""
    layers = [node for node in network.nodes if isinstance(node, Dense)]
    bias_free = [layer for layer in layers if not layer.bias.any()]
    return bias_free if len(bias_free) < len(layers) else []


def _train_layers(
    network: Network,
    frozen: Collection[Node],
    rows: Floats,
    targets: Sequence[HeadTargets],
    split: tuple[Integers, Integers],
    epochs: int | None,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> tuple[Node, int]:
    """Return the trained output and the number of epochs. If the loss rises, start again at a lower learning rate."""
    loss_inputs = list(map(_build_loss_input, network.head_networks, targets, strict=True))
    trainable = {node for each in loss_inputs for node in each.trainable if isinstance(node, Dense)}.difference(frozen)
    if not trainable:
        raise OperandError(f"{network.title} has no Dense layer left to train. Give an earlier layer as `freeze_to=`")
    loss, target_matrix = combine_targets(targets, [each.is_softmax for each in loss_inputs])
    training_indices, validation_indices = split
    calibration_rows = rows[training_indices[sample_indices(len(training_indices), _CALIBRATION_ROW_COUNT, rng)]]
    output = build.concat([each.node for each in loss_inputs])
    bias_free = _find_bias_free_layers(network)
    baseline_loss = sum(each.compute_baseline_loss() for each in targets)
    monitored = validation_indices if len(validation_indices) else training_indices
    for learning_rate in _LEARNING_RATES:
        trainer = Trainer(output, loss, trainable=trainable, calibration_rows=calibration_rows, bias_free=bias_free)
        training = EarlyStopping(
            trainer, rows, target_matrix.astype(rows.dtype), learning_rate, baseline_loss, rng, epochs
        )
        initial_loss = training.compute_loss(monitored)
        training.train(training_indices, validation_indices, scale_progress(progress, 0, 0.7))
        training.cool_down(training_indices, scale_progress(progress, 0.7, 1))
        if training.compute_loss(monitored) <= initial_loss:
            break
        progress = ignore_progress
    return trainer.build_output(network.output), training.epoch_count
