"""Python runs one thread at a time, so background work stands back while any visitor's page is drawn."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition

_LONGEST_WAIT_SECONDS = 0.5
"""Then it takes one more step, so that a busy server still gets its work done."""

_changed = Condition()
_drawing = 0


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
    if _drawing:
        with _changed:
            _changed.wait_for(lambda: not _drawing, _LONGEST_WAIT_SECONDS)
