"""Commands that make the slides of a demonstration. A slide is one of the schedules, with a caption."""

from collections.abc import Mapping
from dataclasses import replace

from fusionviz.ir.errors import FusionvizError
from fusionviz.project.project import Slide
from fusionviz.workspace.commands.registry import command
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.tab import Tab
from fusionviz.workspace.workspace import unused_name

_NAME_CHARACTERS = 28


@command("add-slide")
def add_slide(tab: Tab, value: Mapping[str, str]) -> None:
    """The slide gets a copy of the active schedule, so that later edits leave it as it is."""
    project, caption = tab.state.project, _checked_caption(value)
    name = unused_name(_name_for(caption), project.schedules)
    schedules, slides = {**project.schedules, name: project.schedule}, (*project.slides, Slide(name, caption))
    tab.workspace.take(replace(project, schedules=schedules, slides=slides))
    tab.dialog = None
    tab.notice = Notice(f"Added slide {len(slides)}. Now change the kernels or a tile, and add the next one.")


@command("set-caption")
def set_caption(tab: Tab, name: str, value: Mapping[str, str]) -> None:
    """A schedule that was named after the old caption is renamed too."""
    project, caption, place = tab.state.project, _checked_caption(value), _place_of(tab, name)
    slides = list(project.slides)
    old, slides[place] = slides[place].caption, Slide(name, caption)
    tab.workspace.take(replace(project, slides=tuple(slides)))
    if name.startswith(_name_for(old)) and _name_for(old) != _name_for(caption):
        tab.workspace.rename_schedule(name, unused_name(_name_for(caption), project.schedules), merge=True)
    tab.dialog = None


@command("replace-slide")
def replace_slide(tab: Tab, name: str) -> None:
    """The slide keeps its caption and its place, and takes a copy of the active schedule."""
    project, place = tab.state.project, _place_of(tab, name)
    tab.workspace.take(replace(project, schedules={**project.schedules, name: project.schedule}))
    tab.notice = Notice(f"Slide {place + 1} now shows this schedule.", offers=(tab.project.undo_offer(),))


@command("move-slide")
def move_slide(tab: Tab, name: str, by: int) -> None:
    slides, place = list(tab.state.project.slides), _place_of(tab, name)
    slides.insert(max(place + by, 0), slides.pop(place))
    tab.workspace.take(replace(tab.state.project, slides=tuple(slides)))


def _place_of(tab: Tab, name: str) -> int:
    """Another tab may have deleted the slide that a control names."""
    if name not in (captions := tab.state.project.captions):
        raise FusionvizError(f"There is no slide “{name}”.")
    return list(captions).index(name)


def _checked_caption(value: Mapping[str, str]) -> str:
    if not (caption := value["caption"].strip()):
        raise FusionvizError("A slide needs a caption.")
    return caption


def _name_for(caption: str) -> str:
    return caption if len(caption) <= _NAME_CHARACTERS else f"{caption[: _NAME_CHARACTERS - 1].rstrip()}…"
