"""Gradient descent on the Dense layers of any graph: Adam (Kingma and Ba) with decoupled weight decay (AdamW)."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.autodiff import DifferentiableGraph
from mlpalg.graph.nodes import Dense, Node
from mlpalg.graph.traversal import list_nodes
from mlpalg.training.losses import Loss
from mlpalg.training.preconditioners import Preconditioner, Standardization, build_rotations
from mlpalg.training.progress import ProgressCallback, ignore_progress

_BETA_1, _BETA_2 = 0.9, 0.99
_EPSILON = 1e-7
_FLUSH_INTERVAL = 64  # steps
_PREDICTION_BATCH_SIZE = 2048


class Trainer:
    """Holds a mutable copy of a graph's weights, and the optimizer's state, which persists between calls.

    Args:
        output: The node whose value `loss` takes.
        trainable: The Dense layers to update; by default all.
        soap: Whether Adam runs in each layer's eigenbasis. A step costs a third more, and noiseless targets need a
            third of the steps.
        calibration_rows: A sample of inputs. With it, the learning rate is relative to the spread of each layer's
            inputs and outputs, as an already trained graph requires; 0.01 is then typical. Not for use with `soap`.
        bias_free: With `calibration_rows`, the layers whose bias is not updated, because the original has none.

    Attributes:
        parameters: The trainable weights as one vector, which may be saved and overwritten.
    """

    def __init__(
        self,
        output: Node,
        loss: Loss,
        *,
        trainable: Collection[Node] | None = None,
        weight_decay: float = 0.0,
        soap: bool = False,
        calibration_rows: Floats | None = None,
        bias_free: Collection[Node] = (),
    ) -> None:
        nodes = list_nodes(output)
        layers = [node for node in nodes if isinstance(node, Dense) and (trainable is None or node in trainable)]
        self._graph = DifferentiableGraph(output, layers)
        self.loss, self.parameters, self.step_count = loss, self._graph.parameters, 0
        self._weight_decay = weight_decay
        self._first_moment, self._second_moment = np.zeros_like(self.parameters), np.zeros_like(self.parameters)
        self._preconditioners: list[Preconditioner] = []
        vectors = self._graph.gradients, self._first_moment, self._second_moment
        blocks = [_split_by_layer(vector, layers) for vector in vectors]
        if soap:
            self._preconditioners += [each for layer in zip(*blocks, strict=True) for each in build_rotations(*layer)]
        elif calibration_rows is not None:
            with np.errstate(over="ignore"):
                values = dict(zip(nodes, self._graph.forward(calibration_rows), strict=True))
            for layer, gradient in zip(layers, blocks[0], strict=True):
                arrays = gradient, layer.kernel, values[layer.source], values[layer]
                self._preconditioners.append(Standardization(*arrays, has_bias=layer not in bias_free))

    def predict(self, rows: Floats) -> Floats:
        """Return the value of the output for the current parameters."""
        batches = np.array_split(rows, 1 + len(rows) // _PREDICTION_BATCH_SIZE)
        with np.errstate(over="ignore"):
            return np.concatenate([self._graph.forward(batch)[-1] for batch in batches])

    def build_output(self, output: Node | None = None) -> Node:
        """Return the graph with the current parameters: by default the trained one, or another that shares layers."""
        return self._graph.build_output(output)

    def fit(
        self,
        rows: Floats,
        targets: Floats,
        rng: np.random.Generator,
        *,
        step_count: int,
        learning_rate: float = 0.01,
        batch_size: int = 256,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        """Train for `step_count` steps of a cosine schedule. `targets` has a row for each of `rows`."""
        rows, targets = (np.ascontiguousarray(array, self.parameters.dtype) for array in (rows, targets))
        batches = generate_batches(np.arange(len(rows)), batch_size, rng)
        self.run(rows, targets, batches, build_cosine_schedule(learning_rate, step_count), progress)

    def run(
        self,
        rows: Floats,
        targets: Floats,
        batches: Iterator[Integers],
        learning_rates: Sequence[float],
        progress: ProgressCallback = ignore_progress,
        augment: Callable[[Floats], Floats] = lambda batch: batch,
    ) -> None:
        """Take one step for each learning rate, on the next batch of row indices. `augment` may modify its batch."""
        with np.errstate(over="ignore"):
            for step_index, (learning_rate, indices) in enumerate(zip(learning_rates, batches, strict=False)):
                values = self._graph.forward(augment(rows.take(indices, axis=0)))
                output_gradient = self.loss.compute_gradient(values[-1], targets.take(indices, axis=0))
                self._graph.backward(values, output_gradient / len(indices))
                self._update_parameters(learning_rate)
                if self.step_count % _FLUSH_INTERVAL == 0:
                    # The moments of an inactive unit decay into subnormal numbers, on which many processors are slow.
                    self._first_moment *= np.abs(self._first_moment) > 1e-20
                    self._second_moment *= self._second_moment > 1e-30
                    progress(step_index / len(learning_rates), f"step {self.step_count:,}")

    def _update_parameters(self, learning_rate: float) -> None:
        """Take one Adam step. The gradient vector is reused for the update."""
        self.step_count += 1
        gradient = self._graph.gradients
        for preconditioner in self._preconditioners:
            preconditioner.transform(self.step_count)
        # The moments are stored as decaying sums. Their normalization and bias correction are one scalar.
        self._first_moment *= _BETA_1
        self._first_moment += gradient
        self._second_moment *= _BETA_2
        self._second_moment += np.square(gradient, out=gradient)
        first_weight = (1 - _BETA_1) / (1 - _BETA_1**self.step_count)
        second_weight = (1 - _BETA_2) / (1 - _BETA_2**self.step_count)
        update = np.sqrt(self._second_moment, out=gradient)
        update += _EPSILON
        np.divide(self._first_moment, update, out=update)
        update *= learning_rate * first_weight / math.sqrt(second_weight)
        for preconditioner in self._preconditioners:
            preconditioner.restore()
        if self._weight_decay:
            self.parameters *= 1 - learning_rate * self._weight_decay
        self.parameters -= update


def _split_by_layer(vector: Floats, layers: Sequence[Dense]) -> list[Floats]:
    """View a vector shaped like the parameters as one matrix per layer: the kernel, with the bias as a last row."""
    offsets = np.cumsum([layer.parameter_count for layer in layers])[:-1]
    return [part.reshape(-1, layer.width) for part, layer in zip(np.split(vector, offsets), layers, strict=True)]


def generate_batches(indices: Integers, batch_size: int, rng: np.random.Generator) -> Iterator[Integers]:
    """Yield shuffled batches of at most `batch_size` indices indefinitely, each index once per epoch."""
    batch_count = math.ceil(len(indices) / batch_size)
    while True:
        yield from np.array_split(rng.permutation(indices), batch_count) if batch_count > 1 else [indices]


def build_cosine_schedule(peak_rate: float, step_count: int, warm_up_steps: int = 30) -> list[float]:
    """Return learning rates that rise linearly to `peak_rate`, and decay to zero along half a cosine."""
    steps = np.arange(step_count)
    warm_up = np.minimum(1, (steps + 1) / warm_up_steps)
    learning_rates: list[float] = (peak_rate * warm_up * (1 + np.cos(np.pi * steps / step_count)) / 2).tolist()
    return learning_rates
