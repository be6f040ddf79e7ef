"""Real skl2onnx exports, against scikit-learn and onnxruntime."""

import numpy as np
import onnx
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from mlpalg.errors import CellError, FormatError
from mlpalg.formats.onnx.write import encode_onnx
from tests.formats.onnx_models import assert_close, create_session, load_model

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.float32(np.random.default_rng(0).normal(3, 2, (60, 4)))


def create_mlp(kind=MLPClassifier):
    return kind(hidden_layer_sizes=(5,), max_iter=3, random_state=0)


def assert_same_outputs(actual, expected):
    """Compare the results of onnxruntime: arrays, and lists or dicts of them."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_close(np.array(list(actual.values())), np.array(list(expected.values())))
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same_outputs(*pair)
    elif expected.dtype.kind == "f":
        assert_close(actual, expected)
    else:
        assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())


def assert_copy_is_interchangeable(model, feed):
    """Check that the written copy takes the original's inputs, gives its outputs, and reads back equal."""
    network, names = load_model(model), [output.name for output in model.graph.output]
    data = encode_onnx(network)
    onnx.checker.check_model(data)
    assert [output.name for output in create_session(data).get_outputs()] == names
    assert_same_outputs(create_session(data).run(None, feed), create_session(model.SerializeToString()).run(None, feed))
    assert load_model(data) == network


@pytest.mark.parametrize("labels", [["ant", "bée", "cat"], [-1, 1]])
@pytest.mark.parametrize(
    "options", [None, {"zipmap": False}, {"zipmap": "columns"}, {"zipmap": False, "output_class_labels": True}]
)
def test_classifier_keeps_probabilities_and_class_names(labels, options):
    pipeline = make_pipeline(StandardScaler(), create_mlp()).fit(X, np.resize(labels, 60))
    network = load_model(to_onnx(pipeline, X[:1], options=options))
    assert_close(network(X), pipeline.predict_proba(X))
    assert (network.classes, network.task) == (tuple(map(str, labels)), "binary" if len(labels) == 2 else "multiclass")
    assert pipeline.classes_[network.decide(X)].tolist() == pipeline.predict(X).tolist()


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    ("classifier", "dtype"),
    [
        (LogisticRegression(), np.float32),
        (LogisticRegression(), np.float64),
        (LinearSVC(), np.float32),
        (RidgeClassifier(), np.float32),
        (SGDClassifier("log_loss", alpha=0.1, random_state=0), np.float32),
        (OneVsRestClassifier(LogisticRegression()), np.float64),
        (OneVsRestClassifier(create_mlp()), np.float32),
    ],
    ids=str,
)
def test_classifier_decides_as_scikit_learn(classifier, class_count, dtype):
    x = X.astype(dtype)
    classifier.fit(x, x[:, :class_count].argmax(axis=1) * 5)
    model = to_onnx(classifier, x[:1], options={"zipmap": False} if hasattr(classifier, "predict_proba") else None)
    network = load_model(model)
    assert network.dtype == dtype
    assert [network.classes[index] for index in network.decide(x)] == list(map(str, classifier.predict(x)))
    if hasattr(classifier, "predict_proba"):
        assert_close(network(x), classifier.predict_proba(x))
    if dtype == np.float32:  # onnxruntime lacks kernels for some float64 exports
        assert_copy_is_interchangeable(model, {"X": x})


@pytest.mark.parametrize("classifier", [create_mlp(), OneVsRestClassifier(LogisticRegression())], ids=str)
def test_multilabel_classifier(classifier):
    model = to_onnx(classifier.fit(X, X[:, :3] > 3), X[:1])
    network = load_model(model)
    assert (network.task, network.head.is_task_assumed) == ("multilabel", False)
    assert network.decide(X).tolist() == classifier.predict(X).tolist()
    assert_copy_is_interchangeable(model, {"X": X})


@pytest.mark.filterwarnings("ignore:.*zipmap")
def test_multi_output_classifier_has_a_head_for_each_target():
    y = np.column_stack([X[:, 0] > 3, X[:, 1:].argmax(axis=1)])
    classifier = MultiOutputClassifier(LogisticRegression()).fit(X, y)
    model = to_onnx(classifier, X[:1], options={"zipmap": False})
    network = load_model(model)
    assert [head.task for head in network.heads] == ["binary", "multiclass"]
    assert network.decide(X).tolist() == classifier.predict(X).tolist()
    assert_copy_is_interchangeable(model, {"X": X})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_regressor_with_preprocessing(dtype):
    columns = ColumnTransformer([("some", MinMaxScaler(clip=True), [2, 0])], remainder="passthrough")
    pipeline = make_pipeline(columns, PCA(3, whiten=True), create_mlp(MLPRegressor)).fit(X, X[:, :2])
    network = load_model(to_onnx(pipeline, X[:1].astype(dtype)))
    assert (network.task, network.dtype) == ("regression", dtype)
    assert_close(network(2 * X), pipeline.predict(2 * X))


def create_table(rng, row_count=80):
    numbers = np.float32(rng.normal(2, 3, (3, row_count)))
    numbers[0, rng.random(row_count) < 0.2] = np.nan
    table = pd.DataFrame(dict(zip(["age", "income", "debt"], numbers, strict=True)))
    table["rooms"] = rng.choice([1, 2, 5], row_count)
    table["region"] = pd.Series(rng.choice(["north", "süd", "west"], row_count), dtype=object)
    table["plan"] = pd.Series(rng.choice(["basic", "basic", "gold", ""], row_count), dtype=object)
    return table


def create_random_pipeline(rng):
    def choose_option(*options):
        return options[rng.integers(len(options))]

    def create_encoder():
        ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        one_hot = OneHotEncoder(
            sparse_output=False, **choose_option({}, {"drop": "first"}, {"handle_unknown": "ignore"})
        )
        return choose_option(one_hot, one_hot, OrdinalEncoder(), ordinal)

    def create_scaler():
        return choose_option(StandardScaler(), MinMaxScaler(), MaxAbsScaler(), RobustScaler())

    imputation = [SimpleImputer(strategy=choose_option("mean", "median")), create_scaler()][:: choose_option(1, -1)]
    text_imputer = SimpleImputer(missing_values="", strategy="most_frequent")
    transformers = [
        ("imputed", make_pipeline(*imputation), ["age", "income"]),
        ("numeric", choose_option("passthrough", "drop", Binarizer(), PolynomialFeatures()), ["debt", "income"]),
        ("integers", create_encoder(), ["rooms"]),
        ("text", create_encoder(), choose_option(["region"], ["region", "plan"])),
        ("imputed_text", choose_option("drop", make_pipeline(text_imputer, create_encoder())), ["plan"]),
    ]
    columns = ColumnTransformer([transformers[index] for index in rng.permutation(5)])
    middle = choose_option([], [create_scaler()], [Normalizer(choose_option("l1", "l2", "max"))], [PCA(3)])
    classifiers = create_mlp(), LogisticRegression(), OneVsRestClassifier(LogisticRegression())
    return make_pipeline(columns, *middle, choose_option(*classifiers, create_mlp(MLPRegressor), Ridge()))


@pytest.mark.parametrize("seed", range(16))
def test_random_pipeline_on_raw_table_matches_runtime(seed):
    rng = np.random.default_rng(seed)
    table = create_table(rng)
    pipeline = create_random_pipeline(rng).fit(table, rng.integers(0, 2 + seed % 2, len(table)))
    model = to_onnx(pipeline, table[:1])
    feed = {name: table[[name]].to_numpy() for name in table}
    scores = create_session(model.SerializeToString()).run(None, feed)[-1]
    network = load_model(model)
    assert network.features == tuple(table)
    assert_close(network(table), pd.DataFrame(scores).to_numpy())
    assert_copy_is_interchangeable(model, feed)


@pytest.mark.parametrize(
    ("encoder", "is_ignored"),
    [
        (OneHotEncoder(), False),
        (OneHotEncoder(handle_unknown="ignore"), True),
        (OrdinalEncoder(), False),
        (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=9), True),
    ],
    ids=str,
)
def test_unknown_category_is_an_error_unless_the_encoder_ignored_it(rng, encoder, is_ignored):
    table = create_table(rng)[["region", "debt"]]
    pipeline = make_pipeline(ColumnTransformer([("text", encoder, ["region"])], remainder="passthrough"), Ridge())
    network = load_model(to_onnx(pipeline.fit(table, rng.normal(size=len(table))), table[:1]))
    table.loc[3, "region"] = "east"
    if is_ignored:
        assert_close(network(table)[:, 0], pipeline.predict(table))
    else:
        with pytest.raises(CellError, match="'east' is unknown"):
            network(table)


def test_tree_is_refused_by_name():
    with pytest.raises(FormatError, match=r"\(TreeEnsembleClassifier\)"):
        load_model(to_onnx(DecisionTreeClassifier().fit(X, np.resize([0, 1], 60)), X[:1]))


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
def test_float64_normalizer_leaves_a_zero_row_unchanged(norm):
    x = np.vstack([X - 3, np.zeros(4)])
    pipeline = make_pipeline(Normalizer(norm), Ridge()).fit(x, x[:, 0])
    assert_close(load_model(to_onnx(pipeline, x[:1]))(x)[:, 0], pipeline.predict(x))


@pytest.mark.parametrize(("class_count", "task"), [(2, "binary"), (3, "multiclass")])
def test_guarded_normalization_still_gives_probabilities(class_count, task):
    x = X.astype(np.float64)
    classifier = OneVsRestClassifier(LogisticRegression()).fit(x, x[:, :class_count].argmax(axis=1))
    network = load_model(to_onnx(classifier, x[:1], options={"zipmap": False}))
    assert network.task == task
    assert_close((~network)(x)[:, -1], 1 - classifier.predict_proba(x)[:, -1])
