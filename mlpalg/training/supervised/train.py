"""Training a new classifier or regressor on labelled rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlpalg.errors import DataError
from mlpalg.graph import build
from mlpalg.graph.activations import SIGMOID
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Input, Node
from mlpalg.model.label_mapping import LabelMapper
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head, OutputSpec, Task
from mlpalg.parallel import limit_blas_threads
from mlpalg.training.chains import (
    Layer,
    build_standardized_chain,
    extract_layers,
    get_trainable_activation,
    initialize_chain,
)
from mlpalg.training.early_stopping import BATCH_SIZE, EarlyStopping, split_rows, validate_schedule
from mlpalg.training.features.aggregates import compute_sketches
from mlpalg.training.features.scaling import append_clipped_features, standardize_features
from mlpalg.training.progress import ProgressCallback, ignore_progress, scale_progress
from mlpalg.training.supervised.augmentation import build_jitter
from mlpalg.training.supervised.heads import infer_heads
from mlpalg.training.supervised.inputs import read_for_training
from mlpalg.training.supervised.targets import (
    HeadTargets,
    ValidationScore,
    combine_targets,
    encode_new_targets,
    score_heads,
)
from mlpalg.training.trainer import Trainer

_MINORITY_SAMPLE_COUNT = 5000  # rows outside the largest class that the cool-down should process
_MAX_MINORITY_EPOCHS = 60
_REFERENCE_FAN_IN = 64
_MIN_RELATIVE_EIGENVALUE = 1e-10
_OUTPUT_ACTIVATIONS = {"binary": "sigmoid", "multiclass": "softmax", "multilabel": "sigmoid", "regression": "linear"}


class _Hyperparameters(NamedTuple):
    learning_rate: float
    full_batch_boost: float  # the relative increase of the rate if a batch holds all rows, and so has no sampling noise
    decay_per_feature: float  # the weight decay is this, times features / rows
    max_weight_decay: float


_CLASSIFICATION = _Hyperparameters(0.007, 1, 10, 0.3)
_REGRESSION = _Hyperparameters(0.015, 0, 30, 1.0)


class TrainingReport(NamedTuple):
    """The result of training.

    Attributes:
        held_out: The number of validation rows.
        epochs: The number of epochs before the cool-down.
        scores: Each head's score on the validation rows, from before it trained on them. Empty if there are none.
        initial_scores: For `finetune`, the scores of the network as it was given, or with a new head fitted alone.
    """

    rows: int
    held_out: int
    epochs: int
    scores: tuple[ValidationScore, ...]
    initial_scores: tuple[ValidationScore, ...] = ()

    @property
    def accuracy(self) -> float | None:
        """The validation accuracy of the first head."""
        return self.scores[0].accuracy if self.scores else None


@limit_blas_threads()
def train(
    x: Any,
    y: Any = None,
    *,
    label: str | Sequence[str] | None = None,
    task: Task | None = None,
    hidden: Sequence[int] = (128,),
    activation: str = "relu",
    positive: object = None,
    classes: Sequence[str] | None = None,
    validation: float = 0.1,
    epochs: int | None = None,
    features: Sequence[str] | None = None,
    sketch: bool = False,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    report: Callable[[TrainingReport], object] | None = None,
) -> Network:
    """Return a classifier or regressor that takes raw rows like those of `x`.

    Training stops when the loss on a validation split stops falling, and ends with a cool-down on all rows.

    Args:
        x: Rows × features, or a table (a data frame, a mapping of columns or a path) with text and missing values.
        y: A label for each row, or rows × labels.
        label: Instead of `y`, the label columns of `x`.
        task: By default, what the labels show: classes, Boolean columns, or measurements.
        hidden: The widths of the hidden layers. With none, the model is linear.
        positive: The label of the positive class. All others are then negative.
        classes: The classes in output order; by default the sorted labels.
        validation: The share of each class that is held out for early stopping. With 0, the training loss decides.
        epochs: The maximum number of epochs before the cool-down.
        features: The names of the columns of an array.
        sketch: Whether to store a statistical summary of the rows, which `merge` and `compress` can use.

    >>> net = train([[0], [1], [2], [7], [8], [9]], ["low"] * 3 + ["high"] * 3, positive="high")
    >>> net.classes, net.decide([[1.5], [7.5]]).tolist()
    (('low', 'high'), [0, 1])
    """
    validate_schedule(validation, epochs)
    schema, rows, labels = read_for_training(x, y, label, features)
    heads, columns = infer_heads(labels, rows, task, positive, classes)
    targets = encode_new_targets(heads, columns)
    rng = np.random.default_rng(seed)
    output, result = fit_chain(rows, targets, hidden, activation, validation, epochs, rng, progress)
    if report:
        report(result)
    network = Network(output, schema, OutputSpec(heads))
    if not sketch:
        return network
    has_classes = len(targets) == 1 and targets[0].has_classes
    groups = np.array(_name_sketches(heads[0], columns[0].format_labels()))[columns[0].codes] if has_classes else None
    return replace(network, sketches=compute_sketches(rows, groups, seed))


def _name_sketches(head: Head, labels: Sequence[str]) -> list[str]:
    """Return the class of each label. The classes that a binary head treats as negative keep their own names."""
    if head.known_labels or not head.classes:
        return list(labels)
    mapper = LabelMapper(head)
    return [head.classes[mapper.map_label(label)] for label in labels]


class _Features(NamedTuple):
    """The rows as the first layer sees them in training: (source − center) · factor, times `basis` if there is one."""

    values: Floats
    source: Node
    center: Floats
    factor: Floats
    basis: Floats | None


def _prepare_features(rows: Floats, allow_clipping: bool) -> _Features:
    extended, source = append_clipped_features(rows) if allow_clipping else (rows, Input(rows.shape[1], rows.dtype))
    values, center, factor = standardize_features(extended)
    if not factor.any():
        raise DataError("all rows have the same features, so nothing predicts the labels")
    if values.shape[1] <= 2 * len(values):
        return _Features(values, source, center, factor, None)
    # Gradients lie in the span of the rows, which is far smaller than the feature space. Its orthonormal basis nearest
    # to the rows themselves has coordinates of equal variance, whereas Adam would whiten principal components.
    precise_values = values.astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(precise_values @ precise_values.T)
    is_kept = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    factors = np.sqrt(len(values) / values.shape[1] / eigenvalues[is_kept])
    inverse_root = (factors * eigenvectors[:, is_kept]) @ eigenvectors[:, is_kept].T
    basis = (precise_values.T @ inverse_root).astype(np.float32)
    return _Features(values @ basis, source, center, factor, basis)


def _initialize_training(
    rows: Floats,
    targets: Sequence[HeadTargets],
    hidden: Sequence[int],
    activation: str,
    epochs: int | None,
    rng: np.random.Generator,
) -> EarlyStopping:
    widths = [*hidden, sum(each.head.width for each in targets)]
    chain = initialize_chain(rows, widths, activation, rng, last_gain=0.1)
    loss, target_matrix = combine_targets(targets, [each.head.task == "multiclass" for each in targets])
    settings = _REGRESSION if targets[0].head.task == "regression" else _CLASSIFICATION
    # Adam moves every weight by about the learning rate, so a unit with many inputs needs a lower one.
    fan_in = max([rows.shape[1], *hidden[:-1]])
    max_factor = 1 + settings.full_batch_boost * min(1, BATCH_SIZE / len(rows))
    learning_rate = settings.learning_rate * min(max_factor, math.sqrt(_REFERENCE_FAN_IN / fan_in))
    weight_decay = min(settings.max_weight_decay, settings.decay_per_feature * rows.shape[1] / len(rows))
    trainer = Trainer(chain, loss, weight_decay=weight_decay)
    baseline_loss = sum(each.compute_baseline_loss() for each in targets)
    training = EarlyStopping(trainer, rows, target_matrix.astype(np.float32), learning_rate, baseline_loss, rng, epochs)
    if len(targets) == 1 and targets[0].has_classes:
        training.augment = build_jitter(rows, targets[0].strata, rng)
    return training


def fit_chain(
    rows: Floats,
    targets: Sequence[HeadTargets],
    hidden: Sequence[int],
    activation: str,
    validation: float,
    epochs: int | None,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> tuple[Node, TrainingReport]:
    """Train new layers on encoded rows, and return their output, with each head's activation."""
    # A linear model stays linear, and the published construction needs a plain sigmoid chain.
    features = _prepare_features(rows, bool(len(hidden)) and get_trainable_activation(activation) != SIGMOID)
    training = _initialize_training(features.values, targets, hidden, activation, epochs, rng)
    strata = targets[0].strata
    training_indices, validation_indices = split_rows(strata, validation, rng)
    training.train(training_indices, validation_indices, scale_progress(progress, 0, 0.7))
    checkpoint = _activate_heads(build.chain(_extract_layers(training.trainer, targets, activation)), targets)
    spec = OutputSpec(tuple(each.head for each in targets))
    scores = score_heads(Network(checkpoint, output_spec=spec), targets, features.values, validation_indices)
    # If one class has nearly all rows, too few of the others were held out for early stopping to wait for them.
    minority_count = len(rows) - np.bincount(strata).max()
    min_epochs = min(_MAX_MINORITY_EPOCHS, _MINORITY_SAMPLE_COUNT / minority_count) if minority_count else 1
    training.cool_down(np.arange(len(rows)), scale_progress(progress, 0.7, 1), min_epochs)
    report = TrainingReport(len(rows), len(validation_indices), training.epoch_count, scores)
    chain = _build_raw_chain(_extract_layers(training.trainer, targets, activation), features)
    return _activate_heads(chain, targets), report


def _extract_layers(trainer: Trainer, targets: Sequence[HeadTargets], activation: str) -> list[Layer]:
    gain, offset = np.hstack([each.compute_scaling() for each in targets])
    return extract_layers(trainer.build_output(), activation, gain, offset)


def _build_raw_chain(layers: list[Layer], features: _Features) -> Node:
    """Return a graph that computes from raw rows what `layers` compute from `features.values`."""
    if features.basis is not None:
        layers[0] = layers[0]._replace(kernel=features.basis @ layers[0].kernel.astype(np.float32))
    return build_standardized_chain(layers, features.center, features.factor, features.source)


def _activate_heads(chain: Node, targets: Sequence[HeadTargets]) -> Node:
    heads = [each.head for each in targets]
    parts = zip(build.split(chain, [head.width for head in heads]), heads, strict=True)
    return build.concat([build.activate(part, _OUTPUT_ACTIVATIONS[head.task]) for part, head in parts])
