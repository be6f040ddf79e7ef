"""`preprocess` with steps that are rebuilt from a table or from options, against pandas and scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    LabelEncoder,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
)

import mlpalg
from mlpalg.graph import build
from tests.preprocessing.helpers import assert_predicts, encode_labels, get_error, write_network, write_table
from tests.raw_tables import NUMERIC, TEXT, compute_signal, make_frame, make_labels, write_pickles


@pytest.mark.parametrize("scale", ["standard", "min-max"])
@pytest.mark.parametrize("impute", ["mean", "median"])
def test_fit_matches_pandas_and_scikit_learn(cli, rng, scale, impute):
    frame = make_frame(rng, has_missing=True).assign(constant=0.1)
    frame.loc[:5, "plan"], frame.loc[6:9, "plan"] = "?", "None"
    write_table(frame)
    frame = pd.read_csv("raw.csv")[list(frame)]
    frame["gender"] = LabelEncoder().fit_transform(frame.gender)
    encoded = pd.get_dummies(frame, columns=["floor", "region", "plan"], drop_first=impute == "mean")
    steps = make_pipeline(SimpleImputer(strategy=impute), StandardScaler() if scale == "standard" else MinMaxScaler())
    arguments = f"--fit raw.csv --label outcome --one-hot floor --ordinal gender {'--drop-first' * (impute == 'mean')}"
    expected = write_network(steps.fit_transform(encoded))
    assert_predicts(cli, f"{arguments} --scale {scale} --impute {impute}", expected)
    assert "--impute" in get_error(cli, arguments)


def test_fit_reproduces_a_column_transformer(cli, frame):
    transformer = ColumnTransformer([("text", OneHotEncoder(), TEXT)], remainder="passthrough", sparse_threshold=0)
    encoded = transformer.fit_transform(
        frame.assign(**{name: (frame[name] - frame[name].mean()) / frame[name].std(ddof=0) for name in NUMERIC})
    )
    arguments = "--fit raw.csv --label outcome --one-hot-first --scale standard --scale-only age,income,score"
    assert_predicts(cli, arguments, write_network(encoded))


def test_fit_undoes_target_scaling(cli, frame):
    signal = compute_signal(frame)
    write_table(frame, signal)
    expected = write_network(frame[["score", "age"]], "linear") * signal.std() + signal.mean()
    assert_predicts(cli, "--fit raw.csv --label outcome --features score,age --target-scale standard", expected)


@pytest.mark.parametrize(
    ("order", "expected"), [("outcome", ["left", "stayed"]), ("outcome=stayed,left", ["stayed", "left"])]
)
def test_fit_names_the_classes(cli, frame, order, expected):
    write_table(frame, make_labels(frame, ["stayed", "left"]))
    outputs = write_network(pd.get_dummies(frame))
    assert_predicts(cli, f"--fit raw.csv --label outcome --ordinal {order}", outputs)
    assert json.loads(cli("info", "out.h5", "--json").stdout)["classes"] == expected


def test_width_error_lists_the_choices(cli, frame):
    write_network(pd.get_dummies(frame, drop_first=True))
    lines = [line.strip() for line in get_error(cli, "--fit raw.csv --label outcome").splitlines()]
    assert "14 with one-hot encoding, the default" in lines
    assert "11 with --drop-first  <- fits" in lines
    assert "7 with --ordinal region,gender,plan" in lines


def test_width_error_leaves_out_a_column_of_names(cli, frame, rng):
    write_network(pd.get_dummies(frame))
    write_table(frame.assign(surname=[f"name{code}" for code in rng.integers(30, size=len(frame))]))
    assert "14 with --ignore surname  <- fits" in get_error(cli, "--fit raw.csv --label outcome")


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler()])
def test_scaler_of_another_column_order_is_refused(cli, frame, scaler):
    encoded = np.hstack([pd.get_dummies(frame[TEXT]), frame.drop(columns=TEXT)]).astype(float)
    expected = write_network(scaler.fit_transform(encoded))
    write_pickles(scaler=scaler)
    assert "--one-hot-first" in get_error(cli, "scaler.pkl --fit raw.csv --label outcome")
    assert_predicts(cli, "scaler.pkl --fit raw.csv --label outcome --one-hot-first", expected)


def test_encoders_find_their_columns_by_category(cli, frame):
    encoders, encoded = encode_labels(frame)
    write_table(frame, make_labels(frame, ["stayed", "left"]))
    write_pickles(target=LabelEncoder().fit(["stayed", "left"]), **encoders)
    arguments = "target.pkl plan.pkl region.pkl gender.pkl --fit raw.csv --label outcome"
    assert assert_predicts(cli, arguments, write_network(encoded)).classes == ("left", "stayed")


@pytest.mark.parametrize("is_stratified", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_scaler_is_fitted_on_the_training_split(rng, seed, is_stratified):
    row_count, test_size = 60 + seed, 0.2 + seed / 20
    frame = pd.DataFrame({"x": rng.normal(size=row_count), "label": rng.permutation(row_count) % 6 + 7})
    strata = frame.label if is_stratified else None
    rows, _ = train_test_split(frame[["x"]], test_size=test_size, random_state=seed, stratify=strata)
    identity = mlpalg.Network(build.chain([(np.ones((1, 1)), 0, "linear")]))
    split = {"test_size": test_size, "random_state": seed, "stratify": is_stratified}
    network = mlpalg.preprocess(identity, fit=frame, label="label", scale="standard", **split)
    np.testing.assert_allclose(network(frame[["x"]]), StandardScaler().fit(rows).transform(frame[["x"]]), atol=1e-5)


def test_map_gives_any_codes(cli, frame):
    encoded = frame[["age", "plan"]].assign(plan=frame.plan.map({"pro": 2.5, "basic": -1, "plus": 2.5}))
    expected = write_network(encoded)
    assert_predicts(cli, "--features age,plan --map plan=pro:2.5,basic:-1,plus:2.5", expected)


@pytest.mark.parametrize("category", ["mode", "other"])
def test_fill_precedes_encoding(cli, rng, category):
    frame = make_frame(rng, has_missing=True)[[*NUMERIC, "plan", "floor"]]
    frame.loc[:9, ["plan", "floor"]] = np.nan
    write_table(frame, labels=0)
    plan = frame.plan.mode()[0] if category == "mode" else category
    filled = frame.fillna({"age": frame.age.median(), "plan": plan, "floor": frame.floor.mode()[0]}).fillna(0)
    expected = write_network(pd.get_dummies(filled, columns=["floor", "plan"]))
    arguments = "--fit raw.csv --label outcome --one-hot floor --impute 0 --fill age=median --fill floor=mode"
    assert_predicts(cli, f"{arguments} --fill plan={category}", expected)


def test_fill_without_a_table(cli, rng):
    frame = make_frame(rng, has_missing=True)[["age", "plan"]]
    frame.loc[:9, "plan"] = np.nan
    write_table(frame, labels=0)
    encoder = LabelEncoder().fit(frame.plan.dropna())
    write_pickles(encoder=encoder)
    expected = write_network(frame.fillna({"age": 30}).assign(plan=encoder.transform(frame.plan.fillna("pro"))))
    assert_predicts(cli, "plan=encoder.pkl --features age,plan --fill age=30 --fill plan=pro", expected)


def test_zeros_are_filled_before_scaling(cli, frame):
    frame = frame[NUMERIC].copy()
    frame.loc[:20, ["age", "income"]] = 0
    write_table(frame, labels=0)
    imputer = SimpleImputer(missing_values=0, strategy="median").fit(frame[["age"]])
    filled = frame.assign(age=imputer.transform(frame[["age"]]))
    write_pickles(imputer=imputer, scaler=StandardScaler().fit(filled))
    expected = write_network(StandardScaler().fit_transform(filled))
    assert_predicts(cli, "scaler.pkl imputer.pkl", expected)
    assert_predicts(cli, "scaler.pkl --fit raw.csv --zero-is-missing age --impute median", expected)
    assert "no finite result" in get_error(cli, "--fit raw.csv --label outcome --formula age=log(square(x))")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--scale standard", "--fit"),
        ("scaler.pkl --fit raw.csv --scale standard", "twice"),
        ("--fit raw.csv --one-hot absent", "absent"),
        ("--fill age=mean", "--fit"),
        ("--fit raw.csv --fill plan=mean", "--fill plan=mode"),
        ("--fit raw.csv --zero-is-missing age", "--impute"),
        ("--fit raw.csv --impute average", "or a number"),
        ("--fit raw.csv --scale standard --test-size 0.2", "--random-state"),
    ],
)
def test_bad_input_is_explained(cli, frame, arguments, message):
    write_network(frame[NUMERIC])
    write_pickles(scaler=StandardScaler().fit(frame[NUMERIC]))
    assert message in get_error(cli, arguments)
