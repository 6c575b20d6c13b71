"""What each tile loop asks of a device. It follows from the data sheet, and from no fitted constant."""

from dataclasses import dataclass
from math import prod

from fusionviz.cost.sectors import runs_a_byte
from fusionviz.cost.traffic import Transfer, Work
from fusionviz.ir.hardware import Hardware, OpCost
from fusionviz.tiling.batch import Num, maximum
from fusionviz.tiling.kernel import KernelBody


@dataclass(slots=True)
class LoopDemand:
    """Times are in cycles, at the peak rates and with every core busy."""

    matrix_time: Num = 0.0
    vector_time: Num = 0.0
    step_time: Num = 0.0
    slow_bytes: Num = 0
    """What slow memory serves, in whole sectors and without what is still warm in the cache."""
    core_bytes: Num = 0
    """What enters or leaves the cores."""
    utilisation: Num = 1
    """The share of the cores' time that the tiles fill."""

    # The rest is counted only on a GPU.
    warm_bytes: Num = 0
    """The useful bytes that count as loaded, but are still in the cache."""
    unused_bytes: Num = 0
    """The part of `core_bytes` that only fills up sectors."""
    epilogue_bytes: Num = 0
    """What a loop with a contraction stores, which a tile can do only after its last step."""
    scalar_accesses: Num = 0
    """How often a thread waits for a single element, where it cannot use wide loads and stores."""
    link_bytes: Num = 0
    """What the GPU sends to the others."""
    collectives: Num = 0
    exponential_time: Num = 0.0
    barrier_time: Num = 0.0
    operand_time: Num = 0.0
    """Each contraction's time × (1 ÷ the rows of its tile + 1 ÷ its columns), added up."""
    scaled_time: Num = 0.0
    """The part of `matrix_time` that is in floats of 8 bits or fewer."""
    is_legacy: Num = False
    """Whether it is a library's kernel that lacks the device's newest matrix instructions."""
    is_stock_attention: Num = False
    chain: Num = 0
    """The most contractions of which each needs the result of the one before."""
    waves: Num = 1
    """The most tiles that one core runs."""
    rounds: Num = 1
    """How often a core takes on a new set of resident tiles."""
    loads: Num = 1
    """The most loads that a tile makes into one buffer."""
    pieces: Num = 1
    """Into how many thread blocks the final pass of a split cuts each of its tiles."""
    buffer_bytes: Num = 0
    shared_bytes: Num = 0
    largest_in_registers: Num = 0
    first_waits: Num = 0
    """How often it waits for memory before it can start, apart from the waits of its chain."""
    launches: Num = 0
    """One if it is launched apart: the final pass of a split, or a pass beside a library's main kernel."""


def add_transfer(demand: LoopDemand, transfer: Transfer, body: KernelBody, hardware: Hardware) -> None:
    index, _, slow, core, _ = transfer
    if hardware.half_rate_run:
        slow = slow * (1 + hardware.half_rate_run * runs_a_byte(transfer, body))
    if hardware.op_costs:
        # A tensor moves at the bandwidth of the op that stores it, or of the slowest op that reads it.
        movers = [index] if index < len(body.ops) else body.readers[index]
        speed = min(hardware.op_cost(body.ops[op]).bandwidth_factor for op in movers)
        slow, core = slow / speed, core / speed
    demand.slow_bytes, demand.core_bytes = demand.slow_bytes + slow, demand.core_bytes + core


def add_work(demand: LoopDemand, work: Work, body: KernelBody, hardware: Hardware) -> Num:
    """Returns the time of the work's arithmetic."""
    op = body.ops[work.op]
    dtype = body.dtypes[work.op] if hardware.matrix_rates or hardware.vector_rates else ""
    contracts, cost = op.runs_at_matrix_rate and not work.combines, hardware.op_cost(op)
    time = work.flops / (hardware.peak_rate(contracts, dtype) * cost.parallel_efficiency)
    if contracts and (cost.half_rate_rows or cost.half_rate_columns or cost.half_rate_depth):
        time = time * _thin_tile_factor(work, body, cost)
    if contracts:
        demand.matrix_time = demand.matrix_time + time
    else:
        demand.vector_time = demand.vector_time + time
    if step_time := hardware.step_time(op):
        demand.step_time = demand.step_time + work.steps * step_time
    return time


def _thin_tile_factor(work: Work, body: KernelBody, cost: OpCost) -> Num:
    """A step lays out two operands and updates a result. Each of the three lacks one side of the tile."""
    if not (buffer := work.buffer) or not buffer.bounds or buffer.region.share_of is not None:
        return 1
    index_map, region, nest = body.accesses[work.op][0], buffer.region, buffer.bounds.nest
    rows, columns = (
        prod([region.spans[axis].longest(region.nest) * 1.0 for axis in axes])
        for axes in (index_map.rows, index_map.columns)
    )
    depth = prod([span.longest(nest) * 1.0 for span in buffer.bounds.reductions])
    halves = cost.half_rate_rows, cost.half_rate_columns, cost.half_rate_depth
    return 1 + sum(
        [half / maximum(size, 1) for half, size in zip(halves, (rows, columns, depth), strict=True)]
    )
