"""What each tile loop asks of a device. It follows from the data sheet, and from no fitted constant."""

from dataclasses import dataclass

from fusionviz.cost.footprint import resident_tiles, shared_memory
from fusionviz.cost.sectors import sector_factor
from fusionviz.cost.traffic import LoopTraffic, Traffic, Work
from fusionviz.cost.warm_cache import warm_share
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.index_map import Index
from fusionviz.ir.op import Op
from fusionviz.tiling.batch import Num, ceil_div, maximum
from fusionviz.tiling.kernel import KernelBody

_SPECIAL_FUNCTIONS = frozenset(
    {"exp", "log", "sin", "cos", "tanh", "erf", "sigmoid", "silu", "softplus", "elu", "gelu"}
    | {"softmax", "logsoftmax", "reduce logsumexp"}
)
"""The ops that take an exponential, or a function that runs on the same unit, of each element."""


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
    occupancy: Num = 1
    """The share of the cores' time that the tiles fill."""

    # The rest is counted only on a GPU.
    warm_bytes: Num = 0
    """The useful bytes that count as loaded, but are still in the cache."""
    unused_bytes: Num = 0
    """The part of `core_bytes` that only fills up sectors."""
    exponential_time: Num = 0.0
    row_time: Num = 0.0
    """One flop's time for each element of a softmax or norm that works on loaded rows."""
    time_over_rows: Num = 0.0
    """Each contraction's time ÷ the rows of its tile, added up."""
    time_over_columns: Num = 0.0
    chain: Num = 0
    """The most contractions of which each needs the result of the one before."""
    rounds: Num = 1
    """How often a core takes on a new set of resident tiles."""
    loads: Num = 1
    """The most loads that a tile makes into one buffer."""
    shared_bytes: Num = 0
    is_first: Num = False
    follows_split: Num = False
    """Whether it starts the final pass of a split, which must wait for every partial result."""


def loop_demands(traffic: Traffic, hardware: Hardware) -> list[LoopDemand]:
    demands = []
    for number, loop in enumerate(traffic.loops):
        demand = LoopDemand()
        _add_transfers(demand, loop, traffic, hardware)
        is_final_pass = number > 0 and traffic.split is not None
        _add_work(demand, traffic.loops[is_final_pass : number + 1], traffic.body, hardware)
        if hardware.runs_thread_blocks:
            demand.is_first, demand.follows_split = number == 0, is_final_pass and number == 1
            demand.shared_bytes, loads = shared_memory(loop, traffic.body, hardware.pipeline_stages)
        # The final pass of a split has a grid of its own, which is spread over all cores.
        if hardware.cores > 1 and loop.tile is not None and not is_final_pass:
            waves = ceil_div(loop.parallel_tiles, hardware.cores)
            demand.occupancy = loop.full_tiles / (waves * hardware.cores)
            if hardware.runs_thread_blocks:
                accumulators = traffic.accumulators if demand.chain else 0
                resident = resident_tiles(demand.shared_bytes, accumulators, hardware)
                demand.rounds, demand.loads = maximum(waves / resident, 1), loads
        demands.append(demand)
    return demands


def _add_transfers(demand: LoopDemand, loop: LoopTraffic, traffic: Traffic, hardware: Hardware) -> None:
    body = traffic.body
    for transfer in loop.transfers:
        index, _, slow, core, is_store = transfer[:5]
        if hardware.runs_thread_blocks:
            if not is_store and (
                index in traffic.warm or (index < len(body.ops) and traffic.split is not None)
            ):
                # What a kernel loads of its own results are the partial ones, which it has just written.
                warm = slow * (traffic.warm.get(index) or warm_share(slow, hardware.cache_capacity or 0))
                demand.warm_bytes, slow = demand.warm_bytes + warm, slow - warm
            factor = sector_factor(transfer, body)
            demand.unused_bytes = demand.unused_bytes + core * (factor - 1)
            slow, core = slow * factor, core * factor
        if hardware.op_costs:
            # A tensor moves at the bandwidth of the op that stores it, or of the slowest op that reads it.
            movers = [index] if index < len(body.ops) else body.readers[index]
            speed = min(hardware.op_cost(body.ops[op]).bandwidth_factor for op in movers)
            slow, core = slow / speed, core / speed
        demand.slow_bytes, demand.core_bytes = demand.slow_bytes + slow, demand.core_bytes + core


def _add_work(demand: LoopDemand, loops: list[LoopTraffic], body: KernelBody, hardware: Hardware) -> None:
    """Add the work of the last of a pass's `loops`, which may go on from what the earlier ones computed."""
    chains = _chains(body, loops) if hardware.runs_thread_blocks else None
    for work in loops[-1].work:
        op = body.ops[work.op]
        dtype = body.dtypes[work.op] if hardware.matrix_rates or hardware.vector_rates else ""
        contracts = op.runs_at_matrix_rate and not work.combines
        time = work.flops / (hardware.peak_rate(contracts, dtype) * hardware.op_cost(op).parallel_efficiency)
        if contracts:
            demand.matrix_time = demand.matrix_time + time
        else:
            demand.vector_time = demand.vector_time + time
        if step_time := hardware.step_time(op):
            demand.step_time = demand.step_time + work.steps * step_time
        if chains is None or work.buffer is None:
            continue
        if contracts:
            demand.chain = max(demand.chain, chains[work.op])
            rows, columns = _tile_sides(work, body, hardware)
            demand.time_over_rows = demand.time_over_rows + time / rows
            demand.time_over_columns = demand.time_over_columns + time / columns
            continue
        if hardware.exponential_rate and op.label in _SPECIAL_FUNCTIONS:
            exponentials = _elements(work, op, hardware)
            demand.exponential_time = demand.exponential_time + exponentials / hardware.exponential_rate
        # After a contraction the rows are in registers already. A pass for statistics alone writes no rows.
        if op.access.normalizes and not chains[work.op] and not _reduces(work):
            demand.row_time = demand.row_time + _elements(work, op, hardware) / hardware.vector_rate


def _reduces(work: Work) -> bool:
    return bool(work.buffer and work.buffer.bounds and work.buffer.bounds.reductions)


def _elements(work: Work, op: Op, hardware: Hardware) -> Num:
    """The elements that a piece of work takes in."""
    flops = hardware.work(op)
    return work.flops * (op.result.elements * op.terms / flops) if flops else 0


def _chains(body: KernelBody, loops: list[LoopTraffic]) -> list[int]:
    """For each tensor, the most contractions of these loops that lie on a path to it."""
    done = (work.op for loop in loops for work in loop.work if not work.combines)
    contractions = {index for index in done if body.ops[index].access.contracts}
    chains = [0] * len(body.tensors)
    if contractions:
        for index, operands in enumerate(body.operands):
            chains[index] = max([chains[each] for each in operands], default=0) + (index in contractions)
    return chains


def _tile_sides(work: Work, body: KernelBody, hardware: Hardware) -> tuple[Num, Num]:
    """The rows and columns of a contraction's tile. Batches that share the right operand add to the rows."""
    assert work.buffer is not None
    region, index_map = work.buffer.region, body.accesses[work.op][0]
    if region.share_of is not None or not index_map.reductions:
        return hardware.most_accumulators**0.5, hardware.most_accumulators**0.5
    right = index_map.operands[1]
    own = {each.axis for each in right if type(each) is Index} if isinstance(right, tuple) else set()
    rows: Num = 1.0
    columns: Num = 1.0
    for axis, span in enumerate(region.spans):
        if axis in index_map.columns:
            columns = columns * span.longest(region.nest)
        elif axis not in own:
            rows = rows * span.longest(region.nest)
    return maximum(rows, hardware.native_tile[0]), maximum(columns, hardware.native_tile[1])
