import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import polars
import pytest
import threadpoolctl

from mlpalg import DataError, Network, NetworkError, parallel
from mlpalg.graph import activations, build
from mlpalg.graph.nodes import Activate, Concat, Dense, Input, Reduce, Scale, Select
from mlpalg.graph.traversal import fold_graph
from tests.nets import (
    FORMULAS,
    SPECIAL_FORMULAS,
    build_linear_network,
    evaluate_layers,
    sample_graph,
    sample_layers,
    sample_network,
)


def test_every_activation_has_an_oracle():
    assert set(FORMULAS | SPECIAL_FORMULAS) == set(activations.NAMES)


@pytest.mark.parametrize("name", FORMULAS)
def test_activations_match_their_formulas(name):
    x = np.linspace(-30, 30, 3000, dtype=np.float32).reshape(-1, 3)
    outputs = Network(build.activate(Input(3), name))(x)
    assert outputs.dtype == np.float32
    np.testing.assert_allclose(outputs, FORMULAS[name](x.astype(float)), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", FORMULAS)
def test_nothing_overflows(name):
    x = [[3e38, -3e38], [-1e30, 1e30], [1e4, -1e4], [1e100, 1.0]]
    assert np.isfinite(build_linear_network([[4.0, -4], [-4, 5]], head=name)(x)).all()


def test_a_row_that_overflows_float32_midway_is_still_correct():
    network = Network(build.chain([([[1e30, 1e30]], 0, "relu"), ([[2e-30], [-1e-30]], 0, "linear")]))
    np.testing.assert_allclose(network([[1e20], [3.0]]), [[1e20], [3.0]], rtol=1e-6)


def test_input_that_is_not_a_number_is_an_error(rng):
    with pytest.raises(NetworkError, match="index 1 holds NaN"):
        sample_network(rng)([[0, 0, 0, 0], [0, np.nan, 0, 0]])
    with pytest.raises(DataError, match="column 0: 'a' is not a number"):
        sample_network(rng)([["a", "b", "c", "d"]])


def evaluate_reference(node, sources, x):
    match node:
        case Dense():
            return sources[0] @ node.kernel + node.bias
        case Scale():
            return sources[0] * node.factor + node.shift
        case Activate():
            return FORMULAS[node.activation.name](sources[0])
        case Select():
            return sources[0][:, node.columns]
        case Concat():
            return np.hstack(sources)
        case Reduce():
            return getattr(np, node.operation)(sources, axis=0)
    return x


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_compute_their_definition(seed):
    rng = np.random.default_rng(seed)
    network, x = sample_graph(rng), rng.normal(size=(50, 5)).astype(np.float32)
    before = x.copy()
    expected = fold_graph(network.output, lambda node, sources: evaluate_reference(node, sources, x.astype(float)))
    np.testing.assert_allclose(network(x), expected, atol=2e-5)
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("rows", [0, 1, 255, 100_001])
def test_any_number_of_rows(rng, rows):
    layers, x = sample_layers(rng, outputs=3, hidden="relu", depth=2), rng.normal(size=(rows, 4))
    np.testing.assert_allclose(Network(build.chain(layers))(x), evaluate_layers(layers, x), atol=1e-5)


def test_one_network_serves_several_threads(rng):
    layers, batches = sample_layers(rng, hidden="tanh", depth=2), rng.normal(size=(8, 30_000, 4))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(Network(build.chain(layers)), batches))
    np.testing.assert_allclose(results, [evaluate_layers(layers, batch) for batch in batches], atol=1e-5)


def test_shapes_of_input(rng):
    network, x = sample_network(rng, outputs=3, features=list("abcd")), rng.normal(size=(5, 4))
    np.testing.assert_allclose(network(x[0]), network(x)[0], atol=1e-6)
    np.testing.assert_array_equal(network(x.reshape(5, 2, 2)), network(x))
    frame = polars.DataFrame({name: x[:, "abcd".index(name)] for name in "dbca"})
    np.testing.assert_allclose(network(frame), network(x), atol=1e-6)
    with pytest.raises(NetworkError, match=r"rows of 4 inputs, not an array of shape \(5, 3\)"):
        network(x[:, :3])


def test_a_data_frame_with_other_names_is_never_taken_by_position(rng):
    network, x = sample_network(rng, features=list("abcd")), rng.normal(size=(5, 4))
    np.testing.assert_allclose(network(polars.DataFrame(x)), network(x), atol=1e-6)
    with pytest.raises(NetworkError, match="reads a, d, but the data frame has the columns D, c, b, A"):
        network(polars.DataFrame(x, list("DcbA")))


def test_a_row_of_a_pandas_frame_is_matched_by_name(rng):
    network, x = sample_network(rng, features=list("abcd")), rng.normal(size=4)
    np.testing.assert_array_equal(network(pandas.Series(x[::-1], list("dcba"))), network(x))


def test_depth_is_unlimited():
    node = Input(1)
    for _ in range(5000):
        node = Scale(node, 1, 1)
    assert Network(node)([[0.0]]).tolist() == [[5000]]


def test_a_call_restores_the_numpy_and_blas_settings(rng):
    def get_settings():
        return np.getbufsize(), np.geterr(), threadpoolctl.threadpool_info()

    before = get_settings()
    sample_network(rng)(rng.normal(size=(200_000, 4)))
    assert get_settings() == before


def test_a_failure_in_any_thread_reaches_the_caller():
    for failing in range(4):
        with pytest.raises(ZeroDivisionError):
            parallel.run_parallel(lambda item, failing=failing: time.sleep(0.002) or 1 / (item - failing), range(4))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_needs_no_thread_of_its_parent(rng):
    network, x = sample_network(rng), rng.normal(size=(200_000, 4))
    expected = network(x)
    child = multiprocessing.get_context("fork").Process(target=lambda: np.testing.assert_allclose(network(x), expected))
    child.start()
    child.join(60)
    assert child.exitcode == 0
