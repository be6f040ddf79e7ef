"""`train` against scikit-learn's MLPClassifier and MLPRegressor, on held-out rows."""

from collections.abc import Iterator

import numpy as np
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import DATASETS, Split, generate_clusters, load_dataset, load_split
from benchmarks.timing import format_heading, format_row
from mlpalg import train
from mlpalg.graph.arrays import Floats


def _load_regression_sets() -> dict[str, tuple[Floats, Floats]]:
    tumors, digits = datasets.load_breast_cancer().data, datasets.load_digits().data
    return {
        "Auto MPG": load_dataset("Auto MPG"),
        "breast cancer: worst texture from the means": (tumors[:, :10], tumors[:, 21]),
        "digits: 8 pixels from the upper half": (digits[:, :32], digits[:, [34, 35, 36, 37, 42, 43, 44, 45]]),
        "Friedman 2": datasets.make_friedman2(2000, noise=50, random_state=1),
        "Friedman 3": datasets.make_friedman3(10_000, noise=0.05, random_state=1),
        "sparse uncorrelated": datasets.make_sparse_uncorrelated(1000, 40, random_state=1),
    }


def build_classifier(seed: int = 0) -> Pipeline:
    return make_pipeline(StandardScaler(), MLPClassifier(random_state=seed))


def _build_regressor(seed: int = 0) -> TransformedTargetRegressor:
    pipeline = make_pipeline(StandardScaler(), MLPRegressor(random_state=seed))
    return TransformedTargetRegressor(pipeline, transformer=StandardScaler())


def compare_classifiers(_: np.random.Generator) -> Iterator[str]:
    """Mean test accuracy over random splits. MLPClassifier has its defaults, after a StandardScaler.

    The defaults of `train` were chosen on these sets, which flatters it a little.
    """
    yield format_heading("Test accuracy", "Splits", "mlpalg", "MLPClassifier")
    split_counts, (x, y) = {"digits": 5, "MNIST": 1}, generate_clusters(20_000)
    trials = {name: [load_split(name, seed) for seed in range(split_counts.get(name, 25))] for name in DATASETS}
    trials["clusters, 10,000 × 30"] = [Split(*np.split(x, 2), *np.split(y, 2))]
    for name, splits in trials.items():
        scores = [
            [
                np.mean(train(x, y, seed=seed).decide(x_test) == y_test),
                build_classifier(seed).fit(x, y).score(x_test, y_test),
            ]
            for seed, (x, x_test, y, y_test) in enumerate(splits)
        ]
        yield format_row(name, len(splits), *(f"{score:.1%}" for score in np.mean(scores, axis=0)))


def compare_regressors(_: np.random.Generator) -> Iterator[str]:
    """Mean test R² over random splits, on sets that were not used to choose the defaults.

    MLPRegressor has its defaults, with standardized features and targets.
    """
    yield format_heading("Test R²", "Splits", "mlpalg", "MLPRegressor")
    for name, arrays in _load_regression_sets().items():
        scores = []
        for seed in range(10 if len(arrays[0]) < 1000 else 2):
            x, x_test, y, y_test = train_test_split(*arrays, test_size=0.3, random_state=seed)
            own_score = r2_score(y_test, train(x, y, seed=seed)(x_test))
            scores.append([own_score, _build_regressor(seed).fit(x, y).score(x_test, y_test)])
        yield format_row(name, len(scores), *(f"{score:.3f}" for score in np.mean(scores, axis=0)))
