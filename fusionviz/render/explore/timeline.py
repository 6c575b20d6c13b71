"""The timeline as plain data, which the browser draws: one track of kernels, and one for each memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.timeline import live_bytes, slow_live_ranges, slow_memory_use
from fusionviz.analysis.training import kept_for_backward
from fusionviz.ir.hardware import Hardware
from fusionviz.render import palette
from fusionviz.render.graph.titles import ops_title
from fusionviz.render.units import bytes_text


class MemoryContents(NamedTuple):
    """What one memory holds while a kernel runs."""

    title: str
    capacity: int | None
    tensors: list[tuple[str, str, int]]
    """Each tensor's name, why it is there, and its bytes. The largest comes first."""


def fast_memory_title(hardware: Hardware) -> str:
    return "Fast memory of a core" if hardware.cores > 1 else "Fast memory"


def timeline_data(entry: Entry) -> dict[str, Any]:
    graph, kernels, hardware = entry.flow.graph, entry.cost.kernels, entry.cost.hardware
    fast = [kernel.needed_fast_bytes for kernel in kernels]
    retained = [kernel.peak_fast_bytes - kernel.buffer_bytes if kernel.resident else 0 for kernel in kernels]
    tracks = [_track("Fast memory", fast, retained, hardware.core_capacity)]
    if hardware.cache_capacity:
        cached = [kernel.peak_cache_bytes for kernel in kernels]
        tracks.append(_track("Cache", cached, cached, hardware.cache_capacity))
    tracks.append(_track("Slow memory", slow_memory_use(entry.flow, entry.cost), None, None))
    if kept := kept_for_backward(entry.flow, entry.cost):
        tracks.append(_track("For backward", live_bytes(entry.flow, kept), None, None))
    return {
        "clock": hardware.clock_hz,
        "latencies": [kernel.latency for kernel in kernels],
        "titles": [ops_title(graph, kernel.ops) for kernel in kernels],
        "bounds": [kernel.bound if kernel.fits else "over" for kernel in kernels],
        "colours": palette.BOUNDS | {"over": palette.OVER_CAPACITY},
        "tracks": tracks,
    }


def _track(
    title: str, used: Sequence[int], retained: Sequence[int] | None, capacity: int | None
) -> dict[str, Any]:
    peak = max(range(len(used)), key=used.__getitem__)
    return {
        "title": title,
        "used": used,
        "retained": retained,
        "capacity": capacity,
        "peak": peak,
        "peakText": bytes_text(used[peak]),
    }


def memory_contents(entry: Entry, index: int) -> list[MemoryContents]:
    """Every tensor behind each memory track's height at the kernel at `index`."""
    graph, kernel, hardware = entry.flow.graph, entry.cost.kernels[index], entry.cost.hardware
    fast = [(name, "buffer", use.buffer_bytes) for name, use in kernel.tensors.items() if use.buffer_bytes]
    retained = [(name, "retained", graph.tensor[name].nbytes) for name in kernel.resident]
    if not hardware.cache_capacity:
        fast += [(name, why, hardware.core_share(size)) for name, why, size in retained]
    contents = [MemoryContents(fast_memory_title(hardware), hardware.core_capacity, fast)]
    if hardware.cache_capacity:
        contents.append(MemoryContents("Cache", hardware.cache_capacity, retained))

    kept = kept_for_backward(entry.flow, entry.cost)

    def role(name: str) -> str:
        if name in kept:
            return "kept for backward"
        return "output" if name in graph.output_set else "activation" if name in graph.op else "input"

    ranges = slow_live_ranges(entry.flow, entry.cost)
    slow = [(name, role(name), graph.tensor[name].nbytes) for name, live in ranges.items() if index in live]
    contents.append(MemoryContents("Slow memory, without weights", None, slow))
    return [each._replace(tensors=sorted(each.tensors, key=lambda row: -row[2])) for each in contents]
