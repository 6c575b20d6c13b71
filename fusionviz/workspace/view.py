"""Everything that the canvas shows of a session, as plain data."""

import secrets
from dataclasses import asdict
from typing import Any

from fusionviz.analysis.comparison import price_entry
from fusionviz.ir.graph import Graph
from fusionviz.render import scenes
from fusionviz.render.engine import LayoutError
from fusionviz.render.figures import selection_spans
from fusionviz.render.inspector import advice_panel, edge_panel, group_panel, kernel_panel
from fusionviz.render.layout import lay_out
from fusionviz.render.marks import schedule_marks
from fusionviz.render.totals import totals
from fusionviz.render.units import STYLE_NOTE, count_text, rules_note
from fusionviz.workspace.session import Session
from fusionviz.workspace.studies import Mode


class Drawing:
    """A graph's layout, made once and known to the browser by its `serial`."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.serial = graph, secrets.token_hex(8)
        try:
            self.geometry = lay_out(graph)
        except LayoutError as error:
            self.geometry = {"error": str(error)}


def canvas_view(session: Session, drawing: Drawing, drawn: str | None) -> dict[str, Any]:
    """The geometry is large, so it is left out once the browser says that it has `drawn` it."""
    workspace = session.workspace
    state, before, graph = workspace.state, workspace.before, session.graph
    return {
        "acknowledged": session.acknowledged,
        "drawing": drawing.serial,
        "geometry": None if drawn == drawing.serial else drawing.geometry,
        "title": f"{graph.name} · {count_text(len(graph.ops), 'op')} · {state.project.hardware.name}"
        + f" · as {graph.what_if_dtype}" * bool(graph.what_if_dtype),
        "latency": state.cost.latency,
        "totals": totals((state.cost, state.fusers), (before.cost, before.fusers) if before else None),
        "rulesNote": rules_note(graph),
        "styleNote": STYLE_NOTE,
        "editable": session.studies.mode is Mode.EDIT,
        "selection": asdict(session.selection),
        "selectionSerial": session.selection_serial,
        "verdicts": _verdicts(session),
        "notice": session.notice and asdict(session.notice),
        "marked": session.notice.marked if session.notice else (),
        "spans": {},
        "canUndo": workspace.can_undo,
        "canRedo": workspace.can_redo,
    } | _scene(session)


def _scene(session: Session) -> dict[str, Any]:
    state, studies = session.workspace.state, session.studies
    if studies.mode is Mode.PAIR:
        sides = [(name, state.entries[name]) for name in studies.pair(state)]
        return scenes.pair_scene(sides, state.entry, session.selection.ops)
    if studies.mode is Mode.REPLAY:
        name, entry, decisions, played = studies.replay(state)
        final = totals((entry.cost, state.fusers), None, latency_label=f"Latency of {name}")
        return scenes.replay_scene(name, entry, decisions, played) | {"totals": final}
    if studies.mode is Mode.STEP:
        episode = studies.episode(state)
        return scenes.step_scene(
            episode, price_entry(state.bench.model, episode.schedule), studies.dropped_steps
        )
    return {
        "panes": [{"marks": schedule_marks(state.flow, state.cost)}],
        "panel": _panel(session),
        "spans": selection_spans(state.cost, session.selected_kernels()),
    }


def _panel(session: Session) -> dict[str, Any] | None:
    state, kernels = session.workspace.state, session.selected_kernels()
    if session.is_advising:
        return advice_panel(state.advice, state.cost)
    if not kernels:
        return None
    if session.selection.tensor is not None:
        return edge_panel(state.bench.model, state.project.schedule, session.selection.tensor, kernels[0])
    if len(kernels) > 1:
        return group_panel(state.flow, state.cost, kernels)
    return kernel_panel(state.flow, state.cost, kernels[0])


def _verdicts(session: Session) -> list[dict[str, Any]] | None:
    """For an edge between two ops, or any two ops."""
    ops = session.selected_ops()
    is_asked = len(ops) == 2 and not session.is_advising
    return scenes.verdicts(session.workspace.state.fusers, *ops) if is_asked else None
