"""Times that no tile can beat: of the arithmetic that is needed, and of starting a kernel."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.kernel_timing import KernelTiming, timing_of
from fusionviz.cost.needed import Needs
from fusionviz.cost.traffic import Traffic
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import HALF_RATE_SIZES, Hardware
from fusionviz.tiling.kernel import KernelBody, PlacedKernel, Roles, TileSizes, number_kernel
from fusionviz.tiling.regions import LoopContext


class BodyFloor(NamedTuple):
    """A `Floor` in terms of a body's tensor numbers."""

    compute_time: float
    whole_reads: list[int]
    chain: int
    partial_bytes: float


class Floors:
    def __init__(self, graph: Graph, hardware: Hardware) -> None:
        self._graph, self._hardware = graph, hardware
        cores = hardware.cores
        costs = {
            kind: replace(cost, step_overhead=cost.step_overhead / cores)
            for kind, cost in hardware.op_costs.items()
        }
        self._pooled = replace(hardware, cores=1, step_cost=hardware.step_cost / cores, op_costs=costs)
        """The hardware with its cores as one, so that none is ever idle."""
        full_rate = {kind: replace(cost, **dict.fromkeys(HALF_RATE_SIZES, 0)) for kind, cost in costs.items()}
        self._unpadded = replace(self._pooled, native_tile=(1, 1), native_depth=1, op_costs=full_rate)
        if any(op.declared for op in graph.ops):  # An op that is read in proportion is never padded.
            self._pooled = self._unpadded
        self._times: dict[tuple[object, ...], float] = {}
        self._op_time, self.start_time = cache(self._time_alone), cache(self._start_time)

    def of(self, body: KernelBody, kept: Collection[int], appends: Collection[int]) -> BodyFloor:
        needs = Needs(body, kept, appends, self._hardware.max_fusion_depth)
        compute, reads, partial = 0.0, [], 0.0
        for index, share in sorted(needs.shares.items()):
            if index < len(body.ops):
                # A part of a result may need less padding than its share of the whole's.
                compute += share * self._op_time(body.ops[index].name, share == 1)
            elif share == 1:
                reads.append(index)
            elif len(body.readers[index]) == 1:  # Otherwise one reader may find it in the cache.
                partial += share * body.tensors[index].nbytes
        return BodyFloor(compute, reads, needs.chain, partial)

    def overhead(self, launches: int, chain: int) -> float:
        """Each link of the chain starts a kernel of its own, or adds to the start of its predecessor's."""
        start = self.start_time
        empty = self._hardware.launch_time + start(0)
        if not chain:
            return launches * empty
        first, later = start(1) - start(0), min(start(2) - start(1), start(3) - start(2))
        return max(
            launches * empty + chain * min(first, later),
            empty + first + (chain - 1) * min(empty + first, later),
        )

    def _start_time(self, chain: int) -> float:
        """A split can put the later contractions into its final pass, which starts afresh."""

        def loop(chain: int) -> float:
            return float(timing_of(self._hardware).loop(LoopDemand(chain=chain, first_waits=1)).start)

        return min(loop(chain), loop(1) + loop(chain - 1)) if chain > 1 else loop(chain)

    def _time_alone(self, name: str, is_padded: bool) -> float:
        """The least compute time of an op: a single tile has the least padding and the fewest steps."""
        body = number_kernel(self._graph, (name,), tuple(dict.fromkeys(self._graph.op[name].inputs)))[1]
        if (key := (is_padded, *body.signature)) not in self._times:
            kernel, hardware = PlacedKernel(body, Roles()), self._pooled if is_padded else self._unpadded
            if self._hardware.runs_thread_blocks and _has_batches(body):
                # Batches that share their right operand fill the rows of one matrix tile together.
                hardware = replace(hardware, native_tile=(1, hardware.native_tile[1]))
            if self._hardware.runs_thread_blocks and body.ops[0].kind == "conv2d":
                hardware = replace(hardware, native_depth=1)  # Its taps fill up K.
            traffic = Traffic(kernel, hardware, LoopContext(), TileSizes(kernel.extents))
            self._times[key] = float(KernelTiming(traffic, hardware).compute_time)
            if hardware.gpu_rules and body.ops[0].kind == "exp" and not hardware.exponential_rate:
                self._times[key] /= body.ops[0].definition.flops  # In a softmax, it counts as one flop.
        return self._times[key]


def _has_batches(body: KernelBody) -> bool:
    if not body.ops[0].access.contracts:
        return False
    index_map, shape = body.accesses[0][0], body.tensors[0].shape
    return any(
        size > 1 for axis, size in enumerate(shape) if axis not in (*index_map.rows, *index_map.columns)
    )
