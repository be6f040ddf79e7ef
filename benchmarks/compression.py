"""`compress` without data: the size and accuracy of the result, and its reported against its real agreement."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from sklearn.datasets import make_classification

import mlpalg
from benchmarks.datasets import SHAPES, Split, load_split
from benchmarks.timing import format_heading, format_row
from mlpalg import Network
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.training.fidelity import FidelityError

_SEED = 100
_TRAINING_ROWS, _TEST_ROWS = 3000, 50_000


def _train_class_networks(data: Split, labels: Sequence[int]) -> list[Network]:
    members = {str(label): data.x_train[data.y_train == label] for label in labels}
    return [mlpalg.train_characteristic(rows, name=name, sketch=True) for name, rows in members.items()]


def _measure_agreements(teacher: Network, student: Network, rows: Floats) -> list[float]:
    expected, actual = teacher.decide(rows), student.decide(rows)
    return [100 * np.mean(actual[expected == decision] == decision) for decision in np.unique(expected)]


def _compress_or_relax(
    teacher: Network, max_parameters: int | None, gates: Sequence[float], x: Floats | None = None
) -> tuple[Network, float]:
    """Return the student for the first of the minimum agreements that `compress` does not refuse, and that gate."""
    for gate in gates[:-1]:
        with suppress(FidelityError):
            return mlpalg.compress(teacher, x, max_parameters=max_parameters, min_agreement=gate), gate
    return mlpalg.compress(teacher, x, max_parameters=max_parameters, min_agreement=gates[-1]), gates[-1]


def compress_merged(_: np.random.Generator) -> Iterator[str]:
    """The merge of ten characteristic networks, compressed without data. Accuracy is in percent, on one test split.

    The check is `--min-agreement`: the default, or a lower one where the default asks for data.
    """
    yield format_heading("Ten networks merged", "Check", "Parameters", "compressed", "Accuracy", "compressed")
    for name, limit in ("digits", 15_000), ("MNIST", 160_000):
        data = load_split(name, _SEED)
        teacher = mlpalg.merge(*_train_class_networks(data, range(10)))
        for max_parameters in limit, None:
            student, gate = _compress_or_relax(teacher, max_parameters, (0.95, 0.9))
            sizes = [f"{network.parameters:,}" for network in (teacher, student)]
            accuracies = [100 * np.mean(network.decide(data.x_test) == data.y_test) for network in (teacher, student)]
            title = f"{name}, at most {limit:,}" if max_parameters else f"{name}, no size given"
            yield format_row(title, gate, *sizes, *(f"{share:.1f}" for share in accuracies))


def _compress_union(
    title: str, networks: Sequence[Network], rows: Floats, gates: Sequence[float], x: Floats | None = None
) -> str:
    union = mlpalg.add(*networks)
    student, gate = _compress_or_relax(union, networks[0].parameters, gates, x)
    shares = [f"{share:.1f}" for share in _measure_agreements(union, student, rows)]
    return format_row(title, gate, f"{union.parameters:,}", f"{student.parameters:,}", *shares)


def compress_unions(rng: np.random.Generator) -> Iterator[str]:
    """The union of two characteristic networks, compressed to the size of one. Only the digits need data.

    Agreement is in percent, on 100,000 uniform points or on the test images. The check is `--min-agreement`.
    """
    yield format_heading("Union", "Check", "Parameters", "compressed", "Agreement on no", "on yes")
    for first, second in ("disk", "moons"), ("ring", "spiral"):
        members = SHAPES[first](rng, 2000), SHAPES[second](rng, 2000) + 1
        networks = [mlpalg.train_characteristic(rows, epsilon=0.1, sketch=True) for rows in members]
        yield _compress_union(f"{first} and {second}", networks, rng.uniform(-1.3, 2.3, (100_000, 2)), (0.99, 0.95))
    data = load_split("digits", _SEED)
    networks = _train_class_networks(data, [3, 5])
    yield _compress_union("digits 3 and 5, with `--data`", networks, data.x_test, (0.95, 0.8), data.x_train)


def _generate_non_gaussian_sets(rng: np.random.Generator) -> Iterator[tuple[str, Floats, Integers]]:
    count = _TRAINING_ROWS + _TEST_ROWS
    y = rng.choice(3, count, p=[0.85, 0.1, 0.05])
    rates = 0.1 * rng.lognormal(0, 0.8, (3, 80))
    yield "overdispersed counts, classes 85:10:5", rng.negative_binomial(1, 1 / (1 + rates[y])), y
    is_present = rng.random((count, 25)) < rng.beta(1, 4, (3, 25))[y]
    yield "zero-inflated amounts, classes 85:10:5", is_present * rng.lognormal(3, 1, (count, 25)), y
    topics = rng.dirichlet(np.full(120, 0.5), 5)
    y = rng.integers(5, size=count)
    yield "bags of 8 words, 5 classes", rng.multinomial(8, topics[y]), y
    x, y = make_classification(count, 15, n_informative=8, weights=[0.97], random_state=7)
    yield "clusters, classes 97:3", x, y
    yield "five-point ratings, classes 97:3", np.round(x / x.std(axis=0)).clip(-2, 2), y
    x, y = make_classification(count, 12, n_informative=8, n_classes=4, class_sep=2, random_state=8)
    yield "heavy tails, 4 classes", x * rng.pareto(3, (count, 1)) + x, y
    yield "proportions, 4 classes", np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), y


def check_estimates(rng: np.random.Generator) -> Iterator[str]:
    """The lowest agreement on any decision, in percent: as `compress` reports it without data, and on 50,000 new rows.

    A classifier trained on 3,000 synthetic rows is compressed to 16 hidden units. The estimate was not tuned on these.
    """
    yield format_heading("Data", "Reported", "Real")
    for name, x, y in _generate_non_gaussian_sets(rng):
        teacher, reports = mlpalg.train(x[:_TRAINING_ROWS], y[:_TRAINING_ROWS], sketch=True), []
        student = mlpalg.compress(teacher, hidden=[16], min_agreement=0, report=reports.append)
        real = min(_measure_agreements(teacher, student, x[_TRAINING_ROWS:]))
        yield format_row(name, f"{100 * reports[0].agreement:.1f}", f"{real:.1f}")
