"""Removing hidden units: exactly where they are redundant, or approximately down to a given size."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlpalg.errors import MlpalgError, OperandError, format_count, format_list
from mlpalg.model.network import Network
from mlpalg.model.output_spec import OutputSpec
from mlpalg.parallel import limit_blas_threads
from mlpalg.training.fidelity import FidelityGates, FidelityReport
from mlpalg.training.progress import ProgressCallback, ignore_progress
from mlpalg.training.pruning.fitting import find_unit_sources, fit_network, replace_graph
from mlpalg.training.pruning.rows import FittingRows
from mlpalg.training.pruning.widths import ParameterCounter
from mlpalg.transforms import formula
from mlpalg.transforms.redundant_units import remove_redundant_units
from mlpalg.transforms.unit_groups import UnitGroups


@limit_blas_threads()
def prune(
    network: Network,
    x: Any = None,
    *,
    keep: float | None = None,
    hidden: Sequence[int] | None = None,
    max_parameters: int | None = None,
    assume_scaled: bool = False,
    min_agreement: float | None = None,
    max_error: float | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    report: Callable[[FidelityReport], object] | None = None,
) -> Network:
    """Return the network with fewer hidden units, and the same layers, names and activations.

    With no size, it is the same function without constant, unused and duplicate units. With a size, it is an
    approximation without sketches, and a failed gate raises FidelityError.

    Args:
        x: Unlabelled rows like those that the network will see. Without them, rows are synthetic, and weights that
            suggest unscaled inputs raise FidelityError.
        keep: The size, as the parameter count of keeping this share of each hidden layer.
        hidden: The size, as the width of each hidden layer. Layers that a residual connection adds count as one.
        max_parameters: The size, as a parameter count.
        assume_scaled: Without `x`, the inputs are standardized or in [0, 1], whatever the weights suggest.
        min_agreement: The minimum agreement on each decision.
        max_error: The maximum difference of any output.
        report: Receives the error of an approximation.
    """
    gates, expression = FidelityGates(min_agreement, max_error), formula.format_call("prune", [network])
    size_count = sum(size is not None for size in (keep, hidden, max_parameters))
    if size_count > 1:
        raise MlpalgError("give only one of `keep=`, `hidden=` and `max_parameters=`")
    if not size_count:
        if x is not None or assume_scaled or gates != FidelityGates():
            names = "`x=`, `assume_scaled=`, `min_agreement=` and `max_error=`"
            raise MlpalgError(f"{names} need `keep=`, `hidden=` or `max_parameters=`")
        return replace(network, output=remove_redundant_units(network.output), expression=expression, origin=None)
    (structure,) = find_unit_sources([network])
    widths = _choose_widths(network, structure, keep, hidden, max_parameters)
    rng = np.random.default_rng(seed)
    rows = FittingRows(network, x, gates, assume_scaled, rng)
    pruned = replace_graph(network, network.output)
    if widths != structure.widths:
        rows.check_input_scale([network])
        teacher = network if max_error is None else _require_values(network)
        pruned = fit_network(network, [structure], widths, teacher, rows, rng, progress)
    measured = rows.measure(pruned)._replace(hidden=widths)
    rows.check_gates(measured, "Give a larger size.")
    if report:
        report(measured)
    return replace(pruned, expression=expression)


def _require_values(network: Network) -> Network:
    """Return a teacher whose values are distilled. The objective for a known classifier lets its logits shift."""
    heads = tuple(replace(head, is_task_assumed=True) for head in network.heads)
    return replace(network, output_spec=OutputSpec(heads))


def _choose_widths(
    network: Network,
    structure: UnitGroups,
    keep: float | None,
    hidden: Sequence[int] | None,
    max_parameters: int | None,
) -> tuple[int, ...]:
    if not structure.groups:
        raise OperandError(
            f"cannot prune {network.title}: it has no hidden units but those tied to its inputs or outputs"
        )
    if hidden is not None:
        _check_hidden_widths(network, structure, hidden)
        return tuple(map(int, hidden))
    counter = ParameterCounter(structure)
    if keep is not None:
        if not 0 < keep <= 1:
            raise MlpalgError(f"`keep=` must be above 0 and at most 1, not {keep}")
        # Rounding down keeps within the budget. The addend covers products such as 0.29 · 100 = 28.999...
        max_parameters = counter.count_parameters([max(1, int(keep * width + 1e-9)) for width in structure.widths])
    assert max_parameters is not None
    if max_parameters < (minimum := counter.count_parameters([1] * len(structure.groups))):
        raise OperandError(
            f"cannot prune {network.title} to `max_parameters=` {max_parameters:,}: with one unit in each hidden layer "
            f"it has {minimum:,} parameters"
        )
    return counter.allocate_widths(min(max_parameters, network.parameters))


def _check_hidden_widths(network: Network, structure: UnitGroups, hidden: Sequence[int]) -> None:
    limits = structure.widths
    if len(hidden) == len(limits) and all(1 <= width <= limit for width, limit in zip(hidden, limits, strict=True)):
        return
    layers = [
        f"{next(layer.name for layer in network.layers if layer.node in group.units)} ({group.width})"
        for group in structure.groups
    ]
    raise OperandError(
        f"`hidden=` is {format_list(hidden)}, but {network.title} needs {format_count(len(limits), 'width')}, "
        f"each from 1 to the layer's own: {format_list(layers, 30)}"
    )
