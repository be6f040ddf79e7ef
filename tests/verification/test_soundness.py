"""No input that violates a statement is ever pruned, and small problems get the verdict of an exact solver."""

import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import z3

from mlpalg import Network, verify_bounds, verify_equal, verify_property
from mlpalg.graph import build
from mlpalg.graph.activations import NAMES, get_activation
from mlpalg.graph.evaluation import Program
from mlpalg.graph.nodes import Input, Product, Select
from mlpalg.verification.bounding import bound_domains, create_roots
from mlpalg.verification.branching import split_domains
from mlpalg.verification.budget import Budget
from mlpalg.verification.clauses import Atom, expand_conjunction
from mlpalg.verification.folding import find_dependencies
from mlpalg.verification.pairs import pair_units
from mlpalg.verification.relaxations import bound_derivative, has_relaxation, is_continuous, relax_activation
from mlpalg.verification.space import Boxes
from mlpalg.verification.statement import Statement
from tests.nets import FORMULAS, HIDDEN_ACTIVATIONS, SPECIAL_FORMULAS, evaluate_layers, sample_graph, sample_layers

RELAXED = ["relu", *(name for name in NAMES if has_relaxation(get_activation(name)))]


@pytest.mark.parametrize("name", RELAXED)
def test_relaxation_encloses_the_activation(name, rng):
    function, activation = (FORMULAS | SPECIAL_FORMULAS)[name], get_activation(name)
    centers = rng.choice([0, 1, -3, 3, -1.42, 2.4], (1, 600)) + rng.normal(size=600) * 10 ** rng.uniform(-4, 1, 600)
    widths = 10 ** rng.uniform(-9, 1.7, (2, 1, 600)) * (rng.random((2, 1, 600)) > 0.1)
    lower, upper = centers - widths[0], centers + widths[1]
    if name in ("log", "sqrt"):
        lower, upper = np.abs(lower) + 1e-9, np.abs(lower) + 1e-9 + widths[1]
    with np.errstate(all="ignore"):
        lines, lowest, highest = relax_activation(activation, lower, upper, np.maximum(-lower, upper)[0], 2.0**-48)
        slopes = bound_derivative(activation, lower, upper) if is_continuous(activation) else None
    points = np.linspace(lower[0], upper[0], 100)
    values = function(points)
    assert (lines.lower_slope * points + lines.lower_offset <= values).all()
    assert (lines.upper_slope * points + lines.upper_offset >= values).all()
    assert ((lowest <= values) & (values <= highest)).all()
    if slopes:
        rises, runs, error = np.diff(values, axis=0), np.diff(points, axis=0), 1e-14 * (1 + np.abs(values[1:]))
        assert ((slopes[0] * runs - error <= rises) & (rises <= slopes[1] * runs + error)).all()
        assert np.median(lines.gap[upper - lower < 1e-4]) < 1e-8  # second order, or branching would not converge


@np.errstate(all="ignore")
def assert_witness_survives(problem, witness, on_units, depth=8):
    """Follow the branches that hold the witness, and check that one always stays open."""
    budget, graph = Budget.start(math.inf), problem.graph
    variables = np.concatenate(graph.evaluate(witness[None])[0][:-1], axis=1)
    tolerance = 1e-10 * (1 + np.abs(variables))
    domains = create_roots(problem, np.arange(len(problem.case_queries)), on_units, on_units, budget)
    for _ in range(depth):
        domains = bound_domains(problem, domains, np.zeros(domains.size), not on_units, budget).open_domains
        holds_witness = ((domains.lower <= variables + tolerance) & (variables - tolerance <= domains.upper)).all(
            axis=1
        )
        assert holds_witness.any()
        domains = split_domains(graph, problem.space, domains.select(holds_witness), 0)


def create_box_around(witness, rng):
    """Return a box of any scale, often with the witness on a face."""
    margins = rng.random((2, 1, len(witness))) * 10.0 ** rng.integers(-8, 1) * (rng.random((2, 1, len(witness))) > 0.3)
    return Boxes(witness - margins[0], witness + margins[1])


def plant_witness(statement, literals, values, boxes, signs):
    """Return the problem that asks for sign · literal ≥ sign · value, for all literals at once."""
    atoms = [
        Atom(s * literal, s * Fraction(value), False) for s, literal, value in zip(signs, literals, values, strict=True)
    ]
    return statement.build_problem(boxes, expand_conjunction(statement.expressions, atoms), lambda *_: False)


@pytest.mark.parametrize("on_units", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_witness_with_margin_zero_in_exact_arithmetic_is_never_pruned(seed, on_units):
    rng = np.random.default_rng(seed)
    layers = sample_layers(rng, 3, 2, "linear", "relu")
    layers.insert(0, (np.float32(rng.normal(size=(3, 3))), np.float32(rng.normal(size=3)), "linear"))
    witness, to_fractions = rng.normal(size=3), np.vectorize(lambda value: Fraction(float(value)))
    values = to_fractions(witness)
    for kernel, bias, name in layers:
        values = values @ to_fractions(kernel) + to_fractions(bias)
        values = np.maximum(values, 0) if name == "relu" else values
    statement, count = Statement(network := Network(build.chain(layers))), rng.integers(1, 3)
    literals, signs = statement.lower_output(network)[:count], rng.choice([-1, 1], count).tolist()
    problem = plant_witness(statement, literals, values[:count], create_box_around(witness, rng), signs)
    assert_witness_survives(problem, witness, on_units)


@pytest.mark.parametrize("on_units", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_witness_in_any_graph_is_never_pruned(seed, on_units):
    rng = np.random.default_rng(seed)
    output = sample_graph(rng, inputs=3, node_count=8).output
    network = Network(Product([Select(output, [0, 17]), Select(output, [9, 13])]) if seed % 3 == 0 else output)
    witness, statement = rng.normal(size=3), Statement(network)
    values = Program(network.output).run(witness[None], np.float64)[0]
    columns, signs = rng.choice(network.outputs, 2, replace=False), rng.choice([-1, 1], 2).tolist()
    literals = np.array(statement.lower_output(network))[columns].tolist()
    thresholds = values[columns] - np.multiply(signs, 1e-14)  # the error of the reference values
    problem = plant_witness(statement, literals, thresholds, create_box_around(witness, rng), signs)
    assert_witness_survives(problem, witness, on_units, depth=5)


@pytest.mark.parametrize("hidden", HIDDEN_ACTIVATIONS)
def test_witness_of_a_difference_is_never_pruned(hidden, rng):
    layers = sample_layers(rng, 3, 1, "sigmoid", hidden, depth=2)
    perturbed = [(np.float32(kernel + rng.normal(0, 0.01, kernel.shape)), bias, name) for kernel, bias, name in layers]
    networks = [Network(build.chain(each)) for each in (layers, perturbed)]
    points = rng.uniform(-1, 1, (2000, 3))
    differences = (evaluate_layers(layers, points) - evaluate_layers(perturbed, points))[:, 0]
    statement = Statement(*networks)
    literals = [statement.lower_output(network) for network in networks]
    difference = statement.expressions.add_difference(literals[0][0], literals[1][0])
    box = Boxes(-np.ones((1, 3)), np.ones((1, 3)))
    problem = plant_witness(statement, [difference], [differences.max() - 1e-14], box, [1])
    graph = pair_units(problem.graph, *(find_dependencies(statement.expressions, each) for each in literals), points)
    assert graph.has_pairs
    assert_witness_survives(type(problem)(**vars(problem) | {"graph": graph}), points[differences.argmax()], False, 12)


def encode_in_z3(layers, inputs):
    values = inputs
    for kernel, bias, name in layers:
        sums = [
            z3.Sum(
                [
                    value * z3.RealVal(Fraction(float(weight)))
                    for value, weight in zip([*values, 1], column, strict=True)
                ]
            )
            for column in np.vstack([kernel, bias]).T
        ]
        slope = z3.RealVal({"relu": 0, "linear": 1, "leaky_relu": Fraction(float(np.float32(0.2)))}[name])
        values = [z3.If(total > 0, total, slope * total) for total in sums]
    return values


@pytest.mark.parametrize("seed", range(12))
def test_verdict_is_that_of_z3(seed, tmp_path):
    """Z3 parses the same file. The thresholds lie near the extremes, on either side."""
    rng = np.random.default_rng(seed)
    input_count, hidden = (2, 12)[seed % 2], ("relu", "relu", "leaky_relu")[seed % 3]
    layers = [
        (np.float32(rng.integers(-8, 9, shape) / 8), np.float32(rng.integers(-4, 5, shape[1]) / 8), name)
        for shape, name in zip(pairwise([input_count, 4, 3, 2]), [hidden, hidden, "linear"], strict=True)
    ]
    outputs = evaluate_layers(layers, rng.uniform(-1.5, 1.5, (5000, input_count)).clip(-1, 1))
    first, second = np.quantile(outputs[:, 0], 0.8), outputs[outputs[:, 0] >= np.quantile(outputs[:, 0], 0.8), 1].min()
    names = [f"X_{index}" for index in range(input_count)] + ["Y_0", "Y_1"]
    text = "".join(f"(declare-const {name} Real)" for name in names)
    text += "".join(f"(assert (<= (- 1) {name} 1))" for name in names[:-2])
    text += f"""(assert (or (and (>= Y_0 {first - 0.001:.6f}) (< Y_1 {second - rng.uniform(-0.05, 0.3):.6f}))
                            (> (+ Y_0 X_0) {outputs[:, 0].max() + 1.501:.6f})))"""
    (tmp_path / "property.vnnlib").write_text(text)
    solver, variables = z3.Solver(), z3.Reals(names)
    solver.from_string(text)
    solver.add(
        [left == right for left, right in zip(variables[-2:], encode_in_z3(layers, variables[:-2]), strict=True)]
    )
    expected = "violated" if solver.check() == z3.sat else "proved"
    assert verify_property(Network(build.chain(layers)), tmp_path / "property.vnnlib").result == expected


@pytest.mark.parametrize("seed", range(6))
def test_bounds_enclose_all_samples(seed):
    rng = np.random.default_rng(seed)
    network = Network(Select(sample_graph(rng, inputs=2, node_count=8).output, [5, 11, 17]))
    outputs = Program(network.output).run(rng.uniform(-2.2, 2.2, (20_000, 2)).clip(-2, 2), np.float64)
    bounds, spread = verify_bounds(network, (-2, 2), precision=0.01), np.ptp(outputs, axis=0)
    assert (bounds.lower <= outputs.min(axis=0)).all() and (outputs.max(axis=0) <= bounds.upper).all()
    assert bounds.is_tight and (np.subtract(bounds.upper, bounds.lower) <= 1.05 * spread + 0.02).all()


def test_cancellation_in_folded_layers_is_not_trusted():
    """In float64, 1e20 + 1 − 1e20 is 0, so folding the two layers turns the identity into the constant 0."""
    source = Input(1, np.float64)
    identity = Network(build.chain([([[1e20, 1, -1e20]], 0, "linear"), (np.ones((3, 1)), 0, "linear")], source))
    zero = Network(build.chain([([[0]], 0, "linear")], source))
    assert verify_equal(identity, zero, (1, 2), tolerance=0.5, time_limit=0.2).result != "proved"


def test_narrow_spike_is_found():
    """Sampling cannot find it, and the gradient is zero everywhere else."""
    layers = [(np.full((1, 3), 1e6), [-300_000, -300_001, -300_002], "relu"), ([[1], [-2], [1]], 0, "linear")]
    result = verify_bounds(Network(build.chain(layers, Input(1, np.float64))), (-1, 1), maximum=0.99).verification
    assert result.result == "violated" and result.counterexample.input[0] == pytest.approx(0.300001, abs=1e-7)
