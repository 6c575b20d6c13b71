"""The time that a tiled kernel takes. docs/gpu-timing.md states the rules."""

from collections.abc import Iterable
from functools import reduce
from math import log, log1p

from fusionviz.cost.demand import LoopDemand, loop_demands
from fusionviz.cost.traffic import Traffic
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import Op
from fusionviz.tiling.batch import Num, maximum, minimum

_LOADS_IN_FLIGHT = 4
"""How many loads into one buffer a tile can have under way."""


class LoopTiming:
    """The parts of one tile loop's time, in cycles."""

    __slots__ = (
        "cache",
        "compute",
        "matrix",
        "memory",
        "slow",
        "start",
        "total",
        "vector",
        "waiting",
    )

    def __init__(self, demand: LoopDemand, hardware: Hardware) -> None:
        busy = hardware.compute_efficiency * demand.occupancy
        self.vector: Num = demand.vector_time / busy
        self.slow: Num = demand.slow_bytes / hardware.reached_bandwidth
        self.cache: Num = 0.0
        if hardware.cache_bandwidth is not None:
            # Each core has its own port to the cache, so idle cores leave part of its bandwidth unused.
            bandwidth = hardware.cache_bandwidth * hardware.memory_efficiency
            self.cache = demand.core_bytes / (bandwidth * demand.occupancy)
        if hardware.saturating_share and hardware.runs_thread_blocks:
            self.slow = self.slow * maximum(hardware.saturating_share / demand.occupancy, 1)
        self.memory: Num = maximum(self.slow, self.cache)
        self.start: Num = 0.0
        """The latency that nothing hides, before the first tiles have their data and after the last."""
        self.waiting: Num = 0.0
        """The time in which the cores would have loads in flight, even with unlimited bandwidth."""
        if hardware.runs_thread_blocks:
            self._time_thread_blocks(demand, hardware)
        else:
            self.matrix: Num = demand.matrix_time / busy
            self.compute: Num = self.matrix + self.vector + demand.step_time / demand.occupancy
            self.total: Num = overlapped(self.compute, self.memory, hardware)

    def _time_thread_blocks(self, demand: LoopDemand, hardware: Hardware) -> None:
        latency, occupancy = hardware.memory_latency, demand.occupancy
        self.start = (demand.is_first + demand.follows_split + demand.chain) * latency
        self.matrix, around_tiles = _matrix_time(demand, hardware), 0.0
        if type(demand.chain) is not int or demand.chain:  # A fit passes arrays here too.
            prologues = minimum(demand.chain, 1) * latency * (demand.waves - 1)
            handovers = maximum(demand.chain - 1, 0) * hardware.chain_latency * demand.waves
            epilogues = hardware.exposed_stores * demand.epilogue_bytes / hardware.reached_bandwidth
            around_tiles = prologues + handovers + epilogues
        exponentials, activations = demand.exponential_time / occupancy, demand.activation_time / occupancy
        arithmetic = self.matrix + self.vector + demand.step_time / occupancy
        compute = overlapped(arithmetic, exponentials, hardware) + around_tiles
        rows = demand.row_time * hardware.row_cost / occupancy
        self.waiting = latency * (demand.rounds * (1 + (demand.loads - 1) / _LOADS_IN_FLIGHT) - 1)
        working = maximum(overlapped(compute, self.slow, hardware) + activations, rows)
        self.total = self.start + maximum(maximum(working, self.cache), self.waiting)
        self.compute = maximum(compute + activations, rows)
        self.vector = maximum(maximum(self.vector, exponentials) + activations, rows)


def _matrix_time(demand: LoopDemand, hardware: Hardware) -> Num:
    """The longer of the time that the busiest core needs, and the time that the chip's power allows."""
    # A thin tile reads more operands from shared memory for each flop.
    half = hardware.half_rate_tile / 2
    operand_time = half * (demand.time_over_rows + demand.time_over_columns)
    padded_time = hardware.batched_rows * (
        demand.batched_time_over_rows + half * demand.batched_time_over_area
    )
    on_cores = maximum(demand.matrix_time + operand_time, padded_time) + demand.barrier_time
    return maximum(on_cores / demand.occupancy, demand.matrix_time / hardware.compute_efficiency)


def overlapped(first: Num, second: Num, hardware: Hardware) -> Num:
    """The time of two kinds of work together. It is a norm, so doing them in pieces is never faster."""
    longer = maximum(first, second)
    if hardware.overlap == 1:
        return longer
    if not hardware.runs_thread_blocks:
        return longer + (1 - hardware.overlap) * minimum(first, second)
    # On a GPU, `overlap` holds for equal times, and a much shorter one is hidden almost entirely.
    power = log(2) / log1p(1 - hardware.overlap)
    return longer * (1 + (minimum(first, second) / (longer + 1e-300)) ** power) ** (1 / power)


def launch_overhead(ops: Iterable[Op], hardware: Hardware) -> float:
    return max(hardware.op_cost(op).launch_overhead for op in ops) if hardware.op_costs else 0


class KernelTiming:
    """Times are in cycles. For a batch of tiles, each figure is an array."""

    def __init__(self, traffic: Traffic, hardware: Hardware) -> None:
        self.traffic, self._hardware = traffic, hardware
        self.launch_time = hardware.launch_time + launch_overhead(traffic.body.ops, hardware)
        self.demands = loop_demands(traffic, hardware)
        self.loops = [LoopTiming(demand, hardware) for demand in self.demands]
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
        """The fast memory that a tile needs. On a GPU, each loop has the core to itself."""
        if not self._hardware.runs_thread_blocks:
            return self.traffic.buffer_bytes
        return reduce(maximum, [demand.buffer_bytes for demand in self.demands])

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
