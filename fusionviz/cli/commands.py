"""The commands that open, describe and price."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fusionviz.analysis.comparison import price_entry
from fusionviz.analysis.serving import cache_bytes, parameter_counts
from fusionviz.cli import output
from fusionviz.cli.application import app, report
from fusionviz.cli.arguments import (
    GRAPH_HELP,
    AllKernels,
    AsJson,
    GraphPath,
    SchedulePath,
)
from fusionviz.cli.graph_flags import GraphFlags, with_graph_flags
from fusionviz.cost.rules import cost_model
from fusionviz.importers.document import named_hardware
from fusionviz.importers.unbound import SizesNeededError
from fusionviz.ir.errors import FusionvizError, located
from fusionviz.launch import serve


@app.command()
@with_graph_flags()
def explore(
    flags: GraphFlags,
    graph: Annotated[str | None, typer.Argument(metavar="GRAPH", help=GRAPH_HELP)] = None,
    schedule: Annotated[str | None, typer.Option(metavar="FILE", help="A schedule to start from.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 8501 or the next free.")
    ] = None,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Listen here, not on loopback.")] = None,
    public_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Serve to others, who reach this address through a reverse proxy."),
    ] = None,
    data_dir: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where projects are saved. Default: your user's data folder."),
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open a browser.")] = False,
) -> None:
    """Open the explorer in a browser."""
    if graph is None and (schedule or flags.dim or flags.shape or flags.dtype or flags.weight_dtype):
        raise FusionvizError("--schedule, --dtype, --weight-dtype, --dim and --shape need a GRAPH")
    opening = flags.opening(graph, schedule)
    # Bad input ends the command here, and does not wait for the page.
    if graph is not None:
        with suppress(SizesNeededError):  # The page chooses the sizes, or asks for them.
            opening.project()
    elif opening.hardware is not None:
        named_hardware(opening.hardware).with_modes(opening.launch, opening.tf32)
    raise typer.Exit(
        serve(
            json.dumps(asdict(opening)),
            port=port,
            host=host,
            public_url=public_url,
            data_dir=data_dir,
            browser=not no_browser,
            take_over=True,
        )
    )


@app.command()
@with_graph_flags()
def info(
    flags: GraphFlags,
    graph: GraphPath,
    as_json: AsJson = False,
) -> None:
    """Describe a graph."""
    project = flags.open_project(graph)
    if not as_json:
        output.print_info(project)
        return
    facts = {
        name: getattr(project.graph, name) for name in ("macs", "weight_bytes", "opaque_ops", "warnings")
    }
    counts = dict(zip(("parameters", "active_parameters"), parameter_counts(project.graph), strict=True))
    output.print_json(
        {"ops": len(project.graph.ops), **counts, "cache_bytes": cache_bytes(project.graph), **facts}
    )


@app.command()
@with_graph_flags()
def evaluate(
    flags: GraphFlags,
    graph: GraphPath,
    schedule: SchedulePath = None,
    as_json: AsJson = False,
    lists_all: AllKernels = False,
) -> None:
    """Price a schedule."""
    project = flags.open_project(graph, schedule)
    with located(schedule or graph):
        entry = price_entry(cost_model(project.graph, project.hardware), project.schedule)
    report(entry, as_json, lists_all)
