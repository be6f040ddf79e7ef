"""Regression through the step units that `min-units` counts, against an ordinary regressor and a softmax."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.model_selection import train_test_split

import mlpalg
from benchmarks.timing import format_heading, format_row
from mlpalg.graph.arrays import Floats

_ROW_COUNT = 4000
_TIME_LIMIT = 10


def _sample_surcharges(surcharges: list[int], rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return 10 features, and a price with each surcharge that applies under its own linear condition."""
    x = rng.standard_normal((_ROW_COUNT, 10))
    return x, 100.0 + (x @ rng.standard_normal((10, len(surcharges))) > 0) @ surcharges


def _sample_friedman(_: np.random.Generator) -> tuple[Floats, Floats]:
    x, y = datasets.make_friedman1(_ROW_COUNT, random_state=0)
    return x, y.round()


def _load_diabetes(_: np.random.Generator) -> tuple[Floats, Floats]:
    x, y = datasets.load_diabetes(return_X_y=True)
    return x, y.round(-1)


PROBLEMS = {
    "Diabetes, rounded to 10": _load_diabetes,
    "Friedman 1, rounded to 1": _sample_friedman,
    "5 surcharges, colliding sums": partial(_sample_surcharges, [2, 3, 5, 7, 10]),
    "5 surcharges, unique sums": partial(_sample_surcharges, [13, 29, 47, 71, 152]),
    "8 surcharges, unique sums": partial(_sample_surcharges, [131, 297, 473, 719, 1157, 1523, 2011, 2749]),
}


def compare_step_regression(rng: np.random.Generator) -> Iterator[str]:
    """Exact predictions in percent / mean absolute error, on 30% of the rows.

    All three networks are trained by `train` with its defaults. The step network is `min-units` on the training
    targets, a multi-label `train` on the codes, and `compose --decisions`. The softmax has a class for each target
    value. The regressor's predictions are moved to the nearest training target.
    """
    yield format_heading("Targets", "Values", "Step units", "Step network", "Softmax", "Regressor")
    for name, load_rows in PROBLEMS.items():
        x, x_test, y, y_test = train_test_split(*load_rows(rng), test_size=0.3, random_state=0)
        values, class_indices = np.unique(y, return_inverse=True)
        sizing = mlpalg.min_units(y, time_limit=_TIME_LIMIT)
        code_network = mlpalg.train(x, np.array(sizing.codes), task="multilabel")
        softmax = mlpalg.train(x, class_indices, task="multiclass")
        estimates = mlpalg.train(x, y, task="regression")(x_test)
        predictions = [
            mlpalg.compose(code_network, sizing.to_network(), decisions=True)(x_test)[:, 0],
            values[softmax.decide(x_test)],
            values[abs(estimates - values).argmin(axis=1)],
        ]
        errors = [abs(predicted - y_test) for predicted in predictions]
        cells = [f"{100 * np.mean(each < 0.01):.0f} / {each.mean():.3g}" for each in errors]
        yield format_row(name, len(values), sizing.units, *cells)
