"""A kernel's latency over its tile's rows and columns, as a table of buttons."""

import json
from dataclasses import replace
from html import escape

from fusionviz.analysis.comparison import Entry
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import KernelCost
from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.tensor import Shape
from fusionviz.render import palette
from fusionviz.render.units import excess_text, shape_text, time_text

_MOST_SIZES = 9
_HOTTEST = 8
"""This many times the best latency gets the hottest colour."""


def tile_grid(model: CostModel, entry: Entry, index: int) -> list[list[tuple[Shape, KernelCost | None]]]:
    """Over the last two axes; the others and the depth stay as they are. None where a tile cannot be used."""
    kernel, priced = entry.flow.kernels[index], entry.cost.kernels[index]
    placement, order = entry.flow.placements()[index], kernel.order if isinstance(kernel.order, str) else None
    limits = model.hardware.native_tile if model.graph.is_contest else (1, *priced.extents)[-2:]
    rows, columns = map(_sizes, limits, (1, *priced.tile)[-2:])

    def cell(row: int, column: int) -> tuple[Shape, KernelCost | None]:
        tile = (*priced.tile[:-2], row, column)[-len(priced.tile) :]
        try:
            return tile, model.price_placed(
                replace(kernel, tile=tile, depth=priced.depth, order=order), placement
            )
        except ScheduleError:
            return tile, None

    return [[cell(row, column) for column in columns] for row in rows]


def _sizes(extent: int, current: int) -> list[int]:
    powers = [2**power for power in range(extent.bit_length()) if 2**power < extent]
    nearest = sorted(powers, key=lambda size: max(size / current, current / size))
    return sorted({*nearest[: _MOST_SIZES - 1], max(extent, 1), current})


def tile_map_html(model: CostModel, entry: Entry, index: int) -> str:
    grid, now = tile_grid(model, entry, index), entry.cost.kernels[index]
    costs = [cost for row in grid for _, cost in row if cost]
    best = min(cost.latency for cost in [each for each in costs if each.fits] or costs or [now]) or 1

    def cell(tile: Shape, cost: KernelCost | None) -> str:
        if cost is None:
            return "<td></td>"
        ratio, selection = cost.latency / best, {"ops": now.ops, "kernel": index}
        send = {"command": "tile", "options": {"tile": tile, "depth": now.depth}, "selection": selection}
        title = f"Tile {shape_text(tile)}: {time_text(cost.latency, model.hardware)}"
        title += "" if cost.fits else f", {excess_text(cost)}"
        colour = palette.heat(max(ratio - 1, 0) / (_HOTTEST - 1))
        look = f'style="background:{colour}"' if cost.fits else 'class="unfit"'
        return (
            f'<td><button data-send="{escape(json.dumps(send))}" title="{title}" aria-label="{title}" {look} '
            f'aria-pressed="{str(tile == now.tile).lower()}">{ratio:.{int(ratio < 9.95)}f}</button></td>'
        )

    head = "".join(f"<th>{tile[-1]}</th>" for tile, _ in grid[0])
    body = "".join(
        f"<tr><th>{(1, *row[0][0])[-2]}</th>{''.join(cell(*each) for each in row)}</tr>" for row in grid
    )
    return (
        '<div class="fv-heading">Latency ÷ the best, by tile rows and columns</div>'
        f'<table class="fv-tile-map"><tr><th></th>{head}</tr>{body}</table>'
        "<small>Grey does not fit. Click a tile to apply it.</small>"
    )
