"""Repeats an edit wherever the ops that it changed occur again, such as in each layer of a model."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.arrange import drop_unneeded_copies, finish, valid_order, with_ops
from fusionviz.edits.locks import check_locks, set_locked
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Kernel, Schedule


class ScheduleChange(NamedTuple):
    old: list[Kernel]
    new: list[Kernel]

    @classmethod
    def between(cls, before: Schedule, after: Schedule) -> "ScheduleChange":
        """The kernels that an edit removed and added.

        If it changed only their order, the kernels that moved.
        """
        pairs = before.kernels, after.kernels
        if (had := set(before.kernels)) == (has := set(after.kernels)):
            moved = [pair for pair in zip(*pairs, strict=False) if pair[0] != pair[1]]
            return cls([old for old, _ in moved], [new for _, new in moved])
        return cls(
            [each for each in pairs[0] if each not in has], [each for each in pairs[1] if each not in had]
        )

    @property
    def ops(self) -> set[str]:
        return {name for kernel in (*self.old, *self.new) for name in kernel.ops}


class Repeated(NamedTuple):
    """The schedule after an edit was repeated, and in how many places it was `made`."""

    schedule: Schedule
    made: int
    skipped: int
    """How many repeats were left unchanged because of a lock or a cycle."""
    alike: int = 0
    """How many repeats needed no change."""


def repeat_edit(
    model: CostModel,
    before: Schedule,
    after: Schedule,
    counterparts: Callable[[Collection[str]], Iterable[Mapping[str, str]]],
) -> Repeated:
    """Make the edit from `before` to `after` in each repeat, unless it would touch a locked kernel."""
    graph, change = model.graph, ScheduleChange.between(before, after)
    taken = change.ops
    twins = list(counterparts(taken)) if taken else []
    if change.old != change.new and _unlocked(change.old) == _unlocked(change.new):
        return _repeat_lock(after, change.new, twins)
    places = {name: index for index, kernel in enumerate(after.kernels) for name in kernel.ops}
    locked = {name for kernel in after.kernels if kernel.locked for name in kernel.ops}
    changes, found, alike = [], 0, 0
    for twin in twins:
        if taken.isdisjoint(twin.values()):
            there = ScheduleChange(
                *([renamed_kernel(graph, kernel, twin) for kernel in _unlocked(side)] for side in change)
            )
            if (
                _unlocked(after.kernels[at] for at in sorted({places[name] for name in there.ops}))
                == there.new
            ):
                alike += 1
                continue
            found += 1
            if locked.isdisjoint(there.ops):
                changes.append(there)
                taken |= there.ops
    made, kernels = len(changes), _applied(graph, after.kernels, changes)
    if kernels is None:
        made, kernels = 0, list(after.kernels)
        for each in changes:
            if (changed := _applied(graph, kernels, [each])) is not None:
                made, kernels = made + 1, changed
    schedule = finish(model, drop_unneeded_copies(graph, kernels)) if made else after
    check_locks(after, schedule)
    return Repeated(schedule, made, found - made, alike)


def _unlocked(kernels: Iterable[Kernel]) -> list[Kernel]:
    return [replace(kernel, locked=False) for kernel in kernels]


def _repeat_lock(
    schedule: Schedule, kernels: Sequence[Kernel], twins: Sequence[Mapping[str, str]]
) -> Repeated:
    """Lock or unlock the kernels that have the same ops in each repeat. Nothing else about them changes."""
    places = {frozenset(kernel.ops): index for index, kernel in enumerate(schedule.kernels)}
    is_locked, indices, made, alike = kernels[0].locked, set[int](), 0, 0
    for twin in twins:
        there = [frozenset(twin[name] for name in kernel.ops) for kernel in kernels]
        changing = {
            places[ops]
            for ops in there
            if ops in places and schedule.kernels[places[ops]].locked != is_locked
        }
        indices |= changing
        made, alike = made + bool(changing), alike + (not changing and all(ops in places for ops in there))
    return Repeated(set_locked(schedule, indices, is_locked), made, 0, alike)


def renamed_kernel(graph: Graph, kernel: Kernel, twin: Mapping[str, str]) -> Kernel:
    """The kernel on the ops that `twin` maps its ops to. Tensors from outside are matched as operands."""
    names = {
        source: other
        for name in kernel.ops
        for source, other in zip(graph.op[name].inputs, graph.op[twin[name]].inputs, strict=True)
    } | dict(twin)
    retain, release = (
        tuple(names[n] for n in each if n in names) for each in (kernel.retain, kernel.release)
    )
    ops = graph.in_order(names[name] for name in kernel.ops)
    depths = tuple((names[name], depth) for name, depth in kernel.depths)
    return replace(kernel, ops=ops, retain=retain, release=release, depths=depths)


def _applied(
    graph: Graph, kernels: Sequence[Kernel], changes: Sequence[ScheduleChange]
) -> list[Kernel] | None:
    """The kernels with the changes made, or None if that makes a cycle."""
    owner = {name: at for at, change in enumerate(changes) for kernel in change.old for name in kernel.ops}
    waiting, result = dict(enumerate(changes)), []
    for kernel in kernels:
        if rest := [name for name in kernel.ops if name not in owner]:
            result.append(kernel if len(rest) == len(kernel.ops) else with_ops(graph, kernel, rest))
        for name in kernel.ops:
            if name in owner and owner[name] in waiting:
                result += waiting.pop(owner[name]).new
    return valid_order(graph, result)
