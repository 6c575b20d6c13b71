"""What every view has: the header with its menus, the warning about unsaved work, and the notice."""

import htpy as h

from fusionviz.importers.model_file import named_dims, pinned_shapes
from fusionviz.render.units import time_text
from fusionviz.ui.elements import button, download, menu, menu_item, send
from fusionviz.ui.views.device_menu import device_menu
from fusionviz.workspace.tab import START, VIEWS, Tab

_QUESTIONS = {
    "explore": "Where does the time go, and what happens if I fuse this?",
    "compare": "How good is my schedule, and what do the fusers do differently?",
    "hardware": "What if the device or the runtime were different?",
    "export": "Is it right, and how do I take it with me?",
}


def header(tab: Tab) -> h.Node:
    brand = h.strong(".fv-brand")["fusionviz"]
    if tab.opened is None:
        return brand
    if tab.view == START:
        return [brand, button(f"Back to {tab.opened.row.name}", send("view", name="explore"), "fv-back")]
    views = (
        button(
            name.capitalize(),
            send("view", name=name),
            title=_QUESTIONS[name],
            aria_current="page" if name == tab.view else None,
        )
        for name in VIEWS
    )
    return [
        brand,
        _project_menu(tab),
        _save_status(tab),
        device_menu(tab),
        _schedule_menu(tab),
        h.nav[views],
    ]


def _save_status(tab: Tab) -> h.Element:
    if tab.project.save_error:
        return h.span(".fv-saved.bad", data_saved="false")["not saved"]
    tooltip = "Every edit is saved by itself."
    return h.span(".fv-saved", data_saved="true", title=tooltip)[
        "saved" if tab.project.is_saved else "saving"
    ]


def _project_menu(tab: Tab) -> h.Element:
    row, graph = tab.project.row, tab.graph
    has_dims = bool(named_dims(graph) or pinned_shapes(graph))
    items = [
        menu_item("All projects, lessons and examples", send("view", name=START)),
        menu_item("Open a file…", {"data-upload": True}),
        menu_item("Generate a graph…", send("dialog", name="generate")),
        h.hr,
        has_dims and menu_item("Change sizes…", send("dialog", name="sizes")),
        graph.recipe
        and menu_item(
            f"Change {'the architecture' if has_dims else 'sizes'}…", send("dialog", name="generate")
        ),
        menu_item("Rename…", send("dialog", name="rename-project", about=row.id)),
        menu_item("Duplicate", send("duplicate-project", project_id=row.id)),
        menu_item("Delete…", send("dialog", name="delete-project", about=row.id)),
    ]
    return menu("project", "Project", row.name, items)


def _schedule_menu(tab: Tab) -> h.Element:
    state = tab.state
    schedules = (
        h.div(".fv-item-row")[
            menu_item(name, send("switch-schedule", name=name), is_on=name == state.active),
            h.span(".fv-faint")[time_text(entry.cost.latency, entry.cost.hardware)],
            len(state.own) > 1
            and button("×", send("delete-schedule", name=name), "fv-plain", aria_label=f"Delete {name}"),
        ]
        for name, entry in state.own.items()
    )
    items = [
        h.h3["Your schedules"],
        schedules,
        h.hr,
        menu_item("Edit a copy", send("copy-schedule", name=state.active)),
        menu_item("Rename…", send("dialog", name="rename-schedule", about=state.active)),
        menu_item("Open a schedule file…", {"data-upload": True}),
        menu_item("Build one in step mode", send("step-mode", on=True)),
    ]
    return menu("schedule", "Schedule", state.active, items)


def banner(tab: Tab) -> h.Node:
    if tab.opened and tab.opened.save_error:
        text = f"Your work is not being saved: {tab.opened.save_error}. Download it to keep it."
        return h.div(".fv-banner", role="alert")[h.span[text], download("project", "project.json")]
    if tab.view == START and tab.library.store_error:
        text = f"Your projects cannot be listed: {tab.library.store_error}."
        return h.div(".fv-banner", role="alert")[h.span[text]]
    return None


def notice(tab: Tab) -> h.Node:
    if (shown := tab.notice) is None:
        return None
    offers = (button(each.label, send(each.command, each.selection, **each.options)) for each in shown.offers)
    return h.div(class_=["fv-notice", shown.tone], role="alert" if shown.tone == "refused" else None)[
        h.span[shown.text],
        offers,
        shown.tone == "refused" and button("×", send("dismiss"), "fv-plain", aria_label="Dismiss"),
    ]
