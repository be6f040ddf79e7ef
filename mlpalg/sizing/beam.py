"""Beam search for witnesses. It adds one weight at a time, chosen by the votes of the uncovered targets.

This heuristic only proposes codes to the exact solver, so its failure proves nothing.
"""

from typing import NamedTuple

import numpy as np

from mlpalg.sizing.float_problem import FloatProblem
from mlpalg.sizing.problem import Array, Task
from mlpalg.sizing.refinement import (
    RESOLUTION,
    estimate_refit_work,
    find_nearest_codes,
    refine_to_witness,
    refit_candidates,
)
from mlpalg.sizing.voting import find_best_shifts, find_common_differences
from mlpalg.sizing.witness import Witness, enumerate_sums

MAX_UNITS = 16  # the beam search enumerates all 2ⁿ sums
_INITIAL_WIDTH, _INITIAL_SAMPLE_SIZE = 8, 128  # both double at every second restart
_MAX_WIDTH, _MAX_SAMPLE_SIZE = 128, 4096
_GROWTH_BRANCHING, _SWAP_BRANCHING = 6, 3  # new weights per candidate
_VOTE_COUNT, _MIN_VOTER_COUNT = 4096, 24  # per new weight
_REFIT_WIDTH_FACTOR = 3  # times the beam width
_MAX_REFIT_WORK = 10_000  # per step, so that the deadline is checked often
_REFINED_CANDIDATE_COUNT = 8
_MAX_PAIRED_TARGETS = 1024  # for the initial estimate from pairwise differences
_MAX_STALLED_ROUNDS = 3  # swap rounds without improvement before a restart
_MIN_IMPROVEMENT = 0.05  # of the loss, in missed targets


class _Margins(NamedTuple):
    """In multiples of ε: the radius of a vote, and the errors at which a target's loss is 0 and 1."""

    vote_radius: float
    zero_loss: float
    full_loss: float


# Restarts alternate. Wide margins let inexact weights converge; narrow ones fit closely spaced targets better.
_MARGINS = _Margins(1.5, 0.8, 2.0), _Margins(1.05, 0.95, 1.5)


def find_witness(float_problem: FloatProblem, units: int) -> Task[Witness]:
    """Search for a witness of at most `units` units, for as long as the task is resumed."""
    rng = np.random.default_rng(units)
    restart, witness = 0, None
    while witness is None:
        doublings, margins = restart // 2, _MARGINS[restart % 2]
        sample = float_problem.problem.sample_indices(
            min(max(_INITIAL_SAMPLE_SIZE, 1 << units) << doublings, _MAX_SAMPLE_SIZE)
        )
        beam = _Beam(float_problem, sample, min(_INITIAL_WIDTH << doublings, _MAX_WIDTH), margins, rng)
        restart, witness = restart + 1, (yield from beam.find_witness(units))
    return witness


class _Beam:
    def __init__(
        self, float_problem: FloatProblem, sample: Array, width: int, margins: _Margins, rng: np.random.Generator
    ) -> None:
        self.float_problem, self.sample, self.width, self.margins, self.rng = float_problem, sample, width, margins, rng
        self.targets = float_problem.values[sample]
        self.epsilon = max(float_problem.epsilon, RESOLUTION)
        self.hash_keys = rng.integers(1 << 48, size=len(sample))  # their sum hashes a set of targets

    def find_witness(self, units: int) -> Task[Witness | None]:
        """Extend the candidates to `units` weights, then swap one weight at a time until the loss stalls."""
        estimate = yield from self._estimate_candidate(units)
        if witness := (yield from refine_to_witness(self.float_problem, estimate, self.sample)):
            return witness
        candidates = self.rng.permutation(self.targets)[: self.width, None]
        seen: set[int] = set()
        best_loss, stalled_rounds = np.inf, 0
        while stalled_rounds <= _MAX_STALLED_ROUNDS:
            if candidates.shape[1] <= units:
                candidates, loss = yield from self._advance_beam(candidates, _GROWTH_BRANCHING, set())
                if candidates.shape[1] > units:
                    candidates = np.vstack([candidates, estimate])
            else:
                candidates, loss = yield from self._advance_beam(_remove_each_weight(candidates), _SWAP_BRANCHING, seen)
                stalled_rounds = 0 if loss < best_loss - _MIN_IMPROVEMENT else stalled_rounds + 1
                best_loss = min(best_loss, loss)
            if not len(candidates):
                break
            # Refitting can correct near misses, which exist only if ε > 0.
            allowed_misses = len(self.targets) // 5 if self.float_problem.epsilon and candidates.shape[1] > units else 0
            if loss < 1 + allowed_misses:
                best_candidates = candidates[:_REFINED_CANDIDATE_COUNT]
                if witness := (yield from refine_to_witness(self.float_problem, best_candidates, self.sample)):
                    return witness
        return None

    def _estimate_candidate(self, units: int) -> Task[Array]:
        """Estimate all weights at once from pairwise differences, for cases where a few weights cover too little."""
        radius = self.margins.vote_radius * self.epsilon
        indices = self.rng.permutation(self.float_problem.problem.separated)[:_MAX_PAIRED_TARGETS]
        paired = self.float_problem.values[indices]
        yield 200 + (len(paired) ** 2 + (_MIN_VOTER_COUNT << units)) // 30
        weights = find_common_differences(paired, radius, units)
        sums = np.sort(enumerate_sums(np.append(0, weights)))
        constant = find_best_shifts(sums, paired[:_MIN_VOTER_COUNT], radius, 1, self.rng)
        return np.append(constant, weights)[None]

    def _advance_beam(self, candidates: Array, branching: int, seen: set[int]) -> Task[tuple[Array, float]]:
        """Add a weight to each candidate. Return the best whose covered set is not in `seen`, and the minimum loss."""
        batches = []
        for candidate in candidates:
            batches.append((yield from self._expand_candidate(candidate, branching)))
        children, losses, hashes = map(np.concatenate, zip(*batches, strict=True))
        if self.float_problem.epsilon:
            children = children[self._select_best(losses, hashes, _REFIT_WIDTH_FACTOR * self.width, set(seen))]
            if not len(children):
                return children, np.inf
            max_count = max(1, _MAX_REFIT_WORK // estimate_refit_work(children[:1], self.targets))
            batches = []
            for start in range(0, len(children), max_count):
                batches.append((yield from self._refit_batch(children[start : start + max_count])))
            children, losses, hashes = map(np.concatenate, zip(*batches, strict=True))
        return children[self._select_best(losses, hashes, self.width, seen)], float(losses.min())

    def _select_best(self, losses: Array, hashes: Array, max_count: int, seen: set[int]) -> list[int]:
        kept: list[int] = []
        for index in np.argsort(losses + 1e-6 * self.rng.random(len(losses))):
            if len(kept) < max_count and hashes[index] not in seen:
                seen.add(hashes[index])
                kept.append(index)
        return kept

    def _expand_candidate(self, candidate: Array, branching: int) -> Task[tuple[Array, Array, Array]]:
        """Extend `candidate` by each of its most voted weights. Return the children, their losses and hashes."""
        sums = np.sort(enumerate_sums(candidate))
        midpoints = (sums[1:] + sums[:-1]) / 2

        def measure_distances(points: Array) -> Array:
            return np.asarray(np.abs(points - sums[midpoints.searchsorted(points)]))

        errors = measure_distances(self.targets)
        voters = self.targets[errors >= min(self.margins.vote_radius * self.epsilon, errors.max())]
        if len(voters) > (max_count := max(_MIN_VOTER_COUNT, _VOTE_COUNT // len(sums))):
            voters = self.rng.permutation(voters)[:max_count]
        yield 70 + (len(voters) * len(sums) + branching * len(errors)) // 50
        weights = find_best_shifts(sums, voters, self.margins.vote_radius * self.epsilon, branching, self.rng)[:, None]
        children = np.empty((len(weights), len(candidate) + 1))
        children[:, :-1], children[:, -1:] = candidate, weights
        return children, *self._score_errors(np.minimum(errors, measure_distances(self.targets - weights)))

    def _refit_batch(self, candidates: Array) -> Task[tuple[Array, Array, Array]]:
        """Refit the candidates to the targets that they nearly cover, wherever that lowers the loss."""
        yield 2 * estimate_refit_work(candidates, self.targets)
        codes, residuals = find_nearest_codes(candidates, self.targets)
        refitted = refit_candidates(
            candidates, codes, residuals, np.abs(residuals) < (self.margins.full_loss + 0.5) * self.epsilon
        )
        errors, refitted_errors = np.abs(residuals), np.abs(find_nearest_codes(refitted, self.targets)[1])
        is_improved = (self._score_errors(refitted_errors)[0] <= self._score_errors(errors)[0])[:, None]
        return np.where(is_improved, refitted, candidates), *self._score_errors(
            np.where(is_improved, refitted_errors, errors)
        )

    def _score_errors(self, errors: Array) -> tuple[Array, Array]:
        """Return each candidate's soft count of missed targets, and a hash of the set that it covers."""
        misses = (errors / self.epsilon - self.margins.zero_loss) / (self.margins.full_loss - self.margins.zero_loss)
        positive_misses = np.maximum(misses, 0)
        costs = np.minimum(positive_misses, 1)
        return costs.sum(axis=1), (misses < 0.3) @ self.hash_keys


def _remove_each_weight(candidates: Array) -> Array:
    """Remove each weight in turn, once as if its unit were always 0 and once as if it were always 1."""
    reduced = []
    for term_index in range(1, candidates.shape[1]):
        without_weight = np.delete(candidates, term_index, axis=1)
        reduced += [
            without_weight,
            np.column_stack([without_weight[:, 0] + candidates[:, term_index], without_weight[:, 1:]]),
        ]
    return np.concatenate(reduced)
