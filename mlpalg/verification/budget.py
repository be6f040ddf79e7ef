"""The time limit, cancellation and progress reporting of one verification."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from mlpalg.errors import OperandError

DEFAULT_TIME_LIMIT = 60.0

type Progress = Callable[[float, str], None]  # receives the completed fraction and a status line


class StopEvent(Protocol):
    """An event of `threading` or `multiprocessing`."""

    def is_set(self) -> bool: ...


class BudgetExhaustedError(Exception):
    """Unwinds a computation at the deadline. It never leaves this package."""


class Budget(NamedTuple):
    start_time: float
    deadline: float
    stop: StopEvent | None = None
    progress: Progress | None = None

    @classmethod
    def start(cls, time_limit: float, stop: StopEvent | None = None, progress: Progress | None = None) -> Budget:
        if math.isnan(time_limit) or time_limit < 0:
            raise OperandError(f"`time_limit=` must not be negative, but is {time_limit}")
        now = time.monotonic()
        return cls(now, now + time_limit, stop, progress)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    @property
    def remaining_seconds(self) -> float:
        return 0.0 if self.stop and self.stop.is_set() else max(self.deadline - time.monotonic(), 0.0)

    def check_deadline(self) -> None:
        if not self.remaining_seconds:
            raise BudgetExhaustedError

    def take_fraction(self, fraction: float) -> Budget:
        """Return a budget that ends after `fraction` of the remaining time."""
        return self._replace(deadline=time.monotonic() + fraction * self.remaining_seconds)

    def report_progress(self, fraction: float, status: str) -> None:
        if self.progress:
            self.progress(fraction, status)


UNLIMITED_BUDGET = Budget(0.0, math.inf)
