"""A teacher's scores on many queries, and the training of students of any shape on them."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.activations import LINEAR, RELU
from mlpalg.graph.arrays import Floats
from mlpalg.graph.evaluation import Program
from mlpalg.graph.nodes import Input, Node
from mlpalg.model.input_analysis import find_input_subspace
from mlpalg.model.network import Network
from mlpalg.training.chains import Layer, build_standardized_chain, extract_layers, initialize_chain
from mlpalg.training.distillation.objective import TeacherScores
from mlpalg.training.distillation.queries import QuerySampler
from mlpalg.training.features.log_transform import log_transform_features
from mlpalg.training.features.scaling import MAX_LOW_DIMENSION, append_clipped_features, measure_feature_scales
from mlpalg.training.features.subspace import Subspace, compute_sketch_scales, fit_subspace
from mlpalg.training.fidelity import is_classifier
from mlpalg.training.one_class import margins
from mlpalg.training.progress import ProgressCallback
from mlpalg.training.trainer import Trainer

_MAX_REDUCED_RANK = 96
_MAX_RANK = 1024
_MAX_WIDTH = 512
_QUERY_VALUE_COUNT = 60_000_000
_QUERY_BATCH_COUNT = 10  # at full effort. Only the coordinates of a batch are kept, which bounds the memory.
_TRAINING_COST = 1.5e8  # steps × parameters
_FULL_STEP_RANGE = 2000, 6000
_MIN_TRAINING_COST, _MIN_STEPS = 4.5e6, 400  # at any effort
_STEP_OVERHEAD = 3000  # the fixed cost of a step, in parameters
_LEARNING_RATE = 0.25  # times 1 / √width


class StudentShape(NamedTuple):
    """The number of principal axes that a student reads, and its hidden widths."""

    rank: int
    hidden: tuple[int, ...]


class DistillationDataset:
    """The queries as coordinates in a subspace, with the teacher's scores as targets.

    Args:
        effort: The share of the maximum number of queries, and of training steps.
    """

    def __init__(self, teacher: Network, sampler: QuerySampler, effort: float, progress: ProgressCallback) -> None:
        self._teacher, self._scores, self._effort = teacher, TeacherScores(teacher), effort
        self._is_classifier, self._is_low_dimensional = is_classifier(teacher), teacher.inputs <= MAX_LOW_DIMENSION
        self._distant_sign = self._find_distant_sign(sampler)
        # Decisions survive dropping the minor axes of the data. Values and the boundary of a bounded set do not.
        self._is_reducible = self._is_classifier and not self._distant_sign
        self._features, self._subspace = _fit_features(teacher, sampler, self._is_reducible)
        program = Program(self._features)
        points, scores, interior = [], [], []
        batch_count = math.ceil(effort * _QUERY_BATCH_COUNT)
        for batch_index in range(batch_count):
            progress(batch_index / batch_count, "querying the network")
            rows = self._sample_batch(sampler)
            points.append(self._subspace(program(rows)).astype(np.float32))
            scores.append(self._scores.compute(rows))
            if self._distant_sign:
                interior.append(rows[(scores[-1] * self._distant_sign <= 0).any(axis=1)])
        self._points, self._objective = np.concatenate(points), self._scores.build_objective(np.concatenate(scores))
        self._guard = _build_guard(np.concatenate(interior), sampler.scales) if any(map(len, interior)) else None

    @property
    def is_bounded(self) -> bool:
        """Whether the teacher makes one decision everywhere far from the data, and so its students do too."""
        return self._guard is not None

    def _find_distant_sign(self, sampler: QuerySampler) -> int:
        """Return the sign that all of a classifier's logits have far from the data, or 0 if they have no such sign."""
        if not (self._is_classifier and self._scores.is_sigmoid):
            return 0
        scores = self._scores.compute(sampler.sample_distant(3000, min_distance=1000))
        return int((scores > 0).all()) - int((scores < 0).all())

    def _sample_batch(self, sampler: QuerySampler) -> Floats:
        tenth = int(np.clip(_QUERY_VALUE_COUNT / self._teacher.inputs, 5000, 150_000)) // (10 * _QUERY_BATCH_COUNT)
        traces_boundary = self._is_classifier and (self._is_low_dimensional or self._distant_sign != 0)
        surrounding_count = (5 if self._is_low_dimensional or self._distant_sign else 1) * tenth
        parts = [sampler.sample_typical(tenth), sampler.sample_perturbed(9 * tenth - surrounding_count)]
        parts.append(sampler.sample_surrounding(surrounding_count))
        if self._distant_sign:
            parts.append(sampler.sample_distant(tenth // 4, min_distance=1))
        if traces_boundary:
            count = (5 if self._is_low_dimensional else 1) * tenth
            parts.append(sampler.sample_boundary(count, self._teacher, np.concatenate(parts)[::4]))
        return np.concatenate(parts)

    def get_shape(self, hidden: Sequence[int]) -> StudentShape:
        return StudentShape(self._subspace.rank, tuple(hidden))

    def find_largest_shape(self, max_parameters: int) -> StudentShape | None:
        """Return the best shape that has at most `max_parameters`, if there is one."""
        input_count, rank = self._teacher.inputs, self._subspace.rank
        if self._is_reducible and input_count > _MAX_REDUCED_RANK:  # fewer axes leave more for the hidden layers
            rank = int(np.clip(0.6 * max_parameters / input_count, 1, rank))
        # In few dimensions the difficulty is an intricate boundary, which depth fits best. Deep networks need width.
        for depth in range(5 if self._is_low_dimensional else 2, 0, -1):
            widths = range(5 * depth if depth > 1 else 1, _MAX_WIDTH + 1)
            shapes = [StudentShape(rank, (width,) * depth) for width in widths]
            if fitting_count := bisect_right(shapes, max_parameters, key=self.count_parameters):
                return shapes[fitting_count - 1]
        return None

    def count_parameters(self, shape: StudentShape) -> int:
        sizes = pairwise([shape.rank, *shape.hidden, self._scores.width])
        return self._build_student([Layer(np.zeros(size), np.zeros(size[1]), RELU) for size in sizes]).parameters

    def train_student(
        self, shape: StudentShape, step_share: float, rng: np.random.Generator, progress: ProgressCallback
    ) -> Network:
        """Return a new student, trained for `step_share` of the steps that the effort allows."""
        points, (loss, targets, gain, offset) = self._points[:, : shape.rank], self._objective
        # An intricate boundary in few dimensions has corners. Otherwise smooth units fit better.
        has_corners = self._is_low_dimensional and self._is_classifier
        activation = "relu" if has_corners else "swish"
        # Most of a classifier's logit is linear, and small weights that decay find that part in the fewest steps.
        first_gain, total_decay = (0.3, 50) if self._is_classifier and not has_corners else (1, 0)
        widths = [*shape.hidden, self._scores.width]
        chain = initialize_chain(points, widths, activation, rng, first_gain=first_gain, last_gain=0.1)
        step_count = max(_MIN_STEPS, int(step_share * self._count_steps(shape)))
        trainer = Trainer(chain, loss, weight_decay=total_decay / step_count, soap=True)
        learning_rate = _LEARNING_RATE / math.sqrt(max([16, *shape.hidden]))
        trainer.fit(points, targets, rng, step_count=step_count, learning_rate=learning_rate, progress=progress)
        return self._build_student(extract_layers(trainer.build_output(), activation, gain, offset))

    def _count_steps(self, shape: StudentShape) -> int:
        """Return the step count for the effort. A small student's steps are cheap, so it gets more of them."""
        parameter_count = self.count_parameters(shape)
        full_count = np.clip(_TRAINING_COST / parameter_count, *_FULL_STEP_RANGE)
        return int(max(self._effort * full_count, _MIN_TRAINING_COST / (parameter_count + _STEP_OVERHEAD)))

    def _build_student(self, layers: Sequence[Layer]) -> Network:
        scores = _build_projected_chain(layers, self._subspace, self._features)
        if self._guard:
            limit = build.scale(self._guard, -2 * margins.LOGIT_GAIN * self._distant_sign)
            operands = [scores, build.select(limit, [0] * scores.width)]
            scores = build.reduce(operands, "min" if self._distant_sign < 0 else "max")
        return replace(self._teacher, output=self._scores.activate(scores), sketches=(), epsilon=None, origin=None)


def _fit_features(teacher: Network, sampler: QuerySampler, is_reducible: bool) -> tuple[Node, Subspace]:
    """Return the fixed transformation of the inputs that students start with, and the subspace that they read of it."""
    rows = sampler.reference_rows
    features, scales = _find_log_transform(teacher) or _build_clipped_features(sampler)
    decisions = teacher.decide(rows) if is_classifier(teacher) else np.zeros(len(rows), int)
    within = None if features.sources else find_input_subspace(teacher)
    max_rank = _MAX_REDUCED_RANK if is_reducible else _MAX_RANK
    return features, fit_subspace(Program(features)(rows), decisions, scales, max_rank, within)


def _find_log_transform(teacher: Network) -> tuple[Node, Floats] | None:
    """Return the logarithms that a merged teacher takes, which a small network fits badly, and their scales."""
    if {len(sketch.columns) for sketch in teacher.sketches} != {teacher.inputs}:
        return None
    node, sketches = log_transform_features(teacher.sketches)
    return (node, compute_sketch_scales(sketches, teacher.inputs)) if node.sources and node in teacher.nodes else None


def _build_clipped_features(sampler: QuerySampler) -> tuple[Node, Floats]:
    """Return the inputs with a clipped copy of each heavy-tailed one, as `train` reads them, and their scales."""
    rows, node = append_clipped_features(sampler.reference_rows)
    return node, np.append(sampler.scales, measure_feature_scales(rows[:, len(sampler.scales) :]))


def _build_projected_chain(layers: Sequence[Layer], subspace: Subspace, source: Node) -> Node:
    """Return layers that read the leading coordinates of `source`, with the projection folded in if that is smaller."""
    (kernel, bias, activation), *later_layers = layers
    basis = subspace.basis[:, : len(kernel)].astype(float)
    factors = abs(basis).max(axis=1)
    basis /= np.where(factors > 0, factors, 1)[:, None]
    if basis.size + len(kernel) + kernel.size < len(basis) * len(bias):
        layers = [Layer(basis, np.zeros(len(kernel)), LINEAR), *layers]
    else:
        layers = [Layer(basis @ kernel, bias, activation), *later_layers]
    return build_standardized_chain(layers, subspace.center, factors, source)


def _build_guard(rows: Floats, scales: Floats) -> Node:
    """Return the margin of a padded box or ball that contains the rows."""
    source, scales = Input(len(scales), rows.dtype), np.where(scales > 0, scales, scales.max() or 1)
    if len(scales) <= MAX_LOW_DIMENSION:
        low, high = rows.min(axis=0), rows.max(axis=0)
        return margins.build_box_margin(low, high, np.maximum(high - low, scales) / 20, source)
    center = rows.mean(axis=0, dtype=float).astype(rows.dtype)
    radius = np.linalg.norm((rows - center) / scales.astype(rows.dtype), axis=1).max()
    return margins.build_ball_margin(center, 1.25 * scales * (radius or 1), source)
