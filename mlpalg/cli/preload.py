"""Overlapping the import of the table parser with the upstream command of a pipeline."""

import importlib
from collections.abc import Sequence
from pathlib import Path

_TEXT_SUFFIXES = {".csv", ".tsv", ".txt"}


def preload_table_parser(network_paths: Sequence[str], table_path: str) -> None:
    """Import the parser of a text table now, if reading a network is about to block on standard input."""
    if "-" in network_paths and _TEXT_SUFFIXES.intersection(Path(table_path.lower()).suffixes):
        importlib.import_module("mlpalg.data.text.reader")
