import csv
import io
from pathlib import Path

import numpy as np
import pytest

import mlpalg
from mlpalg import Network
from mlpalg.graph import build
from mlpalg.graph.nodes import Input
from tests.metrics.networks import build_two_head_network
from tests.nets import build_linear_network, evaluate_layers, sample_layers


def run_predict(cli, net, table, *options):
    mlpalg.save(net, "n.h5")
    return list(csv.reader(io.StringIO(cli("predict", "n.h5", "-", *options, stdin=table).stdout)))


def test_scores_and_decisions_match_the_formula_across_batches(cli, rng, monkeypatch):
    monkeypatch.setattr("mlpalg.data.stream.BLOCK_VALUE_COUNT", 100)
    layers, x = sample_layers(rng, 4, 3, "softmax"), rng.normal(size=(250, 4))
    mlpalg.save(Network(build.chain(layers), classes=["z", "a", "m"]), "n.h5")
    np.savetxt("x.txt", x)
    for name in "out.npy", "out.tsv":
        cli("predict", "n.h5", "x.txt", "-o", name)
    header, *rows = [line.split("\t") for line in Path("out.tsv").read_text().splitlines()]
    np.testing.assert_allclose(np.load("out.npy"), evaluate_layers(layers, x), atol=1e-6)
    assert header == ["score_z", "score_a", "score_m", "decision"]
    assert np.float32([row[:3] for row in rows]).tolist() == np.load("out.npy").tolist()
    assert [row[3] for row in rows] == ["zam"[index] for index in evaluate_layers(layers, x).argmax(axis=1)]


def test_a_binary_classifier_decides_one_or_zero_or_by_its_two_names(cli):
    assert run_predict(cli, build_linear_network([[1.0]]), "0\n99\n") == [
        ["score", "decision"],
        ["0.5", "0"],
        ["1.0", "1"],
    ]
    assert run_predict(cli, build_linear_network([[1.0]], classes=["ham", "=1+1"]), "99\n")[1] == ["1.0", "'=1+1"]


def test_saturation_does_not_decide(cli):
    assert run_predict(cli, build_linear_network([[30.0, 40.0]], task="multiclass"), "1\n")[1] == ["1.0", "1.0", "1"]


def test_a_linear_output_has_values_and_no_decision(cli):
    assert run_predict(cli, build_linear_network([[2.0]], head="linear"), "v,label\n-1.5,\n") == [["score"], ["-3.0"]]


def test_kept_columns_are_copied_as_text(cli):
    rows = run_predict(cli, build_linear_network([[0.0]]), 'id,v,note\n007,1,"a, b"\n008,2,\n', "--keep", "note,id")
    assert rows == [["note", "id", "score", "decision"], ["a, b", "007", "0.5", "0"], ["", "008", "0.5", "0"]]


def test_keeping_a_feature_does_not_make_the_label_one(cli):
    net, rows = build_linear_network([[1.0], [0.0]], head="linear"), "2.5,7.5,0\n3.5,7.5,1\n"
    assert run_predict(cli, net, "a,b,label\n" + rows, "--keep", "a")[1] == ["2.5", "2.5"]
    assert run_predict(cli, net, "id,a,b\n" + rows, "--keep", "id")[1] == ["2.5", "7.5"]
    result = cli("predict", "n.h5", "-", "--keep", "a", stdin="a,b,c\n" + rows, code=1)
    assert "takes 2 inputs, but there are 3 columns" in result.stderr


def test_a_row_that_overflows_is_named(cli):
    layers = [([[1.0]], [0.0], "exponential"), ([[1.0, 1.0]], [0.0, 0.0], "softmax")]
    mlpalg.save(Network(build.chain(layers)), "n.h5")
    assert "line 4: n.h5 overflows" in cli("predict", "n.h5", "-", stdin="v\n1\n2\n9999\n3\n", code=1).stderr


@pytest.mark.parametrize("name", ["out.csv", "out.npy"])
def test_a_late_error_leaves_the_old_output(cli, monkeypatch, name):
    monkeypatch.setattr("mlpalg.data.stream.BLOCK_VALUE_COUNT", 10)
    mlpalg.save(build_linear_network([[1.0]]), "n.h5")
    np.save("x.npy", [*range(50), np.nan])
    Path(name).write_text("old")
    assert "x.npy: row 51 (index 50)" in cli("predict", "n.h5", "x.npy", "-o", name, code=1).stderr
    assert Path(name).read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"n.h5", "x.npy", name}


@pytest.mark.parametrize("options", ["-o out.npy --keep v", "--keep v,v"])
def test_bad_usage(cli, options):
    mlpalg.save(build_linear_network([[1.0]]), "n.h5")
    assert cli("predict", "n.h5", "-", *options.split(), stdin="v\n1\n", code=2).stdout == ""


def test_each_label_and_head_has_a_decision_and_a_regression_has_none(cli):
    multilabel = run_predict(cli, build_linear_network([[99.0, 200.0, -200.0]], classes=list("abc")), "1\n")
    assert [row[3:] for row in multilabel] == [["a.decision", "b.decision", "c.decision"], ["1", "1", "0"]]
    heads = run_predict(cli, build_two_head_network(), "a,b\n0,1\n")
    assert [row[-2:] for row in heads] == [["color.decision", "size.decision"], ["blue", "large"]]
    regressor = build_linear_network([[1.0, 2.0]], head="linear", task="regression")
    assert run_predict(cli, regressor, "3\n") == [["score_0", "score_1"], ["3.0", "6.0"]]


def test_float64_is_not_rounded(cli):
    network = Network(build.chain([([[1.0]], [0.125], "linear")], Input(1, np.float64)))
    assert run_predict(cli, network, "1700000001\n")[1] == ["1700000001.125"]
    cli("predict", "n.h5", "-", "-o", "y.npy", stdin="1700000001\n")
    assert np.load("y.npy").tolist() == [[1700000001.125]]


def test_the_gradient_is_rows_by_outputs_by_inputs(cli):
    kernel = np.arange(6.0).reshape(3, 2)
    network = build_linear_network(kernel, head="linear", task="regression", features=list("abc"))
    header, row = run_predict(cli, network, "c,b,a\n1,2,3\n", "--gradient")
    assert dict(zip(header, row, strict=True))["d(score_1)/d(c)"] == "5.0"
    cli("predict", "n.h5", "-", "--gradient", "-o", "g.npy", stdin="1,2,3\n4,5,6\n")
    assert np.load("g.npy").tolist() == [kernel.T.tolist()] * 2
