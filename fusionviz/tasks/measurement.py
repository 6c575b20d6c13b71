"""Times some of a project's schedules, for the command line and the page alike."""

from collections.abc import Mapping
from typing import NamedTuple

from fusionviz.analysis.comparison import Entry, run_fuser
from fusionviz.cost.rules import cost_model
from fusionviz.execute import limits
from fusionviz.execute.calibration import device_name, is_calibrated
from fusionviz.execute.measurement import ROUNDS, Measured, measure, pattern_speed_ups
from fusionviz.formats.priced_for import PricedFor
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.progress import Progress
from fusionviz.project.patterns import BUILT_IN, read_patterns
from fusionviz.project.performance import SpeedUp
from fusionviz.project.project import Project
from fusionviz.render.export.csv_tables import measurement_csv

MEASURED_DTYPE = "float32"


class Timings(NamedTuple):
    results: dict[str, Measured]
    speed_ups: list[SpeedUp]
    priced_for: PricedFor
    """The conditions of the predictions."""
    notes: list[str]
    """Clauses that say where the run differs from those conditions. Show them beside the results."""

    def to_csv(self) -> str:
        return measurement_csv(self.results, self.priced_for, MEASURED_DTYPE)


def time_schedules(
    project: Project,
    entries: Mapping[str, Entry],
    progress: Progress,
    rounds: int = ROUNDS,
    budget: float = limits.BUDGET_SECONDS,
) -> Timings:
    """Time the schedules on this machine. The unfused one is always added, as the baseline for speed-ups."""
    graph = project.graph
    entries = {"unfused": run_fuser(cost_model(graph, project.hardware), "unfused"), **entries}
    results = measure(graph, entries, rounds=rounds, budget=budget, progress=progress)
    own = read_patterns(project.fuser_options.get("patterns", {}).get("patterns", ()))
    speed_ups = pattern_speed_ups(graph, results, (*BUILT_IN, *own), device_name())
    priced_for = PricedFor.of(graph, project.hardware)
    notes = [calibration_warning(project.hardware)]
    if priced_for.dtype != MEASURED_DTYPE:
        notes.append(f"the schedules ran in {MEASURED_DTYPE}, but the predictions are for {priced_for.dtype}")
    return Timings(results, speed_ups, priced_for, list(filter(None, notes)))


def calibration_warning(hardware: Hardware) -> str:
    if is_calibrated(hardware):
        return ""
    return f"the predictions are for {hardware.name}, not this machine; calibrate to compare them"
