"""Everything that the canvas shows of a session, as plain data."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from fusionviz.analysis.comparison import price_entry
from fusionviz.render.explore.figures import selection_spans
from fusionviz.render.explore.inspector import advice_panel, edge_panel, group_panel, kernel_panel
from fusionviz.render.explore.listings import costliest_panel, found_panel
from fusionviz.render.explore.totals import totals
from fusionviz.render.graph import scenes
from fusionviz.render.graph.marks import COLOURINGS, Marks, drawn_marks
from fusionviz.render.units import STYLE_NOTE, count_text, rules_note
from fusionviz.workspace.looking import FOLDS
from fusionviz.workspace.session import Session
from fusionviz.workspace.studies import Mode


def canvas_view(session: Session, has: Mapping[str, Any], is_ahead: bool) -> dict[str, Any]:
    """What is large is left out once the browser says that it `has` it."""
    workspace, look, scene = session.workspace, session.look, _scene(session)
    state, before, graph = workspace.state, workspace.before, session.graph
    look.reveal(scene.get("marked", ())[:1])
    drawing = look.drawing(state)
    for pane in scene["panes"]:
        pane["marks"] = drawn_marks(graph, pane["marks"], drawing.nodes, drawing.edges, look.colouring)
    has_work = workspace.can_undo or workspace.can_redo
    return (
        {
            "identity": session.identity,
            "acknowledged": session.acknowledged,
            "isAhead": is_ahead,
            "parcel": session.keeper.parcel(state.project, has.get("kept"), not is_ahead)
            if has_work
            else None,
            "drawing": drawing.serial,
            "geometry": None if has.get("drawn") == drawing.serial else drawing.geometry,
            "subject": f"{graph.fingerprint} {look.fold}",
            "title": f"{graph.name} · {count_text(len(graph.ops), 'op')} · {state.project.hardware.name}"
            + f" · as {graph.what_if_dtype}" * bool(graph.what_if_dtype),
            "latency": state.cost.latency,
            "totals": totals((state.cost, state.fusers), (before.cost, before.fusers) if before else None),
            "rulesNote": rules_note(graph),
            "styleNote": STYLE_NOTE,
            "editable": session.studies.mode is Mode.EDIT,
            "choices": {"fold": (look.fold, FOLDS), "colour": (look.colouring, COLOURINGS)},
            "repeating": session.repeats_edits,
            "selection": asdict(session.selection),
            "selectionSerial": session.selection_serial,
            "verdicts": _verdicts(session),
            "notice": session.notice and asdict(session.notice),
            "marked": session.notice.marked if session.notice else look.found * (look.listing == "found"),
            "spans": {},
            "canUndo": workspace.can_undo,
            "canRedo": workspace.can_redo,
        }
        | scene
        | _listing(session)
    )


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
    kernels = session.selected_kernels()
    return {
        "panes": [{"marks": Marks.of(state.entry)}],
        "panel": _panel(session, kernels) if kernels and not session.look.listing else None,
        "spans": selection_spans(state.cost, kernels),
    }


def _listing(session: Session) -> dict[str, Any]:
    state, look = session.workspace.state, session.look
    if look.listing == "advice":
        return {"panel": advice_panel(state.advice, state.cost)}
    if look.listing == "costliest":
        return {"panel": costliest_panel(session.graph, state.cost)}
    return {"panel": found_panel(session.graph, look.found)} if look.listing else {}


def _panel(session: Session, kernels: list[int]) -> dict[str, Any]:
    state = session.workspace.state
    if session.selection.tensor is not None:
        return edge_panel(state.bench.model, state.project.schedule, session.selection.tensor, kernels[0])
    if len(kernels) > 1:
        return group_panel(state.bench.model, state.entry, kernels, state.colours)
    return kernel_panel(state.flow, state.cost, kernels[0]) | {"colour": state.colours[kernels[0]]}


def _verdicts(session: Session) -> list[dict[str, Any]] | None:
    """For an edge between two ops, or any two ops."""
    ops = session.selected_ops()
    is_asked = len(ops) == 2 and not session.look.listing
    return scenes.verdicts(session.workspace.state.fusers, *ops) if is_asked else None
