"""How often `prune` without data tells a network that was trained on unscaled inputs from one that was not."""

import io
import pickle
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from sklearn import datasets
from sklearn.base import clone
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import minmax_scale, scale

import mlpalg
from benchmarks.timing import format_heading, format_row
from benchmarks.trained_networks import run_unless_refused
from mlpalg.graph.arrays import Floats

_NETWORK_COUNT = 10  # for each task, activation and scaling
_ROW_COUNT, _TRAINING_ROW_COUNT = 2500, 1500
_HIDDEN_WIDTHS = [(100,), (64, 32), (128, 64), (256, 128)]
_MAX_LOSS = 3  # points
_SCALINGS = {"unscaled": np.asarray, "standardized": scale, "in [0, 1]": minmax_scale}
_ESTIMATORS = {"classifier": MLPClassifier(), "regressor": MLPRegressor()}


def _generate_table(rng: np.random.Generator, task: str) -> tuple[Floats, np.ndarray]:
    """Return features whose units span three orders of magnitude, and most of which are far from zero."""
    width, seed = rng.integers(8, 31), rng.integers(1 << 30)
    if task == "regressor":
        x, y = datasets.make_friedman1(_ROW_COUNT, width, noise=0.5, random_state=seed)
    else:
        class_count = rng.choice([2, 3, 5])
        x, y = datasets.make_classification(
            _ROW_COUNT, width, n_informative=6, n_classes=class_count, class_sep=1.5, random_state=seed
        )
    return (scale(x) + rng.uniform(0, 5, width)) * 10 ** rng.uniform(-1, 2, width), y


def _count_outcomes(rng: np.random.Generator, task: str, activation: str, scaling: str) -> Counter[str]:
    counts = Counter()
    for seed in range(_NETWORK_COUNT):
        x, y = _generate_table(rng, task)
        x_train, x_test = np.split(_SCALINGS[scaling](x), [_TRAINING_ROW_COUNT])
        y_train, y_test = np.split(y, [_TRAINING_ROW_COUNT])
        hidden = _HIDDEN_WIDTHS[seed % len(_HIDDEN_WIDTHS)]
        model = clone(_ESTIMATORS[task]).set_params(hidden_layer_sizes=hidden, activation=activation, random_state=seed)
        network = mlpalg.load(io.BytesIO(pickle.dumps(model.fit(x_train, y_train))))
        pruned = run_unless_refused(partial(mlpalg.prune, network, keep=0.25))
        counts["refused"] += pruned is None
        if pruned is None:
            pruned, outcome = mlpalg.prune(network, keep=0.25, assume_scaled=True), "prevented"
        else:
            outcome = "written"
        loss = 100 * (mlpalg.accuracy(network, x_test, y_test) - mlpalg.accuracy(pruned, x_test, y_test))
        counts[outcome] += loss > _MAX_LOSS
    return counts


def count_refusals(rng: np.random.Generator) -> Iterator[str]:
    """`prune --keep 0.25` without data, on ten scikit-learn networks for each row, each with its own synthetic table.

    A result is poor if it loses over 3 points of test accuracy or of 100 R². *Prevented* counts the refusals whose
    result would have been poor. The test for unscaled inputs was calibrated on other networks and tables.
    """
    yield format_heading("Inputs", "Network", "Refused", "Prevented", "Written, and poor")
    for scaling, task, activation in product(_SCALINGS, _ESTIMATORS, ("relu", "tanh")):
        counts = _count_outcomes(rng, task, activation, scaling)
        yield format_row(scaling, f"{activation} {task}", counts["refused"], counts["prevented"], counts["written"])
