"""Tasks, heads, class identity, sketches and layer names through the algebra."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlpalg
from mlpalg import DataError, Network, OperandError
from mlpalg.graph import build
from mlpalg.graph.nodes import Concat, Dense, Input
from mlpalg.model.label_mapping import LabelMapper
from mlpalg.model.output_spec import Head, OutputSpec
from tests.nets import sample_layers, sample_network, sample_sketch


@pytest.mark.parametrize(
    ("outputs", "head", "task"),
    [
        (1, "sigmoid", "binary"),
        (2, "softmax", "binary"),
        (3, "log_softmax", "multiclass"),
        (3, "sigmoid", "multilabel"),
        (3, "linear", "unknown"),
        (1, "softmax", "unknown"),
    ],
)
def test_the_task_is_inferred_from_the_last_activation(rng, outputs, head, task):
    assert sample_network(rng, outputs=outputs, head=head).task == task


def test_operations_derive_the_task(rng):
    regressor = sample_network(rng, outputs=2, head="linear", task="regression")
    tags, binary = sample_network(rng, outputs=3), sample_network(rng)
    assert mlpalg.stack(binary, sample_network(rng)).task == "multiclass"
    assert mlpalg.average(regressor, regressor).task == mlpalg.component(regressor, 0).task == "regression"
    assert [mlpalg.component(tags, *indices).task for indices in ([0], [0, 2])] == ["binary", "multilabel"]
    assert [head.task for head in mlpalg.stack(binary, regressor).heads] == ["binary", "regression"]
    assert mlpalg.convert(tags, task="multiclass").decide(np.zeros((5, 4))).shape == (5,)
    with pytest.raises(OperandError, match="is a regressor"):
        regressor.decide(np.zeros(4))
    with pytest.raises(OperandError, match="not probabilities"):
        mlpalg.convert(regressor, task="multilabel")


@pytest.fixture
def two_heads(rng):
    colour, size = (sample_network(rng, outputs=width, head="softmax") for width in (3, 4))
    heads = (Head(3, "multiclass", ("r", "g", "b"), name="colour"), Head(4, "multiclass", name="size"))
    return Network(Concat([colour.output, size.output]), output_spec=OutputSpec(heads)), colour, size


def test_no_argmax_crosses_heads(rng, two_heads):
    (network, colour, size), x = two_heads, rng.normal(size=(40, 4))
    assert network.decide(x).tolist() == np.column_stack([colour(x).argmax(1), size(x).argmax(1)]).tolist()
    assert_allclose(mlpalg.component(network, "size")(x), size(x), atol=1e-6)
    assert_allclose(mlpalg.component(network, "colour.g")(x), colour(x)[:, [1]], atol=1e-6)
    assert_allclose((~network)(x), 1 - network(x), atol=1e-6)
    with pytest.raises(OperandError, match=r"several heads \(colour, size\)"):
        network | network


def test_heads_are_averaged_by_name(rng, two_heads):
    network, x = two_heads[0], rng.normal(size=(10, 4))
    mean = mlpalg.average(network, mlpalg.component(network, "size", "colour"))
    assert mean.heads == network.heads
    assert_allclose(mean(x), network(x), atol=1e-6)


def map_labels(network, labels):
    mapper = LabelMapper(network.head)
    decisions = [mapper.map_label(label) for label in labels]
    mapper.check_labels(labels)
    return decisions


def test_an_unnamed_class_keeps_its_index_as_its_name(rng):
    digits = sample_network(rng, outputs=4, head="softmax")
    remaining = mlpalg.component(digits, 0, drop=True)
    assert (remaining.classes, map_labels(remaining, ["3", "1"])) == (("1", "2", "3"), [2, 0])
    assert map_labels(mlpalg.component(remaining, "2"), ["0", "1"]) == [0, 0]
    assert map_labels(~mlpalg.component(digits, 1), ["0", "1", "2"]) == [1, 0, 1]
    with pytest.raises(DataError, match="does not know the label '0'"):
        map_labels(remaining, ["0"])


def test_a_complemented_class_is_known_without_its_name_prefix(rng):
    network = sample_network(rng, outputs=3, head="softmax", classes=["cat", "not dog", "fox"])
    assert map_labels(mlpalg.component(~network, 0), ["cat", "fox"]) == [0, 1]
    assert map_labels(mlpalg.component(network, 1), ["not dog", "fox"]) == [1, 0]
    assert (~~network).classes == network.classes


def test_sketches_survive_only_for_the_kept_classes(rng):
    names = ["a", "b", "rare"]
    sketches = [sample_sketch(rng, label=label) for label in [*names, None]]
    network = sample_network(rng, outputs=3, head="softmax", classes=names, sketches=sketches)
    a, rare = mlpalg.component(network, "a"), mlpalg.component(network, "rare")
    results = [mlpalg.component(network, "rare", drop=True), a, a | rare, a - rare]
    labels = [[sketch.label for sketch in result.sketches] for result in results]
    assert labels == [["a", "b"], ["a"], ["a", "rare"], ["a"]]
    composed = mlpalg.compose(replace(network, sketches=sketches[:3]), sample_network(rng, inputs=3))
    assert composed.sketches == ()


def build_named_network(rng, outputs, head):
    (kernel, bias, _), (last_kernel, last_bias, _) = sample_layers(rng, outputs=outputs, depth=1)
    hidden = build.activate(Dense(Input(4), kernel, bias).with_name("hidden"), "relu")
    return Network(build.activate(Dense(hidden, last_kernel, last_bias).with_name("out"), head))


def test_layer_names_survive_operations(rng):
    a, b = build_named_network(rng, 1, "sigmoid"), build_named_network(rng, 3, "softmax")
    for result in ~a, mlpalg.component(b, 2, 0), mlpalg.convert(b, head="linear"):
        assert [layer.name for layer in result.layers] == ["input", "hidden", "out"]
    union = a | build_named_network(rng, 2, "softmax")
    assert [layer.name for layer in union.layers] == ["input", "hidden", "out", "hidden_1", "out_1", "max"]


def test_info_counts_dead_and_saturated_units(rng):
    hidden = build.chain([([[1.0, 1.0, 1.0]], [0, -100, 0], "relu"), ([[1, 0], [0, 0], [0, 0.1]], [9, 0], "sigmoid")])
    layers = mlpalg.info(Network(hidden), rng.normal(size=(200, 1)))["layers"]
    assert [(layer["dead_units"], layer["saturated_units"]) for layer in layers] == [(0, 0), (1, 0), (0, 1)]
