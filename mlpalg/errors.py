"""Every error that bad input can cause. Anything else that escapes is a bug.

Messages name Python parameters, never command-line flags. In backticks, `label=`, `gate="sigmoid"` and
`convert(head="sigmoid")` are references, which the command line prints as the flag or command of that name.
"""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType


class MlpalgError(Exception):
    """The base of all errors. The message names the cause and, where there is one, the next step."""


class NetworkError(MlpalgError):
    """A graph that is not a network, or an input that does not fit one."""


class OperandError(MlpalgError):
    """Sound networks on which the operation asked for is not defined."""


class FormatError(MlpalgError):
    """A model file that cannot be read, or a network that a format cannot hold."""


class DataError(MlpalgError):
    """A table or array that cannot be used as it is."""


class CheckError(MlpalgError):
    """An operation ran, and its result does not meet the requirement that the caller set."""


class CellError(DataError):
    """An invalid value in a batch of rows. A table reader converts the indices to a line number and a column name."""

    def __init__(self, message: str, row_index: int = 0, column_index: int = 0) -> None:
        super().__init__(message)
        self.row_index, self.column_index = row_index, column_index


@contextmanager
def prefix_errors(subject: str) -> Iterator[None]:
    """Put `subject: ` before any error raised inside, so that inner code need only state the fault."""
    try:
        yield
    except MlpalgError as error:
        error.args = (f"{subject}: {error}",)
        raise


def format_list(items: Sequence[object], max_count: int = 12) -> str:
    """Join items for a message, cutting a long list short.

    >>> format_list(range(100), max_count=3)
    '0, 1, 2, ... (100 in all)'
    """
    shown = ", ".join(map(str, items[:max_count]))
    return shown if len(items) <= max_count else f"{shown}, ... ({len(items)} in all)"


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun in the singular or the regular plural.

    >>> format_count(1, "row"), format_count(2000, "row")
    ('1 row', '2,000 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def import_extra(module: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise MlpalgError(f"{purpose} needs the {package} package: pip install {package}") from error
