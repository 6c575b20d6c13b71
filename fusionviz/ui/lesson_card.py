"""In the sidebar: the open lesson, and the gallery."""

from functools import partial

import streamlit as st

from fusionviz.analysis.teaching import Standing
from fusionviz.formats.hardware_file import changed
from fusionviz.project.lesson import Lesson, Slider
from fusionviz.render.compare.ranking import table_html
from fusionviz.render.units import time_text
from fusionviz.ui.widgets import as_text, bound, reported, section
from fusionviz.workspace import lessons
from fusionviz.workspace.session import Session


def show_gallery(session: Session) -> None:
    if opened := section("Lessons and examples", "gallery"):

        def take(name: str) -> None:
            session.open_lesson(name)
            st.session_state.gallery = False

        for name, title in lessons.gallery().items():
            opened.button(as_text(title), on_click=reported(session, partial(take, name)), width="stretch")
        opened.caption("Worked examples, each with several schedules")
        row = opened.container(horizontal=True, gap="xxsmall")
        for name in lessons.worked_examples():
            row.button(name, on_click=reported(session, partial(session.open_example, name)))


def show_lesson(session: Session, lesson: Lesson) -> None:
    workspace, state = session.workspace, session.workspace.state
    standing, hardware = Standing.of(lesson, state.bench.model), state.project.hardware
    with st.container(border=True, key="lesson"):
        st.markdown(f"**{as_text(lesson.title.strip())}**")
        st.markdown(as_text(lessons.filled(lesson.text, standing)))
        target = time_text(standing.target, hardware)
        if standing.is_met_by(state.entry):
            st.success(f"Target met: {target} or less.")
        else:
            st.info(f"Target: {target} or less, and it must fit.")
        for slider in lesson.sliders:
            _show_slider(session, slider)
        if len(standing.solutions) > 1:
            rows = [
                {
                    "way": name,
                    "latency": time_text(each.cost.latency, hardware)
                    if each.cost.feasible
                    else "does not fit",
                }
                for name, each in standing.solutions.items()
            ]
            st.html(table_html(rows, list(standing.solutions).index(standing.best)))
        with st.container(horizontal=True, gap="xxsmall"):
            if lesson.hint:
                st.popover("Hint").markdown(as_text(lessons.filled(lesson.hint, standing)))
            for label, entry in (("Solution", standing.solutions[standing.best]), ("Reset", standing.start)):
                st.button(label, on_click=reported(session, partial(workspace.set_schedule, entry.schedule)))


def _show_slider(session: Session, slider: Slider) -> None:
    hardware = session.workspace.project.hardware

    def move(value: float) -> None:
        session.set_hardware(changed(session.workspace.project.hardware, slider.path, value))

    value, wording = lessons.slider_value(slider, hardware), partial(lessons.slider_text, slider, hardware)
    field = bound(f"lesson-{slider.figure}", value, reported(session, move))
    st.select_slider(as_text(slider.label), slider.values, value, format_func=wording, **field)
