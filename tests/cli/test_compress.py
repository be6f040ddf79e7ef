import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import mlpalg

CLASSES = np.array(["[red]a", "b\x1b[2J", "c", "d"])


@pytest.fixture(autouse=True)
def quadrants(cli, rng, monkeypatch):
    """Write a table with a class in each quadrant, and a classifier with a sketch of it."""
    monkeypatch.setattr("mlpalg.training.distillation.student._QUERY_VALUE_COUNT", 20_000)
    monkeypatch.setattr("mlpalg.training.distillation.student._FULL_STEP_RANGE", (800, 800))
    monkeypatch.setattr("mlpalg.training.distillation.student._MIN_TRAINING_COST", 0)
    quadrant = rng.integers(4, size=400)
    x, y = 8 * np.array([quadrant // 2, quadrant % 2]) - 4 + rng.normal(size=(2, 400))
    pl.DataFrame({"x": x, "y": y, "label": CLASSES[quadrant]}).write_csv("rows.csv")
    cli("train", "rows.csv", "--sketch", "-o", "large.h5")


@pytest.mark.parametrize("data", [[], ["--data", "rows.csv"]])
def test_compress_writes_a_small_network_and_reports(cli, data):
    report = json.loads(cli("compress", "large.h5", "--max-parameters", 90, "-o", "small.h5", "--json", *data).stdout)
    assert report["written"]
    assert report["parameters"] == mlpalg.load("small.h5").parameters <= 90
    assert report["agreement"] == min(mark["agreement"] for mark in report["marks"]) >= 0.95
    assert report["held_out"] == (80 if data else 0)
    cli("compare", "large.h5", "small.h5", "rows.csv", "--min-agreement", 0.99)


def test_failed_gate_exits_with_3_and_keeps_the_output(cli):
    previous = Path("large.h5").read_bytes()
    result = cli("compress", "large.h5", "--hidden", 1, "-o", "large.h5", "--json", code=3)
    assert Path("large.h5").read_bytes() == previous
    assert "Give real rows with --data" in result.stderr
    assert json.loads(result.stdout).items() >= {"written": False, "hidden": [1]}.items()


def test_regressor_is_gated_on_its_error(cli):
    pl.read_csv("rows.csv").select("x", price=pl.col("x") ** 2 / 4).write_csv("prices.csv")
    cli("train", "prices.csv", "-o", "regressor.h5")
    arguments = "compress", "regressor.h5", "--data", "prices.csv", "--hidden", 16, "--max-error"
    assert "Maximum error" in cli(*arguments, 0.5, "-o", "small.h5").stderr
    grid = np.linspace(-5, 5, 50)
    assert np.abs(mlpalg.load("small.h5")(grid) - mlpalg.load("regressor.h5")(grid)).max() <= 0.5
    assert cli(*arguments, 0, code=3).stdout_bytes == b""


def test_missing_sketch_and_conflicting_options_are_explained(cli):
    cli("train", "rows.csv", "-o", "unsketched.h5")
    assert "'mlpalg train --sketch'" in cli("compress", "unsketched.h5", "-o", "out.h5", code=1).stderr
    cli("compress", "large.h5", "--hidden", 4, "--max-parameters", 9, "-o", "out.h5", code=2)
