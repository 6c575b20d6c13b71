"""The table of commands, and how a message from the browser runs one."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from fusionviz.ir.errors import FusionvizError
from fusionviz.render.units import sentence
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.tab import FieldProblem, Tab

Command = TypeVar("Command", bound=Callable[..., None])

COMMANDS: dict[str, Callable[..., None]] = {}
"""Each takes the tab, then the message's options as keyword arguments."""


def command(name: str) -> Callable[[Command], Command]:
    def register(function: Command) -> Command:
        COMMANDS[name] = function
        return function

    return register


def run_message(tab: Tab, message: Mapping[str, Any]) -> None:
    """Run the message's `command` with its `options` and `selection`.

    A refusal leaves the work as it was. It is shown beside the message's `field`, or else as a notice.
    """
    if message["command"] == "refresh":  # It only asks for an answer, so it must leave the notice alone.
        return
    options = message.get("options") or {}
    if (given := message.get("selection")) is not None:
        tab.selection = Selection(
            tuple(dict.fromkeys(given["ops"])), given.get("kernel"), given.get("tensor")
        )
    tab.drop_stale_selection()
    tab.notice = tab.problem = None
    try:
        COMMANDS[message["command"]](tab, **options)
    except FusionvizError as refusal:
        if key := message.get("field"):
            tab.problem = key, FieldProblem(_as_sentence(str(refusal)), options.get("value"))
        else:
            tab.notice = Notice(str(refusal), "refused")
    except Exception as error:  # A fault in one command must not end the visit.
        logging.getLogger(__name__).exception("the command %r failed", message["command"])
        tab.notice = Notice(f"That failed, through a fault in fusionviz: {error!r}", "refused")
    tab.drop_stale_selection()


def _as_sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else sentence(text)
