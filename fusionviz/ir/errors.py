"""Errors that a user can cause. Their messages name the place and the cause, and are shown as they are."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class FusionvizError(ValueError):
    """Bad input of any kind."""


class GraphError(FusionvizError):
    """A graph that cannot be built."""


class ShapeMismatchError(GraphError):
    """Operands whose shapes contradict each other."""


class HardwareError(FusionvizError):
    """Hardware that is unknown or has an impossible figure."""


class ScheduleError(FusionvizError):
    """A schedule that cannot run on its graph."""

    kernel: int = -1
    """The index of the kernel at fault, where pricing has found one."""


class TileError(ScheduleError):
    """A tile, depth or traversal order that does not suit its kernel, where an automatic one would."""


class TooTangledError(ScheduleError):
    """A kernel that requires more distinct regions of one tensor than can be priced in reasonable time."""


class RunError(FusionvizError):
    """A schedule that can be priced but not run: an op has no known arithmetic, or the work is too large."""


class FormatError(FusionvizError):
    """A file that cannot be read or written."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of the message of any user error raised inside."""
    try:
        yield
    except FusionvizError as error:
        error.args = (f"{place}: {error}",)
        raise


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not a known `what`, with the nearest right name or a short list."""
    choices = list(known)
    message = f"unknown {what} {name!r}"
    folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(name.casefold(), folded, n=1):
        return f"{message}; did you mean {folded[nearest[0]]!r}?"
    return f"{message}; choose from {', '.join(choices)}" if 0 < len(choices) <= 16 else message


def listing(names: Iterable[str], most: int = 5) -> str:
    """Quote a few names for a message and count the rest."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
