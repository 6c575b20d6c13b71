"""What a tile loop asks of a GPU: sectors, warm bytes, waves, exponentials and narrow accesses."""

from math import gcd

from fusionviz.cost import sums
from fusionviz.cost.demand import LoopDemand, add_transfer, add_work
from fusionviz.cost.gpu.footprint import footprint, resident_tiles
from fusionviz.cost.gpu.warm_cache import warm_share
from fusionviz.cost.sectors import sector_factor
from fusionviz.cost.traffic import LoopTraffic, Traffic, Transfer, Work
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import COLLECTIVES
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.tensor import DTYPE_BITS, NARROW_FLOATS, Tensor
from fusionviz.tiling.batch import Num, ceil_div, maximum
from fusionviz.tiling.final_pass import parts_per_step, pieces_of_a_tile
from fusionviz.tiling.kernel import KernelBody

LOADS_IN_FLIGHT = 4
"""How many loads into one buffer a tile, or a thread of a well-written kernel, can have under way."""
WIDE_BYTES = 16
"""The width of a thread's widest load."""
_LEAST_ASYNC_BYTES = 4


def gpu_demands(traffic: Traffic, hardware: Hardware) -> list[LoopDemand]:
    demands, body = [], traffic.body
    for number, loop in enumerate(traffic.loops):
        is_final_pass = number > 0 and traffic.split is not None
        demands.append(demand := LoopDemand(first_waits=number == is_final_pass))
        demand.launches = is_final_pass and number == 1
        chains = _chains(body, traffic.loops[is_final_pass : number + 1])
        demand.chain = max([chains[work.op] for work in loop.work if work.matrix], default=0)
        for work in loop.work:
            _add_work(demand, work, body, hardware)
        for transfer in loop.transfers:
            _add_transfer(demand, transfer, traffic, hardware)
        if demand.chain and hardware.cluster_size > 1:
            demand.core_bytes = demand.core_bytes - _shared_in_clusters(loop, body, hardware.cluster_size)
        room = footprint(loop, body, hardware.pipeline_stages)
        demand.buffer_bytes, demand.shared_bytes, demand.largest_in_registers, loads = room
        if loop.tile is not None:
            if is_final_pass:
                demand.pieces, loads = _final_pass(loop, traffic, hardware, loads)
            waves = ceil_div(loop.parallel_tiles * demand.pieces, hardware.cores)
            demand.utilisation = loop.full_tiles * demand.pieces / ((waves + loop.imbalance) * hardware.cores)
            resident = resident_tiles(
                demand.buffer_bytes / demand.pieces, traffic.accumulators if demand.chain else 0, hardware
            )
            demand.waves, demand.rounds, demand.loads = waves, maximum(waves / resident, 1), loads
    return demands


def _final_pass(loop: LoopTraffic, traffic: Traffic, hardware: Hardware, loads: Num) -> tuple[Num, Num]:
    """The pieces of each tile, and the most loads of one. A pass that reduces again keeps its tiles whole."""
    ops, tiles = traffic.body.ops, [each for each in traffic.loops[1:] if each.tile]
    work = [each for own in tiles for each in own.work if not each.combines]
    pieces: Num = 1
    if (
        all(ops[each.op].family in (Family.ELEMENTWISE, Family.VIEW) for each in work)
        and len(tiles) == 1
        and loop.tile
    ):
        pieces = pieces_of_a_tile(sums.block(loop.tile), loop.parallel_tiles, hardware.cores)
    for each in loop.work:
        if each.combines and each.buffer:
            elements = ceil_div(sums.largest(each.buffer.region), pieces)
            loads = maximum(loads, ceil_div(traffic.split, parts_per_step(elements, traffic.split, hardware)))
    return pieces, loads


def _add_transfer(demand: LoopDemand, transfer: Transfer, traffic: Traffic, hardware: Hardware) -> None:
    (index, region, slow, core, is_store), body = transfer, traffic.body
    if region is not None and index in body.read_by_rows and (width := access_bytes(body.tensors[index])):
        # A matmul's threads hold few loads at once, unless they can copy to shared memory without waiting.
        in_flight = 2 if demand.chain and width < _LEAST_ASYNC_BYTES else LOADS_IN_FLIGHT
        demand.scalar_accesses = demand.scalar_accesses + waited_for(slow, core) / (width * in_flight)
    # What a kernel loads of its own results are the partial ones, which it has just written.
    is_partial = index < len(body.ops) and traffic.split is not None
    if not is_store and (is_partial or index in traffic.warm):
        warm = slow * (traffic.warm.get(index) or warm_share(slow, hardware.cache_capacity or 0))
        demand.warm_bytes, slow = demand.warm_bytes + warm, slow - warm
    factor = sector_factor(transfer, body)
    demand.unused_bytes = demand.unused_bytes + core * (factor - 1)
    if is_store and demand.chain:
        demand.epilogue_bytes = demand.epilogue_bytes + core * factor
    add_transfer(demand, Transfer(index, region, slow * factor, core * factor), body, hardware)


def _shared_in_clusters(loop: LoopTraffic, body: KernelBody, size: int) -> Num:
    """The bytes that the cache is spared. The tiles of a cluster have one of the operands in common."""
    most: Num = 0
    for index, _, _, core, is_store in loop.transfers:
        if not is_store and index in body.exchanged:
            most = maximum(most, core - maximum(core / size, body.tensors[index].nbytes))
    return most


def access_bytes(tensor: Tensor) -> int | None:
    """The widest access that suits every row of a misaligned tensor. None if wide loads do."""
    row = tensor.shape[-1] if tensor.shape else 1
    width = gcd(-(-row * DTYPE_BITS[tensor.dtype] // 8), WIDE_BYTES)
    return width if width < WIDE_BYTES and 1 < row < tensor.elements else None


def waited_for(once: Num, in_all: Num) -> Num:
    """How much of some data counts as waited for, given that the cache answers a repeated read sooner."""
    return once + maximum(in_all - once, 0) / LOADS_IN_FLIGHT


def _add_work(demand: LoopDemand, work: Work, body: KernelBody, hardware: Hardware) -> None:
    time, op = add_work(demand, work, body, hardware), body.ops[work.op]
    if op.runs_at_matrix_rate and not work.combines and body.dtypes[work.op] in NARROW_FLOATS:
        demand.scaled_time = demand.scaled_time + time
    if op.kind in COLLECTIVES and (gpus := op.attrs.get("gpus", 1)) > 1 and (flops := hardware.work(op)):
        # In a ring, each byte passes all other GPUs. An all-reduce is a reduce-scatter and an all-gather.
        sent = op.result.nbytes * (gpus - 1) / gpus * (2 if op.kind == "allreduce" else 1)
        demand.link_bytes = demand.link_bytes + sent * work.flops / flops
        demand.collectives += 1
    if tile := work.matrix:
        rows = maximum(tile.rows * tile.stacked, hardware.native_tile[0])
        demand.operand_time = demand.operand_time + time * (
            1 / rows + 1 / maximum(tile.columns, hardware.native_tile[1])
        )
        demand.barrier_time = demand.barrier_time + work.steps * (hardware.barrier_cost / hardware.cores)
    elif hardware.exponential_rate and (count := body.exponentials[work.op]) and (flops := hardware.work(op)):
        elements = work.flops * (op.result.elements * op.terms / flops)
        demand.exponential_time = demand.exponential_time + count * elements / hardware.exponential_rate


def _chains(body: KernelBody, loops: list[LoopTraffic]) -> list[int]:
    """For each tensor, the most contractions of these loops that lie on a path to it."""
    done = (work.op for loop in loops for work in loop.work if not work.combines)
    contractions = {index for index in done if body.ops[index].access.contracts}
    chains = [0] * len(body.tensors)
    if contractions:
        for index, operands in enumerate(body.operands):
            chains[index] = max([chains[each] for each in operands], default=0) + (index in contractions)
    return chains
