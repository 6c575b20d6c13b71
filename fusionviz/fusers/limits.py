"""The limits that every fuser respects: the hardware's on a kernel, and the user's on its time."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from fusionviz.cost.protocol import CostModel
from fusionviz.ir.errors import ScheduleError, TileError, TooTangledError
from fusionviz.ir.schedule import Kernel

CYCLE = "the merge would make a cycle, since a path between them runs through another kernel"
OUT_OF_TIME = "the fuser had reached its time limit, or had been stopped"
_FAR_SLOWER = 1.5

_is_over: ContextVar[Callable[[], bool]] = ContextVar("is_over", default=lambda: False)


@contextmanager
def merging_until(is_over: Callable[[], bool]) -> Iterator[None]:
    """Once `is_over`, every merge has an obstacle, so a fuser soon ends with the kernels that it has."""
    token = _is_over.set(is_over)
    try:
        yield
    finally:
        _is_over.reset(token)


def is_out_of_time() -> bool:
    return _is_over.get()()


def obstacle(model: CostModel, ops: tuple[str, ...], stored: Collection[str] | None = None) -> str | None:
    """Why these ops cannot be one kernel on the hardware, or None if they can."""
    if is_out_of_time():
        return OUT_OF_TIME
    try:
        fits = fits_in(model, ops, model.hardware.core_capacity, stored)
    except ScheduleError as error:
        return f"the merged kernel could not run: {error}"
    return None if fits else "the merged kernel would not fit in fast memory with any tile"


def fits_in(model: CostModel, ops: tuple[str, ...], room: int, stored: Collection[str] | None = None) -> bool:
    """Whether some tile fits in `room` bytes of a core's fast memory, and in the core's registers."""

    def fits(kernel: Kernel) -> bool:
        cost = model.price_kernel(kernel, stored=stored)
        return cost.peak_fast_bytes <= room and "registers" not in dict(cost.overflows)

    # Trying the smallest tile nearly always answers the question, and is far quicker than choosing a tile.
    with suppress(TooTangledError, TileError):
        if fits(Kernel(ops, 1)):
            return True
    return fits(Kernel(ops))


def is_far_slower(model: CostModel, ops: tuple[str, ...], parts: Sequence[tuple[str, ...]]) -> bool:
    """Whether these ops as one kernel take half as long again as they do in `parts`."""
    allowed = model.price_kernel(Kernel(ops)).latency / _FAR_SLOWER
    # The floors nearly always answer the question, and need no tiles.
    return allowed > sum(map(model.least_latency, parts)) and allowed > sum(
        model.price_kernel(Kernel(part)).latency for part in parts
    )
