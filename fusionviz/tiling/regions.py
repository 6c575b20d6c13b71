"""Regions as functions of the loop variables, so that no loop has to be run to know them.

A `Region` is a box of a tensor at every step of the loops around it. Each loop moves at most one axis of the
box, which lets `cost.sums` add up its sizes as a product of sums.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

from numpy import ndarray

from fusionviz.ir.tensor import Shape
from fusionviz.tiling.batch import Batch, Num, ceil_div, first_of, maximum, minimum

if TYPE_CHECKING:
    from fusionviz.tiling.blocks import LiveBlocks

LoopId = tuple[int, ...]
"""Identifies a loop. The two parts of a split loop have its id with one more number."""
Term = tuple[LoopId, Num]
"""A loop's variable times a stride."""


class Loop(NamedTuple):
    """A loop of `trips` steps, of which a region is needed at those from `first` up to `stop`."""

    trips: Num
    first: Num
    stop: Num
    skip_after: Num = 0
    skipped: Num = 0
    """This many steps after step `skip_after` need nothing new, because a buffer's region stands still."""

    @property
    def steps(self) -> Num:
        return self.stop - self.first - self.skipped


Nest = dict[LoopId, Loop]
"""Loops, outermost first. It is never changed in place."""


class SplitPart(NamedTuple):
    """The loop `whole // factor` (the outer part) or `whole % factor`."""

    whole: LoopId
    factor: Num
    is_outer: bool


class FusedLoop(NamedTuple):
    """The loop `outer * inner_trips + inner`."""

    outer: LoopId
    inner: LoopId
    inner_trips: Num


class Span(NamedTuple):
    """A range along one axis. It is [lo, hi) if `loop_id` is None. Otherwise, at step i of that loop, it is

        Σ outer + [max(lo + i·stride, floor), min(hi + i·stride, ceiling)).

    A span with a loop is never empty, and does move. `floor` is its start at the first step, and
    `ceiling` is its end at the last. `outer` has the terms of any slower loops that move it too.
    """

    lo: Num
    hi: Num
    loop_id: LoopId | None = None
    stride: Num = 0
    floor: Num = 0
    ceiling: Num = 0
    outer: tuple[Term, ...] = ()
    is_partition: bool = False
    """Whether its steps are known to partition [floor, ceiling), which makes it quick to count."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return () if self.loop_id is None else (*self.outer, (self.loop_id, self.stride))

    def start_at(self, step: Num) -> Num:
        return maximum(self.lo + step * self.stride, self.floor)

    def end_at(self, step: Num) -> Num:
        return minimum(self.hi + step * self.stride, self.ceiling)

    def length_at(self, step: Num) -> Num:
        return self.end_at(step) - self.start_at(step)

    def longest(self, nest: Nest) -> Num:
        if self.loop_id is None or self.is_partition:
            return self.hi - self.lo
        # The length grows only while the start rests on the floor, so it peaks where the start leaves it.
        last = nest[self.loop_id].stop - 1
        turn = minimum((self.floor - self.lo) // self.stride, last)
        return maximum(self.length_at(turn), self.length_at(minimum(turn + 1, last)))

    def mapped(self, scale: Num, lo_shift: Num, hi_shift: Num) -> "Span":
        """Both ends multiplied by `scale`, then each shifted."""
        lo, hi = self.lo * scale + lo_shift, self.hi * scale + hi_shift
        if self.loop_id is None:
            return Span(lo, hi)
        outer = tuple((loop_id, stride * scale) for loop_id, stride in self.outer)
        floor, ceiling = self.floor * scale + lo_shift, self.ceiling * scale + hi_shift
        return Span(lo, hi, self.loop_id, self.stride * scale, floor, ceiling, outer)


class Region(NamedTuple):
    nest: Nest
    spans: tuple[Span, ...]
    share_of: Shape | None = None
    """If set, the spans index this other shape, and the region is the same share of the tensor."""
    gathered: bool = False
    """Whether the spans index a gather's result. Which rows those are is known only at run time."""

    @property
    def moving(self) -> set[LoopId]:
        """The loops whose steps move the region."""
        loops = set()
        for span in self.spans:
            if span.loop_id:
                loops.add(span.loop_id)
            for loop_id, _ in span.outer:
                loops.add(loop_id)
        return loops


def whole(shape: Shape) -> tuple[Span, ...]:
    return tuple(Span(0, extent) for extent in shape)


def linear(terms: Sequence[Term], lo: Num, hi: Num, nest: Nest) -> Span:
    """The span Σ terms + [lo, hi), of constant length."""
    if not terms:
        return Span(lo, hi)
    loop_id, stride = terms[-1]
    loop = nest[loop_id]
    floor, ceiling = lo + loop.first * stride, hi + (loop.stop - 1) * stride
    return Span(lo, hi, loop_id, stride, floor, ceiling, tuple(terms[:-1]))


def hull(span: Span, nest: Nest) -> Span:
    """The smallest constant span that holds `span` at every step."""
    if span.loop_id is None:
        return span
    lo, hi = span.floor, span.ceiling
    for loop_id, stride in span.outer:
        lo, hi = lo + nest[loop_id].first * stride, hi + (nest[loop_id].stop - 1) * stride
    return Span(lo, hi)


class LoopContext(Batch):
    """Creates the loops of one kernel, and answers the questions about spans that need a branch."""

    def __init__(self, count: int | None = None) -> None:
        super().__init__(count)
        self._opened = 0
        self._fused: dict[tuple[LoopId, LoopId], LoopId] = {}
        self.derived: dict[LoopId, SplitPart | FusedLoop] = {}
        """The loops that a reshape has made by splitting or fusing others. They number the same steps."""
        self.parallel: set[int] = set()
        """The loops whose steps run on different cores and share no buffer, by their ids' first number."""
        self.dealt: dict[int, Nest] = {}
        """By the same number, the loop whose steps a split deals out, with the loop over its tiles."""
        self.live_blocks: list[LiveBlocks] = []
        self._is_real: dict[LoopId, Num] = {}
        """For each loop that some candidates of a batch do not need, whether each candidate does."""

    def open(self, nest: Nest, extent: int, size: Num | None) -> tuple[Nest, Span]:
        """Step through `extent` in pieces of `size`, inside `nest`. One piece needs no loop.

        If the first candidate of a batch needs the loop, the others get it too, with one step. That changes
        no count, so they can be priced together. Code to which the loop itself matters calls `relies_on`.
        """
        if size is None or extent <= 1:
            return nest, Span(0, extent)
        is_real = size < extent
        if not first_of(is_real):
            self.holds(is_real)
            return nest, Span(0, extent)
        self._opened += 1
        loop_id, trips = (self._opened,), ceil_div(extent, size)
        if type(is_real) is ndarray and not is_real.all():
            self._is_real[loop_id], size = is_real, minimum(size, extent)
        span = Span(0, size, loop_id, size, 0, extent, is_partition=True)
        return {**nest, loop_id: Loop(trips, 0, trips)}, span

    def is_optional(self, loop_id: LoopId) -> bool:
        """Whether some live candidates of a batch may have the loop only to share the others' pass."""
        return loop_id in self._is_real

    def relies_on(self, loops: Iterable[LoopId | None]) -> None:
        """Leave to a later pass the candidates that would lack one of these loops."""
        for loop_id in loops if self._is_real else ():
            if loop_id in self._is_real:
                self.holds(self._is_real.pop(loop_id))

    def relies_on_any(self, loops: Collection[LoopId]) -> None:
        """Leave to a later pass the candidates that would lack all of these loops."""
        if loops and self._is_real.keys() >= set(loops):
            self.holds(reduce(or_, map(self._is_real.__getitem__, loops)))

    def open_split(self, nest: Nest, tiles: Num) -> Nest:
        """Add the loop over the tiles that share a reduction."""
        self._opened += 1
        self.parallel.add(self._opened)
        return {**nest, (self._opened,): Loop(tiles, 0, tiles)}

    def deal(self, nest: Nest, extent: int, size: Num) -> tuple[Nest, Span]:
        """As `open`, for steps that go in turn to the tiles of the split, which is the last loop of `nest`.

        The new loop takes the split's place in the nest, because all its tiles together take each step once.
        """
        *outer, split = nest.items()
        nest, span = self.open(dict(outer), extent, size)
        self.relies_on([span.loop_id])
        self.dealt[self._opened] = dict([split])
        return nest, span

    def split(self, loop_id: LoopId, factor: Num) -> tuple[LoopId, LoopId]:
        """The ids of a loop's outer and inner parts. Equal splits get equal ids."""
        number = 0
        while (known := self.derived.get((*loop_id, number))) and not self.holds(known[1] == factor):
            number += 2
        outer, inner = (*loop_id, number), (*loop_id, number + 1)
        self.derived |= {outer: SplitPart(loop_id, factor, True), inner: SplitPart(loop_id, factor, False)}
        return outer, inner

    def fuse(self, outer: LoopId, inner: LoopId, inner_trips: Num) -> LoopId:
        """The id of two nested loops counted as one. Equal pairs get equal ids."""
        self._opened += 1
        loop_id = self._fused.setdefault((outer, inner), (self._opened,))
        self.derived[loop_id] = FusedLoop(outer, inner, inner_trips)
        if outer[0] in self.parallel or outer[0] in self.dealt or inner[0] in self.dealt:
            self.parallel.add(loop_id[0])
        return loop_id

    def runs_fully(self, *loops: Loop) -> bool:
        return all(self.holds(loop.steps == loop.trips) for loop in loops)

    def is_whole(self, span: Span, extent: int) -> bool:
        return span.loop_id is None and self.holds((span.lo == 0) & (span.hi == extent))

    def is_rigid(self, span: Span, nest: Nest) -> bool:
        """Whether the span is never cut short by an edge."""
        if span.loop_id is None:
            return True
        uncut = linear(span.terms, span.lo, span.hi, nest)
        return self.holds((uncut.floor == span.floor) & (uncut.ceiling == span.ceiling))

    def clip(self, span: Span, nest: Nest, extent: int) -> tuple[Nest, Span] | None:
        """Cut a span to [0, extent) and leave out the steps at which that empties it. None if all do."""
        bounds = hull(span, nest)
        if self.holds((bounds.lo >= 0) & (bounds.hi <= extent)):
            return nest, span
        if self.holds((bounds.hi <= 0) | (bounds.lo >= extent)):
            return None
        if span.loop_id is not None and not span.outer:
            return self._clip_moving(span, span.loop_id, nest, extent)
        if span.outer and (clipped := self._clip_between_blocks(span, nest, extent)):
            return clipped
        return nest, Span(maximum(bounds.lo, 0), minimum(bounds.hi, extent))

    def _clip_moving(self, span: Span, loop_id: LoopId, nest: Nest, extent: int) -> tuple[Nest, Span] | None:
        loop = _touching(nest[loop_id], span.lo, span.hi, span.stride, extent)
        first, last = loop.first, loop.stop - 1
        if self.holds(first > last):
            return None
        floor, ceiling = maximum(span.start_at(first), 0), minimum(span.end_at(last), extent)
        nest = {**nest, loop_id: loop}
        if self.holds((span.lo + last * span.stride <= floor) & (span.hi + first * span.stride >= ceiling)):
            return nest, Span(floor, ceiling)
        # If an edge cuts the span at every step, the part that remains may move by a smaller stride.
        last_start, first_end = maximum(span.start_at(last), 0), minimum(span.end_at(first), extent)
        stride = minimum(span.stride, maximum(last_start - floor, ceiling - first_end))
        lo, hi = last_start - last * stride, first_end - first * stride
        return nest, Span(lo, hi, loop_id, stride, floor, ceiling)

    def _clip_between_blocks(self, span: Span, nest: Nest, extent: int) -> tuple[Nest, Span] | None:
        """Clip a span of several loops, if the cuts fall between the steps of the slowest."""
        loop_id, stride = span.outer[0]
        inner = span._replace(outer=span.outer[1:])
        block = hull(inner, nest)
        loop = _touching(nest[loop_id], block.lo, block.hi, stride, extent)
        start, end = loop.first * stride, (loop.stop - 1) * stride
        if not self.holds((start <= end) & (block.lo + start >= 0) & (block.hi + end <= extent)):
            return None
        return {**nest, loop_id: loop}, inner.mapped(1, start, start) if self.holds(start == end) else span

    def contains(self, big: Region, small: Region) -> bool:
        """Whether `big` holds `small` at every step. Both must have only the loops that refill them."""
        if big.gathered or small.gathered or big.share_of != small.share_of:
            return False
        if self._is_real and list(big.nest) != list(small.nest)[: len(big.nest)]:
            if lacking := big.nest.keys() - small.nest.keys():
                self.relies_on_any(lacking)
            else:
                self.relies_on(small.nest)
        if len(big.nest) > len(small.nest):
            return False
        inside: Num = True
        for (loop_id, outer), (other_id, inner) in zip(big.nest.items(), small.nest.items(), strict=False):
            if loop_id != other_id:
                return False
            if outer is not inner:
                inside = inside & (outer.first <= inner.first) & (inner.stop <= outer.stop)
        for wide, narrow in zip(big.spans, small.spans, strict=True):
            if wide is not narrow:
                inside = inside & _span_contains(self, wide, narrow, small.nest)
            if inside is False:
                return False
        return self.holds(inside)


def _touching(loop: Loop, lo: Num, hi: Num, stride: Num, extent: int) -> Loop:
    """The steps i at which [lo, hi) + i·stride meets [0, extent)."""
    first = maximum(loop.first, -hi // stride + 1)
    stop = minimum(loop.stop, ceil_div(extent - lo, stride))
    # Skipped steps repeat one region, so either all of them touch or none does.
    skipped = loop.skipped * ((first <= loop.skip_after) & (loop.skip_after < stop))
    return Loop(loop.trips, first, stop, loop.skip_after, skipped)


def _span_contains(context: LoopContext, wide: Span, narrow: Span, nest: Nest) -> Num:
    if wide.loop_id is None:
        bounds = hull(narrow, nest)
        return (wide.lo <= bounds.lo) & (bounds.hi <= wide.hi)
    first, last = nest[wide.loop_id].first, nest[wide.loop_id].stop - 1
    shared, rest = narrow.terms[: len(wide.terms)], narrow.terms[len(wide.terms) :]
    if [loop_id for loop_id, _ in shared] != [loop_id for loop_id, _ in wide.terms]:
        bounds = hull(narrow, nest)
        return not wide.outer and (wide.start_at(last) <= bounds.lo) & (bounds.hi <= wide.end_at(first))
    inside: Num = True
    for (_, stride), (_, other_stride) in zip(wide.outer, shared, strict=False):
        inside = inside & (stride == other_stride)
    if rest:
        block, stride = hull(narrow._replace(outer=rest[:-1]), nest), shared[-1][1]
        floor, ceiling = block.lo + first * stride, block.hi + last * stride
        narrow = Span(block.lo, block.hi, wide.loop_id, stride, floor, ceiling)
    # With equal strides the gap between two ends is monotonic, so the first and last steps decide.
    steps = [first, last]
    if not context.holds(wide.stride == narrow.stride):  # Otherwise also check where an end meets an edge.
        for span in (wide, narrow):
            for turn in ((span.floor - span.lo) // span.stride, (span.ceiling - span.hi) // span.stride):
                steps += [minimum(maximum(step, first), last) for step in (turn, turn + 1)]
    for step in steps:
        starts_inside = wide.start_at(step) <= narrow.start_at(step)
        inside = inside & starts_inside & (narrow.end_at(step) <= wide.end_at(step))
    return inside
