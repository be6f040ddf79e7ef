"""VNN-LIB files: their meaning against Z3's parser, their errors, and damaged input."""

import gzip
import re
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import z3

import mlpalg
from mlpalg import FormatError, MlpalgError, verify_property
from mlpalg.verification.vnnlib import parse_specification
from tests.nets import build_linear_network

NAMES = ["X_0", "X_1", "Y_0", "Y_1"]
DECLARATIONS = "".join(f"(declare-const {name} Real)\n" for name in NAMES)
UNIT_BOX = "(assert (<= 0 X_0 1)) (assert (<= 0 X_1 1))\n"
SUM_AND_DIFFERENCE = build_linear_network([[1, 1], [1, -1]], head="linear")


@pytest.fixture
def verify_text(tmp_path):
    def verify(text, network=SUM_AND_DIFFERENCE, time_limit=10):
        (tmp_path / "property.vnnlib").write_text(DECLARATIONS + text)
        return verify_property(network, tmp_path / "property.vnnlib", time_limit=time_limit)

    return verify


def generate_term(rng, depth):
    if not depth or rng.random() < 0.5:
        return str(rng.choice([*NAMES, "1.0", "0.5", "2.0", "0.0"]))
    left, right = generate_term(rng, depth - 1), generate_term(rng, depth - 1)
    return rng.choice(
        [f"(+ {left} {right})", f"(- {left} {right})", f"(- {left})", f"(* 0.5 {left})", f"(/ {left} 2.0)"]
    )


def generate_formula(rng, depth):
    if not depth or rng.random() < 0.3:
        return f"({rng.choice(['<', '<=', '>', '>=', '='])} {generate_term(rng, 2)} {generate_term(rng, 2)})"
    connective = rng.choice(["and", "or", "not", "=>"])
    operands = [generate_formula(rng, depth - 1) for _ in range(1 if connective == "not" else 2)]
    return f"({connective} {' ; a comment (\n'.join(operands)})"


def evaluate_specification(specification, values):
    def holds(comparison):
        total = sum(weight * values[str(variable)] for variable, weight in comparison.terms)
        return total > comparison.threshold if comparison.is_strict else total >= comparison.threshold

    return all(map(holds, specification.common)) and any(all(map(holds, clause)) for clause in specification.clauses)


def test_random_formulas_mean_what_z3_reads(rng):
    for _ in range(60):
        text = DECLARATIONS + "".join(f"(assert {generate_formula(rng, 3)})" for _ in range(2))
        specification, reference = parse_specification(text), z3.And(*z3.parse_smt2_string(text))
        for numerators in rng.integers(-2, 3, (6, 4)).tolist():  # a coarse grid, so that ties are common
            values = {name: Fraction(numerator, 2) for name, numerator in zip(NAMES, numerators, strict=True)}
            substituted = z3.substitute(
                reference, *((z3.Real(name), z3.RealVal(each)) for name, each in values.items())
            )
            assert evaluate_specification(specification, values) == z3.is_true(z3.simplify(substituted)), text


def test_damaged_files_give_a_verdict_or_an_error(rng, verify_text):
    insertions = [
        "(",
        ")",
        "",
        "-",
        "1e99",
        "1e-999",
        "1e999",
        "nan",
        "Y_9",
        "and",
        "*",
        "/",
        "0",
        ";",
        "\0",
        "٣",
        "not",
    ]
    for _ in range(300):
        tokens = re.findall(r"[()]|[^\s()]+|\n", UNIT_BOX + f"(assert {generate_formula(rng, 2)})")
        for index in rng.integers(len(tokens), size=rng.integers(1, 3)):
            tokens[index] = rng.choice(insertions if rng.random() < 0.7 else tokens)
        try:
            assert verify_text(" ".join(tokens), time_limit=0.02).result in ("proved", "violated", "unknown")
        except MlpalgError as error:
            assert "property.vnnlib: " in str(error)


@pytest.mark.parametrize(
    ("assertion", "expected"),
    [
        ("(>= Y_0 2)", "violated"),
        ("(> Y_0 2)", "proved"),
        ("(>= Y_0 2.000001)", "proved"),
        ("(and (>= Y_0 2) (< X_0 1))", "proved"),
        ("(and (> Y_0 Y_1) (<= Y_0 Y_1))", "proved"),
        ("(and (>= Y_0 Y_1) (<= Y_0 Y_1))", "violated"),
        ("(< Y_0 Y_1)", "proved"),
        ("(and (> Y_0 1.5) (> Y_1 0.51))", "proved"),
        ("(and (> Y_0 1.5) (> Y_1 0.49))", "violated"),
        ("(or (and (<= X_0 0.1) (> Y_0 1.2)) (and (>= X_0 0.9) (< Y_1 -0.2)))", "proved"),
        ("(or (and (<= X_0 0.1) (> Y_0 1.2)) (and (>= X_0 0.9) (< Y_1 0)))", "violated"),
        ("(and (<= (+ X_0 X_1) 0.5) (> Y_1 0.6))", "proved"),
        ("(> X_0 2)", "proved"),
        ("true", "violated"),
        ("false", "proved"),
    ],
)
def test_verdicts(assertion, expected, verify_text):
    assert verify_text(f"{UNIT_BOX}(assert {assertion})").result == expected


def test_fixed_input_without_a_float32_value_stays_in_its_box(verify_text):
    row, outputs = verify_text("(assert (= X_0 0.1)) (assert (<= 0 X_1 0.3)) (assert (> Y_0 0.39))").counterexample
    assert row[0] == 0.1 and row[1] == np.float32(row[1]).item() <= 0.3
    assert outputs == tuple(SUM_AND_DIFFERENCE(row))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(assert (<= X_0 1)", "line 5: this '(' is never closed"),
        ("\n(assert (<= X_0 1)))", "line 6: expected '('"),
        ("(assert\n(<= (* X_0 Y_0) 1))", "line 6: only linear terms"),
        ("(assert (<= X_7 1))", "line 5: 'X_7' is neither"),
        ("(assert (<= X_0 (/ 1 0)))", "line 5: division by zero"),
        ("(assert (<= X_0 1e999))", "line 5: a number exceeds"),
        ("(assert (xor true false))", "line 5: expected and, or"),
        ("(declare-const X_0 Real)", "line 5: X_0 is declared twice"),
        ("(declare-const X_2 Int)", "line 5: expected (declare-const"),
        ("(declare-network net)", "line 5: expected (declare-const"),
        ("(" * 500, "line 5: the nesting exceeds"),
        ("(assert (or (< X_0 0) (> X_0 1)))" * 40, "line 5: the disjunctive normal form exceeds"),
        ("(check-sat)\n(assert false)", "line 6: only one query"),
        ("", "no assertion"),
        ("(assert (<= 0 X_0 1)) (assert (<= X_1 1))", "finite lower and upper bound, unlike X_1"),
        ("(declare-const Y_2 Real)" + UNIT_BOX, "it declares Y_2, but the network has 2 inputs and 2 outputs"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_line_and_the_cause(text, message, verify_text):
    with pytest.raises(MlpalgError, match=re.escape(message)):
        verify_text(text)


def test_box_that_is_repeated_for_too_many_clauses_is_refused(verify_text):
    text = UNIT_BOX + "(assert (or (< Y_0 0) (> Y_0 1)))" * 12
    with pytest.raises(MlpalgError, match="4,096 clauses times 5,000 inputs"):
        verify_text(text, build_linear_network(np.ones((5000, 2)), head="linear"))


def test_directory_is_refused(tmp_path):
    for read_path in mlpalg.verify_instances, partial(verify_property, SUM_AND_DIFFERENCE):
        with pytest.raises(FormatError, match="Is a directory"):
            read_path(tmp_path)


def test_gzip(tmp_path):
    path, contents = (
        tmp_path / "property.vnnlib.gz",
        gzip.compress(f"{DECLARATIONS}{UNIT_BOX}(assert (> Y_0 3))".encode()),
    )
    path.write_bytes(contents)
    assert verify_property(SUM_AND_DIFFERENCE, path)
    for damaged, message in (contents[:-12], "damaged"), (gzip.compress(b" " * (17 << 20), 1), "exceed the limit"):
        path.write_bytes(damaged)
        with pytest.raises(FormatError, match=message):
            verify_property(SUM_AND_DIFFERENCE, path)


@pytest.mark.parametrize("benchmark", ["acasxu", "safenlp"])
def test_no_verdict_contradicts_a_published_one(benchmark, shared):
    directory = shared / "verification" / benchmark
    lines, answers = ((directory / name).read_text().split() for name in ("instances.csv", "answers.txt"))
    verdicts = set()
    for line, answer in list(zip(lines, answers, strict=True))[::30]:
        model, specification, _ = line.split(",")
        result = verify_property(mlpalg.load(directory / model), directory / specification, time_limit=0.3).result
        assert result != {"sat": "proved", "unsat": "violated"}[answer]
        verdicts.add(result)
    assert verdicts >= {"proved", "violated"}
