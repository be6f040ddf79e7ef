"""Columns, variances and samples of sketches."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.model.sketch import Sketch


def select_columns(sketch: Sketch, positions: Integers) -> Sketch:
    """Return the sketch of the columns at `positions` in its arrays, renumbered from 0. Position -1 is constant 0."""
    arrays = {
        name: array if name == "counts" else np.where(positions < 0, 0, array[..., positions])
        for name, array in sketch.arrays.items()
    }
    return replace(sketch, columns=tuple(range(len(positions))), arrays=arrays)


def compute_variances(sketch: Sketch) -> Floats:
    """Return the variances in float64, as groups × columns."""
    factors, spreads = sketch.arrays["factors"].astype(np.float64), sketch.arrays["spreads"].astype(np.float64)
    return np.asarray(np.square(factors).sum(axis=1) + np.square(spreads))


def draw_rows(sketches: Sequence[Sketch], count: int, rng: np.random.Generator) -> list[Floats]:
    """Return about `count` synthetic rows in all: for each sketch at least one, in proportion to its row count."""
    total_count = sum(sketch.row_count for sketch in sketches)
    return [sketch.sample_rows(math.ceil(count * sketch.row_count / total_count), rng) for sketch in sketches]
