"""Fixtures that read a table given as text or bytes."""

import pytest

from mlpalg.data.table import read_table


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="t.csv"):
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read_content(write_file):
    return lambda content, **options: read_table(write_file(content), **options)


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    """Make small tables span several blocks."""
    monkeypatch.setattr("mlpalg.data.text.chunks.CHUNK_BYTES", 6000)
    monkeypatch.setattr("mlpalg.data.binary.arrays.BLOCK_VALUE_COUNT", 150)
