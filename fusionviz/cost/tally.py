"""Walks a kernel from its sinks to its inputs, gives each way of reading a buffer, and adds up the cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple

from fusionviz.cost import counting
from fusionviz.cost.body import Program
from fusionviz.cost.declared import declared_needs
from fusionviz.cost.lanes import Num, ceil_div, most
from fusionviz.cost.needs import Need, Task, needs
from fusionviz.cost.regions import Key, Loops, Nest, Region, Span
from fusionviz.ir.errors import TooTangledError
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op_table import NORMALIZE, REDUCE, Family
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
    passes: Num = 0
    """Elements computed ÷ elements in the result."""
    online: bool = False


class Tally:
    """The cost of a program with a tile and depth: numbers, or arrays over the candidates of `loops`."""

    def __init__(
        self, program: Program, hardware: Hardware, loops: Loops, tile: Sequence[Num], depth: Num | None
    ) -> None:
        self._program, self._body, self._hardware = program, program.body, hardware
        self._loops, self._depth = loops, depth
        self._asks: list[list[Ask]] = [[] for _ in self._body.tensors]
        self._compute: list[Num] = [0.0] * len(program.tile_loops)
        self._moved: list[Num] = [0] * len(program.tile_loops)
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

        self.bytes_moved: Num = sum(self._moved)
        self.buffer_bytes: Num = sum(tensor.buffer_bytes for tensor in self.tensors)
        self.compute_time: Num = sum(self._compute)
        self.latency: Num = hardware.kernel_launch_cost + sum(
            most(compute, moved / hardware.slow_mem_bandwidth)
            for compute, moved in zip(self._compute, self._moved, strict=True)
        )

    def _run_opaque(self) -> None:
        program, hardware = self._program, self._hardware
        self.steps = self.tiles = self.tensors[0].passes = 1
        self._compute[0] = self._body.ops[0].work / hardware.vector_rate + hardware.step_cost
        for index, tensor in enumerate(self._body.tensors):
            if index and (index in program.fetched or index not in program.resident):
                self.tensors[index].loaded_bytes = tensor.nbytes
            self._moved[0] += tensor.nbytes if index in program.stored else self.tensors[index].loaded_bytes

    def _open_tile_loops(self, tile: Sequence[Num]) -> None:
        for loop, (shape, sinks) in enumerate(self._program.tile_loops.items()):
            if 0 in shape:
                continue
            nest: Nest = {}
            spans = []
            for extent, size in zip(shape, tile[len(tile) - len(shape) :], strict=True):
                nest, span = self._loops.open(nest, extent, size)
                spans.append(span)
            self.tiles = self.tiles + counting.refills(self._loops, nest)
            for index in sinks:
                self._asks[index].append(Ask(Region(nest, tuple(spans)), loop))

    def _compute_result(self, index: int) -> None:
        op, asks, program = self._body.ops[index], self._asks[index], self._program
        if index in program.stored:
            self._moved[_first_loop(asks)] += op.result.nbytes
        if op.family is Family.VIEW and not program.is_kept(index):
            for way in self._share(asks) if op.work else ():
                self._add_work(index, self._start(index, way.region)[0], way.loop)
            for ask in asks:
                for need in self._start(index, ask.region)[1]:
                    self._ask(index, need, ask._replace(in_registers=ask.in_registers and need.exact))
            return
        if op.access is NORMALIZE:
            asks = self._with_whole_rows(index, asks)
        ways = self._share(asks)
        elementwise = op.family is Family.ELEMENTWISE
        in_registers = elementwise and index not in program.stored and all(way.in_registers for way in ways)
        for way in ways:
            if not in_registers and index not in program.resident:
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
            and [key for key, _ in ask.region.spans[axes[0]].terms] == [ask.depth_key]
            for ask in asks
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
        rate = hardware.vector_rate
        if op.access.contracts:
            rate = hardware.matrix_rate
            if hardware.native_tile != (1, 1) and region.frame is None:
                groups = list(zip((task.row_axes, task.column_axes), hardware.native_tile, strict=True))
                computed = counting.padded_elements(loops, region, groups)
            computed = computed * task.depth_padding(hardware.native_depth)
        steps = 0 if op.family is Family.VIEW else counting.refills(loops, region.nest) * task.slices
        self.steps = self.steps + steps
        self._compute[loop] = (
            self._compute[loop] + computed * (op.work / full) / rate + steps * hardware.step_cost
        )

    def _load(self, index: int) -> None:
        tensor, tally, asks = self._body.tensors[index], self.tensors[index], self._asks[index]
        if index in self._program.fetched:
            tally.loaded_bytes = tensor.nbytes
            self._moved[_first_loop(asks)] += tensor.nbytes
        elif index not in self._program.resident:
            for way in self._share(asks):
                self._add_buffer(index, way.region)
                loaded = _bytes(tensor, way.region, counting.elements(self._loops, way.region))
                tally.loaded_bytes = tally.loaded_bytes + loaded
                self._moved[way.loop] = self._moved[way.loop] + loaded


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
