"""What a reader of the HTML file sees around the graph, in place of the controls that edit."""

from dataclasses import replace
from typing import cast

import htpy as h

from fusionviz.analysis.comparison import Entry, listed
from fusionviz.formats.priced_for import PricedFor
from fusionviz.render.compare.ranking import comparison_row, latency_text
from fusionviz.render.units import STYLE_NOTE
from fusionviz.tasks.exports import hardware_figures
from fusionviz.ui.elements import bar, button, hint, menu, menu_item, send, table, tabs, toggle
from fusionviz.workspace.library import Library
from fusionviz.workspace.state import State
from fusionviz.workspace.tab import Choices, Tab

DOCKS = {"timeline": "Timeline", "table": "Kernels", "comparison": "Comparison", "device": "Device"}


class ReaderTab(Tab):
    """A tab that shows one priced schedule to the page's views. It belongs to no library."""

    is_read_only = True

    def __init__(self, whole: State, name: str, entry: Entry) -> None:
        super().__init__(cast(Library, None), view="explore")
        project = replace(whole.project, schedules={name: entry.schedule}, active=name)
        self._state = State(project, whole.bench, {name: entry})
        self.choices = Choices(
            table_order="Kernel", table_is_ascending=True, table_rows=len(entry.flow.kernels)
        )

    def __post_init__(self) -> None:
        """There is no library to join."""

    @property
    def state(self) -> State:
        return self._state

    @property
    def is_stepping(self) -> bool:
        return False


class ReaderViews:
    """The parts that name other schedules. `shown` is always a key of `entries`."""

    def __init__(self, state: State, title: str) -> None:
        self._state, self._title, self.entries = state, title, state.entries
        own = {state.own_name(entry): name for name, entry in self.entries.items()}
        self.captions = {own[name]: caption for name, caption in state.project.slides}
        self.first = next(iter(self.captions), own[state.active])

    def header(self, shown: str) -> h.Node:
        own = [name for name, entry in self.entries.items() if self._state.own_name(entry)]
        groups = {
            "Slides": list(self.captions),
            "The author's schedules": [name for name in own if name not in self.captions],
            "The fusers' schedules": [name for name in listed(self.entries) if name not in own],
        }

        def row(name: str) -> h.Element:
            return h.div(".fv-item-row")[
                menu_item(name, send("switch-schedule", name=name), is_on=name == shown),
                h.span(".fv-faint")[latency_text(self.entries[name].cost)],
            ]

        items = [[h.h3[title], map(row, names)] for title, names in groups.items() if names]
        views = [
            menu_item("Fit the graph", {"data-do": "fit"}, key="F"),
            menu_item("Zoom in", {"data-do": "zoom-in"}, key="+"),
            menu_item("Zoom out", {"data-do": "zoom-out"}, key="−"),
            menu_item("Switch light and dark", {"data-do": "theme"}),
            menu_item("Keys and mouse", {"data-do": "help"}, key="?"),
        ]
        return [
            h.strong(".fv-brand")["fusionviz"],
            h.span(".fv-grow")[self._title],
            menu("schedule", "Schedule", shown, items),
            menu("view", "View", "View", views),
        ]

    def slides(self, shown: str) -> h.Node:
        """All the captions lie in one place and only one is visible, so the picture below them stays put."""
        if not self.captions:
            return None
        names = list(self.captions)
        place = names.index(shown) if shown in names else None
        costs = [self.entries[name].cost for name in names]
        slowest = max((cost.latency for cost in costs if cost.feasible), default=0) or 1

        def mark(number: int, name: str) -> h.Element:
            cost = self.entries[name].cost
            face = [
                h.strong[number],
                h.small[latency_text(cost)],
                bar(cost.latency / slowest if cost.feasible else 0),
            ]
            return toggle(
                face, send("switch-schedule", name=name), name == shown, aria_label=f"Slide {number}"
            )

        captions = [
            h.p(aria_current=str(name == shown).lower())[text] for name, text in self.captions.items()
        ]
        if place is None:
            captions.append(h.p(".fv-faint", aria_current="true")[f"“{shown}” is not one of the slides."])
        return [
            h.div(".fv-captions", aria_live="polite")[captions],
            h.nav(aria_label="Slides")[
                button("←", send("next-slide", step=-1), aria_label="Previous slide", disabled=place == 0),
                h.div[(mark(*each) for each in enumerate(names, 1))],
                button(
                    "→",
                    send("next-slide", step=1),
                    "fv-primary",
                    aria_label="Next slide",
                    disabled=shown == names[-1],
                ),
            ],
        ]

    def comparison(self, shown: str) -> h.Node:
        names = listed(self.entries)
        rows = [comparison_row(name, self.entries) for name in names]
        actions = [send("switch-schedule", name=name) for name in names]
        return h.div(".fv-stack")[table(rows, names.index(shown), actions), hint(STYLE_NOTE)]

    def device(self) -> h.Node:
        rows = [
            {"figure": label, "value": value} for label, value in hardware_figures(self._state.entry).items()
        ]
        return h.div(".fv-stack")[h.p[self.conditions], table(rows)]

    @property
    def conditions(self) -> str:
        return PricedFor.of(self._state.project.graph, self._state.project.hardware).sentence


def dock_tabs(chosen: str) -> h.Element:
    return tabs("Below the graph", "dock", DOCKS, chosen)
