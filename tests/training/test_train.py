import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_classification, make_friedman1
from sklearn.metrics import f1_score, r2_score
from sklearn.model_selection import train_test_split

from mlpalg import DataError, MlpalgError, train
from mlpalg.training import TRAINABLE_ACTIVATIONS

LINE = np.array([[0.0], [1], [2], [7], [8], [9]])


def split_dataset(load):
    x, y = load(return_X_y=True)
    return train_test_split(x, y, test_size=0.3, stratify=y, random_state=0)


def test_digits_are_learned_and_reported():
    x, x_test, y, y_test = split_dataset(load_digits)
    reports = []
    network = train(x[:500], y[:500], report=reports.append)
    assert np.mean(network.decide(x_test) == y_test) > 0.95
    assert (network.plain, network.task, network.sketches) == (True, "multiclass", ())
    assert network.classes == tuple("0123456789")
    assert reports[0].held_out == pytest.approx(50, abs=5)
    assert reports[0].accuracy > 0.9


@pytest.mark.parametrize("activation", TRAINABLE_ACTIVATIONS)
def test_every_activation_learns_from_mixed_units(activation):
    x, x_test, y, y_test = split_dataset(load_wine)
    network = train(x, y, hidden=(32, 16), activation=activation, epochs=60)
    assert network.plain
    assert np.mean(network.decide(x_test) == y_test) > 0.94


def test_training_continues_through_a_plateau(rng):
    radii = np.sqrt(rng.uniform(0.02, 1, (800, 1)))
    arm = radii * np.hstack([np.cos(4 * np.pi * radii), np.sin(4 * np.pi * radii)]) + rng.normal(0, 0.02, (800, 2))
    network = train(np.vstack([arm[:400], -arm[:400]]), np.repeat([1, 0], 400))
    assert network.decide(arm[400:]).mean() > 0.95 > 0.05 > network.decide(-arm[400:]).mean()


def test_rare_class_is_learned():
    x, y = make_classification(14_000, 12, n_informative=6, weights=[0.99], flip_y=0, random_state=13)
    assert f1_score(y[4000:], train(x[:4000], y[:4000]).decide(x[4000:])) > 0.25


def test_report_names_the_class_that_is_never_predicted(rng):
    y, reports = rng.choice(["a", "b", "rare"], 1000, p=[0.48, 0.48, 0.04]), []
    train(rng.normal(10.0 * (y == "b")), y, report=reports.append)
    assert (reports[0].scores[0].weakest_class, reports[0].scores[0].weakest_recall) == ("rare", 0)


def test_noise_is_not_memorized(rng):
    x = rng.normal(size=(600, 20))
    assert np.abs(train(x[:300], rng.integers(2, size=300))(x[300:]) - 0.5).mean() < 0.25


def test_probabilities_match_the_posterior(rng):
    y = (rng.random(20_000) < 0.2).astype(int)
    network, grid = train(rng.normal(2 * y - 1), y), np.linspace(-1.5, 1.5, 7)
    assert np.allclose(network(grid)[:, 0], 1 / (1 + 4 * np.exp(-2 * grid)), atol=0.04)


def test_more_features_than_rows(rng):
    y = np.arange(360) % 3
    x = rng.normal(size=(360, 600)) + rng.normal(0, 0.4, (3, 600))[y]
    network = train(x[:60], y[:60])
    assert network.plain
    assert np.mean(network.decide(x[60:]) == y[60:]) > 0.95


def test_regression_with_targets_in_different_units():
    x, y = make_friedman1(1500, noise=0.5, random_state=0)
    targets, reports = pd.DataFrame({"price": 1e4 * y + 1e6, "ratio": 1e-3 * x[:, 0] ** 2}), []
    network = train(x[:1000], targets[:1000], report=reports.append)
    assert (network.task, network.classes, network.plain) == ("regression", ("price", "ratio"), True)
    assert r2_score(targets[1000:], network(x[1000:]), multioutput="raw_values").min() > 0.95
    assert reports[0].scores[0].r2 == pytest.approx(r2_score(targets[1000:], network(x[1000:])), abs=0.05)


def test_multilabel(rng):
    x = rng.normal(size=(900, 3))
    network = train(x[:600], x[:600] > 0, epochs=80)
    assert network.task == "multilabel"
    assert np.mean(network.decide(x[600:]) == (x[600:] > 0)) > 0.97


def test_several_class_columns_give_a_head_each(rng):
    x = rng.normal(size=(600, 2))
    bins = np.digitize(x[:, 1], [-0.5, 0.5])
    network = train(
        x, {"sign": np.where(x[:, 0] > 0, "plus", "minus"), "bin": np.array(["a", "b", "c"])[bins]}, epochs=80
    )
    assert [(head.name, head.task) for head in network.heads] == [("sign", "binary"), ("bin", "multiclass")]
    assert np.mean(network.decide(x) == np.column_stack([x[:, 0] > 0, bins])) > 0.97


def test_measurement_beside_classes_gets_a_regression_head(rng):
    x = rng.normal(size=(600, 2))
    network = train(x, {"price": 500 + 30 * x[:, 0], "sign": np.where(x[:, 1] > 0, "plus", "minus")}, epochs=40)
    assert [(head.name, head.task) for head in network.heads] == [("price", "regression"), ("sign", "binary")]
    assert r2_score(500 + 30 * x[:, 0], network(x)[:, 0]) > 0.95
    assert np.mean((network(x)[:, 1] > 0.5) == (x[:, 1] > 0)) > 0.95


@pytest.mark.parametrize(
    ("build_labels", "options", "task"),
    [
        (lambda x: x[:, 0], {}, "regression"),
        (lambda x: np.round(500 + 100 * x[:, 0]) * 1000, {}, "regression"),
        (lambda x: np.round(15 + 5 * x[:, 0]).clip(0, 30), {}, "regression"),
        (lambda x: (x[:, :5] > 0) @ [1, 2, 4, 8, 16] * 13 % 32, {}, "multiclass"),
        (lambda x: np.round(x[:, 0]).clip(-2, 2) / 2, {}, "multiclass"),
        (lambda x: np.floor(np.exp(0.7 * x[:, 0])), {}, "regression"),
        (lambda x: np.round(2010 + 2 * x[:, 0]), {}, "regression"),
        (lambda x: x[:, 0].argsort().argsort() // 60, {}, "multiclass"),
        (lambda x: (x + np.linspace(2, 0, 6)).argmax(axis=1) * 5 % 7, {}, "multiclass"),
        (lambda x: np.array([404, 200, 500, 301, 302, 201])[x.argmax(axis=1)], {}, "multiclass"),
        (lambda x: np.round(x[:, 0]), {"task": "regression"}, "regression"),
        (lambda x: np.round(100 + 5 * x[:, 0]), {"task": "multiclass"}, "multiclass"),
        (lambda x: np.round(x[:, :2]), {}, "regression"),
        (lambda x: np.round(8 + 8 * x[:, 0]).clip(0, 16), {}, "regression"),
        (lambda x: np.round(3 + x[:, :3]).clip(1, 5), {}, "regression"),
        (lambda x: np.round(np.exp(x[:, :3] / 2)).clip(0, [1, 2, 4]), {}, "regression"),
        (lambda x: np.eye(3)[x[:, :3].argmax(axis=1)], {}, "multiclass"),
        (lambda x: np.eye(3)[x[:, :3].argmax(axis=1)], {"task": "multilabel"}, "multilabel"),
    ],
)
def test_task_is_inferred_from_the_labels(rng, build_labels, options, task):
    x = rng.normal(size=(600, 6))
    assert train(x, build_labels(x), hidden=(), epochs=1, **options).task == task


def test_pixel_columns_are_regression_targets():
    pixels = load_digits().data
    for columns in slice(34, 38), slice(32, 64):
        assert train(pixels[:, :32], pixels[:, columns], hidden=(), epochs=1).task == "regression"


def test_unordered_class_indices_keep_a_classifier_head_beside_other_columns(rng):
    x = rng.normal(size=(600, 6))
    for other, task in (x[:, 3:].argmax(axis=1), "multiclass"), (x[:, 5], "regression"):
        network = train(x, {"kind": x[:, :3].argmax(axis=1), "other": other}, hidden=(), epochs=1)
        assert [head.task for head in network.heads] == ["multiclass", task]


def test_ambiguous_integer_columns_require_the_task(rng):
    x = rng.normal(size=(600, 6))
    contradictory = np.column_stack([x[:, :4].argmax(axis=1), np.round(3 + x[:, 5]).clip(1, 5)])
    for labels in contradictory, rng.integers(5, size=(600, 2)):
        with pytest.raises(DataError, match='`task="regression"` or `task="multiclass"`'):
            train(x, labels)
        assert len(train(x, labels, task="multiclass", hidden=(), epochs=1).heads) == 2


@pytest.mark.parametrize(
    ("negative", "positive", "classes"),
    [
        (0.0, 1.0, ("0", "1")),
        (0.5, 1.5, ("0.5", "1.5")),
        (False, True, ("False", "True")),
        ("-", "+", ("-", "+")),
        ("no", "Yes", ("no", "Yes")),
        ("9", "10", ("9", "10")),
        ("007", "008", ("007", "008")),
        ("A", "a", ("A", "a")),
    ],
)
def test_two_labels_give_a_binary_classifier(negative, positive, classes):
    network = train(LINE, [positive] * 3 + [negative] * 3)
    assert (network.outputs, network.classes, network.decide(LINE).tolist()) == (1, classes, [1, 1, 1, 0, 0, 0])


def test_positive_selects_the_positive_class():
    assert train(LINE, [0, 0, 0, 1, 1, 1], positive=0.0).classes == ("1", "0")
    network = train(LINE, list("aabccc"), positive="c")
    assert (network.classes, network.decide(LINE).tolist()) == (("c",), [0, 0, 0, 1, 1, 1])


def test_classes_decides_whether_spellings_are_one_class():
    labels = ["cat", "Cat", "cat", "dog", "dog", "dog"]
    with pytest.raises(DataError, match="'Cat' and 'cat' differ only in case"):
        train(LINE, labels)
    assert train(LINE, labels, classes=["dog", "cat"]).decide(LINE).tolist() == [1, 1, 1, 0, 0, 0]
    assert train(LINE, labels, classes=["cat", "Cat", "dog"]).outputs == 3


def test_numbers_sort_numerically_and_a_class_may_have_one_row():
    network = train([[0], [5], [10], [15]], ["10", "x", "-2", "9"])
    assert (network.classes, network.decide([0, 5, 10, 15]).tolist()) == (("-2", "9", "10", "x"), [2, 3, 0, 1])


@pytest.mark.parametrize("build_frame", [pd.DataFrame, pl.DataFrame, dict])
def test_raw_table_is_encoded_without_storing_any_row(rng, build_frame):
    region, income = rng.choice(["east", "west", "north"], 401), rng.lognormal(10, 0.3, 401)
    region, income[::7] = np.append(region[:-1], "Atlantis"), np.nan
    y = (region == "west") | np.isnan(income)
    frame = build_frame({"customer_id": np.arange(401), "region": region, "income": income, "churn": y})
    network = train(frame, label="churn")
    assert network.features == ("region", "income")
    assert np.mean(network.decide(frame) == y) > 0.99
    assert b"Atlantis" not in pickle.dumps(network)
    assert not {getattr(encoding, "fill_value", None) for encoding in network.schema.encodings} & set(income)


def test_names_of_people_with_a_few_rows_each_are_not_stored(rng):
    table = {"contact": np.repeat([f"person{index}@example.org" for index in range(40)], 3), "dose": rng.random(120)}
    assert b"example.org" not in pickle.dumps(train(table, table["dose"] > 0.5, epochs=1))


def test_frame_column_named_like_a_label_stays_a_feature_if_y_is_given():
    frame = pd.DataFrame({"x": LINE[:, 0], "y": LINE[::-1, 0]})
    assert train(frame, [0, 0, 0, 1, 1, 1]).features == ("x", "y")


@pytest.mark.parametrize("offset", [0, 1e5])
def test_outliers_do_not_mask_a_feature_and_no_constant_is_copied_from_a_row(rng, offset):
    x = rng.normal(size=(601, 2))
    y = x[:, 0] > 0
    x[:3, 0], y[:3] = 1e7, False
    x += offset
    network = train(x[:301], y[:301])
    assert np.mean(network.decide(x[301:]) == y[301:]) > 0.95
    assert not network.decide(x[:3]).any()
    if not offset:  # near 1e5, float32 has so few values that some row equals any number
        constants = np.concatenate([weight.ravel() for node in network.nodes for weight in node.weights])
        assert not np.isin(np.abs(x[:301]).astype(np.float32), np.abs(constants)).any()


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e6), (1e-25, 0), (1e25, 0)])
def test_result_is_invariant_to_offset_and_scale(scale, offset):
    x = LINE * scale + offset
    assert np.allclose(train(x, [0, 0, 0, 1, 1, 1])(x), train(LINE, [0, 0, 0, 1, 1, 1])(LINE), atol=1e-3)


def test_constant_feature_is_ignored():
    network = train(np.hstack([LINE, np.full((6, 1), 1e9)]), [0, 0, 0, 1, 1, 1])
    assert network.plain
    assert network([8, 1e9]) == network([8, -5])


def test_small_difference_of_two_similar_columns_is_learned(rng):
    y, before = rng.integers(0, 2, 1600), rng.normal(0, 100, 1600)
    x = np.column_stack([before, before + 2 * y + rng.normal(0, 0.3, 1600)])
    assert np.mean(train(x[:600], y[:600], hidden=[16]).decide(x[600:]) == y[600:]) > 0.98


def test_linear_model_without_validation():
    x, x_test, y, y_test = split_dataset(load_breast_cancer)
    reports = []
    network = train(x, y, hidden=(), validation=0, epochs=20, report=reports.append)
    assert (network.parameters, reports[0].accuracy, reports[0].held_out, reports[0].epochs) == (31, None, 0, 20)
    assert np.mean(network.decide(x_test) == y_test) > 0.93


def test_seed_determines_the_network_and_progress_is_monotonic():
    x, _, y, _ = split_dataset(load_wine)
    fractions = []
    network = train(x, y, progress=lambda fraction, status: fractions.append(fraction))
    assert network == train(x, y) != train(x, y, seed=1)
    assert fractions == sorted(fractions)
    assert 0.7 <= fractions[-1] <= 1


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (LINE, ["a"] * 6, {}, "train_characteristic"),
        (LINE, list("ababab"), {"positive": "c"}, "there are: a, b"),
        (LINE, list("abcabc"), {"task": "binary"}, "needs two labels"),
        (LINE, list("abcabc"), {"task": "regression"}, "needs numbers"),
        (LINE, np.hstack([LINE, LINE]), {"task": "multilabel"}, "needs 0 or 1"),
        (np.arange(50), [f"name {index}" for index in range(50)], {}, "neither classes nor numbers"),
        (np.arange(9000), np.arange(9000) // 3, {"task": "multiclass"}, "limit is 2,000 classes"),
        (LINE, [5.5, 6, 7, 8, 9, 35.5], {}, "the last row is a total"),
        (np.ones((6, 2)), list("ababab"), {}, "same features"),
        (LINE, list("aba"), {}, "labels of shape"),
        (LINE, [0, 1, np.nan, 0, 1, 0], {}, "row 3.*not a finite number"),
        (LINE, ["a", None, "b", "a", "b", "a"], {}, "row 2.*empty"),
    ],
)
def test_invalid_labels_are_refused(x, y, options, message):
    with pytest.raises(DataError, match=message):
        train(x, y, **options)


@pytest.mark.parametrize("options", [{"validation": 0.9}, {"epochs": 0}, {"hidden": (0,)}, {"task": "unknown"}])
def test_invalid_options_are_refused(options):
    with pytest.raises(MlpalgError, match="must"):
        train(LINE, list("aaabbb"), **options)
