"""The commands that hold prices against real runs."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Annotated

import typer

from fusionviz.analysis.comparison import chosen_entries
from fusionviz.cli import output
from fusionviz.cli.application import DOES_NOT_FIT, app
from fusionviz.cli.arguments import (
    AsJson,
    GraphPath,
    OptionFlags,
    Output,
    Patterns,
    SchedulePath,
    with_options,
    with_schedules,
)
from fusionviz.cli.graph_flags import GraphFlags, LaunchFlag, with_graph_flags
from fusionviz.cli.progress import share_progress
from fusionviz.cost.rules import cost_model
from fusionviz.execute import calibration, verification
from fusionviz.execute.limits import BUDGET_SECONDS
from fusionviz.execute.measurement import ROUNDS
from fusionviz.files import refuse_overwriting, write_file
from fusionviz.fitting.profiled_kernels import profiled_kernels
from fusionviz.fitting.timed_kernels import timed_kernels
from fusionviz.fitting.timings import MeasuredTime, read_timings
from fusionviz.formats.hardware_file import hardware_file_data
from fusionviz.formats.performance_file import performance_data
from fusionviz.formats.text import dump_json
from fusionviz.importers.document import Document, named_hardware
from fusionviz.ir.errors import FusionvizError, located
from fusionviz.ir.hardware import Hardware
from fusionviz.project.performance import merged
from fusionviz.render.export import checks
from fusionviz.render.hardware.accuracy import residual_rows
from fusionviz.render.hardware.fields import device_figures
from fusionviz.render.units import sentence
from fusionviz.tasks.measurement import Timings, time_schedules

BudgetSeconds = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="Refuse work that would take longer than this.")
]


@app.command()
@with_graph_flags()
def verify(
    flags: GraphFlags,
    graph: GraphPath,
    schedule: SchedulePath = None,
    seed: Annotated[int, typer.Option(min=0, help="For the inputs, and weights that the file lacks.")] = 0,
    budget: BudgetSeconds = BUDGET_SECONDS,
    as_json: AsJson = False,
) -> None:
    """Run a schedule tile by tile, and check its results and its price."""
    project = flags.open_project(graph, schedule)
    with located(graph), share_progress("Verifying") as progress:
        cost = cost_model(project.graph, project.hardware).price(project.schedule)
        result = verification.verify(
            project.graph, project.schedule, cost, seed=seed, budget=budget, progress=progress
        )
    if as_json:
        output.print_warnings(result.notes)
        output.print_json(result.to_json())
    else:
        output.print_rows(checks.count_rows(result), wrapped=1)
        output.print_lines(checks.verification_lines(result))
    raise typer.Exit(0 if result.ok and cost.feasible else DOES_NOT_FIT)


@app.command()
def calibrate(
    output_path: Output,
    timings: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="Fit to these times: a profile, a CSV table, or the JSON that a Triton export wrote.",
        ),
    ] = None,
    hardware: Annotated[
        str | None, typer.Option(metavar="NAME_OR_FILE", help="With --from: the device that was timed.")
    ] = None,
    launch: Annotated[
        LaunchFlag | None, typer.Option(help="With --from: the launch mode of the file that is written.")
    ] = None,
    tf32: Annotated[
        bool | None, typer.Option("--tf32/--no-tf32", help="With --from: whether that file allows TF32.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure this machine, or fit a device to your own timings, and write a hardware file."""
    refuse_overwriting(output_path, [timings, hardware])
    if timings is not None:
        base, rows = _timed_rows(timings, hardware)
        refuse_overwriting(output_path, [row.graph_file for row in rows])
        device, shown = _fitted(
            rows, timings, base.with_modes(launch and launch.value, tf32), output_path.stem
        )
    elif (hardware, launch, tf32) != (None, None, None):
        raise FusionvizError(
            "--hardware, --launch and --tf32 need --from; without it, this machine is measured"
        )
    else:
        with share_progress("Calibrating") as progress:
            device, shown = calibration.calibrate(progress), calibration.MEASURED
    write_file(output_path, dump_json(data := hardware_file_data(device)))
    if as_json:
        output.print_json(data)
        return
    figures = (each for each in device_figures(device) if each.path[0] in shown)
    output.print_rows([{device.name: each.label, "": f"{each.value:g}"} for each in figures])
    if timings is None:
        print(device.source)
    if device.fit:
        print()
        output.print_rows(residual_rows(device.fit))


def _timed_rows(path: Path, hardware: str | None) -> tuple[Hardware, list[MeasuredTime]]:
    """The device to start from, and the times. A profile and a Triton file's times name their device."""
    base = None if hardware is None else named_hardware(hardware)
    if path.suffix.lower() in (".json", ".gz"):
        project = Document(path).project()
        with located(str(path)):
            if project.graph.profile and not project.timings:
                output.print_warnings(project.graph.import_warnings)
                if not (profiled := profiled_kernels(project.graph, base := base or project.hardware)):
                    raise FusionvizError("all its kernels are custom ops, whose work is not modelled")
                return base, [*profiled]
            if not (rows := timed_kernels(project)):
                raise FusionvizError("none of its kernels ran in Triton with the types that were priced")
        return base or project.hardware, list(rows.values())
    if base is None:
        raise FusionvizError("--from needs --hardware, the preset or file whose constants are fitted")
    return base, read_timings(path, base.name)


def _fitted(
    rows: Sequence[MeasuredTime], timings: Path, base: Hardware, name: str
) -> tuple[Hardware, Collection[str]]:
    """The device with its constants fitted to the table, and the names of those constants."""
    from fusionviz.fitting.calibration import fit_constants  # SciPy's optimisers are slow to import.
    from fusionviz.fitting.constants import constants_of

    with share_progress("Fitting") as progress:
        device, _, warnings = fit_constants(rows, base, name, progress)
    output.print_warnings(warnings)
    source = f"Fitted to {timings.name}, starting from {base.name}. {base.source}".strip()
    return replace(device, source=source), [each.field for each in constants_of(base)]


@app.command()
@with_graph_flags(without=("dtype", "weight_dtype"))
def measure(
    flags: GraphFlags,
    graph: GraphPath,
    schedules: Annotated[
        list[str] | None, typer.Argument(metavar="SCHEDULE", help="Schedules to time.")
    ] = None,
    fuser: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Time a fuser's schedule. With no schedules: greedy and patterns."),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=1000, help="How often each is timed.")] = ROUNDS,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write predicted against measured as HTML.")
    ] = None,
    database: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add the patterns' speed-ups to this database.")
    ] = None,
    budget: BudgetSeconds = BUDGET_SECONDS,
    option: OptionFlags = None,
    patterns: Patterns = None,
    as_json: AsJson = False,
) -> None:
    """Time schedules on this machine, beside `unfused` and their predictions."""
    refuse_overwriting(plot, [graph, flags.hardware, database, *(schedules or ()), *(patterns or ())])
    project = with_options(flags.open_project(graph), option, patterns, None)
    project = with_schedules(project, schedules)
    recorded = Document(database).performance() if database and database.exists() else ()
    names = ["unfused", *(fuser or (() if project.schedules else ("greedy", "patterns")))]
    with located(graph), share_progress("Measuring") as progress:
        timings = time_schedules(project, chosen_entries(project, names), progress, rounds, budget)
    results, speed_ups, notes = timings.results, timings.speed_ups, timings.notes
    output.print_warnings(notes)
    if database is not None:
        write_file(database, dump_json(performance_data(merged(recorded, speed_ups))))
    if plot is not None:
        write_file(plot, _plot_html(project.graph.name, timings))
    if as_json:
        timed = {name: result.to_json() for name, result in results.items()}
        records = [each._asdict() for each in speed_ups]
        output.print_json({"schedules": timed, "speedups": records, "notes": notes})
        return
    output.print_rows(checks.timing_rows(results))
    print(timings.method, checks.agreement_text(results))
    output.print_rows(checks.speed_up_rows(speed_ups))


def _plot_html(name: str, timings: Timings) -> str:
    # Plotly takes a while to import.
    from fusionviz.render.export.plot_page import figure_html, page_html, table_html
    from fusionviz.render.export.timing_figure import timing_figure

    results = timings.results
    figures = (
        figure_html(timing_figure(results, by_kernel=each == "kernels"), each)
        for each in ("schedules", "kernels")
    )
    lines = [timings.method, checks.agreement_text(results), timings.priced_for.sentence]
    lines += map(sentence, timings.notes)
    summary = f"<p>{escape(' '.join(lines))}</p>"
    return page_html(
        f"{name}: predicted against measured", [table_html(checks.timing_rows(results)), summary, *figures]
    )
