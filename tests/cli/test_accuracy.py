import json
import re
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

import mlpalg
from mlpalg.metrics.figures import format_figure
from tests.metrics.networks import build_two_head_network
from tests.nets import build_linear_network

MARKUP_NAMES = ["[red]", "<b>", "=1+1", "a|b*c*", "\x1b[2J"]


@pytest.fixture(autouse=True)
def write_files(cli):
    """Rows 0 to 99, labelled yes from 50 on, and networks whose threshold costs them 5 and 6 of those."""
    Path("t.csv").write_text("v,label\n" + "".join(f"{v},{int(v >= 50)}\n" for v in range(100)))
    for name, threshold in ("old.h5", 44.5), ("new.h5", 55.5):
        mlpalg.save(build_linear_network([[1.0]], -threshold), name)


def test_piped_output_is_the_one_number(cli):
    result = cli("accuracy", "old.h5", "t.csv")
    assert (result.stdout, result.stderr) == ("0.95\n", "")
    assert cli("accuracy", "-", "t.csv", stdin=Path("old.h5").read_bytes()).stdout == "0.95\n"
    assert cli("accuracy", "old.h5", "-", stdin=Path("t.csv").read_bytes()).stdout == "0.95\n"


def test_the_label_is_the_column_that_holds_the_classes(cli):
    mlpalg.save(build_linear_network([[1.0]], features=["v"], classes=["ham", "spam"]), "n.h5")
    result = cli("accuracy", "n.h5", "-", stdin="kind,v,checked\nham,-1,1\nSpam,1,0\n")
    assert result.stdout == "1.0\n"
    assert "took column 'kind' as the label" in result.stderr


def test_one_hot_labels_without_names_are_numbered(cli):
    np.savez("t.npz", x=[0.0, 99.0], y=np.eye(2))
    figures = json.loads(cli("accuracy", "old.h5", "t.npz", "--json").stdout)
    assert (figures["accuracy"], figures["classes"]) == (1, ["0", "1"])


def test_json_and_the_report_have_the_figures(cli):
    figures = json.loads(cli("accuracy", "old.h5", "t.csv", "--json").stdout)
    expected = {"accuracy": 0.95, "correct": 95, "total": 100, "classes": ["0", "1"], "confusion": [[45, 5], [0, 50]]}
    assert figures == figures | expected | {"roc_auc": 1, "passed": True}
    lines = [line.split() for line in cli("accuracy", "old.h5", "t.csv", "--report").stdout.splitlines()]
    assert ["1", "0.9091", "1.0000", "0.9524", "50"] in lines
    assert ["0", "45", "5"] in lines


def test_a_failed_minimum_says_by_how_much(cli):
    cli("accuracy", "old.h5", "t.csv", "--min", 0.95)
    result = cli("accuracy", "old.h5", "t.csv", "--min", 0.97, code=3)
    assert result.stdout == "0.95\n"
    assert "under the minimum 0.97 by 0.0200, or 2 rows" in result.stderr


def test_a_figure_just_under_the_minimum_never_looks_like_it(cli):
    y = np.arange(20_001) >= 1001  # 0.94995...
    np.savez("t.npz", x=np.full(len(y), 99.0), y=y)
    assert float(cli("accuracy", "old.h5", "t.npz", "--min", 0.95, code=3).stdout) < 0.95
    shown = cli("accuracy", "old.h5", "t.npz", "--min", 0.95, "--report", "--markdown", "r.md", code=3)
    for text in shown.stdout.splitlines()[0], shown.stderr, Path("r.md").read_text().splitlines()[4]:
        assert "0.94995" in text
        assert "0.9500" not in text


def test_a_printed_figure_is_on_the_side_of_the_limit_that_the_figure_is(rng):
    for value, step in zip(rng.random(300), rng.normal(size=300) * 10.0 ** rng.integers(-17, 0, 300), strict=True):
        assert np.sign(float(format_figure(value, value + step)) - (value + step)) == np.sign(value - (value + step))


def test_a_baseline_gates_the_drop_and_lists_the_rows_that_got_worse(cli):
    result = cli("accuracy", "new.h5", "t.csv", "--baseline", "old.h5", code=3)
    assert result.stdout == "0.94\n"
    assert re.findall(r"line (\d+): 1, now decided as 0", result.stderr) == [str(line) for line in range(52, 58)]
    assert "dropped by 0.0100" in result.stderr
    change = json.loads(cli("accuracy", "new.h5", "t.csv", "--baseline", "old.h5", "--max-drop", 0.01, "--json").stdout)
    assert (change["baseline"]["worse"], change["baseline"]["better"]) == (6, 5)
    assert change["baseline"]["worse_rows"][0] == {"row": 50, "line": 52, "label": "1", "decision": "0"}
    cli("accuracy", "old.h5", "t.csv", "--baseline", "new.h5")


def test_a_baseline_may_order_its_features_and_classes_otherwise(cli):
    mlpalg.save(build_linear_network(np.eye(3), head="softmax", features=list("pqr"), classes=list("abc")), "a.h5")
    mlpalg.save(build_linear_network(np.eye(3), head="softmax", features=list("rpq"), classes=list("cab")), "b.h5")
    table = "q,r,p,label\n0,0,1,a\n1,0,0,b\n0,1,0,c\n0,1,0,a\n"
    figures = json.loads(cli("accuracy", "a.h5", "-", "--baseline", "b.h5", "--json", stdin=table).stdout)
    assert (figures["accuracy"], figures["baseline"]["accuracy"], figures["baseline"]["worse"]) == (0.75, 0.75, 0)


def test_several_networks_and_tables_make_one_table(cli):
    with h5py.File("t.h5", "w") as file:
        file["x"], file["y"] = [50.0, 0.0], [1, 0]
    paths = "old.h5", "new.h5", "t.h5", "t.csv"
    rows = [line.split("\t")[:3] for line in cli("accuracy", *paths).stdout.splitlines()[1:]]
    assert [" ".join(row) for row in rows] == [
        "old.h5 t.h5 1.0",
        "new.h5 t.h5 0.5",
        "old.h5 t.csv 0.95",
        "new.h5 t.csv 0.94",
    ]
    result = cli("accuracy", *paths, "--min", 0.95, "--json", code=3)
    figures = json.loads(result.stdout)
    assert (figures["accuracy"], [each["passed"] for each in figures["results"]]) == (0.5, [True, False, True, False])
    assert result.stderr.count("Check failed: new.h5") == 2
    assert cli("accuracy", *paths, "--min", 0.95, "--report", code=3).stdout.count("FAIL") == 2


def test_junit_has_a_case_for_each_check(cli):
    cli("accuracy", "new.h5", "t.csv", "--min", 0.9, "--baseline", "old.h5", "--junit", "r.xml", code=3)
    root = ElementTree.parse("r.xml").getroot()
    assert (root.get("tests"), root.get("failures")) == ("2", "1")
    assert [case.find("failure") is None for case in root.iter("testcase")] == [True, False]
    assert "52\t1\t0" in root.find(".//failure").text


def test_class_names_stay_text_everywhere(cli):
    mlpalg.save(build_linear_network(np.ones((1, 5)), np.arange(5), head="softmax", classes=MARKUP_NAMES), "n.h5")
    Path("t.csv").write_text("v,label\n" + "".join(f"1,{name}\n" for name in MARKUP_NAMES))
    shown = cli("accuracy", "n.h5", "t.csv", "--report", "--junit", "r.xml", "--markdown", "r.md").stdout
    for text in shown, ElementTree.parse("r.xml").find("testsuite/system-out").text:
        assert all(name in text for name in [*MARKUP_NAMES[:4], r"\x1b[2J"])
    assert r"|  | \[red\] | &lt;b&gt; | =1+1 | a\|b\*c\* | \\x1b\[2J |" in Path("r.md").read_text()
    assert json.loads(cli("accuracy", "n.h5", "t.csv", "--json").stdout)["classes"] == MARKUP_NAMES


def test_many_classes_show_their_most_frequent_errors(cli):
    mlpalg.save(build_linear_network(np.eye(30), head="softmax"), "n.h5")
    np.savez("t.npz", x=np.eye(30)[[3, 3, 4, 5]], y=[7, 7, 8, 5])
    assert cli("accuracy", "n.h5", "t.npz", "--report").stdout.split()[-6:] == ["7", "3", "2", "8", "4", "1"]


def test_an_unknown_label_is_named_with_its_line(cli):
    mlpalg.save(build_linear_network([[-1.0, 0.0, 1.0]], [0, 0.5, 0], head="softmax"), "n.h5")
    Path("t.csv").write_text("v,kind\n-1,1\n0,2\n1,3\n")
    message = cli("accuracy", "n.h5", "t.csv", code=1).stderr
    assert re.search(r"t\.csv: line 4, column 'kind': n\.h5 does not know the label '3'.*--classes", message)
    result = cli("accuracy", "n.h5", "t.csv", "--classes", "1,2,3")
    assert result.stdout == "1.0\n"
    assert "'kind', as the label" in result.stderr
    assert cli("accuracy", "n.h5", "t.csv", "--classes", "1,2,3", "-q").stderr == ""


def test_a_linear_output_is_not_taken_for_a_logit(cli):
    mlpalg.save(build_linear_network([[1.0]], head="linear"), "n.h5")
    assert "convert --head sigmoid" in cli("accuracy", "n.h5", "t.csv", code=1).stderr


@pytest.mark.parametrize(
    ("limits", "code"),
    [
        ("--min 0.9 --min roc_auc=1 --min recall:1=1 --min recall:no=0.9 --max log_loss=0.2", 0),
        ("--min 0.9 --min recall:0=0.91", 3),
        ("--min recall=0.91", 3),
        ("--max log_loss=0.01", 3),
        ("--top-k 2 --min top_k_accuracy=1", 0),
        ("--baseline new.h5 --max-drop recall:0=0.1", 0),
        ("--baseline new.h5 --max-drop recall:0=0.09", 3),
        ("--min top_k_accuracy=0.5", 1),
        ("--min recall:cat=0.5", 1),
        ("--max rmse=1", 1),
        ("--min recal=0.5", 2),
        ("--min recall:1=70", 2),
        ("--max log_loss=nan", 2),
    ],
)
def test_limits_repeat_and_take_any_figure(cli, limits, code):
    assert ("Check failed" in cli("accuracy", "old.h5", "t.csv", *limits.split(), code=code).stderr) == (code == 3)


def test_a_regression_prints_r2_and_gates_its_errors(cli):
    mlpalg.save(build_linear_network([[2.0]], head="linear"), "exact.h5")
    mlpalg.save(build_linear_network([[2.0]], 1, head="linear"), "biased.h5")
    Path("t.csv").write_text("v,price\n0.5,1\n2.5,5\n")
    assert cli("accuracy", "biased.h5", "t.csv", "--label", "price", "--max", "rmse=1").stdout == "0.75\n"
    limits = "--baseline", "exact.h5", "--max-drop", "mae=0.5", "--max", "max_error:price=2"
    result = cli("accuracy", "biased.h5", "t.csv", *limits, "--json", "--junit", "r.xml", "--markdown", "r.md", code=3)
    figures = json.loads(result.stdout)
    assert figures["per_target"] == [{"name": "price", "r2": 0.75, "rmse": 1, "mae": 1, "max_error": 1}]
    assert (figures["baseline"]["r2"], [check["passed"] for check in figures["checks"]]) == (1, [True, False])
    assert "mae rose by 1.0000" in result.stderr and "RMSE" in Path("r.md").read_text()
    assert ElementTree.parse("r.xml").find(".//property[@name='rmse']").get("value") == "1.0"


def test_each_head_is_scored_and_gated(cli):
    mlpalg.save(build_two_head_network(), "n.h5")
    Path("t.csv").write_text("size,a,b,color\nsmall,1,0,red\nsmall,0,1,blue\n")
    figures = json.loads(cli("accuracy", "n.h5", "t.csv", "--label", "size,color", "--json").stdout)
    assert [(head["name"], head["accuracy"]) for head in figures["heads"]] == [("color", 1), ("size", 0.5)]
    assert cli("accuracy", "n.h5", "t.csv", "--min", "color.accuracy=1").stdout == "0.5\n"
    assert "size.accuracy 0.5000" in cli("accuracy", "n.h5", "t.csv", "--min", 0.9, "-q", code=3).stderr
    partial = cli("accuracy", "n.h5", "t.csv", "--label", "color")
    assert (partial.stdout, "are not scored: size" in partial.stderr) == ("1.0\n", True)
    mlpalg.save(mlpalg.component(build_two_head_network(), "size", "color"), "reordered.h5")
    report = cli("accuracy", "n.h5", "t.csv", "--label", "color,size", "--baseline", "reordered.h5", "--report").stdout
    assert re.findall(r"Baseline (\w+) +(\S+)", report) == [("color", "1.0000"), ("size", "0.5000")]
    assert "size: Classes" in cli("accuracy", "n.h5", "t.csv", "--report").stdout


def test_labels_may_be_in_a_file_of_their_own(cli):
    Path("x.csv").write_text("v\n0\n99\n99\n99\n")
    Path("y.csv").write_text("outcome\nno\nyes\nyes\nno\n")
    assert cli("accuracy", "old.h5", "x.csv", "--label-file", "y.csv").stdout == "0.75\n"


def test_unscaled_inputs_get_a_note_that_names_preprocess(cli, rng):
    scaled = rng.normal(size=(300, 2))
    np.savez("t.npz", x=scaled * 20 + 100, y=scaled.sum(axis=1) > 0)
    mlpalg.save(build_linear_network([[1.0], [1.0]]), "n.h5")
    assert re.search("preprocess.*fit", cli("accuracy", "n.h5", "t.npz").stderr)


@pytest.mark.parametrize(
    "arguments",
    ["old.h5", "- -", "old.h5 t.csv --max-drop 0.1", "old.h5 t.csv --min 95", "old.h5 t.csv --json --markdown -"],
)
def test_bad_usage(cli, arguments):
    assert cli("accuracy", *arguments.split(), code=2).stdout == ""


def test_a_forgotten_target_scaler_gets_a_note(cli, rng):
    x = rng.normal(size=(200, 1))
    mlpalg.save(build_linear_network([[1.0]], head="linear", task="regression"), "n.h5")
    for shift, has_note in (500, True), (0, False):
        np.savez("t.npz", x=x, y=x[:, 0] + shift)
        assert ("preprocess --target" in cli("accuracy", "n.h5", "t.npz").stderr) == has_note


def test_thousands_separators_are_named_as_the_cause(cli):
    mlpalg.save(build_linear_network([[1.0]]), "n.h5")
    Path("t.csv").write_text('price,label\n"21,945.88",1\n"1,200.50",0\n')
    message = cli("accuracy", "n.h5", "t.csv", code=1).stderr
    assert "without thousands separators" in message and "preprocess" not in message
