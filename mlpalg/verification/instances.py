"""Verifying a VNN-COMP list of instances, on several processes."""

import csv
import io
import math
import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
from itertools import batched, groupby
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import mlpalg
from mlpalg.errors import DataError, MlpalgError, OperandError, prefix_errors
from mlpalg.files import PathLike
from mlpalg.model.network import Network
from mlpalg.parallel import limit_blas_threads
from mlpalg.verification.budget import Budget, Progress, StopEvent
from mlpalg.verification.compression import load_compressed_network, read_decompressed
from mlpalg.verification.properties import verify_property
from mlpalg.verification.results import Verification

_MAX_LIST_BYTES = 16 << 20
_MAX_TASK_SIZE = 4  # instances of one model, which a process loads once
_MIN_TASKS_PER_JOB = 8
_POLL_SECONDS = 0.1


class Instance(NamedTuple):
    line: int
    model: Path
    specification: Path
    timeout: float


class InstanceResult(NamedTuple):
    """The verdict on one line. If its files cannot be used, `error` says why, and the verdict is "unknown"."""

    instance: Instance
    verification: Verification
    error: str | None = None

    def __bool__(self) -> bool:
        return bool(self.verification)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        paths = {"model": str(self.instance.model), "specification": str(self.instance.specification)}
        return paths | self.verification.to_dict() | {"error": self.error}


def verify_instances(
    path: PathLike,
    *,
    time_limit: float = math.inf,
    timeout: float | None = None,
    jobs: int = 1,
    seed: int = 0,
    stop: StopEvent | None = None,
    progress: Progress | None = None,
) -> list[InstanceResult]:
    """Run `verify_property` for each line `model,specification,timeout` of a CSV file. Paths are relative to the file.

    Args:
        time_limit: The seconds for the whole list.
        timeout: The seconds for each instance, in place of those in the list.
        jobs: The number of processes. They are spawned, so with several a script needs the `__main__` guard.
    """
    budget = Budget.start(time_limit, stop, progress)
    if jobs < 1 or not (timeout or 0) >= 0:
        raise OperandError(f"`jobs=` must be positive and `timeout=` not negative, but they are {jobs} and {timeout}")
    instances = [each if timeout is None else each._replace(timeout=timeout) for each in read_instances(Path(path))]
    size = min(math.ceil(len(instances) / (jobs * _MIN_TASKS_PER_JOB)), _MAX_TASK_SIZE)
    by_model = groupby(sorted(instances, key=lambda each: each.model), key=lambda each: each.model)
    tasks = [task for _, group in by_model for task in batched(group, size, strict=False)]
    if jobs > 1 and len(tasks) > jobs:
        completed = _run_in_processes(tasks, jobs, budget, seed)
    else:
        completed = (_run_task(task, budget._replace(progress=None), seed) for task in tasks)
    results: list[InstanceResult] = []
    for task_results in completed:
        results += task_results
        budget.report_progress(len(results) / len(instances), f"{len(results):,} of {len(instances):,} instances")
    return sorted(results, key=lambda result: result.instance.line)


def read_instances(path: Path) -> list[Instance]:
    with prefix_errors(str(path)):
        text = read_decompressed(path, _MAX_LIST_BYTES).decode("utf-8-sig", errors="replace")
        reader = csv.reader(io.StringIO(text, newline=""))
        try:
            instances = [_parse_line(reader.line_num, cells, path.parent) for cells in reader if "".join(cells).strip()]
        except csv.Error as error:
            raise DataError(f"line {reader.line_num}: {error}") from error
        if not instances:
            raise DataError("the list has no instance")
        return instances


def _parse_line(line: int, cells: list[str], directory: Path) -> Instance:
    try:
        model, specification, timeout = (cell.strip() for cell in cells)
        seconds = float(timeout)
    except ValueError as error:
        raise DataError(f"line {line}: expected model,specification,timeout, not {','.join(cells)[:80]!r}") from error
    if not seconds >= 0:
        raise DataError(f"line {line}: the timeout must not be negative, but is {timeout}")
    return Instance(line, _find_file(directory / model, line), _find_file(directory / specification, line), seconds)


def _find_file(path: Path, line: int) -> Path:
    """Return the path, or its compressed form: VNN-COMP's repositories hold x.onnx.gz where the list says x.onnx."""
    for candidate in path, Path(f"{path}.gz"):
        if candidate.is_file():
            return candidate
    raise DataError(f"line {line}: there is no file {str(path)!r}")


def _load_model(path: Path) -> Network:
    return load_compressed_network(path) if path.suffix == ".gz" else mlpalg.load(path)


def _run_task(instances: Sequence[Instance], budget: Budget, seed: int) -> list[InstanceResult]:
    """Verify instances of one model. The time of each includes any loading."""
    results, network = [], None
    for instance in instances:
        own_budget = Budget.start(min(instance.timeout, budget.remaining_seconds))
        verification, message = Verification("unknown", 0), None
        if own_budget.remaining_seconds:
            try:
                network = _load_model(instance.model) if network is None else network
                verification = verify_property(
                    network,
                    instance.specification,
                    time_limit=own_budget.remaining_seconds,
                    seed=seed,
                    stop=budget.stop,
                )
            except MlpalgError as error:
                message = str(error)
        results.append(InstanceResult(instance, verification._replace(seconds=own_budget.elapsed_seconds), message))
    return results


class _Worker:
    """The state of a worker process. An event can reach one only through its initializer."""

    stop: ClassVar[StopEvent]

    @classmethod
    def initialize(cls, stop: StopEvent) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent sets `stop` instead
        cls.stop = stop

    @classmethod
    def run_task(cls, instances: Sequence[Instance], seed: int) -> list[InstanceResult]:
        with limit_blas_threads():
            return _run_task(instances, Budget.start(math.inf, cls.stop), seed)


def _run_in_processes(
    tasks: Sequence[Sequence[Instance]], jobs: int, budget: Budget, seed: int
) -> Iterator[list[InstanceResult]]:
    context = multiprocessing.get_context("spawn")
    stop = context.Event()
    with ProcessPoolExecutor(jobs, context, _Worker.initialize, (stop,)) as pool:
        try:
            pending = {pool.submit(_Worker.run_task, task, seed): task for task in tasks}
            while pending:
                done = wait(pending, _POLL_SECONDS).done
                if is_stopped := not budget.remaining_seconds:
                    stop.set()
                yield from (_get_results(future, pending.pop(future), is_stopped) for future in done)
        finally:
            stop.set()


def _get_results(
    future: Future[list[InstanceResult]], task: Sequence[Instance], is_stopped: bool
) -> list[InstanceResult]:
    """A worker dies if memory runs out, or on Ctrl-C while it starts. The results so far are still reported."""
    try:
        return future.result()
    except BrokenExecutor:
        error = None if is_stopped else "a worker process was killed"
        return [InstanceResult(instance, Verification("unknown", 0), error) for instance in task]
