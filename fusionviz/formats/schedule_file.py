"""The schedule file: `"format": "fusionviz.schedule"`."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from fusionviz.formats.graph_file import without_none
from fusionviz.formats.schema import VERSION, Name, Record, Whole, check
from fusionviz.ir.errors import ScheduleError, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Kernel, Schedule

FORMAT = "fusionviz.schedule"


def _one_message(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValidationError:
        raise ValueError("should be a whole number, or a list with one for each axis") from None


TileEntry = Annotated[Whole | tuple[Whole, ...] | None, WrapValidator(_one_message)]


class KernelEntry(Record):
    name: str | None = None
    ops: list[Name]
    tile: TileEntry = None
    depth: Whole | None = None
    retain: list[Name] = Field(default_factory=list)
    release: list[Name] = Field(default_factory=list)


class ScheduleFile(Record):
    format: Literal["fusionviz.schedule"] = "fusionviz.schedule"
    version: Literal[1] = 1
    fingerprint: str | None = None
    kernels: list[KernelEntry]


def read_schedule(data: Any, graph: Graph) -> Schedule:
    file = check(ScheduleFile, data)
    if file.fingerprint not in (None, graph.fingerprint):
        raise ScheduleError(
            f"fingerprint: this schedule was saved for another graph, whose ops or edges differ from "
            f"those of {graph.name!r}"
        )
    kernels = []
    for index, entry in enumerate(file.kernels):
        with located(f"kernels[{index}]"):
            retain, release = tuple(entry.retain), tuple(entry.release)
            kernels.append(Kernel(tuple(entry.ops), entry.tile, entry.depth, retain, release, entry.name))
    return Schedule(tuple(kernels))


def schedule_data(schedule: Schedule, graph: Graph) -> dict[str, Any]:
    kernels = [
        without_none(
            name=kernel.name,
            ops=kernel.ops,
            tile=kernel.tile,
            depth=kernel.depth,
            retain=kernel.retain or None,
            release=kernel.release or None,
        )
        for kernel in schedule.kernels
    ]
    return {"format": FORMAT, "version": VERSION, "fingerprint": graph.fingerprint, "kernels": kernels}
