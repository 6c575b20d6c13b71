"""Prices what an exported Triton file timed, in the way in which it was timed."""

from typing import NamedTuple

from fusionviz.execute.measurement import Timing
from fusionviz.fitting.timed_kernels import timed_kernels
from fusionviz.fitting.timings import MeasuredTime
from fusionviz.ir.errors import HardwareError
from fusionviz.project.project import Project


class GpuComparison(NamedTuple):
    kernels: dict[int, Timing]
    """By index, the kernels that ran as they are priced. Each prediction includes `DO_BENCH_SECONDS`."""
    whole: Timing | None


def compared_timings(project: Project) -> GpuComparison:
    rows, hardware, timings = timed_kernels(project), project.hardware, project.timings
    assert timings is not None
    if hardware.clock_hz is None:
        raise HardwareError(
            f"{hardware.name} has no clock, so choose a real device to compare the times with"
        )

    def compared(row: MeasuredTime) -> Timing:
        cost = row.price(hardware)
        timing = Timing.of(cost.latency, cost, [row.seconds])
        return timing._replace(predicted=timing.predicted + row.added)

    seconds = timings.whole.get("schedule")
    whole = seconds and MeasuredTime(
        "the schedule", project.graph, timings.schedule, seconds, "graph", timings.tf32
    )
    return GpuComparison(
        {index: compared(row) for index, row in rows.items()}, compared(whole) if whole else None
    )
