"""One classifier from networks trained on separate data.

Over the pooled data, P(class | x) = Σ P(site | x) · P(class | x, site). Each operand supplies the second factor, and
the sketches supply the first. The sketches also estimate the class directly, and the result is a weighted geometric
mean of the two estimates.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.errors import OperandError
from mlpalg.graph import build
from mlpalg.graph.arrays import Integers
from mlpalg.graph.nodes import Dense, Input, Node, Product
from mlpalg.model.network import Network
from mlpalg.parallel import limit_blas_threads
from mlpalg.training.features.log_transform import log_transform_features
from mlpalg.training.merging.density import build_memberships
from mlpalg.training.merging.inputs import find_common_inputs, pool_categories
from mlpalg.training.merging.sites import (
    MIN_PROBABILITY,
    Site,
    create_site,
    prepare_operands,
    sort_classes,
    unify_class_names,
)
from mlpalg.transforms import formula
from mlpalg.transforms.alignment import align_inputs
from mlpalg.transforms.operands import check_operands, find_indices

_OPERAND_WEIGHT = 0.8  # in the geometric mean; the sketches' own estimate has the rest


@limit_blas_threads()
def merge(*networks: Network, seed: int = 0) -> Network:
    """Return one softmax classifier of all the operands' classes, matched by name, in sorted order. It needs no data.

    An operand is a classifier, or a binary classifier of one class, and must have sketches. Their order is irrelevant.
    """
    check_operands(networks, "merge")
    named = prepare_operands(networks)
    align_inputs(named, "merge")  # so that an error lists the operands in the caller's order
    operands = align_inputs(sorted(dict.fromkeys(named), key=_get_sort_key), "merge")
    sites = unify_class_names([create_site(network) for network in operands])
    classes = sort_classes(name for site in sites for name in site.classes)
    if len(classes) < 2:
        raise OperandError(
            f"cannot merge: the only class is {classes[0]!r}, and a classifier needs two. "
            "For the union of sets, use `add()`"
        )
    schema, sketches = operands[0].schema, [sketch for site in sites for sketch in site.sketches]
    inputs, common_sketches = find_common_inputs(schema, sketches)
    source = build.select(Input(schema.width, operands[0].dtype), inputs)
    features, common_sketches = log_transform_features(common_sketches, source)
    class_indices = np.unique([str(sketch.label) for sketch in sketches], return_inverse=True)[1]
    memberships = build_memberships(features, common_sketches, class_indices, np.random.default_rng(seed))
    return Network(
        build.activate(_build_logits(sites, classes, memberships), "softmax"),
        pool_categories(schema),
        classes=classes,
        expression=formula.format_call("merge", operands),
        sketches=tuple(dict.fromkeys(sketches)),
    )


def _get_sort_key(network: Network) -> tuple[object, ...]:
    sketches = [(sketch.label or "", sketch.arrays["centres"].tobytes()) for sketch in network.sketches]
    return network.classes, network.features or (), network.output.digest, sketches, network.expression or ""


def _build_logits(sites: Sequence[Site], classes: Sequence[str], memberships: Node) -> Node:
    """Pool the operands' and the sketches' estimates. `memberships` has the probability of each site's sketches."""
    class_indices = find_indices([sketch.label for site in sites for sketch in site.sketches], classes)
    sketch_estimate = _sum_by_index(memberships, class_indices, len(classes))
    if not any(site.probabilities for site in sites):
        return build.activate(sketch_estimate, "log")
    site_indices = np.repeat(np.arange(len(sites)), [len(site.sketches) for site in sites])
    site_probabilities = _sum_by_index(memberships, site_indices, len(sites))
    estimates = build.concat([_mix_operands(sites, classes, site_probabilities), sketch_estimate])
    weights = np.ones(len(classes))
    weights[class_indices] = _OPERAND_WEIGHT  # A class without a sketch has only the operands' estimate.
    return Dense(build.activate(estimates, "log"), np.vstack([np.diag(weights), np.diag(1 - weights)]))


def _mix_operands(sites: Sequence[Site], classes: Sequence[str], site_probabilities: Node) -> Node:
    """Return Σ weight · P(class | x, site) for each class.

    The weight is the geometric mean of P(site | x) and the site's share of the rows, among the sites of that class.
    With P(site | x) alone, sites with similar data would be chosen by noise instead of averaged.
    """
    site_indices = np.repeat(np.arange(len(sites)), [len(site.classes) for site in sites])
    class_indices = find_indices([name for site in sites for name in site.classes], classes)
    row_counts = np.array([sum(sketch.row_count for sketch in site.sketches) for site in sites])[site_indices]
    row_shares = row_counts / np.bincount(class_indices, row_counts)[class_indices]
    constant_one = build.scale(build.select(site_probabilities, [0]), 0, 1)
    probabilities = build.concat([site.probabilities or constant_one for site in sites])
    terms = Product([probabilities, build.select(build.activate(site_probabilities, "sqrt"), site_indices)])
    return _sum_by_index(terms, class_indices, len(classes), np.sqrt(row_shares))


def _sum_by_index(source: Node, indices: Integers, count: int, weights: ArrayLike = 1.0) -> Node:
    """Return `count` positive units: MIN_PROBABILITY plus the weighted sum of the source's units with that index."""
    return Dense(source, np.eye(count)[indices] * np.reshape(weights, (-1, 1)), MIN_PROBABILITY)
