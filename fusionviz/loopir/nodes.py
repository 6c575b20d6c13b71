"""The nodes of a loop nest.

Bounds are expressions in the loop variables, so a nest's size does not depend on the number of tiles.
A buffer is indexed in its tensor's coordinates: the offset into it is the index minus its region's start.
Values are the scalar expressions of `ir.scalar`, with the nodes here in place of operands and reductions.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from fusionviz.ir.dtypes import register_type
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Expr
from fusionviz.ir.tensor import Shape, Tensor
from fusionviz.loopir.affine import Affine, variable


class Range(NamedTuple):
    variable: str
    start: Affine
    stop: Affine

    def at(self, variables: Mapping[str, int]) -> range:
        return range(self.start.evaluate(variables), self.stop.evaluate(variables))


class Within(NamedTuple):
    """The condition `start <= value < stop`, or its opposite."""

    value: Affine
    start: int
    stop: int
    negated: bool = False

    def holds(self, variables: Mapping[str, int]) -> bool:
        return bool(self.start <= self.value.evaluate(variables) < self.stop) != self.negated


class MemorySpace(StrEnum):
    SLOW = "slow memory"
    """A whole tensor that the kernel loads or stores."""
    RETAINED = "retained"
    """A whole tensor that stays between kernels, in fast memory or in the shared cache."""
    WORKSPACE = "slow memory, for partial results"
    """A whole tensor that the first pass of a split stores, and the final pass loads."""
    FAST = "fast memory"
    IN_PLACE = "in place"
    """Part of a tensor that is retained in fast memory. It takes no room, and moving it costs nothing."""
    REGISTERS = "registers"


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    """An ASCII identifier that is unique in the nest, whatever the tensor is called."""
    tensor: Tensor
    space: MemorySpace
    region: tuple[Range, ...]
    """The part of the tensor that it holds, in terms of the loops around the statement that fills it."""
    shape: Shape
    """The region's largest extents."""
    dtype: str
    """The type of its values, where `tensor` has the type that is priced. A store rounds to it.

    Only a whole tensor can have a type that is not a register type.
    """
    storage: str = ""
    """For a whole tensor, the tensor whose bytes it is. They differ after a free reshape."""


@dataclass(frozen=True, eq=False)
class View:
    """A tensor without storage, whose element at `d0, d1, ...` is `value`. A code generator inlines it."""

    name: str
    shape: Shape
    value: Expr
    op: Op | None
    """None for a mask."""


@dataclass(frozen=True)
class Read(Expr):
    source: Buffer | View
    indices: "tuple[Affine | Read, ...]"
    """An index that is read from a tensor may count from the end, so that −1 is the last row."""

    @cached_property
    def dtype(self) -> str:
        source = self.source
        return register_type(source.dtype) if isinstance(source, Buffer) else source.value.dtype

    @cached_property
    def variables(self) -> tuple[str, ...] | None:
        """Each index's variable, with "" for a constant 0. None if some index is more than that."""
        names = [next(each.variables(), "") if isinstance(each, Affine) else "" for each in self.indices]
        return tuple(names) if self.indices == tuple(variable(n) if n else Affine() for n in names) else None


@dataclass(frozen=True)
class IndexValue(Expr):
    value: Affine
    dtype: str


@dataclass(frozen=True)
class Piecewise(Expr):
    """The first piece whose conditions hold, or else `fill`. Each condition tests one `d` variable."""

    pieces: tuple[tuple[tuple[Within, ...], Expr], ...]
    fill: Expr

    @property
    def dtype(self) -> str:
        return self.fill.dtype


@dataclass(frozen=True)
class Fold(Expr):
    """`body`, combined over some ranges by one of `ir.scalar.COMBINERS`."""

    combiner: str
    body: Expr
    over: tuple[Range, ...]

    @property
    def dtype(self) -> str:
        return self.body.dtype


class Cut(NamedTuple):
    """An axis of `extent` elements, which a loop takes in pieces of `size`."""

    extent: int
    size: int
    split: int = 1
    """The tiles to which the pieces are dealt in turn."""
    is_shortened: bool = False
    """Whether a mask ends the loop before the last piece."""


class For(NamedTuple):
    range: Range
    body: "Block"
    parallel: bool = False
    """Whether its steps may run on different cores. Each core then has its own buffers."""
    cut: Cut | None = None
    """What its number of steps follows from, unless it runs over the parts of a split or over groups."""


class If(NamedTuple):
    conditions: tuple[Within, ...]
    body: "Block"


class TileBody(NamedTuple):
    """The work of one tile. Statements that the tile loops have hoisted are outside it."""

    body: "Block"
    tiles: int
    """More than one where inner tile loops had nothing left to do, as when a softmax computes whole rows."""


class BufferLoad(NamedTuple):
    """Fill the target's region from a whole tensor. The target may be a whole tensor too."""

    target: Buffer
    source: Buffer
    gathered: tuple[Affine | Read, ...] | None = None
    """For the rows that a gather picks: where in the source the target's element `d0, d1, ...` is."""


class BufferStore(NamedTuple):
    """Copy the source's region into a whole tensor."""

    target: Buffer
    source: Buffer


class Scatter(NamedTuple):
    """Write each element of the source's region into a whole tensor, at indices that are computed."""

    target: Buffer
    source: Buffer
    indices: tuple[Expr, ...]
    combiner: str | None = None
    """One of `ir.scalar.COMBINERS`, if the element is combined with the one that is there."""


class Stage(StrEnum):
    """What a `Produce` leaves in its target. Each value is the note that the printed nest gives it."""

    RESULT = ""
    ONLINE = "online, so the matmul that reads it applies the softmax"
    """The target of a softmax gets its input."""
    STATISTICS = "the statistics of each row"
    PARTIAL = "this tile's part of the split reduction"


class Produce(NamedTuple):
    """Compute the target's region of an op's result. In the body, `d0, d1, ...` range over that region."""

    target: Buffer
    op: Op
    body: "Block"
    stage: Stage = Stage.RESULT


class Assign(NamedTuple):
    """Set every element of the target's region."""

    target: Buffer
    value: Expr


class Accumulate(NamedTuple):
    """Combine a fold into the target's region, or into the part of it that `only` selects on one axis."""

    target: Buffer
    value: Fold
    only: Range | None = None


Statement = For | If | TileBody | BufferLoad | BufferStore | Scatter | Produce | Assign | Accumulate
Block = tuple[Statement, ...]


def statements(block: Block) -> Iterator[Statement]:
    """The block's statements, and all those inside them."""
    for statement in block:
        yield statement
        if isinstance(statement, For | If | TileBody | Produce):
            yield from statements(statement.body)


class LoopNest(NamedTuple):
    buffers: tuple[Buffer, ...]
    views: tuple[View, ...]
    body: Block
    tiles: int
    in_place: tuple[tuple[Buffer, Buffer], ...] = ()
    """Each result that is updated in place, with the tensor whose memory and values it starts with."""
    skips_blocks: bool = False
    """Whether a mask shortens a loop. A buffer may then never be filled to the size that it has."""

    @property
    def is_split(self) -> bool:
        """Whether its first tile loop leaves partial results, so that the others need their own launch."""
        return any(each.space is MemorySpace.WORKSPACE for each in self.buffers)
