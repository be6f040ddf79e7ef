"""Timing one job four ways: mlpalg and a peer script, each as a whole process and in a running interpreter."""

import atexit
import json
import shlex
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import (
    MLPALG,
    Cost,
    format_comparison,
    format_heading,
    format_row,
    measure_interleaved,
    time_process,
)

MAX_RUN_COUNT = 9

# Executes each requested script in the requested directory, and replies with its wall time.
_SERVER = """
import json, logging, os, sys, time, warnings
replies = os.fdopen(os.dup(1), "w")
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
for line in sys.stdin:
    directory, script = json.loads(line)
    os.chdir(directory)
    start = time.perf_counter()
    exec(script, {})
    print(time.perf_counter() - start, file=replies, flush=True)
"""


class Job(NamedTuple):
    """One task from input files to a result, in three equivalent forms."""

    command: str  # the arguments of `mlpalg`
    function: str  # Python source that uses the module `mlpalg`
    script: str | None = None  # the Python source that a user would run instead
    python: str = sys.executable  # the interpreter of `script`


class JobCosts(NamedTuple):
    command: Cost
    function: Cost
    script_process: Cost | None = None
    script_call: Cost | None = None

    def format_cells(self) -> list[str]:
        """Return the cells under `format_job_heading`, without the first."""
        if self.script_process is None or self.script_call is None:
            return [str(self.command), "", str(self.function), ""]
        processes = format_comparison(self.command, self.script_process)
        return [*processes, *format_comparison(self.function, self.script_call)]


class Interpreter:
    """A Python process that keeps its imported modules from one script to the next."""

    def __init__(self, python: str) -> None:
        self._process = subprocess.Popen(
            [python, "-c", _SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._warm_scripts: set[str] = set()
        atexit.register(self._process.communicate)

    def time_script(self, script: str) -> Cost:
        """Return the wall time of `script`. Its first run, which imports its modules, is not measured."""
        if script not in self._warm_scripts:
            self._warm_scripts.add(script)
            self.time_script(script)
        print(json.dumps([str(Path.cwd()), script]), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            get_interpreter.cache_clear()  # the process has exited
            raise RuntimeError(f"this script failed:\n{script}")
        return Cost(float(reply))


@cache
def get_interpreter(python: str, role: str) -> Interpreter:
    """Return the interpreter for `role`. mlpalg and its peers have separate heaps and thread pools."""
    return Interpreter(python)


def time_job(job: Job, max_seconds: float = 1) -> JobCosts:
    """Time the forms of `job` interleaved. Each repeats until its runs add up to `max_seconds`."""
    measurements = [
        partial(time_process, [*MLPALG, *shlex.split(job.command)]),
        partial(get_interpreter(sys.executable, "mlpalg").time_script, f"import mlpalg\n{job.function}"),
    ]
    if job.script is not None:
        measurements.append(partial(time_process, [job.python, "-c", job.script]))
        measurements.append(partial(get_interpreter(job.python, "peer").time_script, job.script))
    return JobCosts(*measure_interleaved(measurements, MAX_RUN_COUNT, max_seconds))


def format_job_heading(title: str, peer: str = "Script", *extra_titles: str) -> str:
    """Return the heading of a table whose rows have a title, `JobCosts.format_cells`, and any extra cells."""
    return format_heading(title, "Command", peer, "Function", f"{peer}, warm", *extra_titles)


def measure_job_row(job: Job, size: str, max_seconds: float = 1) -> str:
    """Time `job`, and return its table row, titled by its command and the `size` of its input."""
    return format_row(f"`{job.command.split()[0]}`, {size}", *time_job(job, max_seconds).format_cells())
