"""Commands that change what a tab shows, and no project."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fusionviz.analysis.finder import find_ops
from fusionviz.render.graph.folding import scope_key
from fusionviz.workspace.commands.registry import view_command
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.graph_view import FOLDS
from fusionviz.workspace.tab import START, VIEWS, Choices, Tab


@view_command("view")
def show_view(tab: Tab, name: str, **choices: Any) -> None:
    tab.view = name if name in VIEWS and tab.opened else START
    choose(tab, **choices)


@view_command("go-to")
def go_to(tab: Tab, project: str | None = None, view: str = "explore", module: str | None = None) -> None:
    """Show what an address names, as when the user goes back in the browser's history."""
    if project and not (tab.opened and tab.opened.row.id == project):
        tab.show_project(tab.library.open(project))
    tab.dialog = tab.pending_model = None
    show_view(tab, view)
    if module and tab.opened:
        open_group(tab, module)


@view_command("resume")
def resume(tab: Tab, choices: Mapping[str, Any]) -> None:
    """A tab that has lost its server tells the next one what was chosen in it, such as the mode of edits."""
    tab.choices = Choices.from_data(choices)


@view_command("choose")
def choose(tab: Tab, **choices: Any) -> None:
    tab.choices = replace(tab.choices, **choices)


@view_command("choose-value")
def choose_value(tab: Tab, name: str, value: Any) -> None:
    choose(tab, **{name: value})


@view_command("dialog")
def show_dialog(tab: Tab, name: str | None = None, about: str = "") -> None:
    """Without a name, this closes the open dialog."""
    tab.dialog, tab.pending_model = (name, about) if name else None, None
    tab.choices.template = ""


@view_command("select")
def select(tab: Tab) -> None:
    """The message has brought the new selection already."""
    tab.choices.query, tab.choices.tile_step = "", 0
    if tab.selection.ops:
        tab.graph_view.follow(tab.state, tab.selection.ops[0])


@view_command("dismiss")
def dismiss(tab: Tab) -> None:
    """Every command clears the notice, so there is nothing more to do."""


@view_command("show")
def show_ops(tab: Tab) -> None:
    """Select ops that may be folded away or out of sight."""
    tab.choices.query = ""
    tab.select(tab.selection)


@view_command("show-kernel")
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


@view_command("next-kernel")
def next_kernel(tab: Tab, step: int) -> None:
    now, count = tab.selected_kernels(), len(tab.state.cost.kernels)
    tab.select_kernel((now[0] + step) % count if now else 0)


@view_command("find")
def find(tab: Tab, query: str, step: int = 0) -> None:
    """With a `step`, select the next or the previous op that was found."""
    tab.choices.query = query.strip()
    if step and (found := find_ops(tab.graph, query)):
        now = next((found.index(name) for name in tab.selection.ops[:1] if name in found), None)
        tab.select(Selection((found[0 if now is None else (now + step) % len(found)],)))


@view_command("fold")
def fold(tab: Tab, by: str) -> None:
    if by in FOLDS:
        tab.graph_view.set_fold(by)


@view_command("open-group")
def open_group(tab: Tab, key: str) -> None:
    tab.graph_view.open(key)
    tab.focus_serial += 1


@view_command("show-module")
def show_module(tab: Tab, path: list[str]) -> None:
    """Open a module of the breakdown, or select its ops if the graph is not folded by module."""
    if tab.graph_view.fold == "modules" and len(tab.state.bench.scopes.members[tuple(path)]) > 1:
        open_group(tab, scope_key(tuple(path)))
    else:
        tab.select(Selection(tuple(tab.state.bench.scopes.members[tuple(path)])))


@view_command("close-group")
def close_group(tab: Tab, key: str | None = None) -> None:
    """Without a key, this folds the module or the kernel around the selection."""
    if key is None:
        tab.graph_view.close_around(tab.state, tab.selection.ops)
    else:
        tab.graph_view.close(key)
    _after_folding(tab)


@view_command("go-up")
def go_up(tab: Tab, key: str) -> None:
    """Follow the breadcrumb."""
    tab.graph_view.close_inside(key)
    _after_folding(tab)


def _after_folding(tab: Tab) -> None:
    tab.select(Selection())
    tab.focus_serial += 1
