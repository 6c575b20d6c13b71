"""The performance database: `"format": "fusionviz.performance"`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from fusionviz.formats.schema import VERSION, Name, Number, Record, Whole, check
from fusionviz.ir.errors import FormatError, listing
from fusionviz.project.patterns import BUILT_IN
from fusionviz.project.performance import SpeedUp, by_pattern, devices, merged

FORMAT = "fusionviz.performance"


class SpeedUpEntry(Record):
    pattern: Name
    device: Name
    graph: str = ""
    speedup: Annotated[Number, Field(gt=0)]
    matches: Annotated[Whole, Field(ge=1)] = 1


class PerformanceFile(Record):
    format: Literal["fusionviz.performance"] = "fusionviz.performance"
    version: Literal[1] = 1
    records: list[SpeedUpEntry]


def read_performance(data: Any) -> tuple[SpeedUp, ...]:
    return merged(SpeedUp(**dict(entry)) for entry in check(PerformanceFile, data).records)


def performance_data(database: Sequence[SpeedUp]) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, "records": [record._asdict() for record in database]}


def with_speed_ups(options: Mapping[str, Any], database: Sequence[SpeedUp], device: str) -> dict[str, Any]:
    """Set the `patterns` fuser to use the speed-ups measured on `device`, or on the database's
    only device.
    """
    known = devices(database)
    if device not in known and len(known) != 1:
        others = f", only of {listing(known)}" if known else ""
        raise FormatError(f"it has no records of the hardware {device!r}{others}")
    names = {pattern.name for pattern in BUILT_IN} | {entry["name"] for entry in options.get("patterns", ())}
    found = by_pattern(database, device if device in known else known[0])
    measured = {**options.get("measured", {}), **{name: found[name] for name in found if name in names}}
    return {**options, "measured": measured, "benefit": "measured"}
