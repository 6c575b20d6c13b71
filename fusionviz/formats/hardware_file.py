"""Hardware, as a file of its own or inside a graph or project."""

from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, Literal

from pydantic import Field

from fusionviz.formats.schema import VERSION, Name, Number, Record, Whole, check
from fusionviz.ir.errors import HardwareError
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.presets import PRESET_NAMES, preset
from fusionviz.ir.quantities import in_cycles

FORMAT = "fusionviz.hardware"
CUSTOM = "custom"

FigurePath = tuple[str | int, ...]
"""The keys that lead to one figure in the hardware's JSON."""


class OpCostEntry(Record):
    flops: Number | None = None
    bandwidth_factor: Number = 1
    launch_overhead: Number = 0
    parallel_efficiency: Number = 1
    step_overhead: Number = 0
    half_rate_rows: Number = 0
    half_rate_columns: Number = 0
    half_rate_depth: Number = 0


class ResidualsEntry(Record):
    count: Whole
    median: Number
    high: Number


class FitEntry(Record):
    device: Name
    overall: ResidualsEntry
    kinds: dict[str, ResidualsEntry] = Field(default_factory=dict)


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
    cores: Whole = 1
    cache_capacity: Whole | None = None
    slow_mem_capacity: Whole | None = None
    cache_bandwidth: Number | None = None
    matrix_rates: dict[str, Number] = Field(default_factory=dict)
    vector_rates: dict[str, Number] = Field(default_factory=dict)
    compute_efficiency: Number = 1
    memory_efficiency: Number = 1
    overlap: Number = 1
    warp_size: Whole | None = None
    threads_per_block: Whole | None = None
    registers: Whole | None = None
    op_costs: dict[str, OpCostEntry] = Field(default_factory=dict)
    source: str = ""
    assumed: tuple[str, ...] = ()
    launch: str = "graph"
    stream_launch_cost: Number | None = None
    eager_launch_cost: Number | None = None
    tf32: bool = False
    tf32_rate: Number | None = None
    gpu_rules: bool = False
    pipeline_stages: Whole = 1
    exponential_rate: Number | None = None
    memory_latency: Number = 0
    saturating_share: Number = 0
    half_rate_tile: Number = 0
    batched_rows: Number = 0
    barrier_cost: Number = 0
    exposed_stores: Number = 0
    chain_latency: Number = 0
    row_cost: Number = 0
    half_rate_run: Number = 0
    fit: FitEntry | None = None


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
        data = in_cycles(base | own)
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


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        value = {
            field.name: item for field, item in pairs if field.default is MISSING or item != field.default
        }
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, Mapping) else value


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
