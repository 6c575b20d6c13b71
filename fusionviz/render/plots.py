"""The layout that all Plotly figures share."""

from typing import Any

import plotly.graph_objects as go


def axis_title(text: str) -> dict[str, Any]:
    return {"text": text, "font": {"size": 11}, "standoff": 8}


def figure(traces: list[dict[str, Any]], **layout: Any) -> go.Figure:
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
