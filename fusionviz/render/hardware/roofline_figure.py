"""The roofline chart."""

from collections.abc import Mapping, Sequence
from math import isfinite, log10
from typing import Any

import plotly.graph_objects as go

from fusionviz.analysis.roofline import Placed, Point
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import kernel_label
from fusionviz.render import palette
from fusionviz.render.explore.figures import axis_title, figure

_MOST_LABELS = 24


def roofline_figure(
    placed: Sequence[Placed], roofs: Mapping[str, float], hardware: Hardware, colours: Sequence[str]
) -> go.Figure:
    scale, unit = (hardware.clock_hz / 1e12, "TFLOP/s") if hardware.clock_hz else (1.0, "flops a cycle")
    bandwidth = hardware.reached_bandwidth
    points = [point for each in placed for point in (each.point, each.unfused)]
    spread = [
        *(rate / bandwidth for rate in roofs.values()),
        *(each.intensity for each in points if isfinite(each.intensity)),
    ]
    left, right = min(spread) / 2, max(spread) * 4

    def at(point: Point) -> tuple[float, float]:
        """A kernel that moves nothing stands at the right edge."""
        return min(point.intensity, right / 1.2), point.speed * scale

    def words(point: Point) -> str:
        intensity = f"{point.intensity:.3g} flops a byte" if isfinite(point.intensity) else "no traffic"
        return f"{intensity}, {point.speed * scale:.3g} {unit}"

    traces: list[dict[str, Any]] = [
        {
            "type": "scatter",
            "name": f"{name}: {rate * scale:,.4g} {unit}",
            "mode": "lines",
            "x": [left, rate / bandwidth, right],
            "y": [left * bandwidth * scale, rate * scale, rate * scale],
            "line": {
                "color": palette.NEUTRAL,
                "width": 1.5,
                "dash": "solid" if name.startswith("matrix") else "dash",
            },
            "hoverinfo": "skip",
        }
        for name, rate in roofs.items()
    ]
    moved = [each for each in placed if each.point != each.unfused]
    ends = [end for each in moved for end in (at(each.unfused), at(each.point), (None, None))]
    traces.append(
        {
            "type": "scatter",
            "name": "from where its ops stood unfused",
            "mode": "lines+markers",
            "x": [x for x, _ in ends],
            "y": [y for _, y in ends],
            "line": {"color": palette.MEMORY, "width": 1},
            "marker": {
                "symbol": ["circle-open", "arrow", "circle"] * len(moved),
                "size": [6, 10, 0] * len(moved),
                "angleref": "previous",
                "standoff": [0, 5, 0] * len(moved),
            },
            "hoverinfo": "skip",
            "unselected": {"marker": {"opacity": 1}},
        }
    )
    labels = [
        kernel_label(each.kernels[0]) + f" ×{len(each.kernels)}" * (len(each.kernels) > 1) for each in placed
    ]
    traces.append(
        {
            "type": "scatter",
            "name": "kernels",
            "showlegend": False,
            "mode": "markers+text" if len(placed) <= _MOST_LABELS else "markers",
            "x": [at(each.point)[0] for each in placed],
            "y": [at(each.point)[1] for each in placed],
            "text": labels,
            "textposition": "bottom right",
            "textfont": {"size": 10},
            "marker": {"size": 10, "color": [colours[each.kernels[0]] for each in placed]},
            "unselected": {"marker": {"opacity": 1}},
            "customdata": [
                [each.kernels[0], f"<b>{label}</b> {words(each.point)}<br>unfused: {words(each.unfused)}"]
                for label, each in zip(labels, placed, strict=True)
            ],
            "hovertemplate": "%{customdata[1]}<extra></extra>",
        }
    )
    speeds = [speed * scale for speed in (*roofs.values(), *(point.speed for point in points))]
    return figure(
        traces,
        xaxis={
            "type": "log",
            "title": axis_title("flops for each byte of slow memory"),
            "range": [log10(left), log10(right)],
            "dtick": 1,
        },
        yaxis={
            "type": "log",
            "title": axis_title(unit),
            "range": [log10(min(speeds) / 2), log10(max(speeds) * 1.6)],
            "dtick": 1,
        },
    )
