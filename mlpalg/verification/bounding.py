"""The bounding step of branch and bound: from a batch of domains to those that stay open."""

from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Floats, Integers, Mask
from mlpalg.verification.branching import choose_splits
from mlpalg.verification.budget import Budget
from mlpalg.verification.domains import MAX_SPLIT_COUNT, Domains
from mlpalg.verification.duals import DualBound, DualOptimizer, optimize_inner_bounds, weight_atoms
from mlpalg.verification.linear_bounds import Cuts, LinearBound
from mlpalg.verification.problem import Candidates, Problem
from mlpalg.verification.propagation import Propagation
from mlpalg.verification.space import Boxes

_MIN_EXCLUDED_SHARE = 0.4  # of the range of a cut; a shallower one hardly tightens any bound
_INPUT_STEP_COUNT, _UNIT_STEP_COUNT = 2, 5


class BoundingResult(NamedTuple):
    open_domains: Domains
    candidates: Candidates


def create_roots(problem: Problem, cases: Integers, on_units: bool, optimizes: bool, budget: Budget) -> Domains:
    """Return a domain for each case. The cases of one box share the computation of its inner bounds."""
    graph, count = problem.graph, len(cases)
    box_indices, rows = np.unique(problem.case_boxes[cases], return_inverse=True)
    upper = np.full((len(box_indices), graph.variable_count), np.inf)
    lower = -upper
    lower[:, : graph.input_count], upper[:, : graph.input_count] = problem.boxes.select(box_indices)
    if optimizes:
        optimize_inner_bounds(Propagation(graph, lower, upper, budget))
    else:
        Propagation(graph, lower, upper, budget).tighten(substitutes=True)
    split_shape = count, graph.variable_count if on_units else 0
    return Domains(
        cases,
        lower[rows],
        upper[rows],
        slopes=np.full((count, graph.variable_count), np.nan),
        phases=np.zeros(split_shape, np.int8),
        multipliers=np.zeros(split_shape),
        bound=np.full(count, -np.inf),
        priority=np.zeros(count),
        share=np.ones(count),
        splits=np.full((count, MAX_SPLIT_COUNT), -1),
    )


def bound_domains(
    problem: Problem, domains: Domains, thresholds: Floats, substitutes: bool, budget: Budget
) -> BoundingResult:
    """Bound `domains` in place. Return those whose margin may be at most their threshold, each with its next splits."""
    graph, on_units = problem.graph, domains.phases.size > 0
    boxes = Boxes(domains.lower[:, : graph.input_count], domains.upper[:, : graph.input_count])
    is_feasible = problem.space.restrict_boxes(boxes)
    propagation = Propagation(graph, domains.lower, domains.upper, budget)
    propagation.tighten(substitutes)
    is_feasible &= (domains.lower <= domains.upper).all(axis=1)
    dual = _bound_margins(problem, propagation, domains)
    rows = np.flatnonzero(is_feasible & ~(domains.bound > thresholds))
    cuts = Cuts(LinearBound(dual.linear.coefficients, dual.linear.constant - thresholds), *boxes)
    if on_units:
        _apply_cuts(propagation, cuts, rows)
    domains.splits[rows] = choose_splits(propagation, dual, problem.space, rows, on_units)
    minimizers = dual.linear.find_minimizer(*boxes)
    for row in rows[domains.splits[rows, 0] < 0]:
        minimizers[row] = _solve_leaf(problem, domains.select(slice(row, row + 1)), minimizers[row], budget)
    cuts.clip_boxes()
    candidates = _evaluate_candidates(problem, domains.cases[rows], boxes.select(rows), minimizers[rows])
    # The least margin lies between the bound and the margin seen, so their sum estimates it.
    estimates: Floats = domains.bound[rows] + candidates.margins - 2 * thresholds[rows]
    domains.priority[rows] = np.nan_to_num(estimates)
    return BoundingResult(domains.select(rows[~(domains.bound[rows] > thresholds[rows])]), candidates)


def _bound_margins(problem: Problem, propagation: Propagation, domains: Domains) -> DualBound:
    """Raise `domains.bound` by each atom alone, and by the best combination of the atoms."""
    outputs = problem.get_outputs(domains.cases)
    optimizer = DualOptimizer(propagation, len(problem.graph.layers) - 1)
    optimizer.load_parameters(domains)
    bound = np.fmax.reduce(np.take_along_axis(propagation.output_lower, outputs, axis=1), axis=1)
    seeds = _create_seeds(problem, outputs)
    seed = seeds[0]
    if len(seeds) > 1:
        atoms, _ = optimizer.substitute(seeds)
        bound = np.fmax(bound, atoms.minimize(*propagation.get_bounds(0)).max(axis=0))
        seed = np.einsum("kd,kdo->do", weight_atoms(atoms, *propagation.get_bounds(0)), seeds)
        if not domains.phases.size:  # after a split of a unit, the center may be outside the domain
            seed = _replace_unprovable_seeds(propagation, seed, seeds)
    step_count = _UNIT_STEP_COUNT if domains.phases.size else _INPUT_STEP_COUNT * bool(problem.graph.is_relu.any())
    dual = optimizer.maximize_bound(seed, step_count)
    optimizer.store_parameters(domains)
    for each in bound, dual.bound:
        np.fmax(domains.bound, each, out=domains.bound)
    return dual


def _replace_unprovable_seeds(propagation: Propagation, combined: Floats, seeds: Floats) -> Floats:
    """A combination that is not positive at the center of its box gives way to the atom that is largest there."""
    lower, upper = propagation.get_bounds(0)
    outputs = propagation.graph.evaluate((lower + upper) / 2)[1][-1]
    largest = seeds[np.vecdot(seeds, outputs).argmax(axis=0), np.arange(len(outputs))]
    return np.where(np.vecdot(combined, outputs)[:, None] > 0, combined, largest)


def _apply_cuts(propagation: Propagation, cuts: Cuts, rows: Integers) -> None:
    """Tighten the inner bounds of the domains `rows` to where the output's own bound allows a counterexample."""
    rows = rows[cuts.excluded_share[rows] > _MIN_EXCLUDED_SHARE]
    for index in range(1, len(propagation.graph.layers) - 1):
        positions, units = np.nonzero(propagation.find_unstable_units(index)[rows])
        propagation.tighten_units(index, rows[positions], units, cuts)


def _create_seeds(problem: Problem, outputs: Integers) -> Floats:
    """Return atoms × domains × outputs, with a 1 at each atom's output."""
    return np.asarray(outputs.T[:, :, None] == np.arange(problem.graph.layers[-1].width), np.float64)


def _solve_leaf(problem: Problem, leaf: Domains, minimizer: Floats, budget: Budget) -> Floats:
    """Raise the bound of one domain on which the graph is affine to the LP optimum. Return the best minimizer."""
    propagation = Propagation(problem.graph, leaf.lower, leaf.upper, budget)
    propagation.tighten(substitutes=False)
    if leaf.phases.size:  # a cut may have fixed the sign of a unit that was never split
        leaf.phases[:] = problem.graph.is_relu * np.where(leaf.lower + leaf.upper > 0, 1, -1)
    optimizer = DualOptimizer(propagation, len(problem.graph.layers) - 1)
    optimizer.load_parameters(leaf)
    seeds = _create_seeds(problem, problem.get_outputs(leaf.cases))[:, 0]
    if (len(seeds) == 1 and not leaf.phases.any()) or (solution := optimizer.solve_linear_program(seeds)) is None:
        return minimizer
    weights, minimizer = solution
    np.fmax(leaf.bound, optimizer.maximize_bound(weights[None] @ seeds, 0).bound, out=leaf.bound)
    return minimizer


def _evaluate_candidates(problem: Problem, cases: Integers, boxes: Boxes, minimizers: Floats) -> Candidates:
    """Return the better of each domain's center and the minimizer of its bound."""
    root_boxes = problem.get_boxes(cases)
    centers = problem.space.project_points((boxes.lower + boxes.upper) / 2, root_boxes)
    minimizers = problem.space.project_points(minimizers, root_boxes)
    margins = problem.compute_margins(np.tile(cases, 2), np.concatenate([centers, minimizers])).reshape(2, -1)
    is_center: Mask = margins[0] < margins[1]
    minimizers[is_center] = centers[is_center]
    return Candidates(cases, minimizers, margins.min(axis=0))
