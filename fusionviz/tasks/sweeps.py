"""Runs sweeps over a project's hardware figures and dimensions, and reads their ranges."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf, log2
from typing import Any, NamedTuple

from fusionviz.analysis.sweeps import Sweep, front, spaced, sweep
from fusionviz.cost.dtypes import retyped_like
from fusionviz.cost.protocol import CostModel, Feature
from fusionviz.cost.rules import cost_model, rules_of
from fusionviz.formats.graph_file import graph_data, read_graph
from fusionviz.ir.errors import FusionvizError, HardwareError, located, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import DIMENSIONS, Hardware
from fusionviz.ir.progress import Progress
from fusionviz.ir.quantities import in_cycles, plain_number
from fusionviz.ir.schedule import Schedule
from fusionviz.migrations.former_schedules import upgraded_project
from fusionviz.project.project import Project
from fusionviz.render.hardware.sweep_tables import (
    FIGURES,
    TITLES,
    axis_unit,
    present_value,
    swept_figure,
    value_text,
)
from fusionviz.tasks.resizing import named_sizes

POINTS = 13
_SPAN = 8
"""By default a sweep reaches this many times below and above the present value."""


class GraphDimension(NamedTuple):
    """A size of the graph that can be swept."""

    size: int
    graph_at: Callable[[int], Graph]

    def rounded(self, value: float) -> int:
        """Round to a multiple of a power of two that divides the present size, so that heads and tiles still
        divide it.
        """
        step = max(min((self.size & -self.size) // _SPAN, 2 ** int(log2(max(value, 1)))), 1)
        return max(round(value / step), 1) * step


def dimensions(graph: Graph) -> dict[str, GraphDimension]:
    """The sizes that can be swept: an ONNX model's symbolic dimensions, a text's or a template's sizes,
    or else the inputs' extents.
    """
    if named := named_sizes(graph):

        def graph_at(name: str, size: int) -> Graph:
            return named.graph_at({name: size})

        return {name: GraphDimension(size, partial(graph_at, name)) for name, size in named.values.items()}
    if not rules_of(graph).supports(Feature.RESIZING) or any(op.declared for op in graph.ops):
        return {}
    return {
        f"{tensor.name}:{axis}": GraphDimension(size, partial(_resized, graph, tensor.name, axis))
        for tensor in graph.inputs
        for axis, size in enumerate(tensor.shape)
    }


def _resized(graph: Graph, name: str, axis: int, size: int) -> Graph:
    """Resize one axis of an input.

    Every input of the same shape changes too, as the operands of an add must.
    """
    data, old = graph_data(graph), graph.tensor[name].shape
    for entry in data["inputs"]:
        if entry["shape"] == old:
            entry["shape"] = (*old[:axis], size, *old[axis + 1 :])
    return read_graph(data, graph.name)


class RangeError(FusionvizError):
    """One end of a sweep's range cannot be used."""

    def __init__(self, message: str, end: int) -> None:
        super().__init__(message)
        self.end = end
        """0 for the start of the range, and 1 for its end."""


class DefaultRange(NamedTuple):
    """The default ends of a sweep, in the unit of its chart."""

    least: float
    most: float
    unit: str
    """Such as "MB", "GB/s" or "µs". Empty for a dimension of the graph."""


def default_range(project: Project, over: str) -> DefaultRange:
    size, unit = axis_unit(over, project.hardware)
    least, most = (float(f"{end / size:.4g}" if unit else round(end)) for end in _default_ends(project, over))
    return DefaultRange(least, most, unit)


def parse_range(
    project: Project, over: str, texts: Sequence[str | None], *, in_chart_unit: bool
) -> tuple[float | None, float | None]:
    """The ends for `run_sweep`, from what the user typed. An empty end gets its default.

    An end may name its unit. A bare number is in the chart's unit, or else in bytes and cycles.
    """
    size = axis_unit(over, project.hardware)[0] if in_chart_unit else 1
    least, most = (
        _parse_end(project, over, (text or "").strip(), size, end) for end, text in enumerate(texts)
    )
    _checked_ends(project, over, (least, most))
    return least, most


def _parse_end(project: Project, over: str, text: str, unit_size: float, end: int) -> float | None:
    if not text:
        return None
    figure, value = FIGURES.get(over, ""), -1.0
    with suppress(OverflowError, ValueError):
        converted = in_cycles({figure: text, "clock_hz": project.hardware.clock_hz}, DIMENSIONS)[figure]
        # Text without a unit comes back as it is.
        value = float(plain_number(text)) * unit_size if isinstance(converted, str) else float(converted)
    if not 0 <= value < inf:
        units = f", with or without a unit such as {DIMENSIONS[figure].usual}" if figure else ""
        raise RangeError(f"{text!r} is not a number of at least 0{units}", end)
    return value


def _default_ends(project: Project, over: str) -> tuple[float, float]:
    if over in FIGURES:
        now = present_value(over, project.hardware)
    elif over in (known := dimensions(project.graph)):
        now = known[over].size
    else:
        raise FusionvizError(unknown("figure to sweep", over, [*FIGURES, *known]))
    return max(now / _SPAN, _is_whole(over)), now * _SPAN


def _is_whole(over: str) -> bool:
    return over not in ("bandwidth", "launch")


def _checked_ends(
    project: Project, over: str, ends: tuple[float | None, float | None]
) -> tuple[float, float]:
    hardware, (least, most) = project.hardware, _default_ends(project, over)
    least = least if ends[0] is None else ends[0]
    most = most if ends[1] is None else ends[1]
    texts = [value_text(over, value, hardware) for value in (least, most)]
    if not least < most:
        message = f"a sweep must start below where it ends, not go from {texts[0]} to {texts[1]}"
        raise RangeError(message, 0 if ends[1] is None else 1)
    if over not in FIGURES and round(least) < 1:
        raise RangeError(f"a sweep over {over} must start at 1 or more", 0)
    for end, value in enumerate((least, most) if over in FIGURES else ()):
        try:
            _hardware_at(hardware, over, round(value) if _is_whole(over) else value)
        except HardwareError as error:
            title = TITLES["fast-memory" if over == "front" else over]
            problem = str(error).replace(FIGURES[over], f"the {title}")
            raise RangeError(f"a sweep cannot reach {texts[end]}: {problem}", end) from None
    return least, most


def _hardware_at(hardware: Hardware, over: str, value: Any) -> Hardware:
    return replace(hardware, **{swept_figure(over, hardware): value})


def run_sweep(
    project: Project,
    over: str,
    schedules: Mapping[str, Schedule],
    progress: Progress,
    ends: tuple[float | None, float | None] = (None, None),
    count: int = POINTS,
) -> Sweep:
    """Price `schedules` at `count` values between `ends`, which are in bytes and cycles."""
    graph, hardware, is_whole = project.graph, project.hardware, _is_whole(over)
    least, most = _checked_ends(project, over, ends)
    known = {} if over in FIGURES else dimensions(graph)
    values = spaced(least, most, count, whole=is_whole)
    if over == "front":
        return front(project, values, schedules, progress)
    if known:  # A graph that an earlier release saved may have other ops when it is made again.
        again = known[over].graph_at(known[over].size)
        swept = upgraded_project(replace(project, schedules=schedules, active=None), again)
        graph, schedules = swept.graph, swept.schedules
    rounded: Callable[[float], float] = known[over].rounded if known else round if is_whole else float
    # The ends that were typed are priced as they are, and rounding takes no point beyond them.
    low, high = (round(end) if is_whole else end for end in (least, most))
    low, high = rounded(low) if ends[0] is None else low, rounded(high) if ends[1] is None else high
    values = sorted({low, high, *(value for value in map(rounded, values[1:-1]) if low < value < high)})

    def model_at(value: float) -> CostModel:
        if not known:
            return cost_model(graph, _hardware_at(hardware, over, value))
        with located(f"with {over} = {value}"):
            sized = known[over].graph_at(int(value))
            if sized.fingerprint != graph.fingerprint:
                raise FusionvizError(
                    "the graph has other ops, so its schedules do not carry over; sweep a narrower range"
                )
        return cost_model(retyped_like(sized, graph), hardware)

    return sweep(over, model_at, values, schedules, progress, rounded, resizes=bool(known))
