"""The `timings` of a project file, which an exported Triton file fills in."""

from typing import Annotated, Any, Literal

from pydantic import Field

from fusionviz.formats.schedule_file import read_schedule, schedule_data
from fusionviz.formats.schema import Name, Number, Record, check
from fusionviz.ir.errors import FormatError, located
from fusionviz.ir.graph import Graph
from fusionviz.project.gpu_timings import GpuTimings, KernelTime

_Seconds = Annotated[Number, Field(ge=1e-12, le=1e6)]


class KernelTimeEntry(Record):
    seconds: _Seconds | Literal[0]
    runs_in: Literal["triton", "pytorch", "nothing"] = "triton"


class TimingsEntry(Record):
    schedule: dict[str, Any]
    sizes: str
    tf32: bool = False
    device: Name
    software: str = ""
    kernels: list[KernelTimeEntry]
    whole: dict[Literal["schedule", "eager", "compiled"], _Seconds] = Field(default_factory=dict)


def read_gpu_timings(data: Any, graph: Graph) -> GpuTimings:
    entry = check(TimingsEntry, data)
    with located("schedule"):
        schedule = read_schedule(entry.schedule, graph)
    if len(entry.kernels) != len(schedule.kernels):
        raise FormatError(f"it has {len(entry.kernels)} times for {len(schedule.kernels)} kernels")
    kernels = tuple(KernelTime(each.seconds, each.runs_in) for each in entry.kernels)
    whole = {str(name): seconds for name, seconds in entry.whole.items()}
    return GpuTimings(schedule, entry.sizes, entry.tf32, entry.device, entry.software, kernels, whole)


def gpu_timings_data(timings: GpuTimings, graph: Graph) -> dict[str, Any]:
    return timings._asdict() | {
        "schedule": schedule_data(timings.schedule, graph),
        "kernels": [each._asdict() for each in timings.kernels],
        "whole": dict(timings.whole),
    }
