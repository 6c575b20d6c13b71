"""The schedule file: `"format": "fusionviz.schedule"`."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from fusionviz.formats.graph_file import without_none
from fusionviz.formats.priced_for import PricedFor
from fusionviz.formats.schema import VERSION, Name, Record, Whole, check
from fusionviz.ir.errors import FusionvizError, ScheduleError, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, Schedule, Stock
from fusionviz.migrations.former_schedules import Warn, repaired, suits

FORMAT = "fusionviz.schedule"


def _one_message(message: str) -> WrapValidator:
    """Report one error for a union type, where pydantic would report one for each member."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(message) from None

    return WrapValidator(validate)


TileEntry = Annotated[
    Whole | tuple[Whole, ...] | None,
    _one_message("should be a whole number, or a list with one for each axis"),
]
OrderEntry = Annotated[
    str | tuple[Whole, ...] | None, _one_message("should be a name, or a list of tile numbers")
]


class KernelEntry(Record):
    name: str | None = None
    ops: list[Name]
    tile: TileEntry = None
    depth: Whole | None = None
    split: Whole | None = None
    depths: dict[Name, Whole] = Field(default_factory=dict)
    copy_: bool = Field(False, alias="copy")
    retain: list[Name] = Field(default_factory=list)
    release: list[Name] = Field(default_factory=list)
    order: OrderEntry = None
    locked: bool = False
    tuned: bool = False
    stock: Annotated[Stock, _one_message("should be true, false, 'bare' or 'channels-last'")] = False


class ScheduleFile(Record):
    format: Literal["fusionviz.schedule"] = "fusionviz.schedule"
    version: Literal[1] = 1
    fingerprint: str | None = None
    import_revision: Whole = 0
    priced_for: PricedFor | None = None
    kernels: list[KernelEntry]


def read_schedule(
    data: Any, graph: Graph, hardware: Hardware | None = None, warn: Warn = lambda note: None
) -> Schedule:
    """`hardware` is what the schedule will run on, if that is known. `warn` is told of a repair."""
    file = check(ScheduleFile, data)
    kernels = []
    for index, entry in enumerate(file.kernels):
        with located(f"kernels[{index}]"):
            kernels.append(Kernel(**entry.model_dump(by_alias=True)))
    schedule = Schedule(tuple(kernels))
    if file.fingerprint == graph.fingerprint or (not file.fingerprint and suits(schedule, graph)):
        return schedule
    if file.import_revision < graph.import_revision:
        hardware = hardware or _device_of(file.priced_for, graph)
        if found := repaired(schedule, graph, hardware, warn, is_strict=not file.fingerprint):
            return found
    if file.fingerprint:
        is_exported = graph.origins and all(name.startswith("node_") for each in kernels for name in each.ops)
        advice = "; it names the nodes of an ONNX export, so pass native=False" if is_exported else ""
        raise ScheduleError(
            f"fingerprint: this schedule was saved for another graph, whose ops or edges differ from "
            f"those of {graph.name!r}{advice}"
        )
    return schedule


def _device_of(priced_for: PricedFor | None, graph: Graph) -> Hardware:
    """The preset that a schedule was priced for, or else the graph's own hardware."""
    try:
        return graph.machine(priced_for.device if priced_for else None)
    except FusionvizError:
        return graph.machine()


def read_priced_for(data: Any) -> PricedFor | None:
    return check(ScheduleFile, data).priced_for


def with_priced_for(data: dict[str, Any], priced_for: PricedFor) -> dict[str, Any]:
    """A schedule file's data with its conditions recorded. A contest solution has no place for them."""
    if data.get("format") != FORMAT:
        return data
    head = {key: value for key, value in data.items() if key != "kernels"}
    return head | {"priced_for": priced_for.model_dump(exclude_none=True), "kernels": data["kernels"]}


def schedule_data(schedule: Schedule, graph: Graph) -> dict[str, Any]:
    kernels = [
        without_none(
            name=kernel.name,
            ops=kernel.ops,
            tile=kernel.tile,
            depth=kernel.depth,
            split=kernel.split,
            depths=dict(kernel.depths) or None,
            copy=kernel.copy or None,
            retain=kernel.retain or None,
            release=kernel.release or None,
            order=kernel.order,
            locked=kernel.locked or None,
            tuned=kernel.tuned or None,
            stock=kernel.stock or None,
        )
        for kernel in schedule.kernels
    ]
    return without_none(
        format=FORMAT,
        version=VERSION,
        fingerprint=graph.fingerprint,
        import_revision=graph.import_revision or None,
        kernels=kernels,
    )
