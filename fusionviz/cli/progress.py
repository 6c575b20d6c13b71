"""Shows the progress of long work in a terminal, and lets Ctrl+C stop a search with its best result."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from fusionviz.ir.hardware import Hardware
from fusionviz.render.units import time_text
from fusionviz.search.budget import SearchProgress

_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 5
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def search_progress(hardware: Hardware) -> Iterator[SearchProgress]:
    """Show a search's progress.

    While it runs, the first Ctrl+C stops the search and a second ends the command.
    """
    usual, interrupted = signal.getsignal(signal.SIGINT), threading.Event()
    may_listen = threading.current_thread() is threading.main_thread()
    drawn_at: float | None = None

    def interrupt(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, usual)

    def progress(share: float, latency: float | None) -> bool:
        nonlocal drawn_at
        if drawn_at is None and may_listen:
            signal.signal(signal.SIGINT, interrupt)
        if drawn_at is None or monotonic() - drawn_at > _REDRAW_SECONDS:
            drawn_at = monotonic()
            best = "nothing fits yet" if latency is None else f"best {time_text(latency, hardware)}"
            _draw(f"Searching, {share:.0%}: {best}. Ctrl+C stops with that.")
        return interrupted.is_set()

    try:
        yield progress
    finally:
        if drawn_at is not None:
            _draw("")
            if may_listen:
                signal.signal(signal.SIGINT, usual)


def _draw(text: str) -> None:
    if sys.stderr.isatty():
        print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)


@contextmanager
def share_progress(doing: str) -> Iterator[Callable[[float], None]]:
    """Show a percentage, redrawn in place on a terminal and otherwise printed every few seconds."""
    drawn_at, is_terminal = monotonic(), sys.stderr.isatty()

    def progress(share: float) -> None:
        nonlocal drawn_at
        if monotonic() - drawn_at > (_REDRAW_SECONDS if is_terminal else _LOG_SECONDS):
            drawn_at, text = monotonic(), f"{doing}, {share:.0%}"
            _draw(text) if is_terminal else print(text, file=sys.stderr, flush=True)

    try:
        yield progress
    finally:
        _draw("")
