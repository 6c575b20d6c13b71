"""The statements of a C function: loops over flat arrays, with every view inlined."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from fusionviz.ir.scalar import COMBINERS, Call, Expr, call
from fusionviz.ir.tensor import DTYPE_BITS, Shape
from fusionviz.loopir.affine import Affine
from fusionviz.loopir.nodes import IndexValue, Range, Within

SPELLINGS = {"bool": "uint8_t", "float32": "float", "float64": "double"}
SPELLINGS |= {name: f"{name}_t" for name in ("int32", "uint32", "int64", "uint64")}
"""The types of arrays."""


def array_type(dtype: str) -> str:
    """The type that holds a tensor. Numbers of 16 bits or fewer are held exactly in a float."""
    return dtype if dtype in SPELLINGS else "float32"


@dataclass(eq=False)
class CArray:
    """A row-major array: a whole tensor that the function is given, or one of its own buffers."""

    stem: str
    """An ASCII identifier, from which its name is made."""
    shape: Shape
    dtype: str
    storage: str | None = None
    """For a whole tensor, the name of the tensor whose bytes it is."""
    in_registers: bool = False
    """Whether the schedule gives it no room in fast memory."""
    is_scalar: bool = False
    """Whether it has become a variable inside one loop."""

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * DTYPE_BITS[self.dtype] // 8


class Lookup(NamedTuple):
    """The part of an offset that is read from a tensor: `stride` times an index into an axis of `extent`."""

    value: Expr
    extent: int
    stride: int


@dataclass(frozen=True)
class Element(Expr):
    array: CArray
    offset: Affine
    lookups: tuple[Lookup, ...] = ()

    @property
    def dtype(self) -> str:
        return self.array.dtype


@dataclass(frozen=True)
class Guarded(Expr):
    """`value` if the conditions hold, and else `otherwise`. Only the one that is chosen is evaluated."""

    conditions: tuple[Within, ...]
    value: Expr
    otherwise: Expr

    @property
    def dtype(self) -> str:
        return self.value.dtype


@dataclass(frozen=True)
class RowFold(Expr):
    """`count` neighbouring floats, or the products of two such rows, combined by one of `COMBINERS`."""

    combiner: str
    rows: tuple[Element, ...]
    count: Affine
    dtype: str = "float32"


class Origin(NamedTuple):
    """The op, load or store that a statement comes from."""

    tensor: str
    note: str


class CountedLoop(NamedTuple):
    """A loop from 0 up to `extent`, which is at most `most`."""

    variable: str
    extent: Affine
    most: int


class Write(NamedTuple):
    target: Element
    value: Expr
    origin: Origin
    combiner: str | None = None
    """One of `COMBINERS`, if the value is combined with the one that is there."""

    @property
    def result(self) -> Expr:
        return call(COMBINERS[self.combiner][0], self.target, self.value) if self.combiner else self.value


class ElementLoops(NamedTuple):
    """Nested loops, outermost first, around some writes. The loops of a reduction are the innermost."""

    axes: tuple[CountedLoop, ...]
    writes: tuple[Write, ...]
    reduced: tuple[CountedLoop, ...] = ()


class StepLoop(NamedTuple):
    range: Range
    body: "CBlock"


class Branch(NamedTuple):
    conditions: tuple[Within, ...]
    body: "CBlock"


class HelperCall(NamedTuple):
    """A call of a function in support.c. An element is passed by its address, and the first is written."""

    function: str
    arguments: tuple[Element | Affine, ...]
    origin: Origin


CStep = ElementLoops | StepLoop | Branch | HelperCall
CBlock = tuple[CStep, ...]


def leaves(steps: CBlock) -> Iterator[ElementLoops | HelperCall]:
    for step in steps:
        yield from leaves(step.body) if isinstance(step, StepLoop | Branch) else (step,)


def rewritten(steps: CBlock, rewrite: Callable[[CBlock], CBlock]) -> CBlock:
    """Apply `rewrite` to every block, the inner ones first."""
    return rewrite(
        tuple(
            step._replace(body=rewritten(step.body, rewrite)) if isinstance(step, StepLoop | Branch) else step
            for step in steps
        )
    )


def terms(value: Expr) -> Iterator[Expr]:
    """The expression and all that it is made of."""
    yield value
    inner: tuple[Expr, ...] = ()
    match value:
        case Call(_, args) | RowFold(_, args):
            inner = args
        case Element(_, _, lookups):
            inner = tuple(each.value for each in lookups)
        case Guarded(_, chosen, otherwise):
            inner = chosen, otherwise
    for each in inner:
        yield from terms(each)


def elements(*values: Expr) -> list[Element]:
    return [each for value in values for each in terms(value) if isinstance(each, Element)]


def mentions(step: ElementLoops | HelperCall) -> list[Element]:
    """All that a statement reads or writes."""
    if isinstance(step, HelperCall):
        return [each for each in step.arguments if isinstance(each, Element)]
    return [each for write in step.writes for each in elements(write.value, write.target)]


def written(step: ElementLoops | HelperCall) -> list[Element]:
    return mentions(step)[:1] if isinstance(step, HelperCall) else [each.target for each in step.writes]


def indices_in(*values: Expr) -> Iterator[Affine]:
    for each in (each for value in values for each in terms(value)):
        match each:
            case Element(_, index) | IndexValue(index):
                yield index
            case Guarded(conditions):
                yield from (condition.value for condition in conditions)


def uses(value: Expr, axis: CountedLoop) -> bool:
    return any(axis.variable in index.variables() for index in indices_in(value))


def inside(axes: Sequence[CountedLoop], *steps: CStep) -> CBlock:
    """The steps within a loop for each axis."""
    for axis in reversed(axes):
        steps = (StepLoop(Range(axis.variable, Affine(), axis.extent), steps),)
    return steps


def reindexed(value: Expr, change: Callable[[Affine], Affine]) -> Expr:
    """The expression with `change` applied to each of its `indices_in`."""
    match value:
        case Call():
            return value.mapped(lambda each: reindexed(each, change))
        case IndexValue(index, dtype):
            return IndexValue(change(index), dtype)
        case Element(_, offset, lookups):
            lookups = tuple(each._replace(value=reindexed(each.value, change)) for each in lookups)
            return replace(value, offset=change(offset), lookups=lookups)
        case Guarded(conditions, chosen, otherwise):
            conditions = tuple(each._replace(value=change(each.value)) for each in conditions)
            return Guarded(conditions, reindexed(chosen, change), reindexed(otherwise, change))
    return value
