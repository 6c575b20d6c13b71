"""One fuser's description, statistics and options."""

from typing import Any

import htpy as h

from fusionviz.fusers.registry import all_fusers
from fusionviz.ir.settings import Setting, parse_settings
from fusionviz.render.compare.ranking import bound_text, pattern_rows, statistics_text
from fusionviz.render.units import STYLE_NOTE
from fusionviz.ui.elements import (
    button,
    download,
    form,
    hint,
    labelled_select,
    live_input,
    send,
    submit,
    table,
    text_input,
)
from fusionviz.workspace.tab import Tab

FLAGS = {"true": "Yes", "false": "No"}


def fuser_panel(tab: Tab) -> h.Element:
    fusers = all_fusers(tab.graph)
    name = next((each for each in (tab.choices.right, tab.compared()[1][0]) if each in fusers), "patterns")
    fuser, entry = fusers[name], tab.state.fusers.get(name)
    given = tab.state.project.fuser_options.get(name, {})
    values = parse_settings(fuser.options, given, "option")
    options = [_option(tab, name, each, values[each.name]) for each in fuser.options if each.is_plain]
    return h.section[
        labelled_select("Fuser", list(fusers), name, send("compare-with")),
        h.p[fuser.summary],
        entry is not None and hint(statistics_text(entry.statistics), " ", bound_text(entry)),
        entry is not None and bool(rows := pattern_rows(entry.statistics)) and table(rows),
        bool(options) and [h.h3["Options"], options],
        any(each.is_plain and each.name in given for each in fuser.options)
        and button("Reset to the defaults", send("reset-fuser", fuser=name)),
        name == "patterns" and _own_patterns(tab),
        hint(STYLE_NOTE),
    ]


def _option(tab: Tab, fuser: str, setting: Setting, value: Any) -> h.Node:
    action = send("fuser-option", fuser=fuser, name=setting.name)
    if isinstance(setting.default, bool):
        return labelled_select(setting.label, FLAGS, str(value).lower(), action)
    if setting.choices:
        return labelled_select(setting.label, setting.choices, value, action)
    return live_input(tab, setting.label, value, action)


def _own_patterns(tab: Tab) -> h.Node:
    own = tab.state.project.fuser_options.get("patterns", {}).get("patterns", ())
    return [
        h.h3["Your patterns"],
        [
            h.div(".fv-row")[
                h.span(".fv-grow")[each["name"], h.small[" → ".join(each["ops"])]],
                button(
                    "×",
                    send("remove-pattern", name=each["name"]),
                    "fv-plain",
                    aria_label=f"Remove {each['name']}",
                ),
            ]
            for each in own
        ],
        hint("Select a chain of ops in the graph and name it, or open a patterns file."),
        form(
            tab,
            f"pattern-{len(own)}",
            send("add-pattern"),
            text_input("Name of the pattern", "", name="name"),
            submit("Add the selection"),
        ),
        bool(own) and download("patterns", "patterns.json"),
    ]
