"""Reading a pickle or joblib file."""

import io
from pathlib import Path
from typing import Any, BinaryIO

from mlpalg.formats.pickles.budget import Budget
from mlpalg.formats.pickles.compression import decompress_bytes
from mlpalg.formats.pickles.parser import parse_pickle
from mlpalg.formats.reading import translate_parser_errors


def read_pickle(stream: BinaryIO, path: Path | None = None) -> Any:
    """Return the object in a pickle or joblib file as plain values, arrays and records, or raise FormatError.

    `path` is the file's path, if it has one. joblib before 0.10 stores arrays in files beside it.

    >>> read_pickle(io.BytesIO(b"cfractions\\nFraction\\n(I1\\nI3\\ntR."))
    <fractions.Fraction>
    """
    with translate_parser_errors():
        data = decompress_bytes(stream.read())
        return parse_pickle(io.BytesIO(data), Budget(len(data)), path.parent if path else None)
