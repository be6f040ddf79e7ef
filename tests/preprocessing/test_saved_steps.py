"""`preprocess` with saved steps, in the layouts that repositories have, against scikit-learn."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    LabelBinarizer,
    LabelEncoder,
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

import mlpalg
from mlpalg.graph import build
from tests.preprocessing.helpers import assert_predicts, encode_labels, get_error, write_network, write_table
from tests.raw_tables import NUMERIC, TEXT, make_frame, make_labels, write_pickles

SAMPLE = Path(__file__).parents[2] / "sample_models" / "churn"


def test_sample_scores_in_one_line(cli):
    steps = [SAMPLE / f"{name}.pkl" for name in ("scaler", "imputer", "geo_encoder")]
    network = cli("preprocess", SAMPLE / "model.h5", *steps, f"Gender={SAMPLE / 'gender_encoder.pkl'}").stdout_bytes
    accuracy = float(cli("accuracy", "-", SAMPLE / "churn.csv", "--label", "Exited", stdin=network).stdout)
    assert accuracy == 0.901  # as generate.py prints it from scikit-learn


@pytest.mark.parametrize("steps", ["scaler.pkl ohe.pkl gender=le.pkl", "gender=le.pkl ohe.pkl scaler.pkl"])
def test_steps_are_ordered_by_column_names(cli, frame, steps):
    ohe, le = OneHotEncoder(sparse_output=False).set_output(transform="pandas"), LabelEncoder()
    rest = frame.drop(columns=["plan", "region"]).assign(gender=le.fit_transform(frame.gender))
    encoded = pd.concat([ohe.fit_transform(frame[["plan", "region"]]), rest], axis=1)
    scaler = StandardScaler().fit(encoded)
    write_pickles(scaler=scaler, ohe=ohe, le=le)
    assert assert_predicts(cli, steps, write_network(scaler.transform(encoded))).dtype == np.float32
    assert_predicts(cli, f"{steps} --features {','.join(frame)}", write_network(scaler.transform(encoded)))
    assert "COL=STEP" in get_error(cli, "scaler.pkl ohe.pkl le.pkl")


def test_unnamed_steps_are_ordered_by_kind_and_width(cli, rng):
    x = write_table(make_frame(rng, has_missing=True)[NUMERIC], labels=0).to_numpy()
    steps = make_pipeline(SimpleImputer(), StandardScaler(), PCA(2), MinMaxScaler())
    expected = write_network(steps.fit_transform(x))
    write_pickles(a=steps[3], b=steps[2], c=steps[1], d=steps[0])
    assert_predicts(cli, "a.pkl b.pkl c.pkl d.pkl --features age,income,score", expected)


def test_unnamed_imputer_precedes_named_scaler(cli, rng):
    x = write_table(make_frame(rng, has_missing=True)[NUMERIC], labels=0)
    imputer = SimpleImputer().fit(x.to_numpy())
    filled = pd.DataFrame(imputer.transform(x.to_numpy()), columns=NUMERIC)
    write_pickles(imputer=imputer, scaler=StandardScaler().fit(filled))
    assert_predicts(cli, "scaler.pkl imputer.pkl", write_network(StandardScaler().fit_transform(filled)))


def test_imputer_precedes_a_column_transformer_that_scales(cli, rng):
    frame = write_table(make_frame(rng, has_missing=True)[["age", "plan"]], labels=0)
    imputer = SimpleImputer().fit(frame[["age"]])
    parts = [("text", OneHotEncoder(), ["plan"]), ("number", StandardScaler(), ["age"])]
    transformer = ColumnTransformer(parts, verbose_feature_names_out=False)
    expected = write_network(transformer.fit_transform(frame.fillna({"age": frame.age.mean()})))
    write_pickles(imputer=imputer, transformer=transformer)
    assert_predicts(cli, "transformer.pkl imputer.pkl", expected)
    assert_predicts(cli, "transformer.pkl --fit raw.csv --impute mean", expected)


def test_partial_scaler_needs_a_column_order(cli, frame):
    encoders, encoded = encode_labels(frame)
    scaler = StandardScaler().fit(frame[NUMERIC])
    encoded[NUMERIC] = scaler.transform(frame[NUMERIC])
    unnamed = StandardScaler().fit(frame[NUMERIC].to_numpy())
    write_pickles(scaler=scaler, encoders=encoders, columns=frame.columns, unnamed=unnamed)
    expected = write_network(encoded)
    assert "--features" in get_error(cli, "scaler.pkl encoders.pkl")
    assert "COL,COL=STEP" in get_error(cli, "unnamed.pkl encoders.pkl columns.pkl")
    for order in "columns.pkl", f"--features {','.join(frame)}", "--fit raw.csv --label outcome":
        assert_predicts(cli, f"scaler.pkl encoders.pkl {order}", expected)
    assert_predicts(cli, "age,income,score=unnamed.pkl encoders.pkl columns.pkl", expected)
    write_network(encoded, features=list(frame))
    assert_predicts(cli, "encoders.pkl scaler.pkl", expected)


def test_saved_dummy_columns_without_an_encoder(cli, frame):
    encoded = pd.get_dummies(frame, columns=[*TEXT, "floor"], drop_first=True)
    write_pickles(scaler=MinMaxScaler().fit(encoded))
    expected = write_network(MinMaxScaler().fit_transform(encoded))
    assert_predicts(cli, "scaler.pkl --one-hot region,gender,plan,floor --drop-first", expected)
    assert_predicts(cli, "scaler.pkl --fit raw.csv", expected)


def test_text_column_of_a_scaler_needs_an_encoding(cli, frame):
    encoded = frame[["age", "plan"]].assign(plan=frame.plan.map({"pro": 0, "basic": 1, "plus": 2}))
    write_pickles(scaler=StandardScaler().fit(encoded))
    expected = write_network(StandardScaler().fit_transform(encoded))
    assert "--ordinal plan" in get_error(cli, "scaler.pkl --fit raw.csv")
    assert_predicts(cli, "scaler.pkl --ordinal plan=pro,basic,plus", expected)


def test_unnamed_column_transformer_between_encoder_and_scaler(cli, frame):
    columns, le = ["age", "region", "gender"], LabelEncoder()
    x = frame[columns].assign(gender=le.fit_transform(frame.gender)).to_numpy()
    steps = make_pipeline(ColumnTransformer([("", OneHotEncoder(), [1])], remainder="passthrough"), StandardScaler())
    expected = write_network(steps.set_params(columntransformer__sparse_threshold=0).fit_transform(x))
    write_pickles(le=le, transformer=steps[0], scaler=steps[1])
    assert_predicts(cli, "scaler.pkl transformer.pkl gender=le.pkl --features age,region,gender", expected)


def test_bundle_of_model_and_steps(cli, frame):
    encoders, encoded = encode_labels(frame)
    target, scaler = LabelEncoder().fit(["high", "low"]), StandardScaler().fit(encoded)
    model = LogisticRegression().fit(scaler.transform(encoded), make_labels(frame, [1, 0]))
    expected = model.predict_proba(scaler.transform(encoded))[:, 1:]
    keyed = {f"le_{name}": encoder for name, encoder in encoders.items()}
    write_pickles(bundle={"model": model, "scaler": scaler, "label_encoder": target, "accuracy": 0.9, **keyed})
    np.testing.assert_allclose(mlpalg.load("bundle.pkl")(frame), expected)
    assert mlpalg.load("bundle.pkl").classes == ("high", "low")
    write_pickles(bundle=(target, model, scaler, encoders))
    assert mlpalg.load("bundle.pkl").classes == ("high", "low")
    unnamed = StandardScaler().fit(encoded.to_numpy())
    write_pickles(bundle=[model, unnamed, {**encoders, "outcome": target}])
    assert "mlpalg preprocess" in cli("info", "bundle.pkl", code=1).stderr
    network = assert_predicts(cli, f"--features {','.join(frame)} --label outcome", expected, "bundle.pkl")
    assert network.classes == ("high", "low")


def test_steps_in_front_of_a_network_that_encodes(cli, frame):
    scaler = StandardScaler().fit(frame[NUMERIC])
    scaled = frame[[*NUMERIC, "plan"]].assign(**dict(zip(NUMERIC, scaler.transform(frame[NUMERIC]).T, strict=True)))
    encoder = ColumnTransformer([("plan", OneHotEncoder(), ["plan"])], remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression()).fit(scaled, make_labels(frame, [0, 1]))
    write_pickles(model=model, scaler=scaler, le=LabelEncoder().fit(frame.plan))
    assert_predicts(cli, "scaler.pkl", model.predict_proba(scaled)[:, 1:], "model.pkl")
    assert "already encodes" in get_error(cli, "plan=le.pkl", "model.pkl")


def test_target_steps(cli, frame):
    x, y = StandardScaler().fit(frame[NUMERIC]), MinMaxScaler().fit(frame[["floor"]])
    write_pickles(x=x, y=y, classes=LabelBinarizer().fit(["b", "a", "c"]), names=["z", "y", "x"])
    expected = y.inverse_transform(write_network(x.transform(frame[NUMERIC])))
    assert assert_predicts(cli, "x.pkl --target y.pkl", expected).task == "regression"
    assert "--target" in get_error(cli, "x.pkl y.pkl")
    assert "3 classes" in get_error(cli, "--target classes.pkl")
    expected = write_network(x.transform(frame[NUMERIC]), "softmax", 3)
    assert assert_predicts(cli, "x.pkl --target classes.pkl", expected).classes == ("a", "b", "c")
    assert assert_predicts(cli, "x.pkl --target names.pkl", expected).classes == ("z", "y", "x")


def test_float32_is_promoted_for_a_small_spread_around_a_far_center(rng):
    x = 1.7e9 + rng.normal(size=(50, 2))
    network, scaler = mlpalg.Network(build.chain([(rng.normal(size=(2, 1)), 0, "sigmoid")])), StandardScaler().fit(x)
    np.testing.assert_allclose(mlpalg.preprocess(network, scaler)(x), network(scaler.transform(x)), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "nothing to add"),
        ("scaler.pkl scaler.pkl", "both transform"),
        ("polynomial.pkl", "PolynomialFeatures"),
        ("raw.csv", "not a pickle"),
        ("absent.pkl", "absent.pkl"),
        ("a,b=scaler.pkl", "takes 3 columns"),
        ("scaler.pkl --one-hot plan", "plan_CATEGORY"),
        ("--label outcome --map outcome=0:1,1:2", "output indices 0 to 1"),
    ],
)
def test_bad_input_is_explained(cli, frame, arguments, message):
    write_network(frame[NUMERIC])
    write_pickles(scaler=StandardScaler().fit(frame[NUMERIC]), polynomial=PolynomialFeatures().fit(frame[NUMERIC]))
    assert message in get_error(cli, arguments)
