"""`bound`, with a dictionary for Streamlit's session state so that an interrupted run can be staged."""

import pytest

from fusionviz.ui import widgets


@pytest.fixture
def state(monkeypatch):
    monkeypatch.setattr(widgets.st, "session_state", values := {})
    return values


def arrives(state, widget, value):
    state[widget["key"]] = value
    widget["on_change"]()


def test_a_choice_is_taken_once_and_keeps_its_widget(state):
    chosen = []
    widget = widgets.bound("name", "old", chosen.append)
    for value in ("old", "new", "new"):
        arrives(state, widget, value)
    assert chosen == ["new"]
    assert widgets.bound("name", "new", chosen.append)["key"] == widget["key"]


def test_a_value_changed_elsewhere_replaces_the_widget_whose_echo_is_then_ignored(state):
    chosen = []
    old = widgets.bound("name", "old", chosen.append)
    assert widgets.bound("name", "undone", chosen.append)["key"] != old["key"]
    arrives(state, old, "old")
    assert chosen == []
