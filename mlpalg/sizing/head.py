"""The output layer of a result as a float32 network."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from mlpalg.errors import MlpalgError
from mlpalg.graph import build
from mlpalg.model.network import Network
from mlpalg.sizing.problem import Array

_MAX_RELATIVE_ROUNDING = 1e-3  # of the targets' spread; applies where epsilon allows less


def build_head(constant: Fraction, weights: Sequence[Fraction], epsilon: Fraction, features: Sequence[str]) -> Network:
    """Return one linear unit with the given terms. Raise MlpalgError if a fitted value could overflow float32."""
    if abs(constant) + sum(weights) + epsilon > float(np.finfo(np.float32).max):
        raise MlpalgError("the targets exceed the float32 range of a network; scale them down")
    kernel = [[float(weight)] for weight in weights]
    return Network(build.chain([(kernel, [float(constant)], "linear")]), features=tuple(features), task="regression")


def check_rounding_errors(errors: Array, targets: Array, epsilon: float) -> None:
    """Raise MlpalgError if the head's absolute `errors` are large enough to lose the differences between `targets`."""
    distinct_targets = np.unique(targets)
    # The spread uses medians, so that one outlier does not raise the limit for all other targets.
    median = np.median(distinct_targets)
    spreads = np.maximum(np.abs(targets - median), np.median(np.abs(distinct_targets - median)))
    max_errors = epsilon + np.maximum(epsilon, _MAX_RELATIVE_ROUNDING * spreads)
    if len(distinct_targets) == 1 or (errors > max_errors).any():
        raise MlpalgError("a float32 network cannot resolve these targets; shift or scale them to a magnitude near 1")
