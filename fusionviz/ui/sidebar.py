"""The sidebar: where the graph comes from, the hardware, the schedules and the downloads."""

import re
from collections.abc import Callable
from functools import partial

import streamlit as st

from fusionviz.formats.project_file import project_data
from fusionviz.formats.text import dump_json
from fusionviz.render.units import count_text, sentence
from fusionviz.tasks.exports import EXPORTS, Subject, export_obstacle
from fusionviz.ui.hardware_form import show_hardware
from fusionviz.ui.lesson_card import show_lesson
from fusionviz.ui.sources import show_sources
from fusionviz.ui.widgets import as_text, choice, reported, section
from fusionviz.workspace.packing import link_text
from fusionviz.workspace.session import Session

_MOST_WARNINGS = 20
_MORE_EXPORTS = {
    "html": ("HTML report", "html"),
    "md": ("kernel notes", "md"),
    "trace": ("trace", "trace.json"),
    "svg": ("SVG", "svg"),
    "dot": ("DOT", "dot"),
    "onnx": ("ONNX model", "fused.onnx"),
}


def show_sidebar(session: Session) -> None:
    st.title("fusionviz", anchor=False)
    state = session.workspace.state
    # The containers are there with or without messages, so that the widgets below keep their places.
    with st.container(key="problems"):
        if session.error:
            st.error(as_text(session.error))
    with st.container():
        for failure in state.bench.runs.failures(state.project.fuser_options):
            st.warning(as_text(sentence(failure)))
        for warning in (
            text for entry in state.fusers.values() if entry.fusion for text in entry.fusion.warnings
        ):
            st.warning(as_text(sentence(warning)))
        if warnings := [*session.graph.warnings, *state.cost.warnings]:
            with st.expander(count_text(len(warnings), "warning")):
                for warning in warnings[:_MOST_WARNINGS]:
                    st.warning(as_text(warning))
    with st.container():
        if state.project.lesson:
            show_lesson(session, state.project.lesson)
    st.subheader("Graph", anchor=False)
    show_sources(session)
    st.subheader("Hardware", anchor=False)
    show_hardware(session)
    st.subheader("Schedule", anchor=False)
    _show_schedules(session)
    _show_downloads(session)


def _show_schedules(session: Session) -> None:
    workspace, state = session.workspace, st.session_state
    names, switch = list(workspace.project.schedules), reported(session, workspace.switch_to)
    choice(
        "Schedule being edited", names, workspace.project.active or "", switch, label_visibility="collapsed"
    )
    if not (opened := section("Keep a copy, or delete", "copies")):
        return
    with opened, st.form("copy", clear_on_submit=True, border=False):
        st.text_input("Name of the copy", key="copy-name")
        with st.container(horizontal=True):
            keep = reported(
                session,
                lambda: session.add_schedule(workspace.project.schedule, state["copy-name"], switch=False),
            )
            st.form_submit_button("Keep a copy", on_click=keep)
            st.form_submit_button("Delete", on_click=reported(session, workspace.delete_schedule))


def _show_downloads(session: Session) -> None:
    # Each file is made when its button is clicked, not on every edit.
    def export(form: str) -> str | bytes:
        state = session.workspace.state
        return EXPORTS[form](Subject(state.entry, lambda: state.fusers))

    stem = re.sub(r"[^\w.-]+", "-", session.graph.name)
    noun = "solution" if session.graph.is_contest else "schedule"
    files: dict[str, tuple[Callable[[], str | bytes], str]] = {
        noun: (partial(export, "json"), f"{noun}.json"),
        "project": (lambda: dump_json(project_data(session.workspace.project)), "project.json"),
        "kernel table": (partial(export, "csv"), "kernels.csv"),
    }
    more: dict[str, tuple[Callable[[], str | bytes], str]] = {
        label: (partial(export, form), ending)
        for form, (label, ending) in _MORE_EXPORTS.items()
        if form != "onnx" or not export_obstacle(session.graph)
    }

    def offer(offered: dict[str, tuple[Callable[[], str | bytes], str]]) -> None:
        for label, (make, ending) in offered.items():
            st.download_button(
                f"Download {label}", make, f"{stem}.{ending}", on_click="ignore", width="stretch"
            )

    offer(files)
    if opened := section("Share or export", "share"):
        with opened:
            _show_link(session)
            offer(more)


def _show_link(session: Session) -> None:
    if (text := link_text(session.workspace.project)) is None:
        st.caption("This is too large for a link. Send the file from “Download project” instead.")
    else:
        st.caption(
            "A link with the graph, the hardware and your schedules. It works on any fusionviz server."
        )
        st.code(f"{(st.context.url or '').rstrip('/')}/?share={text}", language=None)
