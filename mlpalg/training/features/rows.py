"""Sampling and deduplication of the rows of a feature matrix."""

import numpy as np

from mlpalg.graph.arrays import Floats, Integers

_GRID_COUNT = 6
_GRID_DIMENSION = 4


def compute_squared_norms(rows: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def sample_indices(row_count: int, max_count: int, rng: np.random.Generator) -> Integers:
    """Return all indices below `row_count`, or a random `max_count` of them, in ascending order."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(rng.choice(row_count, max_count, replace=False))


def index_unique_rows(rows: Floats) -> tuple[Integers, Integers]:
    """Return `indices` and `inverse` such that `rows[indices]` is unique and `rows[indices][inverse]` equals `rows`.

    The order of `rows[indices]` does not depend on the order of `rows`.
    """
    rows = np.ascontiguousarray(rows + 0.0)  # Adding zero turns -0.0 into 0.0.
    keys = rows.view(f"V{rows[0].nbytes}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def find_unique_rows(rows: Floats) -> Floats:
    """Return each row once, in an order that does not depend on the order of `rows`."""
    return rows[index_unique_rows(rows)[0]]


def group_near_duplicates(points: Floats, tolerance: float, rng: np.random.Generator) -> tuple[Integers, Integers]:
    """Like `index_unique_rows`, but a point within `tolerance` of another counts as its duplicate.

    This is locality-sensitive hashing, with a grid over random projections as the hash. A pair that the cells of one
    grid separate is very likely to share a cell of another.
    """
    representatives = np.arange(len(points))
    indices = np.arange(len(points))
    for _ in range(_GRID_COUNT):
        projection = rng.standard_normal((points.shape[1], _GRID_DIMENSION)) / (4 * tolerance)
        cells = np.floor((points @ projection)[indices] + rng.random(_GRID_DIMENSION))
        _, first, inverse = np.unique(cells @ rng.random(_GRID_DIMENSION), return_index=True, return_inverse=True)
        candidates = indices[first[inverse]]
        colliding = candidates != indices
        sources, targets = indices[colliding], candidates[colliding]
        is_near = compute_squared_norms(points[sources] - points[targets]) < tolerance**2
        redirection = np.arange(len(points))
        redirection[sources[is_near]] = targets[is_near]
        representatives = redirection[representatives]
        indices = indices[redirection[indices] == indices]
    return indices, np.searchsorted(indices, representatives)
