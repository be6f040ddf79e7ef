"""The rows that a network decides worse or better than a baseline does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlpalg.graph.arrays import Integers, Mask
from mlpalg.metrics.results import DecisionFigures, HeadFigures
from mlpalg.metrics.scorers import HeadBatch

MAX_LISTED_ROW_COUNT = 1000


class WorseRow(NamedTuple):
    """A row that the baseline decides correctly and the network does not.

    Attributes:
        row: The row's index, from 0.
        line: Its line number, if the table is a text file.
    """

    row: int
    line: int | None
    label: str
    decision: str


class RowChanges(NamedTuple):
    """The counts of rows that got worse and better, and the first MAX_LISTED_ROW_COUNT of the former."""

    worse: int
    better: int
    worse_rows: tuple[WorseRow, ...]


class _RecordedRow(NamedTuple):
    row: int
    line: int | None
    head_index: int
    expected: Integers
    decision: Integers


class RowChangeTracker:
    """Compares consecutive batches. A row is correct if every head that makes a decision is correct on it."""

    def __init__(self) -> None:
        self._row_count = self._worse_count = self._better_count = 0
        self._recorded: list[_RecordedRow] = []

    def update(self, new: Sequence[HeadBatch], old: Sequence[HeadBatch], line_numbers: Integers | None) -> None:
        is_head_correct, was_correct = _find_correct_rows(new), _find_correct_rows(old).all(axis=0)
        is_correct = is_head_correct.all(axis=0)
        worse_rows = np.flatnonzero(was_correct & ~is_correct)
        for row in worse_rows[: MAX_LISTED_ROW_COUNT - len(self._recorded)].tolist():
            head_index = int(is_head_correct[:, row].argmin())
            expected, decision = (np.array(np.asarray(values)[row]) for values in new[head_index])
            line = None if line_numbers is None else int(line_numbers[row])
            self._recorded.append(_RecordedRow(self._row_count + row, line, head_index, expected, decision))
        self._worse_count += len(worse_rows)
        self._better_count += int(np.count_nonzero(is_correct & ~was_correct))
        self._row_count += len(is_correct)

    def compute_changes(self, heads: Sequence[HeadFigures]) -> RowChanges | None:
        """Return None if no head makes a decision."""
        if not any(isinstance(head, DecisionFigures) for head in heads):
            return None
        rows = []
        for row, line, head_index, expected, decision in self._recorded:
            head = heads[head_index]
            assert isinstance(head, DecisionFigures)
            prefix = f"{head.name}: " if head.name else ""
            rows.append(
                WorseRow(row, line, prefix + head.describe_decision(expected), head.describe_decision(decision))
            )
        return RowChanges(self._worse_count, self._better_count, tuple(rows))


def _find_correct_rows(batches: Sequence[HeadBatch]) -> Mask:
    """Return heads × rows. A head without decisions is never wrong."""
    is_correct = np.ones((len(batches), len(batches[0].expected)), bool)
    for mask, (expected, decisions) in zip(is_correct, batches, strict=True):
        if decisions is not None:
            mask[:] = (expected == decisions).reshape(len(mask), -1).all(axis=1)
    return is_correct
