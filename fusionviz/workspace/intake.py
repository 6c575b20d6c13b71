"""Turns a file, link or template into a new project, or adds it to the open one."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fusionviz.cost.dtypes import retyped_like
from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import cost_model, rules_of
from fusionviz.fusers.registry import find_fuser
from fusionviz.generate import regenerated, true_recipe
from fusionviz.generate.language.template import SERVING
from fusionviz.importers.document import Document
from fusionviz.importers.model_file import ModelFile
from fusionviz.importers.unbound import SizesNeededError
from fusionviz.ir.errors import FusionvizError, located
from fusionviz.ir.graph import Graph
from fusionviz.migrations.former_schedules import upgraded_project
from fusionviz.project.performance import merged
from fusionviz.project.project import FIRST_SCHEDULE, Project
from fusionviz.project.store import content_hash
from fusionviz.render.units import count_text
from fusionviz.tasks.loader import Opening, checked_schedule, schedule_name
from fusionviz.tasks.resizing import device_for, resized_project
from fusionviz.workspace.notices import Notice, Offer
from fusionviz.workspace.tab import START, PendingModel, Tab

LONGEST_NAME = 200
_LIKELY_SIZES = {"batch": 1, "seq": 128, "token": 128, "height": 224, "width": 224, "channel": 3}
"""By a word in a symbolic dimension's name."""


def take_document(tab: Tab, document: Document, content: bytes | None = None) -> None:
    """A file with a graph starts a new project, and any other joins the open one. An upload has `content`."""
    if document.kind == "profile":
        tab.last_profile = document.name, content
    elif document.kind == "execution trace":
        if tab.last_profile is None:
            raise FusionvizError(
                f"{document.name}: it is an execution trace; open its profile, and then this"
            )
        execution, document = document, Document(*tab.last_profile)
        document.add_execution_trace(execution)
    if document.has_graph:
        uploads = {content_hash(content): content} if content and document.kind == "onnx" else {}
        open_graph(tab, document, Opening(document.name), uploads)
        return
    if tab.opened is None:
        raise FusionvizError(
            f"{document.name}: it holds no graph; open the model or project that it is for first"
        )
    if document.kind == "quantisation config":
        start_variant(tab, document.quantised(tab.graph), "quantised")
        return
    tab.notice = _add_to_project(tab, document)
    tab.view = "explore" if tab.view == START else tab.view


def open_graph(
    tab: Tab,
    document: Document,
    opening: Opening,
    uploads: dict[str, bytes],
    *,
    guesses: bool = True,
) -> None:
    """With `guesses`, a model's symbolic dimensions get likely sizes. Sizes that stay open are asked for."""
    guessed: dict[str, int] = {}
    warnings: list[str] = []

    def ask(dims: Mapping[str, int], shapes: Mapping[str, str]) -> None:
        given = {name: ",".join(map(str, shape)) for name, shape in opening.shapes.items()}
        tab.pending_model = PendingModel(
            document, opening, {**opening.dims, **dims}, {**given, **shapes}, uploads
        )
        tab.dialog = "sizes", ""

    try:
        try:
            project = opening.project(document, warnings.append)
        except SizesNeededError as needed:
            if not guesses or needed.shapes:
                raise
            guessed = _likely_sizes(needed.dims)
            project = replace(opening, dims=opening.dims | guessed).project(document, warnings.append)
    except SizesNeededError as needed:
        ask(guessed | _likely_sizes(needed.dims), needed.shapes)
        return
    except FusionvizError:
        if not guessed:
            raise
        ask(guessed, {})  # The guess may be what the model cannot take.
        return
    has_flags = opening.names_device or opening.dtype or opening.weight_dtype
    if document.kind != "project" and not (has_flags or project.graph.hardware or project.schedules):
        project = on_present_device(tab, project)
    with located(document.name):
        project = as_served(project) if document.kind == "model config" else project
        start_project(tab, project_name(project, document.name), project, uploads, can_cancel=True)
    if project.timings:
        tab.view = "export"
    offers = tab.notice.offers if tab.notice else ()
    if guessed:
        sizes = " and ".join(f"{name} = {size}" for name, size in guessed.items())
        warnings.append(f"The model leaves its sizes open, so it is priced with {sizes}")
        offers = (Offer("Change sizes", "dialog", {"name": "sizes"}), *offers)
    if warnings:
        tab.notice = Notice(" ".join(f"{text}." for text in warnings), offers=offers)


def start_project(
    tab: Tab,
    name: str,
    project: Project,
    uploads: dict[str, bytes] | None = None,
    *,
    can_cancel: bool = False,
) -> None:
    """Show a new project. One that was opened before, and never changed, renamed or copied, is used again."""
    library, previous = tab.library, tab.opened
    opened = library.create(name, project, uploads)
    earlier_work = None
    for row in library.twins(opened):
        with suppress(FusionvizError):  # A damaged project must not keep a new one from opening.
            twin = library.open(row.id, touch=False)
            is_as_named = re.fullmatch(rf"{re.escape(name)}( \d+)?", row.name) and " copy" not in row.name
            if twin.is_untouched and is_as_named and not library.is_shown(twin):
                library.delete(opened.row.id)
                opened, can_cancel = library.open(row.id), False
                break
            if not twin.is_untouched:
                earlier_work = earlier_work or row.id
    opened.earlier_work = earlier_work
    if previous:
        opened.shelf = opened.shelf.joined(previous.shelf)
    tab.show_project(opened)
    if previous and can_cancel:
        options = {"project_id": opened.row.id, "then_open": previous.row.id}
        discard = Offer("Discard it and go back", "discard-project", options)
        tab.notice = Notice(f"“{opened.row.name}” is a new project.", offers=(discard,))


def as_served(project: Project) -> Project:
    """A language model starts with the kernels of a serving engine. Any other project stays as it is."""
    if project.graph.served is None or project.schedules:
        return project
    fusion = find_fuser("serving").run(cost_model(project.graph, project.hardware))
    return replace(project, schedules={FIRST_SCHEDULE: fusion.schedule})


def on_present_device(tab: Tab, project: Project) -> Project:
    """A graph that names no device is priced on the one that is in use, in the data type that is in use.

    The runtimes and the measurements follow too. Fusers' options do not, since they are tuned for a graph.
    """
    if tab.opened is None or not rules_of(project.graph).supports(Feature.DEVICES):
        return project
    present = tab.state.project
    project = replace(project, deployment=present.deployment, performance=present.performance)
    if present.lesson or not rules_of(present.graph).supports(Feature.DEVICES):
        return project
    graph = retyped_like(project.graph, present.graph) if present.graph.original else project.graph
    is_chosen = present.hardware.clock_hz is not None or present.hardware != present.graph.machine()
    hardware = device_for(graph, present.hardware, present.graph) if is_chosen else project.hardware
    return replace(project, graph=graph, hardware=hardware)


def resize(tab: Tab, graph: Graph) -> None:
    """Take the open graph at other sizes. The schedules stay, and automatic tiles are chosen again."""
    tab.workspace.take(resized_project(upgraded_project(tab.state.project, graph), graph))
    tab.dialog = None


def resize_template(tab: Tab, sizes: Mapping[str, str]) -> None:
    if (recipe := true_recipe(tab.graph)) is None:
        raise FusionvizError("The graph has been edited since it was made, so its sizes cannot be changed.")
    graph = regenerated(recipe, **sizes)
    assert graph.recipe
    if all(graph.recipe.settings.get(each.name) == recipe.settings.get(each.name) for each in SERVING):
        resize(tab, graph)
    else:
        start_variant(tab, graph, f"on {count_text(graph.gpus, 'GPU')}")


def start_variant(tab: Tab, graph: Graph, difference: str) -> None:
    """Start a project for the open model with other ops, on the same device and in the same types."""
    old_name, name = tab.project.row.name, f"{graph.name}, {difference}"[:LONGEST_NAME]
    start_project(tab, name, as_served(Project(retyped_like(graph, tab.graph), tab.state.project.hardware)))
    tab.notice = Notice(f"The model now has other ops, so it is a new project. “{old_name}” stays as it is.")


def resize_model(tab: Tab, opening: Opening) -> None:
    present = tab.state.project
    if not isinstance(file := present.graph.open_source, ModelFile):
        raise FusionvizError("The model's file is no longer here, so its sizes cannot be changed.")
    name = present.graph.source or present.graph.name
    document = Document(name, file.place) if isinstance(file.place, bytes) else Document(file.place)
    graph = replace(opening.project(document).graph, name=present.graph.name, source=present.graph.source)
    if upgraded_project(present, graph).graph.fingerprint == graph.fingerprint:
        resize(tab, graph)
        return
    old_name = tab.project.row.name
    project = Project(retyped_like(graph, present.graph), present.hardware)
    start_project(tab, old_name, project, tab.project.parts.uploads)
    tab.notice = Notice(
        f"At these sizes the model has other ops, so it is a new project. “{old_name}” stays as it is."
    )


def _add_to_project(tab: Tab, document: Document) -> Notice | None:
    opened, workspace, project = tab.project, tab.workspace, tab.state.project
    if document.kind == "hardware":
        hardware = document.hardware()
        return opened.switch_device(hardware) or Notice(f"The device is now “{hardware.name}”.")
    if document.kind == "deployment":
        opened.switch_deployment(document.deployment())
        see = Offer("See the runtimes", "view", {"name": "hardware", "hardware": "runtimes"})
        return Notice("Took the file's runtimes and profile.", offers=(see,))
    if document.kind == "patterns":
        options = project.fuser_options.get("patterns", {})
        workspace.set_fuser_options("patterns", {**options, **document.pattern_options(options, "")})
        see = Offer("See them", "view", {"name": "compare", "compare": "options", "right": "patterns"})
        return Notice("Added the file's patterns to yours.", offers=(see,))
    if document.kind == "performance database":
        workspace.take(replace(project, performance=merged(project.performance, document.performance())))
        return Notice("Added the file's speed-ups to the performance database, which is in the Export view.")
    if document.kind == "action list" and opened.steps.is_active:
        episode, actions = opened.steps.episode(tab.state.bench).clone(), document.actions()
        with located(document.name):
            episode.play(actions)
        opened.steps.take(episode.actions)
        return None
    warnings: list[str] = []
    name = workspace.add_schedule(
        checked_schedule(document, project, warnings.append), schedule_name(document.name)
    )
    opened.steps.is_active = False
    return Notice(
        " ".join([f"You are now editing the file's schedule, “{name}”.", *(f"{text}." for text in warnings)])
    )


def _likely_sizes(dimensions: Sequence[str]) -> dict[str, int]:
    return {
        name: next((size for word, size in _LIKELY_SIZES.items() if word in name.lower()), 1)
        for name in dimensions
    }


def project_name(project: Project, file_name: str = "") -> str:
    """Its own name, or else its graph's. A `model.onnx` in the Hugging Face cache goes by its repository."""
    if project.name:
        return project.name[:LONGEST_NAME]
    if project.lesson:
        return project.lesson.title
    if project.graph.name != "model":
        return project.graph.name
    folders = [part for part in Path(file_name).parent.parts if part.startswith("models--")]
    return folders[-1].rpartition("--")[2] if folders else project.graph.name
