import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_iris

import mlpalg

IRIS = load_iris()
FEATURES = ("sepal length", "sepal width", "petal length", "petal width")
SPECIES = ("setosa", "versicolor", "virginica")


@pytest.fixture
def iris(cli):
    frame = pl.DataFrame(IRIS.data, FEATURES).with_columns(species=pl.Series(IRIS.target_names[IRIS.target]))
    frame.write_csv("iris.csv")
    return frame


def test_train_gives_a_named_classifier(cli, iris):
    result = cli("train", "iris.csv", "--label", "species", "-o", "net.safetensors")
    network = mlpalg.load("net.safetensors")
    assert (network.features, network.classes, result.stdout) == (FEATURES, SPECIES, "")
    assert "3 classes (setosa, versicolor, virginica)" in result.stderr
    assert "of 15 held-out rows; lowest recall" in result.stderr
    assert float(cli("accuracy", "net.safetensors", "iris.csv").stdout) > 0.95


def test_train_applies_its_options(cli, iris):
    options = "--hidden", "8,4", "--activation", "tanh", "--positive", "setosa", "--validation", 0.2, "--epochs", 30
    report = json.loads(cli("train", "iris.csv", "-o", "net.h5", "--ignore", "sepal width", "--json", *options).stdout)
    assert report.items() >= {"classes": ["setosa"], "parameters": 73, "held_out": 30, "epochs": 30}.items()
    assert float(cli("accuracy", "net.h5", "iris.csv").stdout) > 0.95


def test_one_hot_columns_label_file_and_pipe_give_the_same_bytes(cli, iris):
    iris.to_dummies("species").write_csv("one_hot.csv")
    iris.drop("species").write_csv("x.csv")
    iris.select("species").write_csv("y.csv")
    expected = cli("train", "-", stdin=Path("iris.csv").read_bytes()).stdout_bytes
    assert cli("train", "one_hot.csv").stdout_bytes == expected
    assert cli("train", "x.csv", "--label-file", "y.csv").stdout_bytes == expected


def test_sketch_is_stored_only_on_request(cli, iris):
    cli("train", "iris.csv", "-o", "default.h5")
    cli("train", "iris.csv", "--sketch", "-o", "sketched.h5")
    assert mlpalg.load("default.h5").sketches == ()
    assert tuple(sketch.label for sketch in mlpalg.load("sketched.h5").sketches) == SPECIES


def test_raw_table_with_measurements_gives_a_regressor(cli, iris):
    width = pl.when(pl.col("id") % 9 > 0).then("sepal width")
    raw = iris.with_row_index("id").with_columns(width)
    raw.write_csv("raw.csv")
    report = json.loads(cli("train", "raw.csv", "--label", "petal length", "-o", "net.h5", "--json").stdout)
    assert (report["task"], report["features"]) == (
        "regression",
        ["sepal length", "sepal width", "petal width", "species"],
    )
    assert report["r2"] > 0.9
    assert np.abs(mlpalg.load("net.h5")(raw)[:, 0] - IRIS.data[:, 2]).mean() < 0.3


def test_finetune_adds_a_class_with_a_new_head(cli, iris):
    iris.head(100).write_csv("two.csv")
    cli("train", "two.csv", "--hidden", "32,32", "-o", "two.h5")
    assert "--new-head" in cli("finetune", "two.h5", "iris.csv", "-o", "three.h5", code=1).stderr
    result = cli("finetune", "two.h5", "iris.csv", "--new-head", "--freeze-to", 1, "-o", "three.h5", "--json")
    assert json.loads(result.stdout).items() >= {"classes": list(SPECIES), "held_out": 15}.items()
    assert mlpalg.load("three.h5").layers[1].node == mlpalg.load("two.h5").layers[1].node
    assert float(cli("accuracy", "three.h5", "iris.csv").stdout) > 0.93


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["times.csv"], 1, "cannot resolve"),
        (["iris.csv", "--positive", "rose"], 1, "given as --positive; there are: setosa, versicolor, virginica"),
        (["missing.csv"], 1, "missing.csv"),
        (["iris.csv", "--hidden", "0"], 2, "--hidden"),
    ],
)
def test_errors_name_the_cause_and_write_nothing(cli, iris, arguments, code, message):
    rows = "".join(f"{1_700_000_000 + index // 2},{index % 2}\n" for index in range(30))
    Path("times.csv").write_text(f"time,label\n{rows}")
    assert message in cli("train", *arguments, "-o", "net.h5", code=code).stderr
    assert not Path("net.h5").exists()
