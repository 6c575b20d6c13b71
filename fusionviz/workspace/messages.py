"""What the canvas sends, applied to a session."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from fusionviz.edits import WouldCycleError
from fusionviz.edits.repeating import Repeated
from fusionviz.formats.model_file import with_saved_source
from fusionviz.ir.errors import FusionvizError
from fusionviz.render.explore.listings import find_ops
from fusionviz.render.units import count_text
from fusionviz.workspace.commands import Selection, repeat_last_edit, run_command
from fusionviz.workspace.improving import Improvement
from fusionviz.workspace.packing import read_kept
from fusionviz.workspace.session import Notice, Session

Options = Mapping[str, Any]

_KEEP_LISTING = ("follow-advice", "undo", "redo", "show", "open", "close", "fold", "colour")
_NOT_EDITS = ("undo", "redo", "continue", "extract")
_sessions: "WeakValueDictionary[str, Session]" = WeakValueDictionary()


def receive(session: Session, messages: Sequence[Mapping[str, Any]]) -> None:
    """Apply numbered messages, each once however often it is sent."""
    with session.lock:
        _sessions[session.identity] = session
        for message in messages:
            if message["number"] > session.acknowledged:
                session.acknowledged = message["number"]
                _apply(session, message["command"], message["selection"], message.get("options") or {})


def _apply(session: Session, command: str, given: Options, options: Options) -> None:
    session.selection = Selection(tuple(given["ops"]), given.get("kernel"), given.get("tensor"))
    session.drop_stale_selection()
    session.notice = None
    if command not in _KEEP_LISTING:
        session.look.listing = None
    try:
        if command in _OTHERS:
            _OTHERS[command](session, options)
        else:
            _edit(session, command, options)
    except WouldCycleError as cycle:
        label = f"Include the {count_text(len(cycle.between), 'op')} between"
        offer = {"label": label, "command": command, "selection": given, "options": {"between": True}}
        session.notice = Notice(str(cycle), "refused", offer if command == "group" else None, cycle.between)
    except FusionvizError as refusal:
        session.notice = Notice(str(refusal), "refused")
    session.drop_stale_selection()


def _edit(session: Session, command: str, options: Options) -> None:
    session.error = None
    ops, before = session.selection.ops, session.workspace.state
    repeats = session.look.scopes if session.repeats_edits else None
    repeated = run_command(session.workspace, command, session.selection, options, repeats)
    if command == "extract":
        session.select(Selection())
        session.notice = Notice("The selection is now the graph. Undo brings the whole back.")
    elif repeated:
        _report(session, repeated)
    elif session.workspace.state is not before and command not in _NOT_EDITS and ops:
        _offer_repeats(session, ops)


def _offer_repeats(session: Session, ops: tuple[str, ...]) -> None:
    if others := session.look.scopes.repeats_of(ops[0])[1:]:
        offer = {"label": "Apply to every repeat", "command": "repeat", "selection": {"ops": ops}}
        session.notice = Notice(
            f"{count_text(len(others), 'other block')} could take this edit.", offer=offer
        )


def _report(session: Session, repeated: Repeated) -> None:
    text = (
        f"Made in {count_text(repeated.made, 'repeat')} too."
        if repeated.made
        else "No repeat took this edit."
    )
    session.notice = Notice(
        text + f" A lock or a cycle stopped it in {repeated.skipped}." * bool(repeated.skipped)
    )


def _improve(session: Session, options: Options) -> None:
    session.improvement = session.improvement or Improvement(session.workspace.state)
    session.notice = Notice("Searching from your schedule. Locked kernels stay as they are.")


def _find(session: Session, options: Options) -> None:
    look = session.look
    look.found = find_ops(session.graph, options["query"])
    look.listing = "found" if options["query"].strip() else None


def _find_next(session: Session, options: Options) -> None:
    _find(session, options)
    if found := session.look.found:
        now = next((found.index(name) for name in session.selection.ops[:1] if name in found), None)
        session.select(Selection((found[0 if now is None else (now + options["step"]) % len(found)],)))


def _next_kernel(session: Session, options: Options) -> None:
    now, count = session.selected_kernels(), len(session.workspace.state.cost.kernels)
    session.select_kernel((now[0] + options["step"]) % count if now else 0)


def _open(session: Session, options: Options) -> None:
    session.look.opened |= {options["key"]}


def _close(session: Session, options: Options) -> None:
    session.look.close_around(session.workspace.state, session.selection.ops)


def _restore(session: Session, options: Options) -> None:
    """What the server opened stays one undo away; but a link that was just followed goes on top."""
    workspace, opened = session.workspace, session.workspace.project
    if (earlier := _sessions.get(options["identity"])) is not None and earlier is not session:
        workspace.take_history(earlier.workspace)
    else:
        kept = read_kept(options["graph"], options["work"])
        if kept.graph == opened.graph:
            kept = replace(kept, graph=opened.graph)
        elif session.may_read_files:
            kept = replace(kept, graph=with_saved_source(kept.graph, Path()))
        workspace.open(kept)
    if session.came_by_link:
        workspace.open(opened)
    else:
        session.select(Selection())
        session.notice = Notice("This tab's work is back.")


_OTHERS: dict[str, Callable[[Session, Options], object]] = {
    "select": lambda session, options: None,
    "show": lambda session, options: session.select(session.selection),
    "list": lambda session, options: setattr(session.look, "listing", options["what"]),
    "colour": lambda session, options: setattr(session.look, "colouring", options["by"]),
    "fold": lambda session, options: session.look.set_fold(options["by"]),
    "repeating": lambda session, options: setattr(session, "repeats_edits", not session.repeats_edits),
    "repeat": lambda session, options: _report(
        session, repeat_last_edit(session.workspace, session.look.scopes)
    ),
    "improve": _improve,
    "find": _find,
    "find-next": _find_next,
    "next-kernel": _next_kernel,
    "open": _open,
    "close": _close,
    "restore": _restore,
}
