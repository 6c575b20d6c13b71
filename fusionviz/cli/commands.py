"""The commands that open, describe and price."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fusionviz.analysis.comparison import price_entry
from fusionviz.cli import output
from fusionviz.cli.application import app, report
from fusionviz.cli.arguments import (
    GRAPH_HELP,
    AsJson,
    Dims,
    Dtype,
    GraphPath,
    HardwareChoice,
    ShapeFlags,
    open_project,
    parse_opening,
)
from fusionviz.cost.rules import cost_model
from fusionviz.formats.document import named_hardware
from fusionviz.formats.unbound import SizesNeededError
from fusionviz.ir.errors import FusionvizError, located
from fusionviz.launch import serve


@app.command()
def explore(
    graph: Annotated[str | None, typer.Argument(metavar="GRAPH", help=GRAPH_HELP)] = None,
    schedule: Annotated[str | None, typer.Option(metavar="FILE", help="A schedule to start from.")] = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: ShapeFlags = None,
    dtype: Dtype = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 8501 or the next free.")
    ] = None,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Listen here, not on loopback.")] = None,
    data_dir: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where projects are saved. Default: your user's data folder."),
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open a browser.")] = False,
) -> None:
    """Open the explorer in a browser."""
    if graph is None and (schedule or dim or shape or dtype):
        raise FusionvizError("--schedule, --dtype, --dim and --shape need a GRAPH")
    opening = parse_opening(graph, schedule, hardware, dim, shape, dtype)
    # Bad input ends the command here, and does not wait for the page.
    if graph is not None:
        with suppress(SizesNeededError):  # The page chooses the sizes, or asks for them.
            opening.project()
    elif hardware is not None:
        named_hardware(hardware)
    raise typer.Exit(
        serve(
            json.dumps(asdict(opening)),
            port=port,
            host=host,
            data_dir=data_dir,
            browser=not no_browser,
            take_over=True,
        )
    )


@app.command()
def info(
    graph: GraphPath,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: ShapeFlags = None,
    dtype: Dtype = None,
    as_json: AsJson = False,
) -> None:
    """Describe a graph."""
    project = open_project(graph, None, hardware, dim, shape, dtype)
    if not as_json:
        output.print_info(project)
        return
    facts = {
        name: getattr(project.graph, name) for name in ("macs", "weight_bytes", "opaque_ops", "warnings")
    }
    output.print_json({"ops": len(project.graph.ops), **facts})


@app.command()
def evaluate(
    graph: GraphPath,
    schedule: Annotated[
        str | None,
        typer.Argument(metavar="SCHEDULE", help="Default: a project's own, else one op per kernel."),
    ] = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: ShapeFlags = None,
    dtype: Dtype = None,
    as_json: AsJson = False,
) -> None:
    """Price a schedule."""
    project = open_project(graph, schedule, hardware, dim, shape, dtype)
    with located(schedule or graph):
        entry = price_entry(cost_model(project.graph, project.hardware), project.schedule)
    report(entry, as_json)
