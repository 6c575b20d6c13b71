"""The component that shows the totals, the graph and the selected kernel, and sends edits back."""

import json
import re
from base64 import b64encode
from functools import cache
from operator import is_not
from pathlib import Path
from typing import Any

import streamlit as st

from fusionviz.workspace.session import Session
from fusionviz.workspace.view import Drawing, canvas_view

_FOLDER = Path(__file__).parent
_KEY = "canvas"


@cache
def _module(name: str) -> str:
    """Streamlit takes one module as text, so those that it imports go inside it as data URLs."""

    def inline(match: re.Match[str]) -> str:
        return f'from "data:text/javascript;base64,{b64encode(_module(match[1]).encode()).decode()}"'

    return re.sub(r'from "\./(\w+\.js)"', inline, (_FOLDER / name).read_text(encoding="utf-8"))


@cache
def _style() -> str:
    return (_FOLDER / "canvas.css").read_text(encoding="utf-8")


def show_canvas(session: Session) -> None:
    """Call once in each run of the whole page, which brings the rest of the page up to date too."""
    st.session_state.followed = _followed(session)
    _canvas(session)


def _followed(session: Session) -> tuple[object, ...]:
    """What the rest of the page shows."""
    selected = session.selection if st.session_state.get("tab") == "Tiles" else None
    return session.workspace.state, session.improvement, selected


@st.fragment
def _canvas(session: Session) -> None:
    """An edit reruns only this, since the browser would hold the picture back until the charts were drawn.

    When the edits pause, the canvas asks for the rest of the page to follow.
    """
    with session.lock, session.workspace.state.bench.runs.turn:
        is_ahead = any(map(is_not, st.session_state.followed, _followed(session)))
        if is_ahead and _outbox().get("follow"):
            st.rerun()
        drawing: Drawing | None = st.session_state.get("drawing")
        if drawing is None or drawing.graph is not session.graph:
            drawing = st.session_state.drawing = Drawing(session.graph)
        view = canvas_view(session, drawing, _outbox().get("drawn")) | {"isAhead": is_ahead}
    mount = st.components.v2.component(
        "fusionviz_canvas", js=_module("main.js"), css=_style(), isolate_styles=False
    )
    # As bytes: for anything else Streamlit imports pandas to look for data frames.
    data = json.dumps(view, separators=(",", ":")).encode()
    mount(key=_KEY, data=data, on_outbox_change=lambda: session.receive(_outbox().get("messages", ())))


def _outbox() -> dict[str, Any]:
    return st.session_state.get(_KEY, {}).get("outbox") or {}
