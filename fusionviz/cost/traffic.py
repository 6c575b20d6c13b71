"""What a tiled kernel moves, holds and computes, in closed form."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import gcd, prod
from typing import NamedTuple

from fusionviz.cost import sums
from fusionviz.cost.cache import CachedLoad, misses
from fusionviz.cost.gpu.matrix_tile import MatrixTile, idle_columns, matrix_tile, registers_a_sum
from fusionviz.ir.definition import Family
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.tensor import DTYPE_BITS, Tensor
from fusionviz.ops.partial_reads import opaque_read_bytes
from fusionviz.tiling.batch import Num, ceil_div, maximum, minimum, nearest, round_up
from fusionviz.tiling.buffers import TileBuffer, share
from fusionviz.tiling.kernel import PlacedKernel, TileSizes
from fusionviz.tiling.regions import LoopContext, Region
from fusionviz.tiling.stages import PARTIAL_DTYPE, collapsed, partial_results
from fusionviz.tiling.tiler import Tiling

_PARTIAL_BYTES = DTYPE_BITS[PARTIAL_DTYPE] // 8


@dataclass(slots=True)
class TensorTraffic:
    buffer_bytes: Num = 0
    loaded_bytes: Num = 0
    stored_bytes: Num = 0
    cached_bytes: Num = 0
    """Read from the shared cache, or left there, without touching slow memory."""
    passes: Num = 0
    """Elements computed ÷ elements in the result."""
    partial_bytes: Num = 0
    accumulators: Num = 0
    online: bool = False
    has_two_passes: bool = False


class Transfer(NamedTuple):
    """All the loads into one buffer, or all the stores of one result."""

    tensor: int
    region: Region | None
    """What moves at each step. None if the tensor moves in one piece."""
    slow_bytes: Num
    core_bytes: Num
    """The bytes that enter or leave the cores, whether slow memory or the cache serves them."""
    is_store: bool = False


class Work(NamedTuple):
    """All that an op computes into one buffer."""

    op: int
    buffer: TileBuffer | None
    """None for an opaque op."""
    flops: Num
    """With what is recomputed or padded."""
    steps: Num
    combines: bool = False
    """Whether it only combines what has been reduced already, such as the partial results of a split."""
    matrix: MatrixTile | None = None
    """For a contraction on a GPU."""


class Allocation(NamedTuple):
    """A buffer in one core's fast memory."""

    tensor: int
    buffer: TileBuffer
    nbytes: Num


@dataclass(slots=True)
class LoopTraffic:
    """What one tile loop does."""

    tile: Region | None = None
    """None for an opaque op, and for a loop over an empty shape."""
    parallel_tiles: Num = 1
    """The pieces of work that can run on different cores."""
    full_tiles: Num = 1
    """The same, with each piece at a ragged edge counted as its share of a full one."""
    imbalance: Num = 0
    """Where a mask leaves tiles unequal work, how much longer the longest is than the mean, as a share."""
    transfers: list[Transfer] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)


class Traffic:
    """The counts of a kernel with one set of tile sizes, or arrays of counts for a batch of them."""

    def __init__(
        self,
        kernel: PlacedKernel,
        hardware: Hardware,
        context: LoopContext,
        sizes: TileSizes,
        cache_room: int = 0,
    ) -> None:
        """`cache_room` is the part of the shared cache that retained tensors leave free."""
        self._kernel, self.body, self._hardware, self._context = kernel, kernel.body, hardware, context
        self.warm = kernel.warm
        self._has_cache = hardware.cache_capacity is not None
        self.loops = [LoopTraffic() for _ in kernel.tile_loops]
        self.tensors = [TensorTraffic() for _ in self.body.tensors]
        self.accumulators: Num = 0
        self.buffer_bytes: Num = 0
        self.bytes_moved: Num = 0
        self.steps: Num = 0
        self.tiles: Num = 0
        self.split: Num | None = None
        """The tiles that really share each reduction. If there are any, the first loop is their pass."""
        if self.body.ops[0].family is Family.OPAQUE:
            self._count_opaque()
        else:
            tiling = Tiling(kernel, hardware, context, sizes)
            if tiling.loops.dealt:
                self.split, self.loops = tiling.loops.split, [LoopTraffic(), *self.loops]
            self._count_tiles(tiling)
            self._count_results(tiling)
            self._count_loads(tiling, cache_room)

    def _count_opaque(self) -> None:
        kernel = self._kernel
        self.steps = self.tiles = self.tensors[0].passes = 1
        self.loops[0].work.append(Work(0, None, self._hardware.work(self.body.ops[0]), 1))
        self._write(0, None, 0)
        for index, tensor in enumerate(self.body.tensors[1:], 1):
            counted, nbytes, operands = self.tensors[index], tensor.nbytes, self.body.operands[0]
            if index in operands and index not in kernel.resident:
                nbytes = opaque_read_bytes(self.body.ops[0], operands.index(index), tensor)
            if index in kernel.fetched or index not in kernel.resident:
                counted.loaded_bytes = nbytes
            elif self._has_cache:
                counted.cached_bytes = nbytes
            core_bytes = nbytes if self._has_cache or index not in kernel.resident else 0
            self._move(0, Transfer(index, None, counted.loaded_bytes, core_bytes))

    def _count_tiles(self, tiling: Tiling) -> None:
        context = self._context
        for number, region in tiling.loops.tiles.items():
            loop = self.loops[number]
            self.tiles, loop.tile = self.tiles + sums.fills(context, region.nest), region
            if self._hardware.cores > 1:
                loop.parallel_tiles, loop.full_tiles = sums.parallel_tiles(context, region)
                for blocks in context.live_blocks:
                    if blocks.rows.loop_id in region.nest:
                        loop.imbalance = maximum(loop.imbalance, blocks.imbalance())

    def _count_results(self, tiling: Tiling) -> None:
        for index in reversed(range(len(self.body.ops))):
            op, buffers = self.body.ops[index], tiling.buffers[index]
            if index in self._kernel.kept:
                loop = min([each.tile_loop for each in buffers], default=0)
                self._write(index, buffers[0].region if buffers else None, loop)
                if index in self.body.scatters:
                    self._count_scatter(index, loop)
            if index in tiling.partials:
                nbytes = self.tensors[index].partial_bytes = self._partial_bytes(tiling, index)
                self._move(0, Transfer(index, None, nbytes, nbytes, is_store=True))
            self.tensors[index].online = index in tiling.online
            self.tensors[index].has_two_passes = index in tiling.statistics
            for buffer in tiling.computed(index):
                if not buffer.in_registers and index not in tiling.held:
                    self._add_buffer(index, buffer)
                if tiling.combines(index, buffer):
                    self._add_combining(index, buffer, self.split)
                elif buffer in tiling.log_sums:
                    self.tensors[index].passes = 1
                    self._add_combining(index, buffer, 2)
                else:
                    self._add_work(tiling, index, buffer)
            if not buffers and self._hardware.work(op):  # A view that has been given flops.
                for buffer in share(self._context, tiling.requests[index]):
                    self._add_work(tiling, index, buffer)

    def _count_loads(self, tiling: Tiling, cache_room: int) -> None:
        loads = [load for index in tiling.partials for load in self._partial_loads(tiling, index)]
        for index in range(len(self.body.ops), len(self.body.tensors)):
            tensor, counted = self.body.tensors[index], self.tensors[index]
            if index in self._kernel.fetched:
                counted.loaded_bytes = counted.loaded_bytes + tensor.nbytes
                self._move(_first_tile_loop(tiling, index), Transfer(index, None, tensor.nbytes, 0))
            for buffer in tiling.buffers[index]:
                self._add_buffer(index, buffer)
                nbytes = _bytes(tensor, buffer.region, sums.elements(self._context, buffer.region))
                if index in self._kernel.resident:
                    counted.cached_bytes = counted.cached_bytes + nbytes
                    self._move(buffer.tile_loop, Transfer(index, buffer.region, 0, nbytes))
                else:
                    loads.append(CachedLoad(index, buffer.region, nbytes, buffer.tile_loop))
        missed = [load.nbytes for load in loads]
        if self._has_cache and cache_room:
            sizes = {load.tensor: self.body.tensors[load.tensor].nbytes for load in loads}
            sizes |= {index: self.tensors[index].partial_bytes for index in tiling.partials}
            missed = list(map(nearest, misses(loads, sizes, cache_room, self._context, self._hardware)))
        for load, nbytes in zip(loads, missed, strict=True):
            counted = self.tensors[load.tensor]
            counted.loaded_bytes = counted.loaded_bytes + nbytes
            if self._has_cache:
                counted.cached_bytes = counted.cached_bytes + load.nbytes - nbytes
            region = None if load.tensor in tiling.partials else load.region
            self._move(load.tile_loop, Transfer(load.tensor, region, nbytes, load.nbytes))

    def _partial_bytes(self, tiling: Tiling, index: int) -> Num:
        results = partial_results(tiling.formula(index), self.body.accesses[index][0])
        return (
            sum(prod(result.shape(self.body.ops[index])) for result in results)
            * _PARTIAL_BYTES
            * tiling.loops.split
        )

    def _partial_loads(self, tiling: Tiling, index: int) -> Iterator[CachedLoad]:
        """Each buffer that combines an op's partial results loads those of every tile of the split."""
        results = partial_results(tiling.formula(index), self.body.accesses[index][0])
        for buffer in tiling.statistics.get(index, tiling.buffers[index]):
            elements = sum(
                sums.elements(self._context, collapsed(buffer.region, each.collapsed)) for each in results
            )
            yield CachedLoad(
                index, buffer.region, elements * _PARTIAL_BYTES * tiling.loops.split, buffer.tile_loop
            )

    def _count_scatter(self, index: int, loop: int) -> None:
        """Count what a scatter moves besides its updates."""
        kernel, whole, data = self._kernel, self.body.whole(index).nbytes, self.body.operands[index][0]
        loads = [(index, whole)] if index in kernel.resident else []
        if self.body.ops[index].attrs["reduction"] != "none":
            loads.append((index, self.body.tensors[index].nbytes))
        if index not in kernel.in_place:
            self._move(loop, Transfer(index, None, whole, whole, is_store=True))
            if data not in kernel.resident:
                loads.append((data, whole))
            elif self._has_cache:
                self.tensors[data].cached_bytes += whole
        for tensor, nbytes in loads:
            self.tensors[tensor].loaded_bytes += nbytes
            self._move(loop, Transfer(tensor, None, nbytes, nbytes))

    def _write(self, index: int, region: Region | None, loop: int) -> None:
        """Count the write of a result to slow memory, or to the cache that retains it."""
        nbytes = self._kernel.written(index).nbytes
        if index in self._kernel.stored:
            self._move(loop, Transfer(index, region, nbytes, nbytes, is_store=True))
        elif index in self._kernel.resident and self._has_cache:
            self.tensors[index].cached_bytes = nbytes
            self._move(loop, Transfer(index, region, 0, nbytes, is_store=True))

    def _move(self, loop: int, transfer: Transfer) -> None:
        self.bytes_moved = self.bytes_moved + transfer.slow_bytes
        self.loops[loop].transfers.append(transfer)
        counted = self.tensors[transfer.tensor]
        if transfer.is_store:
            counted.stored_bytes = counted.stored_bytes + transfer.slow_bytes

    def _add_buffer(self, index: int, buffer: TileBuffer) -> None:
        size = _bytes(
            self.body.tensors[index], buffer.region, sums.largest(buffer.region) * self._context.one
        )
        self.tensors[index].buffer_bytes = self.tensors[index].buffer_bytes + size
        self.buffer_bytes = self.buffer_bytes + size
        self.loops[buffer.tile_loop].allocations.append(Allocation(index, buffer, size))

    def _add_combining(self, index: int, buffer: TileBuffer, parts: Num) -> None:
        """One flop for each part of an element: a split's partial results, or a row's maximum and sum."""
        steps = sums.fills(self._context, buffer.region.nest)
        flops = sums.elements(self._context, buffer.region) * parts
        self.steps = self.steps + steps
        self.loops[buffer.tile_loop].work.append(Work(index, buffer, flops, steps, combines=True))

    def _add_work(self, tiling: Tiling, index: int, buffer: TileBuffer) -> None:
        context, hardware, op, region = self._context, self._hardware, self.body.ops[index], buffer.region
        full = op.result.elements if region.share_of is None else prod(region.share_of)
        # The share of each element's terms that one fill takes: one tile's of a split, or those not masked.
        terms: Num = 1
        if buffer.bounds and buffer.bounds.reductions:
            if context.dealt or context.live_blocks:
                terms = sums.share_of_terms(context, region, buffer.bounds)
            if op.access.normalizes:  # Its statistics take in whole rows.
                terms = terms * op.reduced_elements
        computed = sums.elements(context, region)
        self.tensors[index].passes = self.tensors[index].passes + computed * terms / full
        matrix = None
        if op.access.contracts:
            if region.share_of is None:
                matrix = matrix_tile(tiling, index, buffer) if hardware.runs_thread_blocks else None
                computed = self._padded(index, buffer, computed, matrix)
            if hardware.cores > 1:
                counted = self.tensors[index]
                size = sums.largest(region)
                if hardware.runs_thread_blocks:
                    size = sums.block(region) * registers_a_sum(self.body, index, matrix, hardware)
                self.accumulators, counted.accumulators = (
                    self.accumulators + size,
                    counted.accumulators + size,
                )
        elif hardware.cores > 1 and hardware.warp_size:
            whole_warps = (
                sums.fills(context, region.nest) * hardware.warp_size / (op.terms or 1) / maximum(terms, 1)
            )
            computed = maximum(computed, whole_warps)
        bounds = None if op.family is Family.VIEW else buffer.bounds
        steps = sums.fills(context, bounds.nest) if bounds else 0
        self.steps = self.steps + steps
        self.loops[buffer.tile_loop].work.append(
            Work(index, buffer, computed * terms * (hardware.work(op) / full), steps, False, matrix)
        )

    def _padded(self, index: int, buffer: TileBuffer, computed: Num, matrix: MatrixTile | None) -> Num:
        """A contraction's elements, scaled up by the rounding of rows, columns and depth to native sizes."""
        hardware, index_map = self._hardware, self.body.accesses[index][0]
        native_tile, idle = hardware.native_tile, idle_columns(self.body, index, hardware) if matrix else 1
        if idle > 1:  # Each group's columns are padded by themselves, whichever groups share a tile.
            filters = self.body.tensors[index].shape[1]
            native_tile, idle = (native_tile[0], 1), max(idle, round_up(filters, native_tile[1]) / filters)
        if native_tile != (1, 1):
            groups = list(zip((index_map.rows, index_map.columns), native_tile, strict=True))
            padded = sums.padded_elements(self._context, buffer.region, groups)
            if matrix and type(matrix.stacked) is not int:  # Stacked batches are padded once, together.
                rows, stacked = matrix.rows, matrix.stacked
                multiple = hardware.native_tile[0]
                saving = round_up(rows * stacked, multiple) / (round_up(rows, multiple) * stacked)
                unstacked = sums.padded_elements(self._context, buffer.region, groups[1:])
                padded = maximum(padded * minimum(saving, 1), unstacked)
            computed = padded
        if matrix:  # The matrix units also work on the padding of a block.
            elements = sums.elements(self._context, buffer.region)
            blocks = elements * sums.block(buffer.region) / maximum(sums.largest(buffer.region), 1)
            computed = maximum(computed, blocks)
        native, extent = hardware.native_depth, index_map.reductions[0]
        if native == 1 or not extent or not buffer.bounds:
            return computed
        size = buffer.bounds.reductions[0].hi
        if matrix:  # A convolution lays the taps of its window along K, beside the channels.
            size, extent = prod([each.hi for each in buffer.bounds.reductions]), prod(index_map.reductions)
            computed = computed * idle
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
