"""Translating the Python parameters and functions that library messages name into flags and commands."""

import re
import shlex

import click

_ARGUMENT = r'(\w+)=("[^"`]*"|\[[^\]`]*\]|[\w.+-]*)'
_PARAMETER_REFERENCE = re.compile(rf"`{_ARGUMENT}`")
_CALL_REFERENCE = re.compile(r"`(\w+)\(([^`]*)\)`")


def translate_references(message: str, context: click.Context) -> str:
    """Replace `label=` by --label, and `convert(head="sigmoid")` by 'mlpalg convert --head sigmoid'."""
    root = context.find_root()
    group = root.command

    def find_command(name: str | None) -> click.Command | None:
        return group.get_command(root, name.replace("_", "-")) if name and isinstance(group, click.Group) else None

    def translate_parameter(match: re.Match[str]) -> str:
        return _format_option(find_command(root.invoked_subcommand), match[1], match[2])

    def translate_call(match: re.Match[str]) -> str:
        is_load = match[1] == "load"  # its parameters are options of convert
        command = find_command("convert" if is_load else match[1])
        if command is None:
            return match[0]
        options = [_format_option(command, name, value) for name, value in re.findall(_ARGUMENT, match[2])]
        if is_load:
            return " ".join(["mlpalg convert IN", *options, "-o OUT"])
        return f"'{' '.join(['mlpalg', str(command.name), *options])}'"

    return _CALL_REFERENCE.sub(translate_call, _PARAMETER_REFERENCE.sub(translate_parameter, message))


def _format_option(command: click.Command | None, parameter_name: str, value: str) -> str:
    """Return the flag of the command's option with that destination, or else the name as a flag, with its value."""
    options = [option for option in (command.params if command else []) if isinstance(option, click.Option)]
    flags = [max(option.opts, key=len) for option in options if option.name == parameter_name]
    flag = flags[0] if flags else f"--{parameter_name.replace('_', '-')}"
    if value in ("True", "False"):
        return flag if value == "True" else f"--no-{flag.removeprefix('--')}"
    argument = re.sub(r'["\[\]]', "", value).replace(", ", ",")
    return f"{flag} {shlex.quote(argument)}" if argument else flag
