"""The commands that run fusers, or look for a better schedule."""

from math import inf
from pathlib import Path
from typing import Annotated

import typer

from fusionviz.analysis import suggestions
from fusionviz.analysis.comparison import chosen_entries, compare_project, price_entry, run_fuser, run_fusers
from fusionviz.analysis.scopes import Scopes
from fusionviz.cli import output
from fusionviz.cli.application import app, report
from fusionviz.cli.arguments import (
    AllKernels,
    AsJson,
    GraphPath,
    OptionFlags,
    Patterns,
    SchedulePath,
    SchedulePaths,
    Statistics,
    TimeLimit,
    describe_defaults,
    with_deployment,
    with_options,
    with_schedules,
)
from fusionviz.cli.graph_flags import GraphFlags, with_graph_flags
from fusionviz.cli.progress import search_progress, share_progress
from fusionviz.cost.rules import cost_model
from fusionviz.files import refuse_overwriting, write_file
from fusionviz.formats.deployment_file import PROFILE_NAMES
from fusionviz.fusers.fuser import Context, Fusion
from fusionviz.fusers.registry import BUILT_IN, find_fuser, fuser_name
from fusionviz.importers.document import Document
from fusionviz.ir.errors import FusionvizError, located
from fusionviz.render.hardware import sweep_tables
from fusionviz.render.hardware.runtimes import memo as memo_text
from fusionviz.runtimes.assessment import NO_CLOCK_WARNING
from fusionviz.tasks.deployment import assess_project
from fusionviz.tasks.exports import EXPORTS, Subject
from fusionviz.tasks.sweeps import POINTS, parse_range, run_sweep


@app.command(epilog=describe_defaults({name: fuser.options for name, fuser in BUILT_IN.items()}))
@with_graph_flags()
def fuse(
    flags: GraphFlags,
    graph: GraphPath,
    fuser: Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(BUILT_IN)}.")],
    time_limit: TimeLimit = None,
    start: Annotated[
        str | None,
        typer.Option(metavar="SCHEDULE", help="For the search: improve this, and keep its locked kernels."),
    ] = None,
    output_path: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the schedule.")
    ] = None,
    option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Set one of the options below.")
    ] = None,
    patterns: Patterns = None,
    statistics: Statistics = False,
    as_json: AsJson = False,
    lists_all: AllKernels = False,
) -> None:
    """Make a schedule with an automatic fuser, and price it."""
    fuser = fuser_name(fuser)
    if patterns and fuser != "patterns":
        output.print_warning(f"--patterns has no effect on {fuser}")
    if start is not None and not find_fuser(fuser).searches:
        raise FusionvizError(f"--start is for the search; {fuser} always starts afresh")
    is_improved = start is not None and Document(start).kind in ("schedule", "contest solution")
    refuse_overwriting(
        output_path, [graph, flags.hardware, None if is_improved else start, *(patterns or ())]
    )
    project = with_options(flags.open_project(graph, start), option, patterns, time_limit, fuser)
    model = cost_model(project.graph, project.hardware)
    with search_progress(project.hardware) as progress:
        context = Context(project.schedule if start else None, None, progress, time_limit)
        entry = run_fuser(model, fuser, project.fuser_options.get(fuser), context)
    if output_path is not None:
        write_file(output_path, EXPORTS["json"](Subject(entry)))
    report(entry, as_json, lists_all, entry.statistics if statistics or not as_json else None)


@app.command()
@with_graph_flags()
def compare(
    flags: GraphFlags,
    graph: GraphPath,
    schedules: SchedulePaths = None,
    option: OptionFlags = None,
    time_limit: TimeLimit = None,
    patterns: Patterns = None,
    statistics: Statistics = False,
    as_json: AsJson = False,
) -> None:
    """Compare schedules with those of the automatic fusers."""
    project = with_options(flags.open_project(graph), option, patterns, time_limit)
    project = with_schedules(project, schedules)
    with located(graph), search_progress(project.hardware) as progress:
        entries = compare_project(project, output.print_warning, progress, time_limit)
    output.print_warnings(f"{name}: {text}" for name, entry in entries.items() for text in entry.warnings)
    output.print_comparison(entries, as_json, statistics)


@app.command()
@with_graph_flags()
def suggest(
    flags: GraphFlags,
    graph: GraphPath,
    schedule: SchedulePath = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop pricing edits then. Default: price all.")
    ] = None,
    output_path: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save the schedule after the best step."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the edits that would speed a schedule up most."""
    if time_limit is not None and not time_limit > 0:
        raise FusionvizError(f"--time-limit must be more than 0 seconds, not {time_limit:g}")
    refuse_overwriting(output_path, [graph, flags.hardware, schedule])
    project = flags.open_project(graph, schedule)
    model = cost_model(project.graph, project.hardware)
    with located(schedule or graph):
        entry = price_entry(model, project.schedule)
        advice = suggestions.suggest(model, entry, time_limit or inf, scopes=Scopes(project.graph))
    if output_path is not None:
        best = price_entry(model, advice.suggestions[0].schedule) if advice.suggestions else entry
        write_file(output_path, EXPORTS["json"](Subject(best)))
    output.print_warnings(entry.warnings)
    output.print_advice(advice, entry, as_json)


@app.command()
@with_graph_flags()
def why(
    flags: GraphFlags,
    graph: GraphPath,
    first: Annotated[str, typer.Argument(metavar="OP")],
    second: Annotated[str, typer.Argument(metavar="OTHER_OP")],
    option: OptionFlags = None,
    time_limit: TimeLimit = None,
    patterns: Patterns = None,
    as_json: AsJson = False,
) -> None:
    """Say whether each fuser fuses two ops and, if not, which rule stops it."""
    project = with_options(flags.open_project(graph), option, patterns, time_limit)
    with located(graph), search_progress(project.hardware) as progress:
        Fusion(project.schedule).why(first, second)  # Report a misspelt op now, not after the search.
        entries = run_fusers(project, output.print_warning, progress, time_limit)
    verdicts = {name: entry.fusion.why(first, second) for name, entry in entries.items() if entry.fusion}
    output.print_verdicts(verdicts, as_json)


@app.command()
@with_graph_flags()
def sweep(
    flags: GraphFlags,
    graph: GraphPath,
    over: Annotated[
        str,
        typer.Option(
            metavar="WHAT", help="fast-memory, bandwidth, launch, front, or a dimension of the model."
        ),
    ],
    schedules: SchedulePaths = None,
    least: Annotated[
        str | None,
        typer.Option("--from", metavar="VALUE", help="It may have a unit. Default: an eighth of now."),
    ] = None,
    most: Annotated[
        str | None, typer.Option("--to", metavar="VALUE", help="Default: eight times now.")
    ] = None,
    points: Annotated[int, typer.Option(min=2, max=1000, help="How many values are priced.")] = POINTS,
    fuser: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Add a fuser's schedule. Default: unfused and greedy."),
    ] = None,
    output_path: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write CSV.")
    ] = None,
    option: OptionFlags = None,
    as_json: AsJson = False,
) -> None:
    """Price schedules as a hardware figure or a dimension changes, and say where they cross."""
    refuse_overwriting(output_path, [graph, flags.hardware, *(schedules or ())])
    project = with_options(flags.open_project(graph), option, None, None)
    project = with_schedules(project, schedules)
    ends = parse_range(project, over, (least, most), in_chart_unit=False)
    with located(graph), share_progress("Sweeping") as progress:
        entries = chosen_entries(project, fuser or ("unfused", "greedy"))
        result = run_sweep(
            project, over, {name: each.schedule for name, each in entries.items()}, progress, ends, points
        )
    if output_path is not None:
        write_file(output_path, sweep_tables.sweep_csv(result, project.hardware, project.graph))
    if as_json:
        output.print_json(sweep_tables.sweep_data(result))
    else:
        output.print_rows(sweep_tables.sweep_rows(result, project.hardware))
        output.print_lines(sweep_tables.crossing_lines(result, project.hardware))


@app.command()
@with_graph_flags()
def runtimes(
    flags: GraphFlags,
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
    option: OptionFlags = None,
    as_json: AsJson = False,
) -> None:
    """Say which runtime to deploy, and when compiling pays back."""
    files = [each.rpartition("=")[2] for each in schedule or ()]
    refuse_overwriting(memo, [graph, flags.hardware, deployment, *files])
    project = with_options(flags.open_project(graph), option, None, None)
    project = with_deployment(project, deployment, profile, baseline, inferences, schedule)
    with located(graph), search_progress(project.hardware) as progress:
        verdicts = assess_project(project, progress)
    if memo is not None:
        write_file(memo, memo_text(verdicts, project.graph, project.hardware))
    if as_json:
        if project.hardware.clock_hz is None:
            output.print_warning(NO_CLOCK_WARNING)
        output.print_json(verdicts.to_json())
    else:
        output.print_runtimes(verdicts, project)
