"""The project being edited, with undo and redo over every change, including opening another file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fusionviz import edits
from fusionviz.analysis.comparison import Entry, beside_fusers, price_entry
from fusionviz.analysis.suggestions import Advice, suggest
from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import cost_model
from fusionviz.fusers.registry import find_fuser
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.limits import MAX_PAGE_OPS
from fusionviz.ir.schedule import Schedule
from fusionviz.project.project import FIRST_SCHEDULE, Project
from fusionviz.render.palette import kernel_colours
from fusionviz.tasks.sweeps import dimensions
from fusionviz.workspace.fuser_runs import FuserRuns

UNDO_STEPS = 500
_SUGGESTING_SECONDS = 1.5


class Bench:
    """A graph on one machine: what stays the same from one edit to the next."""

    def __init__(self, project: Project) -> None:
        if (count := len(project.graph.ops)) > MAX_PAGE_OPS:
            raise FusionvizError(
                f"it has {count:,} ops, and the page takes up to {MAX_PAGE_OPS:,}; use the command line"
            )
        self.model: CostModel = cost_model(project.graph, project.hardware)
        self.runs = FuserRuns(self.model)

    @cached_property
    def dimensions(self) -> list[str]:
        """Those that can be swept."""
        return list(dimensions(self.model.graph))

    def serves(self, project: Project) -> bool:
        return self.model.graph is project.graph and self.model.hardware == project.hardware


@dataclass(frozen=True)
class State:
    """A project with its schedules priced."""

    project: Project
    bench: Bench
    own: dict[str, Entry]

    @property
    def entry(self) -> Entry:
        """The active schedule."""
        return self.own[self.project.active or FIRST_SCHEDULE]

    @property
    def cost(self) -> ScheduleCost:
        return self.entry.cost

    @property
    def flow(self) -> Dataflow:
        return self.entry.flow

    @property
    def fusers(self) -> dict[str, Entry]:
        """Those that have finished."""
        return self.bench.runs.finished(self.project.fuser_options)

    @property
    def entries(self) -> dict[str, Entry]:
        return beside_fusers(self.own, self.fusers)

    @cached_property
    def advice(self) -> Advice:
        return suggest(self.bench.model, self.entry, _SUGGESTING_SECONDS)

    @cached_property
    def colours(self) -> list[str]:
        return kernel_colours(self.project.graph, (kernel.ops for kernel in self.cost.kernels))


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

    def take_history(self, other: "Workspace") -> None:
        """Go on from another visit's work. Projects are frozen, so neither sees what the other does next."""
        self._show(other.project)
        self._past, self._future, self.before = list(other._past), list(other._future), None

    def undo(self) -> None:
        self._travel(self._past, self._future, "undo")

    def redo(self) -> None:
        self._travel(self._future, self._past, "redo")

    def set_schedule(self, schedule: Schedule) -> None:
        """Replace the active schedule."""
        if (lesson := self.project.lesson) and not lesson.allows(schedule):
            raise edits.RefusedError(
                "This lesson locks the kernels' boundaries. Click an edge to choose its way."
            )
        schedules = {**self.project.schedules, self.project.active or FIRST_SCHEDULE: schedule}
        self.open(replace(self.project, schedules=schedules))

    def add_schedule(self, schedule: Schedule, name: str, *, switch: bool = True) -> str:
        """Add a schedule under `name`, numbered if that is taken. Returns the name."""
        stem = name = name.strip()
        if not name:
            raise FusionvizError("A schedule needs a name.")
        number, project = 1, self.project
        while name in project.schedules:
            number += 1
            name = f"{stem} {number}"
        active = name if switch else project.active
        self.open(replace(project, schedules={**project.schedules, name: schedule}, active=active))
        return name

    def find(self, name: str) -> Entry:
        """One of the user's schedules or a fuser's, by its name in the comparison."""
        if name not in self.state.entries:
            raise FusionvizError(f"There is no schedule {name!r} yet.")
        return self.state.entries[name]

    def continue_from(self, name: str) -> None:
        """Go on editing one of the user's schedules, or a copy of a fuser's."""
        entry = self.find(name)
        if entry.fusion is None:
            self.switch_to(next(own for own, each in self.state.own.items() if each is entry))
        else:
            self.add_schedule(entry.schedule, f"from {name}")

    def set_fuser_options(self, name: str, changes: Mapping[str, Any]) -> None:
        options = {**self.project.fuser_options.get(name, {}), **changes}
        find_fuser(name).parse(options)
        self.open(replace(self.project, fuser_options={**self.project.fuser_options, name: options}))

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
        self.state = _priced(project, old.bench if old.bench.serves(project) else Bench(project), old)
        if self.state.bench is not old.bench:
            old.bench.runs.stop()
        self.before = old if old.project.graph.fingerprint == project.graph.fingerprint else None


def carried_over(old: Project, new: Project) -> Project:
    """`new` with the schedules of `old`, if its graph differs only in sizes; too deep kernels are cut."""
    if old.graph.fingerprint != new.graph.fingerprint:
        return new
    model = cost_model(new.graph, new.hardware)
    schedules = {name: edits.fit_to_depth(model, schedule) for name, schedule in old.schedules.items()}
    return replace(new, schedules=schedules, active=old.active)


def _priced(project: Project, bench: Bench, old: State | None = None) -> State:
    if not project.schedules:
        project = replace(project, schedules={FIRST_SCHEDULE: project.schedule})
    known = old.own if old and old.bench is bench else {}
    own = {
        name: known[name]
        if name in known and known[name].schedule == schedule
        else price_entry(bench.model, schedule)
        for name, schedule in project.schedules.items()
    }
    return State(project, bench, own)
