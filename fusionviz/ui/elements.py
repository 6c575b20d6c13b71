"""The controls that every view is made of. htpy escapes all text, so a user's names stay text.

A control says what it does in `data-send`, and the browser sends that as a message when it is used.
"""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import htpy as h
from markupsafe import Markup

from fusionviz.render.units import figure_text
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.tab import Tab

Trigger = dict[str, Any]
"""The attributes that make an element send a command."""


def send(command: str, selection: Selection | None = None, /, **options: Any) -> Trigger:
    """Without a `selection`, the message carries the one that the browser has."""
    message = {"command": command, "options": options} | (
        {"selection": asdict(selection)} if selection else {}
    )
    return {"data-send": json.dumps(message, separators=(",", ":"))}


def button(label: h.Node, action: Trigger, style: str = "", **attributes: Any) -> h.Element:
    return h.button(action, type="button", class_=style, **attributes)[label]


def toggle(label: h.Node, action: Trigger, is_on: bool, **attributes: Any) -> h.Element:
    return button(label, action, aria_pressed=str(is_on).lower(), **attributes)


def download(what: str, name: str, style: str = "", label: h.Node = None) -> h.Element:
    return button(label or f"Download {what}", {"data-download": name}, style, aria_label=f"Download {what}")


def key_hint(key: str) -> h.Element:
    return h.kbd(aria_hidden="true")[key]


def segments(label: str, buttons: Iterable[h.Node]) -> h.Element:
    return h.div(".fv-segments", role="group", aria_label=label)[buttons]


def tabs(label: str, choice: str, titles: Mapping[str, str], chosen: str) -> h.Element:
    """A row of tabs that set one of the tab's `Choices`."""
    return h.div(".fv-tabs", role="tablist", aria_label=label)[
        (
            button(
                title, send("choose", **{choice: name}), role="tab", aria_selected=str(name == chosen).lower()
            )
            for name, title in titles.items()
        )
    ]


def menu(name: str, label: str, face: h.Node, items: h.Node) -> h.Element:
    return h.div(".fv-menu")[
        h.button(type="button", popovertarget=f"fv-{name}", aria_label=label, title=label)[h.span[face]],
        h.div(f"#fv-{name}.fv-popover", popover="auto")[items],
    ]


def menu_item(label: h.Node, action: Trigger, *, key: str = "", is_on: bool | None = None) -> h.Element:
    pressed = None if is_on is None else str(is_on).lower()
    return button([h.span[label], key and key_hint(key)], action, "fv-item", aria_pressed=pressed)


def problem(tab: Tab, key: str) -> h.Node:
    """Why the last value of the field or form with this key was refused, if it was."""
    is_refused = tab.problem is not None and tab.problem[0] == key
    return h.p(".fv-problem", role="alert")[tab.problem[1].message] if tab.problem and is_refused else None


def text_input(label: str, value: object, unit: str = "", **attributes: Any) -> h.Element:
    """A labelled input, with its unit inside the frame."""
    name = f"{label} ({unit})" if unit else label
    return h.label(".fv-field")[
        h.span[label],
        h.span(".fv-input")[
            h.input(
                value=field_text(value), aria_label=name, autocomplete="off", spellcheck="false", **attributes
            ),
            unit and h.span(".fv-unit")[unit],
        ],
    ]


def live_input(
    tab: Tab, label: str, value: object, action: Trigger, unit: str = "", **attributes: Any
) -> h.Node:
    """An input that takes effect when the user leaves it. A refused value stays, with the reason under it."""
    key = action["data-send"]
    refusal = problem(tab, key)
    if tab.problem and refusal:
        value, attributes = tab.problem[1].typed, attributes | {"aria_invalid": "true"}
    return h.div[text_input(label, value, unit, data_send=key, data_field=key, **attributes), refusal]


def select(
    label: str, options: Mapping[str, str] | Sequence[str], chosen: str, **attributes: Any
) -> h.Element:
    """`options` maps each value to its text."""
    texts = options if isinstance(options, Mapping) else {each: each for each in options}
    return h.select(aria_label=label, **attributes)[
        (h.option(value=value, selected=value == chosen)[text] for value, text in texts.items())
    ]


def labelled_select(
    label: str,
    options: Mapping[str, str] | Sequence[str],
    chosen: str,
    action: Trigger | None = None,
    **more: Any,
) -> h.Element:
    return h.label(".fv-field")[h.span[label], select(label, options, chosen, **(action or {}), **more)]


def form(tab: Tab, key: str, action: Trigger, *children: h.Node, style: str = "") -> h.Element:
    """On submission, the values of its named inputs are sent as the option `value`."""
    return h.form(action, data_field=key, data_key=key, class_=style, novalidate=True)[
        children, problem(tab, key)
    ]


def submit(label: str, style: str = "") -> h.Element:
    return h.button(type="submit", class_=style)[label]


def table(
    rows: Sequence[Mapping[str, h.Node]], bold: int | None = None, actions: Sequence[Trigger] = ()
) -> h.Element:
    """The keys of the first row are the titles. With `actions`, each row can be clicked."""
    return h.div(".fv-table")[
        h.table[
            h.thead[h.tr[(h.th[title[:1].upper() + title[1:]] for title in (rows[0] if rows else ()))]],
            h.tbody[
                (
                    h.tr(row_action(actions[at]) if actions else {}, class_={"active": at == bold})[
                        (h.td[cell] for cell in row.values())
                    ]
                    for at, row in enumerate(rows)
                )
            ],
        ]
    ]


def row_action(action: Trigger) -> Trigger:
    """Makes a row of a table or chart act on a click, and on Enter."""
    return action | {"tabindex": 0}


def bar(share: float, colour: str | None = None) -> h.Element:
    style = f"width:{min(share, 1):.1%}" + (f";background:{colour}" if colour else "")
    return h.span(".fv-bar")[h.i(style=style)]


def plot(figure: Any, height: int, **attributes: Any) -> h.Element:
    """A Plotly figure. The browser gives it the page's colours, and a click on a point reveals its kernel."""
    return h.div(
        ".fv-plot",
        data_figure=figure.update_layout(template={}).to_json(),
        style=f"height:{height}px",
        **attributes,
    )


def cached(tab: Tab, name: str, key: Hashable, build: Callable[[], h.Node]) -> Markup:
    """HTML that is slow to build. It is built again only when `key` changes."""
    return tab.memo(name, key, lambda: Markup(h.fragment[build()]))


def hint(*text: h.Node) -> h.Element:
    return h.p(".fv-faint")[text]


def field_text(value: object) -> str:
    return figure_text(value) if isinstance(value, float) else "" if value is None else str(value)
