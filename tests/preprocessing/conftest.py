"""The raw table of most tests."""

import pytest

from tests.preprocessing.helpers import write_table
from tests.raw_tables import make_frame


@pytest.fixture
def frame(cli, rng):
    return write_table(make_frame(rng))
