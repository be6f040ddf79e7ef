"""`min-units` against two Z3 models, and on many targets."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import mlpalg
from benchmarks.timing import MLPALG, REPOSITORY, Cost, format_heading, format_row, time_call, time_process

Z3_TIMEOUTS = {"linear": 8, "article": 5}  # seconds, by model


def _format_decimals(values: np.ndarray, decimal_count: int) -> list[str]:
    return [f"{value:.{decimal_count}f}" for value in values]


def _generate_noisy_sums(rng: np.random.Generator, weight_count: int, target_count: int, noise: float) -> np.ndarray:
    bits, weights = rng.integers(0, 2, (target_count, weight_count)), rng.uniform(1, 30, weight_count)
    return bits @ weights + rng.uniform(-noise, noise, target_count)


def _read_prices() -> list[str]:
    return (REPOSITORY / "sample_models" / "usdjpy.csv").read_text().split()[1:]


def _time_mlpalg(values: Sequence[str], epsilon: str, time_limit: int) -> tuple[str, Cost, Cost]:
    """Write targets.txt, and return the size or its bounds, the cost of the command and that of the function."""
    Path("targets.txt").write_text("\n".join(values))
    command_cost = time_process(
        [*MLPALG, "min-units", "targets.txt", f"--epsilon={epsilon}", f"--time-limit={time_limit}"]
    )
    results = []
    function_cost = time_call(lambda: results.append(mlpalg.min_units(values, epsilon, time_limit)))
    bounds = dict.fromkeys([results[0].lower_bound, results[0].units])
    return " to ".join(map(str, bounds)), command_cost, function_cost


def _compare_with_z3(title: str, values: Sequence[str], epsilon: str) -> str:
    # Z3 starts above the size of mlpalg's initial solution, so that it too has to find weights.
    initial = mlpalg.min_units(values, epsilon, time_limit=0)
    unit_count, command_cost, function_cost = _time_mlpalg(values, epsilon, 60)
    arguments = ["targets.txt", epsilon, str(initial.lower_bound), str(initial.units + 1), unit_count]
    cells = []
    for model, timeout in Z3_TIMEOUTS.items():
        cost = time_process(
            [sys.executable, str(REPOSITORY / "benchmarks/z3_models.py"), model, *arguments, str(timeout)]
        )
        timeout_cell = f"over {timeout} s (**over {int(timeout / command_cost.seconds)}×**)"
        cells.append(cost.format_with_speedup(command_cost) if cost.seconds < timeout else timeout_cell)
    return format_row(title, epsilon, unit_count, function_cost, command_cost, *cells)


def time_against_z3(rng: np.random.Generator) -> Iterator[str]:
    """mlpalg proves each size. Both Z3 scripts bisect from mlpalg's counting bound, and stop at a timeout.

    The linear model has Boolean bits and sorted, non-negative weights. The article's multiplies real bits by real
    weights.
    """
    yield format_heading("Targets", "ε", "Units", "Function", "Command", "Linear Z3 model", "The article's Z3 model")
    for epsilon in "0.1", "0.05", "0.02", "0.01":
        yield _compare_with_z3("The article's 16 prices", _read_prices(), epsilon)
    yield _compare_with_z3("A random walk of 32", _format_decimals(100 + rng.normal(0, 0.5, 32).cumsum(), 2), "0.04")
    sums = _format_decimals(_generate_noisy_sums(rng, 8, 400, 0.004), 3)
    yield _compare_with_z3("400 noisy sums of 8 weights", sums, "0.005")


def time_many_targets(rng: np.random.Generator) -> Iterator[str]:
    """Inputs beyond Z3's reach, with `--time-limit 10`. A range of units is a pair of proven bounds."""
    yield format_heading("Targets", "ε", "Units", "Command", "Function")
    normal = _format_decimals(rng.standard_normal(100_000), 12)
    sums = _format_decimals(_generate_noisy_sums(rng, 10, 100_000, 0.0004), 5)
    for title, values, epsilon in [
        ("10,000 normal", normal[:10_000], "0.01"),
        ("100,000 normal", normal, "0.01"),
        ("100,000 normal", normal, "0"),
        ("100,000 noisy sums of 10 weights", sums, "0.0005"),
        ("The article's 16 prices", _read_prices(), "0"),
    ]:
        yield format_row(title, epsilon, *_time_mlpalg(values, epsilon, 10))
