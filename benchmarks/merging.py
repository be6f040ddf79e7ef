"""The test accuracy of merging networks that were trained on separate data."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from sklearn.datasets import make_classification
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mlpalg
from benchmarks.datasets import DATASETS, Split, load_split
from benchmarks.timing import format_heading, format_row
from mlpalg import Network
from mlpalg.graph.arrays import Integers

SEEDS = (100, 101, 102)
SMALL_SET_SEEDS = range(100, 110)  # for the sets in which one test row is over half a point
SYNTHETIC_SETS = ("mixed units", "imbalanced", "skewed", "flags")
RANDOM_HALVES, LABEL_SKEW, OVERLAPPING = "random halves", "each class split 85:15", "classes 0–6 and 3–9"


def generate_split(name: str, seed: int) -> Split:
    """Return 1,400 and 600 rows of three classes, which have two clusters each in 6 of 20 features."""
    weights = [0.9, 0.08, 0.02] if name == "imbalanced" else None
    x, y = make_classification(
        2000, 20, n_informative=6, n_classes=3, weights=weights, class_sep=1.5, random_state=seed
    )
    x = np.exp(1.3 * x / x.std(axis=0)) if name == "skewed" else x > 0 if name == "flags" else x
    x = x * np.logspace(-3, 4, 20)
    return Split(x[:1400], x[1400:], y[:1400], y[1400:])


def score_network(network: Network, data: Split) -> float:
    predictions = np.array(network.classes, int)[network.decide(data.x_test)]
    return 100 * float(np.mean(predictions == data.y_test))


def score_stack(networks: Sequence[Network], data: Split) -> float:
    """Predict the class of the largest output of any network."""
    classes = [name for network in networks for name in network.classes or ()]
    if len(classes) != sum(network.outputs for network in networks):
        return np.nan
    outputs = np.hstack([network.log_odds(data.x_test) for network in networks])
    return 100 * float(np.mean(np.array(classes, int)[outputs.argmax(axis=1)] == data.y_test))


def score_pooled_baseline(data: Split) -> float:
    has_pixels = data.y_train.max() == 9
    model = make_pipeline(StandardScaler(with_std=not has_pixels), MLPClassifier((128,), random_state=0))
    with warnings.catch_warnings(action="ignore"):
        return 100 * float(model.fit(np.float32(data.x_train), data.y_train).score(data.x_test, data.y_test))


def average_over_splits(measure: Callable[[Split, int], Sequence[float]], name: str) -> list[str]:
    create_split = generate_split if name in SYNTHETIC_SETS else load_split
    seeds = SMALL_SET_SEEDS if name in DATASETS[:3] else SEEDS
    means = np.mean([measure(create_split(name, seed), seed) for seed in seeds], axis=0)
    return ["" if np.isnan(value) else f"{value:.1f}" for value in means]


def train_sites(data: Split, site_indices: Integers) -> list[Network]:
    masks = [site_indices == index for index in np.unique(site_indices)]
    return [mlpalg.train(data.x_train[mask], data.y_train[mask], sketch=True) for mask in masks]


def _score_separate_classes(data: Split, seed: int) -> list[float]:
    x, y = data.x_train, data.y_train
    per_class = [mlpalg.train_characteristic(x, y, class_label=label, sketch=True) for label in np.unique(y)]
    scores = [score_pooled_baseline(data), score_stack(per_class, data), score_network(mlpalg.merge(*per_class), data)]
    if y.max() < 9:
        return [*scores, np.nan, np.nan]
    halves = train_sites(data, y // 5)
    return [*scores, score_stack(halves, data), score_network(mlpalg.merge(*halves), data)]


def measure_separate_classes(rng: np.random.Generator) -> Iterator[str]:
    """Sites with different classes: test accuracy in percent, averaged over three splits, or ten for iris, wine and
    breast cancer. The pooled model has 128 hidden units and sees all rows; `stack` predicts the class with the largest
    output of any operand. The last four sets are synthetic, with units that span seven orders of magnitude.
    """
    titles = "One network per class: `stack`", "**`merge`**", "Two networks of five: `stack`", "**`merge`**"
    yield format_heading("Data", "Pooled MLPClassifier", *titles)
    for name in DATASETS + SYNTHETIC_SETS:
        yield format_row(name, *average_over_splits(_score_separate_classes, name))


def _assign_sites(partition: str, y: Integers, seed: int) -> Integers:
    uniform = np.random.default_rng(seed).random(len(y))
    if partition == OVERLAPPING:
        return np.where(y < 3, 0, np.where(y > 6, 1, uniform < 0.5))
    return (uniform < (0.5 if partition == RANDOM_HALVES else np.where(y % 2, 0.15, 0.85))).astype(int)


def _score_shared_classes(partition: str, data: Split, seed: int) -> list[float]:
    networks = train_sites(data, _assign_sites(partition, data.y_train, seed))
    best = max(score_network(network, data) for network in networks)
    average = np.nan if partition == OVERLAPPING else score_network(mlpalg.average(*networks), data)
    return [best, score_stack(networks, data), average, score_network(mlpalg.merge(*networks), data)]


def measure_shared_classes(rng: np.random.Generator) -> Iterator[str]:
    """Two sites with the same or overlapping classes, on the same splits. The best operand is chosen for each split by
    its test accuracy. A cell is empty where the method does not apply.
    """
    yield format_heading("Data, sites", "Best operand", "`stack`", "`average`", "**`merge`**")
    cases = [(name, partition) for name in DATASETS[1:] for partition in (RANDOM_HALVES, LABEL_SKEW)]
    cases += [(name, OVERLAPPING) for name in DATASETS[3:]] + [(name, RANDOM_HALVES) for name in SYNTHETIC_SETS]
    for name, partition in cases:
        yield format_row(f"{name}, {partition}", *average_over_splits(partial(_score_shared_classes, partition), name))
