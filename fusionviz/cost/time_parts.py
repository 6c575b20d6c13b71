"""Divides a kernel's latency into named parts that add up to it. Every view reads these parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.kernel_timing import timing_of
from fusionviz.ir.hardware import Hardware


class TimePart(StrEnum):
    LAUNCH = "launch"
    START = "start-up wait"
    BANDWIDTH = "bandwidth"
    STRIDED_ACCESS = "strided access"
    MATRIX_RATE = "matrix rate"
    VECTOR_RATE = "vector rate"
    COMPUTE = "compute"
    """Arithmetic under rules that have no separate rates for it, such as the contest's."""
    TOO_FEW_TILES = "too few tiles"
    MISALIGNED_ROWS = "misaligned rows"
    LAYOUT_CHANGES = "layout changes"
    STOCK_KERNEL = "stock kernel"
    LINKS = "links"
    MEASURED = "unmodelled work"
    """The measured time of an op whose work is not modelled."""


Remedy = tuple[TimePart, tuple[LoopDemand, ...]]
"""A cause of lost time, and what the kernel's loops would demand without it and the causes before it."""


@dataclass(frozen=True)
class TimeAccount:
    """The time of one kernel, in cycles. Equal kernels share an account, so it is divided only once."""

    latency: float = 0.0
    launch_time: float = 0.0
    compute_time: float = 0.0
    memory_time: float = 0.0
    demands: tuple[LoopDemand, ...] = ()
    hardware: Hardware | None = None
    """Needed only to time the `demands`."""
    remedies: tuple[Remedy, ...] = ()
    is_measured: bool = False

    @cached_property
    def parts(self) -> dict[TimePart, float]:
        """The parts that take any time.

        Idle cores and unused bytes get the time that would be saved without them. Of traffic and arithmetic,
        which overlap, the longer counts in full and the shorter only as far as it is not hidden.
        """
        times = dict.fromkeys(TimePart, 0.0) | {TimePart.LAUNCH: self.launch_time}
        if self.is_measured:
            times[TimePart.MEASURED] = self.latency - self.launch_time
        elif self.hardware is None:
            busy = self.latency - self.launch_time
            times[TimePart.BANDWIDTH], times[TimePart.COMPUTE] = _shared(
                busy, self.memory_time, self.compute_time
            )
        else:
            demands = self.demands
            for part, without in self.remedies:
                times[part], demands = (
                    loops_time(demands, self.hardware) - loops_time(without, self.hardware),
                    without,
                )
            for demand in demands:
                _add_loop(times, demand, self.hardware)
        return {part: float(time) for part, time in times.items() if time > 1e-12 * self.latency}

    @cached_property
    def bound(self) -> TimePart | None:
        """The largest part, or None if there is no time. The start-up wait counts with the launch."""
        times = dict(self.parts)
        if wait := times.pop(TimePart.START, 0):
            times[TimePart.LAUNCH] = times.get(TimePart.LAUNCH, 0) + wait
        return max(reversed(times), key=times.__getitem__, default=None)


def loops_time(demands: Sequence[LoopDemand], hardware: Hardware) -> float:
    return float(sum(timing_of(hardware).loop(demand).total for demand in demands))


def _add_loop(times: dict[TimePart, float], demand: LoopDemand, hardware: Hardware) -> None:
    if demand.collectives:
        linked, demand = demand, replace(demand, collectives=0, link_bytes=0)
        times[TimePart.LINKS] += loops_time([linked], hardware) - loops_time([demand], hardware)
    spread = on_all_cores(demand)
    real, busy, ideal = map(timing_of(hardware).loop, (demand, spread, _contiguous(spread)))
    times[TimePart.START] += ideal.start
    times[TimePart.TOO_FEW_TILES] += real.total - busy.total
    times[TimePart.STRIDED_ACCESS] += busy.total - ideal.total
    traffic, arithmetic = _shared(ideal.total - ideal.start, max(ideal.memory, ideal.waiting), ideal.compute)
    matrix_share = ideal.matrix / (ideal.matrix + ideal.vector) if ideal.matrix else 0
    times[TimePart.BANDWIDTH] += traffic
    times[TimePart.MATRIX_RATE] += arithmetic * matrix_share
    times[TimePart.VECTOR_RATE] += arithmetic * (1 - matrix_share)


def _shared(busy: float, traffic: float, arithmetic: float) -> tuple[float, float]:
    """Divides the `busy` time between traffic and arithmetic, given what each would take alone."""
    return (traffic, busy - traffic) if traffic >= arithmetic else (busy - arithmetic, arithmetic)


def on_all_cores(demand: LoopDemand) -> LoopDemand:
    return replace(demand, utilisation=1, loads=max(demand.loads * demand.utilisation, 1))


def _contiguous(demand: LoopDemand) -> LoopDemand:
    used = 1 - unused_share([demand])
    return replace(demand, slow_bytes=demand.slow_bytes * used, core_bytes=demand.core_bytes * used)


def unused_share(demands: Sequence[LoopDemand]) -> float:
    """The share of the bytes that move which only fill up sectors."""
    return float(sum(each.unused_bytes for each in demands) / (sum(each.core_bytes for each in demands) or 1))
