"""The hardware's limits on a kernel, which every fuser respects."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from fusionviz.cost.protocol import CostModel
from fusionviz.ir.errors import ScheduleError, TileError, TooTangledError
from fusionviz.ir.schedule import Kernel

CYCLE = "the merge would make a cycle, since a path between them runs through another kernel"
_FAR_SLOWER = 1.5


def obstacle(model: CostModel, ops: tuple[str, ...], stored: Collection[str] | None = None) -> str | None:
    """Why these ops cannot be one kernel on the hardware, or None if they can."""
    try:
        fits = fits_in(model, ops, model.hardware.core_capacity, stored)
    except ScheduleError as error:
        return f"the merged kernel could not run: {error}"
    return None if fits else "the merged kernel would not fit in fast memory with any tile"


def fits_in(model: CostModel, ops: tuple[str, ...], room: int, stored: Collection[str] | None = None) -> bool:
    """Whether some tile fits in `room` bytes of a core's fast memory, and in the core's registers."""

    def fits(kernel: Kernel) -> bool:
        cost = model.price_kernel(kernel, stored=stored)
        return cost.needed_fast_bytes <= room and "registers" not in dict(cost.overflows)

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
