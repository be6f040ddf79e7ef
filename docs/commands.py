"""Print the command reference, from each command's --help. `make docs` writes it to commands.md."""

from collections.abc import Iterator

import click

from mlpalg.cli.main import main


def format_sections(context: click.Context) -> Iterator[str]:
    """Yield the help of the context's command, and of its subcommands."""
    yield f"```text\n{context.get_help()}\n```"
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            child = click.Context(group.get_command(context, name), info_name=name, parent=context)
            yield f"## {child.command_path.removeprefix('mlpalg ')}"
            yield from format_sections(child)


def format_reference() -> str:
    root = click.Context(main, info_name="mlpalg", terminal_width=100, **main.context_settings)
    return "\n\n".join(["# Commands", "Generated from `--help` by `make docs`.", *format_sections(root)])


if __name__ == "__main__":
    print(format_reference())
