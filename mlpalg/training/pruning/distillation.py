"""Training a graph that is already close to its teacher on the teacher's outputs."""

from collections.abc import Collection

import numpy as np

from mlpalg.graph import build, log_odds, output_analysis
from mlpalg.graph.activations import SOFTMAX
from mlpalg.graph.evaluation import Program
from mlpalg.graph.nodes import Dense, Node
from mlpalg.model.network import Network
from mlpalg.training.distillation.objective import TeacherScores
from mlpalg.training.fidelity import is_classifier
from mlpalg.training.progress import ProgressCallback
from mlpalg.training.pruning.rows import FittingRows
from mlpalg.training.trainer import Trainer

_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 128, 256
_TRAINING_COST = 4e9  # steps × batch size × parameters
_MIN_STEP_COUNT, _MAX_STEP_COUNT = 50, 2000
_MAX_LEARNING_RATE = 0.1
_MAX_RELATIVE_LOSS = 0.2  # of a constant's loss. From there, the rate and the step count are at their maximum.
_MIN_RATE_SHARE = 0.02
_CALIBRATION_ROW_COUNT = 1000


@np.errstate(all="ignore")
def distill_network(
    student: Network,
    teacher: Network,
    fitting_rows: FittingRows,
    frozen: Collection[Node],
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> Node:
    """Return the student's graph with its Dense layers trained, or unchanged if that did not lower the loss.

    The learning rate and the step count grow with the student's initial error: large steps would only add noise to a
    good fit, and a poor one has to leave its local minimum.
    """
    rows, affordable_row_count = fitting_rows.training, fitting_rows.effort * _TRAINING_COST / student.parameters
    scores = Program(_build_scores(teacher, teacher)).run(rows, rows.dtype)
    loss, targets, gain, offset = TeacherScores(teacher).build_objective(scores)
    gain = np.where(gain > 0, gain, 1)
    sample = slice(_CALIBRATION_ROW_COUNT)
    trainable = set(student.nodes).difference(frozen)
    outputs = build.standardize(_build_scores(student, teacher), offset, 1 / gain)
    bias_free = [node for node in trainable if isinstance(node, Dense) and not node.bias.any()]
    trainer = Trainer(outputs, loss, trainable=trainable, bias_free=bias_free, calibration_rows=rows[sample])
    ideal_outputs = (scores[sample] - offset) / gain
    min_loss = loss(ideal_outputs, targets[sample])
    constant_loss = loss(np.broadcast_to(ideal_outputs.mean(axis=0), ideal_outputs.shape), targets[sample])
    initial_loss = loss(trainer.predict(rows[sample]), targets[sample])
    if not min_loss < min(initial_loss, constant_loss):
        return student.output
    relative_loss = (initial_loss - min_loss) / (constant_loss - min_loss)
    step_count, batch_size, rate = _choose_schedule(relative_loss, affordable_row_count)
    trainer.fit(rows, targets, rng, step_count=step_count, learning_rate=rate, batch_size=batch_size, progress=progress)
    is_improved = loss(trainer.predict(rows[sample]), targets[sample]) < initial_loss
    return trainer.build_output(student.output) if is_improved else student.output


def _choose_schedule(relative_loss: float, affordable_row_count: float) -> tuple[int, int, float]:
    """Return the step count, the batch size and the peak learning rate.

    Most of a small network's step is overhead, so a larger batch lowers its error more cheaply than more steps.
    """
    rate_share = float(np.clip((relative_loss / _MAX_RELATIVE_LOSS) ** 0.5, _MIN_RATE_SHARE, 1))
    useful_step_count = rate_share**0.5 * _MAX_STEP_COUNT
    batch_size = int(np.clip(affordable_row_count / useful_step_count, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE))
    step_count = int(min(useful_step_count, affordable_row_count / batch_size))
    return max(step_count, _MIN_STEP_COUNT), batch_size, rate_share * _MAX_LEARNING_RATE


def _build_scores(network: Network, teacher: Network) -> Node:
    heads = zip(network.head_networks, teacher.head_networks, strict=True)
    return build.concat([_build_head_scores(head, target, is_classifier(teacher)) for head, target in heads])


def _build_head_scores(head: Network, teacher_head: Network, keeps_only_decisions: bool) -> Node:
    """Return the node for what `TeacherScores` computes of `teacher_head`. It reads the head's own Dense layers."""
    has_logits = teacher_head.probabilities is not teacher_head.output
    if teacher_head.probabilities is None or (has_logits and not keeps_only_decisions):
        return head.output
    probabilities = head.require_probabilities()
    if not output_analysis.sums_to_one(probabilities):
        return log_odds.build_logit(probabilities)
    is_softmax = output_analysis.is_activation(probabilities, SOFTMAX)
    if head.outputs != 2:
        return probabilities.source if is_softmax else log_odds.build_logarithm(probabilities)
    if is_softmax:
        return Dense(probabilities.source, [[-1], [1]])
    return log_odds.build_logit(build.select(probabilities, [1]))
