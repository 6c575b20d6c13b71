"""Everything that a tab shows, as named parts: HTML for the page's regions, and data for its drawings."""

import logging
from dataclasses import asdict
from typing import Any

import htpy as h

from fusionviz.analysis.breakdown import Breakdown
from fusionviz.analysis.finder import find_ops
from fusionviz.render.explore.timeline import timeline_data
from fusionviz.render.graph.folding import scope_key
from fusionviz.render.graph.marks import Pane, pane_marks
from fusionviz.ui.views import (
    compare,
    dialogs,
    editor,
    explore,
    export,
    hardware,
    header,
    slides,
    stage,
    start,
    step_mode,
)
from fusionviz.ui.views.scene import Scene
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.jobs import FAULT
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.tab import START, Choices, Tab

_REGIONS = (
    *("header", "banner", "totals", "notice", "dialog", "sheet"),
    *("ranking", "breadcrumb", "tools", "actions", "legend", "panel", "dock"),
    *("editor-head", "editor-foot", "slides"),
)
_SHEETS = {START: start.start_screen, "hardware": hardware.hardware_view, "export": export.export_view}


def page_parts(tab: Tab) -> dict[str, Any]:
    try:
        return _parts(tab)
    except Exception:  # A fault in one view must leave the way to the others, and to the work, open.
        logging.getLogger(__name__).exception("the %s view could not be drawn", tab.view)
        tab.view, tab.choices, tab.dialog = START, Choices(), None
        tab.select(Selection())
        tab.notice = Notice(f"That could not be shown, through {FAULT}.", "refused")
        return _parts(tab)


def _parts(tab: Tab) -> dict[str, Any]:
    tab.drop_stale_selection()
    regions: dict[str, h.Node] = {
        "header": header.header(tab),
        "banner": header.banner(tab),
        "notice": header.notice(tab),
        "dialog": dialogs.dialog(tab),
        "editor-head": editor.head(tab),
        "editor-foot": editor.foot(tab),
    }
    parts: dict[str, Any] = {
        "view": tab.view,
        "project": tab.opened and {"id": tab.opened.row.id, "name": tab.opened.row.name},
        "module": tab.opened and scope_key(tab.graph_view.focus),
        "latency": tab.state.cost.latency if tab.opened else None,
        "text": editor.text_data(tab),
        "selection": {"serial": tab.selection_serial} | asdict(tab.selection),
    }
    if tab.view in _SHEETS:
        regions["sheet"] = _SHEETS[tab.view](tab)
        regions["totals"] = tab.view != START and stage.totals(tab, None)
    else:
        scene = _scene(tab)
        regions |= {
            "totals": stage.totals(tab, scene.totals),
            "ranking": scene.ranking,
            "panel": scene.panel,
            "dock": scene.dock,
            "actions": scene.actions,
        }
        parts |= _drawing(tab, scene)
        regions |= {
            "breadcrumb": stage.breadcrumb(tab, tab.project.row.name),
            "tools": stage.tools(tab),
            "legend": stage.legend(tab),
            "slides": tab.is_editing and slides.strip(tab),
        }
    return parts | {f"region:{name}": str(h.fragment[regions.get(name)]) for name in _REGIONS}


def late_parts(tab: Tab) -> dict[str, Any]:
    """The parts that may follow the picture by a moment."""
    if tab.opened is None or not tab.is_editing or tab.choices.dock != "timeline":
        return {}
    entry = tab.state.entry
    return {"timeline": tab.memo("timeline", tab.state, lambda: timeline_data(entry))}


def is_working(tab: Tab) -> bool:
    """Whether background work on the tab's project is under way."""
    if tab.opened is None:
        return False
    return bool(tab.state.pending_fusers) or any(run.job.is_running for run in tab.opened.runs.values())


def _scene(tab: Tab) -> Scene:
    if tab.view == "compare":
        return compare.compare_scene(tab)
    return step_mode.step_scene(tab) if tab.is_stepping else explore.explore_scene(tab)


def _drawing(tab: Tab, scene: Scene) -> dict[str, Any]:
    state, view, query = tab.state, tab.graph_view, tab.choices.query
    view.reveal(scene.marked[:1])
    drawing = view.drawing(state)

    def marks(pane: Pane) -> dict[str, Any]:
        breakdown = state.breakdown if pane.entry is state.entry else None
        if pane.entry and not breakdown:
            breakdown = Breakdown(pane.entry, state.bench.op_facts)
        return pane_marks(tab.graph, pane, breakdown, drawing.nodes, drawing.edges, tab.choices.colouring)

    key = scene.key, drawing, tab.choices.colouring
    found = tab.memo("found", (state.bench, query), lambda: find_ops(tab.graph, query))
    return {
        "geometry": drawing.geometry,
        "subject": f"{tab.project.row.id} {view.fold} {tab.graph.text and tab.graph.fingerprint}",
        "panes": tab.memo("panes", key, lambda: [marks(pane) for pane in scene.panes()]),
        "marked": list(scene.marked or (tab.notice.marked if tab.notice else ()) or found),
        "focus": {"serial": tab.focus_serial, "key": scope_key(view.focus)},
        "isEditing": tab.is_editing,
        "dock": tab.choices.dock if tab.is_editing else None,
        "selectedKernels": tab.selected_kernels(),
    }
