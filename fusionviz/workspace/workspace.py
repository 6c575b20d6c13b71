"""The project being edited, with undo and redo over every change, including opening another file."""

from dataclasses import dataclass, replace
from functools import cached_property

from fusionviz import edits
from fusionviz.analysis.comparison import Entry, price_all, run_fusers
from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.model import TileModel
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import ScheduleCost
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Project, Schedule
from fusionviz.render.palette import kernel_colours

FIRST_SCHEDULE = "my schedule"
UNDO_STEPS = 500


class Bench:
    """A graph on one machine: what stays the same from one edit to the next."""

    def __init__(self, project: Project) -> None:
        self.model: CostModel = TileModel(project.graph, project.hardware)

    @cached_property
    def fusers(self) -> dict[str, Entry]:
        return run_fusers(self.model)

    def serves(self, project: Project) -> bool:
        return self.model.graph is project.graph and self.model.hardware == project.hardware


@dataclass(frozen=True)
class State:
    """A project with its active schedule priced."""

    project: Project
    bench: Bench
    cost: ScheduleCost

    @cached_property
    def flow(self) -> Dataflow:
        return self.bench.model.dataflow(self.project.schedule)

    @cached_property
    def colours(self) -> list[str]:
        return kernel_colours(self.project.graph, self.project.schedule)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """The user's own schedules."""
        return price_all(self.bench.model, self.project.schedules)


class Workspace:
    """Every change prices its result before taking it, so one that raises leaves the work as it was."""

    def __init__(self, project: Project) -> None:
        self.state = _priced(project, Bench(project))
        self.before: State | None = None
        """What the last change replaced, if it was of the same graph."""
        self._past: list[Project] = []
        self._future: list[Project] = []

    @property
    def project(self) -> Project:
        return self.state.project

    @property
    def model(self) -> CostModel:
        return self.state.bench.model

    @property
    def can_undo(self) -> bool:
        return bool(self._past)

    @property
    def can_redo(self) -> bool:
        return bool(self._future)

    def open(self, project: Project) -> None:
        """Take `project` as one step that can be undone."""
        current = self.project
        if project == current:
            return
        self._show(project)
        self._past = [*self._past[1 - UNDO_STEPS :], current]
        self._future = []

    def undo(self) -> None:
        self._travel(self._past, self._future, "undo")

    def redo(self) -> None:
        self._travel(self._future, self._past, "redo")

    def set_schedule(self, schedule: Schedule, name: str | None = None) -> None:
        """Replace the active schedule, or the one called `name`, which becomes active."""
        name = name or self.project.active or FIRST_SCHEDULE
        self.open(replace(self.project, schedules={**self.project.schedules, name: schedule}, active=name))

    def add_schedule(self, schedule: Schedule, name: str) -> str:
        """Add a schedule under `name`, numbered if that is taken, and make it active. Returns the name."""
        stem = name = name.strip()
        if not name:
            raise FusionvizError("A schedule needs a name.")
        number = 1
        while name in self.project.schedules:
            number += 1
            name = f"{stem} {number}"
        self.set_schedule(schedule, name)
        return name

    def switch_to(self, name: str) -> None:
        self.open(replace(self.project, active=name))

    def delete_schedule(self) -> None:
        others = {name: each for name, each in self.project.schedules.items() if name != self.project.active}
        if not others:
            raise FusionvizError("The only schedule cannot be deleted.")
        self.open(replace(self.project, schedules=others, active=None))

    def set_hardware(self, hardware: Hardware) -> bool:
        """True if kernels had to be cut, because the new hardware fuses fewer ops."""
        project = carried_over(self.project, replace(self.project, hardware=hardware))
        was_cut = project.schedules != self.project.schedules
        self.open(project)
        return was_cut

    def _travel(self, source: list[Project], destination: list[Project], word: str) -> None:
        if not source:
            raise FusionvizError(f"Nothing to {word}.")
        current = self.project
        self._show(source[-1])
        source.pop()
        destination.append(current)

    def _show(self, project: Project) -> None:
        old = self.state
        self.state = _priced(project, old.bench if old.bench.serves(project) else Bench(project))
        self.before = old if old.project.graph.fingerprint == project.graph.fingerprint else None


def carried_over(old: Project, new: Project) -> Project:
    """`new` with the schedules of `old`, if its graph differs only in sizes; too deep kernels are cut."""
    if old.graph.fingerprint != new.graph.fingerprint:
        return new
    model = TileModel(new.graph, new.hardware)
    schedules = {name: edits.fit_to_depth(model, schedule) for name, schedule in old.schedules.items()}
    return replace(new, schedules=schedules, active=old.active)


def _priced(project: Project, bench: Bench) -> State:
    if not project.schedules:
        project = replace(project, schedules={FIRST_SCHEDULE: project.schedule})
    costs = {name: bench.model.price(schedule) for name, schedule in project.schedules.items()}
    return State(project, bench, costs[project.active or FIRST_SCHEDULE])
