"""The bytes, memory and time of a tiled kernel, in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod

from fusionviz.cost import sums
from fusionviz.cost.cache import CachedLoad, misses
from fusionviz.ir.definition import Family
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.tensor import DTYPE_BITS, Tensor
from fusionviz.tiling.batch import Num, ceil_div, maximum, minimum, nearest, round_up
from fusionviz.tiling.buffers import TileBuffer, Tiling
from fusionviz.tiling.kernel import PlacedKernel
from fusionviz.tiling.regions import LoopContext, Region


@dataclass(slots=True)
class TensorTraffic:
    buffer_bytes: Num = 0
    loaded_bytes: Num = 0
    cached_bytes: Num = 0
    """Read from the shared cache, or left there, without touching slow memory."""
    passes: Num = 0
    """Elements computed ÷ elements in the result."""
    online: bool = False


@dataclass(slots=True)
class _LoopTotals:
    """The totals of one tile loop. Bytes are scaled by the bandwidth factors of the ops that move them."""

    compute_time: Num = 0.0
    slow_bytes: Num = 0
    core_bytes: Num = 0
    """Everything that enters or leaves the cores."""
    occupancy: Num = 1
    """The share of the cores' time that the tiles fill."""


class Traffic:
    """The cost of a kernel with one tile and depth, or arrays of costs for a batch of them."""

    def __init__(
        self,
        kernel: PlacedKernel,
        hardware: Hardware,
        context: LoopContext,
        tile: Sequence[Num],
        depth: Num | None,
        cache_room: int = 0,
    ) -> None:
        """`cache_room` is the part of the shared cache that retained tensors leave free."""
        self._kernel, self._body, self._hardware, self._context = kernel, kernel.body, hardware, context
        self._loops = [_LoopTotals() for _ in kernel.tile_loops]
        self._has_cache = hardware.cache_capacity is not None
        self.tensors = [TensorTraffic() for _ in self._body.tensors]
        self.accumulators: Num = 0
        self.buffer_bytes: Num = 0
        self.bytes_moved: Num = 0
        self.steps: Num = 0
        self.tiles: Num = 0
        if self._body.ops[0].family is Family.OPAQUE:
            self._count_opaque()
        else:
            tiling = Tiling(kernel, hardware, context, tile, depth)
            self._count_tiles(tiling)
            self._count_results(tiling)
            self._count_loads(tiling, cache_room)
        self._add_up_times()

    @property
    def footprint(self) -> Num:
        """The buffers' bytes, or more than any memory holds if accumulators overflow the registers."""
        return self.buffer_bytes + 1e30 * maximum(self.accumulators - self._hardware.most_accumulators, 0)

    @property
    def core_bytes(self) -> Num:
        return sum(loop.core_bytes for loop in self._loops)

    def _add_up_times(self) -> None:
        hardware = self._hardware
        self.launch_time = hardware.launch_time
        if hardware.op_costs:
            self.launch_time += max(hardware.op_cost(op).launch_overhead for op in self._body.ops)
        self.compute_time: Num = 0
        self.cache_time: Num = 0.0
        slow_bytes = longer = shorter = 0
        for loop in self._loops:
            computing = loop.compute_time / loop.occupancy
            moving = loop.slow_bytes / hardware.reached_bandwidth
            if hardware.cache_bandwidth is not None:
                # Each core has its own port to the cache, so idle cores leave part of its bandwidth unused.
                bandwidth = hardware.cache_bandwidth * hardware.memory_efficiency * loop.occupancy
                caching = loop.core_bytes / bandwidth
                self.cache_time, moving = self.cache_time + caching, maximum(moving, caching)
            self.compute_time, slow_bytes = self.compute_time + computing, slow_bytes + loop.slow_bytes
            longer = longer + maximum(computing, moving)
            shorter = shorter + minimum(computing, moving) if hardware.overlap < 1 else 0
        self.slow_time: Num = slow_bytes / hardware.reached_bandwidth
        self.latency: Num = self.launch_time + longer + (1 - hardware.overlap) * shorter

    def _count_opaque(self) -> None:
        kernel, hardware, op = self._kernel, self._hardware, self._body.ops[0]
        self.steps = self.tiles = self.tensors[0].passes = 1
        self._loops[0].compute_time = hardware.work(op) / self._rate(0) + hardware.step_time(op)
        self._write(0, 0)
        for index, tensor in enumerate(self._body.tensors[1:], 1):
            if index in kernel.fetched or index not in kernel.resident:
                self.tensors[index].loaded_bytes = tensor.nbytes
                self._to_slow_memory(index, tensor.nbytes, 0)
            elif self._has_cache:
                self.tensors[index].cached_bytes = tensor.nbytes
            if self._has_cache or index not in kernel.resident:
                self._through_cores(index, tensor.nbytes, 0)

    def _count_tiles(self, tiling: Tiling) -> None:
        for number, region in tiling.tile_loops.items():
            tiles = sums.fills(self._context, region.nest)
            self.tiles = self.tiles + tiles
            if (cores := self._hardware.cores) > 1:
                # Tiles run in waves of one for each core, and a wave lasts as long as a full tile.
                shape, full = list(self._kernel.tile_loops)[number], sums.largest(region) * self._context.one
                self._loops[number].occupancy = prod(shape) / (ceil_div(tiles, cores) * cores * full)

    def _count_results(self, tiling: Tiling) -> None:
        for index in reversed(range(len(self._body.ops))):
            op, buffers = self._body.ops[index], tiling.buffers[index]
            if index in self._kernel.kept:
                self._write(index, _first_tile_loop(tiling, index))
            self.tensors[index].online = index in tiling.online
            for buffer in buffers:
                if not buffer.in_registers and index not in tiling.in_place:
                    self._add_buffer(index, buffer.region)
                self._add_work(index, buffer)
            if not buffers and self._hardware.work(op):  # A view that has been given flops.
                for buffer in tiling.share(tiling.requests[index]):
                    self._add_work(index, buffer)

    def _count_loads(self, tiling: Tiling, cache_room: int) -> None:
        loads = []
        for index in range(len(self._body.ops), len(self._body.tensors)):
            tensor, counted = self._body.tensors[index], self.tensors[index]
            if index in self._kernel.fetched:
                counted.loaded_bytes = tensor.nbytes
                self._to_slow_memory(index, tensor.nbytes, _first_tile_loop(tiling, index))
            for buffer in tiling.buffers[index]:
                self._add_buffer(index, buffer.region)
                nbytes = _bytes(tensor, buffer.region, sums.elements(self._context, buffer.region))
                self._through_cores(index, nbytes, buffer.tile_loop)
                if index in self._kernel.resident:
                    counted.cached_bytes = counted.cached_bytes + nbytes
                else:
                    loads.append(CachedLoad(index, buffer.region, nbytes, buffer.tile_loop))
        missed = [load.nbytes for load in loads]
        if self._has_cache and cache_room:
            sizes = {load.tensor: self._body.tensors[load.tensor].nbytes for load in loads}
            missed = list(map(nearest, misses(loads, sizes, cache_room)))
        for load, nbytes in zip(loads, missed, strict=True):
            counted = self.tensors[load.tensor]
            counted.loaded_bytes = counted.loaded_bytes + nbytes
            if self._has_cache:
                counted.cached_bytes = counted.cached_bytes + load.nbytes - nbytes
            self._to_slow_memory(load.tensor, nbytes, load.tile_loop)

    def _rate(self, index: int) -> float:
        hardware, op = self._hardware, self._body.ops[index]
        dtype = self._body.dtypes[index] if hardware.matrix_rates or hardware.vector_rates else ""
        return hardware.reached_rate(op.runs_at_matrix_rate, dtype) * hardware.op_cost(op).parallel_efficiency

    def _write(self, index: int, loop: int) -> None:
        """Count the write of a result to slow memory, or to the cache that retains it."""
        nbytes = self._body.tensors[index].nbytes
        if index in self._kernel.stored:
            self._to_slow_memory(index, nbytes, loop)
        elif index in self._kernel.resident and self._has_cache:
            self.tensors[index].cached_bytes = nbytes
        else:
            return
        self._through_cores(index, nbytes, loop)

    def _to_slow_memory(self, index: int, nbytes: Num, loop: int) -> None:
        self.bytes_moved = self.bytes_moved + nbytes
        self._loops[loop].slow_bytes = self._loops[loop].slow_bytes + self._scaled(index, nbytes)

    def _through_cores(self, index: int, nbytes: Num, loop: int) -> None:
        self._loops[loop].core_bytes = self._loops[loop].core_bytes + self._scaled(index, nbytes)

    def _scaled(self, index: int, nbytes: Num) -> Num:
        """A tensor moves at the bandwidth of the op that stores it, or of the slowest op that reads it."""
        if not self._hardware.op_costs:
            return nbytes
        movers = [index] if index < len(self._body.ops) else self._body.readers[index]
        return nbytes / min(self._hardware.op_cost(self._body.ops[op]).bandwidth_factor for op in movers)

    def _add_buffer(self, index: int, region: Region) -> None:
        size = _bytes(self._body.tensors[index], region, sums.largest(region) * self._context.one)
        self.tensors[index].buffer_bytes = self.tensors[index].buffer_bytes + size
        self.buffer_bytes = self.buffer_bytes + size

    def _add_work(self, index: int, buffer: TileBuffer) -> None:
        context, hardware, op, region = self._context, self._hardware, self._body.ops[index], buffer.region
        full = op.result.elements if region.share_of is None else prod(region.share_of)
        computed = sums.elements(context, region)
        self.tensors[index].passes = self.tensors[index].passes + computed / full
        if op.access.contracts:
            if hardware.cores > 1:
                self.accumulators = self.accumulators + sums.largest(region)
            computed = self._padded(index, buffer, computed) if region.share_of is None else computed
        elif hardware.cores > 1 and hardware.warp_size:
            whole_warps = sums.fills(context, region.nest) * hardware.warp_size / (op.terms or 1)
            computed = maximum(computed, whole_warps)
        bounds = None if op.family is Family.VIEW else buffer.bounds
        steps = sums.fills(context, bounds.nest) if bounds else 0
        self.steps = self.steps + steps
        time = computed * (hardware.work(op) / full) / self._rate(index)
        loop = self._loops[buffer.tile_loop]
        loop.compute_time = loop.compute_time + time + steps * hardware.step_time(op)

    def _padded(self, index: int, buffer: TileBuffer, computed: Num) -> Num:
        """A contraction's elements, scaled up by the rounding of rows, columns and depth to native sizes."""
        hardware, index_map = self._hardware, self._body.accesses[index][0]
        if hardware.native_tile != (1, 1):
            groups = list(zip((index_map.rows, index_map.columns), hardware.native_tile, strict=True))
            computed = sums.padded_elements(self._context, buffer.region, groups)
        native, extent = hardware.native_depth, index_map.reductions[0]
        if native == 1 or not extent or not buffer.bounds:
            return computed
        size = buffer.bounds.reductions[0].hi
        full = ceil_div(extent, size) - 1
        return computed * ((full * round_up(size, native) + round_up(extent - full * size, native)) / extent)


def _first_tile_loop(tiling: Tiling, index: int) -> int:
    return min([request.tile_loop for request in tiling.requests[index]], default=0)


def _bytes(tensor: Tensor, region: Region, elements: Num) -> Num:
    """The bytes of so many elements, rounded up where an element is not a whole number of bytes."""
    if tensor.declared_bytes is None and region.share_of is None:
        size, count = DTYPE_BITS[tensor.dtype], 8
    else:
        size, count = tensor.nbytes, tensor.elements if region.share_of is None else prod(region.share_of)
    if (common := gcd(size, count)) == count:
        return elements * (size // count)
    return ceil_div(elements * (size // common), count // common)
