"""Commands of the Compare view: taking over what fusers found, and setting their options."""

from collections.abc import Mapping
from typing import Any

from fusionviz import edits
from fusionviz.analysis.comparison import run_fuser
from fusionviz.formats.patterns_file import without_pattern
from fusionviz.fusers.patterns.matcher import chain_kinds
from fusionviz.fusers.registry import find_fuser
from fusionviz.workspace.commands.registry import command, view_command
from fusionviz.workspace.commands.values import typed_setting
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.tab import Tab


@view_command("compare-with")
def compare_with(tab: Tab, value: str, side: str = "right") -> None:
    setattr(tab.choices, "left" if side == "left" else "right", value)
    tab.choices.replay_step = 0


@command("edit-schedule")
def edit_a_schedule(tab: Tab, source: str) -> None:
    """Go on editing one of the user's schedules, or a copy of a fuser's."""
    # The page offers the engine's kernels before the fusers have finished.
    is_awaited = source == "serving" and source not in tab.state.entries
    entry = run_fuser(tab.workspace.model, source) if is_awaited else tab.state.find(source)
    was_active = tab.state.active
    if name := tab.state.own_name(entry):
        tab.workspace.switch_to(name)
    else:
        name = tab.workspace.add_schedule(entry.schedule, f"from {source}")
        tab.notice = Notice(f"You are now editing “{name}”. “{was_active}” stays as it is.")
    tab.view, tab.choices.left, tab.project.steps.is_active = "explore", "", False


@command("adopt")
def adopt(tab: Tab, source: str, kernel: int, into: str) -> None:
    """Copy one kernel of the schedule `source` into the user's schedule `into`."""
    schedule, theirs = tab.workspace.schedule(into), tab.state.find(source).schedule
    if kernel < len(theirs.kernels):
        adopted = edits.adopt_kernel(tab.workspace.model, schedule, theirs, kernel)
        edits.check_locks(schedule, adopted)
        into = tab.workspace.set_schedule(adopted, into)
        tab.notice = Notice(f"Adopted the kernel into “{into}”.", offers=(tab.project.undo_offer(),))


@command("fuser-option")
def set_fuser_option(tab: Tab, fuser: str, name: str, value: Any) -> None:
    setting = next(each for each in find_fuser(fuser).options if each.name == name)
    options = {**_options(tab, fuser), name: typed_setting(setting, value)}
    if options[name] == setting.default:
        del options[name]
    _set_options(tab, fuser, options)


@command("reset-fuser")
def reset_fuser(tab: Tab, fuser: str) -> None:
    """Reset the options that the form shows. The user's own patterns and speed-ups are work, and stay."""
    own = {each.name for each in find_fuser(fuser).options if not each.is_plain}
    _set_options(tab, fuser, {name: value for name, value in _options(tab, fuser).items() if name in own})


@command("rerun-fuser")
def rerun_fuser(tab: Tab, fuser: str) -> None:
    tab.state.bench.runs.run_again(fuser)


@command("add-pattern")
def add_pattern(tab: Tab, value: Mapping[str, str]) -> None:
    """Make the selected chain of ops a pattern of the `patterns` fuser."""
    kinds, options = chain_kinds(tab.graph, tab.selected_ops()), _options(tab, "patterns")
    pattern = {"name": value["name"].strip() or "-".join(kinds), "ops": kinds}
    _set_options(tab, "patterns", {**options, "patterns": [*options.get("patterns", ()), pattern]})


@command("remove-pattern")
def remove_pattern(tab: Tab, name: str) -> None:
    options = _options(tab, "patterns")
    remaining = {**options, **without_pattern(options, name)}
    _set_options(tab, "patterns", {key: value for key, value in remaining.items() if value not in ([], {})})


def _options(tab: Tab, fuser: str) -> Mapping[str, Any]:
    return tab.state.project.fuser_options.get(fuser, {})


def _set_options(tab: Tab, fuser: str, options: Mapping[str, Any]) -> None:
    tab.workspace.set_fuser_options(fuser, options)
    tab.choices.right = fuser  # It stays the one that is shown while it runs again.
