"""Carries a schedule over to a graph whose text has been edited, so that ops may have come and gone."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.arrange import valid_order
from fusionviz.edits.grouping import ancestors_within
from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Kernel, Schedule, TileChoice, one_op_per_kernel


def with_remaining_kernels(model: CostModel, schedule: Schedule) -> Schedule:
    """Each kernel keeps those of its ops that remain, and takes in the new ops that lie between them.

    Any other new op runs alone. A kernel that can no longer run loses its tile and its retained tensors, and
    if that does not help, it is taken apart.
    """
    graph = model.graph
    new = graph.op.keys() - {name for kernel in schedule.kernels for name in kernel.ops}
    kernels = [each for kernel in schedule.kernels if (each := _remainder(graph, kernel, new)).ops]
    if whole := _completed(model, kernels):
        return whole
    kept, best = list[Kernel](), one_op_per_kernel(graph)
    for kernel in (each for each in kernels if each != Kernel(each.ops[:1])):
        bare = replace(kernel, retain=(), release=())
        for attempt in dict.fromkeys((kernel, bare, bare.with_choice(TileChoice()))):
            if found := _completed(model, [*kept, attempt]):
                kept, best = [*kept, attempt], found
                break
    return best


def _remainder(graph: Graph, kernel: Kernel, new: Collection[str]) -> Kernel:
    ops = {name for name in kernel.ops if name in graph.op}
    if len(ops) > 1:
        read = {source for name in ops for source in graph.op[name].inputs if source in new}
        for name in graph.in_order(ancestors_within(graph, new, read)):
            ops |= set() if ops.isdisjoint(graph.op[name].inputs) else {name}
    if ops != set(kernel.ops) and (kernel.stock or kernel.depths):
        kernel = kernel.with_choice(TileChoice())
    retain, release = (
        tuple(filter(graph.tensor.__contains__, each)) for each in (kernel.retain, kernel.release)
    )
    return replace(kernel, ops=graph.in_order(ops), retain=retain, release=release)


def _completed(model: CostModel, kernels: Sequence[Kernel]) -> Schedule | None:
    """These kernels, with one more for each op that they lack. None if that cannot run."""
    graph, held = model.graph, {name for kernel in kernels for name in kernel.ops}
    listed = [*kernels, *(Kernel((name,)) for name in graph.op if name not in held)]
    with suppress(ScheduleError):
        if (ordered := valid_order(graph, listed)) is not None:
            model.price(schedule := Schedule(tuple(ordered)))
            return schedule
    return None
