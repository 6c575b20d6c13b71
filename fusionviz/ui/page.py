"""The explorer's one screen."""

import json
import os
from pathlib import Path
from urllib.parse import urlsplit

import streamlit as st

from fusionviz.launch import OPENING_VARIABLE, receive_fusers
from fusionviz.tasks.opening import Opening
from fusionviz.ui.canvas import show_canvas
from fusionviz.ui.progress import show_progress
from fusionviz.ui.sidebar import show_sidebar
from fusionviz.ui.tabs import show_tabs
from fusionviz.workspace import turns
from fusionviz.workspace.session import Session

_STYLE = Path(__file__).with_name("page.css")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def show() -> None:
    st.set_page_config(page_title="fusionviz", layout="wide", initial_sidebar_state=270)
    st.html(_STYLE)
    receive_fusers()
    # Plotly and the fusers would hold the first picture back for seconds, so they wait until it is there.
    if is_first := "session" not in st.session_state:
        st.session_state.session = _new_session()
    session: Session = st.session_state.session
    # In order of urgency: each part reaches the browser as soon as it is made.
    with session.lock:
        session.finish_improving()
        session.checks.finish(session.workspace)
        state = session.workspace.state
        if not is_first:
            state.bench.runs.start(state.project.fuser_options)
        finished = state.bench.runs.count_finished()
        with turns.drawing():
            show_canvas(session, is_whole_page=not is_first)
            show_tabs(session, with_content=not is_first)
            with st.sidebar:
                show_sidebar(session)
                with st.container(key="progress"):
                    show_progress(session, finished)


def _new_session() -> Session:
    opening = Opening(**json.loads(os.environ.get(OPENING_VARIABLE) or "{}"))
    with turns.drawing():
        session = Session(opening, may_read_files=_is_on_this_machine())
        if {"lesson", "share"} & set(query := st.query_params.to_dict()):
            session.follow_link(query)
            st.query_params.clear()  # So that a reload brings back the work, not the link.
    return session


def _is_on_this_machine() -> bool:
    """A proxy or a tunnel can bring others to a server that listens on loopback, but it leaves traces."""
    headers = st.context.headers
    is_forwarded = any(
        name.lower().startswith(("x-forwarded-", "forwarded", "x-real-ip")) for name in headers
    )
    host = urlsplit(f"//{headers.get('Host', 'localhost')}").hostname
    return st.get_option("server.address") in _LOOPBACK and host in _LOOPBACK and not is_forwarded
