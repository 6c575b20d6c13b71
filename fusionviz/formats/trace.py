"""A schedule in the Trace Event format, which Perfetto and chrome://tracing open."""

from collections.abc import Sequence
from typing import Any

from fusionviz.cost.results import ScheduleCost
from fusionviz.formats.priced_for import PricedFor
from fusionviz.ir.quantities import NANOSECOND_CLOCK
from fusionviz.ir.schedule import Schedule, kernel_label


def trace_data(
    name: str, schedule: Schedule, cost: ScheduleCost, slow_bytes: Sequence[int], priced_for: PricedFor
) -> dict[str, Any]:
    """Kernels are slices and memories are counters. Without a clock, a cycle is a nanosecond."""
    hardware, where = cost.hardware, {"pid": 1, "tid": 1}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "args": {"name": f"{name} on {hardware.title}"}, **where},
        {"ph": "M", "name": "process_labels", "args": {"labels": priced_for.sentence}, **where},
        {"ph": "M", "name": "thread_name", "args": {"name": "kernels"}, **where},
    ]

    def count(nanoseconds: int, fast: int, cache: int, slow: int) -> None:
        sizes = {"fast memory": fast, "slow memory": slow} | (
            {"cache": cache} if hardware.cache_capacity else {}
        )
        for memory, size in sizes.items():
            events.append(
                {"ph": "C", "name": memory, "ts": nanoseconds / 1000, "args": {"bytes": size}, **where}
            )

    cycles, start = 0.0, 0
    for index, (kernel, priced, slow) in enumerate(
        zip(schedule.kernels, cost.kernels, slow_bytes, strict=True)
    ):
        # Viewers count whole nanoseconds, and drop a slice that rounding makes overlap the previous one.
        cycles += priced.latency
        end = round(cycles * NANOSECOND_CLOCK / (hardware.clock_hz or NANOSECOND_CLOCK))
        title = f"{kernel_label(index)} {kernel.name or ', '.join(kernel.ops)}"
        times = {"ts": start / 1000, "dur": (end - start) / 1000}
        events.append(
            {"ph": "X", "name": title, "cat": priced.bound, **times, "args": priced.to_json(), **where}
        )
        count(start, priced.peak_fast_bytes, priced.peak_cache_bytes, slow)
        start = end
    count(start, 0, 0, 0)
    return {"traceEvents": events, "displayTimeUnit": "ns", "otherData": priced_for.columns}
