"""Verify and Measure: the tabs that run schedules on this machine."""

from functools import partial
from html import escape

import streamlit as st

from fusionviz.formats.performance_file import performance_data
from fusionviz.formats.text import dump_json
from fusionviz.project.performance import devices
from fusionviz.render.compare.ranking import table_html
from fusionviz.render.export import checks
from fusionviz.render.export.timing_figure import timing_figure
from fusionviz.render.units import sentence
from fusionviz.tasks.timing import calibration_warning
from fusionviz.ui.progress import show_error
from fusionviz.ui.widgets import as_text, bound, reported
from fusionviz.workspace.checking import use_speed_ups
from fusionviz.workspace.session import Session


def show_verify(session: Session) -> None:
    state, job = session.workspace.state, session.checks.verification
    is_current = job is not None and job.state.bench is state.bench and job.state.cost == state.cost
    words, counts = st.columns(2)
    with words.container(height=250, border=False, gap="xsmall"):
        st.button(
            "Verify this schedule",
            type="primary",
            on_click=lambda: session.checks.verify(session.workspace.state),
            disabled=session.checks.running is not None,
        )
        if job is None or not is_current or job.result is None:
            show_error(job if is_current else None)
            st.caption(
                "Runs it with NumPy, tile by tile, through an explicit fast memory. The results must match "
                "plain evaluation, and the bytes that are counted must equal the price."
            )
            return
        lines = "".join(f"<p>{escape(line)}</p>" for line in checks.verification_lines(job.result))
        st.html(f'<div class="fv-decision" data-verified="{str(job.result.ok).lower()}">{lines}</div>')
    counts.html(table_html(checks.count_rows(job.result)))


def show_measure(session: Session) -> None:
    state, job = session.workspace.state, session.checks.measurement
    is_current = job is not None and job.state.bench is state.bench
    controls, by_schedule, by_kernel = st.columns([4, 3, 3])
    with controls.container(height=250, border=False, gap="xsmall"):
        _show_controls(session)
        show_error(session.checks.calibration)
        if warning := calibration_warning(state.project.hardware):
            st.caption(as_text(sentence(warning)))
        if job is None or not is_current or job.result is None:
            show_error(job if is_current else None)
            by_schedule.caption("Times the schedules for real, with NumPy on one thread, beside `unfused`.")
            return
        results = job.result.results
        st.html(f"{table_html(checks.timing_rows(results))}<small>{checks.agreement_text(results)}</small>")
    for column in (by_schedule, by_kernel):
        figure = timing_figure(results, by_kernel=column is by_kernel)
        column.plotly_chart(figure, height=240, config={"displayModeBar": False})


def _show_controls(session: Session) -> None:
    state, key = session.workspace.state, "timed"
    own = [name for name, entry in state.entries.items() if entry is state.entry]
    names = st.session_state.get(key, [*own, "greedy", "patterns"])
    # Fusers that are still at work would spoil the times.
    is_busy = bool(session.checks.running or session.improvement or state.bench.runs.progress())
    with st.container(horizontal=True, gap="xsmall"):
        st.button(
            "Measure", type="primary", on_click=session.checks.measure, args=(state, names), disabled=is_busy
        )
        st.button(
            "Calibrate",
            on_click=session.checks.calibrate,
            args=(state,),
            disabled=is_busy or session.graph.is_contest,
            help="Measure this machine, and take it as the hardware",
        )
        with st.popover("Schedules"):
            choices = [name for name in state.entries if name != "unfused"]
            shown = [name for name in names if name in choices]
            field = bound("timed-choice", shown, partial(st.session_state.__setitem__, key))
            st.pills(
                "Schedules to time",
                choices,
                selection_mode="multi",
                default=shown,
                format_func=as_text,
                **field,
            )
        with st.popover("Database"):
            _show_database(session)


def _show_database(session: Session) -> None:
    database = session.workspace.project.performance
    st.caption(
        "Speed-ups of the patterns that were timed as kernels. Upload a saved database in the sidebar."
    )
    if not database:
        return
    st.html(table_html(checks.speed_up_rows(database)))
    for device in devices(database):
        use = reported(session, partial(use_speed_ups, session.workspace, device))
        st.button(as_text(f"Let patterns use those of {device}"), on_click=use)
    st.download_button("Download database", dump_json(performance_data(database)), "performance.json")
