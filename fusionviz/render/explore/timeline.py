"""The timeline as plain data, which the browser draws: one track of kernels, and one for each memory."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import isfinite
from typing import Any, NamedTuple

from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.timeline import live_bytes, slow_live_ranges, slow_memory_use
from fusionviz.analysis.training import kept_for_backward
from fusionviz.cost.model import REGISTER_BYTES
from fusionviz.cost.results import ScheduleCost, TensorUse
from fusionviz.ir.hardware import Hardware
from fusionviz.render import palette
from fusionviz.render.explore.profile import time_word
from fusionviz.render.graph.titles import ops_title
from fusionviz.render.units import bytes_text, times_text

_UNFIT = "does not fit"


class MemoryContents(NamedTuple):
    """What one memory holds while a kernel runs."""

    title: str
    capacity: int | None
    tensors: list[tuple[str, str, int]]
    """Each tensor's name, why it is there, and its bytes."""


def fast_memory_title(hardware: Hardware) -> str:
    return "Fast memory of a core" if hardware.cores > 1 else "Fast memory"


def bound_colours(cost: ScheduleCost) -> dict[str, str]:
    """The legend of what bounds this schedule's kernels."""
    bounds = {kernel.bound for kernel in cost.kernels}
    colours = {bound: colour for bound, colour in palette.TIME_PARTS.items() if bound in bounds}
    return colours if cost.feasible else colours | {_UNFIT: palette.OVER_CAPACITY}


def timeline_data(entry: Entry) -> dict[str, Any]:
    graph, kernels, hardware = entry.flow.graph, entry.cost.kernels, entry.cost.hardware
    fast = [kernel.peak_fast_bytes for kernel in kernels]
    retained = [kernel.retained_fast_bytes if kernel.resident else 0 for kernel in kernels]
    tracks = [_track("Fast memory", fast, retained, hardware.core_capacity)]
    if hardware.cache_capacity:
        cached = [kernel.peak_cache_bytes for kernel in kernels]
        tracks.append(_track("Cache", cached, cached, hardware.cache_capacity))
    tracks.append(_track("Slow memory", slow_memory_use(entry.flow, entry.cost), None, None))
    if kept := kept_for_backward(entry.flow, entry.cost):
        tracks.append(_track("For backward", live_bytes(entry.flow, kept), None, None))
    return {
        "clock": hardware.clock_hz,
        "latencies": entry.expected_latencies,
        "profile": _profile_data(entry) if entry.has_measured_times else None,
        "titles": [ops_title(graph, kernel.ops) for kernel in kernels],
        "bounds": [kernel.bound if kernel.fits else _UNFIT for kernel in kernels],
        "colours": bound_colours(entry.cost),
        "tracks": tracks,
    }


def _profile_data(entry: Entry) -> dict[str, Any]:
    """For each kernel, its price and the idle time before it. A fused kernel has that of all its parts."""
    profile, hardware, kernels = entry.flow.graph.profile, entry.cost.hardware, entry.cost.kernels
    assert profile is not None
    idle = [0.0] * len(kernels)
    for each in profile.kernels:
        idle[entry.flow.home[each.ops[-1]]] += each.idle_seconds * (hardware.clock_hz or 0)
    return {"title": time_word(entry), "prices": [kernel.latency for kernel in kernels], "idle": idle}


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


def limited_memories(entry: Entry, index: int) -> list[MemoryContents]:
    """What the kernel at `index` holds in each memory that it must fit. It fits if none is over capacity."""
    graph, kernel, hardware = entry.flow.graph, entry.cost.kernels[index], entry.cost.hardware
    uses = kernel.tensors.items()
    fast = [(name, _buffer_text(use), use.fast_bytes) for name, use in uses if use.fast_bytes]
    retained = [(name, "retained", graph.tensor[name].nbytes) for name in kernel.resident]
    if not hardware.cache_capacity:
        # A core's share is rounded up once for all the tensors, so the rows are cut from the running total.
        ends = pairwise(map(hardware.core_share, accumulate((size for *_, size in retained), initial=0)))
        fast += [
            (name, why, end - start) for (name, why, _), (start, end) in zip(retained, ends, strict=True)
        ]
    contents = [MemoryContents(fast_memory_title(hardware), hardware.core_capacity, fast)]
    if isfinite(hardware.most_accumulators):
        blocks = [
            (name, "running sums" if name in graph.op and graph.op[name].macs else "largest block", size)
            for name, use in uses
            if (size := use.register_bytes)
        ]
        room = int(REGISTER_BYTES * hardware.most_accumulators)
        contents.append(MemoryContents("Registers for one tile", room, blocks))
    if hardware.cache_capacity:
        contents.append(MemoryContents("Retained in the cache", hardware.cache_capacity, retained))
    return contents


def memory_contents(entry: Entry, index: int) -> list[MemoryContents]:
    """Every tensor in every memory while the kernel at `index` runs. The largest comes first."""
    graph, contents = entry.flow.graph, limited_memories(entry, index)
    kept = kept_for_backward(entry.flow, entry.cost)

    def role(name: str) -> str:
        if name in kept:
            return "kept for backward"
        return "output" if name in graph.output_set else "activation" if name in graph.op else "input"

    ranges = slow_live_ranges(entry.flow, entry.cost)
    slow = [(name, role(name), graph.tensor[name].nbytes) for name, live in ranges.items() if index in live]
    contents.append(MemoryContents("Slow memory, without weights", None, slow))
    return [each._replace(tensors=sorted(each.tensors, key=lambda row: -row[2])) for each in contents]


def _buffer_text(use: TensorUse) -> str:
    return (
        f"pipelined, {times_text(copies)}" if (copies := use.fast_bytes / use.buffer_bytes) > 1 else "buffer"
    )
