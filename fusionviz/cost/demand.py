"""What each tile loop asks of a device. It follows from the data sheet, and from no fitted constant."""

from dataclasses import dataclass
from math import prod

from fusionviz.cost.footprint import footprint, resident_tiles
from fusionviz.cost.matrix_tile import MatrixTile
from fusionviz.cost.sectors import runs_a_byte, sector_factor
from fusionviz.cost.traffic import LoopTraffic, Traffic, Work
from fusionviz.cost.warm_cache import warm_share
from fusionviz.ir.definition import Family
from fusionviz.ir.hardware import Hardware, OpCost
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
    epilogue_bytes: Num = 0
    """What a loop with a contraction stores, which a tile can do only after its last step."""
    exponential_time: Num = 0.0
    """That of softmaxes, which is spread over a tile's steps."""
    activation_time: Num = 0.0
    """That of the exponentials in elementwise ops, which nothing hides."""
    barrier_time: Num = 0.0
    row_time: Num = 0.0
    """One flop's time for each element of a softmax or norm that works on loaded rows."""
    time_over_rows: Num = 0.0
    """Each contraction's time ÷ the rows of its tile, added up."""
    time_over_columns: Num = 0.0
    batched_time_over_rows: Num = 0.0
    """The part of `time_over_rows` that is of batched or chained matmuls on matrix units."""
    batched_time_over_area: Num = 0.0
    """The same ÷ the columns too."""
    chain: Num = 0
    """The most contractions of which each needs the result of the one before."""
    waves: Num = 1
    """The most tiles that one core runs."""
    rounds: Num = 1
    """How often a core takes on a new set of resident tiles."""
    loads: Num = 1
    """The most loads that a tile makes into one buffer."""
    buffer_bytes: Num = 0
    shared_bytes: Num = 0
    largest_in_registers: Num = 0
    is_first: Num = False
    follows_split: Num = False
    """Whether it starts the final pass of a split, which must wait for every partial result."""


def loop_demands(traffic: Traffic, hardware: Hardware) -> list[LoopDemand]:
    demands = []
    for number, loop in enumerate(traffic.loops):
        demand = LoopDemand()
        is_final_pass = number > 0 and traffic.split is not None
        _add_work(demand, traffic.loops[is_final_pass : number + 1], traffic.body, hardware)
        _add_transfers(demand, loop, traffic, hardware)
        if hardware.runs_thread_blocks:
            demand.is_first, demand.follows_split = number == 0, is_final_pass and number == 1
            room = footprint(loop, traffic.body, hardware.pipeline_stages)
            demand.buffer_bytes, demand.shared_bytes, demand.largest_in_registers, loads = room
        # The final pass of a split has a grid of its own, which is spread over all cores.
        if hardware.cores > 1 and loop.tile is not None and (demand.chain or not is_final_pass):
            waves = ceil_div(loop.parallel_tiles, hardware.cores)
            demand.occupancy = loop.full_tiles / ((waves + loop.imbalance) * hardware.cores)
            if hardware.runs_thread_blocks:
                accumulators = traffic.accumulators if demand.chain else 0
                resident = resident_tiles(demand.buffer_bytes, accumulators, hardware)
                demand.waves, demand.rounds, demand.loads = waves, maximum(waves / resident, 1), loads
        demands.append(demand)
    return demands


def _add_transfers(demand: LoopDemand, loop: LoopTraffic, traffic: Traffic, hardware: Hardware) -> None:
    body, has_op_costs = traffic.body, bool(hardware.op_costs)
    for transfer in loop.transfers:
        index, _, slow, core, is_store = transfer
        if hardware.runs_thread_blocks:
            # What a kernel loads of its own results are the partial ones, which it has just written.
            is_partial = index < len(body.ops) and traffic.split is not None
            if not is_store and (is_partial or index in traffic.warm):
                warm = slow * (traffic.warm.get(index) or warm_share(slow, hardware.cache_capacity or 0))
                demand.warm_bytes, slow = demand.warm_bytes + warm, slow - warm
            factor = sector_factor(transfer, body)
            demand.unused_bytes = demand.unused_bytes + core * (factor - 1)
            slow, core = slow * factor, core * factor
            if is_store and demand.chain:
                demand.epilogue_bytes = demand.epilogue_bytes + slow
        if hardware.half_rate_run:
            slow = slow * (1 + hardware.half_rate_run * runs_a_byte(transfer, body))
        if has_op_costs:
            # A tensor moves at the bandwidth of the op that stores it, or of the slowest op that reads it.
            movers = [index] if index < len(body.ops) else body.readers[index]
            speed = min(hardware.op_cost(body.ops[op]).bandwidth_factor for op in movers)
            slow, core = slow / speed, core / speed
        demand.slow_bytes, demand.core_bytes = demand.slow_bytes + slow, demand.core_bytes + core


def _add_work(demand: LoopDemand, loops: list[LoopTraffic], body: KernelBody, hardware: Hardware) -> None:
    """Add the work of the last of a pass's `loops`, which may go on from what the earlier ones computed."""
    chains = _chains(body, loops) if hardware.runs_thread_blocks else None
    if chains:
        demand.chain = max([chains[work.op] for work in loops[-1].work if work.matrix], default=0)
    for work in loops[-1].work:
        op = body.ops[work.op]
        dtype = body.dtypes[work.op] if hardware.matrix_rates or hardware.vector_rates else ""
        contracts = op.runs_at_matrix_rate and not work.combines
        rate = hardware.peak_rate(contracts, dtype)
        cost = hardware.op_cost(op)
        time = work.flops / (rate * cost.parallel_efficiency)
        if contracts and (cost.half_rate_rows or cost.half_rate_columns or cost.half_rate_depth):
            time = time * _thin_tile_factor(work, body, cost)
        if contracts:
            demand.matrix_time = demand.matrix_time + time
        else:
            demand.vector_time = demand.vector_time + time
        if step_time := hardware.step_time(op):
            demand.step_time = demand.step_time + work.steps * step_time
        if work.matrix:
            _add_contraction(demand, work.matrix, time, rate > hardware.vector_rate, hardware)
            demand.barrier_time = demand.barrier_time + work.steps * (hardware.barrier_cost / hardware.cores)
        elif chains and work.buffer and not contracts:
            _add_vector_work(demand, work, op, bool(chains[work.op]), hardware)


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


def _add_contraction(
    demand: LoopDemand, tile: MatrixTile, time: Num, has_matrix_units: bool, hardware: Hardware
) -> None:
    over_rows = time / maximum(tile.rows * tile.stacked, hardware.native_tile[0])
    columns = maximum(tile.columns, hardware.native_tile[1])
    demand.time_over_rows = demand.time_over_rows + over_rows
    demand.time_over_columns = demand.time_over_columns + time / columns
    if has_matrix_units and (tile.is_batched or demand.chain > 1):
        demand.batched_time_over_rows = demand.batched_time_over_rows + over_rows
        demand.batched_time_over_area = demand.batched_time_over_area + over_rows / columns


def _add_vector_work(
    demand: LoopDemand, work: Work, op: Op, follows_contraction: bool, hardware: Hardware
) -> None:
    if hardware.exponential_rate and op.label in _SPECIAL_FUNCTIONS:
        time = _elements(work, op, hardware) / hardware.exponential_rate
        if op.family is Family.ELEMENTWISE:
            demand.activation_time = demand.activation_time + time
        else:
            demand.exponential_time = demand.exponential_time + time
    # After a contraction the rows are in registers already. A pass for statistics alone writes no rows.
    if op.access.normalizes and not follows_contraction and not _reduces(work):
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
