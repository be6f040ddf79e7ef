"""Pickles of the latest scikit-learn, against its own predictions."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, preprocessing
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import mlpalg
from tests.raw_tables import NUMERIC, TEXT, compute_signal, load_pickled, make_frame, make_labels

pytestmark = pytest.mark.filterwarnings("ignore")


def choose(rng, *choices):
    return choices[rng.integers(len(choices))]


def make_mlp(rng, kind=MLPClassifier):
    activation = choose(rng, "relu", "tanh", "logistic", "identity")
    sizes = choose(rng, (6,), (5, 4))
    return kind(hidden_layer_sizes=sizes, activation=activation, max_iter=15, learning_rate_init=0.02, random_state=0)


def make_numeric_steps(rng):
    imputer = SimpleImputer(strategy=choose(rng, "mean", "median", "constant"), add_indicator=choose(rng, True, False))
    scaler = choose(
        rng,
        preprocessing.StandardScaler(with_mean=choose(rng, True, False)),
        preprocessing.MinMaxScaler(choose(rng, (0, 1), (-2, 3)), clip=choose(rng, True, False)),
        preprocessing.MaxAbsScaler(clip=choose(rng, True, False)),
        preprocessing.RobustScaler(with_centering=choose(rng, True, False)),
    )
    steps = [scaler, imputer] if not getattr(scaler, "clip", False) and rng.random() < 0.3 else [imputer, scaler]
    return make_pipeline(*steps, choose(rng, "passthrough", PCA(2, whiten=choose(rng, True, False))))


def make_text_steps(rng):
    grouping = choose(rng, {}, {"min_frequency": 20}, {"max_categories": 3})
    one_hot = preprocessing.OneHotEncoder(
        drop=choose(rng, None, "first", "if_binary"),
        handle_unknown=choose(rng, "ignore", "infrequent_if_exist", "warn"),
        sparse_output=False,
        **grouping,
    )
    ordinal = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, **grouping)
    imputer = SimpleImputer(strategy=choose(rng, "most_frequent", "constant"))
    return choose(
        rng,
        one_hot,
        make_pipeline(imputer, one_hot),
        make_pipeline(imputer, ordinal, preprocessing.StandardScaler()),
        make_pipeline(ordinal, SimpleImputer(add_indicator=True)),
        make_pipeline(ordinal, one_hot),
        preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=9, encoded_missing_value=-2),
    )


def make_transformer(rng, frame):
    def select(names):
        indices = [frame.columns.get_loc(name) for name in names]
        mask = frame.columns.isin(names)
        return choose(rng, names, indices, mask, pd.Index(names), make_column_selector(f"^({'|'.join(names)})$"))

    parts = [("num", make_numeric_steps(rng), select(NUMERIC)), ("cat", make_text_steps(rng), select(TEXT))]
    parts += choose(rng, [], [("none", PCA(), [])], [("floor", preprocessing.OneHotEncoder(), slice(4, 5))])
    return ColumnTransformer(
        [parts[index] for index in rng.permutation(len(parts))],
        remainder=choose(rng, "drop", "passthrough", preprocessing.StandardScaler()),
        sparse_threshold=0,
        transformer_weights=choose(rng, None, {"num": 0.5, "cat": 3}),
    )


def make_classifier(rng):
    return choose(
        rng,
        make_mlp(rng),
        make_mlp(rng),
        linear_model.LogisticRegression(max_iter=20),
        linear_model.SGDClassifier("log_loss", random_state=0),
        OneVsRestClassifier(linear_model.LogisticRegression(max_iter=20)),
        OneVsRestClassifier(make_pipeline(preprocessing.StandardScaler(), make_mlp(rng))),
        GridSearchCV(linear_model.LogisticRegression(max_iter=20), {"C": [0.1, 1]}, cv=2),
    )


def make_regressor(rng):
    return choose(
        rng,
        make_mlp(rng, MLPRegressor),
        MLPRegressor("poisson", (4,), max_iter=10, random_state=0),
        linear_model.Ridge(),
        linear_model.PoissonRegressor(max_iter=10),
        TransformedTargetRegressor(make_mlp(rng, MLPRegressor), transformer=preprocessing.MinMaxScaler()),
        TransformedTargetRegressor(linear_model.Lasso(0.01), func=np.log1p, inverse_func=np.expm1),
    )


def make_test_frame(rng):
    frame = make_frame(rng, has_missing=True)
    frame.loc[:9, "plan"] = "unseen"
    frame.loc[5:14, "income"] *= 3
    return frame


def assert_round_trips(network, frame, expected, directory):
    np.testing.assert_allclose(network(frame), expected, rtol=1e-8, atol=1e-9)
    for name in "model.h5", "model.onnx":
        mlpalg.save(network, directory / name)
        reloaded = mlpalg.load(directory / name)
        np.testing.assert_allclose(reloaded(frame), expected, rtol=1e-8, atol=1e-9)
        assert (reloaded.task, reloaded.classes, reloaded.dtype) == (network.task, network.classes, np.float64)


@pytest.mark.parametrize("seed", range(60))
def test_random_classifier_pipeline(seed, tmp_path):
    rng = np.random.default_rng(seed)
    train, test = make_frame(rng, has_missing=True), make_test_frame(rng)
    classes = choose(rng, ["no", "yes"], ["b", "c", "a"], [3, 10, 7, 1], [False, True])
    model = make_pipeline(make_transformer(rng, train), make_classifier(rng)).fit(train, make_labels(train, classes))
    joblib.dump(model, tmp_path / "model.joblib", compress=choose(rng, 0, 3, "gzip", "xz"))
    network = mlpalg.load(tmp_path / "model.joblib")
    assert_round_trips(network, test, model.predict_proba(test)[:, -network.outputs :], tmp_path)
    assert [network.classes[index] for index in network.decide(test)] == list(map(str, model.predict(test)))


@pytest.mark.parametrize("seed", range(30))
def test_random_regressor_pipeline(seed, tmp_path):
    rng = np.random.default_rng(seed)
    train, test = make_frame(rng, has_missing=True), make_test_frame(rng)
    model = make_pipeline(make_transformer(rng, train), preprocessing.StandardScaler(), make_regressor(rng))
    network = load_pickled(model.fit(train, np.abs(compute_signal(train))))
    assert network.task == "regression"
    assert_round_trips(network, test, model.predict(test)[:, None], tmp_path)


@pytest.mark.parametrize("classes", [["no", "yes"], [5, 6, 7]])
@pytest.mark.parametrize(
    "model",
    [LinearSVC(), linear_model.RidgeClassifier(), linear_model.Perceptron(), OneVsRestClassifier(LinearSVC())],
    ids=lambda model: type(model).__name__,
)
def test_margin_classifier_outputs_decision_function(model, classes, rng):
    frame = make_frame(rng)
    x = preprocessing.scale(frame[NUMERIC])
    network = load_pickled(model.fit(x, make_labels(frame, classes)))
    np.testing.assert_allclose(network(x).squeeze(), model.decision_function(x), atol=1e-10)
    assert [network.classes[index] for index in network.decide(x)] == list(map(str, model.predict(x)))


def test_multilabel_classifiers(rng):
    x = rng.normal(size=(100, 4))
    for model in make_mlp(rng), OneVsRestClassifier(linear_model.LogisticRegression()):
        network = load_pickled(model.fit(x, x[:, :3] > 0))
        assert network.task == "multilabel"
        np.testing.assert_allclose(network(x), model.predict_proba(x))
        np.testing.assert_array_equal(network.decide(x), model.predict(x))


def test_multi_output_wrappers(rng):
    x = rng.normal(size=(100, 4))
    classifier = MultiOutputClassifier(make_mlp(rng)).fit(
        x, np.column_stack([x[:, 0] > 0, np.digitize(x[:, 1], [-1, 1])])
    )
    network = load_pickled(classifier)
    assert [head.task for head in network.heads] == ["binary", "multiclass"]
    np.testing.assert_array_equal(network.decide(x), classifier.predict(x))
    regressor = MultiOutputRegressor(make_mlp(rng, MLPRegressor)).fit(x, x[:, :2] ** 2)
    np.testing.assert_allclose(load_pickled(regressor)(x), regressor.predict(x))


@pytest.mark.parametrize("marker", [np.nan, 0, -999.0])
@pytest.mark.parametrize("keeps_empty", [False, True])
def test_imputer_markers_and_empty_columns(marker, keeps_empty, rng):
    x = rng.normal(size=(80, 4))
    x[rng.random(x.shape) < 0.2] = x[:, 2] = marker
    imputer = SimpleImputer(missing_values=marker, add_indicator=True, keep_empty_features=keeps_empty)
    model = make_pipeline(imputer, linear_model.Ridge()).fit(x, rng.normal(size=80))
    x[:5, 2] = 7
    np.testing.assert_allclose(load_pickled(model)(x)[:, 0], model.predict(x), atol=1e-12)


def test_text_marker_is_imputed_before_encoding(rng):
    frame = make_frame(rng)
    imputer = SimpleImputer(missing_values="isles", strategy="most_frequent", add_indicator=True)
    model = make_pipeline(imputer, preprocessing.OneHotEncoder(), linear_model.Ridge())
    model.fit(frame[TEXT], compute_signal(frame))
    np.testing.assert_allclose(load_pickled(model)(frame)[:, 0], model.predict(frame[TEXT]))


def test_algebra_combines_different_encoders_and_scalers(rng, tmp_path):
    train, test = make_frame(rng, has_missing=True), make_test_frame(rng)
    labels = make_labels(train, ["no", "yes"])
    models = [make_pipeline(make_transformer(rng, train), make_mlp(rng)).fit(train, labels) for _ in range(2)]
    first, second = map(load_pickled, models)
    p, q = (model.predict_proba(test)[:, 1:] for model in models)
    assert_round_trips(first & ~second, test, np.minimum(p, 1 - q), tmp_path)
    assert_round_trips(mlpalg.average(first, second), test, (p + q) / 2, tmp_path)
