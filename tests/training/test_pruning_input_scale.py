"""`prune` and `fuse` without data, on networks that were trained on scaled and on unscaled inputs."""

from functools import cache

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.neural_network import MLPClassifier, MLPRegressor

import mlpalg
from mlpalg import FidelityError, Network
from mlpalg.graph import build
from mlpalg.graph.nodes import Dense, Input, Scale

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FEATURES, LABELS = load_wine(return_X_y=True)
TARGETS = (LABELS - LABELS.mean()) / LABELS.std()
ROWS = {
    "unscaled": FEATURES,
    "standardized": (FEATURES - FEATURES.mean(axis=0)) / FEATURES.std(axis=0),
    "unit interval": (FEATURES - FEATURES.min(axis=0)) / np.ptp(FEATURES, axis=0),
}
KINDS = [("multiclass", "relu"), ("multiclass", "tanh"), ("regression", "relu")]


@pytest.fixture(autouse=True)
def shorten_training(monkeypatch):
    monkeypatch.setattr("mlpalg.training.pruning.distillation._MAX_STEP_COUNT", 300)
    monkeypatch.setattr("mlpalg.training.pruning.rows._MAX_ROW_COUNT", 2000)


@cache
def train_network(scaling, task="multiclass", activation="relu", seed=0):
    is_regression = task == "regression"
    model_class = MLPRegressor if is_regression else MLPClassifier
    model = model_class(
        hidden_layer_sizes=(48, 24), activation=activation, batch_size=32, max_iter=100, n_iter_no_change=100
    )
    model.set_params(random_state=seed).fit(ROWS[scaling], TARGETS if is_regression else LABELS)
    activations = [activation, activation, "linear" if is_regression else "softmax"]
    return Network(build.chain(list(zip(model.coefs_, model.intercepts_, activations, strict=True))), task=task)


def measure_disagreement(actual, expected, rows):
    """Return the share of changed decisions, or the mean squared error as a share of the variance."""
    if expected.task == "regression":
        return np.square(actual(rows) - expected(rows)).mean() / expected(rows).var()
    return np.mean(actual.decide(rows) != expected.decide(rows))


@pytest.mark.parametrize(("task", "activation"), KINDS)
def test_unscaled_network_is_refused_without_data(task, activation):
    networks = [train_network("unscaled", task, activation, seed) for seed in range(2)]
    with pytest.raises(FidelityError, match=r"unscaled inputs.*`x=`.*`assume_scaled=True`"):
        mlpalg.prune(networks[0], keep=0.25)
    with pytest.raises(FidelityError, match="unscaled inputs"):
        mlpalg.fuse(*networks)


@pytest.mark.parametrize(("task", "activation"), KINDS)
@pytest.mark.parametrize("scaling", ["standardized", "unit interval"])
def test_scaled_network_is_pruned_and_fused_without_data(scaling, task, activation):
    network, other = (train_network(scaling, task, activation, seed) for seed in range(2))
    assert measure_disagreement(mlpalg.prune(network, keep=0.4), network, ROWS[scaling]) < 0.05
    assert measure_disagreement(mlpalg.fuse(network, other), mlpalg.average(network, other), ROWS[scaling]) < 0.05


def test_folded_scaler_locates_unscaled_inputs():
    network = train_network("standardized")
    first, deviations = network.nodes[1], FEATURES.std(axis=0)
    kernel = first.kernel / deviations[:, None]
    later_layers = [(*layer.node.weights, layer.activation) for layer in network.layers[2:]]
    folded = Network(build.chain([(kernel, first.bias - FEATURES.mean(axis=0) @ kernel, "relu"), *later_layers]))
    assert measure_disagreement(mlpalg.prune(folded, keep=0.4), folded, FEATURES) < 0.05


def test_gate_needs_a_recorded_or_declared_input_scale():
    network = train_network("standardized")
    with pytest.raises(FidelityError, match=r"do not record the scale.*`x=`.*sketch"):
        mlpalg.prune(network, keep=0.4, min_agreement=0.5)
    pruned = mlpalg.prune(network, keep=0.4, min_agreement=0.5, assume_scaled=True)
    assert measure_disagreement(pruned, network, ROWS["standardized"]) < 0.05


def test_gate_does_not_pass_if_synthetic_rows_lack_a_decision(rng):
    hidden = build.activate(Dense(Scale(Input(4), 2), rng.normal(size=(4, 16))), "tanh")
    network = Network(build.activate(Dense(hidden, rng.normal(size=(16, 1)), 50), "sigmoid"), task="binary")
    with pytest.raises(FidelityError, match="too few of them have the decision"):
        mlpalg.prune(network, keep=0.5, min_agreement=0.9)


def test_unscaled_network_is_pruned_with_data_or_a_sketch():
    network = train_network("unscaled")
    sketched = mlpalg.sketch(network, FEATURES, LABELS)
    for pruned in (mlpalg.prune(network, FEATURES, keep=0.4), mlpalg.prune(sketched, keep=0.4)):
        assert measure_disagreement(pruned, network, FEATURES) < 0.1


def test_scaler_in_the_graph_lets_a_gate_pass(rng):
    scaler = Scale(Input(FEATURES.shape[1]), 1 / FEATURES.std(axis=0), -FEATURES.mean(axis=0) / FEATURES.std(axis=0))
    hidden = build.activate(Dense(scaler, rng.normal(0, 0.1, (scaler.width, 32))), "tanh")
    network = Network(Dense(hidden, rng.normal(0, 1e-3, (32, 1))), task="regression")
    assert measure_disagreement(mlpalg.prune(network, keep=0.5, max_error=0.1), network, FEATURES) < 0.05


def test_exact_results_need_no_input_scale():
    network = train_network("unscaled")
    for result in (mlpalg.prune(network), mlpalg.prune(network, keep=1), mlpalg.fuse(network, network, method="mean")):
        np.testing.assert_allclose(result(FEATURES), network(FEATURES), atol=1e-4)
