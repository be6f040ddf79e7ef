"""The exhaustive search: try every way of assigning codes to targets, up to symmetry, and so refute a size.

A size is refuted only when every branch has ended: by a padded range test, or at a leaf that the exact check rejects.
Large inputs are sampled: a size that is infeasible for a subset is infeasible for all targets.
"""

from typing import NamedTuple

import numpy as np

from mlpalg.sizing import exact
from mlpalg.sizing.float_problem import FloatProblem
from mlpalg.sizing.problem import Array, Problem, Task
from mlpalg.sizing.refinement import refine_to_witness
from mlpalg.sizing.refutation.branching import Brancher
from mlpalg.sizing.refutation.dense_branching import DenseBrancher
from mlpalg.sizing.refutation.dual_simplex import prune_infeasible_nodes
from mlpalg.sizing.refutation.frontier import Frontier
from mlpalg.sizing.refutation.intervals import TargetIntervals
from mlpalg.sizing.refutation.nodes import Nodes, compute_padding
from mlpalg.sizing.witness import Witness, unpack_codes

_MIN_SAMPLE_SIZE = 128
_DENSE_OCCUPANCY = 0.7  # separated targets per code, above which counting prunes more than the look-ahead
_BATCH_SIZE = 1 << 16  # nodes × codes in one step
_DEPTH_FIRST_PERIOD = 8  # every this many steps, the deepest nodes are expanded
_REFINED_NODE_COUNT = 16  # of those nodes, how many are tried as witnesses
_FLOAT32_MIN_SPAN, _FLOAT32_MIN_GAP = 2e-3, 2e-5  # of the first basis targets, and between any two separated targets


class Refutation(NamedTuple):
    """No witness of the size exists: the search terminated after `node_count` partial assignments."""

    node_count: int


def decide_size(float_problem: FloatProblem, units: int) -> Task[Witness | Refutation]:
    """Decide whether `units` units suffice. If only the sample is feasible, enlarge it and restart."""
    problem = float_problem.problem
    sample = problem.sample_indices(max(_MIN_SAMPLE_SIZE, 1 << units))
    while True:
        outcome = yield from _search_sample(float_problem, units, sample)
        if isinstance(outcome, Refutation) or len(outcome.codes) == len(problem.values):
            return outcome
        yield len(problem.values)
        codes = outcome.assign_nearest_codes(problem.values)
        if witness := (yield from exact.solve_witness(problem.values, codes, problem.epsilon)):
            return witness
        # The ends of the runs of one code make these codes infeasible, so at least one of them is new.
        changes = np.flatnonzero((codes[1:] != codes[:-1]).any(axis=1))
        sample = np.union1d(sample, np.concatenate([changes, changes + 1]))


def _search_sample(float_problem: FloatProblem, units: int, sample: Array) -> Task[Witness | Refutation]:
    """Decide the sample. A witness has codes for the sample alone, or for all the targets."""
    separated = np.intersect1d(float_problem.problem.separated, sample)
    order, dtype = _plan_search(float_problem.values, units, sample, separated)
    # Floats cannot prune among targets that they do not resolve, so the exact solver does.
    is_unresolved = np.diff(float_problem.values[separated]).min() < 4 * compute_padding(dtype, units)
    intervals = TargetIntervals(
        float_problem.values[order], np.isin(order, separated), float_problem.epsilon, units, dtype
    )
    brancher = (DenseBrancher if len(separated) > _DENSE_OCCUPANCY * 2**units else Brancher)(intervals, units)
    frontier = Frontier(max(1, (_BATCH_SIZE >> units) // (1 + len(order) // 128)))
    frontier.push(brancher.create_roots())
    step_count = node_count = 0
    while frontier:
        depth_first = step_count % _DEPTH_FIRST_PERIOD == 0
        nodes = frontier.pop_batch(depth_first)
        step_count, node_count = step_count + 1, node_count + len(nodes)
        yield 500 + (len(nodes) << units) * (units + 1 + (0 if nodes.free_count else len(order) // 2)) // 250
        if nodes.depth > nodes.rank:
            nodes = nodes.narrow_bounds(intervals.lows, intervals.highs)
        if nodes.depth == len(order):
            if witness := (yield from _find_leaf_witness(float_problem.problem, nodes, order)):
                return witness
            continue
        if is_unresolved and nodes.depth > nodes.rank:
            nodes = yield from _filter_feasible_nodes(float_problem.problem, nodes, order)
        estimates = nodes.compute_centers()
        if len(nodes) and not nodes.free_count and nodes.depth >= 2 * nodes.rank:
            yield 1000 + (len(nodes) << units) // 8
            nodes, estimates = prune_infeasible_nodes(nodes, intervals)
            if (
                depth_first
                and len(nodes)
                and (
                    witness := (yield from refine_to_witness(float_problem, estimates.T[:_REFINED_NODE_COUNT], sample))
                )
            ):
                return witness
        for children in brancher.expand_nodes(nodes, estimates) if len(nodes) else ():
            frontier.push(children)
    return Refutation(node_count)


def _plan_search(values: Array, units: int, sample: Array, separated: Array) -> tuple[Array, np.dtype[np.floating]]:
    """Order the sample outwards from the tightest n + 1 separated targets, and choose a precision for them.

    Basis targets that are close together leave few ways to reach the far targets. Any order would be sound.
    """
    window = min(units, len(separated) - 1)
    spans = values[separated[window:]] - values[separated[: len(separated) - window]]
    basis_targets = separated[spans.argmin() :][: window + 1]
    distance = np.abs(values[sample] - values[basis_targets[[0, -1]]].mean())
    fits_float32 = spans.min() > _FLOAT32_MIN_SPAN and np.diff(values[separated]).min() > _FLOAT32_MIN_GAP
    return sample[np.lexsort((distance, ~np.isin(sample, basis_targets)))], np.dtype(
        np.float32 if fits_float32 else np.float64
    )


def _solve_node(problem: Problem, nodes: Nodes, index: int, order: Array) -> Task[Witness | None]:
    """Decide one node exactly. A witness has codes for the node's own targets."""
    targets = order[nodes.targets[:, index]]
    codes = unpack_codes(nodes.codes[np.argsort(targets), index], nodes.units)
    return (yield from exact.solve_witness(problem.values[np.sort(targets)], codes, problem.epsilon))


def _find_leaf_witness(problem: Problem, leaves: Nodes, order: Array) -> Task[Witness | None]:
    for index in range(len(leaves)):
        if witness := (yield from _solve_node(problem, leaves, index, order)):
            return witness
    return None


def _filter_feasible_nodes(problem: Problem, nodes: Nodes, order: Array) -> Task[Nodes]:
    feasible = np.zeros(len(nodes), dtype=bool)
    for index in range(len(nodes)):
        feasible[index] = (yield from _solve_node(problem, nodes, index, order)) is not None
    return nodes[np.flatnonzero(feasible)]
