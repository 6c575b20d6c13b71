"""What every view has: the header with its menus, the warning about unsaved work, and the notice."""

import htpy as h

from fusionviz.importers.model_file import named_dims, pinned_shapes
from fusionviz.render.compare.ranking import latency_text
from fusionviz.ui.elements import button, download, menu, menu_item, send
from fusionviz.ui.views.device_menu import device_menu
from fusionviz.workspace.open_project import OpenProject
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
    opened = tab.project
    status = "saved" if opened.is_saved else "not saved" if opened.save_error else "saving"
    tooltip = "Every edit is saved by itself. “Saved” means that it is on the disk."
    return h.span(".fv-saved", data_status=status, title=tooltip)[status]


def _project_menu(tab: Tab) -> h.Element:
    row, graph = tab.project.row, tab.graph
    has_dims = bool(named_dims(graph) or pinned_shapes(graph))
    items = [
        menu_item("All projects, lessons and examples", send("view", name=START)),
        menu_item("Open a file…", {"data-upload": True}),
        menu_item("Type a graph in PyTorch", send("open-text")),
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
            h.span(".fv-faint")[latency_text(entry.cost)],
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
    """Every project that cannot be saved is named, whichever one the tab shows."""
    if failed := [each for each in tab.library.unsaved if each.save_error]:
        return [_unsaved_banner(tab, each) for each in failed]
    if tab.view == START and tab.library.store_error:
        text = f"Your projects cannot be listed: {tab.library.store_error}."
        return h.div(".fv-banner", role="alert")[h.span[text]]
    return None


def _unsaved_banner(tab: Tab, opened: OpenProject) -> h.Element:
    if opened is tab.opened:
        work, advice = "Your work", "Download it to keep it."
        action = download("project", "project.json")
    else:
        work, advice = f"Your work on “{opened.row.name}”", "Open it to download it."
        action = button(f"Open “{opened.row.name}”", send("open-project", project_id=opened.row.id))
    text = f"{work} is not being saved: {opened.save_error}. {advice}"
    return h.div(".fv-banner", role="alert", data_key=opened.row.id)[h.span[text], action]


def notice(tab: Tab) -> h.Node:
    if (shown := tab.notice) is None:
        return None
    latest = tab.opened and tab.workspace.present.id
    offers = (
        button(each.label, send(each.command, each.selection, **each.options))
        for each in shown.offers
        if each.options.get("change", latest) == latest
    )
    return h.div(class_=["fv-notice", shown.tone], role="alert" if shown.tone == "refused" else None)[
        h.span[shown.text],
        offers,
        shown.tone == "refused" and button("×", send("dismiss"), "fv-plain", aria_label="Dismiss"),
        bool(shown.details) and h.ul(tabindex=0)[(h.li[each] for each in shown.details)],
    ]
