"""Commands that change what a tab shows, and no project."""

from dataclasses import replace
from typing import Any

from fusionviz.analysis.finder import find_ops
from fusionviz.render.graph.folding import scope_key
from fusionviz.workspace.commands.registry import command
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.graph_view import FOLDS
from fusionviz.workspace.tab import START, VIEWS, Tab


@command("view")
def show_view(tab: Tab, name: str, **choices: Any) -> None:
    tab.view = name if name in VIEWS and tab.opened else START
    choose(tab, **choices)


@command("choose")
def choose(tab: Tab, **choices: Any) -> None:
    tab.choices = replace(tab.choices, **choices)


@command("choose-value")
def choose_value(tab: Tab, name: str, value: Any) -> None:
    choose(tab, **{name: value})


@command("dialog")
def show_dialog(tab: Tab, name: str | None = None, about: str = "") -> None:
    """Without a name, this closes the open dialog."""
    tab.dialog, tab.pending_model = (name, about) if name else None, None
    tab.choices.template = ""


@command("select")
def select(tab: Tab) -> None:
    """The message has brought the new selection already."""
    tab.choices.query, tab.choices.tile_step = "", 0
    if tab.selection.ops:
        tab.graph_view.follow(tab.state, tab.selection.ops[0])


@command("dismiss")
def dismiss(tab: Tab) -> None:
    """Every command clears the notice, so there is nothing more to do."""


@command("show")
def show_ops(tab: Tab) -> None:
    """Select ops that may be folded away or out of sight."""
    tab.choices.query = ""
    tab.select(tab.selection)


@command("show-kernel")
def show_kernel(tab: Tab, index: int, inspector: str | None = None, schedule: str | None = None) -> None:
    """Reveal a kernel in the graph. For a kernel of another `schedule`, its ops are selected."""
    tab.view, tab.choices.query, tab.choices.tile_step = "explore", "", 0
    tab.choices.inspector = inspector or tab.choices.inspector
    if schedule is None or (entry := tab.state.find(schedule)) is tab.state.entry:
        tab.select_kernel(index)
    else:
        tab.select(
            Selection(tuple(name for each in entry.schedule.kernels[index : index + 1] for name in each.ops))
        )


@command("next-kernel")
def next_kernel(tab: Tab, step: int) -> None:
    now, count = tab.selected_kernels(), len(tab.state.cost.kernels)
    tab.select_kernel((now[0] + step) % count if now else 0)


@command("find")
def find(tab: Tab, query: str, step: int = 0) -> None:
    """With a `step`, select the next or the previous op that was found."""
    tab.choices.query = query.strip()
    if step and (found := find_ops(tab.graph, query)):
        now = next((found.index(name) for name in tab.selection.ops[:1] if name in found), None)
        tab.select(Selection((found[0 if now is None else (now + step) % len(found)],)))


@command("fold")
def fold(tab: Tab, by: str) -> None:
    if by in FOLDS:
        tab.graph_view.set_fold(by)


@command("open-group")
def open_group(tab: Tab, key: str) -> None:
    tab.graph_view.open(key)
    tab.focus_serial += 1


@command("show-module")
def show_module(tab: Tab, path: list[str]) -> None:
    """Open a module of the breakdown, or select its ops if the graph is not folded by module."""
    if tab.graph_view.fold == "modules" and len(tab.state.bench.scopes.members[tuple(path)]) > 1:
        open_group(tab, scope_key(tuple(path)))
    else:
        tab.select(Selection(tuple(tab.state.bench.scopes.members[tuple(path)])))


@command("close-group")
def close_group(tab: Tab, key: str | None = None) -> None:
    """Without a key, this folds the module or the kernel around the selection."""
    if key is None:
        tab.graph_view.close_around(tab.state, tab.selection.ops)
    else:
        tab.graph_view.close(key)
    _after_folding(tab)


@command("go-up")
def go_up(tab: Tab, key: str) -> None:
    """Follow the breadcrumb."""
    tab.graph_view.close_inside(key)
    _after_folding(tab)


def _after_folding(tab: Tab) -> None:
    tab.select(Selection())
    tab.focus_serial += 1
