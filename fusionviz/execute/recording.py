"""A schedule as a list of NumPy calls on ready-made arrays, so that timing it times only the work.

Loads and stores become views of the whole tensors. The processor's own caches stand for fast memory.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from math import prod
from time import perf_counter

import numpy as np

from fusionviz.cost.results import ScheduleCost
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array, Source
from fusionviz.ir.tensor import Shape
from fusionviz.loopir.evaluator import Box
from fusionviz.loopir.interpreter import Interpreter
from fusionviz.loopir.lower import lower
from fusionviz.loopir.nodes import (
    Accumulate,
    Assign,
    Buffer,
    BufferLoad,
    BufferStore,
    LoopNest,
    MemorySpace,
    Produce,
)
from fusionviz.ops.scatter import SCATTER
from fusionviz.tiling.dataflow import Dataflow


class Arrays(dict[str, Array]):
    """A graph's whole tensors in float32, each made when first needed. Recordings of one graph share them."""

    def __init__(self, graph: Graph, values: Mapping[str, Array]) -> None:
        super().__init__({name: np.array(array, np.float32, order="C") for name, array in values.items()})
        self._graph = graph
        self._pool: dict[tuple[str, int], Array] = {}

    def __missing__(self, name: str) -> Array:
        return self.setdefault(name, np.zeros(self._graph.tensor[name].shape, np.float32))

    def pooled(self, slot: tuple[str, int], shape: Shape) -> Array:
        """Kernels take turns with the same arrays, as they would with a fast memory."""
        if slot not in self._pool or self._pool[slot].size < prod(shape):
            self._pool[slot] = np.zeros(prod(shape), np.float32)
        return self._pool[slot][: prod(shape)].reshape(shape)


class Recording:
    def __init__(
        self, arrays: Arrays, flow: Dataflow, cost: ScheduleCost, source: Source | None = None
    ) -> None:
        self._kernels: list[list[Callable[[], object]]] = []
        for index, priced in enumerate(cost.kernels):
            op = flow.graph.op[priced.ops[0]]
            if op.family is Family.OPAQUE and source is not None:
                operands = [
                    arrays[flow.storage(name)].reshape(flow.graph.tensor[name].shape) for name in op.inputs
                ]
                self._kernels.append([partial(run_opaque, source, op, arrays[op.name], operands)])
            elif flow.boundaries[index].size:
                nest = lower(flow, index, cost.hardware, priced.choice)
                self._kernels.append(_Recorder(arrays, nest).calls)
            else:
                self._kernels.append([])

    def play(self) -> list[float]:
        """Make the calls, and return the seconds that each kernel took."""
        marks = [perf_counter()]
        with np.errstate(all="ignore"):
            for calls in self._kernels:
                for call in calls:
                    call()
                marks.append(perf_counter())
        return [end - start for start, end in pairwise(marks)]


def run_opaque(source: Source, op: Op, out: Array, operands: Sequence[Array]) -> None:
    np.copyto(out, source.run(op, operands))


class _Recorder(Interpreter):
    def __init__(self, arrays: Arrays, nest: LoopNest) -> None:
        super().__init__()
        self._arrays, self._scratch_used = arrays, 0
        self._whole = {buffer.tensor.name: buffer for buffer in nest.buffers if buffer.storage}
        self._in_place: dict[Buffer, Buffer] = {}
        """The buffers of kept results, each with the whole tensor in which it is computed."""
        self._slots: dict[Buffer, int] = {}
        self.calls: list[Callable[[], object]] = []
        for result, old in nest.in_place:
            self.whole(result)[tuple(map(slice, old.shape))] = self.whole(old)
        self.run(nest.body)

    def do(self, function: Callable[..., object], *arguments: object, **keywords: object) -> None:
        self.calls.append(partial(function, *arguments, **keywords))

    def scratch(self, shape: Shape) -> Array:
        self._scratch_used += 1
        return self._arrays.pooled(("scratch", self._scratch_used), shape)

    def whole(self, buffer: Buffer) -> Array:
        if buffer.space is MemorySpace.WORKSPACE:
            return self._arrays.pooled(
                ("buffer", self._slots.setdefault(buffer, len(self._slots))), buffer.shape
            )
        return self._arrays[buffer.storage].reshape(buffer.shape)

    def room(self, buffer: Buffer, box: Box) -> Array:
        if buffer in self._in_place:
            return self.block(self._in_place[buffer], box)
        return self._arrays.pooled(
            ("buffer", self._slots.setdefault(buffer, len(self._slots))), tuple(map(len, box))
        )

    def produce(self, statement: Produce) -> None:
        if statement.op.name in self._whole and not statement.stage and statement.op.access is not SCATTER:
            self._in_place[statement.target] = self._whole[statement.op.name]
        super().produce(statement)

    def compute(self, statement: Assign | Accumulate) -> None:
        self._scratch_used = 0
        super().compute(statement)

    def load(self, statement: BufferLoad) -> None:
        if statement.gathered is None and statement.target.space is not MemorySpace.SLOW:
            box = self.box(statement.target)
            self.held[statement.target] = box, self.block(statement.source, box)
        else:
            super().load(statement)

    def store(self, statement: BufferStore) -> None:
        if statement.source not in self._in_place:
            super().store(statement)
