"""Small helpers for Streamlit's widgets."""

import re
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from fusionviz.ir.settings import Setting
from fusionviz.workspace.session import Session

P = ParamSpec("P")

# ASCII punctuation, except an underscore inside a word: it means nothing, and screen readers get labels raw.
_MARKUP = re.compile(r"[!-/:-@\[-^`{-~]|(?<![^\W_])_|_(?![^\W_])")


def as_text(text: str) -> str:
    """Labels and alerts are Markdown; a user's text must not become a link, an image or maths."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.splitlines()))


def bound(name: str, value: Any, change: Callable[[Any], object]) -> dict[str, Any]:
    """The `key` and `on_change` of a widget that shows `value`, which undo or a file may change too.

    An interrupted run loses widgets' state, and the browser's old values then come back as if the user had
    just chosen them. So what the widget shows is remembered here, and one that is out of date is replaced.
    """
    shown = st.session_state.setdefault(f"shown-{name}", {"revision": 0, "value": value})
    if shown["value"] != value:
        shown.update(revision=shown["revision"] + 1, value=value)
    revision = shown["revision"]
    key = f"{name}-{revision}"

    def on_change() -> None:
        if revision == shown["revision"] and st.session_state[key] != shown["value"]:
            shown["value"] = st.session_state[key]
            change(shown["value"])

    return {"key": key, "on_change": on_change}


def choice(
    label: str, options: Sequence[str], value: str, change: Callable[[str], object], **looks: Any
) -> None:
    st.selectbox(label, options, options.index(value), **bound(label, value, change), **looks)


def section(label: str, key: str) -> DeltaGenerator | None:
    """An expander, if it is open. The browser goes through every widget on every edit, shown or not."""
    expander = st.expander(label, key=key, on_change="rerun")
    return expander if expander.open else None


def reported(session: Session, change: Callable[P, object], *, over_graph: bool = False) -> Callable[P, None]:
    """A widget's callback, with bad input shown as a message."""

    def callback(*arguments: P.args, **keywords: P.kwargs) -> None:
        with session.reporting(over_graph=over_graph):
            change(*arguments, **keywords)

    return callback


def show_setting(setting: Setting, value: Any, **widget: Any) -> None:
    label = as_text(setting.label) if setting.label == setting.name else setting.label
    if isinstance(setting.default, bool):
        st.checkbox(label, value, **widget)
    elif isinstance(setting.default, int):
        st.number_input(label, setting.least, setting.most, value, **widget)
    elif isinstance(setting.default, float):
        st.number_input(label, float(setting.least), float(setting.most), value, 0.05, **widget)
    elif setting.choices:
        st.selectbox(label, setting.choices, setting.choices.index(value), **widget)
    else:
        st.text_input(label, value, **widget)
