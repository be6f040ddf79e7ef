"""Characteristic networks: binary classifiers that accept a set and nothing else, trained on its members alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.cells import format_cell, normalize_label
from mlpalg.errors import DataError, MlpalgError, format_list
from mlpalg.graph import build
from mlpalg.graph.activations import SIGMOID
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Node
from mlpalg.model.labels import LabelSet
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head, OutputSpec
from mlpalg.model.sketch import Sketch
from mlpalg.parallel import limit_blas_threads
from mlpalg.training.chains import get_trainable_activation
from mlpalg.training.features.aggregates import compute_sketches
from mlpalg.training.features.scaling import MAX_LOW_DIMENSION
from mlpalg.training.features.validation import validate_features
from mlpalg.training.one_class.ellipsoids import fit_ellipsoids
from mlpalg.training.one_class.geometry import compute_radius, compute_unit_factors
from mlpalg.training.one_class.labels import decode_one_hot, encode_labels
from mlpalg.training.one_class.margins import FitResult, build_ball_margin, build_probability
from mlpalg.training.one_class.members import Members, select_members
from mlpalg.training.one_class.sampling import fit_by_sampling
from mlpalg.training.progress import ProgressCallback, ignore_progress

_MAX_SAMPLE_SIZE = {"sampling": 200_000, "ellipsoids": 25_000}  # A larger table is fitted on a random sample.


class CharacteristicReport(NamedTuple):
    """How a characteristic network was fitted, and what to expect of it.

    Attributes:
        method: "sampling" or "ellipsoids".
        accepted: The share of held-out members that were accepted, or None if there was only one row.
        held_out: The number of those members.
        overlap: The intersection over union with the true ε-neighborhood, for sampling of up to three features.
        spill: The share accepted of points 2ε to 4ε from the nearest member, for sampling. Ideally 0.
        rescaled: Whether the features were in mixed units. ε is then in the units of the widest.
        bounded: False only for a sigmoid chain whose layers are too narrow to hold a guard.
        isolated: The number of isolated rows that were left out and are rejected. 0 with an explicit ε.
        rows: The number of rows of the class, isolated ones included.
    """

    method: str
    accepted: float | None
    held_out: int
    overlap: float | None
    spill: float | None
    rescaled: bool
    bounded: bool
    isolated: int
    rows: int


@limit_blas_threads()
def train_characteristic(
    x: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    class_label: object = None,
    one_hot: Sequence[str] | None = None,
    epsilon: float | None = None,
    method: str = "auto",
    hidden: Sequence[int] | None = None,
    activation: str | None = None,
    name: str | None = None,
    features: Sequence[str] | None = None,
    sketch: bool = False,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    report: Callable[[CharacteristicReport], object] | None = None,
) -> Network:
    """Return a binary classifier that accepts the rows of `x` and their neighborhood, and nothing far from them.

    Args:
        x: The members, rows × features.
        labels: A label for each row. If there is only one distinct label, it names the class.
        class_label: The label of the members. Other rows are left out, and their labels are stored as negatives.
        one_hot: The column names, if `labels` are indices among one-hot columns.
        epsilon: The radius of the neighborhood, in the data's units. By default it is chosen, and isolated rows are
            left out. With an explicit value they are members too, so the network reveals where they lie.
        method: "sampling" trains an MLP on the neighborhood, and "ellipsoids" constructs a union of ellipsoids. "auto"
            samples up to three features, and whenever `epsilon`, `hidden` or `activation` is given.
        hidden: The widths of the MLP's hidden layers: by default (64, 64), or what a sigmoid chain's guard needs.
        activation: Their activation, by default "relu". With "sigmoid", the result is a plain chain of sigmoid layers.
        name: The class name of the members, by default their label.
        features: The column names, by default those of a data frame.
        sketch: Whether to store a sketch of the members, which `merge` needs.
        report: Called once with a `CharacteristicReport`.

    >>> members = np.random.default_rng(0).normal(size=(300, 5))
    >>> network = train_characteristic(members, name="normal")
    >>> network.decide([[0, 0, 0, 0, 0], [0, 0, 9, 0, 0]]).tolist()
    [1, 0]
    """
    rows, feature_names = validate_features(x, features)
    rows, head = _select_class(rows, labels, class_label, one_hot, name)
    method = _choose_method(method, rows.shape[1], epsilon, hidden, activation)
    hidden_activation, rng = get_trainable_activation(activation or "relu"), np.random.default_rng(seed)
    members = select_members(
        rows, _MAX_SAMPLE_SIZE[method], epsilon, rng, separate_outliers=hidden_activation != SIGMOID
    )
    factors = np.ones(rows.shape[1]) if epsilon else compute_unit_factors(members.inliers)
    if method == "ellipsoids":
        fit = fit_ellipsoids(members.inliers, factors, epsilon, rng, progress)
    else:
        fit = fit_by_sampling(members.inliers, factors, epsilon, rng, progress, hidden, hidden_activation)
    network = Network(
        fit.node if hidden_activation == SIGMOID else _build_output(fit.node, members, method, epsilon, rng),
        output_spec=OutputSpec((head,)),
        features=feature_names,
        epsilon=float(fit.epsilon),
        sketches=_sketch_members(np.delete(rows, members.isolated_indices, axis=0), head, seed) if sketch else (),
    )
    if report:
        report(_create_report(network, rows, members, fit, method, rescaled=bool(np.ptp(factors))))
    return network


def _select_class(
    rows: Floats, labels: ArrayLike | None, class_label: object, one_hot: Sequence[str] | None, name: str | None
) -> tuple[Floats, Head]:
    """Return the rows of the class, and a head that knows which labels it accepts and rejects."""
    head = Head(1, "binary", None if name is None else (name,))
    if labels is None:
        if class_label is not None:
            raise DataError("`class_label=` selects rows by their labels, but there are none")
        return rows, head
    known_labels, codes = encode_labels(labels, len(rows))
    known_labels = decode_one_hot(known_labels, one_hot)
    if class_label is None and len(known_labels) > 1:
        return rows, head
    label = known_labels[0] if class_label is None else normalize_label(format_cell(class_label))
    if label not in known_labels:
        raise DataError(f"no row has the label {label!r}; there are: {format_list(known_labels)}")
    label_sets = None if name in (None, label) else (LabelSet((str(name), label)),)
    head = Head(1, "binary", (name or label,), label_sets=label_sets, known_labels=tuple(known_labels))
    return rows[codes == known_labels.index(label)], head


def _choose_method(
    method: str, feature_count: int, epsilon: float | None, hidden: Sequence[int] | None, activation: str | None
) -> str:
    if method not in ("auto", "sampling", "ellipsoids"):
        raise MlpalgError(f"unknown method {method!r}; known: auto, sampling, ellipsoids")
    has_architecture = hidden is not None or activation is not None
    if method == "ellipsoids" and has_architecture:
        raise MlpalgError('ellipsoids determine their own layers: `hidden=` and `activation=` need `method="sampling"`')
    if hidden is not None and not len(hidden):
        raise MlpalgError("a characteristic network needs at least one hidden layer")
    if method != "auto":
        return method
    return "sampling" if feature_count <= MAX_LOW_DIMENSION or epsilon is not None or has_architecture else "ellipsoids"


def _build_output(margin: Node, members: Members, method: str, epsilon: float | None, rng: np.random.Generator) -> Node:
    """Bound `margin` to three radii of the inliers, add the outliers, and convert the result to a probability."""
    # The corners of a box are √features radii out, so the box that sampling adds suffices only in few dimensions.
    if method == "ellipsoids" or members.inliers.shape[1] > MAX_LOW_DIMENSION:
        radius = compute_radius(members.inliers)
        guard = build_ball_margin(members.inliers.mean(axis=0), 2 * radius + (epsilon or radius))
        margin = build.reduce([margin, guard], "min")
    margins, outliers = [margin], members.outliers
    if epsilon:
        margins += [build_ball_margin(outlier, epsilon) for outlier in outliers]
    elif len(outliers):
        margins.append(fit_ellipsoids(outliers, compute_unit_factors(outliers), None, rng, ignore_progress).node)
    return build_probability(build.reduce(margins, "max"))


def _sketch_members(rows: Floats, head: Head, seed: int) -> tuple[Sketch, ...]:
    return compute_sketches(rows, np.full(len(rows), head.classes[0]) if head.classes else None, seed)


def _create_report(
    network: Network, rows: Floats, members: Members, fit: FitResult, method: str, rescaled: bool
) -> CharacteristicReport:
    held_out_count = len(fit.held_out_accepted)
    accepted = float(fit.held_out_accepted.mean()) * members.fitted_share if held_out_count else None
    isolated_count = int(np.count_nonzero(network.decide(rows[members.isolated_indices]) == 0))
    return CharacteristicReport(
        method, accepted, held_out_count, fit.overlap, fit.spill, rescaled, fit.bounded, isolated_count, len(rows)
    )
