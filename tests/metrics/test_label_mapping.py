"""The decision that each label stands for."""

import numpy as np
import pytest

from mlpalg import MlpalgError, component
from mlpalg.model.label_mapping import LabelMapper
from tests.nets import build_linear_network


def map_labels(network, labels, positive=(), one_hot=None):
    return LabelMapper(network.head, positive).map_labels(labels, one_hot)


def build_binary(*classes):
    return build_linear_network([[1.0]], classes=classes or None)


def build_classifier(*classes, outputs=3):
    return build_linear_network(np.ones((1, len(classes) or outputs)), head="softmax", classes=classes or None)


@pytest.mark.parametrize("words", ["0 1", "-1 1", "- +", "FALSE true", "No YES"])
@pytest.mark.parametrize(
    "network",
    [
        build_binary(),
        build_binary("cat"),
        build_binary("ham", "spam"),
        build_binary("0", "1"),
        build_classifier(outputs=2),
    ],
)
def test_boolean_labels_map_to_zero_and_one(network, words):
    assert map_labels(network, words.split()) == [0, 1]


@pytest.mark.parametrize(
    ("network", "labels", "expected"),
    [
        (build_binary("0"), "0 1", [1, 0]),
        (build_binary("1", "0"), "false true", [1, 0]),
        (build_binary("-1"), "-1 0 1", [1, 0, 0]),
        (build_binary("3"), "0 1 3", [0, 0, 1]),
        (build_binary("1", "2"), "1", [0]),
        (build_binary("1.0", "2.0"), "2 1", [1, 0]),
        (build_binary("spam", "ham"), "ham SPAM", [1, 0]),
        (build_binary("cat"), "Cat dog fox", [1, 0, 0]),
        (component(build_classifier("a", "A", "b"), "a"), "a A", [1, 0]),
        (~build_binary("cat"), "cat dog", [0, 1]),
        (build_binary("cat") | build_linear_network([[2.0]], classes=["dog"]), "cat dog fox", [1, 1, 0]),
        (build_binary("0") | build_linear_network([[2.0]], classes=["1"]), "0 1 2", [1, 1, 0]),
        (component(build_classifier(), 2), "0 1", [0, 0]),
        (component(build_classifier(outputs=4), 0, drop=True), "1 3", [0, 2]),
        (build_classifier("z", "a"), "a z", [1, 0]),
        (build_classifier("z", "a", "m"), "a m Z", [1, 2, 0]),
        (build_classifier("z", "a", "m"), "2 0", [2, 0]),
        (build_classifier("1", "2", "3"), "1 2", [0, 1]),
        (build_classifier(), "2 0 1", [2, 0, 1]),
    ],
)
def test_labels_match_the_class_names(network, labels, expected):
    assert map_labels(network, labels.split()) == expected


def test_positive_overrides_the_classes():
    assert map_labels(build_binary("cat"), ["0", "1", "2"], positive=["0.0", "2"]) == [1, 0, 1]
    assert map_labels(build_binary(), ["0"], positive=["1"]) == [0]


@pytest.mark.parametrize(
    ("network", "labels", "positive", "message"),
    [
        (build_binary(), "cat dog", (), "positive="),
        (build_binary(), "1 2", (), "positive="),
        (build_binary(), "-1 0 1", (), "positive="),
        (build_binary(), "cat dog", ["cot"], "no row has the label cot"),
        (build_binary("cat"), "dog fox", (), "is about cat, but the labels are: dog, fox"),
        (build_binary("2"), "0.37 1.5", (), "is about 2"),
        (build_binary("ham", "spam"), "ham eggs", (), "does not know the label 'eggs'"),
        (build_classifier(), "1 2 3", (), "does not know the label '3'.*classes="),
        (build_classifier(), "a b c", (), "classes="),
        (build_classifier("1", "2", "3"), "0 1 2", (), "does not know the label '0'"),
        (build_classifier(), "0 1", ["1"], "is for binary classifiers"),
    ],
)
def test_a_label_without_a_decision_is_refused(network, labels, positive, message):
    with pytest.raises(MlpalgError, match=message):
        map_labels(network, labels.split(), positive)


@pytest.mark.parametrize(
    ("network", "columns", "expected"),
    [
        (build_classifier("z", "a", "m"), ["a", "m", "z"], [1, 2, 0]),
        (build_classifier("z", "a", "m"), ["my_kind_a", "my_kind_z"], [1, 0]),
        (build_classifier("1", "2", "3"), ["", "", ""], [0, 1, 2]),
        (build_classifier("1", "2", "3"), ["y_0", "y_1", "y_2"], [0, 1, 2]),
        (build_classifier(), ["c", "b", "a"], [0, 1, 2]),
        (build_binary("m"), ["a", "m", "z"], [0, 1, 0]),
        (build_binary(), ["", ""], [0, 1]),
        (build_binary(), ["sick_yes", "sick_no"], [1, 0]),
    ],
)
def test_one_hot_columns_match_by_name_or_position(network, columns, expected):
    assert map_labels(network, np.arange(len(columns)).astype(str), one_hot=columns) == expected


def test_one_hot_columns_that_do_not_fit_are_refused():
    with pytest.raises(MlpalgError, match="2 one-hot columns"):
        map_labels(build_classifier(), ["0"], one_hot=["", ""])
    with pytest.raises(MlpalgError, match="does not know the label 'q'"):
        map_labels(build_classifier("z", "a", "m"), ["1"], one_hot=["a", "q", "z"])
