"""Binary search on the unit count for one tolerance, between a proved lower bound and a verified witness.

The lower bound itself is probed too, unlike in the article's bisection: a witness or a refutation decides each size.
Budgets count work instead of time, so a proved result does not depend on the machine's load.
"""

from functools import cache, partial
from itertools import count

from mlpalg.sizing import beam
from mlpalg.sizing.bounds import build_grid_witness, compute_counting_bound
from mlpalg.sizing.decimals import format_exact, round_witness
from mlpalg.sizing.float_problem import build_float_problem
from mlpalg.sizing.problem import Problem, Task
from mlpalg.sizing.refutation import nodes
from mlpalg.sizing.refutation.exhaustive import Refutation, decide_size
from mlpalg.sizing.result import SearchStep, Sizing
from mlpalg.sizing.witness import Witness

_INITIAL_BUDGET = 2_000
_MAX_ROUNDED_GRID_UNITS = 8  # rounding a larger grid would delay the search
_MAX_REFUTABLE_UNITS = 6  # the exhaustive search rarely terminates above this, so the beam search gets more work


class Search:
    """The state of one search. It is valid between any two statements, so it can be interrupted at any time."""

    witness: Witness

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.work = 0
        self.lower = compute_counting_bound(problem)
        self._steps: list[SearchStep] = []
        if self.lower:
            spacing = f"are more than {format_exact(2 * problem.tolerance)} apart" if problem.epsilon else "differ"
            reason = f"{len(problem.separated):,} targets {spacing}: too many for 2^{self.lower - 1} patterns"
            self._steps.append(SearchStep(self.lower - 1, "too few", reason))
        grid = build_grid_witness(problem)
        self._record_witness(
            grid, "a binary grid covers the targets" if grid.units else "one constant covers the targets"
        )
        self._get_float_problem = cache(partial(build_float_problem, problem))
        self._get_beam_task = cache(
            lambda units: beam.find_witness(self._get_float_problem(min(units, nodes.MAX_UNITS)), units)
        )
        self._get_exhaustive_task = cache(lambda units: decide_size(self._get_float_problem(units), units))

    @property
    def upper(self) -> int:
        return self.witness.units

    def run(self) -> Task[None]:
        """Work in rounds of doubling budgets, until the bounds meet or no method reaches the sizes between them.

        A probe that runs out of budget moves neither bound, and resumes in the next round.
        """
        if self.upper <= _MAX_ROUNDED_GRID_UNITS:
            yield from self._round_witness()
        for budget in (_INITIAL_BUDGET << doublings for doublings in count()):
            if self.lower >= min(self.upper, beam.MAX_UNITS + 1):
                return
            yield from self._bisect_sizes(budget)
            while self.lower < min(self.upper, nodes.MAX_UNITS + 1):
                units = self.lower
                probe_budget = 4 * budget if units <= _MAX_REFUTABLE_UNITS else budget // 4
                if not (
                    yield from self._probe_size(
                        self._get_exhaustive_task(units), units, probe_budget, "the exhaustive search"
                    )
                ):
                    break

    def _bisect_sizes(self, budget: int) -> Task[None]:
        """Search for smaller witnesses. Size `upper - 1` is the most likely, and gets the largest budget."""
        low = self.lower
        while low < (high := min(self.upper, beam.MAX_UNITS + 1)):
            units = (low + high) // 2
            probe_budget = budget if units == high - 1 else budget // 2
            if not (yield from self._probe_size(self._get_beam_task(units), units, probe_budget, "the beam search")):
                low = units + 1

    def _probe_size(self, task: Task[Witness | Refutation], units: int, budget: int, method: str) -> Task[bool]:
        """Resume `task` for about `budget` work units, and return whether the size `units` is now decided."""
        while budget > 0 and self.lower <= units < self.upper:
            try:
                work = next(task)
            except StopIteration as stop:
                if isinstance(stop.value, Refutation):
                    self._record_refutation(
                        units, f"{method} ruled out every choice of patterns ({stop.value.node_count:,} nodes)"
                    )
                else:
                    self._record_witness(stop.value, f"{method} found weights")
                    yield from self._round_witness()
                break
            budget -= work
            yield work
        return not self.lower <= units < self.upper

    def _round_witness(self) -> Task[None]:
        rounded = self._verify_witness((yield from round_witness(self.problem, self.witness)))
        if rounded.units < self.upper:
            self._record_witness(rounded, "a weight could be rounded to zero")
        elif rounded.units == self.upper:  # otherwise import_bounds has set a smaller witness meanwhile
            self.witness = rounded

    def import_bounds(self, other: Search) -> None:
        """Adopt tighter bounds: a witness holds for any larger tolerance, and a refutation for any smaller one."""
        tolerance = format_exact(other.problem.tolerance)
        if other.problem.epsilon <= self.problem.epsilon and other.upper < self.upper:
            self._record_witness(other.witness, f"enough even within {tolerance}")
        if other.problem.epsilon >= self.problem.epsilon and other.lower > self.lower:
            self._record_refutation(other.lower - 1, f"too few even within {tolerance}")

    def _record_refutation(self, units: int, reason: str) -> None:
        self._steps.append(SearchStep(units, "too few", reason))
        self.lower = units + 1

    def _record_witness(self, witness: Witness, reason: str) -> None:
        self.witness = self._verify_witness(witness)
        self._steps.append(SearchStep(self.upper, "enough", reason))

    def _verify_witness(self, witness: Witness) -> Witness:
        witness = witness.canonicalize()
        if not witness.is_valid(self.problem) or witness.units < self.lower:
            raise AssertionError("a witness contradicts the targets or the lower bound")
        return witness

    def build_result(self) -> Sizing:
        steps = list(self._steps)
        if self.lower < self.upper:
            limit_reason = f"the searches stop at {beam.MAX_UNITS} units"
            steps.append(
                SearchStep(
                    self.lower, "open", limit_reason if self.lower > beam.MAX_UNITS else "the search was stopped early"
                )
            )
        return Sizing(self.lower, tuple(steps), self.problem, self.witness)
