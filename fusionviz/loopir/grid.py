"""The order in which a GPU launches the tiles of a tile loop."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from fusionviz.loopir.nodes import Block, BufferLoad, For, statements


class Grid(NamedTuple):
    """The parallel loops, outermost first. Tiles that read the same data run together, so the cache has it.

    For a matmul, all the tiles of a column read the same weights, and all those of a row the same input.
    The tiles run in bands of `Hardware.tile_group` rows, and column by column within a band.
    """

    outer: list[For]
    rows: list[For]
    columns: list[For]
    """Empty if the tiles share only one tensor, so that there is no need for bands."""

    @property
    def loops(self) -> list[For]:
        return [*self.outer, *self.rows, *self.columns]


def grid_of(block: Block) -> Grid:
    loops = list(_parallel_loops(block))
    loads = [each for each in statements(block) if isinstance(each, BufferLoad)]
    loads.sort(key=lambda load: -prod(load.target.shape))
    sharing: list[list[For]] = []
    for load in loads:
        moving = {name for each in load.target.region for name in each.start.variables()}
        repeating = [each for each in loops if each.range.variable not in moving]
        if repeating and moving and not any(each in taken for each in repeating for taken in sharing):
            sharing.append(repeating)
    rows, columns = [*sorted(sharing[:2], key=lambda each: loops.index(each[0])), [], []][:2]
    return Grid([each for each in loops if each not in rows + columns], rows, columns)


def _parallel_loops(block: Block) -> Iterator[For]:
    for statement in block:
        if isinstance(statement, For) and statement.parallel and not statement.range.stop.terms:
            yield statement
            yield from _parallel_loops(statement.body)
            return
