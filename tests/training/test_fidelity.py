from dataclasses import replace

import numpy as np
import pytest

from mlpalg import MlpalgError, Network
from mlpalg.graph import build
from mlpalg.training.fidelity import FidelityError, FidelityEvaluator, FidelityGates, split_held_out


def build_linear_network(kernel, bias=0.0, activation="sigmoid", **settings):
    return Network(build.chain([(np.array(kernel, float), bias, activation)]), **settings)


def measure(original, approximation, gates, *arguments):
    return FidelityEvaluator(original, gates, *arguments).measure(approximation)


def test_losing_a_rare_decision_fails_despite_high_overall_agreement(rng):
    original, rows, gates = build_linear_network([[1]], -2), rng.normal(size=(2000, 1)), FidelityGates(0.95)
    report = measure(original, build_linear_network([[0]], -1), gates, rows)
    expected = {"decision 'no'": 1, "decision 'yes'": 0, "held-out rows": np.mean(rows < 2)}
    assert {score.subject: score.agreement for score in report.scores} == expected
    with pytest.raises(FidelityError, match=r"decision 'yes' is 0.0%, below 95%. Retry"):
        gates.check(report, "Retry")


@pytest.mark.parametrize("real_count", [4, 20, 400])
def test_easy_synthetic_rows_do_not_raise_the_agreement_of_real_rows(real_count):
    original, approximation = build_linear_network([[1]]), build_linear_network([[1]], -1)
    real = np.tile([[0.5], [5], [5], [5]], (real_count // 4, 1))
    synthetic = np.repeat([[-5.0], [5.0]], 1000, axis=0)
    worst = measure(original, approximation, FidelityGates(), real, [synthetic]).worst
    assert (worst.agreement, worst.queries, worst.held_out) == (0.75, real_count, real_count)


def test_hard_synthetic_rows_lower_the_agreement_of_few_real_rows():
    original, approximation = build_linear_network([[1]]), build_linear_network([[1]], -1)
    samples = [np.full((15, 1), 5.0), np.full((15, 1), 0.5)]
    assert measure(original, approximation, FidelityGates(), np.full((5, 1), 5.0), samples).agreement == 0.25


def test_without_real_rows_the_worst_sample_counts(rng):
    original, approximation = build_linear_network([[1]]), build_linear_network([[1]], -1)
    samples = [np.repeat([[-5.0], [5.0]], 20, axis=0), np.repeat([[-5.0], [0.5], [5.0]], 20, axis=0)]
    report = measure(original, approximation, FidelityGates(), np.empty((0, 1)), samples)
    assert (report.held_out, report.agreement) == (0, 0.5)


@pytest.mark.parametrize(("activation", "task"), [("linear", None), ("linear", "regression"), ("sigmoid", None)])
def test_values_are_gated_by_default_unless_the_network_is_a_classifier(rng, activation, task):
    original, rows = build_linear_network(np.eye(2), 0, activation, task=task), rng.normal(size=(300, 2))
    same_argmax = replace(original, output=build_linear_network(np.eye(2), 1, activation).output)
    gates = FidelityGates().with_defaults(original)
    report = measure(original, same_argmax, gates, rows)
    assert report.max_error == pytest.approx(np.abs(original(rows) - same_argmax(rows)).max(), rel=1e-5)
    assert "maximum error" in gates.find_violation(report)
    assert FidelityGates(max_error=1.01).with_defaults(original).find_violation(report) is None


def test_fitted_rows_count_for_the_maximum_error():
    original, approximation = (build_linear_network([[slope]], 0, "linear") for slope in (1, 2))
    report = measure(original, approximation, FidelityGates(), np.ones((5, 1)), (), np.array([[10.0]]))
    assert (report.max_error, report.rms_error) == (10, 1)


def test_multilabel_agreement_is_measured_for_each_output(rng):
    original, approximation = (build_linear_network(np.diag([1, sign]), classes=["a", "b"]) for sign in (1, -1))
    report = measure(original, approximation, FidelityGates(0.9), rng.normal(size=(100, 2)))
    assert [score.agreement for score in report.scores] == [1, 1, 0, 0, 0]


def test_agreement_gate_on_a_regressor_is_refused():
    with pytest.raises(MlpalgError, match="makes no decisions"):
        FidelityEvaluator(build_linear_network([[1]], 0, "linear"), FidelityGates(0.9), np.ones((5, 1)))


def test_held_out_rows_have_no_duplicate_among_the_fitted_rows(rng):
    fitted, held_out = split_held_out(np.tile(np.arange(50.0), 3)[:, None], rng)
    assert (len(held_out), sorted([*fitted[:, 0], *held_out[:, 0]])) == (10, list(range(50)))
