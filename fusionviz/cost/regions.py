"""Regions as functions of loop counters, so that no loop has to be run to know them.

A `Region` is the box that a reader asks for, at every step of the loops around it. Each counter moves
at most one axis; this is what lets `counting` sum over a nest as a product of sums.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fusionviz.cost.lanes import Lanes, Num, ceil_div, least, most
from fusionviz.ir.tensor import Shape

Key = tuple[int, ...]
"""Names a loop counter. A longer key is a digit of the counter named by its prefix."""
Term = tuple[Key, Num]
"""A counter times a stride."""


class Counter(NamedTuple):
    """The steps of one loop at which a region is asked for."""

    trips: Num
    first: Num
    stop: Num
    kept_at: Num = 0
    kept: Num = 0
    """The `kept` steps after step `kept_at` ask for nothing, since the asker's region did not change."""

    @property
    def steps(self) -> Num:
        return self.stop - self.first - self.kept


Nest = dict[Key, Counter]
"""Loops, outermost first. Never changed in place."""


class Span(NamedTuple):
    """A range along one axis: [lo, hi) if `key` is None, else, at step i of that counter,

        Σ outer + [max(lo + i·stride, floor), min(hi + i·stride, ceiling)).

    A span with a counter is never empty and really moves. `floor` is its start at the first step and
    `ceiling` its end at the last.
    """

    lo: Num
    hi: Num
    key: Key | None = None
    stride: Num = 0
    floor: Num = 0
    ceiling: Num = 0
    outer: tuple[Term, ...] = ()
    plain: bool = False
    """Known to be a loop's own pieces, edge to edge and the first one full: a short cut for counting."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return () if self.key is None else (*self.outer, (self.key, self.stride))

    def start_at(self, step: Num) -> Num:
        return most(self.lo + step * self.stride, self.floor)

    def end_at(self, step: Num) -> Num:
        return least(self.hi + step * self.stride, self.ceiling)

    def mapped(self, scale: Num, lo_shift: Num, hi_shift: Num) -> "Span":
        """Both ends multiplied by `scale`, then each shifted."""
        lo, hi = self.lo * scale + lo_shift, self.hi * scale + hi_shift
        if self.key is None:
            return Span(lo, hi)
        outer = tuple((key, stride * scale) for key, stride in self.outer)
        floor, ceiling = self.floor * scale + lo_shift, self.ceiling * scale + hi_shift
        return Span(lo, hi, self.key, self.stride * scale, floor, ceiling, outer)


class Region(NamedTuple):
    nest: Nest
    spans: tuple[Span, ...]
    frame: Shape | None = None
    """Set where the spans index another shape, and the tensor is read in the same proportion."""
    scattered: bool = False
    """The spans count rows that indices pick at run time, so nothing else can be known to lie within."""


def whole(shape: Shape) -> tuple[Span, ...]:
    return tuple(Span(0, extent) for extent in shape)


def linear(terms: Sequence[Term], lo: Num, hi: Num, nest: Nest) -> Span:
    """The span Σ terms + [lo, hi), of constant length."""
    if not terms:
        return Span(lo, hi)
    key, stride = terms[-1]
    counter = nest[key]
    floor, ceiling = lo + counter.first * stride, hi + (counter.stop - 1) * stride
    return Span(lo, hi, key, stride, floor, ceiling, tuple(terms[:-1]))


def hull(span: Span, nest: Nest) -> Span:
    """The least constant span that holds `span` at every step."""
    if span.key is None:
        return span
    lo, hi = span.floor, span.ceiling
    for key, stride in span.outer:
        lo, hi = lo + nest[key].first * stride, hi + (nest[key].stop - 1) * stride
    return Span(lo, hi)


class Loops(Lanes):
    """Hands out the counters of one kernel, and answers the questions about spans that need a branch."""

    def __init__(self, count: int | None = None) -> None:
        super().__init__(count)
        self._opened = 0
        self._radices: dict[Key, list[Num]] = {}
        self._pairs: dict[tuple[Key, Key], Key] = {}
        self.forgetting: set[int] = set()
        """The loops from one step of which to the next no buffer lasts, by the first number of their keys."""

    def open(self, nest: Nest, extent: int, size: Num | None) -> tuple[Nest, Span]:
        """Step through `extent` in pieces of `size`, inside `nest`. One piece needs no loop."""
        if size is None or extent <= 1 or self.holds(size >= extent):
            return nest, Span(0, extent)
        self._opened += 1
        key, trips = (self._opened,), ceil_div(extent, size)
        return {**nest, key: Counter(trips, 0, trips)}, Span(0, size, key, size, 0, extent, plain=True)

    def digits(self, key: Key, radix: Num) -> tuple[Key, Key]:
        """Names for `key` // `radix` and `key` % `radix`, the same whoever asks."""
        known = self._radices.setdefault(key, [])
        index = next((index for index, other in enumerate(known) if self.holds(other == radix)), len(known))
        if index == len(known):
            known.append(radix)
        return (*key, 2 * index), (*key, 2 * index + 1)

    def pair(self, outer: Key, inner: Key) -> Key:
        """A name for two nested counters counted as one, the same whoever asks."""
        self._opened += 1
        key = self._pairs.setdefault((outer, inner), (self._opened,))
        if outer[0] in self.forgetting:
            self.forgetting.add(key[0])
        return key

    def runs_fully(self, counter: Counter) -> bool:
        return self.holds(counter.steps == counter.trips)

    def is_whole(self, span: Span, extent: int) -> bool:
        return span.key is None and self.holds((span.lo == 0) & (span.hi == extent))

    def is_rigid(self, span: Span, nest: Nest) -> bool:
        """Whether the span is never cut short by an edge."""
        if span.key is None:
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
        if span.key is not None and not span.outer:
            return self._clip_moving(span, span.key, nest, extent)
        if span.outer and (clipped := self._clip_between_blocks(span, nest, extent)):
            return clipped
        return nest, Span(most(bounds.lo, 0), least(bounds.hi, extent))

    def _clip_moving(self, span: Span, key: Key, nest: Nest, extent: int) -> tuple[Nest, Span] | None:
        counter = _touching(nest[key], span.lo, span.hi, span.stride, extent)
        first, last = counter.first, counter.stop - 1
        if self.holds(first > last):
            return None
        floor, ceiling = most(span.start_at(first), 0), least(span.end_at(last), extent)
        nest = {**nest, key: counter}
        if self.holds((span.lo + last * span.stride <= floor) & (span.hi + first * span.stride >= ceiling)):
            return nest, Span(floor, ceiling)
        # Only what shows between the edges counts: a stride that is cut at every step may hide a regular one.
        last_start, first_end = most(span.start_at(last), 0), least(span.end_at(first), extent)
        stride = least(span.stride, most(last_start - floor, ceiling - first_end))
        return nest, Span(last_start - last * stride, first_end - first * stride, key, stride, floor, ceiling)

    def _clip_between_blocks(self, span: Span, nest: Nest, extent: int) -> tuple[Nest, Span] | None:
        """Clip a span of several counters, if the cuts fall between the steps of the slowest."""
        key, stride = span.outer[0]
        inner = span._replace(outer=span.outer[1:])
        block = hull(inner, nest)
        counter = _touching(nest[key], block.lo, block.hi, stride, extent)
        start, end = counter.first * stride, (counter.stop - 1) * stride
        if not self.holds((start <= end) & (block.lo + start >= 0) & (block.hi + end <= extent)):
            return None
        return {**nest, key: counter}, inner.mapped(1, start, start) if self.holds(start == end) else span

    def contains(self, big: Region, small: Region) -> bool:
        """Whether `big` holds `small` at every step. Both are trimmed to the loops that refill them."""
        if big.scattered or small.scattered or big.frame != small.frame or len(big.nest) > len(small.nest):
            return False
        inside: Num = True
        for (key, outer), (other_key, inner) in zip(big.nest.items(), small.nest.items(), strict=False):
            if key != other_key:
                return False
            if outer is not inner:
                inside = inside & (outer.first <= inner.first) & (inner.stop <= outer.stop)
        for wide, narrow in zip(big.spans, small.spans, strict=True):
            if wide is not narrow:
                inside = inside & _span_contains(self, wide, narrow, small.nest)
            if inside is False:
                return False
        return self.holds(inside)


def _touching(counter: Counter, lo: Num, hi: Num, stride: Num, extent: int) -> Counter:
    """The steps i at which [lo, hi) + i·stride meets [0, extent)."""
    first = most(counter.first, -hi // stride + 1)
    stop = least(counter.stop, ceil_div(extent - lo, stride))
    # Kept steps repeat one region, so they stay or go together.
    kept = counter.kept * ((first <= counter.kept_at) & (counter.kept_at < stop))
    return Counter(counter.trips, first, stop, counter.kept_at, kept)


def _span_contains(loops: Loops, wide: Span, narrow: Span, nest: Nest) -> Num:
    if wide.key is None:
        bounds = hull(narrow, nest)
        return (wide.lo <= bounds.lo) & (bounds.hi <= wide.hi)
    first, last = nest[wide.key].first, nest[wide.key].stop - 1
    shared, rest = narrow.terms[: len(wide.terms)], narrow.terms[len(wide.terms) :]
    if [key for key, _ in shared] != [key for key, _ in wide.terms]:
        bounds = hull(narrow, nest)
        return not wide.outer and (wide.start_at(last) <= bounds.lo) & (bounds.hi <= wide.end_at(first))
    inside: Num = True
    for (_, stride), (_, other_stride) in zip(wide.outer, shared, strict=False):
        inside = inside & (stride == other_stride)
    if rest:
        block, stride = hull(narrow._replace(outer=rest[:-1]), nest), shared[-1][1]
        narrow = Span(
            block.lo, block.hi, wide.key, stride, block.lo + first * stride, block.hi + last * stride
        )
    # With equal strides the gap between two ends is monotonic, so the first and last steps decide.
    steps = [first, last]
    if not loops.holds(wide.stride == narrow.stride):  # It then turns where an end leaves or meets an edge.
        turns = [
            edge // span.stride
            for span in (wide, narrow)
            for edge in (span.floor - span.lo, span.ceiling - span.hi)
        ]
        steps += [least(most(turn + after, first), last) for turn in turns for after in (0, 1)]
    for step in steps:
        inside = (
            inside
            & (wide.start_at(step) <= narrow.start_at(step))
            & (narrow.end_at(step) <= wide.end_at(step))
        )
    return inside
