"""Latency as fast memory, bandwidth, the launch cost or a dimension changes."""

import streamlit as st

from fusionviz.render.hardware.sweep_figure import sweep_figure
from fusionviz.render.hardware.sweep_tables import crossing_lines, sweep_csv
from fusionviz.ui.progress import show_error
from fusionviz.ui.widgets import as_text
from fusionviz.workspace.session import Session

_CHOICES = {
    "fast-memory": "Fast memory",
    "bandwidth": "Bandwidth",
    "launch": "Launch cost",
    "front": "Front of latency against fast memory",
}


def show_sweeps(session: Session) -> None:
    state, job = session.workspace.state, session.checks.sweep
    choices = _CHOICES | {name: f"Dimension {name}" for name in state.bench.dimensions}
    job = job if job and job.state.bench is state.bench else None
    result, hardware = job.result if job else None, state.project.hardware
    controls, chart = st.columns([1, 2])
    with controls.container(height=250, border=False, gap="xsmall"):
        over = st.selectbox(
            "Sweep over", choices, format_func=choices.__getitem__, label_visibility="collapsed"
        )
        with st.container(horizontal=True, gap="xsmall"):
            ends = [
                st.text_input(
                    end, placeholder=f"{end} {hint}", label_visibility="collapsed", key=f"{end}-{over}"
                ).strip()
                for end, hint in (("From", "⅛ of now"), ("To", "8 × now"))
            ]
        with st.container(horizontal=True, gap="xsmall"):
            start = session.checks.start_sweep
            st.button(
                "Sweep",
                type="primary",
                on_click=start,
                args=(state, over, ends),
                disabled=bool(session.checks.running),
            )
            if result:
                st.download_button(
                    "Download sweep", sweep_csv(result, hardware), "sweep.csv", on_click="ignore"
                )
        show_error(job)
        if job and result and job.state.project.schedules != state.project.schedules:
            st.caption("Your schedules have changed since this sweep.")
        for line in crossing_lines(result, hardware) if result else ():
            st.caption(as_text(line))
    if result and result.points:
        chart.plotly_chart(sweep_figure(result, hardware), height=240, config={"displayModeBar": False})
    else:
        chart.caption(
            "Nothing fits in that range."
            if result
            else "A curve for each of your schedules, and each fuser's."
        )
