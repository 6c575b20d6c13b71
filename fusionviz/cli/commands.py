"""The commands. Each leaves bad input to `main`, which reports it."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from fusionviz import api
from fusionviz.analysis.comparison import compare_project, run_fuser, run_fusers
from fusionviz.cli import printing
from fusionviz.cost.model import TileModel
from fusionviz.cost.results import ScheduleCost
from fusionviz.formats.reading import Document
from fusionviz.formats.text import write_text
from fusionviz.formats.unbound import SizesNeededError
from fusionviz.fusers.registry import BUILT_IN, find_fuser
from fusionviz.generate import TEMPLATES
from fusionviz.generate import generate as generate_graph
from fusionviz.ir.errors import FusionvizError, located
from fusionviz.ir.hardware import PRESET_NAMES
from fusionviz.ir.schedule import Project
from fusionviz.ir.settings import Setting
from fusionviz.launch import serve
from fusionviz.workspace.exports import EXPORTS
from fusionviz.workspace.opening import Opening, checked_schedule, parse_shape

DOES_NOT_FIT = 1
COMMAND_NAMES = ("explore", "info", "evaluate", "fuse", "compare", "why", "export", "generate")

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

FuserOptions = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="FUSER.KEY=VALUE", help="Set a fuser's option; see `fuse --help`."),
]
Statistics = Annotated[
    bool, typer.Option("--statistics", help="With --json, add figures that include running times.")
]
Patterns = Annotated[str | None, typer.Option("--patterns", metavar="FILE", help="Add your own patterns.")]

T = TypeVar("T")


def _defaults(settings: Mapping[str, Sequence[Setting]]) -> str:
    """For a command's help: a paragraph for each template or fuser."""
    shown = {name: [each for each in group if each.is_plain] for name, group in settings.items() if group}
    return "\n\n".join(
        f"{name}: " + " ".join(f"{each.name}={str(each.default).lower()}" for each in group)
        for name, group in shown.items()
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
    opening = _opening(graph, schedule, hardware, dim, shape)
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


@app.command(epilog=_defaults({name: fuser.options for name, fuser in BUILT_IN.items()}))
def fuse(
    graph: GraphPath,
    fuser: Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(BUILT_IN)}.")],
    time_limit: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="Binds only a fuser that searches; none here does."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the schedule.")
    ] = None,
    option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Set one of the options below.")
    ] = None,
    patterns: Patterns = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    statistics: Statistics = False,
    as_json: AsJson = False,
) -> None:
    """Make a schedule with an automatic fuser, and price it."""
    fuser = fuser.lower() if fuser.lower() in BUILT_IN else fuser
    find_fuser(fuser)
    project = _with_options(_open(graph, None, hardware, dim, shape), option, patterns, fuser)
    entry = run_fuser(TileModel(project.graph, project.hardware), fuser, project.fuser_options.get(fuser))
    if output is not None:
        api.save(entry.schedule, output, graph=project.graph)
    _report(entry.cost, as_json, entry.statistics if statistics or not as_json else None)


@app.command()
def compare(
    graph: GraphPath,
    schedules: Annotated[
        list[str] | None, typer.Argument(metavar="SCHEDULE", help="Schedules to add.")
    ] = None,
    option: FuserOptions = None,
    patterns: Patterns = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    statistics: Statistics = False,
    as_json: AsJson = False,
) -> None:
    """Set schedules beside those of the automatic fusers."""
    project = _with_options(_open(graph, None, hardware, dim, shape), option, patterns)
    named = dict(project.schedules)
    for path in schedules or []:
        named[path if Path(path).name in named else Path(path).name] = checked_schedule(
            Document(path), project
        )
    with located(graph):
        entries = compare_project(replace(project, schedules=named))
    printing.print_warnings(
        f"{name}: {text}" for name, entry in entries.items() for text in entry.cost.warnings
    )
    printing.print_comparison(entries, as_json, statistics)


@app.command()
def why(
    graph: GraphPath,
    first: Annotated[str, typer.Argument(metavar="OP")],
    second: Annotated[str, typer.Argument(metavar="OTHER_OP")],
    option: FuserOptions = None,
    patterns: Patterns = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    as_json: AsJson = False,
) -> None:
    """Say whether each fuser fuses two ops and, if not, which rule stops it."""
    project = _with_options(_open(graph, None, hardware, dim, shape), option, patterns)
    with located(graph):
        fusions = {name: entry.fusion for name, entry in run_fusers(project).items() if entry.fusion}
        printing.print_verdicts(
            {name: fusion.why(first, second) for name, fusion in fusions.items()}, as_json
        )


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


@app.command(epilog=_defaults({name: template.settings for name, template in TEMPLATES.items()}))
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
    graph: str | None,
    schedule: str | None,
    hardware: str | None,
    dims: list[str] | None,
    shapes: list[str] | None,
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


def _with_options(
    project: Project, items: list[str] | None, patterns: str | None, fuser: str = ""
) -> Project:
    """The project with options from the command line. Those that name no fuser are for `fuser`."""
    options = {name: dict(given) for name, given in project.fuser_options.items()}
    if patterns is not None:
        options.setdefault("patterns", {}).update(Document(patterns).pattern_options())
    for key, value in _pairs("--option", "KEY=VALUE", items, str).items():
        name, _, option = key.rpartition(".")
        if not (name := name or fuser):
            raise FusionvizError(f"--option {key}: name its fuser, as in stream.max_fusion_ops=4")
        with located(f"--option {key}"):
            find_fuser(name).parse({option: value})
        options.setdefault(name.lower() if name.lower() in BUILT_IN else name, {})[option] = value
    return replace(project, fuser_options=options)


def _report(cost: ScheduleCost, as_json: bool, statistics: Mapping[str, Any] | None = None) -> None:
    printing.print_warnings(cost.warnings)
    if as_json:
        printing.print_json(cost.to_json() | ({"statistics": statistics} if statistics else {}))
    else:
        printing.print_cost(cost)
        printing.print_statistics(statistics or {})
    raise typer.Exit(0 if cost.feasible else DOES_NOT_FIT)
