"""A machine with an explicit fast memory, which counts every byte that enters or leaves it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from fusionviz.execute.arithmetic import Arithmetic
from fusionviz.execute.boxes import Box, crop, extents
from fusionviz.execute.itinerary import Stop
from fusionviz.execute.kernel_run import KernelRun, table_part, take_rows
from fusionviz.execute.plan import Plan, Way
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import Op
from fusionviz.ir.op_table import Family
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import DTYPE_BITS, Shape, Tensor

RunOpaque = Callable[[Op, Sequence[Array]], Array]


@dataclass
class Count:
    """Of one kernel."""

    bytes_loaded: int = 0
    bytes_stored: int = 0
    peak_fast_bytes: int = 0
    """Of one core."""
    cached_bytes: int = 0
    """Of retained tensors, to and from the shared cache that holds them."""


class Machine:
    """What is not yet written is NaN, so reading it spoils the result."""

    def __init__(
        self, graph: Graph, hardware: Hardware, values: Mapping[str, Array], run_opaque: RunOpaque
    ) -> None:
        self._graph, self._hardware, self._run_opaque = graph, hardware, run_opaque
        self.slow = dict(values)
        self.resident: dict[str, Array] = {}

    def run(self, stop: Stop, tile: Shape, depth: int | None, after_tile: Callable[[float], None]) -> Count:
        tensors, hardware = self._graph.tensor, self._hardware
        count = Count()
        self._plan = plan = Plan(self._graph, stop, hardware, depth)
        self._admit(stop)
        count.bytes_loaded = sum(tensors[name].nbytes for name in stop.fetched)
        if hardware.cache_capacity is None:
            held = sum(tensors[name].nbytes for name in self.resident)
            count.peak_fast_bytes = -(-held // hardware.cores)
        if stop.is_free:
            return count
        self.slow |= {name: np.full(tensors[name].shape, np.nan) for name in stop.stored}
        self._written = {name: np.zeros(tensors[name].shape, bool) for name in filter(plan.is_kept, stop.ops)}
        if (op := self._graph.op[stop.ops[0]]).family is Family.OPAQUE:
            self._run_whole(op, count)
        else:
            self._run_tiles(plan.build(tile), count, after_tile)
        for name, written in self._written.items():
            nbytes = _bytes(tensors[name], int(written.sum()))
            if name in stop.stored:
                count.bytes_stored += nbytes
            elif not plan.is_in_place(name):
                count.cached_bytes += nbytes
        return count

    def _admit(self, stop: Stop) -> None:
        before, self.resident = self.resident, {}
        for name in stop.resident:
            if name in before and name not in stop.fetched:
                self.resident[name] = before[name]
            elif name in stop.fetched:
                self.resident[name] = np.array(self.slow[name], np.float64)
            else:
                self.resident[name] = np.full(self._graph.tensor[name].shape, np.nan)

    def _run_tiles(self, plan: Plan, count: Count, after_tile: Callable[[float], None]) -> None:
        tensors = self._graph.tensor
        self._buffers = {
            way: np.full(way.boxes.sizes.max(), np.nan)
            for way in plan.ways
            if way.recipe is not None or way.takes_room or way.scattered
        }
        self._read: Counter[Way] = Counter()
        KernelRun(plan, self).run(after_tile)
        count.peak_fast_bytes += sum(
            _bytes(tensors[way.tensor], buffer.size)
            for way, buffer in self._buffers.items()
            if way.takes_room
        )
        for way, elements in self._read.items():
            self._charge(way.tensor, elements, count)

    def _run_whole(self, op: Op, count: Count) -> None:
        result = self._run_opaque(op, [self._whole(name) for name in op.inputs])
        self._write(op.name, ([0] * result.ndim, list(result.shape)), result)
        for name in set(op.inputs):
            if self._plan.stop.storage(name) not in self._plan.stop.fetched:
                self._charge(name, self._graph.tensor[name].elements, count)

    def _charge(self, name: str, elements: int, count: Count) -> None:
        nbytes = _bytes(self._graph.tensor[name], elements)
        if not self._plan.is_resident(name):
            count.bytes_loaded += nbytes
        elif not self._plan.is_in_place(name):
            count.cached_bytes += nbytes

    def _whole(self, name: str) -> Array:
        storage = self._plan.stop.storage(name)
        place = self.resident if storage in self.resident else self.slow
        return place[storage].reshape(self._graph.tensor[name].shape)

    def _write(self, name: str, box: Box, values: Array) -> None:
        if name in self._written:
            self._written[name][crop(box)] = True
        if name in self._plan.stop.stored:
            self.slow[name][crop(box)] = values
        if name in self.resident:
            self.resident[name][crop(box)] = values

    def do(self, function: Arithmetic, *arguments: object) -> None:
        function(*arguments)

    def load(self, way: Way, box: Box) -> Array:
        values = self._whole(way.tensor)[crop(box)]
        if not way.takes_room:
            return values
        out = self.buffer(way, box)
        np.copyto(out, values)
        self._read[way] += out.size
        return out

    def load_rows(self, way: Way, box: Box, axis: int, indices: Array) -> Array:
        out = self.buffer(way, box)
        take_rows(out, table_part(self._whole(way.tensor), box, axis, indices.ndim), axis, indices)
        self._read[way] += out.size
        return out

    def buffer(self, way: Way, box: Box) -> Array:
        shape = extents(box)
        return self._buffers[way][: prod(shape)].reshape(shape)

    def keep(self, way: Way, box: Box, values: Array) -> None:
        self._write(way.tensor, box, values)

    def scratch(self, owner: object, shape: Shape) -> Array:
        return np.full(shape, np.nan)


def _bytes(tensor: Tensor, elements: int) -> int:
    if tensor.declared_bytes is None:
        return -(-int(elements) * DTYPE_BITS[tensor.dtype] // 8)
    return -(-int(elements) * tensor.declared_bytes // max(tensor.elements, 1))
