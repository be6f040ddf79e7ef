"""Whether rows of unit scale can stand in for the data of a network that has no sketch.

The function alone cannot tell: dividing a first layer by 100 gives the same network for inputs that are 100 times as
large. Nor can one result serve every scale. On large inputs most units are constant and the others cancel precisely,
so a fit has to know where the data is. But training on large inputs leaves traces in the weights, and `ScaleEvidence`
measures four of them. They are statistical evidence, not proof. benchmarks/input_scale.py measures the errors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.autodiff import DifferentiableGraph
from mlpalg.graph.evaluation import Program
from mlpalg.graph.nodes import Activate, Dense, Node, Scale
from mlpalg.graph.output_analysis import is_mixing_layer
from mlpalg.graph.traversal import find_consumers, list_nodes
from mlpalg.model.encodings import IndicatorEncoding, MissingIndicatorEncoding
from mlpalg.model.input_analysis import find_first_layers
from mlpalg.model.network import Network
from mlpalg.training.pruning.synthetic_inputs import has_folded_scaler

_ROW_COUNT = 1000
_UNIT_MEAN, _UNIT_DEVIATION = 0.3, 0.5  # between standardized features and those in [0, 1]
_DISTANT_SPREAD = 20  # of the first layer's pre-activations
_BALANCED_ROW_COUNT = 400  # the distant rows with the smallest outputs
_MIN_ALIGNMENT = 0.35  # about that of an untrained layer. Less comes from large weights that cancel.
_MIN_INITIAL_MAGNITUDE = 0.3  # of a weight, times the square root of the fan-in. PyTorch starts at 0.58.
_MIN_ODDS = 2  # for a refusal. Ordinary networks on scaled inputs come close to even odds.
_EPSILON = 1e-4


class ScaleEvidence(NamedTuple):
    """Measurements of a network's weights.

    Attributes:
        growth: The log ratio of the largest weights of one input to the weights of the second layer. Next to large
            features, only the weights of the small ones get a consistent gradient, and they outgrow the rest.
        gain: The log of the median feature's effect on the outputs. Large features need no amplification.
        alignment: The cosine between the output layer and the covariance of its inputs and outputs on unit rows.
            Gradient descent makes the two parallel on the training data.
        distant_share: The largest share of what the first layer has learned that lies in the units active at one
            distant point with small outputs. A unit that is inactive on the data cannot have learned.
    """

    growth: float
    gain: float
    alignment: float
    distant_share: float


# The weights and intercept of the log odds that the inputs are unscaled: logistic regressions on 1,281 networks with
# the initializers of Keras, PyTorch and scikit-learn, trained on raw, standardized and min-max scaled tables.
_CLASSIFIER_MODEL = ScaleEvidence(1.9, -2.3, -11.0, 7.5), -1.4
_REGRESSOR_MODEL = ScaleEvidence(2.6, -0.4, -3.7, 11.2), -9.7
_SATURATING_MODEL = ScaleEvidence(-0.1, -0.1, -3.8, 10.9), -0.1


def records_input_scale(network: Network) -> bool:
    """Return whether every first layer has a scaler before it or a batch norm after it, or reads only indicators."""
    return not _find_unscaled_layers(network)


def are_inputs_unscaled(networks: Sequence[Network]) -> bool:
    """Return whether the networks, which share their inputs, were probably trained on ones of large scale."""
    log_odds = [each for each in map(_compute_log_odds, networks) if each is not None]
    return bool(log_odds and np.mean(log_odds) > np.log(_MIN_ODDS))


def _find_unscaled_layers(network: Network) -> dict[Node, Integers]:
    """Return the first layers whose input scale the graph does not record, and the inputs that each reads."""
    consumers, encodings = find_consumers(network.nodes), network.schema.list_encodings()
    is_indicator = np.array([isinstance(each, IndicatorEncoding | MissingIndicatorEncoding) for each in encodings])
    return {
        node: columns
        for node, columns, origin, unit in find_first_layers(network)
        if not (origin.any() or (unit != 1).any() or is_indicator[columns].all())
        and not any(isinstance(consumer, Scale) for consumer in consumers[node])
    }


@np.errstate(all="ignore")
def _compute_log_odds(network: Network) -> float | None:
    """Return the log odds that the inputs are unscaled, or None if the network has no layers that would show it."""
    layers = [node for node in network.nodes if isinstance(node, Dense) and not is_mixing_layer(node)]
    nodes, unscaled_layers = list_nodes(layers[-1]) if layers else [], _find_unscaled_layers(network)
    first = next((layer for layer in layers if layer in unscaled_layers and layer in nodes), None)
    later_nodes = [] if first is None else nodes[nodes.index(first) :]
    activation = next((node for node in later_nodes if isinstance(node, Activate)), None)
    if first is None or activation is None or activation.width != first.width or _divides_large_inputs(first):
        return None
    head = network.head_networks[-1]
    may_be_logits = head.task == "unknown" and head.output == layers[-1] and head.outputs > 1
    has_logits = head.probabilities is not None or may_be_logits
    evidence = _EvidenceProbe(first, unscaled_layers[first], activation, layers[-1], has_logits).measure()
    weights, intercept = _CLASSIFIER_MODEL if has_logits else _REGRESSOR_MODEL
    if activation.activation.bounds[1] <= 1:
        weights, intercept = _SATURATING_MODEL
    return float(np.dot(weights, evidence) + intercept) if np.isfinite(evidence).all() else None


def _divides_large_inputs(layer: Dense) -> bool:
    """Return whether a scaler was folded into the layer, and left some weights smaller than any initializer does."""
    magnitudes = np.linalg.norm(layer.kernel, axis=1) * (layer.source.width / layer.width) ** 0.5
    return bool(np.quantile(magnitudes, 0.1) < _MIN_INITIAL_MAGNITUDE) and has_folded_scaler(layer)


class _EvidenceProbe(NamedTuple):
    """The graph from the layer `first`, which reads the inputs `columns` and feeds `activation`, to `last`."""

    first: Dense
    columns: Integers
    activation: Activate
    last: Dense
    has_logits: bool

    def measure(self) -> ScaleEvidence:
        rng = np.random.default_rng(0)  # a refusal depends on the network alone
        nodes, graph = list_nodes(self.last), DifferentiableGraph(self.last, [self.first])
        values = graph.forward(rng.normal(_UNIT_MEAN, _UNIT_DEVIATION, (_ROW_COUNT, self.last.input_width)))
        scores = self._center_logits(values[-1] - values[-1].mean(axis=0))
        scores /= np.linalg.norm(scores)
        gains = np.linalg.norm(graph.compute_input_gradient(values, scores)[:, self.columns], axis=0)

        covariances, kernel = values[nodes.index(self.last.source)].T @ scores, self._center_logits(self.last.kernel)
        alignment = (kernel * covariances).sum() / np.linalg.norm(kernel) / np.linalg.norm(covariances)

        graph.backward(values, scores)
        gradient, means = graph.gradients.reshape(-1, self.first.width), values[0].mean(axis=0)[self.columns]
        contributions = (self.first.kernel * (gradient[:-1] - means[:, None] * gradient[-1])).sum(axis=0).clip(min=0)
        shares = self._sample_distant_slopes(rng) @ contributions / contributions.sum()

        second = next(node for node in nodes[nodes.index(self.activation) :] if isinstance(node, Dense))
        growth = np.square(self.first.kernel).mean(axis=1).max() / np.square(second.kernel).mean()
        gain = np.median(gains) + _EPSILON
        alignment = max(float(alignment), _MIN_ALIGNMENT)
        return ScaleEvidence(float(np.log(growth)) / 2, float(np.log(gain)), alignment, shares.max())

    def _sample_distant_slopes(self, rng: np.random.Generator) -> Floats:
        """Return rows × units: the activation's relative slopes at positive rows that a few large features dominate."""
        exponents = rng.uniform(1, 3 * len(self.columns), (_ROW_COUNT, 1))
        features = rng.random((_ROW_COUNT, len(self.columns))) ** exponents
        features *= _DISTANT_SPREAD / np.square(features @ self.first.kernel).mean(axis=1, keepdims=True) ** 0.5
        rows = np.zeros((_ROW_COUNT, self.last.input_width), self.last.dtype)
        rows[:, self.columns] = features
        magnitudes = np.linalg.norm(self._center_logits(Program(self.last).run(rows, rows.dtype)), axis=1)
        sums = [features[magnitudes.argsort()[:_BALANCED_ROW_COUNT]] @ self.first.kernel]
        (slopes,) = self.activation.backward(np.ones_like(sums[0]), sums, self.activation.forward(sums, ()), ())
        return np.asarray(slopes / slopes.max())

    def _center_logits(self, values: Floats) -> Floats:
        """Subtract the mean over the classes, which training leaves arbitrary."""
        return values - values.mean(axis=1, keepdims=True) if self.has_logits and self.last.width > 1 else values
