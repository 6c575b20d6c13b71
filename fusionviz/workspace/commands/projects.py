"""Commands that open, rename, duplicate and delete projects."""

import os.path
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fusionviz.analysis.serving import ModelMemory
from fusionviz.generate import TEMPLATES, generate, template_dims
from fusionviz.importers.document import Document
from fusionviz.importers.typed.importer import read_text
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.quantities import plain_number
from fusionviz.project.project import Project
from fusionviz.tasks.loader import Opening, parse_shape
from fusionviz.workspace import gallery, intake
from fusionviz.workspace.commands.registry import command, view_command
from fusionviz.workspace.commands.values import typed_count, typed_setting
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.tab import START, Tab


@view_command("open-project")
def open_project(tab: Tab, project_id: str) -> None:
    tab.show_project(tab.library.open(project_id))


@command("open-lesson")
def open_lesson(tab: Tab, name: str) -> None:
    project = Document(gallery.lesson_path(name)).project()
    intake.start_project(tab, gallery.gallery()[name], project)


@command("open-example")
def open_example(tab: Tab, name: str) -> None:
    if name in gallery.EXAMPLE_MODELS or name in gallery.LANGUAGE_MODELS:
        graph = gallery.example_graph(name)
        project = intake.on_present_device(tab, Project(graph, graph.machine()))
        if graph.gpus > 1 or (graph.served and not ModelMemory.of(project.graph, project.hardware).fits):
            project = replace(project, graph=graph, hardware=graph.machine())
        intake.start_project(tab, name, intake.as_served(project))
    else:
        intake.start_project(tab, name, gallery.worked_example(name))


@command("open-path")
def open_path(tab: Tab, value: Mapping[str, str]) -> None:
    if not tab.library.is_local:
        raise FusionvizError("This server is shared, so it opens no files by their paths. Upload the file.")
    if not (path := value["path"].strip().strip("\"'")):
        raise FusionvizError("Type the path of a file.")
    path = os.path.expanduser(path)  # noqa: PTH111 (Path's raises on "~nobody")
    intake.take_document(tab, Document(path))


@command("open-upload")
def open_upload(tab: Tab, name: str, content: bytes) -> None:
    """A message on the socket has no bytes. With no content, `name` would be read as a path on the server."""
    if not isinstance(content, bytes):
        raise FusionvizError("The upload has no content.")
    intake.take_document(tab, Document(name, content), content)


@command("open-launch-file")
def open_launch_file(tab: Tab) -> None:
    tab.open_launch_file()


@command("generate")
def generate_graph(tab: Tab, template: str, value: Mapping[str, Any]) -> None:
    """A template whose ops stay the same only resizes the open project. Any other starts a new one."""
    settings = {each.name: typed_setting(each, value[each.name]) for each in TEMPLATES[template].settings}
    try:
        seed = int(plain_number(str(value["seed"])))
    except ValueError:
        raise FusionvizError(f"The seed must be a whole number, not “{value['seed']}”.") from None
    graph = generate(template, settings, seed)
    if tab.view != START and tab.graph.fingerprint == graph.fingerprint:
        intake.resize(tab, graph)
    else:
        project = intake.on_present_device(tab, Project(graph, graph.machine()))
        intake.start_project(tab, graph.name, intake.as_served(project))


@command("sizes")
def give_sizes(tab: Tab, value: Mapping[str, str]) -> None:
    """The form names each field `dim:NAME` or `shape:NAME`."""
    if tab.pending_model is None and template_dims(tab.graph):
        intake.resize_template(tab, {key.removeprefix("dim:"): text for key, text in value.items()})
        return
    dims, shapes = {}, {}
    for key, text in value.items():
        kind, _, name = key.partition(":")
        if kind == "dim":
            dims[name] = typed_count(text, f"The size of {name}")
            continue
        try:
            shapes[name] = parse_shape(text)
        except ValueError:
            raise FusionvizError(
                f"The shape of {name} must be whole numbers such as 1,3,224,224, not “{text}”."
            ) from None
    if waiting := tab.pending_model:
        opening = replace(waiting.opening, dims=dims, shapes=shapes)
        intake.open_graph(tab, waiting.document, opening, waiting.uploads, guesses=False)
    elif typed := tab.graph.text:
        intake.resize(tab, read_text(typed.code, tab.graph.name, dims))
    else:
        intake.resize_model(tab, Opening(tab.graph.name, dims=dims, shapes=shapes))


@command("rename-project")
def rename_project(tab: Tab, project_id: str, value: Mapping[str, str]) -> None:
    if not (name := value["name"].strip()):
        raise FusionvizError("A project needs a name.")
    opened = tab.library.open(project_id, touch=False)
    opened.rename(name[: intake.LONGEST_NAME])
    tab.dialog = None


@command("duplicate-project")
def duplicate_project(tab: Tab, project_id: str) -> None:
    original = tab.library.open(project_id, touch=False)
    copy = tab.library.create(f"{original.row.name} copy", original.state.project, original.parts.uploads)
    copy.shelf, copy.steps.actions = original.shelf, original.steps.actions
    copy.refused_text = original.refused_text
    copy.row = copy.row._replace(origin=copy.row.id)  # Opening a file must never lead into a copy.
    if tab.view != START:
        tab.show_project(copy)
        tab.notice = Notice(f"You are now in “{copy.row.name}”. “{original.row.name}” stays as it is.")


@command("delete-project")
def delete_project(tab: Tab, project_id: str) -> None:
    tab.library.delete(project_id)
    tab.dialog = None


@command("discard-project")
def discard_project(tab: Tab, project_id: str, then_open: str) -> None:
    tab.library.discard(project_id, tab)
    open_project(tab, then_open)
