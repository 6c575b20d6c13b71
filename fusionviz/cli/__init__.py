"""The `fusionviz` command."""

import gc
import os
import sys
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path

from fusionviz.cli.application import app
from fusionviz.cli.output import print_error
from fusionviz.ir.errors import FusionvizError

BAD_INPUT = 2
_ALLOCATIONS_A_COLLECTION = 100_000
"""A large graph is millions of long-lived objects, which the default threshold would scan again and again."""
_COMMAND_MODULES = ("commands", "fuser_commands", "export_commands", "check_commands")
"""They are imported in this order until the command is found, so that `evaluate` starts quickly."""


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    for stream in (sys.stdout, sys.stderr):
        # The console's encoding may lack some characters of an op's name.
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            app(_with_command(arguments), prog_name="fusionviz")
        finally:
            sys.stdout.flush()
    except FusionvizError as error:
        print_error(str(error))
        sys.exit(BAD_INPUT)
    except OSError as error:
        if error.filename is None:  # Python would flush the rest again as it exits, and fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print_error(f"{error.filename or 'cannot write the output'}: {error.strerror or error}")
        sys.exit(BAD_INPUT)


def _with_command(arguments: list[str]) -> list[str]:
    """Insert the default command, `explore`, unless the first argument looks like a misspelt command."""
    first = arguments[0] if arguments else "--"
    for module in _COMMAND_MODULES:
        import_module(f"{__name__}.{module}")
        if first in (command.callback.__name__ for command in app.registered_commands if command.callback):
            return arguments
    if first in ("--help", "-h", "--version") or (first.isalpha() and not Path(first).exists()):
        return arguments
    return ["explore", *arguments]
