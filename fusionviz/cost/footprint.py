"""The room that a tile takes on a GPU's core, and how many tiles the core then holds at once."""

from fusionviz.cost.traffic import Allocation, LoopTraffic
from fusionviz.ir.definition import Family
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import Num, maximum, minimum
from fusionviz.tiling.kernel import KernelBody

_MOST_TILES_A_CORE = 8
"""Apart from its accumulators, a tile takes this part of the registers: 256 threads with 32 each."""


def shared_memory(loop: LoopTraffic, body: KernelBody, stages: int) -> tuple[Num, Num]:
    """The bytes of shared memory that a tile needs, and the most loads that it makes into one buffer.

    A buffer that is loaded again and again has a copy for each pipeline stage.
    """
    nbytes: Num = 0
    most_loads: Num = 1
    for allocation in loop.allocations:
        if allocation.tensor >= len(body.ops):
            loads = _loads_a_tile(allocation, loop)
            nbytes = nbytes + allocation.nbytes * minimum(loads, stages)
            most_loads = maximum(most_loads, loads)
        elif not _needs_no_room(body, allocation.tensor):
            nbytes = nbytes + allocation.nbytes
    return nbytes, most_loads


def resident_tiles(shared_bytes: Num, accumulators: Num, hardware: Hardware) -> Num:
    """How many tiles share a core, so that one can work while another waits."""
    tiles = minimum(hardware.core_capacity // (shared_bytes + 1), _MOST_TILES_A_CORE)
    if registers := hardware.registers:
        tiles = minimum(tiles, registers // (accumulators + registers / _MOST_TILES_A_CORE))
    return maximum(tiles, 1)


def _loads_a_tile(allocation: Allocation, loop: LoopTraffic) -> Num:
    fills: Num = 1.0
    for each in allocation.buffer.region.nest.values():
        fills = fills * each.steps
    return maximum(-(-fills // loop.parallel_tiles), 1)


def _needs_no_room(body: KernelBody, index: int) -> bool:
    """A contraction's result is its accumulators. An op that keeps its operand's shape overwrites that."""
    op = body.ops[index]
    if op.family is Family.ELEMENTWISE or op.access.normalizes:
        return op.result.shape in body.accesses[index][1]
    return op.access.contracts
