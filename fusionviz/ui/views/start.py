"""The start screen: recent projects, a file of the user's, a text to type, example models and lessons."""

import time
from contextlib import suppress

import htpy as h

from fusionviz.importers.document import TORCH_RECIPE
from fusionviz.project.store import ProjectRow, StoreError
from fusionviz.render.units import bytes_text, count_text
from fusionviz.ui.elements import button, form, hint, send, submit, text_input
from fusionviz.workspace import gallery
from fusionviz.workspace.tab import Tab

_AGES = ((86_400, "day"), (3600, "hour"), (60, "minute"))


def start_screen(tab: Tab) -> h.Element:
    return h.div(".fv-start")[
        h.div(".fv-stack")[_open_card(tab), _projects_card(tab)],
        h.div(".fv-stack")[_typing_card(), _examples_card(), _lessons_card()],
    ]


def _open_card(tab: Tab) -> h.Element:
    path = text_input("Or a path on this machine, or hf:OWNER/NAME", "", name="path"), submit("Open")
    return h.section(".fv-card")[
        h.h2["Open a model"],
        button(
            [
                h.strong["Choose a file, or drop one here"],
                h.small[
                    "An ONNX, .pt2 or .py model, a config.json, a profile, a TORCH_TRACE log, "
                    "a graph or a project"
                ],
            ],
            {"data-upload": True},
            "fv-drop",
        ),
        tab.library.is_local and form(tab, "path", send("open-path"), *path, style="fv-fields"),
        h.details[
            h.summary["From PyTorch"],
            h.p["A .pt file can run any code, so it is never opened. Export the model, and open that:"],
            h.pre(".fv-code")[TORCH_RECIPE],
        ],
    ]


def _projects_card(tab: Tab) -> h.Element:
    library, rows = tab.library, tab.library.rows()
    where = f"Every edit is saved, in {library.store.folder}."
    if quota := library.quota:
        where = (
            "This server is shared. Only this browser sees these projects, and it may keep up to "
            f"{quota.projects} of them in {bytes_text(quota.nbytes)}."
        )
        with suppress(StoreError):
            where += f" It uses {bytes_text(library.store.usage(library.owner).nbytes)}."
    return h.section(".fv-card")[h.h2["Your projects"], h.div[map(_project_row, rows)], hint(where)]


def _project_row(row: ProjectRow) -> h.Element:
    age = time.time() - row.used_at
    when = next(
        (f"{count_text(int(age // size), unit)} ago" for size, unit in _AGES if age >= size), "just now"
    )
    actions = {
        "Rename": send("dialog", name="rename-project", about=row.id),
        "Duplicate": send("duplicate-project", project_id=row.id),
        "Delete": send("dialog", name="delete-project", about=row.id),
    }
    return h.div(".fv-project", data_project=row.name)[
        button(
            h.span(".fv-grow")[h.strong[row.name], h.small[f"{row.summary}, {when}"]],
            send("open-project", project_id=row.id),
            "fv-item",
            aria_label=f"Open {row.name}",
        ),
        [
            button(verb, action, "fv-link", aria_label=f"{verb} {row.name}")
            for verb, action in actions.items()
        ],
    ]


def _typing_card() -> h.Element:
    return h.section(".fv-card")[
        h.h2["Type a graph"],
        hint("Write a few lines of PyTorch, and the graph and its price follow as you type. Start from:"),
        h.div(".fv-line.fv-wraps")[[button(name, send("open-text", name=name)) for name in gallery.TEXTS]],
    ]


def _examples_card() -> h.Element:
    models = [
        button(
            h.span(".fv-grow")[h.strong[name], h.small[example.summary]],
            send("open-example", name=name),
            "fv-option",
        )
        for name, example in gallery.EXAMPLE_MODELS.items()
    ]
    generate = h.span(".fv-grow")[
        h.strong["Generate a graph…"], h.small["From a template, at the sizes you choose"]
    ]
    worked = [button(name, send("open-example", name=name)) for name in gallery.worked_examples()]
    return h.section(".fv-card")[
        h.h2["Example models"],
        h.div(".fv-pair")[models, button(generate, send("dialog", name="generate"), "fv-option")],
        h.div(".fv-line.fv-wraps")[
            [
                button(f"{name} on {gpus} GPUs" if gpus > 1 else name, send("open-example", name=name))
                for name, (gpus, _) in gallery.LANGUAGE_MODELS.items()
            ]
        ],
        h.details[
            h.summary["Worked examples, each with several schedules"], h.div(".fv-line.fv-wraps")[worked]
        ],
    ]


def _lessons_card() -> h.Element:
    lessons = [
        button(
            [h.span(".fv-chip", aria_hidden="true")[number], h.span(".fv-grow")[title]],
            send("open-lesson", name=name),
            "fv-option",
        )
        for number, (name, title) in enumerate(gallery.gallery().items(), 1)
    ]
    return h.section(".fv-card")[h.h2["Lessons"], h.div(".fv-pair")[lessons]]
