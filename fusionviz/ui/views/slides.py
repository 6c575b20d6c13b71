"""The slides of a demonstration, as their author sees them."""

import htpy as h

from fusionviz.render.compare.ranking import latency_text
from fusionviz.render.units import count_text
from fusionviz.ui.elements import button, download, hint, menu, menu_item, send, toggle
from fusionviz.workspace.tab import Tab


def add_button() -> h.Element:
    meaning = "Keep this schedule with a caption, as one step of a demonstration that opens with no server"
    return button("Add slide", send("dialog", name="caption"), title=meaning)


def strip(tab: Tab) -> h.Node:
    """Above the graph, once there is a slide."""
    if not (slides := tab.state.project.slides):
        return None
    return [
        h.ol(aria_label="Slides")[(_slide(tab, place) for place in range(len(slides)))],
        add_button(),
        download("slides", "html", "fv-primary"),
    ]


def _slide(tab: Tab, place: int) -> h.Element:
    state, number = tab.state, place + 1
    name, caption = state.project.slides[place]
    face = [h.span[f"{number}. {caption}"], h.small[latency_text(state.own[name].cost)]]
    items = [
        menu_item("Edit the caption…", send("dialog", name="caption", about=name)),
        state.own[name].schedule != state.entry.schedule
        and menu_item("Replace with the schedule in view", send("replace-slide", name=name)),
        place > 0 and menu_item("Move earlier", send("move-slide", name=name, by=-1)),
        number < len(state.project.slides) and menu_item("Move later", send("move-slide", name=name, by=1)),
        menu_item("Delete", send("delete-schedule", name=name)),
    ]
    return h.li[
        toggle(face, send("switch-schedule", name=name), name == state.active, title=caption),
        menu(f"slide-{number}", f"Change slide {number}", None, items),
    ]


def slides_card(tab: Tab) -> h.Element:
    """For the Export view."""
    if count := len(tab.state.project.slides):
        text = f"The HTML file plays your {count_text(count, 'slide')} with the arrow keys."
        action = download("slides", "html")
    else:
        text = "To make a demonstration for the HTML file, press “Add slide” above the graph at each step."
        action = button("Go to the graph", send("view", name="explore"))
    return h.section(".fv-card")[h.h2["Slides"], hint(text), action]
