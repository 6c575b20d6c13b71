"""A kernel's latency over its tile's rows and columns."""

from dataclasses import replace

from fusionviz.analysis.comparison import Entry
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import KernelCost
from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.tensor import Shape

_MOST_SIZES = 9


def tile_grid(model: CostModel, entry: Entry, index: int) -> list[list[tuple[Shape, KernelCost | None]]]:
    """Rows of tiles with their costs, or None for a tile that cannot be used.

    Only the last two axes vary. The other axes, the depths and the split stay as they are. The sizes lie
    around the automatic tile, so that the grid stays put when one of its tiles is chosen.
    """
    kernel, priced = entry.flow.kernels[index], entry.cost.kernels[index]
    placement, order = entry.flow.placements()[index], kernel.order if isinstance(kernel.order, str) else None
    limits = model.largest_tile(model.hardware) or (1, *priced.extents)[-2:]
    try:
        middle = model.price_placed(replace(kernel, tile=None), placement).tile
    except ScheduleError:
        middle = priced.tile
    rows, columns = map(_sizes, limits, (1, *middle)[-2:], (1, *priced.tile)[-2:])

    def cell(row: int, column: int) -> tuple[Shape, KernelCost | None]:
        tile = (*priced.tile[:-2], row, column)[-len(priced.tile) :]
        stock = tile == priced.tile and kernel.stock  # Any other tile makes the kernel the user's own.
        try:
            tiled = replace(priced.pinned(kernel), tile=tile, order=order, stock=stock)
            return tile, model.price_placed(tiled, placement)
        except ScheduleError:
            return tile, None

    return [[cell(row, column) for column in columns] for row in rows]


def _sizes(extent: int, middle: int, current: int) -> list[int]:
    powers = [2**power for power in range(extent.bit_length()) if 2**power < extent]
    nearest = sorted(powers, key=lambda size: max(size / middle, middle / size))
    return sorted({*nearest[: _MOST_SIZES - 1], max(extent, 1), current})
