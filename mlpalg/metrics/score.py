"""The result of `accuracy`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from mlpalg.metrics.baseline import RowChanges
from mlpalg.metrics.results import HeadFigures, replace_nonfinite
from mlpalg.metrics.thresholds import Check


@dataclass(eq=False, repr=False)
class Score(float):
    """The accuracy or R² of a network on a table, as a float. With several heads, it is the lowest of theirs.

    The figures of that head, such as `confusion` or `rmse`, are attributes too.

    Attributes:
        heads: The figures of each head. `get_head` finds one by name.
        network: The title of the network.
        data: The title of the table.
        notes: What was assumed or looked wrong, for the user to see.
        checks: The verdict on each threshold.
        baseline: The baseline's score on the same rows, with a counterpart of each head in the same order.
        changes: The rows that are decided worse or better than by the baseline.
    """

    heads: tuple[HeadFigures, ...]
    network: str = "the network"
    data: str = "the rows"
    notes: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    baseline: Score | None = None
    changes: RowChanges | None = None

    def __new__(cls, heads: Sequence[HeadFigures], *args: object, **kwargs: object) -> Self:
        return super().__new__(cls, _find_lowest_head(heads).primary)

    def __reduce__(self) -> tuple[object, ...]:
        return Score, (self.heads,), vars(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.lowest_head, name)

    @property
    def lowest_head(self) -> HeadFigures:
        return _find_lowest_head(self.heads)

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def get_head(self, name: str) -> HeadFigures:
        return {head.name: head for head in self.heads}[name]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `accuracy --json` prints."""
        checks = [
            check._asdict() | {"selector": str(check.selector), "value": replace_nonfinite(check.value)}
            for check in self.checks
        ]
        verdict = {"baseline": self._describe_baseline(), "checks": checks, "passed": self.passed}
        return {"network": self.network, "data": self.data, **self._describe_heads(), **verdict}

    def _describe_heads(self) -> dict[str, Any]:
        heads = [{"name": head.name, **head.to_dict()} for head in self.heads if head.name]
        return self.lowest_head.to_dict() | ({"heads": heads} if heads else {})

    def _describe_baseline(self) -> dict[str, Any] | None:
        if self.baseline is None:
            return None
        description = self.baseline._describe_heads() | {"drop": replace_nonfinite(self.baseline - self)}
        if self.changes is None:
            return description
        if len(self.heads) == 1:  # the counts avoid the rounding error of a difference
            description["drop"] = (self.changes.worse - self.changes.better) / self.total
        return description | self.changes._asdict() | {"worse_rows": [row._asdict() for row in self.changes.worse_rows]}


def _find_lowest_head(heads: Sequence[HeadFigures]) -> HeadFigures:
    return min(heads, key=lambda head: -math.inf if math.isnan(head.primary) else head.primary)
