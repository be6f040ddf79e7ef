import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import mlpalg
from mlpalg.graph import build


@pytest.fixture(autouse=True)
def write_inputs(cli, rng, monkeypatch):
    """Write a table whose columns are in another order, and two classifiers with a constant unit."""
    monkeypatch.setattr("mlpalg.training.pruning.distillation._MAX_STEP_COUNT", 150)
    monkeypatch.setattr("mlpalg.training.pruning.rows._MAX_ROW_COUNT", 4000)
    pl.DataFrame({"y": rng.normal(size=500), "x": rng.normal(size=500), "label": ["unused"] * 500}).write_csv(
        "rows.csv"
    )
    for path in ("a.h5", "b.h5"):
        kernel = rng.normal(size=(2, 20)) * (np.arange(20) > 0)
        output = build.chain([(kernel, 0.1, "tanh"), (kernel.T @ rng.normal(1, 0.3, (2, 1)), 0, "sigmoid")])
        mlpalg.save(mlpalg.Network(output, features=["x", "y"]), path)


def test_prune_without_a_size_is_exact(cli):
    report = json.loads(cli("prune", "a.h5", "-o", "same.h5", "--json").stdout)
    assert report == {"written": True, "parameters": 77, "original_parameters": 81}
    cli("compare", "a.h5", "same.h5", "rows.csv", "--tolerance", 1e-5)
    assert "give --keep" in cli("prune", "same.h5", "-o", "same.h5").stderr


def test_prune_reports_held_out_rows(cli):
    arguments = ["--data", "rows.csv", "--keep", 0.25, "--min-agreement", 0.9, "--json"]
    report = json.loads(cli("prune", "a.h5", *arguments, "-o", "small.h5").stdout)
    assert report.items() >= {"written": True, "hidden": [5], "held_out": 100, "parameters": 21}.items()
    cli("compare", "a.h5", "small.h5", "rows.csv", "--min-agreement", 0.97)


@pytest.mark.parametrize("command", [["prune", "a.h5", "--hidden", 5], ["fuse", "a.h5", "b.h5"]])
def test_report_without_data_says_synthetic(cli, command):
    assert "synthetic rows" in cli(*command, "--assume-scaled", "-o", "result.h5").stderr


@pytest.mark.parametrize("command", [["prune", "raw.h5", "--keep", 0.25], ["fuse", "raw.h5", "raw.h5"]])
def test_network_for_large_inputs_needs_data(cli, rng, command):
    layers = [(rng.normal(0, 0.01, (2, 40)), 0, "relu"), (rng.normal(0, 0.1, (40, 1)), 0, "sigmoid")]
    mlpalg.save(mlpalg.Network(build.chain(layers), features=["x", "y"]), "raw.h5")
    message = " ".join(cli(*command, "-o", "result.h5", code=3).stderr.split())
    assert "with --data, or --assume-scaled if" in message
    assert not Path("result.h5").exists()
    cli(*command, "--data", "rows.csv", "-o", "result.h5")


@pytest.mark.parametrize("command", [["prune", "a.h5", "--hidden", 1], ["fuse", "a.h5", "b.h5"]])
def test_failed_gate_exits_with_3_and_keeps_the_output(cli, command):
    previous = Path("a.h5").read_bytes()
    result = cli(*command, "--data", "rows.csv", "--max-error", 1e-6, "-o", "a.h5", "--json", code=3)
    assert Path("a.h5").read_bytes() == previous
    assert not json.loads(result.stdout)["written"]


def test_fuse_acts_as_the_average(cli):
    cli("fuse", "a.h5", "b.h5", "--data", "rows.csv", "-o", "fused.h5")
    cli("average", "a.h5", "b.h5", "-o", "ensemble.h5")
    cli("compare", "ensemble.h5", "fused.h5", "rows.csv", "--min-agreement", 0.97)
    assert mlpalg.load("fused.h5").parameters == 81


@pytest.mark.parametrize(
    "arguments",
    [
        ["prune", "a.h5", "--data", "rows.csv"],
        ["prune", "a.h5", "--keep", 0.5, "--hidden", 3],
        ["prune", "a.h5", "--keep", 0],
        ["prune", "a.h5", "--keep", 0.5, "--ignore", "label"],
        ["prune", "a.h5", "--assume-scaled"],
        ["fuse", "a.h5", "b.h5", "--data", "rows.csv", "--assume-scaled"],
        ["fuse", "a.h5"],
    ],
)
def test_bad_usage_exits_with_2(cli, arguments):
    cli(*arguments, "-o", "result.h5", code=2)
