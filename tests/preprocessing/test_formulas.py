"""`preprocess` with formulas and saved numbers, against numpy and pandas."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import (
    StandardScaler,
)

import mlpalg
from mlpalg.graph import build
from tests.preprocessing.helpers import assert_predicts, get_error, write_network, write_table
from tests.raw_tables import NUMERIC, compute_signal, write_pickles


@pytest.mark.parametrize(
    ("formula", "function"),
    [
        ("x/255", lambda x: x / 255),
        ("(x/255-0.13)/0.31", lambda x: (x / 255 - 0.13) / 0.31),
        ("1-2*np.log1p(3+x)/log(10)", lambda x: 1 - 2 * np.log10(4 + x)),
        ("-sqrt(x+-1+2)", lambda x: -np.sqrt(x + 1)),
    ],
)
def test_formula_is_applied_to_inputs_and_undone_on_targets(rng, formula, function):
    x = rng.uniform(0, 255, size=(20, 2))
    identity = mlpalg.Network(build.chain([(np.eye(2), 0, "linear")]))
    np.testing.assert_allclose(mlpalg.preprocess(identity, formula=formula)(x), function(x), atol=1e-5, rtol=1e-5)
    np.testing.assert_allclose(mlpalg.preprocess(identity, target_formula=formula)(function(x)), x, atol=1e-3)


def test_formulas_precede_scalers(cli, frame):
    frame, prices = frame[["age", "floor"]], np.exp(compute_signal(frame))
    write_table(frame, prices)
    encoded, targets = frame.assign(floor=np.log1p(frame.floor)), np.log(prices)
    write_pickles(scaler=StandardScaler().fit(encoded))
    outputs = write_network(StandardScaler().fit_transform(encoded), "linear")
    assert_predicts(cli, "scaler.pkl --formula floor=log1p(x)", outputs)
    arguments = "--fit raw.csv --label outcome --formula floor=log1p(x) --scale standard --scale-only age,floor"
    expected = np.exp(outputs * targets.std() + targets.mean())
    assert_predicts(cli, f"{arguments} --target-formula log(y) --target-scale standard", expected)
    expected = write_network(np.sqrt(frame))
    assert_predicts(cli, "--fit raw.csv --label outcome --formula floor,age=sqrt(x)", expected)


@pytest.mark.parametrize(
    ("files", "formula"),
    [
        ("mean.npy std.npy", "(x-mean)/std"),
        ("stats.npz", "(x-mean)/std"),
        ("stats.json", "(x-scaler.mean)/scaler.std"),
        ("series.pkl", "(x-mean)/std"),
        ("pair.pkl", "(x-pair[0])/pair[1]"),
    ],
)
def test_formula_reads_saved_numbers(cli, frame, files, formula):
    mean, std = frame[NUMERIC].mean(), frame[NUMERIC].std()
    np.save("mean.npy", mean)
    np.save("std.npy", [std])
    np.savez("stats.npz", mean=mean, std=std)
    Path("stats.json").write_text(json.dumps({"scaler": {"mean": list(mean), "std": list(std)}}))
    Path("columns.json").write_text(json.dumps(NUMERIC))
    write_pickles(series={"mean": mean, "std": std}, pair=(mean.to_numpy(), std.to_numpy()))
    expected = write_network((frame[NUMERIC] - mean) / std)
    assert_predicts(cli, f"{files} columns.json --formula {formula}", expected)
    assert "--formula" in get_error(cli, f"{files} columns.json")


def test_equal_keys_in_two_files_need_the_stem(cli, frame):
    Path("inputs.json").write_text('{"scale": [2, 3, 4]}')
    Path("prices.json").write_text('{"scale": 5}')
    expected = 5 * write_network(frame[NUMERIC] / [2, 3, 4], "linear", features=NUMERIC)
    assert "inputs.scale, prices.scale" in get_error(cli, "inputs.json prices.json --formula x/scale")
    assert_predicts(cli, "inputs.json prices.json --formula x/inputs.scale --target-formula y/prices.scale", expected)


def test_saved_statistics_of_a_bundle_are_not_dropped(cli, frame):
    x, y = frame[NUMERIC], compute_signal(frame)
    model = LinearRegression().fit(x - x.mean(), y / 8)
    write_pickles(bundle={"model": model, "x_mean": x.mean().to_numpy(), "y_scale": 8})
    assert "x_mean" in cli("info", "bundle.pkl", code=1).stderr
    assert "--target-formula" in get_error(cli, "--formula x-x_mean", "bundle.pkl")
    expected = 8 * model.predict(x - x.mean())[:, None]
    assert_predicts(cli, "--formula x-x_mean --target-formula y/y_scale", expected, "bundle.pkl")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--formula x*x", "only once"),
        ("--formula 1/x", "divisor"),
        ("--formula x/0", "divisor is 0"),
        ("--formula 255", "variable x"),
        ("--formula x-mean", "saved numbers are: none"),
        ("--formula open(x)", "supported functions"),
        ("--formula x**2", "one of + - * /"),
        ("--formula (x", "not an expression"),
        ("scaler.pkl --formula x/2", "COL,COL=FORMULA"),
        ("scaler.pkl --formula absent=x/2", "absent"),
    ],
)
def test_bad_input_is_explained(cli, frame, arguments, message):
    write_network(frame[NUMERIC])
    write_pickles(scaler=StandardScaler().fit(frame[NUMERIC]))
    assert message in get_error(cli, arguments)
