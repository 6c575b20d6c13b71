"""The table of commands, and how a message from the browser runs one."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, TypeVar

from fusionviz.ir.errors import FusionvizError
from fusionviz.render.labels import with_labels
from fusionviz.render.units import sentence
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.jobs import FAULT
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.stored_project import Receipt
from fusionviz.workspace.tab import Choices, FieldProblem, Tab

Command = TypeVar("Command", bound=Callable[..., None])

COMMANDS: dict[str, Callable[..., None]] = {}
"""Each takes the tab, then the message's options as keyword arguments."""
VIEW_COMMANDS = {"refresh"}
"""The commands that change only what a tab shows. No work is lost if one of them is."""


def command(name: str) -> Callable[[Command], Command]:
    def register(function: Command) -> Command:
        COMMANDS[name] = function
        return function

    return register


def view_command(name: str) -> Callable[[Command], Command]:
    VIEW_COMMANDS.add(name)
    return command(name)


def run_message(tab: Tab, message: Mapping[str, Any]) -> None:
    """Run the message's `command` with its `options` and `selection`, unless it has been run before.

    A browser names its `tab` and gives each message a `number`. A project that the message changes keeps a
    receipt, so that the message takes effect only once however often it is sent.
    """
    sender, number, opened = message.get("tab"), message.get("number"), tab.opened
    if not (sender and number and opened):
        _run(tab, message)
    elif (receipt := opened.receipts.get(sender)) and number <= receipt.number:
        tab.view, tab.choices = receipt.view, Choices.from_data(receipt.choices)
    else:
        version = opened.version
        _run(tab, message)
        if opened.version != version:
            opened.add_receipt(sender, Receipt(number, tab.view, asdict(tab.choices)))


def _run(tab: Tab, message: Mapping[str, Any]) -> None:
    """A refusal leaves the work as it was. It is shown beside the message's `field`, or else as a notice."""
    if message["command"] == "refresh":  # It only asks for an answer, so it must leave the notice alone.
        return
    options = message.get("options") or {}
    if (given := message.get("selection")) is not None:
        tab.selection = Selection(
            tuple(dict.fromkeys(given["ops"])), given.get("kernel"), given.get("tensor")
        )
    tab.drop_stale_selection()
    if message["command"] != "resume":  # A new server may have something to say to the tab that returns.
        tab.notice = tab.problem = None
    try:
        COMMANDS[message["command"]](tab, **options)
    except FusionvizError as refusal:
        if key := message.get("field"):
            tab.problem = key, FieldProblem(_as_sentence(str(refusal)), options.get("value"))
        else:
            tab.notice = Notice(_as_sentence(str(refusal)), "refused")
    except Exception:  # A fault in one command must not end the visit.
        logging.getLogger(__name__).exception("the command %r failed", message["command"])
        tab.notice = Notice(f"That failed, through {FAULT}.", "refused")
    tab.drop_stale_selection()


def _as_sentence(text: str) -> str:
    """A message that starts with a file's name is about that file, and keeps its spelling and its keys."""
    if re.match(r"[^:]*[./]\w+: ", text) and not text.endswith("."):
        return text if text.endswith("?") else f"{text}."
    return with_labels(text if text.endswith((".", "?")) else sentence(text))
