"""Commands of step mode, in which a schedule is built one op at a time."""

from dataclasses import replace

from fusionviz.formats.action_list import Action
from fusionviz.ir.errors import FusionvizError
from fusionviz.workspace.commands.registry import command
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.tab import Tab


@command("step-mode")
def set_step_mode(tab: Tab, on: bool) -> None:
    tab.project.steps.is_active, tab.view = on, "explore"
    tab.select(Selection())


def next_action(tab: Tab) -> tuple[bool, list[str], list[str]]:
    """Whether the next op joins the open kernel, what could be retained then, and what is chosen of that."""
    episode = tab.project.steps.episode(tab.state.bench)
    fuses = tab.choices.step_fuses and bool(episode.actions)
    retainable, chosen = episode.retainable(fuses), tab.choices.step_retains
    chosen = list(episode.observation.resident) if chosen is None else chosen
    return fuses, retainable, [name for name in retainable if name in chosen]


@command("step")
def step(tab: Tab) -> None:
    episode = tab.project.steps.episode(tab.state.bench).clone()
    fuses, _, retained = next_action(tab)
    try:
        episode.step(Action(fuses, tab.choices.step_tile, tuple(episode.ids[name] for name in retained)))
    except FusionvizError as error:
        raise FusionvizError(f"Refused: {error}.") from None
    _take(tab, episode.actions)


@command("step-back")
def step_back(tab: Tab) -> None:
    _take(tab, tab.project.steps.episode(tab.state.bench).actions[:-1])


@command("restart-steps")
def restart_steps(tab: Tab) -> None:
    _take(tab, ())


@command("keep-steps")
def keep_steps(tab: Tab) -> None:
    name = tab.workspace.add_schedule(tab.project.steps.episode(tab.state.bench).schedule, "step by step")
    set_step_mode(tab, on=False)
    tab.notice = Notice(f"You are now editing the new schedule “{name}”.")


def _take(tab: Tab, actions: tuple[Action, ...]) -> None:
    tab.project.steps.take(actions)
    tab.choices = replace(tab.choices, step_fuses=False, step_tile=None, step_retains=None)
