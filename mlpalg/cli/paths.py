"""Parameter types that declare a command's files, and the check of those files that precedes every command."""

import copy
import functools
import io
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import click

from mlpalg.errors import FormatError, prefix_errors
from mlpalg.formats.file_kinds import FileKind, check_destination, detect_file_kind, get_suffix_kind


class FileType(click.Path):
    """A path, or - for a standard stream. A missing file is bad input, not bad usage, so its reader reports it."""

    def __init__(self) -> None:
        super().__init__(allow_dash=True, readable=False)

    def get_path(self, value: str) -> str:
        return value


class InputFile(FileType):
    """A file or directory that the command reads."""


class NamedInputFile(InputFile):
    """An input given as NAME=PATH, or as PATH alone."""

    def get_path(self, value: str) -> str:
        return value.split("=", 1)[-1]


class OutputFile(FileType):
    """A file of the given `kind` that the command writes, in a format that one of `suffixes` names."""

    def __init__(self, kind: FileKind, *suffixes: str) -> None:
        super().__init__()
        self.kind, self.suffixes = kind, suffixes

    def check_suffix(self, path: Path) -> None:
        if get_suffix_kind(path) and path.suffix.lower() not in self.suffixes:
            raise FormatError(
                f"mlpalg does not write this {self.kind} as {path.suffix}. Use one of {', '.join(self.suffixes)}."
            )


class NetworkOutputFile(OutputFile):
    """A network that the command writes, in any format that `mlpalg.save` has a writer for."""

    def __init__(self) -> None:
        super().__init__("network")

    def check_suffix(self, path: Path) -> None:
        from mlpalg.formats.files import get_format_suffix

        get_format_suffix(path)


class _Output(NamedTuple):
    flag: str
    path: str
    type: OutputFile


def add_path_check(command: click.Command) -> click.Command:
    """Return a copy of `command` that checks its path parameters before it runs, as do its subcommands."""
    checked_command = copy.copy(command)
    if isinstance(checked_command, click.Group):
        checked_command.commands = {name: add_path_check(child) for name, child in checked_command.commands.items()}
    if callback := command.callback:

        @functools.wraps(callback)
        def check_and_run(**arguments: Any) -> Any:
            _check_paths(click.get_current_context())
            return callback(**arguments)

        checked_command.callback = check_and_run
    return checked_command


def _check_paths(context: click.Context) -> None:
    input_paths, outputs = [], []
    for parameter, path in _iterate_paths(context):
        if isinstance(parameter.type, OutputFile):
            outputs.append(_Output(parameter.opts[0], path, parameter.type))
        else:
            input_paths.append(path)
    _check_standard_input(input_paths)
    _check_standard_output(outputs, as_json=context.params.get("as_json", False))
    for first, second in combinations(outputs, 2):
        identity = _identify_file(first.path, sys.stdout)
        if identity and identity == _identify_file(second.path, sys.stdout):
            raise click.UsageError(f"{first.flag} and {second.flag} name the same file")
    for output in outputs:
        for input_path in input_paths:
            _check_input_preserved(input_path, output)
        if output.path != "-":
            with prefix_errors(f"cannot write {output.path}"):
                output.type.check_suffix(Path(output.path))
                check_destination(output.path, output.type.kind)


def _iterate_paths(context: click.Context) -> Iterator[tuple[click.Parameter, str]]:
    for parameter in context.command.params:
        value = context.params.get(parameter.name or "")
        if isinstance(parameter.type, FileType) and value is not None:
            for item in value if isinstance(value, tuple) else [value]:
                if not (path := parameter.type.get_path(item)):
                    raise click.BadParameter("the path is empty", context, parameter)
                yield parameter, path


def _check_standard_input(input_paths: Sequence[str]) -> None:
    if input_paths.count("-") > 1:
        raise click.UsageError("standard input (-) can stand for only one file")
    if "-" in input_paths and sys.stdin.isatty():
        raise click.UsageError("- reads standard input, but nothing is piped in")


def _check_standard_output(outputs: Sequence[_Output], as_json: bool) -> None:
    piped_outputs = [output for output in outputs if output.path == "-"]
    flags = [output.flag for output in piped_outputs] + (["--json"] if as_json else [])
    if len(flags) > 1:
        raise click.UsageError(f"only one of {' and '.join(flags)} can use standard output: give {flags[0]} OUT")
    if any(output.type.kind == "network" for output in piped_outputs) and sys.stdout.isatty():
        raise click.UsageError("a network is binary: give -o OUT, or pipe it to another command")


def _check_input_preserved(input_path: str, output: _Output) -> None:
    """Raise if `output` would modify the input. Only a network may replace an input, and only another network."""
    identity = _identify_file(output.path, sys.stdout)
    if identity is None:
        return
    if input_path != "-" and (directory := Path(input_path)).is_dir():
        is_inside = output.path != "-" and Path(output.path).resolve().is_relative_to(directory.resolve())
        if is_inside or any(identity == _identify_file(str(child), sys.stdin) for child in directory.iterdir()):
            raise click.UsageError(f"{output.flag} {output.path!r} is inside the input directory {input_path!r}")
    elif identity == _identify_file(input_path, sys.stdin):
        file = Path(output.path)
        if not (output.type.kind == "network" and output.path != "-" and detect_file_kind(file) == "network"):
            raise click.UsageError(f"{output.flag} {output.path!r} would overwrite the input {input_path!r}")


def _identify_file(path: str, standard_stream: TextIO) -> tuple[int, int] | Path | None:
    """Return a key that is equal for all names of a regular file, existing or not. Devices and pipes have none."""
    try:
        file = standard_stream.fileno() if path == "-" else path
        status = os.stat(file)  # noqa: PTH116  # pathlib takes no descriptor
    except io.UnsupportedOperation:  # an in-memory stream
        return None
    except OSError:
        return Path(path).resolve()
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
