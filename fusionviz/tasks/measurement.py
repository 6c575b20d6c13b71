"""Times some of a project's schedules, for the command line and the page alike."""

from collections.abc import Mapping
from typing import NamedTuple

from fusionviz.analysis.comparison import Entry, run_fuser
from fusionviz.codegen.c.steps import array_type
from fusionviz.cost.rules import cost_model
from fusionviz.execute import limits
from fusionviz.execute.calibration import CALIBRATED, device_name
from fusionviz.execute.compiler import NO_COMPILER, compiler_command, find_compiler
from fusionviz.execute.measurement import ROUNDS, Measured, measure, pattern_speed_ups
from fusionviz.formats.priced_for import PricedFor, main_dtype
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.progress import Progress
from fusionviz.project.patterns import BUILT_IN, read_patterns
from fusionviz.project.performance import SpeedUp
from fusionviz.project.project import Project
from fusionviz.render.export.csv_tables import measurement_csv


class Timings(NamedTuple):
    results: dict[str, Measured]
    speed_ups: list[SpeedUp]
    priced_for: PricedFor
    """The conditions of the predictions."""
    notes: list[str]
    """Clauses that say where the run differs from those conditions. Show them beside the results."""
    method: str
    """A sentence that says what was timed."""
    dtype: str
    """The type in which most of the work was done."""

    def to_csv(self) -> str:
        return measurement_csv(self.results, self.priced_for, self.dtype)


def time_schedules(
    project: Project,
    entries: Mapping[str, Entry],
    progress: Progress,
    rounds: int = ROUNDS,
    budget: float = limits.BUDGET_SECONDS,
) -> Timings:
    """Time the schedules on this machine. The unfused one is always added, as the baseline for speed-ups."""
    graph = project.graph
    method = f"Timed on one thread with C compiled by {find_compiler().title}."
    entries = {"unfused": run_fuser(cost_model(graph, project.hardware), "unfused"), **entries}
    results = measure(graph, entries, rounds=rounds, budget=budget, progress=progress)
    own = read_patterns(project.fuser_options.get("patterns", {}).get("patterns", ()))
    speed_ups = pattern_speed_ups(graph, results, (*BUILT_IN, *own), device_name())
    priced_for = PricedFor.of(graph, project.hardware)
    notes = measuring_warnings(project.hardware)
    dtype = array_type(main_dtype(graph.typed))
    if priced_for.dtype != dtype:
        notes.append(f"the schedules ran in {dtype}, but the predictions are for {priced_for.dtype}")
    return Timings(results, speed_ups, priced_for, notes, method, dtype)


def measuring_warnings(hardware: Hardware) -> list[str]:
    """Clauses that say what a user must know before measuring for this device."""
    if compiler_command() is None:
        return [NO_COMPILER]
    if CALIBRATED not in hardware.source:
        return [f"the predictions are for {hardware.name}, not C on this machine; calibrate to compare them"]
    return []
