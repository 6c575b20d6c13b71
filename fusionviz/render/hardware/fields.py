"""Hardware as a form's fields: in the units of a data sheet if it has a clock, else in cycles."""

from collections.abc import Callable
from dataclasses import asdict
from math import floor, log10
from typing import Any, NamedTuple

from fusionviz.formats.hardware_file import Path
from fusionviz.ir.hardware import IDEAL_COST, Hardware
from fusionviz.ir.op_table import OP_RULES
from fusionviz.ir.quantities import BANDWIDTH, DIMENSIONS, FREQUENCY, RATE, SIZE, TIME
from fusionviz.ir.retyping import WHAT_IF_DTYPES

_IN_CYCLES = [(SIZE, "bytes"), (BANDWIDTH, "bytes a cycle"), (RATE, "flops a cycle"), (TIME, "cycles")]
_LABELS: dict[Path, str] = {
    ("fast_mem_capacity",): "Fast memory",
    ("slow_mem_bandwidth",): "Bandwidth",
    ("kernel_launch_cost",): "Launch",
    ("max_fusion_depth",): "Most ops in a kernel",
    ("matrix_rate",): "Matrix rate",
    **{("matrix_rates", dtype): f"Matrix rate in {dtype}" for dtype in WHAT_IF_DTYPES[1:]},
    ("vector_rate",): "Vector rate",
    **{("vector_rates", dtype): f"Vector rate in {dtype}" for dtype in WHAT_IF_DTYPES[1:]},
    ("compute_efficiency",): "Share of peak rate reached",
    ("memory_efficiency",): "Share of peak bandwidth reached",
    ("overlap",): "Overlap of compute and memory (0 to 1)",
    ("cores",): "Cores that share the fast memory",
    ("cache_capacity",): "Shared cache",
    ("cache_bandwidth",): "Cache bandwidth",
    ("native_tile", 0): "Native tile rows",
    ("native_tile", 1): "Native tile columns",
    ("native_depth",): "Native depth",
    ("step_cost",): "Cost of a step",
    ("warp_size",): "Warp size",
    ("threads_per_block",): "Threads a block",
    ("registers",): "Registers a core",
    ("clock_hz",): "Clock",
}
_OP_LABELS = {
    "flops": "Flops for each element and term",
    "bandwidth_factor": "Bandwidth factor",
    "launch_overhead": "Launch overhead",
    "parallel_efficiency": "Parallel efficiency",
    "step_overhead": "Step overhead",
}
_WHOLE = (
    "max_fusion_depth",
    "cores",
    "native_tile",
    "native_depth",
    "warp_size",
    "threads_per_block",
    "registers",
)
_OPTIONAL = ("cache_capacity", "cache_bandwidth", "warp_size", "threads_per_block", "registers", "clock_hz")
_OF_A_CONTEST = ("fast_mem_capacity", "slow_mem_bandwidth", "native_tile", "native_depth")


class Figure(NamedTuple):
    path: Path
    label: str
    value: int | float
    to_stored: Callable[[Any], Any]

    @property
    def step(self) -> int | float:
        """About a tenth of the value, and of its type, which tells a field whether it is a whole number."""
        size = 10.0 ** (floor(log10(self.value)) - 1) if self.value > 0 else 1
        return max(round(size), 1) if isinstance(self.value, int) else float(size)


def device_figures(hardware: Hardware, is_contest: bool) -> list[Figure]:
    figures = []
    for path, label in _LABELS.items():
        name = str(path[0])
        if is_contest and name not in _OF_A_CONTEST:
            continue
        value = getattr(hardware, name)
        if name.endswith("rates"):
            value = value.get(path[1], getattr(hardware, name.removesuffix("s")))
        elif len(path) > 1:
            value = value[path[1]]
        is_assumed = name in hardware.assumed or ".".join(map(str, path)) in hardware.assumed
        figures.append(_figure(hardware, path, name, label, value, ["assumed"] * is_assumed))
    return figures


def op_figures(hardware: Hardware, kind: str) -> list[Figure]:
    values = asdict(hardware.op_costs.get(kind, IDEAL_COST))
    if values["flops"] is None:
        values["flops"] = OP_RULES[kind].flops
    return [
        _figure(hardware, ("op_costs", kind, name), name, label, values[name], [])
        for name, label in _OP_LABELS.items()
    ]


def cost_rows(hardware: Hardware) -> list[dict[str, str]]:
    """The kinds whose costs have been changed."""
    titles = "flops", "bw ×", "launch", "eff.", "step"
    return [
        {"op": kind}
        | {
            title: f"{figure.value:g}"
            for title, figure in zip(titles, op_figures(hardware, kind), strict=True)
        }
        for kind in hardware.op_costs
    ]


def _figure(hardware: Hardware, path: Path, name: str, label: str, value: Any, remarks: list[str]) -> Figure:
    dimension, clock, is_optional = DIMENSIONS.get(name), hardware.clock_hz, name in _OPTIONAL
    unit = ""
    if dimension and (clock or dimension is FREQUENCY):
        unit, value = dimension.usual, dimension.in_usual_unit(value or 0, clock or 1)
    else:
        value = int(value or 0) if name in _WHOLE or dimension is SIZE else float(value or 0)
    words = [
        unit or next((text for each, text in _IN_CYCLES if each is dimension), ""),
        "0: none" * is_optional,
        *remarks,
    ]
    notes = "; ".join(filter(None, words))

    def to_stored(typed: float) -> Any:
        return None if is_optional and not typed else f"{typed!r} {unit}" if unit else typed

    return Figure(path, f"{label} ({notes})" if notes else label, value, to_stored)
