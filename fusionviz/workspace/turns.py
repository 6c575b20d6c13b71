"""Python runs one thread at a time, so background work stands back while any visitor's page is drawn.

It also takes turns among itself: each busy thread adds to every wait of the server's for the interpreter.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, get_ident
from time import monotonic, sleep

_LONGEST_WAIT_SECONDS = 0.5
"""Then it takes one more step, so that a busy server still gets its work done."""
_TURN_SECONDS = 0.03

_changed = Condition()
_drawing = 0
_turn = (0, 0.0)
"""The thread whose turn it is, and when that ends."""
_booked_until = 0.0


@contextmanager
def drawing() -> Iterator[None]:
    global _drawing
    with _changed:
        _drawing += 1
    try:
        yield
    finally:
        with _changed:
            _drawing -= 1
            _changed.notify_all()


def stand_back() -> None:
    global _turn, _booked_until
    if _turn[0] != get_ident() or monotonic() > _turn[1]:
        # A turn is a booked stretch of time, not a lock, so a thread that never comes back holds up no one.
        with _changed:
            start = max(_booked_until, monotonic())
            _booked_until = start + _TURN_SECONDS
        sleep(max(start - monotonic(), 0))
        _turn = get_ident(), start + _TURN_SECONDS
    if _drawing:
        with _changed:
            _changed.wait_for(lambda: not _drawing, _LONGEST_WAIT_SECONDS)
