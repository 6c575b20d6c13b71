"""The loops of a nest while it is built: their variables and bounds, and the statements in each."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import count, groupby
from math import prod
from operator import itemgetter

from fusionviz.loopir.affine import Affine, constant, variable
from fusionviz.loopir.nodes import Block, Cut, For, If, Range, Statement, TileBody, Within
from fusionviz.tiling.buffers import TileBuffer
from fusionviz.tiling.regions import FusedLoop, Loop, LoopId, Nest, Span
from fusionviz.tiling.tiler import Tiling

SPLIT = "s0"
"""The variable of the loop over the tiles of a split."""


class LoopScopes:
    """Each buffer is filled in the innermost loop of its region."""

    def __init__(self, tiling: Tiling, ragged: Collection[int] = ()) -> None:
        self._tiles, self._context, self._split = tiling.loops.tiles, tiling.context, tiling.loops.split
        self._statements: dict[LoopId | int, list[tuple[tuple[Within, ...], Statement]]] = defaultdict(list)
        """The guarded statements in each loop's body. A tile loop's number stands for what precedes it."""
        self._variables: dict[LoopId, str] = {}
        for region in self._tiles.values():
            self._variables |= dict.fromkeys(region.nest, SPLIT)
            self._variables |= {
                span.loop_id: f"i{at}" for at, span in enumerate(region.spans) if span.loop_id
            }
        buffers = [each for index in tiling.loops.order for each in tiling.computed(index)]
        sliced = sorted({loop_id for each in buffers for loop_id in reduction_loops(each)})
        spans = [span for region in self._tiles.values() for span in region.spans]
        spans += [span for each in buffers if each.bounds for span in each.bounds.reductions]
        self._cuts = {span.loop_id: span for span in spans}
        self._ragged = {each.loop_id for each in spans if each.ceiling in ragged and each.stride > 1}
        self.unused_variables: Iterator[str] = (f"k{number}" for number in count())
        self._variables |= dict(zip(sliced, self.unused_variables, strict=False))

    def place(self, tiled: TileBuffer, statement: Statement, *further: Within) -> None:
        scope, conditions = self._placement(tiled)
        self._statements[scope].append(((*conditions, *further), statement))

    def tile_loops(self) -> Block:
        loops = (self._tile_loops(number, list(tile.nest.items())) for number, tile in self._tiles.items())
        return sum(loops, ())

    def in_reduction_loops(self, tiled: TileBuffer, step: Block) -> Block:
        """`step` inside the loops that fill a buffer, after what has been placed in each of them."""
        assert tiled.bounds is not None
        for loop_id in reversed(reduction_loops(tiled)):
            operands = self._block(loop_id, self._placement(tiled)[1])
            step = (self._loop(loop_id, tiled.bounds.nest, (*operands, *step)),)
        return step

    def first_time(self, tiled: TileBuffer) -> list[Within]:
        """The conditions under which the loops that compute a region again compute it first."""
        region = tiled.region
        repeating = [(loop_id, loop) for loop_id, loop in region.nest.items() if loop_id not in region.moving]
        return [Within(self._step(loop_id), loop.first, loop.first + 1) for loop_id, loop in repeating]

    def range(self, name: str, span: Span, nest: Nest) -> Range:
        if span.loop_id is None:
            return Range(name, constant(span.lo), constant(span.hi))
        loop, base = nest[span.loop_id], Affine()
        moved = self._step(span.loop_id).times(span.stride)
        start, stop = moved.plus(span.lo), moved.plus(span.hi)
        if span.lo + loop.first * span.stride < span.floor:
            start = start.apply("max", span.floor)
        if span.hi + (loop.stop - 1) * span.stride > span.ceiling or span.loop_id in self._ragged:
            stop = stop.apply("min", span.ceiling)
        for loop_id, stride in span.outer:
            base = base.plus(self._step(loop_id), stride)
        return Range(name, base.plus(start), base.plus(stop))

    def _tile_loops(self, scope: LoopId | int, loops: list[tuple[LoopId, Loop]]) -> Block:
        if not any(self._statements[loop_id] for loop_id, _ in loops):
            return (TileBody(self._block(scope), prod(loop.trips for _, loop in loops)),)
        (loop_id, loop), *inner = loops
        return *self._block(scope), self._loop(loop_id, {loop_id: loop}, self._tile_loops(loop_id, inner))

    def _block(self, scope: LoopId | int, known: Sequence[Within] = ()) -> Block:
        """A scope's statements, under those of their conditions that are not `known` to hold already."""
        block: list[Statement] = []
        for conditions, run in groupby(self._statements[scope], itemgetter(0)):
            statements = tuple(statement for _, statement in run)
            unknown = tuple(each for each in conditions if each not in known)
            block += [If(unknown, statements)] if unknown else statements
        return tuple(block)

    def _loop(self, loop_id: LoopId, nest: Nest, body: Block) -> For:
        first, stop = constant(0), constant(nest[loop_id].trips)
        span, is_dealt = self._cuts.get(loop_id), loop_id[0] in self._context.dealt
        cut = span and Cut(span.ceiling, span.stride, self._split if is_dealt else 1)
        for blocks in self._context.live_blocks:
            band, rows, columns = blocks.band, blocks.rows, blocks.columns
            if columns.loop_id == loop_id:
                _, top, bottom = self.range("", rows, nest)
                if band.lower is not None:
                    first = top.plus(band.lower).apply("max", 0).apply("//", columns.stride)
                if band.upper is not None:
                    end = bottom.plus(band.upper).apply("min", columns.ceiling)
                    stop = end.plus(columns.stride - 1).apply("//", columns.stride)
                    cut = cut and cut._replace(is_shortened=stop != constant(nest[loop_id].trips))
        if is_dealt:
            first, stop = (
                (self._turns_before(first) if first != Affine() else first),
                self._turns_before(stop),
            )
        return For(
            Range(self._variables[loop_id], first, stop), body, loop_id[0] in self._context.parallel, cut
        )

    def _turns_before(self, step: Affine) -> Affine:
        """How many of the steps before this one are dealt to the current tile of the split."""
        if not step.terms and step.constant % self._split == 0:
            return constant(step.constant // self._split)
        return step.plus(self._split - 1).plus(variable(SPLIT), -1).apply("//", self._split)

    def _placement(self, tiled: TileBuffer) -> tuple[LoopId | int, tuple[Within, ...]]:
        """The loop in whose body a buffer is filled, and the conditions that select the steps."""
        nest, conditions = tiled.region.nest, []
        for loop_id, loop in nest.items():
            if (loop.first, loop.stop) != (0, loop.trips):
                conditions.append(Within(self._step(loop_id), loop.first, loop.stop))
            if loop.skipped:
                start = loop.skip_after + 1
                conditions.append(Within(self._step(loop_id), start, start + loop.skipped, negated=True))
        if not nest:
            return tiled.tile_loop, ()
        scope = next(reversed(nest))
        while derived := self._context.derived.get(scope):
            if isinstance(derived, FusedLoop):
                scope = derived.inner
                continue
            scope = derived.whole
            if derived.is_outer:  # The outer part advances when the inner part is back at zero.
                conditions.append(Within(self._step(scope).apply("%", derived.factor), 0, 1))
        return scope, tuple(conditions)

    def _step(self, loop_id: LoopId) -> Affine:
        """The current step of a loop, in terms of the loops that the nest really has."""
        derived = self._context.derived.get(loop_id)
        if isinstance(derived, FusedLoop):
            return self._step(derived.outer).times(derived.inner_trips).plus(self._step(derived.inner))
        if derived is not None:
            return self._step(derived.whole).apply("//" if derived.is_outer else "%", derived.factor)
        step = variable(self._variables[loop_id])
        if loop_id[0] in self._context.dealt:
            return step.times(self._split).plus(variable(SPLIT))
        return step


def reduction_loops(tiled: TileBuffer) -> list[LoopId]:
    """The loops that step along the reduction that fills a buffer, outermost first."""
    return sorted(span.loop_id for span in tiled.bounds.reductions if span.loop_id) if tiled.bounds else []
