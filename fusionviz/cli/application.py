"""The Typer application that all commands register with. `main` reports their errors."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from fusionviz.analysis.comparison import Entry
from fusionviz.cli import output

DOES_NOT_FIT = 1

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fusionviz {version('fusionviz')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Explore kernel-fusion schedules. With no command, open the explorer.

    Exit status: 0 done, 1 the schedule does not fit or does not verify, 2 bad input.
    """


def report(entry: Entry, as_json: bool, lists_all: bool, statistics: Mapping[str, Any] | None = None) -> None:
    output.print_warnings(entry.warnings)
    if as_json:
        output.print_json(output.cost_data(entry) | ({"statistics": statistics} if statistics else {}))
    else:
        output.print_cost(entry, lists_all)
        output.print_statistics(statistics or {})
    raise typer.Exit(0 if entry.cost.feasible else DOES_NOT_FIT)
