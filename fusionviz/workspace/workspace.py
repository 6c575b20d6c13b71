"""The project being edited, with undo and redo over every change."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fusionviz import edits
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.rules import cost_model
from fusionviz.fusers.registry import find_fuser
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Schedule
from fusionviz.project.project import FIRST_SCHEDULE, Project
from fusionviz.workspace.snapshots import Snapshot
from fusionviz.workspace.state import State

UNDO_STEPS = 500


class Workspace:
    """Every change prices its result before taking it, so one that raises leaves the work as it was."""

    def __init__(
        self, start: Project | Snapshot, past: Sequence[Snapshot] = (), future: Sequence[Snapshot] = ()
    ) -> None:
        self.state = State.of(start.project if isinstance(start, Snapshot) else start)
        self.present = start if isinstance(start, Snapshot) else Snapshot(self.project)
        self.past, self.future = list(past), list(future)
        """The last of each is the one that undo, or redo, goes to."""
        self.before: State | None = None
        """What the last change replaced."""

    @property
    def project(self) -> Project:
        return self.state.project

    @property
    def model(self) -> CostModel:
        return self.state.bench.model

    @property
    def can_undo(self) -> bool:
        return bool(self.past)

    @property
    def can_redo(self) -> bool:
        return bool(self.future)

    def take(self, project: Project, *, merge: bool = False) -> None:
        """Make `project` the present one, as a new step to undo, or with `merge` as part of the last."""
        now = self.project
        if project == now and project.hardware.name == now.hardware.name:
            return
        self._show(project)
        if not merge:
            self.past = [*self.past[1 - UNDO_STEPS :], self.present]
        self.present, self.future = Snapshot(self.project), []

    def require_latest(self, change: str | None) -> None:
        """Refuse an action that was offered for a change, if another change has followed that one."""
        if change is not None and change != self.present.id:
            raise FusionvizError("Nothing was done, because the project has changed since that was offered.")

    def undo(self) -> None:
        self._travel(self.past, self.future, "undo")

    def redo(self) -> None:
        self._travel(self.future, self.past, "redo")

    def set_schedule(self, schedule: Schedule, name: str | None = None, *, merge: bool = False) -> str:
        """Replace the named schedule, or else the active one. Returns the name under which it now stands.

        A slide's schedule and a profile's own stay as they are, so an edit of those goes to a copy.
        """
        if (lesson := self.state.bench.lesson) and not lesson.allows(schedule):
            raise edits.RefusedError(
                "This lesson locks the kernels' boundaries. Click an edge to spill, retain or recompute it."
            )
        project, name = self.project, name or self.state.active
        if project.is_edited_as_copy(name) and schedule != project.schedules.get(name):
            name = unused_name(FIRST_SCHEDULE, project.schedules)
            project = replace(project, schedules={**project.schedules, name: schedule}, active=name)
        self.take(replace(project, schedules={**project.schedules, name: schedule}), merge=merge)
        return name

    def add_schedule(self, schedule: Schedule, name: str, *, switch: bool = True) -> str:
        """Add a schedule under `name`, with a number if that name is taken. Returns the name."""
        project = self.project
        name = unused_name(_checked_name(name), project.schedules)
        active = name if switch else project.active
        self.take(replace(project, schedules={**project.schedules, name: schedule}, active=active))
        return name

    def rename_schedule(self, old: str, new: str, *, merge: bool = False) -> None:
        project, new = self.project, _checked_name(new)
        self.schedule(old)
        if new != old and new in project.schedules:
            raise FusionvizError(f"There is already a schedule “{new}”.")
        schedules = {new if name == old else name: each for name, each in project.schedules.items()}
        if deployment := project.deployment:
            runtimes = {
                name: replace(runtime, schedule=new) if runtime.schedule == old else runtime
                for name, runtime in deployment.runtimes.items()
            }
            deployment = replace(deployment, runtimes=runtimes)
        active = new if project.active == old else project.active
        slides = tuple(
            each._replace(schedule=new) if each.schedule == old else each for each in project.slides
        )
        self.take(
            replace(project, schedules=schedules, active=active, deployment=deployment, slides=slides),
            merge=merge,
        )

    def delete_schedule(self, name: str) -> None:
        self.schedule(name)
        others = {each: schedule for each, schedule in self.project.schedules.items() if each != name}
        if not others:
            raise FusionvizError("The only schedule cannot be deleted.")
        active = self.project.active if self.project.active in others else None
        self.take(replace(self.project, schedules=others, active=active))

    def switch_to(self, name: str) -> None:
        self.schedule(name)
        self.take(replace(self.project, active=name))

    def set_fuser_options(self, name: str, options: Mapping[str, Any]) -> None:
        """Replace all of a fuser's options. With none, it is back to its defaults."""
        find_fuser(name).parse(options)
        by_fuser = {fuser: own for fuser, own in {**self.project.fuser_options, name: options}.items() if own}
        self.take(replace(self.project, fuser_options=by_fuser))

    def set_hardware(self, hardware: Hardware) -> bool:
        """Returns whether kernels had to be cut, because the new device fuses fewer ops."""
        model = cost_model(self.project.graph, hardware)
        schedules = {name: edits.fit_to_depth(model, each) for name, each in self.project.schedules.items()}
        project = replace(self.project, hardware=hardware, schedules=schedules)
        was_cut = project.schedules != self.project.schedules
        self.take(project)
        return was_cut

    def schedule(self, name: str) -> Schedule:
        """Another tab may have renamed or deleted the schedule that a control names."""
        if name not in self.project.schedules:
            raise FusionvizError(f"There is no schedule “{name}”.")
        return self.project.schedules[name]

    def _travel(self, source: list[Snapshot], destination: list[Snapshot], verb: str) -> None:
        if not source:
            raise FusionvizError(f"There is nothing to {verb}.")
        self._show(source[-1].project)
        destination.append(self.present)
        self.present = source.pop()

    def _show(self, project: Project) -> None:
        self.before, self.state = self.state, State.of(project, self.state)
        if self.state.bench is not self.before.bench:
            self.before.bench.runs.cancel()


def unused_name(name: str, taken: Mapping[str, object] | Sequence[str]) -> str:
    candidates = (name, *(f"{name} {number}" for number in range(2, len(taken) + 2)))
    return next(each for each in candidates if each not in taken)


def _checked_name(name: str) -> str:
    if not name.strip():
        raise FusionvizError("A schedule needs a name.")
    return name.strip()
