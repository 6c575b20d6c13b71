"""Commands that start a long job: verifying, measuring, calibrating and sweeping."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fusionviz.execute.calibration import calibrate
from fusionviz.execute.verification import verify
from fusionviz.formats.performance_file import with_speed_ups
from fusionviz.ir.hardware import Hardware
from fusionviz.project.performance import SpeedUp, merged
from fusionviz.tasks.measurement import Timings, time_schedules
from fusionviz.tasks.sweeps import parse_range, run_sweep
from fusionviz.workspace.background import start_job
from fusionviz.workspace.commands.registry import command
from fusionviz.workspace.jobs import Job
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.tab import Tab
from fusionviz.workspace.workspace import Workspace


@command("verify")
def start_verification(tab: Tab) -> None:
    state = tab.state
    graph, schedule = state.project.graph, state.project.schedule
    start_job(
        tab,
        "verify",
        "Verifying",
        lambda job: verify(graph, schedule, state.cost, progress=job.report),
        needs_machine=True,
    )


def timed_names(tab: Tab) -> list[str]:
    """The schedules that Measure times: by default the active one, `greedy` and `patterns`."""
    entries = tab.state.entries
    own = [name for name, entry in entries.items() if entry is tab.state.entry]
    return [*own, "greedy", "patterns"] if tab.choices.timed is None else tab.choices.timed


@command("measure")
def start_measurement(tab: Tab) -> None:
    state, workspace, names = tab.state, tab.workspace, timed_names(tab)

    def measure(job: Job[Timings]) -> Timings:
        state.wait_for_fusers(job.checkpoint)  # While they run they would spoil the times.
        chosen = {name: entry for name, entry in state.entries.items() if name in names}
        return time_schedules(state.project, chosen, job.report)

    start_job(
        tab,
        "measure",
        "Measuring",
        measure,
        lambda timings: record_speed_ups(workspace, timings.speed_ups),
        needs_machine=True,
    )


@command("calibrate")
def start_calibration(tab: Tab) -> None:
    state, opened = tab.state, tab.project

    def measure(job: Job[Hardware]) -> Hardware:
        state.wait_for_fusers(job.checkpoint)
        return calibrate(job.report)

    def take(hardware: Hardware) -> Notice:
        return opened.switch_device(hardware) or Notice(f"The device is now this machine, “{hardware.name}”.")

    start_job(tab, "calibrate", "Calibrating", measure, take, needs_machine=True)


@command("sweep")
def start_sweep(tab: Tab, over: str, value: Mapping[str, str]) -> None:
    state = tab.state
    project = state.project
    ends = parse_range(project, over, [value["from"], value["to"]], in_chart_unit=True)

    def sweep(job: Job[object]) -> object:
        state.wait_for_fusers(job.checkpoint)
        schedules = {name: entry.schedule for name, entry in state.entries.items()}
        solutions = (
            {name: each.schedule for name, each in lesson.solutions.items()}
            if (lesson := state.bench.lesson)
            else {}
        )
        return run_sweep(project, over, {**solutions, **schedules}, job.report, ends)

    start_job(tab, "sweep", "Sweeping", sweep)


@command("use-speed-ups")
def use_speed_ups(tab: Tab, device: str) -> None:
    project = tab.state.project
    options = project.fuser_options.get("patterns", {})
    tab.workspace.set_fuser_options(
        "patterns", {**options, **with_speed_ups(options, project.performance, device)}
    )
    tab.notice = Notice(f"The patterns fuser now ranks by the speed-ups that were measured on {device}.")


def record_speed_ups(workspace: Workspace, speed_ups: Sequence[SpeedUp]) -> None:
    workspace.take(replace(workspace.project, performance=merged(workspace.project.performance, speed_ups)))
