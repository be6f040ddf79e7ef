"""Scheduling the searches of a problem within its time limit."""

import math
import time
from contextlib import suppress

import numpy as np

from mlpalg.parallel import limit_blas_threads
from mlpalg.verification.budget import Budget, BudgetExhaustedError
from mlpalg.verification.problem import Findings, Problem
from mlpalg.verification.search import Search

_MAX_PREFERRED_INPUTS = 10  # up to this many free inputs, splitting them is tried first
_MAX_SPLIT_INPUTS = 40  # above, it is not tried
_QUERIES_PER_BLOCK = 256
_SHARED_DOMAINS_PER_QUERY = 64
_SOLO_DOMAIN_COUNT = 10_000  # after this many domains, the other kind of split competes
_TRAILING_TIME_SHARE = 0.1


def solve_problem(problem: Problem, budget: Budget, seed: int) -> Findings:
    """Decide as many queries as the budget allows.

    Several queries are first searched together, which vectorizes the many easy ones. Each of the rest then gets an
    equal share of the remaining time.
    """
    findings = Findings(problem)
    with np.errstate(all="ignore"), limit_blas_threads() as thread_count:
        solver = _Solver(problem, findings, thread_count, seed)
        if problem.query_count > 1:
            with suppress(BudgetExhaustedError):
                for start in range(0, problem.query_count, _QUERIES_PER_BLOCK):
                    solver.search_together(range(problem.query_count)[start : start + _QUERIES_PER_BLOCK], budget)
        pending, last_count = np.flatnonzero(findings.is_open).tolist(), math.inf
        while 0 < len(pending) < last_count:  # the time that one round saves goes to the queries that it left open
            last_count = len(pending)
            pending = [
                query
                for position, query in enumerate(pending)
                if not solver.search_alone(query, budget.take_fraction(1 / (last_count - position)))
            ]
    return findings


class _Solver:
    def __init__(self, problem: Problem, findings: Findings, thread_count: int, seed: int) -> None:
        self._problem, self._findings, self._thread_count, self._seed = problem, findings, thread_count, seed
        free_count = np.count_nonzero(problem.boxes.widths * ~problem.space.is_categorical, axis=1).max(initial=0)
        self._strategies = [False, True] if free_count <= _MAX_PREFERRED_INPUTS else [True, False]
        if problem.graph.has_pairs:  # a pair's relaxation gains little from splitting one of its units
            self._strategies.sort()
        if free_count > _MAX_SPLIT_INPUTS:
            self._strategies = [True]

    def search_together(self, queries: range, budget: Budget) -> None:
        search = self._create_search(queries, self._strategies[0])
        try:
            search.bound_roots(budget)
            max_domain_count = search.domain_count + _SHARED_DOMAINS_PER_QUERY * len(queries)
            while not search.is_finished and search.domain_count < max_domain_count:
                search.step(budget)
        finally:
            search.record_bounds()
        self._report_progress(search, budget)

    def search_alone(self, query: int, budget: Budget) -> bool:
        """Search one query with a portfolio of strategies. Return whether more time would be of no use."""
        if not budget.remaining_seconds:
            return False
        seconds: dict[Search, float] = {}
        try:
            preferred = self._start_search(query, self._strategies[0], seconds, budget)
            while not any(search.is_finished for search in seconds):
                if len(seconds) < len(self._strategies) and preferred.domain_count >= _SOLO_DOMAIN_COUNT:
                    self._start_search(query, self._strategies[1], seconds, budget)
                else:
                    self._run_step(_choose_search(seconds), seconds, budget)
        except BudgetExhaustedError:
            return False
        finally:
            for search in seconds:
                search.record_bounds()
        return True

    def _create_search(self, queries: range, on_units: bool) -> Search:
        cases = self._problem.get_cases(queries)
        return Search(self._problem, self._findings, cases, on_units, self._thread_count, self._seed)

    def _start_search(self, query: int, on_units: bool, seconds: dict[Search, float], budget: Budget) -> Search:
        """Add a search to `seconds`, and bound its roots."""
        search = self._create_search(range(query, query + 1), on_units)
        seconds[search] = 0.0
        search.bound_roots(budget)
        if on_units and not search.is_finished:
            search.optimize_roots(budget)
        return search

    def _run_step(self, search: Search, seconds: dict[Search, float], budget: Budget) -> None:
        start_time = time.monotonic()
        search.step(budget)
        seconds[search] += time.monotonic() - start_time
        self._report_progress(search, budget)

    def _report_progress(self, search: Search, budget: Budget) -> None:
        findings, total = self._findings, self._problem.query_count
        decided_count = total - int(findings.is_open.sum())
        if total > 1:
            budget.report_progress(decided_count / total, f"{decided_count:,} of {total:,} decided")
        else:
            status = f"{findings.domain_count:,} domains, least margin {findings.margins[0]:.3g}"
            budget.report_progress(1 - search.open_share, status)


def _choose_search(seconds: dict[Search, float]) -> Search:
    """Return the search with the best bound, unless another has had less than its minimum share of the time."""
    neglected = min(seconds, key=seconds.__getitem__)
    if seconds[neglected] <= _TRAILING_TIME_SHARE * sum(seconds.values()):
        return neglected
    return max(seconds, key=lambda search: search.least_bound)
