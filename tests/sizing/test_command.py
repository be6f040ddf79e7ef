"""mlpalg min-units."""

import json
from fractions import Fraction
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import mlpalg
from mlpalg.graph import build
from mlpalg.sizing import driver
from tests.sizing.helpers import PRICES, PRICES_FILE, compute_max_error


def join_lines(*values):
    return "".join(f"{value}\n" for value in values)


def test_report_has_headline_formula_rows_and_steps(cli):
    headline, formula, table, steps = cli("min-units", stdin=join_lines(12.5, 10, 10.5, 12, 10)).stdout.split("\n\n")
    assert headline == "2 units to express 5 targets exactly: proved least."
    assert formula == "y = 10 + 0.5 u1 + 2 u2"
    assert table.splitlines()[:3] == [
        "Target  Pattern  Fitted  Error",
        "  12.5  11         12.5      0",
        "  10    00         10        0",
    ]
    assert "1  too few  4 targets differ" in steps


def test_json_holds_an_exact_witness_in_input_order(cli):
    values = PRICES[::-1] + PRICES[:3]
    result = json.loads(cli("min-units", "-", "--epsilon", "0.01", "--json", stdin=join_lines(*values)).stdout)
    assert (result["units"], result["lower_bound"], result["proved"]) == (6, 6, True)
    assert compute_max_error(values, result["constant"], result["weights"], result["codes"]) <= Fraction("0.01")


def test_several_tolerances(cli):
    arguments = "min-units", PRICES_FILE, "--column", "close", "--epsilon", "0.1,0.02", "--epsilon", "0.01"
    rows = [line.split()[:3] for line in cli(*arguments).stdout.splitlines()[1:]]
    assert rows == [["0.1", "4", "proved"], ["0.02", "5", "proved"], ["0.01", "6", "proved"]]
    assert [result["units"] for result in json.loads(cli(*arguments, "--json").stdout)["results"]] == [4, 5, 6]


def test_time_limit_is_not_a_proof(cli):
    output = cli("min-units", PRICES_FILE, "--time-limit", 0).stdout
    assert output.startswith("4 to 9 units to express 16 targets exactly: not settled.")
    assert "proved" not in output


def test_ctrl_c_prints_the_bounds_so_far(cli, monkeypatch):
    def advance_until_interrupt(searches, deadline, advance=driver.advance_searches):
        yield from islice(advance(searches, deadline), 100)
        raise KeyboardInterrupt

    monkeypatch.setattr(driver, "advance_searches", advance_until_interrupt)
    result = json.loads(cli("min-units", PRICES_FILE, "--json").stdout)
    assert not result["proved"]
    assert compute_max_error(PRICES, result["constant"], result["weights"], result["codes"]) == 0


@pytest.mark.parametrize(("values", "epsilon"), [(PRICES, 0.02), ([7.5, 7.5], 0), ([*PRICES, 1e6], 0.1)])
def test_head_turns_the_codes_into_the_targets(cli, values, epsilon):
    cli("min-units", "--epsilon", epsilon, "--codes", "codes.csv", "-o", "head.h5", stdin=join_lines(*values))
    cli("predict", "head.h5", "codes.csv", "-o", "fitted.npy")
    np.testing.assert_allclose(np.load("fitted.npy")[:, 0], np.array(values, dtype=float), rtol=1e-6, atol=epsilon)


def test_head_composes_with_a_layer_of_units(cli):
    cli("min-units", "-o", "head.h5", stdin=join_lines(10, 11, 15, 16))
    steps = mlpalg.Network(build.chain([(100 * np.eye(2), [0, 0], "sigmoid")]))
    mlpalg.save(steps, "steps.h5")
    cli("compose", "steps.h5", "head.h5", "-o", "whole.h5")
    np.testing.assert_allclose(mlpalg.load("whole.h5")([[-1, -1], [1, -1], [1, 1]])[:, 0], [10, 11, 16])


def test_codes_can_take_standard_output(cli):
    result = cli("min-units", "--codes", "-", stdin=join_lines(3, 0, 1, 2))
    assert result.stdout == "u1,u2\n1,1\n0,0\n1,0\n0,1\n"
    assert "2 units" in result.stderr


@pytest.mark.parametrize(
    "values",
    [["1000000000.01", "1000000000.02"], ["1e-300", "2e-300"], ["1e300", "0"], [-1e12, 1, 2, 3], [1, f"1.{'0' * 20}1"]],
)
def test_a_head_that_float32_cannot_represent_is_refused_but_the_answer_is_printed(cli, values):
    result = cli("min-units", "-o", "head.h5", stdin=join_lines(*values), code=1)
    assert "float32" in result.stderr
    assert "proved least" in result.stdout
    assert not Path("head.h5").exists()


@pytest.mark.parametrize(
    ("arguments", "stdin", "code", "message"),
    [
        ([], "close\n", 1, "no rows"),
        ([], "close\n1\ntwo\n", 1, "two"),
        ([], "a,b\n1,2\n3,4\n", 1, "--column"),
        (["--epsilon", "-1"], "1\n", 2, "cannot be negative"),
        (["--epsilon", "nan"], "1\n", 2, "not a finite number"),
        (["--epsilon", "0,05"], "1\n", 2, "with a point"),
        (["--epsilon", "1,2", "-o", "head.h5"], "1\n", 2, "a single --epsilon"),
        (["--codes", "-", "--json"], "1\n", 2, "only one"),
        (["--codes", "x", "-o", "./x"], "1\n", 2, "the same file"),
    ],
)
def test_invalid_input_error_states_the_cause(cli, arguments, stdin, code, message):
    assert message in cli("min-units", *arguments, stdin=stdin, code=code).stderr
