"""A machine with an explicit fast memory. It runs loop nests, and counts every byte that they move."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from fusionviz.ir.definition import Family
from fusionviz.ir.dtypes import converted, is_float, register_type
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import Op
from fusionviz.ir.progress import Progress
from fusionviz.ir.schedule import TileChoice
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import DTYPE_BITS, Shape, Tensor
from fusionviz.loopir.evaluator import Box, crop
from fusionviz.loopir.interpreter import Interpreter
from fusionviz.loopir.lower import lower
from fusionviz.loopir.nodes import (
    Buffer,
    BufferLoad,
    BufferStore,
    LoopNest,
    MemorySpace,
    Produce,
    Scatter,
    Stage,
)
from fusionviz.ops.partial_reads import opaque_read_bytes
from fusionviz.ops.scatter import SCATTER
from fusionviz.tiling.dataflow import Dataflow, Placement

_LASTING = (MemorySpace.SLOW, MemorySpace.RETAINED)

RunOpaque = Callable[[Op, Sequence[Array]], Array]
Trace = tuple[Array, Array]
"""An op's result as it was in registers, and for each element whether it was computed."""


@dataclass
class Counters:
    """What was counted while one kernel ran."""

    bytes_loaded: int = 0
    bytes_stored: int = 0
    peak_fast_bytes: int = 0
    """Of one core."""
    cached_bytes: int = 0
    """Of retained tensors, to and from the shared cache that holds them."""


class Machine:
    """Memory starts as NaN, or as an odd integer, so reading what was never written spoils the result."""

    def __init__(
        self,
        flow: Dataflow,
        hardware: Hardware,
        values: Mapping[str, Array],
        run_opaque: RunOpaque,
        typed: Graph,
    ) -> None:
        """`typed` is the graph with the types in which it is to be computed."""
        self.flow, self.hardware, self.run_opaque, self.typed = flow, hardware, run_opaque, typed
        self._tensors = flow.graph.tensor
        self._has_cache = hardware.cache_capacity is not None
        self.slow = dict(values)
        self.retained: dict[str, Array] = {}

    def current(self, name: str) -> Array:
        return self.retained[name] if name in self.retained else self.slow[name]

    def run(self, index: int, choice: TileChoice, progress: Progress) -> Counters:
        """Run the kernel at `index`. The kernels before it must have run."""
        flow, placement, counters = self.flow, self._make_room(index), Counters()
        if not self._has_cache:
            held = sum(self._tensors[name].nbytes for name in self.retained)
            counters.peak_fast_bytes = -(-held // self.hardware.cores)
        if not flow.boundaries[index].size:
            return counters
        if (op := flow.graph.op[flow.kernels[index].ops[0]]).family is Family.OPAQUE:
            self._run_whole(op, placement, counters)
            return counters
        run = _CountedRun(self, lower(flow, index, self.hardware, choice, self.typed), progress)
        run.run_nest()
        counters.peak_fast_bytes += sum(
            _bytes(buffer.tensor, size)
            for buffer, size in run.largest.items()
            if buffer.space is MemorySpace.FAST
        )
        for (target, space), elements in run.loaded.items():
            if space is not MemorySpace.RETAINED:
                counters.bytes_loaded += _bytes(target.tensor, elements)
            elif self._has_cache:
                counters.cached_bytes += _bytes(target.tensor, elements)
        counters.bytes_stored += sum(_bytes(tensor, elements) for (tensor, _), elements in run.stored.items())
        for target, written in run.written.items():
            if target.space is not MemorySpace.RETAINED:
                counters.bytes_stored += _bytes(target.tensor, written.sum())
            elif self._has_cache and target.storage not in placement.stored:
                counters.cached_bytes += _bytes(target.tensor, written.sum())
        return counters

    def traced(self, index: int, nest: LoopNest, progress: Progress) -> dict[str, Trace]:
        """Run only this kernel, from its inputs in slow memory. Gives what each op with a buffer computed."""
        self.retained = dict(self.slow)
        self._make_room(index)
        (run := _TracedRun(self, nest, progress)).run_nest()
        scatters = (name for name in self.flow.kernels[index].ops if self.typed.op[name].access is SCATTER)
        return run.traces | {name: (self.slow[name], np.array(True)) for name in scatters}

    def _make_room(self, index: int) -> Placement:
        flow, placement = self.flow, self.flow.placements()[index]
        kept = {name: values for name, values in self.retained.items() if name not in placement.fetched}
        self.retained = {
            name: kept[name] if name in kept else self._unwritten(name) for name in placement.resident
        }
        if flow.boundaries[index].size:
            scatters = [name for name in flow.kernels[index].ops if flow.graph.op[name].access is SCATTER]
            self.slow |= {name: self._unwritten(name) for name in (*placement.stored, *scatters)}
        return placement

    def _unwritten(self, name: str) -> Array:
        return _spoiled(self._tensors[name].shape, self.typed.tensor[name].dtype)

    def take_over(self, result: Buffer, old: Buffer) -> None:
        """Give a result the memory of the tensor that it updates. A scatter leaves nothing of that tensor."""
        values = self.slow.pop(old.storage) if result.shape == old.shape else self.slow[old.storage]
        self.slow[result.storage][tuple(map(slice, old.shape))] = values.reshape(old.shape)

    def _run_whole(self, op: Op, placement: Placement, counters: Counters) -> None:
        for name in placement.fetched:
            self.retained[name] = np.array(self.slow[name])
            counters.bytes_loaded += self._tensors[name].nbytes
        operands = {}
        for name in dict.fromkeys(op.inputs):
            tensor, storage = self._tensors[name], self.flow.storage(name)
            operands[name] = (self.retained if storage in self.retained else self.slow)[storage].reshape(
                tensor.shape
            )
            if storage not in self.retained:
                counters.bytes_loaded += opaque_read_bytes(op, op.inputs.index(name), tensor)
            elif self._has_cache and storage not in placement.fetched:
                counters.cached_bytes += tensor.nbytes
        result = self.run_opaque(self.typed.op[op.name], [operands[name] for name in op.inputs])
        result = converted(result, self.typed.tensor[op.name].dtype)
        if op.name in self.retained:
            self.retained[op.name][...] = result
        if op.name in placement.stored:
            self.slow[op.name][...] = result
            counters.bytes_stored += op.result.nbytes
        elif op.name in self.retained and self._has_cache:
            counters.cached_bytes += op.result.nbytes


class _CountedRun(Interpreter):
    def __init__(self, machine: Machine, nest: LoopNest, progress: Progress) -> None:
        super().__init__()
        self._machine, self._progress, self._nest, self._done = machine, progress, nest, 0
        self._room = {
            each: _spoiled((prod(each.shape),), each.dtype)
            for each in nest.buffers
            if each.space not in _LASTING
        }
        self.largest: Counter[Buffer] = Counter()
        if nest.skips_blocks:
            self.largest.update({buffer: room.size for buffer, room in self._room.items()})
        self.loaded: Counter[tuple[Buffer, MemorySpace]] = Counter()
        """Elements, by the buffer that they went to and the place that they came from."""
        self.written: dict[Buffer, Array] = {}
        """The elements of each whole tensor that were stored. One in two tiles' halos counts once."""
        self.stored: Counter[tuple[Tensor, bool]] = Counter()
        """The further elements that a scatter stores: its updates (True), and those that it copies."""

    def run_nest(self) -> None:
        for result, old in self._nest.in_place:
            self._machine.take_over(result, old)
        self.run(self._nest.body)

    def whole(self, buffer: Buffer) -> Array:
        if buffer.space is MemorySpace.WORKSPACE:
            return self._room[buffer].reshape(buffer.shape)
        place = self._machine.slow if buffer.space is MemorySpace.SLOW else self._machine.retained
        return place[buffer.storage].reshape(buffer.shape)

    def room(self, buffer: Buffer, box: Box) -> Array:
        size = prod(shape := tuple(map(len, box)))
        if size > self.largest[buffer]:
            self.largest[buffer] = size
        return self._room[buffer][:size].reshape(shape)

    def load(self, statement: BufferLoad) -> None:
        super().load(statement)
        self.loaded[statement.target, statement.source.space] += self.held[statement.target][1].size
        if statement.target.space is MemorySpace.SLOW:
            self.stored[statement.target.tensor, False] += statement.target.tensor.elements

    def scatter(self, statement: Scatter) -> None:
        super().scatter(statement)
        updates = self.held[statement.source][1].size
        self.stored[statement.target.tensor, True] += updates
        self.loaded[statement.source, MemorySpace.SLOW] += updates if statement.combiner else 0

    def store(self, statement: BufferStore) -> None:
        super().store(statement)
        target, source = statement
        if target not in self.written:
            self.written[target] = np.zeros(target.shape, bool)
        self.written[target][crop(self.held[source][0])] = True

    def end_tiles(self, count: int) -> None:
        self._done += count
        self._progress(self._done / self._nest.tiles)


class _TracedRun(_CountedRun):
    def __init__(self, machine: Machine, nest: LoopNest, progress: Progress) -> None:
        super().__init__(machine, nest, progress)
        self.traces: dict[str, Trace] = {}

    def produce(self, statement: Produce) -> None:
        super().produce(statement)
        target, op, _, stage = statement
        if stage is Stage.RESULT:
            if op.name not in self.traces:
                self.traces[op.name] = (
                    np.zeros(op.result.shape, target.dtype),
                    np.zeros(op.result.shape, bool),
                )
            (box, values), (found, is_computed) = self.held[target], self.traces[op.name]
            found[crop(box)], is_computed[crop(box)] = values, True


def _spoiled(shape: Shape, dtype: str) -> Array:
    return np.full(shape, np.nan if is_float(dtype) else 0x55555555, register_type(dtype))


def _bytes(tensor: Tensor, elements: int) -> int:
    if tensor.declared_bytes is None:
        return -(-int(elements) * DTYPE_BITS[tensor.dtype] // 8)
    return -(-int(elements) * tensor.declared_bytes // max(tensor.elements, 1))
