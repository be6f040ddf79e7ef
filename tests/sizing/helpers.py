"""Helpers for the sizing tests."""

from fractions import Fraction

from mlpalg.sizing.float_problem import build_float_problem
from mlpalg.sizing.problem import build_problems
from mlpalg.sizing.refutation.exhaustive import Refutation, decide_size
from tests.conftest import ROOT

PRICES_FILE = ROOT / "sample_models" / "usdjpy.csv"
PRICES = PRICES_FILE.read_text().split()[1:]


def run_task(task):
    """Run a resumable computation and return its result."""
    try:
        while True:
            next(task)
    except StopIteration as end:
        return end.value


def is_enough(values, epsilon, units):
    """Decide `units` by the exhaustive search alone, without the initial bounds or the beam search."""
    (problem,) = build_problems(values, [epsilon])
    outcome = run_task(decide_size(build_float_problem(problem, units), units))
    assert isinstance(outcome, Refutation) or outcome.is_valid(problem)
    return not isinstance(outcome, Refutation)


def compute_max_error(values, constant, weights, codes):
    """Evaluate a formula in plain fractions, sharing nothing with the code under test."""
    weights = list(map(Fraction, weights))
    return max(
        abs(Fraction(constant) + sum(w for w, bit in zip(weights, code, strict=True) if bit) - Fraction(str(value)))
        for value, code in zip(values, codes, strict=True)
    )


def assert_valid(sizing, values):
    assert sizing.lower_bound <= sizing.units == len(sizing.weights)
    assert compute_max_error(values, sizing.constant, sizing.weights, sizing.codes.tolist()) <= sizing.epsilon


def generate_noisy_sums(rng, units, count, noise, max_weight=10_000):
    """Return `count` subset sums of random weights, each with an error of exactly ±`noise`."""
    weights = rng.integers(1, max_weight, units)
    return (rng.integers(0, 2, (count, units)) @ weights + noise * rng.choice([-1, 1], count)).tolist()
