"""Automatic tile choice: estimate a grid of candidates at once, then price the most promising exactly."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fusionviz.cost.contest.slices import Along, Demand, Slice
from fusionviz.cost.contest.steps import ContestKernel, Granularity, StepTotals
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import Num, ceil_div

_MOST_PRICED = 12
_PRICING_WORK = 240
"""A budget in candidates times tensors, so that a small kernel can try more candidates."""
_DENSE_SIZES = 10
_SNAKES = ("snake", "column-snake")
"""Only these orders are tried, since a snake never loads more than the straight order on its axis."""


def choose_granularity(
    kernel: ContestKernel,
    hardware: Hardware,
    room: int,
    depth: int | None,
    order: str | None,
    checkpoint: Callable[[], None],
) -> tuple[Granularity, StepTotals]:
    """The fastest one found that fits in `room`, or else the smallest. A given depth or order is kept."""
    slices, (native_rows, native_columns) = kernel.slices, hardware.native_tile
    heights = _sizes(slices.height, slices.least_height, native_rows)
    widths = _sizes(slices.width, slices.least_width, native_columns)
    deepest = min(slices.least_terms, hardware.native_depth) or 1
    depths = (depth,) if depth else _depths(max(slices.tail_terms, default=1), deepest)
    grid = np.ix_(*(np.array(each, float) for each in (heights, widths, depths)))
    estimate = _Estimate(kernel, hardware, *grid)
    fits = estimate.peak <= room
    if not fits.any():
        smallest = Granularity(heights[-1], widths[-1], depths[-1], order or "rows")
        return smallest, StepTotals(kernel, hardware, smallest)

    orders = _SNAKES if order is None else (order,)
    latencies = np.stack([estimate.latency("column" in each) for each in orders], axis=-1)
    guesses = np.where(fits[..., None], latencies, np.inf)
    # The estimate cannot tell even tiles from ragged ones, whose short edges leave compute or traffic idle.
    overhang = np.multiply.outer(_overhang(slices.height, heights), _overhang(slices.width, widths))
    guesses *= 1 + 1e-10 * overhang[..., None, None]
    best: tuple[Granularity, StepTotals] | None = None

    def price_next(left: NDArray[np.float64], discount: float) -> bool:
        nonlocal best
        # Among equals the first wins, which is the largest tile.
        place = np.unravel_index(np.argmax(left <= left.min() * (1 + 1e-12)), left.shape)
        # Averaging over tiles can only hide waiting, so an estimate is seldom above the price.
        if best and left[place] * discount >= best[1].latency * (1 - 1e-9):
            return False
        checkpoint()
        left[place] = np.inf
        granularity = Granularity(heights[place[0]], widths[place[1]], depths[place[2]], orders[place[3]])
        totals = StepTotals(kernel, hardware, granularity)
        if best is None or (totals.peak > room, totals.latency) < (best[1].peak > room, best[1].latency):
            best = granularity, totals
        return True

    for _ in range(max(_MOST_PRICED, _PRICING_WORK // len(slices.nodes))):
        if not price_next(guesses, 1):
            break
    if len({each.tensor for each in kernel.loads}) < len(kernel.loads):
        # A slice by tile and one by step can be the same where a side equals the depth. Estimates miss that.
        height, width, step = grid
        for ties in ((height == step) & (width == step), (height == step) ^ (width == step)):
            tied = np.where(ties[..., None], guesses, np.inf)
            for _ in range(_PRICING_WORK // (10 * len(slices.nodes))):
                if not price_next(tied, 0.5):
                    break
    assert best is not None
    return best


def _overhang(extent: int, sizes: tuple[int, ...]) -> NDArray[np.float64]:
    return np.array([ceil_div(extent, size) * size / extent for size in sizes])


@lru_cache(maxsize=1024)
def _sizes(extent: int, least: int, most: int) -> tuple[int, ...]:
    """Candidate sizes in falling order: powers of two, and the smallest size for each number of tiles."""
    fewest = ceil_div(extent, most)
    counts = [*range(fewest, fewest + _DENSE_SIZES)]
    while counts[-1] < extent:
        counts.append(counts[-1] + max(counts[-1] // 4, 1))
    sizes = {ceil_div(extent, count) for count in counts} | {1 << power for power in range(most.bit_length())}
    return tuple(sorted({max(min(size, extent), least) for size in (*sizes, most)}, reverse=True))


@lru_cache(maxsize=1024)
def _depths(terms: int, deepest: int) -> tuple[int, ...]:
    """A long last slice hides the output's write best, so each depth divides the sum as evenly as it can."""
    deepest = min(deepest, terms)
    wanted = {deepest * eighths // 8 for eighths in range(1, 9)} | {deepest >> power for power in range(3, 8)}
    even = {ceil_div(terms, ceil_div(terms, each)) for each in wanted if each}
    return tuple(sorted({deepest, 1, *even}, reverse=True))


class _Estimate:
    """The average tile's first, middle and last steps, for every candidate at once.

    It is exact where tiles divide one output evenly, the sums are of one length and no slices coincide.
    """

    def __init__(
        self, kernel: ContestKernel, hardware: Hardware, height: Num, width: Num, depth: Num
    ) -> None:
        self._slices, self._hardware = kernel.slices, hardware
        self._height, self._width, self._depth = height, width, depth
        slices, nodes = kernel.slices, kernel.slices.nodes
        self._rows, self._columns = np.ceil(slices.height / height), np.ceil(slices.width / width)
        self._steps = np.ceil(max(slices.tail_terms, default=1) / depth)
        # Each list has the first step, the middle ones together, and the last.
        self._compute: list[Num] = [0.0] * 3
        self._moved: list[Num] = [0.0] * 3
        self._kept: list[Num] = [0.0] * 2
        """What the first step finds in place, after a move to another row, and to another column."""
        self.peak: Num = np.zeros(np.broadcast_shapes(height.shape, width.shape, depth.shape))

        # Equal slices are added together, since a wide kernel has many.
        work: dict[tuple[Slice, Demand, bool, int, int], float] = {}
        for each, demands in slices.computed.items():
            node = nodes[each.tensor]
            is_tail = node.is_matmul and each.is_tile
            key = Slice(0, *each[1:]), _widest(demands), is_tail, node.height, node.width
            work[key] = work.get(key, 0) + node.base_cost
        for key, base_cost in work.items():
            self._add_work(*key, base_cost)
        loads = {each: _widest(demands) for each, demands in kernel.loads.items()}
        copies: dict[tuple[Slice, Demand, int, int], Num] = {}
        for each, demand in loads.items():
            alike = Slice(0, *each[1:]), demand, nodes[each.tensor].height, nodes[each.tensor].width
            copies[alike] = copies.get(alike, 0) + self._is_own(each, loads)
        for alike, count in copies.items():
            self._add_load(*alike, count)
        for index in kernel.written:
            tall, wide = nodes[index][:2]
            self._moved[2] = self._moved[2] + tall * wide / (self._rows * self._columns)
            self.peak = self.peak + np.minimum(height, tall) * np.minimum(width, wide)

    def latency(self, by_column: bool) -> NDArray[np.float64]:
        rows, columns, single = self._rows, self._columns, self._steps == 1
        bandwidth = self._hardware.slow_mem_bandwidth
        compute, moved = self._compute, [each / bandwidth for each in self._moved]
        first_compute, first_moved = compute[0] + compute[2] * single, moved[0] + moved[2] * single
        later = np.maximum(compute[1], moved[1]) + np.maximum(compute[2], moved[2]) * ~single
        total = rows * columns * later + np.maximum(first_compute, first_moved)
        moves = (columns * (rows - 1), columns - 1) if by_column else (rows - 1, rows * (columns - 1))
        for count, kept in zip(moves, self._kept, strict=True):
            total = total + count * np.maximum(first_compute, first_moved - kept / bandwidth)
        return np.asarray(total)

    def _activity(self, demand: Demand) -> Num:
        tiles = np.ceil(demand.height / self._height) * np.ceil(demand.width / self._width)
        return tiles / (self._rows * self._columns)

    def _spread(self, parts: list[Num], amount: Num, terms: int, by_length: bool) -> None:
        """Add `amount` for each step of a sum, or for each term in it; with no sum, to the last step."""
        if not terms:
            parts[2] = parts[2] + amount
            return
        steps = np.ceil(terms / self._depth)
        reaches_last = (steps == self._steps) & (steps > 1)
        first, total = (self._depth, terms) if by_length else (1, steps)
        last = (total - (steps - 1) * first) * reaches_last
        for place, share in enumerate((first, total - first - last, last)):
            parts[place] = parts[place] + amount * share

    def _add_work(
        self, each: Slice, demand: Demand, is_tail: bool, tall: int, wide: int, base: float
    ) -> None:
        if by_length := is_tail or each.feeds_tail:
            share = 1 / (demand.terms if is_tail else self._hardware.native_depth)
        else:
            share = each.across(Along.WHOLE, *map(ceil_div, (tall, wide), self._hardware.native_tile))
        self._spread(self._compute, base * share * self._activity(demand), demand.terms, by_length)

    def _add_load(self, each: Slice, demand: Demand, tall: int, wide: int, count: Num) -> None:
        mean, largest = count * self._activity(demand), count
        for along, extent, size in zip(each[1:3], (tall, wide), (self._height, self._width), strict=True):
            if along is Along.TILE:
                mean, largest = mean * extent / np.ceil(extent / size), largest * np.minimum(size, extent)
            else:
                mean = mean * (extent if along is Along.WHOLE else 1)
                largest = largest * (extent if along is Along.WHOLE else self._depth)
        self.peak = self.peak + largest
        if Along.STEP in each[1:3]:
            self._spread(self._moved, mean, demand.terms, True)
            mean, lasts = mean * demand.terms, self._steps == 1
        else:
            place = 0 if demand.terms else 2
            self._moved[place] = self._moved[place] + mean
            lasts = self._steps == np.ceil((demand.terms or 1) / self._depth)
        for axis, along in enumerate(each[1:3]):
            if along is not Along.TILE:
                self._kept[axis] = self._kept[axis] + mean * lasts

    def _is_own(self, each: Slice, loads: dict[Slice, Demand]) -> Num:
        """Whether this slice needs its own load. It does not if another slice always contains it."""
        node = self._slices.nodes[each.tensor]
        others = [other for other in loads if other.tensor == each.tensor and other != each]

        def is_whole(requested: Slice, axis: int) -> Num:
            size: Num = ((self._height, self._width)[axis], self._depth, np.inf)[requested[1 + axis]]
            return np.asarray(size >= node[axis])

        own: Num = 1
        for other in others:
            same = [(each[1 + a] == other[1 + a]) | (is_whole(each, a) & is_whole(other, a)) for a in (0, 1)]
            equal = same[0] & same[1]
            # Of two equal slices, the one that is held longer counts.
            is_first = (loads[other].terms, other) > (loads[each].terms, each)
            serves = np.where(equal, is_first, is_whole(other, 0) & is_whole(other, 1))
            lasts = (self._steps == 1) | (loads[other].terms == max(self._slices.tail_terms, default=0))
            own = own * ~(serves & lasts)
        return own


def _widest(demands: set[Demand]) -> Demand:
    return Demand(*map(max, zip(*demands, strict=True)))
