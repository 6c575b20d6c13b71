"""A schedule as a list of NumPy calls on ready-made arrays, so that timing it times the work alone.

Loads and stores are views of the whole tensors: the processor's own caches are the fast memory.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod
from time import perf_counter

import numpy as np

from fusionviz.cost.results import ScheduleCost
from fusionviz.execute.arithmetic import Arithmetic
from fusionviz.execute.boxes import Box, crop, extents
from fusionviz.execute.itinerary import Stop, itinerary
from fusionviz.execute.kernel_run import KernelRun, table_part, take_rows
from fusionviz.execute.plan import Plan, Way
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.op_table import Family
from fusionviz.ir.schedule import Schedule
from fusionviz.ir.source import Array, Source
from fusionviz.ir.tensor import Shape

Call = tuple[Arithmetic, tuple[object, ...]]


class Arrays(dict[str, Array]):
    """A graph's whole tensors in float32, made when first wanted. Recordings of one graph share them."""

    def __init__(self, graph: Graph, values: Mapping[str, Array]) -> None:
        super().__init__({name: np.array(array, np.float32, order="C") for name, array in values.items()})
        self.graph = graph
        self._spares: list[Array] = []

    def __missing__(self, name: str) -> Array:
        return self.setdefault(name, np.zeros(self.graph.tensor[name].shape, np.float32))

    def spare(self, number: int, elements: int) -> Array:
        """Kernels take turns with the same buffers, as they would with a fast memory."""
        self._spares += [np.zeros(0, np.float32)] * (number + 1 - len(self._spares))
        if self._spares[number].size < elements:
            self._spares[number] = np.zeros(elements, np.float32)
        return self._spares[number][:elements]


class Recording:
    def __init__(
        self, arrays: Arrays, schedule: Schedule, cost: ScheduleCost, source: Source | None = None
    ) -> None:
        graph = arrays.graph
        self._kernels: list[list[Call]] = []
        for stop, priced in zip(itinerary(graph, schedule), cost.kernels, strict=True):
            plan, op = Plan(graph, stop, cost.hardware, priced.depth), graph.op[stop.ops[0]]
            recorder = _Recorder(arrays, plan)
            if op.family is Family.OPAQUE and source is not None:
                recorder.do(
                    _run_opaque, source, op, arrays[op.name], [_whole(arrays, stop, n) for n in op.inputs]
                )
            elif not stop.is_free:
                KernelRun(plan.build(priced.tile), recorder).run()
            self._kernels.append(recorder.calls)

    def play(self) -> list[float]:
        """The seconds that each kernel took."""
        marks = [perf_counter()]
        with np.errstate(all="ignore"):
            for calls in self._kernels:
                for function, arguments in calls:
                    function(*arguments)
                marks.append(perf_counter())
        return [end - start for start, end in pairwise(marks)]


def _whole(arrays: Arrays, stop: Stop, name: str) -> Array:
    return arrays[stop.storage(name)].reshape(arrays.graph.tensor[name].shape)


def _run_opaque(source: Source, op: Op, out: Array, operands: Sequence[Array]) -> None:
    np.copyto(out, source.run(op, operands))


class _Recorder:
    def __init__(self, arrays: Arrays, plan: Plan) -> None:
        self._arrays, self._plan = arrays, plan
        self._owners: dict[object, int] = {}
        self.calls: list[Call] = []

    def do(self, function: Arithmetic, *arguments: object) -> None:
        self.calls.append((function, arguments))

    def load(self, way: Way, box: Box) -> Array:
        values: Array = _whole(self._arrays, self._plan.stop, way.tensor)[crop(box)]
        return values

    def load_rows(self, way: Way, box: Box, axis: int, indices: Array) -> Array:
        out, table = self.scratch(way, extents(box)), _whole(self._arrays, self._plan.stop, way.tensor)
        self.do(take_rows, out, table_part(table, box, axis, indices.ndim), axis, indices)
        return out

    def buffer(self, way: Way, box: Box) -> Array:
        if self._plan.is_kept(way.tensor):
            return np.asarray(self._arrays[way.tensor][crop(box)])
        return self.scratch(way, extents(box))

    def keep(self, way: Way, box: Box, values: Array) -> None:
        """It was computed in place."""

    def scratch(self, owner: object, shape: Shape) -> Array:
        return self._arrays.spare(self._owners.setdefault(owner, len(self._owners)), prod(shape)).reshape(
            shape
        )
