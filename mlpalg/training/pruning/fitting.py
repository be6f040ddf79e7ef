"""What `prune` and `fuse` share: select units, refit the Dense layers, and distill the teacher into the result.

Selection and refitting (`unit_pool`) are least-squares problems, and give most of the quality. Distillation then trains
all Dense layers together, for longer the larger the remaining error is.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlpalg.errors import OperandError
from mlpalg.graph.nodes import Dense, Node
from mlpalg.graph.output_analysis import is_mixing_layer, is_probability
from mlpalg.model.network import Network
from mlpalg.training.progress import ProgressCallback, scale_progress
from mlpalg.training.pruning.distillation import distill_network
from mlpalg.training.pruning.rows import FittingRows
from mlpalg.training.pruning.unit_pool import UnitPool, describe_topology
from mlpalg.transforms.unit_groups import UnitGroups
from mlpalg.transforms.weight_averaging import find_output_difference

_MAX_CANDIDATE_COUNT = 16_384  # in one layer. Its Gram matrix then takes 1 GB.
_MIN_REGRESSION_ROW_COUNT, _MAX_REGRESSION_ROW_COUNT = 2000, 4000
_REGRESSION_COST = 1e10  # rows × the teacher's parameters
_ROWS_PER_UNIT = 4
_SELECTION_PROGRESS = 0.3


def find_unit_sources(operands: Sequence[Network]) -> list[UnitGroups]:
    """Return the prunable groups of the first operand, and of those that differ from it only in widths and weights."""
    structures = []
    for operand in operands:
        if not find_output_difference(operands[0], operand):
            frozen = _find_structural_layers(operand)
            structures.append(UnitGroups(operand.output, [*frozen, *(layer.source for layer in frozen)]))
    structures = [each for each in structures if describe_topology(each) == describe_topology(structures[0])]
    candidate_count = max(map(sum, zip(*(each.widths for each in structures), strict=True)), default=0)
    if candidate_count > _MAX_CANDIDATE_COUNT:
        raise OperandError(
            f"a hidden layer has {candidate_count:,} units to select from, and the limit is {_MAX_CANDIDATE_COUNT:,}. "
            "Use `compress()`"
        )
    return structures


def fit_network(
    template: Network,
    sources: Sequence[UnitGroups],
    widths: Sequence[int],
    teacher: Network,
    rows: FittingRows,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> Network:
    """Return `template` with hidden layers of `widths`, fitted to `teacher` on `rows`.

    Its units start as those of `sources`, the first of which is its own graph.
    """
    progress(0, "selecting units")
    affordable_row_count = min(_MAX_REGRESSION_ROW_COUNT, int(_REGRESSION_COST / max(teacher.parameters, 1)))
    row_count = max(affordable_row_count, _MIN_REGRESSION_ROW_COUNT, _ROWS_PER_UNIT * max(widths, default=0))
    pool = UnitPool(sources, rows.training[:row_count])
    output = pool.build_graph(pool.select_candidates(widths, rng), _find_structural_layers(template))
    student, stage = replace_graph(template, output), scale_progress(progress, _SELECTION_PROGRESS, 1)
    frozen = _find_structural_layers(student)
    return replace(student, output=distill_network(student, teacher.without_encodings, rows, frozen, rng, stage))


def replace_graph(network: Network, output: Node) -> Network:
    """Return the network with other weights, and without the sketches and the radius that came with its own."""
    return replace(network, output=output, epsilon=None, sketches=(), origin=None)


def _find_structural_layers(network: Network) -> set[Node]:
    """Return the Dense layers that only mix, permute or complement. Refitted, they would not give probabilities."""
    mixing_layers = (node for node in network.nodes if isinstance(node, Dense) and is_mixing_layer(node))
    return {layer for layer in mixing_layers if layer.width == layer.source.width or is_probability(layer)}
