"""The charts of the HTML report: latency by kernel, and memory over time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from html import escape
from typing import Any

import plotly.graph_objects as go

from fusionviz.analysis.timeline import Moment
from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.cost.time_parts import TimePart
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import kernel_label
from fusionviz.render import palette
from fusionviz.render.plots import axis_title, figure
from fusionviz.render.table import time_parts_in
from fusionviz.render.units import byte_unit, bytes_text, excess_text, short_name, time_text, time_unit

_MOST_BARS = 400
_MOST_TICKS = 10
_LABELLED_SHARE = 0.06
"""A block gets a label if it has this share of the timeline's width, and twice this share of its height."""


def _runs(count: int) -> list[range]:
    """The range of kernels that each bar stands for.

    Thousands of bars would take a browser seconds to draw.
    """
    length = -(-count // _MOST_BARS)
    return [range(start, min(start + length, count)) for start in range(0, count, length)]


def latency_figure(cost: ScheduleCost, colours: Sequence[str]) -> go.Figure:
    """A bar for each kernel: the parts of its time, stacked.

    In a long schedule, a bar shows the slowest kernel of a run, or one there that does not fit.
    """
    kernels = cost.kernels
    unit, unit_name = time_unit(max(kernel.latency for kernel in kernels), cost.hardware)
    runs = {
        max(run, key=lambda at: (not kernels[at].fits, kernels[at].latency)): run
        for run in _runs(len(kernels))
    }
    notes = {index: [index, _latency_note(index, kernels[index], cost.hardware)] for index in runs}

    def placed(indices: Collection[int], width: float) -> dict[str, Any]:
        return {
            "x": [(runs[index][0] + runs[index][-1]) / 2 for index in indices],
            "width": width * len(next(iter(runs.values()))),
            "customdata": [notes[index] for index in indices],
        }

    def bars(part: TimePart, below: Sequence[TimePart]) -> dict[str, Any]:
        return _bars(
            name=str(part),
            y=[kernels[index].time_parts.get(part, 0) / unit for index in runs],
            base=[sum(kernels[index].time_parts.get(each, 0) for each in below) / unit for index in runs],
            marker={"color": palette.TIME_PARTS[part], "line": {"width": 0}},
            **placed(runs, 0.8),
        )

    parts = time_parts_in(cost)
    strip = [colours[index] if kernels[index].fits else palette.OVER_CAPACITY for index in runs]
    traces = [
        *(bars(part, parts[:place]) for place, part in enumerate(parts)),
        _bars(
            y=[1] * len(runs),
            marker={"color": strip, "line": {"width": 0}},
            yaxis="y2",
            showlegend=False,
            **placed(runs, 0.8),
        ),
    ]
    ticks = range(0, len(kernels), -(-len(kernels) // _MOST_TICKS))
    labels = {"tickvals": list(ticks), "ticktext": [kernel_label(index) for index in ticks]}
    return figure(
        traces,
        xaxis={"anchor": "y2", "range": [-0.5, len(kernels) - 0.5], **labels},
        yaxis={"title": axis_title(unit_name), "domain": [0.06, 1], "rangemode": "tozero"},
        yaxis2={"domain": [0, 0.04], "visible": False, "fixedrange": True},
    )


def _latency_note(index: int, kernel: KernelCost, hardware: Hardware) -> str:
    lines = [f"<b>{kernel_label(index)}</b> {time_text(kernel.latency, hardware)}, bound by {kernel.bound}"]
    lines += [f"{part} {time_text(time, hardware)}" for part, time in kernel.time_parts.items()]
    return "<br>".join(lines if kernel.fits else [*lines, excess_text(kernel)])


def memory_figure(
    moments: Sequence[Moment], hardware: Hardware, colours: Sequence[str], tensor_colours: Mapping[str, str]
) -> go.Figure:
    """From the top: a core's fast memory, the shared cache if there is one, and slow memory's activations."""
    capacity, cache = hardware.core_capacity, hardware.cache_capacity
    total = moments[-1].start + moments[-1].duration
    unit, unit_name = time_unit(total, hardware)
    peak = max(capacity, *(moment.fast_bytes for moment in moments))
    held_peak = max(cache, *(_held(moment) for moment in moments)) if cache else peak
    fast_unit, held_unit, slow_unit = map(
        byte_unit, (peak, held_peak, max(moment.slow_bytes for moment in moments))
    )

    bands, buffers, slow = (_Blocks(unit, size) for size, _ in (held_unit, fast_unit, slow_unit))
    for moment in (_fullest(moments[run.start : run.stop], bool(cache)) for run in _runs(len(moments))):
        floor, roomy = 0, moment.duration >= _LABELLED_SHARE * total
        for name, whole in moment.resident.items():
            size, colour = hardware.core_share(whole) or whole, tensor_colours.get(name, palette.NEUTRAL)
            label = escape(short_name(name, 12)) if roomy and size >= 2 * _LABELLED_SHARE * held_peak else ""
            bands.add(moment, floor, size, colour, f"{escape(short_name(name, 60))} resident", label)
            floor += size
        colour = colours[moment.kernel] if moment.fast_bytes <= capacity else palette.OVER_CAPACITY
        label = kernel_label(moment.kernel) if roomy else ""
        buffers.add(
            moment,
            moment.fast_bytes - moment.buffer_bytes,
            moment.buffer_bytes,
            colour,
            "working buffers",
            label,
        )
        slow.add(moment, 0, moment.slow_bytes, palette.NEUTRAL, "live in slow memory", "")

    def limit(size: float, **more: Any) -> dict[str, Any]:
        line = {"color": palette.OVER_CAPACITY, "dash": "dash", "width": 1.5}
        return {
            "type": "scatter",
            "name": "capacity",
            "mode": "lines",
            "hoverinfo": "skip",
            "line": line,
            "x": [0, total / unit],
            "y": [size] * 2,
            **more,
        }

    traces = [
        bands.trace("resident", 1.0) | {"yaxis": "y3" if cache else "y"},
        buffers.trace("buffers", 0.3),
        slow.trace("slow memory", 0.7) | {"yaxis": "y2", "showlegend": False},
        limit(capacity / fast_unit[0]),
    ]
    gap = "<br>" if cache else " "
    axes: dict[str, dict[str, Any]] = {
        "xaxis": {
            "anchor": "y2",
            "title": axis_title(f"modelled time ({unit_name})"),
            "range": [0, total / unit or 1],
        },
        "yaxis": {
            "title": axis_title(f"{'core' if hardware.cores > 1 else 'fast'}{gap}({fast_unit[1]})"),
            "domain": [0.64 if cache else 0.33, 1],
            "range": [0, peak * 1.08 / fast_unit[0]],
        },
        "yaxis2": {
            "title": axis_title(f"slow{gap}({slow_unit[1]})"),
            "domain": [0, 0.24],
            "rangemode": "tozero",
            "nticks": 3,
        },
    }
    if cache:
        traces.append(limit(cache / held_unit[0], yaxis="y3", showlegend=False))
        title = axis_title(f"cache{gap}({held_unit[1]})")
        axes["yaxis3"] = {
            "title": title,
            "domain": [0.31, 0.57],
            "range": [0, held_peak * 1.1 / held_unit[0]],
            "nticks": 3,
        }
    return figure(traces, **axes)


def _held(moment: Moment) -> int:
    return sum(moment.resident.values())


def _fullest(run: Sequence[Moment], has_cache: bool) -> Moment:
    """One moment that summarises several, with their highest use of each memory."""
    fullest = max(run, key=lambda moment: moment.fast_bytes)
    duration, slow = sum(moment.duration for moment in run), max(moment.slow_bytes for moment in run)
    resident = max(run, key=_held).resident if has_cache else fullest.resident
    return replace(fullest, start=run[0].start, duration=duration, slow_bytes=slow, resident=resident)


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
        return _bars(name=name, marker=marker, **text, **self._columns)


def _bars(**properties: Any) -> dict[str, Any]:
    # Clicking a bar should not dim the others.
    plain = {"hovertemplate": "%{customdata[1]}<extra></extra>", "unselected": {"marker": {"opacity": 1}}}
    return {"type": "bar", **plain, **properties}
