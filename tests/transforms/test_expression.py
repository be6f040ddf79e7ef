import numpy as np
import pytest

import mlpalg
from mlpalg import OperandError
from tests.nets import sample_network


def sample_formula(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return "~" * rng.integers(0, 3) + rng.choice(list("abc"))
    text = f"{sample_formula(rng, depth - 1)} {rng.choice(list('|+&-^'))} {sample_formula(rng, depth - 1)}"
    return rng.choice([text, text, f"({text})", f"~({text})"])


@pytest.fixture
def networks(rng):
    return {name: sample_network(rng, expression=name) for name in "abc"}


def test_a_formula_matches_the_python_operators(rng, networks):
    for text in ["a * b * c", "~a * (b | c)", *(sample_formula(rng, 3) for _ in range(60))]:
        result = mlpalg.expr(text, networks)
        assert result.output == eval(text, dict(networks)).output, text
        assert result.output == mlpalg.expr(result.expression, **networks).output, result.expression


def test_a_chain_is_one_published_gate(networks):
    a, b, c = networks.values()
    assert mlpalg.expr("a | b | c", networks, gate="sigmoid").output == mlpalg.add(a, b, c, gate="sigmoid").output


def test_nesting_depth_is_unlimited(networks):
    assert mlpalg.expr("(" * 5000 + "a" + ")" * 5000, networks) == networks["a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends where it needs a name"),
        ("a |", "ends where it needs a name"),
        ("a b", "'b' at character 3"),
        ("a || b", r"'\|' at character 4"),
        ("-a", "'-' at character 1"),
        ("(a | b", "never closed"),
        ("a | b)", r"'\)' at character 6"),
        ("a | d", "uses d, but the names given are: a, b, c"),
        ("__import__('os').getcwd()", r"'\(' at character 11"),
    ],
)
def test_invalid_formulas(networks, text, message):
    with pytest.raises(OperandError, match=message):
        mlpalg.expr(text, networks)


def test_only_the_arguments_of_the_formula_matter(rng, networks):
    x = rng.normal(size=(5, 4))
    np.testing.assert_array_equal(
        mlpalg.expr("~gate", {"gate": networks["a"], "unused": networks["b"]})(x), (~networks["a"])(x)
    )
