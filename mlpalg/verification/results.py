"""What the verification functions return."""

import math
from typing import Any, Literal, NamedTuple

from mlpalg.verification.space import RawRow

type Verdict = Literal["proved", "violated", "unknown"]


class Example(NamedTuple):
    """A raw row, and the outputs of `predict` for it: of both networks side by side, if a statement has two."""

    input: RawRow
    output: tuple[float, ...]


class Verification(NamedTuple):
    """The verdict on one statement. The margin of an input is the amount by which it satisfies the statement.

    Attributes:
        counterexample: An input that violates the statement, if `result` is "violated".
        nearest: The input with the least margin that was found, if `result` is "unknown".
        nearest_margin: Its margin. Where a sigmoid or softmax is compared, margins are in logits.
        margin_bound: A proved lower bound on the margin of every input, if `result` is "unknown" and there is one.
        domains: The number of subproblems that were bounded.
        features: A name for each value of an input.
        notes: What was assumed in reading a table.
    """

    result: Verdict
    seconds: float
    counterexample: Example | None = None
    nearest: Example | None = None
    nearest_margin: float | None = None
    margin_bound: float | None = None
    domains: int = 0
    features: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        """Whether the statement is proved, so that `assert verify_implies(...)` means what it says."""
        return self.result == "proved"

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        examples = {"counterexample": self.counterexample, "nearest": self.nearest}
        return self._asdict() | {key: example and example._asdict() for key, example in examples.items()}


def keep_finite(value: float) -> float | None:
    """Return None in place of an infinity or NaN, which JSON cannot hold."""
    return float(value) if math.isfinite(value) else None
