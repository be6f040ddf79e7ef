"""The figures, against scikit-learn and SciPy."""

import functools
import pickle

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn import metrics

import mlpalg
from mlpalg import DataError, Network
from mlpalg.graph import build
from mlpalg.metrics import counters
from mlpalg.metrics.scoring import ScoreState
from tests.metrics.networks import build_schema_network, build_two_head_network
from tests.nets import build_linear_network, evaluate_layers, sample_layers


@pytest.mark.parametrize(("outputs", "head"), [(1, "sigmoid"), (2, "softmax"), (5, "softmax"), (4, "linear")])
def test_figures_match_scikit_learn(rng, outputs, head):
    layers = sample_layers(rng, 4, outputs, head, "tanh", 1)
    x = rng.normal(0, 2, (3000, 4)).round()  # rounded, so that scores tie
    scores = evaluate_layers(layers, x)
    decided = scores.argmax(axis=1) if outputs > 1 else (scores[:, 0] > 0.5) * 1
    classes = list(range(max(outputs, 2)))
    y = np.where(rng.random(len(x)) < 0.7, decided, rng.choice(classes, len(x)))
    result = mlpalg.accuracy(Network(build.chain(layers)), x, y)
    assert result == result.accuracy == metrics.accuracy_score(y, decided)
    assert result.confusion.tolist() == metrics.confusion_matrix(y, decided, labels=classes).tolist()
    assert result.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(y, decided))
    expected = metrics.precision_recall_fscore_support(y, decided, labels=classes, average=None, zero_division=np.nan)
    np.testing.assert_allclose(np.array([each[1:] for each in result.per_class], float).T, expected)
    assert result.interval == pytest.approx(binomtest(result.correct, len(x)).proportion_ci(method="wilson"))
    assert result.f1_macro == pytest.approx(metrics.f1_score(y, decided, average="macro"))
    if head == "linear":
        assert (result.roc_auc, result.log_loss) == (None, None)
        return
    scores = scores[:, -1] if outputs < 3 else scores
    assert result.roc_auc == pytest.approx(metrics.roc_auc_score(y, scores, multi_class="ovr"), 1e-5)
    assert result.log_loss == pytest.approx(metrics.log_loss(y, scores), 1e-5)


def test_saturated_scores_still_rank():
    result = mlpalg.accuracy(build_linear_network([[1.0]]), [[-300], [-200], [30], [40], [50]], [0, 1, 0, 1, 1])
    assert result.roc_auc == pytest.approx(5 / 6)


def test_figures_that_do_not_exist_are_none():
    result = mlpalg.accuracy(build_linear_network([[1.0]]), [[1], [2]], [True, True])
    assert (result, result.roc_auc, result.per_class[0][1:], result.interval[1]) == (1, None, (None, None, None, 0), 1)
    assert pickle.loads(pickle.dumps(result)).total == 2


def test_names_indices_one_hot_frames_and_files_agree(rng, tmp_path):
    names = np.array(["z", "a", "m"])
    network = build_linear_network(rng.normal(size=(2, 3)), head="softmax", classes=names, features=["p", "q"])
    x, y = rng.normal(size=(200, 2)), rng.integers(0, 3, 200)
    frame = pl.DataFrame({"q": x[:, 1], "kind": names[y], "p": x[:, 0]})
    frame.write_csv(tmp_path / "t.csv")
    forms = [(x, y), (x, y * 1.0), (x, names[y].tolist()), (x, np.eye(3)[y]), (frame, frame["kind"].to_dummies())]
    with pytest.raises(mlpalg.MlpalgError, match="has the columns q, other"):
        mlpalg.accuracy(network, frame.select("q", other="p"), y)
    results = {mlpalg.accuracy(network, *form).confusion.tobytes() for form in [*forms, (tmp_path / "t.csv",)]}
    assert results == {metrics.confusion_matrix(y, network(x).argmax(axis=1)).tobytes()}


def test_positive_and_classes_name_the_labels():
    network, x = build_linear_network([[1.0]]), [[-1], [1], [2]]
    assert (
        mlpalg.accuracy(network, x, [5, 7, 9], positive=[7, 9])
        == mlpalg.accuracy(network, x, [5, 7, 7], positive=7)
        == 1
    )
    assert mlpalg.accuracy(network, x, list("baa"), classes=["b", "a"]).classes == ("b", "a")


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1], [2]], [1], "2 rows, and labels of shape"),
        ([[1], [2]], [1, None], "index 1.*the label is empty"),
        ([[1], [2]], [1, np.nan], "index 1.*the label is missing"),
        ([[1], [np.inf]], [1, 1], "index 1 holds NaN or infinity"),
        ([[1]], None, "needs its labels"),
    ],
)
def test_bad_arrays_are_refused(x, y, message):
    with pytest.raises(DataError, match=message):
        mlpalg.accuracy(build_linear_network([[1.0]]), x, y)


def test_log_loss_clips_saturated_probabilities_as_scikit_learn_does():
    network, x, y = build_linear_network([[1.0]]), [[-300], [300], [0]], [1, 0, 1]
    assert mlpalg.accuracy(network, x, y).log_loss == pytest.approx(metrics.log_loss(y, network(x)[:, 0]), 1e-6)


@pytest.mark.parametrize("top_k", [1, 2, 4])
@pytest.mark.parametrize("head", ["softmax", "linear"])
def test_top_k_accuracy_matches_scikit_learn(rng, top_k, head):
    x, y = rng.normal(0, 100, (500, 5)), rng.integers(0, 5, 500)  # a softmax of these saturates
    result = mlpalg.accuracy(build_linear_network(np.eye(5), head=head), x, y, top_k=top_k)
    assert result.top_k_accuracy == metrics.top_k_accuracy_score(y, x, k=top_k)


def test_multilabel_figures_match_scikit_learn(rng):
    x = rng.normal(size=(500, 4)) - [0, 1, 0, 99]  # the last label is never true or decided
    y, decided = (x + rng.normal(size=x.shape) > 0) * 1, (x > 0) * 1
    result = mlpalg.accuracy(build_linear_network(np.eye(4)), x, y)
    assert (result.task, result) == ("multilabel", metrics.accuracy_score(y, decided))
    assert result.confusion.tolist() == metrics.multilabel_confusion_matrix(y, decided).tolist()
    assert result.hamming_loss == pytest.approx(metrics.hamming_loss(y, decided))
    expected = [metrics.f1_score(y, decided, average=average, zero_division=0) for average in ("micro", "macro")]
    assert [result.f1_micro, result.f1_macro] == pytest.approx(expected)
    assert result.roc_auc == pytest.approx(metrics.roc_auc_score(y[:, :3], x[:, :3]))


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("targets", [1, 3])
def test_regression_figures_match_scikit_learn(rng, monkeypatch, targets, offset):
    monkeypatch.setattr("mlpalg.metrics.batches.BATCH_VALUE_COUNT", 100)
    network, x = build_linear_network(rng.normal(size=(2, targets)), offset, "linear"), rng.normal(size=(400, 2))
    outputs = network(x).astype(float)
    y = outputs + rng.normal(size=outputs.shape) * np.arange(1, targets + 1)
    result = mlpalg.accuracy(network, x, y)
    functions = metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error
    assert [result, result.rmse, result.mae] == pytest.approx([function(y, outputs) for function in functions])
    assert [each.r2 for each in result.per_target] == pytest.approx(
        metrics.r2_score(y, outputs, multioutput="raw_values")
    )
    assert result.max_error == metrics.max_error(y.ravel(), outputs.ravel())


def test_r2_of_a_constant_target_or_a_single_row():
    network = build_linear_network([[1.0]], head="linear", task="regression")
    assert (mlpalg.accuracy(network, [2.5] * 3, [2.5] * 3), mlpalg.accuracy(network, [1, 2, 3], [0.1] * 3)) == (1, 0)
    single = mlpalg.accuracy(network, [1], [1], minimum=-1)
    assert (np.isnan(single), single.to_dict()["r2"], single.passed) == (True, None, False)


@pytest.mark.parametrize(
    ("head", "y", "task"),
    [
        ("linear", [2, 0], "multiclass"),
        ("linear", [[0, 0, 1], [1, 0, 0]], "multiclass"),
        ("linear", [[0, 0, 2], [1, 0, 0]], "regression"),
        ("sigmoid", [2, 0], "multiclass"),
        ("sigmoid", [[0, 0, 1], [1, 0, 0]], "multiclass"),
        ("sigmoid", [[0, 1, 1], [1, 0, 0]], "multilabel"),
        ("sigmoid", [["no", "yes", "yes"], ["yes", "no", "no"]], "multilabel"),
        ("sigmoid", [[0, 0.5, 1], [1, 0, 0]], "regression"),
    ],
)
def test_the_labels_settle_an_unknown_or_assumed_task(head, y, task):
    assert mlpalg.accuracy(build_linear_network(np.ones((1, 3)), head=head), [1, 2], y).task == task


def test_a_later_row_that_contradicts_the_inferred_task_is_refused():
    state = ScoreState(build_linear_network(np.ones((1, 3)))).update([1], [[0, 0, 1]])
    with pytest.raises(DataError, match=r"convert\(task="):
        state.update([1], [[0, 1, 1]])
    with pytest.raises(DataError, match="different tasks"):
        state.merge(ScoreState(state.network).update([1], [[0, 1, 1]]))


def test_label_columns_are_matched_to_outputs_by_name():
    network = build_linear_network([[1.0, 10.0]], head="linear", task="regression", classes=["low", "high"])
    assert mlpalg.accuracy(network, [1, 2], {"high": [10, 20], "low": [1, 2]}).rmse == 0
    with pytest.raises(DataError, match="neither by name nor in order"):
        mlpalg.accuracy(network, [1, 2], {"high": [10, 20], "other": [1, 2]})
    with pytest.raises(DataError, match="2 regression outputs, but got 1 label column"):
        mlpalg.accuracy(network, [1, 2], [1, 2])


@pytest.mark.parametrize(
    "y", [[[0, 0], [1, 0]], {"size": ["small"] * 2, "color": ["red", "blue"]}, {"color": np.eye(2), "size": [0, 0]}]
)
def test_no_argmax_crosses_heads(y):
    result = mlpalg.accuracy(build_two_head_network(), np.eye(2), y)
    assert (result, result.get_head("color").accuracy, result.get_head("size").accuracy) == (0.5, 1, 0.5)


def test_a_frame_may_hold_text_missing_values_and_the_labels():
    frame = pl.DataFrame({"age": [None, 1.0, 9.0], "region": ["west", "east", "east"], "churn": ["yes", "no", "no"]})
    network = build_schema_network()
    assert mlpalg.accuracy(network, frame, frame["churn"]) == mlpalg.accuracy(network, frame, label="churn") == 2 / 3


def test_the_result_does_not_depend_on_batches(tmp_path, monkeypatch):
    """The first batches hold only 0 and 1, which are classes here, not no and yes."""
    y = np.repeat([0, 1, 2], 100)
    np.savez(tmp_path / "t.npz", x=y - 1.5, y=y)
    for value_count in 1 << 19, 14:
        monkeypatch.setattr("mlpalg.data.stream.BLOCK_VALUE_COUNT", value_count)
        result = mlpalg.accuracy(build_linear_network([[1.0]], classes=["2"]), tmp_path / "t.npz")
        assert (result, result.roc_auc, result.confusion.tolist()) == (1, 1, [[200, 0], [0, 100]])


@pytest.mark.parametrize(("outputs", "head"), [(1, "sigmoid"), (3, "softmax"), (3, "sigmoid"), (3, "linear")])
def test_merged_pickled_states_equal_one_pass(rng, outputs, head):
    network, x = build_linear_network(rng.normal(size=(2, outputs)), head=head), rng.normal(size=(300, 2))
    noisy = x + rng.normal(size=x.shape)
    y = network(noisy) if head == "linear" else network.decide(noisy)
    states = [ScoreState(network).update(x[span], y[span]) for span in (slice(0), slice(90), slice(90, 300), slice(0))]
    merged = functools.reduce(ScoreState.merge, pickle.loads(pickle.dumps(states))).compute_score()
    assert merged.get_figures() == pytest.approx(mlpalg.accuracy(network, x, y).get_figures())
    assert states[1].merge(states[2]).compute_score().total == 300 and states[1].compute_score().total == 90


def test_past_the_exact_limit_the_area_is_close_and_the_same_for_any_partition(rng, monkeypatch):
    monkeypatch.setattr(counters, "MAX_EXACT_SCORE_COUNT", 5000)
    y = rng.integers(0, 2, (50_000, 1))
    scores, areas = rng.normal(y, 1), set()
    for batch_count, state_count in (1, 1), (37, 1), (12, 4):
        first, *others = states = [counters.RocState(1) for _ in range(state_count)]
        for index, rows in enumerate(np.array_split(np.arange(len(y)), batch_count)):
            states[index % state_count].update(scores[rows], y[rows] == 1)
        for other in others:
            first.merge(other)
        areas.add(first.compute_area())
        assert len(pickle.dumps(first)) < 20 * 5000
    assert list(areas) == [pytest.approx(metrics.roc_auc_score(y, scores), abs=1e-4)]


@pytest.mark.parametrize("head", ["sigmoid", "linear"])
def test_only_unscaled_inputs_get_a_note(rng, head):
    kernel, scaled = rng.normal(size=(4, 1)), rng.normal(size=(2000, 4))
    raw, y = 30 * scaled + 200, scaled @ kernel if head == "linear" else scaled @ kernel > 0
    cases = {
        "unscaled": (build_linear_network(kernel, head=head), raw, y),
        "scaled": (build_linear_network(kernel, head=head), scaled, y),
        "fitted to raw rows": (build_linear_network(kernel / 30, -kernel.sum() * 200 / 30, head), raw, y),
        "unrelated labels": (build_linear_network(kernel, head=head), raw, rng.permutation(y)),
    }
    assert [name for name, case in cases.items() if "preprocess" in str(mlpalg.accuracy(*case).notes)] == ["unscaled"]
