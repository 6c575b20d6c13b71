"""Hardware, as a file of its own or inside a graph or project."""

from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import create_model

from fusionviz.formats.schema import VERSION, Name, Number, Record, Whole, check
from fusionviz.ir.errors import HardwareError
from fusionviz.ir.figures import field_types
from fusionviz.ir.hardware import DIMENSIONS, Hardware
from fusionviz.ir.presets import PRESET_NAMES, preset
from fusionviz.ir.quantities import in_cycles
from fusionviz.migrations.former_hardware import without_retired_figures

FORMAT = "fusionviz.hardware"
CUSTOM = "custom"

FigurePath = tuple[str | int, ...]
"""The keys that lead to one figure in the hardware's JSON."""


def _entry(record: type, title: str = "", **more: Any) -> type[Record]:
    """The model of a JSON object that has a key for each of a dataclass's fields."""
    types = field_types(record)
    keys: dict[str, Any] = {
        each.name: (_in_json(types[each.name]), ... if each.default is MISSING else _plain(each.default))
        for each in fields(record)
    }
    return create_model(title or f"{record.__name__}Entry", __base__=Record, **keys | more)


@cache
def _in_json(annotation: Any) -> Any:
    if isinstance(annotation, type) and is_dataclass(annotation):
        return _entry(annotation)
    if (origin := get_origin(annotation)) is None:
        return {int: Whole, float: Number}.get(annotation, annotation)
    containers: dict[Any, Any] = {UnionType: Union, Mapping: dict}
    return containers.get(origin, origin)[tuple(map(_in_json, get_args(annotation)))]


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        value = {
            field.name: item for field, item in pairs if field.default is MISSING or item != field.default
        }
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, Mapping) else value


HardwareFile = _entry(
    Hardware,
    "HardwareFile",
    name=(Name, CUSTOM),
    format=(Literal["fusionviz.hardware"] | None, None),
    version=(Literal[1], 1),
)


def read_hardware(data: Any, tensor_bytes: int | None = None) -> Hardware:
    """Read hardware from a preset's name or a JSON object. The object may name a preset as its `base`."""
    if isinstance(data, str):
        return preset(data, tensor_bytes)
    if isinstance(data, dict):
        own = {key: value for key, value in data.items() if key != "base"}
        base = (
            hardware_data(preset(str(data["base"]), tensor_bytes)) | {"name": "custom"}
            if "base" in data
            else {}
        )
        data = in_cycles(base | without_retired_figures(own), DIMENSIONS)
    return Hardware(**check(HardwareFile, data).model_dump(exclude={"format", "version"}))


def is_preset(hardware: Hardware, tensor_bytes: int | None) -> bool:
    return hardware.name in PRESET_NAMES and hardware == preset(hardware.name, tensor_bytes)


def is_preset_in_any_mode(hardware: Hardware, tensor_bytes: int | None) -> bool:
    return is_preset(hardware.with_modes("graph", tf32=False), tensor_bytes)


def hardware_data(hardware: Hardware) -> dict[str, Any]:
    """The hardware as JSON data, without the figures that have their default values."""
    data: dict[str, Any] = _plain(hardware)
    return data


def hardware_file_data(hardware: Hardware) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, **hardware_data(hardware)}


def changed(hardware: Hardware, path: FigurePath, value: Any) -> Hardware:
    data = hardware_data(hardware) | {"name": CUSTOM, "native_tile": list(hardware.native_tile)}
    data["assumed"] = [name for name in hardware.assumed if name not in (path[0], ".".join(map(str, path)))]
    if hardware.source:
        data["source"] = (
            hardware.source if hardware.name == CUSTOM else f"Changed from {hardware.name}. {hardware.source}"
        )
    place: Any = data
    for key in path[:-1]:
        place = place.setdefault(key, {})
        if not isinstance(place, list if isinstance(path[-1], int) else dict):
            raise HardwareError(f"{key} has no part {path[-1]!r}")
    place[path[-1]] = value
    if data.get("cache_capacity") is None and path == ("cache_capacity",):
        data.pop("cache_bandwidth", None)
    return read_hardware(data)
