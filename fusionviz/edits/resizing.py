"""Carries a schedule over to the same graph at other sizes."""

from collections.abc import Callable
from dataclasses import replace

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.arrange import cut_to_depth, finish
from fusionviz.edits.remaining import with_remaining_kernels
from fusionviz.ir.graph import Graph, digraph, stable_order
from fusionviz.ir.schedule import Kernel, Schedule, TileChoice, one_op_per_kernel


def marked_as_tuned(schedule: Schedule) -> Schedule:
    """A fuser's schedule, with its tiles and retentions marked as chosen for the present sizes."""

    def marked(kernel: Kernel) -> Kernel:
        has_choices = kernel.retain or kernel.choice != TileChoice(stock=kernel.stock)
        return replace(kernel, tuned=True) if has_choices and not kernel.locked else kernel

    return Schedule(tuple(map(marked, schedule.kernels)))


def at_other_sizes(model: CostModel, schedule: Schedule) -> Schedule:
    """The schedule for the graph of `model`, which is the same model at other sizes.

    The kernels stay, and so does whatever the user chose. A tuned tile becomes automatic, unless it is a
    square one that still fits. Tuned retentions stay only if they still fit and save time.
    """
    schedule = with_remaining_kernels(model, schedule) if model.graph.text else schedule
    depth, schedule = model.hardware.max_fusion_depth, _with_present_ops(model.graph, schedule)
    kernels = [part for kernel in schedule.kernels for part in cut_to_depth(model.graph, kernel, depth)]

    def relaxed(change: Callable[[Kernel], Kernel]) -> Schedule:
        return finish(model, [replace(change(each), tuned=True) if each.tuned else each for each in kernels])

    def automatic(kernel: Kernel) -> Kernel:
        return kernel.with_choice(TileChoice(stock=kernel.stock))

    def retiled(kernel: Kernel) -> Kernel:
        return kernel if isinstance(kernel.tile, int) else automatic(kernel)

    def rank(candidate: Schedule) -> tuple[bool, float]:
        cost = model.price(candidate)
        return not cost.feasible, cost.latency

    best = relaxed(retiled)
    if any(kernel.tuned and kernel.retain for kernel in kernels):
        best = min(best, relaxed(lambda kernel: replace(retiled(kernel), retain=())), key=rank)
    if not model.price(best).feasible:
        best = min(best, relaxed(lambda kernel: replace(automatic(kernel), retain=())), key=rank)
    return best


def _with_present_ops(graph: Graph, schedule: Schedule) -> Schedule:
    """Some language models have other ops in each phase. A block with such ops gets the engine's kernels."""
    held = {name for kernel in schedule.kernels for name in kernel.ops}
    if graph.served is None or held == graph.op.keys():
        return schedule
    launches = graph.served.launches
    blocks = {launches[name].block for name in graph.op.keys() - held}
    stale = {name for name, launch in launches.items() if launch.block in blocks} | (held - graph.op.keys())
    kept = [kernel for kernel in schedule.kernels if stale.isdisjoint(kernel.ops)]
    done, is_fused = {name for kernel in kept for name in kernel.ops}, len(schedule.kernels) < len(held)
    groups: dict[object, list[str]] = {}
    for name in (op.name for op in graph.ops if op.name not in done):
        groups.setdefault(launches[name] if is_fused else name, []).append(name)
    kernels = [*kept, *(Kernel(tuple(ops)) for ops in groups.values())]
    homes = {name: at for at, kernel in reversed(list(enumerate(kernels))) for name in kernel.ops}
    edges = {
        (homes[source], at)
        for at, kernel in enumerate(kernels)
        for name in kernel.ops
        for source in graph.op[name].inputs
        if source in homes and source not in kernel.ops
    }
    order = stable_order(digraph(len(kernels), edges))
    return (
        Schedule(tuple(kernels[at] for at in order))
        if len(order) == len(kernels)
        else one_op_per_kernel(graph)
    )
