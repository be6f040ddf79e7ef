"""`fuse` against Git Re-Basin (Ainsworth et al.) and ZipIt (Stoica et al.), with and without REPAIR (Jordan et al.).

The baselines are written here, for chains of Dense layers. Both assign every hidden unit of every network to a unit of
the result, which has the mean of their incoming weights and the sum of their outgoing ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import linear_sum_assignment

import mlpalg
from benchmarks.timing import format_heading, format_row
from benchmarks.trained_networks import (
    PROBLEMS,
    compute_score,
    convert_model,
    run_unless_refused,
    split_problem,
    train_model,
)
from mlpalg import Network
from mlpalg.graph import build
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.nodes import Dense, Node

_CALIBRATION_ROW_COUNT = 4000
_MATCHING_ROUND_COUNT = 5
_ZIPIT_SETTINGS = [(0.1, 1.0), (0.5, 1.0), (1.0, 1.0), (0.1, 0.2), (1.0, 0.2)]  # α and β

type Assignment = list[Integers]  # for each hidden layer, networks × units: the index of the unit in the result


def _evaluate_node(node: Node, x: Floats) -> Floats:
    return Network(node, task="regression")(x)


def _correlate_units(networks: Sequence[Network], x: Floats) -> list[Floats]:
    """Return, for each hidden layer, the correlations between the activations of all networks' units."""
    correlations = []
    for layers in zip(*(network.layers[1:-1] for network in networks), strict=True):
        values = np.hstack([_evaluate_node(layer.output, x) for layer in layers])
        values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6)
        correlations.append(values.T @ values / len(x))
    return correlations


def _match_activations(correlations: Sequence[Floats], network_count: int) -> Assignment:
    """Git Re-Basin's activation matching of each network to the first."""
    assignment = []
    for matrix in correlations:
        blocks = np.vsplit(matrix[:, : len(matrix) // network_count], network_count)
        assignment.append(np.array([linear_sum_assignment(block, maximize=True)[1] for block in blocks]))
    return assignment


def _match_weights(networks: Sequence[Network]) -> Assignment:
    """Git Re-Basin's weight matching: coordinate descent of each network towards the mean of the others (MergeMany)."""
    kernels = [[layer.node.kernel.copy() for layer in network.layers[1:]] for network in networks]
    biases = [[layer.node.bias.copy() for layer in network.layers[1:]] for network in networks]
    orders = [np.tile(np.arange(len(bias)), (len(networks), 1)) for bias in biases[0][:-1]]
    for _ in range(_MATCHING_ROUND_COUNT):
        for index in range(len(networks)):
            for depth, order in enumerate(orders):
                features = [
                    np.vstack([k[depth], b[depth], k[depth + 1].T]) for k, b in zip(kernels, biases, strict=True)
                ]
                _, permutation = linear_sum_assignment((sum(features) - features[index]).T @ features[index], True)
                kernels[index][depth] = kernels[index][depth][:, permutation]
                kernels[index][depth + 1] = kernels[index][depth + 1][permutation]
                biases[index][depth], order[index] = biases[index][depth][permutation], order[index, permutation]
    return [order.argsort(axis=1) for order in orders]


def _zip_units(correlations: Floats, network_count: int, alpha: float, beta: float) -> Integers:
    """ZipIt's greedy matching of one layer.

    A merged unit may be matched again, with `alpha` times its parts' lower correlation. At most the share `beta` of the
    merges may be within one network.
    """
    scores, width = correlations.copy(), len(correlations) // network_count
    labels, owners = np.arange(len(scores)), np.arange(len(scores)) // width
    budgets = np.full(network_count, beta * (len(scores) - width) / network_count)
    np.fill_diagonal(scores, -np.inf)
    for _ in range(len(scores) - width):
        first, second = np.unravel_index(scores.argmax(), scores.shape)
        scores[first] = scores[:, first] = alpha * np.minimum(scores[first], scores[second])
        scores[second] = scores[:, second] = -np.inf
        labels[labels == second] = first
        if (owner := owners[first]) == owners[second]:
            budgets[owner] -= 1
            if -1 < budgets[owner] <= 0:
                scores[np.ix_(owners == owner, owners == owner)] -= 10
    return np.unique(labels, return_inverse=True)[1].reshape(network_count, width)


def _merge_networks(networks: Sequence[Network], assignment: Assignment, repair_rows: Floats | None) -> Network:
    """With `repair_rows`, each hidden unit is rescaled to the mean of its parts' means and standard deviations."""
    node, output_assignment = networks[0].nodes[0], np.tile(np.arange(networks[0].outputs), (len(networks), 1))
    unmerge = np.tile(np.eye(node.width), len(networks))
    for depth, labels in enumerate([*assignment, output_assignment], 1):
        layers = [network.layers[depth].node for network in networks]
        membership = np.eye(labels.shape[1])[labels.ravel()]
        merge = membership / membership.sum(axis=0)
        kernel = unmerge @ block_diag(*(layer.kernel for layer in layers)) @ merge
        node = Dense(node, kernel, np.concatenate([layer.bias for layer in layers]) @ merge)
        if repair_rows is not None and depth <= len(assignment):
            parts = np.hstack([_evaluate_node(layer, repair_rows) for layer in layers])
            values = _evaluate_node(node, repair_rows)
            factor = parts.std(axis=0) @ merge / (values.std(axis=0) + 1e-6)
            node = build.scale(node, factor, parts.mean(axis=0) @ merge - factor * values.mean(axis=0))
        node, unmerge = build.activate(node, networks[0].layers[depth].activation or "linear"), membership.T
    return replace(networks[0], output=node)


def _build_baselines(networks: Sequence[Network], x: Floats) -> list[list[Network]]:
    """Return the variants of Git Re-Basin, and those of ZipIt."""
    correlations, count = _correlate_units(networks, x), len(networks)
    rebasin = [_match_activations(correlations, count), _match_weights(networks)]
    zipit = [[_zip_units(matrix, count, *settings) for matrix in correlations] for settings in _ZIPIT_SETTINGS]
    return [[_merge_networks(networks, each, rows) for each in peer for rows in (None, x)] for peer in (rebasin, zipit)]


def _measure_disagreement(network: Network, ensemble: Network, x: Floats) -> float:
    """Return the changed decisions, or the squared error as a share of the variance, in percent."""
    return 100 - compute_score(network, x, ensemble(x) if ensemble.task == "regression" else ensemble.decide(x))


def _format_best_scores(variants: Sequence[Network], ensemble: Network, x: Floats, y: np.ndarray) -> str:
    if not variants:
        return "refused"
    score = max(compute_score(variant, x, y) for variant in variants)
    disagreement = min(_measure_disagreement(variant, ensemble, x) for variant in variants)
    return f"{score:.1f} ({disagreement:.2f})"


def compare_fusion_quality(_: np.random.Generator) -> Iterator[str]:
    """Test accuracy in percent, or 100 R², after fusing networks that differ in their seed.

    In parentheses is the disagreement with their `average`, in percent: changed decisions, or squared error over
    variance. Each baseline figure is the best on the test rows of Git Re-Basin's weight and activation matching, or of
    five settings of ZipIt, each with and without REPAIR. No method uses labels.
    """
    yield format_heading("Networks", "`average`", "`fuse --data`", "`fuse`", "Git Re-Basin", "ZipIt")
    for problem in PROBLEMS:
        if problem.has_batch_norm:
            continue
        x, x_test, _, y_test = split_problem(problem)
        all_networks = [convert_model(train_model(problem, seed)) for seed in range(5)]
        for networks in (all_networks[:2], all_networks):
            ensemble = mlpalg.average(*networks)
            fused = [run_unless_refused(partial(mlpalg.fuse, *networks, x=rows)) for rows in (x, None)]
            groups = [[] if each is None else [each] for each in fused]
            groups += _build_baselines(networks, x[:_CALIBRATION_ROW_COUNT])
            cells = [_format_best_scores(variants, ensemble, x_test, y_test) for variants in groups]
            yield format_row(f"{len(networks)} × {problem}", f"{compute_score(ensemble, x_test, y_test):.1f}", *cells)
