"""Repeats an edit wherever the ops that it changed occur again, such as in each layer of a model."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.arrange import drop_unneeded_copies, finish, valid_order, with_ops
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


def repeat_edit(
    model: CostModel,
    before: Schedule,
    after: Schedule,
    counterparts: Callable[[Collection[str]], Iterable[Mapping[str, str]]],
) -> Repeated:
    graph, change = model.graph, ScheduleChange.between(before, after)
    taken = change.ops
    locked = {name: set(kernel.ops) for kernel in after.kernels if kernel.locked for name in kernel.ops}
    changes, found = [], 0
    for twin in counterparts(change.ops) if taken else ():
        if taken.isdisjoint(twin.values()):
            found += 1
            there = ScheduleChange(
                *([renamed_kernel(graph, kernel, twin) for kernel in side] for side in change)
            )
            kept = [set(kernel.ops) for kernel in there.new]
            if all(locked[name] in kept for name in there.ops & locked.keys()):
                changes.append(there)
                taken |= there.ops
    made, kernels = len(changes), _applied(graph, after.kernels, changes)
    if kernels is None:
        made, kernels = 0, list(after.kernels)
        for each in changes:
            if (changed := _applied(graph, kernels, [each])) is not None:
                made, kernels = made + 1, changed
    return Repeated(
        finish(model, drop_unneeded_copies(graph, kernels)) if made else after, made, found - made
    )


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
