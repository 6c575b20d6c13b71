"""Below the graph: latency per kernel, memory over time, the comparison, and the kernel table."""

from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from fusionviz.analysis.roofline import place_kernels, roofs
from fusionviz.analysis.timeline import memory_timeline
from fusionviz.render.compare.ranking import standing_html
from fusionviz.render.explore.figures import latency_figure, memory_figure
from fusionviz.render.hardware.roofline_figure import roofline_figure
from fusionviz.render.table import table_rows
from fusionviz.workspace.session import Session

_CHART_HEIGHT = 232


def show_overview(session: Session) -> None:
    parts: dict[str, Callable[[Session], None]] = {
        "Latency per kernel": partial(show_latency, place="overview"),
        "Memory over time": partial(show_memory, place="overview"),
        "Against the fusers": _standing,
    }
    for column, (heading, show) in zip(st.columns([5, 5, 3.4]), parts.items(), strict=True):
        with column.container(gap=None):
            st.html(f'<div class="fv-heading">{heading}</div>')
            show(session)


def show_latency(session: Session, place: str = "wide") -> None:
    state = session.workspace.state
    _chart(session, latency_figure(state.cost, state.colours), place, "latency")


def show_memory(session: Session, place: str = "wide") -> None:
    state = session.workspace.state
    by_tensor = {name: state.colours[index] for name, index in state.flow.home.items()}
    moments = memory_timeline(state.flow, state.cost)
    _chart(session, memory_figure(moments, state.cost.hardware, state.colours, by_tensor), place, "memory")


def show_roofline(session: Session) -> None:
    state = session.workspace.state
    if session.graph.is_contest:
        st.info("A contest problem has no flops, so it has no roofline.")
    elif placed := place_kernels(state.cost, state.fusers["unfused"].cost):
        hardware = state.project.hardware
        _chart(
            session,
            roofline_figure(placed, roofs(session.graph, hardware), hardware, state.colours),
            "wide",
            "roofline",
        )
    else:
        st.info("No kernel computes anything, so there is nothing to place on a roofline.")


def _chart(session: Session, figure: Any, place: str, name: str) -> None:
    """The overview's axes are fixed, so that the mark of the selection stays true; the wide charts zoom."""
    key, zooms = f"{place}-{name}", place == "wide"

    def pick() -> None:
        points = st.session_state[key].selection.points
        _pick(session, key, [int(point["customdata"][0]) for point in points if point.get("customdata")])

    figure.update_xaxes(fixedrange=not zooms).update_yaxes(fixedrange=True)
    config = {"displayModeBar": zooms, "scrollZoom": zooms, "displaylogo": False}
    st.plotly_chart(
        figure, key=key, height=_CHART_HEIGHT, on_select=pick, selection_mode="points", config=config
    )


def _standing(session: Session) -> None:
    st.html(standing_html(session.workspace.state.entries, session.workspace.state.entry))


def _pick(session: Session, key: str, picked: list[int]) -> None:
    """A second click on a bar or row only clears the widget's own selection, yet means that kernel again."""
    before = st.session_state.get(f"picked-{key}", [])
    if picked != before:  # The same again is the echo of an interrupted run.
        st.session_state[f"picked-{key}"] = picked
        session.select_kernel((picked or before)[0])


def show_table(session: Session) -> None:
    state = session.workspace.state
    rows = table_rows(state.project.schedule, state.cost)
    numbers = [title for title, value in rows[0].items() if type(value) in (int, float)]
    columns: dict[str, Any] = {title: st.column_config.NumberColumn(format="localized") for title in numbers}
    columns |= {
        "Kernel": st.column_config.NumberColumn(format="K%d"),
        "Ops": st.column_config.TextColumn(width=170),
    }

    def pick() -> None:
        _pick(session, "table", st.session_state.table.selection.rows)

    st.dataframe(
        rows,
        key="table",
        height=_CHART_HEIGHT + 20,
        row_height=26,
        hide_index=True,
        column_config=columns,
        on_select=pick,
        selection_mode="single-row",
    )
