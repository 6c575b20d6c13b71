"""Charts of the runtimes: their dispatch stacks, and their cumulative time with the break-even points."""

from html import escape
from math import log10
from typing import Any

import numpy as np
import plotly.graph_objects as go

from fusionviz.render import palette
from fusionviz.render.hardware.runtimes import ms_text, part_text
from fusionviz.render.plots import axis_title, figure
from fusionviz.render.units import seconds_unit
from fusionviz.runtimes.assessment import RuntimeComparison

_PART_COLOURS = {
    "compute": palette.COMPUTE,
    "memory_traffic": palette.MEMORY,
    "runtime_dispatch": "#c9785d",
    "hardware_dispatch": palette.NEUTRAL,
    "transfer": "#6fa88e",
    "synchronisation": "#9b83b8",
}


def stack_figure(verdicts: RuntimeComparison) -> go.Figure:
    stacks = [each.stack for each in verdicts.runtimes.values()]
    seconds, unit = seconds_unit(max(stack.total for stack in stacks) / 1000)
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": part_text(part),
            "y": list(range(len(stacks))),
            "x": [stack.parts[part] / 1000 / seconds for stack in stacks],
            "marker": {"color": colour},
            "hovertext": [f"{part_text(part)}: {ms_text(stack.parts[part])}" for stack in stacks],
            "hoverinfo": "text",
        }
        for part, colour in _PART_COLOURS.items()
    ]
    names = {"tickvals": list(range(len(stacks))), "ticktext": list(map(escape, verdicts.runtimes))}
    return figure(
        traces,
        barmode="stack",
        xaxis={"title": axis_title(f"one inference ({unit})")},
        yaxis={"autorange": "reversed", "automargin": True, **names},
    ).update_layout(legend_traceorder="normal")


def payback_figure(verdicts: RuntimeComparison) -> go.Figure:
    """Plot cumulative time against inferences, on logarithmic axes since break-even points lie far apart."""
    deployment = verdicts.deployment
    count = deployment.profile.inferences
    last = 5.0 * max(count, *(each.break_even or 1 for each in verdicts.runtimes.values()))
    inferences = np.geomspace(1, last, 120)
    traces: list[dict[str, Any]] = []
    for place, (name, each) in enumerate(verdicts.runtimes.items()):
        is_baseline, colour = name == deployment.baseline, palette.KERNELS[place % len(palette.KERNELS)]
        start = each.compile_ms
        traces.append(
            {
                "type": "scatter",
                "mode": "lines",
                "name": escape(name),
                "x": inferences.tolist(),
                "y": ((start + inferences * each.total_ms) / 1000).tolist(),
                "line": {"color": colour, "dash": "dash" if is_baseline else "solid", "width": 2},
                "hovertemplate": "%{x:,.0f} inferences: %{y:.4g} s",
            }
        )
        if each.break_even is not None:
            traces.append(
                {
                    "type": "scatter",
                    "mode": "markers+text",
                    "showlegend": False,
                    "x": [each.break_even],
                    "y": [(start + each.break_even * each.total_ms) / 1000],
                    "text": [f"{each.break_even:,}"],
                    "textposition": "top left" if each.break_even > 3 else "top right",
                    "marker": {"color": colour, "size": 10},
                    "hoverinfo": "skip",
                }
            )
    line = {"type": "line", "x0": count, "x1": count, "yref": "paper", "y0": 0, "y1": 1}
    note = {
        "x": log10(count),
        "yref": "paper",
        "y": 0,
        "xanchor": "right",
        "yanchor": "bottom",
        "showarrow": False,
    }
    return figure(
        traces,
        xaxis={"type": "log", "title": axis_title("inferences"), "dtick": 1},
        yaxis={
            "type": "log",
            "title": axis_title("cumulative time (s)"),
            "dtick": 1,
            "exponentformat": "power",
        },
        shapes=[line | {"line": {"color": palette.NEUTRAL, "width": 1, "dash": "dot"}}],
        annotations=[note | {"text": "your count", "font": {"size": 11}}],
    )
