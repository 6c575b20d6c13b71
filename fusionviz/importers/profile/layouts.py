"""A tensor as a trace records it, and the view ops that read it from a row-major tensor."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.views import expanded, permute, sliced
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Shape


class Strided(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: str
    """Empty where the trace does not tell, as for the tensors of a list."""
    offset: int = 0
    storage: int | None = None
    """The identity of its memory, which only an execution trace has."""

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int] | None, dtype: str, *place: int) -> "Strided":
        """Row-major without `strides`. An axis of one element gets the stride 0, since it never steps."""
        if not strides:
            strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
        steps = tuple([int(step) * (size > 1) for size, step in zip(shape, strides, strict=True)])
        return cls(tuple(map(int, shape)), steps, dtype, *place)

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> int:
        """The number of elements from its first to its last in memory."""
        return 1 + sum([(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)])

    @property
    def is_dense(self) -> bool:
        return self.span == self.elements

    @property
    def order(self) -> list[int]:
        """Its axes from the outermost in memory to the innermost. An axis with no stride keeps its place."""
        moving = iter(sorted(filter(self.strides.__getitem__, self.axes), key=lambda at: -self.strides[at]))
        return [next(moving) if step else axis for axis, step in enumerate(self.strides)]

    @property
    def axes(self) -> range:
        return range(len(self.shape))

    @property
    def is_channels_last(self) -> bool:
        return len(self.shape) > 3 and self.strides[1] == 1 and self.order != [*self.axes]

    def permuted(self, order: Sequence[int]) -> "Strided":
        """With its axes in this order, after broadcasting has added any that it lacks."""
        missing = len(order) - len(self.shape)
        shape, strides = (1,) * missing + self.shape, (0,) * missing + self.strides
        return self._replace(
            shape=tuple(shape[axis] for axis in order), strides=tuple(strides[axis] for axis in order)
        )

    def packed(self) -> "Strided":
        """The dense tensor that has its elements in the same order, without those that only repeat."""
        order = self.order
        shape = [size if step else min(size, 1) for size, step in zip(self.shape, self.strides, strict=True)]
        stored = Strided.of([shape[axis] for axis in order], None, self.dtype)
        return stored.permuted([order.index(axis) for axis in self.axes])

    def surrounding(self) -> "Strided":
        """The smallest dense tensor of which it can be a view. A slice is taken to be cut from whole rows."""
        packed = self.packed()
        if not self.offset and packed.strides == self.strides:
            return packed
        row = max([1, *self.strides])
        return Strided.of([-(-(self.offset + self.span) // row) * row], None, self.dtype)


def layouts_in(value: Any) -> Iterator[Strided]:
    if isinstance(value, Strided):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from layouts_in(each)


def regroups(before: Shape, after: Shape) -> bool:
    """Whether a reshape does more than only split axes, or only join them."""
    old, new = ({prod(shape[axis:]) for axis in range(len(shape) + 1)} for shape in (before, after))
    return not (old <= new or new <= old)


def strided_view(emit: AtenEmitter, x: str, wanted: Strided) -> str:
    """The elements that `wanted` picks from the row-major `x`, through a reshape, slices and a transpose."""
    if (
        emit.tensor(x).dtype == wanted.dtype
        and Strided.of(emit.shape(x), None, "")[:2] == wanted[:2]
        and not wanted.offset
    ):
        return x
    stored = wanted.permuted(order := wanted.order)
    room, extents, starts, offset = emit.tensor(x).elements, [], [], wanted.offset
    if emit.tensor(x).dtype != wanted.dtype or wanted.offset + wanted.span > room:
        raise GraphError("it reads other memory than its operand has")
    if wanted.is_dense and room != wanted.span:
        x, room, offset = (
            sliced(emit, emit.reshape(x, [room]), 0, offset, offset + wanted.span),
            wanted.span,
            0,
        )
    for step in stored.strides:
        extents.append(room // step if step else 1)
        starts.append(offset // step if step else 0)
        if step and room % step:
            raise GraphError("its strides do not divide one another")
        room, offset = step or room, offset % step if step else offset
    sizes = [size if step else 1 for size, step in zip(stored.shape, stored.strides, strict=True)]
    x = emit.reshape(x, [*extents, room] if room > 1 else extents)
    for axis, start, size in zip(range(len(emit.shape(x))), [*starts, offset], [*sizes, 1], strict=False):
        x = sliced(emit, x, axis, start, start + size)
    x = permute(emit, emit.reshape(x, sizes), [order.index(axis) for axis in wanted.axes])
    return expanded(emit, x, wanted.shape)
