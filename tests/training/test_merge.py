"""The oracle is Bayes' rule: the classes are Gaussians whose parameters the tests know."""

from dataclasses import replace
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import mlpalg
from mlpalg import Network
from mlpalg.errors import CellError, OperandError
from mlpalg.graph import build
from mlpalg.graph.nodes import Input
from mlpalg.model.encodings import CategoryEncoder, IndicatorEncoding, NumericEncoding
from mlpalg.model.input_schema import InputSchema
from mlpalg.training.features.aggregates import compute_sketches
from mlpalg.training.features.log_transform import log_transform_features
from mlpalg.training.merging import density

CLASSES = np.array(["ant", "bee", "cat", "dog"])
FEATURES = ("p", "q", "r", "s", "t")
UNITS = np.array([1e-3, 1, 50, 1e4, 7])
CENTERS = 3.5 * np.eye(4, 5)


@pytest.fixture(autouse=True)
def short_merge_training(monkeypatch):
    monkeypatch.setattr(density, "_STEP_RANGE", (200, 200))


def draw_sample(seed, counts):
    y = np.repeat(np.arange(4), counts)
    return (CENTERS[y] + np.random.default_rng(seed).normal(size=(len(y), 5))) * UNITS, CLASSES[y]


@cache
def create_site(*counts):
    """Return the Bayes classifier of the classes that have rows, sketched on a sample of them."""
    present = np.flatnonzero(counts)
    layer = CENTERS[present].T / UNITS[:, None], np.log(np.take(counts, present)), "softmax"
    network = Network(build.chain([layer]), features=FEATURES, classes=CLASSES[present].tolist())
    return mlpalg.sketch(network, *draw_sample(counts, counts))


@cache
def train_class(index):
    x, _ = draw_sample(index, 200 * (np.arange(4) == index))
    return mlpalg.train_characteristic(x, name=str(CLASSES[index]), features=FEATURES, sketch=True)


def predict_labels(network, x):
    return np.array(network.classes)[network.decide(x)]


def measure_bayes_agreement(network, counts=(500, 500, 500, 500)):
    x, _ = draw_sample(99, counts)
    with np.errstate(divide="ignore"):
        scores = np.log(counts) - np.square(x[:, None] / UNITS - CENTERS).sum(axis=2) / 2
    return np.mean(predict_labels(network, dict(zip(FEATURES, x.T, strict=True))) == CLASSES[scores.argmax(axis=1)])


@pytest.fixture
def north():
    return create_site(200, 200, 0, 0)


@pytest.fixture
def south():
    return create_site(0, 0, 200, 200)


def test_characteristic_networks_become_a_classifier():
    merged = mlpalg.merge(*map(train_class, range(4)))
    assert (merged.task, merged.classes) == ("multiclass", tuple(CLASSES))
    assert measure_bayes_agreement(merged) > 0.97


def test_classifiers_of_different_classes_give_probabilities_everywhere(north, south, rng):
    merged = mlpalg.merge(north, south)
    assert measure_bayes_agreement(merged) > 0.97
    outputs = merged(rng.normal(size=(900, 5)) * UNITS * np.logspace(-3, 12, 900)[:, None])
    assert outputs.min() >= 0
    assert np.allclose(outputs.sum(axis=1), 1, atol=1e-5)


def test_overlapping_classes_are_matched_by_name():
    first, second = create_site(200, 100, 100, 0), create_site(0, 100, 100, 200)
    merged = mlpalg.merge(first, mlpalg.component(second, "dog", "bee", "cat"))
    assert merged.classes == tuple(CLASSES)
    assert measure_bayes_agreement(merged) > 0.97


def test_a_class_can_be_added_to_a_merged_network(north):
    assert measure_bayes_agreement(mlpalg.merge(mlpalg.merge(north, train_class(2)), train_class(3))) > 0.97


def test_trained_classifiers_merge_with_features_matched_by_name(north):
    x, y = draw_sample(11, [0, 0, 200, 200])
    order = [2, 0, 4, 1, 3]
    permuted = mlpalg.train(x[:, order], y, hidden=[16], features=[FEATURES[index] for index in order], sketch=True)
    assert measure_bayes_agreement(mlpalg.merge(permuted, north)) > 0.97


def test_neither_order_nor_repetition_matters(north, south):
    assert len({mlpalg.merge(*order) for order in [*permutations([north, south]), (south, north, south)]}) == 1


def test_classes_are_weighted_by_their_row_counts():
    merged = mlpalg.merge(create_site(2000, 40, 0, 0), create_site(0, 0, 40, 400))
    assert measure_bayes_agreement(merged, (2000, 40, 40, 400)) > 0.99


def test_a_class_too_small_for_a_sketch_keeps_its_output(south):
    merged = mlpalg.merge(create_site(200, 4, 0, 0), south)
    assert merged.classes == tuple(CLASSES)
    assert "bee" not in {sketch.label for sketch in merged.sketches}
    assert measure_bayes_agreement(merged, (500, 0, 500, 500)) > 0.97


def test_one_network_per_class_matches_pooled_training():
    x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), test_size=0.3, random_state=0)
    merged = mlpalg.merge(*(mlpalg.train_characteristic(x, y, class_label=label, sketch=True) for label in range(10)))
    assert np.mean(merged.decide(x_test) == y_test) >= LogisticRegression().fit(x / 16, y).score(x_test / 16, y_test)


def test_operands_that_cannot_be_merged_are_refused(north, south):
    def with_task(task):
        return north.with_head(replace(north.head, task=task))

    for operands, message in [
        ((train_class(0), train_class(0)), "the only class is 'ant'"),
        ((replace(north, sketches=()), south), r"no sketch.*`sketch\(\)`.*sketch=True"),
        ((north.with_classes(None), south), "classes are matched by name"),
        ((north, south.with_features(tuple("vwxyz"))), "v, w, x, y, z"),
        ((with_task("regression"), south), "its task is regression"),
        ((with_task("multilabel"), south), "its task is multilabel"),
    ]:
        with pytest.raises(OperandError, match=message):
            mlpalg.merge(*operands)


def create_constant_classifier(classes, schema, dtype=np.float32):
    """Return a network of one class. Where it applies, the sketches alone must tell."""
    output = build.chain([(np.zeros((schema.width, 1)), [5.0], "sigmoid")], Input(schema.width, dtype))
    return Network(output, schema, classes=classes)


def test_float64_timestamps_are_merged_in_float64(rng):
    def draw_rows(offset):
        return rng.normal([1.7e9 + offset, 0], 1, (200, 2))

    operands = [
        mlpalg.sketch(create_constant_classifier([name], InputSchema(2), np.float64), draw_rows(offset))
        for name, offset in {"early": 0, "late": 8}.items()
    ]
    merged = mlpalg.merge(*operands)
    assert merged.dtype == np.float64
    assert np.mean(merged.decide(np.vstack([draw_rows(0), draw_rows(8)])) == np.repeat([0, 1], 200)) > 0.99


@pytest.mark.parametrize("first_code", [0, 1])
def test_sites_may_have_different_categories_and_fill_values(rng, first_code):
    def create_operand(name, regions, mean):
        encoder = CategoryEncoder(regions)
        indicators = [IndicatorEncoding(1, encoder, code) for code in range(first_code, len(regions))]
        schema = InputSchema(2, ("size", "region"), (NumericEncoding(0, fill_value=mean), *indicators))
        rows = {"size": rng.normal(mean, 1, 300), "region": rng.choice(regions, 300)}
        return mlpalg.sketch(create_constant_classifier([name], schema), rows)

    first, second = create_operand("a", ("east", "north"), 0.0), create_operand("b", ("east", "south", "west"), 3.0)
    rows = {"size": [-1, 4, 2, 1, np.nan], "region": ["east", "east", "north", "west", "north"]}
    merged = mlpalg.merge(first, second)
    for network in merged, mlpalg.merge(merged, first):
        assert "".join(predict_labels(network, rows)) == "ababa"
    with pytest.raises(CellError, match="'mars' is unknown"):
        merged({"size": [0], "region": ["mars"]})


def test_files_of_format_version_1_are_merged():
    data_files = Path(__file__).parent.parent / "data_files"
    merged = mlpalg.merge(*(mlpalg.load(data_files / f"version1_{name}.h5") for name in ("classifier", "set")))
    assert merged.classes == ("ant", "bee", "cat")
    assert measure_bayes_agreement(merged, (500, 500, 500, 0)) > 0.95


def test_only_long_tails_are_log_transformed_and_the_sketches_follow(rng):
    normal = rng.normal(size=(3000, 4))
    x = np.float32([9 + normal[:, 0], 1e3 * np.exp(1.2 * normal[:, 1]), normal[:, 2] > 1.5, np.exp(normal[:, 3]) - 1]).T
    (sketch,) = compute_sketches(x[:, ::-1], None)
    node, (transformed,) = log_transform_features([sketch.remap_columns(np.array([3, 2, 1, 0]))])
    features, samples = Network(node)(x), transformed.sample_rows(3000, rng)
    assert (features[:, 1:] == x[:, [0, 2, 3]]).all()
    assert np.corrcoef(features[:, 0], normal[:, 1])[0, 1] > 0.98
    assert np.allclose(samples.mean(axis=0), features.mean(axis=0), atol=0.15)
    assert np.allclose(samples.std(axis=0), features.std(axis=0), atol=0.15)


DISTORTIONS = {
    "long tail": lambda x, rng: np.exp(2 * x),
    "negative long tail": lambda x, rng: -np.exp(2 * x),
    "missing-value code": lambda x, rng: np.where(rng.random(x.shape) < 0.03, -9999, x),
    "classes of different widths": lambda x, rng: rng.normal(size=x.shape) * 100.0 ** x.argmax(axis=1, keepdims=True),
    "distant clusters": lambda x, rng: x + 500 * rng.integers(2, size=(len(x), 1)),
    "many noise features": lambda x, rng: np.hstack([x, rng.normal(size=(len(x), 100))]),
}


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_separable_classes_stay_separable_when_their_features_are_not_gaussian(rng, distortion):
    y = np.arange(1800) % 3
    x = DISTORTIONS[distortion](rng.normal(size=(1800, 4)) + 6 * np.eye(4)[y], rng)
    operands = [mlpalg.train_characteristic(x[:900], y[:900], class_label=label, sketch=True) for label in range(3)]
    assert np.mean(mlpalg.merge(*operands).decide(x[900:]) == y[900:]) > 0.95


def test_no_group_mixes_a_missing_value_code_with_ordinary_values(rng):
    x = rng.normal(size=(300, 6))
    x[np.arange(36), np.arange(36) % 6] = -9999
    (sketch,) = mlpalg.sketch(mlpalg.train_characteristic(x[36:]), x).sketches
    assert (sketch.arrays["centres"] == -9999).sum(axis=0).tolist() == [1] * 6


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (("False", "True"), ("false", "true"), ("false", "true")),
        (("False", "True"), ("0", "1"), ("False", "True")),
        (("Ant", "Bee"), ("ant", "bee"), ("ant", "bee")),
        (("a", "b"), ("A", "B"), ("A", "B", "a", "b")),
        (("Ant", "ant"), ("ANT", "bee"), ("ANT", "Ant", "ant", "bee")),
    ],
)
def test_spellings_of_a_class_are_unified_unless_they_may_differ(north, first, second, expected):
    x, y = draw_sample(1, [100, 100, 0, 0])
    merged = mlpalg.merge(*(mlpalg.sketch(north.with_classes(classes), x) for classes in (first, second)))
    assert merged.classes == expected
    assert {sketch.label for sketch in merged.sketches} == set(expected)
    assert len(expected) > 2 or np.mean(merged.decide(x) == (y == "bee")) > 0.97
