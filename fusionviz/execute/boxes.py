"""What is asked of a tensor, as a table with a row for every step of the loops around the asker."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import prod
from types import EllipsisType

import numpy as np
from numpy.typing import NDArray

from fusionviz.ir.errors import RunError
from fusionviz.ir.tensor import Shape

MAX_ROWS = 20_000_000

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Span = tuple[Indices, Indices]
"""Where one axis starts and ends, for each row."""
AnySpan = tuple[Indices | int, Indices | int]
Box = tuple[list[int], list[int]]
"""Where it starts on each axis, and where it ends."""


@dataclass(frozen=True)
class Loop:
    trips: int
    forgets: bool = False
    """No buffer lasts from one of its steps to the next, since they may run on different cores."""
    identity: Hashable = field(default_factory=object)
    digit_of: "Loop | None" = None

    def digits(self, radix: int) -> tuple["Loop", "Loop"]:
        """The same steps as two nested loops."""
        high = Loop(self.trips // radix, self.forgets, "high", self)
        return high, Loop(radix, self.forgets, "low", self)

    def paired_with(self, inner: "Loop") -> "Loop":
        return Loop(self.trips * inner.trips, self.forgets, (self, inner))


@dataclass(frozen=True, eq=False)
class Boxes:
    """Rows run in the order of time. `lo` and `hi` have a column for each axis."""

    loops: tuple[Loop, ...]
    lo: Indices
    hi: Indices
    live: Mask
    """False where nothing is wanted, as of an operand of a concat that the box misses."""
    fresh: Mask
    """False where the asker does not really ask, because it has kept its own result."""

    @classmethod
    def whole(cls, shape: Shape) -> "Boxes":
        ends = np.array([shape], dtype=np.int64).reshape(1, len(shape))
        return cls((), np.zeros_like(ends), ends, np.array([0 not in shape]), np.array([True]))

    def __len__(self) -> int:
        return len(self.live)

    def box(self, row: int) -> Box:
        return self.lo[row].tolist(), self.hi[row].tolist()

    @property
    def sizes(self) -> Indices:
        sizes: Indices = np.prod(self.hi - self.lo, axis=1) * self.live
        return sizes

    def span(self, axis: int) -> Span:
        return self.lo[:, axis], self.hi[:, axis]

    def spans(self) -> list[Span]:
        return [self.span(axis) for axis in range(self.lo.shape[1])]

    def with_spans(self, spans: Sequence[AnySpan]) -> "Boxes":
        """Other boxes at the same steps."""
        lo, hi = np.empty((2, len(spans), len(self)), dtype=np.int64)
        for axis, (start, end) in enumerate(spans):
            lo[axis], hi[axis] = start, end
        return replace(self, lo=lo.T, hi=hi.T)

    def with_span(self, axis: int, span: AnySpan) -> "Boxes":
        return self.with_spans([span if at == axis else old for at, old in enumerate(self.spans())])

    def with_whole(self, axes: Sequence[int], shape: Shape) -> "Boxes":
        return self.with_spans([(0, size) if at in axes else self.span(at) for at, size in enumerate(shape)])

    def looped(self, extent: int, size: int | None, *, forgets: bool = False) -> tuple["Boxes", Span]:
        """These boxes inside a further loop that takes `extent` in pieces of `size`; and those pieces."""
        size = max(min(size or extent, extent), 1)
        trips = max(-(-extent // size), 1)
        if len(self) * trips > MAX_ROWS:
            raise RunError(f"it has more than {MAX_ROWS:,} steps, too many to follow; use a larger tile")
        starts = np.tile(np.arange(trips, dtype=np.int64) * size, len(self))
        pieces = starts, np.minimum(starts + size, extent)
        if trips == 1:
            return self, pieces
        lo, hi = self.lo.repeat(trips, axis=0), self.hi.repeat(trips, axis=0)
        loops = (*self.loops, Loop(trips, forgets))
        return Boxes(loops, lo, hi, self.live.repeat(trips), self.fresh.repeat(trips)), pieces

    def strides(self, span: Span) -> dict[int, int]:
        """By depth, how far a step of each loop that moves `span` moves it. The longest comes first."""
        grid, strides = [loop.trips for loop in self.loops], {}
        live = self.live.reshape(grid)
        for depth in range(len(grid)):
            both_live = np.delete(live, 0, depth) & np.delete(live, -1, depth)
            strides[depth] = max(
                np.diff(end.reshape(grid), axis=depth).max(where=both_live, initial=0) for end in span
            )
        return {
            depth: int(stride)
            for depth, stride in sorted(strides.items(), key=lambda each: -each[1])
            if stride
        }

    def counter(self, depth: int) -> Indices:
        """The step of the loop at `depth`, for each row."""
        return np.arange(len(self)) // self.rows_within(depth + 1) % self.loops[depth].trips

    def runs_fully(self, depth: int) -> bool:
        asking = self.live.reshape(-1, self.loops[depth].trips, self.rows_within(depth + 1))
        return bool(asking.any(axis=(0, 2)).all())

    def is_rigid(self, span: Span) -> bool:
        """Whether no edge ever cuts the span short."""
        lengths = (span[1] - span[0])[self.live]
        return bool((lengths == lengths[:1]).all())

    def with_loops(self, depth: int, count: int, *loops: Loop) -> "Boxes":
        """The same rows, with `count` loops from `depth` on counted in another way."""
        return replace(self, loops=(*self.loops[:depth], *loops, *self.loops[depth + count :]))

    def rejoined(self) -> "Boxes":
        """With the digits of a loop as that loop again, where they move everything as it would."""
        for depth, (high, low) in enumerate(pairwise(self.loops)):
            if high.digit_of is None or high.digit_of.digits(low.trips) != (high, low):
                continue
            moves = [(span, self.strides(span)) for span in self.spans()]
            if (
                self.runs_fully(depth)
                and self.runs_fully(depth + 1)
                and all(
                    strides.get(depth, 0) == strides.get(depth + 1, 0) * low.trips
                    and (list(strides)[-1:] != [depth + 1] or self.is_rigid(span))
                    for span, strides in moves
                )
            ):
                return self.with_loops(depth, 2, high.digit_of).rejoined()
        return self

    def rows_within(self, depth: int) -> int:
        """The rows in one step of the outermost `depth` loops."""
        return prod(loop.trips for loop in self.loops[depth:])

    def refilling(self) -> "Boxes":
        """As a buffer sees them: without inner loops that change nothing, and fresh where it is refilled."""
        rows = np.flatnonzero(self.live)
        moved = self._differ(rows[:-1], rows[1:])
        before, after = rows[:-1][moved], rows[1:][moved]
        depth = lasting = sum(loop.forgets for loop in self.loops)
        while (before // self.rows_within(depth) == after // self.rows_within(depth)).any():
            depth += 1

        inner = self.rows_within(depth)
        live = self.live.reshape(-1, inner)
        firsts = np.arange(len(live)) * inner + live.argmax(axis=1)
        fresh = np.asarray((self.live & self.fresh).reshape(-1, inner).any(axis=1))
        outer = Boxes(
            self.loops[:depth], self.lo[firsts], self.hi[firsts], np.asarray(live.any(axis=1)), fresh
        )
        asked = np.flatnonzero(fresh)
        tiles = asked // outer.rows_within(lasting)
        fresh[asked[1:]] = outer._differ(asked[:-1], asked[1:]) | (tiles[:-1] != tiles[1:])
        return outer.rejoined()

    def contains(self, other: "Boxes") -> bool:
        """Whether a buffer that holds these boxes can serve `other` at every step. Both are `refilling`."""
        if other.loops[: len(self.loops)] != self.loops:
            return False
        rows = np.flatnonzero(other.live)
        own = rows // other.rows_within(len(self.loops))
        holds = (self.lo[own] <= other.lo[rows]) & (other.hi[rows] <= self.hi[own])
        return bool(holds.all() and self.live[own].all())

    def _differ(self, rows: Indices, others: Indices) -> Mask:
        differ: Mask = ((self.lo[rows] != self.lo[others]) | (self.hi[rows] != self.hi[others])).any(axis=1)
        return differ


def extents(box: Box) -> Shape:
    return tuple([end - start for start, end in zip(*box, strict=True)])


def crop(box: Box, origin: Sequence[int] | None = None) -> tuple[slice | EllipsisType, ...]:
    """The index of `box` in an array whose first element is at `origin`. It gives a view even of a scalar."""
    starts = origin or [0] * len(box[0])
    return (*[slice(lo - at, hi - at) for lo, hi, at in zip(*box, starts, strict=True)], ...)
