"""The limits that every fuser keeps, whatever its own rules allow."""

from collections.abc import Collection
from contextlib import suppress

from fusionviz.cost.protocol import CostModel
from fusionviz.ir.errors import ScheduleError, TileError, TooTangledError
from fusionviz.ir.schedule import Kernel

CYCLE = "the merge would make a cycle, since a path between them runs through another kernel"


def obstacle(model: CostModel, ops: tuple[str, ...], stored: Collection[str] | None = None) -> str | None:
    """Why these ops cannot be one kernel on the hardware; None if they can."""
    try:
        fits = fits_in(model, ops, model.hardware.core_capacity, stored)
    except ScheduleError as error:
        return f"the merged kernel could not run: {error}"
    return None if fits else "the merged kernel would not fit in fast memory with any tile"


def fits_in(model: CostModel, ops: tuple[str, ...], room: int, stored: Collection[str] | None = None) -> bool:
    """Whether some tile fits in `room` of a core's fast memory, and in its registers."""

    def fits(kernel: Kernel) -> bool:
        cost = model.price_kernel(kernel, stored=stored)
        return cost.peak_fast_bytes <= room and "registers" not in dict(cost.overflows)

    # The least tile nearly always settles it, and costs far less than a search.
    with suppress(TooTangledError, TileError):
        if fits(Kernel(ops, 1)):
            return True
    return fits(Kernel(ops))
