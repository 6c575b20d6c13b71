"""Commands that edit, improve and manage schedules."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from fusionviz import edits
from fusionviz.analysis.modules import scope_name
from fusionviz.edits.repeats import Repeated
from fusionviz.ir.schedule import TileChoice
from fusionviz.render.units import count_text, time_text
from fusionviz.workspace.background import next_steps
from fusionviz.workspace.commands.registry import COMMANDS, command, view_command
from fusionviz.workspace.commands.values import typed_count
from fusionviz.workspace.editing import EDITS, Selection, edit_schedule, repeat_last_edit
from fusionviz.workspace.improvement import start_improving
from fusionviz.workspace.notices import Notice, Offer
from fusionviz.workspace.tab import Tab


def edit(name: str, tab: Tab, /, **options: Any) -> None:
    _require_editing(tab)
    before, scopes = tab.state, tab.state.bench.scopes
    try:
        repeats = scopes if tab.choices.repeats_edits else None
        repeated = edit_schedule(tab.workspace, name, tab.selection, options, repeats)
    except edits.WouldCycleError as cycle:
        label = f"Include the {count_text(len(cycle.between), 'op')} between"
        offers = (Offer(label, name, {"between": True}, tab.selection),) if name == "group" else ()
        tab.notice = Notice(str(cycle), "refused", offers, cycle.between)
        return
    if repeated:
        tab.notice = _repeats_notice(repeated, "The edit was made in")
    elif tab.state is not before and (others := scopes.repeats_of(tab.selection.ops[0])[1:]):
        text = f"This edit was made in one place, and {count_text(len(others), 'repeat')} could take it too."
        offer = Offer("Apply to every repeat", "repeat-edit", {"change": tab.workspace.present.id})
        tab.notice = Notice(text, offers=(offer,))
    elif before.active in before.project.captions and tab.state.active != before.active:
        offer = Offer("Put the edit on the slide", "replace-slide", {"name": before.active})
        tab.notice = Notice("The slide stays as it is, and you are now editing a copy.", offers=(offer,))


COMMANDS.update({name: partial(edit, name) for name in EDITS})


@command("choose-route")
def choose_route(tab: Tab, way: str) -> None:
    edit("route", tab, way=way, schedule=tab.route_choices()[edits.EdgeRoute(way)].schedule)


@command("type-tile")
def type_tile(tab: Tab, value: Mapping[str, str]) -> None:
    """Take the inspector's fields. An empty extent is the whole axis, and an empty depth the whole sum."""
    index = tab.studied_kernel()
    kernel, priced = tab.state.flow.kernels[index], tab.state.cost.kernels[index]

    def number(field: str, what: str) -> int | None:
        return typed_count(value[field], what) if value.get(field, "").strip() else None

    tile = tuple(
        number(f"axis{axis}", "A tile's extent") or whole for axis, whole in enumerate(priced.extents)
    )
    own = ((name, number(f"depth:{name}", "An op's depth")) for name in sorted(kernel.ops))
    depths = tuple((name, depth) for name, depth in own if depth)
    order = kernel.order if isinstance(kernel.order, str) else None
    choice = TileChoice(tile, number("depth", "The depth"), order, number("split", "The split"), depths)
    if kernel.tile is None and choice != priced.choice == choice._replace(split=priced.split):
        choice = kernel.choice._replace(split=choice.split or 1)  # An automatic tile adapts to the split.
    edit("loops", tab, **choice._asdict())


@command("undo")
def undo(tab: Tab, change: str | None = None) -> None:
    """With `change`, this takes back that change to the project, or nothing."""
    tab.workspace.require_latest(change)
    (tab.project.steps if tab.is_stepping and change is None else tab.workspace).undo()


@command("redo")
def redo(tab: Tab) -> None:
    (tab.project.steps if tab.is_stepping else tab.workspace).redo()


@command("repeat-edit")
def repeat_edit(tab: Tab, change: str | None = None) -> None:
    tab.workspace.require_latest(change)
    _require_editing(tab)
    tab.notice = _repeats_notice(
        repeat_last_edit(tab.workspace, tab.state.bench.scopes), "The edit was made in"
    )


@view_command("toggle-repeats")
def toggle_repeats(tab: Tab) -> None:
    tab.choices.repeats_edits = not tab.choices.repeats_edits


@command("copy-layer")
def copy_layer(tab: Tab, path: list[str]) -> None:
    """Give every repeat of a layer this layer's kernels, tiles and retained outputs."""
    _require_editing(tab)
    scopes = tab.state.bench.scopes
    layer, *repeats = scopes.layer_around(tuple(path))
    ops = scopes.members[layer]
    twins = [dict(zip(ops, scopes.members[each], strict=True)) for each in repeats]
    repeated = edits.copy_to_repeats(tab.workspace.model, tab.state.project.schedule, ops, twins)
    before = tab.state
    tab.workspace.set_schedule(repeated.schedule)
    tab.notice = _repeats_notice(repeated, f"The schedule of {scope_name(layer)} was copied to")
    if tab.state is not before and not repeated.made:
        tab.notice = Notice(f"The schedule of {scope_name(layer)} was copied only around the locked kernels.")


@command("take-step")
def take_suggestion(tab: Tab, change: str, title: str, op: str) -> None:
    """Take the step with this title and first op, which was offered after `change`.

    A second click finds the project changed, and does nothing. After a restart the step is sought again.
    """
    _require_editing(tab)
    if change != tab.workspace.present.id:
        return
    shown = tab.project.advice_for(tab.state)
    lists = [shown] if shown else next_steps(tab.workspace.model, tab.state)
    steps = (each for advice in lists for each in advice.suggestions)
    step = next((each for each in steps if (each.title, each.ops[0]) == (title, op)), None)
    if step is None:
        raise edits.RefusedError(f"“{title}” was not done, since it is no longer among the best next steps.")
    did_fit = tab.state.cost.feasible
    tab.workspace.set_schedule(step.schedule)
    gain = time_text(abs(step.saving), step.cost.hardware)
    places = f" in {step.repeats} places" if step.repeats > 1 else ""
    outcome = f"saved {gain}" if step.saving > 0 else f"cost {gain}"
    if not did_fit:
        outcome = "made it fit" if step.cost.feasible else "is not yet enough for it to fit"
    show = Offer("Show it", "show", selection=Selection(step.ops[:1]))
    is_drawn = any(node.ops == step.ops[:1] for node in tab.graph_view.drawing(tab.state).nodes)
    tab.notice = Notice(f"{step.title}{places}: that {outcome}.", offers=() if is_drawn else (show,))


@command("improve")
def improve(tab: Tab, seconds: float | None = None) -> None:
    _require_editing(tab)
    start_improving(tab, seconds)


@command("stop")
def stop(tab: Tab, kind: str, title: str | None = None) -> None:
    """Several fusers can run at once, so `title` says which of them is meant."""
    run = tab.project.runs.get(kind)
    for job in [run.job] if run else tab.state.bench.runs.jobs:
        if title in (None, job.title):
            job.stop()


@command("switch-schedule")
def switch_schedule(tab: Tab, name: str) -> None:
    tab.workspace.switch_to(name)
    tab.choices.left = ""


@command("copy-schedule")
def copy_schedule(tab: Tab, name: str) -> None:
    copy = tab.workspace.add_schedule(tab.workspace.schedule(name), f"{name} copy")
    tab.notice = Notice(f"You are now editing “{copy}”. “{name}” stays as it is.")


@command("rename-schedule")
def rename_schedule(tab: Tab, name: str, value: Mapping[str, str]) -> None:
    tab.workspace.rename_schedule(name, value["name"])
    tab.dialog = None


@command("delete-schedule")
def delete_schedule(tab: Tab, name: str) -> None:
    tab.workspace.delete_schedule(name)
    tab.notice = Notice(f"Deleted the schedule “{name}”.", offers=(tab.project.undo_offer(),))


@command("lesson-schedule")
def set_lesson_schedule(tab: Tab, solved: bool) -> None:
    if prices := tab.state.bench.lesson:
        tab.workspace.set_schedule((prices.solutions[prices.best] if solved else prices.start).schedule)


def _require_editing(tab: Tab) -> None:
    if not tab.is_editing:
        raise edits.RefusedError("Schedules are edited in the Explore view, outside step mode.")


def _repeats_notice(repeated: Repeated, done: str) -> Notice:
    text = f"{done} {count_text(repeated.made, 'repeat')}." if repeated.made else "No repeat was changed."
    if repeated.alike:
        text += f" {repeated.alike:,} had it already."
    if repeated.skipped:
        text += f" A lock or a cycle prevented it in {repeated.skipped}."
    return Notice(text)
