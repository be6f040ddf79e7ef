"""How far the decisions and outputs of two networks differ, accumulated over batches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.model.label_mapping import list_class_names, list_output_names
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head


class DecisionAgreement(NamedTuple):
    """On how many rows the first network made a decision, and on how many of those the second agreed."""

    rows: int
    agreed: int

    @property
    def share(self) -> float:
        return self.agreed / self.rows


def makes_decisions(network: Network) -> bool:
    """Return whether a single-head network decides. Several outputs of an unknown task decide by their argmax."""
    if network.outputs == 1 or network.task in ("multilabel", "regression"):
        return network.probabilities is not None
    return True


def list_decision_columns(head: Head, prefix: str = "") -> list[list[str]]:
    """Name the values of each column of a head's decisions: one column of classes, or two values for each label."""
    if head.task == "multilabel":
        return [[f"not {prefix}{name}", prefix + name] for name in list_output_names(head)]
    names = list_class_names(head, ("no", "yes")) if head.width == 1 else list_output_names(head)
    return [[prefix + name for name in names]]


class AgreementState:
    """The agreement on each decision. A network that never makes a rare decision still agrees on nearly all rows.

    Args:
        columns: For each column of decisions, the name of each value, as `list_decision_columns` returns them.
    """

    def __init__(self, columns: Sequence[Sequence[str]]) -> None:
        self._names = [name for column in columns for name in column]
        self._offsets = np.cumsum([0, *map(len, columns)])[:-1]
        self._counts = np.zeros((2, len(self._names)), np.int64)
        self._row_count = self._agreed_row_count = 0

    def update(self, first: Integers, second: Integers) -> None:
        """Add rows × columns of each network's decisions."""
        indices, is_equal = first + self._offsets, first == second
        self._counts[0] += np.bincount(indices.ravel(), minlength=len(self._names))
        self._counts[1] += np.bincount(indices[is_equal], minlength=len(self._names))
        self._row_count += len(first)
        self._agreed_row_count += int(is_equal.all(axis=1).sum())

    @property
    def agreement(self) -> float | None:
        """The share of rows on which all decisions are equal, or None if there are no decisions."""
        return self._agreed_row_count / self._row_count if self._names and self._row_count else None

    @property
    def by_decision(self) -> dict[str, DecisionAgreement]:
        """The counts for each decision that the first network made."""
        counts = zip(self._names, *self._counts.tolist(), strict=True)
        return {name: DecisionAgreement(rows, agreed) for name, rows, agreed in counts if rows}


class DifferenceState:
    """The largest, mean and root-mean-square absolute difference between two sequences of arrays."""

    def __init__(self) -> None:
        self.max_difference = self._sum = self._squared_sum = 0.0
        self._count = 0

    @np.errstate(over="ignore")
    def update(self, first: Floats, second: Floats) -> Floats:
        """Add two arrays of one shape, and return their absolute differences in float64."""
        differences: Floats = np.abs(np.subtract(first, second, dtype=np.float64))
        self.max_difference = max(self.max_difference, float(differences.max(initial=0)))
        self._sum += float(differences.sum())
        self._squared_sum += float(np.square(differences).sum())
        self._count += differences.size
        return differences

    @property
    def mean_difference(self) -> float:
        return self._sum / self._count

    @property
    def rms_difference(self) -> float:
        return float((self._squared_sum / self._count) ** 0.5)
