"""`verify` on VNN-COMP's instances and against Marabou, and how far its proofs of equality reach."""

import json
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import mlpalg
from benchmarks.datasets import load_dataset
from benchmarks.jobs import Job, time_job
from benchmarks.timing import MARABOU_PYTHON, MLPALG, Cost, format_comparison, format_heading, format_row
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Node
from mlpalg.graph.traversal import fold_graph

_ANSWERS = {"proved": "unsat", "violated": "sat"}
_SAMPLE_SIZE, _SAMPLE_TIMEOUT = 12, 30
_TOLERANCE_FACTORS = (1.1, 1.5, 2, 3, 5, 10, 20, 50)
_MARABOU_SCRIPT = """
import sys
from maraboupy import Marabou
network, options = Marabou.read_onnx(sys.argv[1]), Marabou.createOptions(verbosity=0)
print(network.solve(propertyFilename=sys.argv[2], verbose=False, options=options)[0])
"""


def _find_instance_lists(pattern: str) -> list[Path]:
    """Each set has a directory with VNN-COMP's instances.csv, and answers.txt with sat or unsat for each line."""
    directory = Path(os.environ["VNNCOMP_INSTANCES"])
    if paths := sorted(directory.glob(f"{pattern}/instances.csv")):
        return paths
    raise FileNotFoundError(f"VNNCOMP_INSTANCES={directory} has no {pattern}/instances.csv")


def _run_instances(path: Path) -> tuple[list[dict], Cost]:
    start = time.perf_counter()
    process = subprocess.run([*MLPALG, "verify", "instances", str(path), "--json"], capture_output=True, text=True)
    return json.loads(process.stdout)["results"], Cost(time.perf_counter() - start)


def _count_solved(verdicts: Sequence[str | None], answers: Sequence[str]) -> tuple[int, int]:
    """Return how many verdicts are the published answer, and how many are its opposite."""
    pairs = [pair for pair in zip(verdicts, answers, strict=True) if pair[0] in _ANSWERS.values()]
    correct_count = sum(verdict == answer for verdict, answer in pairs)
    return correct_count, len(pairs) - correct_count


def time_instances(rng: np.random.Generator) -> Iterator[str]:
    """`verify instances` on ACAS Xu from VNN-COMP 2023, and on every third instance of safenlp from VNN-COMP 2025.

    Each instance has the competition's timeout. Verdicts are checked against the competition's published results.
    """
    yield format_heading("Set", "Instances", "Solved", "Contradicted", "Command", "Median", "Slowest")
    for path in _find_instance_lists("*"):
        results, cost = _run_instances(path)
        answers = path.with_name("answers.txt").read_text().split()
        counts = _count_solved([_ANSWERS.get(result["result"]) for result in results], answers)
        seconds = [result["seconds"] for result in results]
        yield format_row(path.parent.name, len(results), *counts, cost, Cost(np.median(seconds)), Cost(max(seconds)))


def _run_marabou(paths: Sequence[Path]) -> str | None:
    command = [MARABOU_PYTHON, "-c", _MARABOU_SCRIPT, *map(str, paths)]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, timeout=_SAMPLE_TIMEOUT, check=True
        ).stdout.split()[-1]
    except subprocess.TimeoutExpired:
        return None


def time_against_marabou(rng: np.random.Generator) -> Iterator[str]:
    """A seeded sample of 12 ACAS Xu instances, with a timeout of 30 s each, and one process on each core.

    Marabou 2.0 has its default settings. A timeout counts as 30 s, so the ratio is a lower bound. Start-up is included.
    """
    yield format_heading("Set", "Solved", "Marabou solved", "Command", "Marabou")
    for path in _find_instance_lists("acasxu"):
        lines, answers = path.read_text().split(), path.with_name("answers.txt").read_text().split()
        indices = rng.choice(len(lines), _SAMPLE_SIZE, replace=False)
        instances = [[path.parent.resolve() / name for name in lines[index].split(",")[:2]] for index in indices]
        Path("sample.csv").write_text("".join(f"{model},{spec},{_SAMPLE_TIMEOUT}\n" for model, spec in instances))
        results, own_cost = _run_instances(Path("sample.csv"))
        start = time.perf_counter()
        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            peer_verdicts = list(pool.map(_run_marabou, instances))
        peer_cost, expected = Cost(time.perf_counter() - start), [answers[index] for index in indices]
        own_verdicts = [_ANSWERS.get(result["result"]) for result in results]
        counts = (_count_solved(verdicts, expected)[0] for verdicts in (own_verdicts, peer_verdicts))
        yield format_row(path.parent.name, *counts, *format_comparison(own_cost, peer_cost))


def time_robustness(rng: np.random.Generator) -> Iterator[str]:
    """`verify robust` with a radius of 0.05, for a 64-32-32-10 network on scikit-learn's digits, scaled to [0, 1].

    The rows are drawn from 300 held-out images, with replacement.
    """
    x, y = load_dataset("digits")
    mlpalg.save(network := mlpalg.train(x[:-300], y[:-300], hidden=(32, 32)), "net.h5")
    yield format_heading("Rows", "Proved", "Violated", "Unknown", "Command", "Function")
    for row_count in 30, 300, 3000:
        np.save("rows.npy", rows := rng.choice(x[-300:], row_count))
        result = mlpalg.verify_robust(network, rows, 0.05, box=(0, 1))
        command = "verify robust net.h5 rows.npy --radius 0.05 --box 0:1 --min 0"
        costs = time_job(Job(command, "mlpalg.verify_robust(mlpalg.load('net.h5'), 'rows.npy', 0.05, box=(0, 1))"))
        yield format_row(row_count, result.proved, result.violated, result.unknown, costs.command, costs.function)


def _round_weights(node: Node, sources: list[Node]) -> Node:
    weights = {name: np.float16(weight) for name, weight in zip(node.weight_names, node.weights, strict=True)}
    return node.with_sources(sources, **weights)


def _zero_small_weights(node: Node, sources: list[Node]) -> Node:
    if "kernel" not in node.weight_names:
        return node.with_sources(sources)
    magnitudes = np.abs(node.kernel)
    return node.with_sources(sources, kernel=node.kernel * (magnitudes > np.quantile(magnitudes, 0.1)))


def _find_least_factor(a: mlpalg.Network, b: mlpalg.Network, x: Floats) -> str:
    """Return the least tolerance that is proved within a second, as a multiple of the largest difference found."""
    difference, factor_index = 1e-9, 0
    while factor_index < len(_TOLERANCE_FACTORS):
        factor = _TOLERANCE_FACTORS[factor_index]
        result = mlpalg.verify_equal(a, b, box_from=x, tolerance=factor * difference, time_limit=1)
        if result:
            return f"{factor}× {difference:.2g}"
        if example := result.counterexample or result.nearest:
            difference = max(difference, np.ptp(np.reshape(example.output, (2, -1)), axis=0).max())
        factor_index += result.result == "unknown"
    return "none"


def measure_equality(rng: np.random.Generator) -> Iterator[str]:
    """The least tolerance that `verify equal` proves in one second, as a multiple of the largest difference it found.

    The networks have two hidden layers of 32 ReLUs and output the logit of one class against the rest. The box is the
    range of the standardized data set.
    """
    yield format_heading("Inputs", "float16 weights", "Smallest 10% of weights zeroed", "`prune --keep 0.8`")
    for name in "iris", "wine", "breast cancer":
        x, y = load_dataset(name)
        x = (x - x.mean(axis=0)) / x.std(axis=0)
        network = mlpalg.train(x, y == 1, hidden=(32, 32))
        copies = [fold_graph(network.output, change) for change in (_round_weights, _zero_small_weights)]
        copies.append(mlpalg.prune(network, x, keep=0.8).output)
        original = mlpalg.Network(network.output.source)
        yield format_row(x.shape[1], *(_find_least_factor(original, mlpalg.Network(copy.source), x) for copy in copies))
