"""The time of a tile loop whose tiles are a GPU's thread blocks."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from math import log, log1p

from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.gpu.demand import LOADS_IN_FLIGHT, gpu_demands
from fusionviz.cost.gpu.footprint import fullest_use
from fusionviz.cost.timing import LoopTiming, PlainTiming
from fusionviz.cost.traffic import Traffic
from fusionviz.tiling.batch import Num, maximum, minimum


class GpuTiming(PlainTiming):
    def demands(self, traffic: Traffic) -> list[LoopDemand]:
        return gpu_demands(traffic, self.hardware)

    def loop(self, demand: LoopDemand) -> LoopTiming:
        hardware, utilisation, latency = self.hardware, demand.utilisation, self.hardware.memory_latency
        slow, cache = demand.slow_bytes / hardware.reached_bandwidth, self.in_cache(demand)
        if hardware.saturating_share:
            slow = slow * maximum(hardware.saturating_share / utilisation, 1)
        if hardware.scalar_access_rate and _is_any(demand.scalar_accesses):
            slow = self.overlapped(slow, demand.scalar_accesses / (hardware.scalar_access_rate * utilisation))
        exponentials = demand.exponential_time / utilisation
        vector = demand.vector_time / (hardware.compute_efficiency * utilisation)
        matrix, compute = 0.0, vector + demand.step_time / utilisation
        if _is_any(demand.matrix_time):
            on_cores, at_power_limit = self._matrix_times(demand)
            matrix = maximum(on_cores, at_power_limit)
            # A later tile waits for its first data as the first did, and its stores follow its last step.
            prologues = demand.chain * latency * (demand.waves - 1)
            stores = cache * demand.epilogue_bytes / (demand.core_bytes + 1e-9)
            epilogues = stores * demand.rounds / demand.waves  # Other resident tiles work meanwhile.
            busy = self.overlapped(on_cores + compute, exponentials) + prologues + epilogues
            compute = maximum(busy, at_power_limit + compute)
        elif _is_any(exponentials):
            compute = self.overlapped(compute, exponentials)
        start = (demand.first_waits + demand.chain) * latency + demand.launches * hardware.launch_time
        waiting = latency * (demand.rounds * (1 + (demand.loads - 1) / LOADS_IN_FLIGHT) - 1)
        total = start + maximum(maximum(self.overlapped(compute, slow), cache), waiting)
        if hardware.link_bandwidth and _is_any(demand.collectives):
            links = self._in_links(demand, hardware.link_bandwidth)
            # The links hide the kernel's own traffic, but not a matmul, which has to end or begin first.
            total = maximum(total, start + links + matrix)
        return LoopTiming(total, compute, matrix, maximum(vector, exponentials), slow, cache, start, waiting)

    def _in_links(self, demand: LoopDemand, bandwidth: float) -> Num:
        """The data go in chunks. Many chunks each pay a part of the latency, and few leave the links idle.

        The best size makes the time the square of the sum of the two times' roots.
        """
        sending = demand.link_bytes / (bandwidth * self.hardware.link_efficiency)
        return ((demand.collectives * self.hardware.link_latency) ** 0.5 + sending**0.5) ** 2

    def _matrix_times(self, demand: LoopDemand) -> tuple[Num, Num]:
        """The time that the busiest core needs, and the time that the chip's power allows."""
        hardware = self.hardware
        at_peak = demand.matrix_time + demand.scaled_time * (1 / hardware.scaled_matrix_share - 1)
        # A thin tile reads more operands from shared memory for each flop.
        on_cores = at_peak + hardware.half_rate_tile / 2 * demand.operand_time + demand.barrier_time
        slowdown = 1 + demand.is_legacy * (1 / hardware.legacy_matrix_share - 1)
        slowdown = slowdown + demand.is_stock_attention * (1 / hardware.stock_attention_share - 1)
        return on_cores * slowdown / demand.utilisation, at_peak / hardware.compute_efficiency

    def overlapped(self, first: Num, second: Num) -> Num:
        """`overlap` holds for equal times, and a much shorter one is hidden almost entirely."""
        longer = maximum(first, second)
        if self.hardware.overlap == 1:
            return longer
        power = log(2) / log1p(1 - self.hardware.overlap)
        return longer * (1 + (minimum(first, second) / (longer + 1e-300)) ** power) ** (1 / power)

    def needed_bytes(self, traffic: Traffic, demands: Sequence[LoopDemand]) -> Num:
        """Each loop has the core to itself."""
        return reduce(maximum, [demand.buffer_bytes for demand in demands])

    def fullest_use(self, traffic: Traffic) -> tuple[Counter[int] | None, Counter[int]]:
        return fullest_use(traffic, super().fullest_use(traffic)[1], self.hardware.pipeline_stages)


def _is_any(value: Num) -> bool:
    """False only for a plain zero, which spares a batch some arithmetic on arrays."""
    return type(value) not in (int, float) or bool(value)
