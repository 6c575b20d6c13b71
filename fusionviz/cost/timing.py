"""The time and the room that a tile loop takes under the plain rules, which `GpuTiming` refines."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fusionviz.cost.demand import LoopDemand, add_transfer, add_work
from fusionviz.cost.traffic import Traffic
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import Num, ceil_div, maximum, minimum


class LoopTiming(NamedTuple):
    """One tile loop's time in cycles, and what each kind of work would take alone."""

    total: Num
    compute: Num
    matrix: Num
    vector: Num
    slow: Num
    cache: Num
    start: Num = 0.0
    """The latency that nothing hides, before the first tiles have their data."""
    waiting: Num = 0.0
    """The time in which the cores would have loads in flight, even with unlimited bandwidth."""

    @property
    def memory(self) -> Num:
        return maximum(self.slow, self.cache)


class PlainTiming:
    """Turns a kernel's counts into times on one device."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware

    def demands(self, traffic: Traffic) -> list[LoopDemand]:
        demands, hardware = [], self.hardware
        for number, loop in enumerate(traffic.loops):
            demands.append(demand := LoopDemand())
            for work in loop.work:
                add_work(demand, work, traffic.body, hardware)
            for transfer in loop.transfers:
                add_transfer(demand, transfer, traffic.body, hardware)
            # The final pass of a split has a grid of its own, which is spread over all cores.
            if hardware.cores > 1 and loop.tile is not None and not (number and traffic.split is not None):
                waves = ceil_div(loop.parallel_tiles, hardware.cores)
                demand.utilisation = loop.full_tiles / ((waves + loop.imbalance) * hardware.cores)
        return demands

    def loop(self, demand: LoopDemand) -> LoopTiming:
        busy = self.hardware.compute_efficiency * demand.utilisation
        matrix, vector = demand.matrix_time / busy, demand.vector_time / busy
        compute = matrix + vector + demand.step_time / demand.utilisation
        slow, cache = demand.slow_bytes / self.hardware.reached_bandwidth, self.in_cache(demand)
        return LoopTiming(
            self.overlapped(compute, maximum(slow, cache)), compute, matrix, vector, slow, cache
        )

    def in_cache(self, demand: LoopDemand) -> Num:
        """Each core has its own port to the cache, so idle cores leave part of its bandwidth unused."""
        if (bandwidth := self.hardware.cache_bandwidth) is None:
            return 0.0
        return demand.core_bytes / (bandwidth * self.hardware.memory_efficiency * demand.utilisation)

    def overlapped(self, first: Num, second: Num) -> Num:
        """The time of two kinds of work together. It is a norm, so doing them in pieces is never faster."""
        longer, overlap = maximum(first, second), self.hardware.overlap
        return longer if overlap == 1 else longer + (1 - overlap) * minimum(first, second)

    def needed_bytes(self, traffic: Traffic, demands: Sequence[LoopDemand]) -> Num:
        """The fast memory that a tile needs."""
        return traffic.buffer_bytes

    def fullest_use(self, traffic: Traffic) -> tuple[Counter[int] | None, Counter[int]]:
        """By tensor, for one tile size: the bytes in a core's fast memory, and the elements in registers.

        The first is None where it is just the tensors' buffers.
        """
        return None, Counter({index: each.accumulators for index, each in enumerate(traffic.tensors)})
