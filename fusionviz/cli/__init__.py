"""The `fusionviz` command."""

import sys
from pathlib import Path

from fusionviz.cli import commands, comparing, running  # noqa: F401 (they add their commands)
from fusionviz.cli.application import app
from fusionviz.cli.printing import print_error
from fusionviz.ir.errors import FusionvizError

BAD_INPUT = 2


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        app(_with_command(arguments), prog_name="fusionviz")
    except FusionvizError as error:
        print_error(str(error))
        sys.exit(BAD_INPUT)


def _with_command(arguments: list[str]) -> list[str]:
    """`explore` may be left out. A bare word that is no file is more likely a misspelt command."""
    first = arguments[0] if arguments else "--"
    names = [command.callback.__name__ for command in app.registered_commands if command.callback]
    if first in (*names, "--help", "-h", "--version") or (first.isalpha() and not Path(first).exists()):
        return arguments
    return ["explore", *arguments]
