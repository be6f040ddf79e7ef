"""Running searches until a deadline. No other module of this package reads the clock."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import permutations
from numbers import Real

from mlpalg.errors import MlpalgError
from mlpalg.parallel import limit_blas_threads
from mlpalg.sizing.problem import Number, build_problems
from mlpalg.sizing.result import Sizing
from mlpalg.sizing.search import Search


def min_units(values: Iterable[Number], epsilon: Number = 0, time_limit: float = 60) -> Sizing:
    """Find the fewest units u, each 0 or 1, such that every value is within `epsilon` of some c + Σ wᵢuᵢ.

    Numbers are read exactly: text, Decimals and Fractions as they are, and a float as its shortest decimal.
    After `time_limit` seconds the best bounds so far are returned, and `proved` is false.

    >>> sizing = min_units([10, 10.5, 12, 12.5])
    >>> sizing.units, sizing.proved, sizing.formula
    (2, True, 'y = 10 + 0.5 u1 + 2 u2')
    >>> sizing.codes.tolist()
    [[0, 0], [1, 0], [0, 1], [1, 1]]
    """
    return sweep_min_units(values, [epsilon], time_limit)[0]


def sweep_min_units(
    values: Iterable[Number],
    epsilons: Sequence[Number],
    time_limit: float = 60,
    *,
    progress: Callable[[float, str], None] | None = None,
    stop_on_interrupt: bool = False,
) -> list[Sizing]:
    """Run `min_units` for each of `epsilons`. The searches share `time_limit` and each other's bounds.

    `progress` receives the fraction of the initial gap that is closed, and the open bounds as text. With
    `stop_on_interrupt`, a KeyboardInterrupt ends the search as the time limit does.

    >>> [sizing.units for sizing in sweep_min_units([10, 10.5, 12, 12.5], [0, 0.25, 2])]
    [2, 1, 0]
    """
    if not isinstance(time_limit, Real) or not float(time_limit) >= 0:
        raise MlpalgError(f"time_limit must be a non-negative number of seconds, not {time_limit!r}")
    deadline = time.monotonic() + time_limit
    searches = create_searches(values, epsilons)
    initial_gap = _sum_gaps(searches) or 1
    with suppress(KeyboardInterrupt) if stop_on_interrupt else nullcontext():
        for _ in advance_searches(searches, deadline):
            if progress:
                bounds = [f"{each.lower} to {each.upper} units" for each in searches if each.lower < each.upper]
                progress(1 - _sum_gaps(searches) / initial_gap, ", ".join(bounds))
    return [search.build_result() for search in searches]


def _sum_gaps(searches: Sequence[Search]) -> int:
    return sum(search.upper - search.lower for search in searches)


def create_searches(values: Iterable[Number], epsilons: Sequence[Number]) -> list[Search]:
    """Create a search for each tolerance, initialized with the counting bound and a grid witness."""
    searches = [Search(problem) for problem in build_problems(values, epsilons)]
    _share_bounds(searches)
    return searches


def advance_searches(searches: Sequence[Search], deadline: float) -> Iterator[None]:
    """Give the searches equal work until all end or `time.monotonic()` passes the deadline. Yield after each step."""
    tasks = {search: search.run() for search in searches}
    with limit_blas_threads():
        while tasks and time.monotonic() < deadline:
            search = min(tasks, key=lambda search: search.work)
            bounds = search.lower, search.upper
            try:
                search.work += next(tasks[search])
            except StopIteration:
                del tasks[search]
            if bounds != (search.lower, search.upper):
                _share_bounds(searches)
            yield


def _share_bounds(searches: Sequence[Search]) -> None:
    for receiver, source in permutations(searches, 2):
        receiver.import_bounds(source)
