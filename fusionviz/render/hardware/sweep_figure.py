"""A sweep's curves."""

from html import escape
from typing import Any

import plotly.graph_objects as go

from fusionviz.analysis.sweeps import Sweep, SweepPoint
from fusionviz.ir.hardware import Hardware
from fusionviz.render import palette
from fusionviz.render.hardware.sweep_tables import TITLES, axis_unit, crossing_lines, latency_unit, value_text
from fusionviz.render.plots import axis_title, figure
from fusionviz.render.units import time_text


def sweep_figure(sweep: Sweep, hardware: Hardware) -> go.Figure:
    """Plot latency against the swept value. A curve has a gap where its schedule does not fit."""
    points = sweep.points
    across, across_name = axis_unit(sweep.over, hardware)
    up, up_name = latency_unit(sweep, hardware)
    curves: dict[str, list[SweepPoint]] = {}
    for point in sorted([*points, *sweep.corners], key=lambda each: each.value):
        curves.setdefault("the front" if sweep.over == "front" else point.schedule, []).append(point)
    traces: list[dict[str, Any]] = [
        {
            "type": "scatter",
            "mode": "lines+markers",
            "name": escape(name),
            "showlegend": True,
            "x": [point.value / across for point in own],
            "y": [point.latency / up if point.feasible else None for point in own],
            "line": {
                "color": palette.KERNELS[place % len(palette.KERNELS)],
                "shape": "hv" if sweep.over == "front" else "linear",
            },
            "marker": {"size": [0 if point in sweep.corners else 5 for point in own], "opacity": 1},
            "hoverinfo": "text",
            "hovertext": [
                f"{escape(each.schedule)} at {value_text(sweep.over, each.value, hardware)}: "
                + time_text(each.latency, hardware)
                for each in own
            ],
        }
        for place, (name, own) in enumerate(curves.items())
    ]
    traces.append(
        {
            "type": "scatter",
            "mode": "markers",
            "name": "crossing",
            "x": [each.value / across for each in sweep.crossings],
            "y": [each.latency / up for each in sweep.crossings],
            "marker": {
                "symbol": "circle-open",
                "size": 12,
                "color": palette.OVER_CAPACITY,
                "line": {"width": 2},
            },
            "hoverinfo": "text",
            "hovertext": list(map(escape, crossing_lines(sweep, hardware))),
        }
    )
    title = escape(TITLES.get(sweep.over, sweep.over)) + (f" ({across_name})" if across_name else "")
    axis = {"type": "log", "minorloglabels": "complete"}
    return figure(
        traces,
        # A logarithmic axis has no place for zero.
        xaxis=(axis | {"dtick": "D2"} if all(point.value for point in points) else {})
        | {"title": axis_title(title)},
        yaxis=axis | {"title": axis_title(f"latency ({up_name})"), "nticks": 6, "automargin": True},
        legend={"font": {"size": 11}},
    )
