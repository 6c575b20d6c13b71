"""The room that a tile takes on a GPU's core, and how many tiles the core then holds at once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import NamedTuple

from fusionviz.cost import sums
from fusionviz.cost.traffic import LoopTraffic, Traffic
from fusionviz.ir.definition import Family
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import Num, ceil_div, maximum, minimum
from fusionviz.tiling.kernel import KernelBody
from fusionviz.tiling.regions import Region

_MOST_TILES_A_CORE = 8
"""Apart from its accumulators, a tile takes this part of the registers: 256 threads with 32 each."""


class Footprint(NamedTuple):
    buffer_bytes: Num
    """The buffers that take room. One that is loaded again and again has a copy for each pipeline stage."""
    shared_bytes: Num
    """The part of them that a compiler puts in shared memory. The rest are in registers."""
    largest_in_registers: Num
    """The elements of the largest of the rest."""
    most_loads: Num
    """Into one buffer, by one tile."""


class Room(NamedTuple):
    """What one buffer takes on a core."""

    tensor: int
    nbytes: Num
    """With a copy for each pipeline stage. Zero for a buffer that needs no room."""
    loads: Num
    """Into it, by one tile."""
    in_registers: Num
    """Its elements, if it is a block in registers. Accumulators are counted apart."""


def rooms(loop: LoopTraffic, body: KernelBody, stages: int) -> Iterator[Room]:
    for allocation in loop.allocations:
        (index, buffer, nbytes), loads = allocation, 1
        elements = sums.largest(buffer.region)
        # A window loads its image tap by tap, and never as one block.
        if index < len(body.ops) or all(body.ops[x].family is not Family.WINDOW for x in body.readers[index]):
            padded = sums.block(buffer.region)
            nbytes, elements = ceil_div(nbytes * padded, maximum(elements, 1)), padded
        if index >= len(body.ops):
            loops = buffer.region.nest.values()
            loads = _for_each_tile([each.steps for each in loops], loop)
            # The compiler pipelines a loop's load, even if only one of its steps needs it.
            trips = [each.trips for each in loops]
            copies = _for_each_tile(trips, loop) if _is_in_tiles(buffer.region, loop) else prod(trips)
            nbytes = nbytes * (minimum(copies, stages) + _is_merged(body, index))
        elif _needs_no_room(body, index):
            nbytes = 0
        if (
            index in body.exchanged
            and index >= len(body.ops)
            and any(body.ops[x].family is Family.REDUCTION for x in body.readers[index])
        ):
            elements = elements * 2  # A row that is normalised for a matmul is live beside its result.
        yield Room(index, nbytes, loads, elements if index in body.in_registers else 0)


def footprint(loop: LoopTraffic, body: KernelBody, stages: int) -> Footprint:
    total: Num = 0
    shared: Num = 0
    largest: Num = 0
    most_loads: Num = 1
    for index, nbytes, loads, in_registers in rooms(loop, body, stages):
        total = total + nbytes
        if index >= len(body.ops):
            most_loads = maximum(most_loads, loads)
        if index in body.exchanged:
            shared = shared + nbytes
        largest = maximum(largest, in_registers)
    return Footprint(total, shared, largest, most_loads)


def fullest_use(
    traffic: Traffic, accumulators: Counter[int], stages: int
) -> tuple[Counter[int], Counter[int]]:
    """By tensor: the bytes of the fullest loop, and the elements of whatever fills the registers most.

    The registers must hold all the accumulators together, and each other block alone.
    """
    registers = accumulators
    fullest = Counter[int]()
    for loop in traffic.loops:
        staged = Counter[int]()
        for room in rooms(loop, traffic.body, stages):
            staged[room.tensor] += ceil(room.nbytes)
            if room.in_registers > registers.total():
                registers = Counter({room.tensor: room.in_registers})
        fullest = max(fullest, staged, key=Counter.total)
    return fullest, registers


def resident_tiles(buffer_bytes: Num, accumulators: Num, hardware: Hardware) -> Num:
    """How many tiles share a core, so that one can work while another waits."""
    tiles = minimum(hardware.core_capacity // (buffer_bytes + 1), _MOST_TILES_A_CORE)
    if registers := hardware.registers:
        tiles = minimum(tiles, registers // (accumulators + registers / _MOST_TILES_A_CORE))
    return maximum(tiles, 1)


def _is_merged(body: KernelBody, index: int) -> bool:
    """Whether a concat joins an input and a computed block into a factor, which then needs its own copy."""
    concats = (at for at in body.readers[index] if body.ops[at].kind == "concat" and at in body.exchanged)
    return any(min(body.operands[at]) < len(body.ops) for at in concats)


def _is_in_tiles(region: Region, loop: LoopTraffic) -> bool:
    """Whether a buffer is filled inside the tile loop. If it is not, each GPU tile repeats all its loads."""
    tiles = loop.tile.nest if loop.tile else {}
    is_split = bool(loop.tile and tiles.keys() - loop.tile.moving)
    return is_split or not {each[0] for each in tiles}.isdisjoint(each[0] for each in region.nest)


def _for_each_tile(counts: Sequence[Num], loop: LoopTraffic) -> Num:
    """One tile's share of the steps of some nested loops."""
    return maximum(-(-prod(counts, start=1.0) // loop.parallel_tiles), 1)


def _needs_no_room(body: KernelBody, index: int) -> bool:
    """A contraction's result is its accumulators. An op that keeps its operand's shape overwrites that."""
    op = body.ops[index]
    if op.family is Family.ELEMENTWISE or op.access.normalizes:
        return op.result.shape in body.accesses[index][1]
    return op.access.contracts
