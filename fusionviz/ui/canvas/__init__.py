"""The component that shows the totals, the graph and the selected kernel, and sends edits back."""

import json
import re
from functools import cache
from operator import is_not
from pathlib import Path
from typing import Any

import streamlit as st

from fusionviz.workspace import turns
from fusionviz.workspace.messages import receive
from fusionviz.workspace.session import Session
from fusionviz.workspace.view import canvas_view

_FOLDER = Path(__file__).parent
_KEY = "canvas"
_IMPORT = re.compile(r'^import (\{.*\}) from "\./(\w+)\.js";', re.MULTILINE)


@cache
def _script() -> str:
    """Streamlit takes one module as text, so each of ours becomes a closure in it, after those it imports."""
    closures: dict[str, str] = {}

    def add(name: str) -> None:
        source = (_FOLDER / f"{name}.js").read_text(encoding="utf-8")
        for _, other in _IMPORT.findall(source):
            add(other)
        body = _IMPORT.sub(r"const \1 = modules.\2;", source).replace("\nexport ", "\n")
        exported = ", ".join(re.findall(r"^export \w+ (\w+)", source, re.MULTILINE))
        closures.setdefault(name, f"modules.{name} = (() => {{\n{body}\nreturn {{ {exported} }};\n}})();\n")

    add("main")
    return f"const modules = {{}};\n{''.join(closures.values())}export default modules.main.render;\n"


@cache
def _style() -> str:
    return (_FOLDER / "canvas.css").read_text(encoding="utf-8")


def show_canvas(session: Session, *, is_whole_page: bool) -> None:
    """Call once in each run of the page. If that leaves parts out, the canvas asks for another run."""
    st.session_state.followed = _followed(session) if is_whole_page else (None,)
    _canvas(session)
    st.button("Reconnect", key="wake")  # Hidden; see outbox.js.


def _followed(session: Session) -> tuple[object, ...]:
    """What the rest of the page shows."""
    selected = session.selection if st.session_state.get("tab") == "Tiles" else None
    return session.workspace.state, session.improvement, selected


@st.fragment
def _canvas(session: Session) -> None:
    """An edit reruns only this, since the browser would hold the picture back until the charts were drawn.

    When the edits pause, the canvas asks for the rest of the page to follow.
    """
    with session.lock, turns.drawing():
        is_ahead = any(map(is_not, st.session_state.followed, _followed(session)))
        if is_ahead and _outbox(session).get("follow"):
            st.rerun()
        view = canvas_view(session, _outbox(session), is_ahead)
        # As bytes: for anything else Streamlit imports pandas to look for data frames.
        data = json.dumps(view, separators=(",", ":")).encode()
    mount = st.components.v2.component("fusionviz_canvas", js=_script(), css=_style(), isolate_styles=False)
    mount(key=_KEY, data=data, on_outbox_change=lambda: _take_messages(session))


def _take_messages(session: Session) -> None:
    with turns.drawing():
        receive(session, _outbox(session).get("messages", ()))


def _outbox(session: Session) -> dict[str, Any]:
    """After a restart the browser sends what it last sent, which was meant for another session."""
    outbox = st.session_state.get(_KEY, {}).get("outbox") or {}
    return outbox if outbox.get("identity") == session.identity else {}
