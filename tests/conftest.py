"""Fixtures that all tests share."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from mlpalg.cli.main import main

ROOT = Path(__file__).parent.parent


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def shared():
    """The directory of reference files beside the checkout, which the project may not redistribute."""
    directory = ROOT.parent / "shared"
    if not directory.is_dir():
        pytest.skip("the reference files in ../shared are not here")
    return directory


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run `cli("add", "a.h5", ...)` in an empty directory, and check that it ends with exit code `code`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, code=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        return result

    return run_command
