"""The `mlpalg` command: the table of subcommands, and how errors become exit codes."""

import importlib
from typing import Any

import click

from mlpalg import __version__
from mlpalg.cli.paths import add_path_check
from mlpalg.cli.process import run_as_process
from mlpalg.cli.references import translate_references
from mlpalg.cli.terminal import fail_check
from mlpalg.errors import CheckError, MlpalgError
from mlpalg.escaping import escape_control_characters

# Heading -> command -> the module of mlpalg.cli that defines it, under the command's name with _ for -.
SECTIONS = {
    "Score and inspect": {
        "accuracy": "accuracy",
        "preprocess": "preprocess",
        "info": "info",
        "predict": "predict",
        "compare": "compare",
        "plot": "plot",
    },
    "Combine binary classifiers": {
        "complement": "logic",
        "add": "logic",
        "intersect": "logic",
        "subtract": "logic",
        "multiply": "logic",
        "expr": "logic",
    },
    "Combine networks": {
        "stack": "structure",
        "average": "structure",
        "fuse": "pruning",
        "compose": "structure",
        "merge": "merge",
        "sketch": "merge",
    },
    "Cut, tune and shrink": {
        "component": "structure",
        "slice": "editing",
        "fix-inputs": "editing",
        "threshold": "editing",
        "calibrate": "editing",
        "prune": "pruning",
        "compress": "compress",
    },
    "Train and size": {
        "train": "train",
        "finetune": "train",
        "train-characteristic": "train_characteristic",
        "min-units": "min_units",
    },
    "Prove and deploy": {
        "verify": "verify",
        "convert": "convert",
        "flatten": "structure",
    },
}
MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}


class Commands(click.Group):
    """Imports only the subcommand that is run, and reports bad input in one line with exit code 1."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        module = importlib.import_module(f"mlpalg.cli.{MODULES[cmd_name]}")
        return add_path_check(getattr(module, cmd_name.replace("-", "_")))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # click suggests only the commands that are already imported
            raise click.NoSuchCommand(error.command_name, possibilities=MODULES, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, MODULES))
        for heading, names in SECTIONS.items():
            commands = [(name, command) for name in names if (command := self.get_command(ctx, name))]
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), command.get_short_help_str(100)) for name, command in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CheckError as error:
            fail_check(translate_references(str(error), ctx))
        except MlpalgError as error:
            lines = translate_references(str(error), ctx).split("\n")
            raise click.ClickException("\n".join(map(escape_control_characters, lines))) from error
        except MemoryError as error:
            raise click.ClickException("out of memory") from error
        except BrokenPipeError:
            raise
        except OSError as error:
            subject = f"{escape_control_characters(str(error.filename))}: " if error.filename else ""
            raise click.ClickException(f"{subject}{error.strerror or error}") from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="mlpalg")
def main() -> None:
    """Score, combine, shrink, verify and export trained multilayer perceptrons.

    Networks may be Keras, ONNX, PyTorch, safetensors or scikit-learn files.

    A file name of - is standard input. Without -o, a network goes to standard output.

    \b
    Example:
      mlpalg complement b.h5 | mlpalg intersect a.h5 - | mlpalg accuracy - test.csv --min 0.9

    \b
    Exit codes: 0 success, 1 bad input or failure, 2 bad usage, 3 a check failed, 4 verify is undecided.
    Completion: eval "$(_MLPALG_COMPLETE=bash_source mlpalg)", or zsh_source, or fish_source.
    """


def run() -> None:
    """The entry point."""
    run_as_process(lambda: main(prog_name="mlpalg"))
