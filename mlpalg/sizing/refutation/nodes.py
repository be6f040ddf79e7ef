"""Batches of search nodes. The node axis is the last axis of every array.

A node assigns codes to some targets. It encloses all terms (constant, *weights) that fit them in a parallelotope:

    terms = inverse · v / determinant

The first `rank` coordinates of v are the values of the *basis*, affinely independent codes among those assigned, and
lie in [low, high]. The other coordinates are free. A code's *row* (1, bits) · inverse expresses its value in v.

Rounding loses no solution. `inverse`, `determinant` and the rows are minors of a 0/1 matrix, small enough that their
products are exact in floats. Basis values and target intervals lie in [−1, 1], so with u the unit roundoff, a range
computed from r basis values with coefficients λ has an error below (2r + 8)·u·Σ|λ|. Every basis radius and target
interval is widened by `compute_padding`, which is more than twice (2r + 8)·u. As Σλ = 1, the remaining half covers the
few operations that follow.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from mlpalg.sizing.problem import Array
from mlpalg.sizing.witness import enumerate_sums

MAX_UNITS = 10  # minors stay under 1,460, and twice their products under 2²⁴


def compute_padding(dtype: np.dtype[np.floating], units: int) -> float:
    return (2 * units + 16) * float(np.finfo(dtype).eps)  # eps is 2u


@dataclass(frozen=True)
class Nodes:
    """Nodes of one depth and rank. Bit i of `ties` is set while no assigned code distinguishes units i and i + 1."""

    inverse: Array  # terms × coordinates × nodes
    determinant: Array  # positive
    low: Array  # rank × nodes
    high: Array
    targets: Array  # depth × nodes
    codes: Array
    ties: Array

    @property
    def units(self) -> int:
        return len(self.inverse) - 1

    @property
    def depth(self) -> int:
        return len(self.codes)

    @property
    def rank(self) -> int:
        return len(self.low)

    @property
    def free_count(self) -> int:
        return len(self.inverse) - self.rank

    def __len__(self) -> int:
        return len(self.ties)

    def _list_arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    def __getitem__(self, indices: Array | slice) -> Nodes:
        if isinstance(indices, slice):
            return Nodes(*(array[..., indices] for array in self._list_arrays()))
        return Nodes(*(array.take(indices, axis=-1) for array in self._list_arrays()))

    @staticmethod
    def concatenate(parts: list[Nodes]) -> Nodes:
        return Nodes(*(np.concatenate(arrays, axis=-1) for arrays in zip(*map(Nodes._list_arrays, parts), strict=True)))

    def compute_rows(self, codes: Array) -> Array:
        """Return the rows of some codes for each node: ... × nodes gives ... × coordinates × nodes."""
        terms = np.arange(len(self.inverse), dtype=codes.dtype)[:, None]
        design = (((2 * codes[..., None, :] + 1) >> terms) & 1).astype(self.inverse.dtype)
        return np.asarray(np.einsum("...tn,tcn->...cn", design, self.inverse))

    def compute_all_rows(self) -> Array:
        """Return the row of every code: codes × coordinates × nodes."""
        return enumerate_sums(self.inverse)

    def find_undetermined(self, rows: Array) -> Array:
        """Mark the rows with a nonzero free coordinate, whose codes can take any value."""
        return np.asarray((rows[:, self.rank :] != 0).any(axis=1))

    def compute_ranges(self, rows: Array) -> tuple[Array, Array]:
        """Bound the basis part of each row's value, which is the whole value if its free coordinates are zero."""
        basis_rows, half = rows[:, : self.rank], 0.5 / self.determinant
        width = self.high - self.low + 2 * compute_padding(self.low.dtype, self.units)
        center = np.einsum("scn,cn->sn", basis_rows, (self.low + self.high) * half)
        radius = np.einsum("scn,cn->sn", np.abs(basis_rows), width * half)
        return center - radius, center + radius

    def compute_centers(self) -> Array:
        """Return the terms at the center of each parallelotope, terms × nodes."""
        midpoints = (self.low + self.high) / (2 * self.determinant)
        return np.asarray(np.einsum("tcn,cn->tn", self.inverse[:, : self.rank], midpoints))

    def assign_codes(self, targets: Array, codes: Array) -> Nodes:
        """Assign one more code in each node."""
        return replace(
            self,
            targets=np.vstack([self.targets, targets.astype(np.int32)]),
            codes=np.vstack([self.codes, codes.astype(np.int16)]),
            ties=self.ties & ~(codes ^ (codes >> 1)).astype(np.int16),
        )

    def narrow_bounds(self, lows: Array, highs: Array) -> Nodes:
        """Narrow the basis ranges by the assigned targets' intervals, and drop the nodes that violate one."""
        rows = self.compute_rows(self.codes)[:, : self.rank]
        minima, maxima = self.compute_ranges(rows)
        # One coordinate can raise a code from its minimum by at most the slack up to the target's upper end.
        upper_slack, lower_slack = (highs[self.targets] - minima)[:, None], (maxima - lows[self.targets])[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            inverse_slopes = self.determinant / rows
            upper_steps, lower_steps = upper_slack * inverse_slopes, -lower_slack * inverse_slopes
        high = np.fmin(self.high, self.low + np.fmin.reduce(np.maximum(upper_steps, lower_steps), axis=0))
        low = np.fmax(self.low, self.high + np.fmax.reduce(np.minimum(upper_steps, lower_steps), axis=0))
        feasible = (np.minimum(upper_slack, lower_slack) >= 0).all(axis=(0, 1)) & (low <= high).all(axis=0)
        return replace(self, low=low, high=high)[np.flatnonzero(feasible)]

    def extend_basis(self, rows: Array, low: Array, high: Array) -> Nodes:
        """Add to the basis a code whose row, coordinates × nodes, has a free part. May modify `self` in place."""
        inverse, rank = self.inverse, self.rank
        for column in range(rank + 1, len(inverse)):
            swap = np.flatnonzero((rows[rank] == 0) & (rows[column] != 0))
            for array in inverse, rows:
                array[..., rank, swap], array[..., column, swap] = array[..., column, swap], array[..., rank, swap]
        inverse, determinant = _pivot_inverse(inverse, self.determinant, rows, np.full(len(self), rank))
        low, high = np.vstack([self.low, low]), np.vstack([self.high, high])
        return replace(self, inverse=inverse, determinant=determinant, low=low, high=high)

    def improve_basis(self, rows: Array, low: Array, high: Array) -> Nodes:
        """Swap a code whose value is in [low, high] into the basis where that reduces the volume, in place."""
        contributions = np.abs(rows[: self.rank]) * (self.high - self.low)
        improved = np.flatnonzero(contributions.max(axis=0) > (high - low) * self.determinant)
        basis_indices = contributions.take(improved, axis=1).argmax(axis=0)
        self.exchange_basis_codes(improved, basis_indices, rows.take(improved, axis=1), low[improved], high[improved])
        return self

    def exchange_basis_codes(self, indices: Array, basis_indices: Array, rows: Array, low: Array, high: Array) -> None:
        """In the nodes at `indices`, replace a basis code by a dependent code whose value is in [low, high]."""
        inverse, determinant = self.inverse.take(indices, axis=2), self.determinant[indices]
        self.inverse[..., indices], self.determinant[indices] = _pivot_inverse(
            inverse, determinant, rows, basis_indices
        )
        self.low[basis_indices, indices], self.high[basis_indices, indices] = low, high


def create_empty_node(units: int, dtype: np.dtype[np.floating]) -> Nodes:
    """Return a batch of one node with no assignments."""
    return Nodes(
        inverse=np.eye(units + 1, dtype=dtype)[:, :, None],
        determinant=np.ones(1, dtype),
        low=np.empty((0, 1), dtype),
        high=np.empty((0, 1), dtype),
        targets=np.empty((0, 1), np.int32),
        codes=np.empty((0, 1), np.int16),
        ties=np.full(1, (1 << units - 1) - 1, np.int16),
    )


def _pivot_inverse(inverse: Array, determinant: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Make each row's value the coordinate at its column, by a Bareiss step, whose division is exact."""
    nodes = np.arange(len(determinant))
    pivots = rows[columns, nodes]
    kept = inverse[:, columns, nodes] * np.sign(pivots)
    result = inverse * np.abs(pivots)
    result -= kept[:, None] * rows
    result /= determinant
    result[:, columns, nodes] = kept
    return result, np.abs(pivots)
