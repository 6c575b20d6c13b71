"""Commands of the editor, in which a graph is typed."""

from dataclasses import replace

from fusionviz.importers.typed.importer import read_text
from fusionviz.importers.typed.limits import MAX_CHARACTERS, TextError
from fusionviz.ir.errors import FusionvizError
from fusionviz.project.project import Project
from fusionviz.tasks.resizing import resized_project
from fusionviz.workspace import gallery, intake
from fusionviz.workspace.commands.registry import command
from fusionviz.workspace.open_project import RefusedText
from fusionviz.workspace.tab import Tab

_MOST_STORED = 10 * MAX_CHARACTERS
"""A text that is too long to parse is still kept up to this length, so that it can be shortened."""


@command("open-text")
def open_text(tab: Tab, name: str | None = None) -> None:
    """With no example named, the text is there to be replaced, so the project does not take its name."""
    code, name = gallery.example_text(name or gallery.FIRST_TEXT), name or "My graph"
    graph = read_text(code, name)
    graph = replace(graph, hardware=graph.machine(gallery.EXAMPLE_DEVICE))
    intake.start_project(tab, name, intake.on_present_device(tab, Project(graph, graph.machine())))


@command("type-text")
def type_text(tab: Tab, code: str) -> None:
    """Edits in a row are one step to undo. Each starts from the kernels that were there before the first."""
    opened, workspace, present = tab.project, tab.workspace, tab.graph
    if present.text is None:
        raise FusionvizError("This graph was not typed, so it has no text to change.")
    opened.refused_text = None
    if code == present.text.code:
        return
    earlier = opened.typing[1] if opened.typing and opened.typing[0] is workspace.present else None
    start, before = earlier or workspace.project, workspace.present
    try:
        graph = replace(read_text(code, present.name), hardware=present.hardware)
        workspace.take(resized_project(start, graph), merge=earlier is not None)
    except FusionvizError as error:
        line = error.line if isinstance(error, TextError) else None
        opened.refused_text = RefusedText(code[:_MOST_STORED], str(error), line)
    if workspace.present is not before:
        opened.typing = workspace.present, start


@command("discard-text")
def discard_text(tab: Tab) -> None:
    tab.project.refused_text = None
