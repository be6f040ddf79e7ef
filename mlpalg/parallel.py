"""Thread parallelism that does not compete with the threads of BLAS.

Those parallelize only matrix products, and small ones badly. They also spin-wait, which makes a loop of small products
tens of times slower on a busy machine, as under `make -j`.
"""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor


class _BlasThreadLimit:
    """BLAS's thread count is global: the first to need the limit sets it, and the last lifts it."""

    lock = threading.Lock()
    holder_count = 0
    threads = 1  # what BLAS had before
    undo = ExitStack()


@contextmanager
def limit_blas_threads() -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number that it may use otherwise. Also works as a decorator."""
    with _BlasThreadLimit.lock:
        if not _BlasThreadLimit.holder_count:
            counts = {library: library.get_num_threads() for library in _find_blas_libraries()}
            _BlasThreadLimit.threads = min(counts.values(), default=1)
            for library, count in counts.items():
                library.set_num_threads(1)
                _BlasThreadLimit.undo.callback(library.set_num_threads, count)
        _BlasThreadLimit.holder_count += 1
    try:
        yield _BlasThreadLimit.threads
    finally:
        with _BlasThreadLimit.lock:
            _BlasThreadLimit.holder_count -= 1
            if not _BlasThreadLimit.holder_count:
                _BlasThreadLimit.undo.close()


def run_parallel(job: Callable[[int], None], items: Iterable[int]) -> None:
    """Run the job for each item, on as many threads as BLAS may use.

    The caller works too, and waits only for threads that have joined in. So a pool that is busy, or was lost in a
    fork, costs speed and nothing else.
    """
    pending = list(items)
    pending_iterator = iter(pending)

    def run_pending() -> None:
        try:
            for item in pending_iterator:
                job(item)
        finally:
            pending.clear()  # after a failure or Ctrl-C, the others stop too

    with limit_blas_threads() as threads:
        futures = [_get_thread_pool().submit(run_pending) for _ in range(min(threads, len(pending)) - 1)]
        run_pending()
        for future in futures:
            if not future.cancel():
                future.result()


def submit_ahead[Item, Result](
    job: Callable[[Item], Result], items: Iterable[Item], depth: int
) -> Iterator[Callable[[], Result]]:
    """Start `job` on up to `depth` items ahead of the caller, and yield a function that returns each result.

    An error of `items` is raised after the functions of all earlier items.
    """
    pending: deque[Callable[[], Result]] = deque()
    try:
        for item in items:
            pending.append(_submit_task(functools.partial(job, item)))
            if len(pending) > depth:
                yield pending.popleft()
    except Exception:
        yield from pending
        raise
    yield from pending


def _submit_task[Result](job: Callable[[], Result]) -> Callable[[], Result]:
    """Start `job` on another thread, and return a function that gives its result, running it if nobody has."""
    future = _get_thread_pool().submit(job)
    return lambda: job() if future.cancel() else future.result()


@functools.cache
def _get_thread_pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count(), "mlpalg")


@functools.cache
def _find_blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
