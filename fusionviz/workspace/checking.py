"""A visitor's jobs: the one under way, and the latest results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fusionviz.analysis.sweeps import Sweep
from fusionviz.execute.calibrating import calibrate
from fusionviz.execute.verifying import Verification, verify
from fusionviz.formats.performance_file import with_speed_ups
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.progress import Progress
from fusionviz.project.performance import SpeedUp, merged
from fusionviz.tasks.sweeps import parse_value, run_sweep
from fusionviz.tasks.timing import Timings, time_schedules
from fusionviz.workspace.jobs import Job
from fusionviz.workspace.workspace import State, Workspace


class Checks:
    def __init__(self) -> None:
        self.running: Job[Any] | None = None
        self.verification: Job[Verification] | None = None
        self.measurement: Job[Timings] | None = None
        self.calibration: Job[Hardware] | None = None
        self.sweep: Job[Sweep] | None = None

    def verify(self, state: State) -> None:
        graph, schedule = state.project.graph, state.project.schedule
        if self.running is None:
            self.running = self.verification = Job(
                "Verifying", state, lambda progress: verify(graph, schedule, state.cost, progress=progress)
            )

    def measure(self, state: State, names: Sequence[str]) -> None:
        chosen = {name: entry for name, entry in state.entries.items() if name in names}
        if self.running is None:
            self.running = self.measurement = Job(
                "Measuring", state, lambda progress: time_schedules(state.project, chosen, progress)
            )

    def calibrate(self, state: State) -> None:
        if self.running is None:
            self.running = self.calibration = Job("Calibrating", state, calibrate)

    def start_sweep(self, state: State, over: str, ends: Sequence[str]) -> None:
        project, schedules = state.project, {name: entry.schedule for name, entry in state.entries.items()}
        schedules = {**(project.lesson.solutions if project.lesson else {}), **schedules}

        def work(progress: Progress) -> Sweep:
            least, most = (parse_value(project, over, text or None) for text in ends)
            return run_sweep(project, over, schedules, progress, (least, most))

        if self.running is None:
            self.running = self.sweep = Job("Sweeping", state, work, runs=False)

    def finish(self, workspace: Workspace) -> None:
        """If the job has ended, take what it gives to the project."""
        if (job := self.running) is None or job.is_running:
            return
        self.running = None
        if isinstance(job.result, Timings):
            record(workspace, job.result.speed_ups)
        elif isinstance(job.result, Hardware) and not workspace.project.graph.is_contest:
            workspace.set_hardware(job.result)


def record(workspace: Workspace, speed_ups: Sequence[SpeedUp]) -> None:
    project = workspace.project
    workspace.open(replace(project, performance=merged(project.performance, speed_ups)))


def use_speed_ups(workspace: Workspace, device: str) -> None:
    options = workspace.project.fuser_options.get("patterns", {})
    workspace.set_fuser_options("patterns", with_speed_ups(options, workspace.project.performance, device))
