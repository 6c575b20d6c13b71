"""The time that a tiled kernel takes."""

from collections.abc import Iterable, Sequence
from functools import reduce

from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.gpu.timing import GpuTiming
from fusionviz.cost.timing import PlainTiming
from fusionviz.cost.traffic import Traffic
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import Op
from fusionviz.tiling.batch import Num, maximum


def timing_of(hardware: Hardware) -> PlainTiming:
    return GpuTiming(hardware) if hardware.runs_thread_blocks else PlainTiming(hardware)


def launch_overhead(ops: Iterable[Op], hardware: Hardware) -> float:
    return max(hardware.op_cost(op).launch_overhead for op in ops) if hardware.op_costs else 0


class KernelTiming:
    """Times are in cycles. For a batch of tiles, each figure is an array."""

    def __init__(self, traffic: Traffic, hardware: Hardware, demands: Sequence[LoopDemand] = ()) -> None:
        """`demands` stand in for those that follow from the traffic."""
        self.traffic, self._hardware, self._timing = traffic, hardware, timing_of(hardware)
        self.launch_time = hardware.launch_time + launch_overhead(traffic.body.ops, hardware)
        self.demands = demands or self._timing.demands(traffic)
        self.loops = [self._timing.loop(demand) for demand in self.demands]
        self.latency: Num = self.launch_time + sum([loop.total for loop in self.loops])

    @property
    def compute_time(self) -> Num:
        return sum([loop.compute for loop in self.loops])

    @property
    def cache_time(self) -> Num:
        """With the waiting for small loads, which all pass through the cache."""
        if self._hardware.cache_bandwidth is None:
            return 0.0
        return sum([maximum(loop.cache, loop.waiting) for loop in self.loops])

    @property
    def memory_time(self) -> Num:
        slow = sum([loop.slow for loop in self.loops])
        if self._hardware.cache_bandwidth is None:
            return maximum(slow, sum([loop.waiting for loop in self.loops]))
        return maximum(slow, self.cache_time)

    @property
    def core_bytes(self) -> Num:
        """Everything that enters or leaves the cores."""
        return sum([demand.core_bytes for demand in self.demands])

    @property
    def needed_bytes(self) -> Num:
        return self._timing.needed_bytes(self.traffic, self.demands)

    @property
    def spilled_elements(self) -> Num:
        """By how much the accumulators, or on a GPU any one buffer in registers, exceed their room."""
        largest = [demand.largest_in_registers for demand in self.demands]
        return maximum(
            reduce(maximum, largest, self.traffic.accumulators) - self._hardware.most_accumulators, 0
        )

    @property
    def footprint(self) -> Num:
        """The needed bytes, or more than any memory holds if the registers overflow."""
        return self.needed_bytes + 1e30 * self.spilled_elements
