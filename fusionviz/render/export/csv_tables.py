"""The CSV exports. Each row carries its units and what it was priced for. New columns go at the end."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fusionviz.analysis.comparison import Entry, ranked
from fusionviz.analysis.measured import measured_kernel
from fusionviz.cost.results import KernelCost
from fusionviz.cost.time_parts import TimePart
from fusionviz.formats.csv_file import rows_csv
from fusionviz.formats.priced_for import PricedFor
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import kernel_label
from fusionviz.runtimes.assessment import RuntimeComparison

if TYPE_CHECKING:  # The interpreter takes a while to import.
    from fusionviz.execute.measurement import Measured


def kernel_csv(entry: Entry) -> str:
    """A row for each kernel of a schedule."""
    hardware = entry.cost.hardware
    rows = [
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
            "seconds": hardware.seconds(priced.latency),
            "split": priced.split,
            **_measured_cell(entry.flow.graph, priced),
            **{f"{part.name.lower()}_part": priced.time_parts.get(part, 0.0) for part in TimePart},
        }
        for index, (kernel, priced) in enumerate(zip(entry.schedule.kernels, entry.cost.kernels, strict=True))
    ]
    return rows_csv(rows, cycle_columns(entry.flow.graph, hardware))


def _measured_cell(graph: Graph, kernel: KernelCost) -> dict[str, float | None]:
    measured = measured_kernel(graph, kernel)
    return {"measured_seconds": measured.seconds if measured else None} if graph.profile else {}


def comparison_csv(entries: Mapping[str, Entry]) -> str:
    """A row for each schedule, the fastest first."""
    rows = [
        {
            "schedule": name,
            "latency": entry.cost.latency,
            "seconds": entry.cost.seconds,
            "feasible": entry.cost.feasible,
            "kernel_count": len(entry.cost.kernels),
            "bytes_moved": entry.cost.bytes_moved,
            "reloads": entry.reloads,
            "peak_fast_bytes": entry.cost.peak_fast_bytes,
            "stopped": entry.was_stopped,
        }
        for name, entry in ((name, entries[name]) for name in ranked(entries))
    ]
    first = next(iter(entries.values()))
    return rows_csv(rows, cycle_columns(first.flow.graph, first.cost.hardware))


def runtimes_csv(verdicts: RuntimeComparison, graph: Graph, hardware: Hardware) -> str:
    """A row for each runtime, with its dispatch stack."""
    rows = [
        {"runtime": name, "chosen": name == verdicts.choice, "total_ms": each.total_ms}
        | {f"{part}_ms": time for part, time in each.stack.parts.items()}
        | {
            "launches": each.launches,
            "memory_mb": each.memory_mb,
            "support_share": each.support,
            "break_even_inferences": each.break_even,
            "feasible": each.feasible,
            "violations": "; ".join(each.violations),
        }
        for name, each in verdicts.runtimes.items()
    ]
    return rows_csv(
        rows, {"profile": verdicts.deployment.profile.name} | PricedFor.of(graph, hardware).columns
    )


def measurement_csv(results: Mapping[str, "Measured"], priced_for: PricedFor, measured_dtype: str) -> str:
    """For each schedule, a row for its total and then a row for each kernel."""
    rows = [
        {"schedule": name, "kernel": label}
        | {f"{key}_seconds": time for key, time in timing._asdict().items()}
        for name, result in results.items()
        for label, timing in [("total", result.total)]
        + [(kernel_label(index), each) for index, each in enumerate(result.kernels)]
    ]
    return rows_csv(rows, {"measured_dtype": measured_dtype} | priced_for.columns)


def cycle_columns(graph: Graph, hardware: Hardware) -> dict[str, Any]:
    """The last columns of a table whose times are in cycles."""
    return {"time_unit": "cycles", "clock_hz": hardware.clock_hz} | PricedFor.of(graph, hardware).columns
