"""Several files are replaced together or not at all."""

import itertools
import os
from pathlib import Path

import pytest

from mlpalg.errors import MlpalgError
from mlpalg.files import replace_files


def read_directory(directory):
    return {path: path.read_bytes() for path in directory.iterdir()}


def test_all_files_are_replaced(tmp_path):
    (tmp_path / "model.c").write_bytes(b"old source")
    expected = {tmp_path / "model.c": b"source", tmp_path / "model.h": b"header"}
    replace_files(expected)
    assert read_directory(tmp_path) == expected


@pytest.mark.parametrize("error", [OSError("I/O error"), KeyboardInterrupt()])
@pytest.mark.parametrize("failing_call_index", range(3))
def test_failed_rename_restores_all_files(tmp_path, monkeypatch, failing_call_index, error):
    (tmp_path / "model.h").write_bytes(b"old header")
    expected, call_indices = read_directory(tmp_path), itertools.count()

    def replace_or_fail(source, target):
        if next(call_indices) == failing_call_index:
            raise error
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises((MlpalgError, KeyboardInterrupt)):
        replace_files({tmp_path / "model.c": b"source", tmp_path / "model.h": b"header"})
    assert read_directory(tmp_path) == expected


def test_old_content_survives_a_failed_rollback(tmp_path, monkeypatch):
    paths = [tmp_path / "model.c", tmp_path / "model.h"]
    for path in paths:
        path.write_text(f"old {path.name}")
    call_indices = itertools.count()

    def replace_once(source, target):
        if next(call_indices):
            raise OSError("No space left on device")
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "replace", replace_once)
    with pytest.raises(MlpalgError):
        replace_files(dict.fromkeys(paths, b"new"))
    assert sorted(read_directory(tmp_path).values()) == [b"old model.c", b"old model.h"]
