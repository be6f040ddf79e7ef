"""Raw columns: encoding them, and combining networks that encode them differently."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

import mlpalg
from mlpalg import DataError, Network, OperandError
from mlpalg.graph import build
from mlpalg.graph.nodes import Input
from mlpalg.model.encodings import CategoryEncoder, IndicatorEncoding, NumericEncoding, OrdinalEncoding
from mlpalg.model.input_schema import InputSchema, TensorSpec
from tests.nets import evaluate_layers, sample_layers, sample_network, sample_sketch

FRAME = pd.DataFrame({"age": [30, np.nan, 50, 40], "region": ["west", "east", "north", "west"], "rooms": [1, 3, 2, 3]})
REGIONS, ROOMS = CategoryEncoder(("east", "north", "west")), CategoryEncoder((1, 2, 3))
ONE_HOT = InputSchema(
    3,
    ("age", "region", "rooms"),
    (NumericEncoding(0, 40), *(IndicatorEncoding(1, REGIONS, code) for code in range(3)), OrdinalEncoding(2, ROOMS)),
)
ORDINAL = InputSchema(
    3, ("rooms", "region", "age"), (NumericEncoding(0), OrdinalEncoding(1, REGIONS), NumericEncoding(2, 0))
)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, np.array, lambda frame: frame.to_dict("list")])
def test_encoding_matches_scikit_learn(convert):
    steps = (SimpleImputer(), ["age"]), (OneHotEncoder(), ["region"]), (OrdinalEncoder(), ["rooms"])
    assert_allclose(Network(Input(5), ONE_HOT)(convert(FRAME)), make_column_transformer(*steps).fit_transform(FRAME))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([30, "south", 1], "index 1, column 'region': the category 'south' is unknown"),
        ([30, None, 1], "column 'region': the value is missing"),
        (["old", "west", 1], "column 'age': 'old' is not a number"),
        ([np.inf, "west", 1], "column 'age': 'inf' is not a finite number"),
    ],
)
def test_an_invalid_cell_is_named(row, message):
    with pytest.raises(DataError, match=message):
        Network(Input(5), ONE_HOT)([[30, "west", 1], row])


@pytest.mark.parametrize("encodings", [None, (NumericEncoding(0, 9), NumericEncoding(1))])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", " 2"], [1.5, 2]),
        (["TRUE", "false"], [1, 0]),
        ([True, False], [1, 0]),
        ([1, 2.5], [1, 2.5]),
        (["2", "true"], "'true' is not a number"),
        ([2.5, True], "'True' is not a number"),
        (["2", "1,500"], "thousands separator"),
        (["2", "1_000"], "'1_000' is not a number"),
        ([2, pd.Timestamp("2024-05-06")], "'2024-05-06 00:00:00' is not a number"),
    ],
)
def test_a_data_frame_and_its_csv_give_the_same_numbers(tmp_path, encodings, cells, expected):
    network = Network(Input(2), InputSchema(2, ("a", "b"), encodings))
    frame = pd.DataFrame({"a": pd.Series(cells, dtype=object), "b": [0.5, 0.25]})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    for rows in frame, frame.to_numpy(), path:
        if isinstance(expected, str):
            with pytest.raises(DataError, match=f"column 'a': .*{expected}"):
                mlpalg.predict(network, rows)
        else:
            assert mlpalg.predict(network, rows).outputs[:, 0].tolist() == expected


def test_unknown_and_missing_categories_take_their_codes():
    encoder = CategoryEncoder(("a", " b", 7), unknown_code=-1, missing_code=0)
    network = Network(Input(1), InputSchema(1, encodings=(OrdinalEncoding(0, encoder),)))
    assert network([["b"], ["7.0"], ["c"], ["NA"]]).ravel().tolist() == [1, 2, -1, 0]


@pytest.mark.parametrize(
    ("categories", "cells"),
    [(("False", "True"), ["false", "true"]), (("false", "true"), [False, True]), (("1,5", "2,5"), ["1,5", "2,5"])],
)
def test_a_text_category_matches_the_spelling_of_any_table_format(tmp_path, categories, cells):
    encoder = CategoryEncoder(categories, unknown_code=-1)
    network = Network(Input(1), InputSchema(1, ("a",), (OrdinalEncoding(0, encoder),)))
    frame = pd.DataFrame({"a": cells, "b": 1})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_parquet(tmp_path / "rows.parquet")
    for rows in frame, tmp_path / "rows.csv", tmp_path / "rows.parquet":
        assert mlpalg.predict(network, rows).outputs.ravel().tolist() == [0, 1]


def test_a_fraction_is_refused_for_an_integer_tensor():
    network = Network(Input(2), InputSchema(2, tensors=(TensorSpec("a", (1,)), TensorSpec("b", (1,), "int32"))))
    assert network([0.5, 2]).tolist() == [0.5, 2]
    with pytest.raises(DataError, match=r"column 1: '2\.5' is not an integer"):
        network([0.5, 2.5])


def test_networks_with_different_encodings_combine_on_the_raw_table(rng):
    a = Network(build.chain(sample_layers(rng, inputs=5)), ONE_HOT)
    b = Network(build.chain(sample_layers(rng, inputs=3)), ORDINAL)
    assert_allclose((a | b)(FRAME), np.maximum(a(FRAME), b(FRAME)), atol=1e-5)
    assert_allclose(mlpalg.stack(a, b)(FRAME), np.hstack([a(FRAME), b(FRAME)]), atol=1e-5)
    side_by_side = np.hstack([FRAME, FRAME[["rooms", "region", "age"]][::-1]])
    assert_allclose((a * b)(side_by_side), np.minimum(a(FRAME), b(FRAME)[::-1]), atol=1e-5)
    assert (a | a).schema == ONE_HOT


def build_two_input_network(rng, names, is_keyed):
    schema = InputSchema(4, tensors=tuple(TensorSpec(name, (2,)) for name in names), is_keyed=is_keyed)
    return Network(build.chain(sample_layers(rng)), schema)


def test_named_input_tensors_are_aligned_by_name(rng):
    a, b = build_two_input_network(rng, "uv", False), build_two_input_network(rng, "vu", True)
    x = rng.normal(size=(9, 4))
    assert_allclose(mlpalg.average(a, b)(x), (a(x) + b(x[:, [2, 3, 0, 1]])) / 2, atol=1e-5)


def test_inputs_of_a_dict_are_never_paired_by_position(rng):
    keyed = build_two_input_network(rng, "uv", True)
    with pytest.raises(OperandError, match="takes its inputs by name"):
        mlpalg.average(keyed, sample_network(rng))
    with pytest.raises(OperandError, match="neither by name nor by a known order"):
        mlpalg.compose(sample_network(rng, outputs=4), keyed)


def test_float64_is_kept_and_promotes_float32(rng):
    timestamps = 1.7e9 + np.arange(4.0)[:, None]
    double = Network(build.chain([([[1.0]], [-1.7e9 - 1.5], "sigmoid")], Input(1, np.float64)))
    single_layers = [(np.zeros((1, 1)), [-9.0], "sigmoid")]
    union = Network(build.chain(single_layers)) | double
    assert (union.dtype, union.decide(timestamps).tolist()) == (np.float64, [0, 0, 1, 1])
    composed = mlpalg.compose(double, Network(build.chain([([[2.0]], [0.0], "linear")])))
    assert_allclose(
        composed(timestamps), 2 * evaluate_layers([([[1.0]], [-1.5], "sigmoid")], timestamps - 1.7e9), atol=1e-12
    )
    assert mlpalg.flatten(union).dtype == np.float64


def test_a_deep_network_with_a_schema_and_a_sketch_can_be_pickled(rng):
    output = build.chain([(np.eye(5), 0, "relu")] * 2000).with_name("last")
    network = Network(output, ONE_HOT, sketches=[sample_sketch(rng, inputs=5)])
    expected = network(FRAME)
    restored = pickle.loads(pickle.dumps(network))
    assert (restored, restored.layers[-1].name) == (network, "last")
    assert_allclose(restored(FRAME), expected)


def test_a_mapping_of_tensors_is_matched_by_name(rng):
    schema = InputSchema(5, tensors=(TensorSpec("image", (2, 2)), TensorSpec("age", (1,))), is_keyed=True)
    network, x = Network(Input(5), schema), rng.integers(9, size=(3, 5))
    assert network({"age": x[:, 4], "image": x[:, :4].reshape(3, 2, 2)}).tolist() == x.tolist()
    with pytest.raises(mlpalg.NetworkError, match=r"takes 'image' as rows of shape \(2, 2\)"):
        network({"age": x[:, 4], "image": x[:, :3]})
