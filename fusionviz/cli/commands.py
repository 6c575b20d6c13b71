"""The commands. Each leaves bad input to `main`, which reports it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from fusionviz import api
from fusionviz.analysis.comparison import Entry, compare_project, price_entry, run_fuser, run_fusers
from fusionviz.cli import printing
from fusionviz.cli.arguments import (
    GRAPH_HELP,
    AsJson,
    Dims,
    Dtype,
    FuserOptions,
    GraphPath,
    HardwareChoice,
    Output,
    Patterns,
    Shapes,
    Statistics,
    TimeLimit,
    describe_defaults,
    open_project,
    parse_opening,
    parse_pairs,
    with_deployment,
    with_options,
)
from fusionviz.cli.progress import search_progress
from fusionviz.cost.rules import cost_model
from fusionviz.formats.deployment_file import PROFILE_NAMES
from fusionviz.formats.reading import Document
from fusionviz.formats.text import write_file
from fusionviz.formats.unbound import SizesNeededError
from fusionviz.fusers.fuser import Context, Fusion
from fusionviz.fusers.registry import BUILT_IN, find_fuser, fuser_name
from fusionviz.generate import TEMPLATES
from fusionviz.generate import generate as generate_graph
from fusionviz.ir.errors import FusionvizError, located
from fusionviz.launch import serve
from fusionviz.render.runtimes import memo as memo_text
from fusionviz.runtimes.assessment import NO_CLOCK_WARNING
from fusionviz.workspace.deploying import assess_project
from fusionviz.workspace.exports import EXPORTS
from fusionviz.workspace.opening import checked_schedule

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

    Exit status: 0 done, 1 the schedule does not fit, 2 bad input.
    """


@app.command()
def explore(
    graph: Annotated[str | None, typer.Argument(metavar="GRAPH", help=GRAPH_HELP)] = None,
    schedule: Annotated[str | None, typer.Option(metavar="FILE", help="A schedule to start from.")] = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    dtype: Dtype = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 8501 or the next free.")
    ] = None,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Listen here, not on loopback.")] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open a browser.")] = False,
) -> None:
    """Open the explorer in a browser."""
    if graph is None and (schedule or dim or shape or dtype):
        raise FusionvizError("--schedule, --dtype, --dim and --shape need a GRAPH")
    opening = parse_opening(graph, schedule, hardware, dim, shape, dtype)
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
    dtype: Dtype = None,
    as_json: AsJson = False,
) -> None:
    """Describe a graph."""
    project = open_project(graph, None, hardware, dim, shape, dtype)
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
    dtype: Dtype = None,
    as_json: AsJson = False,
) -> None:
    """Price a schedule."""
    project = open_project(graph, schedule, hardware, dim, shape, dtype)
    with located(schedule or graph):
        entry = price_entry(cost_model(project.graph, project.hardware), project.schedule)
    _report(entry, as_json)


@app.command(epilog=describe_defaults({name: fuser.options for name, fuser in BUILT_IN.items()}))
def fuse(
    graph: GraphPath,
    fuser: Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(BUILT_IN)}.")],
    time_limit: TimeLimit = None,
    start: Annotated[
        str | None,
        typer.Option(metavar="SCHEDULE", help="For the search: improve this, and keep its locked kernels."),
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
    dtype: Dtype = None,
    statistics: Statistics = False,
    as_json: AsJson = False,
) -> None:
    """Make a schedule with an automatic fuser, and price it."""
    fuser = fuser_name(fuser)
    if patterns is not None and fuser != "patterns":
        printing.print_warning(f"--patterns has no effect on {fuser}")
    if start is not None and not find_fuser(fuser).searches:
        raise FusionvizError(f"--start is for the search; {fuser} always starts afresh")
    project = with_options(
        open_project(graph, start, hardware, dim, shape, dtype), option, patterns, time_limit, fuser
    )
    model = cost_model(project.graph, project.hardware)
    with search_progress(project.hardware) as progress:
        context = Context(project.schedule if start else None, None, progress)
        entry = run_fuser(model, fuser, project.fuser_options.get(fuser), context)
    if output is not None:
        write_file(output, EXPORTS["json"](entry.flow, entry.cost))
    _report(entry, as_json, entry.statistics if statistics or not as_json else None)


@app.command()
def compare(
    graph: GraphPath,
    schedules: Annotated[
        list[str] | None, typer.Argument(metavar="SCHEDULE", help="Schedules to add.")
    ] = None,
    option: FuserOptions = None,
    time_limit: TimeLimit = None,
    patterns: Patterns = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    dtype: Dtype = None,
    statistics: Statistics = False,
    as_json: AsJson = False,
) -> None:
    """Set schedules beside those of the automatic fusers."""
    project = with_options(
        open_project(graph, None, hardware, dim, shape, dtype), option, patterns, time_limit
    )
    named = dict(project.schedules)
    for path in schedules or []:
        named[path if Path(path).name in named else Path(path).name] = checked_schedule(
            Document(path), project
        )
    with located(graph), search_progress(project.hardware) as progress:
        entries = compare_project(replace(project, schedules=named), printing.print_warning, progress)
    printing.print_warnings(f"{name}: {text}" for name, entry in entries.items() for text in entry.warnings)
    printing.print_comparison(entries, as_json, statistics)


@app.command()
def why(
    graph: GraphPath,
    first: Annotated[str, typer.Argument(metavar="OP")],
    second: Annotated[str, typer.Argument(metavar="OTHER_OP")],
    option: FuserOptions = None,
    time_limit: TimeLimit = None,
    patterns: Patterns = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    dtype: Dtype = None,
    as_json: AsJson = False,
) -> None:
    """Say whether each fuser fuses two ops and, if not, which rule stops it."""
    project = with_options(
        open_project(graph, None, hardware, dim, shape, dtype), option, patterns, time_limit
    )
    with located(graph), search_progress(project.hardware) as progress:
        Fusion(project.schedule).why(first, second)  # A misspelt op need not wait for the search.
        entries = run_fusers(project, printing.print_warning, progress)
    verdicts = {name: entry.fusion.why(first, second) for name, entry in entries.items() if entry.fusion}
    printing.print_verdicts(verdicts, as_json)


@app.command()
def runtimes(
    graph: GraphPath,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of {', '.join(PROFILE_NAMES)}.")
    ] = None,
    deployment: Annotated[
        str | None, typer.Option(metavar="FILE", help="Your own runtimes and profile.")
    ] = None,
    baseline: Annotated[str | None, typer.Option(metavar="RUNTIME", help="Default: the first.")] = None,
    inferences: Annotated[int | None, typer.Option(metavar="COUNT", help="Default: the profile's.")] = None,
    schedule: Annotated[
        list[str] | None,
        typer.Option(metavar="RUNTIME=FILE", help="Let your own schedule stand in a runtime."),
    ] = None,
    memo: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the decision as Markdown.")] = None,
    option: FuserOptions = None,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    dtype: Dtype = None,
    as_json: AsJson = False,
) -> None:
    """Say which runtime to deploy, and when compiling pays back."""
    project = with_options(open_project(graph, None, hardware, dim, shape, dtype), option, None, None)
    project = with_deployment(project, deployment, profile, baseline, inferences, schedule)
    with located(graph), search_progress(project.hardware) as progress:
        verdicts = assess_project(project, progress)
    if memo is not None:
        write_file(memo, memo_text(verdicts, project.graph, project.hardware))
    if as_json:
        printing.print_warnings([NO_CLOCK_WARNING] * (project.hardware.clock_hz is None))
        printing.print_json(verdicts.to_json())
    else:
        printing.print_runtimes(verdicts, project)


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
        typer.Option(
            "--format", help="json: the schedule or solution. csv: the kernel table. dot, svg: a picture."
        ),
    ],
    output: Output,
    hardware: HardwareChoice = None,
    dim: Dims = None,
    shape: Shapes = None,
    dtype: Dtype = None,
    as_json: AsJson = False,
) -> None:
    """Write a schedule in another form."""
    project = open_project(graph, schedule, hardware, dim, shape, dtype)
    model = cost_model(project.graph, project.hardware)
    cost = model.price(project.schedule)
    write_file(output, EXPORTS[export_format](model.dataflow(project.schedule), cost))
    printing.print_warnings(cost.warnings if cost.feasible else [*cost.warnings, "the schedule does not fit"])
    if as_json:
        printing.print_json({"file": str(output), "format": export_format, "feasible": cost.feasible})
    raise typer.Exit(0 if cost.feasible else DOES_NOT_FIT)


@app.command(epilog=describe_defaults({name: template.settings for name, template in TEMPLATES.items()}))
def generate(
    template: Annotated[str, typer.Argument(metavar="TEMPLATE", help="One of those listed below.")],
    output: Output,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same graph.")] = 0,
) -> None:
    """Write a graph from a template."""
    api.save(generate_graph(template, parse_pairs("--set", "KEY=VALUE", settings, str), seed), output)


def _report(entry: Entry, as_json: bool, statistics: Mapping[str, Any] | None = None) -> None:
    printing.print_warnings(entry.warnings)
    if as_json:
        figures = entry.cost.to_json() | printing.bound_data(entry)
        printing.print_json(figures | ({"statistics": statistics} if statistics else {}))
    else:
        printing.print_cost(entry)
        printing.print_statistics(statistics or {})
    raise typer.Exit(0 if entry.cost.feasible else DOES_NOT_FIT)
