"""The blocks of attention scores that a mask leaves. A kernel neither loads nor computes the others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from fusionviz.ir.tensor import Band
from fusionviz.tiling.batch import Num, ceil_div, maximum, tabulated
from fusionviz.tiling.regions import FusedLoop, LoopContext, Nest, Region, Span

_MOST_ROWS = 1 << 22
"""The blocks are counted one row of blocks at a time, which would take too long for more rows than this."""


@dataclass(slots=True)
class LiveBlocks:
    """For each step of `rows`, the loop of `columns` runs only over the steps that meet the band."""

    band: Band
    rows: Span
    columns: Span
    _counted: dict[tuple[bool, bool], Sequence[Num]] = field(default_factory=dict, init=False)

    def of(self, total: Num, nest: Nest, spans: Iterable[Span]) -> Num:
        """The live part of a sum, over all steps of `nest`, of the product of the spans' lengths."""
        if self.columns.loop_id not in nest:
            return total
        moving = {span.loop_id for span in spans if span.loop_id}
        live, every, _ = self._count(self.rows.loop_id in moving, self.columns.loop_id in moving)
        return total * live // every

    def imbalance(self) -> Num:
        """How many more live blocks the longest row of blocks has than the mean one, as a share."""
        live, _, if_all_longest = self._count(by_height=False, by_width=False)
        return if_all_longest / maximum(live, 1) - (live > 0)

    def _count(self, by_height: bool, by_width: bool) -> Sequence[Num]:
        if (by_height, by_width) not in self._counted:
            rows, columns = self.rows, self.columns
            count = partial(_count_blocks, self.band[:2], by_height, by_width)
            top, bottom = rows.lo, rows.ceiling if rows.loop_id else rows.hi
            self._counted[by_height, by_width] = tabulated(
                count, top, bottom, rows.hi - rows.lo, columns.ceiling, columns.stride
            )
        return self._counted[by_height, by_width]

    def can_be_counted(self, context: LoopContext, regions: Iterable[Region]) -> bool:
        """Whether each region inside the loop of the columns grows and shrinks with its block."""
        rows, columns = self.rows, self.columns
        loops = {span.loop_id: span for span in (rows, columns) if span.loop_id}
        for derived in context.derived.values():
            if columns.loop_id in derived[: 2 if isinstance(derived, FusedLoop) else 1]:
                return False
        plain: Num = (rows.ceiling <= _MOST_ROWS) & ((rows.lo == 0) | (rows.loop_id is None))
        for region in (Region({}, (rows, columns)), *regions):
            if region.nest and not all(each in region.nest for each in loops):
                return False
            if region.nest and not context.runs_fully(*[region.nest[each] for each in loops]):
                return False
            for span in region.spans:
                if block := loops.get(span.loop_id or ()):
                    in_proportion = (span.ceiling - span.lo) * block.stride == block.ceiling * span.stride
                    plain = plain & in_proportion & (span.hi - span.lo == span.stride)
                    plain = plain & (span.floor == span.lo)
        return not rows.outer and context.holds(plain)


@lru_cache(maxsize=16384)
def _count_blocks(
    limits: tuple[int | None, int | None],
    by_height: bool,
    by_width: bool,
    first_row: int,
    rows: int,
    height: int,
    columns: int,
    width: int,
) -> tuple[int, int, int]:
    """The live blocks, all blocks, and the live ones if every row were like the longest.

    Each counts as 1, or as its height, its width or its area.
    """
    if min(height, width) < 1 or not 0 < rows - first_row <= _MOST_ROWS * height:
        return 1, 1, 1  # A candidate that has left its batch can have any numbers.
    lower, upper = limits
    starts = np.arange(first_row, rows, height)
    stops = np.minimum(starts + height, rows)
    first = 0 if lower is None else np.maximum(starts + lower, 0) // width
    last = ceil_div(np.minimum(stops + (columns if upper is None else upper), columns), width)
    widths = np.minimum(last * width, columns) - first * width if by_width else last - first
    heights = stops - starts if by_height else np.ones_like(starts)
    every = columns if by_width else ceil_div(columns, width)
    live, total = widths * (last > first), int(heights.sum())
    return int(heights @ live), total * int(every), total * int(live.max())
