"""What a student must reproduce of each kind of head, and the activation that its last layer needs."""

from typing import NamedTuple

import numpy as np

from mlpalg.graph import build, output_analysis
from mlpalg.graph.activations import LOG_SOFTMAX, SIGMOID, SOFTMAX
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Dense, Node
from mlpalg.model.network import Network
from mlpalg.training.fidelity import is_classifier
from mlpalg.training.losses import Huber, Loss, SoftmaxCrossEntropy, SquaredError, apply_activation, combine_losses
from mlpalg.training.one_class.margins import LOGIT_GAIN

_MAX_LOGIT = 80.0
_SATURATED_LOGIT = 6.0  # beyond this, a probability is within 0.25% of 0 or 1
_TEMPERATURE = 2.0
_RANKING_GAIN = 4.0


class Objective(NamedTuple):
    """Outputs that match `targets` under `loss` give the teacher's scores as outputs · gain + offset."""

    loss: Loss
    targets: Floats
    gain: Floats
    offset: Floats


class _RankingLoss(NamedTuple):
    """A loss on each output's value, plus a cross-entropy that emphasizes which output is the largest."""

    value_loss: Huber

    def __call__(self, outputs: Floats, targets: Floats) -> float:
        ranking = SoftmaxCrossEntropy()(_RANKING_GAIN * outputs, apply_activation(SOFTMAX, _RANKING_GAIN * targets))
        return self.value_loss(outputs, targets) + ranking / _RANKING_GAIN

    def compute_gradient(self, outputs: Floats, targets: Floats) -> Floats:
        probabilities = apply_activation(SOFTMAX, _RANKING_GAIN * targets)
        ranking = SoftmaxCrossEntropy().compute_gradient(_RANKING_GAIN * outputs, probabilities)
        return self.value_loss.compute_gradient(outputs, targets) + ranking


class _HeadScores:
    """One head of a teacher, as the scores that a student computes before the head's activation."""

    def __init__(self, network: Network, keeps_values: bool) -> None:
        self._network, self._keeps_values, probabilities = network, keeps_values, network.probabilities
        is_distribution = probabilities is not None and output_analysis.sums_to_one(probabilities)
        is_constant = is_distribution and network.outputs == 1
        # Logits and log-probabilities are themselves the values to keep.
        self._is_linear = probabilities is None or is_constant or (keeps_values and probabilities is not network.output)
        self._is_pair = is_distribution and network.outputs == 2 and not self._is_linear
        self._is_softmax = is_distribution and not self._is_pair and not self._is_linear
        self.is_sigmoid = not self._is_linear and not self._is_softmax
        self.width = 1 if self._is_pair else network.outputs

    def compute(self, rows: Floats) -> Floats:
        if self._is_linear:
            return self._network(rows)
        log_odds = self._network.log_odds(rows)[:, -self.width :].clip(-_MAX_LOGIT, _MAX_LOGIT)
        return np.asarray(-np.logaddexp(0, -log_odds) if self._is_softmax else log_odds, np.float32)

    def build_objective(self, scores: Floats) -> Objective:
        ones, zeros = np.ones(self.width), np.zeros(self.width)
        if self._is_softmax:
            # The temperature exposes the runners-up, which locate the next boundary however confident the teacher is.
            ordered = np.sort(scores)
            margin = float(np.median(ordered[:, -1] - ordered[:, -2]))
            temperature = _TEMPERATURE * max(1.0, margin / LOGIT_GAIN)
            targets = apply_activation(SOFTMAX, scores / temperature)
            return Objective(SoftmaxCrossEntropy(), targets, temperature * ones, zeros)
        if self._is_linear and self._keeps_values:
            gain, offset = scores.std(axis=0, dtype=float), scores.mean(axis=0, dtype=float)
            return Objective(SquaredError(), (scores - offset) / np.where(gain > 0, gain, 1), gain, offset)
        if self._is_linear:
            scale, loss = float(scores.std(dtype=float)) or 1.0, Huber()
        else:
            scale = min(max(float(np.quantile(abs(scores), 0.9)), 1e-3), LOGIT_GAIN)
            loss = Huber(0.1, floor=-2 * _SATURATED_LOGIT / scale, ceiling=_SATURATED_LOGIT / scale)
        is_ranked = self.width > 1 and not self._keeps_values
        return Objective(_RankingLoss(loss) if is_ranked else loss, scores / scale, scale * ones, zeros)

    def activate(self, scores: Node) -> Node:
        if self._is_pair:
            scores = Dense(scores, [[0, 1]])
        if self._is_linear or self._network.head.logits:
            return scores
        activation = SOFTMAX if self._is_softmax or self._is_pair else SIGMOID
        if self._network.probabilities is self._network.output:
            return build.activate(scores, activation)
        if activation == SOFTMAX:
            return build.activate(scores, LOG_SOFTMAX)
        return build.scale(build.activate(build.scale(scores, -1), "softplus"), -1)  # log σ(t)


class TeacherScores:
    """All heads of a teacher, as scores.

    Attributes:
        width: The number of scores. A binary head has one, even if it has two outputs.
        is_sigmoid: Whether each score is the logit of its own probability.
    """

    def __init__(self, teacher: Network) -> None:
        self._heads = [_HeadScores(head, not is_classifier(teacher)) for head in teacher.head_networks]
        self._widths = [head.width for head in self._heads]
        self.width, self.is_sigmoid = sum(self._widths), all(head.is_sigmoid for head in self._heads)

    def compute(self, rows: Floats) -> Floats:
        return np.hstack([head.compute(rows) for head in self._heads])

    def build_objective(self, scores: Floats) -> Objective:
        parts = zip(self._heads, np.hsplit(scores, np.cumsum(self._widths)[:-1]), strict=True)
        losses, targets, gains, offsets = zip(*(head.build_objective(part) for head, part in parts), strict=True)
        loss = combine_losses(losses, self._widths, self._widths)
        return Objective(loss, np.hstack(targets).astype(np.float32), np.hstack(gains), np.hstack(offsets))

    def activate(self, scores: Node) -> Node:
        """Return outputs of the same kind as the teacher's."""
        parts = zip(self._heads, build.split(scores, self._widths), strict=True)
        return build.concat([head.activate(part) for head, part in parts])
