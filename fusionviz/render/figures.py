"""Plotly figures. Each point's `customdata` starts with its kernel, so that a click can select it."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go

from fusionviz.analysis.timeline import Moment
from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import kernel_label
from fusionviz.render import palette
from fusionviz.render.units import byte_unit, bytes_text, short_name, time_text, time_unit

_MOST_TICKS = 12
_LABELLED_SHARE = 0.06
"""A block needs this share of the timeline's width, and twice it of its height, to be labelled."""


def latency_figure(cost: ScheduleCost, colours: Sequence[str]) -> go.Figure:
    """A bar for each kernel: its launch, then the longer of compute and memory, with the other inside."""
    kernels = cost.kernels
    unit, unit_name = time_unit(max(kernel.latency for kernel in kernels), cost.hardware)
    notes = [[index, _latency_note(index, kernel, cost.hardware)] for index, kernel in enumerate(kernels)]

    def bars(name: str, colour: str, heights: Mapping[int, float], *, hidden: bool = False) -> dict[str, Any]:
        return _trace(
            "bar",
            name=name,
            x=list(heights),
            y=[cycles / unit for cycles in heights.values()],
            base=[0 if name == "launch" else kernels[index].launch_time / unit for index in heights],
            width=0.28 if hidden else 0.8,
            marker={"color": colour, "line": {"width": 0}},
            customdata=[notes[index] for index in heights],
            legendgroup=name,
            showlegend=not hidden,
        )

    by_memory = {
        index: kernel for index, kernel in enumerate(kernels) if kernel.memory_time >= kernel.compute_time
    }
    by_compute = {index: kernel for index, kernel in enumerate(kernels) if index not in by_memory}
    traces = [
        bars("launch", palette.NEUTRAL, {index: kernel.launch_time for index, kernel in enumerate(kernels)}),
        bars("memory", palette.MEMORY, {index: k.latency - k.launch_time for index, k in by_memory.items()}),
        bars(
            "compute", palette.COMPUTE, {index: k.latency - k.launch_time for index, k in by_compute.items()}
        ),
        bars(
            "memory", palette.MEMORY, {index: k.memory_time for index, k in by_compute.items()}, hidden=True
        ),
        bars(
            "compute", palette.COMPUTE, {index: k.compute_time for index, k in by_memory.items()}, hidden=True
        ),
    ]
    # A part that bounds no kernel still needs its place in the legend.
    traces[3]["showlegend"], traces[4]["showlegend"] = not by_memory, not by_compute
    strip = [
        colour if kernel.fits else palette.OVER_CAPACITY
        for colour, kernel in zip(colours, kernels, strict=True)
    ]
    marker = {"color": strip, "line": {"width": 0}}
    traces.append(
        _trace(
            "bar",
            y=[1] * len(kernels),
            width=0.8,
            marker=marker,
            customdata=notes,
            yaxis="y2",
            showlegend=False,
        )
    )
    ticks = range(0, len(kernels), -(-len(kernels) // _MOST_TICKS))
    return _figure(
        traces,
        xaxis={"tickvals": list(ticks), "ticktext": [kernel_label(index) for index in ticks], "anchor": "y2"},
        yaxis={"title": _axis_title(unit_name), "domain": [0.06, 1], "rangemode": "tozero"},
        yaxis2={"domain": [0, 0.04], "visible": False, "fixedrange": True},
    )


def _latency_note(index: int, kernel: KernelCost, hardware: Hardware) -> str:
    parts = {"launch": kernel.launch_time, "compute": kernel.compute_time, "memory": kernel.memory_time}
    lines = [f"<b>{kernel_label(index)}</b> {time_text(kernel.latency, hardware)}"]
    lines += [
        f"{name} {time_text(time, hardware)}{' (bounds it)' * (name == kernel.bound)}"
        for name, time in parts.items()
    ]
    return "<br>".join(lines if kernel.fits else [*lines, f"{bytes_text(kernel.excess_bytes)} over capacity"])


def memory_figure(
    moments: Sequence[Moment], hardware: Hardware, colours: Sequence[str], tensor_colours: Mapping[str, str]
) -> go.Figure:
    """Above, fast memory against its capacity; below, live activations in slow memory."""
    capacity = hardware.fast_mem_capacity
    total = moments[-1].start + moments[-1].duration
    unit, unit_name = time_unit(total, hardware)
    peak = max(capacity, *(sum(moment.resident.values()) + moment.buffer_bytes for moment in moments))
    fast_unit, slow_unit = byte_unit(peak), byte_unit(max(moment.slow_bytes for moment in moments))

    bands, buffers, slow = (
        _Blocks(unit, fast_unit[0]),
        _Blocks(unit, fast_unit[0]),
        _Blocks(unit, slow_unit[0]),
    )
    for moment in moments:
        floor, roomy = 0, moment.duration >= _LABELLED_SHARE * total
        for name, size in moment.resident.items():
            colour = tensor_colours.get(name, palette.NEUTRAL)
            bands.add(
                moment,
                floor,
                size,
                colour,
                f"{escape(short_name(name, 60))} resident",
                escape(short_name(name, 12)) * (roomy and size >= 2 * _LABELLED_SHARE * peak),
            )
            floor += size
        colour = colours[moment.kernel] if floor + moment.buffer_bytes <= capacity else palette.OVER_CAPACITY
        buffers.add(
            moment, floor, moment.buffer_bytes, colour, "working buffers", kernel_label(moment.kernel) * roomy
        )
        slow.add(moment, 0, moment.slow_bytes, palette.NEUTRAL, "live in slow memory", "")
    limit = {"x": [0, total / unit], "y": [capacity / fast_unit[0]] * 2, "mode": "lines", "hoverinfo": "skip"}
    traces = [
        bands.trace("resident", 1.0),
        buffers.trace("buffers", 0.3),
        slow.trace("slow memory", 0.7) | {"yaxis": "y2", "showlegend": False},
        {
            "type": "scatter",
            "name": "capacity",
            "line": {"color": palette.OVER_CAPACITY, "dash": "dash", "width": 1.5},
            **limit,
        },
    ]
    return _figure(
        traces,
        xaxis={
            "anchor": "y2",
            "title": _axis_title(f"modelled time ({unit_name})"),
            "range": [0, total / unit or 1],
        },
        yaxis={
            "title": _axis_title(f"fast ({fast_unit[1]})"),
            "domain": [0.33, 1],
            "range": [0, peak * 1.08 / fast_unit[0]],
        },
        yaxis2={
            "title": _axis_title(f"slow ({slow_unit[1]})"),
            "domain": [0, 0.24],
            "rangemode": "tozero",
            "nticks": 3,
        },
    )


class _Blocks:
    """Rectangles on the timeline, gathered into one trace: a trace for each tensor would be slow to draw."""

    def __init__(self, cycles_per_unit: float, bytes_per_unit: float) -> None:
        self._time, self._size = cycles_per_unit, bytes_per_unit
        self._columns: dict[str, list[Any]] = {
            key: [] for key in ("x", "width", "base", "y", "text", "customdata")
        }
        self._colours: list[str] = []

    def add(self, moment: Moment, floor: int, size: int, colour: str, what: str, text: str) -> None:
        if not (moment.duration and size):
            return
        middle, width = (moment.start + moment.duration / 2) / self._time, moment.duration / self._time
        note = [moment.kernel, f"<b>{kernel_label(moment.kernel)}</b> {what}: {bytes_text(size)}"]
        row = middle, width, floor / self._size, size / self._size, text, note
        for column, value in zip(self._columns.values(), row, strict=True):
            column.append(value)
        self._colours.append(colour)

    def trace(self, name: str, opacity: float) -> dict[str, Any]:
        marker = {
            "color": [palette.translucent(colour, opacity) for colour in self._colours],
            "line": {"width": 0},
        }
        text = {
            "textposition": "inside",
            "insidetextanchor": "middle",
            "textangle": 0,
            "textfont": {"size": 10, "color": "#0d1117" if opacity == 1 else palette.NEUTRAL},
        }
        return _trace("bar", name=name, marker=marker, **text, **self._columns)


def _trace(kind: str, **properties: Any) -> dict[str, Any]:
    # The page marks the selection itself, so Plotly's own dimming is turned off.
    plain = {"hovertemplate": "%{customdata[1]}<extra></extra>", "unselected": {"marker": {"opacity": 1}}}
    return {"type": kind, **plain, **properties}


def selection_spans(cost: ScheduleCost, selected: Sequence[int]) -> dict[str, tuple[float, float]]:
    """For each figure, the part of its width from the first selected kernel to the last."""
    if not selected:
        return {}
    first, stop, count = selected[0], selected[-1] + 1, len(cost.kernels)
    start, end = (
        sum(kernel.latency for kernel in cost.kernels[:at]) / (cost.latency or 1) for at in (first, stop)
    )
    return {"latency": (first / count, stop / count), "memory": (start, end)}


def _axis_title(text: str) -> dict[str, Any]:
    return {"text": text, "font": {"size": 11}, "standoff": 8}


def _figure(traces: list[dict[str, Any]], **layout: Any) -> go.Figure:
    legend = {
        "orientation": "h",
        "x": 0,
        "y": 1,
        "yanchor": "bottom",
        "font": {"size": 11},
        "tracegroupgap": 0,
        "itemwidth": 30,
    }
    common = {
        "barmode": "overlay",
        "margin": {"l": 52, "r": 4, "t": 22, "b": 0},
        "legend": legend,
    }
    return go.Figure({"data": traces, "layout": common | layout}, _validate=False)
