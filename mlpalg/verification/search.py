"""One branch-and-bound search, which splits either inputs or units."""

import math

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.parallel import run_parallel
from mlpalg.verification.attack import attack_boxes
from mlpalg.verification.bounding import BoundingResult, bound_domains, create_roots
from mlpalg.verification.branching import split_domains
from mlpalg.verification.budget import Budget
from mlpalg.verification.domains import MAX_SPLIT_COUNT, DomainQueue, Domains
from mlpalg.verification.problem import Findings, Problem
from mlpalg.verification.space import Boxes

_BATCH_VALUE_COUNT = 100_000  # variables of all domains in the batch of one thread
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 32, 1024
_MIN_BATCH_FILL = 1 / 8  # a smaller batch costs as much as this one, so its domains are split several times
_FIRST_ATTACK_STARTS, _ATTACK_STARTS = 32, 128
_ATTACK_INTERVAL_GROWTH = 1.3


class Search:
    """The open domains of some cases. `findings` receives all results, and may be shared with other searches."""

    def __init__(
        self, problem: Problem, findings: Findings, cases: Integers, on_units: bool, thread_count: int, seed: int
    ) -> None:
        self._problem, self._findings, self._cases = problem, findings, cases
        self._on_units, self._thread_count, self._rng = on_units, thread_count, np.random.default_rng(seed)
        batch_size = _BATCH_VALUE_COUNT // problem.graph.layers[-1].span.stop
        self._batch_size = min(max(batch_size, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        self._queue = DomainQueue()
        self._unbounded_cases = cases
        self._removed_bounds = np.full(problem.query_count, np.inf)  # of domains that were dropped from the queue
        self._pruned_bounds = np.full(problem.query_count, np.inf)  # the least threshold that bounding pruned with
        self._root_count, self._next_attack = 0, 0.0
        self.domain_count = 0

    @property
    def is_finished(self) -> bool:
        is_exhausted = not self._queue.size and not self._unbounded_cases.size
        return is_exhausted or not self._findings.is_open[self._problem.case_queries[self._cases]].any()

    @property
    def open_share(self) -> float:
        """The share of the search tree that is still open, below the roots that their own bounds left open."""
        return min(max(self._queue.share / max(self._root_count, 1), 0), 1)

    @property
    def least_bound(self) -> float:
        return self._queue.least_bound

    def bound_roots(self, budget: Budget, optimizes: bool = False) -> None:
        """Bound the cases, and attack those that stay open. `optimizes` spends more time on the inner bounds."""
        while self._unbounded_cases.size:
            cases = self._unbounded_cases[: self._batch_size]
            roots = create_roots(self._problem, cases, self._on_units, optimizes, budget)
            roots = self._bound_batches([roots], False, budget)
            self._queue.push(roots)
            self._unbounded_cases = self._unbounded_cases[len(cases) :]
            self._root_count += roots.size
            self._attack(roots, _FIRST_ATTACK_STARTS, budget)
        self._next_attack = self.domain_count + self._batch_size

    def optimize_roots(self, budget: Budget) -> None:
        """Bound the open roots again, with optimized inner bounds, which all their descendants inherit."""
        if not all(layer.reads_only_input for layer in self._problem.graph.layers[1:-1]):
            self.record_bounds()
            self._unbounded_cases, self._root_count = np.sort(self._queue.pop(self._queue.size).cases), 0
            self.bound_roots(budget, optimizes=True)

    def step(self, budget: Budget) -> None:
        """Split the most promising domains, and bound their children."""
        parents = self._queue.pop(self._batch_size * self._thread_count // 2)
        try:
            children = self._split_domains(parents)
            batch_count = min(math.ceil(children.size / self._batch_size * 1.5), self._thread_count)
            batches = [children.select(rows) for rows in _divide_rows(children.size, batch_count)]
            children = self._bound_batches(batches, not self._on_units, budget) if children.size else children
        except BaseException:
            self._queue.push(parents)
            raise
        self._queue.push(children)
        if self.domain_count >= self._next_attack:
            self._next_attack = self.domain_count * _ATTACK_INTERVAL_GROWTH + self._batch_size
            self._attack(children, _ATTACK_STARTS, budget)

    def record_bounds(self) -> None:
        """Update the findings with the least bound of each query's open domains. A query that has none is proved."""
        findings, queries = self._findings, self._problem.case_queries
        bounds = self._removed_bounds.copy()
        bounds[queries[self._unbounded_cases]] = -np.inf
        for group in self._queue.list_groups():
            np.minimum.at(bounds, queries[group.cases], group.bound)
        own = np.unique(queries[self._cases])
        own = own[findings.is_open[own]]
        findings.is_proved[own] = (bounds[own] > findings.thresholds[own]) | np.isposinf(bounds[own])
        np.minimum(bounds, self._pruned_bounds, out=bounds)
        np.maximum.at(findings.bounds, own, bounds[own])

    def _get_thresholds(self, domains: Domains) -> Floats:
        thresholds: Floats = self._findings.thresholds.take(self._problem.case_queries[domains.cases])
        return thresholds

    def _split_domains(self, domains: Domains) -> Domains:
        queries = self._problem.case_queries[domains.cases]
        is_open = self._findings.is_open[queries] & ~(domains.bound > self._get_thresholds(domains))
        if not (is_split := is_open & (domains.splits[:, 0] >= 0)).all():
            np.minimum.at(self._removed_bounds, queries[~is_split], domains.bound[~is_split])
            domains = domains.select(is_split)
        for rank in range(MAX_SPLIT_COUNT):
            domains = split_domains(self._problem.graph, self._problem.space, domains, rank)
            if domains.size >= _MIN_BATCH_FILL * self._batch_size:
                break
        return domains

    def _bound_batches(self, batches: list[Domains], substitutes: bool, budget: Budget) -> Domains:
        """Bound each batch on a thread of its own, and return the domains that stay open."""
        results: dict[int, BoundingResult] = {}

        @np.errstate(all="ignore")
        def bound_batch(index: int) -> None:
            thresholds = self._get_thresholds(batches[index])
            results[index] = bound_domains(self._problem, batches[index], thresholds, substitutes, budget)

        run_parallel(bound_batch, range(len(batches)))
        for batch in batches:
            np.minimum.at(self._pruned_bounds, self._problem.case_queries[batch.cases], self._get_thresholds(batch))
        for index, batch in enumerate(batches):
            self._findings.record_candidates(results[index].candidates)
            self.domain_count += batch.size
            self._findings.domain_count += batch.size
        return Domains.concatenate([results[index].open_domains for index in range(len(batches))])

    def _attack(self, domains: Domains, start_count: int, budget: Budget) -> None:
        """Attack the whole box of each open case among `domains`, and the boxes of the most promising domains."""
        problem = self._problem
        rows = np.flatnonzero(self._findings.is_open[problem.case_queries[domains.cases]])
        if not rows.size:
            return
        whole_cases = np.unique(domains.cases[rows])
        best = rows[domains.priority[rows].argsort()[: start_count // 2]]
        whole_cases = np.resize(whole_cases, max(len(whole_cases), len(best)))
        whole = problem.get_boxes(whole_cases)
        inputs = slice(problem.graph.input_count)
        boxes = Boxes(
            np.concatenate([whole.lower, domains.lower[best, inputs]]),
            np.concatenate([whole.upper, domains.upper[best, inputs]]),
        )
        cases = np.concatenate([whole_cases, domains.cases[best]])
        self._findings.record_candidates(attack_boxes(problem, cases, boxes, start_count, self._rng, budget))


def _divide_rows(row_count: int, part_count: int) -> list[slice]:
    return [slice(row_count * part // part_count, row_count * (part + 1) // part_count) for part in range(part_count)]
