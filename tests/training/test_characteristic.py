"""The oracles are SciPy's k-d tree, for the true neighborhood, and scikit-learn's LocalOutlierFactor."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import LocalOutlierFactor

import mlpalg
from mlpalg import DataError, MlpalgError, train_characteristic
from mlpalg.graph.nodes import Activate, Dense, Scale

pytestmark = pytest.mark.usefixtures("short_training")


def train_with_report(x, **options):
    reports = []
    return train_characteristic(x, report=reports.append, **options), *reports


def draw_ring(rng, row_count, inner_radius=0.6):
    angles = rng.uniform(0, 2 * np.pi, row_count)
    return np.sqrt(rng.uniform(inner_radius**2, 1, (row_count, 1))) * np.column_stack([np.cos(angles), np.sin(angles)])


def measure_overlap(network, members, rng):
    padding = 3 * network.epsilon
    queries = rng.uniform(members.min(axis=0) - padding, members.max(axis=0) + padding, (20_000, network.inputs))
    is_inside, is_accepted = KDTree(members).query(queries)[0] < network.epsilon, network.decide(queries) == 1
    return (is_inside & is_accepted).sum() / (is_inside | is_accepted).sum()


def assert_bounded(network, members, rng):
    """Probe 5 to 1,000 radii out: at random, along the axes, and in the null spaces of the data and the first layer."""
    center = members.mean(axis=0)
    kernel = next(node.kernel for node in network.nodes if isinstance(node, Dense) and len(node.kernel) == len(center))
    bases = [np.linalg.eigh(matrix.T @ matrix)[1].T for matrix in (members - center, kernel.T.astype(float))]
    directions = np.vstack([rng.normal(size=(200, len(center))), np.eye(len(center)), *bases])
    directions *= np.linalg.norm(members - center, axis=1).max() / np.linalg.norm(directions, axis=1, keepdims=True)
    probes = np.vstack([center + radii * directions for radii in (5, -5, 30, -30, 1000, -1000)])
    assert not network.decide(probes).any()


def list_constants(network):
    layers = [np.append(node.kernel, node.bias) for node in network.nodes if isinstance(node, Dense)]
    scales = [np.append(node.factor, node.shift) for node in network.nodes if isinstance(node, Scale)]
    sketches = [array.ravel() for sketch in network.sketches for array in sketch.arrays.values()]
    return np.concatenate([*layers, *scales, *sketches])


def test_an_explicit_epsilon_is_matched(rng):
    members = draw_ring(rng, 2000)
    network, report = train_with_report(members, epsilon=0.1, name="ring", features=["u", "v"])
    assert (network.epsilon, network.classes, network.features) == (0.1, ("ring",), ("u", "v"))
    assert report.method == "sampling"
    assert report.overlap == pytest.approx(measure_overlap(network, members, rng), abs=0.01)
    assert report.overlap > 0.95
    assert report.spill < 0.01
    assert_bounded(network, members, rng)


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, -3e21)])
def test_epsilon_is_chosen_at_any_offset_and_scale(rng, scale, offset):
    members, new_members = np.split(draw_ring(rng, 4000) * scale + offset, [1000])
    network, report = train_with_report(members)
    assert 0.05 < network.epsilon / scale < 0.2
    assert measure_overlap(network, members, rng) > 0.95
    assert min(network.decide(new_members).mean(), report.accepted) >= 0.99
    assert_bounded(network, members, rng)


@pytest.mark.parametrize("hidden", [(32,), (24, 16, 8)])
def test_sigmoid_gives_a_plain_bounded_chain(rng, hidden):
    members = draw_ring(rng, 500, inner_radius=0) + 40
    network, report = train_with_report(members, epsilon=0.2, activation="sigmoid", hidden=hidden)
    assert network.plain
    assert [node.width for node in network.nodes if isinstance(node, Dense)] == [*hidden, 1]
    assert {node.activation.name for node in network.nodes if isinstance(node, Activate)} == {"sigmoid"}
    assert measure_overlap(network, members, rng) > 0.95
    assert report.bounded
    assert_bounded(network, members, rng)


@pytest.mark.parametrize("options", [{"activation": "sigmoid"}, {"hidden": (16, 16)}])
def test_sampling_is_bounded_in_many_dimensions(rng, options):
    members = rng.normal(size=(100, 40))
    network, report = train_with_report(members, **options)
    assert report.bounded
    assert network.decide(members).all()
    assert_bounded(network, members, rng)


def test_a_network_coarser_than_its_epsilon_is_reported(rng):
    assert train_with_report(rng.normal(size=(30, 10)), epsilon=0.1)[1].spill > 0.2


def test_an_epsilon_too_fine_to_learn_is_refused(rng):
    with pytest.raises(DataError, match="too fine"):
        train_characteristic(draw_ring(rng, 500), epsilon=0.002)


@pytest.mark.parametrize("feature_count", [3, 10, 60])
def test_ellipsoids_contain_their_members_for_any_epsilon(rng, feature_count):
    members = rng.normal(size=(300, feature_count))
    network = train_characteristic(members, epsilon=0.01, method="ellipsoids")
    assert network.decide(members).mean() >= 0.98
    directions = members / np.linalg.norm(members, axis=1, keepdims=True)
    assert not network.decide(2.5 * (feature_count**0.5 + 2) * directions).any()


def test_a_feature_with_small_units_still_counts(rng):
    network, report = train_with_report(draw_ring(rng, 1000) * [1e4, 1])
    assert report.rescaled
    assert network.decide([[0, 0], [0, 0.8], [8000, 0], [0, 1.5]]).tolist() == [0, 1, 1, 0]


def test_a_skewed_feature_extends_less_far_on_its_short_side(rng):
    network = train_characteristic(rng.lognormal(0, 0.7, (500, 5)) * [1, 10, 100, 1000, 1e4])
    assert network.decide([[1 + step, 10, 100, 1000, 1e4] for step in (3, -3)]).tolist() == [1, 0]


@pytest.mark.parametrize(("distance", "copy_count", "noise"), [(15, 1, 0), (15, 40, 0), (1e4, 40, 1e-4)])
@pytest.mark.parametrize(
    ("feature_count", "options"), [(2, {}), (2, {"activation": "sigmoid"}), (1, {"method": "ellipsoids"}), (5, {})]
)
def test_an_isolated_row_is_rejected_and_no_row_is_stored(rng, feature_count, options, distance, copy_count, noise):
    units = np.geomspace(1, 1000, feature_count)
    inliers = (50 + rng.uniform(-2, 2, (200, feature_count))) * units
    outlier = inliers[0] + distance * units * np.eye(feature_count)[-1]
    rows = np.float32([*inliers, *(outlier + rng.normal(0, noise, (copy_count, feature_count)) * units)])
    network, report = train_with_report(rows, sketch=True, **options)
    assert report.isolated == copy_count
    assert not network.decide(rows[200:]).any()
    assert network.decide(inliers).mean() > 0.95
    assert network.sketches[0].row_count == 200
    constants = np.abs(list_constants(network))
    assert not np.isclose(constants, outlier[-1], rtol=1e-4).any()
    assert not np.isin(constants, rows).any()


def test_flags_in_mixed_units_separate_members_from_other_rows(rng):
    units = np.geomspace(1, 1e4, 16)
    shares = np.tile([0.03, 0.5], 8)
    members, others = ((rng.random((600, 16)) < share) * units for share in (shares, shares + np.tile([0.2, 0], 8)))
    network = train_characteristic(members[:400])
    differences = network.log_odds(members[400:]) - network.log_odds(others).T
    assert np.mean(differences > 0) > 0.8


def test_the_guard_box_does_not_follow_the_extreme_row(rng):
    members = 100 + rng.normal(size=(300, 2)).clip(-2, 2)
    shifts = []
    for extreme in 102.03, 102.06:
        network = train_characteristic([*members, [extreme, 100]])
        shifts.append(np.concatenate([node.shift for node in network.nodes if isinstance(node, Scale)]))
    assert np.abs(shifts[0] - shifts[1]).max() < 0.003


@pytest.mark.parametrize("feature_count", [2, 6])
def test_clusters_of_different_density_are_not_isolated(rng, feature_count):
    members = np.vstack([rng.normal(10, 0.02, (200, feature_count)), rng.uniform(-2, 2, (200, feature_count))])
    assert train_characteristic(members).decide(members).mean() > 0.95


@pytest.mark.parametrize("feature_count", [2, 6])
def test_rows_that_share_a_missing_value_code_are_accepted_without_loosening_the_rest(rng, feature_count):
    members = rng.uniform(-1, 1, (400, feature_count))
    members[:25, 0] = -9999
    network = train_characteristic(members)
    assert network.decide(members[:25]).mean() > 0.9
    assert network.decide(np.outer([0, -4, -5000], np.eye(feature_count)[0])).tolist() == [1, 0, 0]


@pytest.mark.parametrize("method", ["sampling", "ellipsoids"])
def test_an_explicit_epsilon_keeps_an_isolated_row_without_loosening_the_rest(rng, method):
    members = rng.uniform(-1, 1, (400, 2))
    members[7] = -9999, 0
    network, report = train_with_report(members, epsilon=0.2, method=method)
    assert network.decide([[0, 0], [-4, 0], [-5000, 0], [-9999.1, 0], [-9999, 0.3]]).tolist() == [1, 0, 0, 1, 0]
    assert report.isolated == 0


def test_a_sketch_is_stored_only_on_request(rng):
    members = rng.normal(size=(50, 4))
    assert not train_characteristic(members).sketches
    assert [sketch.label for sketch in train_characteristic(members, name="a", sketch=True).sketches] == ["a"]


def test_digits_are_ranked_as_well_as_by_the_local_outlier_factor(rng):
    x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), test_size=0.3, random_state=7)
    differences, decisions = [], []
    for label in range(10):
        members, is_member = x[y == label], y_test == label
        network = train_characteristic(members)
        assert_bounded(network, members, rng)
        scores = network(x_test)[:, 0]
        assert len(np.unique(scores)) > 0.99 * len(scores)
        baseline_scores = LocalOutlierFactor(novelty=True).fit(members).score_samples(x_test)
        differences.append(roc_auc_score(is_member, scores) - roc_auc_score(is_member, baseline_scores))
        decisions.extend(network.decide(x_test[is_member]))
    assert np.mean(differences) >= 0
    assert np.mean(decisions) > 0.93


def test_wide_data_gives_a_small_network_with_the_reported_acceptance(rng):
    rows = 1000 + rng.normal(size=(1500, 30)) @ rng.normal(size=(30, 784)) + rng.normal(size=(1500, 784))
    members, new_members = np.split(rows, [1000])
    network, report = train_with_report(members)
    assert network.parameters <= 150_000
    assert network.decide(new_members).mean() == pytest.approx(report.accepted, abs=0.03)


@pytest.mark.parametrize("shape", [(5, 4), (5, 100), (12, 300), (60, 41)])
def test_few_rows_with_duplicates_and_a_constant_column(rng, shape):
    members = np.tile(rng.normal(size=shape), (3, 1))
    members[:, 1] = 7.3
    network, report = train_with_report(members)
    assert report.held_out == shape[0]
    assert report.accepted < 1
    assert network.decide(members).mean() > 0.95
    assert_bounded(network, members, rng)


@pytest.mark.parametrize("row_count", [1, 4])
def test_an_automatic_epsilon_needs_five_distinct_rows(rng, row_count):
    with pytest.raises(DataError, match=f"needs 5 distinct rows.*found {row_count}.*`epsilon=`"):
        train_characteristic(np.tile(rng.normal(size=(row_count, 2)), (5, 1)))


@pytest.mark.parametrize("method", ["sampling", "ellipsoids"])
def test_one_row_with_an_epsilon_gives_a_ball(method):
    network, report = train_with_report([[3, 4]], method=method, epsilon=2)
    assert network.decide([[3, 4], [4.3, 5.3], [4.5, 5.5], [0.9, 4]]).tolist() == [1, 1, 0, 0]
    assert report.accepted is None


def test_a_large_table_takes_linear_memory_and_its_outlier_is_counted(rng):
    members = rng.uniform(size=(50_000, 5))
    members[12_345, 2] = -9999
    tracemalloc.start()
    network, report = train_with_report(members)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 150e6
    assert report.isolated == 1
    assert network.decide(members[:5000]).mean() > 0.94


@pytest.mark.parametrize("feature_count", [1, 5])
def test_the_result_depends_on_the_seed_and_not_on_the_row_order(rng, feature_count):
    x, shares = rng.normal(size=(60, feature_count)), []
    network = train_characteristic(x, seed=3, progress=lambda share, status: shares.append(share))
    assert network.output == train_characteristic(x[::-1], seed=3).output != train_characteristic(x, seed=4).output
    assert shares == sorted(shares)
    assert 0 < shares[-1] <= 1


def test_a_union_of_both_methods_flattens(rng):
    members = draw_ring(rng, 300)
    union = train_characteristic(members, method="ellipsoids") | train_characteristic(members + 2, hidden=[16, 16])
    queries = rng.uniform(-2, 4, (500, 2))
    assert np.allclose(mlpalg.flatten(union)(queries), union(queries), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 0}, "positive"),
        ({"epsilon": float("nan")}, "positive"),
        ({"epsilon": 1e-6}, "cannot resolve"),
        ({"method": "magic"}, "unknown method"),
        ({"method": "ellipsoids", "hidden": (8,)}, 'need `method="sampling"`'),
        ({"hidden": ()}, "at least one hidden layer"),
        ({"activation": "softmax"}, "cannot train"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(MlpalgError, match=message):
        train_characteristic([[100, 0], [101, 1]], **options)
