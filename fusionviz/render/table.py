"""The rows of the kernel table. Figures stay numbers, so that the columns can be sorted."""

from collections.abc import Sequence
from typing import Any

from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.time_parts import TimePart
from fusionviz.ir.schedule import Schedule
from fusionviz.render.units import byte_unit, shape_text, short_name, time_unit


def time_parts_in(cost: ScheduleCost) -> list[TimePart]:
    """The parts that take any time in this schedule."""
    used = {part for kernel in cost.kernels for part in kernel.time_parts}
    return [part for part in TimePart if part in used]


def table_rows(
    schedule: Schedule, cost: ScheduleCost, expected: Sequence[float] = ()
) -> list[dict[str, Any]]:
    """`expected` has a profile's time for each kernel, or the price of one that is not as it ran."""
    cycles, time_name = time_unit(max(kernel.latency for kernel in cost.kernels), cost.hardware)
    size, size_name = byte_unit(max(kernel.bytes_moved for kernel in cost.kernels) / 1000)
    parts = time_parts_in(cost)
    digits = 3 if cost.hardware.clock_hz else None
    return [
        {
            "Kernel": number,
            "Ops": kernel.name or ", ".join(map(short_name, kernel.ops)),
            "Tile": shape_text(priced.tile),
            **({f"Expected ({time_name})": round(expected[number - 1] / cycles, digits)} if expected else {}),
            f"Latency ({time_name})": round(priced.latency / cycles, digits),
            "Bound": priced.bound,
            **{part.capitalize(): round(priced.time_parts.get(part, 0) / cycles, digits) for part in parts},
            f"Loaded ({size_name})": round(priced.bytes_loaded / size, 1),
            "Stored": round(priced.bytes_stored / size, 1),
            "Re-read": round(priced.reread_bytes / size, 1),
            "Peak fast": round(priced.peak_fast_bytes / size, 1),
            "Recomputed (flop)": round(priced.recomputed_flops),
            "Fits": "yes" if priced.fits else "no",
        }
        for number, (kernel, priced) in enumerate(zip(schedule.kernels, cost.kernels, strict=True), 1)
    ]
