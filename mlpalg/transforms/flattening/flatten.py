"""The classical MLP of a graph: a plain chain of Dense layers."""

from dataclasses import replace

import numpy as np

from mlpalg.errors import OperandError
from mlpalg.graph import output_analysis
from mlpalg.graph.arrays import Floats
from mlpalg.graph.evaluation import Program
from mlpalg.graph.nodes import Node
from mlpalg.model.network import Network
from mlpalg.model.probes import sample_probe_inputs
from mlpalg.transforms.flattening import lowering
from mlpalg.transforms.flattening.layering import NoChainError, build_chain
from mlpalg.transforms.operands import check_operands
from mlpalg.transforms.unused_units import remove_unused_units

TOLERANCE = 1e-5
_MIN_PROBE_COUNT, _MAX_PROBE_COUNT = 256, 2048
_PROBE_COST = 1 << 30  # multiplications; a large network gets fewer probes
_MAX_INACCURATE_FRACTION = 0.005


def flatten(network: Network) -> Network:
    """Return the same function as a chain of Dense layers, with branches as blocks of the matrices.

    Raises OperandError if no chain computes it, or if the chain would lose precision in float32.
    """
    check_operands([network], "flatten")
    if network.plain:
        return network
    try:
        chain = _lower_to_chain(remove_unused_units(network.output))
        if output_analysis.is_probability(network.output) and not output_analysis.is_probability(chain):
            # Interval arithmetic cannot bound a tree of ReLUs, so a final clip marks the result as a probability.
            chain = build_chain(output_analysis.clip_to_unit_interval(chain))
        result = replace(network, output=remove_unused_units(chain), origin=None)
        _check_precision(network, result)
    except OperandError as error:
        raise OperandError(
            f"cannot flatten {network.title}: {error}.\nThe network works as it is, in Keras too. "
            "For a plain one that decides alike, use `compress()`."
        ) from error
    return result


def _lower_to_chain(output: Node) -> Node:
    try:
        return build_chain(lowering.lower_extrema(output))
    except NoChainError:
        return build_chain(lowering.lower_extrema(lowering.lower_activations(output)))


def _check_precision(original: Network, flat: Network) -> None:
    """Compare both with the original in float64, on in-distribution and noisy probes.

    The chain is the same function in exact arithmetic, so any error is cancellation, which affects many probes. A few
    are tolerated: where terms are very large, any two summation orders differ near the decision boundary.
    """
    probe_count = min(max(_PROBE_COST // flat.parameters, _MIN_PROBE_COUNT), _MAX_PROBE_COUNT)
    rows = sample_probe_inputs([original], probe_count)
    expected = Program(original.output).run(rows, np.float64)
    is_in_range = (np.abs(expected) < 1e30).all(axis=1)
    rows, expected = rows[is_in_range], expected[is_in_range]
    magnitudes = np.maximum(1, np.abs(expected).max(axis=1))

    def compute_relative_errors(network: Network) -> Floats:
        return np.abs(network.without_encodings(rows) - expected).max(axis=1) / magnitudes

    original_error, error = compute_relative_errors(original), compute_relative_errors(flat)
    if np.count_nonzero(error > TOLERANCE + 4 * original_error) > _MAX_INACCURATE_FRACTION * len(rows):
        raise OperandError(f"in {flat.dtype} the chain has errors up to {error.max():.1g}, as large values cancel")
