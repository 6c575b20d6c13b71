"""A device's figures as a form shows them: in a data sheet's units if it has a clock, and else in cycles."""

import re
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from fusionviz.cost.dtypes import WHAT_IF_DTYPES
from fusionviz.formats.hardware_file import FigurePath, changed
from fusionviz.ir.errors import HardwareError
from fusionviz.ir.hardware import HALF_RATE_SIZES, IDEAL_COST, Hardware
from fusionviz.ir.quantities import BANDWIDTH, DIMENSIONS, FREQUENCY, RATE, SIZE, TIME
from fusionviz.ops import OPS

_EDITED = " (edited)"
_IN_CYCLES = [(SIZE, "bytes"), (BANDWIDTH, "bytes a cycle"), (RATE, "flops a cycle"), (TIME, "cycles")]
_LABELS: dict[FigurePath, str] = {
    ("fast_mem_capacity",): "Fast memory",
    ("slow_mem_bandwidth",): "Bandwidth",
    ("kernel_launch_cost",): "Launch",
    ("stream_launch_cost",): "Launch outside a graph",
    ("eager_launch_cost",): "Host time for an eager launch",
    ("max_fusion_depth",): "Most ops in a kernel",
    ("matrix_rate",): "Matrix rate",
    ("tf32_rate",): "Matrix rate in TF32",
    **{("matrix_rates", dtype): f"Matrix rate in {dtype}" for dtype in WHAT_IF_DTYPES[1:]},
    ("vector_rate",): "Vector rate",
    **{("vector_rates", dtype): f"Vector rate in {dtype}" for dtype in WHAT_IF_DTYPES[1:]},
    ("compute_efficiency",): "Share of peak rate reached",
    ("memory_efficiency",): "Share of peak bandwidth reached",
    ("overlap",): "Overlap of compute and memory",
    ("cores",): "Cores that share the fast memory",
    ("slow_mem_capacity",): "Size of slow memory",
    ("cache_capacity",): "Shared cache",
    ("cache_bandwidth",): "Cache bandwidth",
    ("half_rate_run",): "Contiguous bytes that reach half the bandwidth",
    ("native_tile", 0): "Native tile rows",
    ("native_tile", 1): "Native tile columns",
    ("native_depth",): "Native depth",
    ("step_cost",): "Cost of a step",
    ("warp_size",): "Warp size",
    ("threads_per_block",): "Threads a block",
    ("registers",): "Registers a core",
    ("clock_hz",): "Clock",
    ("gpu_rules",): "GPU rules (1: on, 0: off)",
    ("pipeline_stages",): "Pipeline stages",
    ("exponential_rate",): "Exponentials",
    ("memory_latency",): "Memory latency",
    ("saturating_share",): "Share of the cores that saturates slow memory",
    ("half_rate_tile",): "Tile side that reaches half the matrix rate",
    ("batched_rows",): "Least rows of a batched matmul",
    ("barrier_cost",): "Barrier at each step of a matmul",
    ("exposed_stores",): "Share of a matmul's stores that is not hidden",
    ("chain_latency",): "Handover to each further matmul in a chain",
    ("row_cost",): "Flops for an element of a softmax or norm",
}
_ONLY_UNDER_GPU_RULES = (
    "pipeline_stages",
    "exponential_rate",
    "memory_latency",
    "saturating_share",
    "half_rate_tile",
    "batched_rows",
    "barrier_cost",
    "exposed_stores",
    "chain_latency",
    "row_cost",
)
_OP_LABELS = {
    "flops": "Flops for each element and term",
    "bandwidth_factor": "Bandwidth factor",
    "launch_overhead": "Launch overhead",
    "parallel_efficiency": "Parallel efficiency",
    "step_overhead": "Step overhead",
    "half_rate_rows": "Tile rows that reach half the rate",
    "half_rate_columns": "Tile columns that reach half the rate",
    "half_rate_depth": "Depth that reaches half the rate",
}
_WHOLE = (
    "max_fusion_depth",
    "cores",
    "native_tile",
    "native_depth",
    "warp_size",
    "threads_per_block",
    "registers",
    "gpu_rules",
    "pipeline_stages",
)
_OPTIONAL = (
    "slow_mem_capacity",
    "cache_capacity",
    "cache_bandwidth",
    "warp_size",
    "threads_per_block",
    "registers",
    "clock_hz",
    "stream_launch_cost",
    "eager_launch_cost",
    "tf32_rate",
    "exponential_rate",
)
FIGURE_LABELS = {str(path[0]): label for path, label in reversed(_LABELS.items())} | _OP_LABELS


class DeviceFigure(NamedTuple):
    path: FigurePath
    title: str
    value: int | float
    """In `unit`. Zero for an optional figure that the device does not have."""
    unit: str
    is_optional: bool = False
    is_assumed: bool = False

    @property
    def label(self) -> str:
        """The title with its unit and remarks, for a table."""
        notes = [self.unit, "0: none" if self.is_optional else "", "assumed" if self.is_assumed else ""]
        return f"{self.title} ({'; '.join(filter(None, notes))})" if any(notes) else self.title


def device_figures(hardware: Hardware, names: Collection[str] | None = None) -> list[DeviceFigure]:
    """`names` are the fields of `Hardware` that the cost model uses; None for all."""
    figures = []
    for path, title in _LABELS.items():
        name = str(path[0])
        if names is not None and name not in names:
            continue
        if name in _ONLY_UNDER_GPU_RULES and not hardware.gpu_rules:
            continue
        value = getattr(hardware, name)
        if name.endswith("rates"):
            value = value.get(path[1], getattr(hardware, name.removesuffix("s")))
        elif len(path) > 1:
            value = value[path[1]]
        is_assumed = name in hardware.assumed or ".".join(map(str, path)) in hardware.assumed
        figures.append(_figure(hardware, path, name, title, value)._replace(is_assumed=is_assumed))
    return figures


def op_figures(hardware: Hardware, kind: str) -> list[DeviceFigure]:
    values = asdict(hardware.op_costs.get(kind, IDEAL_COST))
    if values["flops"] is None:
        values["flops"] = OPS[kind].flops
    return [
        _figure(hardware, ("op_costs", kind, name), name, title, values[name])
        for name, title in _OP_LABELS.items()
        if name not in HALF_RATE_SIZES or OPS[kind].access.contracts
    ]


def edited_name(hardware: Hardware) -> str:
    return hardware.name if _EDITED in hardware.name or hardware.name == "custom" else hardware.name + _EDITED


def with_typed_figure(hardware: Hardware, path: FigurePath, text: str) -> Hardware:
    """The device with one figure changed. A number without a unit is in the unit that the form shows."""
    figures = op_figures(hardware, str(path[1])) if path[0] == "op_costs" else device_figures(hardware)
    if (figure := next((each for each in figures if each.path == path), None)) is None:
        raise HardwareError(f"{hardware.name} has no such figure")
    try:
        edited = changed(hardware, path, _stored(figure, text.strip().replace("−", "-")))
        if path == ("clock_hz",) and hardware.clock_hz and edited.clock_hz:
            edited = _with_same_speeds(hardware, edited.clock_hz)
    except HardwareError as error:
        raise HardwareError(_in_the_forms_words(str(error))) from None
    source = edited.source if edited_name(hardware) != hardware.name else hardware.source
    return replace(edited, name=edited_name(hardware), source=source)


def _figure(hardware: Hardware, path: FigurePath, name: str, title: str, value: Any) -> DeviceFigure:
    dimension, clock = DIMENSIONS.get(name), hardware.clock_hz
    if dimension and (clock or dimension is FREQUENCY):
        unit, value = dimension.usual, dimension.in_usual_unit(value or 0, clock or 1)
    else:
        unit = next((text for each, text in _IN_CYCLES if each is dimension), "")
        value = int(value or 0) if name in _WHOLE or dimension is SIZE else float(value or 0)
    return DeviceFigure(path, title, value, unit, is_optional=name in _OPTIONAL)


def _stored(figure: DeviceFigure, text: str) -> Any:
    """What a hardware file would hold for this text."""
    dimension = DIMENSIONS.get(str(figure.path[-1])) or DIMENSIONS.get(str(figure.path[0]))
    if figure.is_optional and not text:
        return None
    if not (match := re.fullmatch(r"([-+]?(?:\d+(?:,\d{3})*\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(.*)", text, re.I)):
        raise HardwareError(f"{figure.title} must be a number, not “{text}”")
    number, unit = float(match[1].replace(",", "")), match[2] or figure.unit
    if figure.is_optional and not number:
        return None
    if abs(number) > 1e18:
        raise HardwareError(f"{figure.title} is too large")
    if dimension and unit in dimension.units:
        return f"{number!r} {unit}"
    if unit != figure.unit:
        raise HardwareError(f"{figure.title} cannot be given in “{unit}”")
    if figure.path == ("gpu_rules",) and number not in (0, 1):
        raise HardwareError("GPU rules must be 1 for on, or 0 for off")
    if isinstance(figure.value, int) and not number.is_integer():
        raise HardwareError(f"{figure.title} must be a whole number")
    return int(number) if isinstance(figure.value, int) else number


def _with_same_speeds(hardware: Hardware, clock_hz: float) -> Hardware:
    """The device at another clock. Figures are stored in cycles, so each is rescaled to keep its speed."""
    assert hardware.clock_hz is not None
    ratio = clock_hz / hardware.clock_hz

    def rescaled(owner: Any) -> Any:
        changes = {}
        for name, dimension in DIMENSIONS.items():
            if dimension.seconds_power and (value := getattr(owner, name, None)):
                factor = ratio**dimension.seconds_power
                is_table = name.endswith("rates")
                changes[name] = (
                    {key: each * factor for key, each in value.items()} if is_table else value * factor
                )
        return replace(owner, **changes)

    op_costs = {kind: rescaled(cost) for kind, cost in hardware.op_costs.items()}
    return changed(replace(rescaled(hardware), op_costs=op_costs), ("clock_hz",), clock_hz)


def _in_the_forms_words(message: str) -> str:
    """Replaces the file's keys by the form's labels. The refused value is dropped, as it is in cycles."""
    message = re.sub(r"^(matrix|vector)_rates: \w+", r"The \1 rate", message)
    message = re.sub(r", not [-\d.e+]+$", "", re.sub(r"^(\w+: )+", "", message))
    return re.sub(r"\b[a-z]\w*_\w+|^[a-z]+", lambda word: FIGURE_LABELS.get(word[0], word[0]), message)
