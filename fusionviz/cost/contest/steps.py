"""A kernel's exact price, without running its loops.

A step's cost depends only on whether its row, column and depth slice lie at an edge, or equal one another.
So each axis falls into a few runs of equivalent indices, and one step is priced for each combination.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from fusionviz.cost.contest.slices import Along, Demand, Slice, Slices
from fusionviz.cost.contest.traversal import TilePosition, previous
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import ceil_div

Rectangle = tuple[int, int, int, int, int]
"""A tensor, then the top, bottom, left and right of a slice of it."""
_Window = tuple[int, int, int, int]
"""When a slice is required: in so many rows and columns of tiles, from a first step up to an end."""


class Granularity(NamedTuple):
    height: int
    width: int
    depth: int
    order: str | tuple[int, ...]


class ContestKernel(NamedTuple):
    """Everything that decides a kernel's cost, except its granularity and the hardware."""

    slices: Slices
    written: frozenset[int]
    resident: frozenset[int]

    @property
    def loads(self) -> dict[Slice, set[Demand]]:
        return {each: when for each, when in self.slices.loaded.items() if each.tensor not in self.resident}


class _StepCost(NamedTuple):
    compute: float
    held: dict[Rectangle, int]
    outputs: dict[int, int]
    computed: list[tuple[int, int]]


class StepTotals:
    """The totals of a kernel with one granularity. The lists have an entry for each of its tensors."""

    def __init__(self, kernel: ContestKernel, hardware: Hardware, granularity: Granularity) -> None:
        self._kernel, self._hardware, self._granularity = kernel, hardware, granularity
        slices = kernel.slices
        self.rows = ceil_div(slices.height, granularity.height)
        self.columns = ceil_div(slices.width, granularity.width)
        self._steps = ceil_div(max(slices.tail_terms, default=1), granularity.depth)
        self._loads = [(each, self._windows(when)) for each, when in kernel.loads.items()]
        self._computes = [(each, self._windows(when)) for each, when in slices.computed.items()]
        self._known: dict[tuple[int, int, int], _StepCost] = {}
        self._find_cuts()

        self.latency = self.compute_time = 0.0
        self.peak = -1
        self.loaded, self.buffers, self.computed = ([0] * len(slices.nodes) for _ in range(3))
        if isinstance(granularity.order, str):
            self._add_named(granularity.order)
        else:
            self._add_listed(granularity.order)

    def _windows(self, demands: Iterable[Demand]) -> list[_Window]:
        height, width, depth, _ = self._granularity
        windows = []
        for rows, columns, terms in demands:
            first, stop = (0, ceil_div(terms, depth)) if terms else (self._steps - 1, self._steps)
            windows.append((ceil_div(rows, height), ceil_div(columns, width), first, stop))
        return windows

    def _find_cuts(self) -> None:
        height, width, depth, _ = self._granularity
        windows = {window for _, windows in self._computes for window in windows}
        rows, columns, steps = (
            {1, *(window[field] + shift for window in windows for shift in (-1, 0, 1))} for field in (0, 1, 3)
        )
        # Where a tensor is read both by tile and by step in equal pieces, the two can be the same slice.
        self._ties_rows, self._ties_columns = (
            size == depth
            and not {each.tensor for each, _ in self._loads if each[axis] is Along.TILE}.isdisjoint(
                each.tensor for each, _ in self._loads if each[axis] is Along.STEP
            )
            for axis, size in ((1, height), (2, width))
        )
        tied = [cuts for cuts, ties in ((rows, self._ties_rows), (columns, self._ties_columns)) if ties]
        shared = {cut + shift for cut in steps.union(*tied) for shift in (-1, 0, 1)} if tied else set()
        for cuts in tied:
            cuts |= shared
        self._row_cuts, self._column_cuts, self._step_cuts = rows, columns, steps

    def _add_named(self, order: str) -> None:
        for row, rows in _runs(self.rows, self._row_cuts, by_parity=order == "snake"):
            near = [row + shift for shift in (-1, 0, 1, 2) if self._ties_rows and self._ties_columns]
            for column, columns in _runs(self.columns, {*self._column_cuts, *near}, order == "column-snake"):
                before = previous(order, row, column, self.rows, self.columns)
                self._add_tile((row, column), before, rows * columns)

    def _add_listed(self, order: tuple[int, ...]) -> None:
        row_cuts = sorted(range(self.rows) if self._ties_rows else self._row_cuts)
        column_cuts = sorted(range(self.columns) if self._ties_columns else self._column_cuts)
        places = [divmod(tile, self.columns) for tile in order]
        runs = [(bisect_right(row_cuts, row), bisect_right(column_cuts, column)) for row, column in places]
        self._add_tile(places[0], None, 1)
        kinds = {
            at: (runs[at], runs[at - 1], here[0] == before[0], here[1] == before[1])
            for at, (before, here) in enumerate(pairwise(places), 1)
        }
        examples = {kind: at for at, kind in kinds.items()}
        for kind, count in Counter(kinds.values()).items():
            self._add_tile(places[examples[kind]], places[examples[kind] - 1], count)

    def _add_tile(self, place: TilePosition, before: TilePosition | None, tiles: int) -> None:
        tied = [
            index for index, ties in zip(place, (self._ties_rows, self._ties_columns), strict=True) if ties
        ]
        cuts = {*self._step_cuts, *(index + shift for index in tied for shift in (0, 1, 2))}
        for index, count in _runs(self._steps, cuts):
            if index:
                kept: Collection[Rectangle] = self._step(*place, index - 1).held
            else:
                kept = self._step(*before, self._steps - 1).held if before else ()
            self._add_step(self._step(*place, index), kept, index == self._steps - 1, tiles * count)

    def _add_step(self, step: _StepCost, kept: Collection[Rectangle], is_last: bool, times: int) -> None:
        output_size = sum(step.outputs.values())
        moved = output_size if is_last else 0
        for rectangle, size in step.held.items():
            if rectangle not in kept:
                moved += size
                self.loaded[rectangle[0]] += size * times
        for tensor, size in step.computed:
            self.computed[tensor] += size * times
        self.compute_time += step.compute * times
        self.latency += max(step.compute, moved / self._hardware.slow_mem_bandwidth) * times
        if (space := output_size + sum(step.held.values())) > self.peak:
            self.peak, self.buffers = space, [step.outputs.get(index, 0) for index in range(len(self.loaded))]
            for rectangle, size in step.held.items():
                self.buffers[rectangle[0]] += size

    def _step(self, row: int, column: int, index: int) -> _StepCost:
        if (known := self._known.get((row, column, index))) is not None:
            return known
        nodes, (height, width, depth, _) = self._kernel.slices.nodes, self._granularity
        start = index * depth
        # By `Along`: where a slice starts, and where it would end if the tensor did not end first.
        rows = (row * height, (row + 1) * height), (start, start + depth), (0, 1 << 62)
        columns = (column * width, (column + 1) * width), (start, start + depth), (0, 1 << 62)

        def requested(requests: list[tuple[Slice, list[_Window]]]) -> Iterator[tuple[Slice, Rectangle]]:
            for each, windows in requests:
                for row_count, column_count, first, stop in windows:
                    if row < row_count and column < column_count and first <= index < stop:
                        node, (top, bottom), (left, right) = nodes[each[0]], rows[each[1]], columns[each[2]]
                        yield each, (each[0], top, min(bottom, node[0]), left, min(right, node[1]))
                        break

        held = {box: (box[2] - box[1]) * (box[4] - box[3]) for _, box in requested(self._loads)}
        whole = {box[0]: box for box, size in held.items() if size == nodes[box[0]][0] * nodes[box[0]][1]}
        if whole:
            held = {box: size for box, size in held.items() if whole.get(box[0], box) == box}

        compute, computed = 0.0, []
        native_rows, native_columns = self._hardware.native_tile
        for each, (tensor, top, bottom, left, right) in requested(self._computes):
            node, tall, wide = nodes[tensor], bottom - top, right - left
            if node.is_matmul and each.is_tile:
                terms = self._kernel.slices.terms(node)
                compute += node.base_cost * min(depth, terms - start) / terms
                computed.append((tensor, 0 if index else tall * wide))
                continue
            if each.feeds_tail:
                share = (tall if each.rows is Along.STEP else wide) / self._hardware.native_depth
            else:
                share = ceil_div(tall, native_rows) * ceil_div(wide, native_columns)
            compute += node.base_cost * share
            computed.append((tensor, tall * wide))

        outputs = {
            tensor: max(min(height, nodes[tensor].height - row * height), 0)
            * max(min(width, nodes[tensor].width - column * width), 0)
            for tensor in self._kernel.written
        }
        step = self._known[row, column, index] = _StepCost(compute, held, outputs, computed)
        return step


def _runs(count: int, cuts: Iterable[int], by_parity: bool = False) -> Iterator[tuple[int, int]]:
    """An index from each run of range(count) between the cuts, and the length of that run."""
    for start, stop in pairwise([0, *sorted(cut for cut in cuts if 0 < cut < count), count]):
        if by_parity and stop - start > 1:
            yield start, (stop - start + 1) // 2
            yield start + 1, (stop - start) // 2
        else:
            yield start, stop - start
