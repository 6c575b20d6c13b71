"""Carries a schedule over to the same graph at other sizes."""

from collections.abc import Callable
from dataclasses import replace

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.arrange import cut_to_depth, finish
from fusionviz.ir.schedule import Kernel, Schedule, TileChoice


def marked_as_tuned(schedule: Schedule) -> Schedule:
    """A fuser's schedule, with its tiles and retentions marked as chosen for the present sizes."""

    def marked(kernel: Kernel) -> Kernel:
        has_choices = kernel.retain or kernel.choice != TileChoice(stock=kernel.stock)
        return replace(kernel, tuned=True) if has_choices and not kernel.locked else kernel

    return Schedule(tuple(map(marked, schedule.kernels)))


def at_other_sizes(model: CostModel, schedule: Schedule) -> Schedule:
    """The schedule for the graph of `model`, which has the same ops at other sizes.

    The kernels stay, and so does whatever the user chose. A tuned tile becomes automatic, unless it is a
    square one that still fits. Tuned retentions stay only if they still fit and save time.
    """
    depth = model.hardware.max_fusion_depth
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
