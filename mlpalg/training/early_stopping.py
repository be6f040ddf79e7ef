"""Training until the validation loss stops falling, followed by a learning-rate cool-down."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlpalg.errors import MlpalgError
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.training.features.rows import sample_indices
from mlpalg.training.progress import ProgressCallback
from mlpalg.training.trainer import Trainer, build_cosine_schedule, generate_batches

BATCH_SIZE = 128

_MAX_VALIDATION_ROWS = 5000
_WARM_UP_STEPS = 5
_MIN_IMPROVEMENT = 0.003  # of the loss
_CHEAP_PARAMETER_COUNT = 10_000  # a larger network must improve more to justify its steps
_PRECISE_ROW_COUNT = 100  # the loss on fewer rows must improve more to exceed its sampling error
_TIMEOUT_INTERVALS = 4
_PLATEAU_TIMEOUT_STEPS = 400
_MIN_COOL_DOWN_STEPS = 60


def validate_schedule(validation: float, epochs: int | None) -> None:
    if not 0 <= validation <= 0.5:
        raise MlpalgError(f"`validation=` must be from 0 to 0.5, not {validation}")
    if epochs is not None and epochs < 1:
        raise MlpalgError(f"`epochs=` must be at least 1, not {epochs}")


def sort_by_stratum(strata: Integers, rng: np.random.Generator) -> Integers:
    """Return the row indices ordered by stratum, and randomly within each."""
    order = rng.permutation(len(strata))
    return order[strata[order].argsort(kind="stable")]


def split_rows(strata: Integers, validation_share: float, rng: np.random.Generator) -> tuple[Integers, Integers]:
    """Return training and validation indices. Each stratum gives the same share, rounded, to validation."""
    share = min(validation_share, _MAX_VALIDATION_ROWS / len(strata))
    groups = np.split(sort_by_stratum(strata, rng), np.bincount(strata).cumsum()[:-1])
    validation_indices = np.concatenate([group[: round(share * len(group))] for group in groups])
    return np.delete(np.arange(len(strata)), validation_indices), validation_indices


@dataclass
class EarlyStopping:
    """The two stages of supervised training, on a trainer and its data.

    Attributes:
        baseline_loss: The loss of the best constant prediction.
        epoch_count: The number of epochs that `train` ran.
    """

    trainer: Trainer
    rows: Floats
    targets: Floats
    learning_rate: float
    baseline_loss: float
    rng: np.random.Generator
    max_epochs: int | None = None
    augment: Callable[[Floats], Floats] = lambda batch: batch
    epoch_count: int = 0
    _best_step: int = 0

    def compute_loss(self, indices: Integers) -> float:
        return self.trainer.loss(self.trainer.predict(self.rows[indices]), self.targets[indices])

    def train(self, training_indices: Integers, validation_indices: Integers, progress: ProgressCallback) -> None:
        """Train at a constant rate, then restore the parameters with the lowest validation loss.

        Without validation rows, the loss on training rows decides.
        """
        trainer, epoch_steps = self.trainer, math.ceil(len(training_indices) / BATCH_SIZE)
        sample_size = max(len(validation_indices), BATCH_SIZE) if len(validation_indices) else _MAX_VALIDATION_ROWS
        training_sample = training_indices[sample_indices(len(training_indices), sample_size, self.rng)]
        monitored = validation_indices if len(validation_indices) else training_sample
        batches = generate_batches(training_indices, BATCH_SIZE, self.rng)
        interval, max_steps = min(max(epoch_steps, 10), 500), self._get_max_steps(epoch_steps)
        best_parameters, best_loss, reference_loss = trainer.parameters.copy(), math.inf, math.inf
        last_step, reference_step, fraction = max_steps, 0, 0.0
        plateau_loss = self.baseline_loss / 2
        while trainer.step_count < last_step:
            steps = range(trainer.step_count + 1, min(trainer.step_count + interval, last_step) + 1)
            rates = [self.learning_rate * min(1, step / _WARM_UP_STEPS) for step in steps]
            trainer.run(self.rows, self.targets, batches, rates, augment=self.augment)
            loss = self.compute_loss(monitored)
            if loss < best_loss:
                best_parameters[:], best_loss, self._best_step = trainer.parameters, loss, trainer.step_count
            if loss < reference_loss - self._get_min_improvement(len(monitored)):
                reference_loss, reference_step = loss, trainer.step_count
            # Improvements become ever rarer. A network that fits neither its training rows nor others is on a plateau.
            is_on_plateau = best_loss > plateau_loss and self.compute_loss(training_sample) > plateau_loss
            timeout = max(_TIMEOUT_INTERVALS * interval, _PLATEAU_TIMEOUT_STEPS * is_on_plateau)
            last_step = min(max_steps, int(1.3 * reference_step) + timeout)
            self.epoch_count = math.ceil(trainer.step_count / epoch_steps)
            fraction = min(1, max(fraction, trainer.step_count / last_step))
            progress(fraction, f"epoch {self.epoch_count}, loss {best_loss:.3f}")
        trainer.parameters[:] = best_parameters

    def cool_down(self, indices: Integers, progress: ProgressCallback, min_epochs: float = 1) -> None:
        """Decay the learning rate to zero, over half as many steps as `train` needed or at least `min_epochs`."""
        epoch_steps = math.ceil(len(indices) / BATCH_SIZE)
        min_steps = min(max(_MIN_COOL_DOWN_STEPS, int(min_epochs * epoch_steps)), self._get_max_steps(epoch_steps))
        step_count = max(epoch_steps, self._best_step // 2, min_steps)
        rates = build_cosine_schedule(self.learning_rate, step_count, warm_up_steps=1)
        batches = generate_batches(indices, BATCH_SIZE, self.rng)
        self.trainer.run(self.rows, self.targets, batches, rates, progress, self.augment)

    def _get_max_steps(self, epoch_steps: int) -> int:
        return self.max_epochs * epoch_steps if self.max_epochs else max(10_000, 50 * epoch_steps)

    def _get_min_improvement(self, row_count: int) -> float:
        """Scale the threshold up for an expensive network or a noisy loss, and down for a small baseline loss."""
        cost = min(4, max(1, math.sqrt(len(self.trainer.parameters) / _CHEAP_PARAMETER_COUNT)))
        noise = min(3, math.sqrt(_PRECISE_ROW_COUNT / row_count))
        return _MIN_IMPROVEMENT * max(cost, noise) * min(1, 2 * self.baseline_loss)
