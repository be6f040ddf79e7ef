"""Shifting and scaling the logits of a classifier: a decision threshold, and a temperature."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.errors import OperandError
from mlpalg.graph import build
from mlpalg.graph.activations import SIGMOID, SOFTMAX
from mlpalg.graph.log_odds import build_logarithm, build_logit
from mlpalg.graph.nodes import Activate, Concat, Dense, Node, Scale
from mlpalg.graph.output_analysis import is_activation, subtract_from_one, sums_to_one
from mlpalg.model.network import Network
from mlpalg.transforms import formula
from mlpalg.transforms.operands import get_positive_probability, join_heads


def compute_logit(probability: float) -> float:
    if not 0 < probability < 1:
        raise OperandError(f"a threshold must be strictly between 0 and 1, not {probability}")
    return math.log(probability) - math.log1p(-probability)


def shift_logits(network: Network, thresholds: Sequence[ArrayLike | None], arguments: str) -> Network:
    """Subtract from each head's logits its entry of `thresholds`, which is a logit, one for each label, or None."""
    parts = []
    for part, threshold in zip(network.head_networks, thresholds, strict=True):
        parts.append(part if threshold is None else _map_logits(part, 1, -np.asarray(threshold)))
    return join_heads(parts, network, formula.format_call("threshold", [network], arguments))


def divide_logits(network: Network, temperatures: Sequence[float | None]) -> Network:
    """Divide each head's logits by its entry of `temperatures`, unless that is None."""
    parts = []
    for part, temperature in zip(network.head_networks, temperatures, strict=True):
        if temperature is not None and not 0 < temperature < math.inf:
            raise OperandError(f"`temperature=` must be positive and finite, not {temperature}")
        parts.append(part if temperature is None else _map_logits(part, 1 / temperature, 0))
    arguments = f"temperature={','.join(f'{value:g}' for value in temperatures if value is not None)}"
    return join_heads(parts, network, formula.format_call("calibrate", [network], arguments))


def _map_logits(network: Network, factor: float, shift: ArrayLike) -> Network:
    """Return the single-head network with logits · factor + shift. In a binary head, the shift is that of class 1."""
    probabilities, output = network.require_probabilities(), network.output
    is_pair = network.is_yes_no and network.outputs == 2
    shifts = np.array([0, np.asarray(shift).item()]) if is_pair else shift
    if network.task == "multilabel" and not is_activation(probabilities, SIGMOID):  # a softmax would undo a shift
        output = Activate(_build_affine(build_logit(probabilities), factor, shift), SIGMOID)
        return network.with_head(replace(network.head, logits=None), output)
    if network.head.logits:
        output = _build_affine(output, factor, shifts)
    elif isinstance(output, Activate) and output.activation.name in ("sigmoid", "softmax", "log_softmax"):
        output = output.with_sources([_build_affine(output.source, factor, shifts)])
    elif network.is_yes_no:
        logit = build_logit(get_positive_probability(network, "rescale"))
        output = Activate(_build_affine(logit, factor, shift), SIGMOID)
        output = Concat([subtract_from_one(output), output]) if is_pair else output
    elif sums_to_one(probabilities):
        output = Activate(_build_affine(build_logarithm(probabilities), factor, shift), SOFTMAX)
    else:
        output = Activate(_build_affine(build_logit(probabilities), factor, shift), SIGMOID)
    return replace(network, output=output)


def _build_affine(logits: Node, factor: float, shift: ArrayLike) -> Node:
    """Return logits · factor + shift, folded into the last weights where there are any, so a chain stays a chain."""
    if isinstance(logits, Dense):
        kernel, bias = (weights.astype(np.float64) * factor for weights in logits.weights)
        return logits.with_sources(logits.sources, kernel=kernel, bias=bias + shift)
    if isinstance(logits, Scale):
        own_factor, own_shift = (weights.astype(np.float64) * factor for weights in logits.weights)
        return logits.with_sources(logits.sources, factor=own_factor, shift=own_shift + shift)
    return build.scale(logits, factor, shift)
