"""A full disk or a kill at each step of each writer."""

import errno
import os
import resource
from functools import partial
from pathlib import Path

import pytest

import mlpalg
from tests.nets import sample_network

COMMANDS = {
    "convert NET.h5 -o out.c": 0,
    "convert NET.h5 -o out.keras": 0,
    "convert NET.h5 -o out.onnx": 0,
    "convert NET.h5 -o out.safetensors": 0,
    "convert NET.h5 --like NET.safetensors -o out.safetensors": 0,
    "predict NET.h5 NET.csv -o out.csv": 0,
    "predict NET.h5 NET.csv -o out.npy": 0,
    "plot NET.h5 --xlim 0,1 --ylim 0,1 -o out.svg": 0,
    "min-units NET.csv --column 0 --codes out.csv": 0,
    "verify bounds NET.h5 --box-from NET.csv --min 2 --precision 1 --counterexample out.csv": 3,
}


def read_outputs(pattern="out.*"):
    return {path.name: path.read_bytes() for path in Path().glob(pattern)}


@pytest.fixture(params=COMMANDS)
def rewrite_outputs(request, cli, rng):
    """Write the outputs for one network. Return a function that runs the same command on another."""
    for name, width in ("old", 2), ("new", 3):
        network = sample_network(rng, inputs=width, depth=1)
        for suffix in ".h5", ".safetensors":
            mlpalg.save(network, name + suffix)
        Path(f"{name}.csv").write_text("".join(f"{','.join([str(value)] * width)}\n" for value in range(width)))
    cli(*request.param.replace("NET", "old").split(), code=COMMANDS[request.param])
    return lambda code=COMMANDS[request.param]: cli(*request.param.replace("NET", "new").split(), code=code)


def intercept_calls(monkeypatch, callback):
    """Call `callback` before each fsync and rename."""

    def call_intercepted(function, *arguments):
        callback()
        function(*arguments)

    for name in "fsync", "replace":
        monkeypatch.setattr(os, name, partial(call_intercepted, getattr(os, name)))


def test_failure_at_any_step_leaves_the_old_files(rewrite_outputs, monkeypatch):
    old_outputs, old_directory, limits = read_outputs(), read_outputs("*"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(max(old_outputs.values(), key=len)) // 2, limits[1]))
    try:
        message = rewrite_outputs(code=1).stderr
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write out." in message and "File too large" in message and read_outputs("*") == old_directory

    pending_errors, snapshots = iter(()), []

    def raise_pending_error():
        snapshots.append(read_outputs())
        if error := next(pending_errors, None):
            raise error

    intercept_calls(monkeypatch, raise_pending_error)
    for step in range(2 if len(old_outputs) == 1 else 6):
        pending_errors = iter([*[None] * step, OSError(errno.ENOSPC, "No space left on device")])
        assert "No space left" in rewrite_outputs(code=1).stderr
        assert read_outputs("*") == old_directory
    rewrite_outputs()
    new_outputs = read_outputs()
    assert all(new_outputs[name] != contents for name, contents in old_outputs.items())
    for snapshot in snapshots:  # what SIGKILL would leave: whole files, and never an old one beside a new one
        assert snapshot.items() <= old_outputs.items() or snapshot.items() <= new_outputs.items()
        assert snapshot or len(old_outputs) > 1
