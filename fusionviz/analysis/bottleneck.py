"""Says in a sentence what bounds a priced kernel, or why it does not fit, and what would help."""

from fusionviz.cost.results import KernelCost
from fusionviz.cost.time_parts import TimePart, on_all_cores, unused_share
from fusionviz.cost.timing import LoopTiming
from fusionviz.ir.hardware import Hardware

_NOTICEABLE = 0.1
"""Waste below this share of a kernel's bytes or flops is not worth any advice."""


def advice(kernel: KernelCost, hardware: Hardware) -> str | None:
    """None for a kernel that takes no time. One that does not fit is told only how to fit."""
    if not kernel.fits:
        return _how_to_fit(kernel)
    return _ADVICE[kernel.time.bound](kernel, hardware) if kernel.time.bound else None


def _how_to_fit(kernel: KernelCost) -> str:
    places = dict(kernel.overflows)
    remedies = {
        "a smaller tile": "registers" in places or "fast memory" in places,
        "a smaller depth": "fast memory" in places,
        "retaining less": "cache" in places or ("fast memory" in places and kernel.retained_fast_bytes),
    }
    return f"To fit, it needs {' or '.join(remedy for remedy, helps in remedies.items() if helps)}."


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
    if kernel.waits_on_cache:
        return "Bound by the cache's bandwidth: a larger tile, or fusing it with a neighbour, would help."
    return "Bound by bandwidth: fusing it with a neighbour, or a narrower data type, would move fewer bytes."


def _matrix_rate(kernel: KernelCost, hardware: Hardware) -> str:
    if recomputing := _recomputing(kernel):
        return f"Bound by the matrix rate, {recomputing}"
    loops = [LoopTiming(on_all_cores(demand), hardware) for demand in kernel.demands]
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


def _compute(kernel: KernelCost, hardware: Hardware) -> str:
    return f"Bound by compute, {_recomputing(kernel) or 'so moving fewer bytes would gain little.'}"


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
        f"Bound by strided access, since {unused_share(kernel.demands):.0%} of the bytes that move only "
        "fill up sectors: a tile that is longer along the last axis would help."
    )


def _launch(kernel: KernelCost, hardware: Hardware) -> str:
    replay = "" if hardware.launch == "graph" else ", or replaying it from a graph,"
    wait = " and start-up wait" if TimePart.START in kernel.time_parts else ""
    return (
        f"Bound by its launch{wait}, since it has so little to do: "
        f"fusing it with a neighbour{replay} would help."
    )


_ADVICE = {
    TimePart.BANDWIDTH: _bandwidth,
    TimePart.MATRIX_RATE: _matrix_rate,
    TimePart.VECTOR_RATE: _vector_rate,
    TimePart.COMPUTE: _compute,
    TimePart.TOO_FEW_TILES: _too_few_tiles,
    TimePart.STRIDED_ACCESS: _strided_access,
    TimePart.LAUNCH: _launch,
}
