"""Progress callbacks."""

from collections.abc import Callable

ProgressCallback = Callable[[float, str], None]  # takes the completed fraction and a status text


def ignore_progress(fraction: float, status: str) -> None:
    """No-op progress callback."""


def scale_progress(progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    """Return the callback for a stage that advances `progress` from `start` to `end`."""
    return lambda fraction, status: progress(start + fraction * (end - start), status)
