import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_iris

import mlpalg
from mlpalg.model.label_mapping import LabelMapper

FEATURES = ("sepal length", "sepal width", "petal length", "petal width")


@pytest.fixture
def iris(cli):
    dataset = load_iris()
    frame = pl.DataFrame(dataset.data, FEATURES).with_columns(species=pl.Series(dataset.target_names[dataset.target]))
    frame.write_csv("iris.csv")
    return frame


def test_pipes_give_the_same_bytes_for_the_same_seed(cli, iris):
    command = "train-characteristic", "--class", "setosa", "--seed", 4
    cli(*command, "iris.csv", "-o", "net.h5")
    piped = cli(*command, "-", "-q", stdin=Path("iris.csv").read_bytes())
    assert (piped.stdout_bytes, piped.stderr) == (Path("net.h5").read_bytes(), "")
    assert mlpalg.load(io.BytesIO(piped.stdout_bytes)).features == FEATURES


def test_error_for_a_text_column_names_the_option_that_leaves_it_out(cli, iris):
    iris.with_columns(site=pl.Series(["north", "south"] * 75)).write_csv("sites.csv")
    command = "train-characteristic", "sites.csv", "--label", "species", "-o", "net.h5"
    assert "list it in --ignore" in cli(*command, code=1).stderr
    cli(*command, "--ignore", "site")
    assert mlpalg.load("net.h5").features == FEATURES


def test_a_class_becomes_a_characteristic_network(cli, iris):
    result = cli("train-characteristic", "iris.csv", "--label", "species", "--class", "setosa", "-o", "net.h5")
    network = mlpalg.load("net.h5")
    assert (network.features, network.classes, network.sketches) == (FEATURES, ("setosa",), ())
    assert f"50 rows by ellipsoids, with epsilon {network.epsilon:.4g}" in result.stderr
    assert "of 50 held-out members" in result.stderr
    assert float(cli("accuracy", "net.h5", "iris.csv").stdout) > 0.98


@pytest.mark.parametrize("options", [(), ("--name", "smallest")])
def test_the_other_labels_of_the_table_are_known_negatives(cli, iris, options):
    iris.with_columns(species=pl.Series(load_iris().target).replace({0: 2, 2: 0})).write_csv("all.csv")
    cli("train-characteristic", "all.csv", "--label", "species", "--class", 2, "-o", "net.h5", *options)
    network = mlpalg.load("net.h5")
    assert (network.task, network.head.known_labels) == ("binary", ("0", "1", "2"))
    assert [LabelMapper(network.head).map_label(label) for label in "012"] == [0, 0, 1]


def test_one_hot_columns_select_the_class(cli, iris):
    iris.to_dummies("species").write_csv("one_hot.csv")
    for name in "iris", "one_hot":
        cli("train-characteristic", f"{name}.csv", "--class", "setosa", "-o", f"{name}.h5")
    assert Path("one_hot.h5").read_bytes() == Path("iris.h5").read_bytes()


def test_without_a_class_all_rows_are_members(cli, iris):
    result = cli("train-characteristic", "iris.csv", "--label", "species", "--name", "iris", "-o", "net.h5", "--json")
    assert json.loads(result.stdout).items() >= {"rows": 150, "classes": ["iris"], "method": "ellipsoids"}.items()
    assert "choose one with --class" in result.stderr


def test_an_isolated_row_is_counted_and_absent_from_the_file(cli, rng):
    rows = rng.normal([70, 37, 5e4, 125], [12, 0.4, 9e3, 10], (200, 4)).round(1)
    rows[7, 2] = 8_765_432
    pl.DataFrame(rows, ["weight", "temperature", "income", "pressure"]).write_csv("patients.csv")
    result = cli("train-characteristic", "patients.csv", "--sketch", "-o", "net.h5")
    assert "Left out 1 isolated row," in result.stderr
    assert mlpalg.load("net.h5").decide(rows[7]) == 0
    content = Path("net.h5").read_bytes()
    assert not any(text in content for text in (b"8765432", *(np.float32(s * rows[7, 2]).tobytes() for s in (1, -1))))


def test_the_published_construction_from_an_array(cli, rng):
    np.save("square.npy", rng.uniform(size=(500, 2)))
    options = "--method", "sampling", "--activation", "sigmoid", "--hidden", 8, "--epsilon", 0.25
    result = cli("train-characteristic", "square.npy", "-o", "net.h5", *options)
    network = mlpalg.load("net.h5")
    assert (network.plain, network.epsilon, network.classes) == (True, 0.25, None)
    assert network.decide([[0.5, 0.5], [1.1, 0.5], [1.5, 0.5]]).tolist() == [1, 1, 0]
    assert "IoU" in result.stderr
    assert "give --hidden at least 16,8" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["iris.csv", "--class", "rose"], 1, "iris.csv: no row has the label 'rose'; there"),
        (["times.csv", "--label", "label"], 1, "times.csv: column 'time' runs from"),
        (["iris.csv", "--epsilon", "nan"], 2, "--epsilon"),
        (["iris.csv", "--method", "ellipsoids", "--hidden", "8"], 2, "--method ellipsoids"),
    ],
)
def test_an_error_names_its_cause_and_keeps_the_output_file(cli, iris, arguments, code, message):
    times = 1_700_000_000 + 7 * np.arange(30) % 11
    pl.DataFrame({"time": times, "label": times % 2}).write_csv("times.csv")
    Path("net.h5").write_text("previous")
    assert message in cli("train-characteristic", *arguments, "-o", "net.h5", code=code).stderr
    assert Path("net.h5").read_text() == "previous"
