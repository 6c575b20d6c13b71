"""Takes the causes of a GPU kernel's lost time away one by one, so that each gets its part of the price."""

from collections.abc import Sequence
from dataclasses import replace

from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.gpu.stock import StockKernel
from fusionviz.cost.time_parts import Remedy, TimePart, loops_time
from fusionviz.cost.traffic import Traffic
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Stock


def as_written(
    traffic: Traffic, designed: Sequence[LoopDemand], hardware: Hardware, stock: Stock
) -> tuple[Sequence[LoopDemand], tuple[Remedy, ...]]:
    """The kernel's demands, given those of a well-written one, and the remedies that lead to an ideal one."""
    if not hardware.runs_thread_blocks or not (stock or any(each.scalar_accesses for each in designed)):
        return designed, ()
    aligned = tuple(replace(each, scalar_accesses=0) for each in designed)
    if not stock or traffic.body.is_declared or not all(each.elements for each in traffic.body.tensors):
        return designed, ((TimePart.MISALIGNED_ROWS, aligned),)

    def slowest(*choices: Sequence[LoopDemand]) -> tuple[LoopDemand, ...]:
        return tuple(max(choices, key=lambda demands: loops_time(demands, hardware)))

    kernel = StockKernel(traffic, hardware, stock)
    padded = slowest(aligned, kernel.demands(aligned, is_aligned=True))
    demands = slowest(padded, designed, kernel.demands(designed, is_aligned=False))
    return [*demands, *kernel.layout_changes()], (
        (TimePart.LAYOUT_CHANGES, demands),
        (TimePart.MISALIGNED_ROWS, padded),
        (TimePart.STOCK_KERNEL, aligned),
    )
