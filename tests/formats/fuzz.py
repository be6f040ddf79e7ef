"""Load seeded mutations of model files under limits on memory and CPU time. Only MlpalgError may be raised.

Usage: python -m tests.formats.fuzz MUTATION_COUNT FILE...
"""

import io
import random
import resource
import signal
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import mlpalg
from mlpalg.errors import MlpalgError

MAX_ADDITIONAL_BYTES = 1 << 29
MAX_CPU_SECONDS_PER_FILE = 2


def mutate_bytes(data, generator):
    mutated = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 5])):
        start, source, length = generator.randrange(len(data)), generator.randrange(len(data)), generator.randint(1, 30)
        match generator.randrange(4):
            case 0:
                mutated[start : start + 1] = generator.randbytes(1)
            case 1:
                mutated[start : start + 4] = b"\xff\xff\xff\x7f"
            case 2:
                del mutated[start : start + length]
            case 3:
                mutated[start:start] = data[source : source + length] * generator.choice([1, 1, 300])
    return bytes(mutated)


def load_bytes(data):
    signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS_PER_FILE)  # SIGPROF terminates the process
    with suppress(MlpalgError):
        mlpalg.load(io.BytesIO(data), activations=["relu", "linear"])
    signal.setitimer(signal.ITIMER_PROF, 0)


def run_fuzzer(mutation_count, paths):
    load_bytes(b"")  # imports numpy, whose thread pool reserves address space
    max_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + MAX_ADDITIONAL_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
    warnings.simplefilter("error", RuntimeWarning)
    for path in paths:
        data, generator = path.read_bytes(), random.Random(path.name)
        for _ in range(mutation_count):
            load_bytes(mutate_bytes(data, generator))


if __name__ == "__main__":
    run_fuzzer(int(sys.argv[1]), map(Path, sys.argv[2:]))
