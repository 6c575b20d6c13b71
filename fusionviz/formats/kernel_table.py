"""The kernel table, as rows and as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from fusionviz.cost.results import ScheduleCost
from fusionviz.ir.schedule import Schedule, kernel_label


def kernel_rows(schedule: Schedule, cost: ScheduleCost) -> list[dict[str, Any]]:
    """A row for each kernel. Times are in cycles."""
    return [
        {
            "kernel": kernel_label(index),
            "name": kernel.name or "",
            "ops": " ".join(kernel.ops),
            "tile": "x".join(map(str, priced.tile)),
            "depth": priced.depth,
            "latency": priced.latency,
            "launch_time": priced.launch_time,
            "compute_time": priced.compute_time,
            "memory_time": priced.memory_time,
            "bound": priced.bound,
            "bytes_loaded": priced.bytes_loaded,
            "bytes_stored": priced.bytes_stored,
            "reread_bytes": priced.reread_bytes,
            "recomputed_flops": round(priced.recomputed_flops),
            "peak_fast_bytes": priced.peak_fast_bytes,
            "fits": priced.fits,
            "retain": " ".join(kernel.retain),
        }
        for index, (kernel, priced) in enumerate(zip(schedule.kernels, cost.kernels, strict=True))
    ]


def kernel_csv(schedule: Schedule, cost: ScheduleCost) -> str:
    return rows_csv(kernel_rows(schedule, cost))


def rows_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows(rows[:1])
    writer.writerows([_cell(value) for value in row.values()] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    # A spreadsheet would run a name such as "=cmd()" as a formula; a leading quote keeps it text.
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
