"""The three theorems of "Multilayer Perceptron Algebra" (Z. Peng, arXiv:1701.04968), measured.

Each says that a network built by the algebra is as accurate as one trained directly on the resulting set.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

import mlpalg
from benchmarks.datasets import draw_disk, draw_ring
from benchmarks.timing import format_heading, format_row
from mlpalg import Network
from mlpalg.graph.arrays import Floats
from mlpalg.training.features.neighbors import compute_distances

EPSILON = 0.1
MEMBER_COUNT = 2000
TEST_ROW_COUNT = 10_000  # of each class
SEEDS = (0, 1, 2)
OPERAND_COUNTS = (2, 4, 8)
GATES = ("exact", "sigmoid")

SetTrainer = Callable[[Floats], Network]


class Trial(NamedTuple):
    """A set: its network by the algebra for each gate, members to train on directly, and new rows in and out of it."""

    built: list[Network]
    members: Floats
    inside: Floats
    outside: Floats

    def score_network(self, network: Network) -> float:
        return (network.decide(self.inside).mean() + 1 - network.decide(self.outside).mean()) / 2


def draw_outside(members: Floats, min_distance: float, row_count: int, rng: np.random.Generator) -> Floats:
    """Return uniform points of the members' box, padded by 0.5, farther than `min_distance` from every member."""
    points = rng.uniform(members.min(axis=0) - 0.5, members.max(axis=0) + 0.5, (4 * row_count, members.shape[1]))
    return points[compute_distances(points, members) > min_distance][:row_count]


def build_complement_trial(train_set: SetTrainer, rng: np.random.Generator) -> Trial:
    members = draw_ring(rng, MEMBER_COUNT)
    # The ε-neighborhood of the points beyond 2ε is the complement of the ring's.
    others = draw_outside(members, 2 * EPSILON, 4 * MEMBER_COUNT, rng)
    built = [mlpalg.complement(train_set(members))] * len(GATES)
    return Trial(built, others, draw_outside(members, EPSILON, TEST_ROW_COUNT, rng), draw_ring(rng, TEST_ROW_COUNT))


def build_union_trial(train_set: SetTrainer, rng: np.random.Generator) -> Trial:
    def draw_parts(row_count: int) -> list[Floats]:
        return [draw_ring(rng, row_count), np.add(0.6 * draw_disk(rng, row_count), [1.1, 0])]

    parts = draw_parts(MEMBER_COUNT)
    networks, members = [train_set(part) for part in parts], np.vstack(parts)
    built = [mlpalg.add(*networks, gate=gate) for gate in GATES]
    return Trial(
        built, members, np.vstack(draw_parts(TEST_ROW_COUNT // 2)), draw_outside(members, EPSILON, TEST_ROW_COUNT, rng)
    )


def build_product_trial(train_set: SetTrainer, rng: np.random.Generator) -> Trial:
    first, second = draw_ring(rng, MEMBER_COUNT), draw_ring(rng, MEMBER_COUNT)
    networks = train_set(first), train_set(second)
    points = rng.uniform(-1.5, 1.5, (2 * TEST_ROW_COUNT, 4))
    outside = points[
        np.hypot(compute_distances(points[:, :2], first), compute_distances(points[:, 2:], second)) > EPSILON
    ]
    # Of the four million pairs, enough for their ε-neighborhood to have no holes.
    pairs = np.hstack([rng.choice(first, 50 * MEMBER_COUNT), rng.choice(second, 50 * MEMBER_COUNT)])
    inside = np.hstack([draw_ring(rng, TEST_ROW_COUNT), draw_ring(rng, TEST_ROW_COUNT)])
    return Trial([mlpalg.multiply(*networks, gate=gate) for gate in GATES], pairs, inside, outside[:TEST_ROW_COUNT])


THEOREMS = {
    "Complement of a ring": build_complement_trial,
    "Ring + disk": build_union_trial,
    "Ring × ring": build_product_trial,
}


def measure_accuracies(
    theorem: Callable[[SetTrainer, np.random.Generator], Trial], activation: str, seed: int
) -> list[float]:
    """Return the accuracy of direct training, and of each gate."""
    train_set = partial(mlpalg.train_characteristic, epsilon=EPSILON, activation=activation, seed=seed)
    trial = theorem(train_set, np.random.default_rng(seed))
    return [trial.score_network(network) for network in (train_set(trial.members), *trial.built)]


def measure_contradictions(seed: int) -> list[list[float]]:
    """Return the share of rows on which each gate of OR, then of AND, contradicts its operands, by operand count.

    Ten classes are overlapping unit Gaussians in four dimensions, and each operand tells one from the rest. OR asks
    for any of the operands' classes. AND, of their complements, asks for none.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(10, size=2 * MEMBER_COUNT + TEST_ROW_COUNT)
    x = rng.normal(0, 1.5, (10, 4))[labels] + rng.normal(size=(len(labels), 4))
    networks = [
        mlpalg.train(x[TEST_ROW_COUNT:], labels[TEST_ROW_COUNT:], positive=label, seed=seed)
        for label in range(max(OPERAND_COUNTS))
    ]
    rows, shares = x[:TEST_ROW_COUNT], []
    for count in OPERAND_COUNTS:
        any_accepts = np.any([network.decide(rows) for network in networks[:count]], axis=0)
        either = [mlpalg.add(*networks[:count], gate=gate).decide(rows) for gate in GATES]
        neither = [
            mlpalg.intersect(*(~network for network in networks[:count]), gate=gate).decide(rows) for gate in GATES
        ]
        shares.append([*np.mean(either != any_accepts, axis=1), *np.mean(neither == any_accepts, axis=1)])
    return shares


def measure_theorems(rng: np.random.Generator) -> Iterator[str]:
    """The accuracy of a network built by the algebra, and of one trained directly on the same set, over three seeds.
    Each operand is trained on 2,000 members with ε = 0.1. Accuracy is the mean of that on 10,000 new members and that
    on 10,000 uniform points beyond ε, in a box that extends 0.5 past the set.
    """
    yield format_heading("Set and hidden units", "Trained directly", "Exact gate", "Published gate")
    for name, theorem in THEOREMS.items():
        for activation in ("relu", "sigmoid"):
            accuracies = [measure_accuracies(theorem, activation, seed) for seed in SEEDS]
            direct, exact, published = np.mean(accuracies, axis=0)
            assert exact >= direct - 0.01, f"{name}: the exact gate trails direct training by more than a point"
            yield format_row(f"{name}, {activation}", f"{direct:.2%}", f"{exact:.2%}", f"{published:.2%}")


def measure_gates(rng: np.random.Generator) -> Iterator[str]:
    """The share of 10,000 test rows on which a gate contradicts the OR or AND of its operands' own decisions. Ten
    classes are overlapping Gaussians in four dimensions, and each operand is a `train` network for one against the
    rest. AND is applied to their complements.
    """
    yield format_heading("Operands", "OR, exact", "OR, published", "AND, exact", "AND, published")
    mean_shares = np.mean([measure_contradictions(seed) for seed in SEEDS], axis=0)
    for count, shares in zip(OPERAND_COUNTS, mean_shares, strict=True):
        yield format_row(count, *(f"{share:.1%}" for share in shares))
