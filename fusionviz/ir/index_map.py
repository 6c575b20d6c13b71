"""Index maps: which elements of its operands an op reads for one element of its result.

With `d0, d1, ...` as the result's indices and `r0, r1, ...` as those of the reduction axes, a matmul reads
`a[d0, r0]` and `b[r0, d1]`. Bounds inference and the loop nest are both derived from this one description.
"""

from collections.abc import Sequence
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from fusionviz.ir.tensor import Shape


class Index(NamedTuple):
    """The index `stride * d[axis] + dilation * r[reduction] + offset`. A term that is None is left out."""

    axis: int | None = None
    reduction: int | None = None
    stride: int = 1
    dilation: int = 1
    offset: int = 0
    padded: bool = False
    """Whether it can fall outside the operand, as under a padded window or in another part of a concat."""


class GroupedChannel(NamedTuple):
    """A grouped convolution's input channel: `d1 // filters * channels + r0`, with both sizes per group."""

    groups: int
    filters: int
    channels: int


class Gathered(NamedTuple):
    """A gather's row, which is the value of the second operand. That operand spans these result axes."""

    axes: range


class Layout(Enum):
    """How an operand is read, where that is not described axis by axis."""

    SAME = auto()
    """At the result's own indices."""
    RESHAPED = auto()
    """At the same position in row-major order."""
    UNREAD = auto()
    """Not at all, like the tensor into which a scatter writes."""
    PROPORTIONAL = auto()
    """Not known. A tile that is a share of the result reads the same share of the operand."""


OperandMap = tuple[Index | GroupedChannel | Gathered, ...] | Layout


class IndexMap(NamedTuple):
    operands: tuple[OperandMap, ...]
    reductions: Shape = ()
    """The extent of each reduction axis."""
    tiled: int = 0
    """How many of the reduction axes, from the first, the kernel's depth may cut into slices."""
    rows: Sequence[int] = ()
    """The result axes that a matrix unit takes as its rows."""
    columns: Sequence[int] = ()
    normalized: tuple[int, ...] = ()
    """The result's own axes over which a softmax or a norm reduces."""


ZERO = Index()


@cache
def result_indices(rank: int) -> tuple[Index, ...]:
    """`d0, d1, ...`"""
    return tuple(map(Index, range(rank)))


def broadcast_indices(shape: Shape, end: int) -> tuple[Index, ...]:
    """The indices of an operand whose axes line up with the result axes just before `end`."""
    aligned = result_indices(end)[end - len(shape) :]
    return tuple([ZERO if extent == 1 else index for index, extent in zip(aligned, shape, strict=True)])


def window_reach(size: int, dilation: int) -> int:
    """The distance from a window's first input element to just past its last."""
    return dilation * (size - 1) + 1
