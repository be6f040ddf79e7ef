"""Refining approximate floating-point terms into a witness. A candidate is a row (constant, *weights)."""

import numpy as np

from mlpalg.sizing import exact
from mlpalg.sizing.float_problem import FloatProblem
from mlpalg.sizing.problem import Array, Task
from mlpalg.sizing.witness import Witness, enumerate_sums, unpack_codes

RESOLUTION = 1e-13  # smaller errors are rounding errors
_MAX_ITERATIONS = 12
_MAX_ERROR_FACTOR = 1.12  # times ε: Lawson's iteration only approaches the minimax error


def find_nearest_codes(candidates: Array, targets: Array) -> tuple[Array, Array]:
    """Return each target's nearest code and its residual, both candidates × targets."""
    sums = enumerate_sums(candidates.T).T
    order = np.argsort(sums, axis=1)
    rows = np.arange(len(candidates))[:, None]
    ascending = sums[rows, order]
    midpoints = (ascending[:, 1:] + ascending[:, :-1]) / 2
    ranks = np.array([row.searchsorted(targets) for row in midpoints])
    return order[rows, ranks], targets - ascending[rows, ranks]


def refit_candidates(candidates: Array, codes: Array, residuals: Array, target_weights: Array) -> Array:
    """Take one step of weighted least squares. Directions that the codes do not determine stay unchanged."""
    term_count = candidates.shape[1]
    design = unpack_codes(2 * codes + 1, term_count).astype(np.float64)
    weighted = (design * target_weights[:, :, None]).transpose(0, 2, 1)
    normal = weighted @ design + 1e-7 * np.eye(term_count)
    right_sides = weighted @ residuals[:, :, None]
    refined = candidates + np.linalg.solve(normal, right_sides)[:, :, 0]
    return np.asarray(refined)


def estimate_refit_work(candidates: Array, targets: Array) -> int:
    """Return the work of `find_nearest_codes` and `refit_candidates` together."""
    term_count = len(candidates.T)
    return 60 + len(candidates) * (4 + ((1 << term_count) + term_count * len(targets)) // 100)


def refine_to_witness(float_problem: FloatProblem, candidates: Array, sample: Array) -> Task[Witness | None]:
    """Try to derive a witness from one of the `candidates`, which were fitted to the target indices in `sample`."""
    candidate = yield from _minimize_max_error(
        candidates.astype(np.float64), float_problem.values[sample], float_problem.epsilon
    )
    if candidate is not None and len(sample) < len(float_problem.values):
        candidate = yield from _minimize_max_error(candidate, float_problem.values, float_problem.epsilon)
    if candidate is None:
        return None
    codes = unpack_codes(find_nearest_codes(candidate, float_problem.values)[0][0], candidate.shape[1] - 1)
    return (yield from exact.solve_witness(float_problem.problem.values, codes, float_problem.problem.epsilon))


def _minimize_max_error(candidates: Array, targets: Array, epsilon: float) -> Task[Array | None]:
    """Run Lawson's iteration. Return the best candidate, as one row, or None if its error stays well above ε."""
    target_weights = np.ones((len(candidates), len(targets)))
    best, best_error = None, _MAX_ERROR_FACTOR * epsilon + RESOLUTION
    for _ in range(_MAX_ITERATIONS):
        yield estimate_refit_work(candidates, targets)
        codes, residuals = find_nearest_codes(candidates, targets)
        errors = np.abs(residuals).max(axis=1)
        if errors.min() <= best_error:
            best, best_error = candidates[errors.argmin(), None], errors.min()
        if best_error <= epsilon + RESOLUTION or errors.min() > 8 * epsilon + 1e-4:
            break
        candidates = refit_candidates(candidates, codes, residuals, target_weights)
        target_weights *= np.abs(residuals) + 0.05 * epsilon + RESOLUTION
        target_weights /= target_weights.max(axis=1, keepdims=True)
    return best
