import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

from mlpalg import DataError
from mlpalg.training.features.clustering import find_clusters
from mlpalg.training.features.neighbors import compute_distances
from mlpalg.training.features.rows import find_unique_rows, group_near_duplicates
from mlpalg.training.features.scaling import RobustScaler
from mlpalg.training.features.subspace import compute_principal_axes
from mlpalg.training.features.validation import validate_features


def test_a_data_frame_names_the_features():
    rows, names = validate_features(pl.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}))
    assert (rows.tolist(), rows.dtype, names) == ([[1, 0.5], [2, 1.5]], np.float32, ("a", "b"))


def test_a_vector_is_one_feature_and_images_are_flattened():
    assert validate_features([1, 2, 3])[0].shape == (3, 1)
    assert validate_features(np.arange(24, dtype=np.uint8).reshape(2, 3, 4))[0][1].tolist() == list(range(12, 24))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (1.7e9 + np.arange(20), "'b' runs from 1700000000 to 1700000019, where float32.*under 128"),
        (1.7e9 + 5 * np.arange(10_000), "cannot resolve"),
        (1.7e18 + 1e9 * np.arange(20), "cannot resolve"),
        (52.5 + 1e-7 * np.arange(20), "cannot resolve"),
        ([1, 1e39], "reaches 1e.39"),
        ([0, 1e-40], "varies by only 1e-40"),
        ([1, np.nan], "NaN or infinity, first in the row at index 1"),
        ([-np.inf, -np.inf], "NaN or infinity"),
    ],
)
def test_a_column_that_float32_cannot_hold_is_named(column, message):
    with pytest.raises(DataError, match=message):
        validate_features(np.column_stack([np.arange(len(column)), column]), ["a", "b"])


@pytest.mark.parametrize(
    "column", [1.7e9 + 86_400 * np.arange(365), [0.3, 0.1 + 0.2], [1e12 + 1] * 2, 1e5 + np.linspace(0, 1, 999)]
)
def test_harmless_rounding_passes(column):
    assert np.allclose(validate_features(column)[0][:, 0], column)


@pytest.mark.parametrize("x", [[], [[]], 3, [["a"]], [[1, 2], [3]], [1j], np.array(["2020"], "M8[s]")])
def test_non_numeric_and_empty_inputs_are_refused(x):
    with pytest.raises(DataError):
        validate_features(x)


def test_float64_keeps_timestamps():
    timestamps = 1.7e9 + np.arange(20)
    assert (validate_features(timestamps, dtype=np.float64)[0][:, 0] == timestamps).all()


def test_unique_rows_ignore_the_sign_of_zero():
    assert sorted(find_unique_rows(np.array([[0.0, 1], [2, 1], [-0.0, 1]])).tolist()) == [[0, 1], [2, 1]]


@pytest.mark.parametrize("feature_count", [1, 3, 50])
def test_near_duplicates_share_a_representative(rng, feature_count):
    sources = rng.integers(40, size=600)
    points = rng.normal(0, 100, (40, feature_count))[sources] + rng.normal(0, 1e-5, (600, feature_count))
    indices, inverse = group_near_duplicates(points, 1e-3, rng)
    assert len(indices) == 40
    assert (sources[indices][inverse] == sources).all()


@pytest.mark.parametrize("rank", [0, 1, 4])
@pytest.mark.parametrize("feature_count", [1, 3, 20])
def test_distances_match_an_exhaustive_search(rng, feature_count, rank):
    points, queries = 1e6 + rng.normal(size=(700, feature_count)), 1e6 + 2 * rng.normal(size=(500, feature_count))
    assert np.allclose(compute_distances(queries, points, rank), np.sort(cdist(queries, points))[:, rank])


def test_separate_clusters_are_found_and_small_ones_are_merged(rng):
    expected = np.repeat(np.arange(4), [500, 300, 40, 2])
    clusters = find_clusters(100 * np.eye(4)[expected] + rng.normal(size=(842, 4)), 4, 5, rng)
    assert sorted(np.concatenate(clusters)) == list(range(842))
    assert sorted(list(set(expected[indices].tolist()) - {3}) for indices in clusters) == [[0], [1], [2]]


@pytest.mark.parametrize("shape", [(30, 8), (8, 30), (200, 150)])
def test_principal_axes_match_the_singular_value_decomposition(rng, shape):
    rows = rng.normal(size=shape) * 0.8 ** np.arange(shape[1])
    _, singular_values, vectors = np.linalg.svd(rows)
    assert np.allclose(compute_principal_axes(rows, 5) ** 2, (singular_values[:5, None] * vectors[:5]) ** 2, atol=1e-6)


@pytest.mark.parametrize("row_count", [5, 6, 21, 300, 5000])
def test_the_robust_scaler_ignores_a_missing_value_code_and_copies_no_value(rng, row_count):
    rows = rng.normal(size=(row_count, 3))
    rows[0, 1] = -9999
    scaler = RobustScaler.fit(rows)
    assert np.abs(scaler).max() < 3
    assert np.abs(np.array(scaler)[:, None] - rows).min() > 1e-9
    assert np.flatnonzero(scaler.score_outliers(rows) > 1).tolist() == [0]
    assert scaler.find_heavy_tails(rows).tolist() == [False, True, False]
