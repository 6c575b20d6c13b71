"""Times some of a project's schedules, for the command line and the page alike."""

from collections.abc import Mapping
from typing import NamedTuple

from fusionviz.analysis.comparison import Entry, run_fuser
from fusionviz.cost.rules import cost_model
from fusionviz.execute import limits
from fusionviz.execute.calibrating import device_name, is_calibrated
from fusionviz.execute.measuring import ROUNDS, Measured, measure, pattern_speed_ups
from fusionviz.fusers.patterns.library import BUILT_IN, read_patterns
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.progress import Progress
from fusionviz.project.performance import SpeedUp
from fusionviz.project.project import Project


class Timings(NamedTuple):
    results: dict[str, Measured]
    speed_ups: list[SpeedUp]


def time_schedules(
    project: Project,
    entries: Mapping[str, Entry],
    progress: Progress,
    rounds: int = ROUNDS,
    budget: float = limits.BUDGET_SECONDS,
) -> Timings:
    """`unfused` is always timed too, since speed-ups are over it."""
    graph = project.graph
    entries = {"unfused": run_fuser(cost_model(graph, project.hardware), "unfused"), **entries}
    results = measure(graph, entries, rounds=rounds, budget=budget, progress=progress)
    own = read_patterns(project.fuser_options.get("patterns", {}).get("patterns", ()))
    return Timings(results, pattern_speed_ups(graph, results, (*BUILT_IN, *own), device_name()))


def calibration_warning(hardware: Hardware) -> str:
    if is_calibrated(hardware):
        return ""
    return f"the predictions are for {hardware.name}, not this machine; calibrate to compare them"
