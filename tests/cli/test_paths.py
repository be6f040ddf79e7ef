"""No output of any command destroys an input or a file of another kind."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import click
import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import mlpalg
from mlpalg.cli import options
from mlpalg.cli.main import main
from mlpalg.cli.paths import FileType, OutputFile, add_path_check
from tests.nets import sample_network


@pytest.fixture(autouse=True)
def create_files(cli, rng):
    for name in "a.h5", "b.h5":
        mlpalg.save(sample_network(rng, inputs=2), name)
    Path("test.csv").write_text("u,v,label\n1,2,0\n3,4,1\n")
    Path("targets.csv").write_text("price\n1\n2\n4\n")
    Path("README.md").write_text("# Title\n")
    Path("notes").write_text("Retrain in May.\nAsk for more rows.\n")
    Path("symlink.csv").symlink_to("test.csv")
    Path("hardlink.csv").hardlink_to("test.csv")
    Path("model").write_bytes(Path("a.h5").read_bytes())
    Path("table").write_bytes(Path("test.csv").read_bytes())
    Path("directory").mkdir()
    with h5py.File("arrays.h5", "w") as file:
        file.update(x=np.eye(2), y=[0, 1])


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def iterate_parameters(command):
    yield from ((command.name, parameter) for parameter in command.params)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from iterate_parameters(command.get_command(context, name))


def test_every_path_parameter_declares_its_role():
    for command_name, parameter in iterate_parameters(main):
        if isinstance(parameter.type, click.Path | click.File) or parameter.metavar in ("FILE", "PATH", "NET", "DATA"):
            assert isinstance(parameter.type, FileType), (command_name, parameter.name)
        if "-o" in parameter.opts or parameter.metavar == "OUT":
            assert isinstance(parameter.type, OutputFile), (command_name, parameter.name)


@pytest.mark.parametrize(
    ("command_line", "exit_code", "message"),
    [
        ("predict a.h5 test.csv -o test.csv", 2, "overwrite the input"),
        ("predict a.h5 test.csv -o directory/../test.csv", 2, "overwrite the input"),
        ("predict a.h5 test.csv -o symlink.csv", 2, "overwrite the input"),
        ("predict a.h5 symlink.csv -o hardlink.csv", 2, "overwrite the input"),
        ("predict model test.csv -o model", 2, "overwrite the input"),
        ("min-units targets.csv --codes targets.csv", 2, "overwrite the input"),
        ("accuracy a.h5 table --junit table", 2, "overwrite the input"),
        ("train arrays.h5 -o arrays.h5", 2, "overwrite the input"),
        ("expr ~x x=table -o table", 2, "overwrite the input"),
        ("convert directory -o directory/model.weights.h5", 2, "inside the input directory"),
        ("accuracy a.h5 test.csv --junit new --markdown directory/../new", 2, "the same file"),
        ("accuracy a.h5 test.csv --junit - --markdown -", 2, "standard output"),
        ("complement a.h5 -o ''", 2, "is empty"),
        ("accuracy --markdown a.h5 b.h5 test.csv", 1, "as .h5"),
        ("accuracy --markdown model b.h5 test.csv", 1, "is a network, not a report"),
        ("accuracy a.h5 test.csv --junit table", 1, "is a table, not a report"),
        ("predict a.h5 test.csv -o model", 1, "is a network, not a table"),
        ("predict a.h5 test.csv -o notes", 1, "not a table"),
        ("complement a.h5 -o table", 1, "is a table, not a network"),
        ("complement a.h5 -o arrays.h5", 1, "is a table, not a network"),
        ("complement a.h5 -o notes", 1, "not a network"),
        ("accuracy a.h5 test.csv --markdown README.md", 1, "is a document, not a report"),
        ("complement a.h5 -o test.csv", 1, "as .csv"),
        ("complement a.h5 -o new.MLMODEL", 1, "as .mlmodel"),
        ("complement missing.h5 -o new.tflite", 1, "as .tflite"),
        ("min-units targets.csv --codes new.parquet", 1, "as .parquet"),
    ],
)
def test_destructive_output_is_refused(cli, command_line, exit_code, message):
    expected = read_all_files()
    assert message in cli(*shlex.split(command_line), code=exit_code).stderr
    assert read_all_files() == expected


@pytest.mark.parametrize("arguments", ["- -o test.csv < test.csv", "test.csv >> test.csv"])
def test_redirected_stream_is_recognized_as_the_input_file(arguments):
    expected = read_all_files()
    result = subprocess.run(f"{sys.executable} -m mlpalg predict a.h5 {arguments}", shell=True, capture_output=True)
    assert result.returncode == 2 and b"overwrite the input" in result.stderr
    assert read_all_files() == expected


@pytest.mark.parametrize(
    "command_line",
    [
        "complement a.h5 -o",
        "predict a.h5 test.csv -o",
        "accuracy a.h5 test.csv --markdown",
        "accuracy a.h5 test.csv --junit",
        "min-units targets.csv --codes",
    ],
)
def test_output_replaces_an_empty_file_its_previous_output_and_a_device(cli, command_line):
    Path("output").touch()
    for path in "output", "output", os.devnull:
        cli(*command_line.split(), path)
    assert Path("output").stat().st_size > 0


@pytest.mark.parametrize("path", ["a.h5", "new.onnx", "new.safetensors"])
def test_network_replaces_an_input_network(cli, rng, path):
    rows = rng.normal(size=(5, 2))
    expected = 1 - mlpalg.load("a.h5")(rows)
    cli("convert", "a.h5", "-o", path)
    cli("complement", path, "-o", path)
    np.testing.assert_allclose(mlpalg.load(path)(rows), expected, atol=1e-6)


def test_subcommand_of_a_group_is_checked():
    group = click.Group()

    @group.command("copy")
    @click.argument("source", type=options.INPUT_FILE)
    @click.option("-o", "output", type=options.CSV_OUTPUT)
    def copy_table(source, output):
        Path(output).write_text(source)

    result = CliRunner().invoke(add_path_check(group), ["copy", "test.csv", "-o", "test.csv"])
    assert result.exit_code == 2 and "overwrite the input" in result.stderr
