"""Reading scikit-learn pickles. tests/conformance/test_sklearn.py has the random pipelines."""

import io
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.compose import ColumnTransformer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import mlpalg
from tests.raw_tables import NUMERIC, TEXT, compute_signal, load_pickled, make_frame, make_labels, write_pickles

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fit_pipeline(frame, categorical=TEXT):
    numeric = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    transformer = ColumnTransformer([("cat", OneHotEncoder(), categorical), ("num", numeric, NUMERIC)])
    model = make_pipeline(transformer, MLPClassifier((5,), max_iter=20, random_state=0))
    return model.fit(frame, make_labels(frame, ["a", "b", "c"]))


def test_pipeline_predicts_a_raw_table(cli, rng):
    frame = make_frame(rng, has_missing=True)
    frame = frame.assign(is_adult=frame.age > 40, comment="unused text", plan=frame.plan.replace("pro", "None"))
    frame.to_csv("raw.csv", index=False)
    model = fit_pipeline(frame := pd.read_csv("raw.csv"), [*TEXT, "floor", "is_adult"])
    write_pickles(model=model)
    cli("predict", "model.pkl", "raw.csv", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), model.predict_proba(frame), rtol=1e-10)
    network = mlpalg.load("model.pkl")
    assert (network.task, network.classes, network.dtype) == ("multiclass", ("a", "b", "c"), np.float64)
    assert network.features == tuple(frame.columns.drop("comment"))
    assert {"dense_0", "dense_1"} <= {layer.name for layer in network.layers}


def test_cells_match_the_categories_that_pandas_parsed(cli, rng):
    cells = {"is_windy": rng.choice(["TRUE", "FALSE"], 40), "zip": rng.choice(["02134", "10001", "00501"], 40)}
    pd.DataFrame(cells).to_csv("raw.csv", index=False)
    frame = pd.read_csv("raw.csv")
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge()).fit(frame, rng.normal(size=40))
    write_pickles(model=model)
    cli("predict", "model.pkl", "raw.csv", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy")[:, 0], model.predict(frame))


def test_unnamed_pipeline_skips_a_dropped_text_column(cli, rng):
    frame = make_frame(rng)[["age", "plan", "region"]]
    frame.to_csv("raw.csv", index=False)
    transformer = ColumnTransformer([("num", StandardScaler(), [0]), ("cat", OneHotEncoder(), [2])])
    write_pickles(model=(model := make_pipeline(transformer, Ridge()).fit(frame.to_numpy(), frame.age**2)))
    cli("predict", "model.pkl", "raw.csv", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy")[:, 0], model.predict(frame.to_numpy()))


def test_onnx_export_takes_raw_columns(rng, tmp_path):
    frame = make_frame(rng, has_missing=True)
    model = fit_pipeline(frame, [*TEXT, "floor"])
    mlpalg.save(load_pickled(model), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    columns = frame.fillna({"region": ""})
    feeds = {each.name: columns[each.name].to_numpy()[:, None] for each in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, feeds)[-1], model.predict_proba(frame), rtol=1e-8)


def test_step_beside_its_own_pipeline_is_applied_once(rng):
    x = rng.normal(5, 3, (30, 2))
    model = make_pipeline(StandardScaler(), Ridge()).fit(x, x[:, 0])
    np.testing.assert_allclose(load_pickled({"model": model, "scaler": model[0]})(x)[:, 0], model.predict(x))


def test_unknown_category_is_an_error(rng):
    frame = make_frame(rng)
    with pytest.raises(mlpalg.DataError, match="'gold' is unknown"):
        load_pickled(fit_pipeline(frame))(frame.assign(plan="gold"))


def test_float32_weights_stay_float32(rng):
    x = rng.normal(size=(30, 2)).astype(np.float32)
    network = load_pickled(MLPClassifier((3,), max_iter=2).fit(x, x[:, 0] > 0))
    assert (network.dtype, network.plain, network.classes) == (np.float32, True, ("False", "True"))


@pytest.mark.parametrize(
    ("scheme", "solver", "class_count", "link"),
    [
        ("warn", "warn", 3, lambda z: expit(z) / expit(z).sum(axis=1, keepdims=True)),
        ("auto", "liblinear", 3, lambda z: expit(z) / expit(z).sum(axis=1, keepdims=True)),
        ("deprecated", "lbfgs", 3, lambda z: softmax(z, axis=1)),
        ("multinomial", "lbfgs", 2, lambda z: softmax(np.column_stack([-z, z]), axis=1)[:, 1:]),
    ],
)
def test_multi_class_parameter_of_earlier_releases(rng, scheme, solver, class_count, link):
    x = rng.normal(size=(60, 3))
    model = LogisticRegression().fit(x, np.arange(60) % class_count)
    model.multi_class, model.solver = scheme, solver
    np.testing.assert_allclose(load_pickled(model)(x), link(model.decision_function(x)))


def test_one_vs_rest_decides_between_saturated_sigmoids(rng):
    model = OneVsRestClassifier(LogisticRegression()).fit(rng.normal(size=(60, 3)), np.arange(60) % 4)
    x = rng.normal(0, 2000, (100, 3))
    np.testing.assert_array_equal(load_pickled(model).decide(x), model.predict(x))


def test_column_transformer_of_earlier_releases(rng):
    frame = make_frame(rng)
    parts = [("cat", OneHotEncoder(), frame.columns[[1, 3]]), ("num", StandardScaler(), frame.columns[[0, 2]])]
    model = make_pipeline(ColumnTransformer(parts), Ridge()).fit(frame, compute_signal(frame))
    expected = model.predict(frame)
    for name in "_transformer_to_input_indices", "feature_names_in_", "n_features_in_":
        delattr(model[0], name)
    np.testing.assert_allclose(load_pickled(model)(frame)[:, 0], expected)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DecisionTreeClassifier(), "DecisionTreeClassifier"),
        (make_pipeline(KNNImputer(), Ridge()), "KNNImputer"),
        (make_pipeline(FunctionTransformer(np.sin), Ridge()), "sin"),
        (StandardScaler(), "StandardScaler and no model"),
    ],
)
def test_unsupported_object_is_refused_by_name(rng, model, message):
    with pytest.raises(mlpalg.FormatError, match=message):
        load_pickled(model.fit(rng.normal(size=(9, 2)), np.arange(9) % 2))


def test_unfitted_model_is_refused():
    with pytest.raises(mlpalg.FormatError, match="not fitted"):
        load_pickled(MLPClassifier())


def test_cyclic_and_exponentially_shared_pipelines_are_refused():
    shared = cyclic = Pipeline([])
    for _ in range(40):
        shared = Pipeline([("a", shared), ("b", shared)])
    with pytest.raises(mlpalg.FormatError, match="parts"):
        load_pickled(shared)
    cyclic.steps.append(("self", cyclic))
    with pytest.raises(mlpalg.FormatError, match="parts"):
        load_pickled(cyclic)


def test_mutated_pickle_loads_or_raises_format_error(rng):
    original = pickle.dumps(fit_pipeline(make_frame(rng, 60)))
    refused_count = 0
    for _ in range(150):
        data = bytearray(original)
        data[rng.integers(len(data))] = rng.integers(256)
        try:
            mlpalg.load(io.BytesIO(data))
        except mlpalg.FormatError:
            refused_count += 1
    assert 0 < refused_count < 150
