"""Turning the outputs of one head into decisions that saturation cannot change."""

import math
from functools import cached_property

import numpy as np

from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.log_odds import LogOdds
from mlpalg.graph.nodes import Node
from mlpalg.model.output_spec import Head

_TIE_TOLERANCE = 1e-6  # probabilities this close, relative to their size, may differ only by rounding


class DecisionRule:
    """The decisions of a head, given its node and the probabilities that the node holds or implies.

    Logits and log-probabilities do not saturate, so they decide as they are. Probabilities that tie are compared again
    by their log-odds.
    """

    def __init__(self, head: Head, output: Node, probabilities: Node | None) -> None:
        self._head, self._probabilities = head, probabilities
        self._can_saturate = probabilities is output

    @cached_property
    def log_odds(self) -> LogOdds:
        assert self._probabilities is not None
        return LogOdds(self._probabilities)

    def decide(self, rows: Floats, outputs: Floats) -> Integers:
        """Return rows × outputs of 0 or 1 for a multilabel head, and otherwise one decision for each row."""
        if self._head.task == "multilabel":
            return self._apply_threshold(rows, outputs)
        if self._head.width == 1:
            return self._apply_threshold(rows, outputs)[:, 0]
        return self._find_argmax(rows, outputs)

    def _apply_threshold(self, rows: Floats, outputs: Floats) -> Integers:
        if self._head.logits == "softmax":
            return (self.log_odds(rows) > 0).astype(np.int64)
        if not self._can_saturate:
            return (outputs > (0 if self._head.logits else math.log(0.5))).astype(np.int64)
        decisions = (outputs > 0.5).astype(np.int64)
        tied_rows = np.flatnonzero((np.abs(outputs - 0.5) <= _TIE_TOLERANCE).any(axis=1))
        if tied_rows.size:
            decisions[tied_rows] = self.log_odds(rows[tied_rows]) > 0
        return decisions

    def _find_argmax(self, rows: Floats, outputs: Floats) -> Integers:
        decisions = np.asarray(outputs.argmax(axis=1))
        if self._can_saturate:
            maxima = np.take_along_axis(outputs, decisions[:, None], axis=1)
            is_near_maximum = outputs >= maxima * (1 - _TIE_TOLERANCE) - np.finfo(np.float32).tiny
            if np.count_nonzero(is_near_maximum) > len(rows):
                tied_rows = np.flatnonzero(is_near_maximum.sum(axis=1) > 1)
                decisions[tied_rows] = self.log_odds(rows[tied_rows]).argmax(axis=1)
        return decisions
