"""Feature names, class names, sketches and the formula are propagated by the operations."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlpalg
from mlpalg import Network, OperandError
from mlpalg.graph import build
from mlpalg.graph.nodes import Input
from tests.nets import sample_layers, sample_network, sample_sketch


def sample_scaled_network(rng, features):
    scaled = build.standardize(Input(3), rng.normal(size=3), rng.uniform(1, 2, 3))
    return Network(build.chain(sample_layers(rng, 3), scaled), features=features)


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (mlpalg.add, np.maximum),
        (mlpalg.subtract, lambda p, q: np.minimum(p, 1 - q)),
        (mlpalg.stack, lambda p, q: np.hstack([p, q])),
        (mlpalg.average, lambda p, q: (p + q) / 2),
    ],
)
def test_features_in_another_order_are_aligned(rng, operation, expected):
    a, x = sample_network(rng, 3, features=["x", "y", "z"]), rng.normal(size=(40, 3))
    for b in (sample_network(rng, 3, features=["y", "z", "x"]), sample_scaled_network(rng, ["y", "z", "x"])):
        result = operation(a, b)
        assert result.features == ("x", "y", "z")
        assert_allclose(result(x), expected(a(x), b(x[:, [1, 2, 0]])), atol=1e-5)


def test_different_features_are_an_error_that_shows_both_sides(rng):
    a, b = (
        sample_network(rng, 2, features=["x", "y"], origin="a.h5"),
        sample_network(rng, 2, features=["x", "z"], origin="b.h5"),
    )
    with pytest.raises(OperandError, match=r"a.h5 takes 2 inputs \(y, x\), b.h5 takes 2 inputs \(z, x\)"):
        a | b


def test_an_operand_without_names_takes_the_others_unless_they_disagree(rng):
    unnamed, xy, yx = (sample_network(rng, 2, features=names) for names in (None, ["x", "y"], ["y", "x"]))
    assert (unnamed | yx).features == ("y", "x")
    with pytest.raises(OperandError, match="different orders"):
        mlpalg.add(unnamed, xy, yx)


def test_a_product_disambiguates_equal_feature_names(rng):
    a, b = sample_network(rng, 2, features=["x", "y"]), sample_network(rng, 2, features=["x", "t"])
    assert (a * b).features == ("x_1", "y", "x_2", "t")


def test_classes_in_another_order_are_aligned(rng):
    a, b = (sample_network(rng, outputs=3, head="softmax", classes=list(names)) for names in ("abc", "bca"))
    x = rng.normal(size=(20, 4))
    assert_allclose(mlpalg.average(a, b)(x), (a(x) + b(x)[:, [2, 0, 1]]) / 2, atol=1e-6)
    after = sample_network(rng, 3, features=list("bca"))
    assert_allclose(mlpalg.compose(a, after)(x), after(a(x)[:, [1, 2, 0]]), atol=1e-6)
    with pytest.raises(OperandError, match=r"\(a, b, c\).*\(a, b, d\)"):
        mlpalg.average(a, replace(b, classes=list("abd")))


def test_binary_classifiers_of_opposite_classes_are_aligned(rng):
    a, b = sample_network(rng, classes=["cat", "dog"]), sample_network(rng, classes=["dog", "cat"])
    x = rng.normal(size=(20, 4))
    assert_allclose(mlpalg.average(a, b)(x), (a(x) + 1 - b(x)) / 2, atol=1e-6)


def test_gates_know_which_labels_they_accept(rng):
    cat, dog = sample_network(rng, classes=["cat"]), sample_network(rng, classes=["dog"])

    def list_accepted_labels(network):
        return [label for label in ("cat", "dog", "fox") if network.head.positive_labels.contains(label)]

    assert ((cat | dog).classes, list_accepted_labels(cat | dog)) == (("cat or dog",), ["cat", "dog"])
    assert ((~cat).classes, list_accepted_labels(~cat)) == (("not cat",), ["dog", "fox"])
    assert list_accepted_labels(~(cat | dog)) == list_accepted_labels(~cat & ~dog) == ["fox"]
    assert (~~cat).classes == ((cat | dog) - dog).classes == ("cat",)
    assert (cat & dog).classes is (cat | sample_network(rng)).classes is None


def test_a_pair_of_names_swaps_under_complement_unless_it_only_spells_no_and_yes(rng):
    assert (~sample_network(rng, classes=["benign", "malignant"])).classes == ("malignant", "benign")
    plain = sample_network(rng, classes=["0", "1"])
    assert (~plain).classes == (plain - plain).classes == ("0", "1")


def test_stack_keeps_class_names_and_invents_none(rng):
    cat, unnamed = sample_network(rng, classes=["cat"], expression="a"), sample_network(rng, expression="b")
    assert mlpalg.stack(cat, unnamed).classes == ("cat", "b")
    assert mlpalg.stack(cat, replace(cat, expression="c")).classes == ("a", "c")
    assert mlpalg.stack(unnamed, unnamed).classes is None


def test_formulas(rng):
    a, b, c = (sample_network(rng, expression=name) for name in "abc")
    assert ((a | b | c) & ~(a - b)).expression == "(a | b | c) & ~(a - b)"
    assert (a - (b - c) ^ ~a).expression == "(a - (b - c)) ^ ~a"
    assert mlpalg.add(a, b & c, gate="sigmoid").expression == "add(a, b & c, gate=sigmoid, lambda=20)"
    assert mlpalg.component(mlpalg.stack(a, b), 1).expression == "component(stack(a, b), 1)"
    assert (mlpalg.average(a, b | c, weights=[2, 1]) & a).expression == "average(a, b | c, weights=2,1) & a"


def test_a_formula_that_doubles_at_each_step_stays_short(rng):
    a, result = sample_network(rng, expression="a"), sample_network(rng, expression="b")
    for _ in range(40):
        result = (result & a) | ~result
    assert len(result.expression) < 21_000


def test_sketches_follow_their_columns_and_classes(rng):
    a = sample_network(rng, 2, features=["x", "y"], classes=["cat"], sketches=[sample_sketch(rng, 2, "cat")])
    b = sample_network(rng, 2, features=["y", "x"], sketches=[sample_sketch(rng, 2, "dog")])
    assert [(sketch.label, sketch.columns) for sketch in (a | ~b | a).sketches] == [("cat", (0, 1)), ("dog", (1, 0))]
    assert [sketch.columns for sketch in (a * a).sketches] == [(0, 1), (2, 3)]
    assert mlpalg.convert(a, classes=["other", "kitten"]).sketches[0].label == "kitten"
    assert mlpalg.convert(a, strip_sketches=True).sketches == ()
