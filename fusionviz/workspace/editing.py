"""Turns a selection and a key or button into an edit of the active schedule.

A selection names ops, not kernels' places, so that several edits can wait in a queue while earlier ones
renumber the kernels.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fusionviz import edits
from fusionviz.analysis.scopes import Scopes
from fusionviz.edits import EdgeRoute, RefusedError
from fusionviz.edits.repeats import Repeated, repeat_edit
from fusionviz.ir.schedule import Schedule, TileChoice
from fusionviz.workspace.workspace import Workspace


@dataclass(frozen=True)
class Selection:
    ops: tuple[str, ...] = ()
    kernel: int | None = None
    """Which of a recomputed op's kernels is meant. Ignored once it no longer holds all of `ops`."""
    tensor: str | None = None
    """Set when an edge is selected: the edge from this tensor to the one op in `ops`."""

    def kernels(self, schedule: Schedule) -> list[int]:
        hint = self.kernel
        if (
            hint is not None
            and 0 <= hint < len(schedule.kernels)
            and set(self.ops) <= set(schedule.kernels[hint].ops)
        ):
            return [hint]
        return edits.kernels_of(schedule, self.ops)


class _Edit:
    """One command on the active schedule."""

    def __init__(self, workspace: Workspace, selection: Selection, options: Mapping[str, Any]) -> None:
        if not selection.ops:
            raise RefusedError("Select an op first: click it in the graph.")
        self.model, self.flow = workspace.model, workspace.state.flow
        self.schedule = workspace.project.schedule
        self.selection, self.options = selection, options
        self.kernels = selection.kernels(self.schedule)

    @property
    def kernel(self) -> int:
        if len(self.kernels) > 1:
            raise RefusedError("Select ops of one kernel for that.")
        return self.kernels[0]

    def group(self) -> Schedule:
        kernels = set(self.kernels)
        if self.selection.tensor in self.flow.home:
            kernels.add(self.flow.home[self.selection.tensor])
        try:
            return edits.group(self.model, self.schedule, kernels)
        except edits.WouldCycleError as cycle:
            if not self.options.get("between"):
                raise
            return edits.group(self.model, self.schedule, kernels | set(cycle.kernels))

    def ungroup(self) -> Schedule:
        return edits.ungroup(self.model, self.schedule, self.kernels)

    def split(self) -> Schedule:
        if self.selection.tensor is not None:
            return self._route(EdgeRoute.SPILL)
        return edits.split(self.model, self.schedule, self.kernel, self.selection.ops)

    def earlier(self) -> Schedule:
        return edits.move(self.model, self.schedule, self.kernel, later=False)

    def later(self) -> Schedule:
        return edits.move(self.model, self.schedule, self.kernel, later=True)

    def tile(self) -> Schedule:
        tile, depth = self.options.get("tile"), self.options.get("depth")
        return edits.set_tile(self.model, self.schedule, self.kernels, tile, depth)

    def loops(self) -> Schedule:
        return edits.set_loops(self.model, self.schedule, self.kernels, TileChoice(**self.options))

    def update(self) -> Schedule:
        return edits.set_copy(self.model, self.schedule, self.kernels, self.options["copy"])

    def order(self) -> Schedule:
        return edits.set_order(self.model, self.schedule, self.kernels, self.options["order"])

    def lock(self) -> Schedule:
        all_locked = all(self.schedule.kernels[index].locked for index in self.kernels)
        return edits.set_locked(self.schedule, self.kernels, not all_locked)

    def route(self) -> Schedule:
        """The page has priced the choices already, and passes the chosen one's `schedule`."""
        schedule: Schedule | None = self.options.get("schedule")
        return schedule or self._route(EdgeRoute(self.options["way"]))

    def keep(self) -> Schedule:
        change = edits.retain if self.options["on"] else edits.release
        return change(self.model, self.schedule, self.kernel, [self.options["name"]])

    def retain(self) -> Schedule:
        """Retain the selected results that later kernels read or, if they all are retained, release them."""
        flow, tensor = self.flow, self.selection.tensor
        if tensor is not None:
            retained = edits.edge_route(flow, tensor, self.kernel) is EdgeRoute.RETAIN
            return self._route(EdgeRoute.SPILL if retained else EdgeRoute.RETAIN)
        results = [
            (index, name)
            for index in self.kernels
            for name in self.schedule.kernels[index].ops
            if flow.is_read_after(index, name)
        ]
        # An op that is fused away has nothing to retain, so the key then means its kernel's outputs.
        results = [(index, name) for index, name in results if name in self.selection.ops] or results
        if not results:
            raise RefusedError("No later kernel reads this result, so retaining it would not help.")
        stays = [flow.live_range_at(index, name) for index, name in results]
        schedule = self.schedule
        if all(stays):
            for stay in set(filter(None, stays)):
                schedule = edits.release(self.model, schedule, stay.first, [stay.tensor])
            return schedule
        for index, name in results:
            schedule = edits.retain(self.model, schedule, index, [name])
        return schedule

    def copy(self) -> Schedule:
        """Copy the first selected op into the other selected ops' kernels; if alone, into its readers'."""
        if self.selection.tensor is not None:
            return self._route(EdgeRoute.RECOMPUTE)
        producer, *readers = self.model.graph.in_order(self.selection.ops)
        kernels = edits.kernels_of(self.schedule, readers) if readers else range(len(self.schedule.kernels))
        return edits.recompute(self.model, self.schedule, producer, kernels)

    def _route(self, way: EdgeRoute) -> Schedule:
        tensor = self.selection.tensor
        if tensor is None or tensor not in self.model.graph.op[self.selection.ops[0]].inputs:
            raise RefusedError("Select an edge first.")
        return edits.route(self.model, self.schedule, tensor, self.kernel, way)


EDITS: dict[str, Callable[[_Edit], Schedule]] = {
    "group": _Edit.group,
    "ungroup": _Edit.ungroup,
    "split": _Edit.split,
    "earlier": _Edit.earlier,
    "later": _Edit.later,
    "copy": _Edit.copy,
    "retain": _Edit.retain,
    "keep": _Edit.keep,
    "route": _Edit.route,
    "tile": _Edit.tile,
    "loops": _Edit.loops,
    "update": _Edit.update,
    "order": _Edit.order,
    "lock": _Edit.lock,
}


def edit_schedule(
    workspace: Workspace,
    name: str,
    selection: Selection,
    options: Mapping[str, Any],
    repeats: Scopes | None = None,
) -> Repeated | None:
    """Make one of `EDITS`, and with `repeats` make it in every repeat too. A refused edit changes nothing."""
    before, schedule = workspace.project.schedule, EDITS[name](_Edit(workspace, selection, options))
    if name != "lock":
        edits.check_locks(before, schedule)
    repeated = repeat_edit(workspace.model, before, schedule, repeats.counterparts) if repeats else None
    workspace.set_schedule(repeated.schedule if repeated else schedule)
    return repeated


def repeat_last_edit(workspace: Workspace, repeats: Scopes) -> Repeated:
    """Make the last edit in every repeat. The edit and its repeats become one step to undo."""
    before, now = workspace.past[-1].project if workspace.past else None, workspace.project
    if before and before.is_edited_as_copy(before.active) and now.active not in before.schedules:
        before = replace(now, schedules={**now.schedules, workspace.state.active: before.schedule})
    if before is None or before.active != now.active or replace(before, schedules=now.schedules) != now:
        raise RefusedError("Make an edit first.")
    repeated = repeat_edit(workspace.model, before.schedule, now.schedule, repeats.counterparts)
    workspace.set_schedule(repeated.schedule, merge=True)
    return repeated
