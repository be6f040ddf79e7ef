"""threshold and calibrate, against their formulas, scikit-learn and SciPy."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn import metrics

import mlpalg
from mlpalg import OperandError
from tests.nets import build_linear_network, sample_network

BINARY_NETWORKS = {
    "sigmoid": lambda rng: sample_network(rng),
    "softmax": lambda rng: sample_network(rng, outputs=2, head="softmax"),
    "logits": lambda rng: sample_network(rng, outputs=2, head="linear", logits="softmax"),
    "union": lambda rng: sample_network(rng) | sample_network(rng),
    "component": lambda rng: ~mlpalg.component(sample_network(rng, outputs=3, head="softmax"), 1) & sample_network(rng),
    "ensemble": lambda rng: mlpalg.average(*(sample_network(rng, outputs=2, head="softmax") for _ in range(2))),
    "saturated": lambda rng: mlpalg.average(*(build_linear_network(rng.normal(0, 5, (4, 1))) for _ in range(2))),
}


@pytest.mark.parametrize("kind", BINARY_NETWORKS)
def test_given_thresholds_and_temperatures_follow_their_formulas(rng, kind):
    network, x = BINARY_NETWORKS[kind](rng), rng.normal(size=(100, 4))
    log_odds = network.log_odds(x)[:, -1]
    shifted, softened = mlpalg.threshold(network, value=0.2), mlpalg.calibrate(network, temperature=5)
    assert_allclose(expit(shifted.log_odds(x)[:, -1]), expit(log_odds - np.log(0.25)), atol=1e-5)
    assert_allclose(expit(softened.log_odds(x)[:, -1]), expit(log_odds / 5), atol=1e-5)
    assert softened.decide(x).tolist() == network.decide(x).tolist()
    assert (shifted.outputs, shifted.task, shifted.plain) == (network.outputs, "binary", network.plain)


@pytest.fixture
def binary_problem(rng):
    network, x = build_linear_network([[1.0], [0.5]]), rng.normal(size=(500, 2))
    return network, x, (rng.random(500) < expit(2 * x[:, 0] - 1)).astype(int)


def test_chosen_thresholds_are_those_of_the_precision_recall_curve(binary_problem):
    network, x, y = binary_problem
    precisions, recalls, _ = metrics.precision_recall_curve(y, network(x)[:, 0])
    f1_scores = 2 * precisions * recalls / np.maximum(precisions + recalls, 1e-12)
    by_recall, by_precision, by_f1 = (
        mlpalg.threshold(network, x, y, **goal).decide(x)
        for goal in ({"recall": 0.9}, {"precision": 0.8}, {"maximize": "f1"})
    )
    assert metrics.recall_score(y, by_recall) == pytest.approx(recalls[recalls >= 0.9].min())
    assert metrics.precision_score(y, by_precision) >= 0.8
    assert metrics.recall_score(y, by_precision) == pytest.approx(recalls[precisions >= 0.8].max())
    assert metrics.f1_score(y, by_f1) == pytest.approx(f1_scores.max())


def test_each_label_gets_its_own_threshold(rng):
    network, x = build_linear_network(np.eye(2)), rng.normal(size=(300, 2))
    y = (x > [-1, 1]).astype(int)
    assert mlpalg.threshold(network, x, y, maximize="f1").decide(x).tolist() == y.tolist()


@pytest.mark.parametrize("is_ensemble", [False, True])
def test_the_fitted_temperature_minimizes_the_log_loss(rng, is_ensemble):
    network, x = build_linear_network(rng.normal(0, 3, (4, 3)), head="softmax"), rng.normal(size=(400, 4))
    network = (
        mlpalg.average(network, build_linear_network(rng.normal(0, 3, (4, 3)), head="softmax"))
        if is_ensemble
        else network
    )
    logits = np.log(network(x).astype(float))
    y = (logits / 2.5 + rng.gumbel(size=logits.shape)).argmax(axis=1)
    best = minimize_scalar(
        lambda t: metrics.log_loss(y, softmax(logits / t, axis=1)), bounds=(1, 9), options={"xatol": 1e-7}
    )
    assert_allclose(mlpalg.calibrate(network, x, y)(x), softmax(logits / best.x, axis=1), atol=1e-5)


def test_a_multilabel_softmax_is_calibrated_label_by_label(rng):
    network, x = build_linear_network(np.eye(3), head="softmax", task="multilabel"), rng.normal(0, 2, size=(300, 3))
    log_odds = network.log_odds(x)
    y = (rng.random(x.shape) < expit(log_odds / 3)).astype(int)
    best = minimize_scalar(lambda t: metrics.log_loss(y.ravel(), expit(log_odds / t).ravel()), bounds=(1, 9))
    assert_allclose(mlpalg.calibrate(network, x, y)(x), expit(log_odds / best.x), atol=1e-4)


def test_networks_without_a_threshold_or_logits_are_refused(rng):
    with pytest.raises(OperandError, match="decides by argmax"):
        mlpalg.threshold(sample_network(rng, outputs=3, head="softmax"), value=0.3)
    with pytest.raises(OperandError, match="nothing says that they are logits"):
        mlpalg.calibrate(sample_network(rng, head="linear"), temperature=2)


def test_the_commands_report_and_gate(cli, binary_problem):
    network, x, y = binary_problem
    y[x.dot([1, 0.5]).argmax()] = 0
    mlpalg.save(network, "net.h5")
    np.savez("rows.npz", x=x, y=y)
    report = json.loads(cli("threshold", "net.h5", "rows.npz", "--recall", 0.9, "-o", "new.h5", "--json").stdout)
    for stage, path in ("before", "net.h5"), ("after", "new.h5"):
        assert report[stage]["precision"] == pytest.approx(metrics.precision_score(y, mlpalg.load(path).decide(x)))
    report = json.loads(cli("calibrate", "net.h5", "rows.npz", "-o", "new.h5", "--json").stdout)
    assert report["log_loss_after"] == pytest.approx(metrics.log_loss(y, mlpalg.load("new.h5")(x)[:, 0]), rel=1e-5)
    assert "Recall" in cli("threshold", "net.h5", "rows.npz", "--value", 0.3).stderr
    assert "the best is" in cli("threshold", "net.h5", "rows.npz", "--precision", 1, "-o", "none.h5", code=3).stderr
    assert not Path("none.h5").exists()
    cli("threshold", "net.h5", "--recall", 0.9, code=2)
    cli("fix-inputs", "net.h5", "1=-2", "-o", "fixed.h5")
    assert mlpalg.load("fixed.h5")([1.0]).tolist() == [0.5]


@pytest.mark.parametrize("head", ["sigmoid", "softmax"])
def test_calibration_keeps_decisions_between_probabilities_that_underflow(rng, head):
    members = [build_linear_network(rng.normal(0, 100, (4, 5)), -200, head, task="multiclass") for _ in range(2)]
    network, x = mlpalg.component(mlpalg.average(*members), 3, 1), rng.normal(size=(500, 4))
    x = x[network(x).max(axis=1) < 1e-30]
    calibrated = mlpalg.calibrate(network, temperature=100)
    assert set(network.decide(x)) == {0, 1}
    assert calibrated.decide(x).tolist() == network.decide(x).tolist()
    assert_allclose(calibrated(x), expit(network.log_odds(x) / 100), atol=1e-5)
