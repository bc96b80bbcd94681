"""The command line, as data."""

from functools import cache

from typer.main import get_command

from perdure.surfaces.cli.app import COMMANDS, load


@cache
def commands():
    """Each command's parameters, under a name such as "run" or "pack build"."""
    found = {}
    for command in (command for group in COMMANDS.values() for command in group):
        parser = get_command(load(command))
        found[command.name] = parser.params
        for name, subcommand in getattr(parser, "commands", {}).items():
            found[f"{command.name} {name}"] = subcommand.params
    return found


def flags(command):
    names = (name for each in commands()[command] for name in each.opts + each.secondary_opts)
    return {name for name in names if name.startswith("-")}
