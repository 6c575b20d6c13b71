"""Times some of a project's schedules, for the command line and the page alike."""

from collections.abc import Mapping
from typing import NamedTuple

from fusionviz.analysis.comparison import Entry, run_fuser
from fusionviz.codegen.c.steps import CType
from fusionviz.cost.rules import cost_model
from fusionviz.execute import limits
from fusionviz.execute.backends import Backend, chosen_backend
from fusionviz.execute.calibration import calibrated_with, device_name
from fusionviz.execute.compiler import NO_COMPILER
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
    backend: Backend
    method: str
    """A sentence that says what was timed."""
    dtype: str
    """The type in which most of the work was done."""

    def to_csv(self) -> str:
        return measurement_csv(self.results, self.priced_for, self.dtype, self.backend)


def time_schedules(
    project: Project,
    entries: Mapping[str, Entry],
    progress: Progress,
    rounds: int = ROUNDS,
    budget: float = limits.BUDGET_SECONDS,
    wanted: Backend | None = None,
) -> Timings:
    """Time the schedules on this machine. The unfused one is always added, as the baseline for speed-ups."""
    graph, backend = project.graph, chosen_backend(wanted)
    method = f"Timed on one thread with {backend.description()}."
    entries = {"unfused": run_fuser(cost_model(graph, project.hardware), "unfused"), **entries}
    results = measure(graph, entries, rounds=rounds, budget=budget, progress=progress, backend=backend)
    own = read_patterns(project.fuser_options.get("patterns", {}).get("patterns", ()))
    speed_ups = pattern_speed_ups(graph, results, (*BUILT_IN, *own), device_name())
    priced_for = PricedFor.of(graph, project.hardware)
    notes = [compiler_warning(wanted), calibration_warning(project.hardware, backend)]
    dtype = CType.of(main_dtype(graph.original or graph)).dtype if backend is Backend.C else "float32"
    if priced_for.dtype != dtype:
        notes.append(f"the schedules ran in {dtype}, but the predictions are for {priced_for.dtype}")
    return Timings(results, speed_ups, priced_for, list(filter(None, notes)), backend, method, dtype)


def measuring_warnings(hardware: Hardware) -> list[str]:
    """Clauses that say what a user must know before measuring for this device."""
    return list(filter(None, (compiler_warning(None), calibration_warning(hardware, chosen_backend(None)))))


def compiler_warning(wanted: Backend | None) -> str:
    """Empty unless NumPy stands in for C without having been asked for."""
    return (
        f"NumPy is timed because {NO_COMPILER}"
        if not wanted and chosen_backend(None) is Backend.NUMPY
        else ""
    )


def calibration_warning(hardware: Hardware, backend: Backend) -> str:
    if (used := calibrated_with(hardware)) is None:
        return f"the predictions are for {hardware.name}, not this machine; calibrate to compare them"
    if used is not backend:
        cause = f"the device was calibrated with {used.label}, but {backend.label} is timed"
        return f"{cause}; calibrate again to compare them"
    return ""
