"""The editor beside a typed graph. The browser owns its text area; see `editor.js`."""

from typing import Any

import htpy as h

from fusionviz.ui.elements import button, hint, menu, menu_item, send
from fusionviz.workspace import gallery
from fusionviz.workspace.tab import Tab


def _has_editor(tab: Tab) -> bool:
    return tab.is_editing and tab.graph.text is not None


def head(tab: Tab) -> h.Node:
    if not _has_editor(tab):
        return None
    if not tab.choices.shows_text:
        return button("Text", send("choose", shows_text=True), aria_label="Show the text")
    examples = [menu_item(name, send("open-text", name=name)) for name in gallery.TEXTS]
    return [
        h.strong(".fv-grow")["PyTorch"],
        not tab.is_read_only and menu("texts", "Start a new project from an example", "Examples", examples),
        button("Hide", send("choose", shows_text=False), aria_label="Hide the text"),
    ]


def foot(tab: Tab) -> h.Node:
    if not (_has_editor(tab) and tab.choices.shows_text):
        return None
    if (refused := tab.project.refused_text) is None:
        return hint(
            "The text is parsed, and never run. A Parameter is a weight, and what nothing reads is an output."
        )
    return [
        h.p(".fv-problem", role="alert")[refused.cause[:1].upper() + refused.cause[1:]],
        hint(
            "The graph is that of the last text that worked. ",
            button("Go back to it", send("discard-text"), "fv-link"),
        ),
    ]


def text_data(tab: Tab) -> dict[str, Any] | None:
    """The lines of a refused text are not those of the graph's ops, so they point at none."""
    if not (_has_editor(tab) and tab.choices.shows_text and (text := tab.graph.text)):
        return None
    if refused := tab.project.refused_text:
        return {"code": refused.code, "lines": {}, "wrongLine": refused.line}
    return {"code": text.code, "lines": text.lines, "wrongLine": None}
