"""Walks a kernel from its sinks to its inputs, gives each way of reading a buffer, and adds up the cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple

from fusionviz.cost import counting
from fusionviz.cost.body import Program
from fusionviz.cost.caching import Load, misses
from fusionviz.cost.declared import declared_needs
from fusionviz.cost.lanes import Num, ceil_div, least, most, nearest
from fusionviz.cost.needs import Need, Task, needs
from fusionviz.cost.regions import Key, Loops, Nest, Region, Span
from fusionviz.ir.errors import TooTangledError
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op_table import CONCAT, NORMALIZE, PAD, REDUCE, Family
from fusionviz.ir.tensor import DTYPE_BITS, Tensor

# Each depth-sliced residual block can double the ways of reading its input; this stops the doubling early.
MAX_ASKS = 256


class Ask(NamedTuple):
    region: Region
    loop: int
    """The tile loop in which it is asked."""
    reader: int | None = None
    """The op that asks, looking through views; None for the tile loop itself."""
    in_registers: bool = True
    depth_key: Key | None = None


@dataclass(slots=True)
class TensorTally:
    buffer_bytes: Num = 0
    loaded_bytes: Num = 0
    cached_bytes: Num = 0
    """Read from the shared cache, or left there, without touching slow memory."""
    passes: Num = 0
    """Elements computed ÷ elements in the result."""
    online: bool = False


@dataclass(slots=True)
class _TileLoop:
    compute_time: Num = 0.0
    slow_bytes: Num = 0
    """Each counts for more or less by its op's bandwidth factor."""
    core_bytes: Num = 0
    """All that enters or leaves the cores."""
    busy: Num = 1
    """The share of the cores' time that its tiles fill."""


class Tally:
    """The cost of a program with a tile and depth: numbers, or arrays over the candidates of `loops`."""

    def __init__(
        self,
        program: Program,
        hardware: Hardware,
        loops: Loops,
        tile: Sequence[Num],
        depth: Num | None,
        cache_room: int = 0,
    ) -> None:
        """`cache_room` is what retained tensors leave of the shared cache."""
        self._program, self._body, self._hardware = program, program.body, hardware
        self._loops, self._depth = loops, depth
        self._asks: list[list[Ask]] = [[] for _ in self._body.tensors]
        self._tile_loops = [_TileLoop() for _ in program.tile_loops]
        self._has_cache = hardware.cache_capacity is not None
        self._in_place = frozenset() if self._has_cache else program.resident
        """The tensors that are whole in the cores' own memory, and so need no buffer."""
        self._loads: list[Load] = []
        self.accumulators: Num = 0
        self.bytes_moved: Num = 0
        self.tensors = [TensorTally() for _ in self._body.tensors]
        self.steps: Num = 0
        self.tiles: Num = 0

        if self._body.ops[0].family is Family.OPAQUE:
            self._run_opaque()
        else:
            self._open_tile_loops(tile)
            for index in reversed(range(len(self._body.ops))):
                self._compute_result(index)
            for index in range(len(self._body.ops), len(self._body.tensors)):
                self._load(index)
            self._charge_loads(cache_room)
        self.buffer_bytes: Num = sum(tensor.buffer_bytes for tensor in self.tensors)
        self._add_up_times()

    @property
    def footprint(self) -> Num:
        """The buffers; or more than any memory holds, if the running sums overflow the registers."""
        return self.buffer_bytes + 1e30 * most(self.accumulators - self._hardware.most_accumulators, 0)

    @property
    def core_bytes(self) -> Num:
        return sum(loop.core_bytes for loop in self._tile_loops)

    def _add_up_times(self) -> None:
        hardware, loops = self._hardware, self._tile_loops
        overhead = (
            max(hardware.op_cost(op).launch_overhead for op in self._body.ops) if hardware.op_costs else 0
        )
        self.launch_time = hardware.kernel_launch_cost + overhead
        computing = [loop.compute_time / loop.busy for loop in loops]
        moving = [loop.slow_bytes / hardware.reached_bandwidth for loop in loops]
        self.compute_time: Num = sum(computing)
        self.slow_time: Num = sum(loop.slow_bytes for loop in loops) / hardware.reached_bandwidth
        self.cache_time: Num = 0.0
        if hardware.cache_bandwidth is not None:
            # Each core has its own port to the cache, so idle cores leave part of its bandwidth unused.
            bandwidth = hardware.cache_bandwidth * hardware.memory_efficiency
            caching = [loop.core_bytes / (bandwidth * loop.busy) for loop in loops]
            self.cache_time, moving = sum(caching), list(map(most, moving, caching))
        self.latency: Num = self.launch_time + sum(map(most, computing, moving))
        if hardware.overlap < 1:
            self.latency = self.latency + (1 - hardware.overlap) * sum(map(least, computing, moving))

    def _run_opaque(self) -> None:
        program, hardware, op = self._program, self._hardware, self._body.ops[0]
        self.steps = self.tiles = self.tensors[0].passes = 1
        self._tile_loops[0].compute_time = hardware.work(op) / self._rate(0) + hardware.step_time(op)
        self._keep(0, 0)
        for index, tensor in enumerate(self._body.tensors[1:], 1):
            if index in program.fetched or index not in program.resident:
                self.tensors[index].loaded_bytes = tensor.nbytes
                self._move(index, tensor.nbytes, 0)
            elif self._has_cache:
                self.tensors[index].cached_bytes = tensor.nbytes
            self._pass(index, tensor.nbytes * (index not in self._in_place), 0)

    def _rate(self, index: int) -> float:
        hardware, op = self._hardware, self._body.ops[index]
        dtype = self._body.dtypes[index] if hardware.matrix_rates or hardware.vector_rates else ""
        return hardware.reached_rate(op.runs_at_matrix_rate, dtype) * hardware.op_cost(op).parallel_efficiency

    def _keep(self, index: int, loop: int) -> None:
        """Write a result to slow memory, or to the cache that retains it."""
        nbytes = self._body.tensors[index].nbytes
        if index in self._program.stored:
            self._move(index, nbytes, loop)
        elif index in self._program.resident and self._has_cache:
            self.tensors[index].cached_bytes = nbytes
        else:
            return
        self._pass(index, nbytes, loop)

    def _move(self, index: int, nbytes: Num, loop: int) -> None:
        """To or from slow memory."""
        self.bytes_moved = self.bytes_moved + nbytes
        self._tile_loops[loop].slow_bytes = self._tile_loops[loop].slow_bytes + self._paced(index, nbytes)

    def _pass(self, index: int, nbytes: Num, loop: int) -> None:
        """Into or out of the cores."""
        self._tile_loops[loop].core_bytes = self._tile_loops[loop].core_bytes + self._paced(index, nbytes)

    def _paced(self, index: int, nbytes: Num) -> Num:
        """A tensor moves at the pace of the op that stores it, or of the slowest that reads it."""
        if not self._hardware.op_costs:
            return nbytes
        movers = [index] if index < len(self._body.ops) else self._body.readers[index]
        return nbytes / min(self._hardware.op_cost(self._body.ops[op]).bandwidth_factor for op in movers)

    def _open_tile_loops(self, tile: Sequence[Num]) -> None:
        for loop, (shape, sinks) in enumerate(self._program.tile_loops.items()):
            if 0 in shape:
                continue
            nest: Nest = {}
            spans = []
            for extent, size in zip(shape, tile[len(tile) - len(shape) :], strict=True):
                nest, span = self._loops.open(nest, extent, size)
                spans.append(span)
            tiles = counting.refills(self._loops, nest)
            self.tiles = self.tiles + tiles
            if (cores := self._hardware.cores) > 1:
                # A tile starts afresh on whichever core is free, and a wave lasts as long as a full tile.
                self._loops.forgetting.update(key[0] for key in nest)
                full = counting.largest(Region(nest, tuple(spans))) * self._loops.one
                self._tile_loops[loop].busy = prod(shape) / (ceil_div(tiles, cores) * cores * full)
            for index in sinks:
                self._asks[index].append(Ask(Region(nest, tuple(spans)), loop))

    def _compute_result(self, index: int) -> None:
        op, asks, program = self._body.ops[index], self._asks[index], self._program
        if program.is_kept(index):
            self._keep(index, _first_loop(asks))
        if op.family is Family.VIEW and not program.is_kept(index):
            for way in self._share(asks) if self._hardware.work(op) else ():
                self._add_work(index, self._start(index, way.region)[0], way.loop)
            for ask in asks:
                if op.access in (CONCAT, PAD):  # A running softmax would take in what they put beside it.
                    ask = ask._replace(depth_key=None)
                for need in self._start(index, ask.region)[1]:
                    self._ask(index, need, ask._replace(in_registers=ask.in_registers and need.exact))
            return
        if op.access is NORMALIZE:
            asks = self._with_whole_rows(index, asks)
        ways = self._share(asks)
        elementwise = op.family is Family.ELEMENTWISE
        is_written = index in program.stored or (index in program.resident and self._has_cache)
        in_registers = elementwise and not is_written and all(way.in_registers for way in ways)
        for way in ways:
            if not in_registers and index not in self._in_place:
                self._add_buffer(index, way.region)
            task, needed = self._start(index, way.region)
            self._add_work(index, task, way.loop)
            for need in needed:
                self._ask(
                    index, need, Ask(need.region, way.loop, index, elementwise and need.exact, need.depth_key)
                )

    def _start(self, index: int, region: Region) -> tuple[Task, list[Need]]:
        body = self._body
        op, operands = body.ops[index], body.operands[index]
        reads_memory = bool(operands) and operands[0] >= len(body.ops)
        may_step = op.access is not REDUCE or (reads_memory and len(body.readers[operands[0]]) == 1)
        depth = self._depth if may_step else None
        task = Task(self._loops, op, body.operand_shapes[index], region, depth, reads_memory)
        return task, list(declared_needs(task)) if op.declared and region.frame is None else needs(task)

    def _ask(self, index: int, need: Need, ask: Ask) -> None:
        source = self._body.operands[index][need.operand]
        source = self._program.same_as.get(source, source)
        if self._body.tensors[source].elements:
            self._asks[source].append(Ask(need.region, *ask[1:]))
        if len(self._asks[source]) > MAX_ASKS:
            raise TooTangledError(
                f"it reads one tensor in more than {MAX_ASKS} ways; use a larger depth or split the kernel"
            )

    def _with_whole_rows(self, index: int, asks: list[Ask]) -> list[Ask]:
        op = self._body.ops[index]
        shape = op.result.shape
        axes = op.attrs.get("axes", (len(shape) - 1,))
        if op.kind == "softmax" and not self._program.is_kept(index) and self._is_online(asks, shape, axes):
            self.tensors[index].online = True
            return asks
        widened = []
        for ask in asks:
            spans = (
                Span(0, shape[axis]) if axis in axes else span for axis, span in enumerate(ask.region.spans)
            )
            as_asked = ask.region.frame is not None
            widened.append(ask if as_asked else ask._replace(region=Region(ask.region.nest, tuple(spans))))
        return widened

    def _is_online(self, asks: list[Ask], shape: Sequence[int], axes: Sequence[int]) -> bool:
        """Whether one matmul alone asks, as its left operand, stepping along exactly the softmax axis."""
        if len(axes) != 1 or len({ask.reader for ask in asks}) != 1:
            return False
        return all(
            ask.reader is not None
            and ask.depth_key is not None
            and ask.region.frame is None
            and self._body.ops[ask.reader].kind == "matmul"
            and self._body.ops[ask.reader].terms == shape[axes[0]]
            and self._is_depth_slice(ask.region.spans[axes[0]], ask.depth_key)
            for ask in asks
        )

    def _is_depth_slice(self, span: Span, key: Key) -> bool:
        moves_alone = span.key == key and not span.outer
        return moves_alone and self._loops.holds(
            (span.lo == 0) & (span.hi == self._depth) & (span.stride == self._depth)
        )

    def _share(self, asks: list[Ask]) -> list[Ask]:
        """Merge each ask into one that always contains it. What remains are the ways of reading."""
        ways: list[Ask] = []
        for ask in asks:
            new = Ask(counting.trim(self._loops, ask.region), *ask[1:])
            for place, way in enumerate(ways):
                if self._loops.contains(way.region, new.region):
                    same = way.in_registers and new.in_registers and way.loop == new.loop
                    same = same and self._loops.contains(new.region, way.region)
                    ways[place] = way._replace(loop=min(way.loop, new.loop), in_registers=same)
                    break
            else:
                others = []
                for way in ways:
                    if self._loops.contains(new.region, way.region):
                        new = new._replace(loop=min(way.loop, new.loop), in_registers=False)
                    else:
                        others.append(way)
                ways = [*others, new]
        return ways

    def _add_buffer(self, index: int, region: Region) -> None:
        size = _bytes(self._body.tensors[index], region, counting.largest(region) * self._loops.one)
        self.tensors[index].buffer_bytes = self.tensors[index].buffer_bytes + size

    def _add_work(self, index: int, task: Task, loop: int) -> None:
        loops, hardware, op, region = self._loops, self._hardware, task.op, task.region
        full = op.result.elements if region.frame is None else prod(region.frame)
        computed = counting.elements(loops, region)
        self.tensors[index].passes = self.tensors[index].passes + computed / full
        refills = counting.refills(loops, region.nest)
        if op.access.contracts:
            if hardware.cores > 1:
                self.accumulators = self.accumulators + counting.largest(region)
            if hardware.native_tile != (1, 1) and region.frame is None:
                groups = list(zip((task.row_axes, task.column_axes), hardware.native_tile, strict=True))
                computed = counting.padded_elements(loops, region, groups)
            computed = computed * task.depth_padding(hardware.native_depth)
        elif hardware.cores > 1 and hardware.warp_size:
            computed = most(computed, refills * hardware.warp_size / (op.terms or 1))
        steps = 0 if op.family is Family.VIEW else refills * task.slices
        self.steps = self.steps + steps
        time = computed * (hardware.work(op) / full) / self._rate(index)
        tile_loop = self._tile_loops[loop]
        tile_loop.compute_time = tile_loop.compute_time + time + steps * hardware.step_time(op)

    def _load(self, index: int) -> None:
        tensor, asks = self._body.tensors[index], self._asks[index]
        if index in self._program.fetched:
            self.tensors[index].loaded_bytes = tensor.nbytes
            self._move(index, tensor.nbytes, _first_loop(asks))
        for way in () if index in self._in_place else self._share(asks):
            self._add_buffer(index, way.region)
            nbytes = _bytes(tensor, way.region, counting.elements(self._loops, way.region))
            self._pass(index, nbytes, way.loop)
            if index in self._program.resident:
                self.tensors[index].cached_bytes = self.tensors[index].cached_bytes + nbytes
            else:
                self._loads.append(Load(index, way.region, nbytes, way.loop))

    def _charge_loads(self, cache_room: int) -> None:
        loads = self._loads
        missed = [load.nbytes for load in loads]
        if self._has_cache and cache_room:
            sizes = {load.tensor: self._body.tensors[load.tensor].nbytes for load in loads}
            missed = list(map(nearest, misses(loads, sizes, cache_room)))
        for load, nbytes in zip(loads, missed, strict=True):
            tally = self.tensors[load.tensor]
            tally.loaded_bytes = tally.loaded_bytes + nbytes
            if self._has_cache:
                tally.cached_bytes = tally.cached_bytes + load.nbytes - nbytes
            self._move(load.tensor, nbytes, load.loop)


def _first_loop(asks: list[Ask]) -> int:
    return min((ask.loop for ask in asks), default=0)


def _bytes(tensor: Tensor, region: Region, elements: Num) -> Num:
    """The bytes of so many elements, rounded up where an element is not a whole number of bytes."""
    if tensor.declared_bytes is None and region.frame is None:
        size, count = DTYPE_BITS[tensor.dtype], 8
    else:
        size, count = tensor.nbytes, tensor.elements if region.frame is None else prod(region.frame)
    common = gcd(size, count)
    return (
        elements * (size // count)
        if common == count
        else ceil_div(elements * (size // common), count // common)
    )
