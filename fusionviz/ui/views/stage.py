"""What stands around the graph in any view: the totals, the breadcrumb, the tools and the legend."""

from collections.abc import Sequence
from typing import Any

import htpy as h

from fusionviz.analysis.modules import scope_name
from fusionviz.analysis.training import is_training_step
from fusionviz.importers.model_file import named_dims
from fusionviz.render import palette
from fusionviz.render.explore.timeline import bound_colours
from fusionviz.render.explore.totals import Total, has_same_sizes, kept_total, profile_totals, schedule_totals
from fusionviz.render.graph.folding import scope_key
from fusionviz.render.graph.marks import COLOURINGS
from fusionviz.render.units import count_text, short_name, time_text
from fusionviz.ui.elements import button, menu, menu_item, send, toggle
from fusionviz.ui.views.slides import add_button
from fusionviz.workspace.graph_view import FOLDS
from fusionviz.workspace.jobs import Job
from fusionviz.workspace.state import State
from fusionviz.workspace.tab import Tab

_PASSAGES = {"spill": "through slow memory", "retain": "retained", "recompute": "recomputed"}
_DOCKS = {"timeline": "Timeline", "table": "Kernel table", "player": "Tile player"}


def total_figures(state: State, earlier: State | None) -> Sequence[Total]:
    """The totals of the active schedule, each with its change since the `earlier` state."""
    graph = state.project.graph
    before = earlier.entry if earlier and has_same_sizes(graph, earlier.project.graph) else None
    figures = schedule_totals(
        state.entry, before.cost if before else None, state.fusers, len(state.pending_fusers)
    )
    if state.entry.has_measured_times:
        figures = profile_totals(state.entry, before, figures)
    if is_training_step(graph):
        figures = [*figures, kept_total(state.entry, before)]
    if (lesson := state.project.lesson) and lesson.locked:  # The fusers are not bound by its boundaries.
        figures = [each for each in figures if each.key != "gap"]
    return figures


def totals(tab: Tab, figures: Sequence[Total] | None) -> h.Node:
    if figures is None:
        figures = total_figures(tab.state, tab.workspace.before)
    return [
        h.div(".fv-total", data_total=each.key, title=each.tooltip or None)[
            h.div[
                h.strong(class_={"bad": each.alarm})[each.value],
                each.change and h.span(class_=each.tone, title="What the last edit changed")[each.change],
                each.alarm and h.span(".bad")[each.alarm],
            ],
            h.span(".fv-faint")[each.label],
        ]
        for each in figures
    ]


def progress(tab: Tab, kind: str, job: Job[Any]) -> h.Element:
    """A running job, with the button that stops it."""
    text = "Waiting for another run on this server" if job.is_queued else job.title
    if job.best_latency is not None:
        text += f": {time_text(job.best_latency, tab.state.project.hardware)}"
    return h.div(".fv-progress")[
        h.span[text],
        h.progress(value=f"{job.share:.2f}", aria_label=job.title),
        button(
            "Stop with the best so far" if job.keeps_best else "Stop",
            send("stop", kind=kind, title=job.title),
        ),
    ]


def breadcrumb(tab: Tab, title: str) -> h.Node:
    view, graph = tab.graph_view, tab.graph
    names = {"": short_name(title, 28)} | {
        scope_key(path): short_name(scope_name(path)) for path in view.breadcrumb
    }
    *outer, last = names
    crumbs = [[button(names[key], send("go-up", key=key), "fv-link"), h.span["›"]] for key in outer]
    if not outer and view.opened:
        return button(names[last], send("go-up", key=last), "fv-link", title="Fold everything")
    facts = [
        count_text(len(graph.ops), "op"),
        *(f"{name} {size}" for name, size in named_dims(graph).items()),
    ]
    return [crumbs, h.strong[names[last]], not outer and h.span(".fv-faint")[" · ".join(facts)]]


def tools(tab: Tab) -> h.Node:
    history = tab.project.steps if tab.is_stepping else tab.workspace
    return [
        tab.is_editing
        and tab.choices.repeats_edits
        and toggle("Editing every repeat", send("toggle-repeats"), True, title="Edit one place only (A)"),
        (history.can_undo or history.can_redo)
        and [
            _history_button("↶", "Undo", "Ctrl+Z", history.can_undo),
            _history_button("↷", "Redo", "Ctrl+Shift+Z", history.can_redo),
        ],
        tab.is_editing and not tab.state.project.slides and add_button(),
        _view_menu(tab),
    ]


def _history_button(icon: str, verb: str, keys: str, is_enabled: bool) -> h.Element:
    action = send(verb.lower())
    return button(icon, action, "fv-icon", aria_label=verb, title=f"{verb} ({keys})", disabled=not is_enabled)


def _view_menu(tab: Tab) -> h.Element:
    choices, fold = tab.choices, tab.graph_view.fold
    graph_column = [
        h.h3["Colour by"],
        (
            menu_item(title, send("choose", colouring=name), is_on=name == choices.colouring)
            for name, title in COLOURINGS.items()
        ),
        h.h3["Fold"],
        (menu_item(title, send("fold", by=name), is_on=name == fold) for name, title in FOLDS.items()),
        h.h3["Theme"],
        menu_item("Switch light and dark", {"data-do": "theme"}),
    ]
    other_column = [
        tab.is_editing
        and [
            h.h3["Below the graph"],
            (
                menu_item(title, send("choose", dock=name), is_on=name == choices.dock)
                for name, title in _DOCKS.items()
            ),
            h.h3["Edits"],
            menu_item(
                "Edit every repeat at once", send("toggle-repeats"), key="A", is_on=choices.repeats_edits
            ),
        ],
        h.h3["Zoom"],
        menu_item("Fit the graph", {"data-do": "fit"}, key="F"),
        menu_item("Zoom in", {"data-do": "zoom-in"}, key="+"),
        menu_item("Zoom out", {"data-do": "zoom-out"}, key="−"),
    ]
    items = [
        h.div(".fv-columns")[h.div[graph_column], h.div[other_column]],
        h.hr,
        menu_item("Keys and mouse", {"data-do": "help"}, key="?"),
    ]
    return menu("view", "View", "View", items)


def legend(tab: Tab) -> h.Node:
    colouring = tab.choices.colouring
    if colouring == "bound":
        colours: h.Node = [swatch(colour, name) for name, colour in bound_colours(tab.state.cost).items()]
    elif colouring == "kernel":
        colours = swatch(palette.NEUTRAL, "a kernel of one op")
    else:
        ramp = h.i(".fv-ramp", style=f"background:linear-gradient(90deg,{','.join(palette.COSTS)})")
        colours = h.span["less", ramp, "more time" if colouring == "latency" else "more bytes"]
    has_ops = tab.graph_view.opened or tab.graph_view.fold != "modules"
    advice = "Click an op, and Shift-click more to group them." if has_ops else "Click a module to open it."
    if tab.is_read_only:
        advice = "Click a box to look into it."
    return [
        h.span(".fv-grow")[tab.is_editing and f"{advice} Press ? for all keys."],
        colouring == "latency" and tab.state.entry.has_measured_times and h.span["measured / predicted"],
        colours,
        (h.span(".fv-optional")[h.i(class_=name), text] for name, text in _PASSAGES.items()),
    ]


def swatch(colour: str, text: str) -> h.Element:
    return h.span[h.i(".fv-swatch", style=f"background:{colour}"), text]
