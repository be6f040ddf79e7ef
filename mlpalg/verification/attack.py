"""The search for counterexamples: random sampling, then projected sign-gradient descent on the margin."""

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.verification.budget import Budget
from mlpalg.verification.problem import Candidates, Problem
from mlpalg.verification.space import Boxes

_SAMPLES_PER_START = 16
_STEP_SIZES = np.geomspace(0.25, 0.004, 16)  # relative to the width of the box
_MAX_VALUE_COUNT = 1 << 21  # of all layers, in one evaluation


def attack_boxes(
    problem: Problem, cases: Integers, boxes: Boxes, start_count: int, rng: np.random.Generator, budget: Budget
) -> Candidates:
    """Descend from about `start_count` points in all, and at least one in the box of each case."""
    max_count = max(_MAX_VALUE_COUNT // (_SAMPLES_PER_START * problem.graph.layers[-1].span.stop), 1)
    starts = np.repeat(np.arange(len(cases)), max(min(start_count, max_count) // len(cases), 1))
    results = []
    for offset in range(0, len(starts), max_count):
        rows = starts[offset : offset + max_count]
        points = _sample_starts(problem, cases[rows], boxes.select(rows), rng)
        results.append(_descend(problem, cases[rows], boxes.select(rows), points, budget))
    return Candidates(*map(np.concatenate, zip(*results, strict=True)))


def _sample_starts(problem: Problem, cases: Integers, boxes: Boxes, rng: np.random.Generator) -> Floats:
    """Return the best of some samples in each box."""
    rows = np.repeat(np.arange(len(cases)), _SAMPLES_PER_START)
    samples = problem.space.sample_points(boxes.select(rows), rng)
    margins = problem.compute_margins(cases[rows], samples).reshape(len(cases), -1)
    return samples[np.arange(len(cases)) * _SAMPLES_PER_START + margins.argmin(axis=1)]


def _descend(problem: Problem, cases: Integers, boxes: Boxes, points: Floats, budget: Budget) -> Candidates:
    best = Candidates(cases, points.copy(), np.full(len(cases), np.inf))
    rows, outputs, widths = np.arange(len(cases)), problem.get_outputs(cases), boxes.widths
    for step_size in _STEP_SIZES:
        budget.check_deadline()
        preactivations, values = problem.graph.evaluate(points)
        worst_outputs = outputs[rows, values[-1][rows[:, None], outputs].argmax(axis=1)]
        margins = values[-1][rows, worst_outputs]
        is_better = margins < best.margins
        best.points[is_better], best.margins[is_better] = points[is_better], margins[is_better]
        gradient = problem.graph.compute_gradient(preactivations, values, worst_outputs)
        direction = np.sign(np.nan_to_num(gradient))
        points = problem.space.project_points(points - step_size * widths * direction, boxes)
    return best
