"""Hardware, as a file of its own or inside a graph or project."""

from dataclasses import MISSING, fields
from typing import Any, Literal

from fusionviz.formats.schema import Name, Number, Record, Whole, check
from fusionviz.ir.hardware import PRESET_NAMES, Hardware, preset


class HardwareFile(Record):
    format: Literal["fusionviz.hardware"] | None = None
    version: Literal[1] = 1
    name: Name = "custom"
    fast_mem_capacity: Whole
    slow_mem_bandwidth: Number
    kernel_launch_cost: Number
    max_fusion_depth: Whole
    matrix_rate: Number = 1
    vector_rate: Number = 1
    native_tile: tuple[Whole, Whole] = (1, 1)
    native_depth: Whole = 1
    step_cost: Number = 0
    clock_hz: Number | None = None
    kind: str = "accelerator"


def read_hardware(data: Any, tensor_bytes: int | None = None) -> Hardware:
    """From an object or a preset's name."""
    if isinstance(data, str):
        return preset(data, tensor_bytes)
    return Hardware(**check(HardwareFile, data).model_dump(exclude={"format", "version"}))


def is_preset(hardware: Hardware, tensor_bytes: int | None) -> bool:
    return hardware.name in PRESET_NAMES and hardware == preset(hardware.name, tensor_bytes)


def hardware_data(hardware: Hardware) -> dict[str, Any]:
    """The figures that differ from their defaults."""
    values = ((field, getattr(hardware, field.name)) for field in fields(hardware))
    return {
        field.name: value for field, value in values if field.default is MISSING or value != field.default
    }
