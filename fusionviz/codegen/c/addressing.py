"""Turns a nest's reads into elements of flat arrays, with every view inlined.

The nest indexes a buffer in its tensor's coordinates. Here every loop over elements starts at 0, so that the
start of a region cancels out of most offsets. In the methods, `values` has the nest's variables in terms of
those loops.
"""

from collections.abc import Mapping, Sequence
from math import prod

from fusionviz.codegen.c.indices import greatest, recombined, substituted
from fusionviz.codegen.c.steps import (
    CArray,
    CountedLoop,
    CType,
    Element,
    Guarded,
    Lookup,
)
from fusionviz.ir.graph import Graph
from fusionviz.ir.scalar import Call, Scalar
from fusionviz.loopir.affine import Affine, constant, interval, variable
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

TENSOR_SPACES = (MemorySpace.SLOW, MemorySpace.RETAINED)
LoopDomain = Sequence[tuple[Range, int]]
"""The range of each variable of a statement, with its largest length."""


class Addressing:
    """Knows one function's arrays, and the bounds of the loops around the current statement."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.bounds: dict[str, tuple[int, int]] = {}
        self.arrays: dict[Buffer | str, CArray] = {}
        """A tensor has one array whether it is retained or not, so those go by their storage."""
        self.stand_ins: dict[Buffer, Buffer | float] = {}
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
        return substituted(index, values, self.bounds)

    def undecided(
        self, conditions: Sequence[Within], values: Mapping[str, Affine]
    ) -> tuple[Within, ...] | None:
        """The conditions that the bounds do not decide. None if one of them never holds."""
        undecided = []
        for each in conditions:
            low, high = interval(value := self.index(each.value, values), self.bounds)
            is_inside, is_outside = (
                each.start <= low and high < each.stop,
                high < each.start or low >= each.stop,
            )
            if not is_inside and not is_outside:
                undecided.append(each._replace(value=value))
            elif is_inside == each.negated:
                return None
        return tuple(undecided)

    def value(self, value: Scalar, values: Mapping[str, Affine]) -> Scalar:
        match value:
            case Call(function, args):
                return Call(function, tuple(self.value(each, values) for each in args))
            case IndexValue(index):
                index = self.index(index, values)
                return IndexValue(index) if index.terms else index.constant
            case Read(View() as view, indices):
                plain = [self.index(each, values) for each in indices if isinstance(each, Affine)]
                assert len(plain) == len(indices)
                return self.value(view.value, {f"d{axis}": each for axis, each in enumerate(plain)})
            case Read(Buffer() as buffer, indices):
                source = self.stand_ins.get(buffer, buffer)
                return self.element(source, indices, values) if isinstance(source, Buffer) else source
            case Piecewise(pieces, fill):
                result = self.value(fill, values)
                for conditions, read in reversed(pieces):
                    if (undecided := self.undecided(conditions, values)) is not None:
                        chosen = self.value(read, values)
                        result = Guarded(undecided, chosen, result) if undecided else chosen
                return result
        return value

    def element(
        self, buffer: Buffer, indices: Sequence[Affine | Scalar], values: Mapping[str, Affine]
    ) -> Element:
        offset, lookups = Affine(), []
        for axis, (index, held) in enumerate(zip(indices, buffer.region, strict=True)):
            step = prod(buffer.shape[axis + 1 :])
            offset = offset.plus(self.index(held.start, {}), -step)
            if isinstance(index, Affine):
                offset = offset.plus(self.index(index, values), step)
            else:
                lookups.append(Lookup(self.value(index, values), buffer.tensor.shape[axis], step))
        return Element(self.array(buffer), recombined(offset, self.bounds), tuple(lookups))

    def array(self, buffer: Buffer) -> CArray:
        key = buffer.storage if buffer.space in TENSOR_SPACES else buffer
        if key not in self.arrays:
            array = CArray(buffer.name, buffer.shape, in_registers=buffer.space is MemorySpace.REGISTERS)
            if isinstance(key, str):
                array.type, array.storage = CType.of(self._graph.tensor[key].dtype), key
                array.stem = buffer.name.removesuffix("_retained")
            self.arrays[key] = array
        return self.arrays[key]
