"""What bounds a priced kernel, and what would help."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.results import KernelCost
from fusionviz.cost.timing import LoopTiming
from fusionviz.ir.hardware import Hardware

_NOTICEABLE = 0.1
"""Waste below this share of a kernel's bytes or flops is not worth any advice."""


class Limit(StrEnum):
    BANDWIDTH = "bandwidth"
    MATRIX_RATE = "matrix rate"
    VECTOR_RATE = "vector rate"
    TOO_FEW_TILES = "too few tiles"
    STRIDED_ACCESS = "strided access"
    LAUNCH = "launch"


class Bottleneck(NamedTuple):
    limit: Limit
    sentence: str
    """Names the limit, and says what would help."""


def bottleneck(kernel: KernelCost, hardware: Hardware) -> Bottleneck | None:
    """The limit that accounts for most of the kernel's time. None for a kernel that takes no time."""
    if not kernel.latency:
        return None
    times = _times(kernel, hardware)
    limit = max(times, key=times.__getitem__)
    return Bottleneck(limit, _ADVICE[limit](kernel, hardware))


def _times(kernel: KernelCost, hardware: Hardware) -> dict[Limit, float]:
    """Divides the latency. Idle cores and unused bytes get the time that would be saved without them."""
    times = dict.fromkeys(Limit, 0.0) | {Limit.LAUNCH: kernel.launch_time}
    if not kernel.demands:  # The contest's rules know only compute time and memory time.
        limit = Limit.MATRIX_RATE if kernel.compute_time > kernel.memory_time else Limit.BANDWIDTH
        times[limit] = kernel.latency - kernel.launch_time
    for demand in kernel.demands:
        spread = _on_all_cores(demand)
        real, busy, ideal = (LoopTiming(each, hardware) for each in (demand, spread, _contiguous(spread)))
        times[Limit.LAUNCH] += ideal.start
        times[Limit.TOO_FEW_TILES] += real.total - busy.total
        times[Limit.STRIDED_ACCESS] += busy.total - ideal.total
        if max(ideal.memory, ideal.waiting) >= ideal.compute:
            limit = Limit.BANDWIDTH
        else:
            limit = Limit.MATRIX_RATE if ideal.matrix > ideal.vector else Limit.VECTOR_RATE
        times[limit] += ideal.total - ideal.start
    return times


def _on_all_cores(demand: LoopDemand) -> LoopDemand:
    return replace(demand, occupancy=1, loads=max(demand.loads * demand.occupancy, 1))


def _contiguous(demand: LoopDemand) -> LoopDemand:
    used = 1 - _unused_share([demand])
    return replace(demand, slow_bytes=demand.slow_bytes * used, core_bytes=demand.core_bytes * used)


def _unused_share(demands: Sequence[LoopDemand]) -> float:
    return float(sum(each.unused_bytes for each in demands) / (sum(each.core_bytes for each in demands) or 1))


def _bandwidth(kernel: KernelCost, hardware: Hardware) -> str:
    loops = [LoopTiming(demand, hardware) for demand in kernel.demands]
    if any(loop.waiting > loop.memory for loop in loops if loop.total > kernel.latency / 2):
        return (
            "Bound by bandwidth, of which its small loads reach only a part: "
            "a larger tile or depth would keep more bytes in flight."
        )
    if kernel.reread_bytes > _NOTICEABLE * kernel.bytes_moved:
        share = kernel.reread_bytes / kernel.bytes_moved
        return f"Bound by bandwidth, and {share:.0%} of its traffic is read again: a larger tile would help."
    if 0 < kernel.memory_time <= kernel.cache_time:
        return "Bound by the cache's bandwidth: a larger tile, or fusing it with a neighbour, would help."
    return "Bound by bandwidth: fusing it with a neighbour, or a narrower data type, would move fewer bytes."


def _matrix_rate(kernel: KernelCost, hardware: Hardware) -> str:
    if recomputing := _recomputing(kernel):
        return f"Bound by the matrix rate, {recomputing}"
    loops = [LoopTiming(_on_all_cores(demand), hardware) for demand in kernel.demands]
    at_full_rate = sum(demand.matrix_time for demand in kernel.demands) / hardware.compute_efficiency
    if at_full_rate < (1 - 2 * _NOTICEABLE) * sum(loop.matrix for loop in loops):
        return (
            "Bound by the matrix rate, of which a thin tile reaches only a part: "
            "a larger, squarer tile would help."
        )
    return "Bound by the matrix rate: fusion gains little, and only a faster data type would help."


def _vector_rate(kernel: KernelCost, hardware: Hardware) -> str:
    if recomputing := _recomputing(kernel):
        return f"Bound by the vector rate, {recomputing}"
    return "Bound by the vector rate: it would take fewer or cheaper ops on each element to speed it up."


def _recomputing(kernel: KernelCost) -> str:
    again = kernel.recomputed_flops
    if again <= _NOTICEABLE * kernel.flops:
        return ""
    share = again / (again + kernel.flops)
    return f"and {share:.0%} of its work is done again: a larger tile, or storing that result, would help."


def _too_few_tiles(kernel: KernelCost, hardware: Hardware) -> str:
    slowest = max(kernel.demands, key=lambda demand: LoopTiming(demand, hardware).total)
    remedy = "a larger split" if kernel.split else "a split if it has a long reduction"
    return (
        f"Bound by too few tiles, which keep {slowest.occupancy * hardware.cores:.0f} of the "
        f"{hardware.cores} cores busy: a smaller tile would help, or {remedy}."
    )


def _strided_access(kernel: KernelCost, hardware: Hardware) -> str:
    return (
        f"Bound by strided access, since {_unused_share(kernel.demands):.0%} of the bytes that move only "
        "fill up sectors: a tile that is longer along the last axis would help."
    )


def _launch(kernel: KernelCost, hardware: Hardware) -> str:
    replay = "" if hardware.launch == "graph" else ", or replaying it from a graph,"
    return (
        f"Bound by its launch, since it has so little to do: fusing it with a neighbour{replay} would help."
    )


_ADVICE = {
    Limit.BANDWIDTH: _bandwidth,
    Limit.MATRIX_RATE: _matrix_rate,
    Limit.VECTOR_RATE: _vector_rate,
    Limit.TOO_FEW_TILES: _too_few_tiles,
    Limit.STRIDED_ACCESS: _strided_access,
    Limit.LAUNCH: _launch,
}
