"""Turns a nest's reads into elements of flat arrays, with every view inlined.

The nest indexes a buffer in its tensor's coordinates. Here every loop over elements starts at 0, so that the
start of a region cancels out of most offsets. In the methods, `values` has the nest's variables in terms of
those loops.
"""

from collections.abc import Mapping, Sequence
from math import prod

from fusionviz.codegen.c.steps import CArray, CountedLoop, Element, Guarded, Lookup, array_type
from fusionviz.ir.scalar import Call, Expr, cast
from fusionviz.loopir.affine import Affine, constant, variable
from fusionviz.loopir.nodes import (
    Buffer,
    IndexValue,
    MemorySpace,
    Piecewise,
    Range,
    Read,
    View,
    Within,
)
from fusionviz.loopir.simplify import decided, greatest, recombined, simplified

TENSOR_SPACES = (MemorySpace.SLOW, MemorySpace.RETAINED)
LoopDomain = Sequence[tuple[Range, int]]
"""The range of each variable of a statement, with its largest length."""


class Addressing:
    """Knows one function's arrays, and the bounds of the loops around the current statement."""

    def __init__(self) -> None:
        self.bounds: dict[str, tuple[int, int]] = {}
        self.arrays: dict[Buffer | str, CArray] = {}
        """A tensor has one array whether it is retained or not, so those go by their storage."""
        self.stand_ins: dict[Buffer, Buffer | Expr] = {}
        """The buffers that need no load: parts of retained tensors, and constants."""

    def enter(self, domain: LoopDomain) -> tuple[tuple[CountedLoop, ...], dict[str, Affine]]:
        """The loops over a domain, and each of the nest's variables in terms of theirs."""
        axes, values = [], {}
        for (name, start, stop), most in domain:
            start, extent = self.index(start, {}), self.index(stop.plus(start, -1), {})
            most = min(most, greatest(extent, self.bounds))
            self.bounds[name], values[name] = (0, max(most - 1, 0)), start.plus(variable(name))
            if extent != constant(1):
                axes.append(CountedLoop(name, extent, most))
        return tuple(axes), values

    def index(self, index: Affine, values: Mapping[str, Affine]) -> Affine:
        return simplified(index, self.bounds, values)

    def undecided(
        self, conditions: Sequence[Within], values: Mapping[str, Affine]
    ) -> tuple[Within, ...] | None:
        """The conditions that the bounds do not decide. None if one of them never holds."""
        own = [each._replace(value=self.index(each.value, values)) for each in conditions]
        outcomes = {each: decided(each, self.bounds) for each in own}
        return None if False in outcomes.values() else tuple(each for each in own if not outcomes[each])

    def value(self, value: Expr, values: Mapping[str, Affine]) -> Expr:
        match value:
            case Call():
                return value.mapped(lambda each: self.value(each, values))
            case IndexValue(index, dtype):
                index = self.index(index, values)
                return IndexValue(index, dtype) if index.terms else cast(index.constant, dtype)
            case Read(View() as view, indices):
                plain = [self.index(each, values) for each in indices if isinstance(each, Affine)]
                assert len(plain) == len(indices)
                return self.value(view.value, {f"d{axis}": each for axis, each in enumerate(plain)})
            case Read(Buffer() as buffer, indices):
                source = self.stand_ins.get(buffer, buffer)
                found = self.element(source, indices, values) if isinstance(source, Buffer) else source
                return cast(found, value.dtype)
            case Piecewise(pieces, fill):
                result = self.value(fill, values)
                for conditions, piece in reversed(pieces):
                    if (undecided := self.undecided(conditions, values)) is not None:
                        chosen = self.value(piece, values)
                        result = Guarded(undecided, chosen, result) if undecided else chosen
                return result
        return value

    def element(
        self, buffer: Buffer, indices: Sequence[Affine | Expr], values: Mapping[str, Affine]
    ) -> Element:
        offset, lookups = Affine(), []
        for axis, (index, held) in enumerate(zip(indices, buffer.region, strict=True)):
            step = prod(buffer.shape[axis + 1 :])
            offset = offset.plus(self.index(held.start, {}), -step)
            if isinstance(index, Affine):
                offset = offset.plus(self.index(index, values), step)
            else:
                lookups.append(
                    Lookup(cast(self.value(index, values), "int64"), buffer.tensor.shape[axis], step)
                )
        return Element(self.array(buffer), recombined(offset, self.bounds), tuple(lookups))

    def array(self, buffer: Buffer) -> CArray:
        key = buffer.storage if buffer.space in TENSOR_SPACES else buffer
        if key not in self.arrays:
            array = CArray(buffer.name, buffer.shape, array_type(buffer.dtype))
            array.in_registers = buffer.space is MemorySpace.REGISTERS
            if isinstance(key, str):
                array.storage, array.stem = key, buffer.name.removesuffix("_retained")
            self.arrays[key] = array
        return self.arrays[key]
