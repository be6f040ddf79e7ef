"""Seeded damage to tables: the result is a one-line error or a table."""

import numpy as np
import pytest

from mlpalg import DataError
from tests.data.test_formats import FILES, X

CHECKSUMMED = ("gzip", "bz2", "xz", "zip", "npz", "npz compressed", "npy in gzip")


def flip_bit(rng, content):
    damaged = bytearray(content)
    damaged[rng.integers(len(content))] ^= 1 << rng.integers(8)
    return bytes(damaged)


def try_reading(read_content, content):
    try:
        table = read_content(content, labels="required")
        labels = table.labels.tolist()
    except DataError as error:
        assert "\n" not in str(error)
        return str(error)
    assert np.isfinite(table.x).all()
    return table.x.tolist(), labels


@pytest.mark.parametrize("kind", [*CHECKSUMMED, "csv", "npy", "npy by columns", "hdf5", "parquet"])
def test_truncation_or_bit_flip_gives_an_error_or_a_table(read_content, rng, kind):
    for _ in range(15):
        cut, flip = (
            try_reading(read_content, bad)
            for bad in (FILES[kind][: rng.integers(len(FILES[kind]))], flip_bit(rng, FILES[kind]))
        )
        assert isinstance(cut, str) or kind == "csv"
        assert isinstance(flip, str) or kind not in CHECKSUMMED or flip[0] == X.tolist()


def test_a_damaged_heap_of_strings_is_refused(read_content):
    """The HDF5 library would never return from an entry of size zero."""
    content = FILES["hdf5 with strings"]
    entry = content.index(b"GCOL") + 16
    assert "a global heap" in try_reading(read_content, content[:entry] + bytes(16) + content[entry + 16 :])
