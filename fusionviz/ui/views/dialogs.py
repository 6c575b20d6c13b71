"""The dialogs: sizes, templates, names, and the question before a project is deleted."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import htpy as h

from fusionviz.generate import TEMPLATES
from fusionviz.generate.language.template import SERVING
from fusionviz.importers.model_file import named_dims, pinned_shapes
from fusionviz.ir.settings import Setting
from fusionviz.ui.elements import button, form, hint, labelled_select, send, submit, text_input
from fusionviz.ui.views.fuser import FLAGS
from fusionviz.workspace.tab import Tab


def dialog(tab: Tab) -> h.Node:
    if tab.dialog is None:
        return None
    name, about = tab.dialog
    return _DIALOGS[name](tab, about)


def _buttons(verb: str) -> h.Element:
    return h.div(".fv-buttons")[button("Cancel", send("dialog")), submit(verb, "fv-primary")]


def _sizes(tab: Tab, about: str) -> h.Node:
    shapes: Mapping[str, str]
    if waiting := tab.pending_model:
        title, dims, shapes = Path(waiting.document.name).name, waiting.dims, waiting.shapes
        advice, verb = "This model cannot be priced until these sizes are known.", "Open model"
    elif tab.opened:
        title, dims = tab.opened.row.name, named_dims(tab.graph)
        shapes = {name: ",".join(map(str, shape)) for name, shape in pinned_shapes(tab.graph).items()}
        advice, verb = "Your schedules stay, and automatic tiles are chosen again.", "Change sizes"
    else:
        return None
    fields = [
        [text_input(name, size, name=f"dim:{name}", inputmode="numeric") for name, size in dims.items()],
        [text_input(f"Shape of {name}", text, name=f"shape:{name}") for name, text in shapes.items()],
    ]
    if not waiting and tab.graph.is_language_model and (recipe := tab.graph.recipe):
        fields.append([_setting(each, recipe.settings.get(each.name, each.default)) for each in SERVING])
        advice += " Other GPUs or another type of cache make a new project."
    return [
        h.h2[f"Sizes of {title}"],
        hint(advice),
        form(tab, "sizes", send("sizes"), fields, _buttons(verb)),
    ]


def _generate(tab: Tab, about: str) -> h.Node:
    """The form starts from the open graph's own settings, if a template made it."""
    recipe = tab.graph.recipe if tab.opened else None
    name = next(
        each
        for each in (tab.choices.template, recipe and recipe.template, "transformer")
        if each in TEMPLATES
    )
    own = recipe if recipe and recipe.template == name else None
    template = TEMPLATES[name]
    fields = [
        _setting(each, own.settings.get(each.name, each.default) if own else each.default)
        for each in template.settings
    ]
    seed = text_input("Seed", own.seed if own else 0, name="seed", inputmode="numeric")
    return [
        h.h2["Generate a graph"],
        labelled_select("Template", list(TEMPLATES), name, send("choose-value", name="template")),
        hint(
            template.summary,
            own and " If only sizes change, your schedules stay. Other ops make a new project.",
        ),
        form(tab, f"generate-{name}", send("generate", template=name), fields, seed, _buttons("Generate")),
    ]


def _setting(setting: Setting, value: Any) -> h.Element:
    if isinstance(setting.default, bool):
        return labelled_select(setting.label, FLAGS, str(value).lower(), name=setting.name)
    if setting.choices:
        return labelled_select(setting.label, setting.choices, value, name=setting.name)
    return text_input(setting.label, value, name=setting.name)


def _project_name(tab: Tab, project_id: str) -> str:
    return next((row.name for row in tab.library.rows() if row.id == project_id), "")


def _rename_project(tab: Tab, project_id: str) -> h.Node:
    field = text_input("Name", _project_name(tab, project_id), name="name")
    action = send("rename-project", project_id=project_id)
    return [h.h2["Rename the project"], form(tab, "rename", action, field, _buttons("Rename"))]


def _rename_schedule(tab: Tab, name: str) -> h.Node:
    field, action = text_input("Name", name, name="name"), send("rename-schedule", name=name)
    return [h.h2["Rename the schedule"], form(tab, "rename", action, field, _buttons("Rename"))]


def _caption(tab: Tab, name: str) -> h.Node:
    """Without a `name`, it asks for the caption of a new slide."""
    if tab.opened is None:
        return None
    captions = tab.state.project.captions
    field = text_input(
        "Caption", captions.get(name, ""), name="caption", placeholder="What should the audience see here?"
    )
    if name:
        action = send("set-caption", name=name)
        return [
            h.h2["Edit the caption"],
            form(tab, "caption", action, field, _buttons("Save"), style="fv-long"),
        ]
    return [
        h.h2[f"Add slide {len(captions) + 1}"],
        hint(
            "A slide keeps the kernels and tiles as they are now. Go on editing, and add a slide for each "
            "step of your demonstration. They download as one HTML file, which needs no server."
        ),
        form(tab, "caption", send("add-slide"), field, _buttons("Add"), style="fv-long"),
    ]


def _delete_project(tab: Tab, project_id: str) -> h.Node:
    return [
        h.h2[f"Delete “{_project_name(tab, project_id)}”?"],
        h.p["Its schedules and its history go with it. This cannot be undone."],
        h.div(".fv-buttons")[
            button("Cancel", send("dialog")),
            button("Delete", send("delete-project", project_id=project_id), "fv-primary fv-danger"),
        ],
    ]


_DIALOGS: dict[str, Callable[[Tab, str], h.Node]] = {
    "sizes": _sizes,
    "generate": _generate,
    "rename-project": _rename_project,
    "rename-schedule": _rename_schedule,
    "caption": _caption,
    "delete-project": _delete_project,
}
