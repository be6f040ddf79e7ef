"""Process set-up: signals, and standard streams that may be closed, full or unbuffered."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

_GC_THRESHOLD = 200_000  # allocations; above what the imports make, which leave no garbage to collect


def run_as_process(command: Callable[[], object]) -> None:
    """Run `command`, and exit with code 1 if its standard output cannot be written."""
    # Idle OpenBLAS threads spin for tens of milliseconds, on cores that pyarrow or other jobs of make could use.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    gc.set_threshold(_GC_THRESHOLD)
    _install_signal_handlers()
    _open_standard_streams()
    stdout = sys.stdout  # after a broken pipe, click substitutes a wrapper whose flush ignores the error
    try:
        try:
            command()
        finally:
            stdout.flush()
    except OSError as error:
        _exit_after_write_error(error)


def _install_signal_handlers() -> None:
    """Raise SystemExit on SIGTERM and SIGHUP, so that `finally` blocks delete temporary files."""
    for signal_number in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
        if signal.getsignal(signal_number) is not signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(signal_number, lambda number, frame: sys.exit(128 + number))


def _open_standard_streams() -> None:
    """Replace closed streams by the null device. Buffer standard output: an unbuffered short write loses data."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, closefd=False))
    descriptor, encoding = sys.stdout.fileno(), sys.stdout.encoding
    sys.stdout = os.fdopen(descriptor, "w", encoding=encoding, errors="backslashreplace", closefd=False)


def _exit_after_write_error(error: OSError) -> NoReturn:
    """Print `error` unless the pipe is closed or the command has reported a failure, and discard buffered output."""
    is_reported = isinstance(error.__context__, SystemExit) and error.__context__.code == 1
    if not isinstance(error, BrokenPipeError) and not is_reported:
        with suppress(OSError):
            print(f"Error: {error.strerror or error}", file=sys.stderr)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(1)
