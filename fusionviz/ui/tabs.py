"""The tabs below the graph. The open one also decides what the canvas shows."""

from collections.abc import Callable

import streamlit as st

from fusionviz.ui import charts, check_tabs, fusers_tab, runtimes_tab, study_tabs, sweeps_tab, tiles_tab
from fusionviz.workspace.session import Session
from fusionviz.workspace.studies import Mode

_TABS: dict[str, Callable[[Session], None]] = {
    Mode.EDIT.value: charts.show_overview,
    "Latency": charts.show_latency,
    "Memory": charts.show_memory,
    "Roofline": charts.show_roofline,
    "Kernel table": charts.show_table,
    "Tiles": tiles_tab.show_tiles,
    "Sweeps": sweeps_tab.show_sweeps,
    "Fusers": fusers_tab.show_fusers,
    Mode.PAIR.value: study_tabs.show_pair,
    Mode.REPLAY.value: study_tabs.show_replay,
    Mode.STEP.value: study_tabs.show_steps,
    "Runtimes": runtimes_tab.show_runtimes,
    "Verify": check_tabs.show_verify,
    "Measure": check_tabs.show_measure,
}


def show_tabs(session: Session, *, with_content: bool) -> None:
    def switch() -> None:
        mode = next((mode for mode in Mode if mode == st.session_state.tab), Mode.EDIT)
        if mode is not session.studies.mode:
            session.studies.mode, session.notice = mode, None

    # Only the open tab is built: each chart costs the browser time on every edit.
    for tab, show in zip(st.tabs(list(_TABS), key="tab", on_change=switch), _TABS.values(), strict=True):
        if tab.open and with_content:
            with tab:
                show(session)
