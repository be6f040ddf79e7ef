"""The sketch and merge commands."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import mlpalg
from mlpalg.model.encodings import CategoryEncoder, IndicatorEncoding, NumericEncoding
from mlpalg.model.input_schema import InputSchema
from tests.nets import build_linear_network

CLASSES = ("[red]a", "b\x1b[2J", "c", "d")


@pytest.fixture
def sites(cli, rng):
    """Two foreign networks without names, and their tables: north has the classes left of x = 0, south the others."""
    corner = rng.integers(4, size=400)
    x, y = 8 * np.array([corner // 2, corner % 2]) - 4 + rng.normal(size=(2, 400))
    table = pl.DataFrame({"x": x, "y": y, "label": np.array(CLASSES)[corner]})
    table.write_csv("all.csv")
    table.filter(corner < 2).write_csv("north.csv")
    table.filter(corner >= 2).select("y", "label", "x").write_csv("south.csv")
    mlpalg.save(build_linear_network([[0.0], [2.0]]), "north.h5")
    mlpalg.save(build_linear_network([[-1.0, 1.0], [0.0, 0.0]], head="softmax"), "south.onnx")


@pytest.fixture
def merged(cli, sites):
    cli("sketch", "north.h5", "north.csv", "-o", "n.h5")
    cli("sketch", "south.onnx", "south.csv", "-o", "s.onnx")
    return cli("merge", "n.h5", "s.onnx", "-o", "both.h5")


def test_foreign_networks_are_sketched_and_merged_in_any_order(cli, merged):
    assert mlpalg.load("both.h5").classes == CLASSES
    assert float(cli("accuracy", "both.h5", "all.csv").stdout) > 0.99
    assert cli("merge", "s.onnx", "n.h5").stdout_bytes == Path("both.h5").read_bytes()
    assert merged.stderr == "Merged into 4 classes: [red]a, b\\x1b[2J, c, d.\n"


def test_info_shows_a_sketch_and_convert_strips_it(cli, merged):
    assert "rows of [red]a" in cli("info", "n.h5").stdout
    cli("convert", "n.h5", "--strip-sketch", "-o", "bare.h5")
    assert "Sketch" not in cli("info", "bare.h5").stdout
    center = mlpalg.load("n.h5").sketches[0].arrays["centres"].tobytes()
    assert center in Path("n.h5").read_bytes() and center not in Path("bare.h5").read_bytes()
    message = cli("merge", "bare.h5", "s.onnx", "-o", "out.h5", code=1).stderr
    assert all(text in message for text in ("bare.h5: it has no sketch", "'mlpalg sketch'", "mlpalg train --sketch"))
    assert not Path("out.h5").exists()


def test_a_class_too_small_to_sketch_is_reported(cli, sites):
    table = pl.read_csv("north.csv")
    table.filter((pl.col("label") != CLASSES[0]) | (pl.int_range(pl.len()).over("label") < 4)).write_csv("few.csv")
    assert "Too few rows of [red]a" in cli("sketch", "north.h5", "few.csv", "-o", "n.h5").stderr


def test_unnamed_sets_are_named_after_their_files(cli, rng):
    for name, center in ("left", -5), ("right", 5):
        mlpalg.save(mlpalg.train_characteristic(rng.normal(center, 1, (60, 4)), sketch=True), f"{name}.h5")
    cli("merge", "right.h5", "left.h5", "-o", "both.h5")
    network = mlpalg.load("both.h5")
    assert (network.classes, network.decide([[-5] * 4, [5] * 4]).tolist()) == (("left", "right"), [0, 1])


def test_one_hot_columns_name_the_classes_of_a_sketched_network(cli, sites):
    table = pl.read_csv("south.csv").rename({"label": "kind"}).to_dummies("kind")
    table.write_csv("one_hot.csv")
    cli("sketch", "south.onnx", "one_hot.csv", "--label", "kind_c,kind_d", "-o", "s.h5")
    assert mlpalg.load("s.h5").classes == ("c", "d")


def test_a_network_with_a_schema_is_sketched_in_its_encoded_inputs(cli, rng):
    encoder = CategoryEncoder(("east", "west"))
    encodings = NumericEncoding(0, fill_value=0.0), IndicatorEncoding(1, encoder, 0), IndicatorEncoding(1, encoder, 1)
    schema = InputSchema(2, ("size", "region"), encodings)
    mlpalg.save(mlpalg.Network(build_linear_network([[0.0], [-5.0], [5.0]]).output, schema), "net.h5")
    regions = np.repeat(["east", "west"], 50)
    columns = {"region": regions, "size": [None, *rng.normal(size=99)], "label": np.repeat(["no", "yes"], 50)}
    pl.DataFrame(columns).write_csv("rows.csv")
    cli("sketch", "net.h5", "rows.csv", "-o", "sketched.h5")
    sketched = mlpalg.load("sketched.h5")
    assert (sketched.schema.encodings, sketched.classes) == (encodings, ("no", "yes"))
    assert [sketch.arrays["centres"][0, 1:].tolist() for sketch in sketched.sketches] == [[1, 0], [0, 1]]
