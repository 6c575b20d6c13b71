"""The time that a tiled kernel takes, and the room that it needs, from what it moves and computes."""

from fusionviz.cost.traffic import LoopTraffic, Traffic
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import Num, ceil_div, maximum, minimum


class KernelTiming:
    """Times are in cycles. For a batch of tiles, each figure is an array."""

    def __init__(self, traffic: Traffic, hardware: Hardware) -> None:
        self.traffic, self._hardware, self._body = traffic, hardware, traffic.body
        self.launch_time = hardware.launch_time
        if hardware.op_costs:
            self.launch_time += max(hardware.op_cost(op).launch_overhead for op in self._body.ops)
        self.compute_time: Num = 0
        self.cache_time: Num = 0.0
        self.core_bytes: Num = 0
        """Everything that enters or leaves the cores."""
        all_slow_bytes = longer = shorter = 0
        for loop in traffic.loops:
            occupancy = self._occupancy(loop)
            slow_bytes = sum(self._scaled(each.tensor, each.slow_bytes) for each in loop.transfers)
            core_bytes = sum(self._scaled(each.tensor, each.core_bytes) for each in loop.transfers)
            computing = self._compute_time(loop) / occupancy
            moving = slow_bytes / hardware.reached_bandwidth
            if hardware.cache_bandwidth is not None:
                # Each core has its own port to the cache, so idle cores leave part of its bandwidth unused.
                caching = core_bytes / (hardware.cache_bandwidth * hardware.memory_efficiency * occupancy)
                self.cache_time, moving = self.cache_time + caching, maximum(moving, caching)
            self.compute_time, self.core_bytes = self.compute_time + computing, self.core_bytes + core_bytes
            all_slow_bytes = all_slow_bytes + slow_bytes
            longer = longer + maximum(computing, moving)
            shorter = shorter + minimum(computing, moving) if hardware.overlap < 1 else 0
        self.slow_time: Num = all_slow_bytes / hardware.reached_bandwidth
        self.latency: Num = self.launch_time + longer + (1 - hardware.overlap) * shorter

    @property
    def footprint(self) -> Num:
        """The buffers' bytes, or more than any memory holds if accumulators overflow the registers."""
        spilled = maximum(self.traffic.accumulators - self._hardware.most_accumulators, 0)
        return self.traffic.buffer_bytes + 1e30 * spilled

    def _occupancy(self, loop: LoopTraffic) -> Num:
        """The share of the cores' time that the tiles fill.

        Tiles run in waves of one for each core, and a wave lasts as long as a full tile.
        """
        if (cores := self._hardware.cores) == 1 or loop.tile is None:
            return 1
        return loop.full_tiles / (ceil_div(loop.parallel_tiles, cores) * cores)

    def _compute_time(self, loop: LoopTraffic) -> Num:
        total: Num = 0.0
        for work in loop.work:
            step_time = self._hardware.step_time(self._body.ops[work.op])
            total = total + work.flops / self._rate(work.op) + work.steps * step_time
        return total

    def _rate(self, index: int) -> float:
        hardware, op = self._hardware, self._body.ops[index]
        dtype = self._body.dtypes[index] if hardware.matrix_rates or hardware.vector_rates else ""
        return hardware.reached_rate(op.runs_at_matrix_rate, dtype) * hardware.op_cost(op).parallel_efficiency

    def _scaled(self, index: int, nbytes: Num) -> Num:
        """A tensor moves at the bandwidth of the op that stores it, or of the slowest op that reads it."""
        if not self._hardware.op_costs:
            return nbytes
        movers = [index] if index < len(self._body.ops) else self._body.readers[index]
        return nbytes / min(self._hardware.op_cost(self._body.ops[op]).bandwidth_factor for op in movers)
