"""The probability that a row belongs to each of several sketches, as a graph built from the sketches alone.

It pools three estimators. The sketches' own Gaussians are the most accurate with many features. A small MLP trained on
samples from them is with skewed or overlapping classes. A linear discriminant is when groups have so few rows that
their covariances are mostly noise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.evaluation import Program
from mlpalg.graph.nodes import Dense, Input, Node
from mlpalg.graph.traversal import substitute_input
from mlpalg.model.sketch import Sketch
from mlpalg.training.chains import extract_layers, initialize_chain
from mlpalg.training.features.sketches import draw_rows
from mlpalg.training.features.subspace import Subspace, compute_sketch_scales, fit_subspace
from mlpalg.training.losses import SoftmaxCrossEntropy
from mlpalg.training.one_class.margins import SQUARE_INPUT_SCALE, build_sum_of_squares
from mlpalg.training.trainer import Trainer

_MAX_RANK = 40
_MAX_BRANCH_WIDTH = 256  # squared terms; the kernel that sums them by group is quadratic in the group count
_MAX_MEDIAN_LEAD = 8.0  # logits by which the best class leads the second: about what a trained network gives
_THIN_VARIANCE_RATIO = 50  # the mean variance / that of a direction which counts as thin
_SUBSPACE_SAMPLE_SIZE = 4000
_SAMPLES_PER_STEP = 20
_HIDDEN_WIDTH = 128
_STEP_RANGE = 200, 800
_TOTAL_LEARNING_RATE = 4.0  # the peak rate times the steps


class _Mixture(NamedTuple):
    """Gaussians in a subspace, one for each group of rows."""

    counts: Floats
    centers: Floats
    covariances: Floats

    @classmethod
    def from_sketches(cls, sketches: Sequence[Sketch], subspace: Subspace) -> Self:
        basis, parts = subspace.basis.astype(np.float64), []
        for arrays in (sketch.arrays for sketch in sketches):
            terms = np.concatenate([arrays["factors"] @ basis, arrays["spreads"][:, :, None] * basis], axis=1)
            parts.append((arrays["counts"].astype(np.float64), subspace(arrays["centres"]), terms.mT @ terms))
        return cls(*(np.concatenate(arrays, dtype=np.float64) for arrays in zip(*parts, strict=True)))

    def draw_rows(self, count: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        """Return about `count` samples, and the group of each."""
        sizes = np.ceil(count * self.counts / self.counts.sum()).astype(int)
        roots = np.linalg.cholesky(self.covariances)
        offsets = [rng.standard_normal((size, len(root))) @ root.T for size, root in zip(sizes, roots, strict=True)]
        groups = np.repeat(np.arange(len(sizes)), sizes)
        return np.concatenate(offsets) + self.centers[groups], groups

    def build_log_densities(self, source: Node) -> Node:
        """Return the log density of each group, up to a constant. Far out, it decreases only linearly."""
        branch_count = math.ceil(self.centers.size / _MAX_BRANCH_WIDTH)
        branches = np.array_split(np.arange(len(self.counts)), branch_count)
        return build.concat([self._build_branch(source, groups) for groups in branches])

    def _build_branch(self, source: Node, groups: Integers) -> Node:
        roots = np.linalg.cholesky(self.covariances[groups])
        whitening = np.linalg.inv(roots) * SQUARE_INPUT_SCALE
        terms = Dense(source, np.concatenate(whitening).T, -np.matvec(whitening, self.centers[groups]).ravel())
        log_volumes = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        return build_sum_of_squares(terms, -0.5 * np.repeat(np.eye(len(groups)), source.width, axis=0), -log_volumes)


def build_memberships(
    source: Node, sketches: Sequence[Sketch], class_indices: Integers, rng: np.random.Generator
) -> Node:
    """Return a probability for each sketch. Each describes the units of `source`, in order.

    `class_indices` numbers the sketches' classes consecutively from 0.
    """
    samples = draw_rows(sketches, _SUBSPACE_SAMPLE_SIZE, rng)
    sample, sample_classes = np.vstack(samples), np.repeat(class_indices, list(map(len, samples)))
    subspace = fit_subspace(sample, sample_classes, compute_sketch_scales(sketches, source.width), _MAX_RANK)
    mixture, points = _Mixture.from_sketches(sketches, subspace), subspace.to_node(source)
    sketch_indices = np.repeat(np.arange(len(sketches)), [len(sketch.arrays["counts"]) for sketch in sketches])
    group_classes = class_indices[sketch_indices]
    # One regularizer for all groups, in shared units, makes the densities of different owners' sketches comparable.
    shrinkage = float(np.clip(subspace.rank / mixture.counts.mean() / 2, 0.02, 2))
    regularized = mixture._replace(covariances=mixture.covariances + _compute_regularizer(mixture, shrinkage))
    densities = regularized.build_log_densities(Input(subspace.rank))
    temperature = _compute_temperature(Program(densities)(subspace(sample)), group_classes, subspace.rank)
    # The better the classes are separated, the higher the temperature, and the less the other estimators add.
    density_weight, mlp_weight = 1 - 0.5 / temperature, 0.5 / temperature
    linear_weight = min(1, 3 * shrinkage) / temperature**2
    class_logits = [
        _train_classifier(points, regularized, group_classes, mlp_weight, rng),
        _build_discriminant(points, mixture, group_classes, linear_weight),
    ]
    log_priors = np.log(mixture.counts / mixture.counts.mean())
    logits = [
        build.scale(substitute_input(densities, points), density_weight / temperature, density_weight * log_priors),
        build.select(build.reduce(class_logits, "sum"), group_classes),
    ]
    return Dense(build.activate(build.reduce(logits, "sum"), "softmax"), np.eye(len(sketches))[sketch_indices])


def _compute_regularizer(mixture: _Mixture, shrinkage: float) -> Floats:
    """Return a covariance of `shrinkage` times the groups' mean variance.

    It is isotropic, except along directions in which most groups are thin, as across two nearly equal columns.
    """
    variances, axes = np.linalg.eigh(np.average(mixture.covariances, axis=0, weights=mixture.counts))
    typical_variances = np.quantile((mixture.covariances @ axes * axes).sum(axis=1), 0.8, axis=0)
    limits = variances.mean() / _THIN_VARIANCE_RATIO**2, variances.mean()
    variances = np.clip(_THIN_VARIANCE_RATIO * typical_variances, *limits)
    return np.asarray((axes * np.maximum(shrinkage * variances, 1e-8)) @ axes.T)


def _compute_temperature(log_densities: Floats, group_classes: Integers, rank: int) -> float:
    """In many dimensions Gaussians are overconfident, and would override the other estimators and the operands.

    In few, a large lead is real, as between categories, and must not flatten the regions where classes do overlap.
    """
    by_class = [log_densities[:, group_classes == index].max(axis=1) for index in np.unique(group_classes)]
    ranked = np.sort(by_class, axis=0)
    median_lead = float(np.median(ranked[-1] - ranked[-min(2, len(ranked))]))
    return max(1.0, min(median_lead / _MAX_MEDIAN_LEAD, rank / 4))


def _build_discriminant(source: Node, mixture: _Mixture, group_classes: Integers, gain: float) -> Node:
    """Return `gain` times the class logits of linear discriminant analysis."""
    weights = np.eye(group_classes.max() + 1)[group_classes].T * mixture.counts
    class_counts = weights.sum(axis=1)
    means = weights @ mixture.centers / class_counts[:, None]
    offsets = mixture.centers - means[group_classes]
    scatters = mixture.covariances + offsets[:, :, None] * offsets[:, None]
    regularizer = _compute_regularizer(mixture, max(0.001, source.width / class_counts.sum() / 2))
    kernel = np.linalg.solve(np.average(scatters, axis=0, weights=mixture.counts) + regularizer, means.T)
    return Dense(source, gain * kernel, gain * (np.log(class_counts) - (means * kernel.T).sum(axis=1) / 2))


def _train_classifier(
    source: Node, mixture: _Mixture, group_classes: Integers, gain: float, rng: np.random.Generator
) -> Node:
    """Return `gain` times the class logits of an MLP trained on samples from `mixture`."""
    # One step for each sketched row: a mixture of few rows has no detail for more steps to fit.
    step_count = int(np.clip(mixture.counts.sum(), *_STEP_RANGE))
    rows, groups = mixture.draw_rows(_SAMPLES_PER_STEP * step_count, rng)
    targets = np.eye(group_classes.max() + 1, dtype=np.float32)[group_classes[groups]]
    chain = initialize_chain(rows, [_HIDDEN_WIDTH, targets.shape[1]], "relu", rng, last_gain=0.1)
    trainer, learning_rate = Trainer(chain, SoftmaxCrossEntropy()), _TOTAL_LEARNING_RATE / step_count
    trainer.fit(rows, targets, rng, step_count=step_count, learning_rate=learning_rate, batch_size=128)
    return build.chain(extract_layers(trainer.build_output(), "relu", gain), source)
