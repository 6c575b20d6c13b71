"""Runs a schedule and plain evaluation kernel by kernel, and notes how far they differ."""

from collections.abc import Sequence

import numpy as np

from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.execute import trials
from fusionviz.execute.differences import error_between, exact_error
from fusionviz.execute.machine import Counters, Machine
from fusionviz.ir.definition import Family
from fusionviz.ir.dtypes import converted, is_float
from fusionviz.ir.formulas import with_value_types
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.progress import Progress
from fusionviz.ir.source import Array, Source
from fusionviz.ir.tensor import NARROW_FLOATS, Tensor
from fusionviz.loopir.lower import lower
from fusionviz.ops.evaluation import evaluate
from fusionviz.tiling.dataflow import Dataflow


class SideBySide:
    """Each tensor is freed after its last use."""

    def __init__(
        self, cost: ScheduleCost, values: dict[str, Array], source: Source | None, flow: Dataflow, seed: int
    ) -> None:
        self._cost, self._source, self._flow, self._random = cost, source, flow, np.random.default_rng(seed)
        self._graph = with_value_types(flow.graph, lambda each: _widened(flow.graph.typed, each))
        self.wide = Machine(flow, cost.hardware, values, self._evaluate, self._graph)
        """It computes every float in float64, so that the least difference from plain evaluation shows."""
        self.real = Machine(flow, cost.hardware, values, self._evaluate, flow.graph.typed)
        """It computes in the graph's real types, as an outside reference does."""
        self._plain = dict(values)
        self.errors: dict[str, float] = {}
        self.trial_errors: dict[str, list[tuple[str, float]]] = {}
        last_use = {
            each: index
            for index, (kernel, boundary) in enumerate(zip(flow.kernels, flow.boundaries, strict=True))
            for name in (*kernel.ops, *boundary.reads)
            for each in (name, flow.storage(name))
        }
        outputs = {*flow.graph.outputs, *map(flow.storage, flow.graph.outputs)}
        self._done_with: list[list[str]] = [[] for _ in flow.kernels]
        for name in last_use.keys() - outputs:
            self._done_with[last_use[name]].append(name)

    def trial(self, index: int, inputs: str, progress: Progress) -> None:
        nest = lower(self._flow, index, self._cost.hardware, self._cost.kernels[index].choice)
        errors = trials.trial(self.wide, index, nest, trials.HARD_INPUTS[inputs], self._random, progress)
        self.trial_errors.setdefault(inputs, []).extend(errors)

    def kernel(self, index: int, progress: Progress) -> Counters:
        graph, priced, machine = self._graph, self._cost.kernels[index], self.wide
        for name in graph.in_order(priced.ops):
            if name not in self._plain:
                op = graph.op[name]
                self._plain[name] = self._evaluate(op, [self._plain[source] for source in op.inputs])
        count = machine.run(index, priced.choice, progress)
        for name in priced.ops:
            compare = error_between if is_float(graph.tensor[name].dtype) else exact_error
            for place in (machine.slow, machine.retained):
                if name in place:
                    self.errors[name] = max(self.errors.get(name, 0), compare(place[name], self._plain[name]))
        for name in self._done_with[index]:
            self._plain.pop(name, None)
            machine.slow.pop(name, None)
        return _with_cache_hits(count, priced)

    def in_real_types(self, index: int, progress: Progress) -> None:
        self.real.run(index, self._cost.kernels[index].choice, progress)
        for name in self._done_with[index]:
            self.real.slow.pop(name, None)

    def outputs(self, machine: Machine) -> dict[str, Array]:
        graph, storage = self._graph, self._flow.storage
        return {name: machine.slow[storage(name)].reshape(graph.tensor[name].shape) for name in graph.outputs}

    def _evaluate(self, op: Op, operands: Sequence[Array]) -> Array:
        if op.family is Family.OPAQUE and self._source is not None:
            return converted(self._source.run(op, operands), op.result.dtype)
        return evaluate(op, operands)


def _widened(graph: Graph, tensor: Tensor) -> str:
    """A conversion to a float of 8 bits or fewer keeps its type, since its rounding is the whole op."""
    op = graph.op.get(tensor.name)
    is_rounded = tensor.dtype in NARROW_FLOATS and op is not None and "format" in op.definition.parameters
    return "float64" if is_float(tensor.dtype) and not is_rounded else tensor.dtype


def _with_cache_hits(count: Counters, priced: KernelCost) -> Counters:
    """A run has no shared cache and no pipeline, so the model says which reads hit and which buffers double.

    The sum of the reads, and the size of each buffer, are still checked.
    """
    through_cores, peak = (
        count.bytes_loaded + count.cached_bytes,
        count.peak_fast_bytes + priced.staging_bytes,
    )
    return Counters(through_cores - priced.cached_bytes, count.bytes_stored, peak, priced.cached_bytes)
