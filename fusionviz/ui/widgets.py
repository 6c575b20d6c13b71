"""Small helpers for Streamlit's widgets."""

import re
from collections.abc import Callable
from typing import Any

import streamlit as st

from fusionviz.workspace.session import Session

# ASCII punctuation, except an underscore inside a word: it means nothing, and screen readers get labels raw.
_MARKUP = re.compile(r"[!-/:-@\[-^`{-~]|(?<![^\W_])_|_(?![^\W_])")


def as_text(text: str) -> str:
    """Labels and alerts are Markdown; a user's text must not become a link, an image or maths."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.splitlines()))


def mirror(key: str, value: Any) -> str:
    """Make the widget at `key` show `value`, which undo or a file may have changed. Returns the key."""
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value
    return key


def reported(session: Session, change: Callable[[], object]) -> Callable[[], None]:
    """A widget's callback, with bad input shown as a message."""

    def callback() -> None:
        with session.reporting():
            change()

    return callback
