"""Z3 formulations of the min-units problem, as peers for the benchmark.

python benchmarks/z3_models.py linear|article TARGETS EPSILON LOWER UPPER EXPECTED TIMEOUT
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import z3

Model = Callable[[Sequence[Fraction], Fraction, int], z3.Solver]


def build_linear_model(values: Sequence[Fraction], epsilon: Fraction, units: int) -> z3.Solver:
    """Boolean bits and ordered, non-negative weights: linear arithmetic."""
    solver, constant, weights = z3.Solver(), z3.Real("c"), z3.RealVector("w", units)
    solver.add(*(smaller <= larger for smaller, larger in pairwise([0, *weights])))
    for row, value in enumerate(values):
        terms = [z3.If(z3.Bool(f"s{row}_{unit}"), weight, 0) for unit, weight in enumerate(weights)]
        solver.add(_constrain_error(z3.Sum([constant, *terms]), value, epsilon))
    return solver


def build_article_model(values: Sequence[Fraction], epsilon: Fraction, units: int) -> z3.Solver:
    """The article's nonlinear model: real 0/1 variables times one real weight per target, all but `units` zero."""
    solver, constant, weights = z3.Solver(), z3.Real("c"), z3.RealVector("w", len(values))
    solver.push()  # as in the article, which makes Z3 use its incremental solver
    for row, value in enumerate(values):
        bits = z3.RealVector(f"s{row}", len(weights))
        solver.add(*(z3.Or(bit == 0, bit == 1) for bit in bits))
        terms = [bit * weight for bit, weight in zip(bits, weights, strict=True)]
        solver.add(_constrain_error(z3.Sum([constant, *terms]), value, epsilon))
    solver.add(*(weight == 0 for weight in weights[units:]))
    return solver


def _constrain_error(output: z3.ArithRef, value: Fraction, epsilon: Fraction) -> z3.BoolRef:
    return z3.And(output >= z3.RealVal(value - epsilon), output <= z3.RealVal(value + epsilon))


def bisect_units(model: Model, values: Sequence[Fraction], epsilon: Fraction, lower: int, upper: int) -> int:
    """Return the minimum unit count, given that it is between `lower` and `upper`."""
    while lower < upper:
        middle = (lower + upper) // 2
        answer = model(values, epsilon, middle).check()
        if answer == z3.unknown:
            raise RuntimeError("Z3 returned unknown")
        lower, upper = (lower, middle) if answer == z3.sat else (middle + 1, upper)
    return upper


def main(model: str, path: str, epsilon: str, lower: str, upper: str, expected: str, timeout: str) -> None:
    """Exit with an error if the minimum differs from `expected`, and with 0 after `timeout` seconds."""
    timer = threading.Timer(float(timeout), os._exit, [0])
    timer.daemon = True
    timer.start()
    values = sorted(set(map(Fraction, Path(path).read_text().split())))
    build = {"linear": build_linear_model, "article": build_article_model}[model]
    if (units := bisect_units(build, values, Fraction(epsilon), int(lower), int(upper))) != int(expected):
        sys.exit(f"Z3 finds {units} units, not {expected}")


if __name__ == "__main__":
    main(*sys.argv[1:])
