"""The options and size limits that all readers share."""

import io
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mlpalg.errors import FormatError, MlpalgError, NetworkError
from mlpalg.expansion import compute_expansion_limit
from mlpalg.files import PathLike

MAX_PARAMETERS = 1_000_000_000
MAX_WIDTH = 1_000_000
MAX_LAYERS = 1_000_000
MAX_NESTING = 50
MAX_TEXT_BYTES = 1 << 28
MAX_UNITS = 100_000_000  # in all layers together

_OPTION_SCOPE = "`architecture=` is for bare Keras weights; `activations=` and `layers=` are for weights without one."
_GENERATED_NAME = re.compile(r"(?i:inputs?|input_layer|args?|keras_tensor|\w+::\w+|)[\d_.:]*")


class ReadOptions:
    """The path of a model file, and the arguments of `load` that supply what the file does not store.

    Accessing `architecture`, `activations` or `layers` marks that option as used, and `load` refuses an option that
    the reader left unused. A reader therefore accesses an option only on a code path where it takes effect.
    """

    def __init__(
        self,
        path: Path | None = None,
        architecture: Path | None = None,
        activations: Sequence[str] | None = None,
        layers: Sequence[str] | None = None,
    ) -> None:
        self.path = path  # None for a stream
        self.ignored_tensors: list[str] = []  # a reader appends the names of the tensors that it leaves out
        self.ignored_steps: list[str] = []  # likewise for preprocessing steps that are saved beside the network
        self._architecture, self._activations, self._layers = architecture, activations, layers
        arguments = {"architecture": architecture, "activations": activations, "layers": layers}
        self._unused_names = {name for name, value in arguments.items() if value is not None}

    @property
    def architecture(self) -> Path | None:
        self._unused_names.discard("architecture")
        return self._architecture

    @property
    def activations(self) -> Sequence[str] | None:
        self._unused_names.discard("activations")
        return self._activations

    @property
    def layers(self) -> Sequence[str] | None:
        """Layer names, from input to output."""
        self._unused_names.discard("layers")
        return self._layers

    def check_all_used(self) -> None:
        """Raise FormatError if an option was given and never accessed."""
        if self._unused_names:
            references = " and ".join(f"`{name}=`" for name in sorted(self._unused_names))
            raise FormatError(f"{references} would have no effect on this file. {_OPTION_SCOPE}")


@contextmanager
def open_seekable(source: PathLike | BinaryIO) -> Iterator[BinaryIO]:
    """Open a path or wrap a stream. A pipe is read into memory."""
    if not isinstance(source, str | os.PathLike):
        yield io.BytesIO(source.read())
        return
    with Path(source).open("rb") as stream:
        yield stream if stream.seekable() else io.BytesIO(stream.read())


@contextmanager
def translate_parser_errors() -> Iterator[None]:
    """Convert any exception that a malformed file causes in a parser to FormatError."""
    try:
        yield
    except NetworkError as error:
        raise FormatError(*error.args) from error
    except MlpalgError, MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise FormatError(error.strerror) from error
        cause = " ".join(str(error).split())[:200]
        raise FormatError(f"it is damaged or malformed ({type(error).__name__}: {cause})") from error


def derive_column_names(names: Sequence[str], width: int) -> tuple[str, ...] | None:
    """Return the tensor `names` as column names if each tensor has width 1 and no name is framework-generated."""
    are_columns = len(set(names)) == len(names) == width > 1
    return tuple(names) if are_columns and not any(map(_GENERATED_NAME.fullmatch, names)) else None


def check_size(subject: str, shape: Sequence[int], limit: int = MAX_PARAMETERS) -> None:
    """Refuse an array by its declared `shape`, before it is allocated."""
    if min(shape, default=0) < 0 or math.prod(shape) > limit:
        raise FormatError(f"{subject} declares the shape {tuple(shape)}; the limit is {limit:,} values")


def check_model_size(unit_count: int, parameter_count: int) -> None:
    """Refuse a model by its totals so far. A short description can repeat a wide layer many times."""
    if unit_count > MAX_UNITS or parameter_count > MAX_PARAMETERS:
        raise FormatError(f"the model exceeds the limit of {MAX_UNITS:,} units or {MAX_PARAMETERS:,} parameters")


def check_expansion(subject: str, stored_size: int, expanded_size: int) -> None:
    """Refuse a decompression bomb by its declared size in bytes."""
    if expanded_size > compute_expansion_limit(stored_size):
        raise FormatError(f"{subject} declares {expanded_size:,} bytes, but the file does not hold that much data")
