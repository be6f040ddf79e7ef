"""One network, of the first operand's architecture, in place of several."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from mlpalg.errors import MlpalgError, prefix_errors
from mlpalg.model.network import Network
from mlpalg.parallel import limit_blas_threads
from mlpalg.training.fidelity import FidelityGates, FidelityReport
from mlpalg.training.progress import ProgressCallback, ignore_progress
from mlpalg.training.pruning.fitting import find_unit_sources, fit_network, replace_graph
from mlpalg.training.pruning.rows import FittingRows
from mlpalg.transforms import formula
from mlpalg.transforms.alignment import align_inputs
from mlpalg.transforms.ensemble import average
from mlpalg.transforms.weight_averaging import average_weights

# The result has the capacity to memorize its rows, so its error is mostly one of generalization.
_EFFORT = 3


@limit_blas_threads()
def fuse(
    *networks: Network,
    x: Any = None,
    method: Literal["fit", "mean"] = "fit",
    assume_scaled: bool = False,
    min_agreement: float | None = None,
    max_error: float | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    report: Callable[[FidelityReport], object] | None = None,
) -> Network:
    """Return a network with the first operand's layers and widths, and no sketches. A failed gate raises FidelityError.

    Args:
        x: Unlabelled rows like those that the network will see. Without them, rows are synthetic, and weights that
            suggest unscaled inputs raise FidelityError.
        method: "fit" approximates the operands' `average`, whatever their architectures. "mean" averages the weights
            of checkpoints of one training run, and is measured against their `average` only with `x` or a gate.
        assume_scaled: Without `x`, the inputs are standardized or in [0, 1], whatever the weights suggest.
        min_agreement: The minimum agreement with the average on each decision.
        max_error: The maximum difference of any output from the average.
        report: Receives the error.
    """
    if method not in ("fit", "mean"):
        raise MlpalgError(f"`method=` must be 'fit' or 'mean', not {method!r}")
    gates, operands = FidelityGates(min_agreement, max_error), align_inputs(networks, "fuse")
    expression = formula.format_call("fuse", operands, *["method=mean"] * (method == "mean"))
    averaged = replace_graph(operands[0], average_weights(operands)) if method == "mean" else None
    if averaged is not None and x is None and gates == FidelityGates():
        return replace(averaged, expression=expression)
    with prefix_errors("cannot fuse"):
        ensemble = average(*operands)
    rng, sources = np.random.default_rng(seed), find_unit_sources(operands if averaged is None else operands[:1])
    rows, widths = FittingRows(ensemble, x, gates, assume_scaled, rng, _EFFORT), sources[0].widths
    if (fused := averaged) is None:
        rows.check_input_scale(operands)
        fused = fit_network(operands[0], sources, widths, ensemble, rows, rng, progress)
    # An average with all the weight on the result has the ensemble's form of output: probabilities, not logits.
    comparable = average(fused, *operands, weights=[1] + [0] * len(operands))
    measured = rows.measure(comparable)._replace(parameters=fused.parameters, hidden=widths)
    rows.check_gates(measured, "`average()` gives the exact ensemble.")
    if report:
        report(measured)
    return replace(fused, expression=expression)
