"""Every schedule in one table, and each fuser's options and statistics."""

from functools import partial
from typing import Any

import streamlit as st

from fusionviz.formats.patterns_file import pattern_options_data, without_pattern
from fusionviz.formats.text import dump_json
from fusionviz.fusers.registry import all_fusers
from fusionviz.ir.settings import parse_settings
from fusionviz.render.compare.ranking import (
    bound_text,
    comparison_html,
    pattern_rows,
    statistics_text,
    table_html,
)
from fusionviz.render.units import STYLE_NOTE
from fusionviz.ui.widgets import as_text, bound, reported, show_setting
from fusionviz.workspace.session import Session


def show_fusers(session: Session) -> None:
    state, fusers = session.workspace.state, all_fusers(session.graph)
    table, details = st.columns([2, 1], gap="small")
    table.html(comparison_html(state.entries, state.entry))
    with details.container(height=250, border=False, gap="xsmall"):
        with st.container(horizontal=True):
            name = st.selectbox(
                "Fuser", list(fusers), list(fusers).index("patterns"), label_visibility="collapsed"
            )
            with st.popover("Options", disabled=not fusers[name].options):
                _show_options(session, name)
            if name == "patterns":
                with st.popover("Your patterns"):
                    _show_own_patterns(session)
        statistics = state.fusers[name].statistics if name in state.fusers else {}
        st.caption(as_text(f"{fusers[name].summary} {statistics_text(statistics) if statistics else ''}"))
        if name in state.fusers and (bound := bound_text(state.fusers[name])):
            st.caption(as_text(bound))
        if rows := pattern_rows(statistics):
            st.html(table_html(rows))
        st.caption(STYLE_NOTE)


def _show_options(session: Session, name: str) -> None:
    workspace, fuser = session.workspace, all_fusers()[name]
    values = parse_settings(fuser.options, workspace.project.fuser_options.get(name, {}), "option")

    def change(option: str, value: Any) -> None:
        workspace.set_fuser_options(name, {option: value})

    for setting in fuser.options:
        if setting.is_plain:
            value, setter = values[setting.name], reported(session, partial(change, setting.name))
            show_setting(setting, value, **bound(f"option-{name}-{setting.name}", value, setter))


def _show_own_patterns(session: Session) -> None:
    workspace = session.workspace
    options = workspace.project.fuser_options.get("patterns", {})
    own = list(options.get("patterns", ()))
    st.caption("Select a chain of ops in the graph, and name it. Or upload a patterns file in the sidebar.")
    with st.form("pattern", clear_on_submit=True, border=False):
        st.text_input("Name of the pattern", key="pattern-name")
        add = reported(session, lambda: session.add_selection_as_pattern(st.session_state["pattern-name"]))
        st.form_submit_button("Add the selection", on_click=add)
    for pattern in own:
        others = without_pattern(options, pattern["name"])
        remove = reported(session, partial(workspace.set_fuser_options, "patterns", others))
        st.button(as_text(f"Remove {pattern['name']} ({' → '.join(pattern['ops'])})"), on_click=remove)
    if own:
        st.download_button("Download patterns", dump_json(pattern_options_data(options)), "patterns.json")
