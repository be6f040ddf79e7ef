"""Timing processes and function calls, and formatting the results as Markdown tables."""

import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parent.parent
MLPALG = [sys.executable, "-m", "mlpalg"]
KERAS_PYTHON = os.environ.get("KERAS_PYTHON", str(REPOSITORY / ".venv-conformance/bin/python"))
MARABOU_PYTHON = os.environ.get("MARABOU_PYTHON", str(REPOSITORY / ".venv-marabou/bin/python"))

# A child's peak memory starts at its parent's, so a bare interpreter starts the command and reports its usage.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10))
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float = 0  # peak resident memory of a process; 0 for a call

    def __str__(self) -> str:
        unit, scale = ("µs", 1e6) if self.seconds < 0.9995e-3 else ("ms", 1e3) if self.seconds < 0.9995 else ("s", 1)
        duration = f"{self.seconds * scale:.3g} {unit}"
        return f"{duration}, {self.megabytes:,.0f} MB" if self.megabytes else duration

    def format_with_speedup(self, own_cost: Cost) -> str:
        """Format this peer's cost with its ratio to `own_cost`, which is mlpalg's speedup."""
        ratio = self.seconds / own_cost.seconds
        precision = ".0f" if ratio >= 10 else ".1f" if ratio >= 2 else ".2f" if ratio >= 0.1 else ".1g"
        return f"{self} (**{ratio:{precision}}×**)"


def time_process(arguments: Sequence[str]) -> Cost:
    """Run a process, and return its wall time and peak memory."""
    result = subprocess.run([sys.executable, "-S", "-c", _LAUNCHER, *arguments], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{arguments} failed:\n{result.stderr}")
    return Cost(*map(float, result.stdout.split()[-2:]))


def time_call(function: Callable[[], object], call_count: int = 1) -> Cost:
    """Return the mean wall time of `call_count` calls of `function`."""
    start = time.perf_counter()
    for _ in range(call_count):
        function()
    return Cost((time.perf_counter() - start) / call_count)


def measure_interleaved(
    measurements: Sequence[Callable[[], Cost]], run_count: int, max_seconds: float = math.inf
) -> list[Cost]:
    """Interleave `run_count` runs of the `measurements`, and return the median time and peak memory of each.

    A measurement whose runs add up to `max_seconds` is not repeated.
    """
    os.sync()  # otherwise the kernel writes the new input files back during the runs
    samples: list[list[Cost]] = [[] for _ in measurements]
    for _ in range(run_count):
        for measure, costs in zip(measurements, samples, strict=True):
            if sum(cost.seconds for cost in costs) < max_seconds:
                costs.append(measure())
    return [
        Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        for costs in samples
    ]


def format_comparison(own_cost: Cost, *peer_costs: Cost) -> list[str]:
    """Return a table cell for mlpalg's cost, and one for each peer's cost with mlpalg's speedup."""
    return [str(own_cost), *(cost.format_with_speedup(own_cost) for cost in peer_costs)]


def format_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def format_heading(*cells: str) -> str:
    return f"{format_row(*cells)}\n{format_row('---', *['--:'] * (len(cells) - 1))}"
