"""A class keeps its identity through every operation, and a dropped class leaves nothing in the result."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlpalg
from mlpalg import DataError, OperandError
from mlpalg.model.output_spec import LabelOutput
from tests.nets import build_linear_network, sample_network, sample_sketch

ROWS = np.repeat(np.eye(3), [2, 3, 5], axis=0)
INDICES = ROWS.argmax(axis=1)
UNNAMED = build_linear_network(9 * np.eye(3), head="softmax")
NAMED = UNNAMED.with_classes(["cat", "dog", "fox"])


@pytest.mark.parametrize("index", range(3))
def test_complement_and_component_commute_on_unnamed_classes(index):
    for network in mlpalg.component(~UNNAMED, index), ~mlpalg.component(UNNAMED, index):
        assert mlpalg.accuracy(network, ROWS, INDICES) == 1


def test_reordered_unnamed_classes_are_matched_by_index():
    reordered = mlpalg.component(UNNAMED, 2, 0, 1)
    assert_allclose(mlpalg.average(UNNAMED, reordered)(ROWS), UNNAMED(ROWS), atol=1e-6)
    assert mlpalg.compare(UNNAMED, reordered, ROWS, tolerance=1e-6, min_agreement=1).passed
    assert mlpalg.compare(UNNAMED, mlpalg.component(UNNAMED, 0, drop=True), ROWS).agreement == 0.8


def test_average_refuses_unnamed_classes_beside_two_class_orders():
    with pytest.raises(OperandError, match="classes in different orders"):
        mlpalg.average(NAMED, mlpalg.component(NAMED, 2, 0, 1), UNNAMED)


def test_average_matches_two_spellings_of_no_and_yes(rng):
    a, b = sample_network(rng, 3, classes=["0", "1"]), sample_network(rng, 3, classes=["no", "yes"])
    assert_allclose(mlpalg.average(a, b)(ROWS), (a(ROWS) + b(ROWS)) / 2, atol=1e-6)


@pytest.mark.parametrize("present", [[1], [2], [1, 2]])
def test_an_integer_label_stays_the_original_index_of_a_named_class(present):
    remaining, is_present = mlpalg.component(NAMED, "cat", drop=True), np.isin(INDICES, present)
    assert mlpalg.accuracy(remaining, ROWS[is_present], INDICES[is_present]) == 1
    with pytest.raises(DataError, match="does not know the label '0'"):
        mlpalg.accuracy(remaining, ROWS, INDICES)


def test_two_complemented_classes_score_their_own_decisions():
    network = mlpalg.component(~NAMED, 2, 0)
    assert mlpalg.accuracy(network, ROWS, mlpalg.predict(network, ROWS).columns["decision"]) == 1


def test_complemented_labels_are_matched_to_their_columns_by_name():
    network = ~build_linear_network(np.eye(3), -0.5, classes=["a", "b", "c"])
    assert mlpalg.accuracy(network, ROWS, {name: 1 - ROWS[:, "abc".index(name)] for name in "cab"}) == 1


def test_stack_does_not_take_a_boolean_name_for_a_class(rng):
    boolean, unnamed = sample_network(rng, classes=["0", "1"], expression="a"), sample_network(rng, expression="b")
    assert mlpalg.stack(boolean, unnamed).classes == ("a", "b")
    assert mlpalg.stack(boolean, unnamed.with_classes(["cat"])).classes == ("a", "cat")


@pytest.mark.parametrize("origin", ["standard input", "/dev/fd/63"])
def test_stack_does_not_name_a_head_after_a_stream(rng, origin):
    piped = sample_network(rng, head="linear", task="regression", origin=origin)
    stacked = mlpalg.stack(sample_network(rng, origin="models/churn.h5"), piped)
    assert [head.name for head in stacked.heads] == ["churn", "output_1"]
    with pytest.raises(OperandError, match="no head or output 'chrun': its heads are churn, output_1"):
        mlpalg.component(stacked, "chrun")


def test_stack_relabels_the_sketches_of_its_classes_and_drops_the_others(rng):
    spam = sample_network(rng, classes=["ham", "spam"], sketches=[sample_sketch(rng, label=n) for n in ("ham", "spam")])
    unnamed = sample_network(rng, sketches=[sample_sketch(rng, label=label) for label in "01"])
    stacked = mlpalg.stack(spam, unnamed, names=["a", "b"])
    assert stacked.sketches == (replace(spam.sketches[1], label="a"), replace(unnamed.sketches[1], label="b"))


@pytest.mark.parametrize("arguments", [["--drop", "secret"], ["--name", "dog,cat"]])
def test_the_name_of_a_dropped_class_is_not_in_the_file(cli, rng, arguments):
    sketches = [sample_sketch(rng, 3, "secret")]
    mlpalg.save(replace(NAMED, classes=["cat", "secret", "dog"], sketches=sketches), "all.h5")
    assert b"secret" not in cli("component", "all.h5", *arguments).stdout_bytes


def test_another_task_has_no_label_output():
    classifier = NAMED.with_head(replace(NAMED.head, label_output=LabelOutput("label", "string", False)))
    assert mlpalg.convert(classifier, task="multilabel").head.label_output is None
    assert mlpalg.convert(classifier, task="multiclass") == classifier


@pytest.mark.parametrize("logits", [None, "softmax"])
def test_each_label_of_a_softmax_can_have_a_threshold(rng, logits):
    network = build_linear_network(np.eye(3), head="linear" if logits else "softmax", logits=logits, task="multilabel")
    x = rng.normal(size=(100, 3))
    expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True) > 0.2
    assert (mlpalg.threshold(network, value=0.2).decide(x) == expected).all()


@pytest.mark.parametrize(("network", "names"), [(NAMED, NAMED.classes), (UNNAMED, ("0", "1", "2"))])
def test_a_limit_on_a_label_applies_to_the_side_that_it_stands_for(network, names):
    labels = np.array(names)[INDICES]
    labels[0] = names[2]  # a false negative
    limits = {f"recall:{names[2]}": 1, f"recall:{names[1]}": 1}
    score = mlpalg.accuracy(mlpalg.component(network, 2), ROWS, labels, minimum=limits)
    assert [check.value for check in score.checks] == [5 / 6, 1]


@pytest.mark.parametrize("limit", [{"tolerance": 1e-3}, {"min_agreement": 0.9}])
def test_equal_outputs_for_opposite_classes_fail_a_comparison(rng, limit):
    network = sample_network(rng, classes=["ham", "spam"])
    assert not mlpalg.compare(network, network.with_classes(["spam", "ham"]), **limit).passed


def test_a_note_says_when_zero_and_one_are_read_as_classes():
    network, rows, labels = mlpalg.component(UNNAMED, 2), ROWS[:5], INDICES[:5]
    score = mlpalg.accuracy(network, rows, labels)
    assert score == 1 and "only the label 2 means yes" in score.notes[0]
    assert (
        mlpalg.accuracy(network, ROWS, INDICES).notes == mlpalg.accuracy(network, rows, labels, positive=1).notes == ()
    )


def test_a_class_and_its_complement_stack_to_a_binary_classifier():
    cat = mlpalg.component(NAMED, "cat")
    pair, labels = mlpalg.stack(~cat, cat), np.array(NAMED.classes)[INDICES]
    for network in pair, ~pair, mlpalg.average(pair, cat), pair - mlpalg.component(NAMED, "dog"):
        assert mlpalg.accuracy(network, ROWS, labels) == 1


def test_a_stacked_union_stands_for_each_of_its_classes():
    cat, dog, fox = (mlpalg.component(NAMED, name) for name in NAMED.classes)
    assert mlpalg.accuracy(mlpalg.stack(cat | fox, dog), ROWS, np.array(NAMED.classes)[INDICES]) == 1


def test_average_matches_unions_of_the_same_classes_in_any_order():
    cat, dog, fox = (mlpalg.component(NAMED, name) for name in NAMED.classes)
    assert mlpalg.accuracy(mlpalg.average(cat | dog, dog | cat), ROWS, np.array(NAMED.classes)[INDICES]) == 1
    with pytest.raises(OperandError, match="same classes"):
        mlpalg.average(cat | dog, dog | fox)


def test_a_subtracted_class_loses_its_sketch_also_in_an_unnamed_result(rng):
    unnamed = sample_network(rng, sketches=[sample_sketch(rng)])
    rare = sample_network(rng, classes=["rare"], sketches=[sample_sketch(rng, label="rare")])
    assert (unnamed - rare).sketches == unnamed.sketches


def test_a_pair_of_classes_does_not_name_a_regression_target(rng):
    assert mlpalg.convert(sample_network(rng, classes=["ham", "spam"]), task="regression").classes is None
