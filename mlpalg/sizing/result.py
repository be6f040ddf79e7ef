"""The result of a search."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from mlpalg.sizing.decimals import format_all_exact, format_exact
from mlpalg.sizing.problem import Array, Problem
from mlpalg.sizing.witness import Witness

if TYPE_CHECKING:
    from mlpalg.model.network import Network


class SearchStep(NamedTuple):
    """The verdict on one unit count, and the method that reached it."""

    units: int
    verdict: Literal["too few", "enough", "open"]
    reason: str


@dataclass(frozen=True, eq=False)
class Sizing:
    """The minimum number of units lies between `lower_bound` and `units`, inclusive.

    Each target is within `epsilon` of `constant` plus the `weights` of the units that are 1 in its row of `codes`.
    """

    lower_bound: int
    steps: tuple[SearchStep, ...]
    _problem: Problem = field(repr=False)
    _witness: Witness = field(repr=False)

    @property
    def units(self) -> int:
        return self._witness.units

    @property
    def proved(self) -> bool:
        """Whether `units` is proved to be the minimum."""
        return self.lower_bound == self.units

    @property
    def targets(self) -> int:
        """The number of targets, repeats included."""
        return len(self._problem.rows)

    @property
    def epsilon(self) -> Fraction:
        return self._problem.tolerance

    @property
    def constant(self) -> Fraction:
        return self._witness.constant / self._problem.scale

    @property
    def weights(self) -> tuple[Fraction, ...]:
        """The weights, which are positive and ascending."""
        return tuple(weight / self._problem.scale for weight in self._witness.weights)

    @property
    def codes(self) -> Array:
        """Zeros and ones, targets × units, with the targets in the order given."""
        return self._witness.codes[self._problem.rows].view("u1")

    @property
    def fitted(self) -> list[Fraction]:
        """The formula's value for each target."""
        fitted, denominator = self._witness.evaluate()
        return [Fraction(value, denominator * self._problem.scale) for value in fitted[self._problem.rows]]

    @property
    def formula(self) -> str:
        terms = [f"{format_exact(weight)} u{unit}" for unit, weight in enumerate(self.weights, 1)]
        return "y = " + " + ".join([format_exact(self.constant), *terms])

    def format_rows(self) -> list[tuple[str, str, str, str]]:
        """Return each target with its code, fitted value and error, as exact text."""
        problem, (fitted, denominator) = self._problem, self._witness.evaluate()
        columns = (
            format_all_exact(problem.values, problem.scale),
            [code.tobytes().decode() for code in self._witness.codes.view("u1") + ord("0")],
            format_all_exact(fitted, denominator * problem.scale),
            format_all_exact(fitted - problem.values * denominator, denominator * problem.scale),
        )
        distinct = list(zip(*columns, strict=True))
        return [distinct[row] for row in problem.rows.tolist()]

    @property
    def code_columns(self) -> dict[str, Array]:
        """`codes` as the columns u1, u2, ... A table needs a column, so zero units give one that is always 0."""
        codes = self.codes if self.units else np.zeros((self.targets, 1), dtype=np.uint8)
        return {f"u{unit}": column for unit, column in enumerate(codes.T, 1)}

    def to_network(self) -> Network:
        """Return the output layer as a float32 regression network on the inputs in `code_columns`.

        Raise MlpalgError if float32 cannot represent the targets, or loses the differences between them.
        """
        from mlpalg.sizing.head import build_head, check_rounding_errors

        network = build_head(self.constant, self.weights or [Fraction(0)], self.epsilon, list(self.code_columns))
        if self.units:
            check_rounding_errors(self.measure_errors(network), self._round_targets(), float(self.epsilon))
        return network

    def measure_errors(self, network: Network) -> Array:
        """Return the absolute error of `network` at each target, given that target's code as its input."""
        outputs = network(np.column_stack(list(self.code_columns.values())))
        differences = outputs[:, 0] - self._round_targets()
        errors = np.abs(differences)
        return np.asarray(errors)

    def _round_targets(self) -> Array:
        return np.asarray(self._problem.values / self._problem.scale, dtype=np.float64)[self._problem.rows]

    def as_dict(self) -> dict[str, object]:
        """Return plain data for JSON, with the numbers as exact text."""
        return {
            "units": self.units,
            "lower_bound": self.lower_bound,
            "proved": self.proved,
            "epsilon": format_exact(self.epsilon),
            "constant": format_exact(self.constant),
            "weights": list(map(format_exact, self.weights)),
            "steps": [step._asdict() for step in self.steps],
            "codes": self.codes.tolist(),
        }

    def __repr__(self) -> str:
        size = (
            f"{self.units} units, proved" if self.proved else f"{self.lower_bound} to {self.units} units, not settled"
        )
        return f"<Sizing within {format_exact(self.epsilon)}: {size}>"
