"""Copies one kernel from another schedule of the same graph."""

from collections.abc import Collection
from dataclasses import replace

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.arrange import WouldCycleError, divide, drop_unneeded_copies, finish, reorder
from fusionviz.edits.grouping import ancestors_within
from fusionviz.ir.schedule import Kernel, Schedule


def adopt_kernel(model: CostModel, schedule: Schedule, source: Schedule, index: int) -> Schedule:
    """Put kernel `index` of `source` into `schedule`.

    Its ops leave their old kernels, and a kernel that would then have to run both before and after it is cut
    in two.
    """
    graph, adopted = model.graph, replace(source.kernels[index], release=())
    # An op that the source computes in several kernels may also be needed in its old kernel.
    elsewhere = {name for place, kernel in enumerate(source.kernels) if place != index for name in kernel.ops}
    moving = set(adopted.ops) - elsewhere
    read = {name for op in adopted.ops for name in graph.op[op].inputs}.difference(adopted.ops)
    needed_first = ancestors_within(graph, graph.op, read)
    place = max(
        at for at, kernel in enumerate(schedule.kernels) if not set(adopted.ops).isdisjoint(kernel.ops)
    )

    def arranged(to_cut: Collection[str]) -> list[Kernel]:
        kernels: list[Kernel] = []
        for at, kernel in enumerate(schedule.kernels):
            rest = set(kernel.ops) - moving
            parts = [rest] if rest.isdisjoint(to_cut) else [rest & needed_first, rest - needed_first]
            kernels += divide(graph, kernel, parts)
            if at == place:
                kernels.append(adopted)
                changed = len(kernels) - 1
        return reorder(graph, kernels, changed)

    try:
        kernels = arranged(())
    except WouldCycleError as cycle:
        kernels = arranged(cycle.between)
    return finish(model, drop_unneeded_copies(graph, kernels))
