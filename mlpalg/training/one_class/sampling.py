"""A set's ε-neighborhood, learned by an MLP from samples inside and outside it: Peng's negative sampling.

Each sample's target is its margin, 1 − distance/ε, rather than its class. The margin locates the boundary.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from mlpalg.errors import DataError
from mlpalg.graph import build
from mlpalg.graph.activations import SIGMOID, Activation
from mlpalg.graph.arrays import Floats, Mask
from mlpalg.graph.evaluation import Program
from mlpalg.graph.nodes import Input, Node
from mlpalg.training.chains import build_standardized_chain, extract_layers, fold_scaling, initialize_chain
from mlpalg.training.features.neighbors import compute_distances
from mlpalg.training.features.rows import sample_indices
from mlpalg.training.features.scaling import MAX_LOW_DIMENSION
from mlpalg.training.losses import Huber
from mlpalg.training.one_class import sigmoid_bounds
from mlpalg.training.one_class.geometry import compute_bounding_box, compute_radius
from mlpalg.training.one_class.margins import LOGIT_GAIN, FitResult, build_box_margin
from mlpalg.training.one_class.neighborhood import Neighborhood
from mlpalg.training.progress import ProgressCallback, scale_progress
from mlpalg.training.trainer import Trainer

_LOSS = Huber(delta=0.1, floor=-1.5, ceiling=0.5)
_DEFAULT_WIDTH = 64
_STEP_COUNT = 1200  # per round
_MAX_ROUNDS = 4
_TARGET_OVERLAP, _MIN_OVERLAP = 0.96, 0.5
_TARGET_RECALL, _MIN_RECALL = 0.995, 0.9
_HELD_OUT_COUNT = 2000


def fit_by_sampling(
    members: Floats,
    factors: Floats,
    epsilon: float | None,
    rng: np.random.Generator,
    progress: ProgressCallback,
    hidden: Sequence[int] | None,
    activation: Activation,
) -> FitResult:
    """Fit a margin to distinct rows, with features scaled by `factors`.

    With the sigmoid activation, the result is instead a complete chain of sigmoid layers that outputs the probability.
    """
    feature_count, center = members.shape[1], members.mean(axis=0)
    rows = (members - center) * factors
    unit = max(math.sqrt(np.mean(rows * rows)), (epsilon or 0) / math.sqrt(feature_count))
    rows /= unit
    held_out = sample_indices(len(rows), _HELD_OUT_COUNT, rng) if len(rows) > 1 else np.arange(0)
    spacing = compute_distances(rows[held_out], rows, rank=1) if len(held_out) else np.empty(0)
    default_limit = 1.5 * compute_radius(members if feature_count <= MAX_LOW_DIMENSION else members * factors)
    max_epsilon = (epsilon or default_limit) / unit
    scaled_epsilon = max_epsilon if epsilon else min(max_epsilon, _compute_initial_epsilon(spacing, rows))

    widths, has_guard_units = _choose_widths(hidden, activation, feature_count)
    chain = _initialize_network(Neighborhood(rows, scaled_epsilon, rng).anchors, widths, activation, rng)
    chain, scaled_epsilon, overlap = _train_network(chain, rows, scaled_epsilon, max_epsilon, rng, progress)
    # The neighborhood of the other rows contains a row if one of them is within ε. The network must accept it too.
    is_accepted = (spacing < scaled_epsilon) & _classify_points(chain, rows)[held_out]
    spill = Neighborhood(rows, scaled_epsilon, rng).estimate_spill(partial(_classify_points, chain))
    epsilon = epsilon or scaled_epsilon * unit
    if activation == SIGMOID:
        layers = extract_layers(chain, activation.name, LOGIT_GAIN)
        layers = sigmoid_bounds.add_guard_units(layers, rows, scaled_epsilon) if has_guard_units else layers
        probability = build.activate(build.chain(fold_scaling(layers, center, factors / unit)), SIGMOID)
        return FitResult(probability, epsilon, is_accepted, overlap, spill, bounded=has_guard_units)
    # Every point of the neighborhood is within ε of the members' box, and so within ε·√features in the L1 norm.
    guard = build_box_margin(*compute_bounding_box(members), math.sqrt(feature_count) * epsilon / factors)
    layers = extract_layers(chain, activation.name)
    margin = build_standardized_chain(layers, center, factors / unit, Input(feature_count))
    return FitResult(build.reduce([margin, guard], "min"), epsilon, is_accepted, overlap, spill)


def _choose_widths(
    hidden: Sequence[int] | None, activation: Activation, feature_count: int
) -> tuple[Sequence[int], bool]:
    """Return the hidden widths to train, and whether sigmoid guard units make up the rest of `hidden`."""
    if activation != SIGMOID:
        return hidden or (_DEFAULT_WIDTH, _DEFAULT_WIDTH), False
    hidden = hidden or [max(_DEFAULT_WIDTH, width) for width in sigmoid_bounds.compute_min_widths(feature_count)]
    remaining_widths = sigmoid_bounds.subtract_guard_units(hidden, feature_count)
    return remaining_widths or hidden, remaining_widths is not None


def _compute_initial_epsilon(spacing: Floats, rows: Floats) -> float:
    """Return an ε that closes the gaps between members, covers 99% of new ones, and that a small network resolves."""
    # With more features, a smaller factor adds the same volume. Doubling would include all other data of the kind.
    factors = np.power([2, 1.25], min(1, MAX_LOW_DIMENSION / rows.shape[1]))
    return max(float(np.max(np.quantile(spacing, [0.95, 0.99]) * factors)), compute_radius(rows) / 50)


def _classify_points(chain: Node, points: Floats) -> Mask:
    return np.asarray(Program(chain)(points)[:, 0] > 0)


def _initialize_network(
    anchors: Floats, widths: Sequence[int], activation: Activation, rng: np.random.Generator
) -> Node:
    # In few dimensions, a saturating unit should model one edge, not a slope across the whole set.
    is_steep = anchors.shape[1] <= MAX_LOW_DIMENSION and activation.name in ("sigmoid", "tanh", "softsign")
    return initialize_chain(anchors, [*widths, 1], activation.name, rng, first_gain=4 if is_steep else 1)


def _train_network(
    chain: Node, rows: Floats, epsilon: float, max_epsilon: float, rng: np.random.Generator, progress: ProgressCallback
) -> tuple[Node, float, float | None]:
    """Train until `chain` matches the neighborhood, raising ε up to `max_epsilon`. Return the chain, ε and the IoU."""
    is_low_dimensional = rows.shape[1] <= MAX_LOW_DIMENSION
    rate = 0.02 if is_low_dimensional else 0.01 if rows.shape[1] <= 100 else 0.003
    previous_score, rejected_rows = 0.0, rows[:0]
    for round_index in range(_MAX_ROUNDS):
        neighborhood = Neighborhood(rows, epsilon, rng)
        points, margins = neighborhood.draw_samples(rejected_rows)
        stage = scale_progress(progress, 1 - 0.4**round_index, 1 - 0.4 ** (round_index + 1))
        trainer = Trainer(chain, _LOSS, soap=True)
        trainer.fit(points, margins[:, None], rng, step_count=_STEP_COUNT, learning_rate=rate, progress=stage)
        chain = trainer.build_output()
        classify = partial(_classify_points, chain)
        rejected_rows = rows[~classify(rows)]
        recall = 1 - len(rejected_rows) / len(rows)
        overlap = neighborhood.estimate_overlap(classify) if is_low_dimensional else 1.0
        is_stalled = epsilon == max_epsilon and overlap + recall < previous_score + 0.005
        if (overlap >= _TARGET_OVERLAP and recall >= _TARGET_RECALL) or is_stalled or round_index == _MAX_ROUNDS - 1:
            break
        previous_score = overlap + recall
        # The error is a strip along the boundary, whose share of the volume is about proportional to 1/ε.
        epsilon = min(max_epsilon, epsilon * float(np.clip((1 - overlap) / (1 - _TARGET_OVERLAP), 1.2, 2)))
    _check_fit(recall, overlap)
    return chain, epsilon, overlap if is_low_dimensional else None


def _check_fit(recall: float, overlap: float) -> None:
    if recall < _MIN_RECALL or overlap < _MIN_OVERLAP:
        symptom = f"rejects {1 - recall:.0%} of the members" if recall < _MIN_RECALL else f"has an IoU of {overlap:.2f}"
        raise DataError(
            f"the neighborhood is too fine for a network of this size, which {symptom}. "
            'Increase or omit `epsilon=`, or use `method="ellipsoids"`.'
        )
