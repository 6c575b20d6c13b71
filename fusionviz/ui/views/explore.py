"""The Explore view: where does the time go, and what happens if I fuse this?"""

from collections.abc import Sequence

import htpy as h

from fusionviz.analysis.finder import find_ops
from fusionviz.analysis.modules import scope_name
from fusionviz.render.graph.marks import Pane
from fusionviz.render.units import count_text, shape_text, short_name, time_text
from fusionviz.ui.elements import button, cached, hint, row_action, send
from fusionviz.ui.views import dock, inspector, lesson, overview
from fusionviz.ui.views.actions import actions
from fusionviz.ui.views.scene import Scene
from fusionviz.ui.views.stage import progress
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.state import State
from fusionviz.workspace.tab import Tab

_MOST_FOUND = 40
_LEAST_CHANGE = 0.002
"""An estimate below this share of the total is not shown."""


def explore_scene(tab: Tab) -> Scene:
    state, improvement = tab.state, tab.project.runs.get("improve")
    if tab.choices.query:
        details: h.Node = found_ops(tab)
    else:
        details = inspector.inspector(tab) if tab.selection.ops else overview.overview(tab)
    panel = [
        _earlier_work(tab),
        improvement is not None and improvement.is_under_way and progress(tab, "improve", improvement.job),
        state.bench.lesson is not None and lesson.lesson_card(tab, state.bench.lesson),
        details,
        _copy_to_repeats(tab),
    ]
    return Scene(lambda: [Pane.of(state.entry)], state, panel, dock=dock.dock(tab), actions=actions(tab))


def _earlier_work(tab: Tab) -> h.Node:
    """Until the first edit, a graph that was opened again leads back to the project that has its edits."""
    if tab.selection.ops or not (tab.project.earlier_work and tab.project.is_untouched):
        return None
    return [
        h.section(".fv-earlier-work")[
            h.p["This is a new project. You have worked on the same graph before."],
            button(f"Go on with “{row.name}”", send("open-project", project_id=row.id), "fv-primary"),
        ]
        for row in tab.library.rows()
        if row.id == tab.project.earlier_work
    ]


def found_ops(tab: Tab) -> h.Element:
    graph = tab.graph
    found = find_ops(graph, tab.choices.query)
    rows = (
        h.div(".fv-row", row_action(send("show", Selection((name,)))), title=name)[
            h.span(".fv-grow")[short_name(name, 36), h.small[graph.op[name].label]],
            h.span[shape_text(graph.tensor[name].shape)],
        ]
        for name in found[:_MOST_FOUND]
    )
    advice = "Enter goes to the next." if found else "No op has that in its name, kind or shape."
    return h.section[
        h.h2[f"{count_text(len(found), 'op')} found"],
        hint(advice, len(found) > _MOST_FOUND and f" The first {_MOST_FOUND} are listed."),
        h.div[rows],
    ]


def _copy_to_repeats(tab: Tab) -> h.Node:
    """Offered inside a layer that repeats."""
    scopes, ops = tab.state.bench.scopes, tab.selection.ops
    if not (layers := scopes.layer_around(scopes.path[ops[0]] if ops else tab.graph_view.focus)):
        return None
    label = f"Copy {short_name(scope_name(layers[0]))} to its {count_text(len(layers) - 1, 'repeat')}"
    tooltip = "Every repeat gets this layer's kernels, tiles and retained outputs, in place of its own."
    effect = cached(tab, "copy-layer", (tab.state, layers[0]), lambda: _effect_of_copying(tab.state, layers))
    return h.div(".fv-footer")[button(label, send("copy-layer", path=layers[0]), title=tooltip), effect]


def _effect_of_copying(state: State, layers: Sequence[tuple[str, ...]]) -> h.Node:
    """It is an estimate, since making the copy after every edit would slow the page."""
    layer, *repeats = map(state.bench.scopes.members.__getitem__, layers)
    change, text = state.breakdown.change_if_copied(layer, repeats), "It replaces their kernels"
    if not state.cost.feasible or abs(change) <= _LEAST_CHANGE * state.entry.expected_latency:
        return h.small[f"{text}."]
    text += f", and {'costs' if change > 0 else 'saves'} about {time_text(abs(change), state.cost.hardware)}."
    return h.small(class_="bad" if change > 0 else "good", data_estimate=repr(change))[text]
