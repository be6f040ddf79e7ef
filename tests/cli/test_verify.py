"""The `verify` commands: exit codes, JSON, files and interruption."""

import gzip
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mlpalg
from mlpalg.graph import build
from tests.nets import build_linear_network

SPECIFICATION = """(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)
(assert (<= -1 X_0 1)) (assert (<= -1 X_1 1)) (assert (>= Y_0 {}))"""


@pytest.fixture(autouse=True)
def files(cli):
    mlpalg.save(build_linear_network([[1.0], [0.0]], features=("x", "y")), "right.h5")
    mlpalg.save(build_linear_network([[1.0], [0.0]], -0.5, features=("x", "y")), "far.h5")
    Path("rows.csv").write_text("y,x,label\n0,-1,0\n0,0.05,1\n2,1,1\n")
    Path("safe.vnnlib").write_text(SPECIFICATION.format(0.75))
    Path("unsafe.vnnlib").write_text(SPECIFICATION.format(0.7))


def test_property(cli):
    assert cli("verify", "property", "right.h5", "safe.vnnlib", "--counterexample", "x.csv").stdout == "proved\n"
    assert not Path("x.csv").exists()
    cli("verify", "property", "right.h5", "-", stdin=gzip.compress(Path("safe.vnnlib").read_bytes()))
    result = cli("verify", "property", "right.h5", "unsafe.vnnlib", "--json", "--counterexample", "x.csv", code=3)
    report = json.loads(result.stdout)
    assert report["result"] == "violated" and report["seconds"] >= 0
    cli("predict", "right.h5", "x.csv", "-o", "outputs.npy")
    assert np.load("outputs.npy").tolist() == [report["counterexample"]["output"]]
    report = json.loads(
        cli("verify", "property", "right.h5", "safe.vnnlib", "--json", "--time-limit", 0, code=4).stdout
    )
    assert (report["result"], report["counterexample"]) == ("unknown", None)


def test_implies_and_equal(cli):
    cli("verify", "implies", "far.h5", "right.h5", "--box=-1:1")
    cli("verify", "implies", "right.h5", "far.h5", "--box", "x=0.6:1", "--box", "X_1=0")
    report = cli("verify", "implies", "right.h5", "far.h5", "--box", "x=0.25,y=0", code=3).stdout
    assert (
        "Counterexample  x=0.25" in report and "Outputs of A    0.562" in report and "Outputs of B    0.437" in report
    )
    cli("verify", "equal", "right.h5", "far.h5", "--tolerance", 0.125, "--box-from", "rows.csv")
    cli("verify", "equal", "right.h5", "far.h5", "--tolerance", 0.12, "--box-from", "rows.csv", code=3)
    cli("verify", "equal", "right.h5", "far.h5", "--tolerance", 0.12, "--box-from", "rows.csv", "--box", "x=-1:-0.5")


def test_robust(cli):
    command = "verify", "robust", "right.h5", "rows.csv", "--radius", 0.1
    report = json.loads(cli(*command, "--json", "--counterexample", "x.csv", code=3).stdout)
    assert [report[key] for key in ("total", "proved", "violated", "unknown")] == [3, 2, 1, 0]
    assert cli("predict", "right.h5", "x.csv").stdout.endswith(",0\n")
    assert "2 proved, 1 violated, 0 unknown" in cli(*command, "--min", 0.6).stdout
    cli(*command, "--time-limit", 0, code=4)


def test_bounds(cli):
    report = json.loads(cli("verify", "bounds", "right.h5", "--box=-1:1", "--json").stdout)
    assert report["lower"] + report["upper"] == pytest.approx([0.268941, 0.731059], abs=1e-6)
    assert "0.268941  0.731059" in cli("verify", "bounds", "right.h5", "--box=-1:1", "--min", 0.26).stdout
    cli("verify", "bounds", "right.h5", "--box=-1:1", "--max", 0.73, code=3)
    report = cli("verify", "bounds", "right.h5", "--box=-1:1", "--time-limit", 0, code=4).stdout
    assert report.splitlines()[-2].split()[-4:] == ["-inf", "inf", "-", "-"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_instances(jobs, cli):
    Path("set").mkdir()
    Path("set/model.h5.gz").write_bytes(gzip.compress(Path("right.h5").read_bytes()))
    lines = ["model.h5,../unsafe.vnnlib,10", "../far.h5,../unsafe.vnnlib,10", "", "model.h5,../safe.vnnlib,0"]
    Path("set/instances.csv").write_text("\n".join(lines))
    report = json.loads(cli("verify", "instances", "set/instances.csv", "--json", "--jobs", jobs, code=3).stdout)
    assert [each["result"] for each in report["results"]] == ["violated", "proved", "unknown"]


def test_instance_with_a_bad_file_does_not_stop_the_others(cli):
    Path("instances.csv").write_text("right.h5,rows.csv,10\nright.h5,safe.vnnlib,10\n")
    result = cli("verify", "instances", "instances.csv", "--jobs", 1, code=1)
    assert "1 proved" in result.stdout and "Error: line 1: rows.csv: line 1: expected '('" in result.stderr
    Path("instances.csv").write_text("right.h5,safe.vnnlib,10\nright.h5,absent.vnnlib,10\n")
    assert "line 2: there is no file" in cli("verify", "instances", "instances.csv", code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "--box or --box-from"),
        (["--box", "1:0"], 2, "the lower one first"),
        (["--box", "x=0:nan"], 2, "finite ends"),
        (["--box", "x=0:1,x=0:2"], 2, "each NAME once"),
        (["--box", "0:1", "--box-from", "rows.csv"], 2, "--box-from has no effect"),
        (["--box", "0:1", "--label", "y"], 2, "--label has no effect"),
        (["--box", "x=0:1"], 1, "give a range for y with --box, or a table with --box-from"),
        (["--box", "x=0:1,z=0:1"], 1, "--box names z, but the inputs are x, y"),
    ],
)
def test_box_errors(arguments, code, message, cli):
    assert message in cli("verify", "bounds", "right.h5", *arguments, code=code).stderr


def test_terminal_shows_progress_and_ctrl_c_reports_what_is_known(rng):
    """The statement is true, since the output is at most 1 + 0, but the two halves share no term."""
    kernel, weights = rng.normal(size=(30, 40)), rng.normal(size=(40, 1))
    layers = [(np.hstack([kernel, 2 * kernel]), 0, "relu"), (np.vstack([weights, -weights / 2]), 0, "linear")]
    mlpalg.save(mlpalg.Network(build.chain(layers)), "hard.h5")
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "mlpalg", "verify", "bounds", "hard.h5", "--box=-1:1", "--max", "1", "--json"]
    environment = os.environ | {"TERM": "xterm", "PYTHONPATH": str(Path(mlpalg.__file__).parents[1])}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        while b"domains" not in shown:
            shown += os.read(controller, 4096)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.stdout.read())
    os.close(controller)
    assert (process.returncode, report["result"]) == (4, "unknown")
    assert report["margin_bound"] < 0 < report["nearest_margin"] and len(report["nearest"]["input"]) == 30
