"""The `compare` command."""

import json
from pathlib import Path

import numpy as np
import pytest

import mlpalg
from tests.metrics.networks import build_schema_network
from tests.nets import build_linear_network

CLASSES = ("[red]a", "b\x1b[2J", "c", "d")


@pytest.fixture
def pair(cli):
    """Two networks whose thresholds are 0 and 1, and four rows of which one lies between."""
    for name, bias in ("a", 0), ("b", -1):
        mlpalg.save(build_linear_network([[1.0]], bias, features=["x"], classes=CLASSES[:2]), f"{name}.h5")
    Path("rows.csv").write_text("x\n-3\n0.5\n2\n5\n")


def test_compare_reports_as_json(cli, pair):
    report = json.loads(cli("compare", "a.h5", "b.h5", "rows.csv", "--json", "--top", 1).stdout)
    assert (report["agreement"], report["rows"]) == (0.75, 4)
    assert report["max_difference"] == pytest.approx(np.tanh(0.25))
    assert report["by_decision"] == {CLASSES[0]: {"rows": 1, "agreed": 1}, CLASSES[1]: {"rows": 3, "agreed": 2}}
    assert [(row["row"], row["x"], row["decisions"]) for row in report["worst"]] == [(3, [0.5], [*CLASSES[1::-1]])]


def test_compare_prints_names_as_text(cli, pair):
    text = cli("compare", "a.h5", "b.h5", "rows.csv").stdout
    assert "75.00% (1 of 4 rows differ)" in text and "[red]a" in text and "b\\x1b[2J" in text


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("b.h5 rows.csv --tolerance 0.25 --min-agreement 0.66", 0),
        ("b.h5 rows.csv --min-agreement 0.75", 3),
        ("b.h5 rows.csv --tolerance 0.24", 3),
        ("b.h5 rows.csv --min-agreement 0.76", 3),
        ("b.h5 --tolerance 0.24", 3),
        ("a.h5 --tolerance 0 --min-agreement 1", 0),
        ("b.h5 --tolerance nan", 2),
        ("b.h5 rows.csv --probes 5", 2),
        ("b.h5 --label x", 2),
        ("b.h5 a.h5", 1),
    ],
)
def test_compare_is_a_check(cli, pair, arguments, code):
    assert ("Check failed" in cli("compare", "a.h5", *arguments.split(), code=code).stderr) == (code == 3)


def test_compare_refuses_a_table_without_rows(cli, pair):
    Path("empty.csv").write_text("x\n")
    assert "no rows" in cli("compare", "a.h5", "b.h5", "empty.csv", "--tolerance", 0, code=1).stderr


def test_layers_are_listed_as_text_and_json(cli, pair):
    (layer,) = json.loads(cli("compare", "a.h5", "b.h5", "--layers", "--json").stdout)["layers"]
    assert layer["max_weight_difference"] == 1
    assert cli("compare", "a.h5", "b.h5", "--layers").stdout.splitlines()[-1].split()[:3] == [layer["name"], "1", "1"]


@pytest.mark.parametrize("drop_first", [False, True])
def test_the_most_different_rows_are_shown_as_raw_columns(cli, drop_first):
    network = build_schema_network(drop_first, fill_value=7.0)
    mlpalg.save(network, "a.h5")
    mlpalg.save(~network, "b.h5")
    Path("rows.csv").write_text("age,region\n1.5,east\n,west\n")
    report = json.loads(cli("compare", "a.h5", "b.h5", "rows.csv", "--json").stdout)
    assert [row["input"] for row in report["worst"]] == [["west", 7.0], ["east", 1.5]]
    text = cli("compare", "a.h5", "b.h5", "rows.csv").stdout
    assert "region, age" in text and "east, 1.5" in text
