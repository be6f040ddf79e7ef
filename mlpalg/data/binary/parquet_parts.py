"""The files of a Parquet data set, and the columns that their directory names hold."""

import re
from pathlib import Path
from urllib.parse import unquote

from mlpalg.errors import DataError

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These keep the files of deleted and updated rows, and list the current ones in a log.
_LOG_PATTERNS = {"Delta Lake": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}


def list_parts(root: Path) -> list[Path]:
    """Return the part files in natural order: part.10 follows part.9. A directory counts once, whatever links to it."""
    parts: list[Path] = []
    visited = set()
    for directory, subdirectories, names in root.walk(on_error=_raise_error, follow_symlinks=True):
        if directory.resolve() in visited:
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        for table_format, pattern in _LOG_PATTERNS.items():
            if any(directory.glob(pattern)):
                raise DataError(f"it holds a table of {table_format}, with deleted rows. Export it as plain Parquet")
        subdirectories[:] = sorted(name for name in subdirectories if not _is_metadata(name))
        parts += [directory / name for name in names if not _is_metadata(name) and _is_part(directory / name)]
    if not parts:
        raise DataError("a directory must hold the parts of a Parquet data set, but this one has no Parquet file")
    return sorted(parts, key=_get_sort_key)


def _raise_error(error: OSError) -> None:
    raise error


def _is_metadata(name: str) -> bool:
    """Follow Spark's convention, as in _SUCCESS and .part-0.crc."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_part(path: Path) -> bool:
    """A file that is only named like Parquet is a damaged part, whose rows must not be lost without an error."""
    if path.suffix.lower() in (".parquet", ".parq", ".pq"):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _get_sort_key(path: Path) -> list[int | str]:
    return [int(token) if token.isdecimal() else token for token in re.split(r"(\d+)", str(path))]


def parse_partition_keys(relative_path: Path) -> dict[str, str]:
    """Return the values of the directories above a part that are named like year=2024."""
    pairs = (name.partition("=") for name in relative_path.parent.parts if "=" in name)
    return {unquote(key): "" if value == _NULL_PARTITION else unquote(value) for key, _, value in pairs}
