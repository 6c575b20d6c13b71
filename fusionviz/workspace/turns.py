"""Keeps background work from slowing the page down.

Python runs one thread at a time. Background jobs therefore pause while any tab is being answered, and take
turns among themselves, because each busy thread lengthens every wait for the interpreter.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, get_ident
from time import monotonic, sleep

_LONGEST_PAUSE_SECONDS = 0.5
"""After this long a job takes one more step, so that a busy server still finishes its jobs."""
_TURN_SECONDS = 0.03

_changed = Condition()
_tabs_being_answered = 0
_turn = (0, 0.0)
"""The thread whose turn it is, and the time at which that turn ends."""
_booked_until = 0.0


@contextmanager
def foreground() -> Iterator[None]:
    """Background jobs pause at their next checkpoint until this block ends."""
    global _tabs_being_answered
    with _changed:
        _tabs_being_answered += 1
    try:
        yield
    finally:
        with _changed:
            _tabs_being_answered -= 1
            _changed.notify_all()


def wait_for_turn() -> None:
    """Called by a background job every few milliseconds."""
    global _turn, _booked_until
    if _turn[0] != get_ident() or monotonic() > _turn[1]:
        # A turn is a booked stretch of time, not a lock, so a thread that never comes back holds up no one.
        with _changed:
            start = max(_booked_until, monotonic())
            _booked_until = start + _TURN_SECONDS
        sleep(max(start - monotonic(), 0))
        _turn = get_ident(), start + _TURN_SECONDS
    if _tabs_being_answered:
        with _changed:
            _changed.wait_for(lambda: not _tabs_being_answered, _LONGEST_PAUSE_SECONDS)
