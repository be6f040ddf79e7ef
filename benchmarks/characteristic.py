"""`train-characteristic` against the true neighborhood and against scikit-learn's one-class models."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.spatial import KDTree
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

from benchmarks.datasets import DATASETS, SHAPES, load_split
from benchmarks.timing import format_heading, format_row
from mlpalg import Network, train_characteristic
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Dense

SEEDS = (0, 1, 2)
BASELINES = {
    "OneClassSVM": OneClassSVM,
    "IsolationForest": partial(IsolationForest, random_state=0),
    "LocalOutlierFactor": partial(LocalOutlierFactor, novelty=True),
}


def measure_overlap(network: Network, members: Floats, rng: np.random.Generator) -> float:
    """Return the intersection over union of the accepted set and the members' true ε-neighborhood."""
    padding = 3 * network.epsilon
    queries = rng.uniform(members.min(axis=0) - padding, members.max(axis=0) + padding, (200_000, network.inputs))
    is_inside, is_accepted = KDTree(members).query(queries)[0] < network.epsilon, network.decide(queries) == 1
    return (is_inside & is_accepted).sum() / (is_inside | is_accepted).sum()


def count_accepted_probes(network: Network, members: Floats, rng: np.random.Generator) -> int:
    """Probe 5 to 1,000 radii out: at random, and along the axes, the principal axes and the null spaces."""
    center = members.mean(axis=0)
    kernel = next(node.kernel for node in network.nodes if isinstance(node, Dense) and len(node.kernel) == len(center))
    # The eigenvectors of a Gram matrix span its null space too.
    bases = [np.linalg.eigh(matrix.T @ matrix)[1].T for matrix in (members - center, kernel.T.astype(float))]
    directions = np.vstack([rng.normal(size=(200, len(center))), np.eye(len(center)), *bases])
    directions *= np.linalg.norm(members - center, axis=1).max() / np.linalg.norm(directions, axis=1, keepdims=True)
    return sum(network.decide(center + radii * directions).sum() for radii in (5, -5, 30, -30, 1000, -1000))


def measure_shapes(rng: np.random.Generator) -> Iterator[str]:
    """Each shape has a radius of about 1 and 2,000 members; the torus has 4,000. IoU is the intersection over union
    with the true ε-neighborhood. Far probes lie 5 to 1,000 radii out: in random directions, and along the axes, the
    principal axes, and the null spaces of the data and of the first layer.
    """
    yield format_heading("Shape", "ε", "IoU", "New members accepted", "Far probes accepted")
    for name, draw_shape in SHAPES.items():
        members, new_members = draw_shape(rng, 4000 if name == "torus" else 2000), draw_shape(rng, 10_000)
        for epsilon in 0.1, None:
            network = train_characteristic(members, epsilon=epsilon)
            yield format_row(
                name,
                f"{network.epsilon:.2g}, {'explicit' if epsilon else 'automatic'}",
                f"{measure_overlap(network, members, rng):.3f}",
                f"{network.decide(new_members).mean():.1%}",
                count_accepted_probes(network, members, rng),
            )


def _measure_dataset(name: str, rng: np.random.Generator) -> dict[str, str | float]:
    """Fit each class on its own. A baseline gets the better of its results on raw and on standardized features."""
    aurocs, decisions, probe_count, parameter_counts = defaultdict(list), [], 0, []
    for seed in SEEDS:
        x, x_test, y, y_test = load_split(name, seed)
        for label in np.unique(y):
            members, is_member = x[y == label], y_test == label
            network = train_characteristic(members, seed=seed)
            aurocs["mlpalg"].append(roc_auc_score(is_member, network(x_test)[:, 0]))
            for baseline, create_model in BASELINES.items():
                for is_scaled, model in enumerate([create_model(), make_pipeline(StandardScaler(), create_model())]):
                    scores = model.fit(members).score_samples(x_test)
                    aurocs[baseline, is_scaled].append(roc_auc_score(is_member, scores))
            decisions.extend(network.decide(x_test[is_member]))
            probe_count += count_accepted_probes(network, members, rng) if seed == SEEDS[0] else 0
            parameter_counts.append(network.parameters)
    return {
        "AUROC of mlpalg": np.mean(aurocs["mlpalg"]),
        **{f"AUROC of {key}": max(np.mean(aurocs[key, 0]), np.mean(aurocs[key, 1])) for key in BASELINES},
        "New members accepted": f"{np.mean(decisions):.1%}",
        "Far probes accepted": str(probe_count),
        "Parameters, at most": f"{max(parameter_counts):,}",
    }


def measure_one_class(rng: np.random.Generator) -> Iterator[str]:
    """Each class is fitted alone and ranks all test rows. Figures are means over the classes and three 70/30 splits
    (MNIST: 4,000 and 1,000 images). Each scikit-learn model has its defaults, and gets the better of its results on raw
    and on standardized features. mlpalg's defaults were developed on the same sets, which favors it a little.
    """
    columns = [_measure_dataset(name, rng) for name in DATASETS]
    yield format_heading("", *DATASETS, "Mean")
    for key in columns[0]:
        cells = [column[key] for column in columns]
        yield format_row(
            key, *([f"{value:.3f}" for value in (*cells, np.mean(cells))] if "AUROC" in key else [*cells, ""])
        )
