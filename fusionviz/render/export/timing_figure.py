"""Predicted against measured time."""

from collections.abc import Mapping
from html import escape
from math import log10
from typing import Any

import plotly.graph_objects as go

from fusionviz.execute.measurement import Measured, Timing
from fusionviz.ir.schedule import kernel_label
from fusionviz.render import palette
from fusionviz.render.export.checks import timing_cells
from fusionviz.render.plots import axis_title, figure


def timing_figure(results: Mapping[str, Measured], *, by_kernel: bool) -> go.Figure:
    """Plot measured against predicted time.

    A point on the diagonal was predicted exactly, and its error bar runs from the fastest round to the
    slowest.
    """
    traces, times = [], []
    for place, (name, result) in enumerate(results.items()):
        timings: Mapping[Any, Timing] = dict(enumerate(result.kernels)) if by_kernel else {None: result.total}
        points = {index: each for index, each in timings.items() if each.predicted and each.least}
        colour = palette.KERNELS[place % len(palette.KERNELS)]
        traces.append(_points(name, points, colour, 6 if by_kernel else 10))
        times += [1e3 * time for each in points.values() for time in each]
    ends = [min(times, default=1) / 1.5, max(times, default=1) * 1.5]
    line = {"color": palette.NEUTRAL, "width": 1, "dash": "dot"}
    diagonal = {"type": "scatter", "mode": "lines", "x": ends, "y": ends, "line": line, "showlegend": False}
    axis = {
        "type": "log",
        "range": list(map(log10, ends)),
        "dtick": 1 if ends[1] > 50 * ends[0] else "D2",
        "minorloglabels": "complete",
    }
    return figure(
        [diagonal | {"hoverinfo": "skip"}, *traces],
        xaxis=axis | {"title": axis_title(f"predicted, each {'kernel' if by_kernel else 'schedule'} (ms)")},
        yaxis=axis | {"title": axis_title("measured (ms)")},
    )


def _points(name: str, points: Mapping[int | None, Timing], colour: str, size: int) -> dict[str, Any]:
    """The trace of one schedule. `points` are by kernel index, or under None for the whole schedule."""
    labels = [name if index is None else f"{name} {kernel_label(index)}" for index in points]
    timings = points.values()
    spread = {
        "array": [1e3 * (each.most - each.measured) for each in timings],
        "arrayminus": [1e3 * (each.measured - each.least) for each in timings],
    }
    return {
        "type": "scatter",
        "mode": "markers",
        "name": escape(name),
        "x": [1e3 * each.predicted for each in timings],
        "y": [1e3 * each.measured for each in timings],
        "error_y": {
            "type": "data",
            "symmetric": False,
            "thickness": 1,
            "width": 2,
            "color": colour,
            **spread,
        },
        "marker": {"color": colour, "size": size},
        "hoverinfo": "text",
        "hovertext": [
            "<br>".join([escape(label), *(f"{key} {text}" for key, text in timing_cells(each).items())])
            for label, each in zip(labels, timings, strict=True)
        ],
        "customdata": [[index, name] for index in points],
    }
