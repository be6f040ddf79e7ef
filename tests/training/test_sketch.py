import numpy as np
import pytest

import mlpalg
from mlpalg.errors import DataError, NetworkError, OperandError
from mlpalg.model.sketch import Sketch
from mlpalg.training.features.aggregates import compute_sketches
from tests.nets import build_linear_network, sample_network, sample_sketch


def compute_sketch(x):
    (sketch,) = compute_sketches(np.float32(x), None)
    return sketch


def compute_moments(sketch):
    """Return the mean and covariance of the whole mixture."""
    shares, centers = sketch.arrays["counts"] / sketch.row_count, sketch.arrays["centres"].astype(float)
    mean = shares @ centers
    groups = zip(centers - mean, sketch.arrays["factors"], sketch.arrays["spreads"], strict=True)
    parts = [
        np.outer(offset, offset) + factors.T @ factors + np.diag(spreads**2) for offset, factors, spreads in groups
    ]
    return mean, np.tensordot(shares, parts, 1)


def measure_nearest_guess(sketch, row):
    """Return the distance from `row` to the nearest box corner, center, or line along a group's axis."""
    distances = [np.linalg.norm(row - sketch.arrays[name]) for name in ("low", "high")]
    for center, factors in zip(sketch.arrays["centres"], sketch.arrays["factors"], strict=True):
        offset = row - center
        distances.append(np.linalg.norm(offset))
        distances += [np.linalg.norm(offset - axis * (offset @ axis) / (axis @ axis)) for axis in factors if axis.any()]
    return min(distances)


def test_a_sketch_and_its_samples_have_the_moments_of_the_rows(rng):
    units = np.array([1e-3, 1, 1e4, 5])
    x = (rng.normal(size=(4000, 4)) @ rng.normal(size=(4, 4)) + 7) * units
    sketch = compute_sketch(x)
    samples = sketch.sample_rows(20_000, rng)
    assert sketch.row_count == 4000
    for mean, covariance in compute_moments(sketch), (samples.mean(axis=0, dtype=float), np.cov(samples.T)):
        assert np.abs((mean - x.mean(axis=0)) / x.std(axis=0)).max() < 0.03
        assert np.abs((covariance - np.cov(x.T)) / np.outer(x.std(axis=0), x.std(axis=0))).max() < 0.05


@pytest.mark.parametrize("row_count", [5, 9, 30, 400])
@pytest.mark.parametrize("width", [1, 3, 40])
def test_groups_have_five_rows_for_each_axis_and_no_value_is_copied(rng, row_count, width):
    x = np.float32(rng.lognormal(size=(row_count, width)))
    arrays = compute_sketch(x).arrays
    assert (arrays["counts"] >= 5 * np.maximum(1, arrays["factors"].any(axis=2).sum(axis=1))).all()
    assert not any(np.isin(array, x).any() for array in arrays.values())


@pytest.mark.parametrize("copy_count", [1, 1000])
def test_a_class_of_four_distinct_rows_is_left_out(rng, copy_count):
    x = np.float32(np.concatenate([rng.normal(size=(50, 3)), np.repeat(rng.normal(size=(4, 3)), copy_count, axis=0)]))
    assert [sketch.label for sketch in compute_sketches(x, ["common"] * 50 + ["rare"] * 4 * copy_count)] == ["common"]
    with pytest.raises(DataError, match="no class has 5 distinct rows"):
        mlpalg.sketch(sample_network(rng, 3), x[50:])


@pytest.mark.parametrize("noise", [0, 1e-6, 1e-4, 5e-3])
@pytest.mark.parametrize("width", [10, 200])
def test_a_duplicated_row_is_not_revealed(rng, width, noise):
    x = rng.normal(size=(200, width))
    sketch = compute_sketch(np.concatenate([x, x[0] + rng.normal(0, noise, (500, width))]))
    assert sketch.row_count == 700
    assert measure_nearest_guess(sketch, x[0]) > 0.2 * np.sqrt(width)


@pytest.mark.parametrize("copy_count", [1, 50])
@pytest.mark.parametrize("row_count", [4, 12, 300])
def test_an_outlier_affects_neither_the_box_nor_the_mean(rng, row_count, copy_count):
    x = rng.normal(size=(row_count, 10))
    sketch = compute_sketch([*x, *np.tile(rng.choice([-1e4, 1e4], 10), (copy_count, 1))])
    assert np.abs([sketch.arrays["low"], sketch.arrays["high"]]).max() < 20
    assert np.abs(compute_moments(sketch)[0] - x.mean(axis=0)).max() < 8 / row_count**0.5


@pytest.mark.parametrize("row_count", [12, 300])
def test_a_feature_that_only_one_row_has_is_not_revealed(rng, row_count):
    x = np.column_stack([rng.normal(size=(row_count, 3)), np.arange(row_count) == 0])
    assert not any(array[..., 3].any() for name, array in compute_sketch(x).arrays.items() if name != "counts")


def test_a_rare_flag_cannot_be_used_to_solve_for_the_row_that_has_it(rng):
    """In a group where one row has the flag, the flag's covariances are that row's offset from the centre."""
    x = np.column_stack([rng.normal(size=(600, 4)) + 9 * (np.arange(600) % 10)[:, None], np.arange(600) < 10])
    arrays = compute_sketch(x).arrays
    for center, factors in zip(arrays["centres"], arrays["factors"], strict=True):
        covariances = factors.T @ factors[:, 4]
        if covariances[4] > 1e-9:
            guess = center + covariances * (1 - center[4]) / covariances[4]
            assert np.linalg.norm(x[:10] - guess, axis=1).min() > 0.1


def test_the_box_keeps_a_bound_that_many_rows_share(rng):
    x = np.maximum(rng.normal(size=(300, 2)), 0)
    sketch = compute_sketch(x)
    assert sketch.arrays["low"].tolist() == [0, 0] and sketch.sample_rows(1000, rng).min() == 0


def test_the_size_of_a_sketch_does_not_grow_with_the_rows(rng):
    assert sum(array.size for array in compute_sketch(rng.random((30_000, 60))).arrays.values()) < 55_000


def test_sketch_keeps_the_function_and_names_outputs_by_what_they_decide(rng):
    network, x = build_linear_network(np.eye(3), head="softmax"), rng.normal(size=(300, 3))
    labels = np.array(["fox", "cat", "owl"])[x.argmax(axis=1)]
    sketched = mlpalg.sketch(network, x, labels)
    assert sketched.output == network.output and sketched.classes == ("fox", "cat", "owl")
    assert {sketch.label: sketch.row_count for sketch in sketched.sketches} == {
        name: sum(labels == name) for name in labels
    }
    assert mlpalg.sketch(sketched, x) == sketched  # without labels, the net's decisions group the rows alike


def test_a_binary_classifier_is_sketched_on_both_sides_unless_it_accepts_all_rows(rng):
    network, x = build_linear_network([[1.0], [0.0]]), rng.normal(size=(200, 2))
    labels = np.where(x[:, 0] > 0, "ill", np.where(x[:, 1] > 0, "well", "cured"))
    assert {sketch.label for sketch in mlpalg.sketch(network, x, labels, positive=["ill"]).sketches} == {
        "ill",
        "not ill",
    }
    assert [sketch.label for sketch in mlpalg.sketch(network, np.abs(x)).sketches] == [None]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"counts": [30, 0]}, "counts must be at least 1"),
        ({"centres": np.zeros((3, 4))}, "centres must have the shape 2 × 4"),
        ({"low": np.full(4, 9.0)}, "exceeds high"),
        ({"rows": np.zeros(4)}, "must have the keys"),
    ],
)
def test_a_damaged_sketch_is_refused(rng, change, message):
    with pytest.raises(NetworkError, match=message):
        Sketch(None, (0, 1, 2, 3), {**sample_sketch(rng).arrays, **change})


def test_distant_clusters_are_sketched_separately(rng):
    x = rng.normal(size=(500, 2)) + 300 * (np.arange(500) % 2)[:, None]
    samples = compute_sketch(x).sample_rows(4000, rng)
    assert np.mean(samples[:, 0] > 150) == pytest.approx(0.5, abs=0.03)
    assert ((samples + 150) % 300 - 150).std(axis=0) == pytest.approx([1, 1], abs=0.2)


@pytest.mark.parametrize("row_count", [2, 3, 4])
@pytest.mark.parametrize("width", [1, 2, 10])
def test_near_duplicates_of_a_few_rows_are_not_taken_for_clusters(rng, row_count, width):
    x = np.repeat(rng.normal(size=(row_count, width)), 200, axis=0)
    assert not compute_sketches(np.float32(x + rng.normal(0, 1e-6, x.shape)), None)


def test_the_codes_of_a_category_are_no_outliers_but_a_rare_one_is_not_revealed():
    x = np.eye(21)[[*range(20)] * 10 + [20]]
    mean = compute_moments(compute_sketch(x))[0]
    assert mean[:20] == pytest.approx(np.full(20, 0.05), abs=0.01) and mean[20] == 0


def test_a_regressor_is_refused(rng):
    regressor = mlpalg.Network(build_linear_network(np.eye(2), head="linear").output, task="regression")
    with pytest.raises(OperandError, match="its task is regression"):
        mlpalg.sketch(regressor, rng.normal(size=(50, 2)))


def test_the_task_decides_how_the_rows_of_several_sigmoids_are_grouped(rng):
    assumed, x = build_linear_network(np.eye(3)), rng.normal(size=(300, 3))
    assert [sketch.label for sketch in mlpalg.sketch(assumed, x).sketches] == ["0", "1", "2"]
    declared = mlpalg.Network(assumed.output, task="multilabel")
    assert [sketch.label for sketch in mlpalg.sketch(declared, x).sketches] == [None]


@pytest.mark.parametrize(("labels", "message"), [([1, None] * 10, "index 1 is missing"), ([1], "need one label each")])
def test_invalid_labels_are_refused(rng, labels, message):
    with pytest.raises(DataError, match=message):
        mlpalg.sketch(build_linear_network([[1.0]]), rng.normal(size=(20, 1)), labels)
