"""The commands. Each leaves bad input to `main`, which reports it."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from fusionviz import api
from fusionviz.cli import printing
from fusionviz.cost.model import TileModel
from fusionviz.cost.results import ScheduleCost
from fusionviz.formats.reading import Document
from fusionviz.formats.text import write_text
from fusionviz.formats.unbound import SizesNeededError
from fusionviz.fusers import FUSERS, find_fuser
from fusionviz.generate import TEMPLATES
from fusionviz.generate import generate as generate_graph
from fusionviz.ir.errors import FusionvizError, located
from fusionviz.ir.hardware import PRESET_NAMES
from fusionviz.ir.schedule import Project
from fusionviz.launch import serve
from fusionviz.workspace.exports import EXPORTS
from fusionviz.workspace.opening import Opening, checked_schedule, parse_shape

DOES_NOT_FIT = 1
COMMAND_NAMES = ("explore", "info", "evaluate", "fuse", "compare", "export", "generate")

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_GRAPH_HELP = "A graph, project, node list or ONNX file."
GraphPath = Annotated[str, typer.Argument(metavar="GRAPH", help=_GRAPH_HELP)]
HardwareChoice = Annotated[
    str | None,
    typer.Option("--hardware", metavar="NAME_OR_FILE", help=f"A file, or one of {', '.join(PRESET_NAMES)}."),
]
Dims = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=SIZE", help="Bind a symbolic dimension.")
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", metavar="TENSOR=1,3,224,224", help="Pin a tensor's shape.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]

T = TypeVar("T")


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

    Exit status: 0 done, 1 the schedule does not fit, 2 bad input.
    """


@app.command()
def explore(
    graph: Annotated[str | None, typer.Argument(metavar="GRAPH", help=_GRAPH_HELP)] = None,
    schedule: Annotated[str | None, typer.Option(metavar="FILE", help="A schedule to start from.")] = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 8501 or the next free.")
    ] = None,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Listen here, not on loopback.")] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open a browser.")] = False,
) -> None:
    """Open the explorer in a browser."""
    if graph is None and (schedule or dim or shape):
        raise FusionvizError("--schedule, --dim and --shape need a GRAPH")
    opening = _opening(graph or "", schedule, hardware, dim, shape)
    with suppress(SizesNeededError):  # The page asks for them.
        opening.project()
    raise typer.Exit(
        serve(json.dumps(asdict(opening)), port=port, host=host, browser=not no_browser, take_over=True)
    )


@app.command()
def info(
    graph: GraphPath,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    as_json: AsJson = False,
) -> None:
    """Describe a graph."""
    project = _open(graph, None, hardware, dim, shape)
    if not as_json:
        printing.print_info(project)
        return
    facts = {
        name: getattr(project.graph, name) for name in ("macs", "weight_bytes", "opaque_ops", "warnings")
    }
    printing.print_json({"ops": len(project.graph.ops), **facts})


@app.command()
def evaluate(
    graph: GraphPath,
    schedule: Annotated[
        str | None,
        typer.Argument(metavar="SCHEDULE", help="Default: a project's own, else one op per kernel."),
    ] = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    as_json: AsJson = False,
) -> None:
    """Price a schedule."""
    project = _open(graph, schedule, hardware, dim, shape)
    with located(schedule or graph):
        cost = api.evaluate(project.graph, project.schedule, hardware=project.hardware)
    _report(cost, as_json)


@app.command()
def fuse(
    graph: GraphPath,
    fuser: Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(FUSERS)}.")],
    time_limit: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="Binds only a fuser that searches; none here does."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the schedule.")
    ] = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    as_json: AsJson = False,
) -> None:
    """Make a schedule with an automatic fuser, and price it."""
    chosen = find_fuser(fuser)
    project = _open(graph, None, hardware, dim, shape)
    model = TileModel(project.graph, project.hardware)
    schedule = chosen.run(model).schedule
    if output is not None:
        api.save(schedule, output, graph=project.graph)
    _report(model.price(schedule), as_json)


@app.command()
def compare(
    graph: GraphPath,
    schedules: Annotated[
        list[str] | None, typer.Argument(metavar="SCHEDULE", help="Schedules to add.")
    ] = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    as_json: AsJson = False,
) -> None:
    """Set schedules beside those of the automatic fusers."""
    project = _open(graph, None, hardware, dim, shape)
    named = dict(project.schedules)
    for path in schedules or []:
        named[path if Path(path).name in named else Path(path).name] = checked_schedule(
            Document(path), project
        )
    with located(graph):
        costs = api.compare(project.graph, named, hardware=project.hardware)
    printing.print_warnings(f"{name}: {warning}" for name, cost in costs.items() for warning in cost.warnings)
    if not as_json:
        printing.print_comparison(costs)
        return
    rows = {
        name: {"latency": cost.latency, "feasible": cost.feasible, "kernel_count": len(cost.kernels)}
        for name, cost in costs.items()
    }
    printing.print_json({"schedules": rows})


class ExportFormat(StrEnum):
    JSON = "json"
    CSV = "csv"
    DOT = "dot"
    SVG = "svg"


@app.command()
def export(
    graph: GraphPath,
    schedule: Annotated[str, typer.Argument(metavar="SCHEDULE", help="A schedule, action list or project.")],
    export_format: Annotated[
        ExportFormat,
        typer.Option("--format", help="json: the schedule. csv: the kernel table. dot, svg: a picture."),
    ],
    output: Output,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    as_json: AsJson = False,
) -> None:
    """Write a schedule in another form."""
    project = _open(graph, schedule, hardware, dim, shape)
    model = TileModel(project.graph, project.hardware)
    cost = model.price(project.schedule)
    write_text(output, EXPORTS[export_format](model.dataflow(project.schedule), cost))
    printing.print_warnings(cost.warnings if cost.feasible else [*cost.warnings, "the schedule does not fit"])
    if as_json:
        printing.print_json({"file": str(output), "format": export_format, "feasible": cost.feasible})
    raise typer.Exit(0 if cost.feasible else DOES_NOT_FIT)


@app.command(
    epilog="\n\n".join(
        f"{name}: " + " ".join(f"{each.name}={str(each.default).lower()}" for each in template.settings)
        for name, template in TEMPLATES.items()
    )
)
def generate(
    template: Annotated[str, typer.Argument(metavar="TEMPLATE", help="One of those listed below.")],
    output: Output,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same graph.")] = 0,
) -> None:
    """Write a graph from a template."""
    api.save(generate_graph(template, _pairs("--set", "KEY=VALUE", settings, str), seed), output)


def _pairs(flag: str, form: str, items: list[str] | None, parse: Callable[[str], T]) -> dict[str, T]:
    pairs = {}
    for item in items or []:
        name, _, value = item.rpartition("=")
        with suppress(ValueError):
            if name:
                pairs[name] = parse(value)
                continue
        raise FusionvizError(f"{flag} {item}: write it as {form}")
    return pairs


def _opening(
    graph: str, schedule: str | None, hardware: str | None, dims: list[str] | None, shapes: list[str] | None
) -> Opening:
    sizes = (
        _pairs("--dim", "NAME=SIZE", dims, int),
        _pairs("--shape", "TENSOR=1,3,224,224", shapes, parse_shape),
    )
    return Opening(graph, schedule, hardware, *sizes)


def _open(
    graph: str, schedule: str | None, hardware: str | None, dims: list[str] | None, shapes: list[str] | None
) -> Project:
    project = _opening(graph, schedule, hardware, dims, shapes).project()
    printing.print_warnings(project.graph.warnings)
    return project


def _report(cost: ScheduleCost, as_json: bool) -> None:
    printing.print_warnings(cost.warnings)
    if as_json:
        printing.print_json(cost.to_json())
    else:
        printing.print_cost(cost)
    raise typer.Exit(0 if cost.feasible else DOES_NOT_FIT)
